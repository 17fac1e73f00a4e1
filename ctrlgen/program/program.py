"""`Program`: buffers, symbolic kernels over them, and the C routines that call those kernels.

The routines of a method's block define, for the shell in `templates/core/entry_points.c.jinja`:

    void start(m)                                     after init has zeroed the memory
    status advance(m, w, info, state, input)          one period; on failure, does to `input` what `coast` does
    void coast(m, input)                              one period with no measurement; `input` holds the last one
    void record_input(m, input)                       what the step wrote, after every guard
    void prepare(m, w)                                work ahead for the next `advance`, which may find it in `w`
    void forget_preparation(m)                        the parameters have changed
    status converge(m, w, info, state)                if there is a horizon: plan to tolerance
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
from ctrlgen.symbolic import entries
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
class Block:
    """One part of a program, such as an estimator or a solver. Its names must differ from those of the others."""

    macros: tuple[Macro, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    routines: tuple[str, ...] = ()  # templates, in the order in which they go into the file
    choices: Mapping[str, Any] = field(default_factory=dict)  # what those templates substitute
    preamble: tuple[str, ...] = ()  # templates that the kernels rely on
    lendable: Buffer | None = None  # scratch that holds nothing between calls, not even a preparation
    borrowed: int = 0  # reals of scratch that it needs of another block


@dataclass(frozen=True, eq=False)
class Program:
    interface: Interface
    machine: Machine
    macros: tuple[Macro, ...]
    buffers: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]
    routines: tuple[str, ...]
    choices: Mapping[str, Any]
    preamble: tuple[str, ...]

    @classmethod
    def joining(cls, interface: Interface, machine: Machine, blocks: list[Block]) -> "Program":
        def joined(part: str) -> tuple[Any, ...]:
            return tuple(item for block in blocks for item in getattr(block, part))

        choices = {name: value for block in blocks for name, value in block.choices.items()}
        macros, buffers, kernels = joined("macros"), joined("buffers"), joined("kernels")
        return cls(interface, machine, macros, buffers, kernels, joined("routines"), choices, joined("preamble"))


Reads = list[tuple[ca.SX, Place]]
Writes = list[tuple[Place, ca.SX]]


def reads_from(buffer: Buffer, symbols: ca.SX) -> Reads:
    return [(symbol, buffer[index]) for index, symbol in enumerate(entries(symbols))]


def writes_to(buffer: Buffer, values: ca.SX) -> Writes:
    return [(buffer[index], value) for index, value in enumerate(entries(values))]


STAGE = Buffer("k", Role.ARGUMENT, type="int")
