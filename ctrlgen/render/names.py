"""Making the user's text safe as C identifiers and comments."""

import re
import unicodedata
import warnings
from collections.abc import Iterable

from ctrlgen.errors import SpecWarning

# Keywords of C and C++, and lower-case macros of the standard headers and of compilers.
_KEYWORDS = """
alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t char32_t class
co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if
imaginary inline int linux long mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private
protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert
static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename typeof
typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq
"""
_RESERVED = re.compile(
    "|".join(_KEYWORDS.split())
    + r"|NULL|EOF|NAN|INFINITY|HUGE_VAL\w*|M_(PI|E|LN|LOG|SQRT|\d)\w*|CTRLGEN_\w+|\w+_t"
    + r"|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC|RAND|FLT|DBL)_(MIN|MAX|WIDTH|EPSILON)"
)
# Prefixes whose NAME_t is a type of the headers that generated C includes, and of others that firmware often does.
_OWN_HEADER_TYPES = re.compile(r"size|ptrdiff|wchar|max_align|nullptr|char\d+|u?int(\d+|ptr|max|_(least|fast)\d+)")
_OTHER_HEADER_TYPES = {"pid", "time", "timer", "clock", "mode", "key", "id", "dev", "off", "div", "float", "double"}
# Likewise for NAME.h, which hides a system header of that name once its folder is on the include path.
_OWN_HEADERS = {"stdint", "stddef", "string", "features"}
_OTHER_HEADERS = {"assert", "complex", "ctype", "errno", "limits", "locale", "math", "signal", "stdio", "stdlib"}


def identifier(text: str) -> str:
    """Letters, digits and single underscores, starting with a letter. Greek letters are spelled out."""
    spelled = "".join(_spell(character) for character in unicodedata.normalize("NFKD", text))
    name = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")[:48].rstrip("_")
    return name if name[:1].isalpha() else f"n{name}"


def distinct_identifiers(texts: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """One identifier a text, none reserved, taken or repeated. A text that is already fit keeps its spelling."""
    names, used = list(texts), set(taken)
    for index in sorted(range(len(names)), key=lambda index: identifier(names[index]) != names[index]):
        stem = identifier(names[index])
        name, copies = f"{stem}_" if _RESERVED.fullmatch(stem) else stem, 1
        while name in used:
            copies += 1
            name = f"{stem}_{copies}"
        used.add(name)
        names[index] = name
    return names


def library_prefix(text: str) -> str:
    """NAME, for the files and for every exported identifier."""
    name = identifier(text)
    if _OWN_HEADER_TYPES.fullmatch(name) or name.lower() in _OWN_HEADERS:
        return f"{name}_controller"
    if name in _OTHER_HEADER_TYPES:
        message = f"System headers also define {name}_t. If your firmware includes them, choose another --name."
        warnings.warn(message, SpecWarning, stacklevel=2)
    elif name.lower() in _OTHER_HEADERS:
        message = f"{name}.h is also a system header. If your firmware includes that one, choose another --name."
        warnings.warn(message, SpecWarning, stacklevel=2)
    return name


def comment(text: str) -> str:
    """One line of ASCII that can neither end a C comment nor start another, nor form a trigraph."""
    line = " ".join(text.split()).encode("unicode_escape").decode("ascii")
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line)


def _spell(character: str) -> str:
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if words[:1] == ["GREEK"]:
        return words[-1].capitalize() if "CAPITAL" in words else words[-1].lower()
    return f"u{ord(character):04x}"
