"""Which outside symbols generated C may need."""

import re

from ctrlgen.targets import Target

_MEMORY = re.compile(r"mem(cpy|move|set)|__aeabi_mem(cpy|move|set|clr)[48]?")
_LINKER = re.compile(r"_GLOBAL_OFFSET_TABLE_")
# The Arm EABI's names, then libgcc's. A conversion between the precisions counts as a float64 routine.
_HELPERS = {
    "float64": re.compile(r"__aeabi_(c?d(?!iv)\w+|\w+2d)|__[a-z]+df([sd][if])?\d?"),
    "float32": re.compile(r"__aeabi_(c?f\w+|\w+2f)|__[a-z]+sf([sd]i)?\d?"),
    "integer": re.compile(
        r"__aeabi_(u?[il]div(mod)?|lmul|llsl|llsr|lasr|u?lcmp)|__[a-z]+[sd]i[234]|__gnu_thumb1_case_\w+"
    ),
}


def is_foreign(symbol: str) -> bool:
    """Neither a memory function nor one of the compiler's own routines."""
    return not any(pattern.fullmatch(symbol) for pattern in (_MEMORY, _LINKER, *_HELPERS.values()))


def is_allowed(symbol: str, target: Target, precision: str) -> bool:
    """Memory functions are, and the compiler's routines where the processor lacks hardware for `precision`."""
    kind = next((kind for kind, pattern in _HELPERS.items() if pattern.fullmatch(symbol)), None)
    if kind is None:
        return not is_foreign(symbol)
    return precision not in target.hardware_precisions and (kind, precision) != ("float64", "float32")
