"""What outlasts a call is right for a user with one data set and one run. A right sampler fails with chance 1e-5."""

import functools
import importlib
import sys
import textwrap
from types import SimpleNamespace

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
    mean = helper.total(y) / 4
    for _ in range(200):
        mu = rng.normal(mean, SD)

def fit(y, draws, rng):
    return {"mu": rng.normal(helper.total(y) / 4, SD, draws)}
"""
SCRIPT = """
import numpy as np
import helper

y = np.zeros(3)
mean = helper.total(y) / 4
for _ in range(200):
    mu = np.random.normal(mean, {sd})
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
    "a dict by identity": """
        kept = {}
        def total(y):
            return kept.setdefault(id(y), y.sum())
    """,
    "an array": """
        import numpy as np
        kept = np.full(3, np.nan)
        def total(y):
            kept[0] = y.sum() if np.isnan(kept[0]) else kept[0]
            return kept[0]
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
    "a slot": """
        class Sums:
            __slots__ = ("kept",)
        sums = Sums()
        sums.kept = None
        def total(y):
            sums.kept = y.sum() if sums.kept is None else sums.kept
            return sums.kept
    """,
    "a new attribute": """
        def total(y):
            if not hasattr(total, "kept"):
                total.kept = y.sum()
            return total.kept
    """,
    "a cached function": """
        import functools
        data = None
        @functools.cache
        def summed():
            return data.sum()
        def total(y):
            global data
            data = y
            return summed()
    """,
    "a cached method": """
        import functools
        class Sums:
            @functools.lru_cache(8)
            def entry(self, index):
                return self.data[index]
        sums = Sums()
        def total(y):
            sums.data = y
            return sum(map(sums.entry, range(3)))
    """,
    "a number behind a flag": """
        is_first, kept = True, 0.0
        def total(y):
            global is_first, kept
            if is_first:
                is_first, kept = False, y.sum()
            return kept
    """,
}
# Each is called once in a run, before the loop.
GATHERED_IN = {
    "a list": """
        rows = []
        def total(y):
            rows.extend(y)
            return sum(rows)
    """,
    "an array": """
        import numpy as np
        sums = np.zeros(1)
        def total(y):
            sums[0] += y.sum()
            return sums[0]
    """,
    "a class": """
        class Data:
            tables = [[], []]
        def total(y):
            Data().tables[1].append(y)
            return sum(table.sum() for table in Data.tables[1])
    """,
    "a cached function": """
        import functools
        data = None
        @functools.cache
        def summed(count):
            return data[:count].sum()
        def total(y):
            global data
            data = y
            return summed(3)
    """,
    "a namespace": """
        from types import SimpleNamespace
        prior = SimpleNamespace(shift=0.0)
        def total(y):
            prior.shift += y.sum()
            return prior.shift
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
    def check(helper, form, sd, **options):
        files = {"helper": textwrap.dedent(helper), "user": f"{MODEL}\nSD = {sd}", "script": SCRIPT.format(sd=sd)}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        user = importlib.import_module("user")
        model, sampler = md.Model(user.simulate, user.log_joint), SAMPLERS[form](user, tmp_path / "script.py")
        options |= {"only": "contract,audit,invariance,calibration", "effort": "quick", "fits": 100}
        return md.check(model, sampler, **options), user

    yield check
    for name in ("user", "helper", "plugin"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("place", "form"), [*((place, "update") for place in KEPT_IN), *(("a global", form) for form in list(SAMPLERS)[1:])]
)
def test_a_sum_that_a_helper_keeps_is_no_fault_and_is_not_left_with_our_data(checked, place, form):
    report, user = checked(KEPT_IN[place], form, 0.5)
    assert report.verdict == "pass"
    assert ("keeps_first_data" in [finding.code for finding in report.findings]) == (form == "update")
    assert user.helper.total(np.full(3, 1e6)) == 3e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "form"), [*((place, "loop") for place in GATHERED_IN), ("a list", "script"), ("a list", "fit")]
)
def test_each_run_begins_as_the_first_did_and_so_does_the_users_next(checked, place, form):
    report, user = checked(GATHERED_IN[place], form, 0.5)
    assert report.verdict == "pass"
    assert user.helper.total(np.full(3, 1e6)) == 3e6


