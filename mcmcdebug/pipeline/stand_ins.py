"""Fill in the part of the model that the user did not write, so that the checks need not know."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.model import ForeignDensity, KnownModel, Model, Visited
from mcmcdebug.core.results import Finding
from mcmcdebug.core.values import Floats, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.execution.truncated_priors import TruncatedPriors
from mcmcdebug.pipeline.parts import note
from mcmcdebug.structure.model.density.derived import derived_nodes
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.density.stand_in import read_off
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.own_chain import OwnChain, own_chain


@dataclass(frozen=True)
class Completed:
    """The model to check, and what the report is to say of it. It is None if there is no state to start from."""

    model: Model | None
    findings: tuple[Finding, ...] = ()


def completed(context: Context) -> Completed:
    """Return the context's model, with a stand-in for what it lacks."""
    model = context.user.model
    if isinstance(model, KnownModel):
        return Completed(model)
    if model.simulate is None:
        return _with_own_chain(context)
    ready = Completed(model)
    with suppress(UserCodeError):  # the checks report that
        if context.user.simulated and context.user.updates:
            ready = _for_updates(context)
        context.once(usual_sample)
    findings = list(ready.findings)
    if context.user.sampler is None:
        message = "there is no sampler, so only the model was checked"
        advice = "add the sampler to test it too; one derived on its own also tells which description is wrong"
        findings.append(note(context, "no_sampler", message, advice))
    if context.user.truncation:
        findings.append(_vague_priors(context, context.user.truncation))
    return replace(ready, findings=tuple(findings))


def _for_updates(context: Context) -> Completed:
    user = context.user
    context.once(usual_sample)
    if not isinstance(user.model.log_joint, ForeignDensity):
        with suppress(Declined):
            user.forms.derived = context.once(derived_nodes)
    return _with_density_of_simulate(context) if user.model.log_joint is None else Completed(user.model)


def _vague_priors(context: Context, truncation: TruncatedPriors) -> Finding:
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
    return replace(
        note(context, "vague_prior", message, advice, *evidence), variables=tuple(truncation.moderate_ranges)
    )


def _with_own_chain(context: Context) -> Completed:
    check = next(iter(context.logs))
    try:
        chain = own_chain(context)
    except UserCodeError as error:
        return Completed(None, (failure(error, check),))
    message = "there is no `simulate`, so the sampler was compared with `log_joint` on your data alone"
    unseen = "a mistake that the two share, or one in states that the chain does not reach, cannot be seen"
    advice = "a `simulate` would test `log_joint` itself, and every update on many data sets; it needs proper priors"
    findings = [note(context, "no_simulate", message, advice, unseen)]
    if chain.error:
        findings.append(failure(chain.error, check))
    elif chain.unmoved:
        findings.append(_never_moved(chain, check))
    return Completed(replace(context.user.model, simulate=Visited.of(chain.cases)), tuple(findings))


def _never_moved(chain: OwnChain, check: str) -> Finding:
    """Without the prior, we cannot tell a stuck variable from a constant. So this is no fault."""
    still = quoted(name for names in chain.unmoved.values() for name in names)
    return Finding(
        severity="warning",
        kind="search",
        check=check,
        code="never_left_init",
        culprit="sampler",
        variables=tuple(chain.unmoved),
        message=f"{still} never left the start, so nothing was tested there",
        help="what is meant to be sampled lacks an update, or one that accepts; list anything else in `fixed`",
    )


def _with_density_of_simulate(context: Context) -> Completed:
    try:
        model = read_off(context)
    except Declined as reason:
        message = "there is no `log_joint`, and none can be read off `simulate`, so only sampling tested the updates"
        advice = "a `log_joint` would bring the audit, which sees small errors and marks their line"
        return Completed(context.user.model, (note(context, "no_log_joint", message, advice, str(reason)),))
    message = "there is no `log_joint`, so the density was read off `simulate`"
    message += f", but for {quoted(model.unread)}" if model.unread else ""
    advice = "if an update and `simulate` disagree, a `log_joint` would tell which of the two is wrong"
    return Completed(model, (note(context, "no_log_joint", message, advice, *dict.fromkeys(model.unread.values())),))
