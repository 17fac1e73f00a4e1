"""The linear-quadratic regulator of a model's linearisation."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import at_defaults, require_declared


@dataclass(frozen=True, eq=False)
class Regulator:
    gain: np.ndarray  # K, of shape (nu, nx)
    riccati: np.ndarray  # P, of shape (nx, nx)
    law: ca.SX  # input* - K (state - state*), for cg.Feedback
    cost_to_go: ca.SX  # (state - state*)' P (state - state*), for a terminal cost


def lqr(model: Model, stage_cost: Any, state: Any = None, input: Any = None) -> Regulator:
    """The discrete-time LQR about the equilibrium (`state`, `input`), zero by default, with default parameters.

    Its weights are the curvature of `stage_cost` there. It is optimal for the linearisation, and only locally stable
    on a nonlinear plant.
    """
    from scipy.linalg import solve_discrete_are

    if not isinstance(model, Model):
        raise SpecError(f"The first argument must be a cg.Model, not {type(model).__name__}.")
    cost = checks.expression(stage_cost, "stage_cost", 1)
    require_declared(cost, "stage_cost", model.signals, "states, inputs and parameters")
    x = model.origin if state is None else checks.array(state, "state", model.nx)
    u = np.zeros(model.nu) if input is None else checks.array(input, "input", model.nu)
    z, step, n = model.signals, at_defaults(model.next_state), model.nx
    local = ca.Function("local", [z], [step, ca.jacobian(step, z), ca.hessian(at_defaults(cost), z)[0] / 2])
    following, jacobian, weights = (np.array(result) for result in local(np.r_[x, u]))
    if not (np.isfinite(jacobian).all() and np.isfinite(weights).all()):
        raise SpecError("The model or the cost has a NaN derivative at the LQR's state and input. Try cg.smooth_norm.")

    drift = np.abs(following.ravel() - x) - 1e-6 * (np.abs(jacobian) @ np.abs(np.r_[x, u])) - 1e-9
    if not np.all(drift <= 0):
        moving = int(np.argmax(drift))
        raise SpecError(
            f"The LQR's state and input are no equilibrium: '{model.state_names[moving]}' moves by "
            f"{following[moving, 0] - x[moving]:.3g} in a period. Pass state= and input= at which the model rests."
        )
    a, b = jacobian[:, :n], jacobian[:, n:]
    try:
        riccati = solve_discrete_are(a, b, weights[:n, :n], weights[n:, n:], s=weights[:n, n:])
        gain = np.linalg.solve(weights[n:, n:] + b.T @ riccati @ b, b.T @ riccati @ a + weights[n:, :n])
        is_stable = np.abs(np.linalg.eigvals(a - b @ gain)).max() < 1
    except (np.linalg.LinAlgError, ValueError):
        is_stable = False
    if not is_stable:
        raise SpecError(
            "No LQR stabilises this linearisation. Every mode that is not stable must be reachable by the inputs and "
            "weighted in stage_cost."
        )
    error = model.state - x
    return Regulator(gain, riccati, u - ca.mtimes(gain, error), ca.bilin(ca.DM(riccati), error))
