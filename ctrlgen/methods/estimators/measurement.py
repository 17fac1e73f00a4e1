"""Reading the user's measurement, and the difference between a reading and its prediction."""

import math
from collections.abc import Mapping
from typing import Any

import casadi as ca

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import require_declared
from ctrlgen.symbolic import entries, stack

MAX_MEASUREMENTS = 200


def read_measurement(measurement: Any, model: Model) -> tuple[ca.SX, tuple[str, ...]]:
    """One column, and the names of its entries."""
    if isinstance(measurement, Mapping):
        if not all(isinstance(name, str) and name.strip() for name in measurement):
            raise SpecError(f"The keys of measurement must be names, but are {list(measurement)}.")
        parts = {name: checks.expression(value, f"measurement '{name}'") for name, value in measurement.items()}
        output = stack(list(parts.values()))
        names = [
            name if part.numel() == 1 else f"{name}_{index}"
            for name, part in parts.items()
            for index in range(part.numel())
        ]
    else:
        output = checks.expression(measurement, "measurement")
        names = [entry.name() if entry.is_symbolic() else f"y_{index}" for index, entry in enumerate(entries(output))]
    if not names:
        raise SpecError("measurement is empty. Give at least one formula of the state.")
    checks.within_limit(len(names), MAX_MEASUREMENTS, "The number of measurements")
    for name, entry in zip(names, entries(output), strict=True):
        if used := [symbol.name() for symbol in entries(model.input) if ca.depends_on(entry, symbol)]:
            raise SpecError(
                f"Measurement '{name}' uses the input '{used[0]}', which is computed after it. Add a state that holds "
                "the last input, or subtract the input's share from the reading."
            )
        require_declared(entry, f"Measurement '{name}'", model.state, "states and parameters")
    return output, tuple(names)


def measured_states(output: ca.SX, model: Model) -> dict[int, int]:
    """For each state that is measured as it is, the first such measurement."""
    states = {symbol.element_hash(): index for index, symbol in enumerate(entries(model.state))}
    rows = reversed(list(enumerate(entries(output))))
    return {states[entry.element_hash()]: row for row, entry in rows if entry.element_hash() in states}


def innovation(reading: ca.SX, output: ca.SX, model: Model) -> ca.SX:
    """`reading` less `output`: the short way round for angles, and from the nearer sign of a quaternion."""
    aligned, state = entries(reading), entries(model.state)
    for positions in model.quaternions:
        copies = [[row for row, y in enumerate(entries(output)) if ca.is_equal(y, state[i])] for i in positions]
        for rows in zip(*copies, strict=False):  # once for each sensor of the whole quaternion
            sign = 1 - 2 * (ca.dot(reading[list(rows)], output[list(rows)]) < 0)
            for row in rows:
                aligned[row] = sign * reading[row]
    differences = []
    for value, predicted in zip(aligned, entries(output), strict=True):
        period = _period(predicted, model)
        differences.append(value - predicted if period is None else ca.remainder(value - predicted, period))
    return stack(differences)


def _period(predicted: ca.SX, model: Model) -> ca.SX | float | None:
    if predicted.op() == ca.OP_REMAINDER:
        return predicted.dep(1)
    slopes = [ca.jacobian(predicted, model.state[index]) for index in model.angles]
    follows_angle = any(slope.is_constant() and abs(float(slope)) == 1 for slope in slopes)
    return math.tau if follows_angle or predicted.op() == ca.OP_ATAN2 else None
