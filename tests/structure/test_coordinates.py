"""Samplers that change coordinates in one update, and back in a later one. Faults are false with probability 1e-5."""

import numpy as np
import pytest

import mcmcdebug as md

GROUPS, CHECKS = 3, "contract,audit,density,invariance"


def simulate(rng):
    mu = rng.normal(0, 2)
    theta = rng.normal(mu, 1, GROUPS)
    return {"mu": mu, "theta": theta}, rng.normal(theta)


def log_joint(params, y):
    mu, theta = params["mu"], params["theta"]
    return -(mu**2) / 8 - 0.5 * np.sum((theta - mu) ** 2 + (y - theta) ** 2)


def draw_theta(params, y, rng):
    return {"theta": rng.normal((params["mu"] + y) / 2, 0.5**0.5)}


def decentre(params, y, rng):
    return {"theta": params["theta"] - params["mu"]}


def draw_mu(params, y, rng, noise=1.0):
    variance = 1 / (0.25 + GROUPS)
    return {"mu": rng.normal(variance * np.sum(y - params["theta"]), noise * variance**0.5)}


def recentre(params, y, rng):
    return {"theta": params["theta"] + params["mu"]}


def check(sweep, model=None, **options):
    return md.check(model or md.Model(simulate, log_joint), md.Sampler(sweep), effort="quick", only=CHECKS, **options)


def entries(report, name):
    return {entry.subject: entry for check in report.checks if check.name == name for entry in check.entries}


@pytest.mark.slow
@pytest.mark.parametrize("chosen", ["draw_mu", "recentre"])
def test_interweaving_passes_with_the_pair_around_its_update(chosen):
    report = check([draw_theta, decentre, draw_mu, recentre], updates=[chosen])
    assert report.verdict == "pass", str(report)
    assert entries(report, "invariance")["draw_mu"].text.startswith("with `decentre` and `recentre`")


@pytest.mark.slow
def test_an_error_in_the_other_coordinates_is_laid_on_the_update_that_makes_it():
    wide = md.Update(lambda params, y, rng: draw_mu(params, y, rng, noise=2.0), name="wide")
    [fault] = check([draw_theta, decentre, wide, recentre], fail_fast=True).findings
    assert (fault.severity, fault.culprit) == ("fault", "wide")


def test_a_change_that_is_not_undone_is_a_fault():
    def halfway(params, y, rng):
        return {"theta": params["theta"] + params["mu"] / 2}

    assert check([draw_theta, decentre, draw_mu, halfway], fail_fast=True).verdict == "fail"


@pytest.mark.slow
def test_a_working_parameter_may_be_drawn_on_the_way_out():
    def with_placeholder(rng):
        params, y = simulate(rng)
        return params | {"shift": 0.0}, y

    def expand(params, y, rng):
        shift = rng.normal()
        return {"shift": shift, "mu": params["mu"] + shift}

    def draw_shift(params, y, rng):
        variance = 1 / (1.25 + GROUPS)
        return {
            "shift": rng.normal(variance * (params["mu"] / 4 + np.sum(params["mu"] - params["theta"])), variance**0.5)
        }

    def reduce(params, y, rng):
        return {"mu": params["mu"] - params["shift"]}

    report = check([draw_theta, expand, draw_shift, reduce], md.Model(with_placeholder, log_joint))
    assert report.verdict == "pass", str(report)
