"""Which lines are marked. The faults are found by exact checks, or at the default error rate of 1e-5."""

from functools import lru_cache

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.marks.copies import watched
from tests.specimens import SPECIMENS
from tests.specimens.slips import fault_of, marked, planted

pytestmark = pytest.mark.usefixtures("placing")

SHAPE = "shape = 3 + len(y) / 2", "shape = 3 + len(y)"


@pytest.mark.slow
@pytest.mark.parametrize("inside", ["", "site-packages"])
def test_the_wrong_argument_is_followed_out_of_a_helper_in_another_file(inside, tmp_path, monkeypatch):
    edits = [SHAPE, ("from slips_draws import inverse_gamma", "inverse_gamma = lambda r, a, b: b / r.gamma(a)")]
    model, program = planted(tmp_path, monkeypatch, *edits[: 1 + bool(inside)], inside=inside)
    fault = fault_of(model, md.Loop(program.gibbs), fail_fast=True)
    # Neither the rate, which is right, nor the starting value, nor the branch that did not run.
    first, *others = marked(fault)
    assert (first, ["inverse_gamma" in line for line in others]) == (SHAPE[1], [True] * (1 + bool(inside)))
    assert len(fault.source.reasons) == len(fault.source.marked)
    assert fault.fix is None


@pytest.mark.slow
@pytest.mark.parametrize("helper", [False, True])
def test_a_line_that_a_later_step_only_passes_through_is_not_cleared(helper, tmp_path, monkeypatch):
    slip = "1 / (0.7 + 0.3 * len(y) / var)"
    edits = [("v = 1 / (1 / 4 + len(y) / var)", f"n = len(y)\n        v = {'spread(y, var)' if helper else slip}")]
    edits += [(SHAPE[0], "shape = 3 + n / 2")]  # to have `n`, the step of `var` must begin at the top
    edits += [("def gibbs", f"def spread(y, var):\n    return {slip}\n\n\ndef gibbs")] * helper
    model, program = planted(tmp_path, monkeypatch, *edits)
    assert marked(fault_of(model, md.Loop(program.gibbs)))[0].endswith(slip)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "slip"),
    [(SHAPE[0], "shape = fixed", "fixed = 3 + len(y)"), ("v * y.sum() / var", "v * fixed / var", "fixed = y.mean()")],
)
def test_a_slip_in_the_set_up_is_marked_though_the_checks_did_not_repeat_it(old, new, slip, tmp_path, monkeypatch):
    model, program = planted(tmp_path, monkeypatch, (old, new), ("    for _ in", f"    {slip}\n    for _ in"))
    assert marked(fault_of(model, md.Loop(program.gibbs), fail_fast=True))[0] == slip


@pytest.mark.slow
def test_a_cache_that_only_the_set_up_works_out_is_marked_where_it_should_be_renewed():
    def walks(data, rng):
        x = 1.0
        level = x**2 / 2
        for _ in range(1000):
            new = x + rng.normal()
            if np.log(rng.random()) < level - new**2 / 2:
                x = new

    model = md.Model(lambda rng: ({"x": rng.normal()}, None), lambda p, _: -(p["x"] ** 2) / 2)
    fault = fault_of(None, md.Loop(walks), model=model, only="audit,invariance", fail_fast=True)
    assert marked(fault)[:2] == ["if np.log(rng.random()) < level - new**2 / 2:", "level = x**2 / 2"]


@pytest.mark.slow
def test_a_swap_of_two_views_is_marked_where_it_shows_as_a_stale_cache():
    def swaps(data, rng):
        rows = rng.normal(size=(2, 2))
        levels = (rows**2).sum(1) / 2
        for _ in range(1000):
            if rng.random() < 0.5:
                rows[0], rows[1] = rows[1], rows[0]
                levels[0], levels[1] = levels[1], levels[0]
            for r in range(2):
                new = rows[r] + rng.normal(size=2)
                if np.log(rng.random()) < levels[r] - new @ new / 2:
                    rows[r], levels[r] = new, new @ new / 2

    model = md.Model(lambda rng: ({"rows": rng.normal(size=(2, 2))}, None), lambda p, _: -np.sum(p["rows"] ** 2) / 2)
    fault = fault_of(None, md.Loop(swaps), model=model, only="contract")
    assert (fault.code, marked(fault)) == ("stale_cache", ["rows[0], rows[1] = rows[1], rows[0]"])


