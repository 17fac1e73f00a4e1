"""Lookup tables. A routine finds the cell and fetches its corners, and the polynomial over them is plain formulas."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ctrlgen.calls import Routine, declare_routine
from ctrlgen.errors import SpecError
from ctrlgen.specification import checks
from ctrlgen.specification.table_slopes import with_slopes
from ctrlgen.symbolic import entries

MAX_VALUES = 100_000


class _Cell(NamedTuple):
    """What the routine reports of each axis. An argument x lies `start + (x - anchor) * scale` of the way across."""

    anchor: Any  # the cell's first point; outside the grid, the nearer end
    scale: Any  # 1 / width; outside the grid, 0
    start: Any  # 1 above the grid, else 0
    width: Any
    is_outside: Any


class Table:
    """A function of one or two arguments, from its `values` on `grid`, or on a pair of grids (rows, columns).

    `interpolation` is "smooth" (a continuous slope, and no overshoot) or "linear". `outside` the grid, "hold" keeps
    the value at its edge, and "extend" goes on with the slope there.
    """

    def __init__(self, grid: Any, values: Any, interpolation: str = "smooth", outside: str = "hold") -> None:
        is_smooth = _choice(interpolation, "interpolation", ("smooth", "linear")) == "smooth"
        extends = _choice(outside, "outside", ("hold", "extend")) == "extend"
        grids = _read_grids(grid)
        table, shape = checks.array(values, "The table's values"), tuple(map(len, grids))
        if table.shape != shape:
            fix = " Transpose them." if table.shape == shape[::-1] else ""
            raise SpecError(f"The table's values have shape {table.shape}, but its grid needs {shape}.{fix}")
        checks.within_limit(table.size, MAX_VALUES, "The number of values in the table")

        data = with_slopes(grids, table) if is_smooth else table.reshape(*shape, *[1] * len(grids))
        arguments = ca.SX.sym("argument", len(grids))
        routine = _routine(grids, data)
        found = routine(arguments)
        fields = len(_Cell._fields)
        corners = np.empty(len(found) - fields * len(grids), dtype=object)
        for index, corner in enumerate(found[fields * len(grids) :]):
            corners[index] = corner
        # By corner along each axis, then by derivative along each axis.
        corners = corners.reshape(*[2] * len(grids), *data.shape[len(grids) :])
        for axis, argument in enumerate(entries(arguments)):
            cell = _Cell(*found[fields * axis : fields * (axis + 1)])
            ends = np.moveaxis(corners, len(grids) - axis, 1)
            corners = np.empty(ends.shape[2:], dtype=object)
            for rest in np.ndindex(corners.shape):
                corners[rest] = _blend(ends[(..., *rest)], cell, argument, extends)
        self._function = routine.formulas[outside] = ca.Function("table", entries(arguments), [corners.item()])

    def __call__(self, *arguments: Any) -> ca.SX | ca.DM:
        """The value at each entry of the arguments. Numbers give numbers."""
        if len(arguments) != self._function.n_in():
            raise SpecError(f"This table takes {self._function.n_in()} argument(s), but was given {len(arguments)}.")
        columns = [checks.expression(argument, "A table's argument") for argument in arguments]
        sizes = [column.numel() for column in columns]
        if 0 in sizes or len({*sizes} - {1}) > 1:
            raise SpecError(f"A table's arguments have sizes {sizes}. Give scalars, or vectors of one size.")
        if all(column.is_constant() for column in columns):
            columns = [ca.DM(column) for column in columns]
        return self._function(*(column.T for column in columns)).T


def _blend(ends: np.ndarray, cell: _Cell, argument: ca.SX, extends: bool) -> ca.SX:
    """Between a cell's two `ends`, each a value (linear) or a value and a slope (Hermite's cubic)."""
    offset = argument - cell.anchor
    t, excess = cell.start + offset * cell.scale, offset * cell.is_outside if extends else ca.SX(0)
    first, rise = ends[0, 0], ends[1, 0] - ends[0, 0]
    if ends.shape[1] == 1:
        return first + (t + excess / cell.width) * rise
    before, after = cell.width * ends[0, 1], cell.width * ends[1, 1]
    cubic = before + after - 2 * rise
    inside = first + t * (before + t * (rise - before - cubic + t * cubic))
    return inside + excess * (ends[0, 1] + cell.start * (ends[1, 1] - ends[0, 1]))


class _Axis(NamedTuple):
    first: float
    last: float
    cells: int
    width: float | None  # of every cell, if the grid is even
    stride: int  # in the data, from one point to the next


def _routine(grids: list[np.ndarray], data: np.ndarray) -> Routine:
    """Its results are a `_Cell` for each axis, then the data at the cell's corners."""
    axes, constants, unfit = [], {"data": data.ravel()}, {}
    for index, grid in enumerate(grids):
        even, width = np.linspace(grid[0], grid[-1], len(grid), retstep=True)
        is_even = np.abs(grid - even).max() <= 1e-14 * np.abs(grid).max()
        stride = int(np.prod(data.shape[index + 1 :]))
        axes.append(_Axis(float(grid[0]), float(grid[-1]), len(grid) - 1, float(width) if is_even else None, stride))
        constants |= {} if is_even else {f"grid{index}": grid}
        with np.errstate(all="ignore"):
            merged = np.flatnonzero(~(np.diff(grid.astype(np.float32)) >= np.finfo(np.float32).tiny))
        if merged.size:
            pair = " and ".join(map(str, grid[merged[0] : merged[0] + 2]))
            unfit["float32"] = f"A table's grid holds {pair}, which float32 cannot tell apart. Shift or rescale it."
    run = 2 * axes[-1].stride  # two neighbours along the last axis lie together
    starts = [0] if len(axes) == 1 else [0, axes[0].stride]

    def twin(given: ca.MX) -> ca.MX:
        located = [_locate(given[index], axis, grids[index]) for index, axis in enumerate(axes)]
        corner = sum(number * axis.stride for (number, _), axis in zip(located, axes, strict=True))
        window = ca.DM([start + step for start in starts for step in range(run)])
        return ca.vertcat(*(part for _, cell in located for part in cell), ca.MX(ca.DM(data.ravel()))[corner + window])

    choices = {"axes": axes, "run": run, "starts": starts}
    return declare_routine("table", "calls/table.c.jinja", choices, constants, len(axes), twin, unfit)


