"""Compare an object that has been updated with a fresh ``load`` of the state that it is in.

A difference may be a stale cache. It may also be a stored form: the order of a list, the numbering of labels, an angle
that was not wrapped. So a cache counts as stale only if it changes the law of later steps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import GATHERED_ROUNDING, Case, Floats, Params, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.memory.objects import History, differing, held, is_whole, namespace
from mcmcdebug.structure.sampler.memory.same_law import laws_differ
from mcmcdebug.structure.sampler.traits import moved

CASES = 12
# An update that changes a cache in fewer than SELDOM of those calls, or leaves one behind, is called on this many.
MORE_CASES, SELDOM = 72, 4
# A value that only enters an accept step shows that it matters when a decision changes, which takes several tries.
TRIES = 32
# The fixed share of alpha for all the tests of single caches in a run. `contract` has as much again, for the sweep.
ALPHA_SHARE = 0.005
# Pairs of runs that may be spent on one cache: enough to see a later draw shifted by a tenth of its sd.
PAIRS = 3000
# A stored form that changes the law only makes us test more cautiously, so less is asked of that finding.
FORM_ALPHA, FORM_PAIRS = 1e-3, 300
# Sweeps in which a stored form may drift away from the one that `load` gives, before that test.
FORM_SWEEPS = 5
# The states that the pairs start from, and the coordinates of each later state that are watched.
STATES, WATCHED = 4, 20


@dataclass(frozen=True)
class Stale:
    """A value that ``load`` computes from params, which an update leaves out of date, and which a later one uses.

    Attributes
    ----------
    kept_up
        Whether the sampler keeps it up to date at other times. If not, it could be a setting that is meant to stay as
        it was at the start.
    changes_law
        Whether a test has shown that later steps have another law for it.
    """

    update: str
    attribute: str
    case: Case
    held: Any
    fresh: Any
    kept_up: bool
    changes_law: bool


@dataclass(frozen=True)
class Caches:
    """The attributes that ``load`` `computed` from params, the `stale` ones, and stored `forms` that steer moves."""

    computed: frozenset[str] = frozenset()
    stale: tuple[Stale, ...] = ()
    forms: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sighting:
    """One object after one call, beside a fresh one.

    Attributes
    ----------
    changed, wrong
        The attributes in which the fresh one differs from the start, and those of them in which the object differs too.
    forms
        The attributes that differ as a stored form may.
    aside
        The attributes that the call changed, if it moved no variable.
    surplus
        Whether the state is read from real numbers that a fresh object does not hold, in any order.
    """

    history: History
    held: dict[str, Any]
    fresh: dict[str, Any]
    changed: list[str]
    wrong: list[str]
    forms: list[str]
    aside: list[str]
    surplus: bool


def inspect_caches(context: Context, seeded: bool) -> Caches:
    """Call each update once on several objects. Use through `Context.once`.

    Unless the sampler is `seeded`, so that it repeats itself, nothing can be shown to matter.
    """
    cases = context.once(usual_sample).finite_cases[:CASES]
    histories = [History(context, c, (u,), seed) for seed, c in enumerate(cases) for u in context.user.updates]
    sightings = [_sight(history) for history in histories]
    computed, kept_up = _computed(sightings)
    if not seeded:
        return Caches(computed)
    more = [_sight(history) for history in _closer_look(context, sightings, kept_up)]
    suspects = _suspects([*sightings, *more], computed)
    alpha = context.settings.alpha * ALPHA_SHARE / max(1, len(suspects))
    found = (_judge(name, seen, name in kept_up, alpha) for (_, name), seen in suspects.items())
    return Caches(computed, tuple(filter(None, found)), _steering_forms(sightings))


def _closer_look(context: Context, sightings: Sequence[_Sighting], kept_up: set[str]) -> Iterator[History]:
    """Yield more calls that move, of each update that leaves a cache behind or was seldom seen to move.

    A swap is accepted where it changes little, so the first stale values that are seen may be nearly right.
    """
    cases = context.once(usual_sample).finite_cases[CASES:MORE_CASES]
    for update in context.user.updates if kept_up else ():
        own = [sighting for sighting in sightings if sighting.history.steps[0] is update]
        lags = any(kept_up.intersection(sighting.wrong).difference(sighting.forms) for sighting in own)
        if lags or sum(bool(sighting.changed) for sighting in own) < SELDOM:
            histories = (History(context, case, (update,), seed) for seed, case in enumerate(cases, CASES))
            yield from (history for history in histories if moved(history.case.params, history.play().params()))


def _computed(sightings: Sequence[_Sighting]) -> tuple[frozenset[str], set[str]]:
    """Return the attributes that follow from params, and those of them that the sampler is seen to keep up.

    One that is never kept up, and that moves while the params do not, only starts from them: a hot replica, say.
    """
    computed = {name for sighting in sightings for name in sighting.changed}
    kept_up = {name for sighting in sightings for name in sighting.changed if name not in sighting.wrong}
    aside = {name for sighting in sightings for name in sighting.aside}
    return frozenset(computed - (aside - kept_up)).union(*(sighting.forms for sighting in sightings)), kept_up


def _sight(history: History) -> _Sighting:
    chain = history.play()
    start = held(History(history.context, history.case, (), history.seed).play())
    now, fresh = held(chain), held(history.reloaded(chain))
    changed = differing(start, fresh)
    wrong = [name for name in differing(now, fresh) if name in changed]
    state = Case(chain.params(), history.case.data)
    read = [name for name in differing(now, fresh) if _is_read(history.context, state, name, [start, now])]
    read = [name for name in read if not _lags_beside_the_state(state.params, start.get(name), now[name], fresh[name])]
    aside = [] if moved(history.case.params, state.params) else differing(start, now)
    if read:  # the state itself is held in another form, and then so is all that is computed from it
        forms = read + wrong
    else:
        forms = [name for name in wrong if is_whole(now[name]) and _rearranged(now[name], fresh[name])]
    surplus = not all(is_whole(now[name]) or _rearranged(now[name], fresh[name]) for name in read)
    return _Sighting(history, now, fresh, changed, wrong, forms, aside, surplus)


def _lags_beside_the_state(params: Params, start: Any, now: Any, fresh: Any) -> bool:
    """Tell whether an attribute, such as a list of replicas, holds the state as a fresh one does, and a cache too.

    Then the only numbers that differ are not the state's own, and are ones that ``load`` computes from it.
    """
    first, ours, theirs, state = map(flatten, (start, now, fresh, params))
    if not first.shape == ours.shape == theirs.shape:
        return False
    differs, follows = (~np.isclose(values, theirs, rtol=GATHERED_ROUNDING, atol=0) for values in (ours, first))
    is_state = np.isin(theirs, state[state != np.rint(state)])
    return bool(np.any(is_state & follows) and not np.any(differs & (is_state | ~follows)))


def _is_read(context: Context, state: Case, name: str, donors: Sequence[dict[str, Any]]) -> bool:
    """Tell whether ``read`` gives another state once an attribute has its value in one of the `donors`."""
    chain = context.user.fresh(state)
    before = chain.params()
    for donor in (donor for donor in donors if name in donor):
        namespace(chain)[name] = donor[name]
        try:
            if moved(before, chain.params()):
                return True
        except UserCodeError:
            return True
    return False


def _rearranged(a: Any, b: Any) -> bool:
    return same(np.sort(flatten(a)), np.sort(flatten(b)), rtol=GATHERED_ROUNDING)


def _suspects(sightings: Sequence[_Sighting], computed: frozenset[str]) -> dict[tuple[str, str], list[_Sighting]]:
    suspects = defaultdict(list)
    for sighting in sightings:
        for name in sighting.wrong:
            if name in computed and name not in sighting.forms:
                suspects[sighting.history.steps[0].name, name].append(sighting)
    return suspects


def _judge(name: str, seen: list[_Sighting], kept_up: bool, alpha: float) -> Stale | None:
    seen = sorted(seen, key=lambda sighting: -_gap(sighting.held[name], sighting.fresh[name]))[:CASES]
    if not any(sighting.history.matters([name], attempt) for attempt, sighting in zip(range(TRIES), cycle(seen))):
        return None
    changes_law = kept_up and _laws_differ([(sighting.history, sighting.wrong) for sighting in seen], alpha, PAIRS)
    if kept_up and not changes_law and all(_rearranged(s.held[name], s.fresh[name]) for s in seen):
        return None
    history, values = seen[0].history, (seen[0].held[name], seen[0].fresh[name])
    return Stale(history.steps[0].name, name, history.case, *values, kept_up, changes_law)


def _gap(a: Any, b: Any) -> float:
    x, y = flatten(a), flatten(b)
    return float(np.nansum(np.abs(x - y))) if x.shape == y.shape else np.inf


def _steering_forms(sightings: Sequence[_Sighting]) -> tuple[str, ...]:
    """Return the stored forms on which the law of later steps depends, as when a scan follows a list's order."""
    names = list(dict.fromkeys(name for sighting in sightings for name in sighting.forms))
    sweeps = sightings[0].history.context.user.updates * FORM_SWEEPS
    histories = [replace(sighting.history, steps=sweeps) for sighting in sightings if sighting.forms]
    if not any(history.matters(names, 0) for history in histories):
        return ()
    # Values that are no mere labels or order, such as weights before they are normalised, are a state of their own.
    surplus = any(sighting.surplus for sighting in sightings)
    if surplus or _laws_differ([(history, names) for history in histories], FORM_ALPHA, FORM_PAIRS):
        return tuple(names)
    return ()


