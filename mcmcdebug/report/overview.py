"""Arrange a report's entries: the table of updates by checks, and what was left untested."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from mcmcdebug.checks import registry
from mcmcdebug.core.results import CheckResult, Entry
from mcmcdebug.report import wording
from mcmcdebug.report.outcome import RunOutcome

# The table belongs on the first screen. Past this many rows it shows the worst.
_MOST_ROWS = 12
_GAPS = ("skipped", "inconclusive")


class Table(NamedTuple):
    """Subjects by checks. A cell is None where the check has nothing to say of the subject."""

    corner: str
    columns: list[str]
    rows: dict[str, list[Entry | None]]
    left_out: int


class Gap(NamedTuple):
    """Something that was not tested: by which `checks`, of which `subjects` (none means all), and why."""

    checks: tuple[str, ...]
    subjects: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        subjects = f" of {wording.listed(self.subjects)}" if self.subjects else ""
        return f"{', '.join(self.checks)}{subjects}: {self.reason}"


def mark(result: CheckResult | Entry) -> str:
    """Return the status, or ``partly`` for a pass that left something out."""
    entries = result.entries if isinstance(result, CheckResult) else (result,)
    partly = any(entry.status in _GAPS or entry.left_out for entry in entries)
    return "partly" if result.status == "passed" and partly else result.status


def overall(report: RunOutcome) -> str:
    """Return the status that stands for a whole report."""
    if report.verdict != "pass":
        return "failed" if report.verdict == "fail" else "inconclusive"
    return "warned" if any(finding.severity == "warning" for finding in report.findings) else "passed"


def table(report: RunOutcome) -> Table:
    """Cross the updates with the checks that test them one by one. Without updates, use whatever was tested."""
    corner, subjects, checks = _axes(report)
    columns = [_worst_entries(check) for check in checks]
    rows = {subject: cells for subject in subjects if any(cells := [column.get(subject) for column in columns])}
    worst = sorted(rows, key=lambda subject: _rank(rows[subject]))[:_MOST_ROWS]
    shown = {subject: cells for subject, cells in rows.items() if subject in worst}
    return Table(corner, [check.name for check in checks], shown, len(rows) - len(shown))


def _axes(report: RunOutcome) -> tuple[str, list[str], list[CheckResult]]:
    """Return what the rows are, their names, and the checks that have something to say of them."""
    updates = set(report.updates)
    checks = [check for check in report.checks if updates & _worst_entries(check).keys()]
    if updates != {"fit"}:  # a step of a loop is named for its variable, of which other checks speak too
        checks = list(filter(_tests_updates, checks))
    if checks:
        return "function" if updates == {"fit"} else "update", [*report.updates, "sampler"], checks
    checks = [check for check in report.checks if check.entries]
    return "tested", list(dict.fromkeys(entry.subject for check in checks for entry in check.entries)), checks


def _tests_updates(check: CheckResult) -> bool:
    return check.name not in registry.CHECKS or registry.get(check.name).scope != "whole"


def _worst_entries(check: CheckResult) -> dict[str, Entry]:
    return {entry.subject: entry for entry in sorted(check.entries, key=lambda entry: -wording.rank(entry.status))}


def _rank(cells: list[Entry | None]) -> int:
    return min(wording.rank(cell.status) for cell in cells if cell)


def tested(report: RunOutcome) -> dict[str, list[wording.Outcome]]:
    """Return, for each check that ran, what it made of its subjects."""
    return {
        check.name: [outcome for outcome in wording.outcomes(check) if outcome.status not in _GAPS]
        for check in report.checks
        if check.status not in _GAPS or check.plots or any(entry.status not in _GAPS for entry in check.entries)
    }


def untested(report: RunOutcome) -> dict[tuple[wording.Outcome, ...], list[str]]:
    """Return all that was skipped or left unfinished, each with the checks of which just that is true."""
    gaps: dict[tuple[wording.Outcome, ...], list[str]] = {}
    for check in report.checks:
        if outcomes := _not_covered(check):
            gaps.setdefault(tuple(outcomes), []).append(check.name)
    return gaps


def _not_covered(check: CheckResult) -> list[wording.Outcome]:
    """Return what the check skipped or left unfinished, and then what its passes do not vouch for."""
    outcomes = [outcome for outcome in wording.outcomes(check) if outcome.status in _GAPS]
    parts = (
        Entry(entry.subject, "skipped", f"not covered: {entry.left_out}") for entry in check.entries if entry.left_out
    )
    return outcomes + wording.outcomes(CheckResult(check.name, "skipped", entries=tuple(parts)))


def unchosen(report: RunOutcome) -> list[str]:
    """Return the checks of a full run that this one did not include."""
    ran = {check.name for check in report.checks}
    full = registry.CHECKS
    return [name for name in full if name not in ran] if report.updates and ran <= set(full) else []


def gaps(report: RunOutcome) -> list[Gap]:
    """Return what was skipped, with each reason once. Holes in the checks that ran come before whole checks."""
    holes: list[Gap] = []
    alike: dict[str, dict[str, str]] = {}  # by their first clause, the reasons of the checks that were skipped whole
    for check in report.checks:
        skipped = [outcome for outcome in _not_covered(check) if outcome.status == "skipped" and outcome.subjects]
        if check.status == "skipped" and len(skipped) <= 1:
            reason = skipped[0].text if skipped else check.reason
            alike.setdefault(_clauses(reason)[0], {})[check.name] = reason
        else:
            holes += [Gap((check.name,), outcome.subjects, outcome.text) for outcome in skipped]
    whole = [Gap(tuple(reasons), (), _common_start(reasons.values())) for reasons in alike.values()]
    others = unchosen(report)
    names = tuple(others) if len(others) < len(report.checks) else (f"the other {len(others)} checks",)
    return [*holes, *([Gap(names, (), "not chosen")] if others else []), *whole]


def _clauses(text: str) -> list[str]:
    return re.split(r"(?=[:;,] )", text)


def _common_start(reasons: Iterable[str]) -> str:
    """Return the clauses that all the reasons begin with."""
    columns = zip(*map(_clauses, reasons), strict=False)
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
