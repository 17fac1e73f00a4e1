"""Files that the user may edit. Each carries a checksum of itself, and is replaced only while that still holds."""

import hashlib
import re
import warnings
from pathlib import Path

from ctrlgen.errors import SpecWarning
from ctrlgen.render.library import SIGNATURE
from ctrlgen.render.output import write_files

UNSEALED = f"{SIGNATURE} (checksum 00000000). Once edited, this file is never replaced."
_SEAL = re.compile(rf"(?<={SIGNATURE} \(checksum )[0-9a-f]{{8}}")


def write_package(generated: dict[str, str], editable: dict[str, str], directory: Path) -> list[Path]:
    """`editable` files start with `UNSEALED`. An edited one is kept, with a warning if ctrlgen's own has changed."""
    files = generated | {name: _SEAL.sub(_checksum(text), text, count=1) for name, text in editable.items()}
    outdated = []
    for name, text in editable.items():
        if seal := _broken_seal(directory / name):
            del files[name]
            if seal != _checksum(text):
                outdated.append(directory / name)
    written = write_files(files, directory)
    for path in outdated:
        message = f"{path} is out of date, but was kept because it has been edited. Move it to get a new one."
        warnings.warn(message, SpecWarning, stacklevel=3)
    return written


def _checksum(text: str) -> str:
    return hashlib.sha256(_SEAL.sub("", text, count=1).encode()).hexdigest()[:8]


def _broken_seal(path: Path) -> str | None:
    """The checksum that the file was written with, if it has been edited since. Line endings do not count."""
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError:  # absent, or else for `write_files` to report
        return None
    seal = _SEAL.search(text)
    return seal[0] if seal and seal[0] != _checksum(text) else None
