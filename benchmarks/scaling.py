"""How ctrlgen's times grow with the horizon."""

from collections.abc import Sequence

from .ctrlgen_solver import Ctrlgen
from .problem import Problem
from .report import Table, progress
from .rounds import cold_rounds, loop_rounds, median_seconds

HORIZONS = (20, 200, 2000)
COLUMNS = {
    "Problem": "",
    "Horizon": "d",
    "Median step, µs": ",.1f",
    "Step, ns a stage": ",.0f",
    "Steps not OK": "d",
    "Cold, µs": ",.0f",
    "Cold, ns a stage": ",.0f",
    "Cold iterations": "d",
    "Converged": "",
}


def run(problems: Sequence[Problem], rounds: int) -> list[Table]:
    table = Table("Horizon scaling", COLUMNS)
    for problem in problems:
        progress(f"{problem.name}: building and timing horizons {HORIZONS}")
        colds = cold_rounds({n: Ctrlgen(problem, horizon=n) for n in HORIZONS}, rounds)
        loops = loop_rounds({n: Ctrlgen(problem, horizon=n, iterations=1) for n in HORIZONS}, [problem.calm()], rounds)
        for n in HORIZONS:
            step, cold, plan = loops[n].median, median_seconds(colds[n]), colds[n][-1]
            times = 1e6 * step, 1e9 * step / n, loops[n].failures, 1e6 * cold, 1e9 * cold / n
            table.add(problem.name, n, *times, plan.iterations, "yes" if plan.ok else "NO")
    return [table]
