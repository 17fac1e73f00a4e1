"""Values over time: constants, tables, formulas of `time` and named distributions."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks

time = ca.SX.sym("time")  # seconds, or steps if the model has no dt


@dataclass(frozen=True, eq=False)
class Uniform:
    """A fresh value between `low` and `high` for each entry at each step."""

    low: Any
    high: Any

    def __post_init__(self) -> None:
        low, high = _pair(self.low, self.high, "cg.Uniform's low and high")
        if np.any(low > high):
            raise SpecError(f"cg.Uniform has low {low.tolist()} above high {high.tolist()}. Swap them.")
        vars(self).update(low=low, high=high)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.low.shape)

    def draw(self, random: np.random.Generator, rows: int, size: int) -> np.ndarray:
        return self.low.ravel() + (self.high - self.low).ravel() * random.random((rows, size))


@dataclass(frozen=True, eq=False)
class Normal:
    """A fresh Gaussian value for each entry at each step. `std` is the standard deviation."""

    mean: Any
    std: Any

    def __post_init__(self) -> None:
        mean, std = _pair(self.mean, self.std, "cg.Normal's mean and std")
        if np.any(std < 0):
            raise SpecError(f"cg.Normal has std {std.tolist()}. A standard deviation cannot be negative.")
        vars(self).update(mean=mean, std=std)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.mean.shape)

    def draw(self, random: np.random.Generator, rows: int, size: int) -> np.ndarray:
        return self.mean.ravel() + self.std.ravel() * random.standard_normal((rows, size))


Schedule: TypeAlias = np.ndarray | ca.SX | Uniform | Normal


def read_schedule(value: Any, field: str) -> Schedule:
    """`value` as one of the kinds of schedule, whatever its shape."""
    if isinstance(value, Uniform | Normal):
        return value
    if callable(value):
        raise SpecError(
            f"{field} is a Python function, which cannot run in C. Give numbers, an expression of cg.time, "
            "cg.Uniform(low, high) or cg.Normal(mean, std)."
        )
    if isinstance(value, ca.SX) and min(value.shape) > 1:
        return checks.expression(ca.vec(value.T), field).reshape(value.shape[::-1]).T
    return checks.expression(value, field) if _is_symbolic(value) else frozen(checks.array(value, field))


def fit_schedule(schedule: Schedule, shape: tuple[int, ...], steps: int, field: str) -> Schedule:
    """Check `schedule` against a value of `shape`, whose entries then run row by row.

    A formula becomes a column. Numbers become a table: one row if constant, else at least one row a step.
    """
    size, wanted = int(np.prod(shape)), _squeezed(shape)
    if isinstance(schedule, np.ndarray):
        if _squeezed(schedule.shape) in ((), wanted):
            return np.broadcast_to(schedule.ravel(), (1, size))
        if _squeezed(schedule.shape[1:]) == wanted and len(schedule) >= steps:
            return schedule.reshape(-1, size)
        is_transposed = _squeezed(schedule.shape[:-1]) == wanted and schedule.shape[-1] >= steps
        raise SpecError(
            f"{field} has shape {schedule.shape}, but needs {shape or 'one number'} for a constant or "
            f"{(steps, *shape)} for one row a step.{' Transpose it.' if is_transposed else ''}"
        )
    is_formula = isinstance(schedule, ca.SX)
    if _squeezed(schedule.shape) != wanted and (is_formula or _squeezed(schedule.shape)):
        raise SpecError(f"{field} has shape {_squeezed(schedule.shape) or (1,)}, but needs {shape or 'one entry'}.")
    return ca.vec(schedule.T) if isinstance(schedule, ca.SX) else schedule


def frozen(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values


def _pair(first: Any, second: Any, field: str) -> tuple[np.ndarray, np.ndarray]:
    a, b = checks.array(first, field).squeeze(), checks.array(second, field).squeeze()
    if a.ndim and b.ndim and a.shape != b.shape:
        raise SpecError(f"{field} have shapes {a.shape} and {b.shape}. Make them equal, or one of them a number.")
    return np.broadcast_to(a, a.shape or b.shape), np.broadcast_to(b, a.shape or b.shape)


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, ca.SX | ca.MX) for item in value)
    if isinstance(value, np.ndarray):
        return value.dtype == object and _is_symbolic(value.tolist())
    return isinstance(value, ca.SX | ca.MX)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
