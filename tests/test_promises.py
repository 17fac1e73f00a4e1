"""What generated C promises of its text and its object code. test_bad_values.py covers its conduct at run time."""

import graphlib
import os
import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import specimens
from specimens import compile_strictly, run

import ctrlgen as cg

PRECISIONS = ["float64", "float32"]
SPECIMENS = specimens.ALL + specimens.ESTIMATING
every_specimen = pytest.mark.parametrize("specimen", SPECIMENS, ids=lambda specimen: specimen.__name__)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF objects")

COMPILERS = ["gcc", "clang", "g++", "clang++"]
NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
FLAGS = [
    "-O2",
    f"-Os {NATIVE}",
    f"-O2 -ffast-math {NATIVE}",
    "-Os",
    "-O2 -DCTRLGEN_PORTABLE",
    "-O2 -ffast-math",
    f"-O2 {NATIVE}",
]
CORTEX_M4F = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
MEMORY_FUNCTIONS = {"memcpy", "memmove", "memset"}


def symbols(folder, tool="nm"):
    """The kind of each symbol in unit.o, by name."""
    lines = (line.split() for line in run(tool, "-P", "unit.o", folder=folder).splitlines())
    return {name: kind for name, kind, *_ in lines if name != "_GLOBAL_OFFSET_TABLE_"}


def assert_self_contained(table, allowed=MEMORY_FUNCTIONS):
    assert {name for name, kind in table.items() if kind == "U"} <= allowed
    assert not {name for name, kind in table.items() if kind not in "UTtRr"}, "writable data"
    exported = {name for name, kind in table.items() if kind in "TR"}
    assert {"unit_init", "unit_step"} <= exported
    assert all(name.startswith("unit_") for name in exported)


@on_linux
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("precision", PRECISIONS)
@every_specimen
def test_it_compiles_cleanly_and_needs_nothing(specimen, precision, compiler, tmp_path):
    # The flags rotate, so that each compiler meets each set in some MPC.
    turn = 2 * SPECIMENS.index(specimen) + PRECISIONS.index(precision) + 2 * COMPILERS.index(compiler)
    cg.generate(specimen(), tmp_path, "unit", precision)
    flags = FLAGS[turn % len(FLAGS)].split()
    compile_strictly(compiler, *flags, "-fno-stack-protector", "-c", "unit.c", folder=tmp_path)
    assert_self_contained(symbols(tmp_path))


@pytest.mark.parametrize("flags", ["-O2", "-Os", "-O2 -ffast-math"])
@every_specimen
def test_float32_holds_no_double(specimen, flags, tmp_path):
    """This processor has no double arithmetic, so any would show as a call."""
    cg.generate(specimen(), tmp_path, "unit", "float32", "generic")
    compile_strictly("arm-none-eabi-gcc", *CORTEX_M4F, *flags.split(), "-c", "unit.c", folder=tmp_path)
    assert_self_contained(symbols(tmp_path, "arm-none-eabi-nm"))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_with_no_fpu_it_needs_only_soft_float(precision, tmp_path):
    cg.generate(specimens.full_mpc(), tmp_path, "unit", precision, "generic")
    compile_strictly("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-mthumb", "-Os", "-c", "unit.c", folder=tmp_path)
    table, f = symbols(tmp_path, "arm-none-eabi-nm"), "f" if precision == "float32" else "d"
    soft_float = {name for name in table if re.fullmatch(rf"__aeabi_({f}[a-z]+|u?i2{f}|{f}2u?iz)", name)}
    assert soft_float
    assert_self_contained(table, MEMORY_FUNCTIONS | soft_float)


@on_linux
@every_specimen
def test_no_recursion_and_no_growing_stack(specimen, tmp_path):
    cg.generate(specimen(), tmp_path, "unit", target="generic")
    compile_strictly("gcc", "-O0", "-fcallgraph-info=su", "-c", "unit.c", folder=tmp_path)
    report, callees = (tmp_path / "unit.ci").read_text(), {}
    for caller, callee in re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', report):
        callees.setdefault(caller, set()).add(callee)
    assert "unit_step" in graphlib.TopologicalSorter(callees).static_order()  # which raises on a cycle
    assert "__indirect_call" not in report
    assert "(dynamic)" not in report


