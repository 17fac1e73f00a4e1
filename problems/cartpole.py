"""Catch a pole that leans 0.6 rad on a cart, with a force too weak to do it gently."""

import casadi as ca

import ctrlgen as cg

CART_MASS = 1.0  # kg
POLE_MASS = 0.1  # kg, all at the tip
LENGTH = 0.8  # m
GRAVITY = 9.81  # m/s^2

position = ca.SX.sym("position")  # m
angle = ca.SX.sym("angle")  # rad from upright; a positive force increases it
velocity = ca.SX.sym("velocity")  # m/s
rate = ca.SX.sym("rate")  # rad/s
force = ca.SX.sym("force")  # N, on the cart

sin, cos = ca.sin(angle), ca.cos(angle)
effective_mass = CART_MASS + POLE_MASS - POLE_MASS * cos**2
net_force = force - POLE_MASS * LENGTH * sin * rate**2
acceleration = (net_force + POLE_MASS * GRAVITY * cos * sin) / effective_mass
angular_acceleration = (net_force * cos + (CART_MASS + POLE_MASS) * GRAVITY * sin) / (LENGTH * effective_mass)

model = cg.Model(
    state=ca.vertcat(position, angle, velocity, rate),
    input=force,
    ode=ca.vertcat(velocity, rate, acceleration, angular_acceleration),
    dt=0.05,
)

state_cost = 50 * (position**2 + angle**2) + 0.0005 * (velocity**2 + rate**2)
controller = cg.MPC(
    model,
    horizon=20,
    stage_cost=state_cost + 0.0005 * force**2,
    terminal_cost=20 * state_cost,
    constraints=[ca.fabs(force) <= 20],
)

scenario = cg.Scenario(
    initial_state=[0.0, 0.6, 0.0, 0.0],
    steps=100,
    requirements=[cg.finally_(ca.fabs(angle) <= 0.01), cg.finally_(ca.fabs(position) <= 0.05)],
)

budget = cg.Budget(flash=40_000, ram=5_800, stack=1_500, instructions=510_000)
