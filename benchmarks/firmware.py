"""What `ctrlgen validate` measures of the examples on emulated microcontrollers. These counts are exact."""

import shutil
from collections.abc import Sequence

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification

from .compiler import ROOT
from .report import Table, progress

GCC = "arm-none-eabi-gcc"
COLUMNS = {
    "Example": "",
    "Target": "",
    "Compiler": "",
    "Flash, B": ",d",
    "RAM, B": ",d",
    "Stack bound, B": ",d",
    "Median step": ",d",
    "Worst step": ",d",
    "Median after prepare": ",d",
    "Passes": "",
}


def run(names: Sequence[str]) -> list[Table]:
    """Each example on the target of its budget. `names` are stems in problems/, or paths; none means all."""
    table = Table("Examples on microcontrollers, in instructions", COLUMNS)
    examples = {path.stem: path for path in sorted((ROOT / "problems").glob("*.py"))}
    for name in names or examples:
        specification = load_specification(examples.get(name, name))
        for cc in [None, GCC] if shutil.which(GCC) else [None]:
            progress(f"{specification.name}: validating with {cc or 'zig'}")
            budget = specification.budget or cg.Budget()
            result = cg.validate(specification.controller, specification.scenario, budget, cc=cc)
            used = result.resources
            sizes = used.flash, used.ram, used.stack_bound
            counts = used.instructions_median, used.instructions_worst, used.instructions_prepared_median
            table.add(
                specification.name, result.target, "GCC" if cc else "zig", *sizes, *counts, "yes" if result.ok else "NO"
            )
    return [table]
