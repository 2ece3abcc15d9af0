"""Find the memos that the user's code fills from the first data that it sees."""

from typing import Any

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.memos import Memo, blank_slots, is_blank
from mcmcdebug.execution.reach import reachable
from mcmcdebug.structure.model.prior_sample import usual_sample


def find_memos(context: Context) -> None:
    """Have the memos blanked from now on. Use through `Context.once`, before the sampler has been called.

    A memo is filled by one sweep, and left alone by one on other data. What fills it follows from the data alone. So a
    trace or a count is none; nor is a table of constants; nor is a value that goes stale when the params move.
    """
    memos = context.user.guard.memos
    slots = [*memos.suspects, *blank_slots(reachable(context.user.functions.values()))]
    first, second, *_ = context.once(usual_sample).finite_cases
    if memos.slots or not slots or same(first.data, second.data) or not _swept(context, first, 0):
        return
    kept = _left_alone(context, {slot: slot.get() for slot in slots if not is_blank(slot.get())}, second)
    if flatten(list(kept.values())).size and _follow_from_data(context, kept, second):
        memos.slots = list(kept)
    else:
        for slot, value in kept.items():
            slot.put(value)


def _left_alone(context: Context, filled: dict[Memo, Any], case: Case) -> dict[Memo, Any]:
    numbers = {slot: flatten(value) for slot, value in filled.items()}
    if not filled or not _swept(context, case, 1):
        return {}
    return {slot: value for slot, value in filled.items() if same(numbers[slot], slot.get())}


def _follow_from_data(context: Context, kept: dict[Memo, Any], case: Case) -> bool:
    """Blank them twice, and see that other data fill them anew, and alike from two states."""
    fillings = []
    for seed in (2, 3):
        for slot in kept:
            slot.put(slot.blank)
        later = _swept(context, case, seed)
        if later is None or any(is_blank(slot.get()) for slot in kept):
            return False
        fillings.append(flatten([slot.get() for slot in kept]))
        case = later
    return same(*fillings) and not same(fillings[0], list(kept.values()))


def _swept(context: Context, case: Case, seed: int) -> Case | None:
    try:
        return context.user.exercise(case, context.rng("memos", seed))
    except UserCodeError:  # the checks will meet that, and report it
        return None
