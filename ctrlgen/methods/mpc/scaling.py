"""The problem's own units, from the unconstrained linear-quadratic problem at its operating point.

Floating point does not care how variables are scaled, so they stay in the user's units. What needs units is the
solver's judgement: tolerances, penalties, damping and the merit function.
"""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ctrlgen.methods.mpc.gauss_newton import gauss_newton_hessian
from ctrlgen.methods.mpc.problem import Problem

_MOST_STAGES = 400  # of the recursion: scales have settled by then
_SAMPLES = 5


@dataclass(frozen=True, eq=False)
class Scaling:
    """Over z = (x, u). A change of 1 / weight costs about 1; a change of `reach` can be brought about for about 1."""

    weight: np.ndarray
    reach: np.ndarray
    unit: float  # a weighted size that the problem surely reaches, for the level of rounding noise
    cost_scale: ca.SX  # how far run-time parameters have scaled the cost's curvature


def find_scaling(problem: Problem, point: np.ndarray) -> Scaling:
    model, z = problem.model, problem.model.signals
    costs = (problem.stage_cost, problem.terminal_cost)
    hessians = [gauss_newton_hessian(cost, z) for cost in costs]
    outputs = [ca.jacobian(model.next_state, z), *hessians, *(ca.gradient(cost, z) for cost in costs)]
    local = ca.Function("local", [z], [problem.typical(output) for output in outputs])
    span = np.diff(problem.box, axis=0)[0]
    size = np.where((span > 0) & (span < 1e9), span, np.maximum(np.abs(point), 1))
    point = _off_flat_spots(local, point, size, problem.box)

    def scales_at(where: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            scales = _riccati_scales([np.array(result) for result in local(where)], size, problem.horizon)
        return np.where(np.isfinite(scales), scales, 0)

    scales = scales_at(point)
    if not scales.all():  # a vehicle at rest cannot move sideways, but one nearby can
        offsets = np.random.default_rng(0).uniform(-0.25, 0.25, (_SAMPLES, point.size))
        nearby = np.sort([scales_at(np.clip(point + offset * size, *problem.box)) for offset in offsets], axis=0)
        sampled = np.where(nearby[_SAMPLES // 2] > 0, nearby[_SAMPLES // 2], nearby[-1])
        scales = np.where(scales > 1e-9 * sampled, scales, sampled)
    weight, reach = scales

    input_sizes = (weight * size)[model.nx :]
    unit = float(min(input_sizes[input_sizes > 0].min(initial=1.0), 1.0))
    with np.errstate(divide="ignore"):
        weight = np.where(weight > 0, weight, np.where(reach > 0, 0.1 / reach, 0.1 * unit / size))
    weight = _rounded(np.clip(weight, 1e-12, 1e12))
    reach = _rounded(np.clip(np.maximum(reach, 1e-3 / weight), 1e-12, 1e12))

    curvature = sum(ca.dot(ca.fabs(ca.diag(hessian)), ca.SX(weight**-2)) for hessian in hessians)
    curvature = problem.typical(ca.substitute(curvature, z, ca.SX(point)), only_per_stage=True)
    nominal = float(ca.evalf(problem.typical(curvature)))
    cost_scale = ca.fmax(curvature / nominal, 1e-6) if 0 < nominal < np.inf else ca.SX(1)
    return Scaling(weight, reach, _rounded(np.array([unit])).item(), cost_scale)


def _off_flat_spots(local: ca.Function, point: np.ndarray, size: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A cost such as x^4 has no curvature at its minimum, which is therefore no place to take its units from."""

    def curvature(where: np.ndarray) -> np.ndarray:
        stage, terminal = local(where)[1:3]
        return np.abs(stage.full().diagonal()) + np.abs(terminal.full().diagonal())

    inwards = np.where(point + 0.2 * size <= box[1], size, -size)
    here, probes = curvature(point), point + 0.01 * np.diag(inwards)
    is_flat = [here[index] < 1e-3 * curvature(probe)[index] for index, probe in enumerate(probes)]
    return np.where(is_flat, point + 0.2 * inwards, point)


def _rounded(scales: np.ndarray) -> np.ndarray:
    """To three digits, so that the generated text does not show the last bits of the linear algebra library."""
    return np.array([float(f"{scale:.3g}") for scale in scales])


def _riccati_scales(local: list[np.ndarray], size: np.ndarray, horizon: int) -> np.ndarray:
    """(weight, reach): root diagonals of the cost-to-go's curvature, and of the inverse of the whole problem's."""
    dynamics, stage, terminal = local[:3]
    if not all(np.isfinite(matrix).all() for matrix in local):
        return np.zeros((2, size.size))
    nx, stages = dynamics.shape[0], min(horizon, _MOST_STAGES)
    stage, value = _convex(stage), _convex(terminal)[:nx, :nx]
    if not np.diag(stage)[nx:].all():
        stage = stage + np.diag(_input_floor(local, size, min(stages, 20)))

    curvatures, closed_loops, responses = [], [], []
    for _ in range(stages):
        model = stage + dynamics.T @ value @ dynamics
        pivots = np.diag(model)[nx:]
        if not np.all((pivots > 0) & (pivots < 1e100)):
            break
        root = np.outer(pivots, pivots) ** 0.5
        inverse = np.linalg.inv(model[nx:, nx:] / root + 1e-9 * np.eye(pivots.size)) / root
        policy = np.vstack([np.eye(nx), -inverse @ model[nx:, :nx]])
        curvatures.append(np.r_[np.diag(value), pivots])
        value = policy.T @ model @ policy
        value = (value + value.T) / 2
        closed_loops.append(policy)
        responses.append(inverse)
    if not curvatures:
        return np.zeros((2, size.size))

    spread, spreads = np.zeros((nx, nx)), []
    for policy, inverse in zip(reversed(closed_loops), reversed(responses), strict=True):
        joint = policy @ spread @ policy.T
        joint[nx:, nx:] += inverse
        spread = dynamics @ joint @ dynamics.T
        spreads.append(np.r_[np.diag(spread), np.diag(joint)[nx:]])
    middle, top = np.median(np.abs(spreads), axis=0), np.max(spreads, axis=0)
    typical = np.median(np.abs(curvatures), axis=0)
    return np.sqrt(
        [np.where(typical > 0, typical, np.max(curvatures, axis=0)), np.where(middle > 0, np.sqrt(middle * top), top)]
    )


def _convex(hessian: np.ndarray) -> np.ndarray:
    """The same eigenvectors with absolute eigenvalues, after equilibration. Empty rows stay empty."""
    used = hessian.any(axis=0)
    block = hessian[np.ix_(used, used)]
    root = np.sqrt(np.where(np.diag(block) != 0, np.abs(np.diag(block)), np.abs(block).max(axis=0, initial=0)))
    values, vectors = np.linalg.eigh(block / np.outer(root, root))
    result = np.zeros_like(hessian)
    result[np.ix_(used, used)] = (vectors * np.abs(values)) @ vectors.T * np.outer(root, root)
    return result


def _input_floor(local: list[np.ndarray], size: np.ndarray, stages: int) -> np.ndarray:
    """Curvature for inputs that the cost does not curve: a share of what their whole range changes the cost by."""
    dynamics, stage, terminal, stage_gradient, terminal_gradient = local
    nx = dynamics.shape[0]
    slope, value = terminal_gradient.ravel()[:nx], np.abs(np.diag(terminal))[:nx]
    linear = quadratic = 0.0
    for _ in range(stages):
        gradient = stage_gradient.ravel() + dynamics.T @ slope
        curvature = np.abs(np.diag(stage)) + (dynamics**2).T @ value
        linear = max(linear, np.abs(gradient * size)[nx:].max())
        quadratic = max(quadratic, (curvature * size**2)[nx:].max())
        slope, value = gradient[:nx], np.maximum(value, np.abs(np.diag(stage))[:nx])
    floor = (max(linear, 1e-4 * quadratic) or 1.0) / size**2
    return np.where((np.arange(size.size) >= nx) & (np.diag(stage) == 0), floor, 0)
