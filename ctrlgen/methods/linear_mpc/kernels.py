"""The formulas of a linear problem that remain at run time: terms, limits, and the plan's states and cost."""

import casadi as ca
import numpy as np

from ctrlgen.methods.linear_mpc.bands import Band, Grade
from ctrlgen.methods.linear_mpc.choice import Design
from ctrlgen.methods.linear_mpc.recognition import at_origin
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import STAGE, Buffer, Kernel, Reads, Role, Writes, reads_from, writes_to
from ctrlgen.specification.constraints import Row
from ctrlgen.symbolic import stack

PERIODS = Buffer("stage_periods", Role.CONSTANT, (1,))
_OUT, _STATE, _INPUT, _COST = (Buffer(name, Role.ARGUMENT, (1,)) for name in ("out", "state", "input", "cost"))


def has_soft_rows(design: Design) -> bool:
    return any(band.grade == Grade.SOFT for band in design.bands.all)


def kernels(design: Design, shell: Shell) -> tuple[Kernel, ...]:
    problem, bands, forcing = design.linear.problem, design.bands, design.forcing
    model, path, periods = problem.model, problem.limits.path, problem.stage_periods
    parameters: Reads = shell.parameter_reads("k") + ([(periods.symbol, PERIODS["k"])] if periods else [])

    def of_parameters(name: str, doc: str, values: list[ca.SX]) -> Kernel:
        return Kernel(name, doc, parameters, writes_to(_OUT, stack(values)), (STAGE, _OUT), inline=True)

    def limits(group: list[Band]) -> list[ca.SX]:
        values = []
        for band in group:
            sides, unit = (band.lower, band.upper), design.condensed.unit[band]
            values += [side.limit * (1 / unit) for side in sides]
            values += [side.weight * unit for side in sides if has_soft_rows(design)]
        return values

    total = ca.SX.sym("cost")

    def of_plan(name: str, doc: str, cost: ca.SX, rows: list[Row], more: Writes) -> Kernel:
        for row in rows:
            if row.weight is not None:
                cost = cost + row.weight * (ca.fabs(row.expression) if row.equality else ca.fmax(row.expression, 0))
        reads = parameters + reads_from(_STATE, model.state) + reads_from(_INPUT, model.input) + [(total, _COST[0])]
        return Kernel(name, doc, reads, [(_COST[0], total + cost), *more], (STAGE, _STATE, _INPUT, _COST))

    z, first = model.signals, design.linear.dynamics[0]  # its matrix is shorter than an integrator's formula
    following = model.next_state if periods else ca.sparsify(ca.DM(first.matrix)) @ z + first.offset
    last, terminal_cost = design.linear.gradients[-1], problem.terminal_cost
    if last.offset.is_zero():  # a plain quadratic form, of which one triangle is enough
        triangle = np.triu(last.matrix) - np.diag(np.diag(last.matrix)) / 2
        terminal_cost = at_origin(terminal_cost, z) + ca.dot(z, ca.sparsify(ca.DM(triangle)) @ z)
    with_input, without_input = ([row for row in path if row.uses_input == uses] for uses in (True, False))
    return (
        of_parameters("find_shared_terms", "The terms that are the same at every stage.", forcing.shared),
        of_parameters("find_staged_terms", "The terms of stage k.", forcing.staged),
        of_parameters("limit_inputs", "The limits of the rows of stage k that use the input.", limits(bands.on_inputs)),
        of_parameters("limit_states", "The limits of the rows on the state alone.", limits(bands.on_states)),
        of_parameters("limit_end", "The limits of the terminal rows.", limits(bands.terminal)),
        of_plan(
            "pass_stage",
            "Adds the cost of stage k, and moves the state on.",
            problem.stage_cost,
            with_input,
            writes_to(_STATE, following),
        ),
        of_plan("price_state", "Adds the penalties of soft rows on the state alone.", ca.SX(0), without_input, []),
        of_plan("price_end", "Adds the terminal cost.", terminal_cost, list(problem.limits.terminal), []),
    )
