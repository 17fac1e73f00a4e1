"""Stand-ins for expressions whose value or derivative fails in the obvious form."""

import casadi as ca


def smooth_norm(vector: ca.SX, radius: float = 1e-3) -> ca.SX:
    """The 2-norm rounded off within about `radius` of zero, where `ca.norm_2` has no derivative."""
    return ca.sqrt(ca.sumsqr(vector) + radius**2)


def softplus(x: ca.SX) -> ca.SX:
    """log(1 + exp(x)) with no overflow, and with the right derivatives at zero."""
    return ca.if_else(x > 0, x + ca.log1p(ca.exp(-x)), ca.log1p(ca.exp(x)))
