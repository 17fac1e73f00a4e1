"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import json
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from ctrlgen.errors import BuildError, CtrlgenError, SpecError
from ctrlgen.version import VERSION

CHECK_FAILED, ERROR, INTERRUPTED = 1, 2, 130  # exit statuses

_PATH = click.Path(path_type=Path, readable=False)
_specification_argument = click.argument("spec", type=_PATH)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
_PRECISIONS = click.Choice(["float32", "float64"])


class _Commands(click.Group):
    """Shows each warning and error as one plain message."""

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (CtrlgenError, click.UsageError) as error:
            message = error.format_message() if isinstance(error, click.UsageError) else str(error)
            if as_json:
                _print_json({"ok": False, "error": message})
            if isinstance(error, click.UsageError):
                raise
            _tell(f"Error: {message}")
            ctx.exit(ERROR)
        except KeyboardInterrupt:
            _tell("Interrupted.")
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="ctrlgen", message="%(prog)s %(version)s")
def main() -> None:
    """Compile a controller, specified in a Python file, into dependency-free C, and check that C.

    The exit status is 0 on success, 1 if a check fails and 2 on an error.
    """


@main.command()
@click.argument("name", type=_PATH)
@click.option("--method", type=click.Choice(["mpc", "feedback"]), default="mpc", show_default=True)
def new(name: Path, method: str) -> None:
    """Write NAME.py, a small specification to start from."""
    from ctrlgen.render.environment import TEMPLATES

    if name.name in ("", ".."):
        raise BuildError(f"'{name}' is no file name. Give one, as in 'ctrlgen new pendulum'.")
    path = name if name.suffix == ".py" else name.with_name(f"{name.name}.py")
    text = TEMPLATES.get_template(f"new/{method}.py.jinja").render()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BuildError(f"Cannot create {path}: {error.strerror}. Choose another name.") from error
    shown = click.format_filename(path)
    click.echo(f"Wrote {shown}. Try: ctrlgen simulate {shlex.quote(shown)}")


@main.command()
@_specification_argument
@click.option("-o", "--output", type=_PATH, required=True, metavar="DIR", help="The folder for NAME.h and NAME.c.")
@click.option("--name", metavar="NAME", help="Of the files, and the prefix in C.  [default: the stem of SPEC]")
@click.option(
    "--target",
    default="host",
    show_default=True,
    metavar="host|generic",
    help="Code with SIMD lanes, or scalar code for any processor.",
)
@click.option("--precision", type=_PRECISIONS, help="[default: float64 on the host, else float32]")
@_json_option
def generate(spec: Path, output: Path, name: str | None, target: str, precision: str | None, as_json: bool) -> None:
    """Write the controller of SPEC as two C files."""
    from ctrlgen import pipeline
    from ctrlgen.harness.simulation import check_scenario
    from ctrlgen.harness.terminal import showing_progress
    from ctrlgen.specification.loading import load_specification

    if target not in pipeline.TARGET_LANES:
        raise SpecError(f"Unknown target {target!r}. Choose one of: {', '.join(pipeline.TARGET_LANES)}.")
    specification = load_specification(spec)
    controller = specification.controller
    with showing_progress() as progress:
        progress("Generating")
        if specification.scenario is not None:
            with specification.blaming("scenario"):
                check_scenario(controller, specification.scenario)
        with specification.blaming("controller"):
            paths = pipeline.generate(controller, output, name or specification.name, precision, target, spec.name)
    if as_json:
        _print_json({"ok": True, "name": paths[0].stem, "target": target, "files": list(map(str, paths))})
    else:
        click.echo(f"Wrote {' and '.join(map(click.format_filename, paths))}")


@main.command()
@_specification_argument
@click.option("--precision", type=_PRECISIONS, default="float64", show_default=True)
@click.option("--seed", type=int, help="Replace the scenario's seed.")
@click.option("--steps", type=int, help="Replace the scenario's number of steps.")
@click.option("--plot", type=_PATH, metavar="FILE", help="Plot the run as .png, .svg or .pdf.")
@click.option("--csv", type=_PATH, metavar="FILE", help="Write every step as a row of CSV.")
@_json_option
def simulate(
    spec: Path, precision: str, seed: int | None, steps: int | None, plot: Path | None, csv: Path | None, as_json: bool
) -> None:
    """Run the scenario of SPEC against the compiled C."""
    from rich.console import Console

    from ctrlgen import pipeline
    from ctrlgen.harness import simulation
    from ctrlgen.harness.outputs import planned_outputs, write_outputs
    from ctrlgen.harness.report import report
    from ctrlgen.harness.summary import summary
    from ctrlgen.harness.terminal import showing_progress
    from ctrlgen.specification.loading import load_specification

    outputs = planned_outputs(plot, csv, title=spec.stem)
    specification = load_specification(spec)
    if specification.scenario is None:
        raise SpecError(f"{spec}: No 'scenario' is defined. Add scenario = cg.Scenario(initial_state, steps).")
    changes = {option: value for option, value in {"seed": seed, "steps": steps}.items() if value is not None}
    scenario = specification.scenario.replace(**changes)
    with specification.blaming("scenario"):
        simulation.check_scenario(specification.controller, scenario)

    with showing_progress() as progress:
        progress("Generating and compiling")
        with specification.blaming("controller"):
            built = pipeline.build(specification.controller, precision)
        run = simulation.simulate(built, scenario, progress=progress)
        progress("Writing files")
        write_outputs(outputs, run)
    if as_json:
        _print_json(report(run, specification.name) | {"files": [str(output.path) for output in outputs]})
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 120
        with console.capture() as captured:
            console.print(summary(run, specification.name))
        lines = [line.rstrip() for line in captured.get().splitlines()]
        lines += [f"Wrote {click.format_filename(output.path)}" for output in outputs]
        click.echo("\n".join(lines).encode(console.encoding, "backslashreplace"))
    if not run.ok:
        click.get_current_context().exit(CHECK_FAILED)


def _print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _tell(f"Warning: {' '.join(str(message).split())}")


def _tell(message: str) -> None:
    from ctrlgen.harness.terminal import printable

    print("\n".join(map(printable, message.splitlines())), file=sys.stderr)
