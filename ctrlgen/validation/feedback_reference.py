"""A feedback law's inputs against CasADi's evaluation of the law, its limits and its memory."""

import casadi as ca
import numpy as np

from ctrlgen.harness.loop import Progress
from ctrlgen.methods.feedback import Feedback
from ctrlgen.program.interface import StatusCode
from ctrlgen.runtime.binding import Built
from ctrlgen.symbolic import stack
from ctrlgen.validation.agreement import TOLERANCES, largest_gap
from ctrlgen.validation.recording import Recording


def check_law(
    controller: Feedback, built: Built, recording: Recording, progress: Progress
) -> tuple[list[str], list[str]]:
    """Up to the first step that had bad data, or where the law is not finite."""
    progress("Evaluating the law with CasADi")
    limits, items = controller.limits, controller.memory
    remembered, update = stack([item.symbol for item in items]), stack([item.update for item in items])
    clamped = ca.fmin(ca.fmax(controller.law, limits.input_lower), limits.input_upper)
    law = ca.Function("law", [recording.symbols, remembered], [ca.vertcat(controller.law, clamped, update)])
    memory, nu = np.concatenate([np.zeros(0), *(item.initial for item in items)]), controller.model.nu
    with np.errstate(over="ignore"):
        points = recording.points().astype(built.precision).astype(float)  # as the C received them
    expected = []
    for point, status in zip(points, recording.statuses, strict=True):
        values = law(point, memory).full().ravel()
        if status in (StatusCode.BAD_INPUT, StatusCode.FALLBACK) or not np.isfinite(values).all():
            break
        expected.append(values[nu : 2 * nu])
        memory = values[2 * nu :]
    if not expected:
        return [], []
    gap = largest_gap(recording, recording.inputs[: len(expected)], np.array(expected))
    if gap.share > TOLERANCES[built.precision]:
        return [f"At step {gap.row:,}, the C departs from CasADi's evaluation of the law: {gap}."], []
    steps = f"{len(expected):,} step{'s' if len(expected) > 1 else ''}"
    return [], [f"Over {steps}, inputs match CasADi's evaluation of the law to {gap.percent} of their range."]
