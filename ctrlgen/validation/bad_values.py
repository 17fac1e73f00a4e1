"""NaN, infinite and huge values in every measurement and parameter, and the recovery from them."""

from collections.abc import Iterator

import numpy as np

from ctrlgen.harness.loop import Progress
from ctrlgen.harness.result import FAILING
from ctrlgen.program.interface import StatusCode
from ctrlgen.runtime.binding import Built
from ctrlgen.validation.recording import Recording
from ctrlgen.validation.result import Check, judged, not_checked

NAME = "bad values"
_BAD = (np.nan, np.inf, -np.inf, 1e30, -1e30)
_SPIKE = 1e12  # plausible by default, so it reaches the method itself
_MAX_ENTRIES = 12  # of one parameter, spread from its first to its last
_MAX_OUTAGE = 1000  # steps


def check_bad_values(built: Built, native: Built, recording: Recording, progress: Progress) -> Check:
    """`native` is the same C on this computer. It takes the spikes, each of which may run every loop to its cap."""
    good = np.flatnonzero(~np.isin(recording.statuses, FAILING))
    if not good.size:
        return not_checked(NAME, "No step succeeded, so there is no good sample to recover at.")
    settled, first = int(good[-1]), int(good[0])  # a settled loop is the cheapest to restart
    trial = _Trial(built, recording, settled if np.abs(recording.whole_measurement(settled)).max() < _SPIKE else first)
    faults = [*trial.missing_measurements(progress), *trial.bad_measurements(progress), *trial.bad_parameters(progress)]
    spiked = _Trial(native, recording, first)
    faults += spiked.spikes(progress)
    outage_faults, outage = _Trial(built, recording, first).outage()
    signals = "measurement and parameter" if built.interface.parameters else "measurement"
    where = "" if native is built else " (run on this computer)"
    return judged(
        NAME,
        faults + outage_faults,
        f"NaN, Inf and 1e30 in each {signals} are reported and give a legal input. The next good step recovers.",
        *["A NaN behind a missing flag is not read, and the flag lasts one step."] * bool(built.interface.estimates),
        f"After a huge but plausible measurement{where} it recovers at the next good step.",
        outage,
    )


class _Trial:
    """A controller at one step of the recording. Each method yields what went wrong."""

    def __init__(self, built: Built, recording: Recording, step: int) -> None:
        self.built, self.measurement, self.interface = built, recording.whole_measurement(step), built.interface
        self.limits = recording.limits_at(step)
        recording.start(built, step)
        self.written = built.step(recording.measurements[step])

    def missing_measurements(self, progress: Progress) -> Iterator[str]:
        for index, signal in enumerate(self.interface.measurements if self.interface.estimates else ()):
            progress(f"Withholding the measurement {signal.name}")
            what, spoiled = f"NaN behind the missing flag of '{signal.name}'", self._with(index, np.nan)
            self.built.set_missing(np.isnan(spoiled))
            yield from self._legal(spoiled, what)
            if self.built.status.code in FAILING:
                yield f"With {what}, the step fails: {self.built.status}"
            yield from self._refused(spoiled, f"NaN in '{signal.name}' a step after its flag", index)
            yield from self._recovered(f"a missing '{signal.name}'")

    def bad_measurements(self, progress: Progress) -> Iterator[str]:
        for index, signal in enumerate(self.interface.measurements):
            progress(f"Spoiling the measurement {signal.name}")
            for value in _BAD:
                yield from self._refused(self._with(index, value), f"{value:g} in measurement '{signal.name}'", index)
            yield from self._recovered(f"bad values in measurement '{signal.name}'")

    def bad_parameters(self, progress: Progress) -> Iterator[str]:
        for culprit, field in enumerate(self.interface.parameters, start=self.measurement.size):
            progress(f"Spoiling the parameter {field.name}")
            valid = np.array(self.built.params[field.name])
            chosen = np.linspace(0, valid.size - 1, min(valid.size, _MAX_ENTRIES), dtype=int)
            for turn in range(max(len(chosen), len(_BAD))):
                spoiled, value = valid.copy(), _BAD[turn % len(_BAD)]
                spoiled.flat[chosen[turn % len(chosen)]] = value
                self.built.params[field.name] = spoiled
                yield from self._refused(self.measurement, f"{value:g} in parameter '{field.name}'", culprit)
            self.built.params[field.name] = valid
            yield from self._recovered(f"bad values in parameter '{field.name}'")

    def spikes(self, progress: Progress) -> Iterator[str]:
        for index, signal in enumerate(self.interface.measurements):
            progress(f"Spiking the measurement {signal.name}")
            for value in np.clip([_SPIKE, -_SPIKE], *self.built.controller.plausible_range[:, index]):
                what = f"a spike of {value:g} in measurement '{signal.name}'"
                yield from self._legal(self._with(index, value), what)
                yield from self._recovered(f"{what} (plausible= would reject it)")

    def outage(self) -> tuple[list[str], str]:
        """Faults, and what the controller does when measurements stay bad."""
        allowed = self.interface.max_missed
        if allowed >= _MAX_OUTAGE:
            return [], f"The fallback, after {allowed:,} missed steps, was not tried."
        faults = [fault for _ in range(allowed + 1) for fault in self._refused(self._with(0, np.nan), "lasting NaN", 0)]
        if self.built.status.code is not StatusCode.FALLBACK:
            faults.append(f"After {allowed + 1} missed steps the status is {self.built.status.name}, not FALLBACK.")
        values = ", ".join(f"{value:.4g}" for value in self.written)
        action = f"writes the fallback ({values})."
        if np.isfinite(self.limits[2:]).any():
            action = f"moves to the fallback ({self.interface.fallback}) within the rate limits."
        if self.interface.fallback is None:
            action = f"holds the last input ({values} here), as no fallback is declared."
        if not self.built.controller.drives_plant:
            action = "reports FALLBACK."
        return [*faults, *self._recovered("the fallback")], f"After more than {allowed} missed steps it {action}"

    def _with(self, index: int, value: float) -> np.ndarray:
        measurement = self.measurement.copy()
        measurement[index] = value
        return measurement

    def _legal(self, measurement: np.ndarray, what: str) -> Iterator[str]:
        last, self.written = self.written.astype(float), self.built.step(measurement)
        lower, upper = self.limits[:2]
        reach = np.clip(last + self.limits[2:], lower, upper)  # bounds win over rate limits
        margin = 8 * float(np.finfo(self.built.precision).eps)  # a limit may be computed from parameters
        for index, (signal, value) in enumerate(zip(self.interface.inputs, self.written, strict=True)):
            for kind, (low, high) in (("", self.limits[:2, index]), ("what its rate limits allow, ", reach[:, index])):
                if not (np.isfinite(value) and low - margin * abs(low) <= value <= high + margin * abs(high)):
                    yield f"With {what}, '{signal.name}' is {value:g}, outside {kind}{low:g} to {high:g}."
                    break
        if self.interface.estimates and not np.isfinite(self.built.estimate).all():
            yield f"With {what}, the estimate is not finite."

    def _refused(self, measurement: np.ndarray, what: str, culprit: int) -> Iterator[str]:
        yield from self._legal(measurement, what)
        status = self.built.status
        is_reported = status.code in (StatusCode.BAD_INPUT, StatusCode.FALLBACK)
        if not (is_reported and self.interface.culprits[culprit] in status.message):
            yield f"With {what}, the status does not name it: {status}"

    def _recovered(self, what: str) -> Iterator[str]:
        yield from self._legal(self.measurement, f"a good sample after {what}")
        if self.built.status.code in FAILING:
            yield f"No recovery after {what}: {self.built.status}"
