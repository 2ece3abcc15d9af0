"""Kernels that move many chains in one call. A right one gets a fault with probability at most 1e-5 in each call."""

import re
from functools import partial

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug import targets

ONE = targets.skewed(2)
check = partial(md.check_kernel, batched=True, targets=ONE, effort="quick")


def hidden(rng):
    """Return a generator that the audit cannot steer."""
    return np.random.Generator(np.random.PCG64(rng.bit_generator.random_raw()))


def metropolis(log_density, x, step, uniform):
    accept = np.log(uniform) < log_density(x + step) - log_density(x)
    return x + accept[..., None] * step


def walk(log_density, x, rng, width=1.0):
    return metropolis(log_density, x, width * rng.standard_normal(x.shape), rng.random(len(x)))


def unadjusted(log_density, x, rng, gradient, h=0.0488):
    """On a standard normal its variance is 1 / (1 - h / 2)."""
    return x + h * gradient(x) + np.sqrt(2 * h) * hidden(rng).standard_normal(x.shape)


def one_uniform(log_density, x, rng):
    return metropolis(log_density, x, rng.standard_normal(x.shape), rng.random())


def one_step(log_density, x, rng):
    return metropolis(log_density, x, rng.standard_normal(x.shape[1]), rng.random(len(x)))


def codes(report):
    return [(finding.severity, finding.code) for finding in report.findings]


@pytest.mark.slow
def test_a_right_kernel_passes_and_says_what_that_bought():
    report = check(walk)
    assert (report.verdict, report.findings) == ("pass", ())
    assert "agrees with log_density" in report.checks[0].entries[0].text
    assert float(re.search(r"an sd off by (\S+)%", report.checks[0].entries[0].text)[1]) < 3
    assert report.cost.update_calls > 1_000_000


@pytest.mark.slow
def test_a_variance_that_is_a_fortieth_too_large_is_found_and_replays():
    (finding,) = check(unadjusted, targets=targets.normal(3), effort="standard").findings
    assert (finding.severity, finding.code) == ("fault", "wrong_law")
    assert "too spread out" in finding.evidence[0]
    assert eval(finding.replay).findings[0].evidence == finding.evidence


@pytest.mark.parametrize("step", [one_uniform, one_step])
def test_chains_that_share_a_draw_get_a_warning_and_no_fault(step):
    report = check(step)
    assert (report.verdict, codes(report)) == ("pass", [("warning", "shared_draws")])


@pytest.mark.parametrize("direction", [lambda rng: np.eye(12)[rng.integers(12)], lambda rng: rng.normal(size=12) / 3])
def test_chains_that_share_a_direction_are_not_said_to_keep_still(direction):
    def along_a_line(log_density, x, rng):
        rng = hidden(rng)
        return metropolis(log_density, x, direction(rng) * rng.normal(size=(len(x), 1)), rng.random(len(x)))

    assert check(along_a_line, targets=targets.normal(12)).verdict == "pass"


@pytest.mark.slow
def test_a_shared_draw_does_not_hide_a_wrong_law():
    def greedy(log_density, x, rng):
        rng = hidden(rng)
        return metropolis(log_density, x, rng.standard_normal(x.shape), rng.random() ** 0.2)

    assert codes(check(greedy)) == [("fault", "wrong_law")]


@pytest.mark.slow
def test_a_mistake_that_needs_two_chains_to_show_is_found():
    def mixes_up_chains(log_density, x, rng):
        y = x + rng.standard_normal(x.shape)
        return np.where((np.log(rng.random(len(x))) < log_density(y) - log_density(x)[::-1])[:, None], y, x)

    assert ("fault", "wrong_law") in codes(check(mixes_up_chains))


def test_a_kernel_need_not_run_on_a_batch_of_one():
    def needs_company(log_density, x, rng):
        return walk(log_density, x, rng, width=1 + 0 * x[1, 0])

    assert check(needs_company).verdict == "pass"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda log_density, x, rng: x, "never moves"),
        (partial(walk, width=np.array([1.0, 0.0])), "never moves `x[1]`"),
        (lambda f, x, rng: metropolis(f, x, rng.normal(size=(len(x), 1)), rng.random(len(x))), "in lockstep"),
        (lambda log_density, x, rng: np.where(x > 1, np.nan, walk(log_density, x, rng)), "returned NaN"),
        (lambda log_density, x, rng: x[:, 0], "came back with shape"),
    ],
)
def test_faults_that_need_no_statistics(step, message):
    (finding,) = check(step).findings
    assert finding.severity == "fault"
    assert message in finding.message


@pytest.mark.slow
def test_a_batch_of_ensembles_is_tried_at_its_smallest_size():
    def scaled_by_all(log_density, x, rng):
        """Wrong by about 1 / walkers: the step's size depends on the walker that moves."""
        for k in range(x.shape[1]):
            step = x.std(axis=1) * rng.standard_normal(x[:, k].shape)
            x[:, k] = metropolis(log_density, x[:, k], step, rng.random(len(x)))
        return x

    report = check(scaled_by_all, ensemble=True, targets=targets.normal(1))
    assert {entry.subject: entry.status for entry in report.checks[0].entries}["normal(1) with 2 walkers"] == "failed"


@pytest.mark.slow
def test_whole_numbers_and_many_dimensions():
    def hop(log_density, x, rng):
        return metropolis(log_density, x, rng.integers(-2, 3, x.shape), rng.random(len(x)))

    assert check(hop, targets=targets.discrete(2)).verdict == "pass"
    assert check(partial(walk, width=0.3), targets=targets.normal(14)).verdict == "pass"


@pytest.mark.slow
def test_a_kernel_may_work_in_torch():
    torch = pytest.importorskip("torch")

    def step(log_density, x, rng):
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        x = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        y = x + torch.randn(x.shape, generator=generator)
        accept = torch.rand(len(x), generator=generator).log() < log_density(y) - log_density(x)
        return torch.where(accept[:, None], y, x)

    assert check(step).verdict == "pass"


@pytest.mark.slow
def test_workers_give_the_same_report():
    step = partial(unadjusted, h=0.2)
    assert check(step, n_jobs=2).findings[0].evidence == check(step).findings[0].evidence
