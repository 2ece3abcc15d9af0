import math
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

from mcmcdebug.chains.plots import paths
from mcmcdebug.core.results import CheckResult, Entry, Plot, Series, Source, Table
from mcmcdebug.report import overview, page, plots, sparklines
from tests import reports


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


def test_the_page_runs_from_the_verdict_to_the_small_print():
    text = Parsed(page.render(reports.report())).text
    marks = ["1 fault", "def log_walk", "missing Jacobian", "gibbs", "Evidence", "How to read drift", "What was tested"]
    places = [text.index(mark) for mark in [*marks, "What was not tested", "it is for a whole run", "Seed", "0.1.0"]]
    assert places == sorted(places)
    assert "Not chosen for this run: contract, density" in text


def test_the_users_text_stays_text():
    parsed = Parsed(page.render(reports.report(reports.AWKWARD)))
    assert not {"script", "img"} & {tag for tag, _ in parsed.tags}
    assert reports.AWKWARD in parsed.text
    assert any(label.startswith(reports.AWKWARD) for label in parsed.values("aria-label"))


def test_marked_lines_show_in_their_context_with_the_table():
    parsed = Parsed(page.render(reports.report(findings=(reports.marked(reports.AWKWARD),))))
    assert [attrs["data-line"] for _, attrs in parsed.tags if attrs.get("class") == "marked"] == ["7", "140", "141"]
    assert parsed.values("data-line") == ["6", "7", "⋮", "100", "⋮", *map(str, range(137, 145))]
    assert "15.83" in parsed.text
    assert not {"script", "img"} & {tag for tag, _ in parsed.tags}


def test_the_code_to_compare_with_is_shown_too():
    against = Source("model.py", 3, f"def simulate(rng):\n\n    x = 1  # {reports.AWKWARD}\n\n    y = 2\n", (5,))
    report = reports.report(findings=(reports.finding(against=against),))
    assert "Compare with model.py:5" in Parsed(page.render(report)).text
    assert reports.AWKWARD in Parsed(page.render(report)).text
    assert f"compare with model.py:5\n         > 5 | x = 1  # {reports.AWKWARD}\n         - " in str(report)


def test_each_row_has_its_trace_and_only_the_worst_are_drawn_large():
    lines = tuple(Series(f"chain {k}", "line", (0.0, 1.0, 2.0), (0.0, k, math.nan)) for k in (1.0, 2.0))
    traces = tuple(Plot(f"Trace of v{i}", "", "iteration", f"v{i}", lines) for i in range(200))
    table = Table("", ("variable", "R-hat"), tuple((plot.y_label, "1.5") for plot in traces))
    html = page.render(reports.report(checks=(), findings=(reports.finding(tables=(table,), plots=traces),)))
    assert Parsed(html).values("points") == ["0,36 180,18", "0,36 180,0"] * 200
    assert (html.count("<figure>"), "Not shown" in html) == (2, False)


def test_an_unfinished_run_says_what_is_left_and_how_to_finish():
    checks = (CheckResult("contract", "passed"), CheckResult("invariance", "inconclusive", "time ran out"))
    command = "mcmcdebug check 'a <b>.py' --seed 3"
    fields = {"findings": (), "checks": checks, "stopped": "time_limit", "rerun": command}
    report = reports.report(verdict="inconclusive", **fields)
    for text, left in ((Parsed(page.render(report)).text, "? (invariance)"), (str(report), "unfinished: invariance")):
        assert all(part in text for part in (left, "no time limit", command))
    assert command not in str(reports.report(verdict="pass", **fields))


@pytest.mark.slow
def test_a_crash_leads_with_its_values_and_another_fault_with_what_was_seen():
    def lead(**fields):
        html = page.render(reports.report(findings=(reports.finding(**fields),)))
        return Parsed(html).text.partition("See the evidence")[0]

    state = "y = array([1, 2,\n       -3])\nm = array([[1],\n       [2]])"
    assert "y = array([1, 2, -3])\nm = array([[1],\n       [2]])" in lead(error="ValueError", state=state)
    assert "What was seen: too small" in lead(evidence=("too small", "in all trials"))


