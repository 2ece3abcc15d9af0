"""The density read off `simulate` is the true one, or else it says in which variables it is not."""

import pickle
import random

import cloudpickle
import numpy as np
import pytest
from scipy import signal, special, stats

from mcmcdebug.structure.model.density.change_of_variables import read_density
from mcmcdebug.structure.model.density.density import integrated
from mcmcdebug.structure.model.density.inverting import NONE, SEVERAL, sole_causes
from mcmcdebug.structure.model.density.latents import known_cases
from mcmcdebug.structure.model.density.replay import Declined, Replayer

normal = stats.norm.logpdf
ROOT = np.array([[1.0, 0.5, 0.2], [0.3, 2.0, -1.0], [0.1, 0.4, 0.7]])
SCALE = ROOT @ ROOT.T
TABLE = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1]])
ODDS = np.array([0.1, 0.2, 0.3, 0.15, 0.25])


@pytest.fixture(autouse=True)
def _quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def x_then(prior, data=lambda x, rng: None):
    def simulate(rng):
        x = prior(rng)
        return {"x": x}, data(x, rng)

    return simulate


def standard(rng):
    return rng.normal()


def autoregression(x, rng):
    y = [rng.normal()]
    for _ in range(9):
        y.append(np.tanh(x) * y[-1] + rng.normal())
    return np.array(y)


def noncentred(rng):
    top = 2 * rng.standard_normal()
    effects = top + np.exp(top / 4) * rng.standard_normal(3)
    return {"x": np.r_[top, effects]}, effects + 0.5 * rng.standard_normal(3)


def seeded(rng):
    own = np.random.default_rng(rng.integers(2**32))
    x = own.normal()
    return {"x": x}, own.normal(x)


def labels_by_threshold(rng):
    z = (rng.random(4) < 0.3).astype(int)
    return {"x": z}, np.array([-1.0, 2.0])[z] + rng.standard_normal(4)


def ordinal(x, y):
    cuts = np.array([-np.inf, -0.5, 1.0, np.inf])
    return normal(x) + np.log(special.ndtr(cuts[y + 1] - x) - special.ndtr(cuts[y] - x)).sum()


def mixture(x, y):
    return normal(x).sum() + special.logsumexp(normal(y[:, None], x), b=[0.3, 0.7], axis=1).sum()


