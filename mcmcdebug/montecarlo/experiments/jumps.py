"""Compare the jump that an update makes from the truth with the jump that it makes from its own result.

If the update is invariant the two starts have one law, and so have the two jumps. A jump has the posterior's scale,
however wide the prior is, so this sees errors in every coordinate of a long vector without a call of ``log_joint``.
It has power only where the update forgets its start, as a Gibbs draw does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcmcdebug.core.values import Case, Floats, Params
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.experiments.geweke import GewekeExperiment, simulations
from mcmcdebug.montecarlo.power import Reach
from mcmcdebug.montecarlo.replicates import Batch, Sample, unfinished
from mcmcdebug.montecarlo.sequential import least_drifts
from mcmcdebug.montecarlo.statistics import Statistic
from mcmcdebug.montecarlo.summaries import MOST_WATCHED, Summary, squash
from mcmcdebug.structure.model.prior_sample import PriorSample

# Simulations from which the size of a jump is taken. It need only be right to within a factor of two.
PILOT = 40
# The power falls as the cube of the pull, which is 1 for an independent draw. Below this it is not worth the calls.
LEAST_PULL = 0.7
# Jumps are measured in units of at least this share of a value's size, so that float32 rounding stays negligible.
LEAST_SCALE = 1e-4
# In estimating a pull, jumps are cut to this many times their usual size, so that a few do not decide it.
WILD = 4.0
# The least of a hundred estimates of one pull is rarely more than this many standard errors low.
BY_CHANCE_Z = 3.5


@dataclass(frozen=True)
class JumpExperiment:
    """Watch each coordinate of the variables in `summaries`, whose usual jumps under `move` are `scale`."""

    move: GewekeExperiment
    summaries: tuple[Summary, ...]
    scale: Floats

    @classmethod
    def tuned(
        cls, user: UserCode, rng: np.random.Generator, prior: PriorSample, move: GewekeExperiment
    ) -> "JumpExperiment | None":
        """Build the experiment, if it has anything to add to the local scores of `move`."""
        scored = {direction.subject for direction in move.chosen.directions}
        candidates = [s for s in move.chosen.summaries if _suits(s, prior) and not scored.issuperset(s.cover)]
        if not candidates:
            return None
        truths = simulations(user, rng, move.size, PILOT)
        results = _advanced(truths, move.run(user, rng, truths), move)
        ends = move.run(user, rng, results)
        if len(ends) < PILOT / 2:
            return None
        summaries, scales = [], []
        for summary in candidates:
            start, middle = (_coordinates([summary], [cases[i].params for i in ends]) for cases in (truths, results))
            first, second = middle - start, _coordinates([summary], list(ends.values())) - middle
            scale = np.maximum(np.abs(first).mean(axis=0), LEAST_SCALE * (np.abs(summary.centre) + summary.scale))
            if _pull((first / scale).ravel(), (second / scale).ravel()) > LEAST_PULL:
                summaries.append(summary)
                scales.append(scale)
        return cls(move, tuple(summaries), np.concatenate(scales)) if summaries else None

    @cached_property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are: every position, and then every spread."""
        positions, spreads = [], []
        for summary in self.summaries:
            for subject in summary.cover:
                crowd = summary.crowd(subject)
                positions.append(Statistic("position" if summary.floor is None else "log position", subject, crowd))
                spreads.append(Statistic("spread", subject, crowd))
        return (*positions, *spreads)

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        truths = simulations(user, rng, self.move.size, count)
        results = _advanced(truths, self.move.run(user, rng, truths), self.move)
        # Both jumps are made afresh and in a random order, so an update that changes with time treats them alike.
        starts = [*(truths[index] for index in results), *results.values()]
        ends = self.move.run(user, rng, {int(at): starts[at] for at in rng.permutation(len(starts))})
        whole = [at for at in range(len(results)) if at in ends and at + len(results) in ends]
        batch = unfinished(count, self.statistics)
        batch |= {key: np.full((count, len(self.scale)), np.nan) for key in ("first", "next")}
        if whole:
            rows = np.array(list(results))[whole]
            x0, x1 = (self._at([starts[at + offset].params for at in whole]) for offset in (0, len(results)))
            y0, y1 = (self._at([ends[at + offset] for at in whole]) for offset in (0, len(results)))
            early, late = squash((y0 - x0) / self.scale), squash((y1 - x1) / self.scale)
            batch["bounded"][rows] = np.hstack([(early - late) / 2, late**2 - early**2])
            batch["raw"][rows] = np.hstack([x1 - x0, late**2 - early**2])
            batch["first"][rows], batch["next"][rows] = (x1 - x0) / self.scale, (y1 - x1) / self.scale
        return batch

    def reaches(self, screen: Sample) -> dict[str, Reach]:
        """Return the least errors that a screen of this experiment finds in each coordinate."""
        pulls = np.clip(_pooled(_pull(screen.column("first"), screen.column("next")), len(screen)), 0, 1)
        first = squash(screen.column("first"))
        shift_drifts, spread_drifts = np.split(least_drifts(screen), 2)
        # For a normal jump the mean slope of a bounded function, times its sd, is the mean of the function times the
        # standardised jump (Stein's lemma), which is at least its mean size. The jump's sd is root 2 of the state's.
        per_shift = np.nanmean(np.abs(first), axis=0) / np.sqrt(2) / 2
        per_stretch = np.nanmean(2 * first**2 * (1 - first**2), axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            shifts = shift_drifts / (per_shift * pulls**2)
            # An sd out by a factor s makes the later jump larger by the root of 2 s^2 / (1 + s^2).
            ratios = np.exp(spread_drifts / (per_stretch * pulls**3))
            stretches = np.nan_to_num(-np.log(2 / ratios**2 - 1) / 2, nan=np.inf, posinf=np.inf)
        subjects = [statistic.subject for statistic in self.statistics[: len(self.scale)]]
        useful = np.flatnonzero(pulls > LEAST_PULL)
        return {subjects[at]: Reach(float(shifts[at]), float(stretches[at])) for at in useful}

    def _at(self, states: Sequence[Params]) -> Floats:
        return _coordinates(self.summaries, states)


def _suits(summary: Summary, prior: PriorSample) -> bool:
    variable = prior.variables[summary.name]
    plain = summary.form == "plain" and not summary.unsigned
    return plain and variable.shape is not None and not variable.discrete and variable.size <= MOST_WATCHED


def _advanced(truths: dict[int, Case], ends: dict[int, Params], move: GewekeExperiment) -> dict[int, Case]:
    """Put the moved variables into each truth. Counters and the like stay as they were, or the laws would differ."""
    names = [summary.name for summary in move.chosen.summaries]
    return {
        index: Case(truths[index].params | {name: params[name] for name in names}, truths[index].data)
        for index, params in ends.items()
    }


def _coordinates(summaries: Sequence[Summary], states: Sequence[Params]) -> Floats:
    return np.hstack([summary.coordinates([state[summary.name] for state in states]) for summary in summaries])


def _pull(first: Floats, following: Floats) -> Floats:
    """Return one minus the autocorrelation of the states, which is minus twice that of successive jumps."""
    first, following = np.clip(first, -WILD, WILD), np.clip(following, -WILD, WILD)
    squares = np.nansum(first**2, axis=0)
    return np.asarray(-2 * np.nansum(first * following, axis=0) / np.maximum(squares, np.finfo(float).tiny))


def _pooled(pulls: Floats, replicates: int) -> Floats:
    """Give the median to all that differ from it by chance alone, or the least of many would be far too low."""
    median, standard_error = np.median(pulls), np.sqrt(3 / replicates)
    return np.where(np.abs(pulls - median) < BY_CHANCE_Z * standard_error, median, pulls)
