"""The command line, and the loading of specification files behind it."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ctrlgen as cg
from ctrlgen.cli import main
from ctrlgen.specification.loading import load_specification

SPEC = """\
import casadi as ca
import ctrlgen as cg
x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
slope = ca.vertcat(x[1], u)
model = cg.Model(x, u, ode=slope, dt=0.1)
limits = [u >= -1, u <= 1]
controller = cg.Feedback(model, law=-x[0] - 2 * x[1], constraints=limits)
scenario = cg.Scenario([1, 0], steps=80, noise=cg.Normal(0, 0.001), requirements=[cg.finally_(x <= 0.1)])
"""
AS_MPC = {"Feedback(model, law=-x[0] - 2 * x[1]": "MPC(model, horizon=10, stage_cost=ca.sumsqr(x) + u**2"}


@pytest.fixture(autouse=True)
def _in_a_folder_with_spaces(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)


def write_spec(changes=None, name="spec.py"):
    text = SPEC
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text, encoding="utf-8")


def ctrlgen(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def strict_json(result):
    return json.loads(result.stdout, parse_constant=pytest.fail)


def files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ctrlgen", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "simulate" in result.stdout
    assert not any(name in result.stderr for name in ("casadi", "numpy", "matplotlib"))
    assert ctrlgen("--version").stdout == f"ctrlgen {cg.__version__}\n"


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("method", ["mpc", "feedback"])
def test_a_new_specification_passes(method, precision):
    ctrlgen("new", "first try", "--method", method)
    result = ctrlgen("simulate", "first try.py", "--precision", precision)
    assert "PASSED" in result.stdout
    assert precision in result.stdout
    assert "Warning" not in result.stderr


def test_new_never_overwrites():
    write_spec()
    assert "exists" in ctrlgen("new", "spec.py", status=2).stderr
    assert Path("spec.py").read_text() == SPEC


def test_generate_names_files_after_the_specification():
    write_spec(name="my motor.py")
    assert strict_json(ctrlgen("generate", "my motor.py", "-o", "c code", "--json"))["name"] == "my_motor"
    ctrlgen("generate", "my motor.py", "-o", "c code", "--name", "small", "--target", "generic")
    assert {path.name for path in Path("c code").iterdir()} == {"my_motor.h", "my_motor.c", "small.h", "small.c"}
    assert "typedef double" in Path("c code/my_motor.h").read_text()
    assert "typedef float" in Path("c code/small.h").read_text()


def test_generate_writes_a_package_with_a_self_test():
    write_spec()
    figures = strict_json(ctrlgen("generate", "spec.py", "-o", "out", "--package", "arduino", "--self-test", "--json"))
    assert (figures["name"], figures["target"]) == ("spec", "generic")
    assert str(Path("out/library.properties")) in figures["files"]
    assert any("test" in Path(file).name for file in figures["files"])


def test_simulate_counts_instructions_on_an_emulated_target():
    pytest.importorskip("unicorn")
    write_spec()
    figures = strict_json(ctrlgen("simulate", "spec.py", "--target", "cortex-m4f", "--json"))
    assert (figures["target"], figures["precision"]) == ("cortex-m4f", "float32")
    summary = ctrlgen("simulate", "spec.py", "--target", "cortex-m4f").stdout
    assert f"median {figures['instructions']['median']:,} a step" in summary


@pytest.mark.parametrize("command", [("generate", "-o", "out"), ("simulate",), ("validate",)], ids=lambda c: c[0])
def test_an_unknown_target_lists_the_known_ones(command):
    write_spec()
    error = strict_json(ctrlgen(*command, "spec.py", "--json", "--target", "avr", status=2))["error"]
    assert "cortex-m4f" in error


def test_json_and_csv_agree_with_python():
    write_spec({"limits = ": "print('chatter'); limits = "})
    figures = strict_json(
        ctrlgen("simulate", "spec.py", "--json", "--seed", "7", "--steps", "60", "--csv", "a/run.csv")
    )
    spec = load_specification("spec.py")
    run = cg.simulate(spec.controller, spec.scenario.replace(seed=7, steps=60))
    assert figures["ok"]
    assert figures["statuses"] == {"OK": 60}
    assert figures["final_state"] == run.states[-1].tolist()
    rows = list(csv.DictReader(Path("a/run.csv").read_text().splitlines()))
    np.testing.assert_array_equal([float(row["state.x_1"]) for row in rows], run.states[:, 1])
    np.testing.assert_array_equal([float(row["input.u"]) for row in rows[:-1]], run.inputs[:, 0])


def test_a_failed_requirement_exits_with_1():
    write_spec({"x <= 0.1": "x <= -0.1"})
    assert "FAIL" in ctrlgen("simulate", "spec.py", status=1).stdout


def test_a_diverged_run_is_still_reported():
    write_spec({"noise=cg.Normal(0, 0.001)": "disturbance=x**2"})
    result = ctrlgen("simulate", "spec.py", "--json", "--plot", "run.png", "--csv", "run.csv", status=1)
    assert "diverged" in strict_json(result)["divergence"]
    assert "Warning" not in result.stderr
    assert {"run.png", "run.csv"} < set(files())
    assert "diverged" in ctrlgen("simulate", "spec.py", status=1).stdout


@pytest.mark.parametrize("command", [("generate", "-o", "out"), ("simulate", "--csv", "out.csv")], ids=lambda c: c[0])
@pytest.mark.parametrize(
    ("changes", "line", "words"),
    [
        ({"x[1], u)": "x[1], u, u)"}, 5, "has 3 entries, but needs 2"),
        ({"x[1], u)": "x[1], u) + ca.DM.ones(3)"}, 4, "2x1 and 3x1"),
        ({"x[1], u)": "x[2], u)"}, 4, "out of range"),
        ({"[1, 0]": "[1, 0, 0]"}, 8, "needs (2,)"),
        ({"x[1], u)": "x[1], u / ca.SX.sym('mass'))"}, 5, "cg.Parameter('mass'"),
        ({"x[1], u)": "x[1], u / mass)"}, 4, "'mass' is not defined"),
        ({", dt=0.1": ""}, 5, "needs dt"),
        ({"u >= -1": "u >= 2"}, 7, "Crossed bounds"),
        ({"x[1], u)": "x[1], ca.interpolant('lift', 'linear', [[0, 1]], [0, 1])(u))"}, 5, "not supported"),
        ({"x[1], u)": "x[1], u - x[1] * ca.norm_2(x - ca.DM([1, 0])))", **AS_MPC}, 8, "cg.smooth_norm"),
        ({"law=-x[0]": "law=ca.log(x[1])"}, 8, "'log(x_1)'"),
        ({"limits = [": "limits = = ["}, 6, "Syntax error"),
        ({"u >= -1, u <= 1": "-1 <= u <= 1"}, 6, "[a <= x, x <= b]"),
        ({"x[1], u)": "x[1], max(u, 0))"}, 4, "ca.fmax"),
        ({"x[1], u)": "x[1], u ^ 2)"}, 4, "'**'"),
        ({"steps=80": "step=80"}, 8, "cg.Scenario takes: initial_state, steps"),
        ({"steps=80": "steps=80, parameters={x: 1}"}, 8, "parameter's name"),
        ({"cg.Model": "cg.Plant"}, 5, "It has:"),
        ({"limits = [": "raise SystemExit(0); limits = ["}, 6, "sys.exit"),
        ({"steps=80": "steps=10**12"}, 8, "limit"),
        ({'"x", 2': '"x", 5000'}, 5, "limit"),
        ({**AS_MPC, "horizon=10": "horizon=10**9"}, 7, "limit"),
        ({"controller = ": "controller = 3; other = "}, 7, "not int"),
        ({"scenario = ": "budget = 3; scenario = "}, 8, "must be a cg.Budget"),
        ({"controller = ": "regulator = "}, None, "No 'controller'"),
    ],
)
def test_a_mistake_gives_one_message_and_no_output(changes, line, words, command):
    write_spec(changes)
    result = ctrlgen(*command, "spec.py", "--json", status=2)
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"Error: spec.py:{line}: " if line else "Error: spec.py: ")
    assert words in message
    assert strict_json(result) == {"ok": False, "error": message.removeprefix("Error: ")}
    assert list(files()) == ["spec.py"]


def test_what_is_missing_is_named(monkeypatch):
    assert "no such file" in ctrlgen("simulate", "spec.py", status=2).stderr
    assert "folder" in ctrlgen("simulate", ".", status=2).stderr
    write_spec({"scenario = ": "unused = "})
    assert "No 'scenario'" in ctrlgen("simulate", "spec.py", status=2).stderr
    assert "--output" in strict_json(ctrlgen("generate", "spec.py", "--json", status=2))["error"]
    write_spec()
    monkeypatch.setenv("CC", "nonexistent")
    assert "compiler 'nonexistent' was not found" in ctrlgen("simulate", "spec.py", "--csv", "a.csv", status=2).stderr
    assert list(files()) == ["spec.py"]


@pytest.mark.filterwarnings("default::ctrlgen.errors.SpecWarning")
def test_a_warning_is_one_line():
    write_spec(name="pid.py")
    (line,) = ctrlgen("generate", "pid.py", "-o", "out").stderr.splitlines()
    assert line.startswith("Warning: System headers")


def test_old_output_survives_a_failed_generation():
    write_spec()
    ctrlgen("generate", "spec.py", "-o", "out")
    write_spec({"law=-x[0]": "law=-1e-50 * x[0]"})
    before = files()
    ctrlgen("generate", "spec.py", "-o", "out", "--precision", "float32", status=2)
    assert files() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ("generate", "-o", "."),
        ("generate", "-o", "spec.py"),
        ("simulate", "--csv", "spec.py"),
        ("simulate", "--csv", "link.csv"),
        ("simulate", "--csv", "mine.csv"),
        ("simulate", "--csv", "."),
        ("simulate", "--csv", "spec.py/run.csv"),
        ("simulate", "--csv", "run.csv", "--plot", "mine.png"),
        ("simulate", "--csv", "run.png", "--plot", "run.png"),
        ("simulate", "--plot", "run.gif"),
        ("validate", "--html", "mine.csv"),
    ],
)
def test_foreign_files_are_never_replaced(arguments, monkeypatch):
    write_spec()
    for name in ("spec.c", "mine.csv", "mine.png"):
        Path(name).write_text("step,time,precious")
    Path("link.csv").symlink_to("spec.py")
    monkeypatch.setenv("CC", "nonexistent")  # outputs are checked before anything is compiled
    before = files()
    assert "compiler" not in ctrlgen(*arguments, "spec.py", status=2).stderr
    assert files() == before


@pytest.mark.parametrize("plot", ["run.png", "run.svg", "run.PDF"])
def test_own_files_are_replaced(plot):
    write_spec()
    ctrlgen("simulate", "spec.py", "--plot", plot, "--csv", "run.csv")
    before = files()
    ctrlgen("simulate", "spec.py", "--plot", plot, "--csv", "run.csv", "--seed", "1")
    assert {name for name, content in files().items() if content != before[name]} == {plot, "run.csv"}


def test_names_stay_text():
    name = "=1;=2,[/bold] $\\x^$ \x1b[2J 速"
    write_spec({'"x", 2': f"{name!r}, 2"})
    result = ctrlgen("simulate", "spec.py", "--plot", "run.png", "--csv", "run.csv")
    assert "[/bold]" in result.stdout
    assert "\\x1b" in result.stdout
    assert "Warning" not in result.stderr
    header = Path("run.csv").read_text(encoding="utf-8").splitlines()[0]
    assert len(header.replace(";", ",").split(",")) == 10
    assert all(heading[0].isalpha() for heading in header.split(","))


def test_siblings_are_importable_and_leave_no_trace():
    for folder, period in (("one", 0.1), ("two", 0.2)):
        Path(folder).mkdir()
        Path(folder, "plant_data.py").write_text(f"DT = {period}\n")
        write_spec({"dt=0.1": "dt=__import__('plant_data').DT"}, f"{folder}/spec.py")
    before, search_path = files(), list(sys.path)
    assert [load_specification(f"{folder}/spec.py").controller.model.dt for folder in ("one", "two")] == [0.1, 0.2]
    assert (files(), sys.path) == (before, search_path)
    Path("one/plant_data.py").write_text("\nDT = 1 / 0\n")
    with pytest.raises(cg.SpecError, match=r"^one/plant_data\.py:2: ZeroDivisionError"):
        load_specification("one/spec.py")
