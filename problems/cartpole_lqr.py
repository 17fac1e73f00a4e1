"""Balance a pole on a cart by LQR, although the true pole is heavier and longer than the model's."""

import casadi as ca

import ctrlgen as cg

CART_MASS = 1.0  # kg
GRAVITY = 9.81  # m/s^2

position, velocity = ca.SX.sym("position"), ca.SX.sym("velocity")  # m, m/s
angle, rate = ca.SX.sym("angle"), ca.SX.sym("rate")  # rad from upright, rad/s
force = ca.SX.sym("force")  # N, on the cart


def cartpole(pole_mass: float, length: float) -> cg.Model:
    sin, cos = ca.sin(angle), ca.cos(angle)
    push = force + pole_mass * sin * (GRAVITY * cos - length * rate**2)
    acceleration = push / (CART_MASS + pole_mass * sin**2)
    return cg.Model(
        state=ca.vertcat(position, angle, velocity, rate),
        input=force,
        ode=ca.vertcat(velocity, rate, acceleration, (acceleration * cos + GRAVITY * sin) / length),
        dt=0.02,
    )


model = cartpole(pole_mass=0.1, length=0.8)
regulator = cg.lqr(model, stage_cost=10 * (position**2 + angle**2) + velocity**2 + rate**2 + 0.1 * force**2)
controller = cg.Feedback(model, law=regulator.law, constraints=[ca.fabs(force) <= 15])

scenario = cg.Scenario(
    initial_state=[0.0, 0.25, 0.0, 0.0],
    steps=400,
    plant=cartpole(pole_mass=0.15, length=0.9),
    disturbance=cg.Normal(0, [0, 0, 0.002, 0.002]),
    noise=cg.Uniform(-0.001, 0.001),
    requirements=[cg.always(ca.fabs(position) <= 1), cg.after(5.0, ca.fabs(angle) <= 0.02)],
)

budget = cg.Budget(flash=660, ram=46, stack=45, instructions=170)