READABLE = {
    "inverse gamma": (x_then(lambda r: 2 / r.gamma(3)), lambda x, y: stats.invgamma.logpdf(x, 3, scale=2)),
    "root of one": (x_then(lambda r: r.gamma(3) ** -0.5), lambda x, y: -7 * np.log(x) - x**-2),
    "log": (x_then(lambda r: np.log(r.exponential())), lambda x, y: x - np.exp(x)),
    "lognormal": (x_then(lambda r: np.exp(1 + 0.5 * r.normal())), lambda x, y: normal(np.log(x), 1, 0.5) - np.log(x)),
    "log odds": (x_then(lambda r: special.logit(r.beta(2, 3))), lambda x, y: 2 * x - 5 * np.logaddexp(0, x)),
    "tanh": (x_then(lambda r: np.tanh(r.normal())), lambda x, y: normal(np.arctanh(x)) - np.log1p(-x * x)),
    "inverse CDF": (x_then(lambda r: -np.log(1 - r.random()) / 3), lambda x, y: -3 * x),
    "folded": (x_then(lambda r: abs(r.normal(1))), lambda x, y: np.logaddexp(normal(x, 1), normal(-x, 1))),
    "square": (x_then(lambda r: r.normal() ** 2), lambda x, y: stats.chi2.logpdf(x, 1)),
    "matrix": (x_then(lambda r: 1 + ROOT @ r.normal(size=3)), lambda x, y: normal(np.linalg.solve(ROOT, x - 1)).sum()),
    "simplex": (x_then(lambda r: r.dirichlet([2, 3, 4])), lambda x, y: np.log(x) @ [1, 2, 3]),
    "sorted": (x_then(lambda r: np.sort(r.normal(size=3))), lambda x, y: normal(x).sum()),
    "table": (x_then(lambda r: TABLE[r.choice(5, p=ODDS)]), lambda x, y: np.log(ODDS[(x == TABLE).all(axis=1)][0])),
    "spins": (x_then(lambda r: 2 * r.binomial(1, 0.3, 4) - 1), lambda x, y: np.log(np.where(x > 0, 0.3, 0.7)).sum()),
    "count from one": (x_then(lambda r: r.geometric(0.3)), lambda x, y: x * np.log(0.7)),
    "float32": (x_then(lambda r: np.float32(r.normal())), lambda x, y: normal(float(x))),
    "scale of the data": (
        x_then(standard, lambda x, r: np.exp(x) * r.standard_t(4, 5)),
        lambda x, y: normal(x) + stats.t.logpdf(y, 4, scale=np.exp(x)).sum(),
    ),
    "coins": (
        x_then(standard, lambda x, r: r.random(6) < special.expit(x)),
        lambda x, y: normal(x) + special.log_expit(np.where(y, x, -x)).sum(),
    ),
    "coins one by one": (
        x_then(standard, lambda x, r: [int(special.expit(x) > r.uniform()) for _ in range(3)]),
        lambda x, y: normal(x) + special.log_expit(np.where(y, x, -x)).sum(),
    ),
    "ordered probit": (x_then(standard, lambda x, r: np.searchsorted([-0.5, 1.0], r.normal(x, 1, 5))), ordinal),
    "autoregression": (
        x_then(standard, autoregression),
        lambda x, y: normal(x) + normal(y[0]) + normal(y[1:], np.tanh(x) * y[:-1]).sum(),
    ),
    "non-centred": (
        noncentred,
        lambda x, y: normal(x[0], 0, 2) + (normal(x[1:], x[0], np.exp(x[0] / 4)) + normal(y, x[1:], 0.5)).sum(),
    ),
    "labels by threshold": (
        labels_by_threshold,
        lambda x, y: (np.log(np.where(x, 0.3, 0.7)) + normal(y, np.where(x, 2, -1))).sum(),
    ),
    "hidden labels": (
        x_then(lambda r: r.normal(size=2), lambda x, r: r.normal(x[r.choice(2, 5, p=[0.3, 0.7])])),
        mixture,
    ),
    "hidden labels, noise added": (
        x_then(lambda r: r.normal(size=2), lambda x, r: x[r.choice(2, 5, p=[0.3, 0.7])] + r.normal(size=5)),
        mixture,
    ),
    "Wishart": (
        x_then(lambda r: stats.wishart.rvs(4, SCALE, size=2, random_state=r)),
        lambda x, y: sum(stats.wishart.logpdf(one, 4, SCALE) for one in x),
    ),
    "inverse Wishart": (
        x_then(lambda r: stats.invwishart(5, SCALE).rvs()),
        lambda x, y: stats.invwishart.logpdf(x, 5, SCALE),
    ),
    "truncated": (
        x_then(standard, lambda x, r: stats.truncnorm.rvs(-x, np.inf, x, size=3, random_state=r)),
        lambda x, y: normal(x) + stats.truncnorm.logpdf(y, -x, np.inf, x).sum(),
    ),
    "any smooth function": (
        x_then(lambda r: np.sinh(r.normal())),
        lambda x, y: normal(np.arcsinh(x)) - np.log1p(x * x) / 2,
    ),
    "a spike": (
        x_then(lambda r: r.binomial(1, 0.3, 3) * r.normal(size=3)),
        lambda x, y: np.where(x == 0, np.log(0.7), np.log(0.3) + normal(x)).sum(),
    ),
    "counts with holes": (
        x_then(standard, lambda x, r: np.where(r.random(4) < 0.3, np.nan, r.poisson(np.exp(x), 4))),
        lambda x, y: normal(x) + np.where(np.isnan(y), np.log(0.3 / 0.7), stats.poisson.logpmf(y, np.exp(x))).sum(),
    ),
    "a size that varies": (
        x_then(lambda r: np.exp(r.normal(size=r.integers(1, 4)))),
        lambda x, y: stats.lognorm.logpdf(x, 1).sum(),
    ),
    "a weight behind 500 labels": (
        x_then(lambda r: r.binomial(1, r.beta(2, 3), 500)),
        lambda x, y: special.betaln(2 + x.sum(), 503 - x.sum()),
    ),
    "weights behind counts": (
        x_then(lambda r: r.gamma(3), lambda x, r: r.multinomial(7, r.dirichlet([x, 1, 2]))),
        lambda x, y: stats.gamma.logpdf(x, 3) + stats.dirichlet_multinomial.logpmf(y, [x, 1, 2], 7),
    ),
    "its own generator": (seeded, lambda x, y: normal(x) + normal(y, x)),
    "numpy's global generator": (x_then(lambda r: 2 * np.random.randn()), lambda x, y: normal(x, 0, 2)),
    "the standard library": (x_then(lambda r: random.gauss(1, 2)), lambda x, y: normal(x, 1, 2)),
    "scipy": (x_then(lambda r: stats.gamma.rvs(3, scale=2, random_state=r)), lambda x, y: 2 * np.log(x) - x / 2),
}


