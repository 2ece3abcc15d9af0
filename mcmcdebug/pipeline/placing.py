"""Behind the finished findings: mark the lines of each fault, and look for a fix. No verdict depends on any of it."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, zip_longest
from typing import NamedTuple

from mcmcdebug.audit.auditor import auditor_of
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.codes import Code
from mcmcdebug.core.marks import MOST_MARKED, Line, marked_source
from mcmcdebug.core.results import Comparison, Finding
from mcmcdebug.execution.context import Context
from mcmcdebug.fixes import slips
from mcmcdebug.fixes.edit import Edit
from mcmcdebug.fixes.proof import passes, prove
from mcmcdebug.fixes.search import search
from mcmcdebug.marks import density, remeasuring, signs, steps
from mcmcdebug.marks.copies import sampler_functions, watched
from mcmcdebug.marks.coverage import Coverage
from mcmcdebug.marks.experiments import Experiments
from mcmcdebug.marks.ranking import Inquiry, Marks
from mcmcdebug.structure.model.density.comparison import compare
from mcmcdebug.structure.model.density.difference import explain
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup, infer_structure


class Budget(NamedTuple):
    """The work, in calls, after which no more suspects are examined, no more edits measured, and no more proved."""

    ranking: int
    search: int
    proofs: int


USUAL, IN_A_HURRY = Budget(800, 3000, 800), Budget(120, 120, 800)
# So many edits are put to the proof, at most.
MOST_PROVED, MOST_OF_CONTROL = 4, 6
# Only so many faults are placed in this way. Any others keep the marks of their checks.
MOST_FAULTS = 3
# A draw that leaves the support is sought from so many states.
MOST_STATES = 30

# An edit that cannot be offered still says which line is wrong, if it costs less than this.
PLAIN = 3.0

FIXED = "the fix is here"
EXPLAINED = "a small edit here took the error away, where it was measured"


def placed(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings, with better marks and any fixes."""
    faults = [finding for finding in findings if finding.severity == "fault"][:MOST_FAULTS]
    if not faults or any(finding.code == Code.HANG for finding in findings):
        return list(findings)
    return [_placed(context, finding, findings) if finding in faults else finding for finding in findings]


def _placed(context: Context, fault: Finding, findings: Sequence[Finding]) -> Finding:
    if fault.code in ("wrong_density", "wrong_simulator", "model_disagrees"):
        return _in_model(context, fault)
    if (structure := context.known(infer_structure)) is None:
        return fault
    updates = context.user.updates
    if fault.code == Code.NEVER_MOVED and signs.has_unlisted(updates, fault.variables):
        return _marked(fault, signs.listing(updates, "leaves out an update that is written"))
    group = next((group for group in structure.groups if group.name == fault.culprit), None)
    if group is None or (fault.code != Code.WRONG_LAW and fault.source and fault.source.marked):
        return fault
    with watched(sampler_functions(context.user)) as watcher:
        wrong = {finding.culprit for finding in findings if finding.severity == "fault"}
        return _Step(context, structure, group, Experiments(context.user, watcher), wrong).placed(fault)


def _marked(fault: Finding, marks: Marks) -> Finding:
    return replace(fault, source=marked_source(marks) or fault.source)


def _first(line: Line, reason: str, marks: Marks) -> Marks:
    return {line: reason} | {other: why for other, why in marks.items() if other != line}


def _in_model(context: Context, fault: Finding) -> Finding:
    """Mark ``log_joint``, beside or between the lines of ``simulate``. Which of them to mend is the user's to say."""
    user = context.user
    outcomes = ((name, context.known(compare, name)) for name in fault.variables)
    name, outcome = next(((name, o) for name, o in outcomes if o and o.agrees is False), ("", None))
    if outcome is None:
        return fault
    with watched([user.model.log_joint]) as watcher:
        experiments = Experiments(user, watcher)
        inquiry = density.inquire(experiments, name, outcome, USUAL.ranking)
        found = next(search(experiments, inquiry, IN_A_HURRY.search, with_terms=False), None)
    if not (marks := _first(found.edit.line, EXPLAINED, inquiry.marks) if found else inquiry.marks):
        return fault
    if fault.culprit == "simulate":
        return replace(fault, against=marked_source(marks))
    if fault.culprit == "model":
        drawn = {s.line: f"draws what bears on `{name}`" for s in explain(user, name, outcome).slots if s.line}
        if drawn and next(iter(drawn)).file != next(iter(marks)).file:
            return replace(_marked(fault, marks), against=marked_source(drawn))
        marks = dict(item for pair in zip_longest(marks.items(), drawn.items()) for item in pair if item)
    return _marked(fault, marks)


