"""Reading CasADi `SX` graphs: the one walker over their instructions, and short text for messages."""

from collections.abc import Iterator
from typing import NamedTuple

import casadi as ca

INFIX = {ca.OP_ADD: "+", ca.OP_SUB: "-", ca.OP_MUL: "*", ca.OP_DIV: "/"}
COMPARISONS = {ca.OP_LT: "<", ca.OP_LE: "<=", ca.OP_EQ: "==", ca.OP_NE: "!="}
ARITHMETIC = {*INFIX, ca.OP_NEG, ca.OP_SQ, ca.OP_TWICE, ca.OP_INV}
JUMPS = {*COMPARISONS, ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_REMAINDER, ca.OP_SIGN, ca.OP_NOT}

_SAME_NAME = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp expm1 log log1p pow sqrt hypot erf erfinv "
    "sign copysign floor ceil fmod remainder lt le eq ne not and or"
)
# Operations that generated C computes with an elementary function of this name.
FUNCTIONS = {getattr(ca, f"OP_{name.upper()}"): name for name in _SAME_NAME.split()} | {
    ca.OP_CONSTPOW: "pow",
    ca.OP_FABS: "abs",
    ca.OP_FMIN: "min",
    ca.OP_FMAX: "max",
    ca.OP_IF_ELSE_ZERO: "when",
}
SUPPORTED = {*ARITHMETIC, *FUNCTIONS, ca.OP_CONST, ca.OP_PARAMETER}


class Node(NamedTuple):
    """One instruction. `value` is a constant's value, or an input's position."""

    op: int
    operands: tuple[int, ...] = ()
    value: float = 0.0


class Graph(NamedTuple):
    """Instructions in an order that can be run, each assigned once. Operands and outputs index `nodes`."""

    nodes: list[Node]
    outputs: list[int]


def graph_of(inputs: ca.SX, outputs: ca.SX) -> Graph:
    """The instructions that compute the column `outputs` from the symbols `inputs`, with no repeated work."""
    function = ca.Function("graph", [inputs], [ca.densify(outputs)], {"cse": True})
    nodes: list[Node] = []
    results = [0] * outputs.numel()
    holder: dict[int, int] = {}  # CasADi reuses its registers: which node each holds now
    for index in range(function.n_instructions()):
        op = function.instruction_id(index)
        sources, targets = function.instruction_input(index), function.instruction_output(index)
        if op == ca.OP_OUTPUT:
            results[targets[1]] = holder[sources[0]]
            continue
        if op == ca.OP_INPUT:
            nodes.append(Node(op, value=sources[1]))
        elif op == ca.OP_CONST:
            nodes.append(Node(op, value=function.instruction_constant(index)))
        else:
            nodes.append(Node(op, tuple(holder[source] for source in sources)))
        holder[targets[0]] = len(nodes) - 1
    return Graph(nodes, results)


def operations_in(column: ca.SX) -> set[int]:
    function = ca.Function("scan", ca.symvar(column), [column])
    return {function.instruction_id(index) for index in range(function.n_instructions())} - {ca.OP_INPUT, ca.OP_OUTPUT}


def constants_in(column: ca.SX) -> list[float]:
    return [node.value for node in graph_of(stack(ca.symvar(column)), column).nodes if node.op == ca.OP_CONST]


def subexpressions(expression: ca.SX) -> Iterator[ca.SX]:
    """Every scalar inside `expression` once, operands before their users. Calls are not entered."""
    seen: set[int] = set()
    pending = [(entry, False) for entry in reversed(expression.nonzeros())]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            yield node
        elif node.element_hash() not in seen:
            seen.add(node.element_hash())
            pending.append((node, True))
            if node.op() in SUPPORTED:
                pending.extend((operand, False) for operand in reversed(operands(node)))


def operands(node: ca.SX) -> list[ca.SX]:
    return [node.dep(index) for index in range(node.n_dep())]


def entries(column: ca.SX) -> list[ca.SX]:
    """The scalars of a matrix, column by column, structural zeros included."""
    return list(ca.densify(ca.SX(column)).nonzeros())


def stack(scalars: list[ca.SX]) -> ca.SX:
    """A column that is an `SX` even when empty."""
    return ca.vertcat(ca.SX(0, 1), *scalars)


def substitute_nodes(scalar: ca.SX, old: ca.SX, new: ca.SX) -> ca.SX:
    """`scalar` with entries of `new` for those of `old`, which may be expressions, inside its arithmetic."""
    replaced = {node.element_hash(): symbol for node, symbol in zip(entries(old), entries(new), strict=True)}
    for node in subexpressions(scalar):
        if node.element_hash() not in replaced and node.op() in ARITHMETIC:
            parts = [replaced.get(operand.element_hash(), operand) for operand in operands(node)]
            replaced[node.element_hash()] = (ca.SX.unary if len(parts) == 1 else ca.SX.binary)(node.op(), *parts)
    return replaced.get(scalar.element_hash(), scalar)


def describe(node: ca.SX, depth: int = 5) -> str:
    """A scalar as the user would write it, cut off below `depth`."""
    if node.is_constant():
        return f"{float(node):g}"
    if node.is_symbolic():
        return str(node.name())
    if depth == 0:
        return "..."
    op, parts = node.op(), [describe(operand, depth - 1) for operand in operands(node)]
    if op in FUNCTIONS and op not in COMPARISONS:
        return f"{FUNCTIONS[op]}({', '.join(parts)})"
    if op in COMPARISONS:
        return f" {COMPARISONS[op]} ".join(parts)
    loose = {ca.OP_ADD, ca.OP_SUB, *COMPARISONS}
    for index, operand in enumerate(operands(node)):
        is_leading_term = op == ca.OP_ADD or (op == ca.OP_SUB and index == 0)
        binds_tighter = op in (ca.OP_SQ, ca.OP_INV) or (op == ca.OP_DIV and index == 1)
        if operand.op() in (ARITHMETIC | loose if binds_tighter else loose) and not is_leading_term:
            parts[index] = f"({parts[index]})"
    if op in INFIX:
        return f" {INFIX[op]} ".join(parts)
    return {ca.OP_NEG: "-{}", ca.OP_SQ: "{}^2", ca.OP_TWICE: "2 * {}", ca.OP_INV: "1 / {}"}.get(op, "...").format(
        *parts
    )
