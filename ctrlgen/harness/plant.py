"""The world's side of a period: sensors, actuator, delay and plant, evaluated by CasADi in float64."""

import sys
from collections import deque
from collections.abc import Callable

import casadi as ca
import numpy as np

from ctrlgen.harness.tables import tabulate
from ctrlgen.specification.rotations import wrap
from ctrlgen.specification.scenario import Scenario
from ctrlgen.specification.schedules import Schedule, time
from ctrlgen.specification.world import World
from ctrlgen.symbolic import entries, stack


class Plant:
    """CasADi functions over one array, so that a call converts and allocates nothing.

    `given` is a row of `columns`. `sense` writes the parameters in force, the measurement, which sensors are `lost` and
    whether the state is finite. `actuate` turns the `input` that was written into the `applied` one, and `advance`
    moves the state on.
    """

    def __init__(
        self,
        world: World,
        scenario: Scenario,
        held: dict[str, np.ndarray],
        times: np.ndarray,
        parameter_tables: dict[str, np.ndarray],
    ) -> None:
        model, scheduled, ny = world.model, world.scheduled_symbols, world.output.numel()
        self.columns, symbols = [times[:, None]], [time]

        def formula_of(schedule: Schedule, size: int, stream: str, table: np.ndarray | None = None) -> ca.SX:
            if isinstance(schedule, ca.SX):
                return schedule
            self.columns.append(tabulate(schedule, len(times), size, scenario.seed, stream) if table is None else table)
            symbols.append(ca.SX.sym(stream, size))
            return symbols[-1]

        values = stack(
            [
                formula_of(world.schedules[p.name], p.symbol.numel(), p.name, parameter_tables[p.name])
                for p in world.scheduled
            ]
        )
        noisy = entries(world.output + formula_of(world.noise, ny, "noise"))
        measurement = [wrap(y) if i in world.wrapped else y for i, y in enumerate(noisy)]
        lost = ca.SX(0, 1) if world.missing is None else formula_of(world.missing, ny, "missing") > 0
        sensed = ca.vertcat(scheduled, *measurement, lost, ca.logic_all(ca.fabs(model.state) <= sys.float_info.max))
        following = world.next_state + formula_of(world.disturbance, model.nx, "disturbance")
        applied = None if world.actuator is None else formula_of(world.actuator, model.nu, "actuator")

        given = stack(symbols)
        sizes = np.cumsum([given.numel(), model.nx, model.nu, scheduled.numel(), ny, lost.numel(), 1])
        work = np.zeros(sizes[-1])
        parts = np.split(work, sizes[:-1])
        self.given, self.state, self.input, self.parameters, self.measurement, self.lost, self.is_finite = parts
        self.record = work[sizes[0] : sizes[4]]
        self.applied = self.input if applied is None else np.zeros(model.nu)
        self._following = np.zeros(model.nx)
        self._pending = deque([world.initial_input] * world.delay)
        self._buffers: list[ca.FunctionBuffer] = []  # a call needs its buffer alive
        self.state[:] = scenario.initial_state

        def bind(formula: ca.SX, result: np.ndarray) -> Callable[[], None]:
            closed = ca.substitute(world.with_held(formula, held), scheduled, values)
            buffer, run = ca.Function("plant", [ca.vertcat(given, model.signals)], [ca.densify(closed)]).buffer()
            buffer.set_arg(0, work[: sizes[2]].data)
            buffer.set_res(0, result.data)
            self._buffers.append(buffer)
            return run

        self.sense = bind(sensed, work[sizes[2] :])
        self.actuate = None if applied is None else bind(applied, self.applied)
        self._advance = bind(following, self._following)

    def advance(self) -> None:
        if self._pending or self.actuate:
            self._pending.append(self.applied.copy())
            self.input[:] = self._pending.popleft()
        self._advance()
        self.state[:] = self._following
