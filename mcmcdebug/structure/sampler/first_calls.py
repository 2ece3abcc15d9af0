"""Find the memos that updates fill from the first data that they see."""

from dataclasses import dataclass
from typing import Any

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, flatten, same
from mcmcdebug.execution.context import Context, Inference
from mcmcdebug.execution.memos import Memo, blank_slots, is_blank
from mcmcdebug.structure.model.prior_sample import usual_sample


@dataclass(frozen=True)
class FirstCalls(Inference):
    """The `names` of the memos."""

    names: tuple[str, ...] = ()

    def repeats(self) -> bool:
        """A worker would blank copies of the memos, and not those that its functions use."""
        return not self.names


def find_memos(context: Context) -> FirstCalls:
    """Have the memos blanked from now on. Use through `Context.once`, before any update has been called.

    A memo is filled by one sweep, and left alone by one on other data. What fills it follows from the data alone. So a
    trace or a count is none; nor is a table of constants; nor is a value that goes stale when the params move.
    """
    user = context.user
    slots = [slot for update in user.updates for slot in blank_slots(update.fn)]
    first, second, *_ = context.once(usual_sample).finite_cases
    if not slots or same(first.data, second.data) or not _swept(context, first, 0):
        return FirstCalls()
    kept = _left_alone(context, {slot: slot.get() for slot in slots if not is_blank(slot.get())}, second)
    if not flatten(list(kept.values())).size:
        return FirstCalls()
    if not _follow_from_data(context, kept, second):
        for slot, value in kept.items():
            slot.put(value)
        return FirstCalls()
    user.blank_memos(list(kept))
    return FirstCalls(tuple(dict.fromkeys(slot.name for slot in kept)))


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
        return Case(context.user.fresh(case).after(context.rng("memos", seed)), case.data)
    except UserCodeError:  # the walk will meet that, and report it
        return None
