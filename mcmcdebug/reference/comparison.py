"""Compare the means of bounded statistics under a sampler's draws and under a reference, with both sides' errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from mcmcdebug.core.convergence import batch_means, ess
from mcmcdebug.core.values import Floats
from mcmcdebug.reference.answer import Answer, Estimate
from mcmcdebug.reference.integration import Quadrature
from mcmcdebug.reference.pairing import Part

# A coordinate's rank u under the reference is uniform, and cos(k pi u) for k = 1, 2, ... are its uncorrelated features.
FEATURES = ("position", "spread", "skew", "tails")
# Ranks are interpolated between this many quantiles, so that they are smooth enough for quadrature.
_KNOTS = 33
# With up to this many values, each one's probability is compared.
_MOST_VALUES = 64
# With no more than this many, those probabilities say everything, and the values may be mere labels.
_FEW_VALUES = 8
# The dependence of at most this many pairs of coordinates is compared in one part, neighbours first.
_MOST_PAIRS = 200
# An error bar from autocorrelations has about one degree of freedom for this many effective draws.
_DRAWS_PER_DEGREE = 8
# A faint, slow drift hides in the noise of the autocorrelations, but shows in the means of this few batches.
BATCHES = 8
# We state 90%. Aiming higher leaves room for the effective sample sizes being estimates.
_POWER = 0.95
# The reference stands as this many evenly spaced quantiles.
_LEVELS = (np.arange(400) + 0.5) / 400
# The errors tried, of two digits each, so that the one printed is the one that was worked out.
_SIZES = np.array([float(f"{size:.2g}") for size in np.geomspace(1e-4, 3, 160)])
# Another run would have another error bar from its batches. These are that bar's quantiles, over its true value.
_BAR_SCATTER = np.sqrt(chdtri(BATCHES - 1, _LEVELS[4::8]) / (BATCHES - 1))
# The gaps tried, in standard errors beyond the tolerance.
_EXCESS = np.geomspace(1, 100, 120)

_PHRASES = {
    "position": "a shift of about {:.2g} posterior sd",
    "spread": "a spread that is off by {:.1%}",
    "probability": "an error of {:.2g} in a probability",
    "mean": "an error of {:.2g} in the mean",
}


@dataclass(frozen=True)
class Difference:
    """The mean of one statistic, on each side.

    Attributes
    ----------
    columns
        The coordinates of the part that it depends on.
    ours, theirs
        Each with the error that needs no effective sample size: for chains, from the means of long batches.
    variance, reach
        Of the statistic: the larger of the two sides' variances, and how far a value can lie from the mean.
    ess, reference_ess
        NaN where the statistic never varied, until it is `sized`; infinite where there is no sampling error.
    """

    part: Part
    columns: tuple[int, ...]
    feature: str
    ours: Estimate
    theirs: Estimate
    variance: float
    reach: float
    ess: float
    reference_ess: float

    @property
    def gap(self) -> float:
        return abs(float(self.ours.value - self.theirs.value))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.part.labels[column] for column in self.columns)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.part.variables[column] for column in self.columns)

    def tolerance(self, alpha: float) -> float:
        """Return a gap that chance exceeds with probability `alpha`.

        This is Student's bound, plus the term of Bernstein's inequality that covers rare values, whose counts are far
        from normal.
        """
        rare = self.reach * math.log(2 / alpha) / 3 * (1 / self.ess + 1 / self.reference_ess)
        return self.quantile(alpha) * self.error() + rare

    def error(self) -> float:
        """Return the standard error of the gap."""
        n, m = self.ess, self.reference_ess
        return math.sqrt(max(self.variance / n, self.ours.error**2) + max(self.variance / m, self.theirs.error**2))

    def quantile(self, alpha: float) -> float:
        """Return Student's two-sided bound, in standard errors."""
        return -float(stdtrit(min(self.ess, self.reference_ess) / _DRAWS_PER_DEGREE, alpha / 2))

    def sized(self, least: float) -> "Difference":
        """Give a side on which the statistic never varied the `least` effective sample size of those that did."""
        ours, theirs = (least if math.isnan(size) else size for size in (self.ess, self.reference_ess))
        return replace(self, ess=ours, reference_ess=theirs)


