"""One Gibbs sampler, written in the many ways that people write one. All make the same draws."""

import contextlib
import functools
import io
import itertools
import logging
import sys
import time

import numpy as np
import pandas as pd

from tests.loops.normal import density, draw_mu, draw_tau

SHAPES = {}


def shape(run=None, **options):
    if run is None:
        return functools.partial(shape, **options)
    SHAPES[run.__name__] = run, options
    return run


@shape
def plain(y, rng):
    mu, tau, kept = 0, 1, []
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)
        kept.append((mu, tau))
    return kept


@shape
def no_start_for_the_first_variable(y, rng):
    tau = 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@shape
def a_history_each(y, rng):
    mu, tau = np.empty(1000), np.ones(1000)
    for i in range(1, 1000):
        mu[i] = draw_mu(y, tau[i - 1], rng)
        tau[i] = draw_tau(y, mu[i], rng)


@shape()
def a_history_with_named_fields(y, rng):
    chain = np.ones(1000, dtype=[("mu", float), ("tau", float)])
    for i in range(1, 1000):
        chain["mu"][i] = draw_mu(y, chain["tau"][i - 1], rng)
        chain["tau"][i] = draw_tau(y, chain["mu"][i], rng)


@shape(names={"mu": "chain[0]", "tau": "chain[1]"})
def one_history_in_columns(y, rng):
    chain = np.ones((2, 1000))
    for j in range(999):
        chain[0, j + 1] = draw_mu(y, chain[1, j], rng)
        chain[1, j + 1] = draw_tau(y, chain[0, j + 1], rng)


@shape(names={"mu": "chain[:, 0]", "tau": "chain[:, 1]"})
def a_row_is_copied_and_then_changed(y, rng):
    chain = np.ones((1000, 2))
    for t in range(1, 1000):
        chain[t] = chain[t - 1]
        chain[t, 0] = draw_mu(y, chain[t, 1], rng)
        chain[t, 1] = draw_tau(y, chain[t, 0], rng)


@shape
def growing_lists(y, rng):
    trace = {"mu": [0.0], "tau": [1.0]}
    while len(trace["mu"]) < 1000:
        trace["mu"].append(draw_mu(y, trace["tau"][-1], rng))
        trace["tau"].append(draw_tau(y, trace["mu"][-1], rng))


@shape
def growing_arrays(y, rng):
    mu, tau = np.array([0.0]), np.array([1.0])
    for _ in range(1000):
        mu = np.append(mu, draw_mu(y, tau[-1], rng))
        tau = np.append(tau, draw_tau(y, mu[-1], rng))


@shape
def a_list_of_dicts(y, rng):
    states = [{"mu": 0.0, "tau": 1.0}]
    for _ in range(1000):
        state = dict(states[-1])
        state["mu"] = draw_mu(y, state["tau"], rng)
        state["tau"] = draw_tau(y, state["mu"], rng)
        states.append(state)


@shape
def old_and_new(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        new_mu = draw_mu(y, tau, rng)
        new_tau = draw_tau(y, new_mu, rng)
        mu, tau = new_mu, new_tau
    return mu


@shape
def a_data_frame_for_a_record(y, rng):
    record, mu, tau = pd.DataFrame(columns=["mu", "tau"], index=range(200), dtype=float), 0.0, 1.0
    for i in range(200):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)
        record.loc[i] = mu, tau


@shape
def the_param_is_only_reported(y, rng):
    variance = 1.0
    for _ in range(1000):
        mu = draw_mu(y, 1 / variance, rng)
        variance = 1 / draw_tau(y, mu, rng)
        tau = 1 / variance
    return tau


@shape
def a_function_of_the_param_is_carried(y, rng):
    sd = 1.0
    for _ in range(1000):
        mu = draw_mu(y, sd**-2, rng)
        tau = draw_tau(y, mu, rng)
        sd = 1 / np.sqrt(tau)


@shape
def params_are_packed_in_a_vector(y, rng):
    x = np.zeros(2)
    for _ in range(1000):
        x[0] = mu = draw_mu(y, np.exp(x[1]), rng)
        x[1] = np.log(draw_tau(y, x[0], rng))
        tau = np.exp(x[1])
    return mu, tau


@shape
def residuals_are_kept_up(y, rng):
    mu, tau = 0.0, 1.0
    residuals = y - mu
    for _ in range(1000):
        residuals += mu
        mu = draw_mu(residuals, tau, rng)
        residuals -= mu
        tau = draw_tau(residuals, 0.0, rng)


