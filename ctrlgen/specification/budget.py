"""What a controller may use on its processor."""

import dataclasses
from typing import Any

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.targets import target_named

RESOURCES = ("flash", "ram", "stack", "instructions")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits that `validate` enforces, by default on `target`. None sets no limit.

    `flash`, `ram` and `stack` are in bytes. `instructions` limits the worst step of the scenario.
    """

    flash: int | None = None
    ram: int | None = None
    stack: int | None = None
    instructions: int | None = None
    target: str = "cortex-m4f"

    def __post_init__(self) -> None:
        target_named(self.target)
        for resource, limit in self.limits.items():
            is_whole = isinstance(limit, float) and limit % 1 == 0  # as in 1.5 * 1024, or 2e5
            vars(self)[resource] = checks.count(int(limit) if is_whole else limit, f"The {resource} budget", 1, 2**63)

    @property
    def limits(self) -> dict[str, int]:
        return {resource: limit for resource in RESOURCES if (limit := getattr(self, resource)) is not None}


def check_budget(budget: Any) -> None:
    if not isinstance(budget, Budget | None):
        raise SpecError(f"budget must be a cg.Budget, not {type(budget).__name__}. Rename a variable of your own.")
