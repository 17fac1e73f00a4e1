"""Hold a Crazyflie 2 at a run-time position, by linear MPC on its rigid-body model about hover."""

import casadi as ca
import numpy as np

import ctrlgen as cg

MASS, GRAVITY = 0.033, 9.81  # kg, m/s^2
INERTIA = np.array([1.66e-5, 1.66e-5, 2.93e-5])  # kg m^2
ARM = 0.046 / np.sqrt(2)  # m, from each motor to the roll and pitch axes
DRAG = 0.006  # m: a rotor's torque for each newton of its thrust
MOST_THRUST = 0.14  # N a motor
HOVER = MASS * GRAVITY / (4 * MOST_THRUST)
MIXER = np.array([[-ARM, -ARM, ARM, ARM], [-ARM, ARM, ARM, -ARM], [-DRAG, DRAG, -DRAG, DRAG]])

position, velocity = ca.SX.sym("position", 3), ca.SX.sym("velocity", 3)  # m, m/s, with z up
attitude, spin = ca.SX.sym("attitude", 3), ca.SX.sym("spin", 3)  # Rodrigues parameters (about rad / 2); rad/s
throttle = ca.SX.sym("throttle", 4)  # each motor's share of its most thrust

up, thrust = ca.DM([0, 0, 1]), MOST_THRUST * throttle
axis = up + 2 * ca.cross(attitude, up + ca.cross(attitude, up)) / (1 + ca.sumsqr(attitude))
drone = cg.Model(
    state=ca.vertcat(position, attitude, velocity, spin),
    input=throttle,
    ode=ca.vertcat(
        velocity,
        (spin + ca.cross(attitude, spin) + attitude * ca.dot(attitude, spin)) / 2,
        axis * ca.sum1(thrust) / MASS - GRAVITY * up,
        (MIXER @ thrust - ca.cross(spin, INERTIA * spin)) / INERTIA,
    ),
    dt=0.05,
)

target = cg.Parameter("target", [0.0, 0.0, 1.0])  # m
error = position - target
motion = 100 * ca.sumsqr(attitude) + 10 * ca.sumsqr(velocity) + 2 * ca.sumsqr(spin)

controller = cg.MPC(
    cg.linearise(drone, state=np.zeros(12), input=[HOVER] * 4),
    horizon=9,
    stage_cost=100 * ca.sumsqr(error) + motion + 4 * ca.sumsqr(throttle - HOVER),
    terminal_cost="lqr",
    constraints=[throttle >= 0, throttle <= 1],
    fallback=[0.9 * HOVER] * 4,  # sink slowly once the measurements are lost
)

scenario = cg.Scenario(
    initial_state=np.zeros(12),
    steps=160,
    plant=drone,
    noise=cg.Normal(0, 0.001),
    parameters={"target": ca.if_else(cg.time < 4, ca.DM([0, 0, 1]), ca.DM([0.5, -0.5, 0.5]))},
    requirements=[cg.always(ca.fabs(attitude) <= 0.25), cg.after(7.0, ca.fabs(error) <= 0.02)],
)

budget = cg.Budget(flash=25_000, ram=4_800, stack=700, instructions=22_000)
