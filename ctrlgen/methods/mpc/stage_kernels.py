"""Kernels of one stage's cost and constraints: once for stages 0..N-1, across lanes, and once for stage N."""

from collections.abc import Callable

import casadi as ca

from ctrlgen.methods.mpc.dynamics import DYNAMICS, Dynamics
from ctrlgen.methods.mpc.gauss_newton import convex_quadratic_hessian, gauss_newton_hessian
from ctrlgen.methods.mpc.problem import Problem
from ctrlgen.methods.mpc.scaling import Scaling
from ctrlgen.methods.mpc.terms import Terms
from ctrlgen.methods.mpc.workspace import Workspace
from ctrlgen.methods.shell import Reads, Writes, writes_to
from ctrlgen.program.program import STAGE, Buffer, Kernel, Place, Role
from ctrlgen.symbolic import entries, stack

LENGTH = Buffer("length", Role.ARGUMENT)
BLEND = Buffer("blend", Role.ARGUMENT)
COST_SHARE = Buffer("cost_share", Role.ARGUMENT)
MATRIX = Buffer("matrix", Role.ARGUMENT, (1,))
VECTOR = Buffer("vector", Role.ARGUMENT, (1,))
_INLINED_WRITES = 50  # up to so many, a kernel that the sweep calls is inlined


