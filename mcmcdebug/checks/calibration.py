"""For a whole run: is the truth's rank among the draws centred, also for quantities that depend on the data?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from time import perf_counter

import numpy as np

from mcmcdebug.checks import SHARES
from mcmcdebug.errors import Skip, UserCodeError
from mcmcdebug.experiments import describe
from mcmcdebug.experiments.engine import CONFIRM_BUDGET, Arm, Outcome, Sample, screen_then_confirm
from mcmcdebug.experiments.fitted import COMPARED, Fitted
from mcmcdebug.experiments.statistics import choose_statistics
from mcmcdebug.pilot import Pilot, require_model
from mcmcdebug.results import Comparison, Entry, Finding, Plot, Record, Series
from mcmcdebug.rig import at
from mcmcdebug.stats.betting import z_scores
from mcmcdebug.stats.ranks import ecdf_gap, simultaneous_band
from mcmcdebug.study import Study
from mcmcdebug.symmetry import find_symmetries
from mcmcdebug.values import quoted, same

FITS = 3000
# With fewer, not even a sampler that ignores the data would reach the screen's threshold reliably.
FEWEST_FITS = 24
# Draws in each fit: to screen, to confirm, and to see whether an error lasts.
DRAWS = (50, 150, 750)
# Fits in one task, which is the most that a kill can lose for each worker.
BATCH = 25


def run(study: Study) -> Iterator[Record]:
    """Test the whole run."""
    yield from examine(study, "fit")


def examine(study: Study, subject: str, lead: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test ``fit``. With a `lead`, this is the second look that a diagnosis asked for."""
    if study.rig.updates:
        raise Skip("it is for a whole run; `invariance` tests updates, with more power")
    study.require_sound()
    pilot, fits = require_model(study), study.settings.fits or study.settings.scaled(FITS)
    if fits < FEWEST_FITS:
        yield Entry(subject, "inconclusive", f"{fits} fits can show nothing; allow at least {FEWEST_FITS}")
        return
    variables = _first_fits(study, pilot, fits)
    missing = [name for name in pilot.variables if name not in variables]
    for name in missing:
        yield Entry(name, "skipped", "`fit` does not return it")
    arm = _arm(study, pilot, variables, missing, fits)
    alpha = study.settings.alpha * SHARES["calibration"] / 2
    outcome = screen_then_confirm(study, [arm], alpha, f"calibration {lead is not None}", lead=lead)
    yield from _records(outcome, variables, twin=arm.experiment.twin)  # type: ignore[attr-defined]


def _first_fits(study: Study, pilot: Pilot, fits: int) -> tuple[str, ...]:
    """Fit twice, to learn the variables, the time that a fit takes, and whether a seed repeats it."""
    data, began = pilot.sound[0].data, perf_counter()
    first = study.rig.fit(data, DRAWS[0], study.rng("calibration", "first"))
    halfway = perf_counter()
    again = study.rig.fit(data, DRAWS[0], study.rng("calibration", "first"))
    seconds = min(halfway - began, perf_counter() - halfway) * fits
    duration = f"{math.ceil(seconds)} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    study.announce(
        f"budget: {fits:,} fits of {DRAWS[0]} draws, about {duration} on one core; up to "
        f"{CONFIRM_BUDGET} times as many longer ones if something looks wrong (set it with fits= or --fits)"
    )
    study.serial |= not same(first.values, again.values)
    if not (variables := tuple(name for name in pilot.variables if name in first.values)):
        advice = f"name the draws as simulate names its params: {quoted(pilot.variables)}"
        raise at(
            UserCodeError("fit", f"returned {quoted(first.values)}, but none of the variables", advice), None, data
        )
    return variables


