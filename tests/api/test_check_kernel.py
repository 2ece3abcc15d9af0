"""A right kernel gets a fault with probability at most 1e-5 in each call."""

import time
from functools import partial

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug import kernels, targets
from mcmcdebug.adapters.emcee import emcee_kernel

ONE = targets.skewed(2)


def walk(log_density, x, rng, width=1.0):
    y = x + width * rng.standard_normal(x.shape)
    return y if np.log(rng.random()) < log_density(y) - log_density(x) else x


def redraws(log_density, x, rng):
    """Wrong at a boundary: proposals outside the support are drawn again, with no correction."""
    while log_density(y := x + rng.standard_normal(x.shape)) == -np.inf:
        pass
    return y if np.log(rng.random()) < log_density(y) - log_density(x) else x


def langevin(log_density, x, rng, gradient, exchanged=False):
    def log_q(to, start):
        return -0.5 * np.sum((to - start - 0.32 * gradient(start)) ** 2) / 0.64

    y = x + 0.32 * gradient(x) + 0.8 * rng.standard_normal(x.shape)
    hastings = log_q(y, x) - log_q(x, y) if exchanged else log_q(x, y) - log_q(y, x)
    return y if np.log(rng.random()) < log_density(y) - log_density(x) + hastings else x


def stretch_by_walkers(log_density, x, rng):
    """Wrong: the exponent must be the dimension less one."""
    for k in range(len(x)):
        other, z = x[(k + rng.integers(1, len(x))) % len(x)], (1 + rng.random()) ** 2 / 2
        y = other + z * (x[k] - other)
        if np.log(rng.random()) < (len(x) - 1) * np.log(z) + log_density(y) - log_density(x[k]):
            x[k] = y
    return x


def ours(make):
    def step(log_density, x, rng, gradient):
        arguments = [lambda params, data: gradient(params["x"])] if make in (kernels.mala, kernels.hmc) else []
        return make(lambda params, data: log_density(params["x"]), "x", *arguments)({"x": x}, None, rng)["x"]

    return step


def emcee_move(name):
    moves = pytest.importorskip("emcee").moves
    return emcee_kernel(getattr(moves, name)())


def statuses(report):
    return {entry.subject: entry.status for entry in report.checks[0].entries}


@pytest.mark.slow
@pytest.mark.parametrize("make", [kernels.random_walk, kernels.slice_sampler, kernels.mala, kernels.hmc])
def test_our_kernels_pass(make):
    report = md.assert_kernel_correct(ours(make), targets=targets.bounded(1), effort="quick")
    assert set(statuses(report).values()) == {"passed"}


@pytest.mark.slow
def test_enumeration_passes_on_the_discrete_target():
    def step(log_density, x, rng):
        return kernels.enumeration(lambda params, data: log_density(params["x"]), "x", 5)({"x": x}, None, rng)["x"]

    md.assert_kernel_correct(step, targets=targets.discrete(2), effort="quick")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["StretchMove", "DEMove"])
def test_emcees_right_moves_pass(name):
    options = {"targets": targets.correlated(4), "walkers": [4, 8], "effort": "quick"}
    found = statuses(md.assert_kernel_correct(emcee_move(name), ensemble=True, **options))
    assert found.pop("correlated(4) with 4 walkers") == "skipped"
    assert set(found.values()) == {"passed"}


@pytest.mark.slow
def test_emcees_snooker_move_fails():
    move = emcee_move("DESnookerMove")
    (finding,) = md.check_kernel(move, ensemble=True, targets=targets.correlated(4), fail_fast=True).findings
    assert (finding.severity, finding.culprit) == ("fault", "DESnookerMove")


@pytest.mark.slow
def test_an_exponent_of_the_walker_count_hides_where_that_equals_the_dimension():
    report = md.check_kernel(stretch_by_walkers, ensemble=True, targets=targets.correlated(4), effort="quick")
    expected = {12: "failed", 4: "passed", 2: "failed"}
    assert statuses(report) == {f"correlated(4) with {n} walkers": status for n, status in expected.items()}


def test_too_few_walkers_to_span_the_space_do_not_excuse_standing_still():
    report = md.check_kernel(lambda log_density, x, rng: x, ensemble=True, targets=targets.correlated(4), walkers=4)
    assert report.verdict == "inconclusive"


@pytest.mark.slow
def test_one_draw_for_every_coordinate_fails():
    def lockstep(log_density, x, rng):
        y = x + rng.normal()
        return y if np.log(rng.random()) < log_density(y) - log_density(x) else x

    with pytest.raises(AssertionError, match="in lockstep"):
        md.assert_kernel_correct(lockstep, targets=ONE, effort="quick")


