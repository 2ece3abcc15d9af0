"""How near a switch came to going another way, read off its odds or the thresholds that it met.

Thresholds are only hints. So they choose what to run, and a run decides.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr, ndtri

from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.tape import FARTHEST, Tape


def chance_of_another(draw: Draw) -> float:
    """Return the chance that a switch misses its likeliest outcome, or 1 if that cannot be read."""
    if (cuts := _cuts(draw)) is None:
        return 1.0
    return 1 - float(np.diff(ndtr([-np.inf, *cuts, np.inf])).max())


def firmed(tape: Tape, draws: Iterable[Draw], share: float = 0.5) -> Tape:
    """Return a tape on which some switches go as they did, each this `share` through its outcome's chance."""
    scores = {}
    for draw in draws:
        [score], cuts = tape.at([key := (draw.site, draw.start)]), _cuts(draw) or ()
        low = max((cut for cut in cuts if cut <= score), default=-np.inf)
        high = min((cut for cut in cuts if cut > score), default=np.inf)
        if np.isfinite([low, high]).any():
            scores[key] = np.clip(
                ndtri((1 - share) * ndtr(low) + share * ndtr(high)), max(low, -FARTHEST), min(high, FARTHEST)
            )
    return tape.set(scores, scores.values())


def _cuts(draw: Draw) -> list[float] | None:
    """Return the scores at which the outcome of a single draw changes. One that lies off the support is infinite."""
    if draw.size != 1:
        return None
    if (odds := draw.odds(0)) is not None:
        return list(ndtri(np.clip(np.cumsum(odds[:-1]), 0, 1)))
    return sorted(np.inf if np.isnan(score) else score for score in map(draw.score_of, draw.thresholds)) or None
