"""The advice checks on small models. Each wrong case lies far past a threshold, and each right one far inside it."""

import re
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import gammaln

import mcmcdebug as md
from mcmcdebug.chains import distances
from mcmcdebug.chains.diagnosis import Quantity
from mcmcdebug.checks.advice import mixing
from mcmcdebug.checks.registry import ADVICE_CHECKS
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.symmetry import find_symmetries
from tests.specimens import specimen


def warnings(model, sampler, only, **options):
    report = md.check(model, sampler, only=only, **options)
    assert report.verdict == "pass", str(report)
    return [f for f in report.findings if f.severity == "warning"]


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 50)


def log_joint(params, y):
    return -0.5 * params["mu"] ** 2 - 0.5 * np.sum((y - params["mu"]) ** 2)


def gibbs(params, y, rng):
    return {"mu": rng.normal(y.sum() / (len(y) + 1), (len(y) + 1) ** -0.5)}


def walk(step, target=log_joint):
    def move(params, y, rng):
        new = {"mu": params["mu"] + step * rng.standard_normal(np.shape(params["mu"]))}
        return new if -rng.exponential() < target(new, y) - target(params, y) else {}

    return move


MODEL = md.Model(
    simulate,
    log_joint,
    simulate_data=lambda params, y, rng: rng.normal(params["mu"], 1, len(y)),
    statistics={"average": lambda params, y: y.mean()},
)
GIBBS = md.Sampler([gibbs])


@pytest.mark.slow
def test_expected_ranges():
    assert not warnings(MODEL, GIBBS, "prior_predictive", expected={"average": (-4, 4)})
    (finding,) = warnings(MODEL, GIBBS, "prior_predictive", expected={"average": (10, 20)})
    assert "`average`" in finding.message
    with pytest.raises(md.UsageError, match="median"):
        md.check(MODEL, GIBBS, only="prior_predictive", expected={"median": (0, 1)})


def test_infinite_outer_cutpoints_are_no_overflow():
    def simulate(rng):
        return {"cuts": np.array([-np.inf, rng.normal(), np.inf])}, None

    assert not warnings(md.Model(simulate, lambda p, _: -0.5 * p["cuts"][1] ** 2), None, "prior_predictive")


def test_rounding_under_a_vague_prior_is_no_symmetry():
    def simulate(rng):
        mu, sd = rng.normal(), np.exp(rng.uniform(-5, 200))
        return {"mu": mu, "sd": sd}, rng.normal(mu, sd, 3)

    def log_joint(p, y):
        return -0.5 * p["mu"] ** 2 - 4 * np.log(p["sd"]) - 0.5 * np.sum(((y - p["mu"]) / p["sd"]) ** 2)

    assert "symmetry" not in [f.code for f in warnings(md.Model(simulate, log_joint), None, "identifiability")]


@pytest.mark.slow
def test_margins_that_only_the_sampler_keeps_are_not_broken_by_our_starts():
    def simulate(rng):
        table = rng.poisson(4.0, (2, 2))
        return {"table": table}, np.r_[table.sum(axis=0), table.sum(axis=1)]

    def log_joint(params, margins):
        return -gammaln(params["table"] + 1).sum() if params["table"].min() >= 0 else -np.inf

    def swap(params, margins, rng):
        new = {"table": params["table"] + rng.choice([-1, 1]) * np.array([[1, -1], [-1, 1]])}
        return new if -rng.exponential() < log_joint(new, margins) - log_joint(params, margins) else {}

    report = md.check(md.Model(simulate, log_joint), md.Sampler([swap]), only="recovery,identifiability,trace,mixing")
    assert [f.message for f in report.findings if f.severity == "warning"] == []
    assert {c.name: c.status for c in report.checks if c.status != "passed"} == {"recovery": "skipped"}


@pytest.mark.parametrize(
    ("draw", "words"),
    [(lambda rng: 1 / np.float64(rng.gamma(0.001)), "overflow"), (lambda rng: rng.beta(0.01, 0.01), "0 or 1")],
)
def test_degenerate_priors(draw, words):
    model = md.Model(lambda rng: ({"mu": draw(rng)}, None), lambda params, data: 0.0)
    (finding,) = warnings(model, GIBBS, "prior_predictive")
    assert words in finding.message


@pytest.mark.parametrize("collinear", [False, True])
def test_flat_direction_names_the_collinear_features(collinear):
    x = np.random.default_rng(0).normal(size=(100, 3))
    x[:, 2] = 2 * x[:, 0] if collinear else x[:, 2] + 2 * x[:, 0]

    def simulate(rng):
        w = rng.normal(size=3)
        return {"w": w}, rng.normal(x @ w)

    model = md.Model(simulate, lambda p, y: -0.5 * (p["w"] @ p["w"] + np.sum((y - x @ p["w"]) ** 2)))
    found = [f.message for f in warnings(model, GIBBS, "identifiability")]
    assert len(found) == collinear
    assert all("`w[0]` and `w[2]`" in message for message in found)