@pytest.mark.slow
def test_exchanged_proposal_terms_fail():
    md.assert_kernel_correct(langevin, targets=ONE, effort="quick")
    with pytest.raises(AssertionError, match="`langevin` does not keep its target"):
        md.assert_kernel_correct(partial(langevin, exchanged=True), fail_fast=True)


@pytest.mark.slow
def test_one_finding_names_the_target_and_replays():
    report = md.check_kernel(redraws, targets=[ONE, targets.bounded(2)], effort="quick")
    assert statuses(report) == {"skewed(2)": "passed", "bounded(2)": "failed"}
    (finding,) = report.findings
    assert (finding.culprit, finding.source.text.split("(")[0]) == ("redraws", "def redraws")
    assert "bounded(2)" in finding.message
    assert not [text for text in (*finding.evidence, finding.help) if "log_joint" in text or "`simulate`" in text]
    assert eval(finding.replay).findings[0].evidence[0] == finding.evidence[0]


@pytest.mark.slow
def test_a_crash_in_one_dimension_is_a_fault_and_a_refusal_is_not():
    def crashes(log_density, x, rng):
        np.linalg.cholesky(np.cov(np.outer(x, [1, 2])) + np.identity(len(x)).squeeze())
        return walk(log_density, x, rng)

    def refuses(log_density, x, rng):
        if len(x) < 2:
            raise ValueError("needs two dimensions")
        return walk(log_density, x, rng)

    options = {"targets": [targets.skewed(1), ONE], "effort": "quick"}
    report = md.check_kernel(crashes, **options)
    assert list(statuses(report).values()) == ["failed", "passed"]
    assert "cholesky" in report.findings[0].traceback
    report = md.assert_kernel_correct(refuses, **options)
    assert "needs two dimensions" in report.checks[0].entries[0].text
    assert md.check_kernel(refuses, targets=targets.skewed(1)).verdict == "inconclusive"


@pytest.mark.slow
def test_stillness_is_a_fault_unless_the_step_is_only_too_wide():
    def skips_the_last(log_density, x, rng):
        return walk(log_density, x, rng, width=np.arange(len(x)) < len(x) - 1)

    def hides_its_draws(log_density, x, rng):
        return walk(log_density, x, np.random.default_rng(rng.bit_generator.random_raw()))

    assert "never moves" in md.check_kernel(lambda log_density, x, rng: x, targets=ONE).findings[0].message
    assert "never moves `x[1]`" in md.check_kernel(skips_the_last, targets=ONE, effort="quick").findings[0].message
    narrow = targets.Target("narrow", 2, lambda rng, shape: 1e-9 * ONE.sample(rng, shape), lambda x: ONE.log_p(1e9 * x))
    for step in (walk, hides_its_draws):
        report = md.check_kernel(step, targets=[narrow, ONE], effort="quick")
        assert (report.verdict, list(statuses(report).values())) == ("pass", ["skipped", "passed"])
        assert "stuck on narrow(2)" in report.findings[0].message


def test_a_hang_an_interrupt_or_the_time_limit_ends_the_run():
    def hangs(log_density, x, rng, calls=iter(range(10**9))):  # noqa: B008
        is_quick = next(calls) < 3
        while not is_quick:
            time.sleep(0.01)
        return walk(log_density, x, rng)

    def interrupted(log_density, x, rng, calls=iter(range(10**9))):  # noqa: B008
        if next(calls) == 50:
            raise KeyboardInterrupt
        return walk(log_density, x, rng)

    assert list(statuses(md.check_kernel(hangs, call_timeout=0.1)).values()) == ["failed"] + ["skipped"] * 7
    assert set(statuses(md.check_kernel(interrupted)).values()) == {"inconclusive"}
    assert md.check_kernel(walk, time_limit=1e-3).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (3, {}, "must be a function"),
        (lambda x, rng: x, {}, r"must take \(log_density, x, rng\)"),
        (lambda log_density, x, rng: (x, True), {}, "return the new x"),
        (walk, {"targets": "skewed"}, "one or more targets"),
        (walk, {"walkers": 8}, "ensemble=True"),
        (walk, {"walkers": 1, "ensemble": True}, "from 2 up"),
        (langevin, {"targets": targets.discrete()}, "needs a gradient"),
    ],
)
def test_bad_input(step, options, message):
    with pytest.raises(md.UsageError, match=message):
        md.check_kernel(step, **options)