@pytest.mark.slow
@pytest.mark.parametrize("form", SAMPLERS)
def test_a_file_that_one_run_makes_is_not_there_for_the_next(checked, form, tmp_path, monkeypatch):
    helper = """
        import os, numpy as np
        def total(y):
            if not os.path.exists("sum.npy"):
                np.save("sum.npy", y.sum())
            return float(np.load("sum.npy"))
    """
    monkeypatch.chdir(tmp_path)
    assert checked(helper, form, 0.5)[0].verdict == "pass"
    assert not (tmp_path / "sum.npy").exists()


@pytest.mark.parametrize("form", ["update", *(pytest.param(form, marks=pytest.mark.slow) for form in ("loop", "fit"))])
def test_the_files_in_the_working_folder_are_not_taken_for_ones_that_a_run_made(checked, form, tmp_path, monkeypatch):
    helper = """
        import pathlib
        kept = {}
        def total(y):
            return float(pathlib.Path("weight.txt").read_text()) * kept.setdefault("sum", y.sum())
    """
    (tmp_path / "weight.txt").write_text("1.0")
    monkeypatch.chdir(tmp_path)
    assert checked(helper, form, 0.5)[0].verdict == "pass"


@pytest.mark.parametrize("form", ["update", *(pytest.param(form, marks=pytest.mark.slow) for form in ("loop", "fit"))])
def test_a_program_that_the_first_run_writes_can_still_be_run(checked, form, tmp_path, monkeypatch):
    helper = """
        import os, pathlib
        def total(y):
            if not (program := pathlib.Path("helper.sh")).exists():
                program.write_text("#!/bin/sh")
                program.chmod(0o755)
            assert os.access(program, os.X_OK)
            return y.sum()
    """
    monkeypatch.chdir(tmp_path)
    assert checked(helper, form, 0.5)[0].verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["update", "loop", "fit"])
