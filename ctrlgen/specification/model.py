"""The plant model, and the integrators that make a continuous one discrete."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.parameter import declaration_of, require_declared
from ctrlgen.symbolic import entries

MAX_SIGNALS = 200  # states plus inputs
MAX_OPERATIONS = 100_000  # in one period's step

Slope = Callable[[ca.SX], ca.SX]


def _euler(slope: Slope, x: ca.SX, h: float) -> ca.SX:
    return x + h * slope(x)


def _rk4(slope: Slope, x: ca.SX, h: float) -> ca.SX:
    k1 = slope(x)
    k2 = slope(x + h / 2 * k1)
    k3 = slope(x + h / 2 * k2)
    k4 = slope(x + h * k3)
    return x + h / 6 * (k1 + k4 + 2 * (k2 + k3))


INTEGRATORS = {"rk4": (_rk4, 4), "euler": (_euler, 1)}  # each with its evaluations of the ODE a step


@dataclass(frozen=True, eq=False, init=False)
class Model:
    """A plant: continuous with `ode` and `dt`, or discrete with `next_state`.

    A continuous plant holds its input for the period `dt` (seconds), over `substeps` steps of `integrator`.
    Either way, `next_state` is afterwards the state one period later.
    """

    state: ca.SX
    input: ca.SX
    next_state: ca.SX
    ode: ca.SX | None
    dt: float | None

    def __init__(
        self,
        state: Any,
        input: Any,
        ode: Any = None,
        next_state: Any = None,
        dt: float | None = None,
        integrator: str = "rk4",
        substeps: int = 1,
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

        field = "next_state" if ode is None else "ode"
        given = checks.expression(next_state if ode is None else ode, f"{field} (one entry a state)", x.numel())
        require_declared(given, field, signals, "states, inputs and parameters")
        if ode is None or period is None:
            checks.within_limit(ca.n_nodes(given), MAX_OPERATIONS, "The number of operations in next_state")
            step, slope = given, None
        else:
            step, slope = _integrate(x, given, period, integrator, substeps), given
        vars(self).update(state=x, input=u, next_state=step, ode=slope, dt=period)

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


def _integrate(state: ca.SX, ode: ca.SX, dt: float, integrator: str, substeps: int) -> ca.SX:
    if not isinstance(integrator, str) or integrator.lower() not in INTEGRATORS:
        raise SpecError(f"Unknown integrator {integrator!r}. Choose one of: {', '.join(INTEGRATORS)}.")
    step, evaluations = INTEGRATORS[integrator.lower()]
    substeps = checks.count(substeps, "substeps", 1, MAX_OPERATIONS)
    operations = substeps * evaluations * (ca.n_nodes(ode) + 2 * state.numel())
    checks.within_limit(operations, MAX_OPERATIONS, "The number of operations in one period, substeps included,")
    x = state
    for _ in range(substeps):
        x = step(lambda point: ca.substitute(ode, state, point), x, dt / substeps)
    return ca.cse(x)
