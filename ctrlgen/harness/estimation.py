"""Estimates against the truth."""

from dataclasses import dataclass

import numpy as np

from ctrlgen.specification.model import Model


@dataclass(frozen=True, eq=False)
class Estimation:
    """The state, then the estimated parameters, after each of T steps."""

    names: tuple[str, ...]
    values: np.ndarray  # (T, entries)
    errors: np.ndarray  # (T, entries): estimate less truth, and NaN for a parameter that the scenario does not set

    @np.errstate(over="ignore")
    def figures(self) -> dict[str, dict[str, float]]:
        """By name: the last estimate, its error, and the root mean square of the error over the run."""
        rows = zip(self.names, self.values[-1], self.errors[-1], np.sqrt(np.mean(self.errors**2, axis=0)), strict=True)
        return {
            name: {"final": float(final), "final_error": float(error), "rms_error": float(rms)}
            for name, final, error, rms in rows
        }


def state_difference(model: Model, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`first - second`, whose last axes start with a state, leaving out whole turns and a quaternion's sign."""
    difference, angles = first - second, list(model.angles)
    difference[..., angles] -= 2 * np.pi * np.round(difference[..., angles] / (2 * np.pi))
    for quaternion in map(list, model.quaternions):
        ours, theirs = first[..., quaternion], second[..., quaternion]
        difference[..., quaternion] = ours - np.copysign(1, (ours * theirs).sum(axis=-1, keepdims=True)) * theirs
    return difference
