"""Collect the records of a run, and sum them up as a report."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import version

from mcmcdebug.report import Report
from mcmcdebug.results import CheckResult, Cost, Entry, Finding, Plot, Record, Status, Verdict
from mcmcdebug.settings import Settings

_SEVERITIES = ("fault", "warning", "note")


@dataclass
class Page:
    """The records of one check. `ended` is set where it stepped aside or was cut short."""

    records: list[Record] = field(default_factory=list)
    ended: tuple[Status, str] | None = None

    def result(self, name: str, findings: Iterable[Finding]) -> CheckResult:
        """Give the check its worst status. It passes only if something was really tested."""
        entries = tuple(record for record in self.records if isinstance(record, Entry))
        reasons: dict[Status, str] = {}
        for finding in findings:
            if finding.check == name and finding.severity != "note":
                reasons.setdefault("failed" if finding.severity == "fault" else "warned", finding.message)
        if self.ended:
            reasons.setdefault(*self.ended)
        for entry in entries:
            reasons.setdefault(entry.status, "" if entry.status == "passed" else f"{entry.subject}: {entry.text}")
        order: tuple[Status, ...] = ("failed", "inconclusive", "warned", "passed", "skipped")
        status: Status = next((status for status in order if status in reasons), "skipped")
        plots = tuple(record for record in self.records if isinstance(record, Plot))
        return CheckResult(name, status, reasons.get(status, "there was nothing to test"), entries, plots)


def conclude(
    pages: dict[str, Page],
    settings: Settings,
    cost: Cost,
    *,
    subject: str,
    updates: tuple[str, ...] = (),
    findings: Iterable[Finding] | None = None,
    untested: str = "",
) -> Report:
    """Build the report.

    `findings` are by default those on the pages. `untested` is a reason why the run cannot count as a pass even
    though every check finished.
    """
    if findings is None:
        findings = [record for page in pages.values() for record in page.records if isinstance(record, Finding)]
    ranked = tuple(sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity)))
    checks = tuple(page.result(name, ranked) for name, page in pages.items())
    unfinished = next((f"{c.name} did not finish: {c.reason}" for c in checks if c.status == "inconclusive"), "")
    if not unfinished and all(check.status == "skipped" for check in checks):
        unfinished = "nothing could be tested: " + "; ".join(f"{check.name}: {check.reason}" for check in checks)
    failing = {"fault", "warning"} if settings.strict else {"fault"}
    reason = unfinished or untested
    verdict: Verdict = "fail" if any(f.severity in failing for f in ranked) else "inconclusive" if reason else "pass"
    return Report(
        verdict=verdict,
        findings=ranked,
        checks=checks,
        cost=cost,
        seed=settings.seed,
        subject=subject,
        updates=updates,
        reason=reason,
        effort=settings.effort,
        alpha=float(settings.alpha),
        versions={"python": platform.python_version()}
        | {name: version(name) for name in ("mcmcdebug", "numpy", "scipy")},
    )
