"""A plan's KKT residual, computed without the solver's own multipliers."""

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import splu

import ctrlgen as cg
from ctrlgen.validation.ipopt import Trajectory, transcribe
from ctrlgen.validation.stages import Parameters, unroll

MAX_MULTIPLIERS = 2000  # kkt_residual fits multipliers to this many constraints, the nearest to being active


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
