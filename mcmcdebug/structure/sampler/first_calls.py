"""Find what a sampler keeps from its first calls, and would use on other data."""

from contextlib import suppress
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, Floats, flatten, same
from mcmcdebug.execution.constants import PROBES
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.memos import Slot
from mcmcdebug.structure.model.prior_sample import usual_sample


def find_leaks(context: Context) -> None:
    """Have each fit begin as the first did, if one that follows another gives other draws."""
    memos, cases = context.user.guard.memos, context.once(usual_sample).finite_cases

    def fit(number: int) -> Any:
        with suppress(UserCodeError):  # the checks will meet that, and report it
            return context.user.raw_fit(cases[number].data, PROBES, context.rng("leaks", number))

    fit(0)
    memos.leaks = bool(memos.before and memos.before.leaks(fit))


def find_memos(context: Context) -> bool:
    """Tell whether the updates have filled any memos, and have those restored for each data set from now on.

    A memo is a dict, or is left alone by a sweep on other data, and what fills it follows from the data alone. So a
    trace or a count is none; nor is a table of constants; nor is a value that goes stale when the params move.
    """
    memos = context.user.guard.memos
    first, second, *_ = context.once(usual_sample).finite_cases
    if memos.slots or not memos.before or same(first.data, second.data) or not (changed := memos.before.changed()):
        return False
    now = {slot: slot.now() for slot in changed}
    _swept(context, second, 0)
    tables = [slot for slot in changed if isinstance(slot.variable.value, dict)]
    kept = [slot for slot in changed if not now[slot].has_changed]
    for slots in (kept, *([table] for table in tables if table not in kept)):
        is_memo = _follow_from_data(context, slots, second)
        memos.slots += slots if is_memo else []
        for slot in slots:
            (slot if is_memo else now[slot]).restore()
    return bool(memos.slots)


def _follow_from_data(context: Context, kept: list[Slot], case: Case) -> bool:
    """Restore them twice, and see that other data fill them anew, and alike from two states."""
    fillings = [_filling(kept)]
    for seed in (1, 2):
        for slot in kept:
            slot.restore()
        later = _swept(context, case, seed) if fillings[0].size else None
        if later is None or not all(slot.has_changed for slot in kept):
            return False
        fillings.append(_filling(kept))
        case = later
    return same(*fillings[1:]) and not same(*fillings[:2])


def _filling(slots: list[Slot]) -> Floats:
    return np.unique(flatten([slot.numbers for slot in slots]))


def _swept(context: Context, case: Case, seed: int) -> Case | None:
    with suppress(UserCodeError):  # the checks will meet that, and report it
        return context.user.exercise(case, context.rng("memos", seed))
    return None
