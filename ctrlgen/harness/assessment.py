"""Judging a recorded run: requirements, the controller's own constraints, and divergence."""

import math
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ctrlgen.harness.loop import Trace
from ctrlgen.specification.constraints import Limits, Row, as_bound
from ctrlgen.specification.model import Model
from ctrlgen.specification.requirements import Requirement
from ctrlgen.symbolic import describe, entries


@dataclass(frozen=True)
class Verdict:
    """`margin` is the least seen, negative where the comparison fails, and `time` is when."""

    label: str
    passed: bool
    margin: float
    time: float
    note: str | None = None  # why it failed, where the margin does not say


@dataclass(frozen=True)
class Violation:
    label: str
    amount: float
    time: float


def divergence(trace: Trace) -> str | None:
    finite = np.isfinite(trace.states[-1])
    if finite.all():
        return None
    index = int(np.argmin(finite))
    return (
        f"The plant diverged at step {len(trace.inputs):,}: '{trace.world.model.state_names[index]}' went from "
        f"{trace.states[-2, index]:.3g} to {trace.states[-1, index]}. The loop is unstable, dt is too long for the "
        "plant's integrator, or a formula is undefined there."
    )


def judge(requirement: Requirement, trace: Trace) -> Verdict:
    size, has_diverged = requirement.comparison.numel(), not np.isfinite(trace.states[-1]).all()
    values = trace.along(ca.vertcat(requirement.comparison, requirement.margin, requirement.leaves))
    if has_diverged:
        values = values[: 0 if requirement.start is None else len(trace.inputs)]
    first = len(values) - 1 if requirement.start is None else int(np.searchsorted(trace.times, requirement.start))
    holds, margins, leaves = np.split(values[first:], [size, 2 * size], axis=1)
    note = "the plant diverged" if has_diverged else None
    if margins.size == 0:
        return Verdict(requirement.label(0), False, math.nan, math.nan, note or "the run ends before then")

    undefined = np.isnan(leaves).any(axis=1)
    row, entry = (int(index) for index in np.unravel_index(np.argmin(margins), margins.shape))
    margin = float(margins[row, entry])
    if undefined.any():
        row, margin, note = int(np.argmax(undefined)), math.nan, "a side is NaN"
    passed = note is None and bool(holds.all())
    return Verdict(requirement.label(entry), passed, margin, float(trace.times[first + row]), note)


def worst_violation(rows: list[Row], trace: Trace) -> Violation | None:
    """Of `rows` on the true state, or None if all are met. The initial state is not the controller's doing."""
    found = []
    for row in rows:
        excess = trace.along(ca.fabs(row.expression) if row.equality else row.expression)[:, 0]
        first, end = int(not row.uses_input), len(excess) if divergence(trace) is None else len(trace.inputs)
        if first < end:
            step = first + int(np.argmax(excess[first:end]))
            found.append(Violation(row.label, float(excess[step]), float(trace.times[step])))
    violated = [violation for violation in found if not violation.amount <= 0]
    return max(violated, key=lambda v: math.inf if math.isnan(v.amount) else v.amount, default=None)


def constraint_rows(model: Model, limits: Limits) -> list[Row]:
    """The path constraints, with the input bounds as rows too."""
    rows = list(limits.path)
    for u, lower, upper in zip(*map(entries, (model.input, limits.input_lower, limits.input_upper)), strict=True):
        if not lower.is_minus_inf():
            rows.append(Row(lower - u, f"{describe(lower)} <= {u.name()}", uses_state=False, uses_input=True))
        if not upper.is_inf():
            rows.append(Row(u - upper, f"{u.name()} <= {describe(upper)}", uses_state=False, uses_input=True))
    return rows


def simple_bounds(rows: list[Row], trace: Trace) -> tuple[tuple[int, np.ndarray], ...]:
    """(index among the states then inputs, value at each time) of each row that bounds one signal."""
    bounds = [bound for row in rows if (bound := as_bound(row, trace.world.model.signals))]
    return tuple(
        (index, np.broadcast_to(float(value), trace.times.shape) if value.is_constant() else trace.along(value)[:, 0])
        for index, _, value in bounds
    )
