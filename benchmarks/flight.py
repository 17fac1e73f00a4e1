"""An IMU-driven extended Kalman filter on real Crazyflie flights from NanoBench, against motion capture."""

import os
from pathlib import Path
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy.spatial.transform import Rotation

import ctrlgen as cg

from .compiler import ROOT
from .report import Table, progress

FLIGHTS = Path(os.environ.get("CTRLGEN_DATA", ROOT.parent / "shared" / "data")) / "nanobench"
TUNED_ON = ("B2_circle_fast_rep2", "B3_figure8_medium_rep2", "B8_star_fast_rep1")
PERIOD, GRAVITY = 0.01, 9.81  # s, m/s^2
FIX_EVERY, FIX_NOISE = 10, 0.02  # periods; m on each axis, added to the motion capture's position
SETTLING = 2.0  # s at the start that are not scored


class Errors(NamedTuple):
    """Root mean squares, of a vector's length or of an angle."""

    position: float  # m
    held_fix: float  # m, of the latest fix taken as the position
    velocity: float  # m/s
    tilt: float  # degrees
    tilt_about_mean: float  # degrees, less the flight's mean, which holds any misalignment of markers and IMU
    attitude: float  # degrees, heading included
    failures: int  # steps that were not OK


def flight_filter(force_noise: float = 0.5, rate_noise: float = 0.3) -> cg.EKF:
    """The IMU is the model's input. Its noises, in m/s^2 and rad/s, stand for vibration and timing errors too."""
    position, velocity, attitude = ca.SX.sym("position", 3), ca.SX.sym("velocity", 3), ca.SX.sym("attitude", 4)
    force, rate = ca.SX.sym("force", 3), ca.SX.sym("rate", 3)
    acceleration = cg.quaternion_rotate(attitude, force) - ca.DM([0, 0, GRAVITY])
    following = [
        position + PERIOD * velocity + PERIOD**2 / 2 * acceleration,
        velocity + PERIOD * acceleration,
        attitude + PERIOD * cg.quaternion_rate(attitude, rate),
    ]
    model = cg.Model(
        [position, velocity, attitude], [force, rate], next_state=following, dt=PERIOD, quaternions=[attitude]
    )
    return cg.EKF(
        model,
        {"fix": position},
        process_noise=0,
        measurement_noise=FIX_NOISE,
        initial_spread=[1] * 3 + [0.1] * 3 + [0.025] * 4,
        input_noise=[force_noise] * 3 + [rate_noise] * 3,
    )


def replay(built, flight: str) -> Errors:
    """The filter starts level and facing along x. It never sees the true attitude or velocity."""
    log = np.genfromtxt(FLIGHTS / f"{flight}.csv", delimiter=",", names=True)

    def columns(pattern: str, axes: str = "xyz") -> np.ndarray:
        return np.column_stack([log[pattern.format(axis)] for axis in axes])

    imu, position = np.hstack([GRAVITY * columns("imu_acc_{}"), columns("imu_gyro_{}")]), columns("p{}")
    fixes = position + np.random.default_rng(0).normal(0, FIX_NOISE, position.shape)
    has_fix = np.arange(len(log)) % FIX_EVERY == 0
    periods = np.rint(np.diff(log["t"], prepend=log["t"][0] - PERIOD) / PERIOD).astype(int)
    estimates, failures = [], 0
    built.reset()
    for row in range(len(log)):
        for left in reversed(range(periods[row])):  # more than one where the log has a gap
            built.set_missing([left > 0 or not has_fix[row]] * 3)
            built.step(fixes[row])
            failures += not built.status.ok
        estimates.append(built.estimate)
        built.set_applied(imu[row])

    estimate, scored = np.array(estimates, dtype=float), log["t"] >= SETTLING
    truth, believed = Rotation.from_quat(columns("q{}", "xyzw")), Rotation.from_quat(estimate[:, [7, 8, 9, 6]])
    up = [rotation.inv().apply([0, 0, 1]) for rotation in (truth, believed)]
    errors = (
        np.linalg.norm(estimate[:, :3] - position, axis=1),
        np.linalg.norm(fixes[np.arange(len(log)) // FIX_EVERY * FIX_EVERY] - position, axis=1),
        np.linalg.norm(estimate[:, 3:6] - columns("v{}"), axis=1),
        np.degrees(np.arccos(np.sum(up[0] * up[1], axis=1).clip(-1, 1))),
        np.degrees(np.linalg.norm(up[0] - up[1] - np.mean((up[0] - up[1])[scored], axis=0), axis=1)),
        np.degrees((truth.inv() * believed).magnitude()),
    )
    return Errors(*(float(np.sqrt(np.mean(error[scored] ** 2))) for error in errors), failures)


def accuracy() -> Table:
    columns = {"Flight": "", "Tuned on": "", "Position, mm": ".0f", "Latest fix, mm": ".0f", "Velocity, m/s": ".3f"}
    columns |= {"Tilt, deg": ".1f", "Less its mean, deg": ".1f", "Attitude, deg": ".1f", "Failed steps": "d"}
    table, built = Table("EKF on real flights, float32: RMS error", columns), cg.build(flight_filter(), "float32")
    for flight in sorted((path.stem for path in FLIGHTS.glob("*.csv")), key=lambda name: (name in TUNED_ON, name)):
        progress(f"{flight}: replaying")
        errors = replay(built, flight)
        table.add(flight, "yes" if flight in TUNED_ON else "no", 1e3 * errors[0], 1e3 * errors[1], *errors[2:])
    return table
