"""The two floating-point formats, and their constants as C text."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ctrlgen.render.coefficients import POLYNOMIALS

_EXACT = {
    "pi/2": Fraction("1.57079632679489661923132169163975144209858469968755"),
    "log(2)": Fraction("0.69314718055994530941723212145817656807550013436026"),
    "2/3": Fraction(2, 3),
}


@dataclass(frozen=True)
class FloatFormat:
    """An IEEE 754 binary format: a sign, an exponent offset by `bias`, and `fraction_bits` of fraction."""

    name: str
    bits: int
    fraction_bits: int
    bias: int

    @property
    def single(self) -> bool:
        return self.bits == 32

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0**self.bias

    def literal(self, value: float) -> str:
        """Return the shortest C literal that reads back as `value` rounded to this format."""
        with np.errstate(over="ignore"):
            rounded = np.float32(value) if self.single else float(value)
        if not math.isfinite(rounded):
            raise ValueError(f"{value} is not a finite {self.name} number")
        # Python's layout of the shortest digits, which unlike NumPy's does not depend on print options or versions.
        return repr(float(np.format_float_scientific(rounded, unique=True))) + ("f" if self.single else "")

    def word(self, value: int) -> str:
        """Return an unsigned C literal of this width. Negative values wrap."""
        return f"0x{value % 2**self.bits:0{self.bits // 4}x}u"

    def pattern(self, value: float) -> int:
        """Return the bits that represent `value`."""
        return int(np.array(value, self.name).view(f"uint{self.bits}"))

    def pieces(self, constant: str, bits: int, count: int) -> list[str]:
        """Split a constant into `count` literals that sum to it. All but the last have at most `bits` bits.

        Their products with short numbers are then exact, with or without fused multiply-add.
        """
        rest, pieces = _EXACT[constant], []
        for _ in range(count - 1):
            unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
            pieces.append(rest // unit * unit)
            rest -= pieces[-1]
        return [self.literal(float(piece)) for piece in (*pieces, rest)]

    def polynomial(self, name: str) -> list[str]:
        """Return the literals of a fitted polynomial, highest power first."""
        return [self.literal(value) for value in POLYNOMIALS[self.name][name]]


FORMATS = {"float32": FloatFormat("float32", 32, 23, 127), "float64": FloatFormat("float64", 64, 52, 1023)}
