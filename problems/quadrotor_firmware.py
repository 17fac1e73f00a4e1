"""The quadrotor as it would be flashed: one iteration a step, a fallback, gusts, and a budget on a Cortex-M4F."""

import casadi as ca
import quadrotor

import ctrlgen as cg

controller = quadrotor.controller.replace(
    iterations=1,
    fallback=[0.9 * quadrotor.HOVER_THRUST] * 4,  # N: sink slowly once the measurements are lost
)

scenario = quadrotor.scenario.replace(
    disturbance=cg.Uniform(-0.01, 0.01),
    requirements=[cg.after(3.0, ca.fabs(quadrotor.position) <= 0.1)],
)

budget = cg.Budget(target="cortex-m4f", flash=64_000, ram=24_000, stack=1_500, instructions=750_000)
