"""The set-up is run for every new state, so what makes it dear is cut down. Nothing here is timed."""

import sys

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.loops.finding import counts
from tests.loops.normal import MODEL, assert_steps_are_the_conditionals, draw_mu, draw_tau, opened


def count(what, value=1):
    """Keep a tally outside the program's own variables."""
    sys.mcmcdebug_tally.append((what, value))


@pytest.fixture
def tally(monkeypatch):
    monkeypatch.setattr(sys, "mcmcdebug_tally", [], raising=False)
    return sys.mcmcdebug_tally


def centred_in_place(y):
    shift = y.mean()
    y -= shift
    return shift


def test_a_set_up_may_change_the_data_in_place_and_take_views():
    def program(y, rng):
        original = y.copy()
        shift = centred_in_place(y)
        view = original[:]
        original += 1
        mu, tau = 0.0, 1.0
        for _ in range(1000):
            mu = draw_mu(y + shift, tau, rng)
            tau = draw_tau(view - 1, mu, rng)

    sampler = opened(md.Loop(program)).sampler
    for _ in range(2):
        assert_steps_are_the_conditionals(sampler)


@pytest.mark.slow
def test_a_million_passes_are_not_prepared_for(tally):
    def program(y, rng, draws, burn):
        kept = np.full((draws - burn, 2), np.nan)
        count("rows", len(kept))
        mu, tau = 0.0, 1.0
        for i in range(draws):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
            if i >= burn:
                kept[i - burn] = mu, tau

    sampler, note, _ = opened(md.Loop(lambda y, rng: program(y, rng, 10**6, 10**5)))
    assert sum(rows > counts.SHORT for _, rows in tally) <= 2
    assert "`draws` was lowered, to keep the set-up short" in note.evidence
    assert_steps_are_the_conditionals(sampler)


def test_a_count_on_which_the_moves_depend_is_left_alone():
    def program(y, rng, draws=10**5):
        weight = draws / (10**5 + 0.5)
        mu, tau = 0.0, 1.0
        for _ in range(draws):
            mu = draw_mu(y, tau, rng) * weight / (10**5 / (10**5 + 0.5))
            tau = draw_tau(y, mu, rng)

    assert_steps_are_the_conditionals(opened(md.Loop(program), MODEL).sampler)


@pytest.mark.parametrize("failing", ["mu", "tau"])
def test_a_crash_in_a_sweep_that_is_made_in_one_call_is_laid_on_its_step(tally, failing):
    def checked(name, value):
        if (name, "fails") in sys.mcmcdebug_tally:
            raise ZeroDivisionError
        return value

    def program(y, rng):
        mu, tau = 0.0, 1.0
        for _ in range(1000):
            mu = checked("mu", draw_mu(y, tau, rng))
            tau = checked("tau", draw_tau(y, mu, rng))

    user, rng = UserCode(MODEL, opened(md.Loop(program)).sampler, Guard(20)), np.random.default_rng(0)
    chain = user.fresh(user.simulate(rng))
    chain.sweep(rng)
    tally.append((failing, "fails"))
    with pytest.raises(UserCodeError) as caught:
        chain.sweep(rng)
    assert (caught.value.culprit, caught.value.raised) == (failing, "ZeroDivisionError")
    assert user.calls["update"] == (3 if failing == "mu" else 4)


def by_the_data(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(100 if len(y) == 1 else 1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@pytest.mark.parametrize("size", [1, 6])
def test_a_fit_that_does_not_read_its_warm_up_returns_the_states_after_it(size):
    fit, y = opened(md.Loop(by_the_data)).sampler.whole.fit, np.arange(size, dtype=float)
    rng, states = np.random.default_rng(0), []
    for _ in range(2 if size == 1 else 1):  # a run that ends within the warm-up is made again, and read
        mu, tau = 0.0, 1.0
        for _ in range(100 if size == 1 else fit.warm_up + 20):
            tau = draw_tau(y, mu := draw_mu(y, tau, rng), rng)
            states.append(mu)
    assert fit.outlasts
    assert fit(y, 20, np.random.default_rng(0))["mu"] == states[-20:]


def test_a_run_whose_record_is_in_doubt_is_taken_to_its_end_and_not_begun_again(tally):
    def program(y, rng):
        mu, tau, kept = 0.0, np.ones(1), []
        for i in range(5000):
            count("pass", i)
            mu = draw_mu(y, tau[0], rng)
            tau[0] = draw_tau(y, mu, rng)
            kept.append(tau)
        return kept

    assert [finding.code for finding in opened(md.Loop(program)).findings] == ["stored_without_copy"]
    assert (tally.count(("pass", 250)), tally.count(("pass", 4999))) == (1, 1)
