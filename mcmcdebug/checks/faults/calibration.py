"""For a whole run: is the truth's rank among the draws centred, also for quantities that depend on the data?"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from time import perf_counter

import numpy as np

from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.core.errors import Skip, UserCodeError
from mcmcdebug.core.results import (
    Comparison,
    Entry,
    Finding,
    Plot,
    Record,
    Series,
    Witness,
    disagreement,
    note,
    warning,
)
from mcmcdebug.core.values import quoted, same, show
from mcmcdebug.execution.context import Context, Inference
from mcmcdebug.execution.forecast import duration
from mcmcdebug.execution.parallel import resume
from mcmcdebug.montecarlo import describe, power
from mcmcdebug.montecarlo.experiments import far_off, fit_premises
from mcmcdebug.montecarlo.experiments.sbc import COMPARED, RankExperiment, ecdf_gap, simultaneous_band
from mcmcdebug.montecarlo.replicates import CONFIRM_BUDGET, Arm, Sample
from mcmcdebug.montecarlo.sequential import Decision, finish, search_with
from mcmcdebug.montecarlo.statistics import choose_statistics
from mcmcdebug.structure.model.prior_sample import PriorSample, require_model
from mcmcdebug.structure.model.symmetry import find_symmetries

# This check's fixed share of alpha. `density` has the rest; `invariance` never runs with it.
ALPHA_SHARE = 0.7
# The part of that for runs that are far off on a few data sets. Their evidence grows fast, so little is needed.
FAR_SHARE = 0.02
FITS = 3000
# With fewer, not even a sampler that ignores the data would reach the screen's threshold reliably.
FEWEST_FITS = 24
# Draws in each fit: to screen, to confirm, and to see whether an error lasts.
DRAWS = (50, 150, 750)
# A fit ignores the data if it gives the very same draws on this many other data sets.
OTHER_DATA_SETS = 4
# Fits in one task, which is the most that a kill can lose for each worker. A small budget suggests slow fits, and is
# cut into at least FEWEST_BATCHES.
BATCH, FEWEST_BATCHES = 25, 50


def examine(context: Context, subject: str, hint: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test ``fit``. With a `hint`, this is the second look that a diagnosis asked for."""
    if context.user.updates:
        raise Skip("not needed: `invariance` tests the updates from the truth, with more power")
    context.require_unbroken()
    prior, fits = require_model(context), _budget(context)
    if fits < FEWEST_FITS:
        yield Entry(subject, "inconclusive", f"{fits} fits can show nothing; allow at least {FEWEST_FITS}")
        return
    variables = context.once(first_fits).variables
    for name in prior.variables:
        if name not in variables:
            yield Entry(name, "skipped", "`fit` does not return it")
    experiment = _experiment(context, prior, variables)
    arm = _arm(experiment, prior, fits)
    alpha = context.settings.alpha * ALPHA_SHARE / 2
    decision, far = _decide(context, Sample(arm, hint or {}), experiment, alpha, f"calibration {hint is not None}")
    if decision:
        witness = None
        if decision.result == "confirmed":
            witness = fit_premises.witness(context, experiment, partial(_arm, prior=prior, fits=fits), alpha)
        yield from _records(decision, experiment, witness)
    if far:
        yield from _far_records(far, variables)
    yield from _resume_note(context)


def _decide(
    context: Context, screen: Sample, experiment: RankExperiment, alpha: float, name: str
) -> tuple[Decision | None, far_off.FarOff | None]:
    """Test the ranks, and the runs that are far off. Either is None where it adds nothing to the other."""
    longest, far_alpha = replace(experiment, draws=DRAWS[-1]), alpha * FAR_SHARE
    in_screen = cache(partial(far_off.find, context, screen, longest, far_alpha, name))
    test = search_with(context, [screen], alpha - far_alpha, name)
    decision = finish(test, unless=lambda: far_off.is_plain(screen, far_alpha) and _is("wrong", in_screen()))
    if decision.result != "confirmed":
        far = in_screen()
        return decision if far is None or _is("mixing", far) else None, far
    assert decision.fresh is not None
    if far_off.accounts_for(decision.fresh, decision.column):
        far = far_off.find(context, decision.fresh, longest, far_alpha, name)
        if _is("mixing", far):
            return Decision("clear", decision.screens), far
    return decision, None


def _is(cause: far_off.Cause, far: far_off.FarOff | None) -> bool:
    return far is not None and far.cause == cause


def _budget(context: Context) -> int:
    return context.settings.fits or context.settings.scaled(FITS)


