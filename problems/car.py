"""Keep a car in its lane through a chicane at 72 km/h, with a steering rack that is slow and acts late.

The model is the single-track one with saturating tyres, in coordinates along the lane. A map gives the curvature ahead.
"""

import casadi as ca

import ctrlgen as cg

SPEED = 20.0  # m/s
MASS, INERTIA = 1500.0, 2500.0  # kg, kg m^2
FRONT, REAR = 1.2, 1.5  # m, from the centre of mass to each axle
CORNERING = 80_000.0  # N/rad, of an axle at small slip
GRIP = 7_000.0  # N, the most that an axle gives
DT, DELAY = 0.05, 0.2  # s

offset, heading = ca.SX.sym("offset"), ca.SX.sym("heading")  # m and rad, from the lane's centre line; left is positive
side_speed, yaw_rate = ca.SX.sym("side_speed"), ca.SX.sym("yaw_rate")  # m/s, rad/s
steering = ca.SX.sym("steering")  # rad, at the front wheels
curvature = cg.Parameter("curvature", 0.0, per_stage=True)  # 1/m, of the lane where the car will be

front_force = GRIP * ca.tanh(CORNERING / GRIP * (steering - (side_speed + FRONT * yaw_rate) / SPEED))
rear_force = GRIP * ca.tanh(CORNERING / GRIP * (REAR * yaw_rate - side_speed) / SPEED)
drift = SPEED * ca.sin(heading) + side_speed * ca.cos(heading)  # m/s, across the lane

state = ca.vertcat(offset, heading, side_speed, yaw_rate)
ode = ca.vertcat(
    drift,
    yaw_rate - SPEED * curvature,
    (front_force + rear_force) / MASS - SPEED * yaw_rate,
    (FRONT * front_force - REAR * rear_force) / INERTIA,
)
model = cg.Model(state, steering, ode=ode, dt=DT, input_delay=DELAY)

controller = cg.MPC(
    model,
    horizon=20,
    stage_periods=[1] * 10 + [2] * 10,  # 1.5 s ahead
    stage_cost=10 * offset**2 + drift**2 + 5 * model.input_rate**2,
    terminal_cost=50 * offset**2 + 10 * drift**2,
    constraints=[ca.fabs(steering) <= 0.3, ca.fabs(model.input_rate) <= 0.2],  # rad, rad/s
    plausible=[ca.fabs(state) <= ca.DM([10, 1, 10, 2])],
    fallback=0,  # straighten the wheels, within the rate limit
)

scenario = cg.Scenario(
    initial_state=[0.5, 0, 0, 0],
    steps=180,
    noise=cg.Normal(0, [0.005, 0.0005, 0.01, 0.002]),
    parameters={curvature: ((cg.time >= 3) - 2 * (cg.time >= 5) + (cg.time >= 7)) / 100},  # left, then right
    requirements=[
        cg.always(ca.fabs(model.input_rate) <= 0.2),
        cg.after(2, ca.fabs(offset) <= 0.05),
        cg.finally_(ca.fabs(offset) <= 0.01),
    ],
)

budget = cg.Budget(flash=60_000, ram=9_800, stack=1_000, instructions=400_000)
