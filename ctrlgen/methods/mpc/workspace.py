"""Sizes and buffers of the MPC solver.

Most arrays are [entry][stage], so that one vector holds an entry at several stages. What the Riccati sweep reads
one stage at a time is [stage][entry].
"""

from ctrlgen.methods.mpc.problem import Problem
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import Buffer, Machine, Macro, Role

SCALAR_SWEEP_SIGNALS = 6  # up to so many states and inputs, vectors cost the sweep more latency than they save


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Workspace:
    def __init__(self, problem: Problem, shell: Shell, machine: Machine) -> None:
        self.macros: list[Macro] = []
        self.buffers: list[Buffer] = []
        self.lanes = machine.lanes
        nx, nu, n = problem.model.nx, problem.model.nu, problem.horizon
        self.tile = 1 if nx + nu <= SCALAR_SWEEP_SIGNALS else machine.lanes
        self.checkpoint_stages = _checkpoint_stages(n, dense=machine.lanes > 1)

        stride = round_up(n + 2, self.lanes)
        if stride % 64 == 0 and self.lanes > 1:
            stride += self.lanes  # rows a power of two apart would share their cache sets
        self.nz = self.size("NZ", nx + nu, "z = (x, u)")
        self.n = self.size("N", n, "stages")
        self.stride = self.size("STRIDE", stride, "stages 0..N and one spare, padded to whole vectors")
        general = self.size("GENERAL_ROWS", len(problem.general_slots), "constraints c(z) <= 0 or == 0")
        self.rows = self.size("ROWS", len(problem.slots), "those, then the input bounds")
        pitch = self.size("PITCH", round_up(nx + nu + 1, self.tile), "rows of a matrix in the sweep")
        value_size = self.size("VALUE_SIZE", int(pitch.value) * round_up(nx + 1, self.tile), "entries of [P p]")
        model_size = int(pitch.value) * round_up(nx + nu, self.tile)
        checkpoints = self.size("CHECKPOINTS", len(self.checkpoint_stages))

        self.plan = self.memory("plan", (self.nz, self.stride), "states, then inputs, by stage")
        self.multiplier = self.memory("multiplier", (self.rows, self.stride), "of each row")
        self.memory("damping", (), "added to the Hessian, in the problem's own units")
        self.memory("phase", (), "whether there is a plan, and whether its first input is spent", "int32_t")

        self.step = self.by_stage("step", self.nz, "dz, the solution of the quadratic programme")
        self.gradient = self.by_stage("gradient", self.nz, "of the cost")
        self.costate = self.by_stage("costate", shell.nx, "multipliers of the dynamics")
        self.by_stage("clamp", shell.nu, "-1 or 1 if an input is held on its lower or upper bound, else 0")
        self.by_stage("descent", shell.nu, "minus the cost's slope in an input, which presses it on its bound")
        self.stage_cost = self.scratch("stage_cost", (self.stride,), "or, along a step, its slope")
        self.stage_gap = self.scratch(
            "stage_gap", (self.stride,), "weighted |f(z) - next x| or, along a step, curvature"
        )

        self.value = self.by_stage("value", self.rows, "c(z)")
        self.change = self.by_stage("change", self.rows, "of c, along the step")
        self.penalty = self.by_stage("penalty", self.rows, "the sweep's cost of a row is penalty change^2 / 2 ...")
        self.force = self.by_stage("force", self.rows, "... plus force change")
        self.softness = self.by_stage("softness", general, "the inverse of a row's penalty while it is active")
        self.ceiling = self.by_stage("ceiling", general, "the largest multiplier: beyond it, a row gives way")
        self.by_stage("dual", self.rows, "interior point: the multiplier")
        self.by_stage("slack", self.rows, "interior point: how far a row is from its limit")
        self.by_stage("excess", general, "interior point: how far a row has given way")
        self.by_stage("predicted", self.rows, "interior point: the predictor's change in the multiplier")
        self.scratch("row_reach", (self.rows,), "how far a row can be moved for a cost of about 1")
        self.scratch("price", (general,), "of a hard row's violation, in the merit function")

        self.cost_to_go = self.scratch("cost_to_go", (value_size,), "[P p; p']")
        self.scratch("product", (model_size,), "[P p]' [A B]")
        self.scratch("model", (model_size,), "the lower triangle of Q_zz, and below it Q_z")
        self.scratch("checkpoint", (checkpoints, value_size), "cost_to_go at some stages")
        self.gain = self.scratch("gain", (self.n, shell.nu, round_up(nx, self.tile)), "rows of Q_ux, after elimination")
        self.scratch("coupling", (self.n, shell.nu, shell.nu), "upper triangle of Q_uu, likewise; below it, unused")
        self.scratch("inverse", (self.n, shell.nu), "of each pivot, or 0 if the input is clamped")
        self.residual = self.scratch("residual", (self.n, shell.nu), "Q_u, after elimination")

    def size(self, name: str, value: int | float, doc: str = "") -> Macro:
        self.macros.append(Macro(name, value, doc))
        return self.macros[-1]

    def memory(self, name: str, shape: tuple[int | Macro, ...], doc: str, type: str = "real") -> Buffer:
        self.buffers.append(Buffer(name, Role.MEMORY, shape, doc, type))
        return self.buffers[-1]

    def scratch(self, name: str, shape: tuple[int | Macro, ...], doc: str) -> Buffer:
        self.buffers.append(Buffer(name, Role.SCRATCH, shape, doc))
        return self.buffers[-1]

    def by_stage(self, name: str, entries: int | Macro, doc: str) -> Buffer:
        is_empty = (entries.value if isinstance(entries, Macro) else entries) == 0
        return self.scratch(name, (entries, self.lanes if is_empty else self.stride), doc)


def _checkpoint_stages(horizon: int, dense: bool) -> list[int]:
    """Active sets change mostly in the first stages, so a sweep can restart from these, which thin out."""
    stages, stage = [], 2 if dense else 4
    while stage < horizon - 1:
        stages.append(stage)
        stage = stage * 8 // 5 if dense else stage * 3
    return stages
