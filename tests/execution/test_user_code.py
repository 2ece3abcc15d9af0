"""Data and values of any ordinary kind, and a failure laid on the function that caused it."""

import ctypes
import dataclasses
import functools
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mcmcdebug as md
from tests.specimens.conventions import rotors
from tests.specimens.unforeseen import normal_mean
from tests.without_small_tests import without_small_tests  # noqa: F401

MODEL = normal_mean()


def draw(y, rng):
    return {"mu": rng.normal(y.sum() / 5, 5**-0.5)}


def with_data(wrap):
    """Return the model, with its data as the attribute `y` of ``wrap(y)``."""

    def simulate(rng):
        params, y = MODEL.simulate(rng)
        return params, wrap(y)

    return md.Model(simulate, lambda params, data: MODEL.log_joint(params, data.y))


def contract(model, *updates):
    return md.check(model, md.Sampler(updates), only="contract")


@pytest.mark.parametrize("slots", [False, True])
def test_changing_the_data_is_a_fault_wherever_they_are_held(slots):
    def shifts(params, data, rng):
        data.y -= 0.01
        return draw(data.y, rng)

    [fault] = contract(with_data(dataclasses.make_dataclass("Data", ["y"], slots=slots)), shifts).findings
    assert fault.message == "`shifts` changes the data, so later calls see other data"


def test_data_that_cannot_be_copied_whole_and_a_named_partial_work():
    def step(params, data, rng, scale):
        return draw(data.y, rng)

    kind = dataclasses.make_dataclass("Data", ["y", "handle"])
    model = with_data(lambda y: kind(y, ctypes.pointer(ctypes.c_double())))
    report = contract(model, functools.update_wrapper(functools.partial(step, scale=1), step))
    assert (report.verdict, report.findings, report.updates) == ("pass", (), ("step",))


Designed = dataclasses.make_dataclass("Designed", ["y", "design"])


@pytest.mark.slow
def test_large_constant_data_are_neither_copied_nor_kept():
    design, seen = np.arange(1e6), set()

    def update(params, data, rng):
        seen.add(data.design.ctypes.data)
        return draw(data.y, rng)

    tracemalloc.start()
    try:
        report = contract(with_data(lambda y: Designed(y, design)), update)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (report.verdict, len(seen)) == ("pass", 1)
    assert peak < 4 * design.nbytes
    assert design.flags.writeable


def test_a_large_work_array_is_not_made_read_only():
    work = np.zeros(130_000)

    def update(params, data, rng):
        data.design[0] = 0.0
        return draw(data.y, rng)

    assert contract(with_data(lambda y: Designed(y, work)), update).verdict == "pass"


class Tensor:
    """Converts to an array, but has no arithmetic with one."""

    __array_ufunc__ = None

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


def test_a_result_that_is_only_like_an_array_is_no_fault():
    report = contract(MODEL, lambda params, y, rng: {"mu": Tensor(draw(y, rng)["mu"])})
    assert (report.verdict, report.findings) == ("pass", ())


@pytest.mark.parametrize(("variance", "verdict"), [(1, "pass"), (9, "fail")])
def test_a_variable_that_is_a_series_is_tested_like_any_other(variance, verdict):
    def simulate(rng):
        m = rng.normal(size=2)
        return {"m": pd.Series(m, index=["a", "b"])}, rng.normal(m)

    def log_joint(params, y):
        m = params["m"].values
        return -0.5 * np.sum(m**2 / variance + (y - m) ** 2)

    assert md.check(md.Model(simulate, log_joint), only="contract,density").verdict == verdict


def test_a_draw_that_may_be_empty_is_no_fault():
    model = md.Model(
        lambda rng: ({"x": rng.normal(size=rng.integers(2))}, None),
        lambda params, data: -0.5 * np.sum(params["x"] ** 2 + np.log(2 * np.pi)),
    )
    sampler = md.Sampler([lambda params, data, rng: {"x": rng.normal(size=len(params["x"]))}])
    assert md.check(model, sampler, only="contract,audit", effort="quick").verdict == "pass"


@pytest.mark.slow
def test_angles_are_wrapped_but_a_wrong_law_of_them_is_still_found():
    def fit(concentration):
        return md.WholeRun(lambda y, draws, rng: {"angles": rng.vonmises(y, concentration, (draws, 2))})

    options = {"only": "calibration", "fits": 100}
    assert [md.check(rotors(), fit(value), **options).verdict for value in (1.0, 20.0)] == ["pass", "fail"]


def test_a_failure_outside_the_support_is_one_fault_of_the_update_that_went_there():
    def simulate(rng):
        var = rng.gamma(2)
        return {"var": var, "x": rng.normal(0, var**0.5)}, None

    def log_joint(params, data):
        var = params["var"]
        return 0.5 * np.log(var) - var - params["x"] ** 2 / var / 2 if var > 0 else -np.inf

    def strays(params, data, rng):
        return {"var": params["var"] + 2 * rng.normal()}

    def draw_x(params, data, rng):
        return {"x": np.sqrt(params["var"]) * rng.normal()}

    report = md.check(md.Model(simulate, log_joint), md.Sampler([strays, draw_x]), only="contract,movement")
    [fault] = report.findings
    assert (fault.severity, fault.culprit) == ("fault", "strays")
    assert "outside the support" in fault.message


def test_a_generator_that_is_read_but_never_advanced_is_named_as_the_cause():
    def copies(params, y, rng):
        own = np.random.RandomState()
        own.set_state(np.random.get_state())
        return draw(y, own)

    [fault] = contract(MODEL, copies).findings
    assert fault.message == "`copies` reuses its random numbers: it reads a generator without advancing it"
