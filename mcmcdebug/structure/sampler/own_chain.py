"""Where there is no ``simulate``, take the states to test at from the sampler's own run on the real data."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import Skip, UsageError, UserCodeError
from mcmcdebug.core.sampler import Sampler
from mcmcdebug.core.values import Case, Floats, Params, clone, coordinate, flatten, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode

# Short chains from several starts see both the way in from `init` and the bulk of the posterior.
CHAINS, SWEEPS = 4, 50
# A large state gets fewer sweeps, so that all the states kept hold about this many numbers.
MOST_NUMBERS, FEWEST_SWEEPS = 2_000_000, 6
# A wrong sampler can run off to where log_joint has no digits left. It is not followed further than this below its
# best level, for each number in the state.
RUNAWAY = 1e4
# A coordinate that never moved is told of if its fellows moved this often, and if at most of the states tried another
# value is at most this much less likely.
FELLOWS, LIKELY_FALL, MOST_TRIED = 10, 3.0, 10
# The draws of each long chain at standard effort, and the share of that which it first runs as warm-up.
DRAWS, WARM_UP = 2000, 0.25


@dataclass(frozen=True)
class OwnChain:
    """States that the sampler reached, and at which ``log_joint`` is finite.

    Attributes
    ----------
    unmoved
        By variable, what stayed at its start in every chain though it is neither fixed nor collapsed: the variable
        itself, or some of its coordinates.
    error
        How an update failed, if one did.
    """

    cases: tuple[Case, ...]
    unmoved: dict[str, list[str]] = field(default_factory=dict)
    error: UserCodeError | None = None


def own_chain(context: Context) -> OwnChain:
    """Run the sampler on the real data.

    Raises
    ------
    UserCodeError
        If ``init`` or ``fit`` fails, so that there is no state at all.
    """
    user, data = context.user, context.settings.data
    if not isinstance(user.sampler, Sampler):
        return _fitted(user, data, context.rng("own chain"))
    if user.sampler.init is None:
        raise UsageError(
            "with no simulate, the sampler needs a start: define init(data, rng), which returns a dict of every "
            "variable, as in md.Sampler(updates, init=init). In a file, a dict named `start` will do"
        )
    cases: list[Case] = []
    moves: dict[str, Any] = defaultdict(int)
    for number in range(CHAINS):
        rng = context.rng("own chain", number)
        start = Case(_start(user, data, rng), data)
        _require_scored(user, start, "init")
        try:
            for before, case in pairwise(_states(user, start, rng)):
                cases.append(case)  # but not the start: later updates may never meet such a state
                for name, value in case.params.items():
                    moves[name] = _counted(moves[name], flatten(before.params[name]), flatten(value))
        except UserCodeError as error:
            return OwnChain(_inside(user, cases, start), error=error)
    inside, excused = _inside(user, cases, start), {*user.sampler.fixed, *user.sampler.collapsed}
    unmoved = {name: _unmoved(user, inside, name, counts) for name, counts in moves.items() if name not in excused}
    return OwnChain(inside, {name: still for name, still in unmoved.items() if still})


def _counted(counts: Any, before: Floats, after: Floats) -> Any:
    """Add a sweep to the counts of each coordinate's moves. They are None once the size has changed."""
    if counts is None or before.size != after.size or np.size(counts) not in (1, after.size):
        return None
    return counts + (before != after)


