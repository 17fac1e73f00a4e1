"""Angles and quaternions: the formulas against SciPy, and controllers that must not notice a wrap or a sign."""

import math
import warnings

import casadi as ca
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ctrlgen as cg
from ctrlgen.methods.mpc.gauss_newton import gauss_newton_hessian

angle, rate, torque = ca.SX.sym("angle"), ca.SX.sym("rate"), ca.SX.sym("torque")
q, body_rate, moment = ca.SX.sym("q", 4), ca.SX.sym("body_rate", 3), ca.SX.sym("moment", 3)
TURNTABLE = cg.Model([angle, rate], torque, ode=[rate, torque - 0.1 * ca.sin(angle)], dt=0.1, angles=[angle])
BODY = cg.Model([q, body_rate], moment, ode=[cg.quaternion_rate(q, body_rate), moment], dt=0.1, quaternions=[q])


def value(expression):
    return np.array(ca.evalf(expression)).ravel()


def quaternion(rotation):
    return np.roll(rotation.as_quat(), 1)


def turntable(error=None):
    cost = (cg.wrap(angle + 2.8) if error is None else error) ** 2 + 0.1 * rate**2
    return cg.MPC(TURNTABLE, 15, cost + 0.05 * torque**2, 5 * cost, [ca.fabs(torque) <= 2], iterations=1)


def body(error=None):
    cost = ca.sumsqr(cg.quaternion_error(q) if error is None else error) + 0.1 * ca.sumsqr(body_rate)
    return cg.MPC(BODY, 15, cost + 0.05 * ca.sumsqr(moment), 5 * cost, [ca.fabs(moment) <= 2], iterations=1)


def run(built, start, sense=lambda state, step: state, prepares=False):
    model = built.controller.model
    plant = ca.Function("plant", [model.state, model.input], [model.next_state])
    built.reset()
    states, inputs = [np.array(start)], []
    built.solve(sense(states[0], 0))
    for step in range(70):
        inputs.append(built.step(sense(states[-1], step)))
        assert built.status.ok
        states.append(np.array(plant(states[-1], inputs[-1])).ravel())
        if prepares:
            built.prepare()
    return np.array(states), np.array(inputs)


def test_quaternion_formulas_match_scipy():
    rng = np.random.default_rng(0)
    for size in (0, 1e-9, 0.12, 0.13, 1, 3.14):
        axis, vector = rng.standard_normal((2, 3))
        first = Rotation.from_rotvec(rng.standard_normal(3))
        change = Rotation.from_rotvec(size * axis / np.linalg.norm(axis))
        a, b = quaternion(first), quaternion(first * change)
        assert abs(value(cg.quaternion_product(a, quaternion(change))) @ b) == pytest.approx(1, abs=1e-14)
        assert value(cg.quaternion_rotate(a, vector)) == pytest.approx(first.apply(vector), abs=1e-14)
        for scale in (1, -1, 3):
            assert value(cg.quaternion_error(scale * b, a)) == pytest.approx(change.as_rotvec(), abs=1e-14)
        later = quaternion(first * Rotation.from_rotvec(1e-7 * vector))
        assert value(cg.quaternion_rate(a, vector)) == pytest.approx((later - a) / 1e-7, abs=1e-6)


def test_errors_have_their_curvature_at_zero():
    hessian = ca.hessian(ca.sumsqr(cg.quaternion_error(q)), q)[0]
    assert value(ca.substitute(hessian, q, ca.SX([1, 0, 0, 0]))) == pytest.approx(np.diag([0, 8, 8, 8]).ravel())
    assert value(gauss_newton_hessian(cg.wrap(angle - 3) ** 2, angle)) == [2]
    assert value(cg.wrap([7.0, -4.0])) == pytest.approx([7 - math.tau, math.tau - 4])


def test_steps_keep_quaternions_unit_and_angles_continuous():
    discrete = cg.Model([q, body_rate], moment, next_state=[q + BODY.ode[:4], moment], quaternions=q)
    point = ca.SX([0.5, 0.5, 0.5, 0.6, 3, -8, 5, 1, 1, 1])
    for model in (BODY, discrete):
        for step in (model.next_state, model.after(ca.SX(3), (1, 3))):
            assert np.linalg.norm(value(ca.substitute(step, model.signals, point))[:4]) == pytest.approx(1, abs=1e-15)
    assert value(ca.substitute(TURNTABLE.next_state, TURNTABLE.signals, ca.SX([3.1, 2, 0])))[0] > math.pi


@pytest.mark.parametrize("prepares", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-6), ("float32", 1e-3)])
def test_an_angle_goes_the_short_way_and_may_wrap(precision, tolerance, prepares):
    built = cg.build(turntable(), precision)
    states, inputs = run(built, [2.5, 0], prepares=prepares)
    assert states[-1, 0] == pytest.approx(math.tau - 2.8, abs=0.02)
    _, wrapped = run(built, [2.5, 0], lambda x, step: [math.remainder(x[0], math.tau), x[1]], prepares)
    assert wrapped == pytest.approx(inputs, abs=tolerance)


@pytest.mark.parametrize("prepares", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-6), ("float32", 1e-3)])
def test_a_quaternion_goes_the_short_way_and_may_flip(precision, tolerance, prepares):
    built = cg.build(body(), precision)
    start = [math.cos(2), 0.6 * math.sin(2), 0, 0.8 * math.sin(2), 0, 0.3, 0]  # 229 degrees
    states, inputs = run(built, start, prepares=prepares)
    assert states[:, 0].max() < 0 and states[-1, 0] == pytest.approx(-1, abs=1e-6)
    _, flipped = run(built, start, lambda x, step: np.r_[(-1) ** (step // 7) * x[:4], x[4:]], prepares)
    assert flipped == pytest.approx(inputs, abs=tolerance)


def test_a_cost_that_sees_turns_or_signs_draws_a_warning():
    with pytest.warns(cg.SpecWarning, match="stage_cost.*whole turn.*'angle'.*cg.wrap"):
        cg.build(turntable(angle - 1))
    with pytest.warns(cg.SpecWarning, match="stage_cost.*sign.*'q_0'.*cg.quaternion_error"):
        cg.build(body(q - ca.DM([1, 0, 0, 0])))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cg.build(turntable(ca.sin(angle / 2)))
        cg.build(body(q[1:]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"angles": [moment[0]]}, "angles holds 'moment_0'"),
        ({"angles": [0]}, "angles holds '0'"),
        ({"quaternions": [q[:3]]}, r"quaternions\[0\] has 3 entries, but needs 4"),
        ({"quaternions": [q], "angles": q[1]}, "holds 'q_1'.*each once"),
    ],
)
def test_bad_declarations_are_refused(given, message):
    with pytest.raises(cg.SpecError, match=message):
        cg.Model(BODY.state, moment, ode=BODY.ode, dt=0.1, **given)
