"""MPC on nonlinear problems against IPOPT, and the meaning of each of its arguments."""

import casadi as ca
import nonlinear_problems
import numpy as np
import pytest
from linear_problems import TOLERANCE
from nonlinear_problems import nearby_minimum, signals, violation
from scipy.integrate import solve_ivp

import ctrlgen as cg
from ctrlgen.validation.ipopt import solve_ipopt
from ctrlgen.validation.stages import plan_cost, unroll

both_precisions = pytest.mark.parametrize("precision", TOLERANCE)


def assert_local_minimum(built, start, parameters=None):
    """IPOPT, started at the plan, must stay at its cost."""
    plan, tolerance = built.solve(start), TOLERANCE[built.precision]
    assert plan.status.ok, f"from {start}: {plan.status}"
    stages = unroll(built.controller, parameters)
    assert plan.cost == pytest.approx(nearby_minimum(stages, start, plan), rel=tolerance), f"from {start}"
    assert plan.cost == pytest.approx(plan_cost(stages, plan.states, plan.inputs), rel=tolerance)
    assert violation(stages, start, plan) <= tolerance, f"from {start}"


@both_precisions
@pytest.mark.parametrize("problem", nonlinear_problems.ALL, ids=lambda problem: problem.__name__)
def test_a_cold_solve_ends_at_a_local_minimum(problem, precision):
    controller, (lower, upper) = problem()
    built = cg.build(controller, precision)
    for start in np.random.default_rng(0).uniform(lower, upper, (4, len(lower))):
        assert_local_minimum(built, start)


def pendulum(units=(1, 1, 1), cost_unit=1, **options):
    state, input = signals(2, 1)
    angle, rate, torque = ca.vertsplit(ca.vertcat(state, input) / units)
    model = cg.Model(state, input, ode=ca.vertcat(rate, 9.81 * ca.sin(angle) + torque) * units[:2], dt=0.05)
    costs = angle**2 + 0.1 * rate**2 + 0.01 * torque**2, 10 * angle**2 + rate**2
    limits = [ca.fabs(torque) <= 5, ca.fabs(rate) <= 0.5]
    return cg.MPC(model, 20, cost_unit * costs[0], cost_unit * costs[1], limits, **options)


@both_precisions
@pytest.mark.parametrize(("units", "cost_unit"), [((1e5, 1e-3, 1e-4), 1e-8), ((1e-3, 1e5, 1e3), 1e8)])
def test_units_do_not_change_the_answer(units, cost_unit, precision):
    built, tolerance = cg.build(pendulum(units, cost_unit), precision), TOLERANCE[precision]
    for angle in (0.45, -0.3, 0.01):
        expected, plan = solve_ipopt(pendulum(), [angle, 0]), built.solve([angle * units[0], 0])
        assert plan.status.ok
        assert plan.cost / cost_unit == pytest.approx(expected.cost, rel=tolerance)
        assert np.abs(plan.states[:, 1] / units[1]).max() <= 0.5 + tolerance


@both_precisions
def test_parameters_reach_every_formula(precision):
    x, u = signals(3, 2)
    mixing = cg.Parameter("mixing", [[1.0, 0.2], [0.0, 1.0], [0.5, -0.5]])
    wind, path = cg.Parameter("wind", 0.0, per_stage=True), cg.Parameter("path", np.zeros(3), per_stage=True)
    reach, radius = cg.Parameter("reach", [1.0, 1.0], per_stage=True), cg.Parameter("radius", 1.0, per_stage=True)
    price, floor = cg.Parameter("price", 1.0), cg.Parameter("floor", -1.0)
    model = cg.Model(x, u, ode=mixing @ u + wind - 0.3 * ca.sin(x), dt=0.2)
    limits = [ca.fabs(u) <= reach, ca.sumsqr(x) <= radius**2, cg.soft(x[0] <= 0.1, price)]
    error = ca.sumsqr(x - path)
    built = cg.build(cg.MPC(model, 11, error + 0.1 * ca.sumsqr(u), 4 * error, limits, [x[1] >= floor]), precision)
    for random in map(np.random.default_rng, range(4)):
        values = {
            "mixing": built.params.mixing + random.uniform(-0.2, 0.2, (3, 2)),
            "wind": random.uniform(-0.1, 0.1, 12),
            "path": random.uniform(-1, 2, (12, 3)),
            "reach": random.uniform(0.3, 1, (12, 2)),
            "radius": random.uniform(0.6, 0.9, 12),
            "price": random.uniform(0.1, 3),
            "floor": random.uniform(0, 0.3),
        }
        for name, value in values.items():
            built.params[name] = value
        assert_local_minimum(built, random.uniform(-0.2, 0.2, 3), values)


