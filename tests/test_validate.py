"""`validate` passes what is right, and names each fault that is planted."""

import dataclasses
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from click.testing import CliRunner

import ctrlgen as cg
from ctrlgen import pipeline
from ctrlgen.cli import main
from ctrlgen.specification.loading import load_specification
from ctrlgen.validation.obstacles import planes
from ctrlgen.validation.recording import record_run

PROBLEMS = Path(__file__).parents[1] / "problems"
x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
gain = cg.Parameter("gain", 2.0)
MODEL = cg.Model(x, u, ode=ca.vertcat(x[1], 0.7 * ca.sin(x[0]) + u), dt=0.1)
LAW = cg.Feedback(MODEL, law=-1.75 * x[0] - gain * x[1], constraints=[ca.fabs(u) <= 1])
MPC = cg.MPC(MODEL, 8, ca.sumsqr(x) + 0.1 * u**2, 5 * ca.sumsqr(x), constraints=[ca.fabs(u) <= 1])
SCENARIO = cg.Scenario([1, 0], steps=60, requirements=[cg.finally_(ca.fabs(x) <= 0.1)])


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Gives a function that rewrites the generated C, in a cache that no other test shares."""
    monkeypatch.setenv("CTRLGEN_CACHE", str(tmp_path))
    render = pipeline.render_library

    def plant(pattern, replacement):
        def spoiled(*arguments):
            files = render(*arguments)
            files["controller.c"], count = re.subn(pattern, replacement, files["controller.c"], flags=re.DOTALL)
            assert count
            return files

        monkeypatch.setattr(pipeline, "render_library", spoiled)

    return plant


@pytest.fixture
def emulator():
    for package in ("unicorn", "elftools", "ziglang"):
        pytest.importorskip(package, reason="needs the firmware extra")


def failed(validation):
    return {check.name: " ".join(check.findings) for check in validation.checks if check.outcome == "failed"}


@pytest.mark.parametrize(
    ("name", "precision"),
    [("motor_pid", "float32"), ("cartpole_lqr", "float64"), ("pendulum_swing_up", "float32"), ("unicycle", "float32")],
)
def test_examples_raise_no_false_alarm(name, precision):
    spec = load_specification(PROBLEMS / f"{name}.py")
    validation = cg.validate(spec.controller, spec.scenario, precision=precision)
    assert validation.ok, validation.failures
    assert not {"kernels", "reference", "scenario", "bad values"} & set(validation.unchecked)


def test_previews_reach_every_solver():
    goal = cg.Parameter("goal", 0.0, per_stage=True)
    controller = MPC.replace(stage_cost=(x[0] - goal) ** 2 + 0.01 * u**2, terminal_cost=0, iterations=1)
    scenario = cg.Scenario([0, 0], steps=30, parameters={goal: 0.3 * ca.sin(2 * cg.time)})
    validation = cg.validate(controller, scenario, target="generic")
    assert validation.ok, validation.failures
    assert validation["reference"].outcome == validation["precision"].outcome == "passed"


@pytest.mark.parametrize("wrong", ["1.752f", "(-1.75f)"])
def test_a_wrong_constant_in_a_kernel_is_named(plant, wrong):
    plant(r"1\.75f", wrong)
    assert "Kernel 'evaluate_law'" in failed(cg.validate(LAW, precision="float32"))["kernels"]


def test_a_kernel_that_omits_a_write_is_named(plant):
    plant(r"upper\[0\] = [^;]*;", "(void)upper;")
    assert "Kernel 'input_limits' writes nan to upper[0]" in failed(cg.validate(LAW))["kernels"]


def test_a_wrong_model_is_named_by_the_kernels_and_by_ipopt(plant):
    plant(r"\b0\.7\b", "0.6")
    faults = failed(cg.validate(MPC, SCENARIO))
    assert "but CasADi gives" in faults["kernels"]
    assert "is not IPOPT's" in faults["reference"]


def test_cancellation_in_a_kernel_is_no_fault():
    controller = LAW.replace(law=(ca.cos(x[0] / 100) - 1) * 1e4 + ca.sign(x[1]) + ca.log(1 + ca.exp(-900 * x[1])))
    assert cg.validate(controller, precision="float32")["kernels"].outcome == "passed"


def test_a_float32_hostile_model_is_named():
    altitude, thrust, trim = ca.SX.sym("altitude"), ca.SX.sym("thrust"), ca.SX.sym("trim")
    model = cg.Model([altitude, x[0]], [trim, thrust], ode=[thrust, trim], dt=0.1)
    controller = cg.Feedback(model, law=[-x[0], 6.4e6 - altitude])
    scenario = cg.Scenario([6.4e6 + 2, 1], steps=50)
    faults = failed(cg.validate(controller, scenario, precision="float32"))
    assert list(faults) == ["precision"]
    assert "'thrust'" in faults["precision"]
    assert "measurement 'altitude'" in faults["precision"]
    assert cg.validate(controller, scenario).ok


def test_a_missing_guard_is_named(plant):
    plant(r"= bad_measurement\(m, measurement\)", "= -1")
    assert "nan in measurement 'x_0'" in failed(cg.validate(LAW, SCENARIO))["bad values"]


def test_a_law_that_a_spike_ruins_is_named():
    peak = ca.SX.sym("peak")
    controller = LAW.replace(law=LAW.law + 1e-6 * ca.exp(peak), memory=[cg.Memory(peak, ca.fmax(peak, x[1]))])
    assert "No recovery after a spike of 1e+12 in measurement 'x_1'" in failed(cg.validate(controller))["bad values"]
    assert cg.validate(controller.replace(plausible=[ca.fabs(x) <= 10])).ok


def test_a_forbidden_symbol_is_named(plant, emulator):
    plant(r"\Z", "void *malloc(size_t);\nvoid *leak(void) { return malloc(1); }\n")
    assert "'malloc'" in failed(cg.validate(LAW))["symbols"]


def test_a_failed_requirement_is_named():
    faults = failed(cg.validate(LAW, SCENARIO.replace(requirements=[x[0] >= 0.5])))
    assert list(faults) == ["scenario"]
    assert "0.5 <= x_0" in faults["scenario"]


def test_a_diverged_run_is_reported():
    validation = cg.validate(LAW, SCENARIO.replace(disturbance=x**2), precision="float32")
    assert "diverged" in failed(validation)["scenario"]
    json.dumps(validation.report(), allow_nan=False)
    assert "diverged" in validation.html()


def test_what_cannot_be_checked_never_passes():
    @dataclasses.dataclass(frozen=True, eq=False)
    class Novel(cg.Feedback):
        pass

    validation = cg.validate(Novel(MODEL, law=LAW.law), budget=cg.Budget(flash=1), target="host")
    assert validation.ok
    assert {"reference", "precision", "scenario", "flash budget"} <= set(validation.unchecked)
    assert validation["kernels"].outcome == validation["bad values"].outcome == "passed"
    assert validation.resources.flash is None


def test_steps_that_a_cap_stops_prove_nothing_about_precision():
    validation = cg.validate(
        MPC.replace(max_iterations=1), SCENARIO.replace(steps=10, requirements=()), target="generic"
    )
    assert validation.ok, validation.failures
    assert "precision" in validation.unchecked


def test_budgets_are_judged_on_the_emulator(emulator):
    budget = cg.Budget(flash=64 * 1024, ram=100, stack=4096, instructions=1000)
    validation = cg.validate(MPC.replace(iterations=1), SCENARIO, budget)
    assert (validation.target, validation.precision, validation.unchecked) == ("cortex-m4f", "float32", [])
    assert list(failed(validation)) == ["ram budget", "instructions budget"]
    used = validation.resources
    assert 0 < used.stack_measured <= used.stack_bound
    assert used.instructions_median <= used.instructions_worst <= used.instructions_at_caps
    assert used.instructions_prepared_median < used.instructions_median < used.instructions_start_up
    assert 0 < used.active_share < 1


def test_a_blown_budget_exits_with_1(emulator, tmp_path):
    spec, page = tmp_path / "pid.py", tmp_path / "out" / "page.html"
    spec.write_text((PROBLEMS / "motor_pid.py").read_text() + "budget = cg.Budget(flash=100, ram=4096)\n")
    result = CliRunner().invoke(main, ["validate", str(spec), "--html", str(page)])
    assert result.exit_code == 1
    assert re.search(r"flash budget +FAIL .* over the budget of 100", result.stdout)
    assert "not cycles" in result.stdout
    result = CliRunner().invoke(main, ["validate", str(spec), "--html", str(page), "--json", "--target", "host"])
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (result.exit_code, report["files"]) == (0, [str(page)])
    assert "flash budget" in report["unchecked"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"flash": 0}, "at least 1"), ({"ram": "24k"}, "whole"), ({"stack": 1.5}, "whole"), ({"target": "avr"}, "m4f")],
)
def test_a_bad_budget_is_refused(arguments, words):
    with pytest.raises(cg.SpecError, match=words):
        cg.Budget(**arguments)


def test_the_page_is_self_contained_and_names_stay_text():
    name = '<script src="//x">&amp;$\\x^$'
    state = ca.SX.sym(name)
    controller = cg.Feedback(cg.Model(state, u, ode=u, dt=0.1), law=-state)
    page = cg.validate(controller, cg.Scenario([1], steps=5, requirements=[state <= 0]), name=name).html()
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page)
    assert name in texts
    assert not {"script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 2
    assert all(source.startswith("data:") for source in sources)


def test_an_obstacle_is_sliced_at_its_closest_approach():
    position, velocity = ca.SX.sym("position", 3), ca.SX.sym("velocity", 3)
    radius = cg.Parameter("radius", 0.1)
    ball = ca.sumsqr(position - ca.DM([1, 0.5, 1])) >= radius**2
    controller = cg.MPC(cg.Model(position, velocity, ode=velocity, dt=1), 2, ca.sumsqr(velocity), constraints=[ball])
    states = np.linspace([0, 0.1, 0], [2, 0.3, 2], 21)
    scenario = cg.Scenario(states[0], 21, parameters={radius: 0.5})
    recording = record_run(controller, scenario, cg.simulate(controller, scenario))
    (plane,) = planes(recording, states)
    (region,) = plane.regions
    assert (plane.states, plane.is_slice, region.step) == ((0, 2), True, 10)
    area = (region.values > 0).mean() * np.ptp(plane.x) * np.ptp(plane.y)
    assert area == pytest.approx(np.pi * (0.5**2 - 0.3**2), rel=0.05)


LATE = cg.Model(x, u, ode=MODEL.ode, dt=0.1, input_delay=0.2)
total, wind = ca.SX.sym("total"), cg.Parameter("wind", 0.0, per_stage=True)
SLOW = {
    "constraints": [ca.fabs(u) <= 2, ca.fabs(LATE.input_rate) <= 4],
    "augmentation": cg.Augmentation(u + total, [cg.Memory(total, total - 0.01 * x[0])]),
    "plausible": [ca.fabs(x) <= 10],
    "fallback": 2,
}
SLOW_LAW = LAW.replace(model=LATE, **SLOW)
SLOW_MPC = MPC.replace(
    model=LATE.changed(ode=LATE.ode + wind, next_state=cg.Model(x, u, ode=LATE.ode + wind, dt=0.1).next_state),
    stage_periods=[1] * 4 + [2] * 4,
    **SLOW,
)
WEAK_ACTUATOR = cg.Scenario([0.5, 0], steps=60, initial_input=0.3, actuator=0.9 * u)
WINDY = WEAK_ACTUATOR.replace(parameters={wind: 0.2 * ca.sin(3 * cg.time)})


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize(
    ("controller", "scenario"),
    [
        (SLOW_LAW, WEAK_ACTUATOR),
        (SLOW_LAW, None),
        (SLOW_MPC, WINDY),
        (SLOW_MPC.replace(augmentation=None), WINDY),
        (SLOW_MPC.replace(augmentation=None), None),
    ],
)
def test_rates_delay_and_augmentations_raise_no_false_alarm(controller, scenario, precision):
    validation = cg.validate(controller, scenario, precision=precision)
    assert validation.ok, validation.failures
    assert not {"kernels", "reference", "bad values"} & set(validation.unchecked)


@pytest.mark.parametrize(("controller", "scenario"), [(SLOW_LAW, WEAK_ACTUATOR), (SLOW_MPC, WINDY)])
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"k < DELAY; \+\+k\) \{\s*pass_period", "k < 1; ++k) { pass_period"),
        (r"note_applied\(&controller->memory, input\);", ""),
    ],
)
def test_a_wrong_prediction_or_an_ignored_applied_input_is_named(plant, controller, scenario, pattern, replacement):
    plant(pattern, replacement)
    assert "reference" in failed(cg.validate(controller, scenario))


def test_a_skipped_augmentation_is_named(plant):
    plant(r"!apply_augmentation\(m, w, state, next\)", "0 && !apply_augmentation(m, w, state, next)")
    assert "departs from CasADi" in failed(cg.validate(SLOW_LAW, WEAK_ACTUATOR))["reference"]


def test_a_fallback_that_breaks_a_rate_limit_is_named(plant):
    plant(r"make_legal\(m, w, next\);", "if (info->missed <= MAX_MISSED) { make_legal(m, w, next); }")
    assert "outside what its rate limits allow" in failed(cg.validate(SLOW_LAW, WEAK_ACTUATOR))["bad values"]
