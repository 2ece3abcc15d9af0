"""Keep the draws of a vague law, such as Gamma(.001, .001), within a window of values.

The window has a `reach`. A law that spans many orders of magnitude is kept between ``reach**-2`` and ``reach**2``, and
any other within `reach` of zero, or of its likely value that is nearest to zero.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from mcmcdebug.core.values import Floats
from mcmcdebug.tape.continuous import BETA
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.tape import FARTHEST

# The scores between which a law's values count as likely, and those of its middle two thirds.
LIKELY, MIDDLE = 3.0, 1.0


def place_of(draw: Draw) -> Hashable:
    """Return what tells where a draw is made, in any process."""
    return draw.law.name, *(call[1:] for call in draw.place)


def spans_magnitudes(draw: Draw, reach: float) -> Any:
    """Tell which numbers of a draw are positive, and range over more orders of magnitude than the window."""
    low, high = _quantiles(draw, MIDDLE)
    return (_quantiles(draw, FARTHEST)[0] >= 0) & ~(high < reach**4 * low) & ((high > 0) | (low == 0))


def window(draw: Draw, reach: float) -> tuple[Floats, Floats] | None:
    """Return the chance of falling below each end of the window, or None if the law is no wider than that."""
    if draw.law.score is None:
        return None
    (low, high), by_ratio = _quantiles(draw, MIDDLE), spans_magnitudes(draw, reach)
    if not np.any(is_vague := by_ratio | (high - low > 2 * reach)):
        return None
    centre, (least, most) = np.clip(0.0, *_quantiles(draw, LIKELY)), _quantiles(draw, FARTHEST)
    top = 1 - reach**-2 if draw.law is BETA else reach**2
    ends = np.where(by_ratio, reach**-2, centre - reach), np.where(by_ratio, top, centre + reach)
    below, above = (ndtr(draw.law.score(np.clip(end, least, most), *draw.arguments)) for end in ends)
    is_vague &= below < above
    return np.where(is_vague, below, 0.0), np.where(is_vague, above, 1.0)


def _quantiles(draw: Draw, score: float) -> tuple[Floats, Floats]:
    shape = np.broadcast_shapes(*map(np.shape, draw.arguments))
    low, high = (draw.law.quantile(np.full(shape, side * score)[()], *draw.arguments) for side in (-1, 1))
    return low, high


@dataclass(frozen=True)
class Windows:
    """Truncates the draws that are made at some places, each to its own reach. With `reaches` None, all are."""

    reaches: Mapping[Hashable, float] | None
    reach: float = np.inf
    _known: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __call__(self, steer: Steer) -> Steer:
        """Return a source of scores that keeps to the windows. From normal scores it gives the truncated laws."""

        def steered(draw: Draw) -> Floats:
            scores = steer(draw)
            reach = self.reach if self.reaches is None else self.reaches.get(place_of(draw))
            if reach is None:
                return scores
            key = draw.law.name, reach, *(np.asarray(argument).tobytes() for argument in draw.arguments)
            if key not in self._known:
                self._known[key] = window(draw, reach)
            if self._known[key] is None:
                return scores
            below, above = (np.broadcast_to(end, draw.shape).ravel() for end in self._known[key])
            return np.asarray(np.clip(ndtri(below + (above - below) * ndtr(scores)), -FARTHEST, FARTHEST))

        return steered
