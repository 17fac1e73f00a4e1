"""Drive a wheeled robot past three round obstacles. Each way round them is a local minimum of its own."""

import casadi as ca

import ctrlgen as cg

GOAL = ca.DM([4.0, 4.0])  # m
OBSTACLES = [([1.2, 1.6], 0.6), ([3.0, 2.2], 0.5), ([2.4, 3.8], 0.5)]  # centre and radius, m

position = ca.SX.sym("position", 2)  # m
heading = ca.SX.sym("heading")  # rad, anticlockwise from the first axis
speed = ca.SX.sym("speed")  # m/s
turn_rate = ca.SX.sym("turn_rate")  # rad/s

model = cg.Model(
    state=ca.vertcat(position, heading),
    input=ca.vertcat(speed, turn_rate),
    ode=ca.vertcat(speed * ca.cos(heading), speed * ca.sin(heading), turn_rate),
    dt=0.1,
)

# In m^2 and positive outside an obstacle. Squared distances are smooth everywhere, which distances are not.
clearance = ca.vertcat(*[ca.sumsqr(position - ca.DM(centre)) - radius**2 for centre, radius in OBSTACLES])

controller = cg.MPC(
    model,
    horizon=50,
    stage_cost=0.5 * ca.sumsqr(position - GOAL) + 0.05 * heading**2 + 0.25 * (speed**2 + turn_rate**2),
    terminal_cost=25 * ca.sumsqr(position - GOAL) + 0.5 * heading**2,
    constraints=[ca.fabs(speed) <= 1.5, ca.fabs(turn_rate) <= 1.5, clearance >= 0],
)

scenario = cg.Scenario(
    initial_state=[0.0, 0.0, 0.6],
    steps=100,
    requirements=[cg.always(clearance >= -0.01), cg.finally_(ca.norm_2(position - GOAL) <= 0.2)],
)

budget = cg.Budget(flash=49_000, ram=22_000, stack=1_400, instructions=500_000)
