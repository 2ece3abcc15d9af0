"""A piece that is wrong alone is a lead, and the whole gives the verdict."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.checks.faults import leads
from mcmcdebug.core.errors import OutOfTime
from tests.specimens import specimen
from tests.specimens.reasons import GROUPS, REASONS, draw_theta
from tests.without_small_tests import without_small_tests  # noqa: F401


def check(model, sampler, **options):
    return md.check(model, sampler, **{"only": "density,audit,invariance", "effort": "quick"} | options)


@pytest.mark.slow
def test_a_piece_is_cleared_by_the_sweep_but_gets_its_own_verdict_when_asked_about():
    model, sampler = REASONS["too_wide_then_shrunk"]()
    assert check(model, sampler).verdict == "pass"
    assert [fault.culprit for fault in check(model, sampler, updates="draw").findings] == ["draw"]


@pytest.mark.slow
def test_a_whole_draw_that_nothing_makes_up_for_needs_no_sampling():
    [fault] = check(*specimen("normal.sd_for_variance"), only="audit", fail_fast=True).findings
    assert fault.witness.kind == "law"


def test_a_lead_in_a_step_of_a_call_is_confirmed_and_gives_the_fault_its_table():
    def sweep(p, y, rng):
        mu = rng.normal(p["theta"].sum() / 4, 2.0)
        return {"mu": mu} | draw_theta({"mu": mu}, y, rng)

    [fault] = check(GROUPS, md.Sampler([sweep]), only="audit", fail_fast=True).findings
    assert (fault.witness.kind, fault.variables, len(fault.tables)) == ("test", ("mu",), 1)


@pytest.mark.slow
def test_a_lead_that_is_neither_confirmed_nor_cleared_is_no_pass():
    def draw(p, y, rng):
        return {"mu": rng.normal(p["theta"].sum() / 4, 0.51)}

    def again(p, y, rng):
        return {"mu": rng.normal(p["theta"].sum() / 4, 0.5)}

    report = check(GROUPS, md.Sampler([draw, draw_theta, again]), only="audit")
    assert (report.verdict, [finding.severity for finding in report.findings]) == ("inconclusive", ["warning"])


def beside_a_simplex(rng):
    x, weights = rng.normal(), rng.dirichlet([2, 2, 2])
    return {"x": x, "weights": weights}, None


def on_the_simplex(weights):
    return weights.min() > 0 and abs(weights.sum() - 1) < 1e-9


def of_both(params, data):
    weights = params["weights"]
    return -(params["x"] ** 2) / 2 + np.log(weights).sum() if on_the_simplex(weights) else -np.inf


def test_a_later_variable_that_is_constrained_is_no_excuse_for_a_step_that_it_does_not_bear_on():
    def draw_x(params, data, rng):
        return {"x": rng.normal(0, 1.01)}

    def draw_weights(params, data, rng):
        return {"weights": rng.dirichlet([2, 2, 2])}

    report = md.check(md.Model(beside_a_simplex, of_both), md.Sampler([draw_x, draw_weights]), only="audit")
    assert [(finding.severity, finding.culprit, finding.witness.kind) for finding in report.findings] == [
        ("fault", "draw_x", "law")
    ]


@pytest.mark.slow
def test_a_step_that_integrates_a_simplex_out_is_right():
    def simulate(rng):
        weights = rng.dirichlet([1, 2, 3])
        return {"z": rng.choice(3, p=weights), "weights": weights}, None

    def log_joint(params, data):
        weights = params["weights"]
        return np.log(weights) @ np.arange(3) + np.log(weights[params["z"]]) if on_the_simplex(weights) else -np.inf

    def draw_z(params, data, rng):
        return {"z": rng.choice(3, p=np.arange(1, 4) / 6)}

    def draw_weights(params, data, rng):
        return {"weights": rng.dirichlet(np.arange(1, 4) + (np.arange(3) == params["z"]))}

    sampler = md.Sampler([draw_z, draw_weights])
    assert md.check(md.Model(simulate, log_joint), sampler, only="audit,invariance", effort="quick").verdict == "pass"


@pytest.mark.parametrize("stop", [OutOfTime, KeyboardInterrupt])
def test_a_lead_is_reported_though_the_run_is_stopped_before_it_is_settled(monkeypatch, stop):
    def sweep(p, y, rng):
        mu = rng.normal(p["theta"].sum() / 4, 2.0)
        return {"mu": mu} | draw_theta({"mu": mu}, y, rng)

    def stopped(*_):
        raise stop

    monkeypatch.setattr(leads, "_by_sweeps", stopped)
    report = check(GROUPS, md.Sampler([sweep]), only="audit")
    [lead] = report.findings
    assert (report.verdict, lead.severity, lead.variables, len(lead.tables)) == ("inconclusive", "warning", ("mu",), 1)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "kinds"), [(2.5, []), (2.0, ["law"])])
def test_a_block_of_thousands_is_measured_whole_so_that_its_error_stands_alone(shape, kinds):
    def simulate(rng):
        return {"w": rng.gamma(2.5, size=5000), "x": rng.normal()}, None

    def log_joint(p, _):
        return np.sum(1.5 * np.log(p["w"]) - p["w"]) - p["x"] ** 2 / 2

    def draw_w(p, _, rng):
        return {"w": rng.gamma(shape, size=5000)}

    def draw_x(p, _, rng):
        return {"x": rng.normal()}

    report = check(md.Model(simulate, log_joint), md.Sampler([draw_w, draw_x]), only="audit")
    assert [finding.witness.kind for finding in report.findings] == kinds
