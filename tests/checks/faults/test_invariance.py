"""What a pass by sampling claims, and how the tests of several updates share the time.

A right sampler gets a fault with probability at most 1e-5 in each call.
"""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from benchmarks import stated_error
from mcmcdebug.checks.faults import drift, invariance
from mcmcdebug.checks.faults.drift import REPLICATES
from mcmcdebug.montecarlo.power import Reach, claim


def entries(model, sampler, **options):
    report = md.check(model, sampler, only="invariance", effort="quick", **options)
    return {entry.subject: entry for entry in report.checks[0].entries}


@pytest.mark.parametrize(
    ("case", "seeds"),
    [
        ("scalar", 2),
        pytest.param("skewed scalar", 5, marks=pytest.mark.slow),
        pytest.param("one of 50", 2, marks=pytest.mark.slow),
    ],
)
def test_the_errors_that_a_pass_quotes_are_found(case, seeds):
    """At a power of 90%, each case would fail less than once in a hundred."""
    shift, stretch = stated_error.stated(case, "quick")
    assert shift < 0.5
    assert stretch < 0.9
    found = stated_error.found(case, shift, 0, seeds, "quick") + stated_error.found(case, 0, stretch, seeds, "quick")
    assert found >= stats.binom.ppf(0.01, 2 * seeds, 0.9)


def test_the_figures_are_those_of_the_worst_coordinate_rounded_up():
    text = claim({"`a`": Reach(0.1, 0.2), "`b`": Reach(0.301, 0.1), "`z`": Reach(0.2, None)}, "9 fits")
    assert text == "a shift of 0.31 posterior sd or an sd off by 23% would have shown in 9 fits"


def test_no_figure_is_quoted_for_a_coordinate_that_it_does_not_cover():
    few = claim({"`a`": Reach(0.1, 0.1), "`b`": Reach(30.0, math.inf), "`c`": Reach(0.1, 3.0)}, "9 fits")
    assert few.endswith("; any error in `b` could have been missed; a wrong sd of `c` could have been missed")
    many = claim({f"`x[{index}]`": Reach(0.1 + index, math.inf) for index in range(9)}, "9 fits")
    assert many.startswith("a weak test")
    assert "would have shown" not in many


@pytest.mark.slow
def test_an_update_that_barely_moves_is_a_weak_test():
    def creep(params, y, rng):
        return {"mu": y / 1.01 + 0.999999 * (params["mu"] - y / 1.01) + rng.normal(0, (2e-6 * 0.1 / 1.01) ** 0.5, 1)}

    model, _ = stated_error.means(1, 10**0.5, 0.0, 1.0)
    assert entries(model, md.Sampler([creep]))["creep"].text.startswith("a weak test")


@pytest.mark.slow
def test_an_update_that_stops_moving_before_the_test_is_no_pass():
    model, right = stated_error.means(1, 3.0, 0.0, 1.0)
    working = [True]

    def tires(params, y, rng):
        return right.updates[0].fn(params, y, rng) if working[0] else None

    def begin(*arguments, search=drift.search, **options):
        working[0] = False
        return search(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drift, "search", begin)
        report = md.check(model, md.Sampler([tires]), only="invariance", effort="quick")
    assert (report.verdict, report.checks[0].entries[0].status) == ("inconclusive", "skipped")


