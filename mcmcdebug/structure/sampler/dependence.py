"""Find out what depends on what, by changing one variable and holding everything else, the seeds included."""

from collections.abc import Collection, Iterable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import GATHERED_64, Case, Params, flatten, same, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample
from mcmcdebug.structure.sampler.traits import UpdateTraits

# A Metropolis step shows what it depends on only when a decision changes, which takes several tries.
TRIALS = 24
# Factors and shifts that make another value: bold ones change a decision, and mild ones stay in the support.
JITTERS = ((1.0, 3.0), (0.2, 0.0), (4.0, 1.0), (0.9, 0.01), (-1.0, -2.0))


class Dependence:
    """Answers questions about one sampler and its ``log_joint``. `other_states` go with the first cases' data."""

    def __init__(
        self, context: Context, prior: PriorSample, traits: dict[str, UpdateTraits], other_states: list[Params]
    ) -> None:
        self.context, self.prior, self.traits, self.other_states = context, prior, traits, other_states
        self._uses: dict[tuple[tuple[str, ...], str, int], bool | None] = {}

    def uses(self, update: Update, name: str, trials: int = TRIALS) -> bool | None:
        """Tell whether the update's result depends on the old value of a variable. None if we cannot tell."""
        return self.use((update,), name, trials)

    def use(self, updates: tuple[Update, ...], name: str, trials: int = TRIALS) -> bool | None:
        """Tell the same of several updates that are run in turn."""
        key = tuple(update.name for update in updates), name, trials
        if key not in self._uses:
            moves = set().union(*(self.traits[update.name].moves for update in updates))
            self._uses[key] = self._differs(updates, moves, self._swaps([name], trials))
        return self._uses[key]

    def steers(self, update: Update, name: str) -> bool:
        """Tell whether a variable that is constant in ``simulate`` affects other variables once it has changed."""
        pairs = [(case, case.params | {name: other_state[name]}) for case, other_state in self._walked()]
        return self._differs((update,), self.traits[update.name].moves - {name}, pairs) is not False

    def scored(self, name: str) -> bool:
        """Tell whether ``log_joint`` depends on a variable."""
        density = self.context.user.log_joint_or_nan
        swaps = self._swaps([name], TRIALS // 3, anywhere=True)
        return any(density(*case) != density(other, case.data) for case, other in swaps)

    def coupled(self, block: Collection[str], name: str) -> bool:
        """Tell whether, by ``log_joint``, the conditional of `block` depends on a variable."""
        density, tried = self.context.user.log_joint_or_nan, False
        if self.context.user.model.gap(block, or_doubt=True):
            return True
        for index, (case, moved) in enumerate(self._swaps(sorted(block), TRIALS // 3)):
            if other := self._swap(case, index + 1, [name], anywhere=True):
                states = [case.params, moved, other, moved | {name: other[name]}]
                values = np.array([density(state, case.data) for state in states])
                if self._has_wrong_sign(name, other[name]) and not np.isfinite(values[2:]).any():
                    continue
                if not abs(values @ [1, -1, -1, 1]) <= GATHERED_64 * (1 + np.abs(values).max()) < np.inf:
                    return True
                tried = True
        return not tried

    def ignored(self, update: Update, collapsed: Iterable[str]) -> tuple[str, ...]:
        """Return the variables that the update's conditional depends on, but its result does not."""
        block = self.traits[update.name].moves
        others = [name for name in self.prior.variables if name not in block and name not in collapsed]
        return tuple(name for name in others if self.uses(update, name) is False and self.coupled(block, name))

    def _has_wrong_sign(self, name: str, value: Any) -> bool:
        """A jitter can make a scale negative, which is outside the support whatever the other variables are."""
        return bool((self.prior.variables[name].draws > 0).all() and (flatten(value) <= 0).any())

    def _differs(
        self, updates: tuple[Update, ...], watched: set[str], pairs: Iterable[tuple[Case, Params]]
    ) -> bool | None:
        if not all(map(self._repeats, updates)):
            return None
        if not watched:
            return False
        answer = None
        for trial, (case, other) in enumerate(pairs):
            try:
                ours, theirs = (self._result(updates, Case(at, case.data), trial) for at in (case.params, other))
            except UserCodeError:  # we made this state, so it is no fault; but the change mattered
                return True
            if not all(same(ours[name], theirs[name], rtol=GATHERED_64) for name in watched):
                return True
            answer = False
        return answer

    def _repeats(self, update: Update) -> bool:
        seen = self.traits[update.name]
        return seen.reproducible and not seen.error and update.name not in self.context.broken

    def _result(self, updates: tuple[Update, ...], case: Case, trial: int) -> Params:
        rng, delay = self.context.rng("dependence", trial), max(self.traits[update.name].delay for update in updates)
        return self.context.user.fresh(case).after(rng, updates * delay)

    def _walked(self) -> Iterator[tuple[Case, Params]]:
        return zip(self.prior.finite_cases, self.other_states, strict=False)

    def _swaps(self, names: list[str], count: int, *, anywhere: bool = False) -> Iterator[tuple[Case, Params]]:
        for index, case in enumerate(islice(cycle(self.prior.finite_cases[: len(self.other_states)]), count)):
            if other := self._swap(case, index, names, anywhere=anywhere):
                yield case, other

    def _swap(self, case: Case, index: int, names: list[str], *, anywhere: bool) -> Params | None:
        """Give some variables other values: far ones from the prior if they will do, or else the walk's.

        Unless `anywhere`, the state stays in the support: outside it, a right slice sampler never returns.
        """
        user, old = self.context.user, [case.params[name] for name in names]
        for donor in self._donors(case, index, names):
            new = [donor[name] for name in names]
            if list(map(np.shape, new)) != list(map(np.shape, old)) or same(new, old):
                continue
            other = case.params | dict(zip(names, new, strict=True))
            if anywhere or user.model.log_joint is None or user.in_support(other, case.data):
                return other
        return None

    def _donors(self, case: Case, index: int, names: list[str]) -> Iterator[Params]:
        yield self.prior.finite_cases[-1 - index % len(self.prior.finite_cases)].params
        yield from (other_state for walked, other_state in self._walked() if walked is case)
        if not self.context.user.simulated:
            for jitter in range(index, index + len(JITTERS)):
                yield {name: _jittered(case.params[name], jitter) for name in names}


def _jittered(value: Any, index: int) -> Any:
    """Make another value for a variable of which we have only one."""
    x = flatten(value)
    factor, shift = JITTERS[index % len(JITTERS)]
    if x.size and np.ptp(x) > 0 and (index % 2 or np.asarray(value).dtype.kind != "f"):
        return with_values(value, np.roll(x, 1))
    return with_values(value, factor * x + shift if np.asarray(value).dtype.kind == "f" else np.abs(x - 1))
