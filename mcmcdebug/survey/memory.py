"""What a loaded object remembers besides params: caches, counters, tuning state and random estimates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from mcmcdebug.errors import UserCodeError
from mcmcdebug.pilot import Pilot
from mcmcdebug.rig import Case, Chain
from mcmcdebug.sampler import Update
from mcmcdebug.study import Study
from mcmcdebug.survey.walk import Habits, moved
from mcmcdebug.values import clone, flatten, same

CASES = 12
# A value that only enters an accept step shows that it matters when a decision changes, which takes several tries.
TRIES = 32
# Hidden state is looked for after as many sweeps as the longest ordinary experiment runs.
SWEEPS = 20
# A cache that is kept up by increments gathers rounding error, perhaps in float32.
DRIFT = 1e-5


@dataclass(frozen=True)
class Stale:
    """A value that ``load`` computes from params, which an update leaves out of date, and which a later one uses.

    It is `proven` to be a cache if the sampler keeps it up to date at other times. Otherwise it could be a setting
    that is meant to stay as it was at the start.
    """

    update: str
    attribute: str
    case: Case
    held: Any
    fresh: Any
    proven: bool


@dataclass(frozen=True)
class Memory:
    """What the sampler carries from call to call.

    Attributes
    ----------
    random
        Attributes that differ between two loads of one state, as a pseudo-marginal estimate does.
    hidden
        Whatever depends on the chain's history and steers later moves, as a step size that adapts does.
    """

    random: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    stale: tuple[Stale, ...] = ()


def inspect_memory(study: Study, pilot: Pilot, habits: dict[str, Habits], tuned: tuple[str, ...]) -> Memory:
    """Compare objects that have been updated with fresh loads of their params. `tuned` is tuning state in params."""
    if study.rig.load is None or study.broken:
        return Memory(hidden=tuned)
    cases = pilot.sound[:CASES]
    if random := _differing(*(_attributes(_replay(study, cases[0], (), seed)) for seed in (0, 1))):
        return Memory(random=tuple(random))
    seeded = all(habit.reproducible for habit in habits.values())
    stale, computed = _caches(study, cases, seeded)
    history = study.rig.updates * SWEEPS
    # Something with two values, such as a direction, is the same at the end of two runs half the time.
    ends = [_attributes(_replay(study, cases[0], history[: len(history) // 4], seed)) for seed in range(CASES)]
    longer = [_attributes(_replay(study, cases[0], history, seed)) for seed in (0, 1)]
    differing = [name for end in ends[1:] for name in _differing(ends[0], end)] + _differing(*longer)
    wandering = [name for name in dict.fromkeys(differing) if name not in computed]
    if wandering and (not seeded or any(_matters(study, c, history, wandering, i, i) for i, c in enumerate(cases))):
        return Memory(hidden=(*tuned, *wandering), stale=tuple(found for found in stale if found.proven))
    return Memory(hidden=tuned, stale=tuple(stale))


def _caches(study: Study, cases: Sequence[Case], seeded: bool) -> tuple[list[Stale], set[str]]:
    """Return the stale values, and the names of all the attributes that ``load`` computes from params."""
    computed, kept_up = set(), set()
    suspects: dict[tuple[Update, str], list[tuple[Case, int, Any, Any]]] = {}
    for seed, case in enumerate(cases):
        start = _attributes(_replay(study, case, (), seed))
        for update in study.rig.updates:
            chain = _replay(study, case, (update,), seed)
            held, fresh = _attributes(chain), _attributes(study.rig.fresh(Case(chain.params(), case.data)))
            wrong = _differing(held, fresh)
            for name in _differing(start, fresh):
                computed.add(name)
                if name in wrong:
                    suspects.setdefault((update, name), []).append((case, seed, held[name], fresh[name]))
                else:
                    kept_up.add(name)
    stale = [
        Stale(update.name, name, seen[0][0], seen[0][2], seen[0][3], proven=name in kept_up)
        for (update, name), seen in suspects.items()
        if seeded
        and any(
            _matters(study, case, (update,), [name], seed, attempt)
            for attempt, (case, seed, *_) in zip(range(TRIES), cycle(seen))
        )
    ]
    return stale, computed


def _matters(
    study: Study, case: Case, history: Sequence[Update], names: Iterable[str], seed: int, attempt: int
) -> bool:
    """Tell whether the sweeps after `history` go differently once these attributes are as in a fresh load."""
    updates = study.rig.updates
    after = updates.index(history[-1]) + 1
    results = []
    for refresh in (False, True):
        chain = _replay(study, case, history, seed)
        fresh = _attributes(study.rig.fresh(Case(chain.params(), case.data)))
        if refresh:
            _namespace(chain.state).update({name: fresh[name] for name in names if name in fresh})
        rng = study.rng("memory", "after", attempt)
        try:
            chain.sweep(rng, updates[after:] + updates * 3)
        except UserCodeError:
            if not refresh:
                raise
            return True
        results.append(chain.params())
    return bool(moved(*results))


def _replay(study: Study, case: Case, history: Sequence[Update], seed: int) -> Chain:
    rng = study.rng("memory", seed)
    chain = study.rig.fresh(case)
    chain.sweep(rng, history)
    return chain


def _namespace(state: Any) -> dict[str, Any]:
    return state if isinstance(state, dict) else getattr(state, "__dict__", {})


def _attributes(chain: Chain) -> dict[str, Any]:
    """Copy the plain parts of the object. Other objects are reduced to their numbers only when compared."""
    items = _namespace(chain.state).items()
    return {name: clone(value) if hasattr(value, "shape") else value for name, value in items}


def _differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    return [name for name in a if name in b and flatten(a[name]).size and not same(a[name], b[name], rtol=DRIFT)]
