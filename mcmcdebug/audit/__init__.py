"""Measure an update's transition law by steering its generator, and compare it with ``log_joint``.

Where the conditions of no rule are established the update is "not audited", and the statistical tests decide.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from mcmcdebug.audit import balance, direct, matrix, sites
from mcmcdebug.audit.paths import TooMany
from mcmcdebug.audit.probe import Missing, Trial, Unauditable
from mcmcdebug.audit.steering import Steering
from mcmcdebug.pilot import Pilot, small_pilots
from mcmcdebug.rig import Case
from mcmcdebug.seeds import preserved
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, Unit, require_survey
from mcmcdebug.values import quoted

TRIALS = 8
# An error counts once this many trials prove it: one could be a numerical accident. A matrix is exact, and verified.
PROOFS = 3
# A pass needs at least this many trials; with no more than this many failures to measure, we give up.
FEWEST, MOST_MISSING = 3, 5
# Trials stop early once they have taken this many calls.
MOST_CALLS = 4000
# A pass is local. Some sampling is still needed after it, and more where a proposal may misbehave only in places.
AFTER_EXACT, AFTER_BALANCE = 0.05, 0.15


@dataclass
class Audit:
    """The trials of one unit. `reason` says why there are too few, or why their errors prove nothing."""

    unit: Unit
    trials: list[Trial] = field(default_factory=list)
    reason: str = ""

    @property
    def proofs(self) -> list[Trial]:
        """The trials that prove a disagreement."""
        return [trial for trial in self.trials if trial.failed and not trial.doubt]

    @property
    def agrees(self) -> bool | None:
        """None if the unit could not be audited."""
        exact = any(trial.rule == matrix.RULE for trial in self.trials)
        doubtful = sum(trial.failed for trial in self.trials) - len(self.proofs)
        if any(t.rule == matrix.RULE for t in self.proofs) or len(self.proofs) >= max(PROOFS, 2 * doubtful):
            return False
        enough = len(self.trials) >= (1 if exact else FEWEST)
        return True if enough and not any(trial.failed for trial in self.trials) else None

    @property
    def unseen(self) -> float:
        """The share of the usual sampling that is still called for."""
        if self.agrees is False:  # a second look, at the discrepancy itself, is to follow
            return AFTER_BALANCE
        exact = [trial for trial in self.trials if trial.rule != sites.RULE]
        if not exact or any(trial.partial for trial in exact):
            return 1.0
        return AFTER_BALANCE if exact[0].rule == balance.RULE else AFTER_EXACT


class Auditor:
    """Makes trials of one unit."""

    def __init__(self, study: Study, found: Survey, unit: Unit) -> None:
        self.study, self.found, self.unit = study, found, unit
        # What the unit only writes, and log_joint does not read, is no part of the comparison.
        outputs = [
            name
            for name in unit.variables
            if len(unit.variables) > 1
            and not found.dependence.scored(name)
            and all(found.dependence.uses(update, name) is False for update in unit.updates)
        ][: len(unit.variables) - 1]
        compared = replace(unit, variables=tuple(name for name in unit.variables if name not in outputs))
        self._steering = Steering(study.rig, compared, (*found.bookkeeping, *outputs))
        self._attempts: dict[tuple[int | None, int], tuple[Trial | Missing | Unauditable, int]] = {}

    def steering(self) -> Steering:
        """Return the unit on its tape, or raise `Unauditable` if what the survey saw rules an audit out."""
        found, unit = self.found, self.unit
        if broken := self.study.broken.intersection(unit.members):
            raise Unauditable(f"{quoted(sorted(broken))} must be mended first")
        if not unit.variables:
            raise Unauditable("it never changed anything")
        if found.memory.random:
            raise Unauditable("it keeps a random estimate, as a pseudo-marginal sampler does")
        if not all(found.habits[name].reproducible for name in unit.members):
            raise Unauditable("some of its draws cannot be steered (numba? a generator of its own?); draw from `rng`")
        if coupled := [name for name in found.collapsed if found.dependence.coupled(unit.variables, name)]:
            raise Unauditable(f"it integrates out {quoted(coupled)}; to audit it, do the same in log_joint")
        return self._steering

    def attempt(self, pilot: Pilot, turn: int) -> tuple[Trial | Missing | Unauditable, int]:
        """Return one trial, or why it could not be made, and the calls that it took. None is made twice."""
        if (pilot.size, turn) not in self._attempts:
            rig, case = self.study.rig, pilot.sound[turn % len(pilot.sound)]
            if not rig.simulated:  # there is one state, but the walk has found more
                donors = self.found.dependence.donors
                case = Case(donors[turn % len(donors)], case.data)
            began = rig.calls["update"]
            outcome: Trial | Missing | Unauditable
            try:
                with preserved(rig.private_streams), self.steering().taped():
                    outcome = self._trial(case, self.study.rng("audit", self.unit.name, str(pilot.size), turn), turn)
            except (Missing, Unauditable) as reason:
                outcome = reason
            self._attempts[pilot.size, turn] = outcome, rig.calls["update"] - began
        return self._attempts[pilot.size, turn]

    def _trial(self, case: Case, rng: np.random.Generator, turn: int) -> Trial:
        """Apply the rule that fits."""
        drawn = any(isinstance(trial, Trial) and trial.line for trial, _ in self._attempts.values())
        picture = not (drawn or self.study.settings.fail_fast)
        probe, layout = self._steering.probe(case, rng)
        if layout.smooth:
            plain = None if layout.gates or layout.selectors else direct.trial(probe, layout, rng)
            return plain or balance.trial(probe, layout, rng, turn, picture=picture)
        if found := self._steering.transitions(probe):
            return matrix.trial(found, rng)
        try:
            return sites.trial(probe, rng)
        except TooMany:
            raise Unauditable(sites.TOO_LARGE) from None


def auditor_of(study: Study, unit: Unit) -> Auditor:
    """Return the one auditor of a unit, which remembers its trials."""
    auditors = study.once(_auditors)
    if unit.members not in auditors:
        auditors[unit.members] = Auditor(study, require_survey(study), unit)
    return auditors[unit.members]


def _auditors(study: Study) -> dict[tuple[str, ...], Auditor]:
    return {}


def audit(study: Study, unit: Unit) -> Audit:
    """Audit one unit."""
    found = require_survey(study)
    result = _audit(auditor_of(study, unit))
    # An update may ignore a variable only because it uses another that says the same. Then it passes alone.
    if result.agrees is None and len(unit.updates) > 1:
        moves = tuple(name for name in unit.variables if name in found.habits[unit.name].moves)
        if (alone := _audit(auditor_of(study, Unit(unit.name, unit.updates[:1], moves)))).agrees:
            return alone
    return result


def suspicious(study: Study, unit: Unit) -> bool:
    """Tell whether the first trial of a continuous unit, which is quick, shows an error."""
    auditor = auditor_of(study, unit)
    if all(auditor.found.pilot.variables[name].discrete for name in unit.variables):
        return False
    first = auditor.attempt(auditor.found.pilot, 0)[0]
    return isinstance(first, Trial) and first.failed


def _audit(auditor: Auditor) -> Audit:
    """Use the usual data, and the smallest too if that allows a matrix or the usual is too large."""
    study, result = auditor.study, Audit(auditor.unit)
    for pilot in (auditor.found.pilot, *study.once(small_pilots)[:1]):
        more = _audit_at(auditor, pilot, max(FEWEST + 1, study.settings.scaled(TRIALS)))
        result = Audit(auditor.unit, result.trials + more.trials, result.reason or more.reason)
        if result.agrees is False or any(trial.rule != sites.RULE for trial in result.trials):
            break
    if result.proofs and (doubt := _doubt(study, auditor.found, auditor.unit)):
        result.trials = [replace(trial, doubt=doubt) for trial in result.trials]
    doubts = [trial.doubt for trial in result.trials if trial.failed and trial.doubt]
    result.reason = doubts[0] if doubts else result.reason or "too few trials agree with each other"
    return result


def _audit_at(auditor: Auditor, pilot: Pilot, wanted: int) -> Audit:
    result, spent = Audit(auditor.unit), 0
    for turn in range(4 * TRIALS):
        outcome, calls = auditor.attempt(pilot, turn)
        spent += calls
        if isinstance(outcome, Unauditable):
            return Audit(auditor.unit, [], str(outcome))
        if isinstance(outcome, Missing):
            result.reason = result.reason if result.reason and isinstance(outcome, balance.Rejected) else str(outcome)
        else:
            result.trials.append(outcome)
        # An error in only some trials, as in one step of a loop, is given more of them.
        more = 3 if result.agrees is None and result.proofs else 1
        count = len(result.trials)
        if (
            count >= more * wanted
            or turn + 1 - count > MOST_MISSING + count
            or (spent > more * MOST_CALLS and (result.agrees is not None or count >= FEWEST))
            or (result.agrees is False and auditor.study.settings.fail_fast)
        ):
            break
    return result


def _doubt(study: Study, found: Survey, unit: Unit) -> str | None:
    """Say why a right unit might disagree with ``log_joint`` all the same."""
    dependence = found.dependence
    if found.memory.hidden:
        return "it carries hidden state from call to call"
    if any(found.pilot.variables[name].canonical for name in unit.variables) and study.rig.simulated:
        return "its labels may be numbered in any way"
    for name, variable in found.pilot.variables.items():
        if name in unit.variables or (study.rig.simulated and not variable.varies.any()):
            continue
        uses = {dependence.uses(update, name) for update in unit.updates}
        if True in uses and not dependence.scored(name):
            return f"it uses `{name}`, which log_joint leaves out"
        ignored = uses == {False} and not found.habits[unit.name].calls_log_joint
        if ignored and not study.rig.simulated and dependence.coupled(unit.variables, name):
            return f"it ignores `{name}`, which is right only if it integrates `{name}` out and that is redrawn next"
    return None
