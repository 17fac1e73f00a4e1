"""Calm a swinging chain of three masses on springs. One end is fixed at the origin; a hand moves the other."""

from itertools import pairwise

import casadi as ca

import ctrlgen as cg

MASS = 0.033  # kg
STIFFNESS = 1.0  # N/m
SLACK_LENGTH = 0.033  # m, of a spring that pulls with no force
GRAVITY = ca.DM([0, 0, -9.81])  # m/s^2
HAND_AT_REST = ca.DM([1, 0, 0])  # m


def hanging_chain(masses: int) -> tuple[cg.MPC, cg.Scenario]:
    """The controller and scenario for a chain with 6 * masses + 3 states."""
    position = ca.SX.sym("position", 3 * masses)  # m: x, y and z of each mass, from the fixed end
    hand = ca.SX.sym("hand", 3)  # m
    velocity = ca.SX.sym("velocity", 3 * masses)  # m/s
    hand_velocity = ca.SX.sym("hand_velocity", 3)  # m/s

    springs = [far - near for near, far in pairwise([ca.DM.zeros(3), *ca.vertsplit(position, 3), hand])]
    tensions = [STIFFNESS * (1 - SLACK_LENGTH / ca.norm_2(spring)) * spring for spring in springs]
    acceleration = ca.vertcat(*[(far - near) / MASS + GRAVITY for near, far in pairwise(tensions)])
    model = cg.Model(
        state=ca.vertcat(position, hand, velocity),
        input=hand_velocity,
        ode=ca.vertcat(velocity, hand_velocity, acceleration),
        dt=0.1,
    )

    # At rest no mass accelerates. Newton's method finds that shape from a level row of masses 0.5 m below the ends.
    balance = ca.rootfinder("balance", "newton", ca.Function("acceleration", [position, hand], [acceleration]))
    row = ca.vertcat(*[ca.DM([(i + 1) / (masses + 1), 0, -0.5]) for i in range(masses)])
    rest = balance(row, HAND_AT_REST)

    state_cost = 0.05 * ca.sumsqr(position - rest) + 12.5 * ca.sumsqr(hand - HAND_AT_REST) + 0.5 * ca.sumsqr(velocity)
    controller = cg.MPC(
        model,
        horizon=40,
        stage_cost=state_cost + 0.005 * ca.sumsqr(hand_velocity),
        terminal_cost=state_cost,
        constraints=[ca.fabs(hand_velocity) <= 1],
    )

    # The run starts after the hand has yanked the resting chain for half a second.
    step = ca.Function("step", [model.state, model.input], [model.next_state])
    start = ca.vertcat(rest, HAND_AT_REST, ca.DM.zeros(3 * masses))
    for _ in range(5):
        start = step(start, [-1, 1, 1])
    scenario = cg.Scenario(
        initial_state=start.elements(),
        steps=100,
        requirements=[cg.finally_(ca.fabs(hand - HAND_AT_REST) <= 0.05), cg.finally_(ca.fabs(velocity) <= 0.2)],
    )
    return controller, scenario


controller, scenario = hanging_chain(masses=3)

budget = cg.Budget(target="cortex-m7", flash=240_000, ram=180_000, stack=3_100, instructions=5_400_000)
