"""The numbers that steer a run. Each draw is the inverse CDF of one entry on a tape.

Entries are normal scores, not uniforms, so both tails keep their precision and the tape's own density is known.
They are filed by the place in the user's code that draws them, so a draw that is skipped does not shift the others.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Draw, Key

# A score beyond the first has a chance of 1e-15, and is lost in rounding. The second is that of a uniform of 1e-300.
FARTHEST, EXTREME = 8.0, 37.0


class Untaped(BaseException):
    """The code drew in a way that the tape cannot follow. Not an `Exception`, so that the code cannot swallow it."""


@dataclass(frozen=True)
class Tape:
    """Standard normal scores from `seed`, times `spread`; except for whole sites in `fills`, and single `entries`.

    An entry in `values` gets whatever score gives that value, under the arguments that it is drawn with.
    """

    seed: int
    spread: float = 1.0
    fills: Mapping[int, float] = field(default_factory=dict)
    entries: Mapping[Key, float] = field(default_factory=dict)
    values: Mapping[Key, float] = field(default_factory=dict)

    def __call__(self, draw: Draw) -> Floats:
        """Return the scores for a draw."""
        scores = self.take(draw.site, draw.start, draw.size)
        if self.values:
            for index, key in enumerate(draw.keys):
                if key in self.values:
                    scores[index] = draw.score_of(self.values[key], index)
        return scores

    def take(self, site: int, start: int, count: int) -> Floats:
        """Return consecutive scores of one site."""
        if site in self.fills:
            scores = np.full(count, self.fills[site])
        else:
            noise = _noise(self.seed, site, max(64, 1 << (start + count).bit_length()))
            scores = self.spread * noise[start : start + count]
        if count <= len(self.entries):
            for index in range(count):
                scores[index] = self.entries.get((site, start + index), scores[index])
            return scores
        for (where, index), score in self.entries.items():
            if where == site and start <= index < start + count:
                scores[index - start] = score
        return scores

    def at(self, keys: Iterable[Key]) -> Floats:
        """Return the scores of some entries."""
        return np.array([self.entries[key] if key in self.entries else self.take(*key, 1)[0] for key in keys])

    def set(self, keys: Iterable[Key], scores: Iterable[float]) -> "Tape":
        """Return a tape with some entries changed."""
        entries = {**self.entries, **dict(zip(keys, map(float, scores), strict=True))}
        return Tape(self.seed, self.spread, self.fills, entries, self.values)

    def fill(self, fills: Mapping[int, float]) -> "Tape":
        """Return a tape on which some sites always draw one score."""
        return Tape(self.seed, self.spread, {**self.fills, **fills}, self.entries, self.values)


@lru_cache(maxsize=256)
def _noise(seed: int, site: int, length: int) -> Floats:
    return np.random.default_rng([seed, site]).standard_normal(length)
