"""Cold solves by the Fatrop in CasADi's wheel, with compiled derivatives."""

import ctypes
import time
from pathlib import Path

import casadi as ca
import numpy as np

from ctrlgen.validation.ipopt import transcribe

from .compiler import FLAGS, compile_object, function_source, link
from .driver import Cold, one_core
from .problem import Problem

# Compile time at -O3 grows much faster than a straight-line function does, for little gain over -O1.
LARGE_SOURCE = 3_000_000  # bytes


class Fatrop:
    """An MX graph of calls to SX stage functions, not expanded, so that one stage's code serves them all.

    It compiles what CasADi's `jit` option would, but keeps the library for the next run.
    """

    def __init__(self, problem: Problem) -> None:
        # Load the wheel's BLASFEO by path, or one on LD_LIBRARY_PATH (acados has its own) could take its place.
        for library in Path(ca.__file__).parent.glob("libblasfeo.so.0"):
            ctypes.CDLL(str(library))
        self._nlp = nlp = transcribe(problem.stages, problem.x0)
        options = {
            "structure_detection": "auto",
            "equality": (nlp.lower == nlp.upper).tolist(),
            "print_time": False,
            "calc_lam_p": False,
            "fatrop": {"tol": 1e-6, "print_level": 0},
        }
        symbolic = ca.nlpsol("fatrop", "fatrop", nlp.problem, options)
        source = function_source(symbolic.oracle(), *[symbolic.get_function(name) for name in symbolic.get_function()])
        flags = [*FLAGS, "-O1"] if len(source) > LARGE_SOURCE else FLAGS
        self._solver = ca.nlpsol("fatrop", "fatrop", str(link([compile_object(source, flags)])), options)
        self._arguments = {"x0": nlp.cold_start(problem.x0), "lbg": nlp.lower, "ubg": nlp.upper}
        self._arguments |= {"lbx": np.full(self._solver.nnz_in("x0"), -np.inf)}
        self._arguments |= {"ubx": -self._arguments["lbx"]}

    def cold(self) -> Cold:
        # A buffered call converts no arguments, which leaves Python under a microsecond of the time.
        buffer, call = self._solver.buffer()
        for name, value in self._arguments.items():
            buffer.set_arg(self._solver.index_in(name), memoryview(value))
        solution = np.empty(self._solver.nnz_out("x"))
        buffer.set_res(self._solver.index_out("x"), memoryview(solution))
        with one_core():
            call()
            start = time.perf_counter()
            call()
            seconds = time.perf_counter() - start
        stats = buffer.stats()
        return Cold(seconds, stats["success"], stats["fatrop"]["iterations_count"], *self._nlp.unpack(solution))
