"""Find a whole run that is far from the truth on a few data sets, and tell a wrong one from one that mixes badly.

A right chain may be far off too: it is still on its way, or it is caught in a minor mode. The first has a trend. The
second follows the posterior locally, so that for any fixed shift d the ratio p(x + d) / p(x) has a mean of at most one
over its draws. Draws that have no trend, and that often gain much by a small shift, are neither.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import logsumexp

from mcmcdebug.core.values import Case, Floats, Params, flatten, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo.betting import log_gains, z_score
from mcmcdebug.montecarlo.describe import CLEAR_Z
from mcmcdebug.montecarlo.experiments.fit_premises import KEPT_APART
from mcmcdebug.montecarlo.experiments.sbc import RankExperiment, Run
from mcmcdebug.montecarlo.replicates import CONFIRM_BUDGET, Sample, extend
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.density.stand_in import read_off
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable, usual_sample
from mcmcdebug.structure.sampler.constraints import equality

# The z score that earns a closer look. It takes nine data sets that are far off.
LEAD_Z = 3.0
# Fixed in advance, so that the screen's own replicates can be bet on. The low one bears heavy tails.
STAKES = np.array([0.3, 0.9])
# Data sets that get a long run, and how many of them must stay far off.
EXAMINED, LASTING = 16, 3
# A coordinate has settled if the means of its blocks hold less than this share of its variance. For a random walk they
# hold about 0.8, and for draws with an autocorrelation of 0.9 about 0.2.
BLOCKS, SETTLED = 5, 0.25
# Shifts, in sds of the draws. By Markov's inequality at most 5% of right draws gain GAIN; here a share of OFTEN must.
SHIFTS, GAIN, OFTEN = (1.0, 3.0), 3.0, 0.25
# Draws of a long run that are shifted.
SHIFTED = 60

Cause = Literal["wrong", "mixing", "still", "unknown"]
Density = Callable[[Params, Any], float]


class FarOff(NamedTuple):
    """`far` of `total` short runs were far off, and `lasting` of the `examined` long ones. `case` is one of them."""

    cause: Cause
    far: int
    total: int
    examined: int
    lasting: int
    case: Case


def find(context: Context, screen: Sample, longest: RankExperiment, alpha: float, name: str) -> FarOff | None:
    """Follow up a screen's runs that are far off. If all runs are right, this finds any with probability `alpha`."""
    far = screen.column("far")
    if not z_score(far) >= LEAD_Z:
        return None
    user, prior = context.user, context.once(usual_sample)
    seeds = screen.column("seed")[far > 1 / 2][:EXAMINED]
    runs = filter(None, (longest.run(user, seed) for seed in seeds))
    lasting = [run for run in runs if longest.far(longest.raw(user, [run]))[0] > 1 / 2]
    if len(lasting) < LASTING:
        return None
    density = _density(context)
    causes = [_cause(density, prior, run) for run in lasting]
    cause, votes = Counter(causes).most_common(1)[0]
    if cause == "wrong" and (votes < LASTING or votes <= len(causes) / 2):
        cause = "unknown"
    sample = Sample(screen.arm, screen.hint, list(screen.batches))
    while not is_plain(sample, alpha):
        if cause == "mixing" or len(sample) > CONFIRM_BUDGET * screen.arm.budget or z_score(far) < LEAD_Z:
            return None
        extend(context, [sample], [len(sample) // 2], name, "far", len(sample))
        far = sample.column("far")
    shown = lasting[causes.index(cause) if cause in causes else 0].truth
    return FarOff(cause, int(np.sum(far > 1 / 2)), len(far), len(seeds), len(lasting), shown)


def is_plain(screen: Sample, alpha: float) -> bool:
    """Tell whether a screen that is under way has shown already that some runs are far off."""
    log_wealth = np.cumsum(log_gains(screen.column("far")[:, None], STAKES), axis=0)
    return bool(logsumexp(log_wealth, axis=1).max() >= math.log(len(STAKES) / alpha))


def accounts_for(sample: Sample, column: int) -> bool:
    """Tell whether a few runs are far off, and a statistic's drift is gone without them."""
    is_near = ~(np.abs(sample.column("far")) > 1 / 2)
    return bool(is_near.mean() > 1 - KEPT_APART and abs(z_score(sample.select([column])[is_near])) < CLEAR_Z)


def _density(context: Context) -> Density | None:
    if context.user.model.log_joint is not None:
        return context.user.log_joint_or_nan
    try:
        density = read_off(context).log_joint
    except Declined:
        return None
    return density and partial(context.user.guard.call, "simulate", density)


def _cause(density: Density | None, prior: PriorSample, run: Run) -> Cause:
    """Shift the later half of one chain towards the truth, in the coordinates that have settled."""
    truth, data = run.truth
    if density is None or not run.fit.values.keys() >= truth.keys():
        return "unknown"
    later = {name: run.fit[name][0, run.fit.n_draws // 2 :] for name in truth}
    draws = {name: values.reshape(len(values), -1).astype(float) for name, values in later.items()}
    if not any(np.ptp(values, axis=0).any() for values in draws.values()):
        return "still"
    gaps = {name: _gap(prior, prior.variables[name], draws[name], flatten(truth[name])) for name in truth}
    widest = np.abs(flatten(gaps)).max() or 1.0

    def levels(shift: float) -> Floats:
        states = [dict(truth) for _ in range(SHIFTED)]
        for name, values in draws.items():
            step = shift * gaps[name] / widest * values.std(axis=0)
            rows = values[np.linspace(0, len(values) - 1, SHIFTED).astype(int)]
            for state, row in zip(
                states, rows + (np.rint(step) if prior.variables[name].discrete else step), strict=True
            ):
                state[name] = with_values(truth[name], row)
        return np.array([density(state, data) for state in states])

    here = levels(0.0)
    gained = ((levels(shift) - here > GAIN) | (here == -np.inf) for shift in SHIFTS)
    return "wrong" if any(np.mean(gains) > OFTEN for gains in gained) else "mixing"


def _gap(prior: PriorSample, variable: Variable, draws: Floats, truth: Floats) -> Floats:
    """Return how many sds of the draws each coordinate is below the truth, or zero if it may not be shifted."""
    if len(draws) < BLOCKS or (not variable.discrete and equality(prior, variable)):
        return np.zeros(len(truth))
    means = np.array([block.mean(axis=0) for block in np.array_split(draws, BLOCKS)])
    is_settled = (np.ptp(draws, axis=0) > 0) & (means.var(axis=0) < SETTLED * draws.var(axis=0))
    return np.where(is_settled, (truth - draws.mean(axis=0)) / np.where(is_settled, draws.std(axis=0), 1.0), 0.0)
