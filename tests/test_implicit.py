"""The implicit integrator, through the generated C: its order, its stability and its sensitivities."""

import warnings

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ctrlgen as cg
from ctrlgen.methods.mpc.elimination import lean_jacobian

pytestmark = pytest.mark.filterwarnings("ignore:.*is unstable with steps")
both_precisions = pytest.mark.parametrize("precision", ["float64", "float32"])

a, b, c, u = (ca.SX.sym(name) for name in "abcu")
REACTION = 7.2e10 * ca.exp(-8750 / b) * a
# Each is (ode, initial state, input, dt, steps, the error allowed at the end as a share of each state's peak).
STIFF = {
    "robertson": (
        [-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2],
        *([1, 0, 0], 0, 0.1, 400, 1e-3),
    ),
    "van der pol": ([b, 1000 * (1 - a**2) * b - a], [2, 0], 0, 10, 70, 1e-3),
    "ignition": ([1 - a - REACTION, 350 - b + 209.2 * REACTION + 2.092 * (u - b)], [0.5, 350], 350, 0.02, 100, 1e-3),
    "input jump": ([-1000 * (a**3 + a - u), a - b], [0, 0], 2, 0.1, 60, 1e-3),
}


def plant(ode, dt, **options):
    return cg.Model([a, b, c][: len(ode)], u, ode=ode, dt=dt, **({"integrator": "implicit"} | options))


def compiled(model, formula, precision="float64"):
    """A function from the state and input to `formula`, as a feedback law computes it."""
    outer = cg.Model(model.signals, ca.SX.sym("out", formula.numel()), next_state=model.signals)
    built = cg.build(cg.Feedback(outer, law=formula), precision)

    def evaluate(state, input):
        values = built.step([*state, input])
        return values if built.status.ok else np.nan * values

    return evaluate


def final_state(model, state, input, steps, precision="float64"):
    step = compiled(model, model.next_state, precision)
    for _ in range(steps):
        state = step(state, input)
    return state


def exact(model, state, input, duration):
    slope = ca.Function("slope", [model.state, model.input], [model.ode])
    run = solve_ivp(lambda _, x: slope(x, input).full().ravel(), (0, duration), state, "LSODA", rtol=1e-12, atol=1e-14)
    return run.y.T


@pytest.mark.parametrize("ode", [[b, (1 - a**2) * b - a + u], [b, u - 4 * a - b]], ids=["nonlinear", "linear"])
def test_it_has_order_three(ode):
    truth = exact(plant(ode, 1), [2, 0], 0.5, 2)[-1]
    errors = [np.abs(final_state(plant(ode, 2 / n), [2, 0], 0.5, n) - truth).max() for n in (80, 160, 320)]
    print("orders", -np.diff(np.log2(errors)))
    assert -np.diff(np.log2(errors)) == pytest.approx([3, 3], abs=0.1)


def test_it_damps_an_infinitely_fast_mode_in_one_step():
    assert abs(final_state(plant([-1e9 * a], 1), [1], 0, 1)[0]) < 1e-8


@both_precisions
@pytest.mark.parametrize("name", STIFF)
def test_it_follows_stiff_plants_on_which_rk4_blows_up(name, precision):
    ode, start, input, dt, steps, allowed = STIFF[name]
    truth = exact(plant(ode, dt), start, input, dt * steps)
    peak = np.abs(truth).max(axis=0)
    error = (np.abs(final_state(plant(ode, dt), start, input, steps, precision) - truth[-1]) / peak).max()
    print(name, precision, f"{error:.1e}")
    assert error <= allowed
    assert not np.all(np.abs(final_state(plant(ode, dt, integrator="rk4"), start, input, steps, precision)) < 10 * peak)


def test_units_do_not_matter_in_float32():
    ode, start, input, dt, steps, allowed = STIFF["ignition"]
    x, units = ca.vertcat(a, b), np.array([1e-6, 1e4])
    scaled = plant(ca.vertsplit(ca.substitute(ca.vertcat(*ode), x, x / units) * units), dt)
    truth = exact(plant(ode, dt), start, input, dt * steps)[-1]
    assert final_state(scaled, start * units, input, steps, "float32") / units == pytest.approx(truth, rel=allowed)


def test_a_state_that_feeds_itself_is_not_the_first_pivot():
    rate = 1 / 0.435866521508459  # its diagonal entry of the Newton matrix is zero, although the plant is stable
    model = plant([rate * a - 10 * b, 10 * a - 10 * b], 1)
    assert np.abs(final_state(model, [1, 1], 0, 20)).max() < 1e-9


def test_substeps_and_longer_stages_are_the_same_method():
    ode, start, input, dt, *_ = STIFF["ignition"]
    model = plant(ode, dt, substeps=3)
    assert final_state(model, start, input, 2) == pytest.approx(final_state(plant(ode, dt / 3), start, input, 6), 1e-13)
    longer = compiled(model.changed(state=ca.vertcat(a, b, c)), model.after(c, (1, 4)))
    assert longer([*start, 4], input) == pytest.approx(final_state(plant(ode, 4 * dt / 3), start, input, 3), 1e-13)


