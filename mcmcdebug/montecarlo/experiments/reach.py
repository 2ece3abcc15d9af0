"""The least errors that the screens of an update would have found, coordinate by coordinate."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mcmcdebug.core.values import Floats
from mcmcdebug.montecarlo import power
from mcmcdebug.montecarlo.experiments.geweke import GewekeExperiment
from mcmcdebug.montecarlo.experiments.jumps import JumpExperiment
from mcmcdebug.montecarlo.power import Reach
from mcmcdebug.montecarlo.replicates import Sample


def reaches(screens: Sequence[Sample]) -> dict[str, Reach]:
    """Return the reach in each coordinate that moved. Only screens of the first one's size and statistics count."""
    runs = _runs(screens)
    ways = [way for screen, _ in runs for way in _of_run(screen, _position_pulls(screen, runs))]
    for screen in screens:
        if isinstance(screen.arm.experiment, JumpExperiment):
            ways += screen.arm.experiment.reaches(screen).items()
    summaries = runs[0][1].chosen.summaries
    has_spread = {subject: s.labels is None and s.shape is not None for s in summaries for subject in s.cover}
    return power.best(ways, has_spread)


def _runs(screens: Sequence[Sample]) -> list[tuple[Sample, GewekeExperiment]]:
    runs = [(s, s.arm.experiment) for s in screens if isinstance(s.arm.experiment, GewekeExperiment)]
    first = runs[0][1]
    return [(screen, each) for screen, each in runs if (each.size, each.statistics) == (first.size, first.statistics)]


def _position_pulls(screen: Sample, runs: Sequence[tuple[Sample, GewekeExperiment]]) -> Floats:
    """Return the best lower bound on the pulls in one screen that the others give."""
    steps = next(experiment.steps for other, experiment in runs if other is screen)
    longer = [(other, experiment.steps / steps) for other, experiment in runs if experiment.steps > steps]
    estimates = [power.pulls_from_growth(screen, other, times) for other, times in longer[:1]]
    return np.asarray(np.max([power.overall_pulls(screen), *estimates], axis=0))


def _of_run(screen: Sample, position_pulls: Floats) -> Iterator[tuple[str, Reach]]:
    """Yield what each statistic that moved can show."""
    overall = power.least_errors(screen, power.overall_pulls(screen))
    shifts = power.least_errors(screen, position_pulls)
    for at in np.flatnonzero(screen.totals.squares[:-1]).tolist():
        statistic = screen.arm.experiment.statistics[at]
        if "position" in statistic.aspect:
            # The spread is taken about the prior's centre, so it sees no more than the overall pull allows.
            yield statistic.subject, Reach(float(shifts[at]), float(overall[at]))
        elif statistic.aspect == "score":
            yield statistic.subject, Reach(float(overall[at]), math.inf)
        elif statistic.aspect == "misfit":
            yield statistic.subject, Reach(math.inf, float(overall[at]))
