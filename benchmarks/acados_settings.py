"""How acados is set up for each problem. `python -m benchmarks --tune` searches for better entries."""

from dataclasses import dataclass
from typing import Literal

FULL = 0  # as a condensed horizon: no stages are left, and the QP is dense


@dataclass(frozen=True)
class Settings:
    condensed_horizon: int
    mode: Literal["SPEED_ABS", "SPEED", "BALANCE"]  # HPIPM's
    warm_start: int = 0  # acados's qp_solver_warm_start
    method: Literal["gauss_newton", "anderson", "exact", "exact_mirror", "exact_convexify"] = "gauss_newton"


# For each problem, the settings of the cold solve and of the real-time iteration.
TUNED = {
    "cartpole": (Settings(FULL, "SPEED_ABS", 2, "exact"), Settings(FULL, "SPEED_ABS")),
    "unicycle": (Settings(12, "SPEED", 2, "exact_mirror"), Settings(12, "SPEED_ABS")),
    "quadrotor": (Settings(FULL, "SPEED", 2, "exact"), Settings(2, "SPEED_ABS")),
    "quadrotor_obstacles": (Settings(12, "SPEED", 2, "anderson"), Settings(16, "SPEED_ABS")),
    "chain3": (Settings(5, "SPEED", 3), Settings(5, "SPEED_ABS")),
    "chain7": (Settings(FULL, "SPEED", 3, "anderson"), Settings(FULL, "SPEED_ABS")),
}


def settings_for(name: str, horizon: int) -> tuple[Settings, Settings]:
    """The tuned settings, or for another problem a first guess: blocks of four stages."""
    blocks = max(1, horizon // 4)
    return TUNED.get(name, (Settings(blocks, "BALANCE"), Settings(blocks, "SPEED_ABS")))
