"""An MPC as a list of stages: the form every other solver is given."""

from ctrlgen.validation.stages import Stage, plan_cost, unroll

__all__ = ["Stage", "plan_cost", "unroll"]
