"""Whole runs. A right one gets a fault with probability at most 1e-5; the wrong ones here are worth z > 10."""

import numpy as np
import pytest
from scipy.stats import norm

import mcmcdebug as md
from benchmarks.calibration_power import CASES


def simulate(rng):
    mu = rng.normal(0, 10)
    return {"mu": mu}, rng.normal(mu)


def log_joint(params, y):
    return -(params["mu"] ** 2) / 200 - (y - params["mu"]) ** 2 / 2


def autoregressive(*, sd=1.0, rho=0.9, start=0.0):
    def fit(y, draws, rng):
        x = [rng.normal(start)]
        for noise in rng.normal(size=draws - 1):
            x.append(rho * x[-1] + np.sqrt(1 - rho**2) * noise)
        return md.Draws({"mu": (y / 1.01 + sd * np.array(x) / 1.01**0.5)[None]})

    return md.WholeRun(fit)


def check(sampler, density=log_joint, **options):
    return md.check(md.Model(simulate, density), sampler, only="contract,calibration", **{"fits": 400} | options)


@pytest.mark.parametrize("density", [log_joint, None])
@pytest.mark.parametrize(("sd", "verdict"), [(1.0, "pass"), (0.5, "fail")])
def test_spread_is_judged_despite_autocorrelation_and_a_wide_prior(density, sd, verdict):
    report = check(autoregressive(sd=sd), density)
    assert report.verdict == verdict
    assert [finding.culprit for finding in report.findings] == ["fit"] * (verdict == "fail")


@pytest.mark.slow
def test_a_bias_that_fades_is_a_warning():
    report = check(autoregressive(rho=0.97, start=10.0))
    assert report.verdict == "pass"
    assert [(finding.severity, finding.kind) for finding in report.findings] == [("warning", "search")]


def test_ties_in_a_discrete_variable_are_no_fault():
    model = md.Model(lambda rng: ({"z": int(rng.random() < 0.1)}, None))
    sampler = md.WholeRun(lambda data, draws, rng: {"z": rng.random(draws) < 0.1})
    assert md.check(model, sampler, only="calibration", fits=400).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["shift", "scale"])
def test_the_error_that_a_pass_quotes_is_found(kind):
    """At the 90% power that is claimed, fewer than 3 of 6 has probability 0.001."""
    case = CASES["scalar_correlated"]
    error = next(error for error in case.quoted(1000) if kind in error)
    assert [case.check(seed, 1000, **error).verdict for seed in range(6)].count("fail") >= 3


def test_too_few_fits_are_no_pass():
    assert check(autoregressive(), fits=5).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda draws: np.zeros(draws), "returned an array"),
        (lambda draws: {"mu": np.full(draws, np.nan)}, "NaN"),
        (lambda draws: {"mu": np.zeros((draws, 2))}, "the shape"),
        (lambda draws: {"theta": np.zeros(draws)}, "none of the variables"),
    ],
)
def test_unusable_draws_are_a_finding(result, words):
    finding = check(md.WholeRun(lambda y, draws, rng: result(draws))).findings[0]
    assert (finding.severity, finding.culprit) == ("fault", "fit")
    assert words in finding.message


def rarely(share, wrong):
    """Exact draws, but for the data sets in one tail."""

    def fit(y, draws, rng):
        x = rng.normal(y / 1.01, 1.01**-0.5, draws)
        return {"mu": wrong(x, rng) if y > 101**0.5 * norm.isf(share) else x}

    return md.WholeRun(fit)


@pytest.mark.parametrize(
    ("wrong", "density", "verdict"),
    [
        (lambda x, rng: x - 20, log_joint, "fail"),
        pytest.param(lambda x, rng: x - 20, None, "fail", marks=pytest.mark.slow),
        (lambda x, rng: x + 30 * rng.normal(size=len(x)), log_joint, "fail"),
        (lambda x, rng: x - 2000 + np.arange(len(x)), log_joint, "pass"),
    ],
    ids=["shifted", "shifted, with no log_joint", "scattered", "still on its way"],
)
def test_runs_that_are_far_off_on_a_few_data_sets(wrong, density, verdict):
    """Some 45 of 1,500 data sets are far off. Fewer than 24, which a fault needs, has a chance of 2e-4."""
    report = check(rarely(0.03, wrong), density, fits=1500 if density else 3000)
    assert report.verdict == verdict
    assert {finding.culprit for finding in report.findings} <= {"fit"}


@pytest.mark.slow
def test_a_chain_that_is_caught_in_a_minor_mode_is_a_warning():
    """In 6% of data sets the mode that it stays in is by far the lesser. Fewer than 25 of 800 has a chance of 1e-4."""

    def two_modes(rng):
        mu = rng.normal(-8 if rng.random() < 0.06 else 8)
        return {"mu": mu}, rng.normal(mu, 2)

    def density(params, y):
        mu = params["mu"]
        return np.logaddexp(np.log(0.06) - (mu + 8) ** 2 / 2, np.log(0.94) - (mu - 8) ** 2 / 2) - (y - mu) ** 2 / 8

    sampler = md.WholeRun(lambda y, draws, rng: {"mu": rng.normal((8 + y / 4) / 1.25, 1.25**-0.5, draws)})
    report = md.check(md.Model(two_modes, density), sampler, only="calibration", fits=800)
    assert [(finding.severity, finding.code) for finding in report.findings] == [("warning", "far_off_runs")]


def two_groups(rng):
    z = rng.integers(2, size=6)
    return {"z": z}, {"y": rng.normal(2.0 * z - 1), "weights": np.ones(3)}


@pytest.mark.slow
@pytest.mark.parametrize(("heat", "verdict"), [(1.0, "pass"), (2.0, "fail"), (np.inf, "fail")])
def test_labels_that_heed_the_data_too_little_are_found_without_a_log_joint(heat, verdict):
    """Each label's margin is right whatever the heat. The right sampler fails with probability at most 1e-5."""

    def fit(data, draws, rng):
        return {"z": (rng.logistic(size=(draws, 6)) < 2 * data["y"] / heat).astype(int)}

    assert md.check(md.Model(two_groups), md.WholeRun(fit), only="calibration", effort="quick").verdict == verdict
