"""A simulation's summary for the terminal."""

import math

import numpy as np
from rich.console import Group
from rich.table import Table
from rich.text import Text

from ctrlgen.harness.assessment import Verdict, Violation
from ctrlgen.harness.report import instruction_counts
from ctrlgen.harness.result import FAILING, Simulation
from ctrlgen.harness.terminal import printable


def summary(run: Simulation, name: str) -> Group:
    period = f" of {run.dt:g} s" if run.dt else ""
    place = "" if run.target == "host" else f" on {run.target}"
    heading = Text.assemble((printable(name), "bold"), f": {run.steps:,} steps{period} in {run.precision}{place}")
    table = Table.grid(padding=(0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, text, style in _rows(run):
        table.add_row(Text(label, style), Text(printable(text)))
    return Group(heading, table, Text("PASSED", "bold green") if run.ok else Text("FAILED", "bold red"))


def _rows(run: Simulation) -> list[tuple[str, str, str]]:
    """Each line's label, text and style."""
    rows = [] if run.cost is None else [("Closed-loop cost", f"{run.cost:.6g}", "")]
    rows.append(("Statuses", ", ".join(f"{count:,} {code.name}" for code, count in run.status_counts.items()), ""))
    for code, (step, message) in run.first_messages.items():
        rows.append(
            (code.name, f"first {_when(run, run.times[step])}: {message}", "red" if code in FAILING else "yellow")
        )
    if run.iterations.any():
        rows.append(("Iterations", f"median {np.median(run.iterations):g}, worst {run.iterations.max()}", ""))
    if run.bounds or run.active.any() or run.iterations.any():
        rows.append(("Constraints", f"active at {100 * run.active_share:.3g}% of steps", ""))
        rows.append(("Worst violation", _violation(run, run.violation), ""))
    if run.soft_violation:
        rows.append(("Worst soft one", _violation(run, run.soft_violation), ""))
    rows += _estimation_rows(run)
    if counts := instruction_counts(run):
        text = f"median {counts['median']:,} a step, worst seen {counts['worst']:,} (instructions are not cycles)"
        rows.append(("Instructions", text, ""))
        rows += [("Start-up solve", f"{counts['start_up']:,} instructions", "")] if counts["start_up"] else []
    else:
        median, worst = np.median(run.step_seconds), run.step_seconds.max()
        rows.append(("Step time", f"median {_duration(median)}, worst {_duration(worst)}, as seen from Python", ""))
        rows.append(("SIMD lanes", str(run.lanes), ""))
    if run.divergence:
        rows.append(("Diverged", run.divergence, "red"))
    for verdict in run.requirements:
        label, style = ("Pass", "green") if verdict.passed else ("FAIL", "red")
        rows.append((label, verdict_text(run, verdict), style))
    return rows if run.requirements else [*rows, ("Requirements", "none in the scenario", "")]


def _estimation_rows(run: Simulation) -> list[tuple[str, str, str]]:
    shares = zip(run.measurement_names, run.missing.mean(axis=0), strict=True)
    absent = ", ".join(f"{name} at {100 * share:.3g}% of steps" for name, share in shares if share)
    rows = [("Missing", absent, "")] if absent else []
    for index, (name, figures) in enumerate(run.estimation.figures().items() if run.estimation else ()):
        text = "error {rms_error:.3g} RMS, {final_error:.3g} at the end"
        text = "ends at {final:.4g}" if math.isnan(figures["rms_error"]) else text
        rows.append(("" if index else "Estimates", f"{name}: {text.format(**figures)}", ""))
    return rows


def verdict_text(run: Simulation, verdict: Verdict) -> str:
    seen = [] if math.isnan(verdict.time) else [f"margin {verdict.margin:.3g} {_when(run, verdict.time)}"]
    return f"{verdict.label}: {'; '.join(seen + ([verdict.note] if verdict.note else []))}"


def _violation(run: Simulation, violation: Violation | None) -> str:
    return f"{violation.amount:.3g} of {violation.label} {_when(run, violation.time)}" if violation else "none"


def _when(run: Simulation, time: float) -> str:
    return f"at {time:.10g} s" if run.dt else f"at step {time:.0f}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
