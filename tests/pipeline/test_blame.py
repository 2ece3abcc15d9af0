"""Who is blamed, for each pattern of agreement between the three descriptions."""

from dataclasses import replace

import pytest

from mcmcdebug.checks.check import Sides
from mcmcdebug.core.results import Comparison, Finding, Source, Table, UpdateFacts, Witness
from mcmcdebug.pipeline.blame import diagnose
from mcmcdebug.pipeline.evidence import Evidence

FACTS = UpdateFacts(("x",))


def compared(subject, *, audit=None, invariance=None):
    results = {"audit": (audit, "law"), "invariance": (invariance, "test")}
    return [
        Comparison(
            check=check,
            subject=subject,
            variables=("x",),
            agrees=agrees,
            hint={} if agrees else {check: 1.0},
            witness=None if agrees else Witness(kind),
        )
        for check, (agrees, kind) in results.items()
        if agrees is not None
    ]


def density(agrees, *, certain=True, exact=False):
    witness = Witness("law" if exact else "test")
    return [Comparison(check="density", subject="x", variables=("x",), agrees=agrees, certain=certain, witness=witness)]


def findings(comparisons, *, untestable=(), found=(), lacks=None, **facts):
    return diagnose(replace(Evidence.sort(comparisons, facts or {"step": FACTS}, untestable), lacks=lacks), found)


def blamed(comparisons, **options):
    return [(finding.severity, finding.culprit) for finding in findings(comparisons, **options)]


def asked(comparisons):
    return [(r.sides, r.subject, r.hint) for r in Evidence.sort(comparisons, {"step": FACTS}).requests()]


@pytest.mark.parametrize(
    ("audit", "invariance", "model", "calls", "culprits"),
    [
        (False, False, True, False, ["step"]),
        (None, False, True, False, ["step"]),
        (True, False, True, False, ["step"]),
        (False, True, True, False, ["step"]),
        (False, True, False, False, ["log_joint"]),
        (None, True, False, False, ["log_joint"]),
        (True, False, False, False, ["simulate"]),
        (None, False, False, False, ["simulate"]),
        (True, False, False, True, ["model"]),
        (False, False, False, False, ["model", "step"]),
        (True, True, True, True, []),
    ],
)
def test_the_table(audit, invariance, model, calls, culprits):
    comparisons = compared("step", audit=audit, invariance=invariance) + density(model)
    assert blamed(comparisons, step=UpdateFacts(("x",), calls)) == [("fault", culprit) for culprit in culprits]


def test_an_unbroken_tie_is_said_plainly_and_both_experiments_are_asked_for():
    comparisons = compared("step", audit=False, invariance=True) + density(True)
    [fault] = findings(comparisons)
    assert fault.message == "`step` and `log_joint` disagree about `x`"
    assert "in `step` or in `log_joint`" in fault.evidence[-1]
    hint = {"audit": 1.0}
    assert asked(comparisons) == [(Sides.DENSITY_AND_SIMULATE, "x", hint), (Sides.SAMPLER_AND_SIMULATE, "step", hint)]


def test_an_exact_density_breaks_the_tie_with_no_further_experiment():
    comparisons = compared("step", audit=False, invariance=True) + density(True, exact=True)
    [fault] = findings(comparisons)
    assert (fault.message, fault.evidence) == ("`step` does not sample the posterior of `x`", ())
    assert asked(comparisons) == []
    [fault] = findings(comparisons, step=UpdateFacts(("x", "y")))
    assert "in `step` or in `log_joint`" in fault.evidence[-1]


@pytest.mark.parametrize(("lacks", "other"), [("simulate", "log_joint"), ("log_joint", "simulate")])
def test_the_part_that_would_break_a_tie_is_named(lacks, other):
    [fault] = findings(compared("step", audit=False), lacks=lacks)
    assert fault.evidence == (f"the error is in `step` or in `{other}`: a `{lacks}` would show which",)


def test_a_step_named_for_its_variable_is_called_a_step():
    [fault] = findings(compared("x", invariance=False) + density(True), x=FACTS)
    assert (fault.culprit, fault.message) == ("x", "the step of `x` does not sample its posterior")


