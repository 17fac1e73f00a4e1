"""What a controller was given and what it wrote, step by step, to be played to other builds and solvers."""

from collections.abc import Iterator
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ctrlgen.harness.loop import Progress
from ctrlgen.harness.result import Simulation
from ctrlgen.harness.tables import evaluate, parameter_tables
from ctrlgen.methods.controller import Controller
from ctrlgen.runtime.binding import Built
from ctrlgen.specification.scenario import Scenario
from ctrlgen.specification.world import world_of
from ctrlgen.symbolic import stack


@dataclass(frozen=True, eq=False)
class Recording:
    controller: Controller
    measurements: np.ndarray  # (T, nx), before any rounding to float32
    inputs: np.ndarray  # (T, nu)
    statuses: np.ndarray  # (T,)
    tables: dict[str, np.ndarray]  # of scheduled parameters: one row a step, and a horizon more for a preview

    def __len__(self) -> int:
        return len(self.inputs)

    def parameters_at(self, step: int) -> dict[str, np.ndarray]:
        """Those that the scenario sets, each in the shape of its field."""
        stages = (self.controller.planning_horizon or 0) + 1
        return {
            p.name: self.tables[p.name][step : step + stages] if p.per_stage else self.tables[p.name][step]
            for p in self.controller.parameters
            if p.name in self.tables
        }

    @property
    def symbols(self) -> ca.SX:
        """The state, the input and the controller's parameters."""
        return stack([self.controller.model.signals, *(p.column for p in self.controller.parameters)])

    def points(self) -> np.ndarray:
        """The values of `symbols` at each step, with parameters at stage 0."""
        columns = [
            self.tables[p.name][: len(self)].reshape(len(self), -1)
            if p.name in self.tables
            else np.tile(p.first_default, (len(self), 1))
            for p in self.controller.parameters
        ]
        return np.hstack([self.measurements, self.inputs, *columns])

    def value_at(self, step: int, formula: ca.SX) -> np.ndarray:
        return evaluate(formula, self.symbols, self.points()[step : step + 1])[0]

    def give_parameters(self, built: Built, step: int) -> None:
        for name, value in self.parameters_at(step).items():
            built.params[name] = value

    def start(self, built: Built, step: int) -> None:
        """Start `built` afresh at `step`, as firmware would."""
        built.reset()
        self.give_parameters(built, step)
        if built.interface.horizon is not None:
            built.solve(self.measurements[step])

    def replay(self, built: Built, progress: Progress, activity: str) -> Iterator[np.ndarray]:
        """Each measurement, once `built` has that step's parameters. The caller takes the step."""
        self.start(built, 0)
        for step, measurement in enumerate(self.measurements):
            progress(f"{activity}: step {step:,} of {len(self):,}")
            self.give_parameters(built, step)
            yield measurement


def record_run(controller: Controller, scenario: Scenario, run: Simulation) -> Recording:
    world = world_of(scenario, controller)
    previews = parameter_tables(world, scenario, run.steps + 1 + (controller.planning_horizon or 0))
    tables = {
        p.name: previews[p.name].reshape(-1, *p.shape) if p.per_stage else run.parameters[p.name]
        for p in world.scheduled
    }
    return Recording(controller, run.measurements, run.inputs, run.statuses, tables)


def record_one_step(built: Built) -> Recording:
    """Stands in for a scenario: a step at the plausible state nearest to zero, or to one if zero is singular."""
    controller = built.controller
    states = [np.clip(value, *controller.plausible_range) for value in (controller.model.origin, 1.0)]
    state = next((state for state in states if controller.diagnose(state) is None), states[0])
    built.reset()
    applied = built.step(state)
    return Recording(controller, state[None], applied[None].astype(float), np.array([built.status.value]), {})
