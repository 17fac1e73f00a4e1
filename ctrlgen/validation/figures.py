"""The measured resources as rows of text, for the terminal and the page alike."""

from typing import NamedTuple

from ctrlgen.targets import target_named
from ctrlgen.validation.resources import budgeted_fields
from ctrlgen.validation.result import Validation

CAVEAT = "Instructions are not cycles. The counts are measured in an emulator, and none is a proven bound."
_LABELS = {
    "flash": ("Flash", "bytes"),
    "ram": ("RAM", "bytes"),
    "stack_measured": ("Stack, measured", "bytes"),
    "stack_bound": ("Stack, static bound", "bytes"),
    "instructions_median": ("Step, median", "instructions"),
    "instructions_worst": ("Step, worst seen", "instructions"),
    "instructions_at_caps": ("Step, every cap reached", "instructions"),
    "instructions_prepared_median": ("Measurement to input with prepare, median", "instructions"),
    "instructions_prepared_worst": ("Measurement to input with prepare, worst", "instructions"),
    "instructions_start_up": ("Start-up solve", "instructions"),
    "active_share": ("Active constraints", "of steps"),
}
_OF_PLANNERS = {"instructions_at_caps", "instructions_start_up", *(field for field in _LABELS if "prepared" in field)}


class Figure(NamedTuple):
    label: str
    value: str = "not measured"
    unit: str = ""
    limit: int | None = None
    share: float | None = None  # of the limit


def figures(validation: Validation) -> list[Figure]:
    resources, rows = validation.resources, []
    budgeted = budgeted_fields(resources)
    limits = {budgeted[name]: limit for name, limit in validation.budget.limits.items()} if validation.budget else {}
    for field, (label, unit) in _LABELS.items():
        value, limit = getattr(resources, field), limits.get(field)
        if value is not None:
            text = f"{100 * value:.3g}%" if isinstance(value, float) else f"{value:,}"
            rows.append(Figure(label, text, unit, limit, limit and value / limit))
        elif field not in _OF_PLANNERS or validation.recording.controller.planning_horizon is not None:
            rows.append(Figure(label, limit=limit))
    return rows


def caveat(validation: Validation) -> str:
    if target_named(validation.target).is_emulated:
        return CAVEAT
    return "Memory and instructions are measured on an emulated target only, such as cortex-m4f."


def conclusion(validation: Validation) -> str:
    unchecked = f" (not checked: {', '.join(validation.unchecked)})" if validation.unchecked else ""
    return ("PASSED" if validation.ok else "FAILED") + unchecked
