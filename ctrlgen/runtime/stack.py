"""A static bound on the stack: the deepest path through the call graph.

The controller's frames are the compiler's own figures, and its calls are the relocations of one section a function.
Library routines come with neither, so their machine code is read.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from ctrlgen.runtime.elf import Elf
from ctrlgen.runtime.machine_code import effects_of
from ctrlgen.runtime.symbols import is_foreign

_Node = TypeVar("_Node", bound=Hashable)
_X86_RETURN_ADDRESS, _X86_RED_ZONE = 8, 128  # bytes; Clang's figures leave out both, and GCC's the second


class UnboundedError(Exception):
    """Says why no bound is known."""


def stack_bounds(controller: Elf, gcc_report: str, image: Elf | None) -> dict[str, int]:
    """Bytes, by exported function. With no `image`, library routines count as nothing."""
    names = {function.name: function for function in controller.functions}
    owners = {function.section: function for function in controller.functions}
    if any(function.address for function in controller.functions):
        raise UnboundedError("functions share a section, which hides their calls; keep -ffunction-sections")
    frames = _gcc_frames(controller, gcc_report) if gcc_report else _clang_frames(controller)
    references, is_x86 = controller.references(), controller.machine == "EM_X86_64"
    if is_x86 and not gcc_report:
        frames = {section: size + _X86_RETURN_ADDRESS for section, size in frames.items()}

    def expand(name: str) -> tuple[int, Iterable[str]]:
        if name not in names:
            if is_foreign(name):
                raise UnboundedError(f"it needs {name}, whose stack is unknown")
            return (_routine_depth(image, name) if image else 0), ()
        function = names[name]
        if function.section not in frames:
            raise UnboundedError(f"the compiler gives no fixed frame size for {name}")
        if image:
            _check_calls(image, name)
        found = references.get(int(function.section), set())
        callees = {owners[s.section].name for s in found if s.section in owners and s.section != function.section}
        callees |= {s.name for s in found if s.name and (s.section == "SHN_UNDEF" or s == function)}
        if ".cold" in name:  # GCC's outlying part of a function jumps back into it
            callees.discard(name.partition(".cold")[0])
        return frames[function.section], callees

    depth = _deepest(expand, str)
    return {name: depth(name) + (_X86_RED_ZONE if is_x86 else 0) for name in controller.exports}


def _deepest(
    expand: Callable[[_Node], tuple[int, Iterable[_Node]]], describe: Callable[[_Node], str]
) -> Callable[[_Node], int]:
    """`expand` gives a function's frame and callees."""
    known: dict[_Node, int | None] = {}

    def depth(node: _Node) -> int:
        if node not in known:
            known[node] = None
            frame, callees = expand(node)
            known[node] = frame + max(map(depth, callees), default=0)
        if (result := known[node]) is None:
            raise UnboundedError(f"{describe(node)} is recursive")
        return result

    return depth


def _gcc_frames(controller: Elf, report: str) -> dict[int | str, int]:
    """By section. The report does not number the clones of a function, so each gets the largest figure."""
    sizes: dict[str, list[int | None]] = {}
    for name, size, kind in re.findall(r"([^:\s]+)\t(\d+)\t(\S+)", report):
        sizes.setdefault(_unnumbered(name), []).append(None if kind == "dynamic" else int(size))
    found = {f.section: sizes.get(_unnumbered(f.name), [None]) for f in controller.functions}
    return {section: max(size or 0 for size in listed) for section, listed in found.items() if None not in listed}


def _unnumbered(name: str) -> str:
    return re.sub(r"\.(\d+|cold)\b", "", name)


def _clang_frames(controller: Elf) -> dict[int | str, int]:
    """By section. A record is an address, then the size in LEB128. A frame of varying size has none."""
    return {
        section.link: sum((byte & 0x7F) << 7 * i for i, byte in enumerate(section.data[controller.pointer_size :]))
        for section in controller.sections
        if section.name == ".stack_sizes"
    }


def _check_calls(image: Elf, name: str) -> None:
    """Refuse the two kinds of call that leave no relocation."""
    for start in (function.address for function in image.functions if function.name == name):
        targets = {effect.target for effect in effects_of(image, start) if effect.is_call}
        if None in targets or start in targets:
            raise UnboundedError(f"{name} {'calls through a pointer' if None in targets else 'is recursive'}")


def _routine_depth(image: Elf, name: str) -> int:
    def expand(start: int) -> tuple[int, set[int]]:
        """Assembly routines jump into each other, so a frame is every push in all the code that jumps can reach."""
        pending, seen, growths, callees = [start], {start}, {}, set()
        while pending:
            for effect in effects_of(image, pending.pop()):
                if effect.growth is None or (effect.is_call and effect.target is None):
                    raise UnboundedError(f"the stack of the library routine {name} depends on a register")
                growths[effect.address] = effect.growth
                if effect.target is not None and effect.is_call:
                    callees.add(effect.target)
                elif effect.target is not None and effect.target not in seen:
                    seen.add(effect.target)
                    pending.append(effect.target)
        return sum(growths.values()), callees

    starts = [function.address for function in image.functions if function.name == name]
    return max(map(_deepest(expand, lambda _: name), starts), default=0)  # absent if only dead code calls it
