"""The part of a cost's Hessian that needs no multipliers, and that is convex for sums of squares."""

import casadi as ca
import numpy as np

from ctrlgen.symbolic import operands, stack


def gauss_newton_hessian(cost: ca.SX, z: ca.SX) -> ca.SX:
    """A term w a b gives w (a' b + b' a) in the gradients of a and b; any other term gives its exact Hessian."""
    exact = ca.hessian(cost, z)[0]
    if not ca.depends_on(exact, z):
        return exact
    left, right, other = [], [], ca.SX(0)
    terms = [(cost, ca.SX(1))]
    while terms:
        term, weight = terms.pop()
        op, parts = term.op(), operands(term)
        varying = [ca.depends_on(part, z) for part in parts]
        if not any(varying):
            continue
        if op in (ca.OP_ADD, ca.OP_SUB):
            terms += [(parts[0], weight), (parts[1], weight if op == ca.OP_ADD else -weight)]
        elif op in (ca.OP_NEG, ca.OP_TWICE):
            terms.append((parts[0], -weight if op == ca.OP_NEG else 2 * weight))
        elif op == ca.OP_MUL and not all(varying):
            terms.append((parts[varying.index(True)], weight * parts[varying.index(False)]))
        elif op == ca.OP_DIV and not varying[1]:
            terms.append((parts[0], weight / parts[1]))
        elif op in (ca.OP_SQ, ca.OP_MUL):
            left.append(weight * parts[0])
            right.append(parts[-1])
        else:
            other += weight * term
    products = ca.mtimes(ca.jacobian(stack(left), z).T, ca.jacobian(stack(right), z))
    return products + products.T + ca.hessian(other, z)[0]


def convex_quadratic_hessian(value: ca.SX, z: ca.SX) -> ca.SX | None:
    """The Hessian of `value` if it is constant, not zero and positive semidefinite."""
    hessian = ca.hessian(value, z)[0]
    if hessian.nnz() == 0 or not hessian.is_constant():
        return None
    eigenvalues = np.linalg.eigvalsh(np.array(ca.evalf(hessian)))
    return hessian if eigenvalues[0] >= -1e-12 * eigenvalues[-1] else None
