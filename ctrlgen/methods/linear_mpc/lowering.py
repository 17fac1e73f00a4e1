"""From a condensed design to a `Program`."""

import numpy as np

from ctrlgen.methods.controller import Controller
from ctrlgen.methods.linear_mpc.choice import LEAST_PIVOT, Design
from ctrlgen.methods.linear_mpc.kernels import PERIODS, has_soft_rows, kernels
from ctrlgen.methods.mpc.lowering import SOLVE_SWEEPS
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import Block, Buffer, Machine, Macro, Program, Role

_WIDEST = 12  # sums that stay in registers
_NEGLIGIBLE = 1e-30  # in a table: products with it would be subnormal
# Each with its values in float32 and float64. Rounding grows with the multipliers, so float32 has low ceilings.
_SETTINGS = {
    "ELASTICITY": ((1e2, 1e3), "a hard row gives way at this multiple of the pull"),
    "LAST_RESORT": ((3e2, 3e2), "and then at so much more, to see whether that makes it hold"),
    "INPUT_PRIORITY": ((1e2, 1e4), "a firm row gives way so much later"),
    "SLACK": ((2e-5, 1e-9), "what a row that the others imply may miss by, relative to the pull"),
}
_ROUTINES = ("tables", "factor", "modes", "active_set", "plan")


def default_sweeps(design: Design) -> int:
    """Enough for each row to come and go a few times."""
    return min(20 + 8 * len(design.bands.rows), 1000)


