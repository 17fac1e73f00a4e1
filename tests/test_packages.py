"""Packages for build systems, what generating again does to them, and the self-test."""

import configparser
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import casadi as ca
import pytest

import ctrlgen as cg
from ctrlgen.packaging import PACKAGES, generate_package
from ctrlgen.specification.loading import load_specification

TESTS = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror"]
REPORTER = """
#include <stdio.h>
#include "law_selftest.h"
int main(void)
{
    static law_t controller;
    const law_selftest_t result = law_selftest(&controller);
    printf("%d %d %d", result.passed, result.step, result.input);
    return 0;
}
"""


def needs(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def law(gain=2.0, names=("x", "y")):
    """Two inputs and no period. The target changes at step 100, and the second input then meets its bound."""
    state, inputs = ca.vertcat(*map(ca.SX.sym, names)), ca.SX.sym("u", 2)
    offset, target = cg.Parameter("offset", 0.0), cg.Parameter("target", 0.0)
    model = cg.Model(state=state, input=inputs, next_state=state + 0.02 * inputs)
    feedback = ca.vertcat(offset - state[0], gain * (target - state[1]))
    controller = cg.Feedback(model, law=feedback, constraints=[ca.fabs(inputs) <= 3])
    return controller, cg.Scenario([1.0, 1.0], 200, parameters={target: ca.if_else(cg.time < 100, 0, 4)})


@pytest.fixture(scope="module")
def tracker():
    """An MPC with a preview, and with a parameter that follows the state."""
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    path, weight = cg.Parameter("path", 0.0, per_stage=True), cg.Parameter("weight", 1.0)
    model = cg.Model(state=x, input=u, ode=ca.vertcat(x[1], u - ca.sin(x[0])), dt=0.1)
    cost = weight * (x[0] - path) ** 2 + 0.1 * x[1] ** 2
    controller = cg.MPC(model, horizon=6, stage_cost=cost + 0.01 * u**2, terminal_cost=cost, constraints=[u <= 2])
    schedules = {path: ca.if_else(cg.time < 3, 0, ca.sin(cg.time + 3) + 1), weight: 1 + x[0] ** 2}
    return controller, cg.Scenario([0.3, 0.0], 60, parameters=schedules)


@pytest.fixture(scope="module")
def car():
    """A rate limit, a delay and a preview over stages of two lengths, with an actuator that falls short."""
    specification = load_specification(TESTS.parent / "problems/car.py")
    controller = specification.controller
    return controller, specification.scenario.replace(actuator=0.9 * controller.model.input, initial_input=0.02)


def write(problem, folder, package=None, **options):
    return generate_package(problem[0], folder, package, "law", scenario=problem[1], **options)


def self_test(folder, compiler="gcc", *flags):
    """Whether it passed, and the step and input that failed."""
    needs(compiler)
    (folder / "main.c").write_text(REPORTER)
    run(compiler, "-std=c99", *STRICT, *flags, "law.c", "law_selftest.c", "main.c", "-o", "main", cwd=folder)
    return tuple(map(int, run(folder / "main").split()))


def test_the_list_of_packages_needs_no_casadi():
    code = "import sys, ctrlgen.packaging as p; print(*p.PACKAGES, 'casadi' in sys.modules)"
    assert run(sys.executable, "-c", code) == "cmake arduino platformio zephyr esp-idf False\n"


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("is_full", [False, True], ids=["law", "mpc with self-test"])
def test_every_file_compiles_without_warnings(tracker, tmp_path, package, is_full):
    needs("g++")
    problem = tracker if is_full else law()
    paths = write(problem, tmp_path, package, self_test=is_full)
    assert set(paths) == set(contents(tmp_path))
    library = cg.render_c(problem[0], "law", target="host" if package == "cmake" else "generic")
    assert set(library.values()) <= {path.read_text() for path in paths}

    options = [*STRICT, "-fsyntax-only", f"-I{TESTS / 'stand_ins'}", f"-I{next(tmp_path.rglob('law.h')).parent}"]
    run("gcc", "-std=c99", *options, *(path for path in paths if path.suffix == ".c"))
    for path in paths:
        if path.suffix in (".ino", ".cpp") or path.name == "law_selftest.c":
            run("g++", "-std=c++11", *options, "-x", "c++", path)


def test_cmake_builds_and_runs_the_example(tmp_path):
    needs("cmake")
    package = tmp_path / "a folder"
    write(law(), package, "cmake", self_test=True)
    run("cmake", "-S", package, "-B", tmp_path / "build", "-DCMAKE_BUILD_TYPE=MinSizeRel")
    commands = run("cmake", "--build", tmp_path / "build", "--verbose").splitlines()
    flags = next(line for line in commands if " -c " in line and "src/law.c" in line).split()
    assert [flag for flag in flags if flag.startswith("-O")][-1] == "-O2"
    assert "-ffp-contract=fast" in flags
    assert run(tmp_path / "build/law_example") == "law: stopped at status 0\n"


def test_the_example_stops_when_its_sensor_fails(tmp_path):
    write(law(), tmp_path, "cmake")
    example = tmp_path / "example/main.c"
    example.write_text(example.read_text().replace("[law_X_x] = 0", "[law_X_x] = 1e30"))
    run("gcc", "-Iinclude", "src/law.c", example, "-o", "main", cwd=tmp_path)
    result = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "law: status 3\nlaw: status 5\nlaw: stopped at status 5\n")