def _locate(x: ca.MX, axis: _Axis, grid: np.ndarray) -> tuple[ca.MX, _Cell]:
    points = ca.MX(ca.DM(grid))
    number = ca.low(points, x)
    left, width = points[number], points[number + 1] - points[number]
    is_above = x > axis.last
    is_outside = is_above + (x < axis.first)
    return number, _Cell(ca.if_else(is_above, axis.last, left), (1 - is_outside) / width, is_above, width, is_outside)


def _read_grids(grid: Any) -> list[np.ndarray]:
    is_nested = isinstance(grid, tuple | list) and any(isinstance(g, tuple | list | range) or np.ndim(g) for g in grid)
    if is_nested and len(grid) > 2:
        raise SpecError(f"The table has {len(grid)} grids. Give one, or a pair (rows, columns).")
    named = dict(zip(("row grid", "column grid"), grid, strict=False)) if is_nested else {}
    grids = []
    for name, given in (named if len(named) == 2 else {"grid": grid[0] if is_nested else grid}).items():
        points = checks.array(given, f"The table's {name}")
        if points.ndim != 1 or points.size < 2:
            raise SpecError(f"The table's {name} has shape {points.shape}. Give a vector of at least 2 points.")
        if (wrong := np.flatnonzero(np.diff(points) <= 0)).size:
            before, after = points[wrong[0] : wrong[0] + 2]
            fault = f"repeats {after:g}" if before == after else f"is not sorted: {after:g} follows {before:g}"
            raise SpecError(f"The table's {name} {fault}, at index {wrong[0] + 1}. It must rise strictly.")
        grids.append(points)
    return grids


def _choice(value: Any, field: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SpecError(f"Unknown {field}={value!r}. Choose one of: {', '.join(choices)}.")
    return value
