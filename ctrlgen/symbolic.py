"""Reading CasADi `SX` graphs: the one walker over their instructions, and short text for messages."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import casadi as ca

from ctrlgen.calls import Routine, is_derivative, routine_of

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
    """One instruction. `value` is a constant's value, an input's position, or which of a call's results this is."""

    op: int
    operands: tuple[int, ...] = ()
    value: float = 0.0
    routine: Routine | None = None  # of a call

    def applied_to(self, parts: list[ca.SX]) -> ca.SX:
        """This operation on other operands."""
        if self.routine:
            return self.routine(stack(parts))[int(self.value)]
        return (ca.SX.unary if len(parts) == 1 else ca.SX.binary)(self.op, *parts)


class Graph(NamedTuple):
    """Instructions in an order that can be run, each assigned once. Operands and outputs index `nodes`."""

    nodes: list[Node]
    outputs: list[int]


def graph_of(inputs: ca.SX, outputs: ca.SX) -> Graph:
    """The instructions that compute the column `outputs` from the symbols `inputs`, with no repeated work."""
    function = ca.Function("graph", [inputs], [ca.densify(without_zero_calls(outputs))], {"cse": True})
    nodes: list[Node] = []
    results = [0] * outputs.numel()
    scalars: list[ca.SX] = []  # of the instructions, once a call needs them
    holder: dict[int, int] = {}  # CasADi reuses its registers: which node each holds now
    for index in range(function.n_instructions()):
        op = function.instruction_id(index)
        sources, targets = function.instruction_input(index), function.instruction_output(index)
        if op == ca.OP_OUTPUT:
            results[targets[1]] = holder[sources[0]]
            continue
        if op == ca.OP_CALL:
            scalars = scalars or function.instructions_sx().nonzeros()
            routine = routine_of(scalars[index].which_function())
            given = tuple(holder[source] for source in sources)
            for result, target in enumerate(targets):
                if target >= 0:
                    holder[target] = len(nodes)
                    nodes.append(Node(op, given, result, routine))
            continue
        if op == ca.OP_INPUT:
            nodes.append(Node(op, value=sources[1]))
        elif op == ca.OP_CONST:
            nodes.append(Node(op, value=function.instruction_constant(index)))
        else:
            nodes.append(Node(op, tuple(holder[source] for source in sources)))
        holder[targets[0]] = len(nodes) - 1
    return Graph(nodes, results)


def without_zero_calls(matrix: ca.SX) -> ca.SX:
    """`matrix` without the derivatives of calls, which CasADi's forward mode leaves although they are zero."""
    if not any(map(is_derivative, _scan(matrix).find_functions(0))):
        return matrix

    def rebuilt(node: ca.SX, parts: list[ca.SX]) -> ca.SX:
        return ca.SX(0) if node.is_output() and is_derivative(callee(node)) else with_operands(node, parts)

    return rewritten(matrix, rebuilt)


def with_constant_calls_folded(matrix: ca.SX) -> ca.SX:
    """CasADi folds operations on constants into numbers, but not calls."""
    if not _scan(matrix).find_functions(0):
        return matrix

    def rebuilt(node: ca.SX, parts: list[ca.SX]) -> ca.SX:
        result = with_operands(node, parts)
        return ca.SX(ca.evalf(result)) if node.is_output() and parts and stack(parts).is_constant() else result

    return rewritten(without_zero_calls(matrix), rebuilt)


def rewritten(matrix: ca.SX, rule: Callable[[ca.SX, list[ca.SX]], ca.SX]) -> ca.SX:
    """`matrix` with each scalar inside it replaced by `rule(scalar, its operands as replaced)`."""
    copies: dict[int, ca.SX] = {}
    for node in subexpressions(matrix):
        copies[node.element_hash()] = rule(node, [copies[operand.element_hash()] for operand in operands(node)])
    return ca.SX(matrix.sparsity(), stack([copies[entry.element_hash()] for entry in matrix.nonzeros()]))


def with_operands(node: ca.SX, parts: list[ca.SX]) -> ca.SX:
    """The operation of `node` on `parts`."""
    if all(old.element_hash() == new.element_hash() for old, new in zip(operands(node), parts, strict=True)):
        return node
    if node.is_output():
        return Node(ca.OP_CALL, value=node.which_output(), routine=routine_of(callee(node))).applied_to(parts)
    return Node(node.op()).applied_to(parts)


