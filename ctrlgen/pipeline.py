"""The stages joined: specification, method, `Program`, C files, compiled library."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import casadi as ca
import numpy as np

from ctrlgen.errors import SpecError, SpecWarning
from ctrlgen.methods.controller import Controller
from ctrlgen.methods.estimator import Estimator
from ctrlgen.program.program import PRECISIONS, Machine, Precision
from ctrlgen.render.library import Origin, render_library
from ctrlgen.render.names import library_prefix
from ctrlgen.render.output import write_files
from ctrlgen.runtime.binary import compile_binary
from ctrlgen.runtime.binding import Built
from ctrlgen.runtime.compiler import compiler_for
from ctrlgen.symbolic import constants_in
from ctrlgen.targets import target_named


def render_c(
    controller: Controller | Estimator,
    name: str = "controller",
    precision: str | None = None,
    target: str = "host",
    source: str = "a Python specification",
) -> dict[str, str]:
    """The text of NAME.h and NAME.c, by file name. Precision defaults to float64 on the host and float32 elsewhere."""
    controller = as_controller(controller)
    machine = _machine(controller, precision, target)
    _check_constants(controller, machine.precision)
    return render_library(controller.program(machine), Origin(library_prefix(name), source, controller.digest()))


def generate(
    controller: Controller | Estimator,
    directory: str | os.PathLike[str],
    name: str = "controller",
    precision: str | None = None,
    target: str = "host",
    source: str = "a Python specification",
) -> list[Path]:
    """Write NAME.h and NAME.c into `directory`, replacing only files that ctrlgen wrote."""
    controller = as_controller(controller)
    files = render_c(controller, name, precision, target, source)
    _warn(controller.probe())
    return write_files(files, Path(directory))


def build(
    controller: Controller | Estimator,
    precision: str | None = None,
    target: str = "host",
    cc: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
) -> Built:
    """Generate, compile and load `controller`, into the emulator if `target` is a microcontroller.

    `cc` is the command line of a GCC or Clang, and `flags` follow the default flags. The result is cached by content.
    """
    controller = as_controller(controller)
    machine, name = _machine(controller, precision, target), "controller"

    def sources() -> tuple[dict[str, str], list[str]]:
        return render_c(controller, name, machine.precision, target), controller.probe()

    compiler = compiler_for(target_named(target), cc, flags)
    binary = compile_binary(f"{controller.digest()} {machine}", sources, name, compiler)
    _warn(binary.notes)
    return Built(controller, binary, machine.precision)


def as_controller(given: Controller | Estimator) -> Controller:
    return given.alone() if isinstance(given, Estimator) else given


def _machine(controller: Any, precision: str | None, target: str) -> Machine:
    if not isinstance(controller, Controller):
        raise SpecError(f"Expected a controller such as cg.MPC or cg.Feedback, not {type(controller).__name__}.")
    chosen = target_named(target)
    if precision is None:
        precision = chosen.default_precision
    if precision not in PRECISIONS:
        raise SpecError(f"Unknown precision {precision!r}. Choose one of: {', '.join(PRECISIONS)}.")
    return Machine(cast(Precision, precision), chosen.lanes)


def _check_constants(controller: Controller, precision: Precision) -> None:
    limits = np.finfo(precision)
    for field, formula in controller.all_formulas().items():
        for value in constants_in(ca.vec(formula)):
            if 0 < abs(value) < float(limits.tiny) or float(limits.max) < abs(value) < np.inf:
                raise SpecError(
                    f"{field} holds the constant {value:g}, outside the range of {precision}, {limits.tiny:.1e} to "
                    f"{limits.max:.1e}. Rescale it, or use float64."
                )


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, SpecWarning, stacklevel=3)
