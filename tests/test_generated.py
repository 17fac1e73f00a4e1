"""generated/ holds what ctrlgen writes today. After a deliberate change, `make generated` refreshes it."""

import difflib
import os
from pathlib import Path

import casadi
import pytest
from click.testing import CliRunner

from ctrlgen.cli import main

ROOT = Path(__file__).parents[1]
CASADI_VERSION = ROOT / "generated" / "casadi-version"


@pytest.mark.parametrize("name", ["motor_pid", "pendulum"])
def test_the_checked_in_output_is_current(name, tmp_path):
    checked_in, refresh = ROOT / "generated" / name, bool(os.environ.get("CTRLGEN_REFRESH"))
    if refresh:
        CASADI_VERSION.write_text(f"{casadi.__version__}\n")
    elif (version := CASADI_VERSION.read_text().strip()) != casadi.__version__:
        pytest.skip(f"generated/ was made with CasADi {version}, and others order their formulas differently")
    for folder in [checked_in, tmp_path] if refresh else [tmp_path]:
        arguments = ["generate", str(ROOT / "problems" / f"{name}.py"), "-o", str(folder), "--target", "generic"]
        assert CliRunner().invoke(main, arguments).exit_code == 0
    assert sorted(path.name for path in checked_in.iterdir()) == sorted(path.name for path in tmp_path.iterdir())
    for path in tmp_path.iterdir():
        old, new = ((folder / path.name).read_text().splitlines() for folder in (checked_in, tmp_path))
        difference = list(difflib.unified_diff(old, new, f"generated/{name}/{path.name}", "now", lineterm=""))
        if difference:
            pytest.fail("\n".join(["If this change is meant, run `make generated`.", *difference[:60]]))
