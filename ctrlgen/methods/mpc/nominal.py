"""Points that stand for a problem before any measurement is known."""

from collections.abc import Iterator

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.methods.mpc.gauss_newton import gauss_newton_hessian
from ctrlgen.methods.mpc.problem import Problem
from ctrlgen.symbolic import stack


def operating_point(problem: Problem) -> np.ndarray:
    """(x, u) where the cost is least within the bounds. States that the cost ignores go where the model takes them."""
    model, z = problem.model, problem.model.signals
    cost = problem.typical(problem.stage_cost + problem.terminal_cost)
    point = _minimise(cost, z, _start(problem), problem.box)
    for positions in map(list, model.quaternions):  # a cost need not care for their length
        length = np.linalg.norm(point[positions])
        point[positions] = point[positions] / length if length > 1e-6 else model.origin[positions]
    ignored = ~np.array(ca.which_depends(cost, model.state, 1, False))
    step = ca.Function("step", [z], [problem.typical(model.next_state)])
    for _ in range(min(problem.horizon, 100) if ignored.any() else 0):
        following = np.clip(np.array(step(point)).ravel(), *problem.box[:, : model.nx])
        if not np.all(np.abs(following[ignored]) < 1e9):
            break
        point[: model.nx][ignored] = following[ignored]
    return point


def legal_input(problem: Problem, state: np.ndarray) -> np.ndarray:
    """The input that minimises the stage cost at `state`, within the constraints on the input alone."""
    model, rows = problem.model, problem.limits.input_rows
    cost = ca.substitute(problem.typical(problem.stage_cost), model.state, ca.SX(state))
    box = problem.box[:, model.nx :]
    best = _minimise(cost, model.input, _start(problem)[model.nx :], box)
    values = problem.typical(stack([row.expression for row in rows]))
    equality = np.array([row.equality for row in rows], dtype=bool)
    residual = np.array(ca.Function("rows", [model.input], [values])(best)).ravel()
    if np.all(np.where(equality, residual == 0, residual <= 0)):
        return best
    quiet = {
        "print_time": False,
        "show_eval_warnings": False,
        "ipopt": {"print_level": 0, "sb": "yes", "bound_relax_factor": 0},
    }
    for objective in (cost, ca.sumsqr(model.input - best)):  # the cost may be unbounded, or NaN at this state
        solver = ca.nlpsol("legal", "ipopt", {"x": model.input, "f": objective, "g": values}, quiet)
        result = solver(x0=best + 1e-3, lbx=box[0], ubx=box[1], lbg=np.where(equality, 0, -np.inf), ubg=0)
        if solver.stats()["success"]:
            return np.clip(np.array(result["x"]).ravel(), *box)
    labels = ", ".join(dict.fromkeys(f"'{row.label}'" for row in rows))
    raise SpecError(f"No input within its bounds was found that meets {labels}. Loosen them, or make one cg.soft.")


def probe_points(problem: Problem) -> Iterator[tuple[str, np.ndarray]]:
    """Zero, the cost's minimum, and that minimum with each signal on each bound: those that meet the constraints."""
    model, centre = problem.model, operating_point(problem)
    points = [("at zero", _origin(problem)), ("where the cost is least", centre)]
    for index, name in enumerate(model.state_names + model.input_names):
        for bound in problem.box[:, index][np.isfinite(problem.box[:, index])]:
            points.append(
                (f"on the bound {name} = {bound:g}", np.where(np.arange(centre.size) == index, bound, centre))
            )
    hard = stack([slot.row.expression for slot in problem.slots if slot.row.weight is None and slot.first < slot.last])
    rows = ca.Function("rows", [model.signals], [problem.typical(hard)])
    return ((where, point) for where, point in points if np.all(np.array(rows(point)) <= 0))


def _origin(problem: Problem) -> np.ndarray:
    return np.r_[problem.model.origin, np.zeros(problem.model.nu)]


def _start(problem: Problem) -> np.ndarray:
    """The user's guess; else zero if that is inside the bounds, or else their middle."""
    lower, upper = problem.box
    start = np.clip(_origin(problem), lower, upper)
    excluded = np.isfinite(problem.box).all(axis=0) & ((lower >= 0) | (upper <= 0)) & (upper - lower < 1e9)
    excluded[problem.model.nx :] = False
    start[excluded] = problem.box[:, excluded].mean(axis=0)
    if guess := problem.guess:
        start[problem.model.nx :] = guess.inputs.mean(axis=0)
        if guess.states is not None:
            start[: problem.model.nx] = guess.states.mean(axis=0)
    return np.clip(start, lower, upper)


def _minimise(cost: ca.SX, z: ca.SX, start: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Projected Gauss-Newton. Directions with no curvature stay as they are, and nothing here can fail."""
    local = ca.Function("local", [z], [cost, ca.gradient(cost, z), gauss_newton_hessian(cost, z)])

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, hessian = (np.array(result) for result in local(point))
        is_finite = np.isfinite(value + gradient.sum() + hessian.sum()).all()
        return value.item() if is_finite else np.inf, gradient.ravel(), hessian

    point = next((p for p in (start, np.clip(start + 0.5, *box)) if evaluate(p)[0] < np.inf), None)
    if point is None:
        return start
    for _ in range(50):
        value, gradient, hessian = evaluate(point)
        blocked = ((point <= box[0]) & (gradient > 0)) | ((point >= box[1]) & (gradient < 0))
        free = (np.diag(hessian) > 0) & ~blocked
        scale = np.sqrt(np.diag(hessian)[free])
        step = np.zeros_like(point)
        equilibrated = hessian[np.ix_(free, free)] / np.outer(scale, scale)
        step[free] = -np.linalg.lstsq(equilibrated, gradient[free] / scale, rcond=None)[0] / scale
        trials = (np.clip(point + 0.5**halvings * step, *box) for halvings in range(12))
        better = next((trial for trial in trials if np.abs(trial).max() < 1e12 and evaluate(trial)[0] < value), None)
        if better is None:
            break
        point = better
    # A reward such as -log(u) has no minimum: only the dynamics hold it back. Such an entry stays near its start.
    moved = point - start
    is_open = np.isinf(np.where(moved > 0, box[1], box[0]))
    ran_away = is_open & (np.abs(moved) > 20) & (step * moved > 1e-3 * moved**2)
    return np.where(ran_away, start + np.sign(moved), point)
