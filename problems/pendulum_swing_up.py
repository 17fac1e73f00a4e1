"""Swing up a pendulum whose motor is too weak to lift it: pump in energy, then catch it by LQR."""

import casadi as ca

import ctrlgen as cg

GRAVITY = 9.81  # N m: gravity's greatest torque, on an inertia of 1 kg m^2
MAX_TORQUE = 3.0  # N m

angle = ca.SX.sym("angle")  # rad from upright
rate = ca.SX.sym("rate")  # rad/s
torque = ca.SX.sym("torque")  # N m
model = cg.Model(
    state=ca.vertcat(angle, rate),
    input=torque,
    ode=ca.vertcat(rate, GRAVITY * ca.sin(angle) - 0.05 * rate + torque),
    dt=0.02,
)

# The energy is zero at rest upright, and torque along the motion raises it. At rest, push either way.
energy = rate**2 / 2 + GRAVITY * (ca.cos(angle) - 1)
pump = -2 * energy * ca.if_else(rate >= 0, 1, -1)

# The LQR sees the angle from the nearest upright position, however many turns came before.
tilt = ca.atan2(ca.sin(angle), ca.cos(angle))
regulator = cg.lqr(model, stage_cost=angle**2 + 0.1 * rate**2 + 0.01 * torque**2)
catch = ca.substitute(regulator.law, angle, tilt)

controller = cg.Feedback(
    model,
    law=ca.if_else(ca.fabs(tilt) < 0.3, catch, pump),
    constraints=[ca.fabs(torque) <= MAX_TORQUE],
)

scenario = cg.Scenario(
    initial_state=[ca.pi, 0.0],
    steps=500,
    requirements=[cg.after(8.0, ca.cos(angle) >= 0.999), cg.finally_(ca.fabs(rate) <= 0.01)],
)

budget = cg.Budget(flash=1_300, ram=46, stack=56, instructions=330)
