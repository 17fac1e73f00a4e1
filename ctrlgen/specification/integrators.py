"""The integrators that make a continuous model discrete. Each is plain formulas, so its derivatives are exact."""

import math
from collections.abc import Callable

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.parameter import at_defaults
from ctrlgen.specification.sparse_lu import SparseLU, pivots
from ctrlgen.symbolic import without_zero_calls

MAX_OPERATIONS = 100_000  # in one period's step

_GAMMA = 0.435866521508459  # the root of 6 g^3 - 18 g^2 + 9 g - 1 that makes the method L-stable
# The Butcher table below its diagonal, which holds _GAMMA. The last stage is the result.
_STAGES = ((), ((1 - _GAMMA) / 2,), (-(6 * _GAMMA**2 - 16 * _GAMMA + 1) / 4, (6 * _GAMMA**2 - 20 * _GAMMA + 5) / 4))
_NEWTON_STEPS = 2  # a stage: one would lose an order
_SAMPLES = 32
_PLAIN_GROWTH = 1.1  # a period, beyond the plant's own


def _euler(x: ca.SX, ode: ca.SX, h: float | ca.SX) -> ca.SX:
    return x + h * ode


def _rk4(x: ca.SX, ode: ca.SX, h: float | ca.SX) -> ca.SX:
    k2 = ca.substitute(ode, x, x + h / 2 * ode)
    k3 = ca.substitute(ode, x, x + h / 2 * k2)
    k4 = ca.substitute(ode, x, x + h * k3)
    return x + h / 6 * (ode + k4 + 2 * (k2 + k3))


def _implicit(x: ca.SX, ode: ca.SX, h: float | ca.SX) -> ca.SX:
    """The L-stable three-stage SDIRK method of order 3. A stage solves change = known + gamma h ode(x + change).

    Every Newton step takes a fresh Jacobian: with an old one, as in a Rosenbrock method, a fast nonlinear state
    diverges when an input jumps. A stage starts from the one before, and its slope is recovered from its equation,
    since the ODE would magnify what Newton's method leaves by the stiffness.
    """
    jacobian = ca.sparsify(without_zero_calls(ca.jacobian(ode, x)))
    order = _pivot_order(jacobian, x)
    matrix, scaled = ca.SX.eye(x.numel()) - _GAMMA * h * jacobian, _GAMMA * h * ode
    is_linear = not ca.depends_on(jacobian, x)
    change, slopes = ca.SX.zeros(x.numel()), list[ca.SX]()
    for weights in _STAGES:
        known = sum(weight / _GAMMA * slope for weight, slope in zip(weights, slopes, strict=True))
        for _ in range(1 if is_linear else _NEWTON_STEPS):
            local_matrix, local_slope = ca.substitute([matrix, scaled], [x], [x + change])
            change = change + SparseLU(local_matrix, order).solve(known - change + local_slope)
        slopes.append(change - known)
    return x + change


def _pivot_order(jacobian: ca.SX, x: ca.SX) -> list[int]:
    """A pivot 1 - gamma h J_ii can vanish only for a state that feeds its own growth, so such states come last.

    By then the states that check the growth are eliminated, such as the reactant that an ignition uses up.
    """
    diagonal = ca.densify(ca.diag(jacobian))
    symbols = ca.vertcat(x, *(symbol for symbol in ca.symvar(diagonal) if not ca.depends_on(symbol, x)))
    sample = ca.Function("diagonal", [symbols], [at_defaults(diagonal)])
    points = 10 ** np.random.default_rng(0).uniform(-2, 3, (symbols.numel(), _SAMPLES))
    order, updates = [], 0
    for pivot, work in pivots(ca.DM(jacobian.sparsity(), 1).full() != 0, (sample(points).full() > 0).any(axis=1)):
        order.append(pivot)
        updates += work
    _check_size(2 * updates * len(_STAGES) * _NEWTON_STEPS if not jacobian.is_constant() else updates)
    return order


# Each with its order. On x' = a x, an explicit one multiplies x by exp(a h)'s series to that order.
INTEGRATORS: dict[str, tuple[Callable[[ca.SX, ca.SX, float | ca.SX], ca.SX], int]] = {
    "rk4": (_rk4, 4),
    "euler": (_euler, 1),
    "implicit": (_implicit, 3),
}


def integrate(state: ca.SX, ode: ca.SX, dt: float | ca.SX, integrator: str, substeps: int) -> ca.SX:
    """The state after `dt`, in `substeps` equal steps."""
    step = ca.cse(INTEGRATORS[integrator][0](state, ode, dt / substeps))
    _check_size(substeps * ca.n_nodes(step))
    x = step
    for _ in range(substeps - 1):
        x = ca.substitute(step, state, x)
    return ca.cse(x)


def integrator_named(name: object) -> str:
    if not isinstance(name, str) or name.lower() not in INTEGRATORS:
        raise SpecError(f"Unknown integrator {name!r}. Choose one of: {', '.join(INTEGRATORS)}.")
    return name.lower()


def instability(jacobian: np.ndarray, dt: float, integrator: str, substeps: int) -> str | None:
    """What to say if the integrator makes a mode of the ODE with this Jacobian grow much faster than it should."""
    if integrator == "implicit" or not np.isfinite(jacobian).all():
        return None
    rates = np.linalg.eigvals(jacobian).astype(complex)

    @np.errstate(all="ignore")
    def is_unstable(steps: int) -> np.ndarray:
        terms = [(rates * dt / steps) ** k / math.factorial(k) for k in range(INTEGRATORS[integrator][1] + 1)]
        growth = steps * np.log(np.abs(np.sum(terms, axis=0)))
        return growth > math.log(_PLAIN_GROWTH) + np.maximum(rates.real * dt, 0)

    if not is_unstable(substeps).any():
        return None
    fastest = np.abs(rates[is_unstable(substeps)]).max()
    enough = next((steps for steps in range(substeps, 101) if not is_unstable(steps).any()), None)
    return (
        f"The ODE has a mode with a time scale of {1 / fastest:.3g} s, on which {integrator} is unstable with steps of "
        f'{dt / substeps:.3g} s. Give the model integrator="implicit"{f", or substeps={enough}" if enough else ""}.'
    )


def _check_size(operations: int) -> None:
    checks.within_limit(operations, MAX_OPERATIONS, "The number of operations in one period, substeps included,")
