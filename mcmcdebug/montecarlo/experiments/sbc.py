"""Compare the truth with the draws of a whole run.

Given the data, the truth and any one draw are independent, and have the same law if the run is right. So the sign of
their difference has mean zero for every statistic, however the draws are correlated with each other, and with ties
counting as zero. Averaged over the draws, that sign is the truth's rank, centred.

Simulation-based calibration: Cook, Gelman and Rubin (2006); Talts et al. (2018, arXiv:1804.06788); Modrak et al.
(arXiv:2211.02383). The band on the ranks: Sailynoja, Burkner and Vehtari (2022, arXiv:2103.10522).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, Floats, Params
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.experiments.geweke import excusable
from mcmcdebug.montecarlo.power import Reach, best, typical_changes
from mcmcdebug.montecarlo.replicates import Batch, Sample, unfinished
from mcmcdebug.montecarlo.sequential import least_drifts
from mcmcdebug.montecarlo.statistics import Statistic, Statistics

# Draws of each fit that are compared with the truth. More would add little, as the truth is only one.
COMPARED = 8
# Draws in a twin fit. Any centre that depends on the data alone is valid, so it need not grow with the fit itself.
TWIN_DRAWS = 50
# Values closer than this, in prior standard deviations, are a tie: they may differ by rounding alone.
TIE = 1e-7
# A shift of d sd moves the mean sign by d / sqrt(pi) for a normal, and by at least 0.53 d for any continuous law. Where
# there are ties it moves less, but still by this share of the sign's own typical size.
SHIFT_SLOPE, TIED_SLOPE = 0.5, 0.85
# An sd that is out by a factor exp(e) moves the mean sign of the distance from the posterior's centre by 2 e / pi for a
# normal, and by about this times e for heavier tails. A centre that strays, with a variance of v posterior variances,
# divides that by sqrt(1 + 2 v).
STRETCH_SLOPE = 0.5
# That variance for the centre that a twin fit gives, at its worst; and what a local score's curvature is worth.
TWIN_STRAYS, SCORE_STRAYS = 1.0, 0.25
# The median of the size of a standard normal.
_MEDIAN_SIZE = 0.6745
_GIVEN_THE_DATA = "{}, given the data,"
# The log joints of two draws in d dimensions differ with an sd of about sqrt(d). They are far apart beyond FAR_SDS of
# those and FAR_LEVEL more, which for one normal coordinate is 5 sd from the mode.
FAR_LEVEL, FAR_SDS = 8.0, 4.0
# With a twin, a value is far off this many times the range of the twin's draws from their median: about 8 sd.
FAR_RANGES = 3.0
SIMULATIONS = 1000


class Run(NamedTuple):
    """One simulation, its fit, and the draws that are `compared` with the truth: the fit's, then any twin's."""

    truth: Case
    fit: Draws
    compared: list[Case]


@dataclass(frozen=True)
class RankExperiment:
    """Fit `draws` draws to each simulation, and use the later half of them.

    With `twin`, a second and short fit gives a centre that depends on the data alone, so that spread can be
    judged without the log joint. The `resized` variables have no fixed shape.
    """

    draws: int
    variables: tuple[str, ...]
    chosen: Statistics
    twin: bool
    resized: tuple[str, ...] = ()

    @property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are."""
        columns = self.chosen.columns
        return (*columns, *(Statistic("spread", _GIVEN_THE_DATA.format(columns[i].subject)) for i in self._positions))

    @property
    def _positions(self) -> list[int]:
        return [i for i, column in enumerate(self.chosen.columns) if self.twin and "position" in column.aspect]

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        seeds = rng.integers(2**52, size=count)
        runs = {row: run for row, seed in enumerate(seeds) if (run := self.run(user, seed))}
        batch = unfinished(count, self.statistics) | {"rank": np.full((count, len(self.statistics)), np.nan)}
        batch |= {"seed": seeds.astype(float), "far": np.full(count, np.nan)}
        if runs:
            raw = self.raw(user, list(runs.values()))
            changes, scale = self._changes(raw)
            signs = np.where(np.abs(changes) > TIE * scale, np.sign(changes), 0.0)
            below, tied = (signs < 0).sum(axis=1), (signs == 0).sum(axis=1)
            batch["bounded"][list(runs)] = signs.mean(axis=1)
            batch["raw"][list(runs)] = changes.mean(axis=1)
            batch["rank"][list(runs)] = below + rng.integers(tied + 1)
            batch["far"][list(runs)] = self.far(raw)
        return batch

    def run(self, user: UserCode, seed: float) -> Run | None:
        """Simulate and fit from one seed. None if the fit fails on a simulation that overflowed."""
        rng = user.seeded(np.random.SeedSequence(int(seed)))
        truth = user.simulate(rng)
        try:
            fits = [user.fit(truth.data, draws, rng) for draws in (self.draws, TWIN_DRAWS)[: 1 + self.twin]]
            compared = [state for fit in fits for state in self._states(fit, truth, rng)]
        except UserCodeError as error:
            if not excusable(user, error, truth, None):
                raise
            return None
        is_sampled = all(user.is_sampled(state.params) for state in (truth, *compared))
        return Run(truth, fits[0], compared) if is_sampled else None

    def raw(self, user: UserCode, runs: Sequence[Run]) -> Floats:
        """Return the statistics, of shape (run, state, statistic). The truth is the first state of each run."""
        raw = self.chosen.raw(user, [state for run in runs for state in (run.truth, *run.compared)])
        return raw.reshape(len(runs), -1, raw.shape[1])

    def far(self, raw: Floats) -> Floats:
        """Return 1 for a run that is far from the truth, and 0 for most others.

        A rank cannot tell 3 sd from 60. This can, and its mean too is zero whatever the posterior's shape, because it
        changes sign when the truth and a draw trade places.
        """
        if self.twin:
            own, twin = raw[:, : 1 + COMPARED, self._positions], raw[:, 1 + COMPARED :, self._positions]
            width = np.ptp(twin, axis=1, keepdims=True)
            distance = np.abs(own - np.median(twin, axis=1, keepdims=True))
            outside = ((width > 0) & (distance > FAR_RANGES * width)).any(axis=2)
            return np.asarray(outside[:, 0] - outside[:, 1:].mean(axis=1))
        levels = np.nan_to_num(
            raw[:, :, [column.aspect for column in self.chosen.columns].index("log joint")], nan=-1e300
        )
        gaps, size = levels[:, :1] - levels[:, 1:], sum(len(summary.centre) for summary in self.chosen.summaries)
        return np.asarray((np.sign(gaps) * (np.abs(gaps) > FAR_LEVEL + FAR_SDS * math.sqrt(size))).mean(axis=1))

    def reaches(self, screen: Sample) -> dict[str, Reach]:
        """Return the least errors in each coordinate that a screen would have found nine times in ten."""
        has_spread = {subject: summary.labels is None for summary in self.chosen.summaries for subject in summary.cover}
        return best(self._ways(screen), has_spread)

    def _ways(self, screen: Sample) -> Iterator[tuple[str, Reach]]:
        typical, raw = typical_changes(screen), screen.column("raw")
        varied = [(at, statistic) for at, statistic in enumerate(self.statistics) if typical[at] > 0]
        least = least_drifts(screen)
        drifts = {(statistic.aspect, statistic.subject): float(least[at]) for at, statistic in varied}
        for at, statistic in varied:
            if "position" not in statistic.aspect:
                continue
            subject = statistic.subject
            yield subject, Reach(shift=float(least[at] / min(SHIFT_SLOPE, TIED_SLOPE * typical[at])))
            # Draws minus the truth have at most twice the posterior's variance.
            posterior = float(np.nanmedian(np.abs(raw[:, at])) / _MEDIAN_SIZE) ** 2 / 2
            prior_strays = self.chosen.scale[at] ** 2 / posterior - 1 if posterior else math.inf
            for column, strays in (
                (("spread", subject), max(prior_strays, 0.0)),
                (("spread", _GIVEN_THE_DATA.format(subject)), TWIN_STRAYS),
                (("misfit", subject), SCORE_STRAYS),
            ):
                if column in drifts:
                    yield subject, Reach(stretch=drifts[column] * math.sqrt(1 + 2 * strays) / STRETCH_SLOPE)

    def _changes(self, raw: Floats) -> tuple[Floats, Floats]:
        """Return draw minus truth, of shape (fit, draw, statistic), and each statistic's scale."""
        own, positions = raw[:, : 1 + COMPARED], self._positions
        if self.twin:
            centre = np.median(raw[:, 1 + COMPARED :, positions], axis=1, keepdims=True)
            own = np.concatenate([own, np.abs(own[:, :, positions] - centre)], axis=2)
        return own[:, 1:] - own[:, :1], np.concatenate([self.chosen.scale, self.chosen.scale[positions]])

    def _states(self, fit: Draws, truth: Case, rng: np.random.Generator) -> list[Case]:
        chains = (rng.integers(fit.n_chains) + np.arange(COMPARED)) % fit.n_chains
        draws = np.linspace(fit.n_draws // 2, fit.n_draws - 1, COMPARED).astype(int)
        return [self.state(fit.at(chain, draw), truth) for chain, draw in zip(chains, draws, strict=True)]

    def state(self, draw: Params, truth: Case) -> Case:
        """Return one draw in the shapes of the truth, which also gives the variables that the fit leaves out."""
        for name in self.variables:
            if name not in draw or (name not in self.resized and draw[name].size != np.size(truth.params[name])):
                got = f"the shape {(self.draws, *draw[name].shape)}" if name in draw else "nothing"
                wanted = (self.draws, *np.shape(truth.params[name]))
                problem = f"returned {got} for `{name}`, not the shape {wanted}"
                raise UserCodeError("fit", problem, "return one row for each draw").at(None, truth.data)
        shapes = {name: np.shape((draw if name in self.resized else truth.params)[name]) for name in self.variables}
        return Case(truth.params | {name: draw[name].reshape(shape)[()] for name, shape in shapes.items()}, truth.data)


def ecdf_gap(ranks: Floats, levels: int) -> Floats:
    """Return the empirical CDF minus the uniform one, for ranks from 0 to ``levels - 1``."""
    counts = np.bincount(ranks.astype(int), minlength=levels)
    return np.asarray(np.cumsum(counts) / len(ranks) - np.arange(1, levels + 1) / levels)


def simultaneous_band(count: int, levels: int, coverage: float = 0.99) -> Floats:
    """Return half-widths that the gap of `count` uniform ranks stays within, everywhere, with this probability."""
    uniform = np.arange(1, levels + 1) / levels
    spread = np.sqrt(uniform * (1 - uniform) / count)
    counts = np.random.default_rng(0).multinomial(count, np.full(levels, 1 / levels), SIMULATIONS)
    gaps = np.abs(np.cumsum(counts, axis=1) / count - uniform)[:, :-1] / spread[:-1]
    return np.asarray(np.quantile(gaps.max(axis=1), coverage) * spread)