def test_symmetries_of_scalars_weights_and_signs():
    def simulate(rng):
        return {"mu0": rng.normal(), "mu1": rng.normal(), "p": rng.random(), "a": rng.normal(), "b": rng.normal()}, 1.0

    def log_joint(s, y):
        mixed = s["p"] * np.exp(-((y - s["mu0"]) ** 2)) + (1 - s["p"]) * np.exp(-((y - s["mu1"]) ** 2))
        return np.log(mixed) - (y - s["a"] * s["b"]) ** 2 - s["a"] ** 2 - 2 * s["b"] ** 2

    user, rng = UserCode(md.Model(simulate, log_joint), GIBBS, Guard(10)), np.random.default_rng(0)
    cases = [user.simulate(rng) for _ in range(4)]
    labels, sign = find_symmetries(user, cases)
    assert (labels.kind, set(labels.variables)) == ("labels", {"mu0", "mu1", "p"})
    assert (sign.kind, sign.variables) == ("sign", ("a", "b"))
    truth = cases[0].params
    assert labels.align(labels.apply(truth, np.array([1, 0])), truth) == pytest.approx(truth)


def test_label_switching_alone_is_not_bad_mixing_or_failed_recovery():
    assert [f.check for f in warnings(*specimen("two_means"), ADVICE_CHECKS)] == ["identifiability"]


@pytest.mark.slow
def test_slow_mixing_is_not_called_a_local_maximum():
    (finding,) = warnings(*specimen("sum_of_two"), "mixing")
    assert finding.code == "slow"
    assert {row[0] for row in finding.tables[0].rows} == {p.y_label for p in finding.plots} == {"theta[0]", "theta[1]"}


@pytest.mark.slow
def test_frozen_and_drifting_traces():
    (frozen,) = warnings(MODEL, md.Sampler([lambda params, y, rng: {}]), "trace")
    assert "frozen" in frozen.message
    far = md.Sampler([walk(0.01)], init=lambda y, rng: {"mu": 100.0})
    assert any("drifting" in f.message for f in warnings(MODEL, far, "trace"))


def test_trace_that_is_not_finite():
    bounded = md.Model(simulate, lambda params, y: log_joint(params, y) if params["mu"] < 50 else -np.inf)
    (finding,) = warnings(
        bounded, md.Sampler([walk(0.3, bounded.log_joint)], init=lambda y, rng: {"mu": 99.0}), "trace"
    )
    assert "not finite" in finding.message


@pytest.mark.parametrize(("sd", "count"), [(1.0, 0), (0.1, 1)])
def test_trace_above_the_truth_but_not_the_fall_from_a_mode(sd, count):
    model = md.Model(lambda rng: ({"mu": rng.normal(size=300)}, None), lambda p, _: -0.5 * p["mu"] @ p["mu"])
    step = lambda p, _, rng: {"mu": 0.9 * p["mu"] + sd * rng.normal(0, 0.19**0.5, 300)}  # noqa: E731
    found = warnings(model, md.Sampler([step], init=lambda _, rng: {"mu": np.zeros(300)}), "trace")
    assert ["above" in f.message for f in found] == [True] * count


@pytest.mark.parametrize("dimension", [1, 10])
@pytest.mark.parametrize("error", [0.01, 100])
def test_factor_for_a_hard_coded_step(dimension, error):
    model = md.Model(lambda rng: ({"mu": rng.normal(size=dimension)}, None), lambda p, _: -0.5 * p["mu"] @ p["mu"])
    (finding,) = warnings(model, md.Sampler([walk(error * 2.38 / dimension**0.5, model.log_joint)]), "tuning")
    assert 0.5 < error * float(re.search(r"step by ([\d.e+-]+);", finding.help)[1]) < 2


def test_an_occasional_update_is_not_too_wide():
    move = walk(0.3)
    assert not warnings(MODEL, md.Sampler([lambda p, y, rng: move(p, y, rng) if rng.random() < 0.04 else {}]), "tuning")


@pytest.mark.slow
def test_tuning_uses_real_data():
    sampler, real = md.Sampler([walk(0.3)]), np.random.default_rng(0).normal(size=100_000)
    assert not warnings(MODEL, sampler, "tuning")
    assert "too widely" in warnings(MODEL, sampler, "tuning", data=real)[0].message


@pytest.mark.parametrize("whole", [False, True])
def test_posterior_predictive(whole):
    fit = md.WholeRun(lambda y, draws, rng: {"mu": [gibbs({}, y, rng)["mu"] for _ in range(draws)]})
    sampler, y = fit if whole else GIBBS, np.random.default_rng(0).normal(size=200)
    assert not warnings(MODEL, sampler, "posterior_predictive,mixing", data=y)
    (finding,) = warnings(MODEL, sampler, "posterior_predictive", data=3 * y)
    assert "sd" in finding.message


@pytest.mark.slow
def test_real_data_of_another_size_than_the_default_start():
    report = md.check(*specimen("mixture"), only="tuning", data=np.linspace(-3, 3, 9), effort="quick")
    assert report.checks[0].status == "passed"


