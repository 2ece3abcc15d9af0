"""Against the real CmdStan. A right model gets a fault with probability at most 1e-5 in each call of a check."""

import codecs
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import mcmcdebug as md
from mcmcdebug.adapters.stan import build
from mcmcdebug.adapters.stan.density import FORMS, has_form
from mcmcdebug.adapters.stan.program import StanProgram
from mcmcdebug.cli.main import main
from mcmcdebug.core.errors import ProgramError
from tests.adapters.cmdstan import require_cmdstan

PROGRAM = Path(__file__).with_name("every_type.stan")
LINES = PROGRAM.read_text(encoding="utf-8").splitlines()
HELD_OUT = -1  # no mistake, and a datum that only the generated quantities read
SCHOOLS = Path(__file__).parents[2] / "recipes" / "stan_model.stan"


def with_cmdstan(test):
    return pytest.mark.slow(pytest.mark.usefixtures("cmdstan")(test))


@pytest.fixture(name="cmdstan")
def _cmdstan():
    require_cmdstan()


def simulate(rng, mistake=0):
    mu, sigma, spread, z = rng.normal(0, 2), rng.gamma(6, 1 / 6), abs(rng.normal(0, 0.3)), rng.normal()
    rate, log_size = np.exp(rng.normal(0, 0.5)), np.log(rng.exponential())
    share, cuts = rng.dirichlet([2, 2, 2]), np.sort(rng.normal(0, 2, 2))
    a, b, c = 2 * rng.beta([2.5, 2.5, 2], [2.5, 2.5, 2]) - 1  # the partial correlations of LKJ(2)
    L = np.array(
        [[1, 0, 0], [a, np.sqrt(1 - a * a), 0], [b, c * np.sqrt(1 - b * b), np.sqrt((1 - b * b) * (1 - c * c))]]
    )
    params = dict(mu=mu, sigma=sigma, spread=spread, z=z, rate=rate, log_size=log_size, share=share, cuts=cuts, L=L)  # noqa: C408
    return params, {
        "mistake": mistake,
        "N": 4.0,
        "y": rng.normal(mu + spread * z, sigma, 4),
        "hit": rng.binomial(1, special.expit(cuts[0]), 4),
        "counts": rng.multinomial(6, share),
        "point": rng.multivariate_normal(np.zeros(3), L @ L.T),
        "held_out": rng.binomial(1, special.expit(cuts[1])) if mistake == HELD_OUT else 0,
    }


def wrapped(mistake=0, **options):
    return md.adapters.from_stan(PROGRAM, simulate=partial(simulate, mistake=mistake), **options)


def checked(mistake):
    return md.check(*wrapped(mistake), only="contract,density", effort="quick")


def first_marked(finding):
    assert finding.source.file.endswith(PROGRAM.name)
    return LINES[finding.source.marked[0] - 1].strip()


def by_scipy(params, data):
    p, L = params, params["L"]
    terms = [
        stats.norm.logpdf([p["mu"], p["spread"], p["z"], *p["cuts"]], 0, [2, 0.3, 1, 2, 2]),
        stats.gamma.logpdf(p["sigma"], 6, scale=1 / 6),
        stats.lognorm.logpdf(p["rate"], 0.5),
        p["log_size"] - np.exp(p["log_size"]),
        stats.dirichlet.logpdf(p["share"], [2, 2, 2]),
        3 * np.log(L[1, 1]) + 2 * np.log(L[2, 2]),
        stats.norm.logpdf(data["y"], p["mu"] + p["spread"] * p["z"], p["sigma"]),
        stats.bernoulli.logpmf(data["hit"], special.expit(p["cuts"][0])),
        stats.multinomial.logpmf(data["counts"], 6, p["share"]),
        stats.multivariate_normal.logpdf(data["point"], cov=L @ L.T),
    ]
    return sum(map(np.sum, terms))


