"""What a compiled controller takes from a firmware: flash, RAM, stack and outside symbols."""

from dataclasses import dataclass

from ctrlgen.runtime.binary import Binary
from ctrlgen.runtime.elf import Elf
from ctrlgen.runtime.image import LAYOUT
from ctrlgen.runtime.stack import UnboundedError, stack_bounds
from ctrlgen.runtime.symbols import is_allowed


@dataclass(frozen=True)
class Footprint:
    """Sizes are in bytes."""

    flash: int  # code and constants; if emulated, with the memory functions and compiler routines that they call
    ram: int  # sizeof NAME_t
    stack_bounds: dict[str, int]  # by entry point: "init", "step" and so on; empty if unknown
    stack_bound_reason: str | None  # why there is no bound
    undefined: tuple[str, ...]  # the symbols that NAME.c needs
    forbidden: tuple[str, ...]  # those of them that generated C promises not to need
    writable_globals: tuple[str, ...]

    @property
    def stack_bound(self) -> int | None:
        """The deepest path through the call graph, from any entry point."""
        return max(self.stack_bounds.values(), default=None)


def footprint_of(binary: Binary, precision: str, ram: int) -> Footprint:
    target, controller = binary.compiler.target, Elf(binary.object_file)
    image = Elf(binary.linked_file) if target.is_emulated else None
    try:
        bounds, reason = stack_bounds(controller, binary.stack_usage, image), None
    except UnboundedError as error:
        bounds, reason = {}, str(error)
    return Footprint(
        flash=sum(
            len(section.data)
            for section in (image or controller).sections
            if section.is_loaded and section.address != LAYOUT and section.name != ".eh_frame"
        ),
        ram=ram,
        stack_bounds={name.removeprefix(f"{binary.name}_"): bound for name, bound in bounds.items()},
        stack_bound_reason=reason,
        undefined=controller.undefined,
        forbidden=tuple(symbol for symbol in controller.undefined if not is_allowed(symbol, target, precision)),
        writable_globals=_writable_globals(controller),
    )


def _writable_globals(controller: Elf) -> tuple[str, ...]:
    writable = {
        index
        for index, section in enumerate(controller.sections)
        if section.is_writable and not section.name.startswith(".data.rel.ro")  # only the loader writes there
    }
    variables = [symbol for symbol in controller.symbols if symbol.kind in ("OBJECT", "TLS")]
    return tuple(sorted(v.name for v in variables if v.section in writable or v.section == "SHN_COMMON"))
