"""How far rounding can move a formula's value, found by disturbing every operation at random."""

import casadi as ca
import numpy as np

from ctrlgen.harness.tables import evaluate
from ctrlgen.symbolic import JUMPS, graph_of, stack

_NOISE = 32  # standard deviation of the disturbance, in units of the precision's epsilon
_EXACT = JUMPS | {ca.OP_AND, ca.OP_OR, ca.OP_IF_ELSE_ZERO, ca.OP_FABS, ca.OP_NEG, ca.OP_FMIN, ca.OP_FMAX}


class Rounding:
    """Cancellation, ill conditioning and a branch near its tie all widen the allowance, as they do the true error."""

    def __init__(self, symbols: ca.SX, formula: ca.SX, precision: str) -> None:
        self._limits = np.finfo(precision)
        nodes, outputs = graph_of(symbols, formula)
        factors = ca.SX.sym("factor", len(nodes))
        inputs, largest = symbols.nonzeros(), ca.SX(0)
        values: list[ca.SX] = []
        for node, factor in zip(nodes, factors.nonzeros(), strict=True):
            is_exact = node.op in _EXACT
            if node.op == ca.OP_CONST:
                value, is_exact = ca.SX(node.value), float(node.value).is_integer()  # an exponent must stay whole
            elif node.op == ca.OP_INPUT:
                value = inputs[int(node.value)]
            else:
                value = node.applied_to([values[operand] for operand in node.operands])
            values.append(value if is_exact else ca.SX.binary(ca.OP_MUL, value, factor))
        if computed := [value for node, value in zip(nodes, values, strict=True) if node.operands]:
            largest = ca.mmax(ca.fabs(stack(computed)))
        self._symbols, self._factors = ca.vertcat(symbols, factors), len(nodes)
        self._disturbed = stack([largest, *(values[output] for output in outputs)])

    def allowance(self, points: np.ndarray, exact: np.ndarray, draws: int) -> np.ndarray:
        """For each entry of `exact`. It is infinite where the precision overflows, or leaves a function's domain."""
        noise = np.random.default_rng(draws).standard_normal((len(points) * draws, self._factors))
        factors = 1 + _NOISE * float(self._limits.eps) * noise
        found = evaluate(self._disturbed, self._symbols, np.repeat(points, draws, axis=0), factors)
        found = found.reshape(len(points), draws, -1)
        spread = np.abs(found[..., 1:] - exact[:, None]).max(axis=1)
        overflows = found[..., :1].max(axis=1) > float(self._limits.max)
        return np.where(np.isnan(spread) | overflows, np.inf, 2 * spread)