def callee(result: ca.SX) -> ca.Function:
    """The function whose call gave `result`."""
    return result.dep(0).which_function()


def first_unsupported(column: ca.SX) -> ca.SX | None:
    """An operation or a call's result that generated C cannot compute."""
    foreign = {f.name() for f in _scan(column).find_functions(0) if not (routine_of(f) or is_derivative(f))}
    if not foreign and operations_in(column) <= {*SUPPORTED, ca.OP_CALL}:
        return None
    nodes = subexpressions(column)
    return next(n for n in nodes if (callee(n).name() in foreign if n.is_output() else n.op() not in SUPPORTED))


def operations_in(column: ca.SX) -> set[int]:
    function = _scan(column)
    return {function.instruction_id(index) for index in range(function.n_instructions())} - {ca.OP_INPUT, ca.OP_OUTPUT}


def _scan(matrix: ca.SX) -> ca.Function:
    return ca.Function("scan", [stack(ca.symvar(matrix))], [matrix])


def constants_in(column: ca.SX) -> list[float]:
    return [node.value for node in graph_of(stack(ca.symvar(column)), column).nodes if node.op == ca.OP_CONST]


def subexpressions(expression: ca.SX) -> Iterator[ca.SX]:
    """Every scalar inside `expression` once, operands before their users. Unknown calls are not entered."""
    seen: set[int] = set()
    pending = [(entry, False) for entry in reversed(expression.nonzeros())]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            yield node
        elif node.element_hash() not in seen:
            seen.add(node.element_hash())
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(operands(node)))


def operands(node: ca.SX) -> list[ca.SX]:
    """Those of a routine's result are the routine's arguments. Any other call shows none."""
    if node.is_output():
        if not routine_of(callee(node)):
            return []
        node = node.dep(0)
    elif node.is_call():
        return []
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
            replaced[node.element_hash()] = with_operands(node, parts)
    return replaced.get(scalar.element_hash(), scalar)


def describe(node: ca.SX, depth: int = 5) -> str:
    """A scalar as the user would write it, cut off below `depth`."""
    if node.is_constant():
        return f"{float(node):g}"
    if node.is_symbolic():
        return str(node.name())
    if depth == 0:
        return "..."
    if call := _as_call(node):
        return f"{call[0]}({', '.join(describe(argument, depth - 1) for argument in call[1])})"
    op, parts = node.op(), [describe(operand, depth - 1) for operand in operands(node)]
    if op in FUNCTIONS and op not in COMPARISONS:
        return f"{FUNCTIONS[op]}({', '.join(parts)})"
    if op in COMPARISONS:
        return f" {COMPARISONS[op]} ".join(parts)
    loose = {ca.OP_ADD, ca.OP_SUB, *COMPARISONS}
    for index, operand in enumerate(operands(node)):
        is_leading_term = op == ca.OP_ADD or (op == ca.OP_SUB and index == 0)
        binds_tighter = op in (ca.OP_SQ, ca.OP_INV) or (op == ca.OP_DIV and index == 1)
        if operand.op() in (ARITHMETIC | loose if binds_tighter else loose) and not (
            is_leading_term or _as_call(operand)
        ):
            parts[index] = f"({parts[index]})"
    if op in INFIX:
        return f" {INFIX[op]} ".join(parts)
    return {ca.OP_NEG: "-{}", ca.OP_SQ: "{}^2", ca.OP_TWICE: "2 * {}", ca.OP_INV: "1 / {}"}.get(op, "...").format(
        *parts
    )


def _as_call(node: ca.SX) -> tuple[str, list[ca.SX]] | None:
    """The kind of routine and its arguments, if `node` is one of its results or a whole formula around it."""
    lead = node
    while lead.op() == ca.OP_ADD:
        lead = lead.dep(0)
    if not (lead.is_output() and (routine := routine_of(callee(lead)))):
        return None
    arguments = operands(lead)
    given, *known = entries(
        ca.cse(stack([node, lead, *(formula(*arguments) for formula in routine.formulas.values())]))
    )
    return (routine.kind, arguments) if any(ca.is_equal(given, value) for value in known) else None
