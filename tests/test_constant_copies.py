"""Constant arrays reach memory intact. With AVX-512, GCC 12 fills a run of equal values over the zeros after it."""

import casadi as ca
import numpy as np
import pytest

import ctrlgen as cg


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("run", [4, 11, 20])
def test_defaults_of_equal_values_then_zeros(precision, run):
    defaults = np.r_[np.full(run, 3.0), np.zeros(24 - run)]
    x, u, weights = ca.SX.sym("x"), ca.SX.sym("u"), cg.Parameter("weights", defaults)
    law = cg.Feedback(cg.Model(x, u, ode=u, dt=0.1), -ca.sum1(weights) * x)
    built = cg.build(law, precision)
    np.testing.assert_array_equal(built.params.weights, defaults)
    np.testing.assert_allclose(built.step([1.0]), [-3.0 * run])
