"""Any two of `simulate`, `log_joint` and a sampler can be checked, and the report says what the third would bring."""

import numpy as np
import pytest

import mcmcdebug as md
from benchmarks import missing_part
from mcmcdebug.cli.discovery import Namespace
from mcmcdebug.core.errors import UsageError
from tests.specimens import SPECIMENS

Y = np.array([0.3, 1.9, 1.1, 2.4])


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 4)


def log_joint(params, y):
    return -0.5 * params["mu"] ** 2 - 0.5 * np.sum((y - params["mu"]) ** 2)


def right(params, y, rng):
    return {"mu": rng.normal(y.sum() / (1 + len(y)), (1 + len(y)) ** -0.5)}


def wide(params, y, rng):
    sd = 1.02 * 5**-0.5
    return {"mu": rng.normal(y.sum() / 5, sd)}


def init(y, rng):
    return {"mu": 0.0}


def check(model, *updates, **options):
    sampler = md.Sampler(updates, init=init) if updates else None
    return md.check(model, sampler, **{"effort": "quick"} | options)


def found(report, severity):
    return [finding for finding in report.findings if finding.severity == severity]


def reasons(report):
    return {result.name: result.reason for result in report.checks if result.status == "skipped"}


ROUTES = {
    "no_log_joint": (md.Model(simulate), {}),
    "no_simulate": (md.Model(log_joint=log_joint), {"data": Y}),
}


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_a_right_sampler_passes_with_a_note_on_what_is_missing(route):
    model, options = ROUTES[route]
    report = check(model, right, **options)
    assert (report.verdict, found(report, "warning")) == ("pass", [])
    assert route in [note.code for note in found(report, "note")]
    assert "audit" not in reasons(report)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_an_error_too_small_for_sampling_is_placed_and_its_replay_line_runs(route):
    model, options = ROUTES[route]
    (fault,) = found(check(model, wide, fail_fast=True, **options), "fault")
    assert (fault.culprit, fault.check) == ("wide", "audit")
    again = eval(fault.replay, {"md": md, "model": model, "sampler": md.Sampler([wide], init=init), "data": Y})
    assert [finding.message for finding in found(again, "fault")] == [fault.message]


@pytest.mark.slow
def test_with_no_log_joint_a_fault_does_not_cite_one():
    (fault,) = found(check(md.Model(simulate), wide, fail_fast=True), "fault")
    assert "log_joint" not in fault.message + fault.help + str(fault.tables)


@pytest.mark.slow
def test_a_fault_with_no_known_mistake_shows_the_description_to_compare_with():
    def skewed(params, y, rng):
        return {"mu": y.sum() / 5 + rng.gumbel(0, 0.3)}

    for model, name in ((md.Model(simulate), "simulate"), (md.Model(simulate, log_joint), "log_joint")):
        (fault,) = found(check(model, skewed, only="audit"), "fault")
        assert fault.against.text.startswith(f"def {name}(")


def test_with_no_simulate_each_skipped_check_says_what_one_would_bring():
    skipped = reasons(check(md.Model(log_joint=log_joint), right, data=Y, only="audit,invariance,recovery,movement"))
    assert skipped.keys() == {"invariance", "recovery", "movement"}
    assert all("with a `simulate` it would" in reason for reason in skipped.values())


def test_with_no_simulate_an_update_that_nothing_tested_is_no_pass():
    def opaque(params, y, rng):
        return right(params, y, np.random.Generator(np.random.SFC64(rng.bit_generator.random_raw())))

    def other(params, y, rng):
        return right(params, y, rng)

    report = check(md.Model(log_joint=log_joint), opaque, other, data=Y, only="audit")
    assert (report.verdict, report.reason) == ("inconclusive", "`opaque` could not be tested without a `simulate`")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic.langevin_uncorrected", "topics.totals_go_stale"])
def test_with_no_simulate_a_lead_of_the_audit_is_put_to_longer_chains(name):
    """Chains of the usual length show neither fault."""
    case = SPECIMENS[name]
    assert missing_part.grade(case, missing_part.check(case, "simulate", 0, "standard")) == "placed"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["updates", "loop", "fixed", "one update asked for"])
