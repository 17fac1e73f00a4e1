"""The README's example runs as written, and every link in the docs leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from ctrlgen.cli import main

ROOT = Path(__file__).parents[1]


def test_the_readmes_commands_work_on_its_specification(tmp_path, monkeypatch):
    pytest.importorskip("unicorn", reason="needs the firmware extra")
    readme = (ROOT / "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("pendulum.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    commands = re.findall(r"^ctrlgen ((?:simulate|validate|generate) .*)$", readme, re.MULTILINE)
    assert len(commands) == 3
    for command in commands:
        result = CliRunner().invoke(main, shlex.split(command, comments=True))
        assert result.exit_code == 0, result.output
    assert {path.name for path in Path("out").iterdir()} == {"pendulum.c", "pendulum.h"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in headings, f"{target}#{anchor}"
