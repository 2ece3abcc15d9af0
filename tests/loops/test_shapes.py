"""However a loop is written, its opened steps must be the program's own."""

import gc
import weakref

import numpy as np
import pytest

import mcmcdebug as md
from tests.loops import metropolis_shapes as walks
from tests.loops import object_shapes  # noqa: F401  (it adds to SHAPES)
from tests.loops.gibbs_shapes import SHAPES
from tests.loops.normal import (
    MODEL,
    assert_steps_are_the_conditionals,
    assert_sweeps_are_the_programs,
    density,
    draw_mu,
    draw_tau,
    opened,
    step_from,
)

# An inner loop makes the steps of these in turn. The audit tells them apart.
ONE_STEP = ["a_list_of_updates", "a_graph_of_nodes"]
COMMONEST = ["plain", "a_history_each", "growing_lists", "several_chains", "a_method", "a_generator", "seeds_itself"]
OTHER_DRAWS = ["predictions_are_drawn_too"]


def opened_shape(name):
    run, options = SHAPES[name]
    return opened(md.Loop(run, **options))


@pytest.mark.parametrize(
    "name",
    [
        name if name in COMMONEST else pytest.param(name, marks=pytest.mark.slow)
        for name in SHAPES
        if name not in (*ONE_STEP, *OTHER_DRAWS)
    ],
)
def test_a_gibbs_loop_is_cut_into_its_conditionals(name):
    sampler, note, _ = opened_shape(name)
    assert_steps_are_the_conditionals(sampler)
    assert note.severity == "note"


@pytest.mark.parametrize("name", ONE_STEP)
def test_a_loop_over_updates_is_one_step(name):
    sampler = opened_shape(name).sampler
    assert [update.name for update in sampler.updates] == ["mu_tau"]
    assert_sweeps_are_the_programs(sampler)


@pytest.mark.slow
def test_draws_that_move_nothing_make_no_step():
    assert [update.name for update in opened_shape("predictions_are_drawn_too").sampler.updates] == ["mu", "tau"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "scale"),
    [
        (walks.cached, 0.05),
        (walks.levels_in_a_history, 1),
        (walks.start_is_an_argument, 1),
        (walks.start_is_written_twice, 1),
        (walks.a_helper_keeps_the_cache, 1),
        (walks.rejects_by_continue, 1),
        (walks.starts_from_a_dict, 1),
        (walks.proposal_has_the_same_name, 1),
        (walks.first_proposal_is_accepted, 1),
        (walks.tuned_at_every_pass, 1),
        (walks.covariance_from_the_history, 1),
    ],
)
def test_a_cached_level_follows_the_state_and_tuning_starts_afresh(program, scale):
    sampler = opened(md.Loop(program), walks.MODEL).sampler
    for seed in range(40):
        params, y = walks.simulate(np.random.default_rng(100 + seed))
        theta, rng = 3 * params["theta"], np.random.default_rng(seed)
        proposal = theta + scale * rng.normal(size=2)
        accepted = np.log(rng.random()) < walks.level(proposal, y) - walks.level(theta, y)
        after = step_from(sampler, 0, {"theta": theta}, y, seed)
        assert after["theta"] == pytest.approx(proposal if accepted else theta)


@pytest.mark.slow
@pytest.mark.parametrize("program", [walks.noise_by_index, walks.noise_by_iteration, walks.noise_by_zip])
def test_noise_that_is_drawn_in_advance_is_fresh_for_each_state(program):
    sampler, note, _ = opened(md.Loop(program), walks.MODEL)
    assert not note.evidence
    ends = {step_from(sampler, 0, {"theta": np.full(2, 5.0)}, np.zeros(2))["theta"][0] for _ in range(60)}
    assert len(ends) > 10  # about half are accepted, so this fails once in ten million runs


@pytest.mark.slow
@pytest.mark.parametrize(("program", "why"), [(walks.annealed, "`heat`"), (walks.momentum_persists, "`velocity`")])
def test_a_loop_that_carries_more_than_its_params_is_run_whole(program, why):
    sampler, note, _ = opened(md.Loop(program), walks.MODEL)
    assert isinstance(sampler, md.WholeRun)
    assert why in note.evidence[0]
    assert np.shape(sampler.fit(np.zeros(2), 50, np.random.default_rng(0))["theta"]) == (50, 2)


@pytest.mark.slow
def test_an_outer_loop_that_makes_a_move_of_its_own_is_the_main_one():
    def program(y, rng):
        theta = np.zeros(2)
        for _ in range(500):
            for _ in range(12):
                theta = walks.walked(theta, y, rng)
            theta = y - theta

    source = opened(md.Loop(program), walks.MODEL).sampler.updates[0].fn.source
    assert "theta = y - theta" in source.text


@pytest.mark.slow
def test_the_moves_after_a_burn_in_are_the_ones_tested():
    def program(y, rng, burn=300):
        theta = np.zeros(2)
        for i in range(2000):
            if i < burn:  # noqa: SIM108
                theta = walks.walked(theta, y, rng)
            else:
                theta = rng.normal(y / 2, 0.5**0.5)

    sampler, note, _ = opened(md.Loop(program), walks.MODEL)
    after = step_from(sampler, 0, {"theta": np.ones(2)}, np.zeros(2))
    assert after["theta"] == pytest.approx(np.random.default_rng(0).normal(0, 0.5**0.5, 2))
    assert note.severity == "note"
    assert "`burn` was lowered" in note.evidence[-1]


def test_what_an_unwritten_row_holds_is_no_schedule():
    def program(y, rng):
        mu, tau = np.linspace(0, 1, 1000), np.ones(1000)  # as `np.empty` may leave it
        for i in range(1, 1000):
            mu[i] = draw_mu(y, tau[i - 1], rng)
            tau[i] = draw_tau(y, mu[i], rng)

    assert_steps_are_the_conditionals(opened(md.Loop(program)).sampler)


def test_the_copies_of_the_data_do_not_wait_for_the_garbage_collector():
    copies = weakref.WeakValueDictionary()

    def run(y, rng):
        copies[id(y)] = y
        tau = 1.0
        for _ in range(100):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)

    sampler = opened(md.Loop(run)).sampler
    gc.collect()
    before = len(copies)
    gc.disable()
    try:
        for seed in range(50):
            step_from(sampler, 0, {"mu": 0.0, "tau": 1.0}, np.full(6, float(seed)))
        assert len(copies) <= before + 1
    finally:
        gc.enable()


def walks_then_draws(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(200):
        proposal = mu + 2 * rng.normal()
        if np.log(rng.random()) < density(proposal, tau, y) - density(mu, tau, y):
            mu = proposal
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


def draws_in_two_halves(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(200):
        precision = 1 + len(y) * tau
        mu = rng.normal(tau * np.sum(y) / precision, (2 * precision) ** -0.5)
        mu += rng.normal(0, (2 + 2 * len(y) * tau) ** -0.5)
        tau = draw_tau(y, mu, rng)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "names"), [(walks_then_draws, ["mu", "mu_2", "tau"]), (draws_in_two_halves, ["mu", "tau"])]
)
def test_two_moves_of_one_param_are_cut_apart_only_after_an_accept_step(run, names):
    assert [update.name for update in opened(md.Loop(run)).sampler.updates] == names
    assert md.check(MODEL, md.Loop(run), only="contract,audit,invariance", effort="quick").verdict == "pass"
