"""The distribution that ``log_joint`` implies for one coordinate, and how far some draws are from it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcmcdebug.core import convergence
from mcmcdebug.core.values import Case, Floats, flatten, same
from mcmcdebug.execution.user_code import UserCode

# The grid stops where the log density has fallen this far, or after this many doublings of its reach.
DEPTH, MOST_DOUBLINGS = 16.0, 40
# Rounds in which the cells that hold the most mass are halved, and how many in each.
ROUNDS, HALVED = 6, 8
# The chance of a false disagreement, if the effective sample size is right, and an allowance for the grid's error.
ALPHA, GRID_ERROR = 1e-4, 0.02


class Coordinate(NamedTuple):
    """One coordinate. `levels` are its possible values if it is discrete; `spread` is its rough scale if not."""

    variable: str
    position: int
    levels: Floats | None
    spread: float

    def of(self, case: Case) -> float:
        """Return its value in a state."""
        return float(flatten(case.params[self.variable])[self.position])


def implied(user: UserCode, case: Case, target: Coordinate) -> tuple[Floats, Floats]:
    """Return a grid and the conditional distribution function on it, which is NaN if there is none."""
    here = target.of(case)
    density: dict[float, float] = {}

    def visit(x: float) -> float:
        level = user.log_joint_or_nan(*case.changed(target.variable, x, target.position))
        density[x] = level if math.isfinite(level) else -math.inf
        return density[x]

    def table() -> tuple[Floats, Floats]:
        grid, logs = np.array(sorted(density.items())).T
        return grid, np.exp(logs - logs.max())

    if target.levels is not None:
        for level in target.levels:
            visit(float(level))
        grid, mass = table()
        return grid, np.cumsum(mass) / mass.sum()
    visit(here)
    for sign in (-1, 1):
        for power in range(MOST_DOUBLINGS):
            if visit(here + sign * target.spread * 2.0 ** (power - 3)) < max(density.values()) - DEPTH:
                break
    for _ in range(ROUNDS):
        grid, height = table()
        for cell in np.argsort(-np.diff(grid) * np.maximum(height[:-1], height[1:]))[:HALVED]:
            visit(float(grid[cell] + grid[cell + 1]) / 2)
    grid, height = table()
    mass = np.r_[0, np.cumsum(np.diff(grid) * (height[:-1] + height[1:]))]
    return grid, mass / mass[-1] if (height > 0).sum() > 2 else np.full(len(grid), math.nan)


def distance(
    user: UserCode, rng: np.random.Generator, cases: Sequence[Case], target: Coordinate
) -> tuple[float, float]:
    """Return the Kolmogorov distance from uniform of each value's conditional quantile, and its limit by chance."""
    quantiles, last, grid, cdf = [], None, np.empty(0), np.empty(0)
    for case in cases:
        rest = (
            case.params | {target.variable: np.delete(flatten(case.params[target.variable]), target.position)},
            case.data,
        )
        if last is None or not same(rest, last):
            (grid, cdf), last = implied(user, case, target), rest
        x = target.of(case)
        if target.levels is None:
            quantiles.append(np.interp(x, grid, cdf))
        else:
            low, high = np.r_[0, cdf][[np.searchsorted(grid, x), np.searchsorted(grid, x, side="right")]]
            quantiles.append(low + rng.random() * (high - low))
    u = np.array(quantiles)
    if not np.isfinite(u).all():
        return math.nan, math.nan
    gap = float(np.abs(np.sort(u) - (np.arange(len(u)) + 0.5) / len(u)).max())
    ess = float(np.clip(np.nan_to_num(convergence.ess(u[None]), nan=1.0), 1, len(u)))
    # The Dvoretzky-Kiefer-Wolfowitz bound.
    return gap, math.sqrt(math.log(2 / ALPHA) / (2 * ess)) + GRID_ERROR
