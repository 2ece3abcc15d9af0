"""A pass covers all that a long run does: later passes, rare moves and tails. No check can turn a fail into a pass."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mcmcdebug as md
from tests.specimens.reasons import MEAN
from tests.without_small_tests import without_small_tests  # noqa: F401


def faults(sampler, model=MEAN, only="contract,density,audit,invariance", **options):
    report = md.check(model, sampler, only=only, effort="quick", fail_fast=True, **options)
    return [finding for finding in report.findings if finding.severity == "fault"]


def draw(y, rng, factor=1.0):
    return rng.normal(y.sum() / 4, 0.5 * factor)


def as_loop(is_wrong, factor):
    def run(y, rng):
        x = 0.0
        for i in range(3000):
            x = draw(y, rng, factor if is_wrong(i) else 1.0)
        return x

    return md.Loop(run)


def as_object(is_wrong, factor):
    class Chain:
        def __init__(self, params, y):
            self.x, self.count = params["x"], 0

        def step(self, y, rng):
            self.x = draw(y, rng, factor if is_wrong(self.count) else 1.0)
            self.count += 1

    return md.Sampler([Chain.step], load=Chain, read=lambda chain: {"x": chain.x})


def after_the_burn_in(i):
    return i >= 500


def every_third(i):
    return i % 3 == 2


def every_hundredth(i):
    if i % 100 == 99:  # noqa: SIM103
        return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("form", [as_loop, as_object])
@pytest.mark.parametrize("is_wrong", [after_the_burn_in, every_third, every_hundredth])
def test_a_slight_error_in_later_passes_is_measured(form, is_wrong):
    [fault] = faults(form(is_wrong, 1.02), only="audit")
    assert (fault.variables, fault.witness.kind) == (("x",), "law")


@pytest.mark.slow
@pytest.mark.parametrize("form", [as_loop, as_object])
def test_a_burn_in_need_not_keep_the_posterior(form):
    assert faults(form(lambda i: i < 500, 3.0)) == []


def test_a_move_that_is_made_once_in_a_thousand_calls_is_audited():
    def move(params, y, rng):
        if rng.random() < 0.001:
            return {"x": rng.normal(0, 10)}
        return {"x": draw(y, rng)}

    assert [fault.culprit for fault in faults(md.Sampler([move]), only="audit")] == ["move"]


@pytest.mark.parametrize("side", [-1, 1])
def test_one_wrong_tail_is_found(side):
    def step(params, y, rng):
        z = rng.normal()
        return {"x": y.sum() / 4 + 0.5 * (3 * z if side * z > 2.6 else z)}

    assert [fault.culprit for fault in faults(md.Sampler([step]), only="audit")] == ["step"]


@pytest.mark.parametrize("size", [None, 4])
def test_a_draw_that_is_clipped_where_it_should_be_truncated_is_found(size):
    def simulate(rng):
        x = np.abs(rng.normal(size=size))
        return {"x": x}, rng.normal(x, 0.3)

    def log_joint(params, y):
        x = params["x"]
        return -np.sum(x**2 + (y - x) ** 2 / 0.09) / 2 if np.all(x >= 0) else -np.inf

    def step(params, y, rng):
        return {"x": np.maximum(rng.normal(y / 1.09, 0.3 / np.sqrt(1.09)), 0.0)}

    [fault] = faults(md.Sampler([step]), md.Model(simulate, log_joint), only="audit")
    assert fault.mistake == "clipped draw"


@pytest.mark.slow
@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    form=st.sampled_from([as_loop, as_object]),
    start=st.sampled_from([0, 1, 30, 400]),
    period=st.sampled_from([1, 2, 7]),
    factor=st.sampled_from([0.3, 1.5, 4.0]),
    more=st.sets(st.sampled_from(["contract", "density", "audit", "draws", "movement", "greedy"]), min_size=2),
)
def test_no_check_by_being_on_turns_a_fail_into_a_pass(form, start, period, factor, more):
    sampler = form(lambda i: i >= start and i % period == 0, factor)
    assert faults(sampler, only="invariance,calibration")
    assert faults(sampler, only=["invariance", "calibration", *more])


def rare_line(y, rng):
    for _ in range(100):
        z = rng.normal()
        x = y.sum() / 4 + 0.5 * z
        if y[0] > 3:
            x = y.sum() / 4 + z
    return x


def rare_function(y, rng):
    spreads = [lambda z: 0.5 * z, lambda z: z]
    for _ in range(100):
        x = y.sum() / 4 + spreads[int(y[0] > 3)](rng.normal())
    return x


@pytest.mark.slow
@pytest.mark.parametrize("program", [rare_line, rare_function])
def test_code_that_one_data_set_in_sixty_leads_a_direct_draw_to_is_audited(program):
    [fault] = [f for f in md.check(MEAN, md.Loop(program), only="audit").findings if f.severity == "fault"]
    assert fault.variables == ("x",)


def walk(x, y, rng, tilt=1.0):
    new = x + rng.normal()
    gain = 2 * (x - y.sum() / 4) ** 2 - 2 * (new - y.sum() / 4) ** 2
    return new if np.log(rng.random()) < tilt * gain else x


@pytest.mark.slow
@pytest.mark.parametrize(("tilt", "culprits"), [(1.0, []), (0.5, ["step"])])
def test_a_rare_move_that_is_picked_with_no_branch_is_audited_beside_an_accept_step(tilt, culprits):
    def usual(x, y, rng):
        return walk(x, y, rng)

    def seldom(x, y, rng):
        return walk(x, y, rng, tilt)

    def step(params, y, rng):
        move = rng.choice([usual, seldom], p=[0.999, 0.001])
        return {"x": move(params["x"], y, rng)}

    report = md.check(MEAN, md.Sampler([step]), only="audit", effort="quick")
    assert ([finding.culprit for finding in report.findings], report.verdict == "pass") == (culprits, not culprits)