@pytest.mark.parametrize("name", READABLE)
def test_the_density_is_the_true_one_up_to_a_constant(name):
    simulate, true = READABLE[name]
    density, rng = read_density(Replayer(simulate, None), 0), np.random.default_rng(1)
    cases = [simulate(rng) for _ in range(12)]
    gaps = [density(params, data) - true(params["x"], data) for params, data in cases]
    assert np.ptp(gaps) < 1e-7


@pytest.mark.parametrize("seed", range(6))
def test_a_rescaled_draw_is_read_even_where_it_is_tiny(seed):
    def simulate(rng):
        shape, scale = rng.gamma(2, 0.5), rng.gamma(3)
        return {"shape": shape, "scale": scale}, scale * rng.weibull(shape, 10)

    def true(y, shape, scale):
        prior = stats.gamma.logpdf(shape, 2, scale=0.5) + stats.gamma.logpdf(scale, 3)
        return prior + stats.weibull_min.logpdf(y, shape, scale=scale).sum()

    density, rng = read_density(Replayer(simulate, None), seed), np.random.default_rng(1)
    gaps = [density(params, y) - true(y, **params) for params, y in map(simulate, [rng] * 12)]
    assert np.ptp(gaps) < 1e-6


INTEGRABLE = {
    "a latent": (x_then(standard, lambda x, r: r.normal(r.normal(x))), lambda x, y: normal(x) + normal(y, x, 2**0.5)),
    "a sum of two": (x_then(lambda r: standard(r) + r.normal(0, 0.5)), lambda x, y: normal(x, 0, 1.25**0.5)),
}


@pytest.mark.parametrize("name", INTEGRABLE)
def test_one_hidden_number_is_integrated_out(name):
    simulate, true = INTEGRABLE[name]
    density, rng = read_density(Replayer(simulate, None), 0), np.random.default_rng(1)
    assert list(density.unread) == ["x"]
    gaps = [density.marginal()(params, data) - true(params["x"], data) for params, data in map(simulate, [rng] * 6)]
    assert np.ptp(gaps) < 1e-3


def test_the_integral_finds_a_second_narrow_peak_and_gives_up_at_a_jump():
    def two_peaks(score):
        return np.array([np.logaddexp(normal(score, -1, 0.05), normal(score, 1.5, 0.05)) + score**2 / 2])

    assert integrated(two_peaks, 0) == pytest.approx(np.log(2), abs=1e-3)
    assert np.isnan(integrated(lambda score: np.array([0.0 if score > 0.3 else -np.inf]), 0))


def truncated(rng):
    while (x := rng.normal()) < -3.2:
        pass
    return x


def sign_is_read(rng):
    z = rng.normal()
    return {"x": abs(z)}, rng.normal(z)


def markov_labels(x, rng):
    z = [rng.integers(2)]
    for _ in range(3):
        z.append(rng.choice(2, p=[[0.9, 0.1], [0.2, 0.8]][z[-1]]))
    return rng.normal(x * np.array(z))


