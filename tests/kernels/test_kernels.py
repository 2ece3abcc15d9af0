"""A right kernel gets a fault with probability at most 1e-5 in each call of md.check."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr, ndtri

import mcmcdebug as md
from mcmcdebug import kernels, targets
from mcmcdebug.checks.registry import FAULT_CHECKS

SKEWED, BOUNDED, CORRELATED = targets.skewed(2), targets.bounded(2), targets.correlated(2)


def gradient_of(target):
    return lambda params, data: target.gradient(params["x"])


def shrink_towards_one(params, data, rng, scale=0.8):
    return {"x": rng.normal(0.7 * params["x"] + 0.3, scale)}


def log_shrink(new, old, data, scale):
    return -0.5 * np.sum((new["x"] - 0.7 * old["x"] - 0.3) ** 2) / scale**2


BUILD = {
    "random_walk": lambda f, g: kernels.random_walk(f, "x"),
    "each": lambda f, g: kernels.random_walk(f, "x", scale=[1, 2], each=True),
    "metropolis_hastings": lambda f, g: kernels.metropolis_hastings(f, shrink_towards_one, log_shrink),
    "slice": lambda f, g: kernels.slice_sampler(f, "x"),
    "mala": lambda f, g: kernels.mala(f, "x", g, scale=0.9),
    "hmc": lambda f, g: kernels.hmc(f, "x", g, scale=0.5, steps=3),
}


def assert_passes(model, updates):
    report = md.check(model, md.Sampler(updates), only=FAULT_CHECKS, effort="quick")
    statuses = {check.name: check.status for check in report.checks}
    assert (report.verdict, statuses["invariance"], statuses["greedy"]) == ("pass", "passed", "passed"), str(report)


def each_target(test):
    return pytest.mark.slow(pytest.mark.parametrize("target", [BOUNDED, CORRELATED], ids=str)(test))


@each_target
@pytest.mark.parametrize("kind", BUILD)
def test_kernel_passes(kind, target):
    model = target.model()
    assert_passes(model, [BUILD[kind](model.log_joint, gradient_of(target))])


@each_target
def test_log_walk_passes(target):
    """On the exponential of each target, which is positive."""

    def simulate(rng):
        return {"x": np.exp(target.draw(rng))}, None

    def log_joint(params, data):
        x = params["x"]
        return target.log_density(np.log(x)) - np.log(x).sum() if (x > 0).all() else -np.inf

    assert_passes(md.Model(simulate, log_joint), [kernels.log_walk(log_joint, "x")])


class Law:
    """As much of a scipy distribution as `gibbs` uses, and far quicker to make."""

    def __init__(self, ppf, logpdf):
        self.ppf, self.logpdf = ppf, logpdf

    def rvs(self, random_state):
        return self.ppf(random_state.random())


def conditional(target, other):
    if target is BOUNDED:
        return Law(lambda u: 0.5 + ndtri(ndtr(-0.5) * (1 - u) + ndtr(3.5) * u), lambda x: -((x - 0.5) ** 2))
    mean = 1 + 0.9 * (other - 1)
    return Law(lambda u: mean + 0.76**0.5 * ndtri(u), lambda x: -((x - mean) ** 2))


def split(target):
    return md.Model(
        lambda rng: (dict(zip("ab", target.draw(rng), strict=True)), None),
        lambda params, data: target.log_density([params["a"], params["b"]]),
    )


@each_target
def test_gibbs_passes(target):
    updates = [kernels.gibbs(v, lambda params, data, w=w: conditional(target, params[w])) for v, w in ("ab", "ba")]
    assert_passes(split(target), updates)


@each_target
def test_enumeration_passes(target):
    """On each target's density at the points of a grid."""
    values = np.array([-2, 1, 2, 3])
    states = values[np.argwhere(np.ones((4, 4)))]
    odds = np.exp(target.log_density(states))

    def log_joint(params, data):
        return target.log_density(params["x"]) if set(params["x"].tolist()) <= {-2, 1, 2, 3} else -np.inf

    model = md.Model(lambda rng: ({"x": states[rng.choice(16, p=odds / odds.sum())]}, None), log_joint)
    assert_passes(model, [kernels.enumeration(log_joint, "x", values)])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random_walk", "metropolis_hastings", "mala"])
def test_the_audit_clears_a_kernel(kind):
    log_joint = SKEWED.model().log_joint
    report = md.check_update(BUILD[kind](log_joint, gradient_of(SKEWED)), log_joint, {"x": np.zeros(2)}, None)
    assert report.verdict == "pass", str(report)


@pytest.mark.slow
def test_a_missing_hastings_term_or_a_wrong_conditional_fails():
    model = SKEWED.model()
    unbalanced = kernels.metropolis_hastings(model.log_joint, shrink_towards_one)
    assert md.check(model, md.Sampler([unbalanced]), only="invariance", effort="quick").verdict == "fail"
    shifted = kernels.gibbs("x", lambda params, data: stats.norm([2, 2]))
    assert md.check(model, md.Sampler([shifted]), only="greedy", effort="quick").verdict == "fail"


