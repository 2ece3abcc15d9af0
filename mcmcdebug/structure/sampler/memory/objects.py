"""Look inside the object that ``load`` makes, and run it on with some of its attributes as in a fresh one.

The object is never copied, since it may be a suspended program: to have it twice, its history is played twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import GATHERED_ROUNDING, Case, Params, clone, flatten, same
from mcmcdebug.execution.chain import Chain
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.sampler.traits import moved

# Sweeps in which an attribute gets the chance to change the state.
SWEEPS_AFTER = 3


@dataclass(frozen=True)
class History:
    """An object that was loaded at `case`, and then given these `steps`."""

    context: Context
    case: Case
    steps: Sequence[Update]
    seed: int

    def play(self) -> Chain:
        """Build the object again."""
        rng = self.context.rng("memory", self.seed)
        chain = self.context.user.fresh(self.case)
        chain.sweep(rng, self.steps)
        return chain

    def reloaded(self, chain: Chain) -> Chain:
        """Load the state that `chain` is in."""
        return self.context.user.fresh(Case(chain.params(), self.case.data))

    def reseeded(self, chain: Chain, *names: int) -> np.random.Generator:
        """Return a generator for later steps, having restarted those that the object holds."""
        rng = self.context.rng("memory", "after", *names)
        self.context.user.seeding.restart(chain.state)
        return rng

    def go_on(self, refreshed: Sequence[str], attempt: int, steps: int) -> Iterator[Params]:
        """Yield the state, and then that after each further step, with some attributes as in a fresh load."""
        chain, updates = self.play(), self.context.user.updates
        if refreshed:
            fresh = held(self.reloaded(chain))
            namespace(chain).update({name: fresh[name] for name in refreshed if name in fresh})
        rng = self.reseeded(chain, self.seed, attempt)
        yield chain.params()
        following = updates.index(self.steps[-1]) + 1
        for update in islice(cycle(updates), following, following + steps):
            yield chain.after(rng, [update])

    def matters(self, names: Sequence[str], attempt: int, sweeps: int = SWEEPS_AFTER) -> bool:
        """Tell whether later sweeps, on the same random numbers, end elsewhere once these attributes are refreshed.

        They must do so when all are, too. A cache and its key, or its queue of changes, are only right together.
        """
        steps = sweeps * len(self.context.user.updates)
        as_held = list(self.go_on((), attempt, steps))

        def differs(refreshed: Sequence[str]) -> bool:
            try:
                return any(map(moved, as_held, self.go_on(refreshed, attempt, steps)))
            except UserCodeError:  # we made this object, so it is no fault; but the change mattered
                return True

        return differs(names) and differs(list(held(self.context.user.fresh(self.case))))


def namespace(chain: Chain) -> dict[str, Any]:
    """Return the object's own attributes. Those in slots are private to it."""
    return chain.state if isinstance(chain.state, dict) else getattr(chain.state, "__dict__", {})


def held(chain: Chain) -> dict[str, Any]:
    """Copy the plain parts of the object. Other objects are reduced to their numbers only when compared."""
    parts = {name: value for name, value in namespace(chain).items() if name not in chain.seeding.keys}
    return {name: clone(value) if hasattr(value, "shape") else value for name, value in parts.items()}


def is_whole(value: Any) -> bool:
    """Tell whether it holds only whole numbers."""
    numbers = flatten(value)
    return np.array_equal(numbers, np.rint(numbers))


def differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    """Return the attributes that hold other numbers in two objects."""
    return [
        name for name in a if name in b and flatten(a[name]).size and not same(a[name], b[name], rtol=GATHERED_ROUNDING)
    ]
