"""Fill in the part of the model that the user did not write, and say in the report what is lost for want of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mcmcdebug.checks.check import Check
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.model import ForeignDensity, Given, KnownModel, Model, ReadOffModel, Visited
from mcmcdebug.core.results import Comparison, Finding, note, warning
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.core.values import Floats, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.execution.truncated_priors import TruncatedPriors
from mcmcdebug.structure.model.density.derived import derived_nodes
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.density.stand_in import read_off
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.first_calls import find_leaks
from mcmcdebug.structure.sampler.own_chain import OwnChain, own_chain

_NEVER_LEFT = "never_left_init"
# The checks that have something to do with no sampler.
_OF_THE_MODEL = ("contract", "density", "prior_predictive", "identifiability")

# The checks that need exact draws, and what each would then do.
_WITH_SIMULATE = {
    "invariance": "test every update by sampling, also those that cannot be audited",
    "movement": "tell whether the sampler can reach every state",
    "calibration": "test the whole run on many data sets, at an exact error rate",
    "prior_predictive": "look at the data sets that the prior expects",
    "recovery": "tell whether chains find the values that made the data",
    "identifiability": "look for parameters that no data can tell apart",
    "trace": "compare the chains' log joint with the truth's",
}
# The checks of updates that need a density.
_WITH_DENSITY = {
    "audit": "compare each update's law with it exactly, and mark the line at fault",
    "greedy": "test that greedy steps never lower it",
}


def completed(context: Context) -> Model | None:
    """Return the context's model, with a stand-in for what it lacks; or None if there is no state to start from.

    What the report is to say of that goes into the log of the first check.
    """
    model = context.user.model
    if isinstance(model, KnownModel):
        return model
    if model.simulate is None:
        return _with_own_chain(context)
    with suppress(UserCodeError):  # the checks report that
        context.once(usual_sample)
        if context.user.simulated and context.user.updates:
            model = _for_updates(context)
        elif isinstance(context.user.sampler, WholeRun):
            find_leaks(context)
    if context.user.sampler is None:
        message = "there is no sampler, so only the model was checked"
        advice = "add the sampler to test it too; one derived on its own also tells which description is wrong"
        _note(context, "no_sampler", message, advice)
    if context.user.truncation:
        _note_vague_priors(context, context.user.truncation)
    return model


def _for_updates(context: Context) -> Model:
    user = context.user
    if not isinstance(user.model.log_joint, ForeignDensity):
        with suppress(Declined):
            user.forms.derived = context.once(derived_nodes)
    return _with_density_of_simulate(context) if user.model.log_joint is None else user.model


def _note_vague_priors(context: Context, truncation: TruncatedPriors) -> None:
    """Say which simulations were used."""

    def spelt(ranges: Mapping[str, Floats]) -> str:
        ends = ((name, some[:, np.isfinite(some).all(axis=0)]) for name, some in ranges.items())
        return ", ".join(f"`{name}` from {low.min():.2g} to {high.max():.2g}" for name, (low, high) in ends)

    kept = [f"data of at most {truncation.largest:.2g} in size", spelt(truncation.ranges)]
    evidence = (
        f"the exact comparisons were made with {spelt(truncation.moderate_ranges) or 'moderate values'}",
        f"the sampling tests used the simulations with {', and '.join(filter(None, kept))}",
        "what the sampler does at more extreme states is untested",
    )
    message = "the priors are so vague that most simulations are unlike any real data, so only some were used"
    advice = "to test at the scale of your own data, use priors of that scale in the model and the sampler"
    _note(context, "vague_prior", message, advice, *evidence, variables=tuple(truncation.moderate_ranges))


def _with_own_chain(context: Context) -> Model | None:
    check, log = next(iter(context.logs.items()))
    try:
        chain = own_chain(context)
    except UserCodeError as error:
        log.records.append(failure(error, check))
        return None
    message = "there is no `simulate`, so the sampler was compared with `log_joint` on your data alone"
    unseen = "a mistake that the two share, or one in states that the chain does not reach, cannot be seen"
    advice = "a `simulate` would test `log_joint` itself, and every update on many data sets; it needs proper priors"
    _note(context, "no_simulate", message, advice, unseen)
    if chain.error:
        log.records.append(failure(chain.error, check))
    elif chain.unmoved:
        log.records.append(_never_moved(chain, check))
    return replace(context.user.model, simulate=Visited.of(chain.cases))


def _never_moved(chain: OwnChain, check: str) -> Finding:
    """Without the prior, we cannot tell a stuck variable from a constant. So this is no fault."""
    still = quoted(name for names in chain.unmoved.values() for name in names)
    return warning(
        kind="search",
        check=check,
        code=_NEVER_LEFT,
        culprit="sampler",
        variables=tuple(chain.unmoved),
        message=f"{still} never left the start, so nothing was tested there",
        help="what is meant to be sampled lacks an update, or one that accepts; take a constant out of the params, "
        "or list it in `md.Sampler(fixed=)`",
    )


def _with_density_of_simulate(context: Context) -> Model:
    try:
        model = read_off(context)
    except Declined as reason:
        message = "there is no `log_joint`, and none can be read off `simulate`, so only sampling tested the updates"
        advice = "a `log_joint` would bring the audit, which sees small errors and marks their line"
        _note(context, "no_log_joint", message, advice, str(reason))
        return context.user.model
    message = "there is no `log_joint`, so the density was read off `simulate`"
    message += f", but for {quoted(model.unread)}" if model.unread else ""
    advice = "if an update and `simulate` disagree, a `log_joint` would tell which of the two is wrong"
    _note(context, "no_log_joint", message, advice, *dict.fromkeys(model.unread.values()))
    return model


def why_skipped(check: Check, context: Context) -> str:
    """Say which missing part keeps a check from running, and what it would bring. Empty if none does."""
    user, name = context.user, check.name
    if user.sampler is None and name not in _OF_THE_MODEL:
        return "there is no sampler to test"
    if not user.simulated and name in _WITH_SIMULATE:
        if not check.suits(context):
            return "it is for another kind of sampler, and needs a `simulate`"
        return f"it needs exact draws: with a `simulate` it would {_WITH_SIMULATE[name]}"
    if name == "draws" and _lacks_real_data(context):
        return "with no exact draws, it needs your real data, as data="
    is_partial = isinstance(user.model, ReadOffModel) and user.model.is_partial
    if (user.model.log_joint is None or (is_partial and name == "greedy")) and user.updates and name in _WITH_DENSITY:
        return f"it needs a density: with a `log_joint` it would {_WITH_DENSITY[name]}"
    return ""


def why_no_pass(context: Context) -> str:
    """Name what was left wholly untested for want of a part. Empty if nothing was."""
    user = context.user
    compared = [comparison for comparison in context.records(Comparison) if comparison.agrees is not None]
    if user.sampler is None and "density" in context.logs:
        return _variables_left(context, compared)
    if not user.simulated and not context.logs.keys().isdisjoint({"audit", "invariance", "calibration"}):
        return _updates_left(context, compared) or _still(context, compared)
    return ""


def _variables_left(context: Context, compared: list[Comparison]) -> str:
    if context.user.model.log_joint is None:
        return "there is neither a `log_joint` nor a sampler to compare `simulate` with"
    prior = context.known(usual_sample)
    varying = [name for name, variable in prior.variables.items() if not variable.constant] if prior else []
    tested = {name for comparison in compared for name in comparison.variables}
    left = [name for name in varying if name not in tested]
    return f"`log_joint` and `simulate` could not be compared on {quoted(left)}" if left else ""


def _updates_left(context: Context, compared: list[Comparison]) -> str:
    updates, tested = context.user.updates, {comparison.subject for comparison in compared}
    chosen = [update.name for update in updates if context.chosen(update)] if updates else ["fit"]
    if "sampler" not in tested and (left := [name for name in chosen if name not in tested]):
        return f"{quoted(left)} could not be tested without a `simulate`"
    return ""


def _still(context: Context, compared: list[Comparison]) -> str:
    still = {name for finding in context.records(Finding) if finding.code == _NEVER_LEFT for name in finding.variables}
    left = sorted(still.difference(*(comparison.variables for comparison in compared)))
    return f"{quoted(left)} never moved, and so went untested" if left and context.settings.updates is None else ""


def _note(context: Context, code: str, message: str, advice: str, *evidence: str, **details: Any) -> None:
    """Tell the user what the run had to do without."""
    check, log = next(iter(context.logs.items()))
    finding = note(kind="model", code=code, culprit="model", message=message, evidence=evidence, help=advice)
    log.records.append(replace(finding, check=check, **details))


def _lacks_real_data(context: Context) -> bool:
    """Where the prior depends on the data, the states to test at come with data sets that are not the user's."""
    states = context.user.model.simulate
    return isinstance(states, Given) and states.data is not None and context.settings.data is None
