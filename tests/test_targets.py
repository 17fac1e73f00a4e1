"""Real controllers on every target, and the choice of a compiler."""

import functools
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.targets import TARGETS, target_named

PROBLEMS = Path(__file__).parents[1] / "problems"
GCC = "arm-none-eabi-gcc"
x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
gain = cg.Parameter("gain", [2.0, 3.0])
FEEDBACK = cg.Feedback(cg.Model(state=x, input=u, ode=ca.vertcat(x[1], u), dt=0.1), law=-ca.dot(gain, x))


def build(controller, target, cc=None, precision=None, flags=()):
    if cc not in (None, "zig") and not shutil.which(cc.split()[0]):
        pytest.skip(f"{cc} is not installed")
    needs_extra = TARGETS[target].is_emulated or cc == "zig"
    if needs_extra and not all(map(importlib.util.find_spec, ("ziglang", "unicorn", "elftools"))):
        pytest.skip("the firmware extra is not installed")
    return cg.build(controller, precision, target, cc, flags)


@functools.cache
def problem(name):
    """An example with one iteration a step, and its first steps."""
    text = (PROBLEMS / f"{name}.py").read_text()
    if "iterations=" not in text:
        text = text.replace("horizon=", "iterations=1, horizon=", 1)
    exec(text, found := {})
    return found["controller"], found["scenario"]


@functools.cache
def on_host(name):
    return cg.simulate(*problem(name))


def check_loop(name, built, tolerance):
    run = cg.simulate(built, problem(name)[1])
    assert run.ok, run.failures
    np.testing.assert_allclose(run.states, on_host(name).states, atol=tolerance, rtol=0)
    if built.target.is_emulated:
        footprint = built.footprint
        assert not footprint.forbidden and not footprint.writable_globals
        assert 0 < built.stack_used <= footprint.stack_bound <= built.stack_used + 512


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["cartpole", "unicycle"])
def test_the_examples_close_their_loops_in_float32_as_on_the_host(name, target):
    check_loop(name, build(problem(name)[0], target, precision="float32"), 0.01)


@pytest.mark.parametrize(
    ("target", "cc", "flags"),
    [
        ("cortex-m0plus", GCC, ()),
        ("cortex-m4f", GCC, ()),
        ("cortex-m4f", GCC, ("-Os",)),
        ("cortex-m4f", GCC, ("-ffast-math",)),
        ("cortex-m4f", GCC, ("-Os", "-ffast-math")),
        ("cortex-m7", GCC, ()),
        ("cortex-m33", GCC, ()),
        ("cortex-m4f", "clang", ()),
        ("rv32imafc", "clang", ()),
        ("cortex-m4f", None, ("-Os", "-DCTRLGEN_PORTABLE")),
        ("host", "zig", ()),
    ],
)
def test_other_compilers_and_flags(target, cc, flags):
    check_loop("cartpole", build(problem("cartpole")[0], target, cc, flags=flags), 0.01)


@pytest.mark.parametrize("cc", [None, GCC])
def test_float64_runs_in_hardware_on_cortex_m7(cc):
    built = build(problem("cartpole")[0], "cortex-m7", cc, "float64")
    check_loop("cartpole", built, 1e-6)
    assert all("mem" in symbol for symbol in built.footprint.undefined)


def test_the_profile_adds_up_and_reading_the_plan_is_not_counted():
    controller, scenario = problem("cartpole")
    built = build(controller, "cortex-m4f")
    profile = built.profile(lambda: built.solve(scenario.initial_state))
    reading = built.profile(lambda: built.plan)
    assert sum(profile.values()) == built.instructions + sum(reading.values())
    assert "controller_solve" in profile and list(profile.values()) == sorted(profile.values(), reverse=True)


@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
def test_preparing_leaves_the_next_input_as_it_was(target):
    controller, scenario = problem("cartpole")
    plain, prepared = build(controller, target), build(controller, target)
    for built in (plain, prepared):
        built.solve(scenario.initial_state)
        built.step(scenario.initial_state)
    state = plain.plan.states[1]
    prepared.prepare()
    np.testing.assert_allclose(prepared.step(state), plain.step(state), atol=1e-3)


