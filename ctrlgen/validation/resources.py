"""Measuring memory and instructions on the emulated processor, and judging them against a budget."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ctrlgen.errors import CtrlgenError, SpecWarning
from ctrlgen.harness.loop import Progress
from ctrlgen.harness.report import instruction_counts
from ctrlgen.harness.result import Simulation
from ctrlgen.runtime.binding import Built
from ctrlgen.runtime.extra import package_folder
from ctrlgen.specification.budget import Budget
from ctrlgen.targets import Target
from ctrlgen.validation.recording import Recording
from ctrlgen.validation.result import Check, Resources, judged, not_checked

_WORST_CASE = "CTRLGEN_WORST_CASE"  # with this macro, a step runs every loop to its cap
_NEEDS_EMULATOR = "It needs an emulated target, such as cortex-m4f."


def measure(
    built: Built,
    run: Simulation | None,
    recording: Recording,
    source: str,
    rebuild: Callable[[Sequence[str]], Built],
    progress: Progress,
) -> Resources:
    """`source` is the C text, and `rebuild` takes extra flags. The stack is that of all calls so far."""
    resources = Resources(active_share=run.active_share if run else None)
    if not built.target.is_emulated:
        return resources
    if seen := run and instruction_counts(run):
        resources = replace(
            resources,
            instructions_median=seen["median"],
            instructions_worst=seen["worst"],
            instructions_start_up=seen["start_up"],
        )
    if run and f"{built.name}_prepare(" in source:
        counts = []
        for measurement in recording.replay(built, progress, "Counting with prepare"):
            built.prepare()
            built.step(measurement)
            counts.append(built.instructions or 0)
        median = round(np.median(counts))
        resources = replace(resources, instructions_prepared_median=median, instructions_prepared_worst=max(counts))
    if _WORST_CASE in source:
        progress("Compiling with every loop at its cap")
        slowest = rebuild([f"-D{_WORST_CASE}"])
        slowest.instruction_limit *= 4
        measurement = recording.give(slowest, 0)
        if recording.controller.estimator:  # its first step has nothing to predict, and a missing sensor costs less
            measurement = recording.whole_measurement(0)
            slowest.step(np.full_like(measurement, np.nan))
        progress("Running one step with every loop at its cap, which can take a minute")
        try:
            slowest.step(measurement)
            resources = replace(resources, instructions_at_caps=slowest.instructions)
        except CtrlgenError as error:
            warnings.warn(f"The step with every cap reached was not measured. {error}", SpecWarning, stacklevel=3)
    return replace(
        resources,
        flash=built.footprint.flash,
        ram=built.footprint.ram,
        stack_measured=built.stack_used,
        stack_bound=built.footprint.stack_bound,
    )


def check_symbols(built: Built) -> Check:
    if not (built.target.is_emulated or (sys.platform == "linux" and package_folder("elftools"))):
        return not_checked("symbols", _NEEDS_EMULATOR)
    faults = [f"The C needs the forbidden symbol '{name}'." for name in built.footprint.forbidden]
    faults += [f"The C holds the writable global '{name}'." for name in built.footprint.writable_globals]
    needed = ", ".join(built.footprint.undefined) or "nothing"
    return judged("symbols", faults, f"No heap, I/O, libm or writable global. From outside, the C needs {needed}.")


def budgeted_fields(resources: Resources) -> dict[str, str]:
    """The field of `resources` that each limit of a budget applies to."""
    stack = "stack_measured" if resources.stack_bound is None else "stack_bound"
    return {"flash": "flash", "ram": "ram", "stack": stack, "instructions": "instructions_worst"}


def check_budgets(budget: Budget | None, resources: Resources, target: Target) -> list[Check]:
    if budget is None or not budget.limits:
        return [not_checked("budget", "The specification sets none. Add budget = cg.Budget(...).")]
    checks = []
    for resource, limit in budget.limits.items():
        name, field = f"{resource} budget", budgeted_fields(resources)[resource]
        if (used := getattr(resources, field)) is None:
            reason = "It needs a scenario." if target.is_emulated else _NEEDS_EMULATOR
            checks.append(not_checked(name, reason))
            continue
        unit = "instructions in the worst step seen" if resource == "instructions" else "bytes"
        basis = {"stack_bound": " by the static bound", "stack_measured": " as measured"}.get(field, "")
        origin = "" if target.name == budget.target else f" The budget was set for {budget.target}."
        faults = [f"{used:,} {unit}{basis}: {used - limit:,} over the budget of {limit:,}.{origin}"] * (used > limit)
        checks.append(judged(name, faults, f"{used:,} {unit}{basis}: {used / limit:.0%} of {limit:,}.{origin}"))
    return checks
