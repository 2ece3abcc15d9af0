"""Right samplers that break the assumptions of our rules, and faults planted in them, which must still be found.

A right one is accused with probability at most 1e-5. benchmarks/right_samplers.py runs them all, at many seeds.
"""

import numpy as np
import pytest

import mcmcdebug as md
from tests.specimens import conventions, literature
from tests.specimens.conventions import CONVENTIONS
from tests.specimens.literature import LITERATURE
from tests.specimens.stored_forms import STORED_FORMS
from tests.specimens.unforeseen import UNFORESEEN

RIGHT = UNFORESEEN | STORED_FORMS | LITERATURE | CONVENTIONS
# These take several seconds each, and are left to the benchmark.
COSTLY = ["two_coins", "tables_in_a_dict", "reused_envelope", "firefly"]
# Those that only sampling would accuse, were their kind not known.
SAMPLED = [
    "placeholder_utilities",
    "hot_replicas",
    "spawned_streams",
    "counter_based",
    "annealed_burn_in",
    "winding_angles",
    "sorted_each_sweep",
    "positive_loading",
]


def faults(report):
    return [finding.culprit for finding in report.findings if finding.severity == "fault"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in RIGHT if name not in COSTLY])
def test_a_right_sampler_passes(name):
    only = "contract,invariance" if name in SAMPLED else "contract,audit,movement"
    report = md.check(*RIGHT[name](), only=only, effort="quick")
    assert (report.verdict, faults(report)) == ("pass", []), str(report)


def found(model, sampler):
    return faults(md.check(model, sampler, only="contract,invariance", fail_fast=True))


@pytest.mark.slow
def test_a_wrong_private_draw_is_a_fault_that_names_both_updates(monkeypatch):
    monkeypatch.setattr(literature, "utilities", lambda b, y, rng: y * np.abs(rng.normal(b * literature.X, 3)))
    report = md.check(*LITERATURE["private_utilities"](), only="contract,invariance", fail_fast=True)
    assert faults(report) == ["draw_b"]
    assert "`draw_z`" in report.findings[0].evidence[-1]


def test_sorting_the_means_without_their_labels_is_a_fault():
    def sort_means(params, y, rng):
        return {"mu": np.sort(params["mu"])}

    sampler = md.Sampler([conventions.draw_z, conventions.draw_mu, sort_means])
    assert faults(md.check(conventions.mixture(), sampler, only="invariance", updates="sort_means")) == ["sort_means"]


def test_a_wrong_move_of_winding_angles_is_a_fault():
    def turn(params, y, rng):
        return {"angles": params["angles"] + rng.normal(0, 1.5, 2)}

    assert found(conventions.rotors(), md.Sampler([turn])) == ["turn"]


@pytest.mark.slow
def test_a_load_that_drops_a_variable_is_pointed_out():
    findings = md.check(*CONVENTIONS["starts_itself"](), only="contract").findings
    assert [finding.variables for finding in findings if finding.code == "start_ignored"] == [("x",)]


@pytest.mark.slow
def test_hidden_state_that_only_nudges_an_accept_step_is_found_before_any_blame():
    """The first look for it fails at about one seed in ten; benchmarks.right_samplers tries more seeds."""
    reports = [
        md.check(*LITERATURE["firefly"](), only="audit", updates=["walk"], effort="quick", rng=seed)
        for seed in range(2)
    ]
    assert [faults(report) for report in reports] == [[]] * 2
    assert any("it carries hidden state" in report.checks[0].entries[0].text for report in reports)
