"""The Riccati path on random quadratic programmes, against Clarabel and the Riccati recursion."""

import platform
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from linear_problems import TERMINAL, TOLERANCE, Family, RiccatiMPC

import ctrlgen as cg

both_precisions = pytest.mark.parametrize("precision", TOLERANCE)

EVERYTHING = Family(5, 3, 13, "inputs states mixed polytope soft terminal_set", varying=True)
FREE = Family(4, 2, 15, varying=True)
BOUNDED = Family(4, 2, 15, "inputs states", varying=True)
FAMILIES = {
    "no constraints": FREE,
    "bounds": BOUNDED,
    "every kind of row": EVERYTHING,
    "redundant rows": Family(3, 2, 12, "inputs states repeated implied terminal_twice"),
    "equal bounds": Family(3, 3, 10, "pinned one_sided soft_equality"),
    "equalities": Family(3, 3, 10, "inputs balanced terminal_point"),
    "unstable and long": Family(3, 2, 150, "inputs states", radius=1.3),
    "horizon 1": Family(2, 2, 1, "inputs states mixed soft terminal_set"),
    "horizon 2": Family(5, 2, 2, "inputs mixed terminal_set"),
    "1e5 beside 1e-3, tiny cost": Family(
        3, 2, 12, "inputs states soft", units=(1e5, 1e-3, 1, 1e-4, 1e3), cost_unit=1e-8
    ),
    "1e5 beside 1e-3, huge cost": Family(3, 2, 12, "inputs mixed", units=(1e-3, 1e5, 1, 1e4, 1e-2), cost_unit=1e8),
}
# States, inputs and stages on both sides of the vector widths.
SIZES = [(1, 1, 7), (6, 1, 8), (7, 1, 9), (8, 1, 6), (2, 9, 14), (12, 3, 16), (16, 4, 17)]


def faults(family, built, problems):
    found = {seed: family.fault(built, p, built.solve(family.pose(built, p))) for seed, p in enumerate(problems)}
    return {seed: fault for seed, fault in found.items() if fault}


@both_precisions
@pytest.mark.parametrize("name", FAMILIES)
def test_a_cold_solve_matches_clarabel(name, precision):
    family = FAMILIES[name]
    assert not faults(family, cg.build(family.controller(RiccatiMPC), precision), map(family.draw, range(25)))


@both_precisions
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_any_size_matches_clarabel(size, precision):
    family = Family(*size, "inputs mixed")
    assert not faults(family, cg.build(family.controller(RiccatiMPC), precision), map(family.draw, range(8)))


@both_precisions
def test_the_free_law_is_riccatis(precision):
    built = cg.build(FREE.controller(), precision)
    for seed in range(10):
        problem = FREE.draw(seed)
        problem = replace(problem, target=0 * problem.target)
        (a, b), (q, r) = np.hsplit(problem.dynamics, [4]), map(np.diag, np.split(problem.weights, [4]))
        value = TERMINAL * q
        for _ in range(FREE.horizon):
            gain = np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
            value = q + a.T @ value @ (a - b @ gain)
        expected = -gain @ problem.start
        assert built.step(FREE.pose(built, problem)) == pytest.approx(
            expected, abs=TOLERANCE[precision] * np.abs(expected).max()
        )
        assert built.plan.cost == pytest.approx(problem.start @ value @ problem.start, rel=TOLERANCE[precision])


@both_precisions
@pytest.mark.parametrize(
    "factors",
    [(1e-5, 1e-5), (1e6, 1e6), (1e3, 1), (1, 1e3), (1e-3, 1), (1, 1e-3)],
    ids=lambda factors: "states {:g}, inputs {:g}".format(*factors),
)
def test_weights_may_change_by_orders_of_magnitude(factors, precision):
    problems = [replace(p, weights=p.weights * np.repeat(factors, [4, 2])) for p in map(BOUNDED.draw, range(15))]
    assert not faults(BOUNDED, cg.build(BOUNDED.controller(), precision), problems)


@both_precisions
@pytest.mark.parametrize("name", ["bounds", "every kind of row", "redundant rows", "equalities"])
def test_a_step_is_right_whatever_its_warm_start(name, precision):
    family = FAMILIES[name]
    built, found = cg.build(family.controller(RiccatiMPC), precision), []
    for problem in map(family.draw, range(100, 120)):
        written = built.step(family.pose(built, problem))
        found.append(family.fault(built, problem, built.plan))
        assert np.array_equal(written, built.plan.inputs[0])
    assert not any(found), found


@both_precisions
def test_one_iteration_solves_a_quadratic_programme(precision):
    built = cg.build(BOUNDED.controller(iterations=1), precision)
    for problem in map(BOUNDED.draw, range(15)):
        built.reset()
        built.step(BOUNDED.pose(built, problem))
        assert built.status.iterations == 1
        assert BOUNDED.fault(built, problem, built.plan) is None


def processor_has(feature):
    info = Path("/proc/cpuinfo")
    return platform.machine() == "x86_64" and info.exists() and feature in info.read_text().split()


@both_precisions
@pytest.mark.parametrize(
    ("target", "flags", "vector_bytes"),
    [
        ("generic", "", 0),
        ("host", "-DCTRLGEN_PORTABLE", 0),
        pytest.param(
            "host", "-march=x86-64", 16, marks=pytest.mark.skipif(not processor_has("sse2"), reason="no SSE2")
        ),
        pytest.param(
            "host", "-march=haswell", 32, marks=pytest.mark.skipif(not processor_has("avx2"), reason="no AVX2")
        ),
    ],
    ids=["generic", "portable", "sse2", "avx2"],
)
def test_every_code_path_matches_clarabel(target, flags, vector_bytes, precision, monkeypatch):
    monkeypatch.setenv("CTRLGEN_CFLAGS", flags)
    built = cg.build(EVERYTHING.controller(), precision, target)
    assert built.lanes == max(1, vector_bytes // np.dtype(precision).itemsize)
    assert not faults(EVERYTHING, built, map(EVERYTHING.draw, range(12)))