@with_cmdstan
def test_the_density_is_that_of_the_declared_parameters_and_nil_outside_their_constraints():
    model, sampler = wrapped()
    (first, data), (second, _) = (simulate(np.random.default_rng(seed)) for seed in (0, 1))
    change = model.log_joint(second, data) - model.log_joint(first, data)
    assert (change, sampler) == (pytest.approx(by_scipy(second, data) - by_scipy(first, data), abs=1e-9), None)
    outside = {"sigma": -1.0, "share": np.full(3, 0.5), "cuts": first["cuts"][::-1], "L": np.tril(np.ones((3, 3)))}
    assert [model.log_joint(first | {name: value}, data) for name, value in outside.items()] == [-np.inf] * 4
    assert cloudpickle.loads(cloudpickle.dumps(model)).log_joint(first, data) == model.log_joint(first, data)


@with_cmdstan
@pytest.mark.parametrize(("mistake", "warnings"), [(0, []), (HELD_OUT, ["unused_data"])])
def test_a_right_program_passes(mistake, warnings):
    report = checked(mistake)
    assert report.verdict == "pass", report
    assert [finding.code for finding in report.findings if finding.severity != "note"] == warnings
    (density,) = (check for check in report.checks if check.name == "density")
    passed = {entry.subject for entry in density.entries if entry.status == "passed"}
    assert passed == set(simulate(np.random.default_rng(0))[0])


@with_cmdstan
@pytest.mark.parametrize(
    ("mistake", "variable", "line", "named"),
    [
        (1, "sigma", "real<lower=0, upper=", "a bound cuts the prior"),
        (2, "spread", "real<lower=(mistake == 2", "missing bound"),
        (3, "log_size", "size_ ~", "missing Jacobian"),
        (4, "mu", "mu ~", None),
        (5, "rate", "log(rate) ~", "missing Jacobian"),
        (6, "share", "share ~", "missing term"),
        (7, "cuts", "cuts ~", None),
        (8, "L", "L ~", None),
        (11, "rate", "if (mistake == 11", None),
    ],
)
def test_a_mistake_is_found_with_its_variable_and_its_line(mistake, variable, line, named):
    """The bound cuts 3% of the prior, and no simulation shows it with probability 0.003."""
    (fault,) = (finding for finding in checked(mistake).findings if finding.severity == "fault")
    assert (fault.variables, fault.mistake) == ((variable,), named)
    assert first_marked(fault).startswith(line)


@with_cmdstan
def test_an_index_that_leaves_data_out_is_named():
    (finding,) = (finding for finding in checked(9).findings if finding.severity != "note")
    assert (finding.code, finding.variables) == ("unused_data", ("hit",))
    assert first_marked(finding).startswith("hit[n] ~")


def changed(part, **changes):
    def other(rng):
        drawn = list(simulate(rng))
        drawn[part] = {name: value for name, value in (drawn[part] | changes).items() if value is not None}
        return tuple(drawn)

    return other


@with_cmdstan
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (changed(1, counts=None), "`counts`"),
        (changed(1, hit=[0, 1, 2, 1]), r"data block.*hit\[3\] is 2.*every_type.stan:9\)"),
        (changed(1, y=np.zeros(3)), r"data block.*every_type.stan:8\)"),
        (changed(1, y=[[1], [1, 2]]), "`y`"),
        (changed(1, N=4.5), r"data block.*every_type.stan:7\)"),
        (changed(1, mistake=10), r"out of range.*every_type.stan:46\)"),
        (changed(0, z=None, centre=0.0), "`z`.*`centre`"),
        (changed(0, cuts=np.arange(3.0)), r"parameters block.*every_type.stan:21\)"),
        (changed(0, L=2 * np.eye(3)), "`L`"),
        (lambda rng: (simulate(rng)[0], np.zeros(4)), "must be a dict"),
    ],
)
def test_a_simulator_that_does_not_fit_is_refused_with_the_place(other, message):
    with pytest.raises(md.UsageError, match=message):
        md.adapters.from_stan(PROGRAM, simulate=other)