@pytest.mark.slow
def test_a_change_in_the_log_joint_that_is_right_is_not_marked_first(tmp_path, monkeypatch):
    model, _ = planted(tmp_path, monkeypatch, ("np.log(new / old)", "np.log(new + 3) * np.log(old + 3)"))
    assert marked(fault_of(model, [model.walk], fail_fast=True))[0].startswith("ratio =")


@pytest.mark.slow
def test_marking_adds_few_calls_to_a_run_that_fails_fast(tmp_path, monkeypatch):
    model, _ = planted(tmp_path, monkeypatch, ("squares / 2", "squares"))

    def calls():
        both = md.Model(model.simulate, model.log_joint)
        return md.check(both, md.Sampler([model.update_var]), only="audit", fail_fast=True).cost.update_calls

    with_marks = calls()
    monkeypatch.setattr("mcmcdebug.pipeline.placing.MOST_FAULTS", 0)
    assert 0 < with_marks - calls() < 300


@pytest.mark.parametrize(
    ("slip", "first"),
    [("v = 1 / (1 / 4 - len(y) / var)", "v = 1 / (1 / 4 - len(y) / var)"), ("v = np.log(-var)", "v = np.log(-var)")],
)
def test_a_bad_argument_is_traced_to_the_line_that_made_it(slip, first, tmp_path, monkeypatch):
    refusing = (
        "mu = rng.normal(v * y.sum() / var, np.sqrt(v))",
        "sd = 2 * v\n        mu = rng.normal(-1.0, sd) + int(sd)",
    )
    model, program = planted(tmp_path, monkeypatch, ("v = 1 / (1 / 4 + len(y) / var)", slip), refusing)
    fault = fault_of(model, md.Loop(program.gibbs))
    assert (fault.code, marked(fault)[0]) == ("crash", first)


@pytest.mark.slow
def test_argmax_in_place_of_a_draw_is_marked():
    def choose(params, data, rng):
        chances = np.array([0.3, 0.7])
        return {"z": chances.argmax()}

    model = md.Model(lambda rng: ({"z": rng.binomial(1, 0.7)}, None), lambda p, data: np.log([0.3, 0.7][p["z"]]))
    fault = fault_of(None, [choose], model=model, only=None, fail_fast=True)
    assert marked(fault) == ['return {"z": chances.argmax()}']


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("normal.update_left_out", "updates = [update_mu]"),
        ("normal.changes_the_data", 'y -= params["mu"]'),
        ("normal.reseeds_every_call", 'return {"mu": np.random.default_rng(0).normal(m, np.sqrt(v))}'),
        ("cached.cache_not_refreshed", "self.loc = new"),
        ("partly_collapsed.wrong_order", "updates = [update_effects, update_mu]"),
        ("tempering.swap_overwrites", "x[i] = x[i + 1]"),
    ],
)
def test_a_fault_with_no_wrong_number_is_marked(name, first, tmp_path):
    model, sampler = SPECIMENS[name].saved(tmp_path)
    options = {"only": "contract,audit,density"} if "order" in name else {"only": None, "fail_fast": True}
    assert marked(fault_of(None, sampler, model=model, **options))[0] == first


@pytest.mark.slow
def test_where_only_the_step_is_known_no_line_is_marked(tmp_path):
    model, sampler = SPECIMENS["ordered.clamped_not_sorted"].saved(tmp_path)
    fault = fault_of(None, sampler, model=model, only=None, fail_fast=True)
    assert (fault.source.marked, fault.source.text.split("(")[0]) == ((), "def update_mu")


WORK, SEEN = np.zeros(2), {}


@lru_cache
def doubled(number):
    return 2 * number


def untidy(number):
    WORK[:] = SEEN[number] = doubled(number)
    return WORK.sum()


def test_a_changed_copy_leaves_nothing_in_the_users_code_arrays_or_caches():
    code, work = untidy.__code__, WORK
    with watched([untidy]) as watcher:
        watcher.changed = next(
            n for n, (text, node) in enumerate(watcher.expressions) if text.written(node) == "2 * number"
        )
        watcher.change = lambda value, frame: 100
        assert untidy(1) == 200
    assert (untidy.__code__, SEEN, WORK.tolist(), WORK is work) == (code, {}, [0, 0], True)
    assert doubled(1) == 2
