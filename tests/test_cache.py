"""The cache of compiled libraries never gives a wrong one, and never stands in the way."""

import json
import os
import subprocess
import sys
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from specimens import COST, MODEL, angle, plain_law, rate, torque

import ctrlgen as cg

STEP = "import ctrlgen, specimens; print(ctrlgen.build(specimens.plain_law()).step([1, 1])[0])"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache's θ folder"
    monkeypatch.setenv("CTRLGEN_CACHE", str(folder))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return folder


def steps_in_processes(count):
    """A library that is loaded must not be overwritten, so tests that damage one load it elsewhere."""
    processes = [subprocess.Popen([sys.executable, "-c", STEP], stdout=subprocess.PIPE) for _ in range(count)]
    return [float(process.communicate()[0]) for process in processes]


def contents(cache):
    return {path.name: path.stat().st_mtime_ns for path in cache.iterdir()}


def test_an_equal_controller_is_not_compiled_again(cache):
    assert steps_in_processes(3) == [-25] * 3
    before = contents(cache)
    assert len(list(cache.glob("*.so"))) == len(list(cache.glob("*.json"))) == 1
    assert cg.build(plain_law()).step([1, 1]) == -25
    assert contents(cache) == before


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.so", lambda path: path.write_bytes(path.read_bytes()[:2000])),
        ("*.so", Path.unlink),
        ("*.json", lambda path: path.write_bytes(b"\xff{")),
        ("*.json", lambda path: path.write_text(json.dumps([1]))),
    ],
    ids=["cut library", "missing library", "garbled record", "other record"],
)
def test_a_damaged_entry_is_rebuilt(cache, pattern, damage):
    steps_in_processes(1)
    (path,) = cache.glob(pattern)
    damage(path)
    assert cg.build(plain_law()).step([1, 1]) == -25


def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.write_text("a file")
    with pytest.raises(cg.BuildError, match="CTRLGEN_CACHE"):
        cg.build(plain_law())


def test_a_failed_compilation_leaves_nothing(cache, monkeypatch):
    monkeypatch.setenv("CTRLGEN_CFLAGS", "-Dcontroller_step=1")
    with pytest.raises(cg.BuildError, match="failed"):
        cg.build(plain_law())
    assert contents(cache) == {}


def test_builds_of_one_controller_share_no_state():
    controller = cg.Feedback(MODEL, cg.Parameter("level", 1.0))
    first, second = cg.build(controller), cg.build(controller)
    first.params.level = 2
    assert (first.step([0, 0]), second.step([0, 0])) == (2, 1)


def test_laws_that_differ_in_one_detail_get_their_own_libraries():
    swapped = cg.Model([rate, angle], torque, next_state=MODEL.next_state, dt=0.05)
    twins = [ca.SX.sym("twin"), ca.SX.sym("twin")]
    twinned, memory = cg.Model(twins, torque, next_state=twins), ca.SX.sym("memory")
    long = np.arange(2000.0)  # NumPy abbreviates the text of so long an array
    laws = [
        (cg.Feedback(MODEL, angle), 1),
        (cg.Feedback(swapped, angle), 2),
        (cg.Feedback(twinned, twins[0]), 1),
        (cg.Feedback(twinned, twins[1]), 2),
        (cg.Feedback(MODEL, 0.1 * angle), 0.1),
        (cg.Feedback(MODEL, np.nextafter(0.1, 1) * angle), np.nextafter(0.1, 1)),
        (cg.Feedback(MODEL, memory, [cg.Memory(memory, memory, 3)]), 3),
        (cg.Feedback(MODEL, memory, [cg.Memory(memory, memory, 4)]), 4),
        (cg.Feedback(MODEL, cg.Parameter("long", long)[1000]), 1000),
        (cg.Feedback(MODEL, cg.Parameter("long", np.where(long == 1000, 7, long))[1000]), 7),
    ]
    assert [cg.build(law).step([1, 2])[0] for law, _ in laws] == [expected for _, expected in laws]


def test_every_argument_of_an_mpc_changes_its_hash():
    base = cg.MPC(MODEL, 10, COST)
    changes = {
        "model": [cg.Model(MODEL.state, torque, ode=MODEL.ode, dt=0.05, substeps=2)],
        "horizon": [11],
        "stage_cost": [2 * COST, *(COST * cg.Parameter("p", 1.0, per_stage) for per_stage in (False, True))],
        "terminal_cost": [rate**2],
        "constraints": [rate <= 1, rate >= 1, rate == 1, cg.soft(rate <= 1, 1), cg.soft(rate <= 1, 2)],
        "terminal_constraints": [rate <= 1],
        "iterations": [1, 50],
        "max_iterations": [1],
        "initial_guess": [[0.0], [1.0], ([0.0, 0.0], [0.0])],
        "plausible": [rate <= 1],
        "fallback": [0, 1],
        "max_sweeps": [5],
        "max_missed": [4],
    }
    variants = [base, *(base.replace(**{name: value}) for name, values in changes.items() for value in values)]
    assert len({variant.digest() for variant in variants}) == len(variants)
    assert base.replace().digest() == base.digest()
