"""Fit the polynomials of the elementary functions, and rewrite ctrlgen/render/coefficients.py.

Each fit is near-minimax (Lawson's reweighted least squares on Chebyshev nodes, in 80 digits), and has the fewest terms
that keep its share of the function's relative error below half a rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).resolve().parents[1] / "ctrlgen" / "render" / "coefficients.py"
NODES = 96
REWEIGHTINGS = 8


@dataclass(frozen=True)
class Target:
    """A function written as offset + factor * P(variable), for an argument between `lower` and `upper`.

    `terms` maps the argument to (variable, function, offset, factor).
    """

    formula: str
    lower: float
    upper: float
    terms: Callable[[mp.mpf], tuple[mp.mpf, ...]]


def erfinv_at(w: mp.mpf) -> tuple[mp.mpf, mp.mpf]:
    """Return erfinv(x) and x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x), x


def erfinv_centre(w: mp.mpf) -> tuple[mp.mpf, ...]:
    value, x = erfinv_at(w)
    return w - 3, value, 0, x


def erfinv_tail(u: mp.mpf) -> tuple[mp.mpf, ...]:
    value, x = erfinv_at(u**-2)
    return u - 0.3125, value, 0, x / u


def targets(single: bool) -> dict[str, Target]:
    # Rounding lets a reduced argument pass pi/4, log(2)/2 or 3 - 2 sqrt(2) by a little, so the intervals are wider.
    return {
        "sin": Target("sin r = r + r^3 P(r^2)", 0, 0.8, lambda r: (r**2, mp.sin(r), r, r**3)),
        "cos": Target("cos r = 1 + r^2 P(r^2)", 0, 0.8, lambda r: (r**2, mp.cos(r), 1, r**2)),
        "atan": Target("atan t = t + t^3 P(t^2)", 0, 1, lambda t: (t**2, mp.atan(t), t, t**3)),
        "expm1": Target("expm1 r = r + r^2 P(r)", -0.347, 0.347, lambda r: (r, mp.expm1(r), r, r**2)),
        "log": Target("2 atanh s = 2 s + s^3 P(s^2)", 0, 0.172, lambda s: (s**2, 2 * mp.atanh(s), 2 * s, s**3)),
        "pow": Target(
            "2 atanh s = 2 s + 2/3 s^3 + s^5 P(s^2), to 10 more bits",
            0,
            0.172,
            lambda s: (s**2, s / 512, s / 512 + 2 * s + 2 * s**3 / 3 - 2 * mp.atanh(s), s**5),
        ),
        "erf_centre": Target("erf x = x + x P(x^2)", 0, 1, lambda x: (x**2, mp.erf(x), x, x)),
        "erf_tail": Target(
            "erf x = 1 - exp(-x^2) P(1 / (1 + x) - 3/8)",
            1,
            4 if single else 6,
            lambda x: (1 / (1 + x) - 0.375, mp.erf(x), 1, -mp.exp(-(x**2))),
        ),
        "erfinv_centre": Target("erfinv x = x P(w - 3), w = -log(1 - x^2)", 0, 6, erfinv_centre),
        "erfinv_tail": Target("erfinv x = x P(u - 5/16) / u, u = w^-1/2", 0.25 if single else 0.166, 0.41, erfinv_tail),
    }


def fit(target: Target, tolerance: float) -> list[mp.mpf]:
    """Return the coefficients of P, highest power first."""
    shares = [(1 - mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    samples = [target.terms(target.lower + (target.upper - target.lower) * share) for share in shares]
    wanted = np.array([(value - offset) / value for _, value, offset, _ in samples])
    for count in range(2, 40):
        basis = np.array([[factor / value * x**k for k in range(count)] for x, value, _, factor in samples])
        weights = np.full(NODES, mp.mpf(1))
        for _ in range(REWEIGHTINGS):
            weighted = basis.T * weights
            solution = list(mp.lu_solve(mp.matrix((weighted @ basis).tolist()), list(weighted @ wanted)))
            errors = abs(basis @ np.array(solution) - wanted)
            if errors.max() > 4 * tolerance:
                break
            weights = weights * errors / errors.max()
        if errors.max() < tolerance:
            return solution[::-1]
    raise ArithmeticError(f"no polynomial fits {target.formula}")


def main() -> None:
    mp.mp.dps = 80
    lines = [
        '"""Polynomial coefficients, highest power first. Written by tools/fit_polynomials.py: do not edit."""',
        "",
        "POLYNOMIALS: dict[str, dict[str, tuple[float, ...]]] = {",
    ]
    for precision, kind in (("float32", np.float32), ("float64", np.float64)):
        lines.append(f'    "{precision}": {{')
        for name, target in targets(kind is np.float32).items():
            coefficients = fit(target, float(np.finfo(kind).eps) / 4)
            lines += [f"        # {target.formula}", f'        "{name}": (']
            lines += [f"            {float(str(kind(float(c))))!r},".replace("e+", "e") for c in coefficients]
            lines.append("        ),")
        lines.append("    },")
    OUTPUT.write_text("\n".join([*lines, "}", ""]))


if __name__ == "__main__":
    main()