@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("rk4", 4)])
def test_integrators_converge_at_their_order(integrator, order):
    x, u = signals(2, 1)
    exact = solve_ivp(lambda t, y: [y[1], 0.5 - np.sin(y[0])], (0, 0.4), [1.0, 0.5], rtol=1e-13, atol=1e-13).y[:, -1]
    errors = []
    for substeps in (8, 16):
        model = cg.Model(x, u, ode=[x[1], u - ca.sin(x[0])], dt=0.4, integrator=integrator, substeps=substeps)
        plan = cg.build(cg.MPC(model, 1, (u - 0.5) ** 2)).solve([1.0, 0.5])
        errors.append(np.linalg.norm(plan.states[1] - exact))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize(
    ("guess", "sides"),
    [
        ([-0.8, 0], [-1, -1, -1, 1]),
        ([[0.8, 0], [-0.8, 0], [0.8, 0]], [1, -1, 1, 1]),
        (([[0, 0], [0, 0], [0, 0], [0, -0.8]], [[-0.8, 0], [0.8, 0], [0.8, 0]]), [-1, 1, 1, -1]),
        (([0, -0.8], [0.8, 0]), [1, 1, 1, -1]),
    ],
    ids=["one input", "an input a stage", "states and inputs a stage", "one state and input"],
)
def test_the_initial_guess_chooses_the_local_minimum(guess, sides):
    """Each of three inputs, and a last state that the second input sets, has a well on either side of zero."""
    x, u = signals(2, 2)
    model = cg.Model(x, u, next_state=u)
    costs = (u[0] ** 2 - 1) ** 2 + 1e-3 * u[1] ** 2, (x[1] ** 2 - 1) ** 2
    plan = cg.build(cg.MPC(model, 3, *costs, initial_guess=guess)).solve([0, 0.8])
    assert plan.status.ok
    assert [*plan.inputs[:, 0], plan.states[-1, 1]] == pytest.approx(sides, abs=1e-3)


def test_fixed_iterations_are_all_done_even_at_the_solution():
    built = cg.build(pendulum(iterations=3))
    for start in ([0.4, 0], [0.4, 0], [0, 0], [0, 0], [0, 0]):
        built.step(start)
        assert (built.status.name, built.status.iterations) == ("OK", 3)
    assert built.solve([0.45, 0]).cost == pytest.approx(solve_ipopt(pendulum(), [0.45, 0]).cost, rel=1e-6)


def test_the_cap_on_iterations_is_reported():
    built = cg.build(nonlinear_problems.swing_up()[0].replace(max_iterations=2))
    assert abs(built.step([3.0, 0.0])[0]) <= 2.5
    assert (built.status.name, built.status.iterations) == ("WORK_LIMIT", 2)


def test_reset_forgets_the_past():
    built = cg.build(pendulum(iterations=3))
    first = [built.step([angle, 0]) for angle in (0.4, 0.3, -0.2)]
    built.reset()
    assert np.isnan(built.plan.cost)
    assert np.array_equal([built.step([angle, 0]) for angle in (0.4, 0.3, -0.2)], first)


def trolley(**options):
    """Two motors share a supply: together they slow it by at most 0.1 m/s a step."""
    position, speed, motors = ca.SX.sym("position"), ca.SX.sym("speed"), ca.SX.sym("motors", 2)
    model = cg.Model([position, speed], motors, ode=[speed, ca.sum1(motors)], dt=0.1)
    limits = [ca.fabs(motors) <= 0.8, ca.fabs(ca.sum1(motors)) <= 1, speed <= 1]
    return cg.MPC(model, 20, (position - 50) ** 2 + 0.1 * ca.sumsqr(motors), 0, limits, **options)


@both_precisions
def test_an_infeasible_start_gets_the_least_violation(precision):
    plan = cg.build(trolley(), precision).solve([0, 1.55])
    assert plan.status.name == "INFEASIBLE"
    assert "'speed <= 1' is violated at stage 1." in plan.status.message
    assert plan.states[:, 1] == pytest.approx(np.maximum(1.55 - 0.1 * np.arange(21), 1), abs=TOLERANCE[precision])