def _arm(study: Study, pilot: Pilot, variables: tuple[str, ...], missing: list[str], fits: int) -> Arm:
    rig = study.rig
    # A right sampler may stay in one of several modes that differ only by labels or signs.
    if rig.model.log_joint is None:
        unordered, unsigned = {name for name in variables if _exchangeable(pilot, name)}, set()
    else:
        symmetries = find_symmetries(rig, pilot.sound[:8])
        unordered, unsigned = (
            {name for symmetry in symmetries if symmetry.kind == kind for name in symmetry.variables}
            for kind in ("labels", "sign")
        )
    # With a variable pinned, the log joint is no longer free of labels.
    whole_state = not (missing and (unordered or unsigned))
    chosen = choose_statistics(
        rig, pilot, variables, collapsed=missing, unordered=unordered, unsigned=unsigned, whole_state=whole_state
    )
    if not chosen.columns:
        raise Skip("every variable that `fit` returns depends on the labelling; return all the variables")
    twin = bool(missing) or not chosen.log_joint
    short, longer, longest = (
        Arm(f"{draws:,} draws", Fitted(draws, variables, chosen, twin), max(FEWEST_FITS, fits // (1 + twin)),
            min(BATCH, max(1, fits // 50), pilot.batch), keep=True)
        for draws in DRAWS
    )  # fmt: skip
    return replace(short, longer=(longer, longest))


def _exchangeable(pilot: Pilot, name: str) -> bool:
    """Without a log joint, guess from the prior: coordinates that look alike there may be labelled in any order."""
    variable = pilot.variables[name]
    centre, scale = variable.location
    return variable.size > 1 and bool(np.ptp(centre) < scale.max() and scale.max() < 2 * scale.min())


def _records(outcome: Outcome, variables: tuple[str, ...], *, twin: bool) -> Iterator[Record]:
    screen = outcome.screens[0]
    if outcome.result in ("clear", "fades"):
        # A shift of d sd moves the centred rank by d / sqrt(pi).
        spread = math.sqrt(np.nanmax(np.nanmean(screen.column("bounded") ** 2, axis=0)))
        shift = describe.POWER_Z * spread * math.sqrt(math.pi / len(screen))
        cost = "; without the log joint each takes two fits, and errors in dependence are harder to see" if twin else ""
        yield Entry(
            "fit", "passed", f"a shift of {shift:.2g} posterior sd would have shown in {len(screen):,} data sets{cost}"
        )
        yield Comparison(check="calibration", subject="fit", variables=variables, agrees=True)
    if outcome.result == "clear":
        yield _rank_plot(screen, int(np.argmax(np.abs(z_scores(screen.column("bounded"))))))
        return
    assert outcome.fresh is not None
    evidence = describe.evidence(outcome)
    plots = (_rank_plot(outcome.fresh, int(np.argmax(np.abs(z_scores(outcome.fresh.column("bounded")))))),)
    if outcome.result == "fades":
        yield Finding(
            severity="warning", kind="search", check="calibration", culprit="fit", variables=variables,
            message="short runs of `fit` are biased, but the bias fades with more draws",
            evidence=evidence, help="give it a longer warm-up or a better start", plots=plots,
        )  # fmt: skip
    elif outcome.result == "suspect":
        yield Entry("fit", "inconclusive", f"{evidence[0]}, which takes more fits to confirm")
    else:
        yield Entry("fit", "failed", evidence[0])
        yield Comparison(
            check="calibration", subject="fit", variables=variables, agrees=False,
            evidence=(*evidence, f"the error is still there after {DRAWS[-1]:,} draws"),
            plots=(*plots, describe.drift_plot(outcome)), lead=describe.lead(outcome),
        )  # fmt: skip


def _rank_plot(sample: Sample, column: int) -> Plot:
    ranks = sample.column("rank")[:, column]
    ranks = ranks[np.isfinite(ranks)]
    x = tuple(np.linspace(0, 1, COMPARED + 2).tolist())
    gap, band = (
        (0.0, *y.tolist()) for y in (ecdf_gap(ranks, COMPARED + 1), simultaneous_band(len(ranks), COMPARED + 1))
    )
    return Plot(
        title=f"Rank of the truth among the draws: {sample.arm.experiment.statistics[column].title}",
        caption="Of all the statistics, this one's ranks are the furthest from uniform. A hump means that it is too "
        "large in the draws, and a dip that it is too small. A wave may only mean that the draws are correlated.",
        x_label="share of the draws below the truth",
        y_label="ECDF minus uniform",
        series=(
            Series("99% simultaneous band", "band", x, tuple(-y for y in band), band),
            Series("observed", "line", x, gap),
        ),
    )
