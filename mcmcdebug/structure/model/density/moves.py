"""Make pairs of states with the same data, and see how much higher each description puts the second.

A variable is moved part of the way to its value in another simulation. That keeps any linear constraint: a symmetric
matrix, a simplex, a fixed entry. What follows from it is moved along: a derived variable, or the slab of a spike.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.core.values import GATHERED_ROUNDING, ROUNDING, Case, Floats, Params, flatten, same, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.density.change_of_variables import known_cases
from mcmcdebug.structure.model.density.density import SimulatedDensity
from mcmcdebug.structure.model.prior_sample import PriorSample

# A gap in the log density below this, over a move of a few posterior standard deviations, shifts a distribution
# function by about 1e-3 at most. It may be an approximation that was meant.
HARMLESS = 0.01
# A gap counts only if the move goes no further down than this. Beyond it, a guard such as `log(p + 1e-10)` would.
MOST_FALL = 10.0
SHRINKINGS = 6
# The simulations that are made where the density knows only its own.
CASES = 64


@dataclass(frozen=True)
class Pair:
    """Two states with the same data, and how much higher each description puts the second."""

    before: Case
    after: Case
    by_log_joint: float
    by_simulate: float
    tolerance: float

    @property
    def gap(self) -> float:
        """How much more ``log_joint`` rises."""
        return self.by_log_joint - self.by_simulate

    @property
    def differs(self) -> bool:
        """Whether the gap matters."""
        return abs(self.gap) > self.tolerance

    @property
    def is_exact(self) -> bool:
        """Whether there is no gap."""
        return abs(self.gap) < ROUNDING

    @property
    def resized(self) -> list[str]:
        """The variables whose size changes."""
        return [
            name for name, value in self.before.params.items() if np.size(value) != np.size(self.after.params[name])
        ]

    def moves(self, name: str) -> bool:
        """Tell whether a variable differs between the two."""
        return not same(self.before.params[name], self.after.params[name])


class Mover:
    """Moves some variables together.

    Attributes
    ----------
    refused
        Whether ``log_joint`` was not finite at a state that ``simulate`` can well draw.
    """

    def __init__(self, context: Context, density: SimulatedDensity, prior: PriorSample, names: Sequence[str]) -> None:
        self.user, self.density, self.names = context.user, density, names
        self.variables = prior.ordinary.variables
        self.cases = context.once(known_cases, prior.size, CASES) or prior.finite_cases
        self.rng = context.rng("replay", *names[:1], len(names), str(prior.size))
        self.refused = False
        slabs = (part.owner for part in density.probe.layout.parts if part.zeros and part.owner)
        self._following = [*density.derived, *(name for name in slabs if name not in density.unread)]
        self._bases = cycle(self.cases)
        self._guarded = partial(density.probe.replayer.guarded, self.user)

    def places(self) -> Iterator[int | None]:
        """Yield each coordinate of the one variable in turn, the two ends first, with all of it (None) in between."""
        variable = self.variables[self.names[0]]
        varying = np.flatnonzero(variable.varies).tolist()
        order = [*varying[:1], *varying[1:][-1:], *self.rng.permutation(varying[1:-1]).tolist()]
        for count, index in enumerate(cycle(order if order and variable.shape is not None else [None])):
            yield index
            if len(order) > 1 and count % 2:
                yield None

    def pairs(self, places: Iterator[int | None], most: int) -> Iterator[tuple[int | None, Pair]]:
        """Try a move at each of so many places, each from another simulation."""
        for index in islice(places, most):
            if pair := self._pair(next(self._bases), index):
                yield index, pair

    def level(self, case: Case) -> float:
        """Evaluate the density of ``simulate``."""
        return float(self._guarded(self.density, *case))

    def completed(self, case: Case) -> Case:
        """Return a state with what follows from the other variables brought up to date."""
        return self._guarded(self.density.completed, case, self._following) if self._following else case

    def _pair(self, before: Case, index: int | None) -> Pair | None:
        if not math.isfinite(here := self.level(before)):
            return None
        donor = self._donor(before.params, index)
        far = Case(before.params | donor, before.data)
        if flatten(far.params).size != flatten(before.params).size and self.rng.random() < 0.5:
            far = self.completed(far)
            if math.isfinite(change := self.level(far) - here) and (pair := self._scored(before, far, change, here)):
                return pair
        ends = {name: self._of_same_size(name, before.params[name], value) for name, value in donor.items()}
        return self._shrunk(before, self.completed(Case(before.params | ends, before.data)).params, here)

    def _donor(self, params: Params, index: int | None) -> Params:
        """Take values from another simulation in which they differ, or with an `index`, just one number."""
        for other in self.rng.permutation(len(self.cases)):
            values = {name: self.cases[other].params[name] for name in self.names}
            if index is not None:
                ((name, value),), x = values.items(), flatten(params[self.names[0]])
                values = {name: with_values(params[name], np.where(np.arange(x.size) == index, flatten(value), x))}
            if not all(same(value, params[name]) for name, value in values.items()):
                break
        return values

    def _of_same_size(self, name: str, old: Any, new: Any) -> Any:
        if np.size(old) == np.size(new):
            return new
        return with_values(old, self.rng.choice(self.variables[name].draws[:, 0], np.size(old)))

    def _shrunk(self, before: Case, end: Params, here: float) -> Pair | None:
        """Go as far towards `end` as the density allows. Agreement counts however far that is."""
        names = [name for name in end if np.size(end[name]) == np.size(before.params[name])]
        ways = {n: _way(before.params[n], end[n]) for n in names if not same(before.params[n], end[n])}
        share, tried = 1.0, before
        for _ in range(SHRINKINGS):
            moved = {name: self._moved(name, before.params[name], share * way) for name, way in ways.items()}
            after = Case(end, before.data) if share == 1 else self.completed(Case(before.params | moved, before.data))
            if same(after.params, tried.params):
                return None
            tried, change = after, self.level(after) - here
            pair = self._scored(before, after, change, here) if math.isfinite(change) else None
            if abs(change) <= MOST_FALL or (pair and pair.is_exact):
                return pair
            share *= max(0.01, math.sqrt(MOST_FALL / 3 / abs(change))) if math.isfinite(change) else 0.2
        return None

    def _moved(self, name: str, value: Any, step: Floats) -> Any:
        step = np.sign(step) * np.ceil(np.abs(step)) if self.variables[name].discrete else step
        return with_values(value, flatten(value) + step)

    def _scored(self, before: Case, after: Case, change: float, here: float) -> Pair | None:
        first, second = self.user.log_joint_or_nan(*before), self.user.log_joint_or_nan(*after)
        if not math.isfinite(second - first):
            self.refused |= math.isfinite(first) and abs(change) <= MOST_FALL
            return None
        # Within the narrow range to which a vague prior is cut, one that is 20 times too tight makes a gap of 0.007.
        harmless = HARMLESS if self.user.truncation is None else GATHERED_ROUNDING
        return Pair(before, after, second - first, change, harmless + ROUNDING * (abs(first) + abs(here)))


def _way(start: Any, end: Any) -> Floats:
    """A number that is infinite or NaN at both ends stays as it is."""
    return np.nan_to_num(flatten(end) - flatten(start), nan=0.0)
