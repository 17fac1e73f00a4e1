"""A compiled controller as a Python object. Every number comes from the generated C."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctrlgen.errors import SpecError
from ctrlgen.methods.controller import Controller
from ctrlgen.program.interface import INFO_FIELDS, STATUS_MEANINGS, StatusCode
from ctrlgen.runtime.parameters import Parameters, as_numbers

_ALIGNMENT = 64  # bytes


@dataclass(frozen=True, eq=False)
class Status:
    """How a call went. It equals its `StatusCode`, and that code's number."""

    code: StatusCode
    message: str
    iterations: int
    sweeps: int
    active: int

    @property
    def ok(self) -> bool:
        return self.code is StatusCode.OK

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def value(self) -> int:
        return self.code.value

    def __int__(self) -> int:
        return self.value

    def __eq__(self, other: object) -> bool:
        return self.code == (other.code if isinstance(other, Status) else other)

    def __hash__(self) -> int:
        return hash(self.code)

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


@dataclass(frozen=True, eq=False)
class Plan:
    """All NaN if the controller has no plan, which `status` then explains."""

    states: np.ndarray  # (N + 1, nx)
    inputs: np.ndarray  # (N, nu)
    cost: float
    status: Status
    iterations: int


class Built:
    """One instance of a generated controller. `library`, `name` and `address` let other C code drive it."""

    def __init__(self, controller: Controller, library: ctypes.CDLL, name: str, precision: str) -> None:
        self.controller, self.library, self.name, self.precision = controller, library, name, precision
        self.interface = interface = controller.interface()
        self.lanes: int = library.ctrlgen_lanes()  # stages that one instruction works on
        library.ctrlgen_size.restype = library.ctrlgen_info_offset.restype = ctypes.c_size_t
        raw = np.zeros(library.ctrlgen_size() + _ALIGNMENT, np.uint8)
        self._instance = raw[-raw.ctypes.data % _ALIGNMENT :]
        self.address: int = self._instance.ctypes.data
        self._info = np.frombuffer(self._instance.data, np.int32, len(INFO_FIELDS), library.ctrlgen_info_offset())
        self._params = Parameters(interface.parameters, self._instance, precision)

        self._measurement = np.zeros(len(interface.measurements), precision)
        self._input = np.zeros(len(interface.inputs), precision)
        self._shape = self._measurement.shape
        self._pointers = tuple(ctypes.c_void_p(a.ctypes.data) for a in (self._instance, self._measurement, self._input))
        self._step = self._function("step")
        self.reset()

    @property
    def params(self) -> Parameters:
        """The run-time parameters, by name."""
        return self._params

    def reset(self) -> None:
        """As after NAME_init, default parameters included."""
        self._function("init")(self._pointers[0])

    def step(self, measurement: Any) -> np.ndarray:
        """One control period. The input is always finite and within bounds; `status` says how it went."""
        self._measure(measurement)
        self._step(*self._pointers)
        return self._input.copy()

    def solve(self, measurement: Any) -> Plan:
        """Plan from `measurement` to tolerance, and warm-start the next step."""
        self._require_horizon()
        self._measure(measurement)
        self._function("solve")(*self._pointers[:2])
        return self.plan

    @property
    def plan(self) -> Plan:
        """The latest plan."""
        stages, nx, nu = self._require_horizon(), self._measurement.size, self._input.size
        values = np.full((stages + 1) * nx + stages * nu + 1, np.nan, self.precision)
        self._function("get_plan")(self._pointers[0], ctypes.c_void_p(values.ctypes.data))
        states, inputs, status = values[: (stages + 1) * nx], values[(stages + 1) * nx : -1], self.status
        return Plan(states.reshape(-1, nx), inputs.reshape(-1, nu), float(values[-1]), status, status.iterations)

    @property
    def info(self) -> np.ndarray:
        """The fields of NAME_info_t, in the order of `INFO_FIELDS`: a cheap record of a step in a long loop."""
        return self._info.copy()

    @property
    def status(self) -> Status:
        """Of the last call."""
        info = dict(zip(INFO_FIELDS, self._info.tolist(), strict=True))
        code = StatusCode(info["status"])
        cause = None
        if info["culprit"] >= 0:
            cause = self.interface.culprits[info["culprit"]] + (
                f" at stage {info['stage']}." if info["stage"] >= 0 else "."
            )
        elif code is StatusCode.NUMERICAL_FAILURE:
            cause = self.controller.diagnose(
                self._measurement.astype(float), {name: self._params[name] for name in self._params}
            )
        message = STATUS_MEANINGS[code] + (f". {cause}" if cause else "")
        return Status(code, message, info["iterations"], info["sweeps"], info["active"])

    def _function(self, suffix: str) -> Any:
        return getattr(self.library, f"{self.name}_{suffix}")

    def _measure(self, measurement: Any) -> None:
        is_ready = type(measurement) is np.ndarray and measurement.shape == self._shape
        if not (is_ready and measurement.dtype is self._measurement.dtype):
            measurement = as_numbers(measurement, self.precision, "The measurement")
            if measurement.size != self._shape[0] or (measurement.ndim > 1 and measurement.squeeze().ndim > 1):
                names = ", ".join(signal.name for signal in self.interface.measurements)
                raise SpecError(f"The measurement has shape {measurement.shape}, but needs {self._shape}: {names}.")
            measurement = measurement.ravel()
        self._measurement[...] = measurement

    def _require_horizon(self) -> int:
        if self.interface.horizon is None:
            raise SpecError("This controller makes no plan. Call step for its input.")
        return self.interface.horizon
