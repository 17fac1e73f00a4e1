"""From an optimal control problem to a `Program`."""

from dataclasses import replace

import numpy as np

from ctrlgen.methods.controller import Controller
from ctrlgen.methods.mpc.dynamics import Dynamics
from ctrlgen.methods.mpc.nominal import operating_point
from ctrlgen.methods.mpc.plan_kernels import align_kernel, guess_kernel, move_kernel
from ctrlgen.methods.mpc.problem import Problem
from ctrlgen.methods.mpc.scaling import Scaling, find_scaling
from ctrlgen.methods.mpc.stage_kernels import StageKernels
from ctrlgen.methods.mpc.workspace import Workspace
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import Block, Buffer, Kernel, Machine, Macro, Program, Reads, Role
from ctrlgen.symbolic import entries

SOLVE_ITERATIONS = 500
SOLVE_SWEEPS = 10_000

# Each with its values in float32 and float64. Sizes are in the problem's own units: see scaling.py.
_SETTINGS: dict[str, tuple[float, float, str]] = {
    "TOLERANCE": (2e-5, 1e-8, "on the remaining step, relative to the plan's own movement"),
    "STALL_TOLERANCE": (1e-3, 1e-6, "likewise, for steps that rounding keeps from shrinking"),
    "STIFFNESS": (1e4, 1e8, "of an active row: the sweep loses about this many units of rounding"),
    "ROW_ACCURACY": (1e-3, 1e-5, "what an active row may miss by, relative to the step"),
    "ELASTICITY": (1e3, 1e3, "a hard row gives way at this multiple of the cost's pull"),
    "LAST_RESORT": (3e1, 3e2, "and then at so much more, to see whether that makes it hold"),
    "LEAST_DAMPING": (1e-5, 1e-8, "the first damping to try"),
}
_INPUT_PRIORITY = {"float32": 100.0, "float64": 1e4}  # how much later a row on the input alone gives way
_PERIODS = Buffer("stage_periods", Role.CONSTANT, (1,))


def lower(controller: Controller, problem: Problem, machine: Machine) -> Program:
    scaling = find_scaling(problem, operating_point(problem))
    shell = Shell(controller, machine, 1 / scaling.weight[problem.model.nx :], problem.remembered_inputs)
    bounds = {"input_lower": shell.limits.input_lower, "input_upper": shell.limits.input_upper}
    problem = replace(problem, limits=replace(problem.limits, **bounds))
    space = Workspace(problem, shell, machine)
    parameters, previews = _lane_parameters(problem, shell, space)

    def at_stage(stage: str | int) -> Reads:
        periods = problem.stage_periods
        return shell.parameter_reads(stage) + ([(periods.symbol, _PERIODS[stage])] if periods else [])

    dynamics = Dynamics(problem, space)
    path = StageKernels(problem, space, scaling, (parameters, at_stage("k")), dynamics)
    terminal = StageKernels(problem, space, scaling, (at_stage("N"),) * 2, None)
    guess, guess_passes = guess_kernel(problem, space, parameters)
    out = Buffer("scale", Role.ARGUMENT, (1,))
    doc = "How far the parameters have scaled the cost's curvature."
    cost_scale = Kernel(
        "find_cost_scale", doc, shell.parameter_reads(0), [(out[0], scaling.cost_scale)], (out,), inline=True
    )

    iterations = problem.iterations or problem.max_iterations
    is_single = machine.precision == "float32"
    settings = [
        Macro(name, single if is_single else double, text) for name, (single, double, text) in _SETTINGS.items()
    ]
    settings += [
        Macro("UNIT", scaling.unit, "a weighted size that the problem surely reaches"),
        Macro("STEP_ITERATIONS", iterations),
        Macro("FIXED_ITERATIONS", int(problem.iterations is not None), "whether a step always does them all"),
        Macro("SOLVE_ITERATIONS", max(SOLVE_ITERATIONS, iterations)),
        Macro("STEP_SWEEPS", problem.max_sweeps),
        Macro("SOLVE_SWEEPS", max(SOLVE_SWEEPS, problem.max_sweeps)),
        Macro("HAS_CURVATURE", int(path.curvature.nnz() + terminal.curvature.nnz() > 0), "beyond Gauss-Newton's"),
        Macro("GUESS_PASSES", guess_passes, "that improve the default guess of the input"),
        Macro("FIRST_ROW_CULPRIT", len(shell.interface.culprits) - len(problem.general_slots)),
    ]
    kernels = (
        *path.kernels(),
        *terminal.kernels(),
        *dynamics.kernels(),
        move_kernel(problem, space, parameters),
        guess,
        align_kernel(problem, space),
        cost_scale,
    )
    choices = {
        "vector_sweep": space.has_vector_sweep,
        "has_vectors": machine.lanes > 1,
        "has_small_budget": space.has_small_budget,
        "groups": dynamics.groups,
        "has_long_stages": problem.stage_periods is not None,
        "has_turns": bool(problem.model.angles or problem.model.quaternions),
        "previews": previews,
        "guesses": _guessed_parts(problem),
    }
    products = "vector_products" if space.has_vector_sweep else "scalar_products"
    programme = ("rows", "active_set", "interior_rows", "interior_point")
    routines = ("solver", products, "riccati", *programme, "line_search", "sqp", "plan", "warm_start", "calls")
    return shell.program(
        Block(
            (*space.macros, *settings),
            (*space.buffers, *_tables(problem, space, scaling, machine)),
            kernels,
            tuple(f"mpc/{name}.c.jinja" for name in routines),
            choices,
            preamble=("mpc/layout.c.jinja",),
            lendable=space.step,
        )
    )


