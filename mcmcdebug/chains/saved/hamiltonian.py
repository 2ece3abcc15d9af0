"""What Hamiltonian Monte Carlo says of itself: divergences, the energy, and the depth of its trees.

The limits are those of CmdStan's ``diagnose`` and of ArviZ (Betancourt, 2016, "Diagnosing suboptimal cotangent
disintegrations in Hamiltonian Monte Carlo").
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from mcmcdebug.chains import plots
from mcmcdebug.chains.readers.reading import Columns, Reading
from mcmcdebug.chains.saved.survey import flat
from mcmcdebug.core import convergence
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.results import Entry, Finding, Plot, Record, Table
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.core.values import Floats, coordinate

LOW_BFMI = 0.3
# The default in Stan, PyMC and NumPyro, assumed where the limit was not saved and no tree is deeper.
USUAL_DEPTH_LIMIT = 10
# Divergent and other draws that are compared. More would not change which variables stand out.
MOST_DIVERGENT, MOST_OTHERS = 200, 600
# A variable sets the divergences apart if their mean percentile in it is this far from the middle, and chance would
# put some variable so far out this seldom.
APART, CHANCE = 0.2, 0.01
MOST_NAMED = 5

SUBJECTS = {"divergences": "divergences", "low_bfmi": "E-BFMI", "tree_depth": "tree depth"}

ByChain = dict[int, NDArray[Any]]

_warning = partial(Finding, severity="warning", kind="search", culprit="sampler")


class HamiltonianDraws(Draws):
    """Draws with the sampler's own `statistics`, named as in `Block`."""

    def __init__(self, values: Mapping[str, NDArray[Any]], statistics: Columns) -> None:
        super().__init__(values)
        self.statistics = statistics


class HamiltonianRun(WholeRun):
    """A whole run whose ``fit`` returns `HamiltonianDraws`."""


class Contrast(NamedTuple):
    """One coordinate at the divergent draws and at the others. `percentile` is the mean place of the first, 0 to 1."""

    variable: str
    label: str
    percentile: float
    divergent: Floats
    others: Floats

    @property
    def side(self) -> str:
        """Where in its range the divergences lie."""
        return "low" if self.percentile < 0.5 else "high"


def records(reading: Reading) -> Iterator[Record]:
    """Judge each statistic that the sampler saved."""
    for record in _judged(reading):
        if isinstance(record, Finding):
            yield Entry(SUBJECTS[record.code], "warned", record.message)
        yield record


def _judged(reading: Reading) -> Iterator[Record]:
    if diverging := _saved(reading, "diverging"):
        yield _divergences(reading, {number: flags > 0 for number, flags in diverging.items()})
    if energy := _saved(reading, "energy"):
        yield from _energy(energy, reading.names)
    depths = _saved(reading, "depth")
    if saturated := _saved(reading, "saturated"):
        yield _depth(saturated, reading.names, "")
    elif depths and max(depth.max() for depth in depths.values()) <= USUAL_DEPTH_LIMIT:
        saturated = {number: depth == USUAL_DEPTH_LIMIT for number, depth in depths.items()}
        assumed = f" (the limit was not saved, and is taken to be the usual {USUAL_DEPTH_LIMIT})"
        yield _depth(saturated, reading.names, assumed)
    elif depths:
        yield Entry("tree depth", "skipped", "the limit was not saved, and is above the usual one")


def _saved(reading: Reading, name: str) -> ByChain:
    return {number: chain.statistics[name] for number, chain in enumerate(reading.chains) if name in chain.statistics}


def _tally(flags: ByChain, names: list[str]) -> tuple[int, int, str]:
    """Return how many transitions are flagged, out of how many, and a sentence on the chains that they are in."""
    counts = {number: int(np.count_nonzero(chain)) for number, chain in flags.items()}
    listed = [f"{count:,} in {names[number]}" for number, count in counts.items() if count]
    more = ", and more" if len(listed) > 8 else ""
    return sum(counts.values()), sum(map(len, flags.values())), f"there are {', '.join(listed[:8])}{more}"


def _divergences(reading: Reading, flags: ByChain) -> Record:
    count, total, by_chain = _tally(flags, reading.names)
    if not count:
        return Entry("divergences", "passed", f"none in {total:,} transitions")
    share = 100 * count / total
    contrasts = _contrasts(reading, flags) if count < total else []
    apart = _standing_out(contrasts)[:MOST_NAMED]
    remedy = "take smaller steps, by raising adapt_delta (Stan) or target_accept (PyMC, NumPyro) to 0.95 or 0.99"
    where, tables = "no one variable sets them apart from the other draws", []
    if apart:
        where = f"they lie where `{apart[0].label}` is {apart[0].side}"
        tables = [_contrast_table(apart)]
        remedy = (
            f"reparameterise around `{apart[0].label}`: if it is the scale of a group of effects, write each effect "
            f"as mean + scale * z with z standard normal (the non-centred form). Otherwise {remedy}"
        )
    meaning = "a divergence is a trajectory that the integrator lost, so the draws can miss the region where it began"
    return _warning(
        code="divergences",
        message=f"{count:,} of {total:,} transitions diverged ({share:.2g}%), so the estimates may be biased",
        help=remedy,
        evidence=(where, by_chain, meaning),
        variables=tuple(dict.fromkeys(contrast.variable for contrast in apart)),
        tables=tuple(tables),
        plots=(_scatter(contrasts),) if contrasts else (),
    )