def test_ragged_fixed_and_boolean_variables():
    def simulate(rng):
        c = rng.normal(0, 100)
        return {"x": rng.normal(c, 1, rng.poisson(3)), "on": bool(rng.integers(2)), "c": c}, object()

    def redraw(params, data, rng):
        return {"x": rng.normal(params["c"], 1, rng.poisson(3)), "on": bool(rng.integers(2))}

    model = md.Model(simulate, lambda p, _: -0.5 * np.sum((p["x"] - p["c"]) ** 2))
    assert not warnings(model, md.Sampler([redraw], fixed=["c"]), "prior_predictive,recovery,trace,mixing,tuning")


@pytest.mark.parametrize(("chance", "words"), [(1.0, "always moves `mu`"), (0.5, r"moves `mu` (4|5)\d.?\d?% of")])
def test_a_rate_allows_for_a_size_that_varies(chance, words):
    """A rate of 0.5 in 240 calls has a standard error of 0.032, so it leaves 0.4 to 0.6 once in 500."""

    def resize(params, data, rng):
        return {"mu": rng.normal(size=rng.integers(1, 4))}

    def redraw(params, data, rng):
        return {"mu": rng.normal(size=len(params["mu"]))} if rng.random() < chance else {}

    model = md.Model(lambda rng: (resize({}, None, rng), None), lambda p, _: -0.5 * np.sum(p["mu"] ** 2 + 1.84))
    (check,) = md.check(model, md.Sampler([resize, redraw]), only="tuning").checks
    assert re.match(words, check.entries[1].text)


@pytest.mark.parametrize(("chance", "codes"), [(1.0, []), (0.01, ["slow"])])
def test_spins_whose_sign_is_free_are_still_measured(chance, codes):
    def draw(rng):
        return {"s": np.cumprod(np.r_[rng.choice([-1, 1]), rng.choice([-1, 1], 5, p=[0.3, 0.7])])}

    model = md.Model(lambda rng: (draw(rng), None), lambda p, _: 0.5 * np.log(7 / 3) * (p["s"][1:] @ p["s"][:-1]))
    sampler = md.Sampler([lambda params, data, rng: draw(rng) if rng.random() < chance else {}])
    report = md.check(model, sampler, only="mixing", effort="quick")
    assert report.checks[0].status != "skipped"
    assert [finding.code for finding in report.findings] == codes


@pytest.mark.slow
def test_advice_needs_no_simulate():
    y, model = np.random.default_rng(0).normal(size=50), md.Model(log_joint=log_joint)
    reports = [
        md.check(
            model, md.Sampler([walk(step)], init=lambda y, rng: {"mu": rng.normal()}), data=y, only="tuning,mixing"
        )
        for step in (0.3, 30)
    ]
    assert [check.status for check in reports[0].checks] == ["passed", "passed"]
    assert any("too widely" in finding.message for finding in reports[1].findings)


def test_fits_are_limited_and_need_no_log_joint():
    model, sampler = specimen("whole_run")
    report = md.check(md.Model(model.simulate), sampler, only=ADVICE_CHECKS, fits=3)
    assert report.cost.update_calls == 3
    assert {c.name for c in report.checks if c.status == "passed"} == {"prior_predictive", "recovery", "mixing"}


def test_distances():
    a, b = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    assert (distances.adjusted_rand(a, 1 - a), distances.adjusted_rand(a, b)) == pytest.approx((1, -0.5))
    assert distances.variation_of_information(a, b) == pytest.approx(2 * np.log(2))
    assert distances.kl_divergence(np.array([1.0, 0]), np.array([0.5, 0.5])) == pytest.approx(np.log(2))
    assert np.ptp(distances.classical_mds(np.array([[0.0, 0, 0], [2, 3, 6]]))[:, 0]) == pytest.approx(7)


def test_a_fit_whose_variable_changes_its_size_is_recovered():
    def draw(rng):
        return rng.normal(size=1 + rng.poisson(2))

    def fit(data, draws, rng):
        return {"points": [draw(rng) for _ in range(draws)], "level": rng.normal(data / 2, 0.5**0.5, draws)}

    def simulate(rng):
        level = rng.normal()
        return {"points": draw(rng), "level": level}, rng.normal(level)

    report = md.check(md.Model(simulate), md.WholeRun(fit), only="recovery")
    (recovery,) = report.checks
    assert {entry.subject: entry.status for entry in recovery.entries} == {"points": "passed", "level": "passed"}


def test_chains_that_plainly_mix_would_not_have_been_doubted_by_arviz():
    rng, plain = np.random.default_rng(0), []
    for rho, offset in product([0, 0.5, 0.8, 0.9, 0.95, 0.99], [0, 0.5, 1, 2] * 8):
        noise = rng.normal(0, np.sqrt(1 - rho**2), (3, 660))
        chains = lfilter([1], [1, -rho], noise)[:, -160:] + [[0], [0], [offset]]
        if mixing._plainly_mixes(SimpleNamespace(table=chains[..., None], truth={})):
            plain.append(Quantity("x", "x", chains))
    assert 20 < len(plain) < 100
    assert max(one.rhat for one in plain) < mixing.DOUBTFUL_RHAT
    assert min(one.bulk for one in plain) > mixing.DOUBTFUL_ESS
