"""Fly a quadrotor 1.5 m to a hover at the origin, with limited rotor thrust."""

import casadi as ca

import ctrlgen as cg

MASS = 1.0  # kg
GRAVITY = 9.81  # m/s^2
INERTIA = ca.DM([0.01, 0.01, 0.02])  # kg m^2, about the body axes
ARM = 0.15  # m, from the centre to a rotor
DRAG = 0.02  # m: a rotor's yaw torque over its thrust
HOVER_THRUST = MASS * GRAVITY / 4  # N a rotor

position = ca.SX.sym("position", 3)  # m, world frame, z up
roll, pitch, yaw = ca.SX.sym("roll"), ca.SX.sym("pitch"), ca.SX.sym("yaw")  # rad, Z-Y-X Euler angles
velocity = ca.SX.sym("velocity", 3)  # m/s, world frame
body_rate = ca.SX.sym("body_rate", 3)  # rad/s
thrust = ca.SX.sym("thrust", 4)  # N, of the rotors on the body's +x, +y, -x and -y arms

attitude = ca.vertcat(roll, pitch, yaw)
sin_roll, sin_pitch, sin_yaw = ca.vertsplit(ca.sin(attitude))
cos_roll, cos_pitch, cos_yaw = ca.vertsplit(ca.cos(attitude))

yaw_rate = (sin_roll * body_rate[1] + cos_roll * body_rate[2]) / cos_pitch
pitch_rate = cos_roll * body_rate[1] - sin_roll * body_rate[2]
roll_rate = body_rate[0] + sin_pitch * yaw_rate

body_z = ca.vertcat(
    cos_yaw * sin_pitch * cos_roll + sin_yaw * sin_roll,
    sin_yaw * sin_pitch * cos_roll - cos_yaw * sin_roll,
    cos_pitch * cos_roll,
)
acceleration = ca.sum1(thrust) / MASS * body_z - ca.DM([0, 0, GRAVITY])

torque = ca.vertcat(
    ARM * (thrust[1] - thrust[3]),
    ARM * (thrust[2] - thrust[0]),
    DRAG * (thrust[0] - thrust[1] + thrust[2] - thrust[3]),
)
gyroscopic_torque = ca.vertcat(
    (INERTIA[1] - INERTIA[2]) * body_rate[1] * body_rate[2],
    (INERTIA[2] - INERTIA[0]) * body_rate[0] * body_rate[2],
    (INERTIA[0] - INERTIA[1]) * body_rate[0] * body_rate[1],
)

model = cg.Model(
    state=ca.vertcat(position, attitude, velocity, body_rate),
    input=thrust,
    ode=ca.vertcat(velocity, roll_rate, pitch_rate, yaw_rate, acceleration, (torque + gyroscopic_torque) / INERTIA),
    dt=0.05,
)

state_cost = 5 * ca.sumsqr(position) + 0.5 * (ca.sumsqr(attitude) + ca.sumsqr(velocity)) + 0.05 * ca.sumsqr(body_rate)
controller = cg.MPC(
    model,
    horizon=20,
    stage_cost=state_cost + 0.05 * ca.sumsqr(thrust - HOVER_THRUST),
    terminal_cost=10 * state_cost,
    constraints=[thrust >= 0, thrust <= 5],
)

scenario = cg.Scenario(
    initial_state=[1.0, -1.0, -0.5] + [0.0] * 9,
    steps=100,
    requirements=[cg.finally_(ca.fabs(position) <= 0.01)],
)

budget = cg.Budget(flash=110_000, ram=34_000, stack=2_100, instructions=1_300_000)
