"""Simulation, validation and packages for a controller behind an estimator, and for an estimator alone."""

import csv
import json

import casadi as ca
import numpy as np
import pytest
from click.testing import CliRunner
from test_packages import STRICT, run, self_test, write
from test_validate import failed, plant  # noqa: F401 (a fixture)

import ctrlgen as cg
from ctrlgen.cli import main

angle, rate, torque = ca.SX.sym("angle"), ca.SX.sym("rate"), ca.SX.sym("torque")
load, bias = cg.Parameter("load", 0.0), cg.Parameter("bias", 0.0)
wind = cg.Parameter("wind", 0.0, per_stage=True)
SENSORS = {"angle": angle, "gyro": rate + bias}


def pendulum(push=0, **options):
    ode = [rate, torque + load + push - rate - ca.sin(angle)]
    return cg.Model([angle, rate], torque, ode=ode, dt=0.1, input_delay=0.2, **options)


def estimator(model, kind=cg.EKF, **options):
    return kind(model, SENSORS, 1e-3, [0.01, 0.02], disturbances=[load, bias], disturbance_noise=2e-3, **options)


MODEL, WINDY = pendulum(), pendulum(wind)
LAW = cg.Feedback(MODEL, law=-2 * angle - rate - load, constraints=[ca.fabs(torque) <= 2], estimator=estimator(MODEL))
MPC = cg.MPC(
    WINDY,
    8,
    angle**2 + 0.1 * rate**2 + 0.01 * WINDY.input_rate**2,
    constraints=[ca.fabs(torque) <= 2, ca.fabs(WINDY.input_rate) <= 3],
    estimator=estimator(WINDY),
    stage_periods=[1] * 5 + [2] * 3,
)
SCENARIO = cg.Scenario(
    [0.5, 0],
    100,
    noise=cg.Normal(0, [0.01, 0.02]),
    parameters={load: 0.4, bias: -0.1},
    sample_every={"angle": 3},
    missing=[0, ca.fabs(cg.time - 2) < 0.25],
    actuator=0.9 * torque,
    initial_input=0.1,
)
GUSTS = SCENARIO.replace(parameters={**SCENARIO.parameters, wind: 0.2 * ca.sin(2 * cg.time)})
SPINNING = SCENARIO.replace(actuator=3 + ca.sin(cg.time))
CASES = {
    "law": (LAW, SCENARIO),
    "fixed gain": (LAW.replace(estimator=estimator(MODEL, cg.KalmanFilter)), SCENARIO),
    "mpc": (MPC, GUSTS),
    "one iteration": (MPC.replace(iterations=1), GUSTS),
    "alone": (estimator(pendulum(angles=[angle]), input_noise=0.01).alone(), SPINNING),
}


def test_the_controller_gets_outputs_and_flags_but_no_estimated_parameter():
    result = cg.simulate(LAW, SCENARIO.replace(noise=[0.001, 0]))
    steps = np.arange(100)
    np.testing.assert_array_equal(result.missing, np.c_[steps % 3 != 0, np.abs(steps - 20) <= 2])
    expected = np.where(result.missing, np.nan, result.states[:-1] + np.array([0.001, -0.1]))
    np.testing.assert_allclose(result.measurements, expected)
    built = cg.build(LAW)
    built.set_applied([0.1])
    for step in steps:
        built.set_missing(result.missing[step])
        assert built.step(np.nan_to_num(expected[step])) == pytest.approx(result.inputs[step])
        assert built.estimate == pytest.approx(result.estimates[step])
        built.set_applied(0.9 * result.inputs[step])
    assert result.ok
    assert result.estimation.errors[-1] == pytest.approx(result.estimates[-1] - [*result.states[-2], 0.4, -0.1])
    assert np.abs(result.estimation.errors[-1]).max() < 0.005


def test_samples_drop_at_random():
    result = cg.simulate(LAW, SCENARIO.replace(steps=3000, sample_every=None, missing=cg.Uniform(-0.9, 0.1)))
    assert result.missing.mean(axis=0) == pytest.approx([0.1, 0.1], abs=0.02)


def test_an_estimator_alone_follows_a_spinning_plant():
    result = cg.simulate(CASES["alone"][0].estimator, SPINNING)
    assert result.ok
    assert result.states[-1, 0] > 20
    assert result.inputs[:, 0] == pytest.approx(3 + np.sin(result.times[:-1]))
    assert np.abs(result.estimation.errors[50:]).max() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sample_every": {"rate": 2}}, "are: angle, gyro"), ({"missing": [0, 0, 1]}, "one entry a measurement")],
)
def test_a_sensor_that_is_not_there_is_named(options, message):
    with pytest.raises(cg.SpecError, match=message):
        cg.simulate(LAW, SCENARIO.replace(**options))


