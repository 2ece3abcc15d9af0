"""Each assertion on a right sampler and on a wrong one. A false fault has probability at most 1e-5 in each run."""

import numpy as np
import pytest

import mcmcdebug as md
from tests.specimens import SPECIMENS, specimen
from tests.without_small_tests import without_small_tests  # noqa: F401

QUICK = {"effort": "quick"}
NORMAL = SPECIMENS["normal"].module()
MODEL = md.Model(NORMAL.simulate, NORMAL.log_joint)


def walk(step):
    def walk_mu(params, y, rng):
        new = params | {"mu": params["mu"] + step * rng.normal()}
        return new if np.log(rng.random()) < NORMAL.log_joint(new, y) - NORMAL.log_joint(params, y) else {}

    return walk_mu


@pytest.mark.slow
def test_no_faults():
    assert md.assert_no_faults(*specimen("normal"), only="contract,movement").verdict == "pass"
    with pytest.raises(AssertionError, match=r"(?s)^fault .*`var`.*help: .*replay: "):
        md.assert_no_faults(*specimen("normal.update_left_out"), only="contract,movement")


@pytest.mark.parametrize("options", [{"time_limit": 1e-9}, {"only": "calibration"}])
def test_inconclusive_raises(options):
    with pytest.raises(AssertionError, match=r"^inconclusive: "):
        md.assert_no_faults(*specimen("normal"), **options)


@pytest.mark.slow
def test_one_update_is_judged_alone():
    model, sampler = specimen("rate.jacobian_missing")
    assert md.assert_update_correct(model, sampler, sampler.updates[1].fn, **QUICK).verdict == "pass"
    with pytest.raises(AssertionError, match="`log_walk`"):
        md.assert_update_correct(model, sampler, "log_walk", **QUICK)
    with pytest.raises(md.UsageError, match="no update `walk`; it has `log_walk`"):
        md.assert_update_correct(model, sampler, "walk")


@pytest.mark.slow
def test_an_update_that_does_nothing_is_not_called_correct():
    sampler = md.Sampler([*NORMAL.updates, md.Update(lambda params, y, rng: {}, name="idle")])
    with pytest.raises(AssertionError, match="`idle`"):
        md.assert_update_correct(MODEL, sampler, "idle", **QUICK)


@pytest.mark.slow
def test_density():
    assert md.assert_density_matches_simulator(MODEL, **QUICK).verdict == "pass"
    with pytest.raises(AssertionError, match=r"^fault .*`log_joint`"):
        md.assert_density_matches_simulator(specimen("normal.density_lacks_normaliser")[0], **QUICK)


@pytest.mark.slow
def test_greedy():
    def declared(mode):
        return md.Sampler([md.Update(NORMAL.update_mu, greedy=mode)], fixed=["var"])

    def mode(params, y, rng):
        return {"mu": (NORMAL.M0 / NORMAL.V0 + y.sum() / params["var"]) / (1 / NORMAL.V0 + len(y) / params["var"])}

    assert md.assert_likelihood_nondecreasing_greedy(MODEL, declared(mode)).verdict == "pass"
    with pytest.raises(AssertionError, match=r"^fault .*`update_mu`"):
        md.assert_likelihood_nondecreasing_greedy(MODEL, declared(lambda params, y, rng: {"mu": y.mean() + 0.3}))


def test_greedy_never_passes_an_untested_update():
    def opaque(params, y, rng):
        return NORMAL.update_var(params, y, np.random.default_rng(rng.bit_generator.random_raw()))

    with pytest.raises(AssertionError, match=r"(?s)`opaque` was not tested.*md\.Update\(fn, greedy="):
        md.assert_likelihood_nondecreasing_greedy(MODEL, md.Sampler([NORMAL.update_mu, opaque]))