def lower_condensed(controller: Controller, design: Design, machine: Machine, max_sweeps: int) -> Program:
    problem, bands, forcing = design.linear.problem, design.bands, design.forcing
    n, nu, count = problem.horizon, problem.model.nu, len(bands.rows)
    input_units = np.array([design.condensed.unit[band] for band in bands.on_inputs[:nu]])
    shell = Shell(controller, machine, input_units, problem.remembered_inputs)
    periods = problem.stage_periods.default.ravel() if problem.stage_periods else np.ones(n + 1)
    width = -(-count // -(-count // _WIDEST))

    rows = Macro("ROWS", count, "over all stages")
    padded = Macro("PADDED", -(-count // width) * width, "ROWS, in whole blocks")
    capacity = Macro("CAPACITY", n * nu, "the most rows that can be independent")
    limits = Macro("LIMITS", 4 if has_soft_rows(design) else 2, "of a row: lower, upper, and any weights of those")
    macros = (
        Macro("N", n, "stages"),
        Macro("PERIODS", int(periods[:n].sum()), "that they last"),
        Macro("BANDS", len(bands.path), "rows a stage: the inputs, then other rows with an input, then the rest"),
        Macro("INPUT_BANDS", len(bands.on_inputs), "those with an input"),
        rows,
        Macro("SHIFTED_ROWS", len(bands.path) * min(int(np.sum(periods == 1)), n - 1), "that move up each period"),
        Macro("WIDTH", width, "rows in a block"),
        padded,
        Macro("HEAD", -(-nu // width) * width, "the first input, in whole blocks"),
        capacity,
        limits,
        Macro("SHARED_TERMS", len(forcing.shared)),
        Macro("STAGED_TERMS", len(forcing.staged)),
        Macro("TERMS", forcing.size - 1, "formulas of the parameters that the rows are linear in"),
        Macro("CAN_YIELD", int(len(bands.all) > nu), "whether there is any row but the input bounds"),
        Macro("NARROWEST", design.narrowest, "the least distance between a row's limits"),
        *(Macro(name, values[machine.precision != "float32"], doc) for name, (values, doc) in _SETTINGS.items()),
        Macro(
            "LEAST_PIVOT", LEAST_PIVOT[machine.precision], "below this share of its diagonal, a row depends on others"
        ),
        Macro("STEP_SWEEPS", max_sweeps),
        Macro("SOLVE_SWEEPS", max(SOLVE_SWEEPS, max_sweeps)),
        Macro("FIRST_ROW_CULPRIT", len(shell.interface.culprits) - len(problem.general_slots)),
    )
    factor = Buffer("factor", Role.SCRATCH, (n * nu * (n * nu + 1) // 2,), "L below its diagonal, row by row")
    buffers = (
        Buffer("value", Role.MEMORY, (padded,), "of each row in the plan"),
        Buffer("multiplier", Role.MEMORY, (rows,), "positive at an upper limit, negative at a lower one"),
        Buffer("offset", Role.MEMORY, (padded,), "of each row, from the parameters"),
        Buffer("limit", Role.MEMORY, (rows, limits), "of each row, from the parameters"),
        Buffer("origin", Role.MEMORY, (shell.nx,), "the state that the plan starts from"),
        Buffer("checked", Role.MEMORY, (shell.nx,), "the last state at which every row was evaluated"),
        Buffer("clearance", Role.MEMORY, (), "the least distance of a row from its limits there"),
        Buffer("pull", Role.MEMORY, (), "the size of the violations that the multipliers answer"),
        Buffer("phase", Role.MEMORY, (), "of the plan", "int32_t"),
        Buffer("age", Role.MEMORY, (), "of the plan, in periods", "int32_t"),
        Buffer("is_posed", Role.MEMORY, (), "whether offset and limit fit the parameters", "int32_t"),
        Buffer("is_partial", Role.MEMORY, (), "whether only the first values are worked out", "int32_t"),
        Buffer("is_warm", Role.MEMORY, (), "whether any mode may be other than 0", "int32_t"),
        Buffer("member", Role.MEMORY, (n * nu + 1,), "the active rows, in the order of the factor", "int16_t"),
        Buffer("listed", Role.MEMORY, (rows,), "rows that a loop has picked out", "int16_t"),
        Buffer("mode", Role.MEMORY, (rows,), "of each row", "int8_t"),
        factor,
        Buffer("pivot", Role.SCRATCH, (capacity,), "D"),
        Buffer("demand", Role.SCRATCH, (capacity,), "what the active rows miss by, through the inverses of L and D"),
        Buffer("unforced", Role.SCRATCH, (padded,), "each row's value with no multipliers"),
        Buffer("work", Role.SCRATCH, (max(count, 2 * n * nu, forcing.size),), "within one function"),
        *([Buffer("kept", Role.SCRATCH, (padded,), "values, during a second try")] if len(bands.all) > nu else []),
        *_tables(design, int(padded.value), input_units, periods),
    )
    choices = {"can_yield": len(bands.all) > nu, "has_long_stages": problem.stage_periods is not None}
    routines = tuple(f"linear_mpc/{name}.c.jinja" for name in _ROUTINES)
    return shell.program(Block(macros, buffers, kernels(design, shell), routines, choices, lendable=factor))


def _tables(design: Design, padded: int, input_units: np.ndarray, periods: np.ndarray) -> list[Buffer]:
    def table(name: str, doc: str, values: object, type: str = "real") -> Buffer:
        numbers = np.asarray(values, dtype=float)
        return Buffer(name, Role.CONSTANT, (numbers.size,), doc, type, numbers)

    def response(name: str, doc: str, matrix: np.ndarray) -> Buffer:
        columns = np.pad(matrix.T, [(0, 0), (0, padded - len(matrix))])
        return table(name, doc, np.where(np.abs(columns) < _NEGLIGIBLE, 0, columns))

    bands, condensed = design.bands, design.condensed
    constraints = [[band.lower.constraint, band.upper.constraint] for band in bands.all]
    grades = [band.grade for band, _ in bands.rows]
    return [
        response("by_forcing", "The rows' constants, then their response to each term.", condensed.by_forcing),
        response("by_state", "The rows' response to each state.", condensed.by_state),
        response("gram", "The rows' response to each multiplier, negated.", condensed.gram),
        table("reach", "The root of the Gram matrix's diagonal.", np.linalg.norm(condensed.root, axis=1)),
        table("sensitivity", "The most that any row responds to each state.", np.abs(condensed.by_state).max(axis=0)),
        table(
            "in_order", "0, 1, 2 and so on.", range(max(condensed.by_state.shape[1], design.forcing.size)), "int16_t"
        ),
        table("input_unit", "Of each input's row: a power of two.", input_units),
        table("grade", "Of each row.", grades, "int8_t"),
        table("constraint_of", "The constraints behind each band's lower and upper limit.", constraints, "int16_t"),
        table(PERIODS.name, "How many control periods each stage lasts.", periods),
    ]
