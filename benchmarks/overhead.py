"""What calling `built.step` from Python adds to the C call."""

import time
from collections.abc import Sequence

import numpy as np

from .ctrlgen_solver import Ctrlgen
from .driver import one_core
from .problem import STEPS, Problem
from .report import Table, progress
from .rounds import interleave

COLUMNS = {"Problem": "", "From C, µs": ".2f", "From Python, µs": ".2f", "Overhead, µs": ".2f"}


def run(problems: Sequence[Problem], rounds: int) -> list[Table]:
    table = Table("Median step from Python", COLUMNS)
    for problem in problems:
        progress(f"{problem.name}: timing steps from Python")
        from_c, from_python = _step_times(problem, rounds)
        table.add(problem.name, *(1e6 * float(np.median(t)) for t in (from_c, from_python, from_python - from_c)))
    return [table]


def _step_times(problem: Problem, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each step's median time over the rounds, from C and from Python, along the same closed loop."""
    solver = Ctrlgen(problem, iterations=1)
    built, states = solver.built, [problem.x0]
    built.solve(problem.x0)
    while len(states) < STEPS:
        states.append(problem.stages[0].step(states[-1], built.step(states[-1])).full().ravel())

    def replay() -> list[float]:
        built.reset()
        built.solve(problem.x0)
        seconds = []
        with one_core():
            for x in states:
                start = time.perf_counter()
                built.step(x)
                seconds.append(time.perf_counter() - start)
        return seconds

    runs = interleave([lambda: solver.loop(problem.calm()).seconds, replay], lambda timed: timed(), rounds)
    from_c, from_python = (np.median(seconds, axis=0) for seconds in runs.values())
    return from_c, from_python
