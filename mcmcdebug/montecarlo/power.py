"""How large an error a test that found none would have found, nine times in ten.

An error is a wrong stationary law: one coordinate is shifted by d of its sds, or its sd is out by a factor exp(e).
Let the *pull* of a move on a statistic be one minus their autocorrelation. Started at the truth, the wrong sampler
takes the statistic that share of the way to its own mean, and the statistic's change has variance 2 * pull * sd^2. So

    drift = d * pull * sd = d * sqrt(pull / 2) * (root mean square of the change).

For a statistic of spread, e takes the place of d. That is exact where the error is as hard to see as in a Student t
with 3 degrees of freedom, and understates the drift by a factor of 1.4 for a normal.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from functools import partial

import numpy as np

from mcmcdebug.core.values import Floats, quoted
from mcmcdebug.montecarlo.replicates import Sample
from mcmcdebug.montecarlo.sequential import least_drifts

# The formulas are of first order in the error, and bounded statistics level off. Beyond a shift of this many sds, or
# this log of a ratio of sds, they promise nothing.
LARGEST_SHIFT, LARGEST_STRETCH = 2.0, 0.5
# The levelling begins to tell at this share of those limits. From there on, the figure that is quoted is enlarged.
LEVELLING = 0.5
# A pull is estimated from a ratio of mean squares, taken this many standard errors to the safe side.
CAUTION_Z = 1.0
# A figure is quoted only if the coordinates for which it does not hold are few enough to name.
MOST_NAMED = 3

_listed = partial(quoted, most=MOST_NAMED + 1, mark="")


@dataclass(frozen=True)
class Reach:
    """The least errors in one coordinate that a test finds.

    Attributes
    ----------
    shift
        In posterior sds.
    stretch
        The log of a ratio of sds. None for a coordinate that has no spread to speak of, such as a label.
    """

    shift: float = math.inf
    stretch: float | None = math.inf


def typical_changes(screen: Sample) -> Floats:
    """Return the usual size of each statistic's bounded changes."""
    totals = screen.totals
    rms = np.sqrt(totals.squares[:-1] / totals.rows)
    # Where the sd differs between data sets, the drift goes with its mean, which is less than its root mean square.
    sizes = sum(np.nansum(np.abs(batch["bounded"]), axis=0) for batch in screen.batches) / totals.rows
    return np.asarray(np.minimum(rms, sizes * math.sqrt(math.pi / 2)))


def least_errors(screen: Sample, pulls: Floats) -> Floats:
    """Return, for each statistic, the least error that it shows, given the pull of the move on it."""
    with np.errstate(divide="ignore"):
        return np.asarray(least_drifts(screen) / (np.sqrt(pulls / 2) * typical_changes(screen)))


def overall_pulls(screen: Sample) -> Floats:
    """Bound each pull from below by taking the statistic's whole variance, between data sets too, for its sd^2.

    The batches must hold that variance as ``variance``. The bound is tight for a statistic that has one law whatever
    the data, such as a local score.
    """
    totals = screen.totals
    sizes = [len(batch["bounded"]) for batch in screen.batches]
    variance = np.average(screen.column("variance"), axis=0, weights=sizes)
    pulls = totals.squares[:-1] / totals.rows / (2 * np.maximum(variance, np.finfo(float).tiny))
    return np.asarray(np.minimum(pulls, 1.0))


def pulls_from_growth(short: Sample, long: Sample, times: float) -> Floats:
    """Estimate the pulls in `short` from how much larger the changes are in `long`, which runs `times` as long.

    With autocorrelation r, their mean squares are in the ratio (1 - r^times) / (1 - r), whatever the scale.
    """
    squares = [sample.column("bounded") ** 2 for sample in (short, long)]
    with np.errstate(divide="ignore", invalid="ignore"):
        means = [np.nanmean(square, axis=0) for square in squares]
        errors = [np.nanstd(s, axis=0) / mean / math.sqrt(len(s)) for s, mean in zip(squares, means, strict=True)]
        ratios = means[1] / means[0] * np.exp(CAUTION_Z * np.hypot(*errors))
    r = np.linspace(0, 1, 200, endpoint=False)
    return np.asarray(np.nan_to_num(np.interp(ratios, (1 - r**times) / (1 - r), 1 - r, right=0.0)))


def best(ways: Iterable[tuple[str, Reach]], coordinates: Mapping[str, bool]) -> dict[str, Reach]:
    """Combine the ways of seeing errors in each coordinate that has any. `coordinates` tells which have a spread."""
    shifts, stretches = defaultdict(list), defaultdict(list)
    for subject, reach in ways:
        shifts[subject].append(reach.shift)
        if reach.stretch is not None:
            stretches[subject].append(reach.stretch)
    return {
        subject: Reach(min(shifts[subject]), min(stretches[subject], default=None) if has_spread else None)
        for subject, has_spread in coordinates.items()
        if subject in shifts
    }


def claim(reaches: Mapping[str, Reach], effort: str, *, sd: str = "posterior sd") -> str:
    """Say what a pass means. The figures hold for every coordinate in `reaches`, but for those named as exceptions.

    Parameters
    ----------
    reaches
        By a phrase that names the coordinate, such as "`mu[2]`".
    effort
        What was spent, as in "3,000 simulations".
    """
    shifts = {name: _levelled(reach.shift, LARGEST_SHIFT) for name, reach in reaches.items()}
    stretches = {name: _levelled(r.stretch, LARGEST_STRETCH) for name, r in reaches.items() if r.stretch is not None}
    shift, stretch = _promised(shifts), _promised(stretches)
    if not shift:
        where = f" in {_listed(_unseen(shifts))}" if shifts else ""
        return f"a weak test: no drift in {effort}, but a large error{where} could have been missed"
    text = f"a shift of {_rounded_up(shift)} {sd}"
    if stretch:
        text += f" or an sd off by {_rounded_up(100 * math.expm1(stretch))}%"
    text += f" would have shown in {effort}"
    if unseen := _unseen(shifts):
        text += f"; any error in {_listed(unseen)} could have been missed"
    if unseen := [name for name in _unseen(stretches) if name not in unseen]:
        text += f"; a wrong sd of {_listed(unseen)} could have been missed"
    return text


def _levelled(error: float, largest: float) -> float:
    """Allow for the drift's growing more slowly than the error. The result is infinite if no promise can be made."""
    share = error / largest
    if not share <= 1:
        return math.inf
    return error * (1 + max(0.0, share - LEVELLING))


def _promised(errors: Mapping[str, float]) -> float:
    """Return the figure that holds for all but a few coordinates, which can be named; or 0 if there is none."""
    if len(_unseen(errors)) > MOST_NAMED:
        return 0.0
    return max(filter(math.isfinite, errors.values()), default=0.0)


def _unseen(errors: Mapping[str, float]) -> list[str]:
    return [name for name, error in errors.items() if math.isinf(error)]


def _rounded_up(figure: float) -> str:
    return f"{float(Context(prec=2, rounding=ROUND_UP).create_decimal_from_float(figure)):g}"