class _Step:
    """Places the fault of one group, whose code is being watched."""

    def __init__(
        self,
        context: Context,
        structure: SamplerStructure,
        group: UpdateGroup,
        experiments: Experiments,
        wrong: set[str],
    ) -> None:
        self.context, self.structure, self.group, self.experiments = context, structure, group, experiments
        self.coverage = Coverage(context, structure, experiments)
        self.others = [other for other in structure.groups if wrong.isdisjoint(other.members)]
        self.trials = auditor_of(context, group).failed
        self.in_a_hurry = context.settings.fail_fast and not context.settings.fixes
        self.budget = IN_A_HURRY if self.in_a_hurry else USUAL

    def placed(self, fault: Finding) -> Finding:
        """Return the fault with its marks, and any fix."""
        if marks := self._by_signs(fault):
            return _marked(fault, marks)
        if fault.code not in (Code.WRONG_LAW, "repeats_itself"):
            return fault
        inquiry = self._inquired()
        marks = inquiry.marks if inquiry else {}
        attempts = [self._by_value, self._by_control]
        if not (inquiry and inquiry.quick):  # where no move can be undone or measured, the slip is likelier in control
            attempts.reverse()
        for attempt in attempts:
            if found := attempt(fault, inquiry, marks):
                return found
        if fault.check == "contract":  # it leaves the support
            marks = marks or signs.proposing(self.coverage.of_step(self.group), self.coverage.draws)
        if self.in_a_hurry and marks:
            return _marked(fault, marks)
        return self._in_another_order(fault) or _marked(fault, marks)

    def _by_value(self, fault: Finding, inquiry: Inquiry | None, marks: Marks) -> Finding | None:
        if inquiry is None or (self.in_a_hurry and not inquiry.quick):
            return None
        doubtful = None
        for found in islice(search(self.experiments, inquiry, self.budget.search), MOST_PROVED):
            if found.is_doubtful:
                doubtful = doubtful or found.edit
            elif self.in_a_hurry or (tried := self._proved(found.edit)):
                return self._fixed(fault, found.edit, "" if self.in_a_hurry else tried, marks)
        is_telling = doubtful and doubtful.cost < PLAIN and (self.in_a_hurry or self._proved(doubtful))
        return self._fixed(fault, doubtful, "", marks) if doubtful and is_telling else None

    def _by_control(self, fault: Finding, inquiry: Inquiry | None, marks: Marks) -> Finding | None:
        """These edits only a whole audit can judge. If it passed the unedited code too, it is no judge."""
        compared = (c for c in self.context.records(Comparison) if (c.check, c.subject) == ("audit", self.group.name))
        if any(c.agrees for c in compared) or (inquiry and inquiry.quick and (self.in_a_hurry or not inquiry.judges)):
            return None
        edits = sorted(self._edits_of_control(), key=lambda edit: edit.cost)[:MOST_OF_CONTROL]
        if self.in_a_hurry and marks:
            comparing = {edit.line: "judges the move" for edit in edits if isinstance(edit.node, ast.Compare)}
            return _marked(fault, dict(islice(marks.items(), MOST_MARKED - 1)) | comparing)
        limit = self.experiments.work + self.budget.proofs
        for edit in edits:
            if self.experiments.within(limit) and (tried := self._proved(edit)):
                return self._fixed(fault, edit, tried, marks)
        return None

    def _edits_of_control(self) -> Iterator[Edit]:
        coverage = self.coverage
        ran, draws = coverage.of_step(self.group), coverage.draws
        for text, node in reversed(ran):
            sizes = coverage.sizes_beside(text, node) if node in draws else ()
            yield from slips.of_control(text, node, draws, sizes, is_array=coverage.is_array(node))

    def _fixed(self, fault: Finding, edit: Edit, tried: str | None, marks: Marks) -> Finding:
        if not tried or not fault.settled or (diff := edit.diff()) is None:
            return _marked(fault, _first(edit.line, EXPLAINED, marks))
        return replace(_marked(fault, _first(edit.line, FIXED, marks)), fix=diff, fix_tried=tried)

    def _by_signs(self, fault: Finding) -> Marks:
        seen, coverage = self.structure.traits[self.group.name], self.coverage
        if fault.code == "coordinate_never_moved":
            return signs.picking_coordinates(coverage.of_step(self.group))
        if fault.code == "stale_cache":
            stale, ran = self.structure.memory.stale, coverage.of_step(self.group)
            return (
                signs.swapping(ran, coverage.is_array)
                or signs.reading(ran, [cache.attribute for cache in stale if not cache.kept_up])
                or signs.setting(ran, fault.variables, [cache.attribute for cache in stale])
            )
        if (fault.check, fault.code) == ("contract", Code.WRONG_LAW) and not self.trials:
            self.trials = self.experiments.tried(self._outside) or ()
            return {} if self.trials else signs.proposing(coverage.of_step(self.group), coverage.draws)
        if seen.error and fault.code == Code.UNUSABLE:
            return signs.writing_data(coverage.cases[0], lambda case: coverage.run(self.group, case))
        ran = coverage.of_step(self.group)
        if (seen.deterministic or seen.reseeds or not seen.varied) and (marks := signs.without_chance(ran)):
            return marks
        return signs.swapping(ran, coverage.is_array) or ({} if self.trials else signs.retrying(ran))

    def _outside(self) -> Sequence[Trial]:
        steering = auditor_of(self.context, self.group).steering()
        return list(islice(remeasuring.leaving_support(steering, self.coverage.cases[:MOST_STATES]), 2))

    def _in_another_order(self, fault: Finding) -> Finding | None:
        """An update that integrates a variable out is right if the one that draws that variable comes next."""
        structure, updates, own = self.structure, self.context.user.updates, self.group.own
        if self.group.partners or len(updates) < 2:
            return None
        ignored = set(structure.dependence.ignored(own, structure.collapsed))
        redraws = [update for update in updates if update is not own and structure.traits[update.name].moves & ignored]
        moved = set().union(*(structure.traits[update.name].moves for update in (own, *redraws)))
        together = UpdateGroup(
            own.name, (own, *redraws), tuple(name for name in structure.prior.variables if name in moved)
        )
        if not redraws or not passes(self.context, self.experiments, together, [structure.prior], ()):
            return None
        marks = signs.listing(updates, "puts the steps in the wrong order") or {
            line: "is out of order" for update in together.updates for line in self.coverage.written_on(update)[-1:]
        }
        after = ", then ".join(f"`{update.name}`" for update in redraws)
        advice = f"run {after} straight after `{own.name}`: in that order they pass the audit together"
        return replace(_marked(fault, marks), mistake="steps in the wrong order", help=advice)

    def _inquired(self) -> Inquiry | None:
        if not self.trials:
            return None
        shared = {line for other in self.others for line in self.coverage.relied_on(other)}
        own = {line for update in self.group.updates for line in self.coverage.written_on(update)}
        around = steps.Surroundings(self.coverage.of_model, shared, own)
        steering = auditor_of(self.context, self.trials[0].probe.group).steering()
        rng, budget = self.context.rng("marks"), self.budget.ranking
        return steps.inquire(self.experiments, steering, self.trials, around, rng, budget)

    @cached_property
    def _others_lines(self) -> dict[UpdateGroup, set[Line]]:
        return {other: self.coverage.lines(other) for other in self.others}

    def _proved(self, edit: Edit) -> str | None:
        sharing = [other for other, lines in self._others_lines.items() if edit.line in lines]
        failed = [trial.probe.case for trial in self.trials]
        return prove(self.context, self.experiments, edit, [self.group, *sharing], failed)
