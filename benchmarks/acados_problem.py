"""State a problem to acados, in the cheapest form it has for each part. Importing this needs acados_template."""

from collections.abc import Sequence

import casadi as ca
import numpy as np
from acados_template import ACADOS_INFTY, AcadosOcp

from ctrlgen.validation.stages import Stage

from .acados_settings import FULL, Settings
from .problem import Problem, Unsupported

TOLERANCE = 1e-6
REGULARISATION = {"exact_mirror": "MIRROR", "exact_convexify": "CONVEXIFY"}


def formulate(problem: Problem, settings: Settings, real_time: bool) -> AcadosOcp:
    stages = problem.stages
    if len(set(stages[1:-1])) != 1 or any(stage.step is not stages[0].step for stage in stages[:-1]):
        raise Unsupported("it is set up only for horizons of 2 or more, and parameters that are equal at every stage")
    first, middle, last = stages[0], stages[1], stages[-1]
    ocp = AcadosOcp()
    ocp.model.name = "model"
    ocp.model.x, ocp.model.u = first.state, first.input
    ocp.model.disc_dyn_expr = first.step(first.state, first.input)
    ocp.constraints.x0 = problem.x0

    nx = len(problem.x0)
    _set_bounds(ocp, "bu", middle.lower[nx:], middle.upper[nx:])
    _set_bounds(ocp, "bx", middle.lower[:nx], middle.upper[:nx])
    _set_bounds(ocp, "bx_e", last.lower, last.upper)
    for suffix, stage in {"_0": first, "": middle, "_e": last}.items():
        _set_cost(ocp, suffix, stage)
        _set_rows(ocp, suffix, stage)
    _set_options(ocp, stages, settings, real_time)
    return ocp


def _assign(target: object, suffix: str, **fields: object) -> None:
    for name, value in fields.items():
        setattr(target, name + suffix, value)


def _set_bounds(ocp: AcadosOcp, kind: str, lower: np.ndarray, upper: np.ndarray) -> None:
    if (bounded := np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))).size:
        lower, upper = np.clip([lower[bounded], upper[bounded]], -ACADOS_INFTY, ACADOS_INFTY)
        _assign(ocp.constraints, kind, idx=bounded, l=lower, u=upper)


def _set_cost(ocp: AcadosOcp, suffix: str, stage: Stage) -> None:
    """As |V z - reference|_W^2 / 2 in z = (state, input) where the cost is that plus a constant."""
    if ca.is_quadratic(stage.cost, stage.variables):
        derivatives = ca.Function("derivatives", [stage.variables], list(ca.hessian(stage.cost, stage.variables)))
        hessian, gradient = (value.full() for value in derivatives(0))
        diagonal = np.array_equal(hessian, np.diag(np.diag(hessian)))
        weights, axes = (np.diag(hessian), np.eye(len(hessian))) if diagonal else np.linalg.eigh(hessian)
        kept = weights > 1e-12 * np.abs(weights).max()
        weights, v, nx = weights[kept], axes.T[kept], stage.state.numel()
        if kept.any() and np.allclose(v.T * weights @ v, hessian) and np.allclose(v.T @ v @ gradient, gradient):
            reference = -v @ gradient.ravel() / weights
            _assign(ocp.cost, suffix, cost_type="LINEAR_LS", W=np.diag(weights), Vx=v[:, :nx], yref=reference)
            if stage.input.numel():
                _assign(ocp.cost, suffix, Vu=v[:, nx:])
            return
    _assign(ocp.cost, suffix, cost_type="EXTERNAL")
    _assign(ocp.model, suffix, cost_expr_ext_cost=stage.cost)


def _set_rows(ocp: AcadosOcp, suffix: str, stage: Stage) -> None:
    if stage.rows.numel():
        _assign(ocp.model, suffix, con_h_expr=stage.rows)
        _assign(ocp.constraints, suffix, lh=np.where(stage.equality, 0, -ACADOS_INFTY), uh=np.zeros(stage.rows.numel()))
    if (weights := stage.weights[stage.soft]).size:
        _assign(ocp.constraints, suffix, idxsh=np.flatnonzero(stage.soft))
        _assign(ocp.cost, suffix, zl=weights, zu=weights, Zl=0 * weights, Zu=0 * weights)


def _set_options(ocp: AcadosOcp, stages: Sequence[Stage], settings: Settings, real_time: bool) -> None:
    options, horizon, exact = ocp.solver_options, len(stages) - 1, settings.method.startswith("exact")
    options.N_horizon, options.tf, options.cost_scaling = horizon, float(horizon), np.ones(horizon + 1)
    options.integrator_type = "DISCRETE"
    options.nlp_solver_type = "SQP_RTI" if real_time else "SQP"
    options.nlp_solver_max_iter = 500
    options.tol = options.qp_tol = TOLERANCE

    least_squares = {ocp.cost.cost_type_0, ocp.cost.cost_type, ocp.cost.cost_type_e} == {"LINEAR_LS"}
    options.hessian_approx = "EXACT" if exact else "GAUSS_NEWTON"
    options.fixed_hess = int(least_squares and not exact)
    options.regularize_method = REGULARISATION.get(settings.method, "NO_REGULARIZE")
    options.with_anderson_acceleration = settings.method == "anderson"

    if settings.condensed_horizon == FULL:
        options.qp_solver = "FULL_CONDENSING_HPIPM"
    else:
        options.qp_solver_cond_N = min(settings.condensed_horizon, horizon)
    options.hpipm_mode = settings.mode
    options.qp_solver_cond_ric_alg = 0
    options.qp_solver_ric_alg = int(settings.method != "exact")  # the square-root sweep needs a definite Hessian
    options.qp_solver_warm_start = settings.warm_start
    options.nlp_solver_warm_start_first_qp = real_time and settings.warm_start > 0
