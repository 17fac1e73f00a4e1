"""A Kalman filter as in a textbook, in NumPy: a full covariance, and all readings at once in Joseph's form.

It shares the specification's CasADi formulas with the generated C, and nothing of its algorithm.
"""

import casadi as ca
import numpy as np

from ctrlgen.methods.estimators.filters import Filter
from ctrlgen.methods.estimators.measurement import innovation

_NEAR_GATE = 0.9  # from this share of the gate on, a reading may be skipped


class DenseFilter:
    """`parameters` are the symbols of all that are given, and each method takes their values."""

    def __init__(self, spec: Filter, parameters: ca.SX) -> None:
        self.spec, problem, chart = spec, spec.problem, spec.problem.chart
        reading, change = ca.SX.sym("reading", spec.output.numel()), ca.SX.sym("change", chart.size)
        noises = [problem.process_noise.covariance, problem.input_noise.covariance]
        motion = [chart.following, problem.transition, problem.actuation, *noises]
        sensing = [
            innovation(reading, spec.output, spec.model),
            problem.sensitivity,
            problem.measurement_noise.covariance,
        ]
        self._motion = ca.Function("motion", [chart.point, spec.model.input, parameters], motion)
        self._sensing = ca.Function("sensing", [chart.point, reading, parameters], sensing)
        self._moved = ca.Function("moved", [chart.point, change], [chart.moved(change)])
        self.estimate, self.covariance = problem.start.copy(), problem.first_error.nominal
        self._is_heard = np.zeros(spec.output.numel(), bool)

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation of each error or, with a fixed gain, of its correction."""
        steady = self.spec.steady
        return np.sqrt(steady.gain**2 @ steady.innovation_variances if steady else np.abs(np.diag(self.covariance)))

    def seed(self, reading: np.ndarray, missing: np.ndarray) -> None:
        for state, row in self.spec.problem.seeded.items():
            if not missing[row]:
                self.estimate[state] = reading[row]
        self.estimate = self.spec.problem.chart.unit(self.estimate)

    def predict(self, input: np.ndarray, parameters: np.ndarray) -> None:
        following, f, b, q, q_input = (part.full() for part in self._motion(self.estimate, input, parameters))
        self.estimate = following.ravel()
        if self.spec.steady is None:
            self.covariance = f @ self.covariance @ f.T + q + b @ q_input @ b.T

    def correct(self, reading: np.ndarray, missing: np.ndarray, parameters: np.ndarray) -> bool:
        """Returns whether the result holds: not if the gate may have skipped a reading, or the algebra fails."""
        steady, present = self.spec.steady, ~missing
        error, h, r = (part.full() for part in self._sensing(self.estimate, np.where(missing, 0, reading), parameters))
        error, h, r = error[present, 0], h[present], r[np.ix_(present, present)]
        if steady:
            gain, surprise = steady.gain[:, present], error / np.sqrt(steady.innovation_variances[present])
        else:
            s = h @ self.covariance @ h.T + r
            try:
                gain, surprise = (
                    np.linalg.solve(s, h @ self.covariance).T,
                    np.linalg.solve(np.linalg.cholesky(s), error),
                )
            except np.linalg.LinAlgError:
                return False
            rest = np.eye(len(gain)) - gain @ h
            self.covariance = rest @ self.covariance @ rest.T + gain @ r @ gain.T
        self.estimate = self._moved(self.estimate, gain @ error).full().ravel()
        is_gated = np.any(np.abs(surprise[self._is_heard[present]]) > _NEAR_GATE * (self.spec.gate or np.inf))
        self._is_heard |= present  # a sensor's first reading is always believed
        return bool(np.isfinite(self.estimate).all() and not is_gated)
