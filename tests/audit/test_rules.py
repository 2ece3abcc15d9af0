"""Each rule, on right samplers and on wrong ones. The audit is exact, so no test here has an error rate."""

import difflib

import pytest

import mcmcdebug as md
from tests.audit.proved import PROVED
from tests.specimens import SPECIMENS
from tests.specimens.tricky import TRICKY

ALL = SPECIMENS | TRICKY

# A right sampler of each kind, and the words by which its pass says how it was audited.
AUDITED = {
    "probit": "(direct draw)",
    "cached_level": "(detailed balance, step by step)",
    "all_at_once": "(detailed balance, step by step)",
    "choice_of_moves": "(detailed balance)",
    "mixture_proposal": "(detailed balance)",
    "truncated_proposal": "(detailed balance)",
    "reversible_jump": "(detailed balance)",
    "forward_backward": "(discrete draw)",
    "searched_labels": "(discrete draw, step by step)",
    "slice_of_the_likelihood": "(slice level); not covered: how it places and shrinks its bracket",
    "elliptical_slice": "(slice level); not covered: how it places and shrinks its bracket",
    "late_direction": "not covered: its calls late in a run",
}
# One fault for each rule is in the fast tier.
FAST = {
    "normal.sd_for_variance",
    "rate.jacobian_missing",
    "ising.factor_two_missing",
    "schools.slice_jacobian_missing",
    "integer_walk.ends_forced",
    "logit_loop.no_jacobian",
}


def audit(model, sampler, **options):
    return md.check(model, sampler, only="audit", **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", AUDITED)
def test_a_right_sampler_of_each_kind_is_audited(name):
    entry = audit(*ALL[name].build(), effort="quick").checks[0].entries[0]
    assert entry.status == "passed"
    assert entry.text.endswith(AUDITED[name])


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in FAST else pytest.mark.slow) for n in PROVED])
@pytest.mark.usefixtures("placing")
def test_a_fault_is_proved_named_and_marked(name, tmp_path):
    case = ALL[name]
    [fault] = audit(*(case.saved(tmp_path) if name in SPECIMENS else case.build()), fail_fast=True).findings
    assert (fault.severity, fault.mistake) == ("fault", PROVED[name])
    assert fault.culprit in case.culprit
    if name in SPECIMENS:
        assert edited_lines(name) & set(fault.source.marked)


def edited_lines(name):
    right, wrong = (SPECIMENS[each].source.splitlines() for each in (name.partition(".")[0], name))
    changes = difflib.SequenceMatcher(None, right, wrong).get_opcodes()
    return {line for tag, _, _, start, stop in changes if tag != "equal" for line in range(start + 1, stop + 1)}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cached.proposal_off_centre", "no draw was found that undoes"),
        ("mixture.uniform_not_logged", "no move that lowers"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_a_move_with_no_way_back_marks_its_line_once_sampling_confirms_it(name, words, tmp_path):
    case = SPECIMENS[name]
    report = md.check(*case.saved(tmp_path), only="audit,invariance", updates=case.culprit, fail_fast=True)
    [fault] = report.findings
    assert words in " ".join(fault.evidence)
    assert edited_lines(name) & set(fault.source.marked)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 4))
def test_an_error_that_is_harmless_at_the_first_states_is_followed_to_others(seed):
    """Most labels are all but sure, and there a wrong count moves almost no probability."""
    case = SPECIMENS["mixture.own_label_counted"]
    [fault] = audit(*case.build(), updates=case.culprit, fail_fast=True, rng=seed).findings
    assert (fault.severity, fault.culprit) == ("fault", "update_z")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["poisson_proposals", "independent_proposals", "tossed_all_at_once", "proposed_singly_judged_jointly"]
)
def test_a_proposal_is_not_measured_apart_from_its_accept_step(name):
    report = md.check(*ALL[name].build(), only="audit,invariance", effort="quick")
    assert (report.verdict, report.findings) == ("pass", ())
