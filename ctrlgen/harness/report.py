"""The figures of a simulation, as data that is valid JSON."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from ctrlgen.harness.result import Simulation


def report(run: Simulation, name: str) -> dict[str, Any]:
    """A number that is not finite is None."""
    figures = {
        "name": name,
        "ok": run.ok,
        "failures": run.failures,
        "precision": run.precision,
        "lanes": run.lanes,
        "steps": run.steps,
        "dt": run.dt,
        "seed": run.seed,
        "cost": run.cost,
        "final_state": run.states[-1].tolist(),
        "state_names": run.state_names,
        "statuses": {code.name: count for code, count in run.status_counts.items()},
        "first_messages": {
            code.name: {"step": step, "message": message} for code, (step, message) in run.first_messages.items()
        },
        "iterations": {"median": float(np.median(run.iterations)), "worst": int(run.iterations.max())},
        "active_share": float(np.mean(run.active > 0)),
        "step_seconds": {"median": float(np.median(run.step_seconds)), "worst": float(run.step_seconds.max())},
        "violation": run.violation and asdict(run.violation),
        "soft_violation": run.soft_violation and asdict(run.soft_violation),
        "divergence": run.divergence,
        "requirements": [asdict(verdict) for verdict in run.requirements],
    }
    return _finite(figures)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
