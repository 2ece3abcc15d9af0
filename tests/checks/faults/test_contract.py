"""What happens when the user's code, or the call itself, is broken."""

import random
import signal
import threading
import time
import warnings

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.checks.registry import FAULT_CHECKS
from tests.specimens import SPECIMENS, specimen
from tests.without_small_tests import without_small_tests  # noqa: F401

NORMAL = SPECIMENS["normal"].module()
MODEL = md.Model(NORMAL.simulate, NORMAL.log_joint)


def check(*updates, model=MODEL, **options):
    return md.check(model, md.Sampler(updates), **{"only": FAULT_CHECKS, "effort": "quick"} | options)


def raises(params, data, rng):
    return {"var": 1 / 0}


def is_first(function):
    function.calls = getattr(function, "calls", 0) + 1
    return function.calls == 1


def loops(params, data, rng):
    is_endless = not is_first(loops)
    while is_endless:
        try:
            np.sqrt(2.0)
        except Exception:
            continue


def sleeps(params, data, rng):
    if not is_first(sleeps):
        time.sleep(1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("update", "words", "frame"),
    [
        (raises, "raised ZeroDivisionError", "1 / 0"),
        (loops, "did not return within 1 s", "in loops"),
        (sleeps, "did not return within 1 s", "time.sleep(1000)"),
        (lambda params, data, rng: {"var": np.nan}, "returned NaN for `var`", None),
        (lambda params, data, rng: 1.5, "returned one float, not a dict", None),
        (lambda params, data, rng: {"sigma": 1.0}, "unknown variable `sigma`", None),
        (lambda params, data, rng: {"var": "1"}, "set `var` to one str", None),
        (lambda params, data, rng: {"var": rng.gamma(2, size=20)}, "the shape (20,)", None),
    ],
)
def test_a_broken_update_is_named_and_the_rest_is_tested(update, words, frame):
    report = check(NORMAL.update_mu, md.Update(update, name="broken"), call_timeout=1, skip="audit", updates="broken")
    [finding] = report.findings
    assert (report.verdict, finding.severity, finding.culprit) == ("fail", "fault", "broken")
    assert words in finding.message
    assert update is sleeps or "params = {'mu':" in finding.state  # a thread that is given up cannot say
    assert finding.source.file.endswith("test_contract.py")
    if frame:
        assert frame in finding.traceback
        assert "guard.py" not in finding.traceback
    tested = {(c.name, e.subject) for c in report.checks for e in c.entries if e.status == "passed"}
    assert report.stopped == "worker_lost" if update is sleeps else {("density", "mu"), ("density", "var")} <= tested


def test_a_crash_is_reported_without_the_contract_check():
    assert [f.culprit for f in check(NORMAL.update_mu, raises, only="invariance", updates="raises").findings] == [
        "raises"
    ]


@pytest.mark.slow
def test_a_hang_is_given_up_outside_the_main_thread():
    reports = []
    thread = threading.Thread(target=lambda: reports.append(check(loops, only="contract", call_timeout=0.5)))
    thread.start()
    thread.join(60)
    assert "did not return" in reports[0].findings[0].message


@pytest.mark.slow
def test_a_crash_at_a_size_that_we_chose_is_no_fault():
    def update_var(params, y, rng):
        y[15]
        return NORMAL.update_var(params, y, rng)

    assert check(NORMAL.update_mu, update_var, only="contract,audit,invariance").verdict == "pass"


def test_running_out_of_time_is_never_a_pass():
    report = check(NORMAL.update_mu, NORMAL.update_var, time_limit=1e-3)
    assert report.verdict == "inconclusive"
    assert "time limit" in report.reason


def test_an_interrupt_keeps_what_is_known():
    calls = []

    def update_mu(params, y, rng):
        calls.append(None)
        if len(calls) == 1500:
            raise KeyboardInterrupt
        return NORMAL.update_mu(params, y, rng)

    report = check(update_mu, NORMAL.update_var, only="contract,invariance")
    assert report.verdict == "inconclusive"
    assert [check.status for check in report.checks] == ["passed", "inconclusive"]


def test_nothing_tested_is_never_a_pass():
    assert check(NORMAL.update_mu, NORMAL.update_var, only="calibration").verdict == "inconclusive"
    assert check(lambda params, data, rng: {}, only="invariance").verdict == "inconclusive"


def test_a_sampler_that_does_nothing_is_at_fault():
    report = check(lambda params, data, rng: {}, only="contract,movement")
    assert {(f.check, f.culprit) for f in report.findings if f.severity == "fault"} == {("movement", "sampler")}


def test_a_fixed_variable_need_not_move():
    sampler = md.Sampler([NORMAL.update_mu], fixed=["var"])
    assert md.check(MODEL, sampler, only="contract,movement").verdict == "pass"