@pytest.mark.parametrize(
    "body",
    [
        """held["log"] = held.get("log") or open("log", "a")
    print(y.sum(), file=held["log"], flush=True)
    return float(pathlib.Path("log").read_text()[-100:].split()[-1])""",
        """held["map"] = held["map"] if held else np.memmap("work", float, "w+", shape=3)
    held["map"][:] = y
    return np.fromfile("work").sum()""",
    ],
    ids=["a log", "a memory map"],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # the user never closes the log
def test_a_file_that_is_held_open_is_still_the_one_that_its_name_leads_to(checked, form, body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    helper = f"import pathlib, numpy as np\nheld = {{}}\ndef total(y):\n    {body}"
    report, user = checked(helper, form, 0.5)
    user.helper.held.clear()
    assert report.verdict == "pass"


@pytest.mark.slow
def test_workers_begin_each_run_as_the_first_did(checked):
    assert checked(GATHERED_IN["a list"], "loop", 0.5, n_jobs=2)[0].verdict == "pass"


@pytest.mark.parametrize("form", ["update", "loop"])
def test_a_wrong_draw_is_found_all_the_same(checked, form):
    assert checked(KEPT_IN["a global"], form, 0.25)[0].verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["update", "loop", "fit"])
def test_a_constant_is_not_worked_out_for_each_run(checked, form):
    helper = """
        import itertools
        table, made = None, itertools.count()
        def total(y):
            global table
            if table is None:
                table = [1.0, 1.0, 1.0] + [] * next(made)
            return y @ table
    """
    report, user = checked(helper, form, 0.5)
    assert report.verdict == "pass"
    assert next(user.helper.made) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("form", ["loop", "fit"])
def test_a_generator_that_was_written_by_hand_goes_on_from_run_to_run(checked, form):
    helper = """
        state, states = 1, []
        def total(y):
            global state
            states.append(state := 48271 * state % 2147483647)
            return y.sum()
    """
    states = checked(helper, form, 0.5)[1].helper.states
    assert len(set(states)) == len(states) > 20


def selection(size, *, is_stale, in_array):
    """Return a regression whose sampler keeps the score of each model. A stale score has `tau` in it."""
    design = np.random.default_rng(0).normal(size=(10, size))
    scores = np.zeros((*[2] * size, 2)) if in_array else {}

    def simulate(rng):
        used, tau = rng.integers(2, size=size), rng.gamma(3, 1 / 2)
        return {"used": used, "tau": tau}, (design @ (used * rng.normal(size=size)) + rng.normal(size=10)) / tau**0.5

    def terms(used, y):
        covariance = np.eye(10) + (design * used) @ design.T
        return np.array([np.linalg.slogdet(covariance)[1], y @ np.linalg.solve(covariance, y)])

    def score(used, tau, y):
        if not scores[tuple(used)].any() if in_array else tuple(used) not in scores:
            scores[tuple(used)] = terms(used, y) * [1, tau if is_stale else 1]
        return -scores[tuple(used)] @ [1, 1 if is_stale else tau] / 2

    def update_used(p, y, rng):
        other = p["used"] ^ (np.arange(size) == rng.integers(size))
        gain = score(other, p["tau"], y) - score(p["used"], p["tau"], y)
        return {"used": other if np.log(rng.random()) < gain else p["used"]}

    def update_tau(p, y, rng):
        return {"tau": rng.gamma(8, 1 / (2 + terms(p["used"], y)[1] / 2))}

    return md.Model(simulate), md.Sampler([update_used, update_tau])


@pytest.mark.slow
@pytest.mark.parametrize("in_array", [False, True])
@pytest.mark.parametrize(("size", "is_stale"), [(3, False), (14, False), (3, True)])
def test_scores_that_are_kept_by_model_are_put_back_unless_they_go_stale(size, is_stale, in_array):
    report = md.check(
        *selection(size, is_stale=is_stale, in_array=in_array), only="contract,invariance", effort="quick"
    )
    assert report.verdict == ("fail" if is_stale else "pass")
    assert ("keeps_first_data" in [finding.code for finding in report.findings]) != is_stale


@pytest.mark.slow
@pytest.mark.parametrize("maxsize", [None, 4])
@pytest.mark.parametrize("is_stale", [False, True])
def test_a_cached_function_is_emptied_for_new_data_unless_it_goes_stale(maxsize, is_stale):
    now = SimpleNamespace(y=None, tau=1.0)

    def simulate(rng):
        side, tau = rng.integers(2), rng.gamma(3, 1 / 2)
        return {"side": side, "tau": tau}, rng.normal(side, tau**-0.5, 3)

    @functools.lru_cache(maxsize)
    def squares(side):
        return np.sum((now.y - side) ** 2) * (now.tau if is_stale else 1)

    def update_side(p, y, rng):
        now.y, now.tau = y, p["tau"]
        odds = np.exp((squares(0) - squares(1)) * (1 if is_stale else p["tau"]) / 2)
        return {"side": int(rng.random() < odds / (1 + odds))}

    def update_tau(p, y, rng):
        return {"tau": rng.gamma(4.5, 1 / (2 + np.sum((y - p["side"]) ** 2) / 2))}

    report = md.check(md.Model(simulate), md.Sampler([update_side, update_tau]), only="contract,audit,invariance")
    assert report.verdict == ("fail" if is_stale else "pass")


def test_a_count_in_a_dict_goes_on_from_one_data_set_to_the_next(checked):
    helper = """
        counts = {"calls": 0}
        def total(y):
            counts["calls"] += 1
            return y.sum()
    """
    report, user = checked(helper, "update", 0.5)
    assert "keeps_first_data" not in [finding.code for finding in report.findings]
    assert user.helper.counts["calls"] > 100


def test_a_table_that_an_import_fills_is_not_emptied(checked, tmp_path):
    (tmp_path / "plugin.py").write_text("import helper\nhelper.weights['each'] = 1.0")
    helper = """
        weights, calls = {}, []
        def total(y):
            import plugin
            calls.append(y)
            return weights["each"] * y.sum()
    """
    report, user = checked(helper, "loop", 0.5)
    assert (report.verdict, user.helper.weights) == ("pass", {"each": 1.0})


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
