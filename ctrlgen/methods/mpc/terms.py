"""Storing only what is worth storing of sparse matrices."""

from collections.abc import Callable

import casadi as ca

from ctrlgen.symbolic import stack


class Terms:
    """One kernel stores `values`; others read them as `symbols` and use `matrices`, the originals in those terms.

    Entries that are equal or opposite share a slot. Constants, and entries that `is_recomputed`, stay as they are.
    """

    def __init__(self, originals: list[ca.SX], is_recomputed: Callable[[ca.SX], bool] = lambda _: False) -> None:
        nonzeros = ca.cse(stack([stack(matrix.nonzeros()) for matrix in originals])).nonzeros()
        symbols: dict[int, ca.SX] = {}
        values, replacements = [], []
        for value in nonzeros:
            if value.is_constant() or is_recomputed(value):
                replacements.append(value)
                continue
            is_negated = value.op() == ca.OP_NEG
            stored = value.dep(0) if is_negated else value
            if stored.element_hash() not in symbols:
                symbols[stored.element_hash()] = ca.SX.sym("term")
                values.append(stored)
            replacements.append(-symbols[stored.element_hash()] if is_negated else symbols[stored.element_hash()])
        self.values, self.symbols = stack(values), stack(list(symbols.values()))
        self.matrices: list[ca.SX] = []
        for matrix in originals:
            own, replacements = replacements[: matrix.nnz()], replacements[matrix.nnz() :]
            self.matrices.append(ca.sparsify(ca.SX(matrix.sparsity(), stack(own))) if own else matrix)
