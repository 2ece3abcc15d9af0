"""Vague priors work as they are written. Sampling runs at the default alpha, so it errs once in 100,000 runs."""

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from mcmcdebug.structure.model.prior_sample import usual_sample
from tests.specimens import bugs_style
from tests.specimens.bugs_style import CULPRIT, VAGUE

slow = pytest.mark.slow


def codes(report, severity):
    return [finding.code for finding in report.findings if finding.severity == severity]


def test_the_simulations_follow_the_prior_within_the_ranges_that_are_stated(context_of):
    def simulate(rng):
        precision = rng.gamma(0.001, 1000)
        return {"precision": precision, "sd": 1 / float(precision) ** 0.5}, None

    context = context_of(md.Model(simulate))
    prior = context.once(usual_sample)
    (low,), (high,) = context.user.truncation.ranges["precision"]
    law, draws = stats.gamma(0.001, scale=1000), prior.variables["precision"].draws[:, 0]
    assert stats.kstest((law.sf(draws) - law.sf(high)) / (law.sf(low) - law.sf(high)), "uniform").pvalue > 1e-5
    assert all(0.1 < case.params["precision"] < 10 for case in prior.finite_cases)
    assert not context.user.is_sampled({"precision": low / 2, "sd": 1.0})


@pytest.mark.parametrize("design", [[], [10, 12, 15]], ids=["no design", "a design in whole numbers"])
def test_a_wide_prior_that_does_no_harm_is_left_as_it_is(context_of, design):
    def simulate(rng):
        mu = rng.normal(0, 1000)
        return {"mu": mu}, (rng.normal(mu, 500, 3), np.array(design))

    context = context_of(md.Model(simulate))
    context.once(usual_sample)
    assert context.user.truncation is None


def test_a_vague_prior_does_not_excuse_an_error_in_simulate():
    def simulate(rng):
        return {"precision": rng.gamma(0.001, 1000)}, rng.normal(0, -1)

    report = md.check(md.Model(simulate, lambda p, y: 0.0), only="contract")
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == ["simulate"]


@pytest.mark.slow
@pytest.mark.parametrize("name", VAGUE)
def test_overflow_is_no_fault(name):
    report = md.check(*VAGUE[name](0), only="contract")
    assert (report.verdict, [finding.code for finding in report.findings]) == ("pass", ["vague_prior"])


@slow
@pytest.mark.parametrize("name", ["random_effects", "poisson_regression"])
def test_a_right_sampler_passes_and_a_slip_is_placed(name):
    right = md.check(*VAGUE[name](0), only="contract,density,audit,invariance", effort="quick")
    assert (right.verdict, codes(right, "warning"), codes(right, "note")) == ("pass", [], ["vague_prior"])
    model, sampler = VAGUE[name](1)
    wrong = md.check(md.Model(model.simulate), sampler, only="audit", fail_fast=True)
    assert [finding.culprit for finding in wrong.findings if finding.severity == "fault"] == [CULPRIT]


@slow
def test_sampling_alone_finds_a_slip():
    report = md.check(*bugs_style.random_effects(1), only="invariance", updates=CULPRIT, effort="quick")
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == [CULPRIT]


@pytest.mark.slow
@pytest.mark.parametrize(("sd", "wrong"), [(1000, []), (1000**0.5, [("mu",)]), (200, [("mu",)])])
def test_a_vague_prior_of_another_width_is_found_within_the_moderate_range(sd, wrong):
    def simulate(rng):
        mu = rng.normal(0, 1000)
        return {"mu": mu}, rng.poisson(np.exp(mu), 3)

    def log_joint(p, y):
        return -((p["mu"] / sd) ** 2) / 2 + np.sum(y * p["mu"] - np.exp(p["mu"]))

    report = md.check(md.Model(simulate, log_joint), only="density")
    assert [finding.variables for finding in report.findings if finding.severity == "fault"] == wrong
