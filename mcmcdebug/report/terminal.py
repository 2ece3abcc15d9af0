"""A report as lines of text. The verdict comes last, where a terminal leaves the eye."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from mcmcdebug.core.results import CheckResult, Finding, Source, Table
from mcmcdebug.report import listing, overview, patches, wording
from mcmcdebug.report.outcome import RunOutcome

# Enough to show each update of a usual sampler. The page and the JSON have the rest.
_MOST_OUTCOMES = 6
_MOST_FINDINGS = 20
_MOST_ROWS = 12
# With a few notes and the verdict, this many keep a pass to about ten lines.
_MOST_GAPS = 5
_MARGIN = " " * len("warning  ")
_STYLES = {
    **dict.fromkeys(("fault", "failed", "fail"), "bold red"),
    **dict.fromkeys(("warning", "warned"), "bold yellow"),
    **dict.fromkeys(("pass", "passed"), "bold green"),
    "inconclusive": "bold magenta",
    "note": "bold cyan",
    "skipped": "dim",
    "-": "red",
    "+": "green",
}


class Line(NamedTuple):
    """A label in the margin, and the text beside it. The styles are rich's. Code, for pasting, is never wrapped."""

    label: str = ""
    text: str = ""
    label_style: str = ""
    text_style: str = ""
    code: bool = False


def in_full(report: RunOutcome) -> Iterator[Line]:
    """Yield what each check saw, all of each finding, and the verdict."""
    settings = f" (seed {report.seed}, {report.effort} effort)" if wording.runs_code(report) else ""
    yield Line(text=f"mcmcdebug: {report.subject}{settings}", text_style="bold")
    yield Line()
    yield from _checks(report.checks)
    yield Line()
    yield from findings(report.findings)
    yield from verdict(report)


def in_brief(report: RunOutcome, *, more: str) -> Iterator[Line]:
    """Yield the gravest findings, the headlines of the others, and the verdict. `more` is the way to see the rest.

    Unless a fault settles the matter, what passed and what was not tested are named too.
    """
    severities = {finding.severity for finding in report.findings}
    gravest = "fault" if "fault" in severities else "warning"
    yield from findings(tuple(finding for finding in report.findings if finding.severity == gravest), brief=True)
    others = [finding for finding in report.findings if finding.severity != gravest]
    yield from (_labelled(finding.severity, finding.message) for finding in others[:_MOST_FINDINGS])
    if len(others) > _MOST_FINDINGS:
        yield Line(_MARGIN, f"and {len(others) - _MOST_FINDINGS:,} more")
    if gravest != "fault":
        yield from _extent(report)
    yield from verdict(report, f"{wording.coverage(report)} in {report.cost.seconds:,.1f} s; {more} says more")


def findings(found: tuple[Finding, ...], *, brief: bool = False) -> Iterator[Line]:
    """Yield each finding, with an empty line after it. A `brief` one leaves out how it was found, and how to again."""
    for finding in found[:_MOST_FINDINGS]:
        yield from _finding(finding, brief)
        yield Line()
    if len(found) > _MOST_FINDINGS:
        yield from (Line(_MARGIN, f"and {len(found) - _MOST_FINDINGS:,} more findings, which the JSON holds"), Line())


def verdict(report: RunOutcome, small_print: str = "") -> Iterator[Line]:
    """Yield the closing lines. The `small_print` is by default the count of checks and the cost."""
    label = f"{report.verdict.upper()}  ".ljust(len(_MARGIN))
    headline = "; ".join(filter(None, [wording.tally(report), wording.cleared(report)]))
    yield Line(label, headline, _STYLES[report.verdict], "bold")
    if caveat := wording.caveat(report):
        yield Line(" " * len(label), caveat)
    yield from _next_step(report, " " * len(label))
    yield Line(" " * len(label), small_print or f"{wording.coverage(report)}; {wording.cost(report)}", text_style="dim")


def _labelled(word: str, text: str, text_style: str = "") -> Line:
    return Line(f"{word} ".ljust(len(_MARGIN)), text, _STYLES.get(word, ""), text_style)


def _extent(report: RunOutcome) -> Iterator[Line]:
    """Yield a line for all that passed, and one for each reason why something was not tested."""
    passed = [check for check in report.checks if check.status == "passed"]
    if names := [f"{check.name} (in part)" if overview.mark(check) == "partly" else check.name for check in passed]:
        yield _labelled("passed", ", ".join(names))
    gaps = overview.gaps(report)
    shown = gaps if len(gaps) <= _MOST_GAPS else gaps[: _MOST_GAPS - 1]
    yield from (_labelled("skipped", str(gap), "dim") for gap in shown)
    if rest := dict.fromkeys(check for gap in gaps[len(shown) :] for check in gap.checks):
        yield _labelled("skipped", f"{', '.join(rest)}: in whole or in part, for other reasons", "dim")


def _next_step(report: RunOutcome, margin: str) -> Iterator[Line]:
    if not (step := wording.next_step(report)):
        return
    if unfinished := wording.unfinished(report):
        yield Line(f"{margin}left unfinished: ", ", ".join(unfinished), "bold")
    yield Line(f"{margin}next: ", step, "bold")
    if report.rerun:
        yield Line(f"{margin}  ", report.rerun, code=True)


