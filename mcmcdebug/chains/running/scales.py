"""Search for the step size at which an update moves furthest for each call."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.chains import plots
from mcmcdebug.chains.running import acceptance
from mcmcdebug.chains.running.moves import ShortRun, motions, observe
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Plot
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.signatures import keyword
from mcmcdebug.core.values import Floats
from mcmcdebug.execution.context import Context

# The coarse search multiplies by this, at most this many times: twelve orders of magnitude.
STRIDE, MOST_STRIDES = 3.0, 25
# Under this rate, the jump distance is too noisy to follow, and every kind of update wants a shorter step.
LOW_RATE = 0.1
# Calls from each state: in the coarse search, and then in two grids, each with the ratio that it spans either way.
COARSE_CALLS, GRIDS = 15, ((3.0, 30), (1.7, 80))
GRID_POINTS = 7
# A jump distance this many times the best so far is a rise, and not noise.
RISE = 1.2


class Point(NamedTuple):
    """The result at one multiple of the present scale. `jumps` is by state and variable."""

    factor: float
    rate: float
    jumps: dict[tuple[int, str], float]


class Curve(NamedTuple):
    """The multiples that were tried, in order, with the squared jump for each call and the acceptance rate."""

    best: float
    factors: Floats
    jumps: Floats
    rates: Floats

    @property
    def rate(self) -> float:
        """The acceptance rate at the best multiple."""
        return float(np.interp(np.log(self.best), np.log(self.factors), self.rates))


def present(update: Update) -> Any:
    """Return the scale that an update has now."""
    parameter = keyword(update.fn, update.scale or "")
    scale = np.asarray(None if parameter is None else parameter.default)
    if scale.dtype.kind not in "iuf" or not (np.isfinite(scale) & (scale > 0)).all():
        raise Skip(
            f"`{update.name}` needs md.Update(fn, scale=NAME), where NAME is an argument with a positive default"
        )
    return scale.astype(float) if scale.ndim else float(scale)


def search(context: Context, update: Update) -> Curve:
    """Stride to the neighbourhood of the peak, then fit a parabola to a grid around it, twice."""
    points = _stride(context, update)
    scores = _scores(points)
    if not scores.any():
        raise Skip(f"`{update.name}` moved at no scale that was tried")
    best = points[int(np.argmax(scores))].factor
    for span, calls in GRIDS:
        offsets = np.linspace(-1, 1, GRID_POINTS)
        grid = [_point(context, update, best * span**offset, calls) for offset in offsets]
        best *= span ** _peak(offsets, _scores(grid))
        points = [point for point in points if not grid[0].factor * 0.99 < point.factor < grid[-1].factor * 1.01] + grid
    points.sort(key=lambda point: point.factor)
    return Curve(best, np.array([p.factor for p in points]), _scores(points), np.array([p.rate for p in points]))


def _stride(context: Context, update: Update) -> list[Point]:
    """Try ever shorter steps, and then ever longer ones, for as long as they may be better."""
    coarse = {0: _point(context, update, 1.0, COARSE_CALLS)}
    for direction in (-1, 1):
        for _ in range(MOST_STRIDES):
            powers = sorted(coarse, reverse=direction < 0)
            if not _worth_going_on([coarse[power] for power in powers], direction):
                break
            power = powers[-1] + direction
            coarse[power] = _point(context, update, STRIDE**power, COARSE_CALLS)
    return list(coarse.values())


def _worth_going_on(points: list[Point], direction: int) -> bool:
    if points[-1].rate < LOW_RATE:
        return direction < 0
    scores = _scores(points)
    return bool(len(scores) == 1 or scores[-1] > RISE * scores[:-1].max())


def plot(update: Update, curve: Curve) -> Plot:
    """Plot the jump distance and the acceptance rate against the scale."""
    scale, heights = present(update), curve.jumps / curve.jumps.max()
    unit, label = (1.0, f"multiple of {update.scale}") if np.ndim(scale) else (scale, str(update.scale))
    layers = (
        plots.series("squared jump, as a share of the best", "line", unit * curve.factors, heights),
        plots.series("acceptance rate", "line", unit * curve.factors, curve.rates),
        plots.series("best", "truth", unit * curve.best, np.interp(curve.best, curve.factors, heights)),
    )
    caption = "Short steps are accepted but go nowhere; long ones are rejected. The best scale is at the peak."
    return Plot(f"Tuning {update.name}", caption, label, "share", layers, log_x=True)


def _point(context: Context, update: Update, factor: float, calls: int) -> Point:
    scaled = replace(update, fn=partial(update.fn, **{str(update.scale): present(update) * factor}))
    short_runs = [ShortRun(case, (scaled,), context.settings.scaled(calls)) for case in context.once(acceptance.cases)]
    # The same seeds at every scale make the curve smooth.
    results = context.map(observe, short_runs, "tuning", update.name, "scale", calls)
    tallies = [(index, tally) for index, result in enumerate(results) for tally in result.values()]
    jumps = {(index, name): jump / tally.calls for index, tally in tallies for name, jump in tally.jumps.items()}
    return Point(factor, min((motion.rate for motion in motions(results, scaled)), default=0.0), jumps)


def _scores(points: list[Point]) -> Floats:
    """Pool the jumps by their geometric mean, so that neither units nor one wide posterior decide."""
    keys = sorted({key for point in points for key, jump in point.jumps.items() if 0 < jump < np.inf})
    if not keys:
        return np.zeros(len(points))
    table = np.array([[point.jumps.get(key, 0.0) for key in keys] for point in points])
    table[~np.isfinite(table)] = 0.0
    floored = np.where(table > 0, table, 1e-3 * table.max(axis=0))
    return np.where(table.any(axis=1), np.exp(np.log(floored).mean(axis=1)), 0.0)


def _peak(x: Floats, scores: Floats) -> float:
    """Return the top of a parabola through the higher scores, or else the highest."""
    high = scores > 0.3 * scores.max()
    if high.sum() >= 4:
        a, b, _ = np.polyfit(x[high], np.log(scores[high]), 2)
        if a < 0:
            return float(np.clip(-b / (2 * a), x[high][0], x[high][-1]))
    return float(x[np.argmax(scores)]) if scores.any() else 0.0
