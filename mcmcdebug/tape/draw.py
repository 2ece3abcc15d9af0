"""One call for random numbers: what we need to know of its law in order to steer it, and the record of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mcmcdebug.core.values import Floats

Key = tuple[int, int]
"""One entry of a tape: the number of the site that draws it, and how many entries that site has drawn before."""
_BELOW_ONE = 1 - 2.0**-53


@dataclass(frozen=True, eq=False)
class Law:
    """A family. Each function takes the family's parameters after its first argument, and broadcasts.

    Attributes
    ----------
    quantile
        The value that a standard normal score gives.
    log_density
        The normalised log density or mass of a value, -inf off the support. A vector value gives one number.
    score
        The inverse of `quantile`, for a continuous law of single numbers.
    odds
        For a discrete law, the probabilities of one entry's outcomes, in the order of their scores. It takes only the
        parameters, and returns None if there are too many outcomes.
    vectors
        For each parameter, how many of its last axes belong to a single draw.
    event
        For a law of vectors or matrices, the shape of one value, given the parameters.
    compared
        Whether people draw from it to compare the value with a threshold.
    slow
        Whether `quantile` is found by iteration, and so is worth remembering.
    """

    name: str
    parameters: tuple[str, ...]
    quantile: Callable[..., Any]
    log_density: Callable[..., Any]
    score: Callable[..., Any] | None = None
    discrete: bool = False
    odds: Callable[..., Floats | None] | None = None
    vectors: tuple[int, ...] = ()
    event: Callable[..., tuple[int, ...]] | None = None
    compared: bool = False
    slow: bool = False


def chance_below(score: Any) -> Any:
    """Return the uniform number that a score stands for. It is never 1."""
    return np.minimum(special.ndtr(score), _BELOW_ONE)


def by_tails(score: Any, lower: Callable[..., Any], upper: Callable[..., Any], *parameters: Any) -> Any:
    """Invert whichever tail a score lies in, so that both keep their precision. The chance comes last in each call."""
    tail = special.ndtr(-np.abs(score))
    if not np.ndim(score):
        return (lower if score < 0 else upper)(*parameters, tail)
    values, low = np.empty(score.shape), score < 0
    for side, inverse in ((low, lower), (~low, upper)):
        values[side] = inverse(*(np.broadcast_to(p, score.shape)[side] for p in parameters), tail[side])
    return values


def from_tails(below: Any, above: Any) -> Any:
    """Return the score of a value, given the chances of falling below it and above it."""
    return np.where(below < above, special.ndtri(below), -special.ndtri(above))


def where_inside(inside: Any, log_density: Any) -> Any:
    """Put -inf wherever a value is off the support."""
    return np.where(inside, log_density, -np.inf)


class Call(NamedTuple):
    """Where a call is written in the user's code. Columns are None where Python does not keep them."""

    file: str
    line: int
    end_line: int
    column: int | None
    end_column: int | None


@dataclass(slots=True, eq=False)
class Draw:
    """One call, which takes `size` entries of `site` from `start` on.

    Attributes
    ----------
    arguments
        The law's parameters, as floats or arrays that broadcast against `shape`.
    shape
        Of its scores. That is the shape of its value, except along the last axis of a vector law.
    site
        Numbers the chain of calls that led here. Two calls on one line are two sites.
    place
        The user's part of that chain, the innermost call first.
    value, scores
        What was drawn, and the entries that gave it. A value that was supplied has no scores.
    thresholds
        The values at which some comparison that it then went into would have changed.
    offset
        Where its entries begin among those of the call, if it stands for only some of them.
    """

    law: Law
    arguments: tuple[Any, ...]
    shape: tuple[int, ...]
    site: int
    start: int
    size: int
    place: tuple[Call, ...]
    value: Any = None
    scores: Any = None
    thresholds: list[float] = field(default_factory=list)
    offset: int | None = None

    @property
    def keys(self) -> list[Key]:
        """Its entries."""
        return [(self.site, index) for index in range(self.start, self.start + self.size)]

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of its value, which is known before that is drawn."""
        return self.shape[:-1] + self.law.event(*self.arguments) if self.law.event else self.shape

    def arguments_at(self, index: int) -> tuple[Any, ...]:
        """Return the parameters that one of its entries was drawn with."""
        pairs = zip_longest(self.arguments, self.law.vectors, fillvalue=0)
        rows = self.shape[:-1] if len(self.law.vectors) > 1 else self.shape
        at = np.unravel_index((self.offset or 0) + index, self.shape)[: len(rows)] if self.shape else ()
        return tuple(np.broadcast_to(a, rows + np.shape(a)[np.ndim(a) - axes :])[at] for a, axes in pairs)

    def odds(self, index: int) -> Floats | None:
        """Return the chances of the outcomes of one entry, if the law is discrete and they can be listed."""
        return self.law.odds(*self.arguments_at(index)) if self.law.odds else None

    def score_of(self, value: float, index: int = 0) -> float:
        """Return the score with which one entry of a continuous draw would have given `value`."""
        return float(self.law.score(value, *self.arguments_at(index))) if self.law.score else np.nan
