"""`Program`: buffers, symbolic kernels over them, and the C routines that call those kernels.

The routines of a program define, for the shell in `templates/core/entry_points.c.jinja`:

    void start(m)                                     after init has zeroed the memory
    status advance(m, w, info, measurement, input)    one period; on failure, does to `input` what `coast` does
    void coast(m, input)                              one period with no measurement; `input` holds the last one
    void record_input(m, input)                       what the step wrote, after every guard
    void prepare(m, w)                                work ahead for the next `advance`, which may find it in `w`
    void forget_preparation(m)                        the parameters have changed
    status converge(m, w, info, measurement)          if there is a horizon: plan to tolerance
    void report_plan(m, w, plan)                      if there is a horizon
"""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import casadi as ca
import numpy as np

from ctrlgen.program.interface import Interface
from ctrlgen.targets import HOST_LANES

Precision = Literal["float32", "float64"]
PRECISIONS = ("float32", "float64")


@dataclass(frozen=True)
class Machine:
    """What a method may know about the processor."""

    precision: Precision
    lanes: int = HOST_LANES  # the most that a vector may hold: arrays are padded to this

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.precision).eps)


@dataclass(frozen=True)
class Macro:
    name: str
    value: int | float
    doc: str = ""


class Role(enum.Enum):
    CONSTANT = enum.auto()  # in flash
    MEMORY = enum.auto()  # kept between calls, and zero after init
    SCRATCH = enum.auto()  # meaningless between calls, but from a preparation to its step
    ARGUMENT = enum.auto()  # passed to a kernel by its caller


@dataclass(frozen=True, eq=False)
class Buffer:
    """A C array or scalar. Scratch buffers hold reals only."""

    name: str
    role: Role
    shape: tuple[int | Macro, ...] = ()
    doc: str = ""
    type: str = "real"  # or a C integer type
    values: np.ndarray | None = None  # of a constant

    @property
    def extents(self) -> tuple[int, ...]:
        """The shape in numbers. C has no empty arrays, so each is at least 1."""
        return tuple(max(1, int(size.value if isinstance(size, Macro) else size)) for size in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def __getitem__(self, index: int | str | tuple[int | str, ...]) -> "Place":
        return Place(self, index if isinstance(index, tuple) else (index,))

    def across(self, *index: int | str) -> "Place":
        """The entry at `index` and those after it, one a lane."""
        return Place(self, index, lanes=True)


@dataclass(frozen=True)
class Place:
    buffer: Buffer
    index: tuple[int | str, ...] = ()
    lanes: bool = False


@dataclass(frozen=True, eq=False)
class Kernel:
    """Straight-line code: scalar expressions of symbols that are read from places, written to places.

    In C it takes the memory `m` and the scratch `w` if `on_workspace`, then `arguments`. Reads that no write needs
    are dropped. A place that is both read and written is read first.
    """

    name: str
    doc: str
    reads: list[tuple[ca.SX, Place]]
    writes: list[tuple[Place, ca.SX]]
    arguments: tuple[Buffer, ...] = ()
    on_workspace: bool = True
    inline: bool = False
    in_read_order: bool = False  # use up each read before the next, which interleaves the sums of a matrix product


@dataclass(frozen=True, eq=False)
class Program:
    interface: Interface
    machine: Machine
    macros: tuple[Macro, ...]
    buffers: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]
    routines: tuple[str, ...]  # templates, in the order in which they go into the file
    choices: Mapping[str, Any] = field(default_factory=dict)  # what those templates substitute
    preamble: tuple[str, ...] = ()  # templates that the kernels rely on


STAGE = Buffer("k", Role.ARGUMENT, type="int")
