"""Put the outcome of an experiment into the user's own terms."""

import math
from collections.abc import Sequence

import numpy as np

from mcmcdebug.core.results import Entry, Plot, Series
from mcmcdebug.core.values import quoted
from mcmcdebug.montecarlo.replicates import Sample
from mcmcdebug.montecarlo.sequential import POWER_MARGIN, RIVAL_Z, Decision, least_drifts
from mcmcdebug.montecarlo.statistics import Statistic

# A drift is mentioned if its z score is above this, and at least half that of the clearest drift.
CLEAR_Z = 3.5
# A drift that is expected to reach this z score, in a statistic that is not one of a crowd, is found nine times in ten.
POWER_Z = RIVAL_Z + POWER_MARGIN
# Plainer aspects are told first.
PLAINNESS = ("log position", "position", "spread", "log joint", "other", "score", "misfit")
SAYS_THE_SAME = {"score": ("position", "log position"), "misfit": ("spread", "log joint")}
# The parts of a weighted sum that are named.
NAMED = 3
POINTS = 150


def drifts(decision: Decision) -> list[tuple[Statistic, float, float]]:
    """Return the plainest one or two statistics that clearly drift, each with its z score and mean raw change."""
    assert decision.fresh is not None
    statistics, z = decision.fresh.arm.experiment.statistics, decision.fresh.totals.z[:-1]
    best: dict[str, int] = {}
    for index in np.argsort(-np.abs(z)):
        aspect = statistics[index].aspect
        # A shift also changes the spread about a fixed centre, so that is told only if it is the clearer of the two.
        implied = aspect == "spread" and any("position" in known for known in best)
        if not best or (abs(z[index]) > max(CLEAR_Z, np.abs(z).max() / 2) and not implied):
            best.setdefault(aspect, int(index))
    plain = [aspect for aspect in PLAINNESS if aspect in best and best.keys().isdisjoint(SAYS_THE_SAME.get(aspect, ()))]
    return [(statistics[i], float(z[i]), _mean_change(decision.fresh, i)) for i in map(best.__getitem__, plain[:2])]


def _mean_change(sample: Sample, column: int) -> float:
    raw = np.concatenate([batch["raw"][:, column] for batch in sample.batches])
    finite = raw[np.isfinite(raw)]
    return float(finite.sum() / max(finite.size, 1))


def phrase(statistic: Statistic, z: float, change: float) -> str:
    """Say how a statistic of the sampler's draws is off."""
    subject, up = statistic.subject, z > 0
    # With heavy tails the raw mean can be wild, and even of the wrong sign; then only the direction is given.
    sized = change * z > 0
    if statistic.aspect == "log position":
        amount = f"about {_percent(change)} " if sized and abs(change) < 2 else ""
        return f"{subject} comes out {amount}too {'large' if up else 'small'}"
    if statistic.aspect == "position":
        return f"{subject} comes out {f'about {abs(change):.2g} ' if sized else ''}too {'high' if up else 'low'}"
    if statistic.aspect == "spread":
        return f"{subject} comes out too {'spread out' if up else 'concentrated'}"
    if statistic.aspect == "log joint":
        amount = f" by about {abs(change):.2g}" if sized and abs(change) < 1e4 else ""
        return f"{subject} {'rises' if up else 'falls'}{amount} on average, where it should stay level"
    if statistic.aspect == "score":
        return f"{subject} comes out too {'low' if up else 'high'}, given the rest"
    if statistic.aspect == "misfit":
        return f"{subject} comes out too {'far from' if up else 'close to'} its conditional mode"
    return f"{subject} comes out too {'large' if up else 'small'}"


def evidence(decision: Decision) -> tuple[str, ...]:
    """Say what drifts, and how sure that is."""
    assert decision.fresh is not None
    if parts := parts_of_sum(decision):
        return (f"after {decision.fresh.arm.label}, a weighted sum of {parts} drifts ({certainty(decision)})",)
    found = drifts(decision)
    facts, *more = (phrase(*drift) for drift in found)
    facts += "".join(f", and {fact.removeprefix(f'{found[0][0].subject} comes out ')}" for fact in more)
    return (f"after {decision.fresh.arm.label}, {facts} ({certainty(decision)})",)


