"""Random linear-quadratic problems, each stated twice: as a `cg.MPC`, and as matrices for Clarabel.

minimise    sum over k < N of weights . (z_k - (target_k, 0))^2, plus TERMINAL weights . (x_N - target_N)^2
subject to  x_{k+1} = dynamics z_k and the rows, where z = (x, u)
"""

from dataclasses import dataclass, replace

import casadi as ca
import clarabel
import numpy as np
from scipy import linalg, sparse

import ctrlgen as cg

TERMINAL = 5.0
TOLERANCE = {"float64": 1e-6, "float32": 1e-3}


class RiccatiMPC(cg.MPC):
    """Never condensed."""

    def _condensed_design(self, machine):
        return None


def is_condensed(controller, precision="float64"):
    return "condensed dual active-set" in cg.render_c(controller, precision=precision)["controller.h"]


@dataclass(frozen=True)
class Rows:
    """matrix z <= bound, or ==. Hard unless `weight` is given."""

    matrix: np.ndarray
    bound: np.ndarray | None = None
    equal: bool = False
    weight: float | None = None
    terminal: bool = False

    def stages(self, nx, horizon):
        if self.terminal:
            return range(horizon, horizon + 1)
        return range(horizon) if self.matrix[:, nx:].any() else range(1, horizon + 1)

    def excess(self, z, nx):
        """For z of shape (N + 1, nx + nu): positive where violated."""
        values = z[self.stages(nx, len(z) - 1)] @ self.matrix.T - self.bound
        return np.abs(values) if self.equal else values


@dataclass(frozen=True)
class Problem:
    dynamics: np.ndarray
    weights: np.ndarray
    target: np.ndarray
    rows: list[Rows]
    start: np.ndarray

    def cost(self, z):
        nx = self.start.size
        stage_weights, centre = self._quadratic()
        soft = sum(rows.weight * np.maximum(rows.excess(z, nx), 0).sum() for rows in self.rows if rows.weight)
        return np.sum(stage_weights * (z - centre) ** 2) + soft

    def violation(self, z):
        nx = self.start.size
        gaps = np.abs(np.vstack([self.start, z[:-1] @ self.dynamics.T]) - z[:, :nx])
        return max([gaps.max(), *(rows.excess(z, nx).max() for rows in self.rows if rows.weight is None)])

    def solve(self):
        """Clarabel's z. Its variables are z, then a slack for each soft row at each stage."""
        (nx, nz), n = self.dynamics.shape, len(self.target) - 1
        stage_weights, centre = self._quadratic()
        scale = self.weights.mean()
        steps = sparse.kron(sparse.eye(n + 1), np.eye(nx, nz)) - sparse.kron(sparse.eye(n + 1, k=-1), self.dynamics)
        blocks = [(steps, np.r_[self.start, np.zeros(n * nx)], clarabel.ZeroConeT, None)]
        prices = []
        for rows in self.rows:
            stages = list(rows.stages(nx, n))
            matrix, bound = sparse.kron(np.eye(n + 1)[stages], rows.matrix), np.tile(rows.bound, len(stages))
            if rows.weight is None:
                blocks.append((matrix, bound, clarabel.ZeroConeT if rows.equal else clarabel.NonnegativeConeT, None))
            else:
                for sign in (1, -1 if rows.equal else 0):
                    blocks.append((sign * matrix, sign * bound, clarabel.NonnegativeConeT, len(prices)))
                prices += [rows.weight] * bound.size
        slacks = len(prices)
        constraints = sparse.vstack(
            [
                sparse.hstack([matrix, -(first is not None) * sparse.eye(bound.size, slacks + 1, k=first or 0)])
                for matrix, bound, _, first in blocks
            ],
            format="csc",
        )[:, :-1]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = 1e-11
        solution = clarabel.DefaultSolver(
            sparse.diags(np.r_[2 * stage_weights.ravel(), np.zeros(slacks)] / scale, format="csc"),
            np.r_[-2 * (stage_weights * centre).ravel(), prices] / scale,
            constraints,
            np.concatenate([bound for _, bound, _, _ in blocks]),
            [cone(bound.size) for _, bound, cone, _ in blocks],
            settings,
        ).solve()
        z = np.reshape(solution.x[: centre.size], centre.shape)
        assert "Solved" in str(solution.status)
        assert self.violation(z) < 1e-8
        return z

    def _quadratic(self):
        nx, n = self.start.size, len(self.target) - 1
        last = np.where(np.arange(self.weights.size) < nx, TERMINAL * self.weights, 0)
        return np.vstack([np.tile(self.weights, (n, 1)), last]), np.pad(self.target, [(0, 0), (0, last.size - nx)])