@pytest.mark.parametrize("doubt", [{"agrees": None, "witness": None}, {"witness": Witness("law", "it may adapt")}])
def test_what_the_audit_could_not_prove_places_a_fault_that_sampling_does(doubt):
    table, source = Table("drawn", ("sd",), (("2",),)), Source("s.py", 1, marked=(7,))
    details = {"evidence": ("too wide",), "tables": (table,), "source": source, "mistake": "variance for sd"}
    lead = replace(compared("step", audit=False)[0], **details, **doubt, help="take the root")
    assert "fault" not in [finding.severity for finding in findings([lead, *density(True)])]
    [fault] = findings([lead, *compared("step", invariance=False), *density(True)])
    assert (fault.severity, fault.check, fault.witness) == ("fault", "invariance", Witness("test"))
    assert {name: getattr(fault, name) for name in details} == details
    assert fault.help == "take the root"


def test_a_fault_names_only_the_variables_of_the_step_that_the_audit_found_wrong():
    sampled = replace(compared("step", invariance=False)[0], variables=("x", "y"))
    [fault] = findings([sampled, *compared("step", audit=False), *density(True)], step=UpdateFacts(("x", "y")))
    assert (fault.variables, fault.message) == (("x",), "`step` does not sample the posterior of `x`")


def test_an_update_that_the_audit_cleared_is_not_blamed_because_the_model_could_not_be_tested():
    assert blamed(compared("step", audit=True, invariance=False), untestable=["x"]) == [("fault", "model")]


def test_one_cause_gets_one_finding():
    comparisons = compared("own", audit=False, invariance=True) + compared("walk", audit=True, invariance=False)
    comparisons += compared("sampler", invariance=False) + density(False)
    assert blamed(comparisons, own=FACTS, walk=UpdateFacts(("x",), True), sampler=FACTS) == [("fault", "log_joint")]


@pytest.mark.parametrize(("redraw", "culprit"), [(True, "collapsed"), (False, "redraw")])
def test_a_collapsed_update_is_blamed_only_if_its_redraw_passes(redraw, culprit):
    comparisons = compared("collapsed", invariance=False) + compared("redraw", invariance=redraw) + density(True)
    facts = {"collapsed": UpdateFacts(("x",), partners=("redraw",)), "redraw": FACTS}
    assert blamed(comparisons, **facts) == [("fault", culprit)]


def test_updates_that_are_wrong_only_together_blame_the_sampler_unless_a_fault_explains_that():
    comparisons = compared("step", invariance=True) + compared("sampler", invariance=False) + density(True)
    assert blamed(comparisons, step=FACTS, sampler=FACTS) == [("fault", "sampler")]
    stale = Finding(
        severity="fault", kind="code", check="contract", culprit="step", message="", help="", witness=Witness("test")
    )
    assert blamed(comparisons, found=[stale], step=FACTS, sampler=FACTS) == [("fault", "step")]
    suspected = replace(stale, code="stale_cache", message="stale", witness=Witness("test", "it may be a setting"))
    fault, warning = findings(comparisons, found=[suspected], step=FACTS, sampler=FACTS)
    assert (fault.culprit, fault.evidence, warning.severity) == ("sampler", ("stale",), "warning")


@pytest.mark.parametrize(
    ("audit", "invariance", "expected"),
    [
        (True, True, [("warning", "model")]),
        (True, False, [("fault", "simulate")]),
        (False, False, [("warning", "model"), ("fault", "step")]),
    ],
)
def test_a_density_error_that_may_be_our_own_needs_an_update_that_takes_one_side(audit, invariance, expected):
    assert blamed(compared("step", audit=audit, invariance=invariance) + density(False, certain=False)) == expected


def test_where_either_half_of_the_model_may_be_wrong_both_are_marked():
    sources = {
        "source": Source(__file__, 1, marked=(20, 21, 22)),
        "simulate_source": Source(__file__, 1, marked=(9, 10)),
    }
    [fault] = findings([replace(density(False)[0], **sources)])
    assert (fault.culprit, fault.source.marked) == ("model", (20, 9, 21, 10))


def test_a_sweep_that_fails_does_not_claim_that_an_untested_update_passed():
    comparisons = compared("step", audit=True) + compared("sampler", invariance=False) + density(True)
    [fault] = findings(comparisons, step=FACTS, other=FACTS, sampler=FACTS)
    assert fault.message == "the sampler does not sample the posterior of `x`"
    assert fault.help == "look first at `other`, which could not be tested alone"
