"""The test of invariance for a kernel that moves many chains in one call, done on whole arrays.

Each chain is a replicate, which is sound only if the chains are independent. `shares_draws` tests that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from mcmcdebug.core.values import Floats
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo import power
from mcmcdebug.montecarlo.power import Reach
from mcmcdebug.montecarlo.replicates import Batch, Sample
from mcmcdebug.montecarlo.statistics import LEAST_SCALE, Statistic
from mcmcdebug.montecarlo.summaries import MOST_COORDINATES, WATCHED_WORTH, squash
from mcmcdebug.structure.model.prior_sample import centre_and_scale

# The chance that independent chains are said to share their draws. That costs power, and accuses nobody.
SHARING_ALPHA = 1e-6
# `power.least_errors` takes a stretch to move a spread by 1 of its sds for each unit. Here that is measured, and
# believed up to the figure for a normal.
MOST_SENSITIVITY = 2**0.5
# Scores are cut to this size, so that their squares fit in single precision.
FARTHEST = 1e18

Draws = NDArray[Any]
"""States of shape (chains, dim), or (chains, walkers, dim)."""


@dataclass(frozen=True)
class BatchStatistics:
    """The bounded statistics of draws from one target. `centre` and `scale` are of each coordinate and the density."""

    log_density: Callable[[Draws], Any]
    level: str
    centre: Floats
    scale: Floats
    sensitivity: Floats

    @classmethod
    def of(cls, log_density: Callable[[Draws], Any], level: str, draws: Draws) -> "BatchStatistics":
        """Scale the statistics to some exact draws, of shape (count, dim). `level` is what to call the density."""
        least = np.append(np.zeros(draws.shape[1]), LEAST_SCALE)
        centre, scale = centre_and_scale(np.column_stack([draws, log_density(draws)]), least)
        spreads = squash((draws - centre[:-1]) / scale[:-1]) ** 2
        # How fast the mean of each spread grows with the log of a stretch, in its own sds.
        sensitivity = np.mean(2 * spreads * (1 - spreads), axis=0) / np.maximum(spreads.std(axis=0), LEAST_SCALE)
        return cls(log_density, level, centre, scale, np.minimum(sensitivity, MOST_SENSITIVITY))

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return len(self.centre) - 1

    @cached_property
    def columns(self) -> tuple[Statistic, ...]:
        """Every position, the log density and every spread; then, with several coordinates, the pooled statistics."""
        crowd = self.dim / WATCHED_WORTH if self.dim > MOST_COORDINATES else 1.0
        names = [f"`x[{index}]`" for index in range(self.dim)]
        columns = [Statistic("position", name, crowd) for name in names]
        columns.append(Statistic("log joint", self.level))
        columns += [Statistic("spread", name, crowd) for name in names]
        if self.dim > 1:
            columns += [Statistic("position", "`x` on average"), Statistic("spread", "`x` on average")]
            columns.append(Statistic("other", "the correlation between neighbours in `x`"))
        return tuple(columns)

    def __call__(self, x: Draws) -> tuple[Floats, NDArray[Any]]:
        """Return the coordinates with the log density, and the statistics, each in an interval of length one.

        Both have a column for each chain. An ensemble's are its walkers' means.
        """
        points, dim = x.reshape(-1, self.dim), self.dim
        # This costs as much as several steps of a compiled kernel, so it is done in place and in single precision.
        raw, bounded = np.empty((dim + 1, len(points))), np.empty((len(self.columns), len(points)), np.float32)
        raw[:dim], raw[dim] = points.T, self.log_density(points)
        unit, spreads = bounded[: dim + 1], bounded[dim + 1 : 2 * dim + 1]
        np.clip((raw - self.centre[:, None]) * (1 / self.scale[:, None]), -FARTHEST, FARTHEST, out=unit)
        unit /= np.sqrt(4 + unit * unit)
        np.square(unit[:dim], out=spreads)
        unit /= 2
        if dim > 1:
            weights = np.full(dim, 1 / dim, np.float32)
            bounded[-3], bounded[-2] = weights @ unit[:dim], weights @ spreads
            bounded[-1] = np.einsum("ij,ij->j", unit[1:dim], unit[: dim - 1]) * (2 / (dim - 1))
        if x.ndim == 2:
            return raw, bounded
        return raw.reshape(len(raw), len(x), -1).mean(axis=2), bounded.reshape(len(bounded), len(x), -1).mean(axis=2)


@dataclass(frozen=True)
class BatchedExperiment:
    """Move exact draws by `steps` transitions, `chains` at a time.

    Attributes
    ----------
    draw
        ``draw(rng, chains)``: exact draws.
    advance
        ``advance(user, x, rng, steps)``: the states that the kernel reaches from `x`.
    first_only
        Whether each call gives one replicate, its first chain. Those are independent whatever the kernel shares.
    """

    draw: Callable[[np.random.Generator, int], Draws]
    advance: Callable[[UserCode, Draws, np.random.Generator, int], Draws]
    chosen: BatchStatistics
    steps: int
    chains: int
    first_only: bool = False

    @property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are."""
        return self.chosen.columns

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        kept = 1 if self.first_only else self.chains
        # All the starts are drawn first, so a kernel that reseeds the generator cannot affect them.
        starts = [self.draw(rng, self.chains) for _ in range(count // kept)]
        ends = [self.advance(user, x, rng, self.steps) for x in starts]
        (raw_before, before), (raw_after, after) = (
            self.chosen(np.concatenate([x[:kept] for x in states])) for states in (starts, ends)
        )
        bounded = after - before
        raw = bounded.copy()
        raw[: len(raw_after)] = raw_after - raw_before
        if self.chosen.dim > 1:
            raw[len(raw_after) + self.chosen.dim] = raw[: self.chosen.dim].mean(axis=0)
        return {"bounded": bounded.T, "raw": raw.T, "variance": _variances(before)[None]}


def _variances(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows) / rows.shape[1] - rows.mean(axis=1) ** 2, dtype=float)


def reaches(screens: Sequence[Sample], chosen: BatchStatistics, *, whole_numbers: bool) -> dict[str, Reach]:
    """Return the least errors that the screens would have found in each coordinate."""
    errors = np.min([power.least_errors(screen, power.overall_pulls(screen)) for screen in screens], axis=0)
    shifts = errors[: chosen.dim]
    with np.errstate(divide="ignore"):
        stretches = errors[chosen.dim + 1 : 2 * chosen.dim + 1] / chosen.sensitivity
    return {
        chosen.columns[index].subject: Reach(float(shifts[index]), None if whole_numbers else float(stretches[index]))
        for index in range(chosen.dim)
    }


def shares_draws(samples: Sequence[Sample]) -> bool:
    """Tell whether the chains of one call tend to move together. Each batch of the samples must be one call.

    This is an analysis of variance. A bias is the same in every call. A draw that the chains share pushes them all one
    way in one call and another way in the next, so the calls' means differ by more than their own errors allow.
    """
    calls = [totals for sample in samples for totals in sample.batch_totals]
    if len(calls) < 2:
        return False
    chains = calls[0].rows
    sums, squares = np.array([call.sums for call in calls]), np.array([call.squares for call in calls])
    between = ((sums - sums.mean(axis=0)) ** 2).sum(axis=0) / chains
    overall = squares.mean(axis=0) / chains - (sums.mean(axis=0) / chains) ** 2
    varied = overall > 0
    chance = chdtrc(len(calls) - 1, between[varied] / overall[varied])
    return bool(np.any(chance < SHARING_ALPHA / len(overall)))
