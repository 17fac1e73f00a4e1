"""Writing generated files without harming the user's."""

import re
import tempfile
from pathlib import Path

from ctrlgen.errors import BuildError
from ctrlgen.render.library import SIGNATURE

# The signature opens a C comment, a '#' comment or the first value of a JSON object.
_OURS = re.compile(rf'(/\* |# |\{{\s*"\w+": "){SIGNATURE}'.encode())


def write_files(files: dict[str, str], directory: Path) -> list[Path]:
    """Every file is written in full before any old one is replaced. Unchanged files keep their times."""
    contents = {directory / name: text.encode() for name, text in files.items()}
    try:
        old = {path: path.read_bytes() for path in contents if path.exists()}
        for path, text in old.items():
            if not _OURS.match(text):
                raise BuildError(f"{path} exists and was not written by ctrlgen. Move it, or choose another folder.")
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".ctrlgen-") as staging:
            changed = [path for path, text in contents.items() if old.get(path) != text]
            for index, path in enumerate(changed):
                Path(staging, str(index)).write_bytes(contents[path])
                path.parent.mkdir(parents=True, exist_ok=True)
            for index, path in enumerate(changed):
                Path(staging, str(index)).replace(path)
    except OSError as error:
        raise BuildError(f"Cannot write to {directory}: {error.strerror}. Choose another folder.") from error
    return list(contents)