def _resume_note(context: Context) -> Iterator[Finding]:
    """Say why stored fits were not used."""
    store = resume.store_of(context.user, context.settings)
    if store is None or not (store.differed or store.outdated):
        return
    if store.differed:
        message = "the stored fits are from other code, or came out differently when run again, so none was reused"
        advice = (
            "that is as it should be after an edit; if nothing changed, `fit` draws from a source that is not seeded"
        )
    else:
        message = "the resume folder was written by an earlier version, so everything was fitted again"
        advice = f"{quoted(store.outdated)} in it can be deleted"
    yield note(
        code="not_resumed",
        culprit="fit",
        message=message,
        help=advice,
    )


@dataclass(frozen=True)
class _FirstFits(Inference):
    variables: tuple[str, ...]
    reproducible: bool
    ignores_data: bool

    def repeats(self) -> bool:
        return self.reproducible


def first_fits(context: Context) -> _FirstFits:
    """Fit twice, to learn the variables, the time that a fit takes, and whether a seed repeats it.

    With no log joint to show it, also learn whether the data make any difference. Use through `Context.once`.
    """
    prior, fits = require_model(context), _budget(context)
    data, began = prior.finite_cases[0].data, perf_counter()
    first = context.user.fit(data, DRAWS[0], context.rng("calibration", "first"))
    halfway = perf_counter()
    again = context.user.fit(data, DRAWS[0], context.rng("calibration", "first"))
    seconds = min(halfway - began, perf_counter() - halfway) * fits
    context.progress.expect(
        f"budget: {fits:,} fits of {DRAWS[0]} draws, about {duration(seconds)} on one core; up to "
        f"{CONFIRM_BUDGET} times as many longer ones if something looks wrong (set it with fits= or --fits)",
        seconds,
    )
    if not (variables := tuple(name for name in prior.variables if name in first.at(0, 0))):
        advice = f"name the draws as simulate names its params: {quoted(prior.variables)}"
        raise UserCodeError("fit", f"returned {quoted(first.at(0, 0))}, but none of the variables", advice).at(
            None, data
        )
    others = [case.data for case in prior.finite_cases if not same(case.data, data)][:OTHER_DATA_SETS]
    refits = (context.user.fit(other, DRAWS[0], context.rng("calibration", "first")) for other in others)
    is_unseen = context.user.model.log_joint is None and bool(others)
    ignores_data = is_unseen and all(same(vars(first), vars(refit)) for refit in refits)
    return _FirstFits(variables, same(vars(first), vars(again)), ignores_data)


def _experiment(context: Context, prior: PriorSample, variables: tuple[str, ...]) -> RankExperiment:
    missing = [name for name in prior.variables if name not in variables]
    unordered, unsigned = _symmetric(context, prior, variables)
    # With a variable pinned, the log joint is no longer free of labels.
    whole_state = not (missing and (unordered or unsigned))
    chosen = choose_statistics(
        context.user,
        prior,
        variables,
        collapsed=missing,
        unordered=unordered,
        unsigned=unsigned,
        whole_state=whole_state,
        ignores_data=context.once(first_fits).ignores_data,
    )
    if not chosen.columns:
        raise Skip("every variable that `fit` returns depends on the labelling; return all the variables")
    resized = tuple(name for name in variables if prior.variables[name].shape is None)
    return RankExperiment(DRAWS[0], variables, chosen, twin=bool(missing) or not chosen.log_joint, resized=resized)