def _laws_differ(seen: Sequence[tuple[History, list[str]]], alpha: float, pairs: int) -> bool:
    try:
        return laws_differ([partial(_pair, history, names) for history, names in seen[:STATES]], alpha, pairs)
    except UserCodeError:  # we made one object of each pair; the other's failures are for the checks that run it
        return False


def _pair(history: History, names: list[str], attempt: int) -> tuple[Floats, Floats]:
    def watch(refreshed: Sequence[str]) -> Floats:
        start, *states = history.go_on(refreshed, attempt, len(history.context.user.updates))
        return np.concatenate([_numbers(history, start, state) for state in states])

    return watch(()), watch(names)


def _numbers(history: History, start: Params, state: Params) -> Floats:
    """Sum a state up in a fixed count of numbers: its log joint, its distance from `start`, and some coordinates."""
    x, origin = (np.nan_to_num(flatten(params), posinf=0.0, neginf=0.0) for params in (state, start))
    distance = np.abs(x - origin).sum() if x.shape == origin.shape else np.inf
    watched = np.linspace(0, 1, min(WATCHED, origin.size), endpoint=False)
    coordinates = np.append(x, 0.0)[(watched * x.size + 1e-9).astype(int)]
    level = history.context.user.log_joint_or_nan(state, history.case.data)
    return np.array([level, distance, x.sum(), *coordinates])
