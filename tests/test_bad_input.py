"""Each test spoils one input of a sound specification, and expects a message that names the cause."""

import math

import casadi as ca
import numpy as np
import pytest
from specimens import COST, MODEL, angle, free_mpc, full_law, full_mpc, rate, torque

import ctrlgen as cg

SOUND_MODEL = {"state": [angle, rate], "input": torque, "ode": [rate, torque], "dt": 0.1}
SOUND_MPC = {"model": MODEL, "horizon": 10, "stage_cost": COST, "constraints": [ca.fabs(torque) <= 5]}
loose, memory, gain = ca.SX.sym("loose"), ca.SX.sym("memory"), cg.Parameter("gain", 2.0)


def cases(*rows):
    return pytest.mark.parametrize(("spoiled", "words"), rows, ids=[words for _, words in rows])


def assert_refused(action, words, error=cg.SpecError):
    with pytest.raises(error) as caught:
        action()
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)


def test_the_unspoiled_inputs_are_sound():
    assert cg.render_c(cg.MPC(**SOUND_MPC | {"model": cg.Model(**SOUND_MODEL)})).keys() == {
        "controller.c",
        "controller.h",
    }


@cases(
    ({"state": []}, "state is empty"),
    ({"state": [angle, 2 * rate]}, "state[1] is '2 * rate'"),
    ({"state": [angle, angle]}, "'angle' twice"),
    ({"state": ca.MX.sym("x", 2)}, "MX"),
    ({"state": ca.SX.sym("x", 2, 2)}, "2x2 matrix"),
    ({"state": ["angle", "rate"]}, "not str"),
    ({"input": rate}, "'rate' twice"),
    ({"input": gain}, "'gain' is a parameter"),
    ({"input": None}, "not NoneType"),
    ({"ode": None}, "exactly one of ode="),
    ({"next_state": [rate, torque]}, "and next_state="),
    ({"ode": rate}, "has 1 entry, but needs 2"),
    ({"ode": lambda x, u: u}, "not function"),
    ({"ode": [rate, loose]}, "cg.Parameter('loose'"),
    ({"ode": [rate, ca.SX.sym("torque")]}, "Another symbol has that name"),
    ({"ode": [rate, torque + math.nan]}, "NaN constant"),
    ({"ode": [rate, torque * math.inf]}, "infinite constant"),
    ({"ode": [rate, torque.printme(1)]}, "'printme'"),
    ({"ode": np.array(["a", "b"])}, "vector of real numbers"),
    ({"ode": np.array([1j, 0])}, "0.+1.j"),
    ({"dt": None}, "needs dt"),
    ({"dt": 0}, "not 0"),
    ({"dt": math.nan}, "not nan"),
    ({"dt": "0.1"}, "not '0.1'"),
    ({"integrator": "rk45"}, "rk4, euler"),
    ({"substeps": 0}, "at least 1"),
    ({"substeps": 2.5}, "whole number"),
    ({"substeps": 90_000}, "limit"),
)
def test_a_spoiled_model(spoiled, words):
    assert_refused(lambda: cg.Model(**SOUND_MODEL | spoiled), words)


@cases(
    ({"model": SOUND_MODEL}, "must be a cg.Model"),
    ({"horizon": 0}, "at least 1"),
    ({"horizon": 10.0}, "not 10.0"),
    ({"horizon": True}, "not True"),
    ({"horizon": 10**6}, "limit of 20,000"),
    ({"stage_cost": MODEL.state**2}, "ca.sumsqr"),
    ({"stage_cost": None}, "stage_cost must be"),
    ({"stage_cost": COST + loose}, "stage_cost uses 'loose'"),
    ({"stage_cost": COST + math.inf * rate}, "stage_cost holds an infinite"),
    ({"stage_cost": COST * gain * cg.Parameter("gain", 1.0)}, "Two parameters are named 'gain'"),
    ({"stage_cost": COST * cg.Parameter("table", np.ones((10, 1)), per_stage=True)}, "stages 0..10"),
    ({"terminal_cost": COST}, "terminal_cost uses 'torque'"),
    ({"constraints": [torque]}, "not a comparison"),
    ({"constraints": [torque != 1]}, "'!='"),
    ({"constraints": [ca.logic_or(torque <= -1, torque >= 1)]}, "'or'"),
    ({"constraints": [False]}, "false whatever"),
    ({"constraints": ["torque <= 1"]}, "not str"),
    ({"constraints": {"torque": (-1, 1)}}, "not dict"),
    ({"constraints": [torque <= loose]}, "constraints[0] uses 'loose'"),
    ({"constraints": [torque <= math.nan]}, "NaN"),
    ({"constraints": [torque >= math.inf]}, "nothing finite"),
    ({"constraints": [math.inf - rate <= 0]}, "Nothing finite meets"),
    ({"constraints": [torque >= 1, torque <= -1]}, "Crossed bounds: nothing meets '1 <= torque' and"),
    ({"constraints": [ca.fabs(rate) <= -1]}, "nothing meets 'abs(rate) <= -1'"),
    ({"constraints": [rate >= gain, rate <= 1]}, "defaults of their parameters"),
    ({"constraints": [angle + rate >= 1, 2 * angle + 2 * rate <= 1]}, "Crossed bounds"),
    ({"constraints": [torque <= 1, ca.exp(torque) >= 9]}, "No input within its bounds"),
    ({"constraints": [rate <= 1], "terminal_constraints": [rate == 2]}, "'rate <= 1'"),
    ({"terminal_constraints": [torque == 0]}, "terminal_constraints[0] uses 'torque'"),
    ({"iterations": 0}, "iterations is 0"),
    ({"max_iterations": -1}, "max_iterations is -1"),
    ({"initial_guess": np.zeros(9)}, "(10, 1)"),
    ({"initial_guess": (np.zeros((10, 2)), np.zeros(10))}, "(11, 2)"),
    ({"initial_guess": [math.nan]}, "must be finite"),
    ({"initial_guess": angle}, "is SX(angle)"),
    ({"fallback": 6}, "-5 to 5"),
    ({"fallback": [0, 0]}, "has 2 entries"),
    ({"fallback": -angle}, "fallback uses 'angle'"),
    ({"max_missed": -1}, "max_missed is -1"),
    ({"plausible": [angle + rate <= 1]}, "one measurement at a time"),
    ({"plausible": [torque <= 1]}, "plausible[0] uses 'torque'"),
    ({"plausible": [angle <= -1, angle >= 1]}, "'angle <= -1'"),
)
def test_a_spoiled_mpc(spoiled, words):
    assert_refused(lambda: cg.render_c(cg.MPC(**SOUND_MPC | spoiled)), words)


