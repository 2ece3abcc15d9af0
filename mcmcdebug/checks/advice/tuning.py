"""Are proposals too wide or too timid, and what scale is best?"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcmcdebug.chains import plots
from mcmcdebug.chains.prior import prior_summary
from mcmcdebug.chains.running import acceptance, chainsets, moves, scales
from mcmcdebug.chains.running.acceptance import WIDE_RATE, Acceptance
from mcmcdebug.chains.running.moves import Motion, ShortRun
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Plot, Record, note, warning
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import Case, quoted
from mcmcdebug.execution.context import Context

# Steps are timid if ones this many times as long would still be accepted at the best rate. A Gibbs draw, which also
# always accepts, already spans the conditional.
TIMID_FACTOR = 8.0
# Timid steps are nearly all accepted, unless the chain is still on a slope, as it may be with real data.
TIMID_RATE, TIMID_RATE_ON_A_SLOPE = 0.8, 0.4
# Steps that can be doubled this often without a change in the log joint are on a variable that it does not score.
MOST_DOUBLINGS = 30

_RATES = "good rates are about 0.44 for a walk in one dimension, 0.234 in many, 0.574 for MALA and 0.65 up for HMC"


def run(context: Context) -> Iterator[Record]:
    """Judge each update by its acceptance rate and by the length of its steps."""
    measured, healthy = context.once(acceptance.measure), []
    for update in filter(context.chosen, context.user.updates):
        entry, finding = _judge(context, update, measured[update.name])
        yield entry
        if finding:
            yield finding
        elif entry.status == "passed":
            healthy.append(update)
    if healthy:
        yield from _wandering(context, healthy)


def _judge(context: Context, update: Update, seen: Acceptance) -> tuple[Entry, Finding | None]:
    if not seen.motions:
        finding = _never_accepted(context, update, seen.calls)
        return Entry(update.name, "warned" if finding else "skipped", f"moved nothing in {seen.calls:,} calls"), finding
    judged = [motion for motion in seen.motions if acceptance.is_continuous(context, motion)]
    text = "; ".join(_describe(motion, motion in judged) for motion in seen.motions)
    remark = None
    for motion in judged:
        if motion.rate < WIDE_RATE and acceptance.forgets(context, update, motion):
            remark = _seldom_draws(update, motion)
        elif finding := (_too_wide if motion.rate < WIDE_RATE else _too_timid)(context, update, motion):
            return Entry(update.name, "warned", text), finding
    return Entry(update.name, "passed" if judged else "skipped", text), remark


def _describe(motion: Motion, judged: bool) -> str:
    names = quoted(motion.variables)
    if not judged:
        return f"changes {motion.rate:.0%} of {names}; a move among discrete values or sizes has no step to tune"
    # A change of state is all that we see. It need not be the acceptance of a proposal.
    rate = f"always moves {names}" if motion.rate == 1 else f"moves {names} {100 * motion.rate:.3g}% of the time"
    return f"{rate}, by about {motion.jump:.2g} ({motion.calls:,} calls)"


def _seldom_draws(update: Update, motion: Motion) -> Finding:
    """An exact draw that is made only now and then looks just like an independent proposal that is seldom accepted."""
    return note(
        kind="search",
        code="seldom_moves",
        culprit=update.name,
        message=f"{update.name} moves {quoted(motion.variables)} only {100 * motion.rate:.2g}% of the time",
        help="if it draws only now and then, draw more often; if it proposes, propose nearer to the conditional",
        variables=motion.variables,
        evidence=("the new value does not depend on the old one, so there is no step to tune",),
    )


def _too_wide(context: Context, update: Update, motion: Motion) -> Finding:
    factor = moves.factor_from_rate(motion.rate, motion.block)
    # Far in the tail the formula leans too hard on a normal target, so measure nearer to the answer.
    factor = _shrunk_factor(context, update, factor) or factor
    message = f"{update.name} proposes too widely: it accepts {100 * motion.rate:.2g}% of its proposals"
    return _finding(context, update, message, motion.variables, (_describe(motion, True), _RATES), factor)


def _shrunk_factor(context: Context, update: Update, shrink: float) -> float | None:
    """Return the factor that the rate implies when the normal draws are narrowed, if that makes it measurable."""
    for motion in acceptance.alone(context, update, acceptance.SWEEPS, shrink):
        if 2 * WIDE_RATE < motion.rate < 0.95:
            return shrink * moves.factor_from_rate(motion.rate, motion.block)
    return None


def _never_accepted(context: Context, update: Update, calls: int) -> Finding | None:
    """An update that moves nothing may only keep books, or draw labels that are beyond doubt."""
    continuous = context.once(prior_summary).continuous
    tiny = [name for motion in acceptance.alone(context, update, 5, acceptance.TINY) for name in motion.variables]
    names = tuple(filter(continuous.__contains__, tiny)) or tuple(sorted(continuous - _accounted_for(context)))
    if not names and update.scale is None:
        return None
    factors = (_shrunk_factor(context, update, 4.0**-power) for power in range(1, 12) if tiny)
    message = f"{update.name} proposes too widely, or cannot move: it accepted nothing in {calls:,} calls"
    return _finding(context, update, message, names, (_RATES,), next(filter(None, factors), None))


def _accounted_for(context: Context) -> set[str]:
    """Return the variables that some update moves, or that none is meant to."""
    moved = {name for seen in context.once(acceptance.measure).values() for m in seen.motions for name in m.variables}
    return moved | {name for kind in ("fixed", "collapsed") for name in getattr(context.user.sampler, kind)}


def _too_timid(context: Context, update: Update, motion: Motion) -> Finding | None:
    if motion.rate < (TIMID_RATE if context.settings.data is None else TIMID_RATE_ON_A_SLOPE):
        return None
    factor = _room(context, motion)
    if factor is None or math.isinf(factor):
        return None
    evidence = (
        _describe(motion, True),
        f"by log_joint, steps {factor:,.0f} times as long would still be accepted often",
    )
    message = f"{update.name} is too timid: its steps are far shorter than the posterior is wide"
    finding = _finding(context, update, message, motion.variables, evidence, factor)
    if acceptance.rejects(context, update, motion, factor):
        return finding
    # It never rejected. So it may be a draw given auxiliary variables that log_joint integrates out.
    exact = "An exact draw given auxiliary variables has no step: add a Metropolis move on the marginal instead"
    return replace(finding, help=f"{finding.help}. {exact}")


def _room(context: Context, motion: Motion) -> float | None:
    """Return how many times longer the steps could be, if that is at least `TIMID_FACTOR`."""
    if context.user.model.log_joint is None:
        return None
    goal, last = moves.best_rate(motion.block), None
    for factor in TIMID_FACTOR * 2.0 ** np.arange(MOST_DOUBLINGS):
        rate = moves.stretched_rate(context.user, motion, factor)
        if not rate > goal:
            return None if last is None else float(factor / 2 ** ((goal - rate) / (last - rate)))
        last = rate
    return math.inf


def _wandering(context: Context, updates: list[Update]) -> Iterator[Finding]:
    """Find steps that suit the posterior, but not the plateau on which a chain from init is lost."""
    if context.user.model.log_joint is None or not chainsets.has_init(context.user):
        return
    lost = [Case(run.last, t.data) for t in chainsets.of_interest(context) for run in t.runs if t.lags(run)]
    short_runs = [ShortRun(case, context.user.updates, 2 * acceptance.SWEEPS) for case in lost]
    results = context.map(moves.observe, short_runs, "tuning", "wandering")
    for update in updates:
        if finding := _wanders(context, update, moves.motions(results, update), len(lost)):
            yield finding


def _wanders(context: Context, update: Update, motions: list[Motion], lost: int) -> Finding | None:
    usual = {name: m.rate for m in context.once(acceptance.measure)[update.name].motions for name in m.variables}
    for motion in motions:
        rate = usual.get(motion.variables[0], 1.0)
        if acceptance.is_continuous(context, motion) and motion.rate > max(TIMID_RATE, rate) and _room(context, motion):
            return warning(
                kind="search",
                code="wandering",
                culprit=update.name,
                message=f"{update.name} wanders at random where the target is flat",
                help="a random walk needs a slope to follow: have init start near plausible values",
                variables=motion.variables,
                evidence=(
                    f"where {lost} chains from init are lost, it {_describe(motion, True)}",
                    f"within the posterior it accepts {rate:.0%}, so the start is to blame and not the step",
                ),
            )
    return None


def _finding(
    context: Context,
    update: Update,
    message: str,
    names: tuple[str, ...],
    evidence: tuple[str, ...],
    factor: float | None,
) -> Finding:
    remedy = (
        "if it has a step, shorten it"
        if factor is None
        else f"for a plain random walk, multiply the step by {moves.rounded(factor)}"
    )
    remedy += "; md.tune finds the best step of an md.Update(fn, scale=...)"
    figures = () if factor is None else (_predicted(update, factor),)
    if update.scale is not None:
        with suppress(Skip):
            curve = scales.search(context, update)
            scale = scales.present(update)
            remedy = f"multiply {update.scale} by {moves.rounded(curve.best)}"
            remedy += "" if np.ndim(scale) else f", to {moves.rounded(scale * curve.best)}"
            remedy, figures = f"{remedy}; it then accepts {curve.rate:.0%}", (scales.plot(update, curve),)
    return warning(
        kind="search",
        code="step_size",
        culprit=update.name,
        message=message,
        help=remedy,
        variables=names,
        evidence=evidence,
        plots=figures,
    )


def _predicted(update: Update, factor: float) -> Plot:
    multiples = np.geomspace(min(1, factor / 10), max(1, factor * 10), 60)
    half = moves.BEST_STEP * multiples / factor / 2
    # For a step of 2h sd on a normal target, the mean squared jump is (8 / pi) h^2 (atan(1 / h) - h / (1 + h^2)).
    jumps = half**2 * (np.arctan(1 / half) - half / (1 + half**2))
    layers = (
        plots.series("squared jump, as a share of the best", "line", multiples, jumps / jumps.max()),
        plots.series("acceptance rate", "line", multiples, 2 / np.pi * np.arctan(1 / half)),
        plots.series("now", "truth", 1, np.interp(1, multiples, jumps / jumps.max())),
    )
    caption = (
        'The mark "now" should be near the peak of the squared jump. The curves are predicted, not measured: they are '
        "those of a random walk on one normal variable."
    )
    return Plot(f"Tuning {update.name}", caption, "multiple of the present step", "share", layers, log_x=True)


CHECK = Check(
    name="tuning",
    run=run,
    scope="update",
    explanation=Explanation(
        "Are proposals too wide or too timid?",
        'Measures each update\'s acceptance rate. With `md.Update(fn, scale="step")` it also finds the scale that '
        "moves furthest in a call. Good rates are about 0.44 in one dimension, 0.23 in many, 0.57 for MALA, and 0.65 "
        "or more for HMC.",
        "new = old + rng.normal(0, 100)  # the posterior's sd is 0.1: nearly all are rejected",
        "A good rate says nothing of whether the update is right. The best scale on simulated data need not be the "
        "best on yours.",
    ),
)
