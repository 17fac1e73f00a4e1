"""A controller's two C files as a library of a build system, with an example and an optional self-test."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlgen.methods.controller import Controller
    from ctrlgen.specification.scenario import Scenario

PACKAGES = ("cmake", "arduino", "platformio", "zephyr", "esp-idf")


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
    """
    raise NotImplementedError
