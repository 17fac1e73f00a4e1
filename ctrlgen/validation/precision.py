"""The target's build against a float64 build on this computer, fed the same measurements."""

from collections.abc import Callable

import numpy as np

from ctrlgen.harness.loop import Progress
from ctrlgen.program.interface import StatusCode
from ctrlgen.runtime.binding import Built
from ctrlgen.validation.agreement import TOLERANCES, largest_gap
from ctrlgen.validation.recording import Recording
from ctrlgen.validation.result import Check, judged, not_checked

NAME = "precision"
_COARSE = 1e-3  # a measurement that rounding moves by this share of its range is worth naming


def check_precision(
    built: Built, build_native: Callable[[str], Built], recording: Recording, progress: Progress
) -> Check:
    precision = built.precision
    if precision == "float64" and not built.target.is_emulated:
        return not_checked(NAME, "This build is the float64 reference. To check float32, choose that precision.")
    progress("Compiling in float64")
    double = build_native("float64")
    expected, statuses = np.empty_like(recording.written), np.empty_like(recording.statuses)
    for step, measurement in enumerate(recording.replay(double, progress, "Comparing with float64")):
        expected[step], statuses[step] = double.step(measurement), double.status.value

    # A step that a cap stopped has no one right answer. One stopped in this precision alone is still compared.
    cut_short = statuses == StatusCode.WORK_LIMIT
    gap = largest_gap(recording, np.where(cut_short[:, None], expected, recording.written), expected)
    if gap.share <= TOLERANCES[precision]:
        if cut_short.mean() > 0.5:
            return not_checked(NAME, f"A cap stops {cut_short.mean():.0%} of the float64 steps: too few are left.")
        worst = f"The worst is '{gap.name}' at step {gap.row:,}."
        left_out = f" Left out: {cut_short.sum():,} steps that a cap stopped in float64." if cut_short.any() else ""
        return judged(NAME, [], f"Inputs match float64's to {gap.percent} of their range. {worst}{left_out}")
    faults = [f"At step {gap.row:,}, {precision} departs from float64: {gap}."]
    if (status := recording.statuses[gap.row]) != statuses[gap.row]:
        faults.append(f"That step is {StatusCode(status).name}, but {StatusCode(statuses[gap.row]).name} in float64.")
    return judged(NAME, faults + _coarsest_measurement(recording, precision))


@np.errstate(all="ignore")
def _coarsest_measurement(recording: Recording, precision: str) -> list[str]:
    values = np.where(recording.missing, np.fmax.reduce(recording.measurements), recording.measurements)
    errors, ranges = np.abs(values.astype(precision) - values).max(axis=0), np.ptp(values, axis=0)
    shares = np.where(ranges > 0, errors / ranges, 0)
    worst = int(np.argmax(shares))
    if not shares[worst] > _COARSE:
        return []
    return [
        f"{precision} rounds the measurement '{recording.controller.interface().measurements[worst].name}' by up to "
        f"{errors[worst]:.3g}, and it moves by only {ranges[worst]:.3g}. Measure it from a nearer origin."
    ]
