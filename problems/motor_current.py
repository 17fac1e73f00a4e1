"""The dq current loop of a permanent-magnet motor at 10 kHz, within its voltage and current limits."""

import casadi as ca
import numpy as np

import ctrlgen as cg

DT = 1e-4  # s
RESISTANCE, FLUX = 0.2, 0.008  # ohm, Wb
D_INDUCTANCE, Q_INDUCTANCE = 3e-4, 4e-4  # H
NOMINAL_SPEED = 800.0  # electrical rad/s
MOST_CURRENT = 15.0  # A


def octagon(vector, radius):
    """Inside the regular octagon whose corners are at `radius`."""
    angles = np.pi / 8 + np.pi / 4 * np.arange(4)
    return ca.fabs(np.c_[np.cos(angles), np.sin(angles)] @ vector) <= radius * np.cos(np.pi / 8)


current, voltage = ca.SX.sym("current", 2), ca.SX.sym("voltage", 2)  # (d, q), in A and V
reference = cg.Parameter("reference", [0.0, 0.0])  # A
speed, bus = cg.Parameter("speed", NOMINAL_SPEED), cg.Parameter("bus", 24.0)  # both as measured

induced = speed * ca.vertcat(-Q_INDUCTANCE * current[1], D_INDUCTANCE * current[0] + FLUX)
slope = (voltage - RESISTANCE * current - induced) / ca.DM([D_INDUCTANCE, Q_INDUCTANCE])
motor = cg.Model(current, voltage, ode=slope, dt=DT, input_delay=DT)  # the modulator takes a voltage one period late

# The back EMF follows the speed. The coupling between the axes is that of the nominal speed.
model = cg.linearise(motor, state=[0, 0], input=[0, NOMINAL_SPEED * FLUX])
holding = cg.steady_state(model, current == reference).input

controller = cg.MPC(
    model,
    horizon=2,
    stage_cost=ca.sumsqr(current - reference) + 0.02 * ca.sumsqr(voltage - holding),
    terminal_cost="lqr",
    constraints=[octagon(voltage, bus / np.sqrt(3)), cg.soft(octagon(current, MOST_CURRENT), 100)],
)

scenario = cg.Scenario(
    initial_state=[0.0, 0.0],
    steps=150,
    plant=motor,
    noise=cg.Normal(0, 0.02),
    parameters={
        "reference": ca.vertcat(0, ca.if_else(cg.time < 0.005, 20, -8)),  # at first, more than is allowed
        "speed": NOMINAL_SPEED + 2000 * cg.time,
    },
    requirements=[
        cg.always(ca.norm_2(current) <= 1.01 * MOST_CURRENT),
        cg.after(0.007, ca.fabs(current - reference) <= 0.2),
    ],
)

budget = cg.Budget(flash=25_000, ram=1_400, stack=700, instructions=12_000)
