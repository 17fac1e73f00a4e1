"""A control law as formulas with memory: all of `cg.Feedback`, and the augmentation of any other controller."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.constraints import as_tuple
from ctrlgen.specification.model import MAX_OPERATIONS, Model
from ctrlgen.specification.parameter import declaration_of, require_declared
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
        if initial.ndim == 0:
            initial = np.full(size, initial)
        vars(self).update(
            symbol=symbol,
            update=checks.expression(self.update, f"The update of '{name}'", size),
            initial=checks.array(initial, f"initial of '{name}'", size),
        )


@dataclass(frozen=True, eq=False)
class Augmentation:
    """A law that follows a controller and changes its input, before the limits.

    In `law` the model's input stands for the controller's own result.
    """

    law: Any
    memory: Any = ()

    def __post_init__(self) -> None:
        memory = as_tuple(self.memory)
        if not all(isinstance(item, Memory) for item in memory):
            raise SpecError("memory must be a list of cg.Memory(symbol, update, initial).")
        vars(self).update(law=checks.expression(self.law, "law"), memory=memory)

    @property
    def remembered(self) -> ca.SX:
        return stack([item.symbol for item in self.memory])

    @property
    def update(self) -> ca.SX:
        return stack([item.update for item in self.memory])

    @property
    def initial(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(item.initial for item in self.memory)])

    def check(self, model: Model, follows: bool) -> None:
        """A law that `follows` a controller may read its input."""
        field = "The augmentation's law" if follows else "law"
        checks.expression(self.law, f"{field} (one entry an input)", model.nu)
        known = checks.symbols([model.signals, self.remembered], "The model with the law's memory")
        everything = "states, inputs, memory and parameters"
        if follows:
            require_declared(self.law, field, known, everything)
        else:
            require_declared(self.law, field, ca.vertcat(model.state, self.remembered), "states, memory and parameters")
        require_declared(self.update, "A memory's update", known, everything)
        checks.within_limit(ca.n_nodes(ca.vertcat(self.law, self.update)), MAX_OPERATIONS, "The law's operation count")
