"""A generated controller under the C driver."""

import ctypes

import numpy as np

import ctrlgen as cg

from .compiler import compile_object, link
from .driver import Cold, Driver, Loop, driver_source
from .problem import Problem


class Ctrlgen:
    """The problem's controller in float64, with `changes` such as `iterations=1` made to it."""

    def __init__(self, problem: Problem, **changes: int) -> None:
        self.built = cg.build(problem.controller.replace(**changes), precision="float64")
        source, plant = driver_source(problem.stages[0], "ctrlgen_adapter.c")
        self._driver = Driver(link([compile_object(source), plant]), problem.x0)

    def cold(self) -> Cold:
        seconds, ok = self._attached().cold()
        plan = self.built.plan
        return Cold(seconds, ok, int(plan.iterations), np.array(plan.states), np.array(plan.inputs))

    def loop(self, disturbances: np.ndarray) -> Loop:
        return self._attached().loop(disturbances)

    def _attached(self) -> Driver:
        """Controllers of one plant share a loaded driver, so each run first points it at this one."""
        functions = [getattr(self.built.library, f"{self.built.name}_{name}") for name in ("init", "solve", "step")]
        self._driver.library.attach(ctypes.c_void_p(self.built.address), *functions)
        return self._driver
