"""Greedy mode. It is exact, so no test here has an error rate."""

import pytest

import mcmcdebug as md
from tests.specimens import SPECIMENS, specimen

RATE = SPECIMENS["rate"].module()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mixture", "normal", "rate"])
def test_greedy_runs_of_right_samplers_never_fall(name):
    report = md.check(*specimen(name), only="greedy")
    assert [e.status for e in report.checks[0].entries] == ["passed"] * len(report.updates)
    trace = report.checks[0].plots[0].series[0].y
    assert trace[-1] > trace[0]
    md.assert_likelihood_nondecreasing_greedy(*specimen(name))


@pytest.mark.slow
def test_a_greedy_fall_names_the_update_the_step_and_the_size():
    with pytest.raises(
        AssertionError, match=r"(?s)update_mu.*lowers\s+the\s+log\s+joint\s+by\s+[\d.]+\s+at\s+step\s+\d+"
    ):
        md.assert_likelihood_nondecreasing_greedy(*specimen("mixture.ratio_inverted"))


@pytest.mark.slow
def test_greedy_mode_that_cannot_be_derived_must_be_declared():
    with pytest.raises(AssertionError, match=r"greedy=\.\.\."):
        md.assert_likelihood_nondecreasing_greedy(*specimen("ordered"))


@pytest.mark.parametrize(("sign", "verdict"), [(1, "pass"), (-1, "fail")])
def test_a_declared_greedy_mode_is_run(sign, verdict):
    def climb(params, counts, rng):
        new = abs(params["rate"] + rng.normal())
        return {"rate": new} if sign * RATE.gain(new, params["rate"], counts) > 0 else {}

    sampler = md.Sampler([md.Update(RATE.reflected_walk, greedy=climb)])
    assert md.check(md.Model(RATE.simulate, RATE.log_joint), sampler, only="greedy").verdict == verdict


def test_a_derived_run_is_no_second_pass_beside_the_audit():
    report = md.check(*specimen("normal"), only="audit,greedy", updates="update_mu", effort="quick")
    assert [check.status for check in report.checks] == ["passed", "skipped"]
