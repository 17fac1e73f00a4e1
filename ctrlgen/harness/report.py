"""The figures of a simulation, as data that is valid JSON."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from ctrlgen.harness.result import Simulation


def report(run: Simulation, name: str) -> dict[str, Any]:
    figures = {
        "name": name,
        "ok": run.ok,
        "failures": run.failures,
        "precision": run.precision,
        "target": run.target,
        "lanes": run.lanes,
        "steps": run.steps,
        "dt": run.dt,
        "seed": run.seed,
        "cost": run.cost,
        "final_state": run.states[-1].tolist(),
        "state_names": run.state_names,
        "estimates": run.estimation and run.estimation.figures(),
        "missing": dict(zip(run.measurement_names, run.missing.sum(axis=0).tolist(), strict=True)),
        "statuses": {code.name: count for code, count in run.status_counts.items()},
        "first_messages": {
            code.name: {"step": step, "message": message} for code, (step, message) in run.first_messages.items()
        },
        "iterations": {"median": float(np.median(run.iterations)), "worst": int(run.iterations.max())},
        "active_share": run.active_share,
        "step_seconds": {"median": float(np.median(run.step_seconds)), "worst": float(run.step_seconds.max())},
        "instructions": instruction_counts(run),
        "violation": run.violation and asdict(run.violation),
        "soft_violation": run.soft_violation and asdict(run.soft_violation),
        "divergence": run.divergence,
        "requirements": [asdict(verdict) for verdict in run.requirements],
    }
    return as_json(figures)


def instruction_counts(run: Simulation) -> dict[str, int | None] | None:
    if run.instructions is None:
        return None
    median, worst = round(np.median(run.instructions)), int(run.instructions.max())
    return {"median": median, "worst": worst, "start_up": run.start_up_instructions}


def as_json(value: Any) -> Any:
    """With lists for tuples, and None for numbers that are not finite."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
