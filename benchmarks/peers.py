"""ctrlgen against Fatrop and acados. A ratio above 1 means that ctrlgen is faster."""

from collections.abc import Sequence

from ctrlgen.validation.ipopt import solve_ipopt
from ctrlgen.validation.stages import plan_cost

from .acados_settings import settings_for
from .acados_solver import Acados, why_missing
from .ctrlgen_solver import Ctrlgen
from .driver import Cold
from .fatrop_solver import Fatrop
from .kkt import kkt_residual
from .problem import DISTURBANCE, SEEDS, STEPS, Problem, Unsupported
from .report import Table, progress
from .rounds import Steps, cold_ratio, cold_rounds, loop_rounds, median_seconds, step_ratios

PEERS = ("Fatrop", "acados")
SOLVERS = ("ctrlgen", *PEERS)
TIME_COLUMNS = {
    "Problem": "",
    **{f"{name}, µs": ",.0f" for name in SOLVERS},
    **{f"{name} / ctrlgen": ".2f" for name in PEERS},
}
PLAN_COLUMNS = {"Problem": "", "Solver": "", "Cost": ".6f", "Iterations": "d", "Converged": "", "KKT residual": ".1e"}
STEP_COLUMNS = {
    "Problem": "",
    **{f"{name} {step}, µs": ",.1f" for name in ("ctrlgen", "acados") for step in ("median", "worst")},
    **{f"acados / ctrlgen, {step}": ".2f" for step in ("median", "worst")},
    **{f"{name} cost": ".2f" for name in ("ctrlgen", "acados")},
    **{f"{name} not OK": "d" for name in ("ctrlgen", "acados")},
}


def run(problems: Sequence[Problem], rounds: int) -> list[Table]:
    times, plans = Table("Cold solve", TIME_COLUMNS), Table("Plans of the cold solves", PLAN_COLUMNS)
    calm = Table(f"One iteration a step, {STEPS} undisturbed steps", STEP_COLUMNS)
    disturbed = Table(f"One iteration a step, {len(SEEDS)} x {STEPS} steps disturbed by ±{DISTURBANCE}", STEP_COLUMNS)
    for problem in problems:
        progress(f"{problem.name}: building ctrlgen")
        cold_solvers, loop_solvers = {"ctrlgen": Ctrlgen(problem)}, {"ctrlgen": Ctrlgen(problem, iterations=1)}
        progress(f"{problem.name}: building Fatrop's functions (minutes for a large model, the first time)")
        cold_solvers["Fatrop"] = Fatrop(problem)
        if acados := _acados(problem):
            cold_solvers["acados"] = loop_solvers["acados"] = acados
        progress(f"{problem.name}: timing {rounds} rounds")
        _add_cold(times, plans, problem, cold_rounds(cold_solvers, rounds))
        _add_steps(calm, problem, loop_rounds(loop_solvers, [problem.calm()], rounds))
        _add_steps(disturbed, problem, loop_rounds(loop_solvers, problem.disturbed(), rounds))
    for table in (times, calm, disturbed):
        table.add_geometric_means()
    return [times, plans, calm, disturbed]


def _acados(problem: Problem) -> Acados | None:
    if (reason := why_missing()) is None:
        progress(f"{problem.name}: building acados's solvers")
        try:
            return Acados(problem, *settings_for(problem.name, problem.controller.horizon))
        except Unsupported as error:
            reason = str(error)
    progress(f"{problem.name}: going on without acados, as {reason}")
    return None


def _add_cold(times: Table, plans: Table, problem: Problem, runs: dict[str, list[Cold]]) -> None:
    times.add(
        problem.name,
        *[1e6 * median_seconds(runs[name]) if name in runs else None for name in SOLVERS],
        *[cold_ratio(runs[name], runs["ctrlgen"]) if name in runs else None for name in PEERS],
    )
    for name, (*_, plan) in runs.items():
        cost, residual = plan_cost(problem.stages, plan.states, plan.inputs), kkt_residual(problem.controller, plan)
        plans.add(problem.name, name, cost, plan.iterations, "yes" if plan.ok else "NO", residual)
    reference = solve_ipopt(problem.controller, problem.x0)
    residual = kkt_residual(problem.controller, reference)
    plans.add(problem.name, "IPOPT", reference.cost, None, "yes" if reference.success else "NO", residual)


def _add_steps(table: Table, problem: Problem, steps: dict[str, Steps]) -> None:
    ours, theirs = steps["ctrlgen"], steps.get("acados")
    table.add(
        problem.name,
        1e6 * ours.median,
        1e6 * ours.worst,
        *((1e6 * theirs.median, 1e6 * theirs.worst, *step_ratios(theirs, ours)) if theirs else [None] * 4),
        ours.cost,
        theirs.cost if theirs else None,
        ours.failures,
        theirs.failures if theirs else None,
    )
