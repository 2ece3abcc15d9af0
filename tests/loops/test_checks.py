"""The checks, on a Loop."""

import numpy as np
import pytest

import mcmcdebug as md
from tests.loops import gibbs_shapes, object_shapes
from tests.loops import metropolis_shapes as walks
from tests.loops.normal import MODEL, draw_mu, draw_tau, log_joint

FAULTS = {"only": "contract,audit,density,invariance,movement", "effort": "quick", "fail_fast": True}
RNG = np.random.default_rng(5)


def faults(report):
    return [finding for finding in report.findings if finding.severity == "fault"]


def shape_not_halved(y, rng):
    mu, tau = np.zeros(1000), np.ones(1000)
    for i in range(1, 1000):
        mu[i] = draw_mu(y, tau[i - 1], rng)
        shape = 3 + len(y)
        tau[i] = np.random.gamma(shape, 1 / (2 + np.sum((y - mu[i]) ** 2) / 2))


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_a_fault_is_placed_in_its_step_and_its_line_is_marked():
    (fault,) = faults(md.check(MODEL, md.Loop(shape_not_halved), **FAULTS))
    assert (fault.culprit, fault.variables) == ("tau", ("tau",))
    assert fault.source.file.endswith("test_checks.py")
    assert fault.source.marked[0] == shape_not_halved.__code__.co_firstlineno + 4


def test_a_generator_of_the_module_and_a_random_start_do_not_stop_the_audit():
    def program(y, rng):
        own, mu, tau = RNG, np.random.normal(), 1.0
        for _ in range(1000):
            mu = draw_mu(y, tau, own)
            tau = draw_tau(y, mu, RNG)

    report = md.check(MODEL, md.Loop(program), only="audit", effort="quick")
    assert report.verdict == "pass", str(report)
    assert "not audited" not in str(report)


def last_passes_mean(y, rng):
    mu, tau = np.zeros(1000), np.ones(1000)
    for i in range(1, 1000):
        mu[i] = draw_mu(y, tau[i - 1], rng)
        tau[i] = draw_tau(y, mu[i - 1], rng)


def cache_not_updated(y, rng):
    theta = np.zeros(2)
    current = walks.level(theta, y)
    for _ in range(1000):
        proposal = theta + rng.normal(size=2)
        if np.log(rng.random()) < walks.level(proposal, y) - current:
            theta = proposal


def cache_updated_on_rejection(y, rng):
    theta = np.zeros(2)
    current = walks.level(theta, y)
    for _ in range(1000):
        proposal = theta + rng.normal(size=2)
        proposed = walks.level(proposal, y)
        if np.log(rng.random()) < proposed - current:
            theta = proposal
        current = proposed


def seeds_every_pass(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(1000):
        np.random.seed(0)
        mu = draw_mu(y, tau, np.random)
        tau = draw_tau(y, mu, np.random)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "program"),
    [
        (MODEL, last_passes_mean),
        (MODEL, seeds_every_pass),
        (walks.MODEL, cache_not_updated),
        (walks.MODEL, cache_updated_on_rejection),
    ],
)
def test_the_opening_hides_no_fault(model, program):
    report = md.check(model, md.Loop(program), **FAULTS)
    assert report.verdict == "fail", str(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        walks.start_is_written_twice,
        walks.noise_by_zip,
        walks.one_coordinate_a_pass,
        walks.learns_a_covariance,
        walks.hamiltonian_with_dual_averaging,
    ],
)
def test_a_right_program_that_carries_more_than_its_params_passes(program):
    """Each has the run's false-alarm budget."""
    report = md.check(walks.MODEL, md.Loop(program), **FAULTS)
    assert report.verdict == "pass", str(report)


@pytest.mark.slow
def test_real_data_and_log_joint_are_enough():
    model, y = md.Model(log_joint=log_joint), np.array([0.3, 1.9, 1.1, 2.4, -0.2])
    (fault,) = faults(md.check(model, md.Loop(shape_not_halved), data=y, only="audit", effort="quick"))
    assert fault.variables == ("tau",)
    assert md.check(model, md.Loop(gibbs_shapes.plain), data=y, only="audit", effort="quick").verdict == "pass"


@pytest.mark.slow
def test_tune_finds_the_programs_own_scale():
    tuning = md.tune(walks.MODEL, md.Loop(walks.cached), effort="quick")
    assert 0.6 < tuning.scale < 2.4  # within a factor of two of 2.38 sd / sqrt(2)


@pytest.mark.slow
def test_workers_give_the_same_report():
    def summary(jobs):
        report = md.check(MODEL, md.Loop(object_shapes.a_method), only="invariance", effort="quick", n_jobs=jobs)
        return report.verdict, report.checks

    assert summary(2) == summary(1)


@pytest.mark.slow
def test_sample_runs_a_loop():
    loop, y = md.Loop(gibbs_shapes.plain), np.array([0.3, 1.9, 1.1])
    draws = md.sample(loop, y, chains=2, draws=50, warmup=10, log_joint=log_joint, rng=0)
    assert len(np.unique(draws["mu"])) == len(np.unique(draws["tau"])) == 100
    with pytest.raises(md.UsageError, match="pass log_joint="):
        md.sample(loop, y)