def _symmetric(context: Context, prior: PriorSample, variables: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """Return the variables whose labels mean nothing, and those whose sign does not.

    A right sampler may stay in one of several modes that differ only by those.
    """
    if context.user.model.log_joint is None:
        return {name for name in variables if _exchangeable(prior, name)}, set()
    found: defaultdict[str, set[str]] = defaultdict(set)
    for symmetry in find_symmetries(context.user, prior.finite_cases[:8]):
        found[symmetry.kind].update(symmetry.variables)
    return found["labels"], found["sign"]


def _arm(experiment: RankExperiment, prior: PriorSample, fits: int) -> Arm:
    data_sets = max(FEWEST_FITS, fits // 2 if experiment.twin else fits)
    batch = min(BATCH, max(1, fits // FEWEST_BATCHES), prior.batch)
    short, longer, longest = (
        Arm(f"{draws:,} draws", replace(experiment, draws=draws), data_sets, batch, keep=True) for draws in DRAWS
    )
    return replace(short, longer=(longer, longest))


def _exchangeable(prior: PriorSample, name: str) -> bool:
    """Without a log joint, guess from the prior: coordinates that look alike there may be labelled in any order."""
    variable = prior.variables[name]
    if variable.labels is not None and any(other.shape is None for other in prior.variables.values()):
        return variable.size > 1  # it may number the parts of that, which come in any order
    # The median of a label jumps from one value to the next.
    centre, scale = (variable.draws.mean(0), variable.draws.std(0)) if variable.discrete else variable.location
    return variable.size > 1 and bool(np.ptp(centre) < scale.max() and scale.max() < 2 * scale.min())


def _records(decision: Decision, experiment: RankExperiment, witness: Witness | None) -> Iterator[Record]:
    screen, variables = decision.screens[0], experiment.variables
    if decision.result in ("clear", "fades"):
        text = power.claim(experiment.reaches(screen), f"{len(screen):,} data sets")
        if experiment.twin:
            text += "; without the log joint each takes two fits, and errors in dependence are harder to see"
        yield Entry("fit", "passed", text)
        yield Comparison(subject="fit", variables=variables, agrees=True)
    if decision.result == "clear":
        yield _rank_plot(screen)
        return
    assert decision.fresh is not None
    evidence, plot = describe.evidence(decision), _rank_plot(decision.fresh)
    if decision.result == "fades":
        yield warning(
            kind="search",
            code="short_runs_biased",
            culprit="fit",
            variables=variables,
            message="short runs of `fit` are biased, but the bias fades with more draws",
            evidence=evidence,
            help="give it a longer warm-up or a better start",
            plots=(plot,),
        )
    elif decision.result == "suspect":
        yield Entry("fit", "inconclusive", f"{evidence[0]}, which takes more fits to confirm")
    else:
        lasts = f"the error is still there after {DRAWS[-1]:,} draws"
        plots = plot, describe.drift_plot(decision)
        yield from disagreement("fit", variables, witness, *evidence, lasts, plots=plots, hint=describe.hint(decision))


def _far_records(far: far_off.FarOff, variables: tuple[str, ...]) -> Iterator[Record]:
    fact = f"the draws are far from the truth on {far.far:,} of {far.total:,} data sets"
    lasts = f"{far.examined} of those were fitted again with {DRAWS[-1]:,} draws, and {far.lasting} stayed so"
    if far.cause == "wrong":
        settled = "those runs have settled, and at no mode: a small step towards the truth gains much"
        advice = "run `fit` on the data shown, and look for a branch, a bound or an overflow that only such data reach"
        state = show(*far.case)
        yield from disagreement("fit", variables, Witness("test"), fact, lasts, settled, state=state, help=advice)
    elif far.cause == "mixing":
        yield warning(
            kind="search",
            code="far_off_runs",
            culprit="fit",
            variables=variables,
            message="on a few data sets `fit` stays in a minor mode, or is slow to leave its start",
            evidence=(fact, lasts),
            state=show(*far.case),
            help="give it a better start, a longer warm-up, or a move that goes between modes",
        )
    else:
        needs = "a `log_joint`, and draws of every variable, would tell an error from a minor mode"
        if far.cause == "still":
            needs = "those runs never move: they may reject every proposal, or return a fallback"
        yield Entry("fit", "inconclusive", f"{fact}; {lasts}; {needs}")


def _rank_plot(sample: Sample) -> Plot:
    column = int(np.argmax(np.abs(sample.totals.z[:-1])))
    ranks = sample.column("rank")[:, column]
    ranks = ranks[np.isfinite(ranks)]
    x = tuple(np.linspace(0, 1, COMPARED + 2).tolist())
    gap, band = (
        (0.0, *y.tolist()) for y in (ecdf_gap(ranks, COMPARED + 1), simultaneous_band(len(ranks), COMPARED + 1))
    )
    return Plot(
        title=f"Rank of the truth among the draws: {sample.arm.experiment.statistics[column].title}",
        caption="For a right sampler the line stays inside the band. Of all the statistics, this one's ranks are the "
        "furthest from uniform. A hump means that it is too large in the draws, and a dip that it is too small. A wave "
        "may only mean that the draws are correlated.",
        x_label="share of the draws below the truth",
        y_label="ECDF minus uniform",
        series=(
            Series("99% simultaneous band", "band", x, tuple(-y for y in band), band),
            Series("observed", "line", x, gap),
        ),
    )


CHECK = Check(
    name="calibration",
    run=partial(examine, subject="fit"),
    sampler="fit",
    weight=10,
    compares=Sides.SAMPLER_AND_SIMULATE,
    breaks_ties=True,
    examine=examine,
    explanation=Explanation(
        "Over many simulated data sets, are the posterior intervals of `fit` calibrated?",
        "Simulation-based calibration, for a sampler that can only be run whole. Fits many simulated data sets and "
        "ranks the truth among the draws, for each variable and for the log joint.",
        "if accepted:\n    x = new\n    kept.append(x)  # a rejection must be recorded too",
        "It cannot say which part of `fit` is wrong, and needs many fits to see a small error; set them with "
        "`--fits`. Without `log_joint`, errors in the dependence between variables are harder to see, and a wrong "
        "`simulate` is blamed on `fit`.",
    ),
)
