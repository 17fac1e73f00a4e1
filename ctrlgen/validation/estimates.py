"""The run's estimates against those of a NumPy filter that is given the same data."""

from collections.abc import Iterator

import numpy as np

from ctrlgen.harness.estimation import state_difference
from ctrlgen.harness.loop import Progress
from ctrlgen.harness.result import FAILING
from ctrlgen.methods.estimators.filters import Filter
from ctrlgen.methods.estimators.noise import LEAST_SPREAD
from ctrlgen.runtime.binding import Built
from ctrlgen.symbolic import stack
from ctrlgen.validation.agreement import TOLERANCES, percent
from ctrlgen.validation.dense_filter import DenseFilter
from ctrlgen.validation.recording import Recording
from ctrlgen.validation.result import Check, judged, not_checked

NAME = "estimator"


@np.errstate(all="ignore")
def check_estimates(native: Built, recording: Recording, progress: Progress) -> Check:
    """The estimates are the target's. The covariance is that of `native`, the same C on this computer."""
    spec, names = recording.controller.estimator, native.interface.estimates
    if not isinstance(spec, Filter):
        return not_checked(NAME, f"There is no independent answer for {type(spec).__name__}.")
    kept, tolerance = spec.problem.chart.kept, TOLERANCES[native.precision]
    least = np.fmax(0.01 * np.abs(recording.estimates).max(axis=0), 1e3 * LEAST_SPREAD)
    compared, worst = 0, 0.0
    for step, reference in _followed(spec, native, recording, progress):
        found, spread = recording.estimates[step], np.zeros(len(names))
        spread[kept] = reference.spread
        expected = found - state_difference(spec.model, found, reference.estimate)
        pairs = [("the estimate", found, expected)]
        if spec.steady is None:
            own = spread.copy()
            own[kept] = np.sqrt(np.diag(native.covariance))
            pairs.append(("the standard deviation", own, spread))
        for kind, ours, theirs in pairs:
            shares = np.nan_to_num(np.abs(ours - theirs) / np.fmax(spread, least), nan=np.inf)
            index = int(np.argmax(shares))
            if shares[index] > tolerance:
                values = f"{ours[index]:.7g}, but NumPy's filter gives {theirs[index]:.7g}"
                return judged(NAME, [f"At step {step:,}, {kind} of '{names[index]}' is {values}."])
            worst = max(worst, float(shares[index]))
        compared += 1
    if 2 * compared < len(recording):
        return not_checked(NAME, "Most steps failed, or had a reading at or beyond the gate: too few are left.")
    what = "estimates" if spec.steady else "estimates and their standard deviations"
    steps = f"{compared:,} of {len(recording):,} steps"
    seen = [f"Over {steps}, {what} match a NumPy filter's to {percent(worst)} of their spread."]
    seen += ["The other steps failed, or had a reading at or beyond the gate."] * (compared < len(recording))
    return judged(NAME, [], *seen)


def _followed(
    spec: Filter, native: Built, recording: Recording, progress: Progress
) -> Iterator[tuple[int, DenseFilter]]:
    """The filter after each step that it can vouch for. At any other it takes over the C's estimate and covariance."""
    controller = recording.controller
    given = [parameter for parameter in controller.parameters if parameter not in controller.estimated]
    symbols = stack([parameter.column for parameter in given])
    is_preview = np.repeat([p.per_stage for p in given], [p.symbol.numel() for p in given]).astype(bool)
    start = recording.model.signals.numel()
    parameters = recording.points()[:, start : start + symbols.numel()]
    reference = DenseFilter(spec, symbols)
    for step, measurement in enumerate(recording.replay(native, progress, "Filtering with NumPy")):
        native.step(measurement)
        reading, missing = measurement.astype(native.precision).astype(float), recording.missing[step]
        if step:  # over the period just past, so with the preview of then
            reference.predict(recording.acting(step - 1), np.where(is_preview, *parameters[step - 1 : step + 1]))
        else:
            reference.seed(reading, missing)
        has_failed = np.isin(recording.statuses[max(step - 1, 0) : step + 1], FAILING).any()  # it may have restarted
        if reference.correct(reading, missing, parameters[step]) and not has_failed:
            yield step, reference
        else:
            reference.estimate = recording.estimates[step].copy()
            reference.covariance = reference.covariance if spec.steady else native.covariance
