"""A wheel holds all that ctrlgen needs, away from the checkout."""

import json
import os
import shutil
import site
import sys
import zipfile
from pathlib import Path

from specimens import run

ROOT = Path(__file__).parents[1]


def test_the_wheel_works_outside_the_checkout(tmp_path, monkeypatch):
    source, installed, work = (tmp_path / name for name in ("source", "site packages", "my project"))
    for folder in ("ctrlgen", "templates"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {
        path.relative_to(source).as_posix().replace("templates/", "ctrlgen/templates/", 1)
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source, folder=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        wheel.extractall(installed)

    # -S skips the hooks of an editable install, through which the checkout could fill a gap.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(installed), *site.getsitepackages()]))
    work.mkdir()
    ctrlgen = [sys.executable, "-S", "-m", "ctrlgen"]
    run(*ctrlgen, "new", "plant", folder=work)
    run(*ctrlgen, "generate", "plant.py", "-o", ".", folder=work)
    assert {path.name for path in work.iterdir()} >= {"plant.c", "plant.h"}
    assert json.loads(run(*ctrlgen, "simulate", "plant.py", "--json", folder=work))["ok"]
