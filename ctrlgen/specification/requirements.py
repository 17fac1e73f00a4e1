"""What a simulated run must show: comparisons, and when they must hold."""

from dataclasses import dataclass
from typing import Any

import casadi as ca

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.constraints import Soft
from ctrlgen.symbolic import COMPARISONS, describe, entries, operands, stack

_JOINS = {ca.OP_AND: (" and ", ca.fmin), ca.OP_OR: (" or ", ca.fmax)}


@dataclass(frozen=True, eq=False)
class Requirement:
    """Every entry of `comparison` holds from the time `start` on, or at the end alone if `start` is None."""

    comparison: ca.SX
    start: float | None
    margin: ca.SX  # of each entry: how far it is from failing, in the units of its sides
    leaves: ca.SX  # the margins of its plain comparisons, where no min or max hides a NaN

    def label(self, entry: int) -> str:
        when = "finally" if self.start is None else f"after {self.start:g}:" if self.start else "always"
        others = f" (worst of {self.comparison.numel()})" if self.comparison.numel() > 1 else ""
        return f"{when} {_text(self.comparison[entry])}{others}"


def always(comparison: Any) -> Requirement:
    """Require `comparison` at every step."""
    return _requirement(comparison, 0.0)


def finally_(comparison: Any) -> Requirement:
    """Require `comparison` at the last state, or at the last step if it involves the input."""
    return _requirement(comparison, None)


def after(time: float, comparison: Any) -> Requirement:
    """Require `comparison` at `time` and ever after: seconds, or steps if the model has no dt."""
    if isinstance(time, ca.SX):
        raise SpecError("cg.after takes a number first. Write cg.after(time, comparison).")
    start = float(checks.array(time, "The time of cg.after", 1)[0])
    if start < 0:
        raise SpecError(f"The time of cg.after is {start:g}, but a run starts at 0.")
    return _requirement(comparison, start)


def _requirement(comparison: Any, start: float | None) -> Requirement:
    if isinstance(comparison, Soft | Requirement):
        raise SpecError("A requirement takes a plain comparison. Remove the cg.soft, cg.always or the like inside it.")
    column = checks.expression(comparison, "A requirement")
    if column.is_empty():
        raise SpecError("A requirement is empty. Give a comparison, such as ca.fabs(x) <= 1.")
    leaves: list[ca.SX] = []
    margins = [_margin(entry, leaves) for entry in entries(column)]
    return Requirement(column, start, stack(margins), stack(leaves))


def _margin(entry: ca.SX, leaves: list[ca.SX]) -> ca.SX:
    """Positive where `entry` holds and negative where it fails. Appends each plain comparison's to `leaves`."""
    op = entry.op()
    if entry.is_one():
        return ca.SX(ca.inf)
    if entry.is_zero():
        raise SpecError("A requirement is false whatever the signals are. Check its sides for a slip.")
    if op in _JOINS:
        return _JOINS[op][1](*(_margin(operand, leaves) for operand in operands(entry)))
    if op == ca.OP_NOT:
        return -_margin(entry.dep(0), leaves)
    if op not in COMPARISONS:
        raise SpecError(f"The requirement '{describe(entry)}' is not a comparison. Write it with <=, >= or ==.")
    gap = entry.dep(1) - entry.dep(0)
    leaves.append(gap)
    return {ca.OP_EQ: -ca.fabs(gap), ca.OP_NE: ca.fabs(gap)}.get(op, gap)


def _text(entry: ca.SX) -> str:
    if entry.op() not in _JOINS:
        return describe(entry)
    parts = [f"({_text(part)})" if part.op() in _JOINS else _text(part) for part in operands(entry)]
    return _JOINS[entry.op()][0].join(parts)