def test_backticks_make_code_and_nothing_more():
    html = page.render(reports.report("a `<b>` and a stray ` <i>"))
    assert "a <code>&lt;b&gt;</code> and a stray ` &lt;i&gt;" in html


def test_ids_are_unique_and_links_lead_somewhere():
    found = (reports.finding(), reports.finding(severity="warning"), reports.finding(severity="note"))
    parsed = Parsed(page.render(reports.report(findings=found)))
    ids = parsed.values("id")
    assert len(ids) == len(set(ids))
    assert {link[1:] for link in parsed.values("href") + parsed.values("xlink:href") if link != "data:,"} <= set(ids)


def test_the_table_crosses_updates_with_the_checks_that_test_them():
    table = overview.table(reports.report())
    assert table.columns == ["audit", "invariance"]
    statuses = {name: [cell.status for cell in cells] for name, cells in table.rows.items()}
    assert statuses == {"gibbs": ["passed", "passed"], "log_walk": ["failed", "skipped"]}


def test_a_variable_is_not_taken_for_the_step_that_is_named_after_it():
    checks = tuple(CheckResult(name, "passed", "", (Entry("mu", "passed", ""),)) for name in ("audit", "density"))
    assert overview.table(reports.report(updates=("mu",), checks=checks)).columns == ["audit"]


def test_a_reason_that_checks_share_is_given_once():
    checks = tuple(CheckResult(name, "skipped", "there is no sampler") for name in ("audit", "mixing"))
    text = Parsed(page.render(reports.report(checks=checks))).text.partition("What was not tested")[2]
    assert [text.count(part) for part in ("Do chains from different starts agree", "there is no sampler")] == [1, 1]


def test_without_updates_the_table_shows_the_worst_subjects():
    entries = tuple(Entry(f"x[{i}]", "warned" if i == 700 else "passed", "") for i in range(1000))
    table = overview.table(reports.report(updates=(), checks=(CheckResult("mixing", "warned", "", entries),)))
    assert "x[700]" in table.rows
    assert len(table.rows) + table.left_out == 1000 < table.left_out + 20


@pytest.mark.slow
def test_a_huge_report_makes_a_small_page():
    entries = tuple(Entry(f"x[{i}]", "passed", f"to {i}") for i in range(10_000))
    cloud = Series("x", "points", tuple(map(float, range(10_000))), tuple(np.sin(np.arange(10_000.0) ** 2).tolist()))
    check = CheckResult("recovery", "passed", "", entries, (Plot("cloud", "", "", "", (cloud,)),) * 100)
    html = page.render(reports.report(checks=(check,), findings=(reports.finding("long " * 10**5),)))
    assert len(html.encode()) < 3_000_000
    for admission in ("Only some of the points are drawn", "77 more plots", "9,980 more results", "cut short"):
        assert admission in html


@pytest.mark.parametrize("place", [0, 1, 54_321, 99_998, 99_999])
def test_every_thinning_of_a_trace_keeps_a_single_fall_and_is_admitted(place):
    y = np.sin(np.arange(100_000.0))
    y[place] = -30
    saved = paths("y", {"chain": y}, "")
    (line,) = saved.series
    assert (len(line.y) <= 120, line.thinned_from, line.x[np.argmin(line.y)], min(line.y)) == (True, len(y), place, -30)
    whole = replace(saved, series=(Series("chain", "line", tuple(np.arange(1e5)), tuple(y)),))
    for plot in (saved, whole):
        drawing = plots.draw(plot, "p")
        assert "100,000" in drawing.omissions
        assert "\N{MINUS SIGN}30<" in drawing.svg
    assert min(y for _, y in sparklines._points(whole.series[0])) == -30
    assert plots.draw(paths("y", {"chain": y[:120]}, ""), "p").omissions == ""