def unproved(subject: str, decision: Decision) -> Entry:
    """Record a drift that ``fades``, or one that is only ``suspect``."""
    if decision.result == "fades":
        return Entry(subject, "passed", "a bias after a short burn-in fades after a longer one")
    return Entry(subject, "inconclusive", f"{evidence(decision)[0]}, which takes more effort to confirm")


def parts_of_sum(decision: Decision) -> str:
    """List the statistics that weigh most in the deciding sum, if that drifts clearly though none of them does."""
    fresh = decision.fresh
    assert fresh is not None
    statistics, totals = fresh.arm.experiment.statistics, fresh.totals
    sizes = np.abs([fresh.hint.get(statistic.key, 0.0) for statistic in statistics]) * np.sqrt(totals.squares[:-1])
    if decision.column < len(statistics) or np.count_nonzero(sizes) < 2 or np.abs(totals.z[:-1]).max() > CLEAR_Z:
        return ""
    return quoted((statistics[index].title for index in np.argsort(-sizes)[:NAMED] if sizes[index]), mark="")


def certainty(decision: Decision) -> str:
    """Give the z score of the deciding statistic on the fresh replicates."""
    assert decision.fresh is not None
    return f"z = {abs(decision.fresh.totals.z[decision.column]):.1f} in {len(decision.fresh):,} fresh simulations"


def hint(decision: Decision) -> dict[str, float]:
    """Point another experiment at the statistics that drifted."""
    if decision.fresh is not None and parts_of_sum(decision):
        return dict(decision.fresh.hint)
    return {statistic.key: z for statistic, z, _ in drifts(decision)}


def power(screens: Sequence[Sample]) -> str:
    """Say how large a drift in any one statistic the largest screen would have found, nine times in ten.

    This needs no model of the move. `mcmcdebug.montecarlo.power` gives figures in the user's terms, where there is one.
    """
    screen = max(screens, key=len)
    steps = np.sqrt(screen.totals.squares[:-1] / len(screen))
    drift = np.max(least_drifts(screen)[steps > 0] / steps[steps > 0], initial=POWER_Z / math.sqrt(len(screen)))
    total = sum(map(len, screens))
    if drift > 1:
        return f"a weak test: no drift in {total:,} simulations, but a large error could have been missed"
    return f"a drift of {drift:.2g} of a typical step would have shown in {total:,} simulations"


def drift_plot(decision: Decision) -> Plot:
    """Plot the running total of the deciding statistic against what chance allows."""
    assert decision.fresh is not None
    values = np.nan_to_num(decision.fresh.select([decision.column])[:, 0])
    statistics = decision.fresh.arm.experiment.statistics
    name = statistics[decision.column].title if decision.column < len(statistics) else "a weighted sum of statistics"
    at = np.unique(np.linspace(0, len(values), POINTS).astype(int))
    total = np.concatenate([[0], np.cumsum(values)])[at] / math.sqrt(np.mean(values**2))
    x, limit = tuple(map(float, at)), 3 * np.sqrt(at)
    return Plot(
        title=f"Drift in {name}",
        caption="Each simulation adds its change to the running total. If all were well the changes would cancel, "
        "and the line would stay in the band. A steady climb or fall is a bias.",
        x_label="fresh simulations",
        y_label="total change, in sds of one step",
        series=(
            Series("chance (3 sd)", "band", x, tuple((-limit).tolist()), tuple(limit.tolist())),
            Series("observed", "line", x, tuple(total.tolist())),
        ),
    )


def _percent(log_ratio: float) -> str:
    percent = 100 * abs(math.expm1(log_ratio))
    return f"{percent:.0f}%" if percent >= 2 else f"{percent:.1g}%"
