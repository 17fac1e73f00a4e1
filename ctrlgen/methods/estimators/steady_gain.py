"""The gain that a Kalman filter settles to."""

from typing import NamedTuple

import numpy as np

from ctrlgen.errors import SpecError


class SteadyGain(NamedTuple):
    gain: np.ndarray  # K, of shape (errors, measurements): the correction is K times the innovation
    innovation_variances: np.ndarray


def steady_gain(f: np.ndarray, h: np.ndarray, q: np.ndarray, r: np.ndarray, names: tuple[str, ...]) -> SteadyGain:
    """For the transition `f`, the sensitivity `h` and the covariances `q` and `r` of process and measurement noise."""
    from scipy.linalg import solve_discrete_are

    spread = np.sqrt(np.diag(r))
    try:
        p = solve_discrete_are(f.T, h.T / spread, (q + q.T) / 2, r / np.outer(spread, spread))
        s = h @ p @ h.T + r
        gain = np.linalg.solve(s, h @ p).T
    except (np.linalg.LinAlgError, ValueError):
        s, gain = r, np.zeros(h.T.shape)
    values, vectors = np.linalg.eig(f - gain @ h @ f)
    if np.abs(values).max() > 1 - 1e-9:
        name = names[np.abs(vectors[:, np.abs(values).argmax()]).argmax()]
        raise SpecError(
            f"No steady gain corrects an error in '{name}': no noise drives it, so the filter would stop listening. "
            "Raise its process_noise or disturbance_noise."
        )
    return SteadyGain(gain, np.diag(s))
