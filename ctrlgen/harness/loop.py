"""The closed loop: the compiled controller against a plant that CasADi evaluates in float64."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import casadi as ca
import numpy as np

from ctrlgen.harness.tables import evaluate, parameter_tables, sample_times, tabulate
from ctrlgen.program.interface import INFO_FIELDS, StatusCode
from ctrlgen.runtime.binding import Built
from ctrlgen.specification.scenario import Scenario
from ctrlgen.specification.schedules import Schedule, time
from ctrlgen.specification.world import World
from ctrlgen.symbolic import stack

Progress = Callable[[str], None]
_BLOCK = 256  # steps between reports of progress
_STATUS = list(INFO_FIELDS).index("status")


@dataclass(frozen=True, eq=False)
class Trace:
    """The record of T steps. If the plant diverged, the last state is the first that is not finite."""

    world: World
    held: dict[str, np.ndarray]  # the value of each parameter with no schedule, row by row
    times: np.ndarray  # (T + 1,)
    states: np.ndarray  # (T + 1, nx)
    scheduled: np.ndarray  # (T + 1, entries of the scheduled parameters)
    measurements: np.ndarray  # (T, nx)
    inputs: np.ndarray  # (T, nu)
    info: np.ndarray  # (T, INFO_FIELDS)
    seconds: np.ndarray  # (T,)
    instructions: np.ndarray | None  # (T,), on an emulated target
    start_up_instructions: int | None
    first_messages: dict[StatusCode, tuple[int, str]]  # of each status but OK, with its step

    def along(self, formula: ca.SX) -> np.ndarray:
        """A column's value at steps 0..T, or at 0..T-1 if it involves the input."""
        model = self.world.model
        symbols = [time, model.state, _scheduled_symbols(self.world)]
        columns = [self.times[:, None], self.states, self.scheduled]
        if not formula.is_empty() and ca.depends_on(formula, model.input):
            symbols, columns = [*symbols, model.input], [*columns, self.inputs]
        return evaluate(_with_held(formula, self.world, self.held), stack(symbols), *columns)


def run_loop(built: Built, world: World, scenario: Scenario, held: dict[str, np.ndarray], progress: Progress) -> Trace:
    model, steps, horizon = world.model, scenario.steps, built.interface.horizon
    nx, width = model.nx, _scheduled_symbols(world).numel()
    times = sample_times(steps + 1, model.dt)
    tables = parameter_tables(world, scenario, steps + 1 + (horizon or 0))
    columns = [
        times[:, None],
        tabulate(world.noise, steps + 1, nx, scenario.seed, "noise"),
        tabulate(world.disturbance, steps + 1, nx, scenario.seed, "disturbance"),
        *tables.values(),
    ]
    plant = _Plant(world, held)
    plant.state[:] = scenario.initial_state
    set_parameters = _parameter_setter(built, world, tables, plant.parameters)

    record = np.empty((steps + 1, plant.record.size))
    info, seconds = np.zeros((steps, len(INFO_FIELDS)), np.int32), np.zeros(steps)
    instructions, start_up = np.zeros(steps, np.int64) if built.target.is_emulated else None, None
    measurement = np.zeros(nx, built.precision)
    messages: dict[StatusCode, tuple[int, str]] = {}
    with np.errstate(over="ignore"):  # a measurement beyond float32 becomes infinite, for the controller to refuse
        for step in range(steps + 1):
            if step % _BLOCK == 0 or instructions is not None:
                progress(f"Simulating step {step:,} of {steps:,}")
            if step % _BLOCK == 0:
                block = np.hstack([column[step : min(step + _BLOCK, steps + 1)] for column in columns])
            plant.given[:] = block[step % _BLOCK]
            plant.sense()
            if step == steps or not plant.is_finite[0]:
                break
            set_parameters(step)
            measurement[:] = plant.measurement
            if step == 0 and horizon is not None:
                built.solve(measurement)
                start_up = built.instructions
            start = perf_counter()
            applied = built.step(measurement)
            seconds[step] = perf_counter() - start
            info[step] = built.info
            if instructions is not None:
                instructions[step] = built.instructions or 0
            if (code := info.item(step, _STATUS)) and code not in messages:
                messages[StatusCode(code)] = step, built.status.message
            plant.input[:] = applied
            record[step] = plant.record
            plant.advance()
    record[step] = plant.record

    states, inputs, scheduled, measured = np.split(record[: step + 1], np.cumsum([nx, model.nu, width]), axis=1)
    return Trace(
        world,
        held,
        times[: step + 1],
        states,
        scheduled,
        measured[:step],
        inputs[:step],
        info[:step],
        seconds[:step],
        None if instructions is None else instructions[:step],
        start_up,
        messages,
    )


