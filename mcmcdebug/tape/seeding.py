"""Decide whether a generator that is seeded in the middle of a run may draw from the same recorder."""

from random import Random
from typing import Any

import numpy as np

from mcmcdebug.tape.discrete import INTEGER, MOST_OPTIONS
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.tape import Untaped

# A score is a float, and picks fairly among this many integers with a few bits to spare.
EXACT = 2**44


def is_fresh(recorder: Recorder, seed: Any) -> bool:
    """Tell whether a seed is new. One that was itself just drawn gives a stream as good as new, but only once.

    That draw then leaves the trace, as nothing now depends on it.
    """
    if seed is None:
        return True
    draws = recorder.draws
    if draws and isinstance(seed, int | np.integer) and is_seed(draws[-1]) and seed == draws[-1].value:
        draws.pop()
        return True
    return False


def require_fresh(recorder: Recorder, seed: Any) -> None:
    """Refuse a fixed seed: the tape would hide that the draws repeat."""
    if not is_fresh(recorder, seed):
        raise Untaped("it sets a seed during the call; draw from `rng` instead")


def integer(recorder: Recorder, low: int, high: int) -> int:
    """Draw from `low` up to `high`, which is left out, however large they are.

    Where the range is too wide for a score to settle every bit, the score seeds a generator that does.
    """
    if max(-low, high) <= EXACT:
        return int(recorder.draw(INTEGER, (), low, high))
    if high - low <= MOST_OPTIONS:
        raise Untaped("it draws an integer that is too large to steer")
    drawn = Random(int(recorder.draw(INTEGER, (), 0, EXACT))).randrange(low, high)
    recorder.draws[-1].value = drawn
    return drawn


def is_seed(draw: Draw) -> bool:
    """Tell whether a draw is of one integer, from so wide a range that it can only be a seed."""
    return draw.law is INTEGER and not draw.shape and bool(draw.arguments[1] - draw.arguments[0] > MOST_OPTIONS)
