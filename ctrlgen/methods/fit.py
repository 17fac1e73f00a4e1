"""Whether the blocks around a controller fit its model."""

import math
from typing import Any

from ctrlgen.errors import SpecError
from ctrlgen.methods.estimator import Estimator
from ctrlgen.methods.law import Augmentation
from ctrlgen.specification.model import Model
from ctrlgen.symbolic import entries


def check_blocks(model: Model, estimator: Any, augmentation: Any, drives_plant: bool) -> None:
    if augmentation is not None:
        if not isinstance(augmentation, Augmentation):
            raise SpecError(f"augmentation must be a cg.Augmentation, not {type(augmentation).__name__}.")
        augmentation.check(model, follows=True)
    if estimator is not None and not isinstance(estimator, Estimator):
        raise SpecError(f"estimator must be one, such as cg.EKF, not {type(estimator).__name__}.")
    if estimator is not None and drives_plant:
        _check_same_plant(model, estimator.model)


def _check_same_plant(model: Model, estimated: Model) -> None:
    """The two may differ in their dynamics alone."""
    for kind, ours, theirs in (("state", model.state, estimated.state), ("input", model.input, estimated.input)):
        if [s.element_hash() for s in entries(ours)] != [s.element_hash() for s in entries(theirs)]:
            raise SpecError(
                f"The estimator's model has the {kind} {theirs}, but the controller's has {ours}. Build both from "
                "the same symbols, in the same order."
            )
    if not math.isclose(model.dt or 0, estimated.dt or 0):
        raise SpecError(
            f"The estimator's model has dt={estimated.dt}, but the controller's has dt={model.dt}. Give both the same "
            "period; a slower sensor is flagged as missing in between."
        )
    if model.delay_steps != estimated.delay_steps:
        raise SpecError(
            f"The estimator's model has a delay of {estimated.delay_steps} periods, but the controller's has "
            f"{model.delay_steps}. Give both the same input_delay."
        )
