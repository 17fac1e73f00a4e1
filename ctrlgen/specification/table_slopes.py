"""Slopes at a table's points, for cubic pieces that never leave the range of their cell's corners."""

import itertools

import numpy as np


def with_slopes(grids: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """`values` with one more axis of length 2 for each grid: no derivative along that grid, or one."""
    if len(grids) == 1:
        return np.stack([values, _slopes(grids[0], values, 0)], axis=-1)
    down, across = _slopes(grids[0], values, 0), _slopes(grids[1], values, 1)
    twist = (_slopes(grids[0], across, 0) + _slopes(grids[1], down, 1)) / 2
    share, twist = _limited(grids, values, down, across, twist)
    return np.stack([values, share * across, share * down, twist], axis=-1).reshape(*values.shape, 2, 2)


def _slopes(grid: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """Those of the monotone cubic."""
    from scipy.interpolate import PchipInterpolator  # slow to import

    return PchipInterpolator(grid, values, axis)(grid, 1)


def _limited(
    grids: list[np.ndarray], values: np.ndarray, down: np.ndarray, across: np.ndarray, twist: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The share of its slopes that each point keeps, and its mixed derivative.

    A bicubic lies within the range of its sixteen Bezier points. Monotone slopes keep those on the cell's edges in
    range. Each inner one belongs to a corner, and bounds the mixed derivative there. Where the bounds from the cells
    around a point leave no room, its mixed derivative is zero and its slopes shrink.
    """
    sides = (slice(None, -1), slice(1, None))
    corners = np.array([values[corner] for corner in itertools.product(sides, sides)])
    slack = 1e-13 * np.abs(corners).max(axis=0)  # for rounding in the slopes of flat parts
    lowest, highest = corners.min(axis=0) - slack, corners.max(axis=0) + slack
    lower, upper, share = np.full(values.shape, -np.inf), np.full(values.shape, np.inf), np.ones(values.shape)
    for row, column in itertools.product((0, 1), repeat=2):
        corner = sides[row], sides[column]
        height, width = (-1) ** row * np.diff(grids[0])[:, None] / 3, (-1) ** column * np.diff(grids[1]) / 3
        change = height * down[corner] + width * across[corner]
        room = np.array([lowest, highest]) - values[corner]
        bounds = np.sort((room - change) / (height * width), axis=0)
        lower[corner], upper[corner] = np.maximum(lower[corner], bounds[0]), np.minimum(upper[corner], bounds[1])
        kept = np.divide(np.clip(change, *room), change, out=np.ones_like(change), where=change != 0)
        share[corner] = np.minimum(share[corner], kept)
    has_room = lower <= upper
    return np.where(has_room, 1, share), np.where(has_room, np.clip(twist, lower, upper), 0)
