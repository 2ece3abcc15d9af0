"""A loop that cannot end is stopped at the user's line, even in the first pass, and a long one is left to finish."""

import itertools

import numpy as np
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


def counting_tries(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        for _ in itertools.count():
            proposed = draw_tau(y, mu, rng)
        tau = proposed


def long_start(y, rng):
    mu, tau, tries = 0.0, 1.0, 0
    while tries < 5000:
        tries += 1
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


SIZE = 2000


def draw_each(z, mu, rng):
    for i in range(SIZE):
        z[i] = rng.normal(mu)


def one_by_one(y, rng):
    mu, z = 0.0, np.zeros(SIZE)
    for _ in range(15):
        for i in range(SIZE):
            z[i] = rng.normal(mu)
        mu = rng.normal(z.mean(), SIZE**-0.5)


def in_a_helper(y, rng):
    mu, z = 0.0, np.zeros(SIZE)
    for _ in range(15):
        draw_each(z, mu, rng)
        mu = rng.normal(z.mean(), SIZE**-0.5)


def at_random_sites(y, rng):
    mu, z = 0.0, np.zeros(SIZE)
    for _ in range(15):
        for i in rng.integers(SIZE, size=SIZE):
            z[i] = rng.normal(mu)
        mu = rng.normal(z.mean(), SIZE**-0.5)


def started_one_by_one(y, rng):
    mu, z = 0.0, np.zeros(SIZE)
    for i in range(SIZE):
        z[i] = rng.normal()
    for _ in range(15):
        z = rng.normal(mu, 1, SIZE)
        mu = rng.normal(z.mean(), SIZE**-0.5)


@pytest.mark.parametrize("program", [one_by_one, in_a_helper, at_random_sites, started_one_by_one])
def test_a_loop_over_thousands_of_values_is_not_taken_for_the_main_one(program):
    model = md.Model(lambda rng: ({"mu": rng.normal(), "z": rng.normal(size=SIZE)}, np.zeros(1)))
    assert [update.name for update in opened(md.Loop(program), model).sampler.updates] == ["z", "mu"]


def test_nor_is_it_where_no_simulate_gives_the_shape_of_the_only_param():
    def program(y, rng):
        z = np.zeros(SIZE)
        for _ in range(15):
            draw_each(z, y[0], rng)

    model = md.Model(log_joint=lambda p, y: -np.sum((p["z"] - y[0]) ** 2) / 2)
    sampler = opened(md.Loop(program), model, data=np.ones(1)).sampler
    assert sampler.init(np.ones(1), np.random.default_rng(0))["z"] == pytest.approx(
        np.random.default_rng(0).normal(1, 1, SIZE)
    )


@pytest.mark.slow
@pytest.mark.parametrize("program", [stepping_out, rejecting, counting_tries])
def test_an_endless_inner_loop_is_shown_and_not_accused(program):
    report = md.check(MODEL, md.Loop(program), call_timeout=1)
    (finding,) = [finding for finding in report.findings if finding.code == "hang"]
    assert (report.verdict, finding.severity) == ("inconclusive", "warning")
    assert finding.source.marked[0] - program.__code__.co_firstlineno in (4, 5)


def test_a_long_loop_in_the_set_up_is_left_to_finish():
    assert_steps_are_the_conditionals(opened(md.Loop(long_start)).sampler)