@shape
def several_chains(y, rng):
    draws = np.zeros((4, 1000, 2))
    for chain in range(4):
        mu, tau = rng.normal(), rng.gamma(2)
        for i in range(1000):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
            draws[chain, i] = mu, tau


@shape
def several_chains_in_histories(y, rng):
    mu, tau = np.zeros((3, 1000)), np.ones((3, 1000))
    for c in range(3):
        for i in range(1, 1000):
            mu[c, i] = draw_mu(y, tau[c, i - 1], rng)
            tau[c, i] = draw_tau(y, mu[c, i], rng)


@shape
def many_short_chains(y, rng):
    ends = []
    for _ in range(50):
        mu, tau = 0.0, 1.0
        for _ in range(100):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
        ends.append(mu)


@shape
def thinned_by_an_inner_loop(y, rng):
    mu, tau, kept = 0.0, 1.0, []
    for _ in range(500):
        for _ in range(3):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
        kept.append(mu)


@shape
def burn_in_and_then_sampling(y, rng):
    mu, tau, kept = 0.0, 1.0, []

    def sweep():
        nonlocal mu, tau
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)

    for _ in range(200):
        sweep()
    for _ in range(1000):
        sweep()
        kept.append(mu)


def _sweep(y, mu, tau, rng):
    mu = draw_mu(y, tau, rng)
    tau = draw_tau(y, mu, rng)
    return mu, tau


@shape
def a_helper_returns_the_state(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu, tau = _sweep(y, mu, tau, rng)


def _renaming_sweep(y, t, rng):
    m = draw_mu(y, t, rng)
    t_new = draw_tau(y, m, rng)
    return m, t_new


@shape
def a_helper_has_other_names(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu, tau = _renaming_sweep(y, tau, rng)
    return mu


@shape
def noisy(y, rng):
    mu, tau, total, began = 0.0, 1.0, 0.0, time.time()
    with contextlib.redirect_stderr(io.StringIO()):
        for i in itertools.count():
            if i % 10 == 0:
                print(f"pass {i}, {time.time() - began:.1f} s")
                sys.stdout.write(".")
                logging.getLogger(__name__).debug("level %s", density(mu, tau, y))
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
            total += mu
            if i < 100:
                continue
            if i > 1000:
                break


@shape
def seeds_itself(y, rng):
    rng = np.random.default_rng(42)
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


def _one_chain(y, seed):
    rng = np.random.Generator(np.random.PCG64(seed))
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@shape
def a_seed_for_each_chain(y, rng):
    return [_one_chain(y, seed) for seed in np.random.SeedSequence(7).spawn(4)]


@shape
def a_child_of_its_own_generator(y, rng):
    return [_with(y, child) for child in np.random.default_rng(1).spawn(2)]


@shape
def a_child_of_our_generator(y, rng):
    return [_with(y, child) for child in rng.spawn(2)]


def _with(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@shape
def draws_through_the_bit_generator(y, rng):
    """As a library in C does."""
    rng = np.random.default_rng(1)
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        mu = _through_bits(draw_mu, y, tau, rng)
        tau = draw_tau(y, mu, rng)


def _through_bits(draw, y, given, rng):
    return draw(y, given, _Compiled(rng.bit_generator))


class _Compiled(np.random.Generator):
    pass


def _states(y, rng):
    state = {"mu": 0.0, "tau": 1.0}
    while True:
        state["mu"] = draw_mu(y, state["tau"], rng)
        state["tau"] = draw_tau(y, state["mu"], rng)
        yield dict(state)


@shape
def a_generator(y, rng):
    return list(itertools.islice(_states(y, rng), 1000))


@shape
def a_generator_and_a_loop_that_asks(y, rng):
    kept = []
    for i, state in enumerate(_states(y, rng)):
        kept.append(state)
        if i == 1000:
            break


@shape
def options_that_are_switched_on(y, rng, *, learn=True):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        if learn:
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)


@shape
def a_try_around_the_steps(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        try:
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
        except KeyboardInterrupt:
            break


@shape
def a_search_for_the_start(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(30):
        mu = tau * y.sum() / (1 + len(y) * tau)
        tau = (2 + len(y) / 2) / (2 + np.sum((y - mu) ** 2) / 2)
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


@shape
def predictions_are_drawn_too(y, rng):
    mu, tau, new = 0.0, 1.0, []
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)
        new.append(rng.normal(mu, tau**-0.5))


@shape
def a_short_run(y, rng):
    mu, tau = np.zeros(10), np.ones(10)
    for i in range(1, 10):
        mu[i] = draw_mu(y, tau[i - 1], rng)
        tau[i] = draw_tau(y, mu[i], rng)
