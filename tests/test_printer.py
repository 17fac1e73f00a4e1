"""Printed kernels against CasADi: every operation with its derivatives, over scalars and over lanes."""

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.symbolic import SUPPORTED, operations_in

pytestmark = pytest.mark.filterwarnings("ignore:.atan2.*at zero")
both_precisions = pytest.mark.parametrize("precision", ["float64", "float32"])
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}

x = ca.SX.sym("x", 2)
a, b = ca.vertsplit(x)  # within (-0.9, 0.9)
OPERATIONS = {
    **{name: getattr(ca, name)(a * b + a / 10) for name in ["asin", "acos", "atanh", "log1p", "tan"]},
    **{
        name: getattr(ca, name)(2 * a + b)
        for name in ["sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh", "exp", "expm1", "erf", "fabs"]
    },
    **{name: getattr(ca, name)(3 + a - b) for name in ["sqrt", "log", "log10", "acosh"]},
    **{name: getattr(ca, name)(4 * a) * b for name in ["sign", "floor", "ceil"]},
    **{name: getattr(ca, name)(a, b) for name in ["fmin", "fmax", "atan2", "hypot", "copysign"]},
    **{name: getattr(ca, name)(7 * a, 1.5 + b) for name in ["fmod", "remainder"]},
    "erfinv": ca.erf(ca.erfinv(a * b + a / 10)),
    "power": (2 + a) ** b,
    "fractional power": (2 + a) ** 1.7 + (2 + b) ** -0.5,
    "whole power": a**3 + (b - 2) ** -3 + a**7,
    "power of a constant": 2**a,
    "constpow": ca.constpow(2 + a, 2.5),
    "comparisons": (a < b) * a + 2 * (a >= 0.25) * b + 4 * (ca.floor(a) == ca.floor(b)) + 8 * (ca.sign(a) != 1),
    "logic": ca.logic_and(a > 0, b > 0) + 2 * ca.logic_or(a > 0, b > 0) + 4 * ca.logic_not(ca.floor(a)),
    "if_else": ca.if_else(a > b, ca.sin(a), b**2),
    "if_else past a NaN": ca.if_else(a > 0, ca.log(a), b),
    "precedence": a - (b - a * b) - -a / (b + 2) / (3 / (a + 2)) + 1 / (a + 2) * -(a + b) + (-a - b) ** 2,
    "doubling": ca.SX.unary(ca.OP_TWICE, a - b) / ca.SX.unary(ca.OP_TWICE, 2 + b),
    "softplus": cg.softplus(200 * a) / 200,
    "smooth_norm": cg.smooth_norm(x, 0.1),
}
EXPECTED = OPERATIONS | {"erfinv": a * b + a / 10}  # CasADi's own erfinv is right to only seven digits
POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (40, 2)).astype(np.float32).astype(float)


def with_derivatives(value):
    hessian, gradient = ca.hessian(value, x)
    return ca.densify(ca.vertcat(value, gradient, hessian[0, 0], hessian[0, 1], hessian[1, 1]))


def evaluate(formulas, points):
    return np.array(ca.Function("expected", [x], [formulas])(points.T)).T


def through_feedback(formulas, precision):
    """A controller, and the formulas at each point as the inputs that its law writes."""
    model = cg.Model(x, ca.SX.sym("u", formulas.numel()), next_state=x)
    built = cg.build(cg.Feedback(model, law=formulas), precision)
    return built.controller, np.array([built.step(point) for point in POINTS])


def through_lanes(formulas, precision):
    """A controller, and the formulas at each point as the states of its plan, whose inputs are drawn to the points."""
    point, state = cg.Parameter("point", [0.3, 0.2], per_stage=True), ca.SX.sym("state", formulas.numel())
    model = cg.Model(state, x, next_state=formulas)
    built = cg.build(cg.MPC(model, len(POINTS), ca.sumsqr(x - point), initial_guess=POINTS), precision)
    built.params.point = np.vstack([POINTS, POINTS[:1]])
    plan = built.solve(np.zeros(formulas.numel()))
    assert plan.status.ok, plan.status
    return built.controller, plan.states[1:]


def errors(found, expected):
    """The worst for each formula: absolute, or relative beyond 1."""
    return (np.abs(found - expected) / np.maximum(1, np.abs(expected))).max(axis=0)


def test_the_table_holds_every_supported_operation():
    used = operations_in(ca.vertcat(*OPERATIONS.values()))
    assert SUPPORTED - used <= {ca.OP_PARAMETER}


@both_precisions
@pytest.mark.parametrize("names", np.array_split(list(OPERATIONS), 2), ids=["first half", "second half"])
def test_scalar_operations_and_two_derivatives(names, precision):
    formulas, expected = (ca.vertcat(*[with_derivatives(table[n]) for n in names]) for table in (OPERATIONS, EXPECTED))
    worst = errors(through_feedback(formulas, precision)[1], evaluate(expected, POINTS)).reshape(-1, 6).max(axis=1)
    assert not {name: error for name, error in zip(names, worst, strict=True) if not error <= TOLERANCE[precision]}


@both_precisions
def test_operations_over_lanes(precision):
    formulas = ca.vertcat(*OPERATIONS.values())
    worst = errors(through_lanes(formulas, precision)[1], evaluate(ca.vertcat(*EXPECTED.values()), POINTS))
    assert not {name: e for name, e in zip(OPERATIONS, worst, strict=True) if not e <= TOLERANCE[precision]}


@both_precisions
def test_two_derivatives_over_lanes(precision):
    """One iteration from a guess is Newton's step at each stage, which shows the gradient and the Hessian."""
    share, state = cg.Parameter("share", np.zeros(len(OPERATIONS))), ca.SX.sym("state")
    formulas = ca.vertcat(*OPERATIONS.values())
    cost = ca.dot(share, ca.sin(formulas)) + ca.sumsqr(x)  # within a sine, no term is taken for a square
    model = cg.Model(state, x, next_state=state / 2)
    built = cg.build(cg.MPC(model, len(POINTS), cost, iterations=1, initial_guess=POINTS), precision)
    worst = {}
    for index, name in enumerate(OPERATIONS):
        local = evaluate(with_derivatives(ca.sin(EXPECTED[name])), POINTS)
        size = 0.5 / max(1, np.abs(local[:, 3:]).max())  # keeps the cost convex
        gradients, hessians = size * local[:, 1:3] + 2 * POINTS, size * local[:, [[3, 4], [4, 5]]] + 2 * np.eye(2)
        built.reset()
        built.params.share[index] = size
        built.step([0.0])
        newton = POINTS - np.linalg.solve(hessians, gradients[..., None])[..., 0]
        worst[name] = errors(built.plan.inputs, newton).max()
    assert not {name: error for name, error in worst.items() if not error <= TOLERANCE[precision]}


@pytest.mark.parametrize(("route", "rounds"), [(through_feedback, 500), (through_lanes, 180)])
def test_a_long_kernel_is_printed_in_parts(route, rounds):
    history = [a, b, a * b]
    for k in range(rounds):  # early values are used late, so they must be carried from part to part
        history.append(0.3 * history[-1] * history[-2] - 0.4 * history[k // 3] + 0.5 * history[-3] + np.cos(k) / 4)
    formulas = ca.vertcat(*history[:: rounds // 4], ca.sin(history[-1]) * ca.cos(history[5]), 2.5)
    controller, found = route(formulas, "float64")
    assert errors(found, evaluate(formulas, POINTS)).max() <= TOLERANCE["float64"]
    assert "_part2(" in cg.render_c(controller)["controller.c"]
