"""problems/reactor.py: no offset under a gain error and a load, and a model that RK4 cannot integrate."""

from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification

REACTOR = load_specification(Path(__file__).parents[1] / "problems" / "reactor.py")
CONTROLLER, MODEL = REACTOR.controller, REACTOR.controller.model
# Of the temperature, in K. Float32 resolves 355 to 3e-5.
PRECISIONS = {"float64": 1e-6, "float32": 3e-4}


def steady_error(controller, precision):
    """The load is built into the plant, so that a controller that does not estimate it is not told it either."""
    plant, (load,) = REACTOR.scenario.plant, CONTROLLER.estimated
    plant = plant.changed(next_state=ca.substitute(plant.next_state, load.symbol, ca.SX(3000)))
    parameters = {"setpoint": REACTOR.scenario.parameters["setpoint"]}
    run = cg.simulate(
        controller, REACTOR.scenario.replace(plant=plant, parameters=parameters, noise=0, steps=500), precision
    )
    assert run.faults == []
    return np.abs(run.states[-50:, 2] - 355)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_observer_removes_the_offset(precision):
    assert steady_error(CONTROLLER, precision).max() < PRECISIONS[precision]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_filter_with_no_disturbance_leaves_one(precision):
    observer = CONTROLLER.estimator
    plain = cg.EKF(MODEL, observer.measurement, [0, 0, 0.5], 0.02, observer.initial_state, observer.initial_spread)
    assert steady_error(CONTROLLER.replace(estimator=plain), precision).min() > 1


@pytest.mark.filterwarnings("ignore::ctrlgen.errors.SpecWarning")
def test_rk4_blows_up_at_this_period():
    explicit = cg.Model(MODEL.state, MODEL.input, ode=MODEL.ode, dt=MODEL.dt)
    held, scenario = cg.Feedback(MODEL, law=41_700), cg.Scenario(REACTOR.scenario.initial_state, 10)
    assert cg.simulate(held, scenario).states[-1, 2] == pytest.approx(350, abs=0.5)
    assert cg.simulate(held, scenario.replace(plant=explicit)).divergence
