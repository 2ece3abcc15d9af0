"""Values that fall behind the state. A right sampler is accused with probability at most 1e-5."""

from types import SimpleNamespace

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.checks.faults import stale

COLDNESS = (1.0, 0.1)


def simulate(rng):
    x = rng.normal()
    return {"x": x}, rng.normal(x, 0.5)


def level(x, y):
    return -(x**2) / 2 - 2 * (y - x) ** 2


MODEL = md.Model(simulate, lambda params, y: level(params["x"], y))


def accepts(gain, rng):
    return -rng.exponential() < gain


class Walk:
    def __init__(self, params, y):
        self.x = self.start = params["x"]


class Restores(Walk):
    def step(self, y, rng):
        new = self.x + rng.normal()
        self.x = new if accepts(level(new, y) - level(self.x, y), rng) else self.start


class ComparesWithTheStart(Walk):
    def step(self, y, rng):
        if accepts(level(new := self.x + rng.normal(), y) - level(self.start, y), rng):
            self.x = new


class ProposesAroundTheStart(Walk):
    def step(self, y, rng):
        new = rng.normal(self.start)
        if accepts(level(new, y) - level(self.x, y) + ((new - self.start) ** 2 - (self.x - self.start) ** 2) / 2, rng):
            self.x = new


class KeepsTheGainSinceTheStart(Walk):
    def __init__(self, params, y):
        super().__init__(params, y)
        self.gain = 0.0

    def step(self, y, rng):
        gain = level(new := self.x + rng.normal(), y) - level(self.start, y)
        if accepts(gain - self.gain, rng):
            self.x, self.gain = new, gain


def faults(model, sampler, only="contract"):
    report = md.check(model, sampler, only=only, effort="quick", fail_fast=True)
    return [(finding.code, finding.culprit) for finding in report.findings if finding.severity == "fault"]


def of(kind):
    return md.Sampler([kind.step], load=kind, read=lambda walk: {"x": walk.x})


@pytest.mark.parametrize("kind", [Restores, ComparesWithTheStart])
def test_a_copy_of_the_start_that_should_follow_the_state_is_a_fault(kind):
    assert faults(MODEL, of(kind)) == [("stale_cache", "step")]


@pytest.mark.parametrize("kind", [ProposesAroundTheStart, KeepsTheGainSinceTheStart])
def test_one_that_is_meant_to_stay_is_none(kind):
    assert faults(MODEL, of(kind)) == []


@pytest.mark.slow
def test_nor_does_the_audit_hold_such_a_setting_against_a_sampler():
    assert faults(MODEL, of(ProposesAroundTheStart), only="audit") == []


def tempering(*, swaps_levels):
    """Only the cold replica is in params."""

    def load(params, y):
        return SimpleNamespace(x=[params["x"]] * 2, levels=[level(params["x"], y)] * 2)

    def move(ladder, y, rng):
        for k, coldness in enumerate(COLDNESS):
            there = level(new := ladder.x[k] + rng.normal() / coldness**0.5, y)
            if accepts(coldness * (there - ladder.levels[k]), rng):
                ladder.x[k], ladder.levels[k] = new, there

    def swap(ladder, y, rng):
        if accepts((COLDNESS[0] - COLDNESS[1]) * (ladder.levels[1] - ladder.levels[0]), rng):
            ladder.x.reverse()
            if swaps_levels:
                ladder.levels.reverse()

    return MODEL, md.Sampler([move, swap], load=load, read=lambda ladder: {"x": ladder.x[0]})


def replicas(*, swaps_levels):
    """Each replica is an object, and all are in params."""
    coldness = np.array(COLDNESS)

    def load(params, data):
        return SimpleNamespace(all=[SimpleNamespace(x=x, level=-(x**2) / 2) for x in params["x"]])

    def move(ladder, data, rng):
        for replica, beta in zip(ladder.all, coldness, strict=True):
            if accepts(beta * (-((new := replica.x + rng.normal() / beta**0.5) ** 2) / 2 - replica.level), rng):
                replica.x, replica.level = new, -(new**2) / 2

    def swap(ladder, data, rng):
        cold, hot = ladder.all
        if accepts((coldness[0] - coldness[1]) * (hot.level - cold.level), rng):
            cold.x, hot.x = hot.x, cold.x
            if swaps_levels:
                cold.level, hot.level = hot.level, cold.level

    model = md.Model(lambda rng: ({"x": rng.normal(0, coldness**-0.5)}, None), lambda p, _: -coldness @ p["x"] ** 2 / 2)
    return model, md.Sampler([move, swap], load=load, read=lambda ladder: {"x": np.array([r.x for r in ladder.all])})


@pytest.mark.slow
@pytest.mark.parametrize("ladder", [tempering, replicas])
def test_a_swap_must_take_the_caches_along(ladder, monkeypatch):
    monkeypatch.setattr(stale, "BURN_INS", [(15, 1 / 6), (15, 1 / 6), (30, 1 / 6)])  # two replicas part at once
    assert faults(*ladder(swaps_levels=True)) == []
    assert faults(*ladder(swaps_levels=False)) == [("stale_cache", "swap")]
