"""Measure each update's acceptance rate where the posterior lies, and find the steps that are too long or short."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcmcdebug.chains import plots
from mcmcdebug.chains.diagnosis import Cause, Quantity
from mcmcdebug.chains.prior import WATCHED, prior_summary
from mcmcdebug.chains.running import chainsets, moves
from mcmcdebug.chains.running.moves import Motion, ShortRun, coalesces, motions, observe
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import Case, coordinate, flatten
from mcmcdebug.execution.context import Context

# A fixed step cannot suit every data set, so rates are pooled over many, with few sweeps on each.
CASES, SWEEPS = 12, 20
# Under every optimum: the lowest, for a pseudo-marginal walk, is 0.07.
WIDE_RATE = 0.05
# A lower rate is measured again, with this many times the calls.
LOW_RATE, CLOSER = 0.15, 5
# Normal draws this narrow are all accepted, which shows how many proposals a call makes.
TINY = 1e-7
# A run in which this many moves are expected has none once in 150 times.
MOVES_TO_FORGET = 5
# Steps that could be this many times as long make a coordinate some ten times as slow as it need be.
TOO_SHORT = 4.0
# The moves over which the curvature is averaged, and the coordinates that are named.
MOVES, MOST_NAMED = 12, 12


class Acceptance(NamedTuple):
    """The calls of one update that were watched, and what they moved."""

    calls: int
    motions: list[Motion]


def cases(context: Context) -> list[Case]:
    """Return states to start from: truths, or the ends of chains on the real data. Use ``context.once``."""
    context.require_unbroken()
    count = context.once(prior_summary).count(CASES, 2)
    if context.settings.data is None:
        rng = context.rng("tuning", "cases")
        return [context.user.simulate(rng) for _ in range(count)]
    chain_set = context.once(chainsets.real)
    ends = [Case(run.last, chain_set.data) for run in chain_set.runs if not chain_set.lags(run)]
    return [ends[index % len(ends)] for index in range(count)]


def measure(context: Context) -> dict[str, Acceptance]:
    """Watch whole sweeps, and look closer at the updates that seldom move. Use ``context.once``."""
    if not context.user.updates:
        raise Skip("fit cannot be watched one update at a time")
    starts, known = context.once(cases), context.once(prior_summary)
    sweeps = known.count(max(context.settings.scaled(SWEEPS), SWEEPS), 10)
    short_runs = [ShortRun(case, context.user.updates, sweeps, context.settings.data is not None) for case in starts]
    results = context.map(observe, short_runs, "tuning", "sweeps")
    if not any(results):
        raise Skip("the sampler fails on the data given")
    found = {}
    for update in filter(context.chosen, context.user.updates):
        seen = Acceptance(sweeps * len(starts), motions(results, update))
        found[update.name] = _closer(context, update, seen, sweeps) if _seldom(seen, known.continuous) else seen
    return found


def _seldom(seen: Acceptance, continuous: frozenset[str]) -> bool:
    return not seen.motions or any(m.rate < LOW_RATE and continuous >= set(m.variables) for m in seen.motions)


def _closer(context: Context, update: Update, seen: Acceptance, sweeps: int) -> Acceptance:
    closer = alone(context, update, CLOSER * sweeps)
    if closer or not seen.motions:
        seen = Acceptance(CLOSER * seen.calls, closer)
    tiny = {name: m for m in alone(context, update, sweeps, TINY) for name in m.variables}
    return seen._replace(motions=[_corrected(m, tiny.get(m.variables[0])) for m in seen.motions])


def alone(context: Context, update: Update, calls: int, shrink: float = 1.0) -> list[Motion]:
    """Call one update by itself from each state, with its normal draws multiplied by `shrink`."""
    short_runs = [ShortRun(case, (update,), calls, shrink=shrink) for case in context.once(cases)]
    return motions(context.map(observe, short_runs, "tuning", update.name, str(shrink)), update)


def is_continuous(context: Context, motion: Motion) -> bool:
    """Tell whether a move is among continuous values of one size. No other has a step to tune."""
    return context.once(prior_summary).continuous >= set(motion.variables) and not motion.resizes


def rejects(context: Context, update: Update, motion: Motion, factor: float) -> bool:
    """Tell whether an update names its step or rejects, if only once its normal draws are widened by `factor`."""
    if update.scale is not None or motion.rate < 1:
        return True
    return any(wider.rate < 1 for wider in alone(context, update, SWEEPS, factor))


def forgets(context: Context, update: Update, motion: Motion) -> bool:
    """Tell whether an update's new value does not depend on the old one, as in a Gibbs draw."""
    calls = min(math.ceil(MOVES_TO_FORGET / motion.rate), motion.calls)
    items = [(ShortRun(case, (update,), calls), motion.variables) for case in context.once(cases)[:2]]
    return any(context.map(coalesces, items, "tuning", update.name, "forgets"))


