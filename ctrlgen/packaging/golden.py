"""Golden vectors: short stretches of a scenario's closed loop, and what the compiled C answers to them."""

from dataclasses import dataclass

import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.harness.result import Simulation
from ctrlgen.harness.simulation import check_scenario, simulate
from ctrlgen.harness.tables import parameter_tables
from ctrlgen.program.interface import StatusCode
from ctrlgen.runtime.binding import Built
from ctrlgen.specification.scenario import Scenario

LEAD = 4  # steps of a stretch before the event that it is there for
CANDIDATES = 8  # stretches tried for the liveliest: this many from the start, and as many over the whole run
SPOILED = 8  # the sample whose first measurement is NaN
RELATIVE_TOLERANCE = {"float32": 2e-3, "float64": 1e-5}  # of an input's largest magnitude: above where a solver stops
TRIALS, NUDGE, SAFETY = 8, 4, 8  # replays, the rounding errors put on their measurements, and the margin on the effect
_SOLVED = 1 << StatusCode.OK | 1 << StatusCode.WORK_LIMIT  # rounding decides whether a solver stops before its cap


@dataclass(frozen=True, eq=False)
class Golden:
    """S samples, in stretches that each start from NAME_init."""

    length: int  # of a stretch
    steps: np.ndarray  # (S,): where in the scenario each is from
    measurements: np.ndarray  # (S, nx), all finite: the NaN is put in when they are replayed
    parameters: dict[str, np.ndarray]  # (stretches, rows, ...): a row a step, and a preview's further stages
    inputs: np.ndarray  # (S, nu)
    tolerances: np.ndarray  # (S, nu)
    statuses: np.ndarray  # (S,): a bit for each status that passes
    scale: np.ndarray  # (nu,): what the tolerances are relative to
    active: int  # samples with a constraint at its limit


def record(built: Built, scenario: Scenario) -> Golden:
    run = simulate(built, scenario)
    world, horizon = check_scenario(built.controller, scenario), built.interface.horizon or 0
    previews = parameter_tables(world, scenario, run.steps + _length(built) + horizon)
    starts = _event_starts(run, built)
    starts = sorted({*starts, _liveliest_start(built, run, previews, starts)})
    steps, measurements, parameters = _stretches(built, run, previews, starts)
    if not all(np.isfinite(values).all() for values in (measurements, *parameters.values())):
        raise SpecError("The scenario gives values that are not finite. A self-test needs one that stays finite.")

    inputs, statuses, active = _replay(built, measurements, parameters)
    spread, random = np.zeros_like(inputs), np.random.default_rng(0)
    rounding = NUDGE * np.finfo(built.precision).eps * np.abs(measurements).max(axis=0)
    for _ in range(TRIALS):
        nudged = measurements + rounding * random.uniform(-1, 1, measurements.shape)
        other_inputs, other_statuses, _ = _replay(built, nudged, parameters)
        spread = np.maximum(spread, np.abs(other_inputs - inputs))
        statuses |= other_statuses
    statuses[statuses & _SOLVED != 0] |= _SOLVED

    largest = np.abs(inputs).max(axis=0)
    scale = np.where(largest > 0, largest, 1.0)
    tolerances = np.maximum(RELATIVE_TOLERANCE[built.precision] * scale, SAFETY * spread)
    return Golden(_length(built), steps, measurements, parameters, inputs, tolerances, statuses, scale, active)


def _length(built: Built) -> int:
    """A planner is ready after NAME_solve. A law's steps are cheap, and its filters need time to settle."""
    return 48 if built.interface.horizon is None else 16


def _event_starts(run: Simulation, built: Built) -> list[int]:
    """The start, and the first active constraint and each parameter's first change unless they are covered."""
    changes = [
        (values[1:-1] != values[:-2]).any(axis=tuple(range(1, values.ndim)))
        for name, values in run.parameters.items()
        if name in built.params
    ]
    events = [*np.flatnonzero(run.active)[:1], *(step + 1 for flags in changes for step in np.flatnonzero(flags)[:1])]
    starts = [0]
    for step in sorted(events):
        if step >= starts[-1] + _length(built):
            starts.append(int(step) - LEAD)
    return starts


def _liveliest_start(built: Built, run: Simulation, previews: dict[str, np.ndarray], chosen: list[int]) -> int:
    """The stretch whose inputs move most often. One that rests, at a bound or at the goal, would hide a wrong gain."""
    length = _length(built)
    early = range(0, min(run.steps, CANDIDATES * length), length)
    starts = list(dict.fromkeys([*chosen, *early, *range(0, run.steps, max(length, run.steps // CANDIDATES))]))
    inputs = _replay(built, *_stretches(built, run, previews, starts)[1:])[0]
    moves = np.abs(np.diff(inputs.reshape(len(starts), length, -1), axis=1))
    return starts[np.argmax((moves > RELATIVE_TOLERANCE["float32"] * np.abs(inputs).max(axis=0)).sum(axis=(1, 2)))]


@np.errstate(over="ignore")
def _stretches(
    built: Built, run: Simulation, previews: dict[str, np.ndarray], starts: list[int]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Steps, measurements and parameters, as in `Golden`. Past the end of the run, its last step is repeated."""
    length = _length(built)
    steps, parameters = np.minimum(np.add.outer(starts, np.arange(length)), run.steps - 1), {}
    for field in built.interface.parameters:
        if field.name in run.parameters:
            if field.per_stage:
                rows = previews[field.name][np.add.outer(starts, np.arange(length + len(field.default) - 1))]
            else:
                rows = run.parameters[field.name][steps]
            parameters[field.name] = rows.reshape(*rows.shape[:2], -1).astype(built.precision)
    return steps.ravel(), run.measurements[steps.ravel()].astype(built.precision), parameters


def _replay(
    built: Built, measurements: np.ndarray, parameters: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, int]:
    """The calls that NAME_selftest makes. Returns the inputs, the statuses as bits and the count of active samples."""
    length, inputs, statuses, active = _length(built), [], [], 0
    for sample, measurement in enumerate(measurements.copy()):
        stretch, row = divmod(sample, length)
        if row == 0:
            built.reset()
        for name, table in parameters.items():
            shape = np.shape(built.params[name])
            stages = table.shape[1] - length + 1
            built.params[name] = table[stretch, row : row + stages].reshape(shape)
        if row == 0 and built.interface.horizon is not None:
            built.solve(measurement)
        if row % 2 == 1:
            built.prepare()
        if sample == SPOILED:
            measurement[0] = np.nan
        inputs.append(built.step(measurement))
        status = built.status
        statuses.append(1 << status.value)
        active += status.active > 0
    return np.array(inputs, float), np.array(statuses), active
