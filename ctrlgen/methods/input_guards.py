"""The last word on the input: its bounds, its rate limits, its other constraints and its fallback."""

from collections.abc import Callable

import casadi as ca
import numpy as np

from ctrlgen.methods.controller import Controller
from ctrlgen.program.program import STAGE, Block, Buffer, Kernel, Machine, Macro, Reads, Role, reads_from, writes_to
from ctrlgen.specification.constraints import clamp
from ctrlgen.symbolic import entries, stack

_PROJECTIONS = 60
_LOWER, _UPPER, _INPUT, _MISSES = (Buffer(name, Role.ARGUMENT, (1,)) for name in ("lower", "upper", "input", "misses"))


class InputGuards:
    def __init__(
        self,
        controller: Controller,
        machine: Machine,
        last_input: Buffer,
        parameter_reads: Callable[[str | int], Reads],
        input_scale: np.ndarray | None,
    ) -> None:
        self.controller, self.model, self.epsilon = controller, controller.model, machine.epsilon
        self.limits = controller.limits.rounded_inwards(machine.precision)
        self.last_input, self.parameter_reads = last_input, parameter_reads
        self.scale = np.ones(self.model.nu) if input_scale is None else input_scale
        self.last = ca.SX.sym("last_input", self.model.nu)
        self.rows = [row for row in self.limits.input_rows if not row.is_rate_limit]
        self.lower = self._reach(self.limits.rate_lower, self.limits.input_lower, -1)
        self.upper = self._reach(self.limits.rate_upper, self.limits.input_upper, 1)

    def reads(self) -> Reads:
        """What `clamped` needs."""
        return self.parameter_reads(0) + reads_from(self.last_input, self.last)

    def clamped(self, input: ca.SX) -> ca.SX:
        """Within the bounds and the rate limits. Where those conflict, the bounds win."""
        return stack([clamp(*sides) for sides in zip(*map(entries, (input, self.lower, self.upper)), strict=True)])

    def block(self) -> Block:
        fallback = self.last if self.controller.fallback is None else self.controller.fallback
        bounds = writes_to(_LOWER, self.limits.input_lower) + writes_to(_UPPER, self.limits.input_upper)
        window = writes_to(_LOWER, self.lower) + writes_to(_UPPER, self.upper)
        kernels = (
            Kernel(
                "input_limits",
                "The bounds of the input at stage k.",
                self.parameter_reads("k"),
                bounds,
                (STAGE, _LOWER, _UPPER),
                inline=True,
            ),
            Kernel(
                "input_window",
                "What the bounds and rate limits allow now.",
                self.reads(),
                window,
                (_LOWER, _UPPER),
                inline=True,
            ),
            Kernel(
                "fallback_input",
                "The input for lasting failure.",
                self.reads(),
                writes_to(_INPUT, fallback),
                (_INPUT,),
                inline=True,
            ),
            self._projection(),
        )
        first = self.controller.first_input
        return Block(
            (Macro("PROJECTIONS", _PROJECTIONS if self.rows else 0, "onto constraints on the input alone"),),
            (
                Buffer(
                    "first_input", Role.CONSTANT, (first.size,), "Taken as applied before the first step.", values=first
                ),
            ),
            kernels,
        )

    def _reach(self, rates: ca.SX, bounds: ca.SX, way: int) -> ca.SX:
        """How far each input can go one way. The margin keeps rounding from exceeding a rate limit."""
        reach = entries(bounds)
        for index, (rate, last) in enumerate(zip(entries(way * rates), entries(self.last), strict=True)):
            if not rate.is_inf():
                change = (1 - 2 * self.epsilon) * self.model.period * rate - self.epsilon * ca.fabs(last)
                reach[index] = self.limits.clamp(index, last + way * ca.fmax(change, 0))
        return stack(reach)

    def _projection(self) -> Kernel:
        """One Newton step onto each row that the input misses by more than rounding, in the inputs that can move."""
        u = self.model.input
        moved, misses = u, ca.SX(0)
        for row in self.rows:
            expression = ca.substitute(row.expression, self.model.input_rate, (u - self.last) / self.model.period)
            value, slope = ca.substitute([expression, ca.gradient(expression, u)], [u], [moved])
            rounding = 4 * self.epsilon * ca.dot(ca.fabs(slope), ca.fabs(moved))
            is_free = ca.if_else(value * slope > 0, moved > self.lower, moved < self.upper)
            direction = is_free * slope * self.scale**2
            reach = ca.dot(direction, slope)
            is_moving = ca.logic_and((ca.fabs(value) if row.equality else value) > rounding, reach > 0)
            moved = self.clamped(moved - ca.if_else(is_moving, value / reach, 0) * ca.if_else(is_moving, direction, 0))
            misses += is_moving
        doc = "Moves the input towards the constraints on the input alone, and counts those that it missed."
        writes = [*(writes_to(_INPUT, moved) if self.rows else []), (_MISSES[0], misses)]
        return Kernel(
            "project_input", doc, self.reads() + reads_from(_INPUT, u), writes, (_INPUT, _MISSES), inline=True
        )
