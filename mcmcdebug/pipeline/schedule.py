"""Run the chosen checks in order, follow up what they leave open, and ask who is to blame."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from mcmcdebug.checks import registry
from mcmcdebug.checks.check import Check, Sides
from mcmcdebug.core.codes import FAILURES
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.model import KnownModel
from mcmcdebug.core.results import Comparison, Entry, Finding, Record, UpdateFacts
from mcmcdebug.core.sampler import PROBE_DRAWS, WholeRun
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.pipeline import stand_ins
from mcmcdebug.pipeline.blame import diagnose
from mcmcdebug.pipeline.evidence import Evidence, Request
from mcmcdebug.pipeline.session import Session
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.groups import infer_structure
from mcmcdebug.structure.sampler.traits import calls_log_joint


class Schedule:
    """The order of work in one session. The advice may have a context of its own, `advisory`."""

    def __init__(self, session: Session, context: Context, advisory: Context | None = None) -> None:
        self.session, self.context, self.advisory = session, context, advisory or context
        self.checks: dict[str, Check] = {}
        for name, log in session.logs.items():
            if reason := stand_ins.why_skipped(registry.get(name), context):
                log.ended = "skipped", reason
            else:
                self.checks[name] = registry.get(name)
        self._done: list[Check] = []
        self._announced: set[str] = set()
        self._fit_facts: UpdateFacts | None = None
        self._ignored: dict[str, tuple[str, ...]] = {}

    def run(self) -> list[Finding]:
        """Run the checks that can find a fault, then the tie-breaks, then the advice. Return the findings."""
        self.session.run(self._run_all, self.context)
        with self.session.running():
            self.session.checkpoint(self, None)
            return self.diagnosis()
        return self.context.records(Finding)

    def untested(self) -> str:
        """Say why a run that found nothing is still no pass."""
        if broken := self.context.broken:
            return f"{quoted(sorted(broken))} failed, so not all could be tested"
        tests = [c for c in self.checks.values() if c.breaks_ties and c.compares is not Sides.DENSITY_AND_SIMULATE]
        sampled = any(c.compares is Sides.SAMPLER_AND_SIMULATE and c.suits(self.context) for c in tests)
        if sampled and all(entry.status == "skipped" for entry in self._entries(tests)):
            return "no update could be tested"
        return stand_ins.why_no_pass(self.context)

    def _run_all(self) -> None:
        self._announce_faults()  # those that were met as a loop was opened
        self._run_each(registry.FAULT_CHECKS)
        self._note_crashes()
        self._follow_up()
        unasked = [name for name in registry.ADVICE_CHECKS if name not in self.context.settings.named]
        for name in filter(self.checks.__contains__, unasked if self._faults() else ()):
            self.session.logs[name].ended = "skipped", "advice can wait until the fault is mended"
            del self.checks[name]
        self._run_each(registry.ADVICE_CHECKS)

    def _entries(self, checks: Iterable[Check]) -> Iterator[Entry]:
        for check in checks:
            yield from (record for record in self.session.logs[check.name].records if isinstance(record, Entry))

    def _run_each(self, names: Iterable[str]) -> None:
        begun: dict[str, Iterator[Record]] = {}
        for check in self._in_order(names):
            if self._enough(check):
                why = "a fault was already found, and the run was told to fail fast"
                self.session.logs[check.name].ended = "skipped", why
            else:
                if check.cheaper_after in begun:
                    self._record(self.checks[check.cheaper_after], begun[check.cheaper_after])
                begun[check.name] = self._begin(check)
                self._record(check, begun[check.name])
            self._done.append(check)
            self.context.progress.reached(self._weight(self._done) / max(1, self._weight(self.checks.values())))

    def _in_order(self, names: Iterable[str]) -> list[Check]:
        """Put each chosen check after the one that makes it cheaper."""
        pairs = ((self.checks[name].cheaper_after, name) for name in names if name in self.checks)
        return [self.checks[name] for name in dict.fromkeys(chain(*pairs)) if name in self.checks]

    def _begin(self, check: Check) -> Iterator[Record]:
        self.context.progress.working_on(check.name)
        yield from check.run(self.advisory if check.name in registry.ADVICE_CHECKS else self.context)

    def _weight(self, checks: Iterable[Check]) -> int:
        return sum(check.weight for check in checks if check.suits(self.context))

    def _record(self, check: Check, records: Iterator[Record]) -> None:
        log = self.session.logs[check.name]
        self.session.checkpoint(self, check.name)

        def handle(record: Record) -> bool:
            """Let a second look replace the first, and tell whether to stop."""
            self._announce(check, record)
            if not isinstance(record, Entry):
                return check.compares is not Sides.DENSITY_AND_SIMULATE and self._enough(check)
            if check.name in registry.FAULT_CHECKS:
                log.records = [r for r in log.records if r is record or not _same_subject(r, record)]
            return False

        self.session.record(check.name, records, until=handle)

    def _announce(self, check: Check, record: Record) -> None:
        """Tell of each faulty function once, and of the update that was to be tested first."""
        if isinstance(record, Entry):
            if check.breaks_ties and record.subject == self.context.settings.first and check.sampler == "updates":
                self.context.progress.found(f"so far: {check.name} of `{record.subject}` {record.status}")
        elif isinstance(record, Finding) or (isinstance(record, Comparison) and record.agrees is False):
            self._announce_faults()

    def _announce_faults(self) -> None:
        for fault in () if self.context.settings.fail_fast else self._faults():  # if so, the report is about to follow
            if fault.culprit not in self._announced:
                self._announced.add(fault.culprit)
                self.context.progress.found(f"so far: {fault.message}")

    def _faults(self) -> list[Finding]:
        return [finding for finding in self.diagnosis() if finding.severity == "fault"]

    def _enough(self, check: Check) -> bool:
        """Under ``fail_fast``, tell whether a fault is known that this check cannot help to place."""
        if not self.context.settings.fail_fast:
            return False
        faults = self._faults()
        if not faults:
            return False
        if not check.breaks_ties:
            return True
        disagreeing = {self.checks[c.check].compares for c in self._disagreements()}
        if check.compares is Sides.DENSITY_AND_SIMULATE:
            return not disagreeing
        return Sides.DENSITY_AND_SIMULATE not in disagreeing or any(map(_places_in_the_model, faults))

    def _note_crashes(self) -> None:
        """Any check may meet an update that cannot be run, whether or not one has reported it."""
        structure = self.context.known(infer_structure)
        reported = {finding.culprit for finding in self.context.records(Finding) if finding.code in FAILURES}
        first = next(iter(self.session.logs))
        if structure is None:
            return
        for traits in structure.traits.values():
            if traits.error and traits.error.culprit not in reported:
                self.session.logs[first].records.append(failure(traits.error, first))

    def _follow_up(self) -> None:
        if self._disagreements() and not self.context.broken:
            self._look_closer()
        asked: set[tuple[str, str]] = set()
        while next_look := next(self._second_looks(asked), None):
            check, request = next_look
            assert check.examine is not None
            asked.add((check.name, request.subject))
            self._record(check, check.examine(self.context, request.subject, request.hint))

    def _second_looks(self, asked: set[tuple[str, str]]) -> Iterator[tuple[Check, Request]]:
        for request in self._evidence().requests():
            for check in self.checks.values():
                fits = check.examine and check.compares is request.sides and check.suits(self.context)
                if fits and (check.name, request.subject) not in asked and not self._enough(check):
                    yield check, request

    def _look_closer(self) -> None:
        """Learn what is only worth the calls once there is blame to place."""
        context, prior = self.context, self.context.once(usual_sample)
        if structure := context.known(infer_structure):
            suspects = {comparison.subject for comparison in self._disagreements()}
            for update in (update for update in context.user.updates if update.name in suspects):
                self._ignored[update.name] = structure.dependence.ignored(update, structure.collapsed)
        elif isinstance(context.user.sampler, WholeRun):
            rng, data = context.rng("profile"), prior.finite_cases[0].data
            with suppress(UserCodeError):  # calibration reports that
                calls = calls_log_joint(context, lambda: context.user.fit(data, PROBE_DRAWS, rng))
                # A fit that is compiled from the same text is no second opinion either.
                same_text = getattr(context.user.sampler.fit, "log_joint", False) is context.user.model.log_joint
                self._fit_facts = UpdateFacts(tuple(prior.variables), calls or same_text)

    def _disagreements(self) -> list[Comparison]:
        return [comparison for comparison in self.context.records(Comparison) if comparison.agrees is False]

    def diagnosis(self) -> list[Finding]:
        """Return the findings that the records so far add up to."""
        return diagnose(self._evidence(), self.context.records(Finding))

    def _evidence(self) -> Evidence:
        of_the_model = (check for check in self.checks.values() if check.compares is Sides.DENSITY_AND_SIMULATE)
        untestable = [entry.subject for entry in self._entries(of_the_model) if entry.status == "skipped"]
        model = self.context.user.model
        evidence = Evidence.sort(self.context.records(Comparison), self._facts(), untestable)
        return replace(evidence, model_is_right=isinstance(model, KnownModel), lacks=model.lacks)

    def _facts(self) -> dict[str, UpdateFacts]:
        if isinstance(self.context.user.sampler, WholeRun):
            compared = [c for c in self.context.records(Comparison) if c.subject == "fit"]
            variables = tuple(dict.fromkeys(name for comparison in compared for name in comparison.variables))
            return {"fit": self._fit_facts or UpdateFacts(variables)}
        structure = self.context.known(infer_structure)
        if structure is None:
            return {}
        facts = {"sampler": UpdateFacts(structure.sweep.variables)}
        for group in structure.groups:
            facts[group.name] = UpdateFacts(
                variables=group.variables,
                calls_log_joint=any(structure.traits[name].calls_log_joint for name in group.members),
                partners=group.partners,
                ignores=self._ignored.get(group.name, ()),
                deterministic=structure.traits[group.name].deterministic,
            )
        return facts


def _places_in_the_model(fault: Finding) -> bool:
    """Tell whether the two descriptions differ exactly, and the sampler has already sided with one."""
    return fault.culprit in ("log_joint", "simulate") and fault.witness is not None and fault.witness.kind == "law"


def _same_subject(record: Record, entry: Entry) -> bool:
    return isinstance(record, Entry) and record.subject == entry.subject
