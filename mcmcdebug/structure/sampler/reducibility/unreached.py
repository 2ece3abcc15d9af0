"""Look for a part of the posterior that the sampler never visits, though each coordinate moves.

Such a sampler keeps something as it was at the start: a sign, a parity or a total. We look for one that no run changes,
and then for a likely state in which it differs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from mcmcdebug.core.values import Case, Floats, Params, coordinate, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable
from mcmcdebug.structure.sampler.constraints import ignores_data, tied_to_data
from mcmcdebug.structure.sampler.traits import LONG_RUN

# Short runs, on this many data sets, rule most features out.
DATA_SETS, SHORT_RUN = 12, 4
# A state is likely if its log density is no more than this below that of a draw from the posterior.
LIKELY = 2.0
# A long run is shared among this many data sets, each of which must have a likely state that it does not reach.
WITNESSES = 4
# Coordinates that are tried for each feature.
MOST_TRIED = 3


@dataclass(frozen=True)
class Feature:
    """A function of one variable. It has a value for each coordinate, or one for the `whole` of them."""

    words: str
    of: Callable[[Floats], Floats]
    discrete: bool
    whole: bool = False


FEATURES = (
    Feature("the sign of {}", np.sign, discrete=False),
    Feature("the sum of {}", lambda x: x.sum(keepdims=True), discrete=True, whole=True),
    Feature("whether {} is odd or even", lambda x: x % 2, discrete=True),
    Feature("whether the sum of {} is odd or even", lambda x: x.sum(keepdims=True) % 2, discrete=True, whole=True),
)


class Unreached(NamedTuple):
    """What never changes, and a change of one coordinate that would change it, with its `gain` in log density."""

    variable: str
    kept: str
    change: str
    gain: float


class _Suspect(NamedTuple):
    variable: Variable
    feature: Feature
    at: int

    def value(self, params: Params) -> float:
        return float(self.feature.of(flatten(params[self.variable.name]))[self.at])


def unreached(context: Context, prior: PriorSample, moving: Iterable[str]) -> Unreached | None:
    """Return the first such part that is found, among variables all of whose coordinates move."""
    variables = [prior.variables[name] for name in moving]
    variables = [variable for variable in variables if variable.shape is not None and not variable.canonical]
    if context.user.model.log_joint is None:
        return None
    for suspect in _suspects(context, prior.finite_cases[:DATA_SETS], variables):
        witnesses = list(islice(_witnesses(context, prior, suspect), WITNESSES))
        if len(witnesses) < WITNESSES or tied_to_data(context, suspect.variable.name) or ignores_data(context):
            continue
        if not any(_changes(context, case, suspect) for case, _ in witnesses):
            return max((found for _, found in witnesses), key=lambda found: found.gain)
    return None


def _suspects(context: Context, cases: Sequence[Case], variables: Sequence[Variable]) -> Iterator[_Suspect]:
    """Yield features that differ between draws of ``simulate``, but that short runs never change."""
    pairs = [(v, feature) for v in variables for feature in FEATURES if feature.discrete == v.discrete]
    still = [np.ptp([feature.of(row) for row in v.draws], axis=0) > 0 for v, feature in pairs]
    rng = context.rng("unreached")
    for case in cases:
        if not any(mask.any() for mask in still):
            return
        for params in context.user.fresh(case).states(rng, SHORT_RUN):
            for (variable, feature), mask in zip(pairs, still, strict=True):
                old, new = (flatten(state[variable.name]) for state in (case.params, params))
                mask &= old.shape == new.shape and feature.of(old) == feature.of(new)
    for (variable, feature), mask in zip(pairs, still, strict=True):
        yield from (_Suspect(variable, feature, index) for index in np.flatnonzero(mask)[:MOST_TRIED].tolist())


def _witnesses(context: Context, prior: PriorSample, suspect: _Suspect) -> Iterator[tuple[Case, Unreached]]:
    """Yield cases with a likely neighbour. Those nearest to zero come first: a right sampler crosses it soonest."""
    variable, feature, density = suspect.variable, suspect.feature, context.user.log_joint_or_nan
    pairs = list(pairwise(prior.finite_cases))
    if not feature.discrete:
        pairs.sort(key=lambda pair: abs(flatten(pair[0].params[variable.name])[suspect.at]))
    for turn, (case, other) in enumerate(pairs[: 8 * WITNESSES]):
        index = turn % variable.size if feature.whole else suspect.at
        old = flatten(case.params[variable.name])[index]
        new = flatten(other.params[variable.name])[index] if feature.discrete else -old
        neighbour = case.changed(variable.name, new, index).params
        if suspect.value(neighbour) == suspect.value(case.params):
            continue
        if (gain := density(neighbour, case.data) - density(*case)) > -LIKELY:
            name = f"`{coordinate(variable.name, variable.shape or (), index)}`"
            kept = feature.words.format(f"`{variable.name}`" if feature.whole else name)
            yield case, Unreached(variable.name, kept, f"{name} from {old:.3g} to {new:.3g}", gain)


def _changes(context: Context, case: Case, suspect: _Suspect) -> bool:
    chain, rng, start = context.user.fresh(case), context.rng("unreached", "long"), suspect.value(case.params)
    moves = chain.moves(rng, context.user.updates * (LONG_RUN // WITNESSES))
    return any(suspect.value(after) != start for *_, after in moves)
