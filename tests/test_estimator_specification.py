"""What an estimator accepts, and what it refuses by name."""

import casadi as ca
import numpy as np
import pytest
from click.testing import CliRunner
from specimens import MODEL, angle, rate, torque

import ctrlgen as cg
from ctrlgen.cli import main

load, drift, pair = cg.Parameter("load", 0.0), cg.Parameter("drift", 0.0), cg.Parameter("pair", [0.0, 0.0])
ahead = cg.Parameter("ahead", 0.0, per_stage=True)
CART = cg.Model([angle, rate], torque, ode=[rate, torque + load], dt=0.05)
VALID = {"model": MODEL, "measurement": angle, "process_noise": 0.01, "measurement_noise": 0.01}


@pytest.mark.parametrize("kind", [cg.EKF, cg.KalmanFilter])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "pendulum"}, "must be a cg.Model"),
        ({"measurement": []}, "measurement is empty"),
        ({"measurement": {1: angle}}, "must be names"),
        ({"measurement": {"thrust": angle + torque}}, "'thrust' uses the input 'torque'"),
        ({"measurement": angle + ca.SX.sym("loose")}, "uses 'loose'"),
        ({"measurement": ca.norm_2(MODEL.state)}, "derivative where the estimator starts.*initial_state"),
        ({"measurement_noise": 0}, "measurement_noise is 0 for 'angle'"),
        ({"measurement_noise": [[0.01]]}, "may be a variance"),
        ({"measurement_noise": np.nan}, "measurement_noise"),
        ({"measurement_noise": angle}, "may use only numbers and parameters"),
        ({"process_noise": [0.1, -0.1]}, "process_noise is -0.1 for 'rate'"),
        ({"process_noise": [0.1] * 3}, "one for each of angle, rate"),
        ({"process_noise": np.inf}, "process_noise is inf"),
        ({"process_noise": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"process_noise": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"process_noise": np.eye(3)}, "must be 2x2"),
        ({"initial_state": [1, 2, 3]}, "initial_state has shape"),
        ({"initial_spread": -1}, "initial_spread is -1"),
        ({"gate": 0.1}, "gate is 0.1"),
        ({"max_outliers": -1}, "max_outliers"),
        ({"disturbance_noise": 1}, "no disturbances"),
        ({"disturbances": [rate]}, "'rate' is not a parameter"),
        ({"disturbances": [load]}, "'load' is in neither"),
        ({"disturbances": [ahead]}, "per_stage"),
        ({"disturbances": [pair[0]]}, "a part of 'pair'"),
        ({"model": CART, "measurement": rate}, "not detectable: an error in 'angle' never shows"),
        ({"model": CART, "measurement": angle + drift, "disturbances": [drift]}, "an error in 'angle', 'drift'"),
        ({"model": CART, "measurement": angle + drift, "disturbances": [load, drift]}, "2 disturbances.*at most 1"),
    ],
)
def test_one_bad_argument_is_named(kind, changes, message):
    with pytest.raises(cg.SpecError, match=message):
        kind(**VALID | changes)


def test_a_fixed_gain_needs_noise_on_every_lasting_mode_and_in_numbers():
    with pytest.raises(cg.SpecError, match="no noise drives it"):
        cg.DisturbanceObserver(CART, angle, [load], measurement_noise=0.01, disturbance_noise=0)
    with pytest.raises(cg.SpecError, match="noise that is a parameter"):
        cg.KalmanFilter(**VALID | {"measurement_noise": cg.Parameter("noise", 0.01)})