def test_ticks_can_have_names_which_stay_text():
    svg = Parsed(str(plots.draw(replace(reports.plot(size=2), x_ticks=("0,1", reports.AWKWARD)), "p").svg))
    assert all(name in svg.text for name in ("0,1", reports.AWKWARD))
    assert not {"script", "img"} & {tag for tag, _ in svg.tags}


@pytest.mark.parametrize("entry", [Entry("u", "skipped", "its bracket"), Entry("u", "passed", "agrees", "its bracket")])
def test_a_check_that_left_out_a_step_or_a_part_of_one_is_not_ticked(entry):
    audit = CheckResult("audit", "passed", "", (Entry("v", "passed", "agrees"), entry))
    html = page.render(reports.report(updates=("u", "v"), checks=(audit,)))
    signs = Parsed(html.partition('"Results by check"')[2].partition("</section>")[0]).values("aria-label")
    assert signs == ["partly" if entry.left_out else "skipped", "passed", "partly"]
    assert "its bracket" in html.partition('id="untested"')[2]


@pytest.mark.slow
def test_rows_and_findings_that_are_out_of_sight_are_counted():
    table = Table("", ("name",), tuple((f"row {i}",) for i in range(47)))
    found = (reports.finding(tables=(table,)), *[reports.finding(severity="note")] * 8)
    html = page.render(reports.report(findings=found))
    assert html.index("row 19<") < html.index("<summary>27 more rows") < html.index("row 20<") < html.index("row 46<")
    assert '"#finding-7">and 3 more findings' in html


def test_the_index_marks_each_report_by_its_own_verdict_and_lists_every_failure():
    note = (reports.finding("only a note", severity="note"),)
    made = {
        "fails": reports.report(),
        "passes": reports.report(verdict="pass", findings=note),
        "times_out": reports.report(verdict="inconclusive", findings=note, reason="time ran out"),
    }
    listings = [page.Listing(name, name, replace(report, subject=name)) for name, report in made.items()]
    index = Parsed(page.index(listings, dict.fromkeys([*made, "no_report"], reports.AWKWARD)))
    assert index.values("aria-label") == ["failed", "failed", "failed", "inconclusive", "passed"]
    assert (index.text.count(reports.AWKWARD), "4 failures" in index.text) == (2, True)
    assert ("time ran out" in index.text, "only a note" in index.text) == (True, False)


@pytest.mark.parametrize("log_x", [False, True])
@pytest.mark.parametrize(
    "values", [(), (0.0,), (math.nan, math.nan), (-1e308, math.inf, 1e308), (1e8, 1e8 + 1e-7), (1e-320, 1e140)], ids=str
)
def test_any_numbers_can_be_drawn(values, log_x):
    series = tuple(replace(layer, x=values, y=values, upper=values[:1]) for layer in reports.plot().series)
    assert plots.draw(Plot("", "", "", "", series, log_x), "p").svg.startswith("<svg")


def test_the_page_neither_follows_nor_changes_matplotlibs_settings():
    usual = page.render(reports.report())
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9, "svg.fonttype": "path"}):
        assert page.render(reports.report()) == usual
        assert matplotlib.rcParams["lines.linewidth"] == 9
        assert matplotlib.rcParams["svg.fonttype"] == "path"


def test_a_notebook_gets_the_page_in_a_frame():
    [(tag, attributes)] = Parsed(reports.report(reports.AWKWARD)._repr_html_()).tags
    assert tag == "iframe"
    assert reports.AWKWARD in Parsed(attributes["srcdoc"]).text


def test_text_and_json_need_no_heavy_library(tmp_path):
    code = (
        "import sys; from mcmcdebug import Report; r = Report.from_json(sys.argv[1]); str(r); r.to_json(sys.argv[2]); "
        "print({'matplotlib', 'jinja2', 'numpy', 'rich'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, reports.SCHEMA_1, tmp_path / "r.json"]
    assert subprocess.check_output(command, text=True).strip() == "set()"
