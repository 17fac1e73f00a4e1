"""The rows of a linear problem as functions of the state, the parameters and the multipliers.

With the Riccati recursion's law and u = law + S v, where S S' is the inverse of the input's curvature, the cost is
|v|^2 / 2 plus a constant, and the rows are free + M v. With multipliers, v = -M' multiplier, so

    rows = free - M M' multiplier

The closed loop is stable, so M stays accurate where powers of an unstable A would not.
"""

from dataclasses import dataclass

import numpy as np

from ctrlgen.methods.linear_mpc.bands import Band, Bands
from ctrlgen.methods.linear_mpc.forcing import Forcing
from ctrlgen.methods.linear_mpc.recognition import LinearProblem

_LEAST_PIVOT = 1e-10  # relative to its diagonal: below it, the curvature is singular
_LEAST_REACH = 1e-12  # relative to the band's: below it, the inputs cannot move a row


@dataclass(frozen=True, eq=False)
class Condensed:
    """Each row counts in the `unit` of its band: a power of two near the most that a cost of 1/2 can move it."""

    by_forcing: np.ndarray  # (rows, forcing)
    by_state: np.ndarray  # (rows, nx)
    root: np.ndarray  # M, (rows, N nu)
    unit: dict[Band, float]

    @property
    def gram(self) -> np.ndarray:
        return self.root @ self.root.T


def condense(linear: LinearProblem, bands: Bands, forcing: Forcing) -> Condensed | None:
    """None unless the cost is strictly convex in the inputs."""
    model, n = linear.problem.model, linear.problem.horizon
    nx, nu, known = model.nx, model.nu, forcing.size
    if (laws := _riccati_laws(linear, forcing)) is None:
        return None

    # Each stage's z, as a matrix on (forcing, x_0, v).
    state, stages = np.eye(nx, known + nx + n * nu, known), []
    for k, (gain, feedforward, spread) in enumerate(laws):
        input = gain @ state
        input[:, :known] += feedforward
        input[:, known + nx + k * nu :][:, :nu] = spread
        stages.append(np.vstack([state, input]))
        state = linear.dynamics[k].matrix @ stages[-1]
        state[:, :known] += forcing.matrix(linear.dynamics[k], k)
    stages.append(np.pad(state, [(0, nu), (0, 0)]))

    rows = np.array([band.slopes[k - band.first] @ stages[k] for band, k in bands.rows])
    reach, unit = np.linalg.norm(rows[:, known + nx :], axis=1), {}
    for band in bands.all:
        own = np.array([owner is band for owner, _ in bands.rows])
        unit[band] = float(2 ** np.ceil(np.log2(reach[own].max() or 1)))
        rows[own & (reach < _LEAST_REACH * unit[band]), known + nx :] = 0
        rows[own] /= unit[band]
    return Condensed(rows[:, :known], rows[:, known : known + nx], rows[:, known + nx :], unit)


def _riccati_laws(linear: LinearProblem, forcing: Forcing) -> list[tuple[np.ndarray, ...]] | None:
    """At each stage, the best input's matrices on the state and on the forcing vector, and S."""
    nx, n = linear.problem.model.nx, linear.problem.horizon
    value, slope = linear.gradients[n].matrix[:nx, :nx], forcing.matrix(linear.gradients[n], n)[:nx]
    laws: list[tuple[np.ndarray, ...]] = []
    for k in reversed(range(n)):
        dynamics, cost = linear.dynamics[k], linear.gradients[k]
        hessian = cost.matrix + dynamics.matrix.T @ value @ dynamics.matrix
        gradient = forcing.matrix(cost, k) + dynamics.matrix.T @ (slope + value @ forcing.matrix(dynamics, k))
        try:
            factor = np.linalg.cholesky(hessian[nx:, nx:])
        except np.linalg.LinAlgError:
            return None
        if not np.all(np.diag(factor) ** 2 > _LEAST_PIVOT * np.diag(hessian)[nx:]):
            return None
        spread = np.linalg.inv(factor).T
        gain, feedforward = (-spread @ (spread.T @ part) for part in (hessian[nx:, :nx], gradient[nx:]))
        policy = np.vstack([np.eye(nx), gain])
        value, slope = policy.T @ hessian @ policy, policy.T @ gradient
        value = (value + value.T) / 2
        laws.append((gain, feedforward, spread))
    return laws[::-1]
