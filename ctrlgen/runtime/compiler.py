"""The host's C compiler."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ctrlgen.errors import BuildError

_NATIVE = "-mcpu=native" if platform.machine().lower() in ("arm64", "aarch64") else "-march=native"
FLAGS = ("-std=c99", "-O2", _NATIVE, "-ffp-contract=fast", "-fno-tree-vectorize", "-fPIC")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # with its flags
    identity: str  # its predefined macros, which name its version and the processor's features

    def link_shared(self, source: Path, library: Path) -> None:
        _run([*self.command, "-shared", "-o", str(library), str(source)])


def host_compiler() -> Compiler:
    """The compiler in the environment variable CC, or `cc`. CTRLGEN_CFLAGS adds flags after the defaults."""
    return _compiler(os.environ.get("CC") or "cc", os.environ.get("CTRLGEN_CFLAGS", ""), os.environ.get("PATH"))


@functools.cache
def _compiler(name: str, extra_flags: str, search_path: str | None) -> Compiler:
    program, *arguments = [name] if shutil.which(name, path=search_path) else shlex.split(name)
    if not shutil.which(program, path=search_path):
        raise BuildError(f"The C compiler '{program}' was not found. Install GCC or Clang, or name yours in CC.")
    command = (program, *arguments, *FLAGS, *shlex.split(extra_flags))
    return Compiler(command, _run([*command, "-dM", "-E", "-x", "c", os.devnull]))


def _run(command: list[str]) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise BuildError(f"The C compiler '{command[0]}' cannot run: {error.strerror}. Name another in CC.") from error
    if result.returncode != 0:
        complaint = "\n".join(result.stderr.splitlines()[:12])
        raise BuildError(f"The C compiler '{command[0]}' failed. Check CC and CTRLGEN_CFLAGS.\n{complaint}")
    return result.stdout
