"""A report as one HTML page. The only module that imports jinja2, whose autoescaping keeps the user's text text."""

import html
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from markupsafe import Markup

from mcmcdebug.core.results import Finding, Plot, Source
from mcmcdebug.report import explanations, listing, overview, patches, sparklines, wording
from mcmcdebug.report.outcome import RunOutcome

if TYPE_CHECKING:
    from mcmcdebug.report.plots import Drawing

# These keep the page small enough to send, whatever the model's size. Each cut is stated where it is made.
_MOST_PLOTS, _MOST_FINDINGS, _MOST_ITEMS, _MOST_SOURCE_LINES, _MOST_CHARACTERS = 24, 20, 20, 40, 5000
_MOST_ROWS, _LARGE_TRACES = 300, 2
# A longer function is cut down to the lines near a mark, so that no mark is scrolled out of sight.
_MOST_MARKED_SOURCE_LINES, _CONTEXT = 20, 3
_SIGNS = {"passed": "✓", "partly": "◐", "failed": "✕", "warned": "!", "inconclusive": "?", "skipped": "\N{EN DASH}"}


class Listing(NamedTuple):
    """One report of a pytest run. `stem` is the name of its files, without a suffix, and `test` the id of its test."""

    stem: str
    test: str
    report: RunOutcome


def render(report: RunOutcome, *, in_frame: bool = False, index: str = "") -> str:
    """Return the page. `index` is the address of a page to link back to."""
    findings = report.findings[:_MOST_FINDINGS]
    groups = [*map(_full_size, findings), *(check.plots for check in report.checks)]
    figures = _figures(groups, first=len(findings))
    return _template("report.html").render(
        report=report,
        in_frame=in_frame,
        index=index,
        findings=list(zip(findings, figures, strict=False)),
        check_figures=dict(zip((check.name for check in report.checks), figures[len(findings) :], strict=True)),
        plots_left_out=sum(map(len, groups)) - sum(map(len, figures)),
        table=overview.table(report),
        tested=overview.tested(report),
        untested=overview.untested(report),
        unchosen=overview.unchosen(report),
    )


def framed(report: RunOutcome) -> str:
    """Return the page in a frame, so that its styles and a notebook's leave each other alone."""
    return (
        f'<iframe title="mcmcdebug report" sandbox srcdoc="{html.escape(render(report, in_frame=True))}" '
        'style="width: 100%; height: 680px; border: 1px solid #8884; border-radius: 6px; resize: vertical"></iframe>'
    )


def index(listings: Iterable[Listing], failures: Mapping[str, str], stopped: str = "") -> str:
    """Return the page that links to the reports of a pytest run, worst first.

    `failures` has the error of each test that failed and each file that was not collected, with or without a report.
    `stopped` is why the run did not reach its end, if it did not.
    """
    ranked = sorted(listings, key=lambda row: (wording.rank(overview.overall(row.report)), row.report.subject))
    explained = {row.test for row in ranked if row.report.verdict != "pass"}
    others = {test: error for test, error in failures.items() if test not in explained}
    return _template("index.html").render(listings=ranked, failures=failures, unexplained=others, stopped=stopped)


def _full_size(finding: Finding) -> tuple[Plot, ...]:
    """A trace that is drawn in a row of a table is drawn large too only if it is among the worst."""
    small = list(sparklines.traces(finding).values())[_LARGE_TRACES:]
    return tuple(plot for plot in finding.plots if not any(plot is other for other in small))


def _figures(groups: list[tuple[Plot, ...]], *, first: int) -> list[list["Drawing"]]:
    """Draw as many plots as fit: those of the `first` groups, then one from each other group in turn."""
    places = [(group, place) for group, plots in enumerate(groups) for place in range(len(plots))]
    places.sort(key=lambda pair: (0, *pair) if pair[0] < first else (1, *pair[::-1]))
    figures: list[list[Drawing]] = [[] for _ in groups]
    for group, place in places[:_MOST_PLOTS]:
        from mcmcdebug.report.plots import draw

        figures[group].append(draw(groups[group][place], f"plot{group}-{place}"))
    return figures


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcmcdebug.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "numbered": _numbered, "place": listing.place, "reflowed": _reflowed}
    environment.filters["changed_lines"] = patches.changed_lines
    environment.globals |= {"most_rows": _MOST_ROWS, "sparklines": sparklines, "explanation": explanations.of}
    environment.globals |= {"mark": overview.mark, "overall": overview.overall}
    environment.globals |= {"wording": wording, "signs": _SIGNS, "most": _MOST_ITEMS, "question": explanations.question}
    return environment.get_template(name)


def _shown(value: Any) -> Any:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    cut = " ... (cut short; the JSON has it all)" if len(value) > _MOST_CHARACTERS else ""
    return wording.printable(value[:_MOST_CHARACTERS]) + cut


def _prose(text: str) -> Markup:
    """Set what stands between backticks as code."""
    parts = _shown(text).split("`")
    if len(parts) % 2 == 0:
        parts[-2:] = ["`".join(parts[-2:])]
    return Markup().join(Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts))


def _reflowed(state: str) -> str:
    """Undo numpy's breaks within a row of numbers, since the page breaks lines at its own width."""
    return re.sub(r",\n +(?=[-\d])", ", ", state)


def _numbered(source: Source) -> list[listing.Row]:
    """Return the function whole if it is short, and otherwise its head and the lines near a mark."""
    length = len(source.text.rstrip().split("\n"))
    head = 1 if source.marked and length > _MOST_MARKED_SOURCE_LINES else min(length, _MOST_SOURCE_LINES)
    return listing.rows(source, _CONTEXT, head)
