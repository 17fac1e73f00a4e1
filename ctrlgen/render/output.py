"""Writing generated files without harming the user's."""

import tempfile
from pathlib import Path

from ctrlgen.errors import BuildError
from ctrlgen.render.library import SIGNATURE


def write_files(files: dict[str, str], directory: Path) -> list[Path]:
    """Every file is written in full before any old one is replaced. Unchanged files keep their times."""
    contents = {directory / name: text.encode() for name, text in files.items()}
    try:
        old = {path: path.read_bytes() for path in contents if path.exists()}
        for path, text in old.items():
            if not text.startswith(f"/* {SIGNATURE}".encode()):
                raise BuildError(f"{path} exists and was not written by ctrlgen. Move it, or choose another folder.")
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".ctrlgen-") as staging:
            changed = [path for path, text in contents.items() if old.get(path) != text]
            for path in changed:
                Path(staging, path.name).write_bytes(contents[path])
            for path in changed:
                Path(staging, path.name).replace(path)
    except OSError as error:
        raise BuildError(f"Cannot write to {directory}: {error.strerror}. Choose another folder.") from error
    return list(contents)
