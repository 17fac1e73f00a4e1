"""Scenarios, their schedules and requirements, and the closed loop that runs them."""

import dataclasses

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg

x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
gain, offset = cg.Parameter("gain", 0.3), cg.Parameter("offset", [0.0, 0.0])
A, B = np.array([[0.9, 0.3], [0.0, 0.8]]), np.array([0.0, 1.0])
MODEL = cg.Model(x, u, next_state=ca.DM(A) @ x + ca.DM(B) * u, dt=0.3)
LAW = cg.Feedback(MODEL, law=-gain * ca.sum1(x - offset), constraints=[ca.fabs(u) <= 2])

position, push = ca.SX.sym("position"), ca.SX.sym("push")
reference = cg.Parameter("reference", 0.0, per_stage=True)
INTEGRATOR = cg.Model(position, push, next_state=position + push)
TRACKER = cg.MPC(
    INTEGRATOR,
    horizon=3,
    stage_cost=(position - reference) ** 2 + 1e-6 * push**2,
    terminal_cost=(position - reference) ** 2,
    constraints=[ca.fabs(push) <= 2, position <= 10],
)

TOLERANCE = {"float64": 1e-12, "float32": 1e-5}
both_precisions = pytest.mark.parametrize("precision", TOLERANCE)


def run_law(steps=20, precision=None, initial_state=(1.0, 0.0), **options):
    return cg.simulate(LAW, cg.Scenario(initial_state, steps, **options), precision)


@both_precisions
def test_the_loop_matches_numpy(precision):
    steps = 1300  # longer than the blocks in which tables are read and evaluated
    random = np.random.default_rng(0)
    noise, gains = random.normal(0, 0.1, (steps, 2)), random.uniform(0.1, 0.3, steps)
    z, v, efficiency = ca.SX.sym("z", 2), ca.SX.sym("v"), cg.Parameter("efficiency", 1.0)
    run = run_law(
        steps,
        precision,
        plant=cg.Model(z, v, next_state=ca.DM(A) @ z + efficiency * ca.DM(B) * v, dt=0.3),
        noise=noise,
        disturbance=[0.1 * ca.sin(cg.time), -0.05 * z[0] + 0.01 * u],
        parameters={gain: gains, "efficiency": 0.7, "offset": ca.vertcat(ca.cos(cg.time), 0.1 * x[1])},
        requirements=[z[0] + gain <= 100],
    )
    states = [np.array([1.0, 0.0])]
    for step in range(steps):
        state, time = states[-1], 0.3 * step
        applied = np.clip(-gains[step] * np.sum(state + noise[step] - [np.cos(time), 0.1 * state[1]]), -2, 2)
        states.append(A @ state + 0.7 * B * applied + [0.1 * np.sin(time), -0.05 * state[0] + 0.01 * applied])
    np.testing.assert_allclose(run.states, states, atol=TOLERANCE[precision])
    np.testing.assert_array_equal(run.measurements, run.states[:-1] + noise)
    np.testing.assert_array_equal(run.parameters["offset"][:, 1], 0.1 * run.states[:, 1])
    assert run.requirements[0].margin == pytest.approx(100 - np.max(run.states[:, 0] + np.r_[gains, gains[-1]]))
    assert run.ok
    assert run.cost is None


def test_random_streams_are_seeded_and_independent():
    def draws(steps=2000, **options):
        run = run_law(steps, **{"noise": cg.Normal([1, -1], 0.5)} | options)
        added = run.states[1:] - run.states[:-1] @ A.T - run.inputs * B
        return run.measurements - run.states[:-1], added

    noise, _ = draws()
    same_noise, disturbance = draws(disturbance=cg.Normal(0, 1), parameters={gain: cg.Uniform(0.1, 0.2)})
    np.testing.assert_allclose(same_noise, noise, atol=1e-12)
    np.testing.assert_array_equal(draws(steps=10)[0], noise[:10])
    np.testing.assert_allclose([noise.mean(axis=0), noise.std(axis=0)], [[1, -1], [0.5, 0.5]], atol=0.05)
    assert abs(np.corrcoef(noise[:, 0], disturbance[:, 0])[0, 1]) < 0.1
    assert not np.allclose(draws(seed=1)[0], noise)
    uniform, _ = draws(noise=cg.Uniform([-1, 2], 3))
    np.testing.assert_allclose([uniform.min(axis=0), uniform.max(axis=0)], [[-1, 2], [3, 3]], atol=0.02)


