"""A tape of standard normal scores gives the same laws as numpy's own generator."""

import numpy as np
import pytest
from scipy import stats

from mcmcdebug.tape import Tape, Untaped
from mcmcdebug.tape.generator import TapeGenerator
from mcmcdebug.tape.redirect import redirected

N = 4000
DRAWS = {
    "random": lambda rng: rng.random(N),
    "uniform": lambda rng: rng.uniform(-1, 3, N),
    "normal": lambda rng: rng.normal(np.ones(N), 2),
    "lognormal": lambda rng: rng.lognormal(1, 0.5, N),
    "exponential": lambda rng: rng.exponential(3, N),
    "gamma": lambda rng: rng.gamma(0.7, 2, N),
    "chisquare": lambda rng: rng.chisquare(3, N),
    "beta": lambda rng: rng.beta(2, 0.5, N),
    "standard_t": lambda rng: rng.standard_t(3, N),
    "standard_cauchy": lambda rng: rng.standard_cauchy(N),
    "laplace": lambda rng: rng.laplace(1, 2, N),
    "logistic": lambda rng: rng.logistic(1, 2, N),
    "dirichlet": lambda rng: rng.dirichlet([0.5, 2, 1], N) @ [1, 3, 7],
    "multivariate_normal": lambda rng: rng.multivariate_normal([1, 2], [[2, 1], [1, 1]], N).sum(axis=1),
    "integers": lambda rng: rng.integers(2, 7, N, endpoint=True),
    "choice": lambda rng: rng.choice([5, 1, 3], N, p=[0.2, 0, 0.8]),
    "choice without replacement": lambda rng: [rng.choice(4, 2, False, [0.7, 0.1, 0.1, 0.1])[1] for _ in range(N // 4)],
    "permutation": lambda rng: [rng.permutation(3) @ [1, 3, 9] for _ in range(N // 4)],
    "binomial": lambda rng: rng.binomial(5, 0.3, N),
    "multinomial": lambda rng: rng.multinomial(1, [0.2, 0.3, 0.5], N).argmax(axis=1),
    "scipy": lambda rng: stats.invgamma.rvs(3, scale=2, size=N, random_state=rng),
}


def steered(tape, most_calls=10_000):
    generator = TapeGenerator()
    generator.rewind(tape, most_calls)
    return generator


@pytest.mark.parametrize("name", DRAWS)
def test_the_law_is_numpys(name):
    """Fails with probability 1e-4."""
    generator = steered(Tape(1))
    before = generator.bit_generator.state
    assert stats.ks_2samp(DRAWS[name](generator), DRAWS[name](np.random.default_rng(2)), method="asymp").pvalue > 1e-4
    assert generator.bit_generator.state == before


def test_an_entry_steers_its_own_draw_only():
    values = steered(Tape(0, 0.0).set([(0, 1)], [2.0])).normal(10, 3, 3)
    assert values.tolist() == [10, 16, 10]


def test_a_uniform_stays_inside_its_range_at_both_ends():
    assert 0 < steered(Tape(0, fills={0: -37.0})).random() < 1e-290
    assert steered(Tape(0, fills={0: 37.0})).random() < 1


def test_a_loop_that_steering_makes_endless_is_stopped():
    generator = steered(Tape(0, 0.0), most_calls=100)

    def retry():
        while generator.normal() <= 0:
            pass

    with pytest.raises(Untaped):
        retry()


def test_the_global_generator_is_redirected_and_restored():
    functions, shared = dict(vars(np.random)), stats.norm.random_state
    with redirected(steered(Tape(0, 0.0))):
        assert (np.random.randn(), np.random.rand(), np.random.normal(4), stats.norm.rvs(7)) == (0, 0.5, 4, 7)
    assert vars(np.random) == functions
    assert stats.norm.random_state is shared
