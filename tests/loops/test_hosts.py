"""A Loop beside coverage, a debugger, a notebook, numba and progress bars."""

import bdb
import linecache
import sys
import threading

import numpy as np
import pytest

import mcmcdebug as md
from tests.loops import gibbs_shapes
from tests.loops import metropolis_shapes as walks
from tests.loops.normal import MODEL, assert_steps_are_the_conditionals, draw_mu, draw_tau, opened, step_from


@pytest.mark.slow
def test_the_users_code_and_streams_are_left_as_they_were():
    code, state = gibbs_shapes.plain.__code__, np.random.get_state()[1].copy()
    sampler = opened(md.Loop(gibbs_shapes.plain)).sampler
    assert np.array_equal(np.random.get_state()[1], state)
    step_from(sampler, 1, {"mu": 0.0, "tau": 1.0}, np.ones(2))
    assert gibbs_shapes.plain.__code__ is code
    assert len(gibbs_shapes.plain(np.ones(2), np.random.default_rng(0))) == 1000


STEP, OPTIONS, RNG = 0.7, {"stretch": 1.5}, np.random.default_rng(0)


def test_the_users_settings_are_left_as_they_were():
    shrink = 0.9

    def program(y, rng):
        theta = np.zeros(2)
        for _ in range(1000):
            proposal = theta + STEP * OPTIONS["stretch"] * shrink * rng.normal(size=2)
            if np.log(rng.random()) < walks.level(proposal, y) - walks.level(theta, y):
                theta = proposal

    generator = RNG
    sampler = opened(md.Loop(program), walks.MODEL).sampler
    assert sampler.updates[0].scale
    assert (STEP, OPTIONS, shrink) == (0.7, {"stretch": 1.5}, 0.9)
    assert RNG is generator


@pytest.mark.slow
def test_a_debugger_stops_in_the_loop_and_keeps_its_hook():
    line, seen = gibbs_shapes.plain.__code__.co_firstlineno + 5, []

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_name == "plain" and frame.f_lineno == line:
                seen.append(frame.f_locals["mu"])
            self.set_continue()

    def check():
        hook = sys.gettrace()
        assert_steps_are_the_conditionals(opened(md.Loop(gibbs_shapes.plain)).sampler)
        assert sys.gettrace() == hook

    debugger, outer = Debugger(), sys.gettrace()
    debugger.set_break(gibbs_shapes.__file__, line)
    try:
        debugger.runcall(check)
    finally:
        debugger.clear_all_breaks()
        sys.settrace(outer)
    assert len(set(seen)) > 24


def test_coverage_sees_the_loops_lines_and_keeps_its_hook():
    coverage = pytest.importorskip("coverage")
    measure = coverage.Coverage(data_file=None, config_file=False, include=[gibbs_shapes.__file__], branch=True)
    with measure.collect():
        hook = sys.gettrace()
        assert_steps_are_the_conditionals(opened(md.Loop(gibbs_shapes.plain)).sampler)
        assert sys.gettrace() is hook
    first = gibbs_shapes.plain.__code__.co_firstlineno
    assert {first + 4, first + 5} <= set(measure.get_data().lines(gibbs_shapes.__file__))


CELL = """
def gibbs(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)
"""


def test_a_function_from_a_notebooks_cell(monkeypatch):
    name, names = "<ipython-input-3-5b1f>", {"draw_mu": draw_mu, "draw_tau": draw_tau, "__name__": "__main__"}
    exec(compile(CELL, name, "exec"), names)
    with pytest.raises(md.UsageError, match="needs the source of `gibbs`"):
        opened(md.Loop(names["gibbs"]))
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(keepends=True), name))
    assert_steps_are_the_conditionals(opened(md.Loop(names["gibbs"])).sampler)


@pytest.mark.slow
def test_a_progress_bar_shows_nothing_and_starts_no_thread(capfd):
    progress = pytest.importorskip("rich.progress")

    def program(y, rng):
        mu, tau = 0.0, 1.0
        for _ in progress.track(range(1000)):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)

    threads = threading.active_count()
    assert_steps_are_the_conditionals(opened(md.Loop(program)).sampler)
    assert threading.active_count() == threads
    assert not capfd.readouterr().out.strip()


@pytest.mark.slow
def test_a_numba_loop_is_audited_as_python_and_the_pass_says_so():
    numba = pytest.importorskip("numba")

    @numba.njit
    def compiled(y):
        mu, tau = 0.0, 1.0
        for _ in range(1000):
            precision = 1 + len(y) * tau
            mu = np.random.normal(tau * y.sum() / precision, precision**-0.5)
            tau = np.random.gamma(3 + len(y) / 2, 1 / (2 + np.sum((y - mu) ** 2) / 2))

    report = md.check(MODEL, md.Loop(lambda y, rng: compiled(y)), only="audit", effort="quick")
    assert report.verdict == "pass", str(report)
    assert [(entry.status, bool(entry.left_out)) for entry in report.checks[0].entries] == [("passed", True)] * 2