def fitted(source: Iterable[Line], width: int | None = None) -> Iterator[Line]:
    """Make each line safe to print, and break it at its newlines and, if given, at `width`."""
    for line in source:
        label, rows = wording.printable(line.label), wording.printable(line.text).split("\n")
        if width and not line.code:
            room = max(width - len(label), 30)
            wrap = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False).wrap
            rows = [part for row in rows for part in wrap(row) or [""]]
        for index, row in enumerate(rows):
            yield line._replace(label=" " * len(label) if index else label, text=row)


def plain(source: Iterable[Line]) -> str:
    """Join lines without colour or wrapping."""
    return "\n".join((line.label + line.text).rstrip() for line in fitted(source))


def _checks(checks: tuple[CheckResult, ...]) -> Iterator[Line]:
    names = max((len(check.name) for check in checks), default=0) + 2
    statuses = max((len(check.status) for check in checks), default=0) + 2
    for check in checks:
        label = check.status.ljust(statuses) + check.name.ljust(names)
        for status, text in _outcomes(check):
            yield Line(label, text, _STYLES.get(check.status, ""), "dim" if status == "skipped" else "")
            label = " " * len(label)


def _outcomes(check: CheckResult) -> list[tuple[str, str]]:
    """Return at least one row for a check, each with its status."""
    outcomes = wording.without_repeats(wording.outcomes(check))
    last = []
    if len(outcomes) > _MOST_OUTCOMES:
        # What was left untested must not be crowded out by what passed.
        outcomes.sort(key=lambda outcome: outcome.status == "passed")
        rest = sum(len(outcome.subjects) for outcome in outcomes[_MOST_OUTCOMES - 1 :])
        del outcomes[_MOST_OUTCOMES - 1 :]
        last = [("skipped", f"and {rest:,} more, in the HTML and JSON reports")]
    rows = [(o.status, str(o) if o.status == check.status else f"[{o.status}] {o}") for o in outcomes]
    return [*rows, *last] or [(check.status, "")]


def _finding(finding: Finding, brief: bool) -> Iterator[Line]:
    yield _labelled(finding.severity, finding.message, "bold")
    if not brief and (guess := wording.guess(finding)):
        yield Line(_MARGIN, f"found by {finding.check}; {guess}", text_style="dim")
    if brief and finding.fix and finding.source:  # a fix says all that the other marks and the help could
        finding = replace(
            finding, source=replace(finding.source, marked=finding.source.marked[:1], reasons=()), help=""
        )
    for lead, source in (("--> ", finding.source), ("compare with ", finding.against)):
        if source:  # the reader has an editor at hand, and needs few lines around a mark
            yield from _source(source, lead, context=0 if brief else 1)
    for table in finding.tables:
        yield from _table(table)
    for fact in finding.evidence:
        yield Line(f"{_MARGIN}- ", fact)
    yield from _block("state", finding.state)
    yield from _block("traceback", finding.traceback)
    for title, text in (("likely mistake", finding.mistake), ("help", finding.help)):
        if text:
            yield Line(f"{_MARGIN}{title}: ", text, "bold")
    if finding.fix:
        yield Line(f"{_MARGIN}fix, ", f"tried {finding.fix_tried}:", "bold")
        for sign, text in patches.changed_lines(finding.fix):
            yield Line(f"{_MARGIN}{sign} ", text, _STYLES[sign], _STYLES[sign], code=True)
    if not brief:
        yield from _repetition(finding)


def _source(source: Source, lead: str, context: int) -> Iterator[Line]:
    yield Line(_MARGIN + lead, listing.place(source), "dim", code=True)
    rows = listing.rows(source, context)
    width = max((len(str(row.number)) for row in rows), default=0)
    for row in rows:
        if row.after_gap:
            yield Line(f"{_MARGIN}  {'':{width}} :", label_style="dim")
        sign, style = (">", "bold") if row.marked else (" ", "dim")
        yield Line(f"{_MARGIN}{sign} {row.number:{width}} | ", row.text, style, style, code=True)
        if row.reason:
            yield Line(f"{_MARGIN}  {'':{width}} | {'':{row.indent}}^ ", row.reason.replace("`", ""), "dim", "dim")


def _table(table: Table) -> Iterator[Line]:
    rows = [tuple(map(_cell, row)) for row in (table.columns, *table.rows[:_MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    pads = [str.rjust if numeric else str.ljust for numeric in wording.numeric_columns(table)]
    if table.title:
        yield Line(_MARGIN, f"{table.title}:")
    for index, row in enumerate(rows):
        cells = [pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=False)]
        yield Line(_MARGIN + "  ", "   ".join(cells).rstrip(), text_style="" if index else "bold", code=True)
    if len(table.rows) > _MOST_ROWS:
        rest = wording.counted(len(table.rows) - _MOST_ROWS, "more row")
        yield Line(_MARGIN + "  ", f"and {rest}, in the HTML and JSON reports", text_style="dim")


def _cell(text: str) -> str:
    return wording.printable(text).replace("`", "")


def _block(title: str, text: str | None) -> Iterator[Line]:
    if text:
        yield Line(f"{_MARGIN}{title}:", label_style="bold")
        yield Line(_MARGIN + "  ", text, code=True)


def _repetition(finding: Finding) -> Iterator[Line]:
    if finding.replay and finding.severity != "note":
        yield Line(f"{_MARGIN}replay: ", finding.replay, "bold", code=True)
    if finding.test:
        # Python minds indentation, so this alone starts at the left edge.
        yield Line(f"{_MARGIN}a small test that shows it:", label_style="bold")
        yield from (Line(), Line(text=finding.test.rstrip(), code=True))
