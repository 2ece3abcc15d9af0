"""Healthy draws here are 4,000 independent ones, whose R-hat and ESS are many standard errors from a warning."""

import numpy as np
import pandas as pd
import pytest

import mcmcdebug as md


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    return {"mu": rng.normal(size=(4, 1000)), "theta": rng.normal(size=(4, 1000, 3))}


def warnings(report):
    return [finding for finding in report.findings if finding.severity == "warning"]


def test_healthy_draws_pass_with_a_caveat_in_every_form(values, tmp_path):
    np.savez(tmp_path / "draws.npz", **values)
    for source in (values, md.Draws(values), md.Draws(values).to_arviz(), tmp_path / "draws.npz"):
        report = md.check_chains(source)
        assert report.verdict == "pass"
        assert [check.status for check in report.checks] == ["passed", "passed"]
        assert [finding.message for finding in report.findings] == ["draws alone cannot show that a sampler is right"]


def test_chains_that_have_merged_fail(values):
    for array in values.values():
        array[3, 100:] = array[1, 100:]
    report = md.check_chains(values)
    (finding,) = warnings(report)
    assert report.verdict == "fail"
    assert "identical" in finding.message
    assert "chain 1, chain 3" in finding.evidence[0]


def test_discrete_chains_that_rarely_move_are_not_called_identical():
    k = np.zeros((2, 1000), dtype=int)
    k[0, 10] = k[1, 20] = 1
    assert not any("identical" in finding.message for finding in md.check_chains({"k": k}).findings)


@pytest.mark.parametrize(("value", "severity"), [(2.5, "warning"), (1.0, "note")])
def test_a_constant_coordinate_is_named(values, value, severity):
    values["theta"][..., 1] = value
    finding = md.check_chains(values).findings[0]
    assert (finding.severity, finding.variables) == (severity, ("theta",))
    assert finding.evidence == (f"theta[1] is always {value:g}",)


def test_a_constant_column_fails_even_at_zero(values):
    (finding,) = warnings(md.check_chains(values | {"tau": np.zeros((4, 1000))}))
    assert finding.message == "`tau` is constant"


@pytest.mark.parametrize("with_density", [True, False])
def test_warm_up_left_in_fails(values, with_density):
    values["mu"] += 50 * np.exp(-np.arange(1000) / 5)
    report = md.check_chains(md.Draws(values, -0.5 * values["mu"] ** 2 if with_density else None))
    assert any("warm-up" in finding.message for finding in warnings(report))


def test_chains_that_disagree_fail(values):
    values["mu"][0] += 3
    assert any("mu" in finding.variables for finding in warnings(md.check_chains(values)))


def test_a_run_in_progress_passes_with_a_note(values, tmp_path):
    paths = [tmp_path / f"{chain}.csv" for chain in range(4)]
    for path, mu in zip(paths, values["mu"], strict=True):
        path.write_text(pd.DataFrame({"mu": mu, "energy": -0.5 * mu**2}).to_csv(index=False) + "0.12")
    report = md.check_chains(paths, log_density="energy")
    assert report.verdict == "pass"
    assert "cut short" in report.findings[0].message


def test_too_few_draws_are_no_pass(values):
    assert md.check_chains({"mu": values["mu"][:, :3]}).verdict == "inconclusive"


@pytest.mark.parametrize("source", [np.zeros((2, 10)), None, [1.0, 2.0]])
def test_other_things_are_refused(source):
    with pytest.raises(md.UsageError, match="check_chains takes"):
        md.check_chains(source)


@pytest.fixture(scope="module")
def two_modes():
    emcee = pytest.importorskip("emcee")
    rng = np.random.default_rng(0)
    sampler = emcee.EnsembleSampler(32, 2, lambda x: -0.5 * ((abs(x) - 30) ** 2).sum(axis=1), vectorize=True)
    start = emcee.State(rng.normal(size=(32, 2)) + rng.choice([-30, 30], (32, 1)))
    start.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(start, 300)
    return sampler


def test_emcee_is_taken_as_it_is(two_modes):
    for source in (two_modes, two_modes.backend):
        assert any(finding.variables == ("x",) for finding in warnings(md.check_chains(source)))


@pytest.mark.parametrize("steps", [300, 20])
def test_an_array_with_its_draws_first_is_named(two_modes, steps):
    (finding,) = md.check_chains({"x": two_modes.get_chain()[:steps]}).findings
    assert (finding.severity, finding.code) == ("warning", "turned")


def test_many_short_chains_are_not_taken_for_it(two_modes):
    report = md.check_chains({"x": two_modes.get_chain()[:20].swapaxes(0, 1)})
    assert "turned" not in [finding.code for finding in report.findings]


def log_joint(params, centre):
    return -0.5 * ((params["mu"] - centre) ** 2 + np.sum(params["theta"] ** 2))


@pytest.mark.slow
def test_draws_are_tested_against_log_joint(values):
    """The test's nominal rate of false warnings is 1e-3, and the planted error is over 20 standard errors."""
    columns = {"mu": values["mu"] + 3} | {f"theta.{k + 1}": values["theta"][..., k] for k in range(3)}
    report = md.check_chains(columns, log_joint=log_joint, data=3.0)
    assert (report.verdict, report.checks[2].name, report.checks[2].status) == ("pass", "draws", "passed")
    fault = md.check_chains(columns, log_joint=log_joint, data=3.5).findings[0]
    assert (fault.severity, fault.variables) == ("fault", ("mu",))


def test_a_log_joint_that_could_not_be_used_is_no_pass(values):
    short = {name: array[:, :3] for name, array in values.items()}
    report = md.check_chains(short, log_joint=log_joint, data=0.0)
    assert report.verdict == "inconclusive"
    with pytest.raises(md.UsageError, match="only used with log_joint"):
        md.check_chains(values, data=1.0)
