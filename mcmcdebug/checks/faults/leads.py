"""A piece of a sampler that seems wrong is a lead. This settles it, as a rule by a test of the whole.

A right sampler need not be reversible, and no piece of it need keep the posterior alone. So an error stands by itself
only where nothing in the rest of the sweep could make up for it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from mcmcdebug.audit import necessity
from mcmcdebug.audit.trial import Trial
from mcmcdebug.checks.faults import draws
from mcmcdebug.checks.faults.drift import REPLICATES, drift_test, momenta
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Comparison, Witness
from mcmcdebug.core.sampler import Moment, ProgramSteps
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo import describe
from mcmcdebug.montecarlo.sequential import Decision, finish
from mcmcdebug.structure.sampler.groups import UpdateGroup, require_structure
from mcmcdebug.structure.sampler.memory.late_sweeps import aging, takes_turns

# An error is slight below this strength, which is that of log odds that are off by 0.2.
SLIGHT = 0.01
# Where a call only seems wrong for being cut into steps, its errors are this strong, or one is this large.
GROSS, GROSS_ERROR = 0.1, 1.0
# A lead is cleared by so many sweeps that its error, were it left as it is, would show with this squared z score.
AMPLE = 100
# No lead is cleared that is fainter than this, which takes 40,000 sweeps.
FAINT = 0.0025

COMPILED = "numba's Python may differ from its compiled code"


@dataclass(frozen=True)
class Lead:
    """What was seen of one group.

    Attributes
    ----------
    variables, hint
        Where the error should show, and in which statistics.
    strength
        The squared z score that one call gives against the error.
    trial
        One that shows it, if the audit found it.
    gap
        Why it may be no error in a whole call of the group.
    bridged
        Whether only a gross error could come of that.
    """

    group: UpdateGroup
    variables: tuple[str, ...]
    hint: Mapping[str, float]
    strength: float
    trial: Trial | None = None
    gap: str = ""
    bridged: bool = True


class Ruling(NamedTuple):
    """What came of a lead. It `stands` on its own evidence; one that is ``confirmed`` has the test's, too."""

    result: Literal["stands", "confirmed", "cleared", "open"]
    text: str = ""
    test: Comparison | None = None


def settle(context: Context, lead: Lead) -> Ruling:
    """Say whether the sampler is wrong. Where only some updates were asked about, each of them is the whole."""
    structure, wanted = require_structure(context), context.settings.updates
    is_whole = len(structure.groups) == 1 or (wanted is not None and "sampler" not in wanted)
    beyond = _beyond_a_sweep(context, lead)
    gap = "" if lead.strength < SLIGHT and lead.bridged else lead.gap
    excuse = beyond or ("" if is_whole or lead.group is structure.sweep else _excuse(context, lead))
    if not (gap or excuse) or _model_is_at_odds(context, lead):
        return Ruling("stands")
    # Where the rest of the sweep can only dilute an error, the group's own test is the sharper one.
    whole = structure.sweep if excuse or len(structure.groups) == 1 else lead.group
    test = _by_own_chains if not context.user.simulated else _by_long_runs if beyond else _by_sweeps
    if test is not _by_sweeps:  # so it may take many of the user's own runs
        context.progress.found(f"so far: `{lead.group.name}` seems wrong alone; long runs will test the whole sampler")
    try:
        ruling = test(context, lead, whole)
    except Skip as reason:
        ruling = Ruling("open", f"the whole sampler could not be tested: {reason}")
    is_gross = lead.strength >= GROSS or (lead.trial is not None and lead.trial.error > GROSS_ERROR)
    if ruling.result == "cleared" and (lead.strength < FAINT or (lead.bridged and not excuse and not is_gross)):
        ruling = Ruling("open", f"the error is too slight to settle, though {ruling.text}")
    return ruling._replace(text=f"{excuse or gap}, and {ruling.text}") if ruling.result != "confirmed" else ruling


