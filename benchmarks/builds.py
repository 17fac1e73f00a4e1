"""How long a user waits for `cg.build`, each time in a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np

from .problem import Problem
from .report import Table, progress

MAX_ROUNDS = 3
COLUMNS = {
    "Problem": "",
    "Empty cache: build, s": ".2f",
    "Empty cache: whole process, s": ".2f",
    "Cached: build, s": ".2f",
    "Cached: whole process, s": ".2f",
}
SCRIPT = """
import sys, time
from ctrlgen import build
from ctrlgen.specification.loading import load_specification
controller = load_specification(sys.argv[1]).controller
start = time.perf_counter()
build(controller, precision="float64")
print(time.perf_counter() - start)
"""


def run(problems: Sequence[Problem], rounds: int) -> list[Table]:
    table = Table("Generating and compiling", COLUMNS)
    for problem in problems:
        progress(f"{problem.name}: timing builds")
        times = []
        for _ in range(min(rounds, MAX_ROUNDS)):
            with tempfile.TemporaryDirectory() as cache:
                times.append([*_build(problem, cache), *_build(problem, cache)])
        table.add(problem.name, *np.median(times, axis=0).tolist())
    return [table]


def _build(problem: Problem, cache: str) -> tuple[float, float]:
    """Seconds in `build`, and in all: with starting Python, its imports and running the specification."""
    start = time.perf_counter()
    command = [sys.executable, "-c", SCRIPT, problem.path]
    output = subprocess.check_output(command, env={**os.environ, "CTRLGEN_CACHE": cache}, text=True)
    return float(output), time.perf_counter() - start
