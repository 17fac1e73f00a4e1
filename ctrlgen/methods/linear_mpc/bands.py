"""Constraints as bands, lower <= slope z <= upper, so that the two sides of one quantity make one row."""

import enum
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ctrlgen.methods.linear_mpc.recognition import LinearProblem, at_origin
from ctrlgen.specification.constraints import Limits, Row


class Grade(enum.IntEnum):
    """The higher gives way later. The C has the same list."""

    SOFT = 0
    HARD = 1
    FIRM = 2  # on the input or its rate alone
    BOUND = 3


@dataclass(frozen=True, eq=False)
class Side:
    limit: ca.SX
    weight: ca.SX | float = 0.0
    constraint: int = 0  # which of the problem's general rows it comes from


@dataclass(frozen=True, eq=False)
class Band:
    slopes: np.ndarray  # (stages, nz)
    first: int  # stage
    grade: Grade
    lower: Side
    upper: Side


@dataclass(frozen=True, eq=False)
class Bands:
    """Every input has a band, bounded or not, so the rows' values hold the plan."""

    on_inputs: list[Band]  # at stages 0..N-1, the inputs themselves first
    on_states: list[Band]  # at 1..N
    terminal: list[Band]
    horizon: int

    @property
    def path(self) -> list[Band]:
        return self.on_inputs + self.on_states

    @property
    def all(self) -> list[Band]:
        return self.path + self.terminal

    @property
    def rows(self) -> list[tuple[Band, int]]:
        """Each row's band and stage, in the solver's order."""
        along = [(band, band.first + k) for k in range(self.horizon) for band in self.path]
        return along + [(band, self.horizon) for band in self.terminal]


def find_bands(linear: LinearProblem, limits: Limits) -> Bands:
    """`limits` has the input bounds, as rounded for the build."""
    problem = linear.problem
    model, n = problem.model, problem.horizon
    on_inputs = [
        Band(np.tile(slope, (n, 1)), 0, Grade.BOUND, Side(limits.input_lower[a]), Side(limits.input_upper[a]))
        for a, slope in enumerate(np.eye(model.nx + model.nu)[model.nx :])
    ]
    bands = Bands(on_inputs, [], [], n)
    for index, slot in enumerate(problem.general_slots):
        row = slot.row
        upper = Side(-at_origin(row.expression, model.signals), 0.0 if row.weight is None else row.weight, index)
        band = Band(linear.slopes[slot], slot.first, _grade(row), upper if row.equality else Side(-ca.SX.inf()), upper)
        is_terminal = index >= len(problem.limits.path)
        group = bands.terminal if is_terminal else bands.on_states if slot.first else bands.on_inputs
        for position, other in enumerate(group):
            if joined := _joined(other, band):
                group[position] = joined
                break
        else:
            group.append(band)
    return bands


def _grade(row: Row) -> Grade:
    if row.weight is not None:
        return Grade.SOFT
    return Grade.HARD if row.uses_state and not row.is_firm else Grade.FIRM


def _joined(band: Band, other: Band) -> Band | None:
    """`band` with `other` as its lower side, if that is opposite and cannot cross it."""
    if band.grade != other.grade or not (band.lower.limit.is_minus_inf() and other.lower.limit.is_minus_inf()):
        return None
    if not (band.slopes.any() and np.array_equal(band.slopes, -other.slopes)):
        return None
    width = band.upper.limit + other.upper.limit
    if band.grade == Grade.SOFT and not (width.is_constant() and float(width) >= 0):
        return None  # hard sides that cross never come into force
    return replace(band, lower=replace(other.upper, limit=-other.upper.limit))
