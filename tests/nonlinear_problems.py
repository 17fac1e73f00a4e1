"""Nonlinear problems of many kinds. Each gives a controller, and the box from which its starts are drawn."""

import functools

import casadi as ca
import numpy as np

import ctrlgen as cg
from ctrlgen.validation.ipopt import transcribe


def signals(nx, nu):
    return ca.SX.sym("x", nx), ca.SX.sym("u", nu)


def nearby_minimum(stages, start, plan):
    """IPOPT's cost from the plan, with a barrier too weak to push it into another basin."""
    nlp = transcribe(stages, np.asarray(start, dtype=float))
    near = {"mu_init": 1e-6, "slack_bound_push": 1e-6, "slack_bound_frac": 1e-6, "bound_mult_init_val": 1e-3}
    ipopt = near | {"tol": 1e-10, "bound_relax_factor": 0, "print_level": 0, "sb": "yes"}
    solver = ca.nlpsol("nearby", "ipopt", nlp.problem, {"print_time": False, "ipopt": ipopt})
    result = solver(x0=nlp.pack(plan.states.astype(float), plan.inputs.astype(float)), lbg=nlp.lower, ubg=nlp.upper)
    assert solver.stats()["success"]
    return float(result["f"])


@functools.cache
def linearised(stage):
    return ca.Function("rows", [stage.state, stage.input], [stage.rows, ca.jacobian(stage.rows, stage.variables)])


def violation(stages, start, plan):
    """The plan's worst miss of the dynamics or of a hard constraint, relative to its largest entry beyond 1."""
    states, inputs = plan.states.astype(float), plan.inputs.astype(float)
    misses = [np.abs(states[0] - start)]
    for k, (stage, x, u) in enumerate(zip(stages, states, [*inputs, np.empty(0)], strict=True)):
        rows, slopes = (result.full() for result in linearised(stage)(x, u))
        rows, z = rows.ravel() / np.maximum(1, np.linalg.norm(slopes, axis=1)), np.r_[x, u]  # steep rows as distances
        misses += [np.where(stage.equality, np.abs(rows), rows)[~stage.soft], stage.lower - z, z - stage.upper]
        if stage.step is not None:
            misses.append(np.abs(stage.step(x, u).full().ravel() - states[k + 1]))
    return np.concatenate(misses).max() / max(1, np.abs(states).max(), np.abs(inputs).max())


def swing_up():
    """Too little torque to lift the pendulum at once, and a periodic cost."""
    x, u = signals(2, 1)
    model = cg.Model(x, u, ode=[x[1], 9.81 * ca.sin(x[0]) - 0.1 * x[1] + u], dt=0.05)
    height = 2 * (1 - ca.cos(x[0]))
    stage_cost = height + 0.1 * x[1] ** 2 + 0.01 * u**2
    return cg.MPC(model, 60, stage_cost, 10 * height + x[1] ** 2, [ca.fabs(u) <= 2.5]), ([-3.1, -1], [3.1, 1])


def van_der_pol():
    """A state bound that is active along an arc."""
    x, u = signals(2, 1)
    model = cg.Model(x, u, ode=[(1 - x[1] ** 2) * x[0] - x[1] + u, x[0]], dt=0.2)
    return cg.MPC(model, 50, ca.sumsqr(x) + u**2, 0, [ca.fabs(u) <= 1, x[0] >= -0.25]), ([0, -1], [0.5, 1])


def reactor():
    """Stiff, with substeps, in physical units and far from the origin."""
    x, u = signals(3, 2)
    concentration, temperature, level = ca.vertsplit(x)
    reaction, area = 7.2e10 * ca.exp(-8750 / temperature) * concentration, 0.15067
    ode = [
        0.1 * (1 - concentration) / (area * level) - reaction,
        0.1 * (350 - temperature) / (area * level) + 209.2 * reaction + 2.0993 * (u[0] - temperature),
        (0.1 - u[1]) / area,
    ]
    error = ca.sumsqr(x / [0.878, 324.5, 0.659] - 1)
    limits = [u >= [285, 0.085], u <= [315, 0.115], temperature <= 335, level >= 0.4]
    stage_cost = error + 0.01 * ca.sumsqr(u / [300, 0.1] - 1)
    controller = cg.MPC(cg.Model(x, u, ode=ode, dt=0.25, substeps=4), 20, stage_cost, 10 * error, limits)
    return controller, ([0.75, 315, 0.5], [0.9, 324, 0.8])


def landing():
    """A cone on the inputs alone, a cost that is nearly a norm, and a terminal point."""
    x, u = signals(6, 3)
    model = cg.Model(x, u, ode=[x[3:], u / 1000 - ca.DM([0, 0, 9.81])], dt=0.5)
    limits = [ca.norm_2(u) <= 2e4, u[2] >= 2e3, ca.fabs(u[:2]) <= 0.5 * u[2], x[2] >= 0]
    controller = cg.MPC(model, 30, cg.smooth_norm(u, 10) / 1e4 + 1e-5 * ca.sumsqr(x), 0, limits, [x == 0])
    return controller, ([-50, -50, 100, -5, -5, -30], [50, 50, 300, 5, 5, 0])