class _Plant:
    """Two CasADi functions over one array, so that a call converts and allocates nothing.

    `given` is a row of the tables: time, noise, disturbance and parameters. `sense` writes the parameters in force,
    the measurement and whether the state is finite; `advance` moves the state on.
    """

    def __init__(self, world: World, held: dict[str, np.ndarray]) -> None:
        model, scheduled = world.model, _scheduled_symbols(world)
        noise, disturbance = ca.SX.sym("noise", model.nx), ca.SX.sym("disturbance", model.nx)
        tabled = [ca.SX.sym("tabled", parameter.symbol.numel()) for parameter in world.scheduled]
        given = stack([time, noise, disturbance, *tabled])
        values = stack([_formula(world.schedules[p.name], row) for p, row in zip(world.scheduled, tabled, strict=True)])
        sensed = ca.vertcat(
            scheduled,
            model.state + _formula(world.noise, noise),
            ca.logic_all(ca.fabs(model.state) <= sys.float_info.max),
        )
        following = world.next_state + _formula(world.disturbance, disturbance)

        sizes = np.cumsum([given.numel(), model.nx, model.nu, scheduled.numel(), model.nx, 1])
        work = np.zeros(sizes[-1])
        self.given, self.state, self.input, self.parameters, self.measurement, self.is_finite = np.split(
            work, sizes[:-1]
        )
        self.record = work[sizes[0] : sizes[4]]
        self._following = np.zeros(model.nx)
        self._buffers: list[ca.FunctionBuffer] = []  # a call needs its buffer alive

        def bind(formula: ca.SX, result: np.ndarray) -> Callable[[], None]:
            closed = ca.substitute(_with_held(formula, world, held), scheduled, values)
            buffer, run = ca.Function("plant", [ca.vertcat(given, model.signals)], [ca.densify(closed)]).buffer()
            buffer.set_arg(0, work[: sizes[2]].data)
            buffer.set_res(0, result.data)
            self._buffers.append(buffer)
            return run

        self.sense = bind(sensed, work[sizes[2] :])
        self._advance = bind(following, self._following)

    def advance(self) -> None:
        self._advance()
        self.state[:] = self._following


def _parameter_setter(
    built: Built, world: World, tables: dict[str, np.ndarray], current: np.ndarray
) -> Callable[[int], None]:
    """A function that gives the controller its scheduled parameters for a step. `current` has them all at stage 0."""
    params, stages, start = built.params, (built.interface.horizon or 0) + 1, 0
    previews, plain = [], []
    for parameter in world.scheduled:
        name, size = parameter.name, parameter.symbol.numel()
        if name in params and parameter.per_stage:
            previews.append((params[name], tables[name].reshape(-1, *parameter.shape)))
        elif name in params:
            plain.append((name, current[start : start + size].reshape(parameter.shape)))
        start += size

    def set_parameters(step: int) -> None:
        for view, table in previews:
            view[...] = table[step : step + stages]
        for name, value in plain:
            params[name] = value

    return set_parameters


def _formula(schedule: Schedule, tabled: ca.SX) -> ca.SX:
    return schedule if isinstance(schedule, ca.SX) else tabled


def _scheduled_symbols(world: World) -> ca.SX:
    return stack([parameter.column for parameter in world.scheduled])


def _with_held(formula: ca.SX, world: World, held: dict[str, np.ndarray]) -> ca.SX:
    symbols = stack([parameter.column for parameter in world.parameters if parameter.name in held])
    values = [held[parameter.name] for parameter in world.parameters if parameter.name in held]
    return ca.substitute(formula, symbols, ca.SX(np.concatenate(values))) if values else formula
