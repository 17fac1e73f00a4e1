"""Any symbolic control law, with optional memory."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.methods.controller import Controller
from ctrlgen.methods.diagnosis import Inspector
from ctrlgen.methods.shell import Shell, reads_from, writes_to
from ctrlgen.program.program import Buffer, Kernel, Machine, Macro, Program, Role
from ctrlgen.specification import checks
from ctrlgen.specification.constraints import as_tuple
from ctrlgen.specification.model import MAX_OPERATIONS
from ctrlgen.specification.parameter import declaration_of, default_value, require_declared
from ctrlgen.symbolic import entries, stack


@dataclass(frozen=True, eq=False)
class Memory:
    """Symbols that a law remembers: `initial` at first, then `update` of the step before.

    In `update` the model's input stands for the input that was written, after its limits: anti-windup needs that.
    """

    symbol: Any
    update: Any
    initial: Any = 0.0

    def __post_init__(self) -> None:
        symbol = checks.symbols(self.symbol, "A memory's symbol")
        for entry in entries(symbol):
            if declaration_of(entry):
                raise SpecError(f"'{entry.name()}' is a parameter. Make a memory's symbol with ca.SX.sym.")
        size, name = symbol.numel(), symbol[0].name()
        initial = checks.array(self.initial, f"The initial value of '{name}'")
        vars(self).update(
            symbol=symbol,
            update=checks.expression(self.update, f"The update of '{name}'", size),
            initial=np.full(size, initial)
            if initial.ndim == 0
            else checks.array(initial, f"initial of '{name}'", size),
        )


@dataclass(frozen=True, eq=False)
class Feedback(Controller):
    """input = `law`, a formula of the state, parameters and `memory`, clamped to the input bounds in `constraints`."""

    law: Any
    memory: Any = ()
    constraints: Any = ()

    def __post_init__(self) -> None:
        self._check_model()
        model, memory = self.model, as_tuple(self.memory)
        if not all(isinstance(item, Memory) for item in memory):
            raise SpecError("memory must be a list of cg.Memory(symbol, update, initial).")
        self._set(law=checks.expression(self.law, "law (one entry an input)", model.nu), memory=memory)
        known = checks.symbols([model.signals, self._remembered], "The model with the law's memory")
        require_declared(self.law, "law", ca.vertcat(model.state, self._remembered), "states, memory and parameters")
        require_declared(self._update, "A memory's update", known, "states, inputs, memory and parameters")
        checks.within_limit(ca.n_nodes(ca.vertcat(self.law, self._update)), MAX_OPERATIONS, "The law's operation count")
        self._read_limits(self.constraints)
        if self.limits.path:
            raise SpecError(
                f"A feedback law can only be clamped to hard bounds on its inputs, not kept to "
                f"'{self.limits.path[0].label}'. Use cg.MPC for other constraints."
            )

    def formulas(self) -> dict[str, ca.SX]:
        applied = [self.limits.clamp(index, value) for index, value in enumerate(entries(self.law))]
        return {"law": self.law, "memory": ca.substitute(self._update, self.model.input, stack(applied))}

    def summary(self) -> tuple[str, ...]:
        names = ", ".join(symbol.name() for symbol in entries(self._remembered))
        return (f"A feedback law that remembers {names}." if names else "A feedback law with no memory.",)

    def diagnose(self, state: np.ndarray, values: dict[str, np.ndarray] | None = None) -> str | None:
        variables = ca.vertcat(self.model.state, self._remembered)
        inspector = Inspector(self.formulas(), variables, self.parameters, derivatives=False)
        fault = inspector.fault(np.concatenate([state, self._initial]), values)
        return fault.message(f"at the state {state.tolist()}") if fault else None

    def program(self, machine: Machine) -> Program:
        lower, upper = default_value(self.limits.input_lower), default_value(self.limits.input_upper)
        shell = Shell(self, first_input=np.clip(0, lower, upper), machine=machine)
        size = Macro("LAW_MEMORY", self._initial.size, "values that the law remembers")
        remembered = Buffer("law_memory", Role.MEMORY, (size,), "of the control law")
        first = Buffer("first_law_memory", Role.CONSTANT, (size,), "The law's memory after init.", values=self._initial)
        result = Buffer("result", Role.SCRATCH, (self.model.nu + self._initial.size,), "the law, then its next memory")
        measurement = Buffer("measurement", Role.ARGUMENT, (shell.nx,))
        law = Kernel(
            "control_law",
            "The input before its limits, and the next memory.",
            reads_from(measurement, self.model.state)
            + reads_from(remembered, self._remembered)
            + shell.parameter_reads(0),
            writes_to(result, stack(list(self.formulas().values()))),
            (measurement,),
        )
        return Program(
            shell.interface,
            Machine(machine.precision, lanes=1),
            (*shell.macros, size),
            (*shell.buffers, remembered, first, result),
            (*shell.kernels(), law),
            ("feedback/symbolic_step.c.jinja",),
            {"has_memory": bool(self.memory)},
        )

    @property
    def _remembered(self) -> ca.SX:
        return stack([item.symbol for item in self.memory])

    @property
    def _update(self) -> ca.SX:
        return stack([item.update for item in self.memory])

    @property
    def _initial(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(item.initial for item in self.memory)])