@pytest.mark.parametrize("package", [package for package in PACKAGES if package != "cmake"])
def test_a_board_gets_float32_and_refuses_the_host(tmp_path, package):
    with pytest.raises(cg.SpecError, match="is for boards"):
        write(law(), tmp_path, package, target="host")
    write(law(), tmp_path, package)
    assert "typedef float law_real;" in next(tmp_path.rglob("law.h")).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"package": "make"}, "Choose one of: cmake, arduino"),
        ({"package": "cmake", "target": "z80"}, "Unknown target"),
        ({"package": None, "self_test": True}, "Add scenario"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, options, message):
    with pytest.raises(cg.SpecError, match=message):
        generate_package(law()[0], tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("package", PACKAGES)
def test_the_users_text_stays_text(tmp_path, package):
    text = 'no" */ ${HOME}\n#error ../é'
    paths = generate_package(law(names=(text, "int"))[0], tmp_path, package, text, source=text)
    assert set(paths) == set(contents(tmp_path))
    for path in paths:
        if path.suffix == ".c":
            header = next(path for path in paths if path.suffix == ".h")
            run("gcc", *STRICT, "-fsyntax-only", f"-I{TESTS / 'stand_ins'}", f"-I{header.parent}", path)
        elif path.suffix != ".h":
            assert "${HOME}" not in path.read_text()
            assert "#error" not in path.read_text()


def test_manifests_hold_their_required_fields(tmp_path):
    write(law(), tmp_path / "p", "platformio")
    manifest = json.loads((tmp_path / "p/library.json").read_text())
    assert (manifest["name"], manifest["build"]["flags"]) == ("law", ["-O2", "-ffp-contract=fast"])
    write(law(), tmp_path / "a", "arduino")
    parser = configparser.ConfigParser()
    parser.read_string("[library]\n" + (tmp_path / "a/library.properties").read_text())
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= set(parser["library"])


@pytest.mark.parametrize("package", PACKAGES)
def test_generating_again_replaces_its_own_files(tmp_path, package):
    old, new = tmp_path / "old", tmp_path / "new"
    for path in generate_package(law(names="ab")[0], old, package, "law"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as Git may on Windows
    write(law(3.0), old, package)
    write(law(3.0), new, package)
    assert contents(old) == {old / path.relative_to(new): text for path, text in contents(new).items()}


def test_an_edited_example_is_kept(tmp_path):
    write(law(), tmp_path, "cmake")
    example = tmp_path / "example/main.c"
    edited = example.read_text().replace("] = 0;", "] = read_encoder();")
    example.write_text(edited)
    with warnings.catch_warnings(action="error"):
        assert example not in write(law(3.25), tmp_path, "cmake")
    assert "3.25" in (tmp_path / "src/law.c").read_text()
    with pytest.warns(cg.SpecWarning, match="main.c is out of date"):
        write(law(names="ab"), tmp_path, "cmake")
    assert example.read_text() == edited


@pytest.mark.parametrize("obstacle", ["CMakeLists.txt", "example"])
def test_a_foreign_file_stops_everything(tmp_path, obstacle):
    (tmp_path / obstacle).write_text("project(mine)\n")
    with pytest.raises(cg.BuildError):
        write(law(), tmp_path, "cmake")
    assert contents(tmp_path) == {tmp_path / obstacle: b"project(mine)\n"}


@pytest.mark.parametrize(
    ("precision", "command"),
    [
        ("float32", "gcc -O1 -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"),
        ("float32", "gcc -O2 -ffast-math"),
        ("float32", "clang -O2 -ffast-math"),
        ("float64", "clang -Os -ffp-contract=off"),
    ],
)
def test_the_self_test_passes_whatever_the_flags(tracker, tmp_path, precision, command):
    paths = write(tracker, tmp_path, self_test=True, precision=precision, target="generic")
    assert [path.name for path in paths] == ["law.h", "law.c", "law_selftest.h", "law_selftest.c"]
    header = (tmp_path / "law_selftest.h").read_text()
    assert "follow the scenario: path, weight" in header
    assert "active at 0 " not in header
    assert self_test(tmp_path, *command.split()) == (1, -1, -1)


@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ("2.25f", "2.28f", (0, 1)),
        ("!real_within(measurement[i], least_plausible[i], most_plausible[i])", "measurement[i] < least_plausible[i] "
         "|| measurement[i] > most_plausible[i]", (8, -1)),
        ("COPY(controller->memory.parameters, w->candidate, sizeof w->candidate);", "", (52, 1)),
        ("COPY(input, next, sizeof next);", "(void)input;", (0, 0)),
    ],
    ids=["a gain is 1% off", "NaN gets through", "parameters are ignored", "no input is written"],
)  # fmt: skip
def test_the_self_test_names_the_failure_of_a_spoiled_library(tmp_path, old, new, failure):
    write(law(2.25), tmp_path, self_test=True, target="generic")
    source = (tmp_path / "law.c").read_text()
    assert old in source
    (tmp_path / "law.c").write_text(source.replace(old, new))
    flags = ["-O2"] if failure[1] < 0 else ["-O2", "-ffast-math"]
    assert self_test(tmp_path, "gcc", *flags) == (0, *failure)