@dataclass(frozen=True)
class Family:
    """Problems that one build solves. Targets and bounds are parameters; with `varying`, the model and weights too."""

    nx: int
    nu: int
    horizon: int
    kinds: str = ""  # words from `_rows`
    radius: float = 1.0  # of the open-loop poles
    varying: bool = False
    units: tuple[float, ...] | float = 1.0  # the controller's z is this times the problem's
    cost_unit: float = 1.0

    def draw(self, seed):
        """A problem that is feasible, as its hard rows are laid around a trajectory of the plant."""
        nx, nu, n = self.nx, self.nu, self.horizon
        shared, own = np.random.default_rng([nx, nu, n]), np.random.default_rng(seed)
        a = np.eye(nx) + 0.2 * (np.eye(nx, k=1) + shared.normal(size=(nx, nx)) * (shared.random((nx, nx)) < 2 / nx))
        a *= self.radius / np.abs(np.linalg.eigvals(a)).max()
        dynamics = np.hstack([a, 0.3 * shared.normal(size=(nx, nu))])
        weights = 10 ** np.r_[shared.uniform(-1, 1, nx), shared.uniform(-2, 0, nu)]
        if self.varying:
            dynamics *= 1 + 0.05 * own.normal(size=dynamics.shape)
            weights *= 10 ** own.uniform(-1, 1, nx + nu)

        a, b = np.hsplit(dynamics, [nx])
        value = linalg.solve_discrete_are(a, b, np.eye(nx), 10 * np.eye(nu))
        gain = np.linalg.solve(10 * np.eye(nu) + b.T @ value @ b, b.T @ value @ a)
        witness = np.zeros((n + 1, nx + nu))
        witness[0, :nx] = own.normal(size=nx)
        for k in range(n):
            witness[k, nx:] = -gain @ witness[k, :nx] + 0.2 * own.normal(size=nu)
            if "pinned" in self.kinds or "balanced" in self.kinds:
                witness[k, -1] = 0.25 - ("balanced" in self.kinds) * witness[k, -2]
            witness[k + 1, :nx] = dynamics @ witness[k]

        def laid(rows):
            values = witness[rows.stages(nx, n)] @ rows.matrix.T
            return replace(
                rows, bound=values.max(axis=0) + (0 if rows.equal else margin if rows.weight is None else -0.5)
            )

        margin = own.uniform(0.02, 0.3)
        rows = [item if item.bound is not None else laid(item) for item in self._rows(shared)]
        target = 2 * own.normal(size=nx) + np.outer(np.sin(np.arange(n + 1) / 3), own.normal(size=nx))
        return Problem(dynamics, weights, target, rows, witness[0, :nx])

    def _rows(self, random):
        nx, nz = self.nx, self.nx + self.nu
        states, inputs = np.vsplit(np.eye(nz), [nx])
        mixed, on_states = random.normal(size=(2, nz)), random.normal(size=(2, nx)) @ states
        on_inputs = random.normal(size=(2, self.nu)) @ inputs
        available = {
            "inputs": [Rows(inputs), Rows(-inputs)],
            "one_sided": [Rows(inputs[:1])],
            "states": [Rows(states), Rows(-states)],
            "mixed": [Rows(mixed)],
            "polytope": [Rows(on_inputs), Rows(-on_inputs)],
            "repeated": [Rows(mixed), Rows(mixed), Rows(on_states), Rows(on_states)],
            "implied": [Rows(states[:1] + states[-1:], np.array([1e6])), Rows(inputs.sum(axis=0, keepdims=True))],
            "pinned": [Rows(inputs[-1:], np.array([0.25])), Rows(-inputs[-1:], np.array([-0.25]))],
            "balanced": [Rows(inputs[-2:].sum(axis=0, keepdims=True), np.array([0.25]), equal=True)],
            "soft": [Rows(on_states, weight=3.0), Rows(mixed[:1], weight=0.5), Rows(inputs[:1], weight=20.0)],
            "soft_equality": [Rows(on_states[:1], equal=True, weight=10.0)],
            "terminal_set": [Rows(states, terminal=True), Rows(-states, terminal=True)],
            "terminal_point": [Rows(states, equal=True, terminal=True)],
            "terminal_twice": [Rows(on_states[:1], equal=True, terminal=True)] * 2,
        }
        return [rows for kind in self.kinds.split() for rows in available[kind]]

    def parameters(self, problem):
        values = {"target": problem.target} | {f"bound{i}": rows.bound for i, rows in enumerate(problem.rows)}
        return values | ({"dynamics": problem.dynamics, "weights": problem.weights} if self.varying else {})

    def controller(self, method=cg.MPC, **options):
        problem, nx, units = self.draw(0), self.nx, self._units
        given = {"dynamics": ca.sparsify(ca.DM(problem.dynamics)), "weights": ca.DM(problem.weights)} | {
            name: cg.Parameter(name, value, per_stage=name == "target")
            for name, value in self.parameters(problem).items()
        }
        state, input = ca.SX.sym("x", nx), ca.SX.sym("u", self.nu)
        z = ca.vertcat(state, input) / units
        model = cg.Model(state, input, next_state=units[:nx] * (given["dynamics"] @ z))
        tracking = ca.dot(given["weights"][:nx], (z[:nx] - given["target"]) ** 2)
        path, terminal = [], []
        for index, rows in enumerate(problem.rows):
            left, right = ca.sparsify(ca.DM(rows.matrix)) @ z, given[f"bound{index}"]
            comparison = left == right if rows.equal else left <= right
            constraint = comparison if rows.weight is None else cg.soft(comparison, self.cost_unit * rows.weight)
            (terminal if rows.terminal else path).append(constraint)
        stage_cost = self.cost_unit * (tracking + ca.dot(given["weights"][nx:], z[nx:] ** 2))
        return method(model, self.horizon, stage_cost, self.cost_unit * TERMINAL * tracking, path, terminal, **options)

    def pose(self, built, problem):
        """Set the parameters, and return the measurement."""
        for name, value in self.parameters(problem).items():
            built.params[name] = value
        return problem.start * self._units[: self.nx]

    def trajectory(self, plan):
        return np.hstack([plan.states, np.pad(plan.inputs, [(0, 1), (0, 0)])]) / self._units

    def fault(self, built, problem, plan):
        """What is wrong with `plan`, or None."""
        tolerance, z, best = TOLERANCE[built.precision], self.trajectory(plan), problem.cost(problem.solve())
        if not plan.status.ok:
            return str(plan.status)
        errors = {
            "cost": abs(problem.cost(z) / best - 1),
            "reported cost": abs(plan.cost / self.cost_unit / best - 1),
            "violation": problem.violation(z) / max(1, np.abs(z).max()),
        }
        return ", ".join(f"{name} {error:.1e}" for name, error in errors.items() if not error <= tolerance) or None

    @property
    def _units(self):
        return np.ones(self.nx + self.nu) * self.units