def _contrasts(reading: Reading, flags: ByChain) -> list[Contrast]:
    """Compare every finite coordinate at the two kinds of draw. Those that differ most come first."""
    chains = [reading.chains[number] for number in flags]
    diverged = np.concatenate(list(flags.values()))
    ours, theirs = np.flatnonzero(diverged), np.flatnonzero(~diverged)
    ours, theirs = ours[plots.spaced(len(ours), MOST_DIVERGENT)], theirs[plots.spaced(len(theirs), MOST_OTHERS)]
    found = []
    for name, first in chains[0].values.items():
        table = np.concatenate([flat(chain.values[name], 1) for chain in chains])
        for column, (at, rest) in enumerate(zip(table[ours].T, table[theirs].T, strict=True)):
            if np.isfinite(at).all() and np.isfinite(rest).all():
                label = coordinate(name, first.shape[1:], column)
                found.append(Contrast(name, label, _percentile(at, rest), at.astype(float), rest.astype(float)))
    return sorted(found, key=lambda contrast: -abs(contrast.percentile - 0.5))


def _percentile(values: NDArray[Any], among: NDArray[Any]) -> float:
    ordered = np.sort(among)
    places = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return float(places.mean() / (2 * len(among)))


def _standing_out(contrasts: list[Contrast]) -> list[Contrast]:
    if not contrasts:
        return []
    # The mean percentile is Mann and Whitney's statistic, which has this standard error.
    error = math.sqrt((1 / len(contrasts[0].divergent) + 1 / len(contrasts[0].others)) / 12)
    limit = max(APART, -float(ndtri(CHANCE / (2 * len(contrasts)))) * error)
    return [contrast for contrast in contrasts if abs(contrast.percentile - 0.5) > limit]


def _contrast_table(apart: list[Contrast]) -> Table:
    rows = tuple(
        (c.label, f"{np.median(c.divergent):.3g}", f"{np.median(c.others):.3g}", f"{c.percentile:.0%}") for c in apart
    )
    columns = ("variable", "median at divergences", "median elsewhere", "mean percentile (50% by chance)")
    return Table("What sets the divergences apart", columns, rows)


def _scatter(contrasts: list[Contrast]) -> Plot:
    across, title = contrasts[0], "Where the divergences lie"
    caption = "There should be no divergences. A cluster of them marks the region that the sampler cannot get into."
    if len(contrasts) == 1:
        marks = plots.series("divergent", "truth", across.divergent, np.zeros(len(across.divergent)))
        return Plot(title, caption, across.label, "share", (plots.histogram("other draws", across.others), marks))
    up = contrasts[1]
    layers = (
        plots.series("other draws", "points", across.others, up.others, most=MOST_OTHERS // 2),
        plots.series("divergent", "truth", across.divergent, up.divergent),
    )
    positive = bool(min(across.others.min(), across.divergent.min()) > 0)
    return Plot(title, caption, across.label, up.label, layers, log_x=positive)


def _energy(energy: ByChain, names: list[str]) -> Iterator[Record]:
    usable = {number: y for number, y in energy.items() if len(y) >= convergence.FEWEST_DRAWS}
    fractions = {number: value for number, y in usable.items() if math.isfinite(value := convergence.bfmi(y))}
    if not fractions:
        yield Entry("E-BFMI", "skipped", "the saved energies are too few, constant or not finite")
        return
    worst = min(fractions, key=fractions.__getitem__)
    low = [f"{names[number]} has an E-BFMI of {value:.3f}" for number, value in fractions.items() if value < LOW_BFMI]
    if not low:
        yield Entry("E-BFMI", "passed", f"at least {fractions[worst]:.2f} in every chain; under {LOW_BFMI} is too low")
        return
    meaning = f"E-BFMI compares the change in energy in a transition with its whole range; under {LOW_BFMI} is too low"
    yield _warning(
        code="low_bfmi",
        message=f"E-BFMI is as low as {fractions[worst]:.2f}, so the sampler may not reach the tails",
        help="reparameterise: give hierarchical effects the non-centred form, and heavy-tailed priors a lighter tail",
        evidence=(*low[:8], meaning),
        plots=(_energy_plot(names[worst], energy[worst].astype(float)),),
    )


def _energy_plot(chain: str, energy: Floats) -> Plot:
    layers = (
        plots.histogram("energy, less its mean", energy - energy.mean()),
        plots.histogram("change in one transition", np.diff(energy)),
    )
    caption = "The two should be about as wide as each other. If the changes are much narrower, the chain is slow."
    return Plot(f"The energy of {chain}", caption, "energy", "share", layers)


def _depth(flags: ByChain, names: list[str], assumed: str) -> Record:
    count, total, by_chain = _tally(flags, names)
    if not count:
        return Entry("tree depth", "passed", f"no transition reached the limit{assumed}")
    return _warning(
        code="tree_depth",
        message=f"{count:,} of {total:,} transitions reached the maximum tree depth ({100 * count / total:.2g}%)",
        help="raise max_treedepth (max_depth in CmdStan, max_tree_depth in NumPyro), or rescale and decorrelate the "
        "parameters so that longer steps are possible",
        evidence=(by_chain + assumed, "these trajectories were cut short, which slows the chain but does not bias it"),
    )