class StageKernels:
    """`dynamics` holds [A B] and the gap f(z) - next x for a path stage, and is None for the terminal one."""

    def __init__(
        self, problem: Problem, space: Workspace, scaling: Scaling, parameters: Reads, dynamics: Dynamics | None
    ) -> None:
        model = problem.model
        self.space, self.scaling, self.parameters, self.dynamics = space, scaling, parameters, dynamics
        self.suffix = "stage" if dynamics else "terminal"
        self.nx = model.nx
        self.z = model.signals if dynamics else model.state
        self.cost = problem.stage_cost if dynamics else problem.terminal_cost
        self.general = len(problem.general_slots)
        path_rows = len(problem.limits.path)
        self.slots = {
            index: slot.row
            for index, slot in enumerate(problem.slots)
            if (not path_rows <= index < self.general if dynamics else slot.last == problem.horizon)
        }
        self.rows = stack([row.expression for row in self.slots.values()])
        self.row_jacobian = ca.jacobian(self.rows, self.z)
        self.multiplier = ca.SX.sym("multiplier", self.rows.numel())
        self.step = ca.SX.sym("step", self.z.numel())
        self.gradient = ca.SX.sym("gradient", self.z.numel())

        convex, remainder = self._split_hessian()
        self.terms = Terms([ca.tril(convex), self.row_jacobian])
        self.curvature = Terms([ca.tril(remainder)])
        self.terms_buffer = self._allocate("terms", self.terms, "varying entries of the Hessian and of dc/dz")
        self.curvature_buffer = self._allocate("curvature", self.curvature, "the rest of the Lagrangian's Hessian")
        self.has_curvature = remainder.nnz() > 0

    def kernels(self) -> list[Kernel]:
        return [
            self._linearise(),
            self._evaluate(),
            self._find_curvature(),
            self._add_model(),
            self._add_curvature(),
            self._find_change(),
            self._follow_step(),
            self._follow_curvature(),
            self._find_gradient(),
        ]

    def _split_hessian(self) -> tuple[ca.SX, ca.SX]:
        """The Lagrangian's Hessian as a part that is usually convex, and the rest."""
        convex = gauss_newton_hessian(self.cost, self.z)
        exact = ca.hessian(self.cost, self.z)[0]
        remainder = exact - convex if ca.depends_on(exact, self.z) else ca.SX(*exact.shape)
        lagrangian = ca.dot(self.dynamics.costate, self.dynamics.next_state) if self.dynamics else ca.SX(0)
        for position, (index, row) in enumerate(self.slots.items()):
            if index >= self.general:
                continue
            hessian = None if row.equality else convex_quadratic_hessian(row.expression, self.z)
            if hessian is None:
                lagrangian += self.multiplier[position] * row.expression
            else:
                convex += self.multiplier[position] * hessian
        return convex, ca.sparsify(remainder + ca.hessian(lagrangian, self.z)[0])

    def _linearise(self) -> Kernel:
        space = self.space
        reach = ca.mtimes(self.row_jacobian**2, ca.SX(self.scaling.reach[: self.z.numel()] ** 2))
        writes = self._values(lambda value: value)
        writes += self._write(space.gradient, ca.gradient(self.cost, self.z))
        writes += self._write(self.terms_buffer, self.terms.values)
        writes += self._write_rows(space.softness, reach)[: sum(index < self.general for index in self.slots)]
        reads = self._point() + self._read_rows(space.multiplier, self.multiplier)
        if not self.dynamics:
            return self._kernel("linearise", "Values and derivatives at the plan's end.", reads, writes)
        writes += [
            (DYNAMICS.across(f"{i} * LANES"), value) for i, value in enumerate(entries(self.dynamics.terms.values))
        ]
        return self._kernel(
            "linearise", "Values and derivatives along the plan, from stage k.", reads, writes, DYNAMICS
        )

    def _evaluate(self) -> Kernel:
        length = ca.SX.sym("length")
        reads = self._point() + self._read(self.space.step, self.step) + [(length, Place(LENGTH))]
        point, step = self.z, self.step
        if self.dynamics:
            following = ca.SX.sym("next_step", self.nx)
            reads += self._read(self.space.step, following, "k + 1")
            point, step = ca.vertcat(point, self.dynamics.following), ca.vertcat(step, following)
        writes = self._values(lambda value: ca.substitute(value, point, point + length * step))
        return self._kernel("evaluate", "Values at plan + length * step.", reads, writes, LENGTH)

    def _find_curvature(self) -> Kernel:
        reads = self._point() + self._read_rows(self.space.multiplier, self.multiplier)
        if self.dynamics:
            reads += self._read(self.space.costate, self.dynamics.costate, "k + 1")
        writes = self._write(self.curvature_buffer, self.curvature.values)
        return self._kernel("find_curvature", "The second derivatives that Gauss-Newton leaves out.", reads, writes)

    def _add_model(self) -> Kernel:
        penalty, force = (ca.SX.sym(name, self.rows.numel()) for name in ("penalty", "force"))
        hessian, jacobian = self.terms.matrices
        reads = self._read(self.terms_buffer, self.terms.symbols, scalar=True)
        reads += self._read(self.space.gradient, self.gradient, scalar=True)
        reads += self._read_rows(self.space.penalty, penalty, scalar=True)
        reads += self._read_rows(self.space.force, force, scalar=True)
        if self.slots:
            hessian = hessian + ca.tril(ca.mtimes([jacobian.T, ca.diag(penalty), jacobian]))
        bordered = ca.vertcat(hessian, (self.gradient + ca.mtimes(jacobian.T, force)).T)
        return self._accumulate("add_model", "Adds the quadratic cost, and that of the rows.", reads, bordered)

    def _add_curvature(self) -> Kernel:
        blend = ca.SX.sym("blend")
        reads = [*self._read(self.curvature_buffer, self.curvature.symbols, scalar=True), (blend, Place(BLEND))]
        addition = blend * self.curvature.matrices[0]
        return self._accumulate("add_curvature", "Adds a share of the remaining curvature.", reads, addition, BLEND)

    def _find_change(self) -> Kernel:
        reads = self._read(self.terms_buffer, self.terms.symbols) + self._read(self.space.step, self.step)
        writes = self._write_rows(self.space.change, ca.mtimes(self.terms.matrices[1], self.step))
        return self._kernel("find_change", "How the step changes each row, to first order.", reads, writes, inline=True)

    def _follow_step(self) -> Kernel:
        space = self.space
        reads = self._read(self.terms_buffer, self.terms.symbols) + self._read(space.step, self.step)
        push = ca.mtimes(ca.tril2symm(self.terms.matrices[0]), self.step)
        writes = self._write(space.gradient, self.gradient + push)
        writes += [(self._place(space.stage_cost), ca.dot(self.gradient, self.step))]
        writes += [(self._place(space.stage_gap), ca.dot(push, self.step))]
        doc = "The cost's slope and curvature along the step; moves the gradient to the step's end."
        return self._kernel("follow_step", doc, reads + self._read(space.gradient, self.gradient), writes)

    def _follow_curvature(self) -> Kernel:
        blend = ca.SX.sym("blend")
        reads = self._read(self.curvature_buffer, self.curvature.symbols) + self._read(self.space.step, self.step)
        reads += [*self._read(self.space.gradient, self.gradient), (blend, Place(BLEND))]
        push = blend * ca.mtimes(ca.tril2symm(self.curvature.matrices[0]), self.step)
        writes = self._write(self.space.gradient, self.gradient + push)
        return self._kernel("follow_curvature", "Moves the gradient by the remaining curvature.", reads, writes, BLEND)

    def _find_gradient(self) -> Kernel:
        share, force = ca.SX.sym("cost_share"), ca.SX.sym("force", self.rows.numel())
        reads = [*self._read(self.terms_buffer, self.terms.symbols, scalar=True), (share, Place(COST_SHARE))]
        reads += self._read(self.space.gradient, self.gradient, scalar=True)
        reads += self._read_rows(self.space.force, force, scalar=True)
        writes = writes_to(VECTOR, share * self.gradient + ca.mtimes(self.terms.matrices[1].T, force))
        doc = "A share of the cost's gradient, plus the rows' forces."
        return self._kernel("find_gradient", doc, reads, writes, COST_SHARE, VECTOR, inline=True)

    def _values(self, moved: Callable[[ca.SX], ca.SX]) -> Writes:
        """The cost, the weighted gap, the rows and the weights of soft ones, at a point that `moved` gives."""
        gap = ca.dot(ca.SX(self.scaling.weight[: self.nx]), ca.fabs(self.dynamics.gap)) if self.dynamics else ca.SX(0)
        values = moved(ca.vertcat(self.cost, gap, self.rows))
        writes = [(self._place(self.space.stage_cost), values[0]), (self._place(self.space.stage_gap), values[1])]
        writes += self._write_rows(self.space.value, values[2:, 0])
        soft = [(index, row.weight) for index, row in self.slots.items() if row.weight is not None]
        return writes + [(self._place(self.space.ceiling, index), weight) for index, weight in soft]

    def _point(self) -> Reads:
        following = self._read(self.space.plan, self.dynamics.following, "k + 1") if self.dynamics else []
        return self._read(self.space.plan, self.z) + following + self.parameters

    def _accumulate(self, name: str, doc: str, reads: Reads, addition: ca.SX, *arguments: Buffer) -> Kernel:
        writes = []
        for row, column, value in zip(*addition.sparsity().get_triplet(), addition.nonzeros(), strict=True):
            place, before = MATRIX[f"ENTRY({row}, {column})"], ca.SX.sym("entry")
            reads.append((before, place))
            writes.append((place, before + value))
        return self._kernel(name, doc, reads, writes, *arguments, MATRIX, inline=len(writes) <= _INLINED_WRITES)

    def _kernel(
        self, name: str, doc: str, reads: Reads, writes: Writes, *arguments: Buffer, inline: bool = False
    ) -> Kernel:
        stage = (STAGE,) if self.dynamics else ()
        return Kernel(f"{name}_{self.suffix}", doc, reads, writes, (*stage, *arguments), inline=inline)

    def _allocate(self, name: str, terms: Terms, doc: str) -> Buffer:
        if self.dynamics:
            return self.space.by_stage(name, terms.values.numel(), doc)
        return self.space.scratch(f"terminal_{name}", (terms.values.numel(),), "likewise, at stage N")

    def _place(self, buffer: Buffer, *entry: int, stage: str = "k", scalar: bool = False) -> Place:
        if self.dynamics:
            return Place(buffer, (*entry, stage), lanes=not scalar)
        return Place(buffer, entry if len(entry) == len(buffer.shape) else (*entry, "N"))

    def _read(self, buffer: Buffer, symbols: ca.SX, stage: str = "k", scalar: bool = False) -> Reads:
        return [(s, self._place(buffer, i, stage=stage, scalar=scalar)) for i, s in enumerate(entries(symbols))]

    def _read_rows(self, buffer: Buffer, symbols: ca.SX, scalar: bool = False) -> Reads:
        return [(s, self._place(buffer, i, scalar=scalar)) for i, s in zip(self.slots, entries(symbols), strict=True)]

    def _write(self, buffer: Buffer, values: ca.SX) -> Writes:
        return [(self._place(buffer, i), value) for i, value in enumerate(entries(values))]

    def _write_rows(self, buffer: Buffer, values: ca.SX) -> Writes:
        return [(self._place(buffer, i), value) for i, value in zip(self.slots, entries(values), strict=True)]
