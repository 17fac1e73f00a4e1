"""NAME_params_t seen from Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.program.interface import Field

_VIEWS = " views"  # no attribute can be spelled so, which leaves every name to the parameters


class UnknownParameterError(SpecError, AttributeError):
    pass


def as_numbers(value: Any, precision: str, what: str) -> np.ndarray:
    """NaN and infinity pass: it is the generated C that must deal with them."""
    try:
        numbers = np.asarray(value)
    except Exception as error:  # ragged lists, or CasADi's bare Exception for symbols
        raise SpecError(f"{what} must be an array of numbers, not this {type(value).__name__}.") from error
    if numbers.dtype.kind not in "fiub":
        raise SpecError(f"{what} must be real numbers, not {numbers.dtype.name} in a {type(value).__name__}.")
    return numbers if precision == "float64" else _narrow(numbers)


@np.errstate(over="ignore")
def _narrow(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.float32)


class Parameters:
    """Read and write by attribute, or by item for names that are no identifiers. Arrays are live views."""

    def __init__(self, fields: tuple[Field, ...], instance: np.ndarray, precision: str) -> None:
        views, offset = {}, 0
        for field in fields:
            view = np.frombuffer(instance.data, precision, field.default.size, offset).reshape(field.default.shape)
            views[field.name] = (view, field.per_stage, precision)
            offset += view.nbytes
        vars(self)[_VIEWS] = views

    def __getitem__(self, name: str) -> Any:
        view = self.__find(name)[0]
        return view if view.ndim else float(view)

    def __setitem__(self, name: str, value: Any) -> None:
        """A parameter with stages takes one row a stage, or one value for all."""
        view, per_stage, precision = self.__find(name)
        numbers = as_numbers(value, precision, f"Parameter '{name}'")
        shapes = [view.shape, view.shape[1:]] if per_stage else [view.shape]
        for shape in shapes:
            if numbers.shape == shape or numbers.squeeze().shape == tuple(size for size in shape if size != 1):
                view[...] = numbers.reshape(shape)
                return
        raise SpecError(f"Parameter '{name}' needs shape {' or '.join(map(str, shapes))}, not {numbers.shape}.")

    __getattr__ = __getitem__
    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self)[_VIEWS])

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"Parameters({', '.join(f'{name}={self[name]}' for name in self)})"

    def __find(self, name: str) -> tuple[np.ndarray, bool, str]:
        views = vars(self).get(_VIEWS, {})
        if name not in views:
            raise UnknownParameterError(f"No parameter is named '{name}'. There are: {', '.join(views) or 'none'}.")
        return views[name]