def test_with_no_simulate_a_variable_that_never_moves_leaves_no_pass(form):
    def loop(y, rng):
        mu, nu = 0.0, 1.0
        for _ in range(1000):
            mu = right({"mu": mu, "nu": nu}, y, rng)["mu"]

    model = md.Model(log_joint=lambda params, y: log_joint(params, y) - params["nu"] ** 2)
    updates = md.Sampler([right], init=lambda y, rng: {"mu": 0.0, "nu": 1.0}, fixed=["nu"] * (form == "fixed"))
    options = {"updates": "right"} if form == "one update asked for" else {}
    report = md.check(model, md.Loop(loop) if form == "loop" else updates, data=Y, only="audit,draws", **options)
    assert report.verdict == ("inconclusive" if form in ("updates", "loop") else "pass")
    assert [warning.variables for warning in found(report, "warning")] == [("nu",)] * (form != "fixed")


@pytest.mark.parametrize(("field", "expected"), [(0.0, ["`s[3]` never left"]), (10.0, [])])
def test_with_no_simulate_a_skipped_coordinate_gets_a_warning_unless_it_is_pinned(field, expected):
    def all_but_last(params, y, rng):
        return {"s": np.r_[rng.integers(2, size=3), params["s"][3]]}

    model = md.Model(log_joint=lambda params, y: field * params["s"][3])
    report = md.check(model, md.Sampler([all_but_last], init=lambda y, rng: {"s": np.ones(4, int)}), only="contract")
    assert [warning.message[:17] for warning in found(report, "warning")] == expected


@pytest.mark.slow
def test_with_no_simulate_a_crash_late_in_the_chain_is_a_fault():
    def fragile(params, y, rng):
        return right(params, y, rng) if params["mu"] < 1.8 else 1 / 0

    (fault,) = found(check(md.Model(log_joint=log_joint), fragile, data=Y, only="contract"), "fault")
    assert (fault.culprit, fault.error) == ("fragile", "ZeroDivisionError")


def test_with_no_simulate_unused_data_are_named():
    model = md.Model(log_joint=lambda params, data: log_joint(params, data["y"][:-1]))
    report = check(model, lambda params, data, rng: right(params, data["y"], rng), data={"y": Y}, only="density")
    assert [warning.message for warning in found(report, "warning")] == ["`log_joint` never uses `data['y'][3]`"]


@pytest.mark.parametrize(
    ("model", "sampler", "data", "message"),
    [
        (md.Model(log_joint=log_joint), md.Sampler([right]), Y, "the sampler needs a start"),
        (md.Model(log_joint=log_joint), md.Sampler([right], init=init), None, "pass your real data as data="),
        (md.Model(log_joint=log_joint), md.Sampler([right], init=lambda y, rng: {"m": 0.0}), Y, "KeyError: 'mu'"),
        (md.Model(log_joint=lambda p, y: -np.inf), md.Sampler([right], init=init), Y, "must lie in the support"),
        (md.Model(log_joint=log_joint), None, Y, "a log_joint alone cannot be checked"),
    ],
)
def test_what_a_route_needs_is_named(model, sampler, data, message):
    with pytest.raises(UsageError, match=message):
        md.check(model, sampler, data=data)


def test_a_model_needs_one_description():
    with pytest.raises(UsageError, match="simulate, log_joint or both"):
        md.Model()


@pytest.mark.slow
def test_with_no_sampler_the_model_is_checked_and_the_replay_line_names_none():
    report = check(md.Model(simulate, log_joint))
    assert (report.verdict, report.updates) == ("pass", ())
    assert {"density", "prior_predictive"}.isdisjoint(reasons(report))
    model = md.Model(simulate, lambda params, y: 2 * log_joint(params, y))
    (fault,) = found(check(model), "fault")
    assert eval(fault.replay, {"md": md, "model": model}).verdict == "fail"


def test_a_simulate_alone_is_no_pass():
    assert check(md.Model(simulate)).verdict == "inconclusive"


@pytest.mark.slow
def test_where_no_density_can_be_read_sampling_still_finds_the_fault():
    def with_latents(rng):
        mu = rng.normal()
        return {"mu": mu}, rng.normal(rng.normal(mu, 1, 4))

    report = check(md.Model(with_latents), right, fail_fast=True)
    assert [fault.culprit for fault in found(report, "fault")] == ["right"]
    assert "cannot be recovered" in found(report, "note")[0].evidence[0]


@pytest.mark.slow
def test_a_sampler_that_holds_data_out_is_not_held_to_the_density_of_all():
    report = check(md.Model(simulate), lambda params, y, rng: right(params, y[:3], rng), only="audit,invariance")
    assert report.verdict == "pass"
    assert {result.name: result.status for result in report.checks} == {"audit": "skipped", "invariance": "passed"}


def readable(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 5)


