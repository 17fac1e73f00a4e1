"""The text of every file of a package."""

import warnings
from pathlib import PurePosixPath
from typing import Any, cast

from ctrlgen.errors import SpecError, SpecWarning
from ctrlgen.methods.controller import Controller
from ctrlgen.packaging.editable import UNSEALED
from ctrlgen.packaging.golden import reads_applied, record
from ctrlgen.packaging.layouts import BARE, LAYOUTS, Layout
from ctrlgen.packaging.self_test import render_self_test
from ctrlgen.pipeline import build, render_c
from ctrlgen.program.program import Precision
from ctrlgen.render.environment import TEMPLATES
from ctrlgen.render.library import SIGNATURE
from ctrlgen.render.names import comment, distinct_identifiers
from ctrlgen.specification.scenario import Scenario
from ctrlgen.targets import Target, target_named
from ctrlgen.version import VERSION

FLAGS = ("-O2", "-ffp-contract=fast")  # -Os is slow on loops, and an ISO -std turns fused multiply-add off


def render_package(
    controller: Controller,
    package: str | None,
    name: str,
    precision: str | None,
    target: str | None,
    source: str,
    scenario: Scenario | None,
    self_test: bool,
) -> tuple[dict[str, str], dict[str, str]]:
    """The generated files and the editable ones, each by its path in the package."""
    layout, processor = _choose(package, target)
    if self_test and scenario is None:
        raise SpecError("A self-test is recorded from a scenario. Add scenario = cg.Scenario(...).")
    files = render_c(controller, name, precision, processor.name, source)
    name, interface = PurePosixPath(next(iter(files))).stem, controller.interface()
    precision = cast(Precision, precision or processor.default_precision)
    banner = {
        "name": name,
        "signature": SIGNATURE,
        "version": VERSION,
        "source": comment(source),
        "digest": controller.digest()[:16],
        "precision": precision,
    }
    if self_test and scenario is not None:
        built = build(controller, precision, "generic" if processor.is_emulated else processor.name)
        files |= render_self_test(record(built, scenario), interface, precision, banner)
    else:  # `build` gives these warnings too
        for note in controller.probe():
            warnings.warn(note, SpecWarning, stacklevel=3)

    generated = {
        str(PurePosixPath(layout.headers if file.endswith(".h") else layout.sources, file)): text
        for file, text in files.items()
    }
    if layout.wrapped_in:
        wrapped = f"{layout.wrapped_in}/{name}.c"
        generated[wrapped] = files[f"{name}.c"]
        generated[f"{layout.sources}/{name}.c"] = _render("wrapper.c", banner | {"wrapped": wrapped})

    # Nothing here changes with the specification's numbers, so retuning leaves these files as they are.
    context = {
        "name": name,
        "notice": UNSEALED,
        "for_host": processor.name == "host",
        "flags": FLAGS,
        "sources": [f"{layout.sources}/{file}" for file in files if file.endswith(".c")],
        "self_test": self_test,
        "plans": interface.horizon is not None,
        "estimates": bool(interface.estimates),
        "drives_plant": controller.drives_plant,
        "applied": [comment(name) for name in interface.applied] if reads_applied(controller) else [],
        "periodic": interface.period is not None,
        "measurements": distinct_identifiers(signal.name for signal in interface.measurements),
        "inputs": distinct_identifiers(signal.name for signal in interface.inputs),
    }
    return generated, {path.format(name=name): _render(template, context) for path, template in layout.editable.items()}


def _choose(package: str | None, target: str | None) -> tuple[Layout, Target]:
    if package is not None and package not in LAYOUTS:
        raise SpecError(f"Unknown package {package!r}. Choose one of: {', '.join(LAYOUTS)}.")
    layout = BARE if package is None else LAYOUTS[package]
    if layout.for_boards and target == "host":
        raise SpecError(
            f"The {package} package is for boards, but the target 'host' pads memory for vector instructions. "
            "Name the board's processor, or leave the target out for portable C."
        )
    default = "generic" if layout.for_boards else "host"
    return layout, target_named(default if target is None else target)


def _render(template: str, context: dict[str, Any]) -> str:
    return TEMPLATES.get_template(f"packages/{template}.jinja").render(context)
