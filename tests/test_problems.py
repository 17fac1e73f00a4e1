"""The files in problems/: the benchmark problems reach their published costs, and every scenario passes."""

import functools
from pathlib import Path

import pytest
from linear_problems import TOLERANCE
from nonlinear_problems import nearby_minimum, violation

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification
from ctrlgen.validation.stages import plan_cost, unroll

PROBLEMS = Path(__file__).parents[1] / "problems"
# IPOPT's cost from the scenario's initial state, and acados's over 100 steps of one iteration each.
PUBLISHED = {
    "cartpole": (1391.136543, 1306.71),
    "unicycle": (252.281732, 252.93),
    "quadrotor": (135.759000, 134.56),
    "quadrotor_obstacles": (1011.303365, 1011.30),
    "chain3": (90.286616, 90.33),
    "chain7": (161.120845, 167.87),
}


@functools.cache
def load(name):
    return load_specification(PROBLEMS / f"{name}.py")


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_cold_solve_reaches_ipopts_cost(name, precision):
    controller, start = load(name).controller, load(name).scenario.initial_state
    plan, tolerance, expected = cg.build(controller, precision).solve(start), TOLERANCE[precision], PUBLISHED[name][0]
    assert plan.status.ok, plan.status
    stages = unroll(controller)
    if plan.cost < expected * (1 - tolerance):  # another local minimum, which IPOPT must confirm
        expected = nearby_minimum(stages, start, plan)
    assert plan.cost == pytest.approx(expected, rel=tolerance)
    assert plan_cost(stages, plan.states, plan.inputs) == pytest.approx(expected, rel=tolerance)
    assert violation(stages, start, plan) <= tolerance


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "float64") for name in PUBLISHED] + [("cartpole", "float32"), ("unicycle", "float32")],
)
def test_one_iteration_a_step_controls_as_well_as_acados(name, precision):
    controller, state = load(name).controller, load(name).scenario.initial_state
    built, stage, cost = cg.build(controller.replace(iterations=1), precision), unroll(controller)[0], 0.0
    assert built.solve(state).status.ok
    for _ in range(100):
        input = built.step(state)
        assert (built.status.name, built.status.iterations) == ("OK", 1)
        cost += float(stage.evaluate(state, input)[0])
        state = stage.step(state, input).full().ravel()
    assert cost <= 1.01 * PUBLISHED[name][1]


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", sorted(path.stem for path in PROBLEMS.glob("*.py")))
def test_every_scenario_passes(name, precision):
    run = cg.simulate(load(name).controller, load(name).scenario, precision)
    assert run.requirements
    assert run.failures == []
    assert run.steps == load(name).scenario.steps
