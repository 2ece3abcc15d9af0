"""The audit of one update, and of a whole discrete sweep. These are exact, so no test here has an error rate."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import mcmcdebug as md
from tests.specimens import SPECIMENS

COUNTS = np.array([3, 0, 2, 4])
RATE = SPECIMENS["rate"].module()

ACCEPT_STEPS = {
    "uniform below p": lambda r, rng: rng.random() < np.exp(r),
    "uniform above 1 - p": lambda r, rng: rng.uniform() > 1 - min(1, np.exp(r)),
    "log uniform": lambda r, rng: np.log(rng.random()) < r,
    "exponential": lambda r, rng: -rng.exponential() < r,
    "short circuit": lambda r, rng: r >= 0 or rng.random() < np.exp(r),
    "choice": lambda r, rng: rng.choice([False, True], p=[expit(-r), expit(r)]),
    "binomial": lambda r, rng: rng.binomial(1, min(1, np.exp(r))),
    "scipy": lambda r, rng: stats.uniform.rvs(random_state=rng) < np.exp(r),
    "scipy, global": lambda r, rng: stats.uniform.rvs() < np.exp(r),
    "np.random": lambda r, rng: np.random.rand() < np.exp(r),
}


def entry(report, check, subject):
    return next(e for c in report.checks if c.name == check for e in c.entries if e.subject == subject)


@pytest.mark.slow
@pytest.mark.parametrize("form", ACCEPT_STEPS)
@pytest.mark.parametrize(("power", "mistake"), [(1, None), (0, "missing Jacobian"), (2, "Jacobian counted twice")])
def test_each_way_to_accept_is_audited(form, power, mistake):
    def walk(params, counts, rng):
        old = params["rate"]
        new = old * np.exp(0.5 * rng.normal())
        ratio = RATE.gain(new, old, counts) + power * np.log(new / old)
        return {"rate": new} if ACCEPT_STEPS[form](ratio, rng) else {}

    report = md.check_update(walk, RATE.log_joint, {"rate": 2}, COUNTS, effort="quick")
    assert report.verdict == ("fail" if mistake else "pass")
    assert [finding.mistake for finding in report.findings] == [mistake] * bool(mistake), str(report)


def test_check_update_sees_half_a_shape_on_real_data_and_changes_nothing():
    right, wrong = (SPECIMENS[name].module() for name in ("regression", "regression.shape_off_by_half"))
    params, data = {"beta": np.zeros(3), "tau": 1.0}, right.simulate(np.random.default_rng(0))[1]
    y = data["y"].copy()
    assert md.check_update(right.update_tau, right.log_joint, params, data).verdict == "pass"
    [finding] = md.check_update(wrong.update_tau, wrong.log_joint, params, data).findings
    assert "off by -0.50" in finding.evidence[0]
    assert [series.label for series in finding.plots[0].series] == ["implied by log_joint", "the sampler's"]
    assert params["tau"] == 1.0
    assert np.array_equal(data["y"], y)


def test_check_update_does_not_pass_what_it_cannot_audit():
    def walk(params, counts, rng):
        new = params["rate"] + rng.vonmises(0, 1)
        return {"rate": new} if np.log(rng.random()) < RATE.gain(new, params["rate"], counts) else {}

    report = md.check_update(walk, RATE.log_joint, {"rate": 2.0}, COUNTS)
    assert report.verdict == "inconclusive"
    assert "`vonmises`, which cannot be steered" in report.reason


def test_check_update_does_not_accuse_a_collapsed_update():
    model = SPECIMENS["partly_collapsed"].module()
    report = md.check_update(model.update_mu, model.log_joint, *model.simulate(np.random.default_rng(0)))
    assert report.verdict == "inconclusive"
    assert "integrates `effects` out" in report.reason


def test_check_update_refuses_a_state_outside_the_support():
    with pytest.raises(md.UsageError, match="support"):
        md.check_update(RATE.log_walk, RATE.log_joint, {"rate": -1.0}, COUNTS)


def test_a_large_elementwise_draw_is_sampled():
    def log_joint(params, y):
        return -0.5 * np.sum(params["x"] ** 2 + (y - params["x"]) ** 2)

    for sd, verdict in ((0.5**0.5, "pass"), (0.5, "fail")):
        report = md.check_update(
            lambda p, y, rng, sd=sd: {"x": rng.normal(y / 2, sd)}, log_joint, {"x": np.ones(500)}, np.arange(500.0)
        )
        assert report.verdict == verdict
    assert report.findings[0].mistake == "variance for sd"


BITS = md.Model(lambda rng: ({"z": rng.integers(2, size=3)}, None), lambda params, data: 0.0)


def test_the_spectral_gap_is_exact():
    """Redrawing one of three fair bits has eigenvalues 1, 2/3, 1/3 and 0."""

    def redraw(params, data, rng):
        params["z"][rng.integers(3)] = np.searchsorted([0.5, 1.0], rng.random())

    assert (
        "8 states, with a spectral gap of 0.33"
        in entry(md.check(BITS, md.Sampler([redraw]), only="audit", effort="quick"), "audit", "sampler").text
    )


@pytest.mark.slow
def test_a_sweep_that_conserves_a_sum_is_reducible():
    def shuffle(params, data, rng):
        return {"z": rng.permutation(params["z"])}

    def flip_two(params, data, rng):
        params["z"][:2] ^= rng.integers(2)

    [finding] = md.check(BITS, md.Sampler([shuffle, flip_two]), only="audit", effort="quick").findings
    assert (finding.severity, finding.culprit) == ("fault", "sampler")
    assert "reducible" in finding.message


def test_a_sweep_that_always_flips_is_periodic():
    def flip(params, data, rng):
        params["z"][rng.integers(3)] ^= 1

    [finding] = md.check(BITS, md.Sampler([flip]), only="audit", effort="quick").findings
    assert finding.severity == "warning"
    assert "multiple of 2 sweeps" in finding.message
