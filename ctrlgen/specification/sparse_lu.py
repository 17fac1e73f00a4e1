"""A sparse LU factorisation as straight-line formulas, with its pivots on the diagonal and chosen in advance.

Such pivots do not depend on the units of the unknowns, so badly scaled states lose no accuracy.
"""

from collections.abc import Iterator

import casadi as ca
import numpy as np

from ctrlgen.symbolic import entries, stack


def pivots(pattern: np.ndarray, is_late: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each pivot with the entries that it updates, by Markowitz's rule. Those that are late follow all the others."""
    pattern, remaining = pattern & ~np.eye(len(pattern), dtype=bool), list(range(len(pattern)))
    while remaining:
        work = pattern.sum(axis=0) * pattern.sum(axis=1)
        pivot = min(remaining, key=lambda index: (is_late[index], work[index]))
        yield pivot, int(work[pivot])
        remaining.remove(pivot)
        pattern |= np.outer(pattern[:, pivot], pattern[pivot])
        pattern[pivot] = pattern[:, pivot] = False
        np.fill_diagonal(pattern, False)


class SparseLU:
    """The factors of a square matrix with a full diagonal, eliminated in `order`."""

    def __init__(self, matrix: ca.SX, order: list[int]) -> None:
        rows: dict[int, dict[int, ca.SX]] = {index: {} for index in order}
        for row, column, value in zip(*matrix.sparsity().get_triplet(), matrix.nonzeros(), strict=True):
            rows[row][column] = value
        self._steps = []
        for pivot in order:
            upper = rows.pop(pivot)
            inverse = 1 / upper.pop(pivot)
            lower = {index: row.pop(pivot) * inverse for index, row in rows.items() if pivot in row}
            for index, factor in lower.items():
                for column, value in upper.items():
                    rows[index][column] = rows[index].get(column, 0) - factor * value
            self._steps.append((pivot, inverse, lower, upper))

    def solve(self, right_side: ca.SX) -> ca.SX:
        x = entries(right_side)
        for pivot, _, lower, _ in self._steps:
            for index, factor in lower.items():
                x[index] = x[index] - factor * x[pivot]
        for pivot, inverse, _, upper in reversed(self._steps):
            x[pivot] = (x[pivot] - sum(value * x[column] for column, value in upper.items())) * inverse
        return stack(x)
