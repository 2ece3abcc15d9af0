"""Measure an update's transition law by steering its generator, and compare it with ``log_joint``.

Where the conditions of no rule are established the update is "not audited", and the statistical tests decide.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from mcmcdebug.audit import balance, direct, matrix, sites
from mcmcdebug.audit.layout import Layout, classify
from mcmcdebug.audit.paths import TooMany
from mcmcdebug.audit.probe import Missing, Probe, Trial, Unauditable
from mcmcdebug.pilot import Pilot, small_pilots
from mcmcdebug.rig import Case
from mcmcdebug.seeds import preserved
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, Unit, require_survey
from mcmcdebug.tape.generator import TapeGenerator
from mcmcdebug.tape.redirect import redirected
from mcmcdebug.values import quoted

TRIALS = 8
# An error counts once this many trials prove it: one could be a numerical accident. A matrix is exact, and verified.
PROOFS = 3
# A pass needs at least this many trials; with no more than this many failures to measure, we give up.
FEWEST, MOST_MISSING = 3, 5
# Trials stop early once they have taken this many calls.
MOST_CALLS = 4000
# A matrix is tried only for so few coordinates.
MATRIX_SIZE = 8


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


class Auditor:
    """Makes trials of one unit. Use it inside `steering`."""

    def __init__(self, study: Study, found: Survey, unit: Unit) -> None:
        self.study, self.found, self.unit = study, found, unit
        self.generator = TapeGenerator()
        self._layouts: dict[tuple[int, ...], Layout] = {}
        self._too_many: set[int] = set()

    @contextmanager
    def steering(self) -> Iterator[None]:
        """Raise `Unauditable` if what the survey saw rules an audit out; else point ``np.random`` at the tape."""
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
        with redirected(self.generator):
            yield

    def probe(self, case: Case, rng: np.random.Generator) -> tuple[Probe, Layout]:
        """Set the unit up at one state."""
        probe = Probe(self.study.rig, self.generator, self.unit, case, self.found.bookkeeping)
        if not np.isfinite(probe.log_p(probe.x)):
            raise Missing("log_joint is not finite at the states that were tried")
        sizes = tuple(np.size(value) for value in case.params.values())
        if sizes not in self._layouts:
            self._layouts[sizes] = classify(probe, rng)
        return probe, self._layouts[sizes]

    def trial(self, case: Case, rng: np.random.Generator, turn: int, *, picture: bool = False) -> Trial:
        """Apply the rule that fits."""
        probe, layout = self.probe(case, rng)
        if layout.smooth:
            plain = None if layout.gates or layout.selectors else direct.trial(probe, layout, rng)
            return plain or balance.trial(probe, layout, rng, turn, picture=picture)
        if found := self.transitions(probe):
            return matrix.trial(found, rng)
        try:
            return sites.trial(probe, rng)
        except TooMany:
            raise Unauditable(sites.TOO_LARGE) from None

    def transitions(self, probe: Probe) -> matrix.Transitions | None:
        """Return the matrix, unless it is too large."""
        if len(probe.x) <= MATRIX_SIZE and len(probe.x) not in self._too_many:
            try:
                return matrix.transitions(probe)
            except TooMany:
                self._too_many.add(len(probe.x))
        return None


def audit(study: Study, unit: Unit) -> Audit:
    """Audit one unit, unless that has been done."""
    done = study.once(_audits)
    if unit.name not in done:
        with preserved(study.rig.private_streams):
            found = require_survey(study)
            done[unit.name] = _audit(study, found, unit)
            # An update may ignore a variable only because it uses another that says the same. Then it passes alone.
            if done[unit.name].agrees is None and len(unit.updates) > 1:
                moves = tuple(name for name in unit.variables if name in found.habits[unit.name].moves)
                if (alone := _audit(study, found, Unit(unit.name, unit.updates[:1], moves))).agrees:
                    done[unit.name] = alone
    return done[unit.name]


def suspicious(study: Study, unit: Unit) -> bool:
    """Tell whether one quick trial of a continuous unit shows an error."""
    found = require_survey(study)
    auditor, rng = Auditor(study, found, unit), study.rng("audit", "glance")
    with suppress(Missing, Unauditable), auditor.steering():
        if not all(found.pilot.variables[name].discrete for name in unit.variables):
            return auditor.trial(found.pilot.sound[0], rng, 0).failed
    return False


def _audits(study: Study) -> dict[str, Audit]:
    return {}


def _audit(study: Study, found: Survey, unit: Unit) -> Audit:
    """Use the usual data, and the smallest too if that allows a matrix or the usual is too large."""
    auditor, result = Auditor(study, found, unit), Audit(unit)
    for pilot in (found.pilot, *study.once(small_pilots)[:1]):
        attempt = _audit_at(auditor, pilot, max(FEWEST + 1, study.settings.scaled(TRIALS)))
        result = Audit(unit, result.trials + attempt.trials, result.reason or attempt.reason)
        partial = all(trial.rule == sites.RULE for trial in result.trials)
        if result.agrees is False or not partial:
            break
    if result.proofs and (doubt := _doubt(study, found, unit)):
        result.trials = [replace(trial, doubt=doubt) for trial in result.trials]
    doubts = [trial.doubt for trial in result.trials if trial.failed and trial.doubt]
    result.reason = doubts[0] if doubts else result.reason or "too few trials agree with each other"
    return result


def _audit_at(auditor: Auditor, pilot: Pilot, wanted: int) -> Audit:
    study, result = auditor.study, Audit(auditor.unit)
    rng, began, missing = study.rng("audit", auditor.unit.name, str(pilot.size)), study.rig.calls["update"], 0
    cases = list(pilot.sound)
    if not study.rig.simulated:  # there is one state; the walk has found more
        cases = [Case(params, cases[0].data) for params in auditor.found.dependence.donors] * 3
    try:
        with auditor.steering():
            for turn, case in enumerate(cases):
                picture = not study.settings.fail_fast and not any(trial.line for trial in result.proofs)
                try:
                    result.trials.append(auditor.trial(case, rng, turn, picture=picture))
                except Missing as reason:
                    result.reason, missing = str(reason), missing + 1
                # An error in only some trials, as in one step of a loop, is given more of them.
                pursuing = result.agrees is None and bool(result.proofs)
                spent = study.rig.calls["update"] - began > MOST_CALLS * (3 if pursuing else 1)
                if (
                    len(result.trials) >= (3 * TRIALS if pursuing else wanted)
                    or missing > MOST_MISSING + len(result.trials)
                    or (spent and (result.agrees is not None or len(result.trials) >= FEWEST))
                    or (result.agrees is False and study.settings.fail_fast)
                ):
                    break
    except Unauditable as reason:
        return Audit(auditor.unit, [], str(reason))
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
        used = any(dependence.uses(update, name) for update in unit.updates)
        if used and not dependence.scored(name):
            return f"it uses `{name}`, which log_joint leaves out"
        if not used and not study.rig.simulated and dependence.coupled(unit.variables, name):
            return f"it ignores `{name}`, which is right only if it integrates `{name}` out and that is redrawn next"
    return None
