"""Input rates, delay, longer stages and the applied input, against problems transformed by hand."""

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg

PRECISIONS = {"float64": 1e-6, "float32": 2e-3}
DT = 0.1
x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
ODE = ca.vertcat(x[1], u - ca.sin(x[0]) - 2 * x[1])
MODEL = cg.Model(x, u, ode=ODE, dt=DT)
PLANT = ca.Function("plant", [x, u], [MODEL.next_state])
COST = (x[0] - 1) ** 2 + 0.1 * x[1] ** 2 + 0.01 * u**2


def advance(state, input):
    return np.array(PLANT(state, float(np.ravel(input)[0]))).ravel()


def ipopt(start, last, periods, rate_limit, rate_weight):
    """The same problem with no transform: rates are differences of the variables."""
    opti, cost, state, inputs = ca.Opti(), 0, ca.DM(start), []
    stage = ca.Function("stage", [x, u], [COST])
    for length in periods:
        inputs.append(opti.variable())
        rate = (inputs[-1] - last) / (length * DT)
        opti.subject_to(opti.bounded(-rate_limit, rate, rate_limit))
        opti.subject_to(opti.bounded(-2, inputs[-1], 2))
        cost += length * (stage(state, inputs[-1]) + rate_weight * rate**2)
        step = ca.Function("step", [x, u], [cg.Model(x, u, ode=ODE, dt=length * DT).next_state])
        state, last = step(state, inputs[-1]), inputs[-1]
    opti.minimize(cost)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0})
    solution = opti.solve()
    return solution.value(ca.vertcat(*inputs)), solution.value(cost)


def rate_limited(model=MODEL, horizon=12, **options):
    limits = [ca.fabs(u) <= 2, ca.fabs(model.input_rate) <= 3]
    return cg.MPC(model, horizon, COST + 1e-3 * model.input_rate**2, constraints=limits, **options)


def rate_limited_law(**options):
    limits = [ca.fabs(u) <= 2, ca.fabs(MODEL.input_rate) <= 3]
    return cg.Feedback(MODEL, law=10 * (1 - x[0]) - 5 * x[1], constraints=limits, **options)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("periods", [[1] * 12, [1] * 5 + [2] * 4 + [4] * 3])
def test_a_plan_with_rates_is_ipopts(periods, precision):
    built = cg.build(rate_limited(stage_periods=periods), precision)
    for start, last in [([0.0, 0.0], 0.0), ([2.0, 0.5], 1.5), ([-1.0, 0.0], -2.0)]:
        built.reset()
        built.set_applied([last])
        plan = built.solve(start)
        inputs, cost = ipopt(start, last, periods, 3, 1e-3)
        assert plan.status.ok
        assert plan.states.shape == (13, 2)
        assert plan.cost == pytest.approx(cost, rel=PRECISIONS[precision])
        assert plan.inputs.ravel() == pytest.approx(inputs, abs=10 * PRECISIONS[precision])


