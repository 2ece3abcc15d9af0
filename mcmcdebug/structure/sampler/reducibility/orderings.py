"""Look for orderings that a sweep can never reach, where a variable is a permutation.

The moves that are seen generate a group, and the chain stays in one coset of it. A move that is seldom accepted would
be missed in an ordinary run, so draws are steered to their extremes, at which accept steps open and rare branches are
taken. The walk begins at another simulation's ordering, and should be able to come to the truth.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import ndtri

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import ROUNDING_64, Case, Floats, flatten, same, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable
from mcmcdebug.tape.discrete import CATEGORY
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.redirect import Redirect
from mcmcdebug.tape.tape import EXTREME, Untaped

Order = NDArray[np.intp]

FEWEST_ITEMS, MOST_ITEMS = 3, 200
# Walks that are made at most, and how many of them must each leave their truth out of reach.
WALKS, WITNESSES = 12, 3
# A walk makes this many sweeps, and goes on until it is PATIENCE times as long as when its group last grew. All the
# walks together then miss a move that is made once in 500 sweeps, and at no extreme, less than once in a million times.
SWEEPS, PATIENCE = 3500, 4
# The share of the draws that get an extreme score.
FORCED = 0.3
# Exchanges that may be symmetries of the density are tried for items up to this far apart.
FURTHEST = 30


class Confined(NamedTuple):
    """From `start`, the sweep cannot reach `truth`. `kept` says what its moves leave as it is."""

    start: Case
    truth: Floats
    kept: str
    sweeps: int


class Reach:
    """Holds every ordering that a group of moves leads to from `start`, and perhaps more.

    It knows the group's orbits on pairs of places, and whether any move is odd. That tells apart all the groups that
    arise by mistake: those with blocks, rotations, and even permutations.
    """

    def __init__(self, start: Floats) -> None:
        self._ranks, self.size = np.argsort(start), len(start)
        self.orbits = np.arange(self.size**2).reshape(self.size, self.size)
        self.has_odd = False

    def __contains__(self, ordering: Floats) -> bool:
        move = self._move(ordering)
        return np.array_equal(self.orbits[np.ix_(move, move)], self.orbits) and (self.has_odd or not _is_odd(move))

    def add(self, ordering: Floats) -> bool:
        """Take in an ordering that was reached, and tell whether it is news."""
        if ordering in self:
            return False
        move, count = self._move(ordering), self.size**2
        links = scipy.sparse.coo_array(
            (np.ones(count), (self.orbits.ravel(), self.orbits[np.ix_(move, move)].ravel())), (count,) * 2
        )
        self.orbits = scipy.sparse.csgraph.connected_components(links, directed=False)[1][self.orbits]
        self.has_odd |= _is_odd(move)
        return True

    def kept(self) -> str:
        """Say what no move changes."""
        if (blocks := len(np.unique(self.orbits.diagonal()))) > 1:
            return f"its entries fall into {blocks} sets, and none ever takes the place of one from another set"
        if len(np.unique(self.orbits)) > 2:
            return "its moves keep pairs of entries in step with each other, as rotations and moves of whole blocks do"
        return "each of its moves is an even number of swaps, so half of the orderings are out of reach"

    def _move(self, ordering: Floats) -> Order:
        """Return the place in the start of each entry."""
        return np.asarray(self._ranks[np.argsort(np.argsort(ordering))])


def _is_odd(move: Order) -> bool:
    return bool(np.triu(move[:, None] > move).sum() % 2)


def is_ordering(variable: Variable) -> bool:
    """Tell whether every draw holds the same distinct values."""
    if variable.shape is None or not FEWEST_ITEMS <= variable.size <= MOST_ITEMS or not variable.discrete:
        return False
    items = np.sort(variable.draws, axis=1)
    return bool(np.all(items == items[0]) and np.all(np.diff(items[0]) > 0))


def confined(context: Context, prior: PriorSample, name: str) -> Confined | None:
    """Return the first of several starts from which the truth is out of reach, if there are several."""
    user, found = context.user, []
    starts = (
        (Case(case.params | {name: other.params[name]}, case.data), case) for case, other in pairwise(prior.cases)
    )
    allowed = (pair for pair in starts if user.model.log_joint is None or user.in_support(*pair[0]))
    with suppress(Untaped, UserCodeError):  # our steering is to blame
        for turn, (start, case) in zip(range(WALKS), allowed, strict=False):
            reach, truth = Reach(flatten(start.params[name])), flatten(case.params[name])
            sweeps = _walk(context, start, name, reach, truth, turn)
            if sweeps is None or all(other in reach for other in prior.variables[name].draws[:WALKS]):
                return None
            if truth not in reach:
                kept = reach.kept()
                for image in _images(context, start, name):
                    reach.add(image)
                found += [Confined(start, truth, kept, sweeps)] * (truth not in reach)
            if len(found) == WITNESSES:
                return found[0]
    return None


def _walk(context: Context, start: Case, name: str, reach: Reach, truth: Floats, turn: int) -> int | None:
    """Return the number of sweeps until the truth is within reach or nothing new comes. None if an entry is lost."""
    rng, redirect = context.rng("orderings", name, turn), Redirect(context.user.functions.values())
    steer, chain, items, sweeps, grew = partial(_steered, rng), context.user.fresh(start), np.sort(truth), 0, 0
    while truth not in reach and sweeps < max(SWEEPS, PATIENCE * grew):
        sweeps += 1
        for update in context.user.updates:
            redirect.recorder.rewind(steer)
            with redirect.active(chain.state):
                chain.step(update, redirect.generator)
            if not np.array_equal(np.sort(ordering := flatten(chain.params()[name])), items):
                return None
            grew = sweeps if reach.add(ordering) else grew
    return sweeps if redirect.recorder.total else None


def _steered(rng: np.random.Generator, draw: Draw) -> Floats:
    """Send some draws that may decide something to an extreme, and give each option of a choice the same chance."""
    scores = rng.standard_normal(draw.size)
    if draw.law is CATEGORY and draw.size == 1 and (odds := draw.odds(0)) is not None:
        scores[0] = np.clip(ndtri(rng.choice((np.cumsum(odds) - odds / 2)[odds > 0]).clip(0, 1)), -EXTREME, EXTREME)
    is_forced = (rng.random(draw.size) < FORCED) & (draw.law.compared or draw.law.discrete)
    return np.where(is_forced, EXTREME * np.sign(scores), scores)


def _images(context: Context, case: Case, name: str) -> Iterator[Floats]:
    """Yield the orderings that mean the same as one, as a tour that is turned round does. If all would, none does."""
    x, density = flatten(case.params[name]), context.user.log_joint_or_nan
    places, items, ranks = np.arange(len(x)), np.sort(x), np.argsort(np.argsort(x))
    moves = [places[::-1], np.roll(places, 1), np.roll(places[::-1], 1)]
    pairs = ((i, j) for i, j in combinations(places, 2) if j - i <= FURTHEST)
    moves += [np.where(places == i, j, np.where(places == j, i, places)) for i, j in pairs]
    images, level = [image for move in moves for image in (x[move], items[move][ranks])], density(*case)
    levels = (density(case.params | {name: with_values(case.params[name], image)}, case.data) for image in images)
    equal = [image for image, other in zip(images, levels, strict=True) if same(level, other, rtol=ROUNDING_64)]
    yield from equal if len(equal) < len(images) else ()
