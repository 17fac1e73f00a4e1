"""Finding formulas that tell an angle from the same angle a turn later, or a quaternion from its negative."""

import math

import casadi as ca
import numpy as np

from ctrlgen.specification.model import Model
from ctrlgen.symbolic import stack

_SAMPLES = 4


def periodicity_warnings(model: Model, formulas: dict[str, ca.SX]) -> list[str]:
    """One for each angle or quaternion that changes a formula, tried at a few random points."""
    x, names = model.state, model.state_names
    turns = [
        (x[i], x[i] + math.tau, f"a whole turn of the angle '{names[i]}'", "cg.wrap(angle - reference)")
        for i in model.angles
    ]
    signs = [
        (x[q], -x[q], f"the sign of the quaternion '{names[q[0]]}'", "cg.quaternion_error(q, reference)")
        for q in map(list, model.quaternions)
    ]
    warnings = []
    for old, new, change, fix in turns + signs:
        if name := next((name for name, value in formulas.items() if _changes(value, old, new)), None):
            warnings.append(f"{name} changes with {change}, so the input jumps when the measurement does. Use {fix}.")
    return warnings


def _changes(value: ca.SX, old: ca.SX, new: ca.SX) -> bool:
    if value.is_empty() or not ca.depends_on(value, old):
        return False
    both = ca.horzcat(value, ca.substitute(value, old, new))
    symbols = stack(ca.symvar(both))
    function = ca.Function("both", [symbols], [both])
    points = np.random.default_rng(0).uniform(0.1, 1, (_SAMPLES, symbols.numel()))
    results = np.array([function(point).full() for point in points])
    return not np.allclose(results[..., 0], results[..., 1], rtol=1e-9, atol=1e-9, equal_nan=True)