@cases(
    ({"law": [angle, rate]}, "has 2 entries, but needs 1"),
    ({"law": torque}, "law uses 'torque'"),
    ({"law": math.inf * angle}, "an infinite constant"),
    ({"law": cg.Parameter("preview", 0.0, per_stage=True)}, "no horizon"),
    ({"memory": [memory]}, "list of cg.Memory"),
    ({"memory": [cg.Memory(angle, rate)]}, "'angle' twice"),
    ({"memory": [cg.Memory(memory, loose)]}, "update uses 'loose'"),
    ({"constraints": [rate <= 1]}, "Use cg.MPC"),
    ({"constraints": [cg.soft(torque <= 1, 1)]}, "hard bounds"),
)
def test_a_spoiled_law(spoiled, words):
    assert_refused(lambda: cg.Feedback(**{"model": MODEL, "law": -angle} | spoiled), words)


@cases(
    (lambda: cg.Parameter("", 1), "must be text"),
    (lambda: cg.Parameter(1.0, "gain"), "cg.Parameter('name', default)"),
    (lambda: cg.Parameter("p", math.inf), "must be finite"),
    (lambda: cg.Parameter("p", None), "is None"),
    (lambda: cg.Parameter("p", 1e16), "beyond 1e+15"),
    (lambda: cg.Parameter("p", []), "shape (0,)"),
    (lambda: cg.Parameter("p", np.ones((2, 2, 2))), "shape (2, 2, 2)"),
    (lambda: cg.Parameter("p", [[1, 2], [3]]), "must be numbers"),
    (lambda: cg.Parameter("p", np.array([1 + 1j])), "must be real"),
    (lambda: cg.soft(rate <= 1, -1), "not negative"),
    (lambda: cg.soft(rate <= 1, [1, 2]), "2 weights"),
    (lambda: cg.soft(rate <= 1, angle), "weight uses 'angle'"),
    (lambda: cg.Memory(memory, memory, initial=[0, 0]), "needs 1 entry"),
    (lambda: cg.Memory(gain, rate), "'gain' is a parameter"),
    (lambda: cg.lqr(SOUND_MODEL, COST), "must be a cg.Model"),
    (lambda: cg.build(MODEL), "not Model"),
    (lambda: cg.build(free_mpc(), "float16"), "Unknown precision"),
    (lambda: cg.build(free_mpc(), target="z80"), "Unknown target"),
    (lambda: cg.build(cg.Feedback(MODEL, 1e-50 * angle), "float32"), "1e-50"),
    (lambda: cg.build(cg.Feedback(MODEL, 1e50 * angle), "float32"), "1e+50"),
    (lambda: cg.build(full_law()).solve([0, 0]), "makes no plan"),
    (lambda: cg.build(full_law()).step([0, 0, 0]), "needs (2,): angle, rate"),
    (lambda: cg.build(full_law()).step(0.0), "has shape ()"),
    (lambda: cg.build(full_law()).step(["0", "0"]), "real numbers"),
    (lambda: cg.build(full_law()).step(None), "NoneType"),
    (lambda: cg.build(full_law()).step(MODEL.state), "SX"),
    (lambda: setattr(cg.build(full_law()).params, "gain", 1), "There are: gains, limits"),
    (lambda: setattr(cg.build(full_law()).params, "gains", 1), "needs shape (2,)"),
    (lambda: setattr(cg.build(full_mpc()).params, "target", np.zeros(10)), "(11,) or ()"),
)
def test_a_spoiled_call(spoiled, words):
    assert_refused(spoiled, words)


def test_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert_refused(lambda: cg.build(full_law()), "'no-such-compiler' was not found", cg.BuildError)


def test_a_derivative_that_fails_at_rest_is_found_when_generating(tmp_path):
    def with_drag(norm):
        model = cg.Model([angle, rate], torque, ode=[rate, torque - rate * norm(MODEL.state)], dt=0.1)
        return cg.MPC(model, 10, COST)

    with pytest.warns(cg.SpecWarning, match=r"'sqrt\(.*\)' in ode .* at zero.*cg\.smooth_norm"):
        cg.generate(with_drag(ca.norm_2), tmp_path)
    assert cg.build(with_drag(cg.smooth_norm)).solve([0, 0]).status.ok


@pytest.mark.parametrize("infinite", [math.inf, ca.DM([5, math.inf])], ids=["scalar", "vector"])
def test_an_infinite_bound_is_no_mistake(infinite):
    limits = [ca.vertcat(torque, rate) <= infinite, ca.fabs(angle) <= math.inf, rate + math.inf >= 0]
    found = cg.build(free_mpc().replace(constraints=limits)).solve([0.1, 0])
    assert found.cost == pytest.approx(cg.build(free_mpc()).solve([0.1, 0]).cost, rel=1e-9)