def unreadable(rng):
    mu = rng.normal()
    return {"mu": mu}, {"n": 5, "y": np.sort(np.clip(mu + rng.normal(size=5) + rng.exponential(size=5), -1, 2))}


@pytest.mark.slow
@pytest.mark.parametrize("simulator", [readable, unreadable])
@pytest.mark.parametrize(
    "sampler",
    [
        md.Sampler([lambda params, y, rng: {"mu": rng.normal()}]),
        md.WholeRun(lambda y, draws, rng: {"mu": rng.normal(size=draws)}),
    ],
    ids=["update", "fit"],
)
def test_a_sampler_that_reads_no_data_is_a_fault(simulator, sampler):
    report = md.check(md.Model(simulator), sampler, only="audit,invariance,calibration", fail_fast=True)
    assert [finding.variables for finding in report.findings if finding.severity == "fault"] == [("mu",)]


def test_a_fit_that_holds_data_out_is_no_fault():
    def fit(y, draws, rng):
        return {"mu": rng.normal(y[2] / 2, 0.5**0.5, draws)}

    assert md.check(md.Model(readable), md.WholeRun(fit), only="calibration", effort="quick").verdict == "pass"


@pytest.mark.slow
def test_a_move_that_keeps_the_data_without_reading_them_is_no_fault():
    def split(rng):
        parts = rng.normal(size=2)
        return {"parts": parts}, parts.sum()

    def shift(params, total, rng):
        return {"parts": params["parts"].mean() + np.array([1, -1]) * rng.normal(0, 0.5**0.5)}

    assert md.check(md.Model(split), md.Sampler([shift]), only="audit,invariance", effort="quick").verdict == "pass"


@pytest.mark.slow
def test_a_latent_that_is_not_returned_costs_only_the_audit_of_its_own_variable():
    def with_latents(rng):
        mu, other = rng.normal(size=2)
        return {"mu": mu, "other": other}, (rng.normal(mu, 1, 4), rng.normal(rng.normal(other, 1, 2)))

    def of_mu(params, y, rng):
        return {"mu": rng.normal(y[0].sum() / 5, 1.02 / 5**0.5)}

    def of_other(params, y, rng):
        return {"other": rng.normal(y[1].sum() / 4, 0.5**0.5)}

    report = md.check(md.Model(with_latents), md.Sampler([of_other, of_mu]), only="audit", effort="quick")
    assert {entry.subject: entry.status for entry in report.checks[0].entries} == {
        "of_mu": "failed",
        "of_other": "skipped",
    }


def test_real_data_of_another_size_get_their_advice_with_no_log_joint():
    report = check(md.Model(simulate), right, data=np.ones(7), only="mixing")
    assert [result.status for result in report.checks] == ["passed"]


def discovered(**names):
    file = Namespace(names, "my.py", print)
    model = file.model()
    return model.lacks, file.sampler(model), file.real_data(model, None)


def test_a_file_may_lack_any_one_part():
    assert discovered(simulate=simulate, log_joint=log_joint, data=Y) == (None, None, None)
    assert discovered(simulate=simulate, updates=[right])[0] == "log_joint"
    lacks, sampler, data = discovered(log_joint=log_joint, updates=[right], init=init, data=Y)
    assert (lacks, sampler.init, data is Y) == ("simulate", init, True)
    with pytest.raises(UsageError, match="a variable `data`"):
        discovered(log_joint=log_joint, updates=[right], init=init)


@pytest.mark.parametrize("name", ["start", "init"])
def test_with_no_simulate_a_dict_will_do_for_the_start(name):
    sampler = discovered(log_joint=log_joint, updates=[right], data=Y, **{name: {"mu": 0.5}})[1]
    assert sampler.init(Y, None) == {"mu": 0.5}
    assert discovered(simulate=simulate, updates=[right], **{name: {"mu": 0.5}})[1].init is None


@pytest.mark.parametrize("names", [{"step": right}, {"run_gibbs": lambda y: y}, {"update": [right]}])
def test_a_sampler_under_another_name_does_not_pass_unseen(names):
    with pytest.raises(UsageError, match="sampler = None"):
        discovered(simulate=simulate, log_joint=log_joint, **names)
    assert discovered(simulate=simulate, log_joint=log_joint, sampler=None, **names)[1] is None


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["log_joint", "simulate"])
@pytest.mark.parametrize("name", ["cached", "ising", "ordered", "partly_collapsed", "precision", "schools"])
def test_a_right_specimen_is_not_accused_with_a_part_missing(name, missing):
    assert found(missing_part.check(SPECIMENS[name], missing, 0, "quick"), "fault") == []
