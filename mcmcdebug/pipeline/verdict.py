"""Sum the records of a run up as a verdict."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version

from mcmcdebug.core.results import WORST_FIRST, CheckLog, CheckResult, Cost, Entry, Finding, Plot, Status, Verdict
from mcmcdebug.core.settings import Settings
from mcmcdebug.pipeline.witness import admit
from mcmcdebug.report.report import Report

_SEVERITIES = ("fault", "warning", "note")


def conclude(
    logs: Mapping[str, CheckLog], findings: Iterable[Finding], settings: Settings, cost: Cost, untested: str
) -> Report:
    """Build the report. `untested` is a reason why the run cannot count as a pass even if every check finished."""
    ranked = tuple(sorted(admit(findings), key=lambda finding: _SEVERITIES.index(finding.severity)))
    checks = tuple(_result(name, log, ranked) for name, log in logs.items())
    reason = _unfinished(checks) or untested
    libraries = {name: version(name) for name in ("mcmcdebug", "numpy", "scipy")}
    return Report(
        verdict=_verdict(ranked, reason, strict=settings.strict),
        findings=ranked,
        checks=checks,
        cost=cost,
        seed=settings.seed,
        reason=reason,
        effort=settings.effort,
        alpha=float(settings.alpha),
        versions={"python": platform.python_version(), **libraries},
    )


def _verdict(findings: Sequence[Finding], reason: str, *, strict: bool) -> Verdict:
    failing = {"fault", "warning"} if strict else {"fault"}
    if any(finding.severity in failing for finding in findings):
        return "fail"
    return "inconclusive" if reason else "pass"


def _unfinished(checks: Sequence[CheckResult]) -> str:
    for check in checks:
        if check.status == "inconclusive":
            return f"{check.name} did not finish: {check.reason}"
    if all(check.status == "skipped" for check in checks):
        return "nothing could be tested: " + "; ".join(f"{check.name}: {check.reason}" for check in checks)
    return ""


def _result(name: str, log: CheckLog, findings: Sequence[Finding]) -> CheckResult:
    """Give a check its worst status. It passes only if something was really tested."""
    entries = _entries(log, findings)
    plots = tuple(record for record in log.records if isinstance(record, Plot))
    reasons: dict[Status, str] = {}  # the first that is given for each status
    for finding in findings:
        if finding.check == name and finding.severity != "note":
            reasons.setdefault("failed" if finding.severity == "fault" else "warned", finding.message)
    if log.ended:
        reasons.setdefault(*log.ended)
    for entry in entries:
        reasons.setdefault(entry.status, "" if entry.status == "passed" else f"{entry.subject}: {entry.text}")
    status: Status = min(reasons, key=WORST_FIRST.index, default="skipped")
    return CheckResult(name, status, reasons.get(status, "there was nothing to test"), entries, plots)


def _entries(log: CheckLog, findings: Sequence[Finding]) -> tuple[Entry, ...]:
    entries = tuple(record for record in log.records if isinstance(record, Entry))
    if any(finding.severity == "fault" for finding in findings):
        return entries
    # What the check saw did not pass the gate.
    return tuple(replace(entry, status="warned") if entry.status == "failed" else entry for entry in entries)
