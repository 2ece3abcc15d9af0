"""Hold ``log_joint`` against the density of ``simulate``: with the data still, a move must change both alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, cycle, islice, pairwise, repeat

import numpy as np
import scipy

from mcmcdebug.core.differences import jacobian
from mcmcdebug.core.values import GATHERED_64, Case, Floats, flatten, same, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model import data_use
from mcmcdebug.structure.model.density.change_of_variables import simulated_density
from mcmcdebug.structure.model.density.density import SimulatedDensity
from mcmcdebug.structure.model.density.moves import HARMLESS, Mover, Pair
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.prior_sample import PriorSample, require_model, small_samples

# Pairs of states for each coordinate, within these bounds. Fewer than the fewest are no test.
PAIRS_EACH, USUAL_PAIRS, MOST_PAIRS, FEWEST_PAIRS = 3, 16, 90, 8
# Pairs in which many variables move at once, and the tries in a row that may give none.
JOINT_PAIRS, JOINT_MISSES = 32, 6
# An integral takes many replays. So it gets fewer pairs, at the usual size only, and of a simulate with few calls.
INTEGRATED_PAIRS, MOST_INTEGRATED_CALLS = 8, 30
# A gap must show on this many data sets.
WITNESSES = 3

_ACROSS_SIZES = "the two differ only between states of different sizes, which may be how orderings are counted"
# Each dimension costs two replays at each state, and every subset of the variables is tried.
MOST_DIMENSIONS, MOST_VARIABLES = 60, 10
# The step of the finite differences, and the error that they leave, as shares.
STEP, RANK = 1e-6, 1e-5


@dataclass(frozen=True)
class Outcome:
    """What the exact comparison made of one variable.

    Attributes
    ----------
    agrees
        None where it cannot tell, for the `reason` given.
    pairs, density
        Where there is a gap, they are of the one data size at which it showed.
    unused
        Numbers in the data that ``log_joint`` leaves out, though they bear on the variable.
    chart
        The variables in which ``log_joint`` is a density, if some of them are derived in ``simulate``.
    """

    agrees: bool | None
    reason: str = ""
    pairs: tuple[Pair, ...] = ()
    density: SimulatedDensity | None = None
    unused: list[data_use.Element] = field(default_factory=list)
    chart: tuple[str, ...] = ()


def compare(context: Context, name: str) -> Outcome:
    """Compare the two on one variable, at the usual data size and at the smallest. Use through `Context.once`."""
    outcomes = []
    for prior in (require_model(context), *context.once(small_samples)[:1]):
        try:
            outcomes.append(_compare_at(context, prior, name))
        except Declined as reason:
            outcomes.append(Outcome(None, str(reason)))
        if outcomes[-1].agrees is False or outcomes[-1].unused or outcomes[-1].chart:
            return outcomes[-1]
    if outcomes[0].agrees is None:
        return outcomes[0]
    return Outcome(True, pairs=tuple(pair for outcome in outcomes if outcome.agrees for pair in outcome.pairs))


def _compare_at(context: Context, prior: PriorSample, name: str) -> Outcome:
    density = context.once(simulated_density, prior.size)
    if name in density.unread:
        return _integrating(context, density, prior, name) or Outcome(None, density.unread[name])
    together = context.once(_together, prior)
    if together.get(name):
        return Outcome(True, pairs=together[name])
    outcome = _alone(Mover(context, density, prior, [name]), prior, name)
    if outcome.agrees is False and name in density.unsure:
        return Outcome(None, density.unsure[name])
    return Outcome(None, _ACROSS_SIZES) if outcome.agrees and name in together else outcome


def _together(context: Context, prior: PriorSample) -> dict[str, tuple[Pair, ...]]:
    """Move many variables at once, and halve any set that shows a gap. Many variables then cost little more than one.

    Return the pairs that clear each variable; and no pairs for one that showed a gap when its size changed.
    """
    density = context.once(simulated_density, prior.size)
    left_out = {*density.unread, *density.derived}
    sets = [[name for name, variable in prior.variables.items() if not variable.constant and name not in left_out]]
    found: dict[str, tuple[Pair, ...]] = {}
    while sets:
        names = sets.pop()
        pairs = _until_a_gap(Mover(context, density, prior, names)) if len(names) > 1 else []
        if pairs and not pairs[-1].is_exact:
            found |= dict.fromkeys(pairs[-1].resized, ())
        else:
            moved = {name: tuple(pair for pair in pairs if pair.moves(name)) for name in names if name not in found}
            found |= {name: some for name, some in moved.items() if len(some) >= FEWEST_PAIRS}
        if len(left := [name for name in names if name not in found]) > 2:
            sets += [left[: len(left) // 2], left[len(left) // 2 :]]
    return found


def _until_a_gap(mover: Mover) -> list[Pair]:
    pairs: list[Pair] = []
    while len(pairs) < JOINT_PAIRS and (not pairs or pairs[-1].is_exact):
        if (found := next(mover.pairs(repeat(None), JOINT_MISSES), None)) is None:
            break
        pairs.append(found[1])
    return [] if mover.refused else pairs


def _alone(mover: Mover, prior: PriorSample, name: str) -> Outcome:
    wanted = int(np.clip(PAIRS_EACH * prior.variables[name].size, USUAL_PAIRS, MOST_PAIRS))
    wanted = wanted if mover.density.integrates is None else INTEGRATED_PAIRS
    pairs, across_sizes = [], False
    for index, pair in islice(mover.pairs(mover.places(), 4 * wanted), wanted):
        if pair.resized and pair.differs:
            across_sizes = True
            continue
        pairs.append(pair)
        if pair.differs:  # it may lie in this one coordinate, so stay there
            more = (pair for _, pair in mover.pairs(cycle([index]), 4 * USUAL_PAIRS) if not pair.resized)
            return _judged(mover, prior, [*pairs, *islice(more, USUAL_PAIRS)])
    if mover.refused:
        return Outcome(None, "`log_joint` is not finite at some states that `simulate` can draw")
    if across_sizes or len(pairs) < min(wanted // 2, FEWEST_PAIRS):
        return Outcome(None, _ACROSS_SIZES if across_sizes else "it can seldom move while all else stays as it is")
    return Outcome(True, pairs=tuple(pairs))


def _integrating(context: Context, density: SimulatedDensity, prior: PriorSample, name: str) -> Outcome | None:
    """Compare with the held draw integrated out. Return None if that cannot be done, or tells nothing."""
    marginal, replayer = density.marginal(), density.probe.replayer
    if marginal is None or prior.size is not None or replayer.calls > MOST_INTEGRATED_CALLS * replayer.runs:
        return None
    mover = Mover(context, marginal, prior, [name])
    if not all(math.isfinite(mover.level(case)) for case in mover.cases[:2]):
        return None
    outcome = _alone(mover, prior, name)
    return None if outcome.agrees is None and not outcome.unused else outcome


def _judged(mover: Mover, prior: PriorSample, pairs: list[Pair]) -> Outcome:
    """A ``log_joint`` that leaves a variable or a datum out may be the right density of the rest."""
    density, gaps = mover.density, [pair for pair in pairs if pair.differs]
    if len({id(pair.before) for pair in gaps}) < WITNESSES:
        return Outcome(None, "the two differ at too few states to be sure")
    if chart := _chart(mover, prior, gaps[:WITNESSES]):
        return Outcome(True, chart=chart)
    if unscored := _unscored(mover, prior):
        return Outcome(None, f"`log_joint` does not depend on `{unscored}`, and may have it integrated out")
    (params, data), cases = gaps[0].before, mover.cases
    states = [params, gaps[0].after.params, *(case.params for case in cases[-2:])]
    candidates = data_use.elements(data, [case.data for case in cases[:25]])
    used = set(data_use.matter_to(mover.user.log_joint_or_nan, states, data, candidates))
    left_out = [element for element in candidates if element not in used]
    if unused := data_use.matter_to(density, states[:2], data, left_out):
        return Outcome(None, "`log_joint` leaves some of the data out", tuple(gaps), unused=unused)
    return Outcome(False, pairs=tuple(pairs), density=density)


def _unscored(mover: Mover, prior: PriorSample) -> str | None:
    density, cases = mover.user.log_joint_or_nan, mover.cases[:12]

    def is_scored(name: str, case: Case, other: Case) -> bool:
        swapped = Case(case.params | {name: other.params[name]}, case.data)
        return density(*case) != density(*swapped) or density(*case) != density(*mover.completed(swapped))

    names = (name for name, variable in prior.variables.items() if not variable.constant)
    free = (name for name in names if name not in mover.density.derived)
    return next((name for name in free if not any(is_scored(name, *two) for two in pairwise(cases))), None)


def derived_variables(context: Context) -> Sequence[str]:
    """Return the variables that are known to be functions of the others."""
    try:
        return context.once(simulated_density, None).derived
    except Declined:
        return ()


def possible(context: Context, density: SimulatedDensity, case: Case) -> bool:
    """Tell whether ``simulate`` can draw a state, once any derived variables that we move along have been."""
    user, stale = context.user, [name for name in density.derived if name not in context.user.forms.moved_along]
    if not math.isfinite(user.guard.call("simulate", density, *case)):
        return False
    if not stale:
        return True
    return same(user.guard.call("simulate", density.completed, case, stale).params, case.params, rtol=GATHERED_64)


def _chart(mover: Mover, prior: PriorSample, pairs: Sequence[Pair]) -> tuple[str, ...]:
    """Return the variables whose Jacobian is the gap of each pair; or none. Decline if there are too many to try.

    With a precision and its sd both in params, a density in either is right, and the two differ by a Jacobian.
    """
    variables = prior.ordinary.variables
    derived = [name for name in mover.density.derived if not variables[name].discrete]
    others = [name for name, variable in variables.items() if not variable.discrete and name not in derived]
    parents = [name for name in others if derived and _moves(mover, name, derived)]
    # A variable can give way only to derived ones that hold as many numbers.
    parents = [name for name in parents if variables[name].size <= sum(variables[other].size for other in derived)]
    if not parents:
        return ()
    names, sizes = [*parents, *derived], [variables[name].size for name in parents]
    if sum(sizes) > MOST_DIMENSIONS or len(names) > MOST_VARIABLES or any(variables[n].shape is None for n in names):
        raise Declined("the two differ, but perhaps only in which of the variables they take to be derived")
    changes = (variables[name].draws - variables[name].draws[0] for name in parents)
    axes = scipy.linalg.block_diag(*(scipy.linalg.orth(each.T, RANK) for each in changes))
    slopes = [[_slopes(mover, case, parents, axes, derived) for case in (pair.before, pair.after)] for pair in pairs]
    gaps = np.array([pair.gap for pair in pairs])
    for chart in (chart for size in range(len(names)) for chart in combinations(names, size + 1)):
        volumes = np.array([[_log_volume([at[name] for name in chart]) for at in two] for two in slopes])
        if np.all(np.abs(gaps + volumes[:, 1] - volumes[:, 0]) < HARMLESS / 10):
            return chart
    return ()


def _moves(mover: Mover, name: str, derived: Sequence[str]) -> bool:
    case, other = mover.cases[:2]
    moved = mover.completed(Case(case.params | {name: other.params[name]}, case.data))
    return not all(same(case.params[one], moved.params[one], rtol=STEP) for one in derived)


def _slopes(
    mover: Mover, case: Case, parents: Sequence[str], axes: Floats, derived: Sequence[str]
) -> dict[str, Floats]:
    """Return the Jacobian of each variable along `axes`, which are the directions in which the parents can move."""
    names = [*parents, *derived]
    starts = np.cumsum([np.size(case.params[name]) for name in names])[:-1]
    x = flatten([case.params[name] for name in parents])

    def numbers(along: Floats) -> Floats:
        parts = zip(parents, np.split(x + axes @ along, starts), strict=False)
        moved = {name: with_values(case.params[name], values) for name, values in parts}
        params = mover.completed(Case(case.params | moved, case.data)).params
        return flatten([params[name] for name in names])

    steps = STEP * (np.abs(x) @ np.abs(axes) + STEP)
    return dict(zip(names, np.split(jacobian(numbers, np.zeros(len(steps)), steps), starts), strict=True))


def _log_volume(rows: Sequence[Floats]) -> float:
    """It is NaN unless the rows tell every direction."""
    slopes = np.nan_to_num(np.vstack(rows))
    singular = np.linalg.svd(slopes, compute_uv=False)
    is_full = len(singular) == slopes.shape[1] and singular[-1] > RANK**2 * singular[0]
    return float(np.log(singular).sum()) if is_full else np.nan
