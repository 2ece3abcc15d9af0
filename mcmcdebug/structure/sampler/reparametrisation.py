"""Find the pairs of updates that change the coordinates and change them back, as in interweaving.

Neither keeps the distribution, and nor do the updates between them, which work in the other coordinates. Each of those
is tested with the pair around it.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import GATHERED_ROUNDING, same
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.traits import UpdateTraits, moved

# States that the second update must bring back.
CASES = 6


class Detour(NamedTuple):
    """The places in the sweep of the update that leaves the model's coordinates, and of the one that comes back."""

    out: int
    back: int


def find_detours(context: Context, traits: Mapping[str, UpdateTraits], bookkeeping: Collection[str]) -> list[Detour]:
    """Return the detours. The way out may draw something, such as a working scale; the way back may not."""
    updates, found = context.user.updates, list[Detour]()
    for back, last in enumerate(updates):
        # One that needs what another draws has been seen only with that one, and so with its chance.
        firsts = updates if traits[last.name].deterministic else context.user.prerequisites.get(last.name, ())
        for out in reversed(range(back - 1)):
            first, is_free = updates[out], not any(out in detour for detour in found)
            shares = traits[first.name].moves & traits[last.name].moves
            if first in firsts and is_free and shares and _undoes(context, first, last, bookkeeping):
                found.append(Detour(out, back))
                break
    return found


def _undoes(context: Context, first: Update, last: Update, bookkeeping: Collection[str]) -> bool:
    """Two flips of a momentum undo each other too, but each keeps the log joint, and can be tested alone."""
    user, departures = context.user, 0
    rng = context.rng("detour", first.name, last.name)
    try:
        for case in context.once(usual_sample).finite_cases[:CASES]:
            (_, start, there), (*_, end) = user.fresh(case).moves(rng, [first, last])
            if not all(same(start[n], end[n], rtol=GATHERED_ROUNDING) for n in end if n not in bookkeeping):
                return False
            before, after = (user.log_joint_or_nan(params, case.data) for params in (start, there))
            is_level = same(before, after, rtol=GATHERED_ROUNDING)
            departures += bool(moved(start, there)) and (user.model.log_joint is None or not is_level)
    except UserCodeError:  # it is for the checks to tell whether that is a fault
        return False
    return departures > CASES / 2