def test_a_matrix_parameter_keeps_its_layout():
    matrix = cg.Parameter("matrix", np.zeros((2, 2)))
    controller = cg.Feedback(MODEL, law=matrix[0, 1] + 0.1 * matrix[1, 0])
    values = np.array([[0.0, 1.0], [2.0, 0.0]])
    for schedule in (values, np.array([values] * 3), ca.DM(values) * (cg.time >= 0)):
        run = cg.simulate(controller, cg.Scenario([0, 0], 3, parameters=[(matrix, schedule)]))
        np.testing.assert_allclose(run.inputs, 1.2)


@both_precisions
@pytest.mark.parametrize("schedule", [np.minimum(np.arange(8.0), 5), ca.fmin(cg.time, 5)], ids=["table", "formula"])
def test_a_preview_is_tracked_with_no_lag(schedule, precision):
    run = cg.simulate(TRACKER, cg.Scenario([0], 8, parameters={reference: schedule}), precision)
    np.testing.assert_allclose(run.states[:, 0], np.minimum(np.arange(9), 5), atol=1e-3)
    errors = run.states[:-1, 0] - np.minimum(np.arange(8), 5)
    assert run.cost == pytest.approx(np.sum(errors**2 + 1e-6 * run.inputs[:, 0] ** 2))


def test_infeasible_steps_are_counted_but_do_not_fail_the_run():
    run = cg.simulate(TRACKER, cg.Scenario([15], 10))
    assert run.ok
    assert run.status_counts[cg.StatusCode.INFEASIBLE] == 2
    assert "position <= 10" in run.first_messages[cg.StatusCode.INFEASIBLE][1]
    assert dataclasses.astuple(run.violation) == ("position <= 10", pytest.approx(3), 1)


def test_a_built_controller_keeps_its_parameters():
    built = cg.build(LAW)
    built.params.gain = 0.1
    scenario = cg.Scenario([1, 0], 5, parameters={"offset": [0.5, 0]}, requirements=[gain <= 0.1])
    first, second = cg.simulate(built, scenario), cg.simulate(built, scenario)
    assert first.ok
    assert first.inputs[0, 0] == pytest.approx(-0.05)
    np.testing.assert_array_equal(first.states, second.states)
    assert (built.params.gain, built.params.offset.tolist()) == (0.1, [0, 0])
    with pytest.raises(cg.SpecError, match="built in float64"):
        cg.simulate(built, scenario, "float32")


# With no gain, x[0] is 0.9**step and x[1] is 0. There are ten steps of 0.3 s.
@pytest.mark.parametrize(
    ("requirement", "passed", "margin", "time"),
    [
        (x[0] <= 1, True, 0, 0),
        (x[0] < 1, False, 0, 0),
        (cg.always(x <= ca.DM([0.5, 1])), False, -0.5, 0),
        (cg.always(x[0] >= 0.3), True, 0.9**10 - 0.3, 3),
        (cg.finally_(x[0] <= 0.4), True, 0.4 - 0.9**10, 3),
        (cg.finally_(u + cg.time <= 3), True, 0.3, 2.7),
        (cg.after(0.9, x[0] <= 0.75), True, 0.75 - 0.9**3, 0.9),
        (cg.after(3.1, x[0] <= 5), False, np.nan, np.nan),
        (ca.logic_or(cg.time < 0.2, x[0] <= 0.95), True, 0.05, 0.3),
        (ca.logic_and(x[0] <= 2, ca.sqrt(x[0] - 0.85) <= 5), False, np.nan, 0.6),
        (ca.logic_not(ca.log(x[0] - 0.85) >= 5), False, np.nan, 0.6),
    ],
)
def test_requirements_report_their_worst_margin(requirement, passed, margin, time):
    run = run_law(10, parameters={gain: 0}, requirements=[requirement])
    (verdict,) = run.requirements
    assert run.ok is verdict.passed is passed
    np.testing.assert_allclose([verdict.margin, verdict.time], [margin, time], atol=1e-12)