def test_long_stages_of_a_discrete_model_repeat_its_step():
    model = cg.Model(x, u, next_state=MODEL.next_state, dt=DT)
    plan = cg.build(cg.MPC(model, 4, COST, stage_periods=[1, 1, 3, 5])).solve([0, 0])
    state = np.zeros(2)
    for stage, length in enumerate([1, 1, 3, 5]):
        for _ in range(length):
            state = advance(state, plan.inputs[stage])
        assert plan.states[stage + 1] == pytest.approx(state, abs=1e-8)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "controller",
    [
        rate_limited(fallback=[-2]),
        rate_limited(fallback=[-2], iterations=1),
        rate_limited(fallback=[-2], iterations=1, max_sweeps=2, stage_periods=[1] * 8 + [3] * 4),
        rate_limited_law(fallback=[-2]),
    ],
)
def test_rate_limits_hold_on_every_step(controller, precision):
    built, state, random = cg.build(controller, precision), np.zeros(2), np.random.default_rng(0)
    built.set_applied([0])
    inputs, statuses = [0.0], set()
    for step in range(200):
        is_lost = 40 <= step < 70
        spike = random.choice([0, 50, 1e9], p=[0.9, 0.05, 0.05]) if step < 120 else 0
        inputs.append(float(built.step([np.nan, 0] if is_lost else state + spike)[0]))
        statuses.add(built.status.name)
        state = advance(state, inputs[-1])
    assert np.abs(np.diff(inputs)).max() <= 3 * DT
    assert np.abs(np.diff(inputs)).max() > 0.999 * 3 * DT
    assert inputs[70] == -2
    assert "FALLBACK" in statuses
    assert state[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("controller", [rate_limited(), rate_limited_law()])
def test_rates_count_from_the_applied_input_and_bounds_win(controller):
    built = cg.build(controller)
    built.step([0, 0])
    built.set_applied([-1.0])
    assert built.step([0, 0]) == pytest.approx([-0.7])
    built.set_applied([5.0])
    assert built.step([0, 0]) == [2.0]
    with pytest.raises(cg.SpecError, match="applied input"):
        built.set_applied([np.nan])


@pytest.mark.parametrize("make", [rate_limited, lambda model: cg.Feedback(model, law=10 * (1 - x[0]) - 5 * x[1])])
def test_a_compensated_delay_only_postpones_the_loop(make):
    """With an exact model, the delayed loop is the prompt one, started where the plant is when the delay ends."""
    prompt = cg.build(make(MODEL))
    delayed = cg.build(make(cg.Model(x, u, ode=ODE, dt=DT, input_delay=0.3)))
    for built in (prompt, delayed):
        built.set_applied([0.5])
    pending, late = [0.5] * 3, np.array([0.2, 0.0])
    early = advance(advance(advance(late, 0.5), 0.5), 0.5)
    for _ in range(30):
        written, expected = delayed.step(late), prompt.step(early)
        assert written == pytest.approx(expected, abs=1e-6)
        pending.append(written)
        late, early = advance(late, pending.pop(0)), advance(early, expected)


def test_a_preview_starts_now_and_the_plan_after_the_delay():
    wind = cg.Parameter("wind", 0.0, per_stage=True)
    model = cg.Model(x[0], u, next_state=x[0] + u + wind, input_delay=2)
    built = cg.build(cg.MPC(model, 3, x[0] ** 2 + 1e-9 * u**2, x[0] ** 2))
    built.set_applied([0])
    built.params.wind = [1, 2, 4, 8, 16, 32]
    plan = built.solve([0.0])
    assert plan.states[0] == pytest.approx([3])
    assert plan.inputs.ravel() == pytest.approx([-7, -8, -16], abs=1e-5)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("make", [rate_limited, rate_limited_law])
def test_an_augmentation_removes_the_offset_of_a_load(make, precision):
    total = ca.SX.sym("total")
    integral = cg.Augmentation(u + total, [cg.Memory(total, total + DT * (1 - x[0]))])
    errors = []
    for augmentation in (None, integral):
        built, state = cg.build(make(augmentation=augmentation), precision), np.array([1.0, 0.0])
        for _ in range(1500):
            state = advance(state, built.step(state) - 0.3)
        errors.append(abs(state[0] - 1))
    assert errors[0] > 0.02
    assert errors[1] < 1e-4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cg.Model(x, u, ode=ODE, dt=DT, input_delay=0.25), "2.5 periods"),
        (lambda: cg.Model(x, u, ode=ODE, dt=DT, input_delay=-0.1), "not negative"),
        (lambda: cg.MPC(MODEL, 3, COST, constraints=[MODEL.input_rate >= 1]), "would not let the input rest"),
        (lambda: cg.MPC(MODEL, 3, COST, MODEL.input_rate**2), "terminal_cost uses 'u_rate'"),
        (lambda: cg.MPC(MODEL, 3, COST, stage_periods=[1, 2]), "needs 3 entries"),
        (lambda: cg.MPC(MODEL, 3, COST, stage_periods=[2, 2, 2]), "start at 1"),
        (lambda: cg.MPC(MODEL, 3, COST, augmentation=cg.Augmentation([u, u])), "augmentation's law"),
        (lambda: cg.MPC(MODEL, 3, COST, estimator=MODEL), "estimator must be"),
        (lambda: cg.Feedback(MODEL, 0, constraints=[cg.soft(MODEL.input_rate <= 1, 1)]), "hard bounds"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(cg.SpecError, match=message):
        make()
