"""Counting emulated instructions, block by block. The hook is C, as a Python one is many times slower."""

import ctypes
from pathlib import Path

import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc, uclib

from ctrlgen.render.environment import TEMPLATES
from ctrlgen.runtime.cache import Entry, cached
from ctrlgen.runtime.compiler import plain_host_compiler
from ctrlgen.runtime.native import load_library

_BLOCK = np.dtype([("bytes", np.uint32), ("instructions", np.uint32), ("executed", np.uint64)])


class _State(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("executed", "limit", "last_address", "base")),
        *((name, ctypes.c_void_p) for name in ("code", "blocks", "stop")),
    )


class Counter:
    """Hooks `code`, which `engine` has mapped at `base`. It stops the engine once `state.executed > state.limit`."""

    def __init__(self, engine: Uc, architecture: str, base: int, code: np.ndarray) -> None:
        self._code, self._blocks = code, np.zeros(code.size // 2, _BLOCK)
        stop = ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p)
        self.state = _State(0, 0, base, base, code.ctypes.data, self._blocks.ctypes.data, stop)
        hook = getattr(_hooks(), f"count_{architecture}")
        # unicorn's own hook_add would wrap the hook in Python.
        handle, state, last = ctypes.c_size_t(), ctypes.byref(self.state), base + code.size - 1
        if status := uclib.uc_hook_add(engine._uch, handle, unicorn.UC_HOOK_BLOCK, hook, state, base, last):
            raise unicorn.UcError(status)

    def by_halfword(self) -> np.ndarray:
        """The instructions executed so far in the block that starts at each halfword."""
        return self._blocks["executed"].copy()


def _hooks() -> ctypes.CDLL:
    compiler = plain_host_compiler()

    def make(folder: Path) -> Entry:
        (folder / "counter.c").write_text(TEMPLATES.get_template("emulator/counter.c.jinja").render())
        compiler.run("-shared", "-o", "counter.so", "counter.c", folder=folder)
        return Entry({"library": folder / "counter.so"}, {})

    return load_library(cached(("counter", compiler), make).files["library"])
