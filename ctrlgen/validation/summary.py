"""A validation's tables for the terminal."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ctrlgen.harness.terminal import printable
from ctrlgen.validation.figures import caveat, conclusion, figures
from ctrlgen.validation.result import Outcome, Validation

_MARKS = {
    Outcome.PASSED: Text("Pass", "green"),
    Outcome.FAILED: Text("FAIL", "bold red"),
    Outcome.NOT_CHECKED: Text("Not checked", "yellow"),
}


def summary(validation: Validation) -> Group:
    build = f" on {validation.target} in {validation.precision}, compiled by {validation.compiler}"
    heading = Text.assemble((printable(validation.name), "bold"), build)
    checks = Table.grid(padding=(0, 2), pad_edge=True)
    checks.add_column(no_wrap=True)
    checks.add_column(no_wrap=True)
    checks.add_column(overflow="fold")
    for check in validation.checks:
        checks.add_row(check.name, _MARKS[check.outcome], Text("\n".join(map(printable, check.findings))))

    used = Table.grid(padding=(0, 2), pad_edge=True)
    used.add_column()
    used.add_column(justify="right", no_wrap=True)
    for figure in figures(validation):
        budget = Text(f"budget {figure.limit:,}" if figure.limit else "", "red" if (figure.share or 0) > 1 else "")
        used.add_row(figure.label, figure.value, figure.unit, budget)
    verdict = Text(conclusion(validation), "bold green" if validation.ok else "bold red")
    return Group(heading, checks, "", used, Text(caveat(validation), "dim"), "", verdict)
