"""Find the labels and signs that a sampler fixes by convention, as by sorting the components after each draw.

Where ``log_joint`` is the same either way, that is no error, so the tests must then ignore those labels and signs.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import Floats, Params, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.model.symmetry import Relabelling, Symmetry, find_symmetries
from mcmcdebug.structure.sampler.traits import UpdateTraits

# Simulations from which an update must end on one side. By chance, a coordinate does so once in 2^29 times.
CASES = 30
# Clusters may be as large as each other. Of twice as many simulations, so many must show that the first is the larger.
UNEQUAL = 20


def fixed_symmetries(context: Context, traits: Mapping[str, UpdateTraits]) -> tuple[Symmetry, ...]:
    """Return the symmetries of which some update always takes one side, though ``simulate`` takes either.

    Labels that ``simulate`` itself numbers by size are among them.
    """
    user, cases = context.user, context.once(usual_sample).finite_cases[:CASES]
    if not user.simulated or len(cases) < CASES:
        return ()
    return tuple(
        symmetry
        for symmetry in find_symmetries(user, cases)
        if _is_drawn_by_size(context, symmetry)
        or (
            not _one_sided(symmetry, (case.params for case in cases))
            and any(_fixes(context, update, traits[update.name], symmetry) for update in user.updates)
        )
    )


def numbered_by_size(context: Context, name: str) -> bool:
    """Tell whether a variable holds labels that ``simulate`` numbers by the size of their clusters."""
    prior = context.once(usual_sample)
    plain = [Symmetry("labels", (Relabelling("rename", (name,), base=base),)) for base in (0, 1)]
    if prior.variables[name].labels is None or not any(_is_drawn_by_size(context, guess) for guess in plain):
        return False
    found = find_symmetries(context.user, prior.finite_cases[:CASES])
    return any(name in symmetry.variables and _is_drawn_by_size(context, symmetry) for symmetry in found)


def _is_drawn_by_size(context: Context, symmetry: Symmetry) -> bool:
    return _by_size(symmetry, (case.params for case in context.once(usual_sample).finite_cases[: 2 * CASES]))


def _fixes(context: Context, update: Update, seen: UpdateTraits, symmetry: Symmetry) -> bool:
    if seen.moves.isdisjoint(symmetry.variables):
        return False
    walked = [after for _, after in seen.steps]
    try:
        if _one_sided(symmetry, walked) and _one_sided(symmetry, _results(context, update, CASES)):
            return True
        return _by_size(symmetry, walked, 1) and _by_size(symmetry, _results(context, update, 2 * CASES))
    except UserCodeError:  # it is for the checks to tell whether that is a fault
        return False


def _results(context: Context, update: Update, count: int) -> Iterator[Params]:
    rng = context.rng("identifying", update.name)
    for case in context.once(usual_sample).finite_cases[:count]:
        yield context.user.fresh(case).after(rng, [update])


def _one_sided(symmetry: Symmetry, states: Iterable[Params]) -> bool:
    """Tell whether some number always goes the same way when the first two labels trade places, or the sign changes."""
    always = None
    for params in states:
        if symmetry.count(params) < 2:
            continue
        sides = _sides(symmetry, params)
        size = len(sides) if always is None else min(len(sides), len(always))
        always = sides if always is None else np.where(sides[:size] == always[:size], sides[:size], 0.0)
        if not always.any():
            return False
    return always is not None


def _by_size(symmetry: Symmetry, states: Iterable[Params], unequal: int = UNEQUAL) -> bool:
    """Tell whether the first label is never the rarer of the first two, or else never the commoner."""
    if not (labels := next((move for move in symmetry.moves if move.how == "rename"), None)):
        return False
    sides: Counter[float] = Counter()
    for params in states:
        z = flatten(params[labels.names[0]]) - labels.base
        sides[np.sign(np.sum(z == 0) - np.sum(z == 1))] += 1
        if sides[1] and sides[-1]:
            return False
    return sides[1] + sides[-1] >= unequal


def _sides(symmetry: Symmetry, params: Params) -> Floats:
    swapped = symmetry.apply(params, np.r_[1, 0, 2 : symmetry.count(params)])
    ours, theirs = (flatten([state[name] for name in symmetry.variables]) for state in (params, swapped))
    return np.sign(np.nan_to_num(ours - theirs))