def _lane_parameters(problem: Problem, shell: Shell, space: Workspace) -> tuple[Reads, list[tuple[int, int, int]]]:
    """Reads for lane kernels, and for each parameter with stages (its first preview row, its size, its offset)."""
    staged = [(p, int(start)) for p, start in zip(problem.parameters, shell.starts, strict=False) if p.per_stage]
    symbols = [symbol for parameter, _ in staged for symbol in entries(parameter.column)]
    rows = {symbol.element_hash(): row for row, symbol in enumerate(symbols)}
    preview = space.by_stage("preview", len(rows), "parameters with stages")
    reads = [
        (symbol, preview.across(rows[symbol.element_hash()], "k") if symbol.element_hash() in rows else place)
        for symbol, place in shell.parameter_reads("k")
    ]
    if problem.stage_periods:
        reads.append((problem.stage_periods.symbol, _PERIODS.across("k")))
    sizes = [parameter.symbol.numel() for parameter, _ in staged]
    return reads, [
        (rows[parameter.column[0].element_hash()], size, start + size * shell.delay)
        for (parameter, start), size in zip(staged, sizes, strict=True)
    ]


def _guessed_parts(problem: Problem) -> list[tuple[str, str, str, int, str]]:
    """Each part of the user's guess: its name, its size, its first row in the plan, and its first and last stage."""
    if problem.guess is None:
        return []
    states = [] if problem.guess.states is None else [("states", "NX", "0", 1, "N")]
    return [*states, ("inputs", "NU", "NX", 0, "N - 1")]


def _tables(problem: Problem, space: Workspace, scaling: Scaling, machine: Machine) -> list[Buffer]:
    def table(name: str, doc: str, values: object, type: str = "real") -> Buffer:
        numbers = np.asarray(values, dtype=float)
        return Buffer(name, Role.CONSTANT, (numbers.size,), doc, type, numbers)

    rows = [slot.row for slot in problem.slots]
    priority = [
        0 if row.weight is not None else 1 if row.uses_state and not row.is_firm else _INPUT_PRIORITY[machine.precision]
        for row in rows
    ]
    tables = [
        table("weight", "A change of 1 / weight in an entry of z costs about 1.", scaling.weight),
        table("per_weight", "1 / weight.", 1 / scaling.weight),
        table("first_stage", "Where each row starts to hold.", [slot.first for slot in problem.slots], "int16_t"),
        table("last_stage", "Where each row last holds.", [slot.last for slot in problem.slots], "int16_t"),
        table("is_equality", "Whether each row is an equality.", [row.equality for row in rows], "int8_t"),
        table("priority", "0 for a soft row. Of two hard rows, the higher gives way later.", priority),
        table("row_input", "The input that a bound is on.", [slot.input for slot in problem.slots], "int16_t"),
        table("row_side", "-1 for a lower bound, 1 for an upper one.", [slot.side for slot in problem.slots]),
        table("checkpoint_stage", "Where the sweep saves its cost-to-go.", space.checkpoint_stages, "int16_t"),
    ]
    if problem.stage_periods:
        periods = np.pad(
            problem.stage_periods.default.ravel(), (0, int(space.stride.value) - problem.horizon - 1), "edge"
        )
        tables.append(table(_PERIODS.name, "How many control periods each stage lasts.", periods))
    if guess := problem.guess:
        tables.append(
            table("guessed_inputs", "The initial guess: one row for all stages, or one a stage.", guess.inputs)
        )
        if guess.states is not None:
            tables.append(
                table("guessed_states", "The guessed states: one row for all stages, or one a stage.", guess.states)
            )
    return tables