def _beyond_a_sweep(context: Context, lead: Lead) -> str:
    """Say why even a sweep of a program's steps is not what its user runs, if it is not."""
    sampler = context.user.sampler
    if not isinstance(sampler, ProgramSteps):
        return ""
    if sampler.compiled:
        return COMPILED
    if not lead.trial:
        structure = require_structure(context)
        late = context.once(aging, structure.sweep.members)
        if late.drifting and not (late.recurs or structure.memory.may_excuse):
            return "its first passes are not like the later ones"
    return "its passes take turns, and only some are stored" if sampler.thins and context.once(takes_turns) else ""


def _excuse(context: Context, lead: Lead) -> str:
    """Say how the sweep could be right though the group is not. Only a trial shows all that the group uses."""
    if erasure := necessity.erasure(context, lead.group, lead.trial):
        return erasure
    if spent := quoted(name for name in context.once(momenta) if name in lead.variables):
        return f"the next sweep draws {spent} afresh"
    if lead.trial and lead.strength < SLIGHT:
        return ""
    uses_all = lead.trial is not None and not lead.trial.stepwise
    is_alone = necessity.stands_alone(context, lead.group, uses_all=uses_all)
    return "" if is_alone else "an update need not keep the posterior alone"


def _model_is_at_odds(context: Context, lead: Lead) -> bool:
    """There is then a fault whatever the lead is worth, and the sweep cannot side with both descriptions."""
    return any(
        comparison.check == "density" and comparison.agrees is False and comparison.certain
        for comparison in context.records(Comparison)
        if not set(comparison.variables).isdisjoint(lead.variables)
    )


def _by_sweeps(context: Context, lead: Lead, whole: UpdateGroup) -> Ruling:
    context.require_unbroken()
    context.progress.working_on(f"the whole sweep, for a lead in {lead.group.name}")
    budget = max(context.settings.scaled(REPLICATES), math.ceil(AMPLE / max(lead.strength, FAINT)))
    aimed, name = replace(whole, variables=lead.variables), f"lead {lead.group.name} {lead.trial is None}"
    moments = (
        [Moment(0, lead.trial.probe.case, lead.trial.probe.memory)] if lead.trial and lead.trial.probe.memory else []
    )
    decision = finish(drift_test(context, aimed, budget, name, lead.hint, moments=moments))
    if decision.result == "confirmed":
        return Ruling("confirmed", test=drifting(decision, lead.group.name, lead.variables))
    if decision.result == "suspect":
        return Ruling("open", describe.unproved(whole.name, decision).text)
    return Ruling("cleared", f"the whole showed no drift in {sum(map(len, decision.screens)):,} simulations")


def _by_long_runs(context: Context, lead: Lead, whole: UpdateGroup) -> Ruling:
    runs = context.once(draws.long_runs)
    if len(runs.witnesses) == draws.WITNESSES:
        return Ruling("confirmed", test=draws.disagreeing(runs.witnesses[0], lead.group.name))
    if runs.confirmed or not runs.tested:
        return Ruling("open", "long runs did not settle it")
    return Ruling("cleared", "long runs agree with log_joint")


def _by_own_chains(context: Context, lead: Lead, whole: UpdateGroup) -> Ruling:
    found, worst = draws.own_chains(context, has_lead=True)
    if worst and worst.overwhelming:
        return Ruling("confirmed", test=draws.disagreeing(worst, lead.group.name))
    if worst or not set(lead.variables) <= set(found.tested):
        return Ruling("open", "the sampler's own chains did not settle it; a `simulate` would")
    return Ruling("cleared", "the sampler's own chains agree with log_joint")


def drifting(decision: Decision, subject: str, variables: tuple[str, ...]) -> Comparison:
    """Record a drift that was confirmed."""
    return Comparison(
        check="invariance",
        subject=subject,
        variables=variables,
        agrees=False,
        witness=Witness("test"),
        evidence=describe.evidence(decision),
        plots=(describe.drift_plot(decision),),
        hint=describe.hint(decision),
    )