def test_a_step_too_wide_ever_to_be_accepted_is_only_a_warning():
    def walk(params, y, rng):
        new = params | {"mu": params["mu"] + 1e7 * rng.normal()}
        return new if np.log(rng.random()) < NORMAL.log_joint(new, y) - NORMAL.log_joint(params, y) else {}

    [finding] = check(walk, NORMAL.update_var, only="movement").findings
    assert (finding.severity, finding.culprit) == ("warning", "walk")


def test_fixed_true_values_in_simulate_are_blamed_on_simulate():
    def simulate(rng):
        mu = rng.normal(1, 2)
        return {"mu": mu, "var": 2.0}, rng.normal(mu, 2**0.5, 20)

    report = check(NORMAL.update_mu, NORMAL.update_var, model=md.Model(simulate, NORMAL.log_joint))
    assert [(f.culprit, f.variables) for f in report.findings] == [("simulate", ("var",))]


@pytest.mark.slow
def test_a_support_that_is_too_narrow_is_blamed_on_log_joint():
    def log_joint(params, y):
        return NORMAL.log_joint(params, y) if params["mu"] > 0 else -np.inf

    report = check(NORMAL.update_mu, NORMAL.update_var, model=md.Model(NORMAL.simulate, log_joint))
    assert [f.culprit for f in report.findings if f.severity == "fault"] == ["log_joint"]


def test_nothing_of_the_users_is_changed_or_printed(capsys):
    covariates, own = np.arange(3.0), np.random.default_rng(5)

    def simulate(rng):
        params, y = NORMAL.simulate(rng)
        return params, {"y": y, "x": covariates}

    def update(params, data, rng):
        print("noise")
        warnings.warn("noise", stacklevel=1)
        data["x"] += own.random()
        return NORMAL.update_mu(params, data["y"], rng)

    def state():
        handler, numbers = signal.getsignal(signal.SIGUSR2), np.random.get_state()[1].tolist()
        return handler, numbers, random.getstate(), own.bit_generator.state, list(warnings.filters), np.geterr()

    before = state()
    report = check(update, model=md.Model(simulate, lambda p, data: NORMAL.log_joint(p, data["y"])), only="contract")
    assert "writes into the data" in report.findings[0].message
    assert covariates.tolist() == [0, 1, 2]
    assert state() == before
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_a_seed_replays_whatever_else_is_selected():
    first = md.check(*specimen("rate.jacobian_missing"), only=FAULT_CHECKS, effort="quick", rng=3).findings[0]
    model, sampler = specimen("rate.jacobian_missing")
    again = eval(first.replay, {"md": md, "model": model, "sampler": sampler}).findings[0]
    assert (again.message, again.mistake) == (first.message, first.mistake)
    assert again.evidence == tuple(fact for fact in first.evidence if "greedily" not in fact)


def test_clashing_names_get_a_suffix():
    def fit(params, data, rng):
        return {}

    assert [update.name for update in md.Sampler([fit, fit]).updates] == ["fit_2", "fit_3"]


@pytest.mark.slow
def test_failing_fast_costs_no_more_than_a_full_run_when_log_joint_is_wrong():
    model = md.Model(NORMAL.simulate, lambda params, y: NORMAL.log_joint(params, y) + params["mu"])
    fast, full = (check(NORMAL.update_mu, NORMAL.update_var, model=model, fail_fast=fast) for fast in (True, False))
    assert [f.culprit for f in fast.findings] == [f.culprit for f in full.findings] == ["log_joint"]
    assert fast.cost.update_calls <= full.cost.update_calls


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: md.Model(lambda: 0), r"must take \(rng\)"),
        (lambda: md.Sampler([lambda params, rng: 0]), r"must take \(params, data, rng\)"),
        (lambda: md.Sampler(raises), "a list of one or more"),
        (lambda: md.Sampler([raises], load=lambda params, data: 0), "load and read go together"),
        (lambda: md.Update(raises, scale="step"), "keyword argument"),
        (lambda: md.Draws({"x": np.zeros(5)}), r"shape \(chain, draw"),
        (lambda: check(raises, only="invarience"), "did you mean invariance"),
        (lambda: check(raises, updates="rasies"), "did you mean raises"),
        (lambda: check(raises, alpha=2), "between 0 and 1"),
        (lambda: check(raises, rng=-1), "seed"),
        (lambda: check(raises, model=md.Model(lambda rng: {"x": 1.0}, NORMAL.log_joint)), "must return two values"),
        (lambda: check(raises, model=md.Model(NORMAL.simulate, lambda p, y: y)), "must return one number"),
        (lambda: md.check(MODEL, md.Sampler([raises], fixed=["sd"])), "not `sd`"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(call, words):
    with pytest.raises(md.UsageError, match=words):
        call()
