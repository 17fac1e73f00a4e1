"""The numeric support layer at the top of each generated C file: types, vector primitives, elementary functions.

The templates under `math/` are rendered once with T = `real` and once with T = `lanes`. In their output a blank line
separates one function from the next, and each function follows those that it calls. Where LANES is 1, every `lanes_F`
is another name for `real_F`, so flash holds one copy.
"""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from ctrlgen.render.environment import TEMPLATES
from ctrlgen.render.float_format import FORMATS, FloatFormat

_PRIMITIVES = {"real": "scalar", "lanes": "vector"}
_GENERIC = ("basic", "trigonometric", "exponential", "special")

_IDENTIFIER = re.compile(r"\b(?:real|lanes)_\w+")
_DEFINITION = re.compile(r"^(?:INLINE|FUNCTION) .*?(\w+)\(", re.MULTILINE)
_VECTOR_WORD = re.compile(r"\b(?:lanes(?:_\w+)?|LANES|mask)\b")


def literal(value: float, precision: str) -> str:
    """Return the shortest C literal that reads back as `value` rounded to `precision`."""
    return _format(precision).literal(value)


def support_code(body: str, precision: str, max_lanes: int) -> str:
    """Return the C that `body` needs before it: types, macros and the `real_*` and `lanes_*` functions that it names.

    The result must follow <stdint.h>, <stddef.h> and a typedef of `real`.
    """
    if max_lanes not in (1, 8):
        raise ValueError(f"max_lanes is {max_lanes!r}, but must be 1 or 8")
    scalar, vector = _functions(precision, "real"), _functions(precision, "lanes")
    named = set(_IDENTIFIER.findall(body))
    twins = {name: name.replace("lanes_", "real_", 1) for name in vector if name in named}
    aliases = {name: twin for name, twin in twins.items() if twin in scalar}
    vectorised = max_lanes > 1 and _VECTOR_WORD.search(body) is not None
    return TEMPLATES.get_template("math/support.c.jinja").render(
        f=_format(precision),
        vectorised=vectorised,
        scalar_functions=_with_dependencies([*named, *aliases.values()], scalar),
        vector_functions=_with_dependencies(named, vector) if vectorised else [],
        aliases=aliases,
    )


def _format(precision: str) -> FloatFormat:
    if precision not in FORMATS:
        raise ValueError(f"precision is {precision!r}, but must be 'float32' or 'float64'")
    return FORMATS[precision]


@cache
def _functions(precision: str, kind: str) -> Mapping[str, str]:
    """Map the name of each function over the C type `kind` to its definition, callees first."""
    number_format = _format(precision)
    context = {
        "T": kind,
        "MASK": "mask" if kind == "lanes" else "int",
        "f": number_format,
        "c": number_format.literal,
        "math": math,
        "widths": _vector_widths(number_format),
    }
    functions = {}
    for template in (_PRIMITIVES[kind], *_GENERIC):
        text = TEMPLATES.get_template(f"math/{template}.c.jinja").render(context)
        for definition in re.split(r"\n{2,}", text.strip()):
            (name,) = set(_DEFINITION.findall(definition))
            functions[name] = definition
    return functions


def _with_dependencies(names: Iterable[str], functions: Mapping[str, str]) -> list[str]:
    needed = set(names)
    for name in reversed(list(functions)):
        if name in needed:
            needed.update(_IDENTIFIER.findall(functions[name]))
    return [definition for name, definition in functions.items() if name in needed]


def _vector_widths(number_format: FloatFormat) -> list[dict[str, object]]:
    """Describe the shuffles of each lane count. Indices from the lane count upwards refer to a second operand."""
    block = 128 // number_format.bits
    widths: list[dict[str, object]] = []
    for count in (n for n in (8, 4, 2) if n >= block):
        lane = np.arange(count)
        distances = [d for d in (4, 2, 1) if d < count]
        butterflies = []
        for distance in distances:
            if distance >= block:  # exchange whole 128-bit blocks
                low = np.where(lane & distance, lane - distance + count, lane)
                high = low + distance
            else:  # interleave within each block, which is one instruction on every target
                low = lane // block * block + lane % block // 2 + lane % 2 * count
                high = low + block // 2
            butterflies += [(row, row + distance, low, high) for row in range(count) if not row & distance]
        widths.append({"count": count, "partners": [lane ^ d for d in distances], "butterflies": butterflies})
    return widths
