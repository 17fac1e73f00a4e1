"""Search for acados's best settings, one field at a time, starting from those of acados_settings.py."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace

import numpy as np

from ctrlgen.validation.stages import plan_cost

from .acados_settings import FULL, Settings, settings_for
from .acados_solver import Acados, why_missing
from .problem import Problem, Unsupported
from .report import Table, progress
from .rounds import cold_rounds, loop_rounds

MARGIN = 0.97  # a change must save this much, so that noise does not pick settings
MAX_STATES_FOR_EXACT_HESSIAN = 16  # beyond this it compiles for minutes, and costs more than its iterations save
COLUMNS = {"Problem": "", "Solve": "", "In the table": "", "µs": ",.1f", "Best found": "", "Best, µs": ",.1f"}

Score = Callable[[Sequence[Settings]], dict[Settings, float]]  # seconds, infinite for a wrong answer


def run(problems: Sequence[Problem], rounds: int) -> list[Table]:
    if reason := why_missing():
        raise Unsupported(f"there is no acados to tune: {reason}")
    table = Table("acados's settings: condensed horizon (0 is full), HPIPM mode, warm start, method", COLUMNS)
    for problem in problems:
        _tune(table, problem, rounds)
    return [table]


def _tune(table: Table, problem: Problem, rounds: int) -> None:
    horizon = problem.controller.horizon
    cold, real_time = settings_for(problem.name, horizon)

    def score_cold(candidates: Sequence[Settings]) -> dict[Settings, float]:
        """The best time of the rounds. A plan must converge, to a minimum no worse than the first candidate's."""
        solvers = {settings: Acados(problem, settings, real_time) for settings in candidates}
        plans = {settings: solver.cold() for settings, solver in solvers.items()}
        costs = {key: plan_cost(problem.stages, plan.states, plan.inputs) for key, plan in plans.items() if plan.ok}
        bar = costs.get(candidates[0], np.inf)
        runs = cold_rounds({key: solvers[key] for key in costs if costs[key] <= bar + 1e-4 * abs(bar)}, rounds)
        return {key: min(run.seconds for run in runs[key]) if key in runs else np.inf for key in candidates}

    def score_steps(candidates: Sequence[Settings]) -> dict[Settings, float]:
        """The median step of a calm and a disturbed loop, which must fail no more and cost no more than the first's."""
        solvers = {settings: Acados(problem, cold, settings) for settings in candidates}
        runs = loop_rounds(solvers, [problem.calm(), problem.disturbed()[0]], rounds)
        first = runs[candidates[0]]
        sound = {key for key, s in runs.items() if s.failures <= first.failures and s.cost <= 1.01 * first.cost}
        return {key: runs[key].median if key in sound else np.inf for key in candidates}

    choices = {
        "condensed_horizon": sorted({FULL, *(max(1, horizon // block) for block in (1, 2, 3, 4, 5, 8, 10, 20))}),
        "mode": ["SPEED_ABS", "SPEED", "BALANCE"],
        "warm_start": [0, 2, 3],
    }
    exact = ["exact", "exact_mirror", "exact_convexify"] if len(problem.x0) <= MAX_STATES_FOR_EXACT_HESSIAN else []
    for solve, start, score, fields in (
        ("cold", cold, score_cold, {"method": ["gauss_newton", "anderson", *exact], **choices}),
        ("step", real_time, score_steps, choices),
    ):
        best = _descend(f"{problem.name}, {solve}", start, score, fields)
        seconds = score(list(dict.fromkeys([start, best])))
        table.add(problem.name, solve, _label(start), 1e6 * seconds[start], _label(best), 1e6 * seconds[best])


def _descend(title: str, best: Settings, score: Score, fields: Mapping[str, Sequence[int | str]]) -> Settings:
    for field, values in fields.items():
        seconds = score(list(dict.fromkeys([best, *[replace(best, **{field: value}) for value in values]])))
        progress(f"{title}, {field}: " + ", ".join(f"{getattr(s, field)} {1e6 * t:.1f} µs" for s, t in seconds.items()))
        if min(seconds.values()) < MARGIN * seconds[best]:
            best = min(seconds, key=seconds.__getitem__)
    return best


def _label(settings: Settings) -> str:
    return ", ".join(map(str, astuple(settings)))
