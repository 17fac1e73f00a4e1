"""The cap on a step's sweeps, and the split of a step into preparation and feedback."""

import ctypes
import functools
from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification

PROBLEMS = Path(__file__).parent.parent / "problems"
PRECISIONS = ["float64", "float32"]


@functools.cache
def problem(name):
    return load_specification(PROBLEMS / f"{name}.py")


def noisy(name):
    return problem(name).scenario.replace(disturbance=cg.Uniform(-0.01, 0.01), requirements=())


def closed_loop(name, built, steps=60):
    """Yields each state, for the caller to step `built` at, under noise."""
    model, rng = built.controller.model, np.random.default_rng(0)
    plant = ca.Function("plant", [model.state, model.input], [model.next_state])
    state = np.array(problem(name).scenario.initial_state)
    for _ in range(steps):
        yield state
        state = np.array(plant(state, built.plan.inputs[0].astype(float))).ravel()
        state += rng.uniform(-0.01, 0.01, state.size)


def tracker(**options):
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    model = cg.Model(x, u, ode=ca.vertcat(x[1], u - ca.sin(x[0])), dt=0.1)
    cost = (x[0] - cg.Parameter("target", 1.0)) ** 2 + 0.1 * x[1] ** 2 + 0.01 * u**2
    return cg.MPC(model, 20, cost, constraints=[ca.fabs(u) <= 2, x[1] <= 0.7], **options)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["cartpole", "quadrotor_obstacles"])
def test_a_capped_loop_stays_legal_and_nearly_as_good(name, precision):
    controller = problem(name).controller.replace(iterations=1)
    free = cg.simulate(controller, noisy(name), precision)
    built = cg.build(controller.replace(max_sweeps=2), precision)
    assert cg.simulate(built, noisy(name)).cost <= 1.03 * free.cost

    built.reset()
    built.solve(problem(name).scenario.initial_state)
    lower, upper = (
        np.array(ca.evalf(b)).ravel() for b in (controller.limits.input_lower, controller.limits.input_upper)
    )
    statuses = set()
    for state in closed_loop(name, built):
        written = built.step(state)
        assert built.status.sweeps <= 2
        assert np.all((lower <= written) & (written <= upper))
        statuses.add(built.status.name)
    assert {"OK", "WORK_LIMIT"} <= statuses


@pytest.mark.parametrize("options", [{"iterations": 1}, {}])
def test_steps_that_are_cut_short_catch_up(options):
    capped, free = cg.build(tracker(max_sweeps=3, **options)), cg.build(tracker())
    state, names = np.array([-1.0, 0.0]), []
    for _ in range(40):
        written = capped.step(state)
        names.append(capped.status.name)
        expected = free.step(state)
        state = np.array([state[0] + 0.1 * state[1], state[1] + 0.1 * (written[0] - np.sin(state[0]))])
    assert names[0] == "WORK_LIMIT"
    assert written == pytest.approx(expected, abs=1e-3)
    assert state[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("value", [0, -1, 2.5, 10**6])
def test_a_senseless_budget_is_refused(value):
    with pytest.raises(cg.SpecError, match="max_sweeps"):
        tracker(max_sweeps=value)


@pytest.mark.parametrize("target", ["host", "generic"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-7), ("float32", 2e-3)])
@pytest.mark.parametrize("iterations", [1, None])
def test_a_prepared_step_gives_the_same_input(iterations, precision, tolerance, target):
    controller = problem("unicycle").controller.replace(iterations=iterations)
    plain, prepared = (cg.build(controller, precision, target) for _ in range(2))
    for built in (plain, prepared):
        built.solve(problem("unicycle").scenario.initial_state)
    for state in closed_loop("unicycle", plain):
        prepared.prepare()
        assert prepared.step(state) == pytest.approx(plain.step(state), abs=tolerance)
        assert prepared.status == plain.status


def change_the_target(built):
    built.params.target = -1.0


@pytest.mark.parametrize(
    "between",
    [
        change_the_target,
        lambda built: built.plan,
        lambda built: built.prepare(),
        lambda built: built.step([np.nan, 0]),
        lambda built: built.solve([0.5, 0]),
    ],
    ids=["parameters", "plan", "prepare", "missed step", "solve"],
)
def test_nothing_between_a_preparation_and_its_step_spoils_it(between):
    plain, prepared = (cg.build(tracker(iterations=1)) for _ in range(2))
    prepared.prepare()  # with no plan yet
    for built in (plain, prepared):
        built.step([0.8, 0.1])
    prepared.prepare()
    for built in (plain, prepared):
        between(built)
    assert prepared.step([0.85, 0.2]) == pytest.approx(plain.step([0.85, 0.2]), abs=1e-9)


def test_a_prepared_controller_can_be_copied():
    pytest.importorskip("elftools", reason="needs the firmware extra")
    built = cg.build(tracker(iterations=1))
    built.step([0.8, 0.1])
    built.prepare()
    size = built.footprint.ram
    space, state, written = np.zeros(size // 8 + 16), np.array([0.85, 0.2]), np.zeros(1)
    address = space.ctypes.data + (built.address + 8 - space.ctypes.data) % 64  # aligned differently
    ctypes.memmove(address, built.address, size)
    built.library.controller_step(*map(ctypes.c_void_p, (address, state.ctypes.data, written.ctypes.data)))
    assert written == pytest.approx(built.step(state), abs=1e-9)


def test_preparing_leaves_a_small_part_of_the_step():
    pytest.importorskip("unicorn", reason="needs the firmware extra")
    built = cg.build(problem("quadrotor_firmware").controller, target="cortex-m4f")
    state = np.full(12, 0.01)
    built.solve(state)
    built.step(state)
    whole = built.instructions
    built.prepare()
    built.step(state)
    assert built.instructions < 0.2 * whole


def test_resting_on_a_limit_takes_one_sweep_a_step():
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    model = cg.Model(x, u, ode=ca.vertcat(x[1], u - ca.sin(x[0]) - x[1]), dt=0.1)
    cost = (x[0] - 1) ** 2 + 0.1 * x[1] ** 2 + 0.01 * u**2
    built = cg.build(cg.MPC(model, 30, cost, constraints=[ca.fabs(u) <= 3, x[0] <= 0.8], iterations=1))
    run = cg.simulate(built, cg.Scenario([0, 0], 80))
    assert run.states[-1, 0] == pytest.approx(0.8, abs=1e-6)
    assert built.status.active > 10
    assert built.status.sweeps == 1
