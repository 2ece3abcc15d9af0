"""A report's files hold no value of the real data and no absolute path. The terminal may show both."""

import json
import runpy
import shlex

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.cli.main import main
from mcmcdebug.report.privacy import sendable

SALARIES = "np.array([48213.77, 51877.31, 93412.59, 50320.42, 47001.93, 52777.16, 49116.08, 53908.64])"
TELLTALES = ["48213", "4.821e", "9.34e", "93412", "5.188e", "Lovelace"]
REAL = f"""
import numpy as np

data, start = {SALARIES}, {{"mu": 5e4}}
def log_joint(params, y):
    return -np.sum((y - params["mu"]) ** 2) / 2e8
def update(params, y, rng):
    return {{"mu": rng.normal(y.mean(), 1e4 / np.sqrt(len(y)))}}
updates = [update]
"""
DESIGN = f"""
import numpy as np

x = {SALARIES}
def simulate(rng):
    b = rng.normal()
    return {{"b": b}}, (x, rng.normal(b * x / 1e5))
def log_joint(params, data):
    return -params["b"] ** 2 / 2 - np.sum((data[1] - params["b"] * data[0] / 1e5) ** 2) / 2
def update(params, data, rng):
    v = 1 / (1 + data[0] @ data[0] / 1e10)
    return {{"b": rng.normal(v * data[0] @ data[1] / 1e5, v)}}
updates = [update]
"""
PROGRAMS = {
    "a crash that quotes a value": REAL.replace("y.mean()", "{}[float(y[0])]"),
    "a crash in a library": REAL.replace("y.mean(), 1e4", "np.linalg.cholesky(-np.diag(y)), 1e4"),
    "a wrong update": REAL.replace("1e4 / np", "1e3 / np"),
    "a real design in simulate": DESIGN,
    "a crash on a real design": DESIGN.replace("v = 1 /", "v = float(str(data[0])) /"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_files_can_be_sent_and_what_is_to_be_pasted_still_runs(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / f"study_{len(name)}.py"
    file.write_text(PROGRAMS[name])
    assert main(["check", str(file), "--only", "contract,audit", "--html", "r.html", "--json", "r.json"]) == 1
    for text in ((tmp_path / "r.html").read_text(), (tmp_path / "r.json").read_text()):
        assert [word for word in [*TELLTALES, tmp_path.name, np.__path__[0]] if word in text] == []
    fault = json.loads((tmp_path / "r.json").read_text())["findings"][0]
    assert (fault["source"]["file"], main(shlex.split(fault["replay"])[1:])) == (file.name, 1)
    if "crash" not in name:
        (tmp_path / "pasted.py").write_text(fault["test"])
        with pytest.raises(AssertionError, match="FAIL"):
            runpy.run_path("pasted.py")["test_update_audit"]()


@pytest.mark.slow
def test_the_terminal_shows_the_data():
    data = {"name": ["Lovelace"], "pay": eval(SALARIES)}
    report = md.check_update(lambda p, d, rng: int(d["name"][0]), lambda p, d: -(p["x"] ** 2), {"x": 0.0}, data)
    assert all(word in str(report) for word in ("Lovelace", "48213.77"))
    assert not any(word in str(report.sendable()) for word in TELLTALES)


def test_the_extremes_of_the_data_are_not_quoted_or_plotted(tmp_path):
    names = {}
    exec(REAL, names)
    model = md.Model(
        lambda rng: ({"mu": (mu := rng.normal(5e4, 1e4))}, rng.normal(mu, 1e3, 8)),
        names["log_joint"],
        simulate_data=lambda params, y, rng: rng.normal(params["mu"], 1e3, len(y)),
    )
    report = md.check(model, md.Sampler(names["updates"]), data=names["data"], only="posterior_predictive")
    report.to_json(tmp_path / "r.json")
    assert "9.34e+04" in repr(report.checks)
    assert not any(word in (tmp_path / "r.json").read_text() for word in TELLTALES)


@pytest.mark.parametrize(
    "text", ["x = a /b/c", "see https://example.org/usr/a", "170 trials at 1e-6", "rate = 2 + total / 2"]
)
def test_other_text_is_left_alone(text):
    assert sendable(text, np.array([2.0, 170.0, 3.25])) == text
