"""Slice sampling, by stepping out and shrinking."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import Floats
from mcmcdebug.kernels.block import Block, LogJoint, Variables, block_update

# The interval grows to at most this many widths. Splitting them at random between its two ends keeps the move
# reversible, whatever the limit.
_WIDTHS = 50
# Enough to shrink an interval to the spacing of floats. Staying put after that is reversible too, because the way
# back takes as many tries.
_SHRINKS = 200


def slice_sampler(log_joint: LogJoint, variables: Variables, *, scale: ArrayLike = 2.0, name: str = "") -> Update:
    """Slice sampling of each coordinate in turn. It leaves the posterior invariant.

    In greedy mode the slice is taken at the height of the current point.

    Parameters
    ----------
    scale
        The width of the first interval: one number, or one for each coordinate.
    """

    def move(block: Block, rng: np.random.Generator, scale: Floats, greedy: bool) -> Floats:
        x, here = block.start.copy(), block.log_density(block.start)

        def along(index: int, value: float) -> float:
            y = x.copy()
            y[index] = value
            return block.log_density(y)

        for index in range(x.size):
            level = here if greedy else here - rng.standard_exponential()
            if found := _within_slice(partial(along, index), x[index], level, scale[index], rng):
                x[index], here = found
        return x

    return block_update("slice", move, log_joint, variables, scale, name)


def _within_slice(
    log_density: Callable[[float], float], x: float, level: float, width: float, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Return a point above `level` and its log density, or None where none was found."""
    low = x - width * rng.random()
    high = low + width
    leftward = int(_WIDTHS * rng.random())
    for _ in range(leftward):
        if not log_density(low) > level:
            break
        low -= width
    for _ in range(_WIDTHS - 1 - leftward):
        if not log_density(high) > level:
            break
        high += width
    for _ in range(_SHRINKS):
        y = low + (high - low) * rng.random()
        if (there := log_density(y)) > level:
            return y, there
        if y == x:
            break
        low, high = (y, high) if y < x else (low, y)
    return None
