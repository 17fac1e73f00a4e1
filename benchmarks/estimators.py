"""What the estimators cost on an emulated Cortex-M4F, and their accuracy on real flights."""

import shutil

import casadi as ca
import numpy as np

import ctrlgen as cg

from . import flight
from .firmware import GCC
from .report import Table, progress

COLUMNS = {
    "Estimator": "",
    "Flash, B": ",d",
    "RAM, B": ",d",
    "Stack bound, B": ",d",
    "Step with no reading": ",d",
    "Step with all": ",d",
    "Every loop to its cap": ",d",
}


def run() -> list[Table]:
    cc = GCC if shutil.which(GCC) else None
    table = Table(f"Estimators alone on a Cortex-M4F, float32, {'GCC' if cc else 'zig'}, in instructions", COLUMNS)
    for name, estimator in _estimators().items():
        progress(f"{name}: counting")
        built, capped = (cg.build(estimator, None, "cortex-m4f", cc, flags) for flags in ([], ["-DCTRLGEN_WORST_CASE"]))
        size = built.footprint
        counts = _most(built, is_missing=True), _most(built, is_missing=False), _most(capped, is_missing=False)
        table.add(name, size.flash, size.ram, size.stack_bound, *counts)
    if not flight.FLIGHTS.is_dir():
        progress(f"{flight.FLIGHTS} is absent, so no flight is replayed. Set CTRLGEN_DATA.")
        return [table]
    return [table, flight.accuracy()]


def _estimators() -> dict:
    angle, rate, torque, load = ca.SX.sym("angle"), ca.SX.sym("rate"), ca.SX.sym("torque"), cg.Parameter("load", 0.0)
    pendulum = cg.Model([angle, rate], torque, ode=[rate, torque - 9.81 * ca.sin(angle)], dt=0.01)
    motor = cg.Model([angle, rate], torque, ode=[rate, torque - rate + load], dt=0.01)
    return {
        "Motor and load, fixed gain, 3 states": cg.DisturbanceObserver(motor, angle, [load], measurement_noise=0.01),
        "Pendulum, EKF, 2 states": cg.EKF(pendulum, angle, 0.01, 0.01),
        "Flight, EKF, 10 states": flight.flight_filter(),
    }


def _most(built, is_missing: bool) -> int:
    """Over 20 steps that follow 20 with every reading."""
    random, interface, counts = np.random.default_rng(0), built.interface, []
    built.reset()
    for step in range(40):
        built.set_missing([is_missing and step >= 20] * len(interface.measurements))
        built.step(random.normal(0, 0.01, len(interface.measurements)))
        counts.append(built.instructions)
        built.set_applied(random.normal(0, 0.1, len(interface.applied)))
    return max(counts[20:])
