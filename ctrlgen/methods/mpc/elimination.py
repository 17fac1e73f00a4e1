"""Jacobians by vertex elimination, which often needs fewer operations than forward or reverse differentiation.

Label each edge of the expression graph with its partial derivative. Removing a vertex joins each of its operands to
each of its users, by the product of the two labels. What remains at the end joins variables to outputs: the Jacobian.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from operator import or_

import casadi as ca

from ctrlgen.symbolic import entries, operands, operations_in, stack, subexpressions, without_zero_calls

# The lowest vertex goes next, given its operands and users, and the variables and outputs that it lies between.
_Order = Callable[[int, int, int, int], float]
_ORDERS: tuple[_Order, ...] = (
    lambda before, after, variables, outputs: before * after - before - after,
    lambda before, after, variables, outputs: before * after / (variables * outputs),
)
_MOST_VERTICES = 5000


def lean_jacobian(values: ca.SX, variables: ca.SX) -> ca.SX:
    """d values / d variables, in whichever form adds the fewest operations to those of `values`."""
    candidates = [without_zero_calls(ca.jacobian(values, variables))]
    # Only CasADi's own rule keeps a NaN in an unused branch out of the derivative.
    if ca.OP_IF_ELSE_ZERO not in operations_in(values) and ca.n_nodes(values) <= _MOST_VERTICES:
        candidates += [_eliminate(values, variables, order) for order in _ORDERS]
    return min(candidates, key=lambda jacobian: ca.n_nodes(ca.cse(stack([values, *jacobian.nonzeros()]))))


def _eliminate(values: ca.SX, variables: ca.SX, order: _Order) -> ca.SX:
    columns = variables.numel()
    vertex = {symbol.element_hash(): index for index, symbol in enumerate(entries(variables))}
    before: dict[int, dict[int, ca.SX]] = defaultdict(dict)  # vertex -> operand -> label
    after: dict[int, dict[int, None]] = defaultdict(dict)

    def join(operand: int, user: int, label: ca.SX) -> None:
        before[user][operand] = before[user][operand] + label if operand in before[user] else label
        after[operand][user] = None

    for node in subexpressions(values):
        if any(operand.element_hash() in vertex for operand in operands(node)):
            vertex[node.element_hash()] = user = len(vertex)
            for operand, label in zip(operands(node), _partials(node), strict=True):
                if operand.element_hash() in vertex and not label.is_zero():
                    join(vertex[operand.element_hash()], user, label)
    end = len(vertex)
    for row, value in enumerate(entries(values)):
        if value.element_hash() in vertex:
            join(vertex[value.element_hash()], end + row, ca.SX(1))

    sources, sinks = [1 << index for index in range(end)], [0] * end + [1 << row for row in range(values.numel())]
    for index in range(columns, end):
        sources[index] = reduce(or_, (sources[operand] for operand in before[index]), 0)
    for index in reversed(range(end)):
        sinks[index] = reduce(or_, (sinks[user] for user in after[index]), 0)

    def rank(index: int) -> tuple[float, int]:
        return order(
            len(before[index]), len(after[index]), sources[index].bit_count() or 1, sinks[index].bit_count() or 1
        ), index

    remaining = set(range(columns, end))
    queue = sorted(map(rank, remaining))
    while queue:
        queued = heapq.heappop(queue)
        index = queued[1]
        if index not in remaining or queued != rank(index):
            continue
        remaining.remove(index)
        for user in after[index]:
            outer = before[user].pop(index)
            for operand, inner in before[index].items():
                join(operand, user, outer * inner)
        for operand in before[index]:
            del after[operand][index]
        for neighbour in remaining.intersection([*before[index], *after[index]]):
            heapq.heappush(queue, rank(neighbour))

    jacobian = ca.SX(values.numel(), columns)
    for row in range(values.numel()):
        for column, label in before[end + row].items():
            jacobian[row, column] = label
    return ca.sparsify(jacobian)


def _partials(node: ca.SX) -> list[ca.SX]:
    """The derivative of one operation in each of its operands."""
    parts = operands(node)
    if node.is_output():  # of a call
        return [ca.SX(0)] * len(parts)
    symbols = [part if part.is_constant() else ca.SX.sym("operand") for part in parts]
    result = ca.SX.unary(node.op(), *symbols) if len(parts) == 1 else ca.SX.binary(node.op(), *symbols)
    pairs = [(symbol, part) for symbol, part in zip(symbols, parts, strict=True) if not part.is_constant()]
    old, new = stack([symbol for symbol, _ in pairs]), stack([part for _, part in pairs])
    return [
        ca.SX(0) if symbol.is_constant() else ca.substitute(ca.gradient(result, symbol), old, new) for symbol in symbols
    ]
