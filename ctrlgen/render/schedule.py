"""Preparing a kernel's instructions for printing: cheaper forms, their order, and parts small enough to compile."""

import math
from collections import Counter
from dataclasses import dataclass

import casadi as ca

from ctrlgen.program.program import Kernel
from ctrlgen.symbolic import JUMPS, Graph, Node, graph_of, stack

# Compile time grows faster than a function's length, so longer kernels are printed in parts.
PART_INSTRUCTIONS = 3000


@dataclass(frozen=True)
class Schedule:
    nodes: list[Node]
    outputs: list[int]  # the node of each of the kernel's writes
    varies: list[bool]  # whether a node differs between lanes
    depths: list[int]  # operations on the longest way from a read or a constant
    users: Counter[int]
    parts: list[list[int]]  # nodes in order. Constants, and reads that can be repeated, are in none.
    slots: dict[int, int]  # where a node that a later part needs waits meanwhile
    pinned: set[int]  # products that the compiler must not merge into a longer one


def schedule(kernel: Kernel) -> Schedule:
    inputs, results = stack([symbol for symbol, _ in kernel.reads]), stack([value for _, value in kernel.writes])
    nodes, outputs = _with_reciprocals(graph_of(inputs, results))
    written = {place.buffer for place, _ in kernel.writes}
    varies: list[bool] = []
    depths: list[int] = []
    last_read: list[float] = []
    order: list[int] = []
    for index, node in enumerate(nodes):
        place = kernel.reads[int(node.value)][1] if node.op == ca.OP_INPUT else None
        varies.append(place.lanes if place else any(varies[operand] for operand in node.operands))
        depths.append(max((depths[operand] + 1 for operand in node.operands), default=0))
        last_read.append(node.value if place else max((last_read[operand] for operand in node.operands), default=-1))
        if place and place.buffer in written:
            order.insert(0, index)
        elif node.operands:
            order.append(index)
    if kernel.in_read_order:
        order.sort(key=lambda index: last_read[index] if nodes[index].operands else -math.inf)

    part_count = math.ceil(len(order) / PART_INSTRUCTIONS) if kernel.on_workspace else 1  # parts meet in the scratch
    length = math.ceil(len(order) / part_count) if order else 1
    parts = [order[start : start + length] for start in range(0, len(order), length)] or [[]]
    users = Counter(operand for index in order for operand in nodes[index].operands) + Counter(outputs)
    return Schedule(nodes, outputs, varies, depths, users, parts, _assign_slots(nodes, parts), _pinned(nodes))


def _with_reciprocals(graph: Graph) -> Graph:
    """Multiply instead of dividing by a constant, unless a jump downstream could magnify the last bit."""
    nodes = list(graph.nodes)
    feeds_jump: set[int] = set()
    for index in reversed(range(len(nodes))):
        if nodes[index].op in JUMPS or nodes[index].routine or index in feeds_jump:
            feeds_jump.update(nodes[index].operands)
    rewritten: list[Node] = []
    moved: list[int] = []
    for index, node in enumerate(nodes):
        operands = tuple(moved[operand] for operand in node.operands)
        divisor = nodes[node.operands[1]] if node.op == ca.OP_DIV and index not in feeds_jump else None
        if divisor and divisor.op == ca.OP_CONST and 1e-30 < abs(divisor.value) < 1e30:
            rewritten.append(Node(ca.OP_CONST, value=1 / divisor.value))
            rewritten.append(Node(ca.OP_MUL, (operands[0], len(rewritten) - 1)))
        else:
            rewritten.append(node._replace(operands=operands))
        moved.append(len(rewritten) - 1)
    return Graph(rewritten, [moved[output] for output in graph.outputs])


def _pinned(nodes: list[Node]) -> set[int]:
    """With -Os -ffast-math, GCC turns a product that holds a factor three times into a call to its library."""
    pinned: set[int] = set()
    factors: dict[int, Counter[int]] = {}
    for index, node in enumerate(nodes):
        if node.op in (ca.OP_MUL, ca.OP_DIV, ca.OP_SQ, ca.OP_NEG, ca.OP_TWICE, ca.OP_INV):
            operands = node.operands * 2 if node.op == ca.OP_SQ else node.operands
            factors[index] = sum((factors.get(operand, Counter([operand])) for operand in operands), Counter())
            if any(count > 2 and nodes[factor].op != ca.OP_CONST for factor, count in factors[index].items()):
                pinned.update(operand for operand in operands if operand in factors)
                factors[index] = Counter(operands)
    return pinned


def _assign_slots(nodes: list[Node], parts: list[list[int]]) -> dict[int, int]:
    last_part = {operand: number for number, part in enumerate(parts) for i in part for operand in nodes[i].operands}
    slots: dict[int, int] = {}
    free: list[int] = []
    total = 0
    for number, part in enumerate(parts):
        for index in part:
            if last_part.get(index, number) > number:
                slots[index] = free.pop() if free else total
                total = max(total, slots[index] + 1)
        free += [slot for index, slot in slots.items() if last_part[index] == number]
    return slots
