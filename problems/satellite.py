"""Slew a satellite by 150 degrees with limited torque and turn rate, and hold it there."""

import math

import casadi as ca

import ctrlgen as cg

INERTIA = ca.DM([12.0, 15.0, 8.0])  # kg m^2, about the body axes
MAX_TORQUE = 0.2  # N m
MAX_RATE = 0.05  # rad/s, at which the star tracker still sees

attitude = ca.SX.sym("attitude", 4)  # body to inertial axes, scalar first
body_rate = ca.SX.sym("body_rate", 3)  # rad/s
torque = ca.SX.sym("torque", 3)  # N m
target = cg.Parameter("target", [1.0, 0.0, 0.0, 0.0])

model = cg.Model(
    state=[attitude, body_rate],
    input=torque,
    ode=[cg.quaternion_rate(attitude, body_rate), (torque - ca.cross(body_rate, INERTIA * body_rate)) / INERTIA],
    dt=1.0,
    quaternions=[attitude],
)

error = cg.quaternion_error(attitude, target)  # rad
state_cost = ca.sumsqr(error) + 10 * ca.sumsqr(body_rate)
controller = cg.MPC(
    model,
    horizon=15,
    stage_cost=state_cost + ca.sumsqr(torque),
    terminal_cost=5 * state_cost,
    constraints=[ca.fabs(torque) <= MAX_TORQUE, cg.soft(ca.fabs(body_rate) <= MAX_RATE, 1000)],
    iterations=1,
    fallback=[0.0, 0.0, 0.0],
)

# Written as 210 degrees about (2, 1, 2) / 3. The controller turns 150 degrees the other way.
half = math.radians(210) / 2
scenario = cg.Scenario(
    initial_state=[math.cos(half), *(math.sin(half) * axis / 3 for axis in (2, 1, 2)), 0.0, 0.0, 0.0],
    steps=80,
    requirements=[ca.fabs(body_rate) <= 1.01 * MAX_RATE, cg.after(55.0, ca.fabs(error) <= 1e-3)],
)

budget = cg.Budget(target="cortex-m4f", flash=78_000, ram=19_000, stack=1_600, instructions=500_000)
