"""A bare-metal image with two controllers, built by GNU Arm GCC and CMake, in an emulator other than ctrlgen's."""

import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.packaging import generate_package
from ctrlgen.specification.loading import load_specification
from ctrlgen.targets import TARGETS

TESTS = Path(__file__).parent
GCC, TARGET, STEPS = "arm-none-eabi-gcc", "cortex-m4f", 20
SHIFT = 10  # QEMU's clock moves 2**SHIFT ns an instruction
TICKS_AN_INSTRUCTION = 2**SHIFT / 40  # of the 25 MHz timer


def run(*command):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def problems():
    """Each controller, its scenario and its first measurements."""
    missing = [tool for tool in (GCC, "qemu-system-arm", "cmake", "make") if not shutil.which(tool)]
    if GCC not in missing and not Path(run(GCC, "-print-file-name=libc.a").strip()).is_file():
        missing.append("newlib")
    if missing:
        packages = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm cmake make"
        pytest.skip(f"Not installed: {', '.join(missing)}. On Debian: apt-get install {packages}")

    cartpole, motor = (load_specification(TESTS.parent / f"problems/{name}.py") for name in ("cartpole", "motor_pid"))
    pairs = {
        "cartpole": (cartpole.controller.replace(iterations=1), cartpole.scenario),
        "motor": (motor.controller, motor.scenario),
    }
    return {
        name: (*pair, cg.simulate(cg.build(pair[0], "float32", "generic"), pair[1]).measurements[:STEPS].astype("f"))
        for name, pair in pairs.items()
    }


@pytest.fixture(scope="module")
def printed(problems, tmp_path_factory):
    """The numbers that the image prints, by label."""
    work, calls = tmp_path_factory.mktemp("image"), [f"#define STEPS {STEPS}"]
    for name, (controller, scenario, measurements) in problems.items():
        generate_package(controller, work / name, "cmake", name, target=TARGET, scenario=scenario, self_test=True)
        rows = ", ".join("{" + ", ".join(f"{float(x).hex()}f" for x in row) + "}" for row in measurements)
        calls.append(f"static const float {name}_measurements[STEPS][{measurements.shape[1]}] = {{{rows}}};")
    (work / "calls.h").write_text("\n".join(calls) + "\n")

    flags = " ".join([*TARGETS[TARGET].gcc_flags, "-Wall", "-Wextra", "-Werror"])
    settings = [f"-DWORK={work}", f"-DCMAKE_C_COMPILER={GCC}", f"-DCMAKE_C_FLAGS={flags}"]
    run("cmake", "-S", TESTS / "mps2_an386", "-B", work / "build", *settings)
    run("cmake", "--build", work / "build")
    board = f"-machine mps2-an386 -nodefaults -nic none -display none -serial stdio -no-reboot -icount shift={SHIFT}"
    output = run("qemu-system-arm", *board.split(), "-kernel", work / "build/image")
    assert "fault" not in output
    numbers = defaultdict(list)
    for label, number in map(str.split, output.splitlines()):
        numbers[label].append(int(number))
    return numbers


def test_both_self_tests_pass_on_the_board(printed):
    assert printed["cartpole_passed"] == printed["motor_passed"] == [1]


@pytest.mark.parametrize("name", ["cartpole", "motor"])
def test_qemu_and_unicorn_count_the_same_instructions(problems, printed, name):
    pytest.importorskip("unicorn")
    controller, _, measurements = problems[name]
    built = cg.build(controller, "float32", target=TARGET, cc=GCC)
    calls = [(built.solve, measurements[0])] if built.interface.horizon else []
    in_unicorn = []
    for call, measurement in calls + [(built.step, measurement) for measurement in measurements]:
        call(measurement)
        in_unicorn.append(built.instructions)
    in_qemu = np.rint((np.array(printed[name]) - printed["one_instruction"]) / TICKS_AN_INSTRUCTION) + 1
    print(f"{name}\nQEMU    {in_qemu.astype(int).tolist()}\nunicorn {in_unicorn}")
    np.testing.assert_allclose(in_qemu, in_unicorn, rtol=0.01)  # each image has its own memcpy and memset
