"""A value that is worked out from the first data set and kept is right for a user who has only one."""

import importlib
import sys
import textwrap

import numpy as np
import pytest

import mcmcdebug as md

MODEL = """
import numpy as np
import helper

def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 3)

def log_joint(p, y):
    return -p["mu"] ** 2 / 2 - np.sum((y - p["mu"]) ** 2) / 2

def update(p, y, rng):
    return {"mu": rng.normal(helper.total(y) / 4, SD)}

def gibbs(y, rng):
    for _ in range(200):
        mu = rng.normal(helper.total(y) / 4, SD)

def fit(y, draws, rng):
    return {"mu": rng.normal(helper.total(y) / 4, SD, draws)}
"""
SCRIPT = """
import numpy as np
import helper

y = np.zeros(3)
for _ in range(200):
    mu = np.random.normal(helper.total(y) / 4, {sd})
"""
KEPT_IN = {
    "a global": """
        kept = None
        def total(y):
            global kept
            kept = y.sum() if kept is None else kept
            return kept
    """,
    "an empty dict": """
        kept = {}
        def total(y):
            return kept.setdefault("sum", y.sum())
    """,
    "a key": """
        cache = {"kept": None, "size": 3}
        def total(y):
            if cache["kept"] is None:
                cache["kept"] = y.sum()
            return cache["kept"]
    """,
    "a default": """
        def total(y, kept=[]):
            kept += [] if kept else [y.sum()]
            return kept[0]
    """,
    "an object": """
        class Sums:
            def __init__(self):
                self.kept = None
            def __call__(self, y):
                if self.kept is None:
                    self.kept = y.sum()
                return self.kept
        total = Sums()
    """,
    "a class": """
        class Sums:
            kept = None
        def total(y):
            if Sums.kept is None:
                Sums.kept = y.sum()
            return Sums.kept
    """,
}
SAMPLERS = {
    "update": lambda user, script: md.Sampler([user.update]),
    "loop": lambda user, script: md.Loop(user.gibbs),
    "script": lambda user, script: md.Loop(script, inputs=lambda y: {"y": y}),
    "fit": lambda user, script: md.WholeRun(user.fit),
}


@pytest.fixture
def checked(tmp_path, monkeypatch):
    def check(helper, form, sd):
        files = {"helper": textwrap.dedent(helper), "user": f"{MODEL}\nSD = {sd}", "script": SCRIPT.format(sd=sd)}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        user = importlib.import_module("user")
        model, sampler = md.Model(user.simulate, user.log_joint), SAMPLERS[form](user, tmp_path / "script.py")
        return md.check(model, sampler, only="contract,audit,invariance,calibration", effort="quick", fits=100), user

    yield check
    for name in ("user", "helper"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("place", "form"), [*((place, "update") for place in KEPT_IN), *(("a global", form) for form in list(SAMPLERS)[1:])]
)
def test_a_sum_that_a_helper_keeps_is_no_fault_and_is_not_left_with_our_data(checked, place, form):
    """A right sampler fails with probability at most 1e-5."""
    report, user = checked(KEPT_IN[place], form, 0.5)
    assert report.verdict == "pass"
    assert "keeps_first_data" in [finding.code for finding in report.findings]
    assert user.helper.total(np.full(3, 1e6)) == 3e6


@pytest.mark.parametrize("form", ["update", "loop"])
def test_a_wrong_draw_is_found_all_the_same(checked, form):
    assert checked(KEPT_IN["a global"], form, 0.25)[0].verdict == "fail"


def test_a_generator_in_another_module_is_seeded_and_put_back(checked):
    helper = """
        import numpy as np
        streams = [np.random.default_rng(5)]
        def total(y):
            return y.sum() + 4 * streams[0].normal(0, 0.3)
    """
    report, user = checked(helper, "update", 0.4)
    assert (report.verdict, [finding.code for finding in report.findings]) == ("pass", [])
    assert user.helper.streams[0].random() == np.random.default_rng(5).random()
