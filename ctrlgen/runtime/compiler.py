"""Choosing a C compiler, and its flags, for a target."""

import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ctrlgen.errors import BuildError, SpecError
from ctrlgen.runtime.extra import INSTALL, package_folder, require
from ctrlgen.targets import TARGETS, Target

_COMMON = ("-std=c99", "-O2", "-ffp-contract=fast", "-ffunction-sections", "-fdata-sections", "-fno-stack-protector")
_HOST_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_NATIVE = ("-mcpu=native" if _HOST_IS_ARM else "-march=native", "-fno-tree-vectorize", "-fPIC")
_BARE_METAL = ("-fomit-frame-pointer", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables")
_ARCHITECTURE_MACROS = {"arm": "__arm__", "riscv": "__riscv"}
_SYSTEM_MACROS = {"__unix__", "__APPLE__", "_WIN32"}
_GCC_NAMES = {"arm": "arm-none-eabi-gcc", "riscv": "riscv64-unknown-elf-gcc", None: "gcc"}


@dataclass(frozen=True)
class Compiler:
    target: Target
    family: str  # "gcc", "clang" or "zig"
    program: tuple[str, ...]  # with the user's own arguments
    flags: tuple[str, ...]
    identity: str = field(repr=False)  # its predefined macros: its version and the processor's features

    @property
    def description(self) -> str:
        """Such as "GCC 12.2.1"."""
        macros = _parse_macros(self.identity)
        if self.family == "gcc":
            return "GCC " + ".".join(macros[f"__GNUC{part}__"] for part in ("", "_MINOR", "_PATCHLEVEL"))
        clang = "Clang " + ".".join(macros[f"__clang_{part}__"] for part in ("major", "minor", "patchlevel"))
        return f"zig ({clang})" if self.family == "zig" else clang

    def run(self, *arguments: str, folder: Path | None = None) -> str:
        return _run([*self.program, *self.flags, *arguments], folder)

    def macros_of(self, source: Path) -> dict[str, str]:
        return _parse_macros(self.run("-dM", "-E", str(source)))


def compiler_for(target: Target, cc: str | os.PathLike[str] | None = None, flags: Sequence[str] = ()) -> Compiler:
    """`cc` is the command line of a GCC or Clang, or "zig". `flags` come after the defaults.

    An emulated target defaults to zig. The others take the environment's CC, `cc` or zig, and add CTRLGEN_CFLAGS.
    """
    if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
        raise SpecError(f"flags must be a sequence of strings, such as ('-Os',), not {flags!r}.")
    command = os.fspath(cc or "").strip()
    if not target.is_emulated:
        flags = (*_split(os.environ.get("CTRLGEN_CFLAGS", "")), *flags)
        command = command or os.environ.get("CC", "").strip() or _default_for_host()
    return _compiler(target, _program(command or "zig"), command in ("", "zig"), tuple(flags))


def plain_host_compiler() -> Compiler:
    """For ctrlgen's own C. It ignores CC and CTRLGEN_CFLAGS, which a firmware project may have set for its board."""
    command = _default_for_host()
    return _compiler(TARGETS["host"], _program(command), command == "zig", ())


def _default_for_host() -> str:
    if shutil.which("cc"):
        return "cc"
    if package_folder("ziglang"):
        return "zig"
    raise BuildError(f"The C compiler 'cc' was not found. Install GCC or Clang, or use zig. {INSTALL}")


def _program(command: str) -> tuple[str, ...]:
    if command == "zig":
        require("Compiling with zig", "ziglang")
        return (f"{package_folder('ziglang')}{os.sep}zig", "cc")
    name, *arguments = [command] if shutil.which(command) else _split(command)
    if not (path := shutil.which(name)):
        raise BuildError(f"The C compiler '{name}' was not found. Install GCC or Clang, or name yours in --cc or CC.")
    return (str(Path(path).absolute()), *arguments)


@functools.cache
def _compiler(target: Target, program: tuple[str, ...], is_zig: bool, extra_flags: tuple[str, ...]) -> Compiler:
    family = "zig" if is_zig else _family(program, target)
    selection = target.zig_flags if is_zig else target.gcc_flags
    if family == "clang" and target.is_emulated:
        selection = (f"--target={target.clang_triple}", "-ffreestanding", *selection)
    flags = (
        *selection,
        *_COMMON,
        *(_BARE_METAL if target.is_emulated else _NATIVE),
        *(["-g0"] if is_zig else []),  # zig writes debug information unless told not to
        *extra_flags,
    )
    return Compiler(target, family, program, flags, _predefined([*program, *flags]))


def _family(program: tuple[str, ...], target: Target) -> str:
    """One Clang compiles for every processor, but one GCC for a single architecture."""
    macros, name = _parse_macros(_predefined(program)), Path(program[0]).name
    if "__clang__" in macros:
        return "clang"
    if "__GNUC__" not in macros:
        raise BuildError(f"'{name}' is neither GCC nor Clang. For other compilers, generate for the target 'generic'.")
    needed = {_ARCHITECTURE_MACROS[target.architecture]} if target.architecture else _SYSTEM_MACROS
    if needed.isdisjoint(macros):
        raise BuildError(
            f"'{name}' cannot compile for the target '{target.name}'. "
            f"Name {_GCC_NAMES[target.architecture]} or clang in --cc, or name none."
        )
    return "gcc"


def _predefined(command: Sequence[str]) -> str:
    return _run([*command, "-dM", "-E", "-x", "c", os.devnull])


def _parse_macros(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise BuildError(f"Cannot read the command line {command!r}: {error}.") from error


def _run(command: list[str], folder: Path | None = None) -> str:
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise BuildError(f"The C compiler '{name}' cannot run: {error.strerror}. Name another in --cc.") from error
    if result.returncode != 0:
        complaint = "\n".join(result.stderr.splitlines()[:12])
        raise BuildError(f"The C compiler '{name}' failed. Check --cc, CC, CTRLGEN_CFLAGS and any flags.\n{complaint}")
    return result.stdout
