"""The audit spends its calls where a verdict needs them. They are counted, and not timed."""

import re
from collections import Counter

import numpy as np
import pytest
from scipy.special import expit, ndtri

import mcmcdebug as md
from mcmcdebug.audit.measure import paths
from mcmcdebug.audit.rules import matrix
from tests.specimens import specimen
from tests.specimens.tricky import TRICKY

EXACT = "contract,density,audit"


def trials(report, update):
    [entry] = [e for check in report.checks if check.name == "audit" for e in check.entries if e.subject == update]
    return int(re.search(r"in (\d+) trials", entry.text)[1])


def test_few_trials_break_the_tie_when_the_two_descriptions_differ_at_most_states():
    report = md.check(*specimen("normal.simulator_variance_for_sd"), only=EXACT)
    assert [finding.culprit for finding in report.findings] == ["simulate"]
    assert trials(report, "update_mu") < 12


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_log_joint_that_is_wrong_for_some_data_is_not_taken_for_a_wrong_simulate(seed):
    def simulate(rng):
        x = rng.normal()
        return {"x": x}, rng.normal(x)

    def log_joint(params, y):
        return -0.5 * params["x"] ** 2 - 0.5 * (y - params["x"]) ** 2 * (3 if 0.2 < y < 1.2 else 1)

    def draw(params, y, rng):
        return {"x": rng.normal(y / 2, np.sqrt(0.5))}

    [fault] = md.check(md.Model(simulate, log_joint), md.Sampler([draw]), only=EXACT, rng=seed).findings
    assert fault.culprit == "log_joint"


@pytest.mark.slow
def test_a_right_update_is_not_audited_at_length_before_one_that_is_wrong_from_its_second_state():
    model, sampler = specimen("normal")
    right, other = sampler.updates
    totals = [None]

    def late(params, y, rng):
        totals.append(y.sum())
        return {"var": other.fn(params, y, rng)["var"] * (1 if y.sum() == totals[1] else 2)}

    report = md.check(model, md.Sampler([right, late]), only="audit")
    assert [finding.culprit for finding in report.findings] == ["late"]
    assert trials(report, right.name) < 12


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ising", "mostly_sure_labels"])
def test_a_sweep_of_labels_is_audited_though_some_states_leave_no_label_in_doubt(name):
    for seed in range(2):
        case = TRICKY[name].build() if name in TRICKY else specimen(name)
        assert md.check(*case, only="audit", effort="quick", rng=seed).checks[0].entries[0].status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("sd", "status"), [(1.0, "passed"), (1.05, "failed")])
def test_a_step_that_draws_thousands_of_values_one_by_one_gets_a_verdict(sd, status):
    def step(params, y, rng):
        return {"z": np.array([sd * ndtri(rng.random()) for _ in params["z"]])}

    model = md.Model(lambda rng: ({"z": rng.normal(size=2000)}, None), lambda params, _: -params["z"] @ params["z"] / 2)
    report = md.check(model, md.Sampler([step]), only="audit", effort="quick")
    assert [entry.status for entry in report.checks[0].entries] == [status]


def spins(count, flips):
    """Independent spins, and a call of so many flips at random sites whose ratio lacks its factor of two."""

    def flip(params, _, rng):
        s = params["s"]
        for _ in range(flips):
            i = rng.integers(count)
            if rng.random() < np.exp(-0.5 * s[i]):
                s[i] *= -1

    def simulate(rng):
        return {"s": np.where(rng.random(count) < expit(1.0), 1, -1)}, None

    return md.Model(simulate, lambda params, _: 0.5 * params["s"].sum()), md.Sampler([flip])


def test_the_rules_share_the_transition_matrix_of_a_state(monkeypatch):
    probes, follow = [], matrix._follow
    monkeypatch.setattr(matrix, "_follow", lambda attempt, most: probes.append(attempt.probe) or follow(attempt, most))
    assert md.check(*spins(3, 1), only="audit", fail_fast=True).verdict == "fail"
    assert 0 < len(probes) == len(set(probes))


@pytest.mark.slow
def test_the_paths_of_a_call_that_draws_very_often_are_given_up_after_few_calls(monkeypatch):
    runs, run = Counter(), paths.Explorer._run
    monkeypatch.setattr(paths, "DEAR", 200)
    monkeypatch.setattr(paths.Explorer, "_run", lambda self, *args: runs.update([self]) or run(self, *args))
    md.check(*spins(400, 500), only="audit", effort="quick", fail_fast=True)
    assert runs
    assert all(count <= 1 + explorer.budget / 5 for explorer, count in runs.items())