@pytest.mark.parametrize("kind", BUILD)
def test_greed_climbs_to_the_mode_and_leaves_its_input_alone(kind):
    log_joint, rng = CORRELATED.model().log_joint, np.random.default_rng(0)
    update, start = BUILD[kind](log_joint, gradient_of(CORRELATED)), np.array([6.0, -3.0])
    path = [{"x": start}]
    for _ in range(400):
        path.append(update.greedy(path[-1], None, rng))
    heights = [log_joint(params, None) for params in path]
    assert np.diff(heights).min() >= 0
    assert heights[-1] > -0.1
    assert start.tolist() == [6.0, -3.0]


@pytest.mark.parametrize("kind", BUILD)
def test_scale_sets_the_step(kind):
    update = BUILD[kind](CORRELATED.model().log_joint, gradient_of(CORRELATED))
    moved = update({"x": np.ones(2)}, None, np.random.default_rng(0), **{update.scale: 1e-6})["x"] - 1
    assert 0 < np.abs(moved).max() < 1e-3


def test_gibbs_takes_scipy_distributions_and_a_mode():
    rng, start = np.random.default_rng(0), {"w": np.array([0.9, 0.05, 0.05]), "n": 40}
    weights = kernels.gibbs("w", lambda params, data: stats.dirichlet([5, 5, 5]))
    assert weights(start, None, rng)["w"].shape == (3,)
    assert weights.greedy(start, None, rng)["w"].max() < 0.9
    assert kernels.gibbs("n", lambda params, data: stats.poisson(2.5)).greedy(start, None, rng)["n"] < 40
    exact = kernels.gibbs("n", lambda params, data: stats.poisson(2.5), mode=lambda params, data: 2)
    assert exact.greedy(start, None, rng) == {"n": 2}


def test_several_variables_move_as_a_block():
    model = split(CORRELATED)

    def gradient(params, data):
        return dict(zip("ba", CORRELATED.gradient([params["b"], params["a"]]), strict=True))

    update = kernels.hmc(model.log_joint, ["a", "b"], gradient)
    whole = kernels.hmc(CORRELATED.model().log_joint, "x", gradient_of(CORRELATED))
    moved = update({"a": 0, "b": 2.0}, None, np.random.default_rng(0))
    assert list(moved.values()) == pytest.approx(whole({"x": [0, 2.0]}, None, np.random.default_rng(0))["x"])
    assert update.name == "hmc_a_b"


@pytest.mark.parametrize("make", [kernels.mala, kernels.hmc])
def test_a_diverging_proposal_is_rejected_quietly(make):
    update = make(lambda p, data: -np.cosh(p["x"]), "x", lambda p, data: -np.sinh(p["x"]), scale=50.0)
    assert update({"x": 3.0}, None, np.random.default_rng(0)) == {"x": 3.0}


@pytest.mark.slow
def test_annealing_escapes_a_local_maximum():
    """The other mode is 20 nats higher, past a barrier of 40. Under 1% of annealed runs stay behind."""

    def log_joint(params, data):
        return np.logaddexp(-0.5 * params["x"] ** 2 - 20, -0.5 * (params["x"] - 20) ** 2)

    def updates_at(t):
        return [kernels.random_walk(kernels.tempered(log_joint, t), "x", scale=t**0.5)]

    assert kernels.tempered(log_joint, 4)({"x": 0.0}, None) == pytest.approx(-5)
    assert sum(kernels.anneal(updates_at, {"x": 0.0}, None, rng=seed)["x"] > 10 for seed in range(10)) >= 7
    assert kernels.anneal(updates_at, {"x": 0.0}, None, temperatures=[1] * 500, rng=0)["x"] < 10


def flat(params, data):
    return 0.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.random_walk("x", flat), "log_joint must be a function"),
        (lambda: kernels.random_walk(flat, []), "a name or a list"),
        (lambda: kernels.random_walk(flat, "y"), "the variables are `x`"),
        (lambda: kernels.random_walk(flat, "x", scale=0), "positive number"),
        (lambda: kernels.slice_sampler(flat, "x", scale=[1, 2, 3]), "scale has 3 entries"),
        (lambda: kernels.log_walk(flat, "x"), "positive variables"),
        (lambda: kernels.mala(flat, "x", flat), "must return 2 numbers"),
        (lambda: kernels.hmc(flat, "x", flat, steps=0), "steps must be"),
        (lambda: kernels.gibbs("x", flat), "must return a distribution"),
        (lambda: kernels.gibbs("x", lambda params, data: stats.norm()), r"has shape \(2,\)"),
        (lambda: kernels.enumeration(flat, "x", [1, 1]), "different numbers"),
        (lambda: kernels.metropolis_hastings(flat, shrink_towards_one, lambda new, old, data: 0), "must too"),
        (lambda: kernels.tempered(flat, 0), "positive number"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(md.UsageError, match=message):
        make()({"x": -np.ones(2)}, None, np.random.default_rng(0))
