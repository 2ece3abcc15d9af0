"""Compare a sampler's draws on the user's own data with an independent answer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mcmcdebug.core.codes import Code
from mcmcdebug.core.results import Entry, Finding, Plot, Record, Series, Witness, fault
from mcmcdebug.core.seeds import Seed, derive, root_seed
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.values import quoted
from mcmcdebug.pipeline.session import Session
from mcmcdebug.reference import premises
from mcmcdebug.reference.answer import Estimate
from mcmcdebug.reference.comparison import Difference, differences, quantiles, would_have_shown
from mcmcdebug.reference.pairing import Part, as_draws, pair
from mcmcdebug.report.report import Report

CHECK = "reference"
# Differences that a finding spells out.
_SHOWN = 4


def check_reference(draws: Any, reference: Any, *, alpha: float = 1e-5, rng: Seed = 0) -> Report:
    """Compare draws with a reference answer, allowing for the Monte Carlo error and autocorrelation of both.

    Each coordinate's position, spread, skew and tails are compared, or the probability of each of its values, and so
    is the dependence between coordinates. A reference that cannot be trusted, or draws that have not mixed, make the
    verdict ``inconclusive``.

    Parameters
    ----------
    draws
        After warm-up: `Draws`, an ArviZ object, or one chain as a dict of arrays with a row for each draw.
    reference
        An `Answer`, `Estimate` (of the mean) or `FactorGraph` from `mcmcdebug.reference`, a frozen scipy distribution,
        or another sampler's draws. Its coordinates are those of the variables, in order. To cover only some, give a
        dict: ``{"mu": answer}`` or ``{("mu", "sd"): answer}``.
    alpha
        The chance of a false fault. It is approximate, since effective sample sizes are estimates.
    rng
        Used only to draw from a scipy distribution.
    """
    session = Session(Settings(seed=root_seed(rng), alpha=alpha), [CHECK])
    with session.running():
        draws = as_draws(draws)
        # A stream of our own: the user's draws may well have come from the same seed.
        parts = pair(draws, reference, np.random.default_rng(derive(session.settings.seed, CHECK)))
        try:
            records = list(_compare(parts, alpha))
        except premises.Undecided as reason:
            records, session.logs[CHECK].ended = [], ("inconclusive", str(reason))
        covered = {name for part in parts for name in part.variables}
        records += [Entry(name, "skipped", "it has no reference") for name in draws.values if name not in covered]
        session.record(CHECK, records)
    return session.report("draws")


def _compare(parts: list[Part], alpha: float) -> Iterator[Record]:
    for part in parts:
        premises.require_trust(part)
    if broken := _not_finite(parts):
        yield broken
        return
    for part in parts:
        premises.require_mixing(part)
    found = [difference for part in parts for difference in differences(part)]
    for difference in found:
        premises.require_effective_draws(difference)
    least, each = premises.least_effective_draws(parts, found), alpha / len(found)
    found = [difference.sized(least) for difference in found]
    wrong = _beyond_chance(found, each)
    yield from _entries(found, wrong, each)
    if wrong:
        yield _mismatch(wrong, least)
    else:
        yield from _plot(found[0])


def _not_finite(parts: list[Part]) -> Finding | None:
    broken = [name for p in parts for name, x in zip(p.variables, p.draws.T, strict=True) if not np.isfinite(x).all()]
    if not broken:
        return None
    names = tuple(dict.fromkeys(broken))
    return fault(
        witness=Witness("event"),
        code=Code.UNUSABLE.value,
        culprit="sampler",
        variables=names,
        message=f"the draws of {quoted(names)} hold NaN or infinity",
        help="run md.check on the sampler to find the update that produces them",
    )


def _beyond_chance(found: list[Difference], alpha: float) -> list[Difference]:
    """Return the differences that are too large, the worst first."""
    wrong = [difference for difference in found if difference.gap > difference.tolerance(alpha)]
    wrong.sort(key=lambda difference: -difference.gap / (difference.tolerance(alpha) or 1.0))
    for difference in wrong:
        premises.require_coverage(difference)
    # A wrong marginal also shifts the statistics of every pair that it is in, whose other half may be right.
    return [difference for difference in wrong if len(difference.columns) == 1] or wrong


def _variables(some: list[Difference]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for difference in some for name in difference.variables))


def _entries(found: list[Difference], wrong: list[Difference], alpha: float) -> Iterator[Entry]:
    blamed = _variables(wrong)
    for name in _variables(found):
        if name in blamed:
            yield Entry(name, "failed", "differs from the reference")
        else:
            own = [difference for difference in found if name in difference.variables]
            yield Entry(name, "passed", f"agrees with the reference; {would_have_shown(own, alpha)}")


def _mismatch(wrong: list[Difference], least: float) -> Finding:
    worst = {difference.labels: difference for difference in reversed(wrong)}
    shown = [difference for difference in wrong if worst[difference.labels] is difference][:_SHOWN]
    return fault(
        kind="math",
        code=Code.WRONG_LAW.value,
        witness=Witness("test"),
        culprit="sampler",
        variables=_variables(wrong),
        message=f"the draws of {quoted(_variables(wrong))} do not match the reference",
        evidence=(
            *map(_describe, shown),
            f"each gap is beyond the Monte Carlo error of both sides, with at least {least:,.0f} effective draws",
        ),
        help="check that both describe the same posterior, and that the chains visit every mode; "
        "then run md.check to find the update that is wrong",
        plots=tuple(_plot(wrong[0])),
    )


def _describe(difference: Difference) -> str:
    part, answer, labels = difference.part, difference.part.reference, quoted(difference.labels)
    if isinstance(answer, Estimate) or difference.feature.startswith("probability"):
        theirs = difference.theirs.value
        return (
            f"{labels}: the {difference.feature} is {difference.ours.value:.4g}, against {theirs:.4g} in the reference"
        )
    ours = part.draws.reshape(-1, len(part.labels))[:, difference.columns]
    theirs = answer.points.reshape(-1, len(part.labels))[:, difference.columns]
    if len(difference.columns) == 2:
        with np.errstate(all="ignore"):
            covariances = np.cov(ours.T), np.cov(theirs.T, aweights=answer.weights, ddof=0)
            a, b = (c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in covariances)
        return f"{labels} differ in their dependence: the correlation is {a:.2f}, against {b:.2f} in the reference"
    levels = np.array([0.05, 0.5, 0.95])
    sides = np.quantile(ours, levels), quantiles(theirs[:, 0], answer.weights, levels)
    # Enough digits to tell the quantiles apart, however far they lie from zero.
    digits = 3 + int(np.log10(1 + np.abs(sides).max() / (np.ptp(sides) or 1.0)))
    a, b = (", ".join(f"{q:.{digits}g}" for q in side) for side in sides)
    return f"{labels} differs in its {difference.feature}: its 5%, 50% and 95% points are {a}; the reference's are {b}"


def _plot(difference: Difference) -> Iterator[Plot]:
    part, answer, column = difference.part, difference.part.reference, difference.columns[0]
    if isinstance(answer, Estimate) or len(difference.columns) > 1:
        return
    levels, label = np.linspace(0.005, 0.995, 100), part.labels[column]
    sides = {
        "draws": np.quantile(part.draws[..., column], levels, method="inverted_cdf"),
        "reference": quantiles(answer.points.reshape(len(answer.points), -1)[:, column], answer.weights, levels),
    }
    series = tuple(Series(name, "line", tuple(x.tolist()), tuple(levels.tolist())) for name, x in sides.items())
    yield Plot(f"Distribution of {label}", "The two curves should coincide.", label, "probability below", series)
