"""The kernels of the shipped C text against CasADi's evaluation of their formulas."""

from dataclasses import replace
from typing import cast

import casadi as ca
import numpy as np

from ctrlgen.harness.loop import Progress
from ctrlgen.harness.tables import evaluate
from ctrlgen.program.program import Kernel, Machine, Precision
from ctrlgen.runtime.binding import Built
from ctrlgen.symbolic import entries, stack
from ctrlgen.targets import Target
from ctrlgen.validation.kernel_probe import Probe
from ctrlgen.validation.recording import Recording
from ctrlgen.validation.result import Check, judged, not_checked
from ctrlgen.validation.rounding import Rounding

NAME = "kernels"
_POINTS = 32  # for each kernel, over all lanes
_JITTER = 0.1  # of a signal's range. Without it, a state that rests at zero would hide every term that it multiplies.


def check_kernels(
    files: dict[str, str], target: Target, native: Built, recording: Recording, progress: Progress
) -> Check:
    """`files` is the target's C, and `native` a build for this computer with the same precision and lanes."""
    progress("Compiling the kernels")
    program = recording.controller.program(Machine(cast(Precision, native.precision), target.lanes))
    kernels = [_without_idle_reads(kernel) for kernel in program.kernels if kernel.writes]
    probe = Probe(files, program, kernels, native)
    rng = np.random.default_rng(0)
    signals = _signals_near(recording, rng)
    faults, compared, blind = [], 0, []
    for number, kernel in enumerate(kernels):
        progress(f"Checking the kernel {kernel.name}")
        given = _points(kernel, signals, rng).reshape(_POINTS // probe.lanes, probe.lanes, len(kernel.reads))
        with np.errstate(all="ignore"):
            points, found = (part.reshape(_POINTS, part.shape[-1]) for part in probe.run(number, given))
            fault, count = _compare(kernel, points, found, native.precision)
        faults += [fault] if fault else []
        blind += [kernel.name] if kernel.reads and not count else []  # the bounds of a free input are infinite
        compared += count
    if blind and not faults:
        return not_checked(NAME, f"CasADi is not finite at any point tried for {', '.join(blind)}. The others match.")
    where = " The target's C text was run on this computer." if target.is_emulated else ""
    return judged(NAME, faults, f"{len(kernels)} kernels match CasADi to rounding, in {compared:,} values.{where}")


def _formula(kernel: Kernel) -> ca.SX:
    return stack([value for _, value in kernel.writes])


def _without_idle_reads(kernel: Kernel) -> Kernel:
    used = {symbol.element_hash() for symbol in ca.symvar(_formula(kernel))}
    return replace(kernel, reads=[(symbol, place) for symbol, place in kernel.reads if symbol.element_hash() in used])


def _signals_near(recording: Recording, rng: np.random.Generator) -> dict[int, np.ndarray]:
    """Values for each state, input and parameter, by its symbol's hash."""
    points = recording.points()
    points = points[np.isfinite(points).all(axis=1)]
    chosen = points[rng.integers(len(points), size=_POINTS)]
    reach = np.ptp(np.quantile(points, [0.02, 0.98], axis=0), axis=0)
    reach = np.where(reach > 1e-6 * np.abs(chosen) + 1e-9, reach, np.where(np.abs(chosen) > 1e-9, np.abs(chosen), 1))
    chosen += _JITTER * reach * rng.standard_normal(chosen.shape)
    return {symbol.element_hash(): column for symbol, column in zip(entries(recording.symbols), chosen.T, strict=True)}


def _points(kernel: Kernel, signals: dict[int, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """A method's own symbols, such as steps and multipliers, are 0.01 to 1 in size, of either sign."""
    shape = _POINTS, len(kernel.reads)
    points = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-2, 0, shape)
    for column, (symbol, _) in enumerate(kernel.reads):
        points[:, column] = signals.get(symbol.element_hash(), points[:, column])
    return points


def _compare(kernel: Kernel, points: np.ndarray, found: np.ndarray, precision: str) -> tuple[str | None, int]:
    """What is wrong, and how many values could be compared."""
    symbols, formula, limits = stack([symbol for symbol, _ in kernel.reads]), _formula(kernel), np.finfo(precision)
    exact = evaluate(formula, symbols, points)
    error = np.nan_to_num(np.abs(found - exact), nan=np.inf, posinf=np.inf)
    least = 16 * float(limits.eps) * np.abs(exact) + np.sqrt(float(limits.tiny))
    allowed = np.where(np.abs(exact) <= float(limits.max), least, np.inf)
    rounding = None
    for draws in (4, 64):  # more draws only at points that are still in doubt
        if (rows := (error > allowed).any(axis=1)).any():
            rounding = rounding or Rounding(symbols, formula, precision)
            allowed[rows] = np.maximum(allowed[rows], rounding.allowance(points[rows], exact[rows], draws))
    wrong, count = error > allowed, int(np.isfinite(allowed).sum())
    if not wrong.any():
        return None, count
    row, column = np.unravel_index(np.argmax(np.where(wrong, error / allowed, 0)), error.shape)
    place = kernel.writes[column][0]
    written = place.buffer.name + "".join(f"[{index}]" for index in place.index)
    return (
        f"Kernel '{kernel.name}' writes {found[row, column]:.9g} to {written}, but CasADi gives "
        f"{exact[row, column]:.9g}. Wrong values: {wrong.sum():,} of {count:,}."
    ), count
