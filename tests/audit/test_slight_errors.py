"""A slight error is a fault where it is real, and never where it is the rounding of float32."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.audit.rules import balance

# In float32, numbers of this size are multiples of 1/64.
LARGE = 2e5
SHORT = 0.03


def density(x, y):
    return -0.5 * x**2 - 0.5 * (y - x) ** 2


def rounded(x, y):
    return float(np.float32(density(x, y) - LARGE))


def slightly_wrong(x, y):
    return density(x, y) + 0.02 * x


def continuous(rng):
    x = rng.normal()
    return {"x": x}, rng.normal(x)


def discrete(rng):
    weights = np.exp(-0.5 * np.arange(3) ** 2)
    x = rng.choice(3, p=weights / weights.sum())
    return {"x": x}, rng.normal(x)


def walk(believed, width=1.5):
    def step(params, y, rng):
        new = params["x"] + width * rng.normal()
        return {"x": new} if np.log(rng.random()) < believed(new, y) - believed(params["x"], y) else params

    return continuous, step


def short_walk(believed):
    return walk(believed, SHORT)


def shrinking_slice(believed):
    def step(params, y, rng):
        x = params["x"]
        level = believed(x, y) + np.log(rng.random())
        low = x - 1.5 * rng.random()
        high = low + 1.5
        while believed(new := rng.uniform(low, high), y) <= level:
            low, high = (new, high) if new < x else (low, new)
        return {"x": new}

    return continuous, step


def label(believed):
    def step(params, y, rng):
        logs = np.array([believed(k, y) for k in range(3)])
        weights = np.exp(logs - logs.max())
        return {"x": rng.choice(3, p=weights / weights.sum())}

    return discrete, step


def label_walk(believed):
    def step(params, y, rng):
        new = (params["x"] + rng.integers(1, 3)) % 3
        return {"x": new} if np.log(rng.random()) < believed(new, y) - believed(params["x"], y) else params

    return discrete, step


KINDS = [walk, short_walk, shrinking_slice, label, label_walk]


def accused(simulate, step, seed=0):
    model = md.Model(simulate, lambda params, y: density(params["x"], y))
    report = md.check(model, md.Sampler([step]), only="audit", effort="quick", rng=seed)
    return [finding.culprit for finding in report.findings if finding.severity == "fault"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_slight_error_is_found(kind):
    assert accused(*kind(slightly_wrong)) == ["step"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_large_density_in_float32_is_not_accused(kind):
    assert [seed for seed in range(3) if accused(*kind(rounded), seed)] == []


def test_a_longer_step_is_the_witness_of_a_slight_error(monkeypatch):
    plainer, seen = balance._plainer, []

    def watched(pair):
        seen.append((pair, plainer(pair)))
        return seen[-1][1]

    monkeypatch.setattr(balance, "_plainer", watched)
    accused(*walk(slightly_wrong))
    slight = [(first, kept) for first, kept in seen if first.trial.slight]
    assert slight
    for first, kept in slight:
        longer = min(2 * abs(first.forth.t[0]), balance.LONGEST)
        assert kept.trial.error == pytest.approx(0.02 * 1.5 * longer, rel=1e-3)
