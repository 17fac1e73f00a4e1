"""Linear models: from matrices, from state-space objects, and from a nonlinear model at a point."""

from typing import Any

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.model import Model
from ctrlgen.specification.parameter import at_defaults, default_value, require_declared


def linear_model(
    A: Any,
    B: Any = None,
    *,
    continuous: bool | None = None,
    dt: float | None = None,
    states: Any = None,
    inputs: Any = None,
    input_delay: float = 0,
) -> Model:
    """The plant dx/dt = A x + B u if `continuous`, sampled exactly with the input held; else x+ = A x + B u.

    `A` may instead be a python-control or SciPy state-space object, which knows its own time base. Its C and D are not
    used. `states` and `inputs` are lists of names.
    """
    from scipy.linalg import expm

    if B is None:
        system = A
        if not (hasattr(system, "A") and hasattr(system, "B")):
            raise SpecError(f"Give the matrices A and B, or a state-space object, not one {type(system).__name__}.")
        A, B = system.A, system.B
        continuous, dt = _time_base(system, continuous, dt)
        states = getattr(system, "state_labels", None) if states is None else states
        inputs = getattr(system, "input_labels", None) if inputs is None else inputs
    if not isinstance(continuous, bool | np.bool_):
        raise SpecError(
            "Say what the matrices are: continuous=True for dx/dt = A x + B u, or False for the next state."
        )

    a, b = np.atleast_2d(checks.array(A, "A")), checks.array(B, "B")
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise SpecError(f"A has shape {a.shape}, but must be square.")
    b = b.reshape(-1, 1) if b.ndim < 2 else b
    if b.ndim != 2 or len(b) != len(a) or not b.size:
        raise SpecError(f"B has shape {b.shape}, but needs {len(a)} rows like A, and one column an input.")
    matrix = np.hstack([a, b])
    if continuous:
        if dt is None:
            raise SpecError("A continuous model needs dt, the control period in seconds. Add, for example, dt=0.01.")
        slopes = np.pad(matrix, [(0, b.shape[1]), (0, 0)])
        with np.errstate(all="ignore"):
            matrix = np.where(_is_coupled(slopes), expm(checks.positive(dt, "dt") * slopes), 0)[: len(a)]
        if not np.isfinite(matrix).all():
            raise SpecError(f"The model overflows within one period of {dt:g} s. Check the units of A and dt.")
    x, u = _symbols(states, "x", len(a), "states"), _symbols(inputs, "u", b.shape[1], "inputs")
    return Model(x, u, next_state=_sparse(matrix) @ ca.vertcat(x, u), dt=dt, input_delay=input_delay)


def linearise(model: Model, state: Any, input: Any) -> Model:
    """One period of `model` to first order about (`state`, `input`), in the same symbols and absolute coordinates.

    The point need not be an equilibrium, and may come from `cg.steady_state`. It and the slopes take the parameters'
    defaults, but the offset follows the parameters, so a load still acts.
    """
    if not isinstance(model, Model):
        raise SpecError(f"The first argument must be a cg.Model, not {type(model).__name__}.")
    point, z = np.r_[_numbers(state, "state", model.nx), _numbers(input, "input", model.nu)], model.signals
    step = at_defaults(model.next_state)
    value, slopes = map(np.array, ca.Function("local", [z], [step, ca.jacobian(step, z)])(point))
    if not (np.isfinite(slopes).all() and np.isfinite(value).all()):
        raise SpecError("The model or its derivative is not finite at that state and input. Try cg.smooth_norm.")
    offset = ca.substitute(model.next_state, z, ca.SX(point))
    return model.changed(next_state=offset + _sparse(slopes) @ (z - point), ode=None, quaternions=())


def _time_base(system: Any, continuous: bool | None, dt: float | None) -> tuple[bool | None, float | None]:
    """In both libraries a dt of True is discrete. None is continuous in SciPy, but undecided in python-control."""
    own = getattr(system, "dt", None)
    if not hasattr(system, "dt") or (own is None and hasattr(system, "isctime")):
        return continuous, dt
    if continuous is not None and continuous == bool(own):
        raise SpecError(
            f"The system is {'discrete' if own else 'continuous'}, but continuous={continuous}. Remove that."
        )
    if not own or own is True:
        return not own, dt
    if dt is not None and not np.isclose(checks.positive(dt, "dt"), own, rtol=1e-9, atol=0):
        raise SpecError(f"The system is sampled every {own:g} s, but dt is {dt:g}. Resample it, or remove dt.")
    return False, float(own)


def _is_coupled(slopes: np.ndarray) -> np.ndarray:
    """Where one signal can reach another. Elsewhere the exponential holds only rounding."""
    reach = (slopes != 0) | np.eye(len(slopes), dtype=bool)
    for _ in range(len(slopes).bit_length()):
        reach = reach @ reach
    return reach


def _sparse(matrix: np.ndarray) -> ca.DM:
    return ca.sparsify(ca.DM(matrix))


def _symbols(names: Any, stem: str, size: int, field: str) -> ca.SX:
    if names is None:
        return ca.SX.sym(stem, size)
    if not (isinstance(names, list | tuple) and len(names) == size and all(isinstance(name, str) for name in names)):
        raise SpecError(f"{field} must be a list of {size} names, but is {names!r}.")
    return ca.vertcat(*map(ca.SX.sym, names))


def _numbers(value: Any, field: str, size: int) -> np.ndarray:
    column = checks.expression(value, field, size)
    require_declared(column, field, ca.SX(0, 1), "numbers and parameters")
    return default_value(column)
