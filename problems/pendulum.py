"""Bring an inverted pendulum upright from 0.4 rad, with limited torque and rate."""

import casadi as ca

import ctrlgen as cg

angle = ca.SX.sym("angle")  # rad from upright
rate = ca.SX.sym("rate")  # rad/s
torque = ca.SX.sym("torque")  # N m, on an inertia of 1 kg m^2

model = cg.Model(
    state=ca.vertcat(angle, rate),
    input=torque,
    ode=ca.vertcat(rate, 9.81 * ca.sin(angle) + torque),
    dt=0.05,
)

controller = cg.MPC(
    model,
    horizon=20,
    stage_cost=angle**2 + 0.1 * rate**2 + 0.01 * torque**2,
    terminal_cost=10 * angle**2 + rate**2,
    constraints=[ca.fabs(torque) <= 5, rate >= -3, rate <= 3],
)

scenario = cg.Scenario(
    initial_state=[0.4, 0.0],
    steps=100,
    requirements=[cg.always(ca.fabs(rate) <= 3), cg.after(3.0, ca.fabs(angle) <= 0.01)],
)

budget = cg.Budget(flash=37_000, ram=5_700, stack=1_200, instructions=130_000)