class _Statistics(NamedTuple):
    columns: tuple[int, ...]
    features: list[str]
    of: Callable[[Floats], Floats]  # from (n, coordinate) to (n, feature)


def differences(part: Part) -> Iterator[Difference]:
    """Measure every statistic of one part."""
    answer, (chains, draws, width) = part.reference, part.draws.shape
    if isinstance(answer, Estimate):
        yield from _means(part, answer)
        return
    points = answer.points.reshape(-1, width)
    points_worth = math.inf if isinstance(answer, Quadrature) else answer.ess
    for columns, features, of in _statistics(points, answer.weights, part.joint_only):
        ours = of(part.draws.reshape(-1, width)).reshape(chains, draws, -1)
        theirs = of(points)
        mean = answer.expectation(lambda x: of(x.reshape(-1, width)))  # noqa: B023 (called at once)
        variance = np.maximum(ours.var(axis=(0, 1)), answer.weights @ (theirs - mean.value) ** 2)
        for k, feature in enumerate(features):
            if part.chains is None:
                other, worth = Estimate(mean.value[k], mean.error[k]), points_worth
            else:
                series = theirs[:, k].reshape(part.chains, -1)
                other, worth = _batched(series), _ess(series)
            yield Difference(
                part,
                columns,
                feature,
                ours=_batched(ours[..., k]),
                theirs=other,
                variance=float(variance[k]),
                reach=1.0,
                ess=_ess(ours[..., k]),
                reference_ess=worth,
            )


def quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """Return the quantiles of weighted values."""
    return np.asarray(np.quantile(values, levels, weights=weights, method="inverted_cdf"))


