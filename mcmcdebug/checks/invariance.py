"""Started at the truth, does each update keep the joint distribution with the rest clamped? Does the whole sweep?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from mcmcdebug.checks import SHARES
from mcmcdebug.errors import UserCodeError
from mcmcdebug.experiments import describe
from mcmcdebug.experiments.engine import Arm, Outcome, screen_then_confirm
from mcmcdebug.experiments.paired import Paired
from mcmcdebug.experiments.statistics import choose_statistics
from mcmcdebug.failures import failure
from mcmcdebug.pilot import Pilot, small_pilots
from mcmcdebug.results import Comparison, Entry, Record
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, Unit, require_survey
from mcmcdebug.values import quoted

# Replicates of one call at the usual size. The other arms get the shares of this that are given in `_arms`.
REPLICATES = 9000
# The sweep repeats the updates' own tests, and is there to find what only goes wrong between them.
FOR_SWEEP = 0.15
# Sweeps of burn-in for a sampler with hidden state: to screen, to confirm, and to see whether an error lasts.
BURN_INS = (25, 100, 500)
# With more unfinished replicates than this, which all count against the bet, the test has no power.
MOST_LOST = 0.02


def run(study: Study) -> Iterator[Record]:
    """Test each unit, then the sweep."""
    found = require_survey(study)
    failed = False
    # What the audit has vouched for is the least likely to fail, so it comes last.
    for unit in sorted(found.units, key=lambda unit: -study.unseen.get(unit.name, 1.0)):
        if study.chosen(unit.updates[0]):
            for record in examine(study, unit.name):
                failed |= isinstance(record, Comparison) and record.agrees is False
                yield record
    wanted = study.settings.updates
    if wanted is not None and "sampler" not in wanted:
        return
    if failed:
        yield Entry("sampler", "skipped", "an update fails on its own")
    elif len(found.units) > 1 or (wanted is not None and found.units[0].name not in wanted):
        yield from examine(study, "sampler")


def examine(study: Study, subject: str, lead: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test one unit or the sweep. With a `lead`, this is the second look that a diagnosis asked for."""
    found = require_survey(study)
    unit = next(unit for unit in (*found.units, found.sweep) if unit.name == subject)
    if broken := study.broken.intersection(unit.members):
        yield Entry(subject, "skipped", f"{quoted(sorted(broken))} must be mended first")
        return
    if not unit.variables:
        yield Entry(subject, "skipped", "it never changed anything")
        return
    study.announce(f"invariance of {subject}")
    try:
        outcome = _outcome(study, found, unit, lead)
    except UserCodeError as error:
        yield failure(study, error, "invariance")
        yield Entry(subject, "failed", str(error))
        return
    together = f"with {quoted(unit.members[1:])}: " if unit is not found.sweep and len(unit.updates) > 1 else ""
    lost = min(float(np.isnan(screen.column("bounded")[:, 0]).mean()) for screen in outcome.screens)
    if outcome.result == "clear" and lost > MOST_LOST:
        yield Entry(subject, "inconclusive", f"{lost:.0%} of the simulations overflowed; try a less extreme prior")
    elif outcome.result == "clear":
        yield Entry(subject, "passed", together + describe.power(outcome.screens))
        yield Comparison(check="invariance", subject=subject, variables=unit.variables, agrees=True)
    elif outcome.result == "fades":
        yield Entry(subject, "passed", f"{together}a bias after a short burn-in fades after a longer one")
    elif outcome.result == "suspect":
        text = f"{describe.evidence(outcome)[0]}, which takes more effort to confirm"
        yield Entry(subject, "inconclusive", together + text)
    else:
        evidence = describe.evidence(outcome)
        yield Entry(subject, "failed", together + evidence[0])
        yield Comparison(
            check="invariance",
            subject=subject,
            variables=unit.variables,
            agrees=False,
            evidence=evidence,
            plots=(describe.drift_plot(outcome),),
            lead=describe.lead(outcome),
        )


def _outcome(study: Study, found: Survey, unit: Unit, lead: Mapping[str, float] | None) -> Outcome:
    # Each unit and the sweep has a share for a first look and one for a second.
    alpha = study.settings.alpha * SHARES["invariance"] / (len(found.units) + 1) / 2
    name = f"invariance {unit.name} {lead is not None}"
    weight = FOR_SWEEP if unit is found.sweep and len(found.units) > 1 else 1.0
    # With no object to carry a cache, the sweep of updates that each pass the audit has little left to hide.
    if lead is None and (study.rig.load is None or unit is not found.sweep):
        weight *= max(study.unseen.get(name, 1.0) for name in unit.members)
    # Once the audit has given its verdict, a second look only adds a witness, and is not worth a long wait.
    brief = lead is not None and unit.name in study.unseen
    budget = study.settings.scaled(REPLICATES * weight / (1 + brief))
    if not found.memory.random:
        arms = [replace(arm, patience=2) if brief else arm for arm in _arms(study, found, unit, budget)]
        outcome = screen_then_confirm(study, arms, alpha, name, lead=lead)
        if outcome.result != "confirmed" or not found.memory.hidden:
            return outcome
    # A fresh load is not a draw of the hidden state, so only an error that outlasts a burn-in counts.
    short, *longer = _arms_at(study, found, unit, found.pilot, [(steps, budget // 6) for steps in BURN_INS])
    arm = replace(short, longer=(longer[0], longer[1]))
    return screen_then_confirm(study, [arm], alpha, f"{name} burn-in", lead=lead)


def _arms(study: Study, found: Survey, unit: Unit, budget: int) -> list[Arm]:
    """One step is the cheapest way to see most faults; some show only after several, or on little data."""
    usual, small = [(1, budget), (5, budget // 3), (20, budget // 30)], [(1, budget // 4), (5, budget // 12)]
    if found.memory.hidden:  # while it adapts, only a first step is exactly invariant
        usual, small = [(1, 2 * budget)], small[:1]
    elif unit.delay > 1:
        usual, small = [(2 * unit.delay, budget // unit.delay)], []
    arms = _arms_at(study, found, unit, found.pilot, usual)
    for pilot in study.once(small_pilots):
        if _survives(study, unit, pilot):
            arms += _arms_at(study, found, unit, pilot, small)
    return arms


def _arms_at(study: Study, found: Survey, unit: Unit, pilot: Pilot, plan: list[tuple[int, int]]) -> list[Arm]:
    chosen = choose_statistics(study.rig, pilot, unit.variables, collapsed=(*found.collapsed, *found.bookkeeping))
    word = "sweep" if unit is found.sweep else "call"
    where = "" if pilot.size is None else f" at data_size={pilot.size}"
    return [
        Arm(
            f"{steps} {word}s from the truth{where}" if steps > 1 else f"one {word} from the truth{where}",
            Paired(unit.members, steps, pilot.size, chosen),
            max(pilot.affordable(count), 24),
            pilot.batch,
        )
        for steps, count in plan
    ]


def _survives(study: Study, unit: Unit, pilot: Pilot) -> bool:
    """Tell whether the unit runs at a size that we chose. If not, that is no fault."""
    rng = study.rng("invariance", "sizes", unit.name)
    try:
        for case in pilot.sound[:8]:
            study.rig.fresh(case).sweep(rng, unit.updates)
    except UserCodeError:
        return False
    return True
