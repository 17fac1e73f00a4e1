"""Reading CasADi comparisons back as input bounds and smooth rows `expression <= 0`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import at_defaults, default_value, require_declared
from ctrlgen.symbolic import JUMPS, describe, entries, operands, stack, subexpressions

MAX_ROWS = 1000
MAX_PIECES = 256  # smooth rows that one comparison may split into


@dataclass(frozen=True, eq=False)
class Soft:
    comparison: ca.SX
    weight: ca.SX


def soft(comparison: Any, weight: Any) -> Soft:
    """Let `comparison` be violated, at a cost of `weight` times the violation at each stage."""
    column, weights = checks.expression(comparison, "A soft constraint"), checks.expression(weight, "Its weight")
    if weights.numel() not in (1, column.numel()):
        raise SpecError(f"A soft constraint with {column.numel()} entries has {weights.numel()} weights.")
    require_declared(weights, "A soft constraint's weight", ca.SX(0, 1), "numbers and parameters")
    defaults = default_value(weights)
    if not np.all((defaults >= 0) & np.isfinite(defaults)):
        raise SpecError(f"A soft constraint's weight must be finite and not negative, but is {defaults.tolist()}.")
    return Soft(column, weights * ca.DM.ones(column.numel()))


@dataclass(frozen=True, eq=False)
class Row:
    """`expression <= 0`, or `== 0`."""

    expression: ca.SX
    label: str
    uses_state: bool
    uses_input: bool
    equality: bool = False
    weight: ca.SX | None = None  # None if hard
    is_rate_limit: bool = False  # a hard bound on one input's rate
    is_firm: bool = False  # it was on the input alone before a transform


@dataclass(frozen=True, eq=False)
class Condition:
    """Parameters are valid only while `margin >= 0`."""

    margin: ca.SX
    failure: str


@dataclass(frozen=True, eq=False)
class Limits:
    input_lower: ca.SX  # in terms of parameters; infinite where there is no bound
    input_upper: ca.SX
    rate_lower: ca.SX  # likewise; these are also rows of `path`
    rate_upper: ca.SX
    path: tuple[Row, ...]  # at stages 0..N-1 if they use the input, else at 1..N
    terminal: tuple[Row, ...]
    conditions: tuple[Condition, ...]

    def rounded_inwards(self, precision: str) -> "Limits":
        """With constant input bounds that `precision` can hold, and that lie within the original ones."""
        lower, upper = (
            [_rounded(b, way, precision) for b in entries(side)]
            for side, way in ((self.input_lower, 1), (self.input_upper, -1))
        )
        for index, (low, high) in enumerate(zip(lower, upper, strict=True)):
            if (low > high).is_one():  # no number lies between them
                lower[index], upper[index] = self.input_lower[index], self.input_upper[index]
        return replace(self, input_lower=stack(lower), input_upper=stack(upper))

    def clamp(self, index: int, value: ca.SX) -> ca.SX:
        """`value` within the bounds of input `index`."""
        return clamp(value, self.input_lower[index], self.input_upper[index])

    @property
    def input_rows(self) -> list[Row]:
        """Hard constraints on the input alone, other than bounds."""
        return [row for row in self.path if not row.uses_state and row.weight is None]

    @property
    def expressions(self) -> list[ca.SX]:
        rows = self.path + self.terminal
        return [
            self.input_lower,
            self.input_upper,
            *(row.expression for row in rows),
            *(row.weight for row in rows if row.weight is not None),
            *(condition.margin for condition in self.conditions),
        ]


def clamp(value: ca.SX, lower: ca.SX, upper: ca.SX) -> ca.SX:
    value = value if lower.is_minus_inf() else ca.fmax(value, lower)
    return value if upper.is_inf() else ca.fmin(value, upper)


def as_tuple(items: Any) -> tuple[Any, ...]:
    """A list of constraints, a single one or None, as a flat tuple."""
    if isinstance(items, list | tuple):
        return tuple(leaf for item in items for leaf in as_tuple(item))
    return () if items is None else (items,)


def read_limits(model: Model, constraints: Any, terminal_constraints: Any = ()) -> Limits:
    inputs = ca.vertcat(model.input, model.input_rate)
    path = read_rows(constraints, "constraints", model.state, inputs)
    terminal = read_rows(terminal_constraints, "terminal_constraints", model.state, ca.SX(0, 1))
    checks.within_limit(len(path) + len(terminal), MAX_ROWS, "The number of constraints a stage")
    conditions = list(_conditions(path + terminal, ca.vertcat(model.state, inputs)))

    lower, upper = [-ca.SX(math.inf)] * inputs.numel(), [ca.SX(math.inf)] * inputs.numel()
    general = []
    for row in path:
        bound = None if row.uses_state or row.weight is not None else as_bound(row, inputs)
        if bound is None:
            general.append(row)
            continue
        index, is_upper, value = bound
        if is_upper or row.equality:
            upper[index] = value if upper[index].is_inf() else ca.fmin(upper[index], value)
        if not is_upper or row.equality:
            lower[index] = value if lower[index].is_minus_inf() else ca.fmax(lower[index], value)
        if index >= model.nu:
            general.append(replace(row, is_rate_limit=True))
            margin = -ca.fabs(value) if row.equality else value if is_upper else -value
            conditions.append(Condition(margin, f"'{row.label}' would not let the input rest"))
    return Limits(
        stack(lower[: model.nu]),
        stack(upper[: model.nu]),
        stack(lower[model.nu :]),
        stack(upper[model.nu :]),
        tuple(row for row in general if row.uses_state or row.uses_input),
        tuple(row for row in terminal if row.uses_state),
        _checked(conditions),
    )


def read_rows(constraints: Any, field: str, state: ca.SX, input: ca.SX) -> list[Row]:
    """Each entry of each comparison, split into smooth rows."""
    signals = ca.vertcat(state, input)
    kinds = "states and parameters" if input.is_empty() else "states, inputs and parameters"
    rows: list[Row] = []
    for position, item in enumerate(as_tuple(constraints)):
        where = f"{field}[{position}]"
        column = item.comparison if isinstance(item, Soft) else checks.expression(item, where)
        checks.within_limit(len(rows) + column.numel(), 2 * MAX_ROWS, "The number of constraints a stage")
        require_declared(column, where, signals, kinds)
        for index, entry in enumerate(entries(column)):
            weight = item.weight[index] if isinstance(item, Soft) else None
            for comparison in _conjuncts(entry, where):
                label, equality = describe(comparison), comparison.op() == ca.OP_EQ
                for value in _smooth_rows(comparison, signals, where, hard=weight is None):
                    uses = ca.depends_on(value, state), not input.is_empty() and ca.depends_on(value, input)
                    rows.append(Row(value, label, *uses, equality, weight))
    return rows


def as_bound(row: Row, variables: ca.SX) -> tuple[int, bool, ca.SX] | None:
    """(index, whether it is an upper bound, value) if `row` bounds one of `variables` alone."""
    slopes = _constant_gradient(row.expression, variables)
    if slopes is None or np.count_nonzero(slopes) != 1:
        return None
    index = int(np.flatnonzero(slopes)[0])
    return index, bool(slopes[index] > 0), -_at_zero(row.expression, variables) / slopes[index]


def _rounded(bound: ca.SX, way: int, precision: str) -> ca.SX:
    """`bound` with its constants rounded up (`way` 1) or down (-1)."""
    if bound.op() in (ca.OP_FMIN, ca.OP_FMAX):
        return ca.SX.binary(bound.op(), *(_rounded(operand, way, precision) for operand in operands(bound)))
    if not bound.is_constant() or not abs(float(bound)) < float(np.finfo(precision).max):
        return bound
    nearest = np.dtype(precision).type(float(bound))
    is_outside = way * (float(nearest) - float(bound)) < 0
    return ca.SX(float(np.nextafter(nearest, way * np.inf, dtype=precision) if is_outside else nearest))


def _conjuncts(entry: ca.SX, where: str) -> Iterator[ca.SX]:
    """The plain comparisons that must all hold for `entry` to be true."""
    if entry.is_one():
        return
    if entry.is_zero():
        raise SpecError(f"{where} is false whatever the signals are. Check its sides for a slip.")
    if entry.op() == ca.OP_AND:
        for operand in operands(entry):
            yield from _conjuncts(operand, where)
    elif entry.op() == ca.OP_NOT and entry.dep(0).op() in (ca.OP_LE, ca.OP_LT):
        yield from _conjuncts(entry.dep(0).dep(1) <= entry.dep(0).dep(0), where)
    elif entry.op() in (ca.OP_LE, ca.OP_LT, ca.OP_EQ):
        yield entry
    elif entry.op() in (ca.OP_NE, ca.OP_OR):
        raise SpecError(f"{where} is '{describe(entry)}'. A solver cannot keep '!=' or 'or': use <=, >= or ==.")
    else:
        raise SpecError(f"{where} is '{describe(entry)}', not a comparison. Write it with <=, >= or ==.")


def _smooth_rows(comparison: ca.SX, signals: ca.SX, where: str, hard: bool) -> list[ca.SX]:
    left, right = operands(comparison)
    if comparison.op() != ca.OP_EQ and (left.is_minus_inf() or right.is_inf()):
        return []
    if any(side.is_inf() or side.is_minus_inf() for side in (left, right)):
        raise SpecError(f"{where} is '{describe(comparison)}', which nothing finite meets. Check the bound's sign.")
    if comparison.op() == ca.OP_EQ:
        return [left - right]
    if hard and (ball := _as_ball(left, right, signals)):
        square, radius = ball  # a norm has no derivative at zero, but its square has
        return [] if radius.is_inf() else [square - radius**2, -radius]
    return _pieces(left - right, 1, signals)


def _as_ball(left: ca.SX, right: ca.SX, signals: ca.SX) -> tuple[ca.SX, ca.SX] | None:
    """(q, r) if `left <= right` says sqrt(q) <= r, where r is free of the signals."""
    if ca.depends_on(right, signals) or not ca.depends_on(left, signals):
        return None
    op, parts = left.op(), operands(left)
    if op in (ca.OP_SQRT, ca.OP_HYPOT):
        return parts[0] if op == ca.OP_SQRT else ca.sumsqr(stack(parts)), right
    if op == ca.OP_SUB:
        return _as_ball(parts[0], right + parts[1], signals)
    if op == ca.OP_ADD:
        return _as_ball(parts[0], right - parts[1], signals) or _as_ball(parts[1], right - parts[0], signals)
    if (scaled := _scaled_operand(left)) and scaled[1] > 0:
        return _as_ball(scaled[0], right / scaled[1], signals)
    return None


def _pieces(value: ca.SX, sign: int, signals: ca.SX) -> list[ca.SX]:
    """Expressions whose maximum is `sign * value`, with outer abs, max and min taken apart."""
    pieces: list[ca.SX] = [ca.SX(0)]
    terms = [(value, float(sign))]
    was_split = False
    while terms:
        term, factor = terms.pop()
        op, parts = term.op(), operands(term)
        choices = [factor * term]
        if term.is_inf() or term.is_minus_inf():
            if factor * float(term) < 0:
                return []
            raise SpecError(f"Nothing finite meets the constraint on '{describe(value)}'. Check the bound's sign.")
        if op in (ca.OP_ADD, ca.OP_SUB):
            terms += [(parts[1], factor if op == ca.OP_ADD else -factor), (parts[0], factor)]
            continue
        if scaled := _scaled_operand(term):
            terms.append((scaled[0], factor * scaled[1]))
            continue
        is_convex = (op in (ca.OP_FABS, ca.OP_FMAX) and factor > 0) or (op == ca.OP_FMIN and factor < 0)
        if is_convex and ca.depends_on(term, signals):
            sides = [(parts[0], 1), (parts[0], -1)] if op == ca.OP_FABS else [(p, np.sign(factor)) for p in parts]
            choices = [abs(factor) * piece for part, way in sides for piece in _pieces(part, int(way), signals)]
            was_split = True
        checks.within_limit(len(pieces) * len(choices), MAX_PIECES, f"The number of rows in '{describe(value)}'")
        pieces = [piece + choice for piece in pieces for choice in choices]
    return pieces if was_split else [sign * value]


def _scaled_operand(term: ca.SX) -> tuple[ca.SX, float] | None:
    """(operand, factor) if `term` is a constant times one operand."""
    op, parts = term.op(), operands(term)
    if op in (ca.OP_NEG, ca.OP_TWICE):
        return parts[0], -1.0 if op == ca.OP_NEG else 2.0
    if op == ca.OP_DIV and parts[1].is_constant() and not parts[1].is_zero():
        return parts[0], 1 / float(parts[1])
    if op == ca.OP_MUL:
        for factor, operand in (parts, parts[::-1]):
            if factor.is_constant():
                return operand, float(factor)
    return None


def _constant_gradient(value: ca.SX, variables: ca.SX) -> np.ndarray | None:
    gradient = ca.gradient(value, variables)
    if not gradient.is_constant() or _has_jump(value, variables):
        return None
    return np.array(ca.evalf(gradient)).ravel()


def _has_jump(value: ca.SX, variables: ca.SX) -> bool:
    """Whether `value`, of constant gradient, still is not affine: floor and sign have zero slope."""
    return any(node.op() in JUMPS and ca.depends_on(node, variables) for node in subexpressions(value))


def _at_zero(value: ca.SX, variables: ca.SX) -> ca.SX:
    return ca.substitute(value, variables, ca.SX.zeros(variables.numel()))


def _conditions(rows: list[Row], signals: ca.SX) -> Iterator[Condition]:
    """What parameters must satisfy: comparisons among themselves, weights not negative and no crossed bounds."""
    sides: dict[tuple[float, ...], tuple[list[tuple[ca.SX, str]], ...]] = defaultdict(lambda: ([], []))
    for row in rows:
        signs = (1, -1) if row.equality else (1,)
        if row.weight is not None:
            yield Condition(row.weight, f"The weight of '{row.label}' is negative")
        elif not (row.uses_state or row.uses_input):
            yield from (Condition(-sign * row.expression, f"Nothing meets '{row.label}'") for sign in signs)
        elif (slopes := _constant_gradient(row.expression, signals)) is not None and slopes.any():
            lead = slopes[np.flatnonzero(slopes)[0]]
            bound = -_at_zero(row.expression, signals) / lead
            for sign in signs:
                sides[tuple(slopes / lead)][int(sign * lead > 0)].append((bound, row.label))
    for lowers, uppers in sides.values():
        for (lower, low_label), (upper, high_label) in itertools.product(lowers, uppers):
            labels = " and ".join(f"'{label}'" for label in dict.fromkeys([low_label, high_label]))
            yield Condition(upper - lower, f"Crossed bounds: nothing meets {labels}")


def _checked(conditions: list[Condition]) -> tuple[Condition, ...]:
    """Refuse conditions that fail at the defaults, and keep those that can fail at run time."""
    kept = []
    for condition in conditions:
        if not float(at_defaults(condition.margin)) >= 0:
            raise SpecError(f"{condition.failure}. Correct the bounds, or the defaults of their parameters.")
        if not condition.margin.is_constant():
            kept.append(condition)
    return tuple(kept)
