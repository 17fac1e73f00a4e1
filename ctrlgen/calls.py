"""Call nodes: the one way into an `SX` graph for what is not a formula, such as a search in constant data.

CasADi evaluates a call with a function of its own, and generated C with a routine from a template. A call's results
are piecewise constant in its arguments, so whatever has a slope stays outside it, as formulas.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np


@dataclass(frozen=True, eq=False)
class Routine:
    """`template` defines `void NAME(const real *given, real *found)`, and may read the constants `NAME_KEY`."""

    name: str
    kind: str
    template: str
    choices: Mapping[str, Any]  # what the template substitutes, besides `routine`, the name, and `number`
    constants: Mapping[str, np.ndarray]
    unfit: Mapping[str, str]  # why it cannot be generated in a precision
    function: ca.Function
    _forward: ca.Function  # CasADi holds it only weakly
    # The functions built around the call, each a sum that starts with one of its results. Messages name them as one.
    formulas: dict[str, ca.Function] = field(default_factory=dict)

    def __call__(self, arguments: ca.SX) -> list[ca.SX]:
        return list(self.function(ca.SX(arguments)).nonzeros())


_ROUTINES: dict[str, Routine] = {}
_DERIVATIVE = re.compile(r"((?:fwd|adj)\d+_)+")


def declare_routine(
    kind: str,
    template: str,
    choices: Mapping[str, Any],
    constants: Mapping[str, np.ndarray],
    arguments: int,
    twin: Callable[[ca.MX], ca.MX],
    unfit: Mapping[str, str],
) -> Routine:
    """The routine with this content. `twin` gives its results from its arguments, for CasADi."""
    content = repr((template, choices, list(constants))).encode() + b"".join(
        map(np.ndarray.tobytes, constants.values())
    )
    name = f"{kind}_{hashlib.sha256(content).hexdigest()[:12]}"
    if name not in _ROUTINES:
        given = ca.MX.sym("given", arguments)
        # The added zero makes every result depend on every argument, so that no formula passes for a linear one.
        found = twin(given) + (ca.sum1(given) > np.inf)
        # CasADi's forward mode leaves rubbish where a call's derivative is structurally zero, so this one is dense.
        inputs = [ca.SX.sym("given", arguments), ca.SX(found.numel(), 1), ca.SX.sym("seed", arguments)]
        names = ["i0", "out_o0", "fwd_i0"], ["fwd_o0"]
        forward = ca.Function(f"fwd1_{name}", inputs, [ca.SX.zeros(found.numel())], *names)
        function = ca.Function(name, [given], [found], {"never_inline": True, "cache": {forward.name(): forward}})
        _ROUTINES[name] = Routine(name, kind, template, choices, constants, unfit, function, forward)
    return _ROUTINES[name]


def routine_of(function: ca.Function) -> Routine | None:
    return _ROUTINES.get(function.name())


def is_derivative(function: ca.Function) -> bool:
    """Whether `function` is a derivative of a routine, and so zero."""
    prefix = _DERIVATIVE.match(function.name())
    return prefix is not None and function.name()[prefix.end() :] in _ROUTINES
