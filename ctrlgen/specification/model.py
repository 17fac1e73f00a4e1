"""The plant model."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.integrators import MAX_OPERATIONS, instability, integrate, integrator_named
from ctrlgen.specification.parameter import at_defaults, declaration_of, require_declared
from ctrlgen.symbolic import describe, entries, stack

MAX_SIGNALS = 200  # states plus inputs
MAX_DELAY = 1000  # periods


@dataclass(frozen=True, eq=False, init=False)
class Model:
    """A plant: continuous with `ode` and `dt`, or discrete with `next_state`.

    A continuous plant holds its input for the period `dt` (seconds), over `substeps` steps of `integrator`.
    Either way, `next_state` is afterwards the state one period later.

    An input acts `input_delay` seconds after it is written. `input_rate` are symbols for the input's change a second,
    from the last applied one. Without `dt`, both count in steps.

    `angles` lists states, in radians, whose whole turns mean nothing; `next_state` leaves them continuous.
    `quaternions` lists unit quaternions, each four states with the scalar first; `next_state` renormalises them.
    """

    state: ca.SX
    input: ca.SX
    next_state: ca.SX
    ode: ca.SX | None
    dt: float | None
    integrator: str
    substeps: int
    delay_steps: int
    input_rate: ca.SX
    angles: tuple[int, ...]  # positions in the state
    quaternions: tuple[tuple[int, ...], ...]

    def __init__(
        self,
        state: Any,
        input: Any,
        ode: Any = None,
        next_state: Any = None,
        dt: float | None = None,
        integrator: str = "rk4",
        substeps: int = 1,
        input_delay: float = 0,
        angles: Any = (),
        quaternions: Any = (),
    ) -> None:
        x, u = checks.symbols(state, "state"), checks.symbols(input, "input")
        checks.within_limit(x.numel() + u.numel(), MAX_SIGNALS, "The number of states and inputs")
        signals = checks.symbols([x, u], "state with input")
        for entry in entries(signals):
            if declaration_of(entry):
                raise SpecError(f"'{entry.name()}' is a parameter. Make states and inputs with ca.SX.sym.")
        if (ode is None) == (next_state is None):
            raise SpecError("Give exactly one of ode= (continuous time, with dt) and next_state= (discrete time).")
        if ode is not None and dt is None:
            raise SpecError("A model with ode= needs dt, the control period in seconds. Add, for example, dt=0.01.")
        if ode is None and (integrator, substeps) != ("rk4", 1):
            raise SpecError("integrator and substeps apply to ode= only. Remove them, or give ode= and dt=.")
        period = None if dt is None else checks.positive(dt, "dt")
        integrator, substeps = integrator_named(integrator), checks.count(substeps, "substeps", 1, MAX_OPERATIONS)

        field = "next_state" if ode is None else "ode"
        given = checks.expression(next_state if ode is None else ode, f"{field} (one entry a state)", x.numel())
        require_declared(given, field, signals, "states, inputs and parameters")
        if ode is None or period is None:
            checks.within_limit(ca.n_nodes(given), MAX_OPERATIONS, "The number of operations in next_state")
            step, slope = given, None
        else:
            step, slope = integrate(x, given, period, integrator, substeps), given
        vars(self).update(state=x, input=u, ode=slope, dt=period, integrator=integrator, substeps=substeps)
        vars(self).update(_read_rotations(x, angles, quaternions))
        vars(self).update(
            next_state=self.normalised(step),
            delay_steps=_whole_periods(input_delay, self.period),
            input_rate=stack([ca.SX.sym(f"{name}_rate") for name in self.input_names]),
        )

    def changed(self, **fields: Any) -> "Model":
        """A copy for a model transform, which answers for the fields' fitting together."""
        result = copy.copy(self)
        vars(result).update(fields)
        return result

    def after(self, periods: ca.SX, choices: tuple[int, ...]) -> ca.SX:
        """The state after `periods`, one of `choices`, with the input held. An ODE takes longer steps for it."""
        if self.ode is not None:
            duration = periods * self.period
            return self.normalised(integrate(self.state, self.ode, duration, self.integrator, self.substeps))
        checks.within_limit(max(choices) * ca.n_nodes(self.next_state), MAX_OPERATIONS, "A long stage's operations")
        state, chosen = self.state, ca.SX.zeros(self.nx)
        for count in range(1, max(choices) + 1):
            state = ca.substitute(self.next_state, self.state, state)
            chosen += ca.if_else(periods == count, state, 0) if count in choices else 0
        return chosen

    def instability(self, point: np.ndarray, periods: int = 1) -> list[str]:
        """A warning if the integrator is plainly unstable at this state and input, in a stage of `periods`."""
        if self.ode is None:
            return []
        jacobian = ca.Function("jacobian", [self.signals], [at_defaults(ca.jacobian(self.ode, self.state))])
        warning = instability(jacobian(point).full(), periods * self.period, self.integrator, self.substeps)
        return [warning] if warning else []

    def normalised(self, state: ca.SX) -> ca.SX:
        """`state` with each quaternion at unit length."""
        result = ca.SX(state)
        for positions in map(list, self.quaternions):
            result[positions] = state[positions] * (1 / ca.norm_2(state[positions]))
        return result

    @property
    def origin(self) -> np.ndarray:
        """The zero state, but with each quaternion at the identity: a zero quaternion has no direction."""
        state = np.zeros(self.nx)
        state[[positions[0] for positions in self.quaternions]] = 1
        return state

    @property
    def period(self) -> float:
        """`dt`, or one step."""
        return self.dt or 1.0

    @property
    def nx(self) -> int:
        return int(self.state.numel())

    @property
    def nu(self) -> int:
        return int(self.input.numel())

    @property
    def signals(self) -> ca.SX:
        """The state, then the input."""
        return ca.vertcat(self.state, self.input)

    @property
    def state_names(self) -> tuple[str, ...]:
        return tuple(entry.name() for entry in entries(self.state))

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(entry.name() for entry in entries(self.input))


def _read_rotations(state: ca.SX, angles: Any, quaternions: Any) -> dict[str, tuple[Any, ...]]:
    """The fields `angles` and `quaternions`."""
    unclaimed = {symbol.element_hash(): index for index, symbol in enumerate(entries(state))}

    def positions(value: Any, field: str, size: int | None = None) -> Iterator[int]:
        for entry in entries(checks.expression(value, field, size)):
            if entry.element_hash() not in unclaimed:
                raise SpecError(f"{field} holds '{describe(entry)}'. List only symbols of the state, each once.")
            yield unclaimed.pop(entry.element_hash())

    groups = list(quaternions) if isinstance(quaternions, list | tuple) else [quaternions]
    if groups and all(isinstance(group, ca.SX) and group.is_scalar() for group in groups):
        groups = [groups]
    return {
        "angles": tuple(positions(angles, "angles")),
        "quaternions": tuple(tuple(positions(group, f"quaternions[{i}]", 4)) for i, group in enumerate(groups)),
    }


def _whole_periods(delay: Any, period: float) -> int:
    periods = checks.array(delay, "input_delay", 1)[0] / period
    if periods < 0 or abs(periods - round(periods)) > 1e-6:
        raise SpecError(f"input_delay is {periods:g} periods. It must be a whole number of them, and not negative.")
    return checks.count(round(periods), "input_delay in periods", 0, MAX_DELAY)