@pytest.mark.parametrize("specimen", [specimens.full_mpc, specimens.wide_mpc], ids=lambda specimen: specimen.__name__)
def test_the_instructions_do_not_grow_with_the_horizon(specimen, tmp_path):
    """The statements are the same but for their layout. Larger address offsets take more bytes to encode."""
    sizes, statements = [], []
    for horizon in (200, 20_000):
        cg.generate(specimen(horizon), tmp_path, "unit", target="generic")
        compile_strictly("arm-none-eabi-gcc", *CORTEX_M4F, "-Os", "-c", "unit.c", folder=tmp_path)
        sizes.append(int(re.search(r"\.text +(\d+)", run("arm-none-eabi-size", "-A", "unit.o", folder=tmp_path))[1]))
        statements.append((tmp_path / "unit.c").read_text().count(";"))
    assert statements[1] == pytest.approx(statements[0], rel=0.01)
    assert sizes[1] <= 1.15 * sizes[0]


TOGETHER = """
#include <cstdio>
#include "narrow.h"
#include "wide.h"

static narrow_t first, second;
static wide_t third;

int main()
{
    narrow_init(&first);
    narrow_init(&second);
    wide_init(&third);
    second.params.limits[0] = -4.5f;
    for (int k = 0; k < 5; ++k) {
        const double precise[wide_NX] = {0.375 - k / 16.0, 0};
        const float coarse[narrow_NX] = {static_cast<float>(precise[wide_X_angle]), 0};
        float a, b;
        double c;
        if (narrow_step(&first, coarse, &a) + narrow_step(&second, coarse, &b) + wide_step(&third, precise, &c)) {
            return 1;
        }
        std::printf("%.17g %.17g %.17g\\n", static_cast<double>(a), static_cast<double>(b), c);
    }
}
"""


def test_two_precisions_and_two_instances_share_a_binary(tmp_path):
    controller = specimens.full_mpc()
    cg.generate(controller, tmp_path, "narrow", "float32")
    cg.generate(controller, tmp_path, "wide", "float64")
    (tmp_path / "main.cpp").write_text(TOGETHER)
    compile_strictly("gcc", "-O1", "-c", "narrow.c", "wide.c", folder=tmp_path)
    run("g++", *specimens.WARNINGS, "main.cpp", "narrow.o", "wide.o", "-o", "main", folder=tmp_path)
    instances = [cg.build(controller, precision) for precision in ("float32", "float32", "float64")]
    instances[1].params.limits[0] = -4.5
    expected = np.array([[built.step([0.375 - k / 16, 0])[0] for built in instances] for k in range(5)])
    assert expected[0].tolist() == [-5, -4.5, -5]
    assert np.loadtxt(run(str(tmp_path / "main")).splitlines()) == pytest.approx(expected, abs=1e-3)


RENDER = """
import sys, casadi, ctrlgen, specimens
clutter = [casadi.SX.sym("clutter", 7) for _ in range(int(sys.argv[1]))]  # moves every later symbol in memory
for specimen in specimens.ALL + specimens.ESTIMATING:
    print(ctrlgen.render_c(specimen()), ctrlgen.render_c(specimen(), target="generic"))
"""


def test_equal_input_gives_equal_bytes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    texts = {"".join(f"{cg.render_c(s())} {cg.render_c(s(), target='generic')}\n" for s in SPECIMENS)}
    for seed in ("1", "777"):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        texts.add(run(sys.executable, "-c", RENDER, seed))
    assert len(texts) == 1


def test_the_banner_says_where_the_code_came_from():
    banners = [
        text[: text.index("*/")]
        for horizon in (10, 11)
        for text in cg.render_c(specimens.free_mpc(horizon), source="balance.py").values()
    ]
    assert all(word in banner for banner in banners for word in ("balance.py", cg.__version__, "claims no rights"))
    hashes = [re.search(r"hash (\w+)", banner)[1] for banner in banners]
    assert hashes[0] == hashes[1] != hashes[2] == hashes[3]


def test_the_header_says_what_lasting_failure_does():
    assert "HOLDS THE LAST INPUT" in cg.render_c(specimens.full_law())["controller.h"]
    assert "the fallback: 0.25" in cg.render_c(specimens.full_law(fallback=0.25))["controller.h"]


@every_specimen
def test_no_measurement_makes_a_step_outlast_its_capped_loops(specimen):
    """Observed, not proved: wild measurements cost at most what the build that runs every loop to its cap does."""
    pytest.importorskip("unicorn", reason="needs the firmware extra")
    controller = specimen()
    built = cg.build(controller, target="cortex-m4f")
    capped = cg.build(controller, target="cortex-m4f", flags=["-DCTRLGEN_WORST_CASE"])
    calm = np.full(len(built.interface.measurements), 0.1)
    capped.step(calm)
    bound = capped.instructions
    capped.step(calm)  # an estimator's first step has nothing to predict
    bound = max(bound, capped.instructions)
    random = np.random.default_rng(0)
    for size in (1, 1e3, np.nan, 1e12, 1, np.inf, 1e-30, 1e6, 1):
        built.step(size * random.standard_normal(calm.size))
        assert 0 < built.instructions <= bound, size