@pytest.mark.slow
def test_jumps_that_shrink_with_time_raise_no_alarm():
    """Each step is invariant, but a later one is always shorter."""
    model, _ = stated_error.means(5, 10.0, 0.0, 1.0)
    variance, calls = 1 / 10.01, itertools.count()

    def cooling(params, y, rng):
        keep = 0.25 * (next(calls) // 250 % 2)
        centre = 10 * variance * y
        return {"mu": centre + keep * (params["mu"] - centre) + rng.normal(0, (variance * (1 - keep**2)) ** 0.5, 5)}

    assert entries(model, md.Sampler([cooling]))["cooling"].status == "passed"


@pytest.mark.slow
def test_under_a_time_limit_a_slow_update_does_not_starve_a_fast_one(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(invariance, "perf_counter", lambda: clock[0])

    def simulate(rng):
        a, b = rng.normal(size=2)
        return {"a": a, "b": b}, rng.normal([a, b])

    def log_joint(p, y):
        return -0.5 * (p["a"] ** 2 + p["b"] ** 2 + np.sum((y - [p["a"], p["b"]]) ** 2))

    def slow(params, y, rng):
        clock[0] += 1
        return {"a": rng.normal(y[0] / 2, 0.5**0.5)}

    def wrong(params, y, rng):
        return {"b": rng.normal(y[1] / 2 + 3, 0.5**0.5)}

    problem = md.Model(simulate, log_joint), md.Sampler([slow, wrong])
    limited, unlimited = entries(*problem, time_limit=1e6), entries(*problem)
    assert list(limited)[:2] == list(unlimited)[:2] == ["wrong", "slow"]
    assert limited["wrong"] == unlimited["wrong"]
    assert limited["slow"].status == unlimited["slow"].status == "passed"


@pytest.mark.parametrize("wrong", range(3))
def test_a_gross_fault_in_any_update_is_found_before_the_others_are_sampled_at_length(wrong):
    def simulate(rng):
        x = rng.normal(size=3)
        return dict(zip("abc", x, strict=True)), rng.normal(x)

    def update(index):
        return lambda params, y, rng: {"abc"[index]: rng.normal(y[index] / 2 + 3 * (index == wrong), 0.5**0.5)}

    sampler = md.Sampler([md.Update(update(index), name=name) for index, name in enumerate("abc")])
    report = md.check(md.Model(simulate), sampler, only="invariance", fail_fast=True, rng=wrong)
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == ["abc"[wrong]]
    assert report.cost.update_calls < REPLICATES / 2


def tagged_words(rng):
    emissions = rng.dirichlet(np.full(4, 0.7), size=2)
    tags = np.array([rng.integers(2) for _ in range(12)])
    return {"emissions": emissions, "tags": tags}, np.array([rng.choice(4, p=emissions[tag]) for tag in tags])


@pytest.mark.parametrize(
    ("swapped", "status"), [(True, "failed"), pytest.param(False, "passed", marks=pytest.mark.slow)]
)
def test_a_density_that_is_slow_to_read_off_still_ties_the_state_to_the_data(swapped, status):
    """Swapping the tags' counts leaves the law of the emissions alone. Only the log joint can see it."""

    def emissions(params, words, rng):
        counts = [np.bincount(words[params["tags"] == tag ^ swapped], minlength=4) for tag in range(2)]
        return {"emissions": np.array([rng.dirichlet(0.7 + each) for each in counts])}

    found = entries(md.Model(tagged_words), md.Sampler([emissions], fixed=["tags"]))
    assert found["emissions"].status == status


@pytest.mark.slow
def test_a_right_update_that_the_audit_doubts_is_sampled_once(monkeypatch):
    """The draws of the Gumbel-max trick act together, so the audit measures an error that it cannot trust."""

    def simulate(rng):
        labels = rng.integers(3, size=4)
        return {"labels": labels}, rng.normal(labels)

    def labels(params, y, rng):
        return {"labels": np.argmax(rng.gumbel(size=(4, 3)) - (y[:, None] - range(3)) ** 2 / 2, axis=1)}

    hints = []

    def search(*arguments, hint, search=drift.search):
        hints.append(hint)
        return search(*arguments, hint=hint)

    monkeypatch.setattr(drift, "search", search)
    report = md.check(md.Model(simulate), md.Sampler([labels]), only="audit,invariance", effort="quick")
    assert report.verdict == "pass"
    assert [bool(hint) for hint in hints] == [True]
