"""Derived variables in params, as the logical nodes of BUGS are, are moved along with those that they follow from."""

import numpy as np
import pytest

import mcmcdebug as md
from tests.specimens.bugs_style import CULPRIT, regression


def audited(model, sampler):
    report = md.check(model, sampler, only="density,audit", effort="quick")
    entries = next(check.entries for check in report.checks if check.name == "audit")
    return report.verdict, {entry.subject: entry.status for entry in entries}


@pytest.mark.slow
@pytest.mark.parametrize(("refresh", "has_log_joint"), [("at once", False), ("last", True)])
def test_each_draw_is_audited_whenever_the_nodes_are_refreshed(refresh, has_log_joint):
    model, sampler = regression(0, refresh)
    verdict, statuses = audited(model if has_log_joint else md.Model(model.simulate), sampler)
    assert (verdict, [statuses[name] for name in ("intercept", CULPRIT, "precision")]) == ("pass", ["passed"] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(("slip", "refresh", "culprit"), [(1, "at once", CULPRIT), (0, "too late", "precision")])
def test_a_wrong_draw_and_the_use_of_a_stale_node_are_placed(slip, refresh, culprit):
    report = md.check(*regression(slip, refresh), only="density,audit", fail_fast=True)
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == [culprit]


def test_a_sampler_may_draw_the_variable_that_simulate_derives():
    def simulate(rng):
        tau = rng.gamma(3)
        return {"tau": tau, "sd": tau**-0.5}, rng.normal(0, tau**-0.5, 4)

    def draw_sd(p, y, rng):
        return {"sd": np.sqrt((1 + y @ y / 2) / rng.gamma(5))}

    def set_tau(p, y, rng):
        return {"tau": p["sd"] ** -2}

    model = md.Model(simulate, lambda p, y: -11 * np.log(p["sd"]) - (1 + y @ y / 2) / p["sd"] ** 2)
    assert audited(model, md.Sampler([draw_sd, set_tau])) == ("pass", {"draw_sd": "passed", "set_tau": "skipped"})
