"""Measuring how far two sequences of inputs are apart."""

from typing import NamedTuple

import numpy as np

from ctrlgen.validation.recording import Recording

TOLERANCES = {"float32": 1e-2, "float64": 1e-4}  # of an input's range


class Gap(NamedTuple):
    """The largest difference, as a `share` of that input's range."""

    share: float
    name: str
    row: int
    found: float
    expected: float

    def __str__(self) -> str:
        return f"'{self.name}' is {self.found:.6g} against {self.expected:.6g}, off by {self.percent} of its range"

    @property
    def percent(self) -> str:
        return percent(self.share)


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def largest_gap(recording: Recording, found: np.ndarray, expected: np.ndarray) -> Gap:
    ranges = _ranges(recording, np.vstack([recording.written, expected]))
    shares = np.nan_to_num(np.abs(found - expected) / ranges, nan=np.inf, posinf=np.inf)
    row, column = map(int, np.unravel_index(np.argmax(shares), shares.shape))
    name = recording.controller.interface().inputs[column].name
    return Gap(float(shares[row, column]), name, row, float(found[row, column]), float(expected[row, column]))


def _ranges(recording: Recording, inputs: np.ndarray) -> np.ndarray:
    """How far each input moves, and at least 1% of its size. One that the run leaves idle takes its bounds, or 1."""
    lower, upper = recording.limits_at(0)[:2]
    widths = upper - lower
    ranges = np.fmax(np.ptp(inputs, axis=0), 0.01 * np.abs(inputs).max(axis=0))
    is_idle = np.abs(inputs[len(recording) :]).max(axis=0) <= 1e-9 * max(1, ranges.max())
    return np.where(is_idle, np.fmax(ranges, np.where(np.isfinite(widths) & (widths > 0), widths, 1)), ranges)
