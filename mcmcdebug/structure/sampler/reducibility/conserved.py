"""Look for a weighted sum of coordinates that no sweep ever changes. Each coordinate may move, and yet not freely."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mcmcdebug.core.values import Case, Floats, Params, coordinate, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable
from mcmcdebug.structure.model.ties import independent
from mcmcdebug.structure.sampler.constraints import equality, tied_to_data
from mcmcdebug.structure.sampler.traits import LONG_RUN

MOST_COORDINATES = 50
# Moves that are this much smaller in one direction than in the others are rounding error there.
FLAT = 1e-11
# Each coordinate must have moved this many times for each dimension, or the moves may just be too few to span them.
MOVES_EACH = 5
# The step, in prior sd or as a share of a positive value, by which log_joint is asked whether the sum may change.
NUDGE = 1e-3
# Weights below this share of the largest are rounding. A formula shows this many terms.
LEAST_WEIGHT, MOST_TERMS = 1e-6, 6


class Conserved(NamedTuple):
    """A sum that stays as it is. It is `proved` to be a fault if ``simulate`` is known to leave it free."""

    variables: tuple[str, ...]
    formula: str
    proved: bool


def conserved(context: Context, prior: PriorSample, moving: Collection[str]) -> Conserved | None:
    """Return such a sum, of the values or of the logs of positive ones. Every coordinate of `moving` moves."""
    variables = _candidates(context, prior, moving)
    size = sum(variable.size for variable in variables)
    if size < 2:
        return None
    case = prior.finite_cases[0]
    states = _run_while_flat(context, case, variables, size)
    for logs in (False, True):
        steps = _steps(states, variables, logs)
        weights = _flat_direction(steps)
        if weights is not None and np.count_nonzero(steps, axis=0).min() >= MOVES_EACH * size:
            return _described(context, case, variables, weights, logs)
    return None


def _candidates(context: Context, prior: PriorSample, moving: Collection[str]) -> list[Variable]:
    """Return the continuous variables that obey no constraint. What ``simulate`` ties together is rightly conserved."""
    variables = [prior.variables[name] for name in moving]
    variables = [variable for variable in variables if not variable.discrete and not equality(prior, variable)]
    if not 2 <= sum(variable.size for variable in variables) <= MOST_COORDINATES:
        return []
    ranks = context.once(independent)
    return [v for v in variables if ranks[v.name] != "bound" and not tied_to_data(context, v.name)]


def _run_while_flat(context: Context, case: Case, variables: Sequence[Variable], size: int) -> list[Params]:
    """Run a chain, for twice as long each time, until its moves span every direction or it is a long run."""
    rng, chain = context.rng("conservation"), context.user.fresh(case)
    states = [chain.params()]
    while len(states) <= LONG_RUN:
        states += chain.states(rng, len(states) + 2 * size)
        if all(_flat_direction(_steps(states, variables, logs)) is None for logs in (False, True)):
            break
    return states


def _steps(states: Sequence[Params], variables: Sequence[Variable], logs: bool) -> Floats:
    """Return the change in each coordinate (columns) from each state to the next, with positive ones as `logs`."""
    columns = []
    for variable in variables:
        values = np.array([flatten(state[variable.name]) for state in states])
        columns.append(np.log(values) if logs and variable.floor is not None else values)
    return np.diff(np.hstack(columns), axis=0)


def _flat_direction(steps: Floats) -> Floats | None:
    if not np.isfinite(steps).all():
        return None
    scale = np.where(steps.any(axis=0), np.linalg.norm(steps, axis=0), 1.0)
    _, singular, directions = np.linalg.svd(steps / scale, full_matrices=False)
    return directions[-1] / scale if singular[-1] <= FLAT * singular[0] else None


def _described(context: Context, case: Case, among: list[Variable], weights: Floats, logs: bool) -> Conserved | None:
    """Write the sum in the user's names, unless it is ``log_joint`` itself that holds it still."""
    weights = weights / weights[np.argmax(np.abs(weights))]
    places = [(variable, index) for variable in among for index in range(variable.size)]
    terms = [(*places[i], weights[i]) for i in np.flatnonzero(np.abs(weights) > LEAST_WEIGHT)]
    variable, index, _ = terms[0]
    if context.user.model.log_joint is not None and not context.user.in_support(*variable.nudged(case, index, NUDGE)):
        return None
    words = []
    for variable, index, weight in terms[:MOST_TERMS]:
        name = coordinate(variable.name, variable.shape or (), index)
        words.append(f"{weight:+.2g} * " + (f"log({name})" if logs and variable.floor is not None else name))
    if len(terms) > MOST_TERMS:
        words.append("...")
    involved = tuple(dict.fromkeys(variable.name for variable, *_ in terms))
    ranks = context.once(independent)
    return Conserved(involved, " ".join(words), all(ranks[name] == "free" for name in involved))