@with_cmdstan
def test_a_program_is_compiled_once_wherever_it_lies_and_its_folder_is_left_alone(tmp_path, monkeypatch):
    wrapped()
    folder = tmp_path / "my models"
    folder.mkdir()
    shutil.copy(PROGRAM.with_name("halves.stanfunctions"), folder)
    (folder / "saved on Windows.stan").write_bytes(codecs.BOM_UTF8 + PROGRAM.read_bytes().replace(b"\n", b"\r\n"))
    before = sorted(folder.iterdir())
    monkeypatch.chdir(folder)
    monkeypatch.setattr(build, "_compiled", lambda *_: pytest.fail("compiled again"))
    model, sampler = md.adapters.from_stan("saved on Windows.stan", simulate=simulate, fit={"iter_warmup": 50})
    sampler.fit(model.simulate(np.random.default_rng(0))[1], 5, np.random.default_rng(0))
    assert sorted(folder.iterdir()) == before
    (folder / "halves.stanfunctions").write_text("real half(real x) { return x / 3; }\n", encoding="utf-8")
    with pytest.raises(pytest.fail.Exception, match="compiled again"):
        md.adapters.from_stan("saved on Windows.stan", simulate=simulate)


@with_cmdstan
def test_a_program_that_does_not_compile_is_refused_with_its_line(tmp_path):
    (tmp_path / "bad.stan").write_text("parameters {\n  real mu;\n}\nmodel { nu ~ normal(0, 1); }\n", encoding="utf-8")
    with pytest.raises(md.UsageError, match=r"(?s)line 4.*nu"):
        md.adapters.from_stan(tmp_path / "bad.stan", simulate=simulate)


@with_cmdstan
def test_a_model_that_is_killed_is_started_again():
    model, _ = wrapped()
    case = model.simulate(np.random.default_rng(0))
    level = model.log_joint(*case)
    os.kill(model.log_joint.server._running[os.getpid()].pid, signal.SIGKILL)
    with pytest.raises(ProgramError, match="status -9"):
        model.log_joint(*case)
    assert model.log_joint(*case) == level


@with_cmdstan
def test_a_fit_gives_each_chain_whole_and_replays():
    model, sampler = wrapped(fit={"chains": 2, "thin": 2, "iter_warmup": 100})
    params, data = model.simulate(np.random.default_rng(0))
    draws, again = (sampler.fit(data, 30, np.random.default_rng(1)) for _ in range(2))
    assert {name: array.shape for name, array in draws.values.items()} == {
        name: (2, 30, *np.shape(value)) for name, value in params.items()
    }
    np.testing.assert_equal(draws.values, again.values)
    assert np.isfinite([model.log_joint(draws.at(1, draw), data) for draw in range(30)]).all()
    assert draws.statistics["diverging"].shape == (2, 30)


def schools(rng, sd=25):
    mu, tau, eta = rng.normal(0, sd), abs(5 * rng.standard_cauchy()), rng.normal(size=3)
    return {"mu": mu, "tau": tau, "eta": eta}, {"J": 3, "y": rng.normal(mu + tau * eta, 10), "sigma": np.full(3, 10)}


@with_cmdstan
def test_nuts_is_calibrated_and_is_no_witness_against_the_simulator():
    right = md.check(*md.adapters.from_stan(SCHOOLS, simulate=schools, fit=True), effort="quick", fits=30)
    statuses = {check.name: check.status for check in right.checks}
    assert (right.verdict, statuses["calibration"]) == ("pass", "passed"), right
    assert statuses["recovery"] in ("passed", "warned")
    wrong = md.adapters.from_stan(SCHOOLS, simulate=partial(schools, sd=500), fit={"iter_warmup": 150})
    report = md.check(*wrong, only="density,calibration", fits=24)
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == ["model"]