def test_the_self_test_sees_a_wrong_gain_in_a_loop_that_mostly_saturates(tmp_path):
    motor = load_specification(TESTS.parent / "problems/motor_pid.py")
    write((motor.controller, motor.scenario), tmp_path, self_test=True, target="generic")
    assert self_test(tmp_path)[0] == 1
    source = (tmp_path / "law.c").read_text()
    (tmp_path / "law.c").write_text(source.replace("15.0f", "15.3f"))
    assert self_test(tmp_path)[0] == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "passes"),
    [
        ("law.c", "", "", 1),
        ("law.c", "note_applied(&controller->memory, input);", "(void)controller;", 0),
        ("law_selftest.c", "(size_t)periods_ahead[k]", "k", 0),
    ],
    ids=["as generated", "the applied input is ignored", "the preview has one row a period"],
)
def test_the_self_test_gives_the_applied_input_and_the_preview(car, tmp_path, file, old, new, passes):
    write(car, tmp_path, self_test=True, target="generic")
    source = (tmp_path / file).read_text()
    assert old in source
    (tmp_path / file).write_text(source.replace(old, new))
    assert self_test(tmp_path)[0] == passes


def test_a_scenario_of_one_step_is_enough(tmp_path):
    controller, scenario = law()
    write((controller, scenario.replace(steps=1)), tmp_path, self_test=True)
    assert self_test(tmp_path)[0] == 1


def test_a_self_test_that_checks_little_says_so(tmp_path):
    x, u = ca.SX.sym("x"), ca.SX.sym("u")
    relay = cg.Feedback(cg.Model(state=x, input=u, next_state=x), law=ca.if_else(x < 1, 1, -1))
    with pytest.warns(cg.SpecWarning, match="checks little"):
        write((relay, cg.Scenario([1.0], 10)), tmp_path, self_test=True)