def _corrected(motion: Motion, tiny: Motion | None) -> Motion:
    """An update that proposes for few coordinates, or on few calls, is not rejecting the rest."""
    if tiny is None or tiny.jump > 1e4 * TINY * motion.jump * max(1, 1e-2 / motion.rate):
        return motion
    return replace(motion, proposed=max(tiny.changed, motion.changed))


def bad_steps(context: Context, slow: Sequence[Quantity]) -> Iterator[Cause]:
    """Yield a cause for each walk whose step is what holds a `slow` quantity back."""
    for update in filter(context.chosen, context.user.updates):
        for motion in context.once(measure)[update.name].motions:
            moved = [quantity.name for quantity in slow if quantity.variable in motion.variables]
            if moved and is_continuous(context, motion):
                yield from _of_motion(context, update, motion, moved)


def _of_motion(context: Context, update: Update, motion: Motion, slow: list[str]) -> Iterator[Cause]:
    if motion.rate < WIDE_RATE:
        if not forgets(context, update, motion):
            fact = f"`{update.name}` accepts {100 * motion.rate:.2g}% of its proposals"
            brief = f"shorten the step of `{update.name}`"
            yield Cause(tuple(slow), fact, brief, f"{brief}, by the factor that `tuning` gives")
        return
    factors = {name: factor for name, factor in _factors(context, motion) if factor >= TOO_SHORT}
    if factors.keys() & slow and rejects(context, update, motion, max(factors.values())):
        yield _too_short(update.name, factors)


def _factors(context: Context, motion: Motion) -> Iterator[tuple[str, float]]:
    """Yield what each coordinate's step could be multiplied by, judged by the curvature of the log joint along it."""
    made = [motion.steps[index] for index in plots.spaced(len(motion.steps), MOVES)]
    for name in motion.variables if made and context.user.model.log_joint else ():
        first = made[0].before[name]
        for index in plots.spaced(flatten(first).size, WATCHED).tolist():
            curvatures = [moves.curvature_along(context.user, step, name, index) for step in made]
            curvatures = [value for value in curvatures if value > 0]
            if len(curvatures) >= 3:
                # The second difference over a step of s sd is s squared.
                factor = moves.BEST_STEP / math.sqrt(motion.block * np.mean(curvatures))
                yield coordinate(name, np.shape(first), index), factor


def _too_short(update: str, factors: dict[str, float]) -> Cause:
    longest = sorted(factors, key=lambda label: -factors[label])
    changes = [f"`{label}` by {moves.rounded(factors[label])}" for label in longest[:MOST_NAMED]]
    more = f", and likewise {len(longest) - MOST_NAMED} more" if len(longest) > MOST_NAMED else ""
    return Cause(
        names=tuple(factors),
        fact=f"`{update}` moves `{longest[0]}` by far less than its conditional is wide",
        brief=f"lengthen its step in `{update}`",
        help=f"in `{update}`, multiply the present step of {', '.join(changes)}{more}",
    )
