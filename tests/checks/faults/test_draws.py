"""Long runs against log_joint, inside `md.check`. A false fault takes two events, each of nominal probability 1e-5."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.checks.faults.draws import long_runs
from mcmcdebug.core.errors import Skip
from tests.specimens import specimen


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 3)


def log_joint(params, y, prior_sd=1.0):
    return -0.5 * (params["mu"] / prior_sd) ** 2 - 0.5 * np.sum((y - params["mu"]) ** 2)


def whole_run(sd=0.5):
    return md.WholeRun(lambda y, draws, rng: {"mu": rng.normal(y.sum() / 4, sd, draws)})


MODEL, DATA = md.Model(simulate, log_joint), np.array([0.3, 1.2, -0.4])


def faults(report):
    return [finding for finding in report.findings if finding.severity == "fault"]


def result(report):
    return next(check for check in report.checks if check.name == "draws")


@pytest.mark.slow
def test_a_right_whole_run_passes():
    assert md.check(MODEL, whole_run(), only="draws").verdict == "pass"


@pytest.mark.slow
def test_a_wrong_whole_run_is_found_in_a_few_fits_and_the_fault_says_what_it_rests_on():
    report = md.check(MODEL, whole_run(0.6), only="draws,calibration", fail_fast=True)
    [fault] = faults(report)
    assert (fault.culprit, fault.variables, fault.check) == ("fit", ("mu",), "draws")
    assert "the draws of `mu` are too wide" in fault.evidence[0]
    assert any("outside the exact guarantee" in fact for fact in fault.evidence)
    assert report.cost.update_calls <= 20


@pytest.mark.slow
def test_one_odd_data_set_is_only_a_lead():
    totals = []

    def spy(y, draws, rng):
        totals.append(y.sum())
        return whole_run().fit(y, draws, rng)

    def fit(y, draws, rng):
        return whole_run(0.7 if y.sum() == totals[-1] else 0.5).fit(y, draws, rng)

    md.check(MODEL, md.WholeRun(spy), only="draws")  # the same seed gives the same data sets
    report = md.check(MODEL, md.WholeRun(fit), only="draws")
    assert (faults(report), result(report).status) == ([], "warned")


@pytest.mark.slow
def test_a_wrong_log_joint_is_not_laid_on_the_fit():
    model = md.Model(simulate, lambda params, y: log_joint(params, y, prior_sd=0.5))
    report = md.check(model, whole_run(), only="density,draws,calibration", effort="quick")
    assert [fault.culprit for fault in faults(report)] == ["log_joint"]


def test_a_fit_that_leaves_a_variable_out_is_skipped():
    model = md.Model(lambda rng: ({"mu": 0.0, "z": 1.0} | simulate(rng)[0], DATA), lambda p, y: p["z"] * p["mu"])
    assert "`fit` does not return `z`" in result(md.check(model, whole_run(), only="draws")).reason


def test_long_runs_that_cannot_be_scored_are_skipped_whichever_check_asks_for_them(context_of):
    model = md.Model(lambda rng: ({"mu": 0.0, "z": 1.0} | simulate(rng)[0], DATA), lambda p, y: p["z"] * p["mu"])
    with pytest.raises(Skip, match="`z`"):
        long_runs(context_of(model, whole_run()))


def test_a_fit_that_fails_only_at_the_length_that_we_chose_is_no_fault():
    def fit(y, draws, rng):
        return {"mu": rng.normal(y.sum() / 4, 0.5, 1000)[np.arange(draws)]}

    report = md.check(MODEL, md.WholeRun(fit), only="draws")
    assert (faults(report), result(report).status) == ([], "skipped")


@pytest.mark.parametrize(("sd", "culprits"), [(0.5, []), (0.6, ["fit"])])
def test_a_whole_run_on_real_data(sd, culprits):
    report = md.check(md.Model(log_joint=log_joint), whole_run(sd), data=DATA, only="draws,calibration")
    assert ([fault.culprit for fault in faults(report)], report.verdict) == (culprits, "fail" if culprits else "pass")


@pytest.mark.slow
@pytest.mark.parametrize(("sd", "culprits"), [(0.5, []), (0.6, ["draw_mu"])])
def test_updates_on_real_data(sd, culprits):
    def draw_mu(params, y, rng):
        return {"mu": rng.normal(y.sum() / 4, sd)}

    sampler = md.Sampler([draw_mu], init=lambda y, rng: {"mu": 0.0})
    report = md.check(md.Model(log_joint=log_joint), sampler, data=DATA, only="draws")
    assert ([fault.culprit for fault in faults(report)], report.verdict) == (culprits, "fail" if culprits else "pass")


@pytest.mark.slow
def test_chains_are_short_only_where_the_audit_has_measured_every_update():
    def draw_mu(params, y, rng):
        return {"mu": rng.normal(y.sum() / 4, 0.5)}

    def calls(only):
        sampler = md.Sampler([draw_mu], init=lambda y, rng: {"mu": 0.0})
        return md.check(md.Model(log_joint=log_joint), sampler, data=DATA, only=only).cost.update_calls

    assert 0 < calls("audit,draws") - calls("audit") < calls("draws") / 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whole_run.jacobian_missing", "whole_run.rejections_not_recorded"])
def test_the_subtle_faults_of_a_metropolis_run_are_found(name):
    report = md.check(*specimen(name), only="draws,calibration", fail_fast=True)
    assert [fault.culprit for fault in faults(report)] == ["fit"]


@pytest.mark.slow
def test_draws_are_not_held_to_the_start_of_a_variable_that_may_be_integrated_out():
    def with_top(params, y):
        return -0.5 * (params["top"] ** 2 + (params["mu"] - params["top"]) ** 2)

    def marginal(params, y, rng):
        return {"mu": rng.normal(0, 2**0.5)}

    def checked(**options):
        sampler = md.Sampler([marginal], init=lambda y, rng: {"top": 1.0, "mu": 0.0}, **options)
        return result(md.check(md.Model(log_joint=with_top), sampler, only="contract,draws", effort="quick"))

    assert "so it may be integrated out" in checked().reason
    assert checked(fixed="top").status == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(("sd", "verdict"), [(0.5, "pass"), (0.7, "fail")])
def test_a_fit_that_seeds_itself_is_tested_with_no_simulate(sd, verdict):
    def fit(y, draws, rng):
        return {"mu": np.random.default_rng(1).normal(y.sum() / 4, sd, draws)}

    assert md.check(md.Model(log_joint=log_joint), md.WholeRun(fit), data=DATA, only="draws").verdict == verdict