def rank_angle(values: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """Return the function that gives pi times a number's rank among weighted values."""
    # The ends stop short of the extremes, which for quadrature lie far beyond any draw.
    knots = np.unique(quantiles(values, weights, np.linspace(0, 1, _KNOTS).clip(1e-3, 1 - 1e-3)))
    return lambda x: np.asarray(np.interp(x, knots, np.linspace(0, np.pi, len(knots))))


def few_values(values: Floats) -> Floats:
    """Return the different values, or none if there are too many to compare one by one."""
    different = np.unique(values)
    return different if len(different) <= _MOST_VALUES else different[:0]


def _means(part: Part, means: Estimate) -> Iterator[Difference]:
    errors = np.broadcast_to(means.error, np.shape(means.value)).ravel()
    for column, (mean, error) in enumerate(zip(np.ravel(means.value), errors, strict=True)):
        x = part.draws[..., column]
        reach = float(np.abs(x - x.mean()).max())
        yield Difference(part, (column,), "mean", _batched(x), Estimate(mean, error), x.var(), reach, _ess(x), math.inf)


def _statistics(points: Floats, weights: Floats, joint_only: bool) -> Iterator[_Statistics]:
    width = points.shape[1]
    values = [few_values(column[weights > 0]) for column in points.T]
    angles = [rank_angle(column, weights) for column in points.T]

    def angle(x: Floats, i: int) -> Floats:
        return angles[i](x[:, i])

    def single(i: int) -> _Statistics:
        smooth = () if 0 < len(values[i]) <= _FEW_VALUES else FEATURES

        def of(x: Floats) -> Floats:
            waves = np.cos(angle(x, i)[:, None] * np.arange(1, len(smooth) + 1))
            return np.hstack([waves, _equal(x[:, i, None], values[i])])

        return _Statistics((i,), [*smooth, *(f"probability of {value:g}" for value in values[i])], of)

    def joint(i: int, j: int) -> _Statistics:
        features = ["dependence", "probability of being equal"][: 2 if len(values[i]) and len(values[j]) else 1]

        def of(x: Floats) -> Floats:
            both = [np.cos(angle(x, i)) * np.cos(angle(x, j)), _equal(x[:, i], x[:, j])]
            return np.stack(both[: len(features)], axis=1)

        return _Statistics((i, j), features, of)

    if not joint_only:
        yield from map(single, range(width))
    pairs = ((i, i + apart) for apart in range(1, width) for i in range(width - apart))
    yield from (joint(i, j) for i, j in islice(pairs, _MOST_PAIRS))


def _equal(a: Floats, b: Floats) -> Floats:
    """Allow for values that were stored as float32, unless they are whole numbers."""
    return (np.abs(a - b) <= np.where(b % 1 == 0, 1e-9, 1e-6 * np.abs(b))).astype(float)


def _batched(values: Floats) -> Estimate:
    means = batch_means(values.reshape(1, -1), min(BATCHES, values.size))
    return Estimate(values.mean(), np.std(means) / math.sqrt(BATCHES - 1))


def _ess(values: Floats) -> float:
    """Cap the estimate at the number of draws: above that it is at its least reliable."""
    return min(ess(values), values.size)


def would_have_shown(found: list[Difference], alpha: float) -> str:
    """Say what a pass means. Each figure holds for the worst coordinate, in either direction, at 90% power."""
    seen = []
    for kind, phrase in _PHRASES.items():
        sizes = [_visible_error(d, alpha) for d in found if d.feature.partition(" ")[0] == kind]
        if sizes and math.isfinite(max(sizes)):
            seen.append(phrase.format(max(sizes)))
    if not seen:
        return "only a gross error would have shown"
    return f"{', or '.join(seen)}{',' if len(seen) > 1 else ''} would have shown 9 times in 10"


def _visible_error(difference: Difference, alpha: float) -> float:
    gap = _visible_gap(difference, alpha)
    if difference.feature == "position":
        return _least_change(difference, gap, lambda x, size: x + size * _unit(x))
    if difference.feature == "spread":
        size = _least_change(difference, gap, lambda x, size: x + size * (x - np.median(x)))
        return size if size < 1 else math.inf
    if difference.feature == "mean":
        return gap
    # A rare value that is drawn too often also has a larger variance than it should.
    for _ in range(3):
        gap = _visible_gap(replace(difference, variance=min(difference.variance + gap, 0.25)), alpha)
    return gap


def _visible_gap(difference: Difference, alpha: float) -> float:
    """Return the true gap in the statistic's mean at which the measured one would nearly always pass the tolerance."""
    widening = difference.quantile(alpha) * np.maximum(_BAR_SCATTER - 1, 0)
    power = ndtr(_EXCESS[:, None] - widening).mean(axis=1)
    excess = _EXCESS[np.argmax(power >= _POWER)]
    return float(difference.tolerance(alpha) + excess * difference.error())


def _least_change(difference: Difference, gap: float, changed: Callable[[Floats, Floats], Floats]) -> float:
    """Return the least size for which ``changed(x, size)`` and ``changed(x, -size)`` move the statistic by `gap`."""
    answer = difference.part.reference
    assert isinstance(answer, Answer)
    column = answer.points.reshape(len(answer.points), -1)[:, difference.columns[0]]
    x = quantiles(column, answer.weights, _LEVELS)
    angle, wave = rank_angle(column, answer.weights), FEATURES.index(difference.feature) + 1
    right = np.cos(wave * angle(x)).mean()
    up, down = (np.cos(wave * angle(changed(x, sign * _SIZES[:, None]))).mean(axis=1) for sign in (1, -1))
    shows = np.minimum(np.abs(up - right), np.abs(down - right)) >= gap
    return float(_SIZES[shows].min(initial=math.inf))


def _unit(x: Floats) -> float:
    """Return the sd, or less where a heavy tail would make a shift of a small part of it sound small."""
    low, high = np.quantile(x, [0.16, 0.84])
    return float(min(x.std(), (high - low) / 2 or math.inf))
