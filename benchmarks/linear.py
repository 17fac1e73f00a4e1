"""Linear MPC on an emulated Cortex-M4F: TinyMPC's Crazyflie hover problem, in closed loops that start saturated."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import casadi as ca
import numpy as np

import ctrlgen as cg

from .compiler import ROOT
from .firmware import GCC
from .report import Table, progress

STEPS = 50
SPEEDS = slice(6, 9)  # the states that are velocities
# Each case's horizon, and its limit on each velocity in m/s.
CASES = {"hover": (9, None), "horizon 50": (50, None), "speed limit": (9, 0.8)}
COLUMNS = {"Case": "", "Solver": ""} | dict.fromkeys(["Mean", "Median", "Worst"], ",.0f")
COLUMNS |= {"Input error": ".0e", "Flash, B": ",d", "RAM, B": ",d"}


def data_file() -> Path:
    return Path(os.environ.get("CTRLGEN_DATA", ROOT / "../shared/data")) / "crazyflie_hover.json"


def hover(data: dict, horizon: int = 9, speed: float | None = None) -> cg.MPC:
    x, u = ca.SX.sym("x", data["nx"]), ca.SX.sym("u", data["nu"])
    a, b, q, r, terminal = (ca.sparsify(ca.DM(data[name])) for name in ("A", "B", "Q", "R", "QN"))
    model = cg.Model(x, u, next_state=a @ x + b @ u, dt=data["dt"])
    limits = [u >= data["u_min"], u <= data["u_max"], *([ca.fabs(x[SPEEDS]) <= speed] if speed else [])]
    return cg.MPC(model, horizon, (ca.dot(q, x**2) + ca.dot(r, u**2)) / 2, ca.bilin(terminal, x) / 2, limits)


@dataclass(frozen=True)
class Loops:
    """Over all steps. The error is against a float64 solve from the same state."""

    instructions: np.ndarray
    error: float
    statuses: set[str]


def run_loops(built, data: dict, starts: Sequence[Sequence[float]], solves_first: bool = False) -> Loops:
    exact, a, b = cg.build(built.controller), np.array(data["A"]), np.array(data["B"])
    counts, errors, statuses = [], [], set()
    for state in map(np.array, starts):
        built.reset()
        if solves_first:
            built.solve(state)
        for _ in range(STEPS):
            input = built.step(state)
            counts.append(built.instructions)
            errors.append(np.abs(input - exact.solve(state).inputs[0]).max())
            statuses.add(built.status.name)
            state = a @ state + b @ input
    return Loops(np.array(counts), max(errors), statuses)


def run() -> list[Table]:
    if not data_file().exists():
        progress(f"Linear MPC is skipped: {data_file()} is missing. Name its folder in CTRLGEN_DATA.")
        return []
    data, table = json.loads(data_file().read_text()), Table("Linear MPC on a Cortex-M4F, in instructions", COLUMNS)
    for name, case in CASES.items():
        progress(f"{name}: running the loops")
        controller = hover(data, *case)
        built = cg.build(controller, target="cortex-m4f", cc=GCC if shutil.which(GCC) else None)
        loops = run_loops(built, data, data["initial_states"])
        is_condensed = "condensed" in cg.render_c(controller, target="cortex-m4f")["controller.h"]
        counts = (float(statistic(loops.instructions)) for statistic in (np.mean, np.median, np.max))
        sizes = built.footprint.flash, built.footprint.ram
        table.add(name, "condensed" if is_condensed else "Riccati", *counts, loops.error, *sizes)
    return [table]
