"""The part of every program that guards it: parameters, plausible ranges, input limits and the fallback."""

import casadi as ca
import numpy as np

from ctrlgen.methods.controller import Controller
from ctrlgen.program.program import STAGE, Buffer, Kernel, Machine, Macro, Place, Role
from ctrlgen.specification.checks import PLAUSIBLE
from ctrlgen.symbolic import entries, stack

Reads = list[tuple[ca.SX, Place]]
Writes = list[tuple[Place, ca.SX]]

_PROJECTIONS = 60


class Shell:
    """`first_input` is held if the very first steps are missed. `input_scale` is a typical change in each input."""

    def __init__(
        self, controller: Controller, first_input: np.ndarray, machine: Machine, input_scale: np.ndarray | None = None
    ) -> None:
        self.epsilon = machine.epsilon
        self.input_scale = np.ones(controller.model.nu) if input_scale is None else input_scale
        self.limits = controller.limits.rounded_inwards(machine.precision)
        self.controller, self.interface = controller, controller.interface()
        self.nx = Macro("NX", controller.model.nx, "states")
        self.nu = Macro("NU", controller.model.nu, "inputs")
        fields = self.interface.parameters
        self.field_ends = np.cumsum([field.default.size for field in fields], dtype=int)
        defaults = np.concatenate([np.zeros(0), *(field.default.ravel() for field in fields)])

        self.accepted = Buffer("parameters", Role.MEMORY, (defaults.size,), "the last valid ones")
        self.last_input = Buffer("last_input", Role.MEMORY, (self.nu,), "written by the last step")
        self.candidate = Buffer("candidate", Role.SCRATCH, (defaults.size,), "parameters being checked")
        self.margin = Buffer("margin", Role.SCRATCH, (len(self._margins()),), "of each condition on them")
        lower, upper = controller.plausible_range
        self.buffers = (
            self.last_input,
            *((self.accepted, self.candidate, self.margin) if fields else ()),
            Buffer(
                "default_parameters", Role.CONSTANT, (defaults.size,), "In the order of the fields.", values=defaults
            ),
            Buffer(
                "field_end", Role.CONSTANT, (len(fields),), "Where each parameter ends.", "int32_t", self.field_ends
            ),
            Buffer("least_plausible", Role.CONSTANT, (self.nx,), "A measurement below this is bad.", values=lower),
            Buffer("most_plausible", Role.CONSTANT, (self.nx,), "A measurement above this is bad.", values=upper),
            Buffer("first_input", Role.CONSTANT, (self.nu,), "Held if the first steps are missed.", values=first_input),
        )

    @property
    def macros(self) -> tuple[Macro, ...]:
        margins = stack(self._margins())
        varies = any(p.per_stage and ca.depends_on(margins, p.column) for p in self.controller.parameters)
        return (
            self.nx,
            self.nu,
            Macro("FIELDS", len(self.interface.parameters), "run-time parameters"),
            Macro("CONDITIONS", len(self.interface.conditions), "that they must meet"),
            Macro("CONDITION_STAGES", (self.interface.horizon or 0) + 1 if varies else 1),
            Macro("PLAUSIBLE", PLAUSIBLE, "a parameter beyond this is bad"),
            Macro("PROJECTIONS", _PROJECTIONS if self.limits.input_rows else 0, "onto constraints on the input alone"),
            Macro("MAX_MISSED", self.interface.max_missed, "steps in a row before the fallback"),
        )

    def parameter_reads(self, stage: str | int, source: Buffer | None = None) -> Reads:
        """Each parameter's symbols as scalars, at `stage` for those that have stages."""
        reads: Reads = []
        for parameter, start in zip(self.controller.parameters, [0, *self.field_ends], strict=False):
            size = parameter.symbol.numel()
            for offset, symbol in enumerate(entries(parameter.column), start=int(start)):
                index = f"{offset} + {size} * {stage}" if parameter.per_stage else offset
                reads.append((symbol, (source or self.accepted)[index]))
        return reads

    def kernels(self) -> tuple[Kernel, ...]:
        limits, nu = self.limits, self.controller.model.nu
        lower, upper, out = (Buffer(name, Role.ARGUMENT, (nu,)) for name in ("lower", "upper", "input"))
        held = ca.SX.sym("last_input", nu)
        fallback = held if self.controller.fallback is None else self.controller.fallback
        kernels = [
            Kernel(
                "input_limits",
                "The bounds of the input at stage k.",
                self.parameter_reads("k"),
                writes_to(lower, limits.input_lower) + writes_to(upper, limits.input_upper),
                (STAGE, lower, upper),
                inline=True,
            ),
            Kernel(
                "fallback_input",
                "The input for lasting failure.",
                self.parameter_reads(0) + reads_from(self.last_input, held),
                writes_to(out, fallback),
                (out,),
                inline=True,
            ),
            self._projection(out),
        ]
        if self.interface.parameters:
            reads, writes = self.parameter_reads("k", self.candidate), writes_to(self.margin, stack(self._margins()))
            doc = "Margins that are not negative if the candidate parameters are valid at stage k."
            kernels.append(Kernel("parameter_margins", doc, reads, writes, (STAGE,), inline=True))
        return tuple(kernels)

    def _projection(self, out: Buffer) -> Kernel:
        """One Newton step onto each row that the input misses by more than rounding, in the inputs that can move."""
        limits, u = self.limits, self.controller.model.input
        moved, misses = u, ca.SX(0)
        for row in limits.input_rows:
            value, slope = ca.substitute([row.expression, ca.gradient(row.expression, u)], [u], [moved])
            is_missed = (ca.fabs(value) if row.equality else value) > 4 * self.epsilon * ca.dot(
                ca.fabs(slope), ca.fabs(moved)
            )
            is_free = ca.if_else(value * slope > 0, moved > limits.input_lower, moved < limits.input_upper)
            direction = is_free * slope * self.input_scale**2
            reach = ca.dot(direction, slope)
            is_moving = ca.logic_and(is_missed, reach > 0)
            trial = moved - ca.if_else(is_moving, value / reach, 0) * ca.if_else(is_moving, direction, 0)
            moved = stack([limits.clamp(index, entry) for index, entry in enumerate(entries(trial))])
            misses += is_moving
        count = Buffer("misses", Role.ARGUMENT, (1,))
        doc = "Moves the input towards the constraints on the input alone, and counts those that it missed."
        writes = [*(writes_to(out, moved) if limits.input_rows else []), (count[0], misses)]
        return Kernel(
            "project_input", doc, self.parameter_reads(0) + reads_from(out, u), writes, (out, count), inline=True
        )

    def _margins(self) -> list[ca.SX]:
        return [condition.margin for condition in self.controller.limits.conditions]


def reads_from(buffer: Buffer, symbols: ca.SX) -> Reads:
    return [(symbol, buffer[index]) for index, symbol in enumerate(entries(symbols))]


def writes_to(buffer: Buffer, values: ca.SX) -> Writes:
    return [(buffer[index], value) for index, value in enumerate(entries(values))]
