"""Independent answers for an MPC: its multiple-shooting transcription, IPOPT's solution and a plan's KKT residual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import splu

import ctrlgen as cg

from .stages import Parameters, Stage, unroll

MAX_MULTIPLIERS = 2000  # kkt_residual fits multipliers to this many constraints, the nearest to being active


class Trajectory(Protocol):
    @property
    def states(self) -> np.ndarray: ...  # (horizon + 1, nx)

    @property
    def inputs(self) -> np.ndarray: ...  # (horizon, nu)


class Solution(NamedTuple):
    states: np.ndarray
    inputs: np.ndarray
    cost: float
    success: bool


@dataclass(frozen=True)
class Transcription:
    """Minimise f(w) with lower <= g(w) <= upper, in the order that Fatrop needs.

    A stage's variables are its state, its input and a slack for each soft row. Its constraints are the step to the
    next stage, then its own.
    """

    stages: Sequence[Stage]
    problem: dict[str, ca.MX]  # w as "x", "f" and "g", as casadi.nlpsol takes them
    lower: np.ndarray
    upper: np.ndarray
    is_dynamics: np.ndarray  # for each entry of g, whether it is a step or the initial condition

    def pack(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        points = zip(self.stages, states, [*inputs, np.empty(0)], strict=True)
        return np.concatenate([np.r_[x, u, stage.violations(x, u)] for stage, x, u in points])

    def unpack(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nx, nu = self.stages[0].state.numel(), self.stages[0].input.numel()
        parts = np.split(w, np.cumsum([nx + nu + stage.soft.sum() for stage in self.stages[:-1]]))
        return np.array([part[:nx] for part in parts]), np.array([part[nx : nx + nu] for part in parts[:-1]])

    def cold_start(self, x0: np.ndarray) -> np.ndarray:
        """x0 at every stage, with the input that is cheapest there."""
        cheapest = {stage: stage.cheapest_input(x0) for stage in set(self.stages[:-1])}
        return self.pack(np.tile(x0, (len(self.stages), 1)), np.array([cheapest[stage] for stage in self.stages[:-1]]))


def transcribe(stages: Sequence[Stage], x0: np.ndarray) -> Transcription:
    states = [ca.MX.sym(f"x{k}", len(x0)) for k in range(len(stages))]
    variables, cost = [], ca.MX(0)
    constraints: list[tuple[ca.MX, ArrayLike, ArrayLike, bool]] = []  # g, lower, upper, is_dynamics
    for k, (stage, x) in enumerate(zip(stages, states, strict=True)):
        u, slack = ca.MX.sym(f"u{k}", stage.input.numel()), ca.MX.sym(f"slack{k}", int(stage.soft.sum()))
        variables += [x, u, slack]
        stage_cost, rows = stage.evaluate(x, u)
        cost += stage_cost
        if stage.step is not None:
            constraints.append((states[k + 1] - stage.step(x, u), 0, 0, True))
        if k == 0:
            constraints.append((x, x0, x0, True))
        bounded = np.flatnonzero(np.isfinite(stage.lower) | np.isfinite(stage.upper)).tolist()
        if bounded:
            constraints.append((ca.vertcat(x, u)[bounded], stage.lower[bounded], stage.upper[bounded], False))
        if hard := np.flatnonzero(~stage.soft).tolist():
            constraints.append((rows[hard], np.where(stage.equality[hard], 0, -np.inf), 0, False))
        for j, i in enumerate(np.flatnonzero(stage.soft).tolist()):
            cost += stage.weights[i] * slack[j]
            floor = -rows[i] if stage.equality[i] else 0
            constraints.append((ca.vertcat(rows[i], floor) - slack[j], -np.inf, 0, False))
    lower, upper, is_dynamics = (
        np.concatenate([np.broadcast_to(entry[field], entry[0].numel()) for entry in constraints])
        for field in (1, 2, 3)
    )
    problem = {"x": ca.vertcat(*variables), "f": cost, "g": ca.vertcat(*[entry[0] for entry in constraints])}
    return Transcription(stages, problem, lower.astype(float), upper.astype(float), is_dynamics)


def solve_ipopt(
    controller: cg.MPC,
    x0: ArrayLike,
    parameters: Parameters | None = None,
    guess: Trajectory | tuple[ArrayLike, ArrayLike] | None = None,
) -> Solution:
    """Solve to 1e-10 with no bound relaxed.

    `parameters` overrides defaults by name. `guess` is a plan or (states, inputs); without it the start is cold.
    """
    x0 = np.asarray(x0, dtype=float).ravel()
    nlp = transcribe(unroll(controller, parameters), x0)
    if guess is None:
        start = nlp.cold_start(x0)
    else:
        states, inputs = (guess.states, guess.inputs) if hasattr(guess, "states") else guess
        start = nlp.pack(np.asarray(states), np.asarray(inputs))
    ipopt = {"tol": 1e-10, "bound_relax_factor": 0, "print_level": 0, "sb": "yes"}
    solver = ca.nlpsol("reference", "ipopt", nlp.problem, {"print_time": False, "ipopt": ipopt})
    result = solver(x0=start, lbg=nlp.lower, ubg=nlp.upper)
    return Solution(*nlp.unpack(result["x"].full().ravel()), float(result["f"]), solver.stats()["success"])


def kkt_residual(controller: cg.MPC, plan: Trajectory, parameters: Parameters | None = None) -> float:
    """The largest absolute error in feasibility, stationarity or complementarity, from the plan's first state.

    Only states and inputs are read. The multipliers are fitted here, by least squares on stationarity and
    complementarity together and with the right signs, so no threshold decides which constraints are active.
    """
    states, inputs = np.asarray(plan.states, dtype=float), np.asarray(plan.inputs, dtype=float)
    if not (np.isfinite(states).all() and np.isfinite(inputs).all()):
        return np.inf
    nlp = transcribe(unroll(controller, parameters), states[0])
    w, f, g = (nlp.problem[key] for key in "xfg")
    linearise = ca.Function("linearise", [w], [g, ca.gradient(f, w), ca.jacobian(g, w)])
    values, gradient, jacobian = linearise(nlp.pack(states, inputs))
    values, jacobian = values.full().ravel(), jacobian.sparse().tocsr()

    # Each side of each constraint is a row "excess <= 0", so an equality has a multiplier of either sign.
    excess = np.r_[values - nlp.upper, nlp.lower - values]
    candidates = np.flatnonzero(np.isfinite(excess) & ~np.tile(nlp.is_dynamics, 2))
    nearest = candidates[np.argsort(-excess[candidates])[:MAX_MULTIPLIERS]]
    normals = sparse.vstack([jacobian, -jacobian], format="csr")[nearest].toarray().T

    # The dynamics have full row rank and free multipliers: projecting onto their null space eliminates those.
    dynamics = jacobian[nlp.is_dynamics]
    saddle = splu(sparse.bmat([[sparse.identity(w.numel()), dynamics.T], [dynamics, None]], format="csc"))
    columns = np.pad(np.column_stack([gradient.full(), normals]), [(0, dynamics.shape[0]), (0, 0)])
    projected = saddle.solve(columns)[: w.numel()]

    errors = np.r_[projected[:, 0], np.zeros(len(nearest))]
    if len(nearest):
        effect = np.vstack([projected[:, 1:], np.diag(excess[nearest])])
        errors += effect @ nnls(effect, -errors, maxiter=30 * len(nearest))[0]
    return float(max(np.abs(errors).max(), excess.max()))
