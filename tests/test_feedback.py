"""Feedback laws in closed loop, against answers computed without ctrlgen."""

from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification

PROBLEMS = Path(__file__).parents[1] / "problems"
TOLERANCE = {"float64": 1e-9, "float32": 5e-3}
both_precisions = pytest.mark.parametrize("precision", TOLERANCE)


def numpy_pid(angles, setpoints, kp=15.0, ki=80.0, kd=0.8, dt=0.005):
    integral = filtered = 0.0
    for angle, setpoint in zip(angles, setpoints, strict=False):
        slope = (angle - filtered) / (0.01 + dt)
        demand = kp * (setpoint - angle) + integral - kd * slope
        voltage = np.clip(demand, -12, 12)
        integral += dt * (ki * (setpoint - angle) + (voltage - demand) / 0.05)
        filtered += dt * slope
        yield voltage


@both_precisions
@pytest.mark.parametrize("name", ["motor_pid", "cartpole_lqr", "pendulum_swing_up", "pendulum"])
def test_examples_meet_their_requirements(name, precision):
    example = load_specification(PROBLEMS / f"{name}.py")
    run = cg.simulate(example.controller, example.scenario, precision)
    assert run.requirements
    assert run.failures == []
    assert not run.statuses.any()


@both_precisions
@pytest.mark.parametrize("gains", [{}, {"kp": 8.0, "ki": 20.0, "kd": 0.5}])
def test_pid_matches_numpy(gains, precision):
    motor = load_specification(PROBLEMS / "motor_pid.py")
    scenario = motor.scenario.replace(parameters={**motor.scenario.parameters, **gains})
    run = cg.simulate(motor.controller, scenario, precision)
    expected = list(numpy_pid(run.measurements[:, 0], np.where(np.arange(900) < 300, 20, 5), **gains))
    np.testing.assert_allclose(run.inputs[:, 0], expected, atol=TOLERANCE[precision])


def test_anti_windup_cuts_the_overshoot():
    motor = load_specification(PROBLEMS / "motor_pid.py")
    controller, (integral, filtered) = motor.controller, motor.controller.memory
    unaware = cg.Memory(integral.symbol, ca.substitute(integral.update, controller.model.input, controller.law))
    with_it = cg.simulate(controller, motor.scenario)
    without = cg.simulate(controller.replace(memory=[unaware, filtered]), motor.scenario)
    assert with_it.states[:, 0].max() - 20 < 0.2
    assert without.states[:, 0].max() - 20 > 5
    assert not without.ok


@both_precisions
def test_lqr_achieves_the_riccati_cost(precision):
    random = np.random.default_rng(3)
    a, b, start = 1.1 * np.eye(3) + 0.2 * random.normal(size=(3, 3)), random.normal(size=(3, 2)), random.normal(size=3)
    q, r = np.diag([1.0, 2.0, 3.0]), np.diag([0.5, 0.1])
    x, u = ca.SX.sym("x", 3), ca.SX.sym("u", 2)
    model = cg.Model(x, u, next_state=ca.DM(a) @ x + ca.DM(b) @ u)
    regulator = cg.lqr(model, ca.bilin(ca.DM(q), x) + ca.bilin(ca.DM(r), u))
    run = cg.simulate(cg.Feedback(model, law=regulator.law), cg.Scenario(start, steps=1000), precision)

    riccati = solve_discrete_are(a, b, q, r)
    cost = np.sum(run.states[:-1] @ q * run.states[:-1]) + np.sum(run.inputs @ r * run.inputs)
    np.testing.assert_allclose(regulator.riccati, riccati, rtol=1e-9)
    assert cost == pytest.approx(start @ riccati @ start, rel=1e-8)


def test_lqr_refuses_a_point_where_the_model_moves():
    model = load_specification(PROBLEMS / "pendulum.py").controller.model
    with pytest.raises(cg.SpecError, match="no equilibrium"):
        cg.lqr(model, ca.sumsqr(model.signals), state=[0.5, 0])


def test_the_swing_up_needs_more_than_one_swing():
    pendulum = load_specification(PROBLEMS / "pendulum_swing_up.py")
    run = cg.simulate(pendulum.controller, pendulum.scenario)
    angle, rate = run.states.T
    climbing = slice(1, np.argmax(np.cos(angle) > 0.95))
    assert np.abs(run.inputs).max() == 3
    assert np.count_nonzero(np.diff(np.sign(rate[climbing]))) >= 2
    assert rate[-1] ** 2 / 2 + 9.81 * (np.cos(angle[-1]) - 1) == pytest.approx(0, abs=1e-6)


@both_precisions
def test_a_bad_sample_leaves_the_memory_alone(precision):
    built = cg.build(load_specification(PROBLEMS / "motor_pid.py").controller, precision)
    clean = [built.step([angle, 0])[0] for angle in (0.01, 0.02)]
    built.reset()
    first, held = built.step([0.01, 0])[0], built.step([np.nan, 0])[0]
    assert built.status == cg.StatusCode.BAD_INPUT
    assert [first, held, built.step([0.02, 0])[0]] == [clean[0], clean[0], clean[1]]
