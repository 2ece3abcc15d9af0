"""Find out whether the sweeps late in a long run are made as a first one is. Every test starts a fresh chain.

They differ where a step size has been tuned, a burn-in has ended, or a move is made every so often. A fresh chain that
is given the old one's memory then stands in for it.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice, pairwise
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Memory, Moment, ProgramSteps, Update
from mcmcdebug.core.values import Case, Params, alike, clone, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.memory.objects import held, namespace
from mcmcdebug.structure.sampler.traits import moved

# Phases most often change at 100, 500 or 1,000 calls. An object that learns nothing in a few sweeps is not run on.
AGE, FEW_SWEEPS = 1100, 5
# An accept step shows a difference only when it accepts, so a moment that may be the only one gets this many seeds.
SEEDS = 6
# A late call is like a first one if it is so at this many states.
ALIKE = 60
# So many moments that differ are enough, and so many are used to tell which names make the difference.
MOST_MOMENTS, NAMING = 48, 3
# A count may go round, if it is seen to do so twice in this many sweeps.
CYCLED = 40
# Tuning is restless if it changes by this factor in most sweeps.
RESTLESS = 1.2


@dataclass(frozen=True)
class Aging:
    """How the late calls of some updates differ from a first one.

    Attributes
    ----------
    moments
        Some at which they do; none if they never do.
    recurs
        Whether some late calls are like a first one, which is then no mere burn-in.
    drifting
        The names in their memory that matter and still change with what is drawn, as tuning that never ends does.
    clocks
        Those that count the sweeps, or say which phase it is. They mean the same on any data.
    is_restless
        Whether some scale is still changed by a large factor in most sweeps.
    """

    moments: tuple[Moment, ...] = ()
    recurs: bool = True
    drifting: tuple[Any, ...] = ()
    clocks: tuple[Any, ...] = ()
    is_restless: bool = False

    def schedule(self, moments: Sequence[Moment] = ()) -> tuple[Memory, ...]:
        """Return memories with which a fresh chain, on any data, makes the late calls. Drift cannot be put so."""
        if self.drifting or not self.clocks:
            return ()
        return tuple({n: m.memory[n] for n in self.clocks if n in m.memory} for m in moments or self.moments)


def aging(context: Context, names: tuple[str, ...]) -> Aging:
    """Compare the named updates' late calls with first ones. Use through `Context.once`."""
    updates = [update for update in context.user.updates if update.name in names]
    moments = context.once(_moments)
    if context.once(is_ageless) or (len(names) > 1 and not any(context.once(aging, (n,)).moments for n in names)):
        return Aging()
    alone = _alone(moments)
    found: list[tuple[Moment, int]] = []
    for moment in reversed(moments):
        if len(found) < MOST_MOMENTS or moment.number in alone:
            differing = [seed for seed in _seeds(moment, alone) if _differ(context, updates, moment, {}, seed)]
            found += [(moment, seed) for seed in differing[:1]]
    if not found:
        _let_repeat(context, names if len(names) == 1 else ())
        return Aging()
    recurs = isinstance(context.user.sampler, ProgramSteps) and context.user.sampler.only_noise_ages
    recurs = recurs or any(_is_like_a_first(context, updates, moment) for moment in reversed(moments))
    through = _through(context, updates, found[:: max(1, len(found) // NAMING)])
    histories = {name: [moment.memory.get(name) for moment in moments] for name in through}
    clocks = _clocks(moments)
    drifting = tuple(name for name in through if name not in clocks and not _is_steady(histories[name]))
    kept = (_without_records(moment, through) for moment, _ in found)
    is_restless = any(_is_restless(histories[name]) for name in drifting)
    is_timed = not set(through).isdisjoint(clocks)
    return Aging(tuple(kept), recurs, drifting, clocks if is_timed else (), is_restless)


def _is_like_a_first(context: Context, updates: Sequence[Update], moment: Moment) -> bool:
    elsewhere = (moment._replace(case=other.case) for other in islice(cycle(context.once(_moments)), ALIKE))
    return not any(_differ(context, updates, each, {}, seed) for seed, each in enumerate(elsewhere))


def _let_repeat(context: Context, names: Collection[str]) -> None:
    """Tell a program which of its steps may be made in any pass, so that it need not be started afresh for them."""
    if isinstance(sampler := context.user.sampler, ProgramSteps) and sampler.on_ageless:
        sampler.on_ageless(update for update in sampler.updates if update.name in names)


def is_ageless(context: Context) -> bool:
    """Tell whether every late sweep goes as a first one does. Use through `Context.once`."""
    if _sweeps_need(context, _names(context.once(_moments))):
        return False
    _let_repeat(context, [update.name for update in context.user.updates])
    return True


def takes_turns(context: Context) -> bool:
    """Tell whether some late sweeps go as a first one does and others do not, according to a count."""
    if context.once(is_ageless) or not _sweeps_need(context, _clocks(context.once(_moments))):
        return False
    late = context.once(aging, tuple(update.name for update in context.user.updates))
    return late.recurs and bool(late.clocks)


def _sweeps_need(context: Context, names: Collection[Any]) -> bool:
    """Tell whether some late sweep goes otherwise without this part of its memory."""
    moments = context.once(_moments)
    alone = _alone(moments)
    for moment in moments:
        rest = {name: value for name, value in moment.memory.items() if name not in names}
        if any(_differ(context, context.user.updates, moment, rest, seed) for seed in _seeds(moment, alone)):
            return True
    return False


def _seeds(moment: Moment, alone: Collection[int]) -> range:
    return range(moment.number, moment.number + (SEEDS if moment.number in alone else 1))


def _alone(moments: Sequence[Moment]) -> set[int]:
    """Return the numbers of the moments that were picked for a branch, and may be the only ones to take it."""
    return {moment.number for moment in moments} - {moment.number + 1 for moment in moments}


def _without_records(moment: Moment, through: Sequence[Any]) -> Moment:
    """Leave out the long records that make no difference, which would be copied for every call."""
    memory = {name: value for name, value in moment.memory.items() if name in through or not _is_long(value)}
    return moment._replace(memory=memory)


def _is_long(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > MOST_MOMENTS
    return isinstance(value, np.ndarray) and value.size > MOST_MOMENTS


def _names(moments: Sequence[Moment]) -> list[Any]:
    return list(dict.fromkeys(name for moment in moments for name in moment.memory))


def _differ(context: Context, updates: Sequence[Update], moment: Moment, other: Memory, seed: int) -> bool:
    """Tell whether a call at a moment's state ends elsewhere with another memory than its own."""
    own, changed = (_result(context, updates, moment.case, memory, seed) for memory in (moment.memory, other))
    return (own is None) != (changed is None) or bool(own and changed and moved(own, changed))


def _result(context: Context, updates: Sequence[Update], case: Case, memory: Memory, seed: int) -> Params | None:
    rng = context.rng("aging", seed)
    with suppress(UserCodeError):  # we made this chain, so it is no fault
        return context.user.fresh(case, memory).after(rng, updates)
    return None


def _through(context: Context, updates: Sequence[Update], found: Sequence[tuple[Moment, int]]) -> tuple[Any, ...]:
    """Return the names without which a call goes otherwise. Where several say the same, the last is left."""
    needed: list[Any] = []
    for moment, seed in found:
        rest = dict(moment.memory)
        for name in sorted(moment.memory, key=lambda name: not _is_long(moment.memory[name])):
            fewer = {other: value for other, value in rest.items() if other != name}
            if not _differ(context, updates, moment, fewer, seed):
                rest = fewer
        needed += rest
    return tuple(dict.fromkeys(needed))


def _clocks(moments: Sequence[Moment]) -> tuple[Any, ...]:
    return tuple(name for name in _names(moments) if _is_clock([moment.memory.get(name) for moment in moments]))


def _is_clock(values: Sequence[Any]) -> bool:
    if all(value is None or isinstance(value, bool | str) for value in values):
        return len(set(values)) == 1
    if not all(isinstance(value, int | np.integer) for value in values):
        return False
    last = list(values[-CYCLED:])
    is_cyclic = len(set(last)) > 1 and any(last[period:] == last[:-period] for period in range(2, len(last) // 2))
    return is_cyclic or all(a < b for a, b in pairwise(values))


def _is_steady(values: Sequence[Any]) -> bool:
    return all(same(a, b) for a, b in pairwise(values))


def _is_restless(values: Sequence[Any]) -> bool:
    series = [flatten(value) for value in values]
    if len({each.shape for each in series}) > 1 or not series[0].size or not np.all(np.array(series) > 0):
        return False
    return bool(np.median(np.abs(np.diff(np.log(series), axis=0))) > np.log(RESTLESS))


def _moments(context: Context) -> tuple[Moment, ...]:
    """Return the starts of the sweeps in the second half of a long run, if the chain has a memory."""
    user = context.user
    if isinstance(user.sampler, ProgramSteps):
        return user.sampler.moments
    if user.load is None or context.broken:
        return ()
    first, *others = context.once(usual_sample).finite_cases[:4]
    rng, found = context.rng("aging"), []
    with suppress(UserCodeError):  # a crash is for other checks to find
        start = held(user.fresh(first))
        loads = [held(user.fresh(Case(other.params, first.data))) for other in others]
        derived = {name for load in loads for name in start if not alike(start[name], load.get(name))}
        chain = user.fresh(first)
        for number in range(AGE):
            if number == FEW_SWEEPS or number >= AGE // 2:
                own = {n: v for n, v in namespace(chain).items() if n not in derived and n not in user.seeding.keys}
                memory = {name: _kept(value) for name, value in own.items() if not alike(value, start.get(name))}
                if not memory and number == FEW_SWEEPS:
                    return ()
                found += [Moment(number, Case(chain.params(), first.data), memory)] * (number > FEW_SWEEPS)
            chain.sweep(rng)
    return tuple(found)


def _kept(value: Any) -> Any:
    """The entries of a history stay as they are."""
    return value.copy() if isinstance(value, list) and _is_long(value) else clone(value)
