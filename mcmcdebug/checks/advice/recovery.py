"""From ``init``, does the sampler come back to the truth?"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from mcmcdebug.chains import distances, plots
from mcmcdebug.chains.prior import PriorSummary, prior_summary, robust_sd
from mcmcdebug.chains.running import chainsets
from mcmcdebug.chains.running.chainsets import ChainSet
from mcmcdebug.chains.running.runs import Run
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Plot, Record, warning
from mcmcdebug.core.values import Floats, flatten, quoted
from mcmcdebug.execution.context import Context

# A z score this large is beyond a skewed posterior seen through a short chain; it must occur on two data sets.
FAR = 6.0
# Intervals of 90% are too narrow if they hold the truth less often than this, and chance would make it so this seldom.
POOR_COVERAGE, CHANCE = 2 / 3, 2e-4
# Chains from init have lost a clustering if their adjusted Rand index is this far under that of one from the truth.
LOST_CLUSTERS = 0.4
# One minus the posterior variance over the prior's. Under the first, a variable has learnt little; if all are under
# the second, the data say next to nothing.
LITTLE_CONTRACTION, NO_CONTRACTION = 0.3, 0.15
# Fewer items do not make a clustering, and fewer columns need no projection.
FEWEST_ITEMS, FEWEST_PROJECTED = 8, 4
# Whole states compared with the true clustering, in each chain.
COMPARED = 5
# The variables that get a plot each.
MOST_PLOTTED = 8


@dataclass(frozen=True)
class Estimate:
    """The watched coordinates of one variable on one data set."""

    chain_set: ChainSet
    columns: list[int]
    truth: Floats
    draws: Floats

    @property
    def z(self) -> Floats:
        """The error of each posterior mean in posterior standard deviations."""
        error = self.draws.mean(axis=0) - self.truth
        return np.asarray(error / np.maximum(self.draws.std(axis=0), 1e-12 * np.abs(self.truth) + 1e-300))

    @cached_property
    def intervals(self) -> Floats:
        """The two ends of each central 90% interval."""
        return np.asarray(np.quantile(self.draws, [0.05, 0.95], axis=0))

    def covers(self, values: Floats) -> Floats:
        """Count the intervals that hold `values`, or each row of them."""
        low, high = self.intervals
        return np.asarray(((low <= values) & (values <= high)).sum(axis=-1))

    @property
    def missed(self) -> bool:
        """Whether the truth is far from every draw, in some coordinate."""
        outside = (self.truth < self.draws.min(axis=0)) | (self.truth > self.draws.max(axis=0))
        return bool((outside & (np.abs(self.z) > FAR)).any())


class Recovered(NamedTuple):
    """How one variable fared. `misses` has a sentence for each data set on which the chains lost it.

    `too_sure` is the sentence on its intervals, if they hold the truth too seldom.
    """

    facts: list[str]
    misses: list[str]
    contraction: float | None = None
    too_sure: str = ""


def run(context: Context) -> Iterator[Record]:
    """Compare the draws with the truth, variable by variable, once the labels are aligned."""
    chain_sets = [chain_set for chain_set in context.once(chainsets.simulated) if chain_set.searches]
    if not chain_sets:
        raise Skip("the sampler cannot start from a draw from the prior; give it an init")
    known = context.once(prior_summary)
    results = {name: _recovered(chain_sets, name, known) for name in known.cases[0].params}
    lost = {name: r.misses for name, r in results.items() if r and len(r.misses) >= min(2, len(chain_sets))}
    too_sure = {name: r.too_sure for name, r in results.items() if r and r.too_sure and name not in lost}
    yield from _entries(results, {*lost, *too_sure}, chainsets.left_still(context))
    figures, projection = _figures(chain_sets, [*lost, *too_sure, *results], known), tuple(_projection(chain_sets[0]))
    if lost:
        yield _lost(context.user.whole, lost, (*_taken(figures, lost), *projection))
    if too_sure:
        yield _too_sure(context.user.whole, too_sure, _taken(figures, too_sure))
    yield from figures.values()
    if not lost:
        yield from projection
    if not lost and not too_sure:  # narrow draws say nothing of how much the data tell
        yield from _too_little_data(results, known)


def _entries(results: Mapping[str, Recovered | None], lost: Collection[str], still: Collection[str]) -> Iterator[Entry]:
    for name, result in results.items():
        if result is None:
            yield Entry(name, "skipped", "the sampler does not move it" if name in still else "fit does not return it")
        else:
            yield Entry(name, "warned" if name in lost else "passed", "; ".join(result.facts))


def _recovered(chain_sets: Sequence[ChainSet], name: str, known: PriorSummary) -> Recovered | None:
    estimates = _estimates(chain_sets, name)
    if not estimates:
        return None
    result = _of_values(estimates, name, known) if name in known.continuous else _of_labels(chain_sets, name)
    covered, total = sum(int(e.covers(e.truth)) for e in estimates), sum(len(e.columns) for e in estimates)
    coverage = f"the truth is inside {covered} of {total} intervals of 90%"
    poor = name in known.continuous and covered < POOR_COVERAGE * total and _chance_of(covered, estimates) < CHANCE
    facts = [*result.facts, coverage, *_divergence(chain_sets, name)]
    return result._replace(facts=facts, too_sure=f"for {name}, {coverage}" if poor else "")


def _chance_of(covered: int, estimates: list[Estimate]) -> float:
    """Return the chance that so few intervals hold the truth, if that is like any other draw.

    Coordinates that are correlated miss together. Counting the intervals that hold each draw allows for that.
    """
    shares = [np.bincount(estimate.covers(estimate.draws).astype(int)) / len(estimate.draws) for estimate in estimates]
    return float(reduce(np.convolve, shares)[: covered + 1].sum())


def _of_values(estimates: list[Estimate], name: str, known: PriorSummary) -> Recovered:
    misses = [_miss(estimate) for estimate in estimates if estimate.missed]
    furthest = max(np.abs(estimate.z).max() for estimate in estimates)
    facts = [f"the truth is at most {furthest:,.1f} posterior sd from the mean"]
    if name not in known.draws or estimates[0].chain_set.data is None:
        return Recovered(facts, misses)
    contraction = _contraction(estimates, known.draws[name])
    return Recovered([*facts, f"the data remove {max(contraction, 0):.0%} of the prior variance"], misses, contraction)


def _of_labels(chain_sets: Sequence[ChainSet], name: str) -> Recovered:
    scores = [score for chain_set in chain_sets if (score := _clustering(chain_set, name))]
    if not scores:
        return Recovered([], [])
    rand, information, _ = np.mean(scores, axis=0)
    misses = [
        f"{name} has an adjusted Rand index of {ours:.2f} from the sampler's start, and {best:.2f} from the truth"
        for ours, _, best in scores
        if ours < best - LOST_CLUSTERS
    ]
    fact = f"the adjusted Rand index is {rand:.2f}, the variation of information {information:.2f} nats"
    return Recovered([fact], misses)


def _figures(chain_sets: Sequence[ChainSet], names: list[str], known: PriorSummary) -> dict[str, Plot]:
    """Plot the first few of `names` that are continuous and sampled."""
    sampled = [name for name in dict.fromkeys(names) if name in known.continuous and name in chain_sets[0].watch.sizes]
    cut = f" Of {len(sampled)} variables, {MOST_PLOTTED} are drawn." if len(sampled) > MOST_PLOTTED else ""
    estimates = {name: _estimates(chain_sets, name) for name in sampled[:MOST_PLOTTED]}
    return {name: _against_truth(name, some, cut) for name, some in estimates.items() if some}


def _taken(figures: dict[str, Plot], names: Collection[str]) -> tuple[Plot, ...]:
    return tuple(figures.pop(name) for name in names if name in figures)


def _too_sure(culprit: str, facts: dict[str, str], figures: tuple[Plot, ...]) -> Finding:
    return warning(
        kind="search",
        code="poor_coverage",
        culprit=culprit,
        message=f"the intervals for {quoted(facts)} miss the truth too often",
        help="the draws are too narrow or off centre. If no fault is reported, these short chains have not explored "
        "the posterior: follow any advice on mixing, and run longer",
        variables=tuple(facts),
        evidence=tuple(facts.values())[:4],
        plots=figures,
    )


def _lost(culprit: str, lost: dict[str, list[str]], figures: tuple[Plot, ...]) -> Finding:
    return warning(
        kind="search",
        code="not_recovered",
        culprit=culprit,
        message=f"the chains do not come back to the true {quoted(lost)}",
        help="if no fault is reported, the search is to blame: start nearer to plausible values, anneal, or run "
        "longer; md.clamp samples one variable with the rest at the truth",
        variables=tuple(lost),
        evidence=tuple(miss for misses in lost.values() for miss in misses[:2])[:4],
        plots=figures,
    )


def _estimates(chain_sets: Sequence[ChainSet], name: str) -> list[Estimate]:
    found = []
    for chain_set in chain_sets:
        draws = np.concatenate([chain.draws for chain in chain_set.searches])
        finite = np.isfinite(draws).all(axis=0)
        columns = [i for i, column in enumerate(chain_set.watch.columns) if column.variable == name and finite[i]]
        if columns:
            found.append(
                Estimate(chain_set, columns, chain_set.watch.row(chain_set.watch.anchor)[columns], draws[:, columns])
            )
    return found


def _miss(estimate: Estimate) -> str:
    worst = int(np.abs(estimate.z).argmax())
    label, draws = estimate.chain_set.watch.columns[estimate.columns[worst]].label, estimate.draws[:, worst]
    return (
        f"on {estimate.chain_set.name}, {label} is {estimate.truth[worst]:.4g}, but its draws have "
        f"mean {draws.mean():.4g} and sd {draws.std():.2g}"
    )


def _contraction(estimates: list[Estimate], prior_draws: Floats) -> float:
    before, ratios = robust_sd(prior_draws), []
    for estimate in estimates:
        for column, after in zip(estimate.columns, robust_sd(estimate.draws), strict=True):
            place = estimate.chain_set.watch.columns[column].place
            if place is not None and before[place] > 0:
                ratios.append(after / before[place])
    return 1 - float(np.median(ratios)) ** 2 if ratios else 1.0


def _clustering(chain_set: ChainSet, name: str) -> tuple[float, float, float] | None:
    """Return the Rand index and variation of information from init, and the Rand index from the truth."""
    truth = flatten(chain_set.watch.anchor[name])
    if truth.size < FEWEST_ITEMS or (truth % 1 != 0).any() or len(np.unique(truth)) > truth.size / 2:
        return None
    found = _labellings(chain_set.searches, name, truth.size)
    if not found:
        return None
    kept = _labellings([chain for chain in chain_set.runs if chain.origin == "truth"], name, truth.size) or found

    def mean(distance: Callable[[Floats, Floats], float], labellings: list[Floats]) -> float:
        return float(np.mean([distance(truth, labels) for labels in labellings]))

    rand = distances.adjusted_rand
    return mean(rand, found), mean(distances.variation_of_information, found), mean(rand, kept)


def _labellings(runs: list[Run], name: str, size: int) -> list[Floats]:
    states = [run.states[index] for run in runs for index in plots.spaced(len(run.states), COMPARED)]
    return [labels for state in states if (labels := flatten(state.get(name))).size == size]


def _divergence(chain_sets: Sequence[ChainSet], name: str) -> Iterator[str]:
    """Where the variable holds probability vectors, give the KL divergence from the truth to the posterior mean."""
    found = []
    for chain_set in chain_sets:
        truth = np.asarray(chain_set.watch.anchor[name], dtype=float)
        states = [
            s[name] for chain in chain_set.searches for s in chain.states if np.shape(s.get(name, ())) == truth.shape
        ]
        if not (truth.ndim and states and (truth >= 0).all() and np.allclose(truth.sum(axis=-1), 1)):
            return
        found.append(distances.kl_divergence(truth, np.mean(states, axis=0)))
    yield f"the KL divergence from the truth to the posterior mean is {np.mean(found):.2g} nats"


def _too_little_data(results: Mapping[str, Recovered | None], known: PriorSummary) -> Iterator[Finding]:
    contraction = {name: r.contraction for name, r in results.items() if r and r.contraction is not None}
    if vague := [name for name, share in contraction.items() if share < LITTLE_CONTRACTION]:
        nothing = contraction.keys() == known.spread.keys() and max(contraction.values()) < NO_CONTRACTION
        yield Finding(
            severity="warning" if nothing else "note",
            kind="model",
            code="little_data",
            culprit="model",
            message=f"the data say little about {quoted(vague)}",
            help="the posterior is nearly the prior, so even a right sampler cannot find the truth: use more data",
            variables=tuple(vague),
            evidence=tuple(
                f"the data remove {max(contraction[n], 0):.0%} of the prior variance of {n}" for n in vague[:4]
            ),
        )


def _against_truth(name: str, estimates: list[Estimate], remark: str) -> Plot:
    worst = [(e, int(i)) for e in estimates for i in np.argsort(-np.abs(e.z))[:8]]
    truths = [float(e.truth[i]) for e, i in worst]
    layers = [plots.series("equal", "line", [min(truths), max(truths)], [min(truths), max(truths)])]
    layers += [plots.series("90% interval", "line", [e.truth[i]] * 2, e.intervals[:, i]) for e, i in worst]
    layers.append(plots.series("posterior mean", "points", truths, [e.draws[:, i].mean() for e, i in worst]))
    caption = (
        "The worst coordinates on each data set, with labels aligned. Each interval should come near the "
        "diagonal; points on a flat line mean that the data were not used."
    )
    return Plot(f"Recovered against true {name}", caption + remark, "truth", "recovered", tuple(layers))


def _projection(chain_set: ChainSet) -> Iterator[Plot]:
    paths = [chain.table[plots.spaced(len(chain.table), 60)] for chain in chain_set.runs[: plots.MOST_LINES]]
    points = np.concatenate([*paths, chain_set.watch.row(chain_set.watch.anchor)[None]])
    points = points[:, np.isfinite(points.std(axis=0)) & (np.ptp(points, axis=0) > 0)]
    if points.shape[1] < FEWEST_PROJECTED:
        return
    *flat, truth = np.split(distances.classical_mds(points / points.std(axis=0)), np.cumsum([len(p) for p in paths]))
    layers = [plots.series(label, "points", *xy.T) for label, xy in zip(chain_set.labels, flat, strict=False)]
    caption = (
        f"States on {chain_set.name}, placed so that near states lie near each other. The chains should form "
        "one cloud, with the truth inside it; stray points are their starts."
    )
    yield Plot(
        "The state in two dimensions",
        caption,
        "first principal axis",
        "second",
        (*layers, plots.series("truth", "truth", *truth.T)),
    )


CHECK = Check(
    name="recovery",
    run=run,
    explanation=Explanation(
        "From its own start, does the sampler find the values that made the data?",
        "Runs chains from `init` on simulated data, and compares what they find with the values that made the data.",
        'def init(data, rng):\n    return {"mu": 1e6}  # too far for steps of 0.1',
        "With little data the posterior is wide, and a wrong sampler covers the truth too. A miss may come from a "
        "slow chain as well as from a bug.",
    ),
)
