"""problems/car.py: what the delay compensation and the preview are worth, and the rate limit through an outage."""

from pathlib import Path

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg
from ctrlgen.specification.loading import load_specification

CAR = load_specification(Path(__file__).parents[1] / "problems" / "car.py")
MODEL = CAR.controller.model
PRECISIONS = ["float64", "float32"]
LARGEST_CHANGE = 0.2 * MODEL.dt


def worst_offset(run):
    return np.abs(run.states[run.times >= 2, 0]).max()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_car_weaves_unless_its_delay_is_compensated(precision):
    compensated = cg.simulate(CAR.controller, CAR.scenario, precision)
    unaware = CAR.controller.replace(model=MODEL.changed(delay_steps=0))
    uncompensated = cg.simulate(unaware, CAR.scenario.replace(plant=MODEL), precision)
    assert compensated.failures == []
    assert worst_offset(compensated) < 0.05
    assert worst_offset(uncompensated) > 0.5


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("iterations", [None, 1])
def test_the_rate_limit_holds_through_an_outage_in_the_bend(iterations, precision):
    is_lost = ca.logic_and(cg.time >= 3.5, cg.time < 4)
    scenario = CAR.scenario.replace(noise=[1e20 * is_lost, 0, 0, 0])
    run = cg.simulate(CAR.controller.replace(iterations=iterations), scenario, precision)
    steering = run.inputs[:, 0]
    changes, is_fallback = np.abs(np.diff(steering, prepend=0)), run.statuses == cg.StatusCode.FALLBACK
    assert is_fallback.sum() == 7
    assert changes.max() <= LARGEST_CHANGE
    assert changes[is_fallback].max() > 0.999 * LARGEST_CHANGE
    assert steering[is_fallback][-1] == 0
    assert run.violation is None
    assert abs(run.states[-1, 0]) < 0.03
