"""However a constraint is written, the plan keeps to what it says. The answers are worked by hand."""

import math

import casadi as ca
import numpy as np
import pytest
from linear_problems import RiccatiMPC

import ctrlgen as cg

x, u = ca.SX.sym("x", 2), ca.SX.sym("u", 2)
a, b = ca.vertsplit(u)
one = cg.Parameter("one", 1.0)
MODEL = cg.Model(x, u, next_state=u)
both_solvers = pytest.mark.parametrize("method", [cg.MPC, RiccatiMPC])

# Each constraint, and its nearest point to (3, -4).
NEAREST = {
    "flipped and scaled": ([2 * a <= 1, -b / 2 < 1], [0.5, -2]),
    "the tighter of two": ([a <= 2, a <= one, b >= -5], [1, -4]),
    "and, not": (ca.logic_and(a <= 1, ca.logic_not(b < -1)), [1, -1]),
    "off-centre abs": (2 * ca.fabs(u - 1) + 1 <= 2, [1.5, 0.5]),
    "max and min": ([ca.fmax(a, -b) <= 2, ca.fmin(-a, 7) >= -1], [1, -2]),
    "norm_inf": (ca.norm_inf(u) <= one, [1, -1]),
    "norm_1": (ca.norm_1(u) <= 3, [1, -2]),
    "norm_2": (ca.norm_2(u) <= one, [0.6, -0.8]),
    "norm_2 of the state": (ca.norm_2(x) <= 1, [0.6, -0.8]),
    "scaled norm_2": (1 + 2 * ca.norm_2(x) <= 3, [0.6, -0.8]),
    "norm_2 minus its limit": (ca.norm_2(x) - one <= 0, [0.6, -0.8]),
    "hypot": (ca.hypot(x[0], x[1]) <= 1, [0.6, -0.8]),
    "a parameter as the slope": ([2 * one * a <= 1, one * ca.fabs(b) <= 2], [0.5, -2]),
    "equality": (a + b == 1, [4, -3]),
    "a fixed input": (2 * a == one, [0.5, -4]),
    "always true": ([a <= math.inf, ca.SX(1) <= 2, True], [3, -4]),
    "soft": (cg.soft(ca.fabs(u) <= 1, [2, 100]), [2, -1]),
    "soft equality": (cg.soft(x == 0, 2 * one), [2, -3]),
    "soft norm_2": (cg.soft(ca.norm_2(u) <= 1, 5), [1.5, -2]),
}


@pytest.mark.filterwarnings("ignore:.sqrt.*at zero")  # a soft norm cannot be squared
@pytest.mark.parametrize("name", NEAREST)
@both_solvers
def test_the_plan_is_the_nearest_allowed_point(name, method):
    constraints, nearest = NEAREST[name]
    plan = cg.build(method(MODEL, 2, ca.sumsqr(u - [3, -4]), 0, constraints)).solve([0, 0])
    assert plan.status.ok, plan.status
    assert plan.inputs == pytest.approx(np.array([nearest] * 2), abs=1e-6)


@both_solvers
def test_each_entry_holds_at_its_own_stages(method):
    """A row on the state is free at stage 0 and holds at N. One with the input holds at 0."""
    rows = ca.vertcat(x[0], x[1] - b) <= 1
    plan = cg.build(method(MODEL, 2, ca.sumsqr(u - [3, -4]), 0, rows)).solve([9, 5])
    assert plan.status.ok
    assert plan.inputs == pytest.approx(np.array([[1, 4], [1, 3]]), abs=1e-6)
    assert plan.cost == pytest.approx(4 + 64 + 4 + 49)