@pytest.mark.slow
def test_calibration():
    def exact(hits, draws, rng):
        return {"p": rng.beta(2 + hits, 3 + 12 - hits, draws)}

    model, blind = specimen("whole_run.data_ignored")
    assert md.assert_calibrated(model, md.WholeRun(exact), **QUICK).verdict == "pass"
    with pytest.raises(AssertionError, match="`fit`"):
        md.assert_calibrated(model, blind, **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("assertion", ["assert_recovers_truth", "assert_healthy_trace"])
def test_advice_fails_on_a_warning(assertion):
    stranded = md.Sampler([walk(0.01), NORMAL.update_var], init=lambda y, rng: {"mu": 500.0, "var": 1.0})
    assert getattr(md, assertion)(*specimen("normal"), **QUICK).verdict == "pass"
    with pytest.raises(AssertionError, match=r"^warning "):
        getattr(md, assertion)(MODEL, stranded, **QUICK)


@pytest.mark.slow
def test_acceptance_rate():
    def sampler(step):
        return md.Sampler([walk(step), NORMAL.update_var])

    assert 0.3 < md.assert_acceptance_rate(MODEL, sampler(0.5))["walk_mu"] < 0.6
    with pytest.raises(AssertionError, match=r"(?s)`walk_mu` accepts.*smaller steps"):
        md.assert_acceptance_rate(MODEL, sampler(100))
    with pytest.raises(AssertionError, match="larger steps"):
        md.assert_acceptance_rate(MODEL, sampler(0.5), "walk_mu", low=0.01, high=0.1)
    with pytest.raises(AssertionError, match=r"`walk_mu` accepts 100\.0%"):
        md.assert_acceptance_rate(MODEL, sampler(1e-7))
    with pytest.raises(AssertionError, match="no update has an acceptance rate"):
        md.assert_acceptance_rate(*specimen("normal"))
    with pytest.raises(md.UsageError, match="low <= high"):
        md.assert_acceptance_rate(MODEL, sampler(0.5), low=20, high=50)


@pytest.mark.slow
def test_kernel():
    def metropolis(power):
        def step(log_density, x, rng):
            new = x + rng.normal(size=np.shape(x))
            return new if np.log(rng.random()) < power * (log_density(new) - log_density(x)) else x

        return step

    options = QUICK | {"targets": md.targets.skewed(2)}
    assert md.assert_kernel_correct(metropolis(1), **options).verdict == "pass"
    with pytest.raises(AssertionError, match=r"^fault "):
        md.assert_kernel_correct(metropolis(2), **options)


def test_reference():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 4, 1000))
    assert md.assert_matches_reference(md.Draws({"x": ours}), md.Draws({"x": theirs})).verdict == "pass"
    with pytest.raises(AssertionError, match="`x`"):
        md.assert_matches_reference(md.Draws({"x": ours + 1}), md.Draws({"x": theirs}))


def gibbs(y, rng):
    var, kept = 1.0, []
    for _ in range(1000):
        v = 1 / (1 / NORMAL.V0 + len(y) / var)
        mu = rng.normal(v * (NORMAL.M0 / NORMAL.V0 + y.sum() / var), v**0.5)
        var = NORMAL.update_var({"mu": mu, "var": var}, y, rng)["var"]
        kept.append((mu, var))
    return kept


@pytest.mark.slow
def test_a_loop_is_opened_to_learn_its_steps():
    cases = md.parametrize_with_checks(MODEL, md.Loop(gibbs), only="audit").args[1]
    assert list(map(repr, cases)) == ["audit-mu", "audit-var"]
    with pytest.raises(md.UsageError, match="no update `nu`; it has `mu` and `var`"):
        md.assert_update_correct(MODEL, md.Loop(gibbs), "nu")


@pytest.mark.slow
def test_one_step_of_a_loop_is_judged():
    assert md.assert_update_correct(MODEL, md.Loop(gibbs), "mu", **QUICK).verdict == "pass"


def test_a_model_needs_no_sampler():
    assert md.assert_no_faults(MODEL, only="contract").verdict == "pass"
    assert list(map(repr, md.parametrize_with_checks(MODEL, only="contract,density").args[1])) == [
        "contract",
        "density",
    ]


def test_one_update_of_a_model_with_no_simulate_is_judged_by_the_audit():
    sampler, data = md.Sampler(NORMAL.updates, init=lambda y, rng: {"mu": 0.0, "var": 1.0}), np.arange(5.0)
    report = md.assert_update_correct(md.Model(log_joint=NORMAL.log_joint), sampler, "update_mu", data=data, **QUICK)
    assert {check.name: check.status for check in report.checks}["audit"] == "passed"


def test_ids_name_the_check_and_the_update():
    def ids(name, **options):
        return [repr(case) for case in md.parametrize_with_checks(*specimen(name), **options).args[1]]

    assert {"audit-update_mu", "tuning-update_var", "invariance-sampler", "density", "mixing"} < set(ids("normal"))
    assert ids("normal", only="density,invariance", updates="update_mu") == ["density", "invariance-update_mu"]
    assert ids("whole_run", only="contract,calibration") == ["contract", "calibration"]
