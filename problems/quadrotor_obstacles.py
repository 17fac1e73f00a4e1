"""Fly the quadrotor of quadrotor.py (keep that file beside this one) round two balls, within tilt and speed limits."""

import casadi as ca
from quadrotor import HOVER_THRUST, model, pitch, position, roll, state_cost, thrust, velocity

import ctrlgen as cg

OBSTACLES = [([2.0, 1.6, -0.7], 0.5), ([0.9, 0.3, -0.2], 0.4)]  # centre and radius, m

# In m^2 and positive outside an obstacle.
clearance = ca.vertcat(*[ca.sumsqr(position - ca.DM(centre)) - radius**2 for centre, radius in OBSTACLES])

controller = cg.MPC(
    model,
    horizon=50,
    stage_cost=state_cost + 0.05 * ca.sumsqr(thrust - HOVER_THRUST),
    terminal_cost=10 * state_cost,
    constraints=[
        thrust >= 0,
        thrust <= 5,
        ca.fabs(roll) <= 0.8,
        ca.fabs(pitch) <= 0.8,
        ca.fabs(velocity) <= 2.5,
        clearance >= 0,
    ],
)

scenario = cg.Scenario(
    initial_state=[3.0, 2.0, -1.0] + [0.0] * 9,
    steps=100,
    requirements=[cg.always(clearance >= -0.01), cg.finally_(ca.fabs(position) <= 0.01)],
)

budget = cg.Budget(target="cortex-m7", flash=130_000, ram=110_000, stack=2_400, instructions=3_000_000)