def least_fuel():
    """A linear programme: no curvature at all."""
    x, u = signals(2, 2)
    model = cg.Model(x, u, ode=[x[1], u[0] - u[1]], dt=0.1)
    return cg.MPC(model, 30, u[0] + u[1], 0, [u >= 0, u <= 2], [x == 0]), ([-1, -1], [1, 1])


def batch_yield():
    """An economic cost: linear, negative and only terminal."""
    x, u = signals(2, 1)
    model = cg.Model(x, u, ode=[-(u + u**2 / 2) * x[0], u * x[0]], dt=0.04)
    return cg.MPC(model, 25, 0, -x[1], [u >= 0, u <= 5]), ([0.5, 0], [1.5, 0])


def soft_spring():
    """Euler steps, with soft limits that some starts cannot meet."""
    x, u = signals(2, 1)
    model = cg.Model(x, u, ode=[x[1], u - x[0] ** 3], dt=0.1, integrator="euler")
    limits = [ca.fabs(u) <= 3, cg.soft(ca.fabs(x[1]) <= 0.4, 5), cg.soft(x[0] <= 0.9, 100)]
    return cg.MPC(model, 30, (x[0] - 1) ** 2 + 0.01 * u**2, 0, limits), ([-1.3, -1.3], [1.3, 1.3])


def parking():
    """No controllable linearisation at rest, a bilinear row on the inputs and a terminal ball."""
    x, u = signals(3, 2)
    model = cg.Model(x, u, ode=[u[0] * ca.cos(x[2]), u[0] * ca.sin(x[2]), u[1]], dt=0.2)
    limits = [ca.fabs(u) <= [1, 1.5], x[1] >= -2.2, ca.fabs(u[0] * u[1]) <= 0.8]
    controller = cg.MPC(model, 25, ca.sumsqr(x) + 0.1 * ca.sumsqr(u), 0, limits, [ca.sumsqr(x[:2]) <= 0.01])
    return controller, ([-2, -2, -2], [2, 2, 2])


def rosenbrock():
    """Discrete, with a saturating input and a curved valley for a cost."""
    x, u = signals(2, 2)
    model = cg.Model(x, u, next_state=x + 0.1 * ca.tanh(u))
    valley = 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
    return cg.MPC(model, 25, 0.01 * ca.sumsqr(u), valley, [ca.sumsqr(x) <= 2.5]), ([-1, -1], [1, 1])


def four_tanks():
    """Square roots, which are NaN just beyond a bound."""
    x, u = signals(4, 2)
    flow = 0.11 * ca.sqrt(x)
    ode = [flow[2:] - flow[:2] + ca.DM([0.08, 0.07]) * u, 0.04 * u[1] - flow[2], 0.035 * u[0] - flow[3]]
    stage_cost = ca.sumsqr(x[:2] - [14, 11]) + 0.01 * ca.sumsqr(u)
    limits = [u >= 0, u <= 10, x >= 0.2, x <= 20]
    return cg.MPC(cg.Model(x, u, ode=ode, dt=3), 30, stage_cost, 0, limits), ([1] * 4, [18] * 4)


def unit_thrust():
    """A nonlinear equality on the inputs, a power limit on states and inputs, and a cross term in the cost."""
    x, u = signals(4, 2)
    model = cg.Model(x, u, ode=[x[2:], u - ca.DM([0, 0.9]) - 0.3 * x[2:]], dt=0.2)
    stage_cost = ca.sumsqr(x) + 0.5 * ca.sumsqr(u - [0, 1]) + 0.2 * x[2] * u[0]
    limits = [ca.sumsqr(u) == 1, ca.dot(u, x[2:]) <= 0.3]
    return cg.MPC(model, 15, stage_cost, 3 * ca.sumsqr(x), limits), ([-1, -1, -0.2, -0.2], [1, 1, 0.2, 0.2])


def savings():
    """A logarithmic reward, which has no best input but for the dynamics."""
    x, u = signals(1, 1)
    model = cg.Model(x, u, next_state=1.03 * x - u)
    return cg.MPC(model, 20, -ca.log(u), 0, [u >= 1e-6, x >= 0]), ([1], [100])


def rewarded_effort():
    """Likewise, held back by a cost on the state."""
    x, u = signals(2, 2)
    model = cg.Model(x, u, next_state=x + 0.1 * u)
    stage_cost = ca.sumsqr(x) - 0.1 * ca.log(u[0]) + ca.exp(-u[1])
    return cg.MPC(model, 5, stage_cost, ca.sumsqr(x), [u >= 1e-6]), ([-1, -1], [1, 1])


def quartic():
    """No curvature at the cost's minimum, which a parameter places."""
    x, u = signals(2, 2)
    error = ca.sum1((x - cg.Parameter("goal", [1.0, 2.0])) ** 4)
    return cg.MPC(cg.Model(x, u, next_state=x + 0.1 * u), 8, error + ca.sum1((u - 1) ** 4), error), ([-1, -1], [1, 1])


ALL = [
    swing_up,
    van_der_pol,
    reactor,
    landing,
    least_fuel,
    batch_yield,
    soft_spring,
    parking,
    rosenbrock,
    four_tanks,
    unit_thrust,
    quartic,
    savings,
    rewarded_effort,
]
