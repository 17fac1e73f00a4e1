"""A controller's two C files as a library of a build system, with an example and an optional self-test."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ctrlgen.packaging.layouts import LAYOUTS

if TYPE_CHECKING:
    from ctrlgen.methods.controller import Controller
    from ctrlgen.specification.scenario import Scenario

PACKAGES = tuple(LAYOUTS)


def generate_package(
    controller: Controller,
    directory: str | os.PathLike[str],
    package: str | None,
    name: str = "controller",
    precision: str | None = None,
    target: str | None = None,
    source: str = "a Python specification",
    scenario: Scenario | None = None,
    self_test: bool = False,
) -> list[Path]:
    """Write `package` into `directory`; None writes the C files alone. `self_test` needs a `scenario`.

    `target` defaults to "generic" for a board's ecosystem, which refuses "host", and to "host" otherwise.
    A manifest or example that the user has edited is kept, and is not among the paths returned.
    """
    # Imported here, so that the command line can list PACKAGES without loading CasADi.
    from ctrlgen.packaging.editable import write_package
    from ctrlgen.packaging.rendering import render_package

    generated, editable = render_package(controller, package, name, precision, target, source, scenario, self_test)
    return write_package(generated, editable, Path(directory))
