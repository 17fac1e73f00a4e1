"""The C behind the call nodes in a program's kernels."""

from functools import partial

from ctrlgen.calls import Routine
from ctrlgen.errors import SpecError
from ctrlgen.program.program import Buffer, Precision, Role
from ctrlgen.render.environment import TEMPLATES
from ctrlgen.render.kernel_printer import number


def routine_constants(routine: Routine) -> list[Buffer]:
    return [
        Buffer(f"{routine.name}_{key}", Role.CONSTANT, (values.size,), f"A {routine.kind}'s {key}.", values=values)
        for key, values in routine.constants.items()
    ]


def routine_code(routine: Routine, precision: Precision, words: set[str]) -> str:
    """Its definition, with one over lanes if that is among the `words` of the kernels."""
    if precision in routine.unfit:
        raise SpecError(routine.unfit[precision])
    context = {
        "routine": routine.name,
        "arguments": routine.function.nnz_in(),
        "results": routine.function.nnz_out(),
        "number": partial(number, precision=precision),
        **routine.choices,
    }
    templates = [routine.template, *(["calls/across.c.jinja"] if f"{routine.name}_across" in words else [])]
    return "\n".join(TEMPLATES.get_template(template).render(context) for template in templates)