@with_cmdstan
def test_divergences_are_reported():
    model, sampler = md.adapters.from_stan(SCHOOLS, simulate=schools, fit={"adapt_delta": 0.3})
    report = md.check(model, sampler, only="mixing", fits=4)
    assert ("divergences", "warning") in [(finding.code, finding.severity) for finding in report.findings]


def test_a_missing_cmdstan_is_told_how_to_install(tmp_path, monkeypatch):
    pytest.importorskip("cmdstanpy")
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "nowhere"))
    with pytest.raises(md.UsageError, match="install_cmdstan"):
        wrapped()


@pytest.mark.parametrize("fit", [{"seed": 1}, {"adapt_detla": 0.9}, 1000])
def test_an_option_that_a_fit_cannot_take_is_refused(fit):
    pytest.importorskip("cmdstanpy")
    with pytest.raises(md.UsageError, match="fit"):
        wrapped(fit=fit)


@pytest.mark.parametrize("file", ["missing.stan", "parameters { real mu; }", None])
def test_what_is_no_file_is_refused(file):
    with pytest.raises(md.UsageError, match=r"path of a \.stan file"):
        md.adapters.from_stan(file, simulate=simulate)


ROOT = np.array([[1, 0, 0], [0.6, 0.8, 0], [0.48, -0.6, 0.64]])


@pytest.mark.parametrize(
    ("kind", "value", "count"),
    [
        ("cholesky_factor_corr", ROOT, 3),
        ("corr_matrix", ROOT @ ROOT.T, 3),
        ("cov_matrix", 4 * ROOT @ ROOT.T, 6),
        ("sum_to_zero_vector", np.array([1, 2, -3]), 2),
    ],
)
def test_a_value_is_made_whole_from_its_free_numbers(kind, value, count):
    form, several = FORMS[kind], np.array([value, value])
    assert np.count_nonzero(form.free(value)) == count
    assert form.whole(form.free(several)) == pytest.approx(several)
    assert [has_form(x, form) for x in (value, value + np.arange(3), 1.0, "a")] == [True, False, False, False]


@pytest.mark.parametrize("kind", ["cholesky_factor_corr", "corr_matrix", "cov_matrix"])
def test_free_numbers_that_no_matrix_has_are_rejected(kind):
    assert FORMS[kind].whole(np.array([[1, 0], [1.5, 1]])) is None


def test_the_lines_of_a_variable_follow_it_through_assignments_comments_and_includes(tmp_path):
    (tmp_path / "priors.stan").write_bytes(b"b ~ normal(0, 1);  // \xb5, as Windows saves it\na ~ normal(b, 1);\n")
    (tmp_path / "model.stan").write_text(
        "data { real y; }\n"
        "parameters {\n  real<lower=0, upper=(y > 1 ? 2 : 3)> a, b;\n  array[2] cholesky_factor_corr[3] L; }\n"
        "transformed parameters { vector[2] m; /* b; } */\n  m[1] = 2 * b; }\n"
        'model {\n#include "priors.stan"\n  print("b;");\n  y ~ normal(\n    m[1], a);\n}\n'
        "generated quantities { real c = b; }\n",
        encoding="utf-8",
    )
    program = StanProgram.read(tmp_path / "model.stan")

    def lines(**options):
        return [(Path(file).stem, number) for file, number in program.lines_using("b", {"y"}, **options)]

    assert list(program.declarations) == ["a", "b", "L"]
    assert lines(with_data=False) == [("priors", 1), ("model", 6), ("priors", 2), ("model", 11), ("model", 3)]
    assert lines(with_data=True)[0] == ("model", 11)
    assert program.up_to_parameters().text.endswith("[3] L;\n}\n")


def test_the_command_says_how_to_check_a_stan_file(capsys):
    assert main(["check", str(PROGRAM)]) == 2
    assert "from_stan" in capsys.readouterr().err
