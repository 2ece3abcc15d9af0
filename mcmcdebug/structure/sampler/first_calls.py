"""Find what a sampler keeps from its first calls, and would use on other data."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import GATHERED_ROUNDING, Case, Floats, flatten, same
from mcmcdebug.execution.constants import PROBES
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.memos import Slot, numbers_in
from mcmcdebug.structure.model.prior_sample import usual_sample

# In so many sweeps, a param that a table's key leaves out will have moved.
_TABLE_SWEEPS = 8
# Of dicts inside dicts.
_DEEPEST = 3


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

    A sweep on other data leaves a memo alone, or only adds keys to it, and what fills it follows from the data alone.
    So a trace or a count is none; nor is a table of constants; nor is a value that goes stale when the params move.
    """
    memos = context.user.guard.memos
    first, second, *_ = context.once(usual_sample).finite_cases
    if memos.slots or not memos.before or same(first.data, second.data) or not (changed := memos.before.changed()):
        return False
    now = {slot: slot.now() for slot in changed}
    dicts = {slot: _entries([slot]) for slot in changed if isinstance(slot.content, dict)}
    _swept(context, second, 0)
    tables = [slot for slot, entries in dicts.items() if not _conflict(entries, _entries([slot]))]
    kept = [slot for slot in changed if not now[slot].has_changed]
    for slots, sweeps in ((kept, 2), *(([table], _TABLE_SWEEPS) for table in tables)):
        is_memo = set(slots) <= set(memos.slots) or _follow_from_data(context, slots, sweeps)
        memos.slots += [slot for slot in slots if is_memo and slot not in memos.slots]
        for slot in slots:
            (slot if is_memo else now[slot]).restore()
    return bool(memos.slots)


def _follow_from_data(context: Context, slots: list[Slot], sweeps: int) -> bool:
    """Fill them anew in each of some sweeps. No entry may differ between those, and some entry must on other data."""
    first, second, *_ = context.once(usual_sample).finite_cases
    walked, known, case = _entries(slots), dict[Any, Floats](), second
    for seed in range(1, sweeps + 1):
        later = _swept(context, case, seed, slots) if any(map(len, walked.values())) else None
        if later is None or not all(slot.has_changed for slot in slots) or _conflict(known, _entries(slots)):
            return False
        known, case = known | _entries(slots), later
    if _conflict(known, walked):
        return True
    values = np.unique(flatten(known))
    is_always_alike = same(values, np.unique(flatten(_entries(slots))))
    # Where the keys are many, only the same state will lead to the same ones. The `id` of the data never does.
    if _swept(context, Case(second.params, first.data), 1, slots) is None:
        return False
    other = _entries(slots)
    return _conflict(known, other) or (is_always_alike and not same(values, np.unique(flatten(other))))


def _entries(slots: list[Slot]) -> dict[Any, Floats]:
    """Return the numbers in each variable, or under each of its keys."""
    entries = {}
    waiting: list[tuple[tuple[Any, ...], Any]] = [((slot,), slot.content) for slot in slots]
    for path, value in waiting:
        if isinstance(value, dict) and len(path) <= _DEEPEST:
            waiting += [((*path, key), part) for key, part in value.items()]
        else:
            entries[path] = numbers_in(value)
    return entries


def _conflict(some: dict[Any, Floats], others: dict[Any, Floats]) -> bool:
    return not all(same(some[key], others[key], rtol=GATHERED_ROUNDING) for key in some.keys() & others.keys())


def _swept(context: Context, case: Case, seed: int, restored: Iterable[Slot] = ()) -> Case | None:
    for slot in restored:
        slot.restore()
    with suppress(UserCodeError):  # the checks will meet that, and report it
        return context.user.exercise(case, context.rng("memos", seed))
    return None
