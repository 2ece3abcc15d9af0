"""Derivatives by finite differences, with errors that are measured and not assumed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcmcdebug.values import Floats

# Steps shrink by this ratio. It is no power of two, so that rounding errors do not repeat from one step to the next.
_RATIO = 3.1
# From the size of x, or 1, down to 1e-14 of it: one of them suits any scale.
_STEPS = 29


class Slope(NamedTuple):
    """A derivative. `error` is infinite where none could be found; `others` are the estimates at every step."""

    value: float
    error: float
    curvature: float
    others: Floats


def slope(f: Callable[[float], float], x: float) -> Slope:
    """Differentiate `f` at the step where neighbouring estimates agree best. A kink at `x` counts as error."""
    steps = (x + max(abs(x), 1.0) / _RATIO ** np.arange(_STEPS)) - x
    here, up, down = f(x), np.array([f(x + h) for h in steps]), np.array([f(x - h) for h in steps])
    with np.errstate(all="ignore"):
        still = (up == here) & (down == here)
        if still.all():
            return Slope(0.0, 0.0, 0.0, np.zeros(1))
        central = np.where(still, np.nan, (up - down) / (2 * steps))  # a step too small to register says nothing
        bend = (up - 2 * here + down) / steps
        # Richardson's extrapolation takes the h^2 term out of the slope, and the h term out of the bend. What is left
        # of the bend is the jump between the slopes on either side, and noise.
        estimates = (_RATIO**2 * central[1:] - central[:-1]) / (_RATIO**2 - 1)
        jumps = np.abs(_RATIO * bend[1:] - bend[:-1]) / (_RATIO - 1)
        changes = np.abs(np.diff(estimates))
        errors = np.maximum(changes[:-1], changes[1:]) + jumps[1:-1] + np.spacing(abs(here)) / steps[2:-1]
        errors = np.where(np.isfinite(errors), errors, math.inf)
        # Far from x, a density's slopes can average out to nearly nothing, so errors are ranked against the slope and
        # the curvature at their own step.
        curvatures = np.abs(bend / steps)[2:-1]
        ranks = errors / (np.abs(estimates[1:-1]) + np.sqrt(curvatures))
    best = int(np.argmin(np.where(np.isnan(ranks), math.inf, ranks)))
    return Slope(float(estimates[best + 1]), float(errors[best]), float(curvatures[best]), estimates)


def jacobian(f: Callable[[Floats], Floats], x: Floats, steps: Floats) -> Floats:
    """Return the Jacobian of `f` by central differences, with a step for each coordinate."""
    return np.stack([(f(x + move) - f(x - move)) / (2 * move.sum()) for move in np.diag(steps)], axis=1)


def is_single(values: Floats) -> bool:
    """Tell whether numbers look as if they had been computed in float32."""
    with np.errstate(over="ignore"):
        return bool(np.array_equal(values, values.astype(np.float32), equal_nan=True))