@pytest.mark.parametrize("case", ["law", "alone"])
def test_estimates_reach_every_report(case, tmp_path):
    spec, log = tmp_path / "spec.py", tmp_path / "run.csv"
    spec.write_text(f"from {__name__} import CASES\ncontroller, scenario = CASES[{case!r}]\n")
    text = CliRunner().invoke(main, ["simulate", str(spec), "--csv", str(log), "--plot", str(tmp_path / "run.svg")])
    assert text.exit_code == 0, text.output
    assert "angle at 66% of steps" in text.stdout
    assert "load: error" in text.stdout
    assert "<!-- estimate -->" in (tmp_path / "run.svg").read_text()
    report = json.loads(CliRunner().invoke(main, ["simulate", str(spec), "--json"]).stdout)
    *_, last, final = csv.DictReader(log.read_text().splitlines())
    assert float(last["estimate.load"]) == report["estimates"]["load"]["final"] == pytest.approx(0.4, abs=0.05)
    assert (final["estimate.load"], final["parameter.load"]) == ("", "0.4")
    assert report["missing"] == {"angle": 66, "gyro": 5}
    assert "</i>estimate" in cg.validate(*CASES[case]).html()


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("has_scenario", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_validation_raises_no_false_alarm(case, has_scenario, precision):
    controller, scenario = CASES[case]
    validation = cg.validate(controller, scenario if has_scenario else None, precision=precision)
    assert validation.failures == []
    assert not {"kernels", "reference", "estimator", "bad values"} & set(validation.unchecked)


def test_steps_with_an_outlier_are_left_out():
    validation = cg.validate(LAW, SCENARIO.replace(noise=[0, 5 * (cg.time == 4)]))
    assert "Over 99 of 100 steps" in validation["estimator"].findings[0]


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_an_attitude_filter_raises_no_false_alarm(precision):
    q, gyro = ca.SX.sym("q", 4), ca.SX.sym("gyro", 3)
    model = cg.Model(q, gyro, ode=cg.quaternion_rate(q, gyro), dt=0.02, quaternions=[q])
    directions = [cg.quaternion_rotate(cg.quaternion_conjugate(q), axis) for axis in ([0, 0, 1], [1, 0, 0])]
    scenario = cg.Scenario([-0.96, 0.28, 0, 0], 200, noise=cg.Normal(0, 0.02), actuator=[1, ca.sin(cg.time), 2])
    validation = cg.validate(cg.EKF(model, directions, 0, 0.02, input_noise=0.1), scenario, precision=precision)
    assert validation.failures == []
    assert validation["estimator"].outcome == "passed"
    assert np.abs(validation.run.estimation.errors[-1]).max() < 0.02


@pytest.mark.parametrize(
    ("case", "pattern", "replacement", "check"),
    [
        ("law", r"m->history\[0\] : NULL", "m->history[1] : NULL", "estimator"),
        ("law", r"entry - pull \* gain\[i\]", "entry - 0.99f * pull * gain[i]", "estimator"),
        ("fixed gain", r"\+= filter_gain", "+= 0.95f * filter_gain", "estimator"),
        ("alone", r"note_applied\(&controller->memory, input\);", "(void)controller;", "estimator"),
        ("law", r"ZERO\(m->is_missing, sizeof m->is_missing\);", "", "bad values"),
        ("law", r"!m->is_missing\[i\] && ", "", "bad values"),
        ("mpc", r"COPY\(&m->parameters\[FIRST_ESTIMATED\][^;]*;", "", "reference"),
    ],
)
def test_a_planted_fault_is_named(plant, case, pattern, replacement, check):  # noqa: F811
    plant(pattern, replacement)
    assert check in failed(cg.validate(*CASES[case], precision="float32"))


@pytest.mark.parametrize("case", ["mpc", "alone"])
def test_validation_on_the_emulator(case):
    pytest.importorskip("unicorn", reason="needs the firmware extra")
    controller, scenario = CASES["one iteration" if case == "mpc" else case]
    validation = cg.validate(controller, scenario.replace(steps=30), cg.Budget(ram=10_000))
    assert (validation.failures, validation.unchecked) == ([], [])
    used = validation.resources
    assert used.instructions_worst <= (used.instructions_at_caps or used.instructions_worst)


@pytest.mark.parametrize("case", ["law", "mpc", "alone"])
def test_the_example_and_the_self_test_run(case, tmp_path):
    write(CASES[case], tmp_path / "package", "cmake", self_test=True)
    sources = ["src/law.c", "src/law_selftest.c", "example/main.c"]
    run("gcc", "-std=c99", *STRICT, "-Iinclude", *sources, "-o", "main", cwd=tmp_path / "package")
    assert run(tmp_path / "package/main") == "law: stopped at status 0\n"

    write(CASES[case], tmp_path, self_test=True, target="generic")
    assert self_test(tmp_path, "gcc", "-O2", "-ffast-math") == (1, -1, -1)
    source = tmp_path / "law.c"
    source.write_text(source.read_text().replace("!m->is_missing[i] && ", ""))
    assert self_test(tmp_path) == (0, 1, -1)
