"""An estimator as a library of its own."""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.methods.controller import Controller
from ctrlgen.methods.diagnosis import Inspector
from ctrlgen.methods.shell import Shell
from ctrlgen.program.program import Block, Machine, Program
from ctrlgen.symbolic import entries, stack


@dataclass(frozen=True, eq=False)
class Alone(Controller):
    """A step writes the estimate where a controller's writes the input, so `model` has one input for each entry."""

    def __post_init__(self) -> None:
        if self.estimator is None or self.fallback is not None or self.augmentation is not None:
            raise SpecError("An estimator alone writes no input, so it takes no fallback and no augmentation.")
        plant = self.estimator.model
        names = [symbol.name() for symbol in entries(stack([plant.state, *(p.column for p in self.estimated)]))]
        written, rates = (stack([ca.SX.sym(name) for name in names]) for _ in range(2))
        self._set(model=plant.changed(input=written, input_rate=rates, next_state=plant.state, ode=None, delay_steps=0))
        self._read_limits(())

    @property
    def drives_plant(self) -> bool:
        return False

    def formulas(self) -> dict[str, ca.SX]:
        return {}

    def summary(self) -> tuple[str, ...]:
        return ()

    def diagnose(self, state: np.ndarray, values: dict[str, np.ndarray] | None = None) -> str | None:
        inspector = Inspector({"the measurement": self.output}, self.model.state, self.parameters, derivatives=True)
        fault = inspector.fault(state, values)
        return fault.message(f"at the state {state.tolist()}") if fault else None

    def program(self, machine: Machine) -> Program:
        return Shell(self, replace(machine, lanes=1)).program(Block(routines=("estimators/alone.c.jinja",)))
