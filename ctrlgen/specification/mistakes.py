"""Saying in one line what an exception in a specification means, and how to fix it."""

import inspect
import re

import ctrlgen
from ctrlgen.errors import CtrlgenError

# The first pattern that an exception's text matches gives the message.
_MEANINGS = {
    r"truth value": (
        "A symbol has no truth value, so 'a <= x <= b', 'and', 'or', 'not', 'if', min() and max() cannot take one. "
        "Write [a <= x, x <= b], ca.logic_and, ca.logic_or, ca.logic_not, ca.if_else, ca.fmin or ca.fmax."
    ),
    r"Dimension mismatch for \((.*?)\), x is (\w+), while y is (\w+)": (
        r"The shapes in \1 do not match: \2 and \3. Give both sides the same shape, or make one a scalar."
    ),
    r"Matrix product with incompatible dimensions. Lhs is (\w+) and rhs is (\w+)": (
        r"The shapes in a matrix product do not match: \1 times \2. Transpose one with .T, or use * entry by entry."
    ),
    r"out of bounds with supplied length of (\d+)": r"An index is out of range for a length of \1. Indices start at 0.",
    r"overloaded function '(?:GenSX_|_)?(\w+)'.*You have: '(.*)'": (
        r"CasADi's \1 cannot take the arguments \2. Check their number and types."
    ),
    r"not iterable by design": "A CasADi vector cannot be looped over or unpacked. Use ca.vertsplit(vector).",
    r"'(SX|DM)' has no len": "A CasADi vector has no len(). Use its .numel().",
    r"operand type\(s\) for \^": "'^' is not a power in Python. Write '**'.",
    r"operand type\(s\) for [&|]: .*'SX'": "'&' and '|' cannot join comparisons. Use ca.logic_and or ca.logic_or.",
    r"'SX' and 'MX'|'MX' and 'SX'": "SX and MX symbols cannot be mixed. Make every symbol with ca.SX.sym.",
    r"to_int not defined": "A symbol cannot become a Python int. Use ca.floor, or ca.if_else to choose between values.",
    r"Implicit conversion of symbolic": "A symbol cannot go into a NumPy array of numbers. Use ca.vertcat.",
    r"unhashable type: 'SX'|SharedObject___hash__": (
        "A vector symbol cannot be the key of a dict. Use the parameter's name, or a list of (symbol, value) pairs."
    ),
}
# Where in its own source CasADi noticed the problem.
_CASADI_PLACE = re.compile(r'.*\.[ch]pp:\d+:\s*(Assertion ".*?" failed:)?', re.DOTALL)


def explain(error: BaseException) -> str:
    if isinstance(error, CtrlgenError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"The file calls sys.exit({error.code!r}). Remove that, or put it under if __name__ == '__main__'."
    if isinstance(error, SyntaxError):
        return f"Syntax error: {error.msg.rstrip('.')}. Correct the file, which must be Python saved as UTF-8."
    text = " ".join(str(error).split())
    for pattern, meaning in _MEANINGS.items():
        if match := re.search(pattern, text):
            return match.expand(meaning)
    if _CASADI_PLACE.match(text):
        return f"CasADi: {_CASADI_PLACE.sub('', text).strip().rstrip('.')}. Check the shapes and symbols on this line."
    return f"{type(error).__name__}: {text.rstrip('.')}.{_advice(error, text)}"


def _advice(error: BaseException, text: str) -> str:
    if isinstance(error, NameError):
        return " Define or import it above this line; a symbol is made with ca.SX.sym."
    if isinstance(error, ModuleNotFoundError):
        return " Install it, or put it beside the specification."
    if isinstance(error, AttributeError) and "module 'ctrlgen'" in text:
        return f" It has: {', '.join(name for name in dir(ctrlgen) if name[0] != '_')}."
    call = re.match(r"(\w+)(\.__init__)?\(\) (got|missing|takes)", text)
    if isinstance(error, TypeError) and call and call[1] in ctrlgen.__all__:
        return f" cg.{call[1]} takes: {', '.join(inspect.signature(getattr(ctrlgen, call[1])).parameters)}."
    return ""