UNREADABLE = {
    "a rare rejection": x_then(truncated),
    "a rare clip": x_then(lambda r: max(r.normal(), -3.2)),
    "a wrap": x_then(lambda r: r.normal(3.5) % 7),
    "a sign that is read": sign_is_read,
    "a unit vector": x_then(lambda r: (z := r.normal(size=3)) / np.linalg.norm(z)),
    "a centred vector": x_then(lambda r: (z := r.normal(size=3)) - z.mean()),
    "unlike draws, sorted": x_then(lambda r: np.sort(r.normal([0, 1, 2]))),
    "a band": x_then(standard, lambda x, r: np.abs(r.normal(x, 1, 3)) > 1),
    "a table with a repeat": x_then(lambda r: [0, 1, 1][r.integers(3)]),
    "labels in a chain": x_then(standard, markov_labels),
    "words": x_then(lambda r: r.beta(2, 2), lambda x, r: ["HT"[int(u < x)] for u in r.random(3)]),
    "a set": x_then(lambda r: r.beta(2, 2), lambda x, r: set(np.flatnonzero(r.binomial(1, x, 3)))),
    "weights that are also a mean": x_then(lambda r: r.normal(r.dirichlet([1, 2, 3]))),
    "part of a vector": x_then(lambda r: r.multivariate_normal(np.zeros(3), SCALE)[:2]),
}


@pytest.mark.parametrize("seed", [0, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_undone_costs_only_its_own_variable(name, seed):
    def simulate(rng):
        params, y = UNREADABLE[name](rng)
        other = rng.normal()
        return params | {"other": other}, (y, rng.normal(other))

    density = read_density(Replayer(simulate, None), seed)
    assert [*density.unread, *density.unsure] == ["x"]
    params, data = (known_cases(density, 1, 5, lambda tape: tape) or [simulate(np.random.default_rng(0))])[0]
    change = density(params | {"other": 1.0}, data) - density(params | {"other": 0.0}, data)
    assert change == pytest.approx(data[1] - 1)


@pytest.mark.slow
def test_a_half_cauchy_scale_is_read_though_its_tail_swamps_the_data():
    def simulate(rng):
        tau, eta = abs(25 * rng.standard_cauchy()), rng.normal(size=3)
        return {"tau": tau, "eta": eta}, rng.normal(tau * eta, 0.01)

    densities = [read_density(Replayer(simulate, None), 100 * seed) for seed in range(20)]
    assert [density.unread for density in densities if density.unread] == []


def test_a_generator_that_cannot_be_steered_is_declined():
    with pytest.raises(Declined):
        read_density(Replayer(x_then(standard, lambda x, r: np.random.Generator(np.random.SFC64()).normal(x)), None), 0)


def test_a_markov_chain_takes_as_many_replays_however_long_it_is():
    def replays(length):
        simulate = x_then(standard, lambda x, r: signal.lfilter([1], [1, -np.tanh(x)], r.normal(size=length)))
        density = read_density(Replayer(simulate, None), 0)
        before = density.probe.replayer.runs
        assert np.isfinite(density(*simulate(np.random.default_rng(0))))
        return density.probe.replayer.runs - before

    assert replays(20) == replays(200)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("inverse gamma", -1.0),
        ("folded", -1.0),
        ("tanh", 1.5),
        ("sorted", np.array([1.0, 0.0, 2.0])),
        ("simplex", np.array([0.5, 0.4, 0.3])),
        ("table", np.array([1, 1, 1])),
        ("spins", np.array([1, 0, 1, 1])),
        ("count from one", 0),
        ("inverse Wishart", np.triu(SCALE)),
        ("inverse Wishart", -SCALE),
    ],
)
def test_a_state_that_simulate_cannot_draw_has_no_density(name, x):
    assert read_density(Replayer(READABLE[name][0], None), 0)({"x": x}, None) == -np.inf


@pytest.mark.parametrize(("name", "replays"), [("inverse gamma", 1), ("table", 1), ("coins", 4), ("matrix", 1)])
def test_an_evaluation_takes_few_replays_and_survives_pickling(name, replays):
    simulate = READABLE[name][0]
    density, case = read_density(Replayer(simulate, None), 0), simulate(np.random.default_rng(0))
    level, copy = density(*case), pickle.loads(cloudpickle.dumps(density))
    assert copy(*case) == level
    assert copy.probe.replayer.runs == replays


def test_sole_causes_tells_one_input_from_none_and_several():
    def function(x):
        return np.array([x[4], 7.0, x[0] + x[3], np.exp(x[0]), x[1] * x[2]])

    causes = sole_causes([(function, np.arange(1.0, 6), np.arange(11.0, 16))])
    assert causes.tolist() == [4, NONE, SEVERAL, 0, SEVERAL]
