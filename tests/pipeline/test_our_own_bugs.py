"""From every entry point, a bug of ours gives `inconclusive` with its traceback, and accuses nobody."""

import json
import sys
from importlib import import_module

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from mcmcdebug.cli.main import main

SAMPLER = """
import mcmcdebug as md

def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 3)

def log_joint(params, y):
    return -0.5 * params["mu"] ** 2 - 0.5 * ((y - params["mu"]) ** 2).sum()

updates = [md.kernels.random_walk(log_joint, "mu")]
"""
NAMES = {"__name__": "mine"}
exec(SAMPLER, NAMES)
MODEL, (WALK,) = md.Model(NAMES["simulate"], NAMES["log_joint"]), NAMES["updates"]
NOISE = md.Draws({"x": np.random.default_rng(0).normal(size=(4, 200))})


def typo(*args, **kwargs):
    return planted_typo  # noqa: F821


@pytest.fixture
def plant(monkeypatch):
    """Give one of our functions a body that raises. It keeps its module, and every importer sees the change."""

    def run(place):
        module, _, path = place.partition(":")
        function = import_module(f"mcmcdebug.{module}")
        for name in path.split("."):
            function = getattr(function, name)
        monkeypatch.setattr(function, "__code__", typo.__code__.replace(co_freevars=function.__code__.co_freevars))

    return run


def assert_ours(verdict, faults, reason):
    assert (verdict, faults) == ("inconclusive", [])
    assert "mcmcdebug itself failed" in reason
    assert "Traceback" in reason
    assert "NameError: name 'planted_typo'" in reason
    assert "session.py" in reason, "the traceback should run from the session down"


def assert_our_report(report):
    assert_ours(report.verdict, [f.message for f in report.findings if f.severity == "fault"], report.reason)
    assert "planted_typo" in str(report)


def kernel(log_density, x, rng):
    step = md.kernels.random_walk(lambda params, data: log_density(params["x"]), "x")
    return step({"x": x}, None, rng)["x"]


PLACES = {
    "tape": "tape.tape:Tape.take",
    "kernel": "kernels.block:Block.log_density",
    "check": "checks.faults.audit:CHECK.run",
}
ENTRY_POINTS = {
    "check": lambda: md.check(MODEL, md.Sampler([WALK]), only="contract,audit", effort="quick"),
    "check_update": lambda: md.check_update(WALK, MODEL.log_joint, {"mu": 0.3}, np.ones(3), effort="quick"),
    "check_kernel": lambda: md.check_kernel(kernel, targets=[md.targets.skewed(1)], effort="quick"),
}
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@pytest.mark.slow
@each_place
@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_a_check_of_a_sampler(plant, place, call):
    plant(place)
    assert_our_report(call())


@each_place
def test_the_command(plant, place, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ours_is_broken.py").write_text(SAMPLER, encoding="utf-8")
    plant(place)
    status = main(["check", "ours_is_broken.py", "--only", "contract,audit", "--effort", "quick", "--json", "r.json"])
    sys.modules.pop("ours_is_broken", None)
    saved = json.loads((tmp_path / "r.json").read_text(encoding="utf-8"))
    assert status == 3
    assert_ours(saved["verdict"], [f for f in saved["findings"] if f["severity"] == "fault"], saved["reason"])
    assert "planted_typo" in capsys.readouterr().out


@each_place
def test_an_assertion(plant, place):
    plant(place)
    with pytest.raises(AssertionError, match=r"(?s)planted_typo.*INCONCLUSIVE"):
        md.assert_no_faults(MODEL, md.Sampler([WALK]), only="contract,audit", effort="quick")


def program():
    fit = md.adapters.from_program([sys.executable, "-S", "-c", "print('mu\\n1')", "{seed}"])
    return md.check(MODEL, fit, only="contract")


OTHERS = {
    "adapters.program:Program._run": program,
    "core.convergence:rhat": lambda: md.check_chains(NOISE),
    "reference.comparison:differences": lambda: md.check_reference(NOISE, stats.norm()),
    "core.differences:slope": lambda: md.check_gradient(lambda x: -x @ x, lambda x: -2 * x, [1.0]),
    "api.check_integrator:_negated": lambda: md.check_integrator(lambda g, x, p, h, n: (x + h * p, p)),
    "checks.faults.density:CHECK.run": lambda: md.check(MODEL, only="contract,density"),
}


@pytest.mark.parametrize("place", OTHERS)
def test_an_adapter_and_the_other_calls(plant, place):
    plant(place)
    assert_our_report(OTHERS[place]())


def test_a_tool_that_has_no_verdict_raises_and_blames_nobody(plant):
    plant(PLACES["kernel"])
    with pytest.raises(Exception, match="planted_typo") as caught:
        md.sample(md.Sampler([WALK]), np.ones(3), init={"mu": 0.0}, draws=20)
    assert isinstance(caught.value.__cause__, NameError)
    assert not isinstance(caught.value, md.UsageError)
