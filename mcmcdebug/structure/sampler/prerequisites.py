"""Find the updates that cannot be tested alone, because they use something that another has left for them.

A latent variable or a momentum is often kept in the object, or in params with a placeholder from ``simulate``. A fresh
load holds no draw of it. So the update that draws it becomes a prerequisite, which `Chain` runs first.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import ProgramSteps, Update
from mcmcdebug.core.values import Case, Params
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.memory.objects import History, differing, held, is_whole, namespace
from mcmcdebug.structure.sampler.traits import UpdateTraits, moved

# An accept step shows what it uses only when a decision changes, and one number of many may seldom change one. An
# update that moves no variable is there to leave something, so that is tried hard; any other seldom does.
IDLE_TRIES, TRIES = 100, 8


def find_prerequisites(context: Context, traits: Mapping[str, UpdateTraits], bookkeeping: Collection[str]) -> None:
    """Fill in ``context.user.prerequisites``. A program's steps are reached through the others, so have none."""
    user = context.user
    keeps_things = user.load is not None or bool(bookkeeping)
    if len(user.updates) < 2 or not keeps_things or isinstance(user.sampler, ProgramSteps):
        return
    for index, update in enumerate(user.updates):
        if needed := _needed_to_run(context, update, user.updates[:index]):
            user.prerequisites[update.name] = needed
    movers = [update for update in user.updates if traits[update.name].moves.difference(bookkeeping)]
    for writer in user.updates:
        before = (writer, *user.prerequisites.get(writer.name, ()))
        others = [update for update in movers if not any(update is earlier for earlier in before)]
        for reader in _readers(context, writer, others, bookkeeping, idle=writer not in movers):
            user.prerequisites[reader.name] = (*user.prerequisites.get(reader.name, ()), writer)


def _needed_to_run(context: Context, update: Update, earlier: Sequence[Update]) -> tuple[Update, ...]:
    """If an update fails on a fresh load, return the nearest earlier one after which it runs, or else all of them."""
    if not earlier:
        return ()
    for first in ((), *((other,) for other in reversed(earlier))):
        try:
            History(context, _case(context, 0), (*first, update), 0).play()
        except UserCodeError:
            continue
        return first
    return tuple(earlier)


def _readers(
    context: Context, writer: Update, others: Sequence[Update], bookkeeping: Collection[str], *, idle: bool
) -> list[Update]:
    try:
        if idle:
            return [other for other in others if _feels_its_chance(context, writer, other, bookkeeping)]
        drawn = _drawn(context, writer, bookkeeping)
        return [other for other in others if drawn and _misses(context, writer, other, drawn)]
    except UserCodeError:  # it is for the checks to tell whether that is a fault
        return []


def _feels_its_chance(context: Context, writer: Update, reader: Update, bookkeeping: Collection[str]) -> bool:
    """Tell whether the reader ends elsewhere, on the same random numbers, when the writer has had other ones."""
    for attempt in range(IDLE_TRIES):
        histories = (History(context, _case(context, attempt), (writer,), 2 * attempt + seed) for seed in (0, 1))
        if moved(*(_after(history, reader, attempt, {}) for history in histories)).difference(bookkeeping):
            return True
    return False


def _drawn(context: Context, writer: Update, bookkeeping: Collection[str]) -> list[str]:
    """Return what the writer sets by chance, other than variables, what ``load`` computes from them, and counts."""
    case = _case(context, 0)
    history, twin = (History(context, case, (writer,), seed) for seed in (0, 1))
    chain = history.play()
    now = held(chain)
    by_chance = differing(now, held(twin.play()))
    if context.user.load is None:
        return [name for name in by_chance if name in bookkeeping]
    computed = differing(held(context.user.fresh(case)), held(history.reloaded(chain)))
    return [name for name in by_chance if name not in computed and not _is_count(now[name])]


def _is_count(value: Any) -> bool:
    return is_whole(value) and not isinstance(value, np.ndarray | list)


def _misses(context: Context, writer: Update, reader: Update, names: Sequence[str]) -> bool:
    """Tell whether the reader ends elsewhere once these are put back as ``load`` left them, and after a new load."""
    for attempt in range(TRIES):
        history = History(context, _case(context, attempt), (writer,), attempt)
        loaded = held(context.user.fresh(history.case))
        undone = {name: loaded[name] for name in names if name in loaded}
        as_held = _after(history, reader, attempt, {})
        if moved(as_held, _after(history, reader, attempt, undone)).difference(names):
            reloaded = held(history.reloaded(history.play())) | undone
            return bool(moved(as_held, _after(history, reader, attempt, reloaded)).difference(names))
    return False


def _after(history: History, reader: Update, attempt: int, edits: Mapping[str, Any]) -> Params:
    chain = history.play()
    namespace(chain).update(edits)
    return chain.after(history.reseeded(chain, attempt), [reader])


def _case(context: Context, index: int) -> Case:
    cases = context.once(usual_sample).finite_cases
    return cases[index % len(cases)]
