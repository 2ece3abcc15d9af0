"""Each failure of the talk's mixture gets its finding, and the healthy mixture gets none.

Faults are false with probability 1e-5. Advice has no exact error rate; these scenarios lie far past its thresholds.
"""

import functools
from dataclasses import replace

import numpy as np
import pytest

import mcmcdebug as md
from recipes.mixture import SCENARIOS

pytestmark = pytest.mark.slow


@functools.cache
def report(name):
    mixture, checks = SCENARIOS[name]
    return md.check(*mixture.build(), only=checks)


@pytest.mark.parametrize(
    ("name", "check", "kind", "culprit", "words"),
    [
        ("bad_hyperparameters", "prior_predictive", "model", "model", "one cluster"),
        ("huddled_means", "prior_predictive", "model", "model", "on top of each other"),
        ("label_switching", "identifiability", "model", "model", "can switch"),
        ("too_little_data", "recovery", "model", "model", "say little"),
        ("local_maximum", "recovery", "search", "sampler", "do not come back"),
        ("local_maximum", "trace", "search", "sampler", "stuck"),
        ("local_maximum", "mixing", "search", "sampler", "local maximum"),
        ("wide_proposals", "tuning", "search", "update_mu", "too widely"),
        ("timid_proposals", "tuning", "search", "update_mu", "too timid"),
        ("flat_start", "tuning", "search", "update_var", "wanders"),
    ],
)
def test_scenario_gets_its_advice(name, check, kind, culprit, words):
    assert any(
        (f.check, f.kind, f.culprit) == (check, kind, culprit) and words in f.message for f in report(name).findings
    )
    assert report(name).verdict == "pass"
    assert not any(words in f.message for f in report("healthy").findings)


@pytest.mark.parametrize(
    ("name", "check", "culprit"),
    [("conditionals_summed", "density", "model"), ("inverted_ratio", "invariance", "update_mu")],
)
def test_scenario_gets_its_fault_and_is_right_without_the_mistake(name, check, culprit):
    mixture = SCENARIOS[name][0]
    findings = md.check(*mixture.build(), only=check, effort="quick", fail_fast=True).findings
    assert {f.culprit for f in findings if f.severity == "fault"} == {culprit}
    mended = replace(mixture, sum_conditionals=False, invert_ratio=False)
    assert md.check(*mended.build(), only=check, effort="quick").verdict == "pass"


def test_healthy_mixture_has_no_warning():
    assert {check.status for check in report("healthy").checks} == {"passed"}
    titles = " ".join(plot.title for check in report("healthy").checks for plot in check.plots)
    assert all(word in titles for word in ("Simulated", "Recovered", "two dimensions", "log joint"))
    assert all(f"Recovered against true {name}" in titles for name in ("mu", "var"))


def test_local_maximum_names_a_remedy_that_worked():
    (finding,) = [f for f in report("local_maximum").findings if f.check == "mixing"]
    assert finding.help.startswith("what worked")
    rows = [row[0].partition("[")[0] for row in finding.tables[0].rows]
    assert ("mu" in rows, rows.count("z") <= 1) == (True, True)
    assert all(any(word in line for line in finding.evidence) for word in ("annealing", "less data", "data sets"))


def test_inverted_ratio_makes_the_trace_fall():
    (finding,) = md.check(*SCENARIOS["inverted_ratio"][0].build(), only="trace", effort="quick").findings
    assert "falls" in finding.message


@pytest.mark.parametrize("seed", range(3))
def test_coordinates_that_the_data_fix_are_left_out_of_the_picture_of_the_state(seed):
    def simulate(rng):
        x = rng.normal(size=43)
        return {"x": x}, x[:40]

    def draw(params, seen, rng):
        return {"x": np.append(seen, rng.normal(size=3))}

    sampler = md.Sampler([draw], init=lambda seen, rng: draw({}, seen, rng))
    report = md.check(md.Model(simulate), sampler, only="recovery", effort="quick", rng=seed)
    assert (report.stopped, report.checks[0].status) == ("", "passed")
