"""The user's own acados under the C driver.

It runs in a process of its own: CasADi's wheel holds a different BLASFEO under the same name, and whichever was
loaded first would serve both Fatrop and acados.
"""

import contextlib
import importlib.util
import io
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import casadi as ca
import numpy as np

from .acados_settings import Settings
from .compiler import CACHE, compile_object, digest, link
from .driver import Cold, Driver, Loop, driver_source
from .problem import Problem


def why_missing() -> str | None:
    """None if acados can be used."""
    if importlib.util.find_spec("acados_template") is None:
        return "acados_template cannot be imported"
    return None if os.environ.get("ACADOS_SOURCE_DIR") else "ACADOS_SOURCE_DIR is not set"


class Acados:
    def __init__(self, problem: Problem, cold: Settings, real_time: Settings) -> None:
        home = Path(os.environ["ACADOS_SOURCE_DIR"]).resolve()
        folders = [_generate(problem, cold, "cold", home), _generate(problem, real_time, "rti", home)]
        includes = [*folders, *[home / "include" / part for part in ("", "acados", "blasfeo/include", "hpipm/include")]]
        guess = ", ".join(map(str, problem.stages[0].cheapest_input(problem.x0)))
        macros = {"HORIZON": problem.controller.horizon, "INPUT_GUESS": guess}
        source, plant = driver_source(problem.stages[0], "acados_adapter.c", macros)

        # Model functions include no generated header, so all settings share their objects, which are the slow ones.
        functions = {path.name: path for folder in folders for path in sorted(folder.glob("*/*.c"))}
        objects = [compile_object(path.read_text()) for path in functions.values()]
        for folder in folders:
            solver = next(folder.glob("acados_solver_*.c")).read_text()
            objects.append(compile_object(f"/* {folder.name} */\n{solver}", ["-O1"], [folder, *includes]))
        objects.append(compile_object(f"/* {[folder.name for folder in folders]} */\n{source}", includes=includes))
        libraries = [f"-L{home / 'lib'}", f"-Wl,-rpath,{home / 'lib'}", "-lacados", "-lhpipm", "-lblasfeo"]
        self._driver = Driver(link([*objects, plant], libraries), problem.x0)
        self._sizes = problem.controller.horizon, problem.controller.model.nu

    def cold(self) -> Cold:
        return _worker().submit(_cold, self._driver, *self._sizes).result()

    def loop(self, disturbances: np.ndarray) -> Loop:
        return _worker().submit(self._driver.loop, disturbances).result()


@cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_silence)


def _silence() -> None:
    """acados prints a line for each failed QP, which would break up the tables. Its statuses are counted instead."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _cold(driver: Driver, horizon: int, nu: int) -> Cold:
    seconds, ok = driver.cold()
    states, inputs = np.empty((horizon + 1, len(driver.x0))), np.empty((horizon, nu))
    return Cold(seconds, ok, driver.library.read_plan(states.ctypes, inputs.ctypes), states, inputs)


def _generate(problem: Problem, settings: Settings, name: str, home: Path) -> Path:
    """The folder of a solver's C sources."""
    from acados_template import AcadosOcpSolver

    from . import acados_problem

    stages = [
        [stage.evaluate.serialize(), *[a.tolist() for a in (stage.lower, stage.upper, stage.equality, stage.weights)]]
        for stage in dict.fromkeys(problem.stages)
    ]
    mathematics = stages, problem.stages[0].step.serialize(), len(problem.stages), problem.x0.tolist()
    tools = home, (home / "lib").stat().st_mtime, ca.__version__, Path(acados_problem.__file__).read_text()
    folder = CACHE / "acados" / f"{problem.name}-{name}-{digest(mathematics, settings, tools)}"
    if not (folder / "complete").exists():
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            ocp = acados_problem.formulate(problem, settings, real_time=name == "rti")
            ocp.name = name
            ocp.code_gen_options.code_export_directory = str(folder)
            ocp.code_gen_options.json_file = str(folder / "problem.json")
            AcadosOcpSolver.generate(ocp, verbose=False)
        (folder / "complete").touch()
    return folder
