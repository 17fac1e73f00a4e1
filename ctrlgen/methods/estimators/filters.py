"""The estimators that a user writes."""

import abc
import functools
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.methods.estimator import Estimator
from ctrlgen.methods.estimators.alone import Alone
from ctrlgen.methods.estimators.detectability import Linearisation, hidden_mode
from ctrlgen.methods.estimators.lowering import filter_block
from ctrlgen.methods.estimators.measurement import read_measurement
from ctrlgen.methods.estimators.problem import Problem
from ctrlgen.methods.estimators.steady_gain import SteadyGain, steady_gain
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import Block
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import DeclaredParameter, declaration_of, parameters_in
from ctrlgen.symbolic import entries, stack


@dataclass(frozen=True, eq=False)
class Filter(Estimator):
    """What the Kalman filters share.

    `measurement` is a formula of the state and parameters, a list of them, or a dict of them by name. `disturbances`
    are parameters to estimate, as states that only noise moves.

    Noises and `initial_spread` are standard deviations: one for all entries, or one each. A matrix is a covariance.
    `process_noise` and `disturbance_noise` are added once a period, not once a second. `input_noise` is the error of
    the applied input, held over a period. With no `initial_state`, states that are measured as they are start at
    their first reading, and the others at zero.

    A reading more than `gate` standard deviations from its prediction is skipped, at most `max_outliers` times in a
    row. With `gate=None` every reading is believed.
    """

    measurement: Any
    process_noise: Any
    measurement_noise: Any
    initial_state: Any = None
    initial_spread: Any = None
    disturbances: Any = ()
    disturbance_noise: Any = None
    _: KW_ONLY
    input_noise: Any = 0
    gate: float | None = 8
    max_outliers: int = 2

    steady: SteadyGain | None = field(init=False, repr=False)  # None if the gain varies

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise SpecError(f"The first argument must be a cg.Model, not {type(self.model).__name__}.")
        output, names = read_measurement(self.measurement, self.model)
        vars(self).update(output=output, output_names=names, estimated=_read_disturbances(self.disturbances))
        if self.gate is not None and not 1 <= checks.positive(self.gate, "gate") <= 1e6:
            raise SpecError(f"gate is {self.gate:g} standard deviations. Choose it from 1 to 1e6, or None for no gate.")
        checks.count(self.max_outliers, "max_outliers", 0, 1_000_000)
        used = parameters_in([self.model.next_state, output])
        noises = stack([formula for name, formula in self.formulas().items() if name.endswith("noise")])
        for parameter in self.estimated:
            if parameter not in used:
                raise SpecError(f"The disturbance '{parameter.name}' is in neither the model nor the measurement.")
            if ca.depends_on(noises, parameter.column):
                raise SpecError(f"'{parameter.name}' is estimated, so no noise can rest on it.")
        vars(self).update(steady=self._design())

    @abc.abstractmethod
    def _design(self) -> SteadyGain | None:
        """Refuse what cannot be estimated. Returns the gain if it is fixed."""

    @functools.cached_property
    def problem(self) -> Problem:
        return Problem(self)

    @property
    def error_names(self) -> tuple[str, ...]:
        return () if self.steady else self.problem.chart.error_names

    def alone(self, plausible: Any = (), max_missed: int = 3) -> Alone:
        return Alone(self.model, estimator=self, plausible=plausible, max_missed=max_missed)

    def block(self, shell: Shell) -> Block:
        return filter_block(self.problem, self.steady, self.gate, self.max_outliers, shell)

    def formulas(self) -> dict[str, ca.SX]:
        problem = self.problem
        return {
            "the estimator's model": self.model.next_state,
            "the measurement": self.output,
            "process_noise": problem.process_noise.variances,
            "measurement_noise": problem.measurement_noise.variances,
            "input_noise": problem.input_noise.variances,
        }

    def summary(self) -> tuple[str, ...]:
        kind = "A Kalman filter with a fixed gain" if self.steady else "An extended Kalman filter"
        names = "".join(f", and {parameter.name}" for parameter in self.estimated)
        sentences = [f"{kind} estimates the state{names}."]
        if self.gate is not None and self.max_outliers:
            sentences.append(
                f"It skips a reading more than {self.gate:g} standard deviations from its prediction, at most "
                f"{self.max_outliers} in a row."
            )
        return tuple(sentences)

    def _require_few_disturbances(self) -> None:
        count, outputs = self.problem.chart.point.numel() - self.model.nx, self.output.numel()
        if count > outputs:
            raise SpecError(
                f"There are {count} disturbances, but the measurement can tell at most {outputs} apart: one for each "
                "of its entries. Estimate fewer, or measure more."
            )

    def _require_detectable(self, point_sets: Any, where: str, fix: str, excused: list[int] | None = None) -> None:
        """One set of linearisations that reveals every lasting mode is enough."""
        modes = []
        for points in point_sets:
            if (mode := hidden_mode(points, excused or [])) is None:
                return
            modes.append(mode)
        self._require_few_disturbances()
        names = ", ".join(f"'{self.problem.chart.error_names[index]}'" for index in modes[0].errors)
        raise SpecError(
            f"The model is not detectable{where}: an error in {names} never shows in the measurement, and does not "
            f"die away (its size is multiplied by {modes[0].growth:.6g} each period). {fix}"
        )

    def _fixed_gain(self, at: Linearisation, where: str) -> SteadyGain:
        problem = self.problem
        self._require_few_disturbances()
        self._require_detectable([[at]], where, "Measure more, or estimate less.")
        noise = problem.process_noise.nominal + at.actuation @ problem.input_noise.nominal @ at.actuation.T
        names = problem.chart.error_names
        return steady_gain(at.transition, at.sensitivity, noise, problem.measurement_noise.nominal, names)


