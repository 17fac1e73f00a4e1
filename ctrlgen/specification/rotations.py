"""Angles that wrap, and quaternions: scalar first, Hamilton's product, turning body axes into world axes."""

import math
from typing import Any

import casadi as ca

from ctrlgen.specification import checks

_SERIES_BELOW = 1e-3  # of s in atan(sqrt(s)) / sqrt(s), where five terms are exact in float64


def wrap(angle: Any) -> ca.SX:
    """`angle`, in radians, less the whole turns that bring it within -pi to pi. Its slope is 1."""
    return ca.remainder(checks.expression(angle, "The argument of wrap"), math.tau)


def quaternion_product(first: Any, second: Any) -> ca.SX:
    """The rotation `first`, followed by `second` about the axes that it leaves."""
    a, b = _quaternion(first, "first"), _quaternion(second, "second")
    return ca.vertcat(a[0] * b[0] - ca.dot(a[1:], b[1:]), a[0] * b[1:] + b[0] * a[1:] + ca.cross(a[1:], b[1:]))


def quaternion_conjugate(q: Any) -> ca.SX:
    """The opposite rotation."""
    return _quaternion(q, "q") * ca.DM([1, -1, -1, -1])


def quaternion_rotate(q: Any, vector: Any) -> ca.SX:
    """`vector`, given in body axes, in world axes. `q` must have unit length."""
    q, vector = _quaternion(q, "q"), checks.expression(vector, "The vector to rotate", 3)
    twice = 2 * ca.cross(q[1:], vector)
    return vector + q[0] * twice + ca.cross(q[1:], twice)


def quaternion_rate(q: Any, body_rate: Any) -> ca.SX:
    """The time derivative of `q` for an angular velocity in body axes, in radians a second."""
    return quaternion_product(q, [0, checks.expression(body_rate, "body_rate", 3) / 2])


def quaternion_error(q: Any, reference: Any = (1, 0, 0, 0)) -> ca.SX:
    """The shorter rotation from `reference` to `q`: its axis, in body axes, times its angle in radians.

    Neither the sign nor the length of either quaternion matters. It is smooth except at half a turn.
    """
    error = quaternion_product(quaternion_conjugate(_quaternion(reference, "reference")), q)
    # The axis times tan(angle / 4), which is at most 1 long.
    rodrigues = error[1:] / (error[0] + ca.if_else(error[0] < 0, -1, 1) * ca.norm_2(error))
    square = ca.sumsqr(rodrigues)
    length = ca.sqrt(ca.fmax(square, _SERIES_BELOW / 2))
    series = 1 + square * (-1 / 3 + square * (1 / 5 + square * (-1 / 7 + square / 9)))
    return 4 * ca.if_else(square < _SERIES_BELOW, series, ca.atan(length) / length) * rodrigues


def _quaternion(value: Any, name: str) -> ca.SX:
    return checks.expression(value, f"The quaternion '{name}'", 4)