@pytest.mark.parametrize("target", ["host", "generic", "cortex-m4f", "rv32imafc"])
def test_parameters_are_live_views(target):
    built = build(FEEDBACK, target)
    view = built.params.gain
    view[0] = 5
    assert built.step([1, 1]) == -8
    built.reset()
    assert view.tolist() == [2, 3] and built.step([1, 1]) == -5
    built.step([np.nan, 0])
    assert built.status == cg.StatusCode.BAD_INPUT


def test_native_builds_have_a_footprint_but_no_counts():
    pytest.importorskip("elftools", reason="the firmware extra is not installed")
    built = cg.build(FEEDBACK, target="generic")
    assert built.precision == "float32" and built.lanes == 1
    assert built.instructions is None and built.stack_used is None
    assert built.footprint.flash > 0 and built.footprint.stack_bound > 0 and not built.footprint.forbidden
    with pytest.raises(cg.SpecError, match="not counted on 'generic'"):
        built.profile(built.reset)


def test_builds_are_cached_by_their_flags_and_damage_is_repaired():
    first = build(FEEDBACK, "cortex-m4f").binary.linked_file
    written = first.stat().st_mtime_ns
    assert build(FEEDBACK, "cortex-m4f").binary.linked_file.stat().st_mtime_ns == written
    other = build(FEEDBACK, "cortex-m4f", flags=("-O0",)).binary.linked_file
    assert other != first
    other.write_bytes(b"damaged")
    assert build(FEEDBACK, "cortex-m4f", flags=("-O0",)).step([1, 1]) == -5


@pytest.mark.parametrize(("target", "cc"), [("host", None), ("cortex-m4f", None), ("cortex-m4f", f"{GCC} -Wall")])
def test_a_cache_path_with_spaces(target, cc, tmp_path, monkeypatch):
    monkeypatch.setenv("CTRLGEN_CACHE", str(tmp_path / "my cache"))
    assert build(FEEDBACK, target, cc).step([1, 1]) == -5


def test_the_hosts_variables_do_not_reach_an_emulated_build(monkeypatch):
    monkeypatch.setenv("CC", "nonexistent")
    monkeypatch.setenv("CTRLGEN_CFLAGS", "-nonsense")
    assert build(FEEDBACK, "cortex-m4f").compiler.family == "zig"


@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
def test_zig_serves_where_there_is_no_other_compiler(target, tmp_path, monkeypatch):
    pytest.importorskip("ziglang", reason="the firmware extra is not installed")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    built = build(FEEDBACK, target)
    assert built.compiler.description.startswith("zig") and built.step([1, 1]) == -5


def test_an_unknown_target_lists_the_known_ones():
    for attempt in (target_named, lambda name: cg.build(FEEDBACK, target=name)):
        with pytest.raises(cg.SpecError, match=", ".join(TARGETS)):
            attempt("cortex-m4")


@pytest.mark.parametrize(("target", "cc"), [("cortex-m4f", "gcc"), ("rv32imafc", GCC), ("host", GCC)])
def test_a_compiler_for_another_processor_is_refused(target, cc):
    with pytest.raises(cg.BuildError, match=f"'{cc}' cannot compile for the target '{target}'"):
        build(FEEDBACK, target, cc)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cc": "nonexistent -O3"}, "'nonexistent' was not found"),
        ({"cc": "gcc '"}, "Cannot read the command line"),
        ({"cc": "true"}, "neither GCC nor Clang"),
        ({"flags": "-Os"}, "sequence of strings"),
        ({"flags": ["-nonsense"]}, "-nonsense"),
    ],
)
def test_bad_compilers_and_flags_are_named(options, message):
    with pytest.raises(cg.CtrlgenError, match=message):
        cg.build(FEEDBACK, **options)


@pytest.mark.parametrize("module", ["ziglang", "unicorn", "elftools"])
def test_a_missing_extra_prints_the_install_command(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(cg.BuildError, match=r'pip install "\.\[firmware\]"'):
        cg.build(FEEDBACK, target="cortex-m4f")


def test_targets_load_no_numerical_library():
    code = "import sys, ctrlgen.targets; assert not {'casadi', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
