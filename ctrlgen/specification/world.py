"""A scenario checked against a controller's model and parameters, and restated in that model's symbols."""

import dataclasses
import math
from collections.abc import Sequence

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import DeclaredParameter, parameters_in, require_declared
from ctrlgen.specification.requirements import Requirement
from ctrlgen.specification.scenario import Scenario
from ctrlgen.specification.schedules import Schedule, fit_schedule, time
from ctrlgen.symbolic import entries, stack

MAX_RECORDED = 100_000_000  # steps times the values of each


@dataclasses.dataclass(frozen=True, eq=False)
class World:
    """Everything outside the controller. Schedules are as `fit_schedule` leaves them."""

    model: Model
    next_state: ca.SX  # of the true plant
    disturbance: Schedule
    noise: Schedule
    parameters: tuple[DeclaredParameter, ...]  # the controller's and the scenario's own
    schedules: dict[str, Schedule]
    requirements: tuple[Requirement, ...]

    @property
    def scheduled(self) -> tuple[DeclaredParameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.name in self.schedules)


def world_of(scenario: Scenario, model: Model, controller_parameters: Sequence[DeclaredParameter]) -> World:
    if not isinstance(scenario, Scenario):
        raise SpecError(f"scenario must be a cg.Scenario, not {type(scenario).__name__}.")
    plant = scenario.plant or model
    _check_plant(plant, model)
    if scenario.initial_state.size != model.nx:
        raise SpecError(
            f"initial_state has shape {scenario.initial_state.shape}, but needs ({model.nx},), one entry a state: "
            f"{', '.join(model.state_names)}."
        )

    def restated(value: ca.SX, field: str, with_input: bool) -> ca.SX:
        value = ca.substitute(value, plant.signals, model.signals)
        kinds = "cg.time, states, inputs and parameters" if with_input else "cg.time, states and parameters"
        require_declared(value, field, ca.vertcat(time, model.signals if with_input else model.state), kinds)
        return value

    def fitted(schedule: Schedule | None, shape: tuple[int, ...], field: str, with_input: bool = False) -> Schedule:
        result = fit_schedule(np.zeros(()) if schedule is None else schedule, shape, scenario.steps, field)
        return restated(result, field, with_input) if isinstance(result, ca.SX) else result

    next_state = restated(plant.next_state, "plant", with_input=True)
    disturbance = fitted(scenario.disturbance, (model.nx,), "disturbance", with_input=True)
    noise = fitted(scenario.noise, (model.nx,), "noise")
    requirements = tuple(
        dataclasses.replace(
            requirement,
            **{
                part: restated(getattr(requirement, part), f"requirements[{index}]", with_input=True)
                for part in ("comparison", "margin", "leaves")
            },
        )
        for index, requirement in enumerate(scenario.requirements)
    )
    formulas = [value for value in (next_state, disturbance, noise) if isinstance(value, ca.SX)]
    formulas += [requirement.comparison for requirement in requirements]
    parameters = {p.name: p for p in parameters_in(formulas + [p.symbol for p in controller_parameters])}

    schedules = {}
    for name, schedule in scenario.parameters.items():
        if name not in parameters:
            raise SpecError(
                f"parameters sets '{name}', which neither the controller nor the scenario uses. "
                f"They use: {', '.join(parameters) or 'no parameters'}."
            )
        schedules[name] = fitted(schedule, parameters[name].shape, f"parameters['{name}']")
        _check_parameter_formula(schedules[name], parameters[name], model)

    world = World(model, next_state, disturbance, noise, tuple(parameters.values()), schedules, requirements)
    width = 2 * model.nx + model.nu + stack([parameter.column for parameter in world.scheduled]).numel()
    checks.within_limit(scenario.steps * width, MAX_RECORDED, f"steps times the {width} values recorded at each")
    return world


def _check_plant(plant: Model, model: Model) -> None:
    if (plant.nx, plant.nu) != (model.nx, model.nu):
        raise SpecError(
            f"The plant's state and input have sizes {plant.nx} and {plant.nu}, but the controller's model has "
            f"{model.nx} and {model.nu}. Give both the same signals."
        )
    if plant.dt != model.dt and not math.isclose(plant.dt or 0, model.dt or 0):
        raise SpecError(
            f"The plant has dt={plant.dt}, but the controller's model has dt={model.dt}. Give both the same period; "
            "substeps= integrates a plant more finely."
        )
    names = model.state_names + model.input_names
    positions = {symbol.element_hash(): index for index, symbol in enumerate(entries(model.signals))}
    for index, symbol in enumerate(entries(plant.signals)):
        is_renamed = symbol.name() in names and symbol.name() != names[index]
        if is_renamed or positions.get(symbol.element_hash(), index) != index:
            raise SpecError(
                f"The plant has '{symbol.name()}' where the controller's model has '{names[index]}'. Signals are "
                "matched by position: list them in the same order."
            )


def _check_parameter_formula(schedule: Schedule, parameter: DeclaredParameter, model: Model) -> None:
    if not isinstance(schedule, ca.SX):
        return
    if others := parameters_in([schedule]):
        raise SpecError(
            f"parameters['{parameter.name}'] uses the parameter '{others[0].name}'. Write it with cg.time, the state "
            "and numbers alone."
        )
    if parameter.per_stage and ca.depends_on(schedule, model.state):
        raise SpecError(
            f"parameters['{parameter.name}'] uses the state, but a per_stage parameter is a preview and future states "
            "are unknown. Write it with cg.time alone."
        )
