"""Reading standard deviations and covariance matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.parameter import at_defaults, default_value, require_declared

LEAST_SPREAD = 1e-15  # its square is still a normal float32


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance U diag(variances) U', with U unit upper triangular. Variances may hold parameters."""

    factor: np.ndarray
    variances: ca.SX

    @classmethod
    def independent(cls, spread: Any) -> "Noise":
        column = ca.SX(spread)
        return cls(np.eye(column.numel()), column**2)

    @property
    def covariance(self) -> ca.SX:
        factor = ca.sparsify(ca.DM(self.factor))
        return ca.mtimes([factor, ca.diag(self.variances), factor.T])

    @property
    def nominal(self) -> np.ndarray:
        """The covariance with default parameters."""
        return np.array(ca.evalf(at_defaults(self.covariance)))

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(np.diag(self.nominal))

    @property
    def is_correlated(self) -> bool:
        return bool(np.triu(self.factor, 1).any())

    def beside(self, other: "Noise") -> "Noise":
        factor = np.array(ca.diagcat(ca.DM(self.factor), ca.DM(other.factor)))
        return Noise(factor, ca.vertcat(self.variances, other.variances))


def read_noise(
    value: Any,
    field: str,
    names: tuple[str, ...],
    positive: bool = False,
    as_error: Callable[[ca.SX, str], ca.SX] = lambda spread, _: spread,
) -> Noise:
    """A standard deviation for all of `names`, one for each, or the covariance matrix of their error."""
    if (matrix := _as_matrix(value, field)) is not None:
        return _factored(matrix, field, as_error(ca.SX.ones(len(names)), field).numel(), positive)
    spread = checks.expression(value, field)
    require_declared(spread, field, ca.SX(0, 1), "numbers and parameters")
    if spread.numel() not in (1, len(names)):
        raise SpecError(
            f"{field} has {spread.numel()} entries. Give one standard deviation, or one for each of {', '.join(names)}."
        )
    spread = spread * ca.DM.ones(len(names))
    for name, number in zip(names, default_value(spread), strict=True):
        if not (LEAST_SPREAD <= number <= checks.PLAUSIBLE or (number == 0 and not positive)):
            raise SpecError(
                f"{field} is {number:g} for '{name}'. It is a standard deviation, and must be "
                f"{'' if positive else '0, or '}from {LEAST_SPREAD:g} to {checks.PLAUSIBLE:g}."
            )
    return Noise.independent(as_error(spread, field))


def _as_matrix(value: Any, field: str) -> np.ndarray | None:
    if isinstance(value, list | tuple):
        is_table = len(value) > 0 and all(isinstance(row, list | tuple) and len(row) == len(value) for row in value)
    else:
        is_table = isinstance(value, np.ndarray | ca.DM) and len(value.shape) == 2
    if not is_table:
        return None
    matrix = checks.array(value, field)
    if matrix.shape == (1, 1):
        raise SpecError(f"{field} is a 1x1 matrix, which may be a variance. Give the standard deviation as a number.")
    return matrix if matrix.ndim == 2 and min(matrix.shape) > 1 else None


def _factored(matrix: np.ndarray, field: str, size: int, positive: bool) -> Noise:
    if matrix.shape != (size, size):
        raise SpecError(f"{field} has shape {matrix.shape}. As a covariance matrix it must be {size}x{size}.")
    if np.abs(matrix).max() > checks.PLAUSIBLE**2:
        raise SpecError(f"{field} holds a covariance beyond {checks.PLAUSIBLE**2:g}. Use a larger unit.")
    rounding = 1e-12 * np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    rest, factor, variances = matrix.copy(), np.eye(size), np.zeros(size)
    for j in reversed(range(size)):
        if rest[j, j] > rounding[j, j]:
            variances[j], factor[:j, j] = rest[j, j], rest[:j, j] / rest[j, j]
            rest -= variances[j] * np.outer(factor[:, j], factor[:, j])
    if (np.abs(rest) > 1e4 * rounding).any() or (positive and variances.min() < LEAST_SPREAD**2):
        kind = "definite" if positive else "semidefinite"
        raise SpecError(f"{field} is a matrix, so a covariance, but is not symmetric and positive {kind}.")
    return Noise(factor, ca.SX(variances))
