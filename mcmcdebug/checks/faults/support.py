"""Where a model declares its support, as in Stan: is that the support of what ``simulate`` draws?"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.model import ForeignDensity, Rejection
from mcmcdebug.core.results import Comparison, Entry, Record, Witness
from mcmcdebug.core.values import Case, flatten, show
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable

# The bounds of scales, probabilities and correlations.
BOUNDS = (0.0, 1.0, -1.0)
# A bound is called missing at this p-value, which is as nothing beside alpha, however many are tried.
CHANCE = 1e-12
# Stan lets a value break a constraint by 1e-8, so one that is nearer to the bound than this shows nothing.
TOLERANCE = 1e-6
# A bound that is declared refuses every mirror image, so a few tell.
FIRST_TRIED = 10


def too_narrow(context: Context, prior: PriorSample, bad: list[Case], plain: list[Case]) -> list[Record]:
    """Name the variables for which the model rejects simulations.

    It has no density at the `bad` ones. Underflow cannot explain the `plain` ones, nor any that break a bound.
    """
    density = context.user.model.log_joint
    if not isinstance(density, ForeignDensity):
        return []
    certain = set(map(id, plain))
    groups: dict[Line, list[tuple[Case, Rejection]]] = {}
    for case in bad:
        rejection = context.user.call("log_joint", density.rejection, *case, *case)
        if rejection and (rejection.by_bound or id(case) in certain):
            groups.setdefault(rejection.line, []).append((case, rejection))
    records: list[Record] = []
    for (case, rejection), *others in groups.values():
        evidence = f"the model rejects {1 + len(others)} of {len(prior.cases)} simulations", rejection.reason
        advice = "widen the constraint; or, if it is meant, draw only within it in `simulate`"
        variables = rejection.variables or tuple(prior.variables)
        mistake = "a bound cuts the prior" if rejection.by_bound else None
        records += _disagreement(variables, evidence, [rejection.line], Witness("event"), mistake, advice, show(*case))
    return records


def too_wide(context: Context, prior: PriorSample) -> Iterator[Record]:
    """Find the variables that ``simulate`` keeps to one side of a bound, while the model has mass on the other."""
    density = context.user.model.log_joint
    if not isinstance(density, ForeignDensity):
        return
    for variable, bound in product(prior.variables.values(), BOUNDS):
        below, above = np.any([variable.draws < bound, variable.draws > bound], axis=1).tolist()
        one_sided = np.flatnonzero(variable.varies & np.not_equal(below, above))
        if one_sided.size and _chance_of_one_side(context, prior, variable, one_sided[0], bound) < CHANCE:
            side, keyword = ("above", "upper") if below[one_sided[0]] else ("below", "lower")
            fact = f"the model lets `{variable.name}` go {side} {bound:g}; none of {len(prior.cases)} simulations does"
            advice = f"declare it with <{keyword}={bound:g}>, or let `simulate` draw it there"
            lines = density.lines_using(variable.name, with_data=False)[-1:]
            yield from _disagreement((variable.name,), (fact,), lines, Witness("test"), "missing bound", advice)


def _chance_of_one_side(context: Context, prior: PriorSample, variable: Variable, index: int, bound: float) -> float:
    """Return the chance, under the model, that one coordinate falls on the side of `bound` that it did, every time.

    Given all else and its distance from the bound, each side has odds in proportion to the density there.
    """
    user, name, log_chance = context.user, variable.name, 0.0
    for count, (case, here) in enumerate(zip(prior.cases, prior.log_joints, strict=True)):
        x = flatten(case.params[name])[index]
        mirrored = user.log_joint_or_nan(*case.changed(name, 2 * bound - x, index))
        if math.isfinite(mirrored - here) and abs(x - bound) > TOLERANCE:
            log_chance -= np.logaddexp(0.0, mirrored - here)
        if count == FIRST_TRIED and not log_chance:
            break
    return math.exp(log_chance)


def _disagreement(
    variables: tuple[str, ...],
    evidence: tuple[str, ...],
    lines: list[Line],
    witness: Witness,
    mistake: str | None,
    advice: str,
    state: str | None = None,
) -> Iterator[Record]:
    yield Entry("log_joint", "failed", evidence[0])
    yield Comparison(
        subject="log_joint",
        variables=variables,
        agrees=False,
        witness=witness,
        evidence=evidence,
        source=marked_source(lines),
        mistake=mistake,
        help=advice,
        state=state,
    )
