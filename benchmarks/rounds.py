"""Interleaved rounds and their statistics. A machine's speed drifts, so solvers take turns within each round."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .driver import Cold, ColdSolver, Loop, LoopSolver

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


class Steps(NamedTuple):
    """One solver's closed loops: one for each sequence of disturbances, repeated in every round."""

    seconds: np.ndarray  # (rounds, the steps of all loops)
    cost: float  # the mean over the loops
    failures: int  # in all loops together

    @property
    def settled(self) -> np.ndarray:
        """Each step's median over the rounds. The loops are deterministic, so this drops interrupts and no work."""
        return np.median(self.seconds, axis=0)

    @property
    def median(self) -> float:
        return float(np.median(self.settled))

    @property
    def worst(self) -> float:
        return float(self.settled.max())


def interleave(keys: Sequence[Key], run: Callable[[Key], Result], rounds: int) -> dict[Key, list[Result]]:
    results: dict[Key, list[Result]] = {key: [] for key in keys}
    for index in range(rounds):
        for key in reversed(keys) if index % 2 else keys:
            results[key].append(run(key))
    return results


def cold_rounds(solvers: Mapping[Key, ColdSolver], rounds: int) -> dict[Key, list[Cold]]:
    return interleave(list(solvers), lambda key: solvers[key].cold(), rounds)


def loop_rounds(solvers: Mapping[Key, LoopSolver], disturbances: Sequence[np.ndarray], rounds: int) -> dict[Key, Steps]:
    results = interleave(list(solvers), lambda key: [solvers[key].loop(draws) for draws in disturbances], rounds)
    return {key: _steps(runs) for key, runs in results.items()}


def median_seconds(runs: Sequence[Cold]) -> float:
    return float(np.median([run.seconds for run in runs]))


def cold_ratio(theirs: Sequence[Cold], ours: Sequence[Cold]) -> float:
    return float(np.median([a.seconds / b.seconds for a, b in zip(theirs, ours, strict=True)]))


def step_ratios(theirs: Steps, ours: Steps) -> tuple[float, float]:
    """Of the median steps and of the worst steps, each as the median over the rounds of that round's ratio."""
    median = np.median(theirs.seconds, axis=1) / np.median(ours.seconds, axis=1)
    worst = theirs.seconds[:, theirs.settled.argmax()] / ours.seconds[:, ours.settled.argmax()]
    return float(np.median(median)), float(np.median(worst))


def _steps(runs: Sequence[Sequence[Loop]]) -> Steps:
    seconds = np.array([np.concatenate([loop.seconds for loop in loops]) for loops in runs])
    return Steps(seconds, float(np.mean([loop.cost for loop in runs[-1]])), sum(loop.failures for loop in runs[-1]))
