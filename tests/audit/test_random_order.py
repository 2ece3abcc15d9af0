"""Steps that are made in a random order are audited one by one, unless the state decides that order.

A right sweep can be accused only by a test, at 1e-5.
"""

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import mcmcdebug as md
from tests.without_small_tests import without_small_tests  # noqa: F401

SITES = 7


def simulate(rng):
    spins = np.cumprod(rng.choice([-1, 1], SITES, p=[expit(-1), expit(1)])) * rng.choice([-1, 1])
    return {"s": spins}, rng.normal(spins / 2)


def level(s, y):
    return (s[1:] @ s[:-1] + s @ y) / 2


MODEL = md.Model(simulate, lambda params, y: level(params["s"], y))


def gibbs(s, y, site, rng, slip=0.0):
    up, down = (np.where(np.arange(SITES) == site, spin, s) for spin in (1, -1))
    return up if rng.random() < expit(level(up, y) - level(down, y) + slip) else down


def shuffled(s, rng):
    order = list(range(SITES))
    rng.shuffle(order)
    return order


def audited(sweep, seed=0):
    def update(params, y, rng):
        return {"s": sweep(params["s"], y, rng)}

    return md.check(MODEL, md.Sampler([update]), only="audit", rng=seed).checks[0].entries[0].status


def scan(order, slip=0.0):
    def sweep(s, y, rng):
        for site in order(s, rng):
            s = gibbs(s, y, site, rng, slip)
        return s

    return sweep


@pytest.mark.parametrize(
    "order", [lambda s, rng: rng.permutation(SITES), shuffled, lambda s, rng: rng.permutation(SITES)[:4]]
)
def test_right_steps_pass_in_a_random_order(order):
    assert audited(scan(order)) == "passed"


@pytest.mark.slow
def test_wrong_odds_are_proved_in_a_random_order():
    assert audited(scan(shuffled, slip=0.7)) == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "order",
    [
        lambda s, rng: rng.permutation(np.flatnonzero(s > 0)),
        lambda s, rng: rng.permutation(SITES)[: 5 if s[0] > 0 else 2],
        lambda s, rng: [site for site in rng.permutation(SITES) if site or s[0] > 0][:3],
        lambda s, rng: rng.permutation(SITES)[:3] * (s[0] > 0),
        lambda s, rng: sorted(rng.permutation(SITES), key=s.__getitem__),
        lambda s, rng: rng.choice(SITES, SITES, replace=False, p=(2 + s) / np.sum(2 + s)),
    ],
)
def test_right_steps_do_not_pass_in_an_order_that_follows_the_state(order):
    assert audited(scan(order)) != "passed"


def permuted_as_a_proposal(s, y, rng):
    new = s[rng.permutation(SITES)]
    s = new if np.log(rng.random()) < level(new, y) - level(s, y) else s
    for site in range(SITES):
        s = gibbs(s, y, site, rng)
    return s


def in_random_pairs(s, y, rng):
    """The first of each pair is drawn with the second summed out."""
    for a, b in rng.permutation(SITES)[:6].reshape(3, 2):
        states = np.tile(s, (2, 2, 1))
        states[..., a], states[..., b] = [[-1], [1]], [-1, 1]
        levels = logsumexp([[level(state, y) for state in row] for row in states], axis=1)
        s = gibbs(states[int(rng.random() < expit(levels[1] - levels[0])), 0], y, b, rng)
    return s


def proposed_in_turn(s, y, rng):
    """Each site is proposed from its own datum, and one accept step judges them all."""
    new = s.copy()
    for site in rng.permutation(SITES):
        new[site] = 1 if rng.random() < expit(y[site]) else -1
    return new if np.log(rng.random()) < (new[1:] @ new[:-1] - s[1:] @ s[:-1]) / 2 else s


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [permuted_as_a_proposal, in_random_pairs, proposed_in_turn])
def test_steps_that_are_right_only_together_are_not_accused(sweep):
    assert audited(sweep) not in ("failed", "inconclusive")
