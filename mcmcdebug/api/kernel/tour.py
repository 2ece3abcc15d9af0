"""Try a kernel on each target in turn, and sum up what happens as one finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcmcdebug import targets
from mcmcdebug.adapters.jax_kernels import JaxKernel
from mcmcdebug.api.check import run
from mcmcdebug.api.kernel.batched import check_batched
from mcmcdebug.api.kernel.case import OnTarget
from mcmcdebug.api.kernel.refusals import refusal
from mcmcdebug.checks.faults.drift import REPLICATES
from mcmcdebug.core.codes import FAILURES, Code, Stop
from mcmcdebug.core.results import Entry, Finding, Record, warning
from mcmcdebug.core.settings import Settings
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report

CHECK = "kernel"
# The targets are known to be right, so `density` has nothing to find; and a bare kernel has no greedy mode.
EXACT_CHECKS = ("contract", "audit")
# A lone target gets about half the replicates of a model, as it has no prior to hide a fault. Several share them, since
# most faults show on more than one, but each gets at least LEAST_SHARE: less for a batched kernel, which has plenty.
LONE_REPLICATES, LEAST_SHARE, LEAST_BATCHED_SHARE = REPLICATES * 8 // 15, 1 / 4, 1 / 8


@dataclass(frozen=True, kw_only=True)
class _Capped(Settings):
    """Settings under which no test screens more than `most` replicates, at standard effort."""

    most: float

    def scaled(self, standard: float) -> int:
        return super().scaled(min(standard, self.most))


@dataclass
class Tour:
    """The kernel on each target in turn. `settings` are those for one target, and `share` is its part of the effort."""

    session: Session
    settings: Settings
    share: float
    entries: list[Entry] = field(default_factory=list)
    faults: list[tuple[OnTarget, Finding]] = field(default_factory=list)
    advice: dict[str, Finding] = field(default_factory=dict)

    def run(self, cases: Sequence[OnTarget], *, fail_fast: bool) -> Iterator[Record]:
        """Yield an entry for each target."""
        for case in cases:
            if self._seconds_left() <= 0:
                self.session.stop(Stop.TIME_LIMIT, f"the time limit of {self.settings.time_limit:g} s ran out")
            if why := self._why_stop(fail_fast):
                self.entries.append(Entry(str(case), "skipped" if self.faults else "inconclusive", why))
            else:
                self.entries.append(self._try(case))
            yield self.entries[-1]

    def findings(self) -> list[Finding]:
        """Return one fault for the kernel, if it has any, and the advice."""
        return [self._fault(), *self.advice.values()] if self.faults else list(self.advice.values())

    def _seconds_left(self) -> float:
        return self.settings.time_limit - self.session.cost().seconds

    def _why_stop(self, fail_fast: bool) -> str:
        if self.session.stopped is Stop.INTERNAL_ERROR:
            return "mcmcdebug itself failed on an earlier target"
        if any(fault.code == Code.HANG for _, fault in self.faults):
            return "the kernel hung on an earlier target"
        if fail_fast and self.faults:
            return "a fault was already found, and the run was told to fail fast"
        return self.session.why

    def _try(self, case: OnTarget) -> Entry:
        if reason := refusal(self.session, case):
            return Entry(str(case), "skipped", f"the kernel refuses it: {reason}")
        reports = self._reports(case)
        fault = self._as_replayed(case, _first_fault(reports[-1]))
        if fault and case.least and (fault.code in FAILURES or fault.check == "movement"):
            return Entry(str(case), "skipped", f"too few walkers: {fault.message}")
        if fault and not (fault.check == "movement" and self._moves_elsewhere(case)):
            self.faults.append((case, fault))
            return Entry(str(case), "failed", fault.evidence[0] if fault.kind == "math" else fault.message)
        return self._without_fault(case, reports)

    def _as_replayed(self, case: OnTarget, fault: Finding | None) -> Finding | None:
        """The replay line gives one target all the effort, so the first sampled fault is sought again with that."""
        if fault is None or fault.check != "invariance" or self.faults or self.share == 1:
            return fault
        return _first_fault(replace(self, share=1.0)._reports(case)[-1]) or fault

    def _reports(self, case: OnTarget) -> list[Report]:
        """Run the checks. A batched kernel is audited on a batch of one, if it allows that, and sampled on arrays."""
        if not case.batched:
            return [self._one_chain(case, _checks_for(case))]
        if isinstance(case.func, JaxKernel):
            return [self._on_arrays(case)]
        exact = self._one_chain(case, EXACT_CHECKS)
        fault = _first_fault(exact)
        if fault is None:
            return [exact, self._on_arrays(case)]
        # A batched kernel need not run on a single chain.
        return [self._on_arrays(case)] if fault.code in (Code.CRASH, Code.UNUSABLE) else [exact]

    def _one_chain(self, case: OnTarget, names: tuple[str, ...]) -> Report:
        most = LONE_REPLICATES * max(self.share, LEAST_SHARE)
        settings = _Capped(**vars(self._settings_now()), most=most)
        return self._charged(run(Session(settings, names), case.model, case.sampler))

    def _on_arrays(self, case: OnTarget) -> Report:
        return self._charged(check_batched(case, self._settings_now(), max(self.share, LEAST_BATCHED_SHARE)))

    def _settings_now(self) -> Settings:
        return replace(self.settings, time_limit=max(self._seconds_left(), np.finfo(float).tiny))

    def _charged(self, report: Report) -> Report:
        self.session.charge(report.cost)
        if report.stopped == Stop.INTERRUPTED:
            self.session.stop(Stop.INTERRUPTED, "the run was interrupted")
        elif report.stopped == Stop.INTERNAL_ERROR:
            self.session.stop(Stop.INTERNAL_ERROR, report.reason)
        return report

    def _without_fault(self, case: OnTarget, reports: Sequence[Report]) -> Entry:
        replay, last = case.replay(self.settings), reports[-1]
        findings = [finding for report in reports for finding in report.findings]
        for finding in findings:
            if finding.check != "movement":
                self.advice.setdefault(finding.message, replace(finding, replay=replay, test=None))
        if any(finding.check == "movement" for finding in findings):
            self.advice[f"still {case}"] = _stuck(case, replay)
            return Entry(str(case), "skipped", "some coordinates never moved")
        if last.verdict != "pass":
            return Entry(str(case), "inconclusive", last.reason.partition("\n")[0])
        return Entry(str(case), "passed", "; ".join(text for report in reports for text in _passes(report)))

    def _moves_elsewhere(self, case: OnTarget) -> bool:
        """A kernel that moves every coordinate of an easy target of the same shape is only badly tuned for this one."""
        whole = case.target.draw(np.random.default_rng(0)).dtype.kind != "f"
        make = targets.discrete if whole and not case.uses_gradient else targets.normal
        easy = replace(case, target=make(case.target.dim))
        if case.batched:
            return all(finding.check != "movement" for finding in self._on_arrays(easy).findings)
        report = self._one_chain(easy, ("movement",))
        return report.verdict == "pass" and not report.findings

    def _fault(self) -> Finding:
        """Give one finding for the kernel, with the details of the target that explains most."""
        case, fault = min(self.faults, key=lambda item: (item[1].mistake is None, item[1].check != "audit"))
        evidence = [f"on {case}, {fact}" for fact in fault.evidence]
        evidence.append(f"it fails on {', '.join(str(failed) for failed, _ in self.faults)}")
        if passed := [entry.subject for entry in self.entries if entry.status == "passed"]:
            evidence.append(f"it passes on {', '.join(passed)}")
        message, advice = _headline(case.name, fault)
        more = f" and {len(self.faults) - 1} more" if self.faults[1:] else ""
        return replace(
            fault,
            message=f"{message}: it fails on {case}{more}",
            evidence=tuple(evidence),
            help=advice,
            replay=case.replay(self.settings),
            test=None,
        )


def _checks_for(case: OnTarget) -> tuple[str, ...]:
    if case.confined or case.least:
        return (*EXACT_CHECKS, "invariance")
    return (*EXACT_CHECKS, "invariance", "movement")


def _first_fault(report: Report) -> Finding | None:
    return next((finding for finding in report.findings if finding.severity == "fault"), None)


def _passes(report: Report) -> Iterator[str]:
    for check in report.checks:
        if check.name in ("audit", "invariance"):
            yield from (entry.text for entry in check.entries if entry.status == "passed")


def _stuck(case: OnTarget, replay: str) -> Finding:
    return warning(
        kind="search",
        code="stuck",
        culprit=case.name,
        message=f"`{case.name}` is stuck on {case}, so it was not tested there",
        help="its steps are probably too wide for this target; make them smaller",
        replay=replay,
    )


def _headline(name: str, fault: Finding) -> tuple[str, str]:
    """Return the message and the help, for someone who has a kernel and no model."""
    if fault.code == Code.WRONG_LAW:
        return f"`{name}` does not keep its target distribution", fault.help
    if fault.code == Code.NEVER_MOVED:
        return f"`{name}` never moves", "see that it returns the new x, and that a proposal can be accepted"
    if fault.code == Code.CRASH:
        shapes = (
            "For many chains at once, pass batched=True; for a whole ensemble, ensemble=True; for a fixed dimension, "
            "targets=md.targets.standard(dim)"
        )
        return fault.message, f"{fault.help}. {shapes}"
    return fault.message, fault.help