@both_precisions
def test_a_diverging_plant_ends_the_run(precision):
    run = run_law(10_000, precision, disturbance=x**2, requirements=[x[0] >= 0, cg.finally_(x[0] >= 0)])
    assert run.steps < 20
    assert len(run.states) == len(run.times) == run.steps + 1
    assert "diverged" in run.failures[0]
    assert not any(verdict.passed for verdict in run.requirements)


@both_precisions
def test_one_bad_measurement_fails_the_run(precision):
    run = run_law(precision=precision, noise=[ca.if_else(cg.time == 0.9, 1e300, 0), 0])
    assert np.flatnonzero(run.statuses).tolist() == [3]
    assert not run.ok
    assert "'x_0'" in run.failures[0]


def test_a_scenario_is_frozen():
    start = np.zeros(2)
    scenario = cg.Scenario(start, 5, noise=start)
    start[0] = 1
    assert not scenario.initial_state.any() and not scenario.noise.any()
    with pytest.raises(dataclasses.FrozenInstanceError):
        scenario.steps = 6
    with pytest.raises(ValueError, match="read-only"):
        scenario.initial_state[0] = 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "at least 1"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 10**9}, "limit of 10,000,000"),
        ({"seed": -1}, "seed"),
        ({"initial_state": [1, 2, 3]}, r"needs \(2,\), one entry a state: x_0, x_1"),
        ({"initial_state": [[1, 2], [3, 4]]}, r"shape \(2, 2\)"),
        ({"initial_state": [np.nan, 0]}, "finite"),
        ({"noise": lambda time: 0}, "Python function"),
        ({"noise": np.zeros(20)}, r"\(20, 2\) for one row a step"),
        ({"noise": np.zeros((19, 2))}, "one row a step"),
        ({"noise": np.zeros((2, 20))}, "Transpose"),
        ({"noise": cg.Normal(0, [1, 2, 3])}, r"needs \(2,\)"),
        ({"noise": [u, 0]}, "uses 'u'"),
        ({"disturbance": ca.sin(cg.time)}, r"needs \(2,\)"),
        ({"parameters": {"gian": 1}}, "They use: gain, offset"),
        ({"parameters": {"gain": [1, 2]}}, "one number"),
        ({"parameters": {"gain": 1 / cg.time}}, "at time 0"),
        ({"parameters": {"gain": offset[0]}}, "uses the parameter 'offset'"),
        ({"parameters": {offset[0]: 1}}, "whole cg.Parameter"),
        ({"parameters": {gain: 1, "gain": 2}}, "twice"),
        ({"parameters": [1, 2]}, "must map"),
        ({"plant": MODEL.next_state}, "must be a cg.Model"),
        ({"plant": cg.Model(x, u, next_state=x, dt=0.1)}, "same period"),
        ({"plant": cg.Model(x, ca.SX.sym("v", 2), next_state=x, dt=0.3)}, "sizes 2 and 2"),
        ({"plant": cg.Model([x[1], x[0]], u, next_state=x, dt=0.3)}, "same order"),
        ({"requirements": [x[0] + 1]}, "not a comparison"),
        ({"requirements": [position <= 1]}, "uses 'position'"),
    ],
)
def test_a_wrong_scenario_is_refused(options, message):
    with pytest.raises(cg.SpecError, match=message):
        run_law(**options)


def test_wrong_parts_are_refused():
    with pytest.raises(cg.SpecError, match="Swap"):
        cg.Uniform(1, 0)
    with pytest.raises(cg.SpecError, match="negative"):
        cg.Normal(0, -1)
    with pytest.raises(cg.SpecError, match="number first"):
        cg.after(x <= 1, 2)
    with pytest.raises(cg.SpecError, match="future states"):
        cg.simulate(TRACKER, cg.Scenario([0], 5, parameters={reference: position}))
