"""A program, a command line or a saved report from release 0.1 keeps working."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from mcmcdebug.cli.main import main
from tests.specimens import specimen
from tests.surface import surface

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "release_0_1.json").read_text(encoding="utf-8"))


def breaks(old, new):
    """List the ways in which a call that suited the old signature could fail, or mean something else, with the new."""
    now = {name: (index, kind, default) for index, (name, kind, default) in enumerate(new)}
    problems = []
    for index, (name, kind, default) in enumerate(old):
        if name not in now:
            problems.append(f"{name} is gone")
        elif now[name][1] != kind or (kind.startswith("POSITIONAL") and now[name][0] != index):
            problems.append(f"{name} has moved")
        elif default is not None and now[name][2] != default:
            problems.append(f"{name} has another default")
    added = [row for row in new if row[0] not in [name for name, _, _ in old] and not row[1].startswith("VAR")]
    return problems + [f"{name} is new and required" for name, _, default in added if default is None]


def test_breaks_knows_a_change_from_an_extension():
    def found(new):
        return breaks(surface.signature(lambda a, b=1, *, c=2: 0), surface.signature(new))

    assert found(lambda a=0, b=1, d=0, *, e=0, c=2: 0) == []
    assert found(lambda b, *, c=3, d: 0) == [
        "a is gone",
        "b has moved",
        "c has another default",
        "d is new and required",
    ]


def test_every_name_is_there_and_takes_what_it_took():
    now = surface.calls()
    assert [name for name in RELEASED["calls"] if name not in now] == []
    problems = {name: breaks(old, now[name]) for name, old in RELEASED["calls"].items() if old is not None}
    assert {name: found for name, found in problems.items() if found} == {}


def test_every_flag_is_there_with_its_default():
    now = surface.flags()
    assert {flag: now.get(flag) for flag in RELEASED["flags"]} == RELEASED["flags"]


def test_the_pytest_options_are_there(pytester):
    pytester.makeini("[pytest]\nmcmc_seed = 1\nmcmc_effort = quick\nmcmc_report = reports")
    config = pytester.parseconfig("--mcmc-seed=2", "--mcmc-effort=thorough", "--mcmc-report=out")
    names = ["mcmc_seed", "mcmc_effort", "mcmc_report"]
    assert [config.getini(name) for name in names] == ["1", "quick", "reports"]
    assert [str(config.getoption(name)) for name in names] == ["2", "thorough", "out"]


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.slow
def test_a_saved_report_opens_whole_and_renders(tmp_path):
    saved = HERE / "report_0_1.json"
    report = md.Report.from_json(saved)
    report.to_json(tmp_path / "again.json")
    assert contains(*(json.loads(path.read_text(encoding="utf-8")) for path in (tmp_path / "again.json", saved)))
    assert "missing Jacobian" in str(report)
    assert main(["render", str(saved), "--html", str(tmp_path / "page.html")]) == 0
    assert "missing Jacobian" in (tmp_path / "page.html").read_text(encoding="utf-8")


def leapfrog(gradient, x, p, step_size, steps):
    for _ in range(steps):
        p = p + step_size / 2 * gradient(x)
        x = x + step_size * p
        p = p + step_size / 2 * gradient(x)
    return x, p


def walk(log_density, x, rng):
    new = x + rng.normal(size=x.shape)
    return new if np.log(rng.random()) < log_density(new) - log_density(x) else x


NOISE = md.Draws({"x": np.random.default_rng(0).normal(size=(4, 400))})
OLD_CALLS = {
    "check": lambda model, sampler: md.check(model, sampler, rng=1, only=["contract", "audit"], effort="quick"),
    "check_update": lambda model, sampler: md.check_update(
        sampler.updates[0].fn, model.log_joint, *model.simulate(np.random.default_rng(0)), effort="quick"
    ),
    "check_kernel": lambda *_: md.check_kernel(walk, targets=[md.targets.skewed(1)], effort="quick"),
    "check_gradient": lambda *_: md.check_gradient(lambda x: -x @ x, lambda x: -2 * x, [1.0, 2.0]),
    "check_integrator": lambda *_: md.check_integrator(leapfrog),
    "check_chains": lambda *_: md.check_chains(NOISE),
    "check_reference": lambda *_: md.check_reference(NOISE, stats.norm()),
}


@pytest.mark.parametrize("call", OLD_CALLS.values(), ids=OLD_CALLS)
def test_each_kind_of_check_passes_right_code_when_called_as_it_was(call):
    report = call(*specimen("normal"))
    assert report.verdict == "pass", report


def test_the_tools_work_when_called_as_they_were():
    model, sampler = specimen("normal")
    params, data = model.simulate(np.random.default_rng(0))
    assert md.sample(sampler, data, init=params, draws=20, chains=2)["mu"].shape == (2, 20)
    assert md.clamp(model, sampler, "mu", draws=200).agrees
    assert set(md.tuning.acceptance_rates(model, sampler).values()) == {1.0}


def test_the_package_the_command_and_a_report_give_one_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"mcmcdebug {md.__version__}\n"
    assert md.check_chains(NOISE).versions["mcmcdebug"] == md.__version__
