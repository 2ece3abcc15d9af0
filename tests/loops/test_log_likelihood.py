"""A sum of conditionals along a sweep is no log likelihood. Any function of the state is left alone."""

import inspect

import numpy as np
import pytest
from scipy.special import betaln

import mcmcdebug as md

CHANCE = np.array([0.2, 0.8])


def simulate(rng):
    z = rng.binomial(1, rng.beta(1, 1), 6)
    return {"z": z}, rng.binomial(3, CHANCE[z])


def log_likelihood(z, y):
    return np.sum(y * np.log(CHANCE[z]) + (3 - y) * np.log(1 - CHANCE[z]))


def log_joint(params, y):
    z = params["z"]
    return betaln(1 + z.sum(), 1 + len(z) - z.sum()) + log_likelihood(z, y)


def conditional(z, i, y):
    ones = z.sum() - z[i]
    weights = np.array([len(z) - ones, 1 + ones]) * CHANCE ** y[i] * (1 - CHANCE) ** (3 - y[i])
    return weights / weights.sum()


def sums_conditionals(y, rng):
    z, trace = np.zeros(len(y), int), []
    for _ in range(500):
        ll = 0.0
        for i in range(len(y)):
            p = conditional(z, i, y)
            z[i] = rng.choice(2, p=p)
            ll += np.log(p[z[i]])  # marked
        trace.append(ll)


def sweep(z, y, rng):
    total = 0
    for i in range(len(y)):
        p = conditional(z, i, y)
        k = rng.choice(2, p=p)
        total = total - np.log(p[k])  # marked
        z[i] = k
    return total


def sums_them_in_a_helper(y, rng):
    z, trace = np.zeros(len(y), int), np.zeros(500)
    for t in range(500):
        score = sweep(z, y, rng)
        if t > 100:
            trace[t] = score


def records_the_log_joint(y, rng):
    z, trace = np.zeros(len(y), int), []
    for _ in range(500):
        for i in range(len(y)):
            z[i] = rng.choice(2, p=conditional(z, i, y))
        log_post = 0.0
        log_post += log_joint({"z": z}, y)
        trace.append(log_post)


def sums_the_likelihood_as_it_goes(y, rng):
    z, trace = np.zeros(len(y), int), []
    for _ in range(500):
        ll = 0.0
        for i in range(len(y)):
            z[i] = rng.choice(2, p=conditional(z, i, y))
            ll += log_likelihood(z[i], y[i])
        trace.append(ll)


def keeps_the_log_joint_up(y, rng):
    z, trace, log_post = np.zeros(len(y), int), [], 0.0
    for _ in range(500):
        for i in range(len(y)):
            p, old = conditional(z, i, y), z[i]
            z[i] = rng.choice(2, p=p)
            log_post += np.log(p[z[i]] / p[old])
        trace.append(log_post)


def sums_the_density_of_a_proposal(y, rng):
    z = np.zeros(len(y), int)
    for _ in range(500):
        old, log_prob, log_back = z.copy(), 0.0, 0.0
        for i in range(len(y)):
            p = conditional(z, i, y)
            z[i] = rng.choice(2, p=p)
            log_prob += np.log(p[z[i]])
        back = z.copy()
        for i in range(len(y)):
            log_back += np.log(conditional(back, i, y)[old[i]])
            back[i] = old[i]
        if np.log(rng.random()) > log_joint({"z": z}, y) - log_joint({"z": old}, y) + log_back - log_prob:
            z = old


def sums_given_an_unlisted_draw(y, rng):
    z, trace = np.zeros(len(y), int), []
    for _ in range(500):
        share, ll = rng.beta(1 + z.sum(), 1 + len(z) - z.sum()), 0.0
        for i in range(len(y)):
            weights = np.array([1 - share, share]) * CHANCE ** y[i] * (1 - CHANCE) ** (3 - y[i])
            z[i] = rng.choice(2, p=weights / weights.sum())
            ll += np.log(weights[z[i]])
        trace.append(ll)


def warnings(run, seed):
    report = md.check(md.Model(simulate, log_joint), md.Loop(run), only="contract", effort="quick", rng=seed)
    return [finding for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("run", "where"), [(sums_conditionals, sums_conditionals), (sums_them_in_a_helper, sweep)])
def test_a_sum_of_conditionals_is_warned_with_its_line(run, where, seed):
    [warning] = warnings(run, seed)
    lines, first = inspect.getsourcelines(where)
    assert (warning.severity, warning.code, len(warning.evidence)) == ("warning", "summed_along_the_sweep", 2)
    assert lines[warning.source.marked[0] - first].endswith("# marked\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        records_the_log_joint,
        sums_the_likelihood_as_it_goes,
        keeps_the_log_joint_up,
        sums_the_density_of_a_proposal,
        sums_given_an_unlisted_draw,
    ],
)
def test_any_other_sum_is_left_alone(run):
    assert not warnings(run, 0)
