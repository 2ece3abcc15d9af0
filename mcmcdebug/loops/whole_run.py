"""A program that cannot be started from a given state is still run from its own start, and its passes recorded."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.core.values import ROUNDING, Case, Floats, Params, clone, flatten, leaves, same
from mcmcdebug.execution.guarding.failures import Untestable
from mcmcdebug.execution.reach import private_streams
from mcmcdebug.loops.cutting.driver import Driver
from mcmcdebug.loops.finding.free_run import FreeRuns
from mcmcdebug.loops.running.run import Guarded, Run, Watch, end_current
from mcmcdebug.loops.running.streams import ambient
from mcmcdebug.loops.stored import records
from mcmcdebug.loops.stored.own_run import to_the_end

# Passes that are thrown away, where the program has no variable that says how many it throws away itself.
WARM_UP = 300
# A fit may start the program this many times more than it needs draws.
MOST_RUNS = 20
_BURN_IN = re.compile(r"burn|warm|anneal|^(n_?|num_)?(tune|adapt)", re.IGNORECASE)


@dataclass(frozen=True)
class Fit:
    """The ``fit`` of a `WholeRun`. Given some `storing` statements, it keeps only the passes that run one.

    If the program `outlasts` its warm-up, as a rule, the states of that are not read.
    """

    driver: Driver
    warm_up: int
    like: Params
    storing: frozenset[int] = frozenset()
    outlasts: bool = False

    def __call__(self, data: Any, draws: int, rng: np.random.Generator) -> Params:
        states: list[Params] = []
        with self.driver.program:
            for number in range(MOST_RUNS + draws):
                if len(states) < draws:
                    unread = self.warm_up if self.outlasts and (states or not number) else 0
                    states += self._run(data, draws - len(states), rng, unread)
        if len(states) < draws:
            raise Untestable("fit", "stores next to nothing on these data", "ask the program for more passes")
        return {name: [state[name] for state in states] for name in states[0]}

    def _run(self, data: Any, draws: int, rng: np.random.Generator, unread: int) -> list[Params]:
        """Return at most `draws` states. Of a program that ends early, the second half is kept."""
        cursor, stored = self.driver.begin(data), set()
        watch = Watch(self.storing, lambda *_: stored.add(cursor.passes))
        early: list[Params] = []
        late: list[Params] = []
        if unread:
            cursor.run_ahead(rng, unread)
        while not cursor.over and len(late) < draws:
            cursor.advance(rng, watch)
            if not self.storing or cursor.passes - 1 in stored:
                (late if cursor.passes > self.warm_up else early).append(clone(self.driver.read(cursor, self.like)))
        return late or early[len(early) // 2 :][-draws:]


def warm_up(runs: FreeRuns) -> int:
    """Return the length of the program's own burn-in, if one of its variables is named for it."""
    named = [value for place, value in runs.objects.items() if _BURN_IN.search(place.name)]
    return int(max([WARM_UP, *(value for value in named if isinstance(value, int | np.integer))]))


@dataclass(frozen=True)
class CompiledFit:
    """Calls the program, and takes each param from the `columns` of what it returns. Without those it cannot."""

    run: Callable[..., Any]
    columns: dict[str, list[int]] | None
    like: Params

    def __call__(self, data: Any, draws: int, rng: np.random.Generator) -> Params:
        if self.columns is None:
            raise Untestable("fit", "does not return the draws of every param", "have the program return them")
        halves: list[Floats] = []
        while sum(map(len, halves)) < draws:
            _seed_numba()(int(rng.integers(2**31)))
            table = _table(delegate(self.run, clone(data), rng))
            halves.append(table[len(table) // 2 :])
        table = np.vstack(halves)[-draws:]
        return {name: table[:, at].reshape(-1, *np.shape(self.like[name])) for name, at in self.columns.items()}


def as_compiled(driver: Driver, case: Case, seed: int, guarded: Guarded) -> WholeRun | None:
    """Return the compiled program, unless it is seen to give what its Python does. A script is only run as Python.

    numba freezes globals, widens small integers and gives NaN where Python raises, so the two can differ. They draw
    alike from one seed, and if they then return the same, each can speak for the other.
    """
    program = driver.program
    if not program.uses_numba or not callable(program.run):
        return None
    if not driver.layout.resets and _agrees(driver, case.data, seed, guarded):
        return None
    run, result = to_the_end(driver, case, seed, guarded)
    columns = records.columns_of(_table(result), run)
    return WholeRun(CompiledFit(program.run, columns, run.states[-1] if run.states else {}))


def _agrees(driver: Driver, data: Any, seed: int, guarded: Guarded) -> bool:
    program = driver.program
    assert callable(program.run)
    try:
        with program:
            np.random.seed(seed)
            guarded(Run(program, clone(data)).resume)
        end_current(program)
        with seeds.preserved(private_streams([program.run])):
            np.random.seed(seed)
            _seed_numba()(seed)
            compiled = guarded(program.run, clone(data), ambient())
    except UserCodeError:
        return False
    return bool(flatten(compiled).size) and same(program.result, compiled, rtol=ROUNDING)


def _table(result: Any) -> Floats:
    """Return the longest arrays in a result side by side, with a row for each draw."""
    arrays = [np.moveaxis(leaf, int(np.argmax(leaf.shape)), 0) for leaf in leaves(result) if leaf.ndim]
    rows = max(map(len, arrays), default=1)
    return np.hstack([np.empty((rows, 0)), *(array.reshape(rows, -1) for array in arrays if len(array) == rows)])


@cache
def _seed_numba() -> Callable[[int], None]:
    """Its generator is apart from numpy's, and can be seeded only from compiled code."""
    import numba

    return numba.njit(lambda seed: np.random.seed(seed))  # type: ignore[no-any-return]