def _unmoved(user: UserCode, cases: tuple[Case, ...], name: str, counts: Any) -> list[str]:
    """A coordinate may rightly be pinned by the data or a constraint, so ``log_joint`` must allow it another value."""
    if counts is None or counts.all():
        return []
    if not counts.any():
        return [name]
    if np.median(counts[counts > 0]) < FELLOWS:
        return []

    def could_move(case: Case, index: int) -> bool:
        x, here = flatten(case.params[name]), user.log_joint_or_nan(*case)
        others = (case.changed(name, value, index) for value in np.setdiff1d(x, x[index])[:MOST_TRIED])
        return any(user.log_joint_or_nan(*other) > here - LIKELY_FALL for other in others)

    spaced, still = cases[:: max(1, len(cases) // MOST_TRIED)], np.flatnonzero(counts == 0)[-MOST_TRIED:].tolist()
    free = [index for index in still if np.mean([could_move(case, index) for case in spaced]) > 0.5]
    return [coordinate(name, np.shape(cases[0].params[name]), index) for index in free]


def long_chains(context: Context, longer: float = 1) -> Draws:
    """Run the sampler from ``init`` on the real data for long enough to test its draws, or so many times `longer`."""
    context.require_unbroken()
    params, data = context.user.simulate(context.rng("own chain", "size"))
    size = max(1, flatten(params).size)
    count = min(context.settings.scaled(longer * DRAWS), max(MOST_NUMBERS // size, SWEEPS))
    chains = context.map(_long_chain, [(data, count)] * CHAINS, "own chain", f"long {longer}")
    return in_draws(chains)


def in_draws(chains: Sequence[Sequence[Params]]) -> Draws:
    """Gather chains of states."""
    names = chains[0][0]
    if changing := [name for name in names if len({np.shape(s[name]) for chain in chains for s in chain}) > 1]:
        raise Skip(f"{quoted(changing)} changes shape from draw to draw")
    return Draws({name: np.array([[state[name] for state in chain] for chain in chains]) for name in names})


def _long_chain(user: UserCode, rng: np.random.Generator, job: tuple[object, int]) -> list[Params]:
    data, count = job
    chain = user.start(user.init(data, rng), clone(data))
    return list(chain.states(rng, math.ceil(count * (1 + WARM_UP))))[-count:]


def _start(user: UserCode, data: object, rng: np.random.Generator) -> Params:
    try:
        return user.init(data, rng)
    except UserCodeError as error:
        if data is None:
            raise UsageError(f"with no simulate, pass your real data as data=; without it, {error}") from None
        raise


def _states(user: UserCode, start: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Yield the start, and the state after each sweep."""
    yield start
    size = max(1, flatten(start.params).size)
    sweeps, best = int(np.clip(MOST_NUMBERS // (CHAINS * size), FEWEST_SWEEPS, SWEEPS)), -math.inf
    for params in user.fresh(start).states(rng, sweeps):
        case = Case(params, start.data)
        level = user.log_joint_or_nan(*case)
        yield case
        if math.isfinite(level):
            best = max(best, level)
            if level < best - RUNAWAY * size:
                return


def _fitted(user: UserCode, data: object, rng: np.random.Generator) -> OwnChain:
    draws = user.fit(data, SWEEPS, rng)
    cases = [Case(draws.at(0, index), data) for index in range(draws.n_draws)][-CHAINS * SWEEPS :]
    _require_scored(user, cases[-1], "fit")
    return OwnChain(_inside(user, cases, cases[-1]))


def _require_scored(user: UserCode, case: Case, origin: str) -> None:
    try:
        user.log_joint(*case)
    except UserCodeError as error:
        needs = f"{origin} must give every variable that log_joint reads, and gave {quoted(case.params, most=12)}"
        data = "; pass your real data as data=" if case.data is None else ""
        raise UsageError(f"at the state that {origin} gave, {error}. With no simulate, {needs}{data}") from None


def _inside(user: UserCode, cases: list[Case], start: Case) -> tuple[Case, ...]:
    """Keep the states in the support. A sampler that leaves it at once is tested at its start."""
    for candidates in (cases, [start]):
        if inside := tuple(case for case in candidates if math.isfinite(user.log_joint_or_nan(*case))):
            return inside
    raise UsageError(
        f"log_joint is {user.log_joint_or_nan(*start)} at the sampler's start, and finite at no state that it reached; "
        "with no simulate, the start must lie in the support"
    )
