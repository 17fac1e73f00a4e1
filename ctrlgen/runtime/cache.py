"""Compiled files, kept by a hash of everything that went into them."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import casadi
import platformdirs

from ctrlgen.errors import BuildError


@dataclass(frozen=True)
class Entry:
    files: dict[str, Path]  # by role
    facts: dict[str, Any]  # plain JSON


def cache_directory() -> Path:
    return Path(os.environ.get("CTRLGEN_CACHE") or platformdirs.user_cache_dir("ctrlgen")).absolute()


def cached(identity: object, make: Callable[[Path], Entry]) -> Entry:
    """The entry for the repr of `identity`. Only if there is no sound copy is `make` called, with an empty folder."""
    key = _hash(repr((identity, _generator_hash())).encode())
    record = cache_directory() / f"{key}.json"
    try:
        return _lookup(record) or _store(record, make)
    except OSError as error:
        raise BuildError(f"Cannot build in {record.parent}: {error}. Name another folder in CTRLGEN_CACHE.") from error


def _lookup(record: Path) -> Entry | None:
    """A file is named after its own hash, which exposes a damaged one."""
    try:
        stored = json.loads(record.read_bytes())
        files = {role: record.with_name(name) for role, name in stored["files"].items()}
        is_sound = all(_hash(path.read_bytes()) == path.stem for path in files.values())
        return Entry(files, dict(stored["facts"])) if is_sound else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _store(record: Path, make: Callable[[Path], Entry]) -> Entry:
    """Build aside and rename, so that another process sees a whole entry or none."""
    record.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=record.parent) as temporary:
        made, draft = make(Path(temporary)), Path(temporary) / "record"
        names = {role: _hash(path.read_bytes()) + path.suffix for role, path in made.files.items()}
        files = {role: path.replace(record.with_name(names[role])) for role, path in made.files.items()}
        draft.write_text(json.dumps({"files": names, "facts": made.facts}))
        draft.replace(record)
    return Entry(files, made.facts)


@functools.cache
def _generator_hash() -> str:
    """Changes with ctrlgen's own code and with CasADi."""
    folders = [Path(str(resources.files(package))) for package in ("ctrlgen", "ctrlgen.templates")]
    paths = sorted(path for folder in folders for pattern in ("*.py", "*.jinja") for path in folder.rglob(pattern))
    return _hash(casadi.__version__.encode() + b"".join(path.read_bytes() for path in paths))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
