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
