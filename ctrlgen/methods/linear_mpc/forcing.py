"""How parameters drive a linear problem: through a few terms, in which its offsets and gradients are linear."""

import casadi as ca
import numpy as np

from ctrlgen.methods.linear_mpc.recognition import Affine, LinearProblem, at_origin, constant_jacobian
from ctrlgen.specification.parameter import parameters_in
from ctrlgen.symbolic import entries, stack


class Forcing:
    """A term is a parameter that enters linearly, or else a whole formula of parameters.

    The forcing vector is 1, the `shared` terms, and then the `staged` ones at each of the stages 0..N.
    """

    def __init__(self, linear: LinearProblem) -> None:
        self._terms: dict[int, ca.SX] = {}
        parts = dict.fromkeys(linear.dynamics + linear.gradients)
        self._sums = {part: [self._split(entry) for entry in entries(part.offset)] for part in parts}
        self.shared: list[ca.SX] = []
        self.staged: list[ca.SX] = []
        for term in self._terms.values():
            (self.staged if any(p.per_stage for p in parameters_in([term])) else self.shared).append(term)
        self.size = 1 + len(self.shared) + len(self.staged) * (linear.problem.horizon + 1)

    def matrix(self, part: Affine, stage: int) -> np.ndarray:
        """What makes the offset of `part` at `stage` from the forcing vector."""
        first_staged = 1 + len(self.shared) + stage * len(self.staged)
        columns = {term.element_hash(): column for column, term in enumerate(self.shared, 1)}
        columns |= {term.element_hash(): column for column, term in enumerate(self.staged, first_staged)}
        matrix = np.zeros((len(part.matrix), self.size))
        for row, (constant, factors) in zip(matrix, self._sums[part], strict=True):
            row[0] = constant
            row[[columns[term] for term in factors]] = list(factors.values())
        return matrix

    def _split(self, entry: ca.SX) -> tuple[float, dict[int, float]]:
        """A constant, and the factor of each term by its hash."""
        symbols = stack(ca.symvar(entry))
        if symbols.is_empty():
            return float(ca.evalf(entry)), {}
        slopes = constant_jacobian(entry, symbols)
        if slopes is None:
            constant, terms, factors = 0.0, [entry], [1.0]
        else:
            constant, terms, factors = float(ca.evalf(at_origin(entry, symbols))), entries(symbols), slopes[0].tolist()
        self._terms.update((term.element_hash(), term) for term in terms)
        return constant, {term.element_hash(): factor for term, factor in zip(terms, factors, strict=True)}
