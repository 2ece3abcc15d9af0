"""A loop that cannot end is stopped at the user's line, even in the first pass, and a long one is left to finish."""

import pytest

import mcmcdebug as md
from tests.loops.normal import MODEL, assert_steps_are_the_conditionals, draw_mu, draw_tau, opened


def stepping_out(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        while tau > 0:
            tau += 1
        tau = draw_tau(y, mu, rng)


def rejecting(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        while (proposed := draw_tau(y, mu, rng)) > 0:
            pass
        tau = proposed


def long_start(y, rng):
    mu, tau, tries = 0.0, 1.0, 0
    while tries < 5000:
        tries += 1
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@pytest.mark.parametrize("program", [stepping_out, rejecting])
def test_an_endless_inner_loop_is_shown_and_not_accused(program):
    report = md.check(MODEL, md.Loop(program), call_timeout=1)
    (finding,) = [finding for finding in report.findings if finding.code == "hang"]
    assert (report.verdict, finding.severity) == ("inconclusive", "warning")
    assert finding.source.marked[0] - program.__code__.co_firstlineno in (4, 5)


def test_a_long_loop_in_the_set_up_is_left_to_finish():
    assert_steps_are_the_conditionals(opened(md.Loop(long_start)).sampler)
