"""The packages of the optional `firmware` extra."""

import importlib.util
from pathlib import Path

from ctrlgen.errors import BuildError

INSTALL = 'Run `pip install ".[firmware]"` in the ctrlgen checkout, or `pip install ziglang unicorn pyelftools`.'


def package_folder(module: str) -> Path | None:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin).parent if spec and spec.origin else None


def require(purpose: str, *modules: str) -> None:
    if not all(map(package_folder, modules)):
        raise BuildError(f"{purpose} needs ctrlgen's firmware extra. {INSTALL}")
