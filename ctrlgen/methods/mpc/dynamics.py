"""The linearised dynamics, and the products with them that the Riccati sweep needs, specialised to their sparsity."""

import casadi as ca

from ctrlgen.methods.mpc.terms import Terms
from ctrlgen.methods.mpc.workspace import Workspace, round_up
from ctrlgen.methods.shell import reads_from, writes_to
from ctrlgen.program.program import STAGE, Buffer, Kernel, Place, Role
from ctrlgen.specification.model import Model
from ctrlgen.symbolic import entries, stack

DYNAMICS = Buffer("dynamics", Role.ARGUMENT, (1,))
_IN, _OUT = (Buffer(name, Role.ARGUMENT, (1,)) for name in ("in", "out"))
_INLINED_NONZEROS = 160


class Dynamics:
    """dx+ = [A B] dz + gap, where gap = f(z) - the plan's following state."""

    def __init__(self, model: Model, space: Workspace) -> None:
        self.space, self.nx, self.nu = space, model.nx, model.nu
        self.next_state = model.next_state
        self.following = ca.SX.sym("next", model.nx)
        self.costate = ca.SX.sym("costate", model.nx)
        self.gap = model.next_state - self.following
        self.terms = Terms([ca.jacobian(model.next_state, model.signals), self.gap])
        self.jacobian, self.stored_gap = self.terms.matrices

        size = space.size("DYNAMICS", round_up(self.terms.values.numel(), space.lanes), "stored entries of [A B gap]")
        space.scratch("dynamics", (round_up(int(space.n.value), space.lanes), size), "varying entries of [A B gap]")
        if space.lanes > 1:
            space.scratch("interleaved", (int(size.value) * space.lanes,), "the same as computed, one stage a lane")
        self.is_small = self.jacobian.nnz() <= _INLINED_NONZEROS and space.lanes > 1
        # Columns in one kernel: enough independent sums to keep the multipliers busy.
        width = space.tile if space.tile > 1 else 1 if space.lanes > 1 else 4
        nz = self.nx + self.nu
        self.groups = [range(start, min(start + width, nz)) for start in range(0, nz, width)]

    def kernels(self) -> list[Kernel]:
        rows = ca.SX.sym("row", self.nx + 1)
        reads = [(symbol, self._tile(_IN, index)) for index, symbol in enumerate(entries(rows))]
        product = ca.mtimes(self.jacobian.T, rows[:-1])
        kernels = [
            self._kernel(
                f"multiply_{group.start}",
                f"Rows {group.start} to {group.stop - 1} of out = [A B]' in, for one tile of columns.",
                reads,
                [(self._tile(_OUT, column), product[column]) for column in group],
                in_read_order=True,
            )
            for group in self.groups
        ]
        total = self._sum([rows[-1], *entries(self.stored_gap * rows[:-1])])
        writes = [(self._tile(_OUT, self.nx + self.nu), total)]
        kernels.append(self._kernel("multiply_gap", "The last row of out = [gap; 1]' in.", reads, writes))

        z = ca.SX.sym("z", self.nx + self.nu)
        terms = [[self.stored_gap[i], *(self.jacobian[i, :] * z.T).nonzeros()] for i in range(self.nx)]
        writes = writes_to(_OUT, stack([self._sum(row) for row in terms]))
        kernels.append(self._kernel("propagate", "out = [A B] in + gap.", reads_from(_IN, z), writes))
        return [*kernels, self._feedback()]

    def _feedback(self) -> Kernel:
        x, gain, residual = ca.SX.sym("x", self.nx), ca.SX.sym("gain", self.nu, self.nx), ca.SX.sym("residual", self.nu)
        reads = reads_from(_IN, x) + [(residual[a], self.space.residual["k", a]) for a in range(self.nu)]
        reads += [(gain[a, i], self.space.gain["k", a, i]) for a in range(self.nu) for i in range(self.nx)]
        sums = stack([self._sum([residual[a], *entries(gain[a, :].T * x)]) for a in range(self.nu)])
        doc = "out = residual + gain in, at stage k."
        return Kernel("apply_gain", doc, reads, writes_to(_OUT, sums), (STAGE, _IN, _OUT), inline=self.is_small)

    def _sum(self, terms: list[ca.SX]) -> ca.SX:
        """A processor with vectors also overlaps independent sums, so it gets a few short ones."""
        chains = min(4, 1 + len(terms) // 5) if self.space.lanes > 1 else 1
        return sum((sum(terms[chain::chains], ca.SX(0)) for chain in range(chains)), ca.SX(0))

    def _tile(self, buffer: Buffer, row: int) -> Place:
        return buffer.across(f"{row} * TILE") if self.space.tile > 1 else buffer[row]

    def _kernel(self, name: str, doc: str, reads: list, writes: list, in_read_order: bool = False) -> Kernel:
        # The terms come first, so that the order of reading is that of `reads`.
        reads = reads_from(DYNAMICS, self.terms.symbols) + reads
        arguments = (DYNAMICS, _IN, _OUT)
        return Kernel(name, doc, reads, writes, arguments, False, self.is_small, in_read_order)
