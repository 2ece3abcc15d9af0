"""A result is told as soon as it is known, and little is done after a fault."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.api.check import run
from mcmcdebug.checks.registry import ADVICE_CHECKS, CHECKS
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Progress
from mcmcdebug.pipeline.session import Session


def simulate(rng):
    params = {"a": rng.normal(), "b": rng.normal()}
    return params, {name: rng.normal(value) for name, value in params.items()}


def a(params, y, rng):
    return {"a": rng.normal(y["a"] / 2, 0.5**0.5)}


def sampler(sd):
    def b(params, y, rng):
        return {"b": rng.normal(y["b"] / 2, sd)}

    return md.Sampler([a, b])


class Told(Progress):
    def __init__(self):
        self.events = []

    def working_on(self, text):
        self.events.append(("work", text))

    def found(self, text):
        self.events.append(("found", text))


def test_a_fault_is_told_once_and_before_the_next_check_begins():
    told = Told()
    report = run(Session(Settings(effort="quick"), CHECKS, told), md.Model(simulate), sampler(0.5))
    [at] = [at for at, (kind, _) in enumerate(told.events) if kind == "found"]
    assert "`b`" in told.events[at][1]
    assert at < told.events.index(("work", "invariance"))
    assert {check.status for check in report.checks if check.name in ADVICE_CHECKS} == {"skipped"}
    assert "first='b'" in report.findings[0].replay


@pytest.mark.slow
def test_a_fault_that_is_met_as_a_loop_is_opened_is_told_before_any_check():
    def keeps_no_copy(y, rng):
        x, kept = np.zeros(2), []
        for _ in range(400):
            x[:] = rng.normal(y / 2, 0.5**0.5)
            kept.append(x)
        return kept

    told, model = Told(), md.Model(lambda rng: ({"x": (x := rng.normal(size=2))}, rng.normal(x)))
    run(Session(Settings(effort="quick"), ("contract",), told), model, md.Loop(keeps_no_copy))
    assert [kind for kind, _ in told.events[-2:]] == ["found", "work"]


@pytest.mark.slow
def test_advice_that_is_asked_for_by_name_is_given_after_a_fault():
    report = md.check(md.Model(simulate), sampler(0.5), only="audit,prior_predictive", effort="quick")
    assert [check.status for check in report.checks] == ["failed", "passed"]


@pytest.mark.slow
def test_the_update_that_is_named_first_is_judged_before_any_other_is_audited():
    told = Told()
    run(Session(Settings(effort="quick", first="b"), ("audit",), told), md.Model(simulate), sampler(0.5**0.5))
    assert [kind for kind, _ in told.events[-3:]] == ["work", "found", "work"]
    assert [text for _, text in told.events[-3::2]] == ["audit of b", "audit of a"]


def test_an_unknown_update_cannot_come_first():
    with pytest.raises(md.UsageError, match="no update named 'c'"):
        md.check(md.Model(simulate), sampler(1), first="c")
