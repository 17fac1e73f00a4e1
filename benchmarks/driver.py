"""The Python side of c/driver.c. Every timed run follows an untimed one, so all solvers meet warm caches."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import casadi as ca
import numpy as np

from ctrlgen.validation.stages import Stage

from .compiler import SOURCES, compile_object, function_source


class Cold(NamedTuple):
    seconds: float
    ok: bool
    iterations: int
    states: np.ndarray
    inputs: np.ndarray


class Loop(NamedTuple):
    seconds: np.ndarray  # of each step
    failures: int  # steps whose status was not OK
    cost: float  # the sum of the stage costs


class ColdSolver(Protocol):
    def cold(self) -> Cold: ...


class LoopSolver(Protocol):
    def loop(self, disturbances: np.ndarray) -> Loop: ...


@contextmanager
def one_core() -> Iterator[None]:
    """Stay on the same core as every other timed run, where the system allows it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def driver_source(stage: Stage, adapter: str, macros: Mapping[str, object] | None = None) -> tuple[str, Path]:
    """The driver joined to an adapter in c/, and the compiled plant to link it with: `stage`'s step and cost."""
    next_state = stage.step(stage.state, stage.input)
    plant = ca.Function("plant", [stage.state, stage.input], [ca.densify(next_state), ca.densify(stage.cost)])
    sizes = {
        "NX": stage.state.numel(),
        "NU": stage.input.numel(),
        "PLANT_INTEGERS": plant.sz_iw(),
        "PLANT_REALS": plant.sz_w(),
    }
    lines = [f"#define {name} {value}" for name, value in {**sizes, **(macros or {})}.items()]
    source = "\n".join([*lines, (SOURCES / "driver.c").read_text(), (SOURCES / adapter).read_text()])
    return source, compile_object(function_source(plant), ["-O1"])


@dataclass(frozen=True)
class Driver:
    """A linked driver and the state it starts from. It can be sent to another process."""

    path: Path
    x0: np.ndarray

    @property
    def library(self) -> ctypes.CDLL:
        return ctypes.CDLL(str(self.path))

    def cold(self) -> tuple[float, bool]:
        """The seconds a cold solve takes, and whether it succeeds."""
        time_cold, seconds = self.library.time_cold, ctypes.c_double()
        with one_core():
            for _ in range(2):
                status = time_cold(self.x0.ctypes, ctypes.byref(seconds))
        return seconds.value, status == 0

    def loop(self, disturbances: np.ndarray) -> Loop:
        time_loop, log = self.library.time_loop, np.empty((len(disturbances), 3))
        disturbances = np.ascontiguousarray(disturbances, dtype=float)
        with one_core():
            for _ in range(2):
                time_loop(self.x0.ctypes, len(log), disturbances.ctypes, log.ctypes)
        return Loop(log[:, 0], int(np.count_nonzero(log[:, 1])), float(log[:, 2].sum()))