@pytest.mark.parametrize(("name", "point"), [("ignition", [0.1, 420, 305]), ("robertson", [0.9, 3e-5, 0.1, 1])])
def test_first_and_second_sensitivities_match_finite_differences(name, point):
    model, point = plant(STIFF[name][0], STIFF[name][3], substeps=2), np.array(point)
    first = ca.vec(ca.jacobian(model.next_state, model.signals))
    values = ca.vertcat(model.next_state, first)
    function = compiled(model, ca.vertcat(values, ca.vec(ca.jacobian(values, model.signals))))
    value, found = np.split(function(point[:-1], point[-1]), [values.numel()])
    for step, slopes in zip(1e-5 * np.diag(point), found.reshape(point.size, -1), strict=True):
        above, below = (function(z[:-1], z[-1])[: values.numel()] for z in (point + step, point - step))
        assert np.all(
            np.abs((above - below) / 2 - slopes * step.sum()) <= 1e-6 * np.abs(above - below) + 1e-11 * np.abs(value)
        )


def servo(**options):
    """A fast nonlinear current behind a slow speed, in units eight decades apart."""
    current, speed = 1e3 * a, 1e-5 * b
    return plant([-2 * (current + 0.1 * current**3 - u), 1e5 * (current - speed)], 0.1, **options)


def servo_control(model, **options):
    return cg.MPC(model, 10, (1e-5 * b - 1) ** 2 + 0.01 * (u - 1.1) ** 2, constraints=[ca.fabs(u) <= 2], **options)


SERVO_RUN = cg.Scenario([0, 0], 50, requirements=[cg.finally_(ca.fabs(b - 1e5) <= 1e3)])


@pytest.mark.parametrize(
    ("target", "options"), [("host", {"stage_periods": [1] * 5 + [3] * 5}), ("cortex-m4f", {"iterations": 1})]
)
def test_an_mpc_passes_validation_in_float32(target, options):
    if target != "host":
        pytest.importorskip("unicorn", reason="needs the firmware extra")
    result = cg.validate(servo_control(servo(), **options), SERVO_RUN, target=target, precision="float32")
    assert (result.failures, result.unchecked) == ([], ["budget"])


@both_precisions
def test_an_ekf_finds_the_fast_state(precision):
    model = servo()
    ekf = cg.EKF(model, b, [1e-6, 10], 100, initial_state=[1e-3, 0], initial_spread=[1e-3, 1e3])
    run = cg.simulate(servo_control(model, estimator=ekf), SERVO_RUN.replace(noise=cg.Normal(0, 100)), precision)
    assert run.failures == []
    assert np.abs(run.estimation.errors[5:, 0]).max() < 1e-5


def test_an_unstable_explicit_integrator_draws_a_warning():
    with pytest.warns(cg.SpecWarning, match='rk4 is unstable with steps of 0.1 s.*integrator="implicit", or substeps='):
        cg.build(servo_control(servo(integrator="rk4")))
    gentle = plant([-20 * a + u, a - b], 0.1, integrator="rk4")
    with pytest.warns(cg.SpecWarning, match="time scale of 0.05 s.*steps of 0.3 s.*substeps=3"):
        cg.build(servo_control(gentle, stage_periods=[1] * 5 + [3] * 5))
    with pytest.warns(cg.SpecWarning, match="simulated plant.*euler is unstable"):
        cg.simulate(cg.Feedback(servo(integrator="euler"), law=1), SERVO_RUN)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cg.build(servo_control(gentle))
        cg.build(servo_control(plant([b, 100 * a + u], 0.1, integrator="euler")))  # unstable by nature


@pytest.mark.parametrize(("size", "most"), [(2, 1000), (6, 7000), (12, 27_000)])
def test_the_jacobian_of_a_chain_stays_small(size, most):
    x, operations = ca.SX.sym("x", size), {}
    padded = ca.vertcat(u, x, 0)
    for integrator in ("rk4", "implicit"):
        model = cg.Model(x, u, ode=1000 * (padded[:-2] - 2 * x + padded[2:]) - x**3, dt=0.1, integrator=integrator)
        values = ca.vertcat(model.next_state, *lean_jacobian(model.next_state, model.signals).nonzeros())
        operations[integrator] = ca.n_nodes(model.next_state), ca.n_nodes(ca.cse(values))
    print(size, "states: step, and with its Jacobian", operations)
    assert operations["implicit"][1] <= most


def test_a_large_dense_model_is_refused_at_once():
    x = ca.SX.sym("x", 100)
    with pytest.raises(cg.SpecError, match="operations in one period"):
        cg.Model(x, u, ode=u - x * ca.sumsqr(x), dt=1, integrator="implicit")
