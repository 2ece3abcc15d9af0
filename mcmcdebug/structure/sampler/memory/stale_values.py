"""Look at values that a run leaves behind: those that stay as ``load`` made them, and those that a swap passes over."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import combinations, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Memory, Update
from mcmcdebug.core.values import Case, Floats, Params, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.memory.objects import History, differing, held
from mcmcdebug.structure.sampler.traits import moved

# Short runs, each of this many sweeps, in which a swap is looked for.
CASES, SWEEPS = 12, 8
# What is renewed only once the chain has gone far, as a neighbour list is, shows that in so many runs of this length.
FAR_RUNS, FAR_SWEEPS = 3, 100
# Further states that are loaded, to see which attributes hold replicas.
LOADS = 3
# A longer axis does not index replicas.
MOST_REPLICAS = 200


class Swap(NamedTuple):
    """An update exchanged two entries of the attribute `moved`, and not those of `left`."""

    update: str
    moved: str
    left: str


def is_all_of_the_start(context: Context, names: Collection[str]) -> bool:
    """Tell whether an object that has moved is just a fresh one with these attributes from its start.

    It is not if they are ever renewed, or if they go with others, as a first value does with the changes since.
    """
    user, cases = context.user, context.once(usual_sample).finite_cases[:CASES]
    start = held(user.fresh(cases[0]))
    others = [name for name in start if name not in names]
    try:
        if any(History(context, case, user.updates, seed).matters(others, 0) for seed, case in enumerate(cases)):
            return False
    except UserCodeError:
        return False
    for seed, (case, other) in enumerate(pairwise(cases[: FAR_RUNS + 1])):
        for begin in (case, Case(other.params, case.data)):
            with suppress(UserCodeError):  # these data need not allow the other start
                runs = (History(context, begin, steps, seed) for steps in ((), user.updates * FAR_SWEEPS))
                before, after = (held(history.play()) for history in runs)
                if not same(*([state.get(name) for name in names] for state in (before, after))):
                    return False
    return True


def first_to_use(context: Context, names: Collection[str]) -> str:
    """Name the first update that ends elsewhere when these attributes are another start's."""
    user, cases = context.user, context.once(usual_sample).finite_cases[: 4 * CASES]

    def result(update: Update, case: Case, memory: Memory, seed: int) -> Params:
        rng = context.rng("another start", seed)
        return user.fresh(case, memory).after(rng, [update])

    for update, (seed, (case, other)) in product(user.updates, enumerate(pairwise(cases))):
        with suppress(UserCodeError):  # these data need not allow the other start
            theirs = {n: value for n, value in held(user.fresh(Case(other.params, case.data))).items() if n in names}
            if moved(result(update, case, {}, seed), result(update, case, theirs, seed)):
                return str(update.name)
    return user.updates[0].name


def left_by_a_swap(context: Context) -> Swap | None:
    """Return the first such swap that is seen, in an attribute that holds more replicas than params do."""
    user, (first, *cases) = context.user, context.once(usual_sample).finite_cases[:CASES]
    rng = context.rng("swaps")
    with suppress(UserCodeError):  # a crash is for other checks to find
        states = [case.params for case in (first, *cases[:LOADS])]
        loads = [held(user.fresh(Case(params, first.data))) for params in states]
        computed = {name for load in loads[1:] for name in differing(loads[0], load)}
        names = sorted(name for name in computed if _rows(loads[0][name]) is not None)
        ladders = [name for name in names if all(map(_holds_replicas, (load.get(name) for load in loads), states))]
        for case in cases if ladders and len(names) > 1 else ():
            chain = user.fresh(case)
            after = {name: _rows(held(chain).get(name)) for name in names}
            for update in user.updates * SWEEPS:
                chain.step(update, rng)
                before, after = after, {name: _rows(held(chain).get(name)) for name in names}
                for ladder, left in product(ladders, names):
                    traded = _traded(before[ladder], after[ladder])
                    if any(_stayed(before[left], after[left], *pair) for pair in traded):
                        return Swap(update.name, ladder, left)
    return None


def _holds_replicas(value: Any, params: Params) -> bool:
    """Tell whether one of its entries is a variable, or all of them, and it is not itself a variable."""
    rows, variables = _rows(value), list(params.values())
    if rows is None or any(same(rows, variable) for variable in variables):
        return False
    return any(same(row, state) for row in rows for state in (*variables, params))


def _rows(value: Any) -> Floats | None:
    """Return a row of numbers for each entry."""
    has_entries = isinstance(value, list | np.ndarray) and getattr(value, "ndim", 1) > 0
    if not has_entries or not 2 <= len(value) <= MOST_REPLICAS:
        return None
    rows = [flatten(entry) for entry in value]
    return np.array(rows) if len({row.size for row in rows}) == 1 else None


def _traded(before: Floats | None, after: Floats | None) -> Iterator[tuple[int, int, int]]:
    """Yield the pairs of rows that traded places, each with the number of rows."""
    if before is not None and after is not None and before.shape == after.shape:
        for i, j in combinations(np.flatnonzero((before != after).any(axis=1)).tolist(), 2):
            if np.array_equal(before[[i, j]], after[[j, i]]):
                yield i, j, len(before)


def _stayed(before: Floats | None, after: Floats | None, i: int, j: int, count: int) -> bool:
    if before is None or after is None or not len(before) == len(after) == count:
        return False
    return np.array_equal(before[[i, j]], after[[i, j]]) and not np.array_equal(before[i], before[j])