@both_precisions
@pytest.mark.parametrize("iterations", [None, 1])
@pytest.mark.parametrize("excess_steps", [5, 40])
def test_an_infeasible_start_is_steered_back_within_the_inputs_limits(excess_steps, iterations, precision):
    built, state = cg.build(trolley(iterations=iterations), precision), np.array([0, 1.05 + 0.1 * excess_steps])
    for step in range(excess_steps + 5):
        push = built.step(state).astype(float).sum()
        assert built.status.name == ("INFEASIBLE" if step < excess_steps else "OK"), step
        assert abs(push) <= 1 + TOLERANCE[precision]
        state = state + np.array([0.1 * state[1] + 0.005 * push, 0.1 * push])
    assert state[1] == pytest.approx(1, abs=TOLERANCE[precision])


@both_precisions
def test_an_unreachable_terminal_point_is_named(precision):
    x, u = signals(1, 1)
    controller = cg.MPC(cg.Model(x, u, next_state=x + u), 5, u**2, 0, [ca.fabs(u) <= 1], [x == 0])
    plan = cg.build(controller, precision).solve([-8])
    assert plan.status.name == "INFEASIBLE"
    assert "'x == 0' is violated at stage 5." in plan.status.message
    assert plan.inputs == pytest.approx(np.ones((5, 1)), abs=TOLERANCE[precision])


@both_precisions
@pytest.mark.parametrize("iterations", [None, 1])
def test_a_curved_limit_on_the_inputs_holds_at_every_step(iterations, precision):
    x, u = signals(2, 2)
    model = cg.Model(x, u, next_state=x + 0.1 * u)
    limits = [ca.norm_2(u) <= 1, x[0] <= 2]
    built = cg.build(cg.MPC(model, 10, ca.sumsqr(x) + 0.01 * ca.sumsqr(u), 0, limits, iterations=iterations), precision)
    sizes = [np.linalg.norm(built.step(state)) for state in np.random.default_rng(0).uniform(-4, 4, (30, 2))]
    assert 0.99 <= max(sizes) <= 1 + TOLERANCE[precision]


@both_precisions
def test_a_limit_on_the_inputs_that_shrinks_holds_while_coasting(precision):
    x, u = signals(2, 2)
    limit, model = cg.Parameter("limit", 1.0), cg.Model(x, u, next_state=x + 0.1 * u)
    controller = cg.MPC(model, 10, ca.sumsqr(x) + 0.01 * ca.sumsqr(u), 0, [ca.norm_2(u) <= limit], iterations=1)
    built = cg.build(controller, precision)
    built.solve([3, 4])
    assert built.step([3, 4]) == pytest.approx([-0.6, -0.8], abs=1e-3)
    built.params.limit = 0.5
    sizes = [np.linalg.norm(built.step([np.nan, 0])) for _ in range(6)]
    assert built.status.name == "FALLBACK"
    assert max(sizes) <= 0.5 + TOLERANCE[precision]


@both_precisions
def test_an_equality_on_the_inputs_holds_after_one_iteration(precision):
    controller, (lower, upper) = nonlinear_problems.unit_thrust()
    built = cg.build(controller.replace(iterations=1), precision)
    sizes = [np.linalg.norm(built.step(state)) for state in np.random.default_rng(0).uniform(lower, upper, (20, 4))]
    assert sizes == pytest.approx([1] * 20, abs=TOLERANCE[precision])


def test_a_large_dense_model_compiles_and_solves():
    """Its products with [A B] are longer than one part of a kernel."""
    random, x, u = np.random.default_rng(0), ca.SX.sym("x", 40), ca.SX.sym("u", 10)
    step = (
        ca.mtimes(random.normal(size=(40, 40)) / 7, x) + 0.05 * ca.tanh(x) + ca.mtimes(random.normal(size=(40, 10)), u)
    )
    controller = cg.MPC(cg.Model(x, u, next_state=step), 4, ca.sumsqr(x) + ca.sumsqr(u), 0, [ca.fabs(u) <= 0.3])
    start = 3 * random.normal(size=40)
    assert cg.build(controller).solve(start).cost == pytest.approx(solve_ipopt(controller, start).cost, rel=1e-6)
