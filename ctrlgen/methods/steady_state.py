"""The state and input at which a model rests with given outputs, as formulas of the parameters."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import at_defaults, require_declared
from ctrlgen.specification.sparse_lu import SparseLU
from ctrlgen.symbolic import describe, entries, stack

_OFFLINE_STEPS = 100
_FLATTENING = 3  # the most that an offline step may lower the logarithm of the Jacobian's determinant
_SINGULAR = 1e-11  # a pivot below this, after scaling, is zero

Pivots = list[tuple[int, int]]


class Target(NamedTuple):
    state: ca.SX
    input: ca.SX


def steady_state(model: Model, equations: Any, state: Any = None, input: Any = None, newton_steps: int = 3) -> Target:
    """Where `model` rests while `equations` hold: comparisons such as `output == reference`, one for each input.

    The result follows the parameters at run time, estimated ones too, and ignores constraints. It is exact if the model
    and the equations are linear in the state and input. Otherwise it is `newton_steps` steps of Newton's method from
    the solution for the default parameters, which is sought from `state` and `input` (zero by default).
    """
    if not isinstance(model, Model):
        raise SpecError(f"The first argument must be a cg.Model, not {type(model).__name__}.")
    if model.quaternions:
        raise SpecError("cg.steady_state does not take a model with quaternions. Write its target as a formula.")
    steps = checks.count(newton_steps, "newton_steps", 1, 20)
    motion = model.next_state - model.state if model.ode is None else model.ode
    residual, unknowns = ca.vertcat(motion, _read_equations(equations, model)), model.signals
    jacobian = ca.jacobian(residual, unknowns)
    x = np.zeros(model.nx) if state is None else checks.array(state, "state", model.nx)
    u = np.zeros(model.nu) if input is None else checks.array(input, "input", model.nu)

    local = ca.Function("local", [unknowns], [at_defaults(residual), at_defaults(jacobian)])
    is_linear = not ca.depends_on(ca.vec(jacobian), unknowns)
    nominal = np.zeros(unknowns.numel()) if is_linear else nominal_solution(local, np.r_[x, u])
    pivots = _pivots(np.array(local(nominal)[1]), model.state_names + model.input_names)
    newton = unknowns - _solved(jacobian, residual, pivots)
    target = ca.SX(nominal)
    for _ in range(1 if is_linear else steps):
        target = ca.substitute(newton, unknowns, target)
    target = ca.cse(target)
    return Target(target[: model.nx], target[model.nx :])


def _read_equations(equations: Any, model: Model) -> ca.SX:
    column = checks.expression(equations, "The equations")
    require_declared(column, "The equations", model.signals, "states, inputs and parameters")
    for entry in entries(column):
        if entry.op() != ca.OP_EQ:
            raise SpecError(f"'{describe(entry)}' is no equation. Write output == reference.")
    if column.numel() != model.nu:
        fix = "Drop some" if column.numel() > model.nu else "Add more, such as a value for a spare input"
        raise SpecError(
            f"A steady state needs one equation for each input, so {model.nu}, but there are {column.numel()}. {fix}."
        )
    return stack([entry.dep(0) - entry.dep(1) for entry in entries(column)])


def nominal_solution(local: ca.Function, point: np.ndarray) -> np.ndarray:
    """Damped Newton steps, judged by the length of the next step so that the equations' units do not matter."""
    for _ in range(_OFFLINE_STEPS):
        residual, jacobian = (np.array(part) for part in local(point))
        if not (np.isfinite(residual).all() and np.isfinite(jacobian).all()):
            break
        if (np.abs(residual.ravel()) <= 1e-13 * np.abs(jacobian) @ np.abs(point) + 1e-30).all():
            return point
        scaled, rows, columns = _equilibrated(jacobian)
        inverse = np.linalg.pinv(scaled) / rows
        step = inverse @ residual.ravel()
        for fraction in 0.5 ** np.arange(30):
            trial = point - fraction * step / columns
            left, slopes = (np.nan_to_num(np.array(part), nan=1e100, posinf=1e100) for part in local(trial))
            saturates = np.linalg.slogdet(slopes)[1] < np.linalg.slogdet(jacobian)[1] - _FLATTENING
            if not saturates and np.linalg.norm(inverse @ left) <= (1 - fraction / 4) * np.linalg.norm(step):
                break
        else:  # rounding has the last word
            if np.abs(residual.ravel() / rows).max() <= 1e-10 * np.abs(point * columns).max():
                return point
            break
        point = trial
    raise SpecError(
        "No steady state was found for the default parameters. Pass state= and input= near one, or check that the "
        "model can rest where the equations hold."
    )


def _equilibrated(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a largest entry near 1 in each row and column, and what those were divided by."""
    rows, columns = np.ones(len(matrix)), np.ones(len(matrix))
    for _ in range(10):
        for scales, axis in ((rows, 1), (columns, 0)):
            largest = np.abs(matrix / np.outer(rows, columns)).max(axis=axis)
            scales *= np.sqrt(np.where(largest > 0, largest, 1))
    return matrix / np.outer(rows, columns), rows, columns


def _pivots(jacobian: np.ndarray, names: tuple[str, ...]) -> Pivots:
    """An order of elimination that is stable for these numbers and, within that, fills in the fewest zeros."""
    rest, pivots = _equilibrated(jacobian)[0], list[tuple[int, int]]()
    for _ in names:
        size = np.abs(rest)
        if not size.max() > _SINGULAR:
            free = next(name for index, name in enumerate(names) if index not in {column for _, column in pivots})
            raise SpecError(
                f"The equations do not determine a steady state: '{free}' is left free, or they contradict the model. "
                "The inputs must be able to hold each output at a value of its own."
            )
        fill = np.outer((size > 0).sum(axis=1) - 1, (size > 0).sum(axis=0) - 1)
        row, column = divmod(int(np.where(size >= 0.1 * size.max(), fill, np.inf).argmin()), len(names))
        pivots.append((row, column))
        rest = rest - np.outer(rest[:, column] / rest[row, column], rest[row])
        rest[row], rest[:, column] = 0, 0
    return pivots


def _solved(matrix: ca.SX, right: ca.SX, pivots: Pivots) -> ca.SX:
    rows, columns = map(list, zip(*pivots, strict=True))
    solution = ca.SX.zeros(len(pivots))
    solution[columns] = SparseLU(matrix[rows, columns], list(range(len(pivots)))).solve(right[rows])
    return solution
