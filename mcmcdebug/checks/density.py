"""Does ``log_joint`` describe what ``simulate`` draws, variable by variable?"""

import math
from collections.abc import Iterator, Mapping

from mcmcdebug.checks import SHARES
from mcmcdebug.errors import Skip
from mcmcdebug.experiments import describe
from mcmcdebug.experiments.engine import Arm, Outcome, screen_then_confirm
from mcmcdebug.experiments.freedom import equality, independent
from mcmcdebug.experiments.own_move import OwnMove
from mcmcdebug.pilot import Pilot, require_model, small_pilots
from mcmcdebug.results import Comparison, Entry, Record
from mcmcdebug.study import Study
from mcmcdebug.survey import require_survey

REPLICATES = 3000
# The share of that at each small data size, and the multiple of it for a second look.
SMALL, SECOND_LOOK = 0.5, 3
# With more variables than this, they share the budget of this many.
MOST_VARIABLES = 3


def run(study: Study) -> Iterator[Record]:
    """Test each variable that our own move can be trusted on."""
    if study.rig.model.log_joint is None:
        raise Skip("the model has no log_joint")
    for name in require_model(study).variables:
        yield from examine(study, name)


def examine(study: Study, subject: str, lead: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test one variable. With a `lead`, this is the second look that a diagnosis asked for."""
    pilot = require_model(study)
    study.announce(f"density of {subject}")
    try:
        firm = _freedom(study, pilot, subject)
        arms = _arms(study, pilot, subject, 1 if lead is None else SECOND_LOOK)
    except Skip as reason:
        yield Entry(subject, "skipped", str(reason))
        return
    # Each variable has a share for a first look and one for a second.
    alpha = study.settings.alpha * SHARES["density"] / len(pilot.variables) / 2
    outcome = screen_then_confirm(study, arms, alpha, f"density {subject} {lead is not None}", lead=lead)
    if outcome.result == "clear":
        yield Entry(subject, "passed", describe.power(outcome.screens))
        yield Comparison(check="density", subject=subject, variables=(subject,), agrees=True)
        return
    evidence = _evidence(outcome, subject)
    firm &= outcome.result == "confirmed"
    yield Entry(subject, "failed" if firm else "warned", evidence)
    yield Comparison(
        check="density",
        subject=subject,
        variables=(subject,),
        agrees=False if outcome.result == "confirmed" else None,
        evidence=(evidence,),
        plots=(describe.drift_plot(outcome),),
        lead=describe.lead(outcome),
        firm=firm,
    )


def _freedom(study: Study, pilot: Pilot, name: str) -> bool:
    """Step aside unless the variable can be moved alone. Return whether that is certain."""
    variable = pilot.variables[name]
    if reason := equality(pilot, variable):
        raise Skip(f"{reason}, which our own move would break")
    standing = "unknown" if variable.discrete else study.once(independent)[name]
    if standing == "free":
        return True
    if study.rig.updates:
        found = require_survey(study)
        if any(name in habit.singly for habit in found.habits.values()):
            return True
        if any(unit.variables == (name,) for unit in found.units):
            return False
    if standing != "apart" and len(pilot.variables) > 1:
        raise Skip("it may be a function of other variables, which our own move would break")
    return variable.shape == () and len(pilot.variables) == 1


def _arms(study: Study, usual: Pilot, name: str, weight: float) -> list[Arm]:
    arms = []
    weight *= min(1.0, math.sqrt(MOST_VARIABLES / len(usual.variables)))
    for pilot in (usual, *study.once(small_pilots)):
        if equality(pilot, pilot.variables[name]):
            continue
        rng = study.rng("density", name, str(pilot.size))
        move = OwnMove.tuned(study.rig, rng, pilot, pilot.variables[name])
        if pilot is usual and not move.scored(study.rig, rng, pilot):
            raise Skip("log_joint does not depend on it, or is -inf whenever it moves alone")
        budget = pilot.affordable(study.settings.scaled(REPLICATES * weight * (1 if pilot is usual else SMALL)))
        label = "" if pilot is usual else f" at data_size={pilot.size}"
        arms.append(Arm(label, move, budget, max(2, pilot.batch // 2)))
    return arms


def _evidence(outcome: Outcome, name: str) -> str:
    assert outcome.fresh is not None
    statistic, z, _ = describe.drifts(outcome)[0]
    more = z > 0
    if statistic.aspect == "log joint":
        wants = f"`{name}` {'closer to' if more else 'further from'} its conditional mode"
    elif statistic.aspect == "spread":
        wants = f"{statistic.subject} {'more' if more else 'less'} spread out"
    else:
        wants = f"{statistic.subject} {'larger' if more else 'smaller'}"
    where = outcome.fresh.arm.label
    return f"`log_joint` wants {wants} than `simulate` draws it{where} ({describe.certainty(outcome)})"
