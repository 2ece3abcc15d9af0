"""Streams of random numbers of which several workers have a copy.

A worker gets such a copy by a fork, in a pickled generator, or from the same seed. Tasks are run in turn on one stream,
which would hide that. So each copy is named by where it came from, and once two tasks of one pass are seen to use the
same name, the tasks get real generators that repeat as theirs would. Whether that does harm is for the checks to find.
"""

import random
import sys
import traceback
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import users_lines
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.results import Finding, warning


@dataclass(eq=False)
class Task:
    """One call in a worker.

    Attributes
    ----------
    line
        The one that asked for it, while passes are watched.
    pickled
        The generators that it was sent a copy of.
    fork
        What it has in common with the tasks that run beside it, if their workers began as copies of one process.
    noise
        The source of its seeds, where copies really repeat.
    generators
        For each generator that it has made or drawn from, the one that draws in its place, if any does.
    is_reseeded
        Whether ``np.random`` is known not to be as the fork left it.
    """

    line: Line | None
    pickled: Collection[Any]
    fork: Hashable | None
    noise: np.random.Generator | None
    generators: dict[Any, Any] = field(default_factory=dict)
    is_reseeded: bool = False


class Copies:
    """The copies that the tasks of one run have drawn from.

    Attributes
    ----------
    shared_at
        The line that handed out two copies of one stream, if any was seen to.
    repeat
        Whether copies give the same numbers.
    """

    def __init__(self) -> None:
        self.shared_at: Line | None = None
        self.repeat = False
        self.begin()

    def begin(self) -> None:
        """Get ready for a new run."""
        self._seeds: dict[Hashable, int] = {}
        self._holders: dict[Hashable, Task] | None = None

    def watch_pass(self) -> None:
        """Begin a pass in which it is noted which task has which copy."""
        self._holders = {}

    def task(self, pickled: Collection[Any], fork: Hashable | None, rng: np.random.Generator) -> Task:
        """Begin a task. Its seeds come from `rng`."""
        stack = [] if self._holders is None else list(traceback.walk_stack(sys._getframe()))[::-1]
        noise = np.random.Generator(np.random.PCG64(int(rng.integers(2**63)))) if self.repeat else None
        return Task(next(iter(users_lines(stack)), None), pickled, fork, noise)

    def is_first(self, name: Hashable, task: Task) -> bool:
        """Note that a task draws from a copy, and tell whether it is the first of this pass to do so."""
        if self._holders is None:
            return True
        is_first = name not in self._holders
        if self._holders.setdefault(name, task) is not task and self.shared_at is None:
            self.shared_at = task.line
        return is_first

    def seed(self, name: Hashable | None, task: Task) -> int:
        """Return a fresh seed, which is the same for all copies of one name."""
        assert task.noise is not None
        seed = int(task.noise.integers(2**32))
        return seed if name is None else self._seeds.setdefault(name, seed)

    def generator(self, like: Any, name: Hashable | None, task: Task) -> Any:
        """Return a real generator of the same kind, or None while copies are not made to repeat."""
        return None if task.noise is None else _seeded(like, self.seed(name, task))

    def never_advanced(self, like: Any, task: Task) -> Any:
        """Return a copy of a generator that is the same in every pass. To a chain, that is one with a fixed seed."""
        self.shared_at = self.shared_at or task.line
        return _seeded(like, self._seeds.setdefault(like, len(self._seeds)))

    def warnings(self) -> Iterator[Finding]:
        """Point at the line, since a fault that comes of it shows only as a wrong law."""
        if self.shared_at is None:
            return
        yield warning(
            check="contract",
            code="shared_stream",
            culprit="sampler",
            message="workers draw the same random numbers as each other, or in every pass",
            evidence=(
                "each has a copy of one generator: by a fork, by pickling or from one seed. They were tested so",
            ),
            source=marked_source([self.shared_at]),
            help="unless that is meant, give each task a generator of its own, from `rng.spawn(n)` in every pass",
        )


def _seeded(like: Any, seed: int) -> Any:
    if isinstance(like, np.random.Generator):
        return np.random.Generator(np.random.PCG64(seed))
    return np.random.RandomState(seed) if isinstance(like, np.random.RandomState) else random.Random(seed)
