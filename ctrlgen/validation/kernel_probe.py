"""Calling the kernels of a generated C file one at a time, on this computer."""

import ctypes
from collections import defaultdict
from pathlib import Path

import numpy as np

from ctrlgen.program.program import Buffer, Kernel, Place, Program, Role
from ctrlgen.render.environment import TEMPLATES
from ctrlgen.runtime.binding import Built
from ctrlgen.runtime.cache import Entry, cached
from ctrlgen.runtime.native import aligned_zeros, load_library

_ALIGNMENT = 64  # bytes
_STRUCTS = {Role.MEMORY: "memory", Role.SCRATCH: "scratch"}
_Group = tuple[Buffer, np.ndarray, list[int], np.ndarray]  # its array, its places, and their index in each lane


class Probe:
    """`files`, compiled as `like` was, with a door to each of `kernels`. Integers, such as the stage, are 0."""

    def __init__(self, files: dict[str, str], program: Program, kernels: list[Kernel], like: Built) -> None:
        self._constants = {buffer.name: buffer.values for buffer in program.buffers if buffer.role is Role.CONSTANT}
        self.kernels, self.precision, self.lanes = kernels, like.precision, like.lanes
        template = TEMPLATES.get_template("report/kernel_probe.c.jinja")
        sources = files | {"probe.c": template.render(name=like.name, kernels=[_context(kernel) for kernel in kernels])}

        def make(folder: Path) -> Entry:
            for name, text in sources.items():
                (folder / name).write_text(text, encoding="utf-8")
            like.compiler.run("-shared", "-o", "probe.so", "probe.c", folder=folder)
            return Entry({"library": folder / "probe.so"}, {})

        self._library = load_library(cached((sources, like.compiler), make).files["library"])

    def run(self, number: int, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Call a kernel at each point of `given`, of shape (points, lanes, reads).

        Returns what it read, which differs where places overlap or are constant, and what it wrote.
        """
        kernel = self.kernels[number]
        table = getattr(self._library, f"ctrlgen_offsets_{number}")
        table.restype = ctypes.POINTER(ctypes.c_size_t)
        places = _places(kernel)
        sizes, offsets = np.split(np.ctypeslib.as_array(table(), (2 + len(places),)).astype(int), [2])
        size = (max(sizes.max(), offsets.max(initial=0)) // _ALIGNMENT + 2) * _ALIGNMENT  # room for a last vector
        structs = {role: aligned_zeros(size, _ALIGNMENT) for role in _STRUCTS}
        regions = {argument.name: aligned_zeros(size, _ALIGNMENT) for argument in kernel.arguments}

        columns: dict[Buffer, list[int]] = defaultdict(list)
        for column, place in enumerate(places):
            columns[place.buffer].append(column)
        spread = np.outer(np.arange(self.lanes), [place.lanes for place in places])
        reads: list[_Group] = []
        writes: list[_Group] = []
        for buffer, chosen in columns.items():
            kind = np.dtype({"real": self.precision, "int": "intc"}.get(buffer.type, buffer.type.removesuffix("_t")))
            if buffer.role is Role.CONSTANT:
                view = np.asarray(self._constants[buffer.name]).astype(kind).ravel()
            else:
                view = (structs[buffer.role] if buffer.role in structs else regions[buffer.name]).view(kind)
            for group, is_read in ((reads, True), (writes, False)):
                part = [column for column in chosen if (column < len(kernel.reads)) == is_read]
                group.append((buffer, view, part, offsets[part] // kind.itemsize + spread[:, part]))

        arguments = [*structs.values(), *regions.values()]
        pointers = (ctypes.c_void_p * len(arguments))(*(region.ctypes.data for region in arguments))
        seen = np.empty((len(given), self.lanes, len(places)))
        for point, values in zip(seen, given, strict=True):
            for _, view, _, index in writes:
                view[index] = np.nan if view.dtype.kind == "f" else 0  # exposes a write that is missing
            for buffer, view, part, index in reads:
                if buffer.type == "real" and buffer.role is not Role.CONSTANT:
                    view[index] = values[:, part]
            for _, view, part, index in reads:
                point[:, part] = view[index]
            getattr(self._library, f"ctrlgen_call_{number}")(pointers)
            for _, view, part, index in writes:
                point[:, part] = view[index]
        return seen[..., : len(kernel.reads)], seen[..., len(kernel.reads) :]


def _places(kernel: Kernel) -> list[Place]:
    return [place for _, place in kernel.reads] + [place for place, _ in kernel.writes]


def _context(kernel: Kernel) -> dict[str, object]:
    workspace = ["at[0]", "at[1]"] if kernel.on_workspace else []
    own = [f"at[{i}]" if a.shape else f"*({a.type} *)at[{i}]" for i, a in enumerate(kernel.arguments, start=2)]
    return {
        "name": kernel.name,
        "indices": [a.name for a in kernel.arguments if not a.shape and a.type != "real"],
        "offsets": [_offset(place) for place in _places(kernel)],
        "arguments": workspace + own,
    }


def _offset(place: Place) -> str:
    """In bytes, from the start of the struct that holds `place`, or else of its buffer."""
    buffer = place.buffer
    if buffer.role in _STRUCTS:
        return f"offsetof({_STRUCTS[buffer.role]}, {buffer.name}{''.join(f'[{index}]' for index in place.index)})"
    flat = "0"
    for index, extent in zip(place.index, buffer.extents, strict=True):
        flat = f"({flat} * {extent} + ({index}))"
    return f"{flat} * sizeof({buffer.type})"