@dataclass(frozen=True, eq=False)
class EKF(Filter):
    """The extended Kalman filter, which carries its covariance as U D U'. See `Filter` for the arguments.

    States in `dead_reckoned` need not show in the measurement: their error grows without bound.
    """

    _: KW_ONLY
    dead_reckoned: Any = ()

    def _design(self) -> None:
        chart, excused = self.problem.chart, []
        for symbol in entries(checks.expression(self.dead_reckoned, "dead_reckoned")):
            if not any(ca.is_equal(symbol, state) for state in entries(self.model.state)):
                raise SpecError(f"dead_reckoned holds '{symbol}', which is not a state.")
            excused += [error for error, index in enumerate(chart.kept) if ca.is_equal(symbol, chart.point[index])]
        fix = "Measure more, or estimate less. If a state is meant to drift, list it in dead_reckoned."
        self._require_detectable(self.problem.generic_linearisations(), "", fix, excused)


@dataclass(frozen=True, eq=False)
class KalmanFilter(Filter):
    """The steady-state Kalman filter. See `Filter` for the arguments.

    It predicts with the model itself. Its gain is that of the linearisation about `state` (by default the initial
    state) and `input` (zero), with default parameters. A missing measurement counts as equal to its prediction.
    """

    _: KW_ONLY
    state: Any = None
    input: Any = None

    @functools.cached_property
    def problem(self) -> Problem:
        return Problem(self, None if self.state is None else checks.array(self.state, "state", self.model.nx))

    def _design(self) -> SteadyGain:
        problem, model = self.problem, self.model
        for name, formula in self.formulas().items():
            if name.endswith("noise") and not formula.is_constant():
                raise SpecError("A fixed gain cannot follow a noise that is a parameter. Give numbers, or use cg.EKF.")
        point = problem.start.copy()
        if self.state is not None:
            point[: model.nx] = checks.array(self.state, "state", model.nx)
        input = np.zeros(model.nu) if self.input is None else checks.array(self.input, "input", model.nu)
        at = problem.linearised(problem.chart.unit(point), input)
        if not all(np.isfinite(part).all() for part in at):
            raise SpecError("The model has a NaN derivative where it is linearised. Pass another state= and input=.")
        return self._fixed_gain(at, "" if problem.is_linear else " where it is linearised (see state= and input=)")


@dataclass(frozen=True, eq=False)
class DisturbanceObserver(Filter):
    """Estimates the state and the parameters in `disturbances`, which the controller then uses as if they were known.

    It is a `KalmanFilter` if the model and the measurement are linear in both, and an `EKF` otherwise.
    """

    process_noise: Any = field(default=0, kw_only=True)
    measurement_noise: Any = field(kw_only=True)
    initial_state: Any = field(default=None, kw_only=True)
    initial_spread: Any = field(default=None, kw_only=True)
    disturbance_noise: Any = field(default=None, kw_only=True)

    def _design(self) -> SteadyGain | None:
        problem = self.problem
        if not self.estimated:
            raise SpecError("disturbances is empty. List the cg.Parameter symbols to estimate.")
        if problem.is_linear:
            return self._fixed_gain(problem.linearised(problem.start, np.zeros(self.model.nu)), "")
        self._require_few_disturbances()
        self._require_detectable(problem.generic_linearisations(), "", "Measure more, or estimate less.")
        return None


def _read_disturbances(disturbances: Any) -> tuple[DeclaredParameter, ...]:
    listed = disturbances if isinstance(disturbances, list | tuple) else [disturbances]
    column = checks.expression([ca.vec(item) if isinstance(item, ca.SX) else item for item in listed], "disturbances")
    found = []
    for symbol in entries(checks.symbols(column, "disturbances") if column.numel() else column):
        if (parameter := declaration_of(symbol)) is None:
            raise SpecError(f"The disturbance '{symbol.name()}' is not a parameter. Make it with cg.Parameter.")
        found.append(parameter)
    for parameter in found:
        if parameter.per_stage:
            raise SpecError(f"'{parameter.name}' is per_stage, but an estimated disturbance is the same at all stages.")
        if found.count(parameter) != parameter.symbol.numel():
            raise SpecError(f"disturbances holds a part of '{parameter.name}'. List all of it, or split the parameter.")
    return tuple(dict.fromkeys(found))