def test_a_model_that_is_unobservable_only_at_rest_suits_the_ekf():
    x, y, heading, speed, turn = (ca.SX.sym(name) for name in ("x", "y", "heading", "speed", "turn"))
    model = cg.Model(
        [x, y, heading], [speed, turn], ode=[speed * ca.cos(heading), speed * ca.sin(heading), turn], dt=0.1
    )
    cg.EKF(model, [x, y], 0.01, 0.1)
    cg.KalmanFilter(model, [x, y], 0.01, 0.1, input=[1, 0])
    with pytest.raises(cg.SpecError, match=r"where it is linearised.*'heading'"):
        cg.KalmanFilter(model, [x, y], 0.01, 0.1)
    with pytest.raises(cg.SpecError, match=r"'x', 'y' never shows.*dead_reckoned"):
        cg.EKF(model, heading, 0.01, 0.1)
    built = cg.build(cg.EKF(model, heading, 0.01, 0.1, dead_reckoned=[x, y]))
    built.set_applied([1, 0])
    assert [built.step([0]) for _ in range(11)][-1] == pytest.approx([1, 0, 0])


@pytest.mark.parametrize("period", [1e-5, 1e-2, 1])
@pytest.mark.parametrize("seed", range(5))
def test_detectability_does_not_rest_on_units_or_coordinates(seed, period):
    """The last of six modes is hidden. Only its stability decides."""
    random, x = np.random.default_rng(seed), ca.SX.sym("x", 6)
    change = 10.0 ** random.uniform(-4, 4, (6, 1)) * np.linalg.qr(random.normal(size=(6, 6)))[0]
    a, c, inverse = random.normal(size=(6, 6)), np.r_[random.normal(size=5), 0], np.linalg.inv(change)

    def estimator(growth):
        a[:, 5] = growth * np.eye(6)[5]
        model = cg.Model(x, torque, ode=ca.mtimes(change @ a @ inverse, x) + torque, dt=period)
        return cg.EKF(model, ca.dot(ca.DM(c @ inverse), x), 0.01, 0.01)

    estimator(-0.5)
    with pytest.raises(cg.SpecError, match="not detectable"):
        estimator(0.5)


def test_a_long_chain_at_a_high_rate_is_detectable():
    x = ca.SX.sym("x", 12)
    cg.EKF(cg.Model(x, torque, ode=[x[1:], torque], dt=1e-4), x[0], 0.01, 0.01)


def test_measurements_are_named():
    assert cg.EKF(MODEL, [rate, ca.sin(angle)], 1, 1).output_names == ("rate", "y_1")
    assert cg.EKF(MODEL, {"both": MODEL.state, "tilt": angle}, 1, 1).output_names == ("both_0", "both_1", "tilt")


def test_a_specification_file_may_hold_an_estimator_alone(tmp_path):
    (tmp_path / "speed.py").write_text(
        "import casadi as ca\nimport ctrlgen as cg\n"
        "x, v, push = ca.SX.sym('x'), ca.SX.sym('v'), ca.SX.sym('push')\n"
        "controller = cg.EKF(cg.Model([x, v], push, ode=[v, push], dt=0.1), x, 0.01, 0.1)\n"
    )
    result = CliRunner().invoke(main, ["generate", str(tmp_path / "speed.py"), "-o", str(tmp_path)])
    assert result.exit_code == 0, result.output
    header = (tmp_path / "speed.h").read_text()
    assert "speed_step(&estimator, measurement, estimate)" in header
    assert "speed_A_push" in header
    assert "HOLDS THE LAST INPUT" not in header


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 0.1}, "has dt=0.1, but the controller's has dt=0.05"),
        ({"input_delay": 0.1}, "a delay of 2 periods, but the controller's has 0"),
        ({"state": [rate, angle], "ode": [torque, rate]}, "same symbols, in the same order"),
    ],
)
def test_an_estimator_that_does_not_fit_the_controller_is_refused(changes, message):
    other = cg.Model(**{"state": [angle, rate], "input": torque, "ode": [rate, torque], "dt": 0.05} | changes)
    estimator = cg.EKF(other, angle, 0.01, 0.01)
    with pytest.raises(cg.SpecError, match=message):
        cg.MPC(CART, 5, angle**2 + torque**2, estimator=estimator)
