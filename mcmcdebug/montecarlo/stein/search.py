"""Screen every coordinate on a few draws, and measure the most suspicious on all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcmcdebug.core.convergence import ess
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.values import Floats
from mcmcdebug.execution.calls import TOO_NARROW
from mcmcdebug.montecarlo.stein.evidence import BATCH_TIMES, Drift, drift
from mcmcdebug.montecarlo.stein.moves import Aspect, Flows, Move
from mcmcdebug.montecarlo.stein.scoring import ScoredDraws
from mcmcdebug.montecarlo.stein.support import Support

# A quantity has mixed if it has this many effective draws, which makes 20 batches, and each chain is two batches long.
FEWEST_EFFECTIVE = 20 * BATCH_TIMES
_FEWEST_TIMES = 2 * BATCH_TIMES
# Coordinates tested in one variable. Each costs two calls of log_joint for every draw that is screened.
MOST_COORDINATES = 60
# The least and the most draws on which a coordinate is screened.
_FEWEST_SCREENED, _MOST_SCREENED = 400, 2000
# So many of the screen's largest t scores, if they are above this, are measured again on all the draws.
_LEADS, _LEAD_T = 3, 2.0
# Draws at which a move is tried against the equalities.
_TRIALS = 100
# If log_joint is not finite at more of the draws than this, the rest are no fair sample.
_MOST_OUTSIDE = 0.01
# Rounding that changes the log joint by more than this could pass for a tilt.
_MOST_ROUNDING = 1e-3

_UNMIXED = f"it has not mixed: that takes {FEWEST_EFFECTIVE} effective draws, and {_FEWEST_TIMES} in each chain"


class OutsideSupport(Skip):
    """``log_joint`` is not finite at many of the draws."""


@dataclass(frozen=True)
class Subject:
    """One coordinate, or all that are tested of a `variable`, and what flowed in `draws` draws.

    `times` is its autocorrelation time.
    """

    variable: str
    name: str
    moves: tuple[Move, ...]
    times: float
    draws: int = 0
    drifts: tuple[Drift, ...] = ()

    @property
    def clearest(self) -> Drift:
        """The drift with the largest t score."""
        return max(self.drifts, key=lambda drift: abs(drift.t))


@dataclass
class Survey:
    """The `subjects` that were tested, and for each of the `variables` why any of it was not.

    `tests` is the number of t scores, among which the error rate is shared.
    """

    variables: tuple[str, ...]
    subjects: list[Subject] = field(default_factory=list)
    untested: dict[str, str] = field(default_factory=dict)
    tests: int = 0

    @property
    def tested(self) -> tuple[str, ...]:
        """The variables of which at least one coordinate was tested."""
        return tuple(name for name in self.variables if any(subject.variable == name for subject in self.subjects))


def survey(scored: ScoredDraws, rng: np.random.Generator, calls: int) -> Survey:
    """Test all that can be tested. The screen takes about `calls` calls of ``log_joint``, and so may each lead."""
    if scored.rounding() > _MOST_ROUNDING:
        raise Skip(TOO_NARROW)
    least_times = _level_times(scored)
    support, found = Support(scored), Survey(tuple(scored.columns))
    singles = list(_singles(support, rng, least_times, found.untested))
    rows = scored.spaced(int(np.clip(calls / (2 * len(singles) + 1), _FEWEST_SCREENED, _MOST_SCREENED)))
    flows = {single.name: single.moves[0].flows(rows, rng) for single in singles}
    if _switches_off(support, singles, flows):
        singles = _only_continuous(support, singles, found.untested)
    for variable in found.variables:
        found.subjects += _screened([single for single in singles if single.variable == variable], flows, scored)
    found.tests = sum(len(subject.drifts) for subject in found.subjects)
    found.subjects = _followed_up(found.subjects, scored, rng, calls)
    for variable in set(found.variables).difference(found.tested):
        found.untested.setdefault(variable, "moving it alone changes log_joint too seldom")
    return found


def _only_continuous(support: Support, singles: Sequence[Subject], untested: dict[str, str]) -> list[Subject]:
    kept = []
    for single in singles:
        if support.discrete[single.moves[0].column]:
            untested[single.variable] = "it may switch other variables on and off, which our move would not"
        else:
            kept.append(single)
    return kept


def _followed_up(
    subjects: Sequence[Subject], scored: ScoredDraws, rng: np.random.Generator, calls: int
) -> list[Subject]:
    """Measure the leads again, on as many draws as the calls allow."""
    ranked = sorted(subjects, key=lambda subject: -abs(subject.clearest.t))
    for index, subject in enumerate(ranked[:_LEADS]):
        if abs(subject.clearest.t) > _LEAD_T:
            rows = scored.spaced(max(subject.draws, calls // (2 * len(subject.moves))))
            flows = Flows.pooled([move.flows(rows, rng) for move in subject.moves])
            ranked[index] = _with_drifts(subject, flows, scored)
    return [subject for subject in ranked if subject.drifts]


def _times(values: Floats) -> float:
    """Return the autocorrelation time of a (chain, draw) array, or infinity if it has not mixed."""
    effective = ess(values)
    if math.isnan(effective):  # it is constant
        return 1.0
    mixed = effective >= max(FEWEST_EFFECTIVE, _FEWEST_TIMES * len(values))
    return max(values.size / effective, 1.0) if mixed else math.inf


def _level_times(scored: ScoredDraws) -> float:
    """Return the autocorrelation time of the log joint. No flow can be trusted to forget faster."""
    if len(scored.matrix) < max(FEWEST_EFFECTIVE, _FEWEST_TIMES * scored.n_chains):
        raise Skip(f"the chains are too short: the test needs {FEWEST_EFFECTIVE} effective draws")
    rows = scored.spaced(max(2 * _MOST_SCREENED, 4 * _FEWEST_TIMES * scored.n_chains))
    levels = scored.levels(rows.ravel()).reshape(rows.shape)
    finite = np.isfinite(levels)
    if 1 - finite.mean() > _MOST_OUTSIDE:
        raise OutsideSupport(f"log_joint is not finite at {1 - finite.mean():.0%} of the draws")
    times = _times(np.where(finite, levels, np.median(levels[finite])))
    if math.isinf(times):
        raise Skip(
            f"the chains have not mixed: the log joint has fewer than {FEWEST_EFFECTIVE} effective draws, or "
            f"{_FEWEST_TIMES} in a chain; run them for longer, and leave out the warm-up"
        )
    return times * len(scored.matrix) / rows.size


def _singles(
    support: Support, rng: np.random.Generator, least_times: float, untested: dict[str, str]
) -> Iterator[Subject]:
    scored = support.scored
    for variable, columns in scored.columns.items():
        if len(columns) > MOST_COORDINATES:
            untested[variable] = f"at most {MOST_COORDINATES} are chosen, at random"
            columns = np.sort(rng.choice(columns, MOST_COORDINATES, replace=False))
        for column in columns.tolist():
            try:
                move, times = _plan(support, column, rng)
            except Skip as reason:
                untested[variable] = str(reason)
            else:
                yield Subject(variable, scored.name(column), (move,), max(times, least_times))


def _plan(support: Support, column: int, rng: np.random.Generator) -> tuple[Move, float]:
    """Return a column's move and autocorrelation time, or step aside."""
    if not support.varies[column]:
        raise Skip("it is constant" if support.finite[column] else "it is not always finite")
    times = _times(support.scored.chains(column))
    if math.isinf(times):
        raise Skip(_UNMIXED)
    if column not in support.examined:
        raise Skip("it has too many coordinates for these draws to show its constraints")
    if not support.discrete[column] and support.has_atoms(column):
        raise Skip("it repeats exact values, such as zeros, points on a grid or resampled particles")
    move = Move.tuned(support, column)
    if not move.keeps_equalities(support.scored.spaced(_TRIALS).ravel(), rng):
        raise Skip("it is bound by an equality, which our move would break")
    return move, times


