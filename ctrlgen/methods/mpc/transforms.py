"""Input rates and longer stages, as changes to the problem that the solver never hears of."""

from dataclasses import replace

import casadi as ca
import numpy as np

from ctrlgen.methods.mpc.problem import Guess, Problem
from ctrlgen.specification.constraints import Row
from ctrlgen.specification.parameter import Parameter, declaration_of
from ctrlgen.symbolic import entries, stack


def with_stage_lengths(problem: Problem, periods: tuple[int, ...]) -> Problem:
    """Stage k lasts `periods[k]` control periods, and its cost counts that many times."""
    if set(periods) == {1}:
        return problem
    length = Parameter("stage_periods", np.c_[[*periods, periods[-1]]], per_stage=True)
    model = problem.model

    def lengthened(row: Row) -> Row:
        return row if row.weight is None else replace(row, weight=length * row.weight)

    return replace(
        problem,
        model=model.changed(next_state=model.after(length, periods)),
        stage_cost=length * problem.stage_cost,
        limits=replace(problem.limits, path=tuple(map(lengthened, problem.limits.path))),
        stage_periods=declaration_of(length),
    )


def with_last_inputs(problem: Problem) -> Problem:
    """Each input whose rate is used gets a state, its last value, and the rate becomes their difference quotient."""
    model, limits = problem.model, problem.limits
    formulas = stack([problem.stage_cost, *(row.expression for row in limits.path)])
    rated = tuple(index for index, rate in enumerate(entries(model.input_rate)) if ca.depends_on(formulas, rate))
    if not rated:
        return problem
    inputs, rates = model.input[list(rated)], model.input_rate[list(rated)]
    last = stack([ca.SX.sym(f"last_{model.input_names[index]}") for index in rated])
    duration = model.period * (problem.stage_periods.symbol if problem.stage_periods else 1)

    def restated(value: ca.SX) -> ca.SX:
        return ca.substitute(value, rates, (inputs - last) / duration)

    def restated_row(row: Row) -> Row:
        if not ca.depends_on(row.expression, rates):
            return row
        return replace(row, expression=restated(row.expression), uses_state=True, is_firm=not row.uses_state)

    guess = problem.guess
    if guess and guess.states is not None:
        before = np.broadcast_to(guess.inputs, (problem.horizon, model.nu))[[0, *range(problem.horizon)]][
            :, list(rated)
        ]
        guess = Guess(np.c_[np.broadcast_to(guess.states, (problem.horizon + 1, model.nx)), before], guess.inputs)
    return replace(
        problem,
        model=model.changed(
            state=ca.vertcat(model.state, last),
            next_state=ca.vertcat(model.next_state, inputs),
            ode=None if model.ode is None else ca.vertcat(model.ode, (inputs - last) / model.period),
        ),
        stage_cost=restated(problem.stage_cost),
        limits=replace(limits, path=tuple(map(restated_row, limits.path))),
        guess=guess,
        remembered_inputs=rated,
    )
