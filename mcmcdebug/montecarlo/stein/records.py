"""Say what a survey of flows shows, and what it cannot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import stdtrit

from mcmcdebug.core.codes import Code
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.results import Entry, Finding, Record, Witness, note, warning
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo.power import Reach, claim
from mcmcdebug.montecarlo.stein.evidence import Drift
from mcmcdebug.montecarlo.stein.moves import Aspect
from mcmcdebug.montecarlo.stein.scoring import ScoredDraws
from mcmcdebug.montecarlo.stein.search import OutsideSupport, Subject, Survey, survey

CHECK_NAME = "draws"
# Calls of log_joint for the screen, at standard effort. Each lead may take as many again.
CALLS = 60_000
# The nominal chance, over all of a survey's t scores, of a false fault and of a needless warning. The first does not
# rise with alpha, as the p values are only right in the limit.
OVERWHELMING, SUSPICIOUS = 1e-5, 1e-3
# However few the t scores, a fault takes five standard errors.
_FIVE_SIGMA = 5.7e-7
# A tilt below this is a shift of 0.03 sd, or 1.5% in spread: what a harmless approximation may cause in a long run.
_HARMLESS = 0.03
# A shift also puts draws far from their mode. It is told as a shift if its t score is this share of the largest,
# or so large that the scores have stopped growing with the error.
_MAINLY, _GROSS_T = 0.7, 30.0
# An error that is this many standard errors past the threshold is seen nine times in ten.
_POWER_Z = 1.3

BLIND_SPOTS = (
    "it cannot see the weights of separate modes, a region that the draws never visit, or a mistake that is in "
    "log_joint too"
)
APPROXIMATE = "this rests on the chains' own draws, with errors from batch means, and is outside the exact guarantee"
_OUTSIDE = "look for a bound that the sampler ignores, data other than those fitted, or draws saved with few digits"


@dataclass(frozen=True)
class Disagreement:
    """The subject that is furthest off, and the `others`, which are variables that disagree less."""

    subject: Subject
    drift: Drift
    overwhelming: bool
    others: tuple[str, ...]

    @property
    def how(self) -> str:
        """``too wide``, ``too narrow``, ``shifted up`` or ``shifted down``."""
        wants_more = self.drift.t > 0
        if self.drift.aspect is Aspect.POSITION:
            return "shifted down" if wants_more else "shifted up"
        wants_wider = wants_more == (self.drift.aspect is Aspect.SPREAD)
        return "too narrow" if wants_wider else "too wide"

    @property
    def evidence(self) -> tuple[str, ...]:
        """The facts, a sentence each."""
        given = ", given the other variables" if self.drift.aspect is Aspect.LEVEL else ""
        score = f"by {abs(self.subject.clearest.t):.1f} standard errors, in {self.subject.draws:,} draws"
        facts = [f"the draws of `{self.subject.name}` are {self.how}{given} ({score})"]
        if self.others:
            facts.append(f"the draws of {quoted(self.others)} disagree less, as one error can also cause")
        return tuple(facts)


def compare_draws(context: Context, draws: Draws, data: Any) -> Iterator[Record]:
    """Test draws against ``log_joint``: an entry for each variable, and a finding for the one that disagrees most.

    Raises
    ------
    Skip
        If the chains have not mixed.
    UsageError
        If ``log_joint`` cannot be evaluated at the draws, as when they lack one of its variables.
    """
    scored = ScoredDraws(context.user, draws, data)
    try:
        found = survey(scored, context.rng(CHECK_NAME), context.settings.scaled(CALLS))
    except OutsideSupport as reason:
        yield warning(kind="math", code="outside_support", culprit="sampler", message=str(reason), help=_OUTSIDE)
        raise
    worst = disagreement(found, context.settings.alpha)
    yield from entries(found, context.settings.alpha)
    if worst is not None:
        yield finding(worst, "sampler")
    elif found.subjects:
        yield note(
            kind="math",
            code="blind_spots",
            culprit="sampler",
            message="the test of the draws against `log_joint` has blind spots",
            help=BLIND_SPOTS,
        )


def disagreement(found: Survey, alpha: float) -> Disagreement | None:
    """Return the largest disagreement that chance does not explain, if there is one."""
    certain = _beyond(found.subjects, _fault_level(found, alpha))
    suspects = certain or _beyond(found.subjects, SUSPICIOUS / max(found.tests, 1))
    if not suspects:
        return None
    # One wrong variable makes its neighbours' conditionals wrong too, but by less.
    variable = max(suspects, key=lambda subject: max(drift.strength for drift in subject.drifts)).variable
    subject = max((s for s in suspects if s.variable == variable), key=lambda subject: abs(subject.clearest.t))
    others = dict.fromkeys(suspect.variable for suspect in suspects if suspect.variable != variable)
    return Disagreement(subject, _plainest(subject), bool(certain), tuple(others))


def entries(found: Survey, alpha: float) -> Iterator[Entry]:
    """Say how each variable fared."""
    for variable in found.variables:
        own = [subject for subject in found.subjects if subject.variable == variable]
        if not own:
            yield Entry(variable, "skipped", found.untested[variable])
        elif worst := disagreement(replace(found, subjects=own), alpha):
            yield Entry(variable, "failed" if worst.overwhelming else "warned", worst.evidence[0])
        else:
            text = _power(own, _fault_level(found, alpha))
            if variable in found.untested:
                text += f"; not every coordinate was tested: {found.untested[variable]}"
            yield Entry(variable, "passed", text)


def _fault_level(found: Survey, alpha: float) -> float:
    return min(min(alpha, OVERWHELMING) / max(found.tests, 1), _FIVE_SIGMA)


def _beyond(subjects: Sequence[Subject], level: float) -> list[Subject]:
    return [s for s in subjects if any(drift.p < level and drift.tilt > _HARMLESS for drift in s.drifts)]


def _plainest(subject: Subject) -> Drift:
    """Of the drifts that are nearly as clear as the clearest, return the first: a shift, or else a spread."""
    clear = min(_MAINLY * abs(subject.clearest.t), _GROSS_T)
    return next(drift for drift in subject.drifts if abs(drift.t) >= clear)


def _power(subjects: Sequence[Subject], level: float) -> str:
    """Give the errors that would have shown in the coordinate where they are hardest to see."""
    reaches = {f"`{subject.name}`": _reach(subject, level) for subject in subjects if len(subject.moves) == 1}
    return claim(reaches, f"{min(subject.draws for subject in subjects):,} draws")


def _reach(subject: Subject, level: float) -> Reach:
    tilts = {}
    for drift in subject.drifts:
        threshold = -float(stdtrit(drift.batches - 1, level / 2))
        tilts[drift.aspect] = max((threshold + _POWER_Z) * drift.tilt_error, _HARMLESS)
    shift, spread = (tilts.get(aspect, math.inf) for aspect in (Aspect.POSITION, Aspect.SPREAD))
    if subject.moves[0].walk.categories is not None:
        return Reach(shift, None)
    # A tilt takes that much from the precision of a standard normal.
    return Reach(shift, -math.log1p(-spread) / 2 if spread < 1 else math.inf)


def finding(worst: Disagreement, culprit: str) -> Finding:
    """Report a disagreement: as a fault if it is overwhelming, and otherwise as a warning."""
    name, variable = worst.subject.name, worst.subject.variable
    advice = (
        f"compare how `{variable}` is drawn with the terms of `log_joint` that involve it; either may be wrong. If it "
        "obeys a constraint, have `log_joint` return -inf off it"
    )
    if worst.overwhelming:
        message = f"the draws of `{name}` disagree with `log_joint`: they are {worst.how}"
    else:
        message = f"the draws of `{name}` may disagree with `log_joint`: they look {worst.how}"
        advice = f"longer chains would settle it. Meanwhile, {advice}"
    return Finding(
        severity="fault" if worst.overwhelming else "warning",
        kind="math",
        code=Code.WRONG_LAW.value,
        culprit=culprit,
        variables=(variable,),
        message=message,
        evidence=(*worst.evidence, APPROXIMATE),
        witness=Witness("test") if worst.overwhelming else None,
        help=advice,
    )