def _switches_off(support: Support, singles: Sequence[Subject], flows: dict[str, Flows]) -> bool:
    """Tell whether the number of free coordinates may vary, so that log_joint's values cannot be compared."""
    continuous = ~support.discrete
    if not np.any(support.discrete & support.varies):
        return False
    if any(continuous[single.moves[0].column] and flows[single.name].idle > _MOST_OUTSIDE for single in singles):
        return True
    varying = np.flatnonzero(continuous & support.varies).tolist()
    return not support.finite.all() or any(map(support.has_atoms, varying))


def _screened(singles: Sequence[Subject], flows: dict[str, Flows], scored: ScoredDraws) -> list[Subject]:
    """Return each coordinate of one variable in which something flowed, and then all of those together."""
    subjects = [_with_drifts(single, flows[single.name], scored) for single in singles]
    subjects = [subject for subject in subjects if subject.drifts]
    if len(subjects) < 2:
        return subjects
    variable, moves = subjects[0].variable, tuple(subject.moves[0] for subject in subjects)
    whole = Subject(variable, variable, moves, max(subject.times for subject in subjects))
    together = _with_drifts(whole, Flows.pooled([flows[subject.name] for subject in subjects]), scored)
    return [*subjects, together] if together.drifts else subjects


def _with_drifts(subject: Subject, flows: Flows, scored: ScoredDraws) -> Subject:
    draws = flows.net[..., 0].size
    times = subject.times * draws / len(scored.matrix)
    drifts = (_drift(flows, aspect, times) for aspect in Aspect)
    return replace(subject, draws=draws, drifts=tuple(filter(None, drifts)))


def _drift(flows: Flows, aspect: Aspect, times: float) -> Drift | None:
    """A flow can be slower than its coordinate, as in a funnel. That is worth finding out if it looks suspicious."""
    first = drift(flows, aspect, times)
    if first is None or abs(first.t) < _LEAD_T:
        return first
    own_times = _times(flows.net[..., aspect])
    return None if math.isinf(own_times) else drift(flows, aspect, max(times, own_times))
