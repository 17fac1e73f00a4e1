"""Compiled libraries, kept by a hash of everything that went into them."""

import ctypes
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import casadi
import platformdirs

from ctrlgen.errors import BuildError
from ctrlgen.runtime.compiler import Compiler

Sources = Callable[[], tuple[dict[str, str], list[str]]]  # binding.c with what it includes, and warnings


def cache_directory() -> Path:
    return Path(os.environ.get("CTRLGEN_CACHE") or platformdirs.user_cache_dir("ctrlgen")).absolute()


def cached_library(identity: str, sources: Sources, compiler: Compiler) -> tuple[ctypes.CDLL, list[str]]:
    """Load the library for `identity`, calling `sources` and the compiler only if there is no sound copy."""
    key = _hash(repr((identity, compiler, _generator_hash())).encode())
    record = cache_directory() / f"{key}.json"
    try:
        library, notes = _lookup(record) or _compile(record, sources, compiler)
        return ctypes.CDLL(str(library)), notes
    except OSError as error:
        raise BuildError(f"Cannot build in {record.parent}: {error}. Name another folder in CTRLGEN_CACHE.") from error


def _lookup(record: Path) -> tuple[Path, list[str]] | None:
    """A library is named after its own hash, which exposes a damaged one."""
    try:
        entry = json.loads(record.read_bytes())
        library = record.with_name(f"{entry['library']}.so")
        return (library, list(entry["notes"])) if _hash(library.read_bytes()) == entry["library"] else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _compile(record: Path, sources: Sources, compiler: Compiler) -> tuple[Path, list[str]]:
    """Build aside and rename, so that another process sees a whole entry or none."""
    files, notes = sources()
    record.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=record.parent) as temporary:
        folder = Path(temporary)
        for name, text in files.items():
            (folder / name).write_text(text)
        compiler.link_shared(folder / "binding.c", folder / "library.so")
        digest = _hash((folder / "library.so").read_bytes())
        library = (folder / "library.so").replace(record.with_name(f"{digest}.so"))
        (folder / "record").write_text(json.dumps({"library": digest, "notes": notes}))
        (folder / "record").replace(record)
    return library, notes


@functools.cache
def _generator_hash() -> str:
    """Changes with ctrlgen's own code and with CasADi."""
    folders = [Path(str(resources.files(package))) for package in ("ctrlgen", "ctrlgen.templates")]
    paths = sorted(path for folder in folders for pattern in ("*.py", "*.jinja") for path in folder.rglob(pattern))
    return _hash(casadi.__version__.encode() + b"".join(path.read_bytes() for path in paths))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
