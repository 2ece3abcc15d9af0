"""A call that makes two right steps is not reversible, however like one step it looks when the other stays."""

import numpy as np
import pytest
from scipy.special import expit

import mcmcdebug as md


def simulate(rng):
    on, slope = rng.integers(2), rng.normal()
    return {"on": on, "slope": slope}, rng.normal(on / 2 + (on + 0.4) * slope, 1, 2)


def log_joint(p, y):
    if p["on"] not in (0, 1):
        return -np.inf
    return -(p["slope"] ** 2 + np.sum((y - p["on"] / 2 - (p["on"] + 0.4) * p["slope"]) ** 2)) / 2


def judged(p, change, y, rng, *, lazily=False, heat=1.0):
    gain = (log_joint(p | change, y) - log_joint(p, y)) / heat
    return p | change if (lazily and gain > 0) or np.log(rng.random()) < gain else p


def conditional(on, y):
    """Return the mean and the variance of the slope, and the log marginal likelihood."""
    rest, variance = y - on / 2, 1 / (1 + 2 * (on + 0.4) ** 2)
    mean = variance * (on + 0.4) * rest.sum()
    return mean, variance, (np.log(variance) + mean**2 / variance - rest @ rest) / 2


def flip(p, y, rng):
    return judged(p, {"on": 1 - p["on"]}, y, rng)


def mirror(p, y, rng):
    return judged(p, {"slope": -p["slope"]}, y, rng)


def walk(p, y, rng):
    return judged(p, {"slope": p["slope"] + rng.normal()}, y, rng)


def lazy_walk(p, y, rng):
    return judged(p, {"slope": p["slope"] + rng.normal()}, y, rng, lazily=True)


def label(p, y, rng):
    return p | {"on": int(rng.random() < expit(log_joint(p | {"on": 1}, y) - log_joint(p | {"on": 0}, y)))}


def draw(p, y, rng):
    mean, variance, _ = conditional(p["on"], y)
    return p | {"slope": rng.normal(mean, variance**0.5)}


def block(p, y, rng):
    return draw(p | {"on": int(rng.random() < expit(conditional(1, y)[2] - conditional(0, y)[2]))}, y, rng)


def walk_or_draw(p, y, rng):
    return walk(p, y, rng) if p["on"] else draw(p, y, rng)


def draw_now_and_then(p, y, rng):
    return draw(p, y, rng) if rng.random() < 0.3 + 0.4 * p["on"] else p


def faults(model, update, seed, only="audit"):
    report = md.check(model, md.Sampler([update]), only=only, effort="quick", rng=seed)
    assert not report.stopped
    return [finding.culprit for finding in report.findings if finding.severity == "fault"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (flip, walk),
        (label, walk_or_draw),
        (lazy_walk, label),
        (block, flip),
        (block, draw_now_and_then),
        (draw, mirror),
    ],
)
def test_two_right_steps_in_one_call_are_no_fault(first, second):
    def both(p, y, rng):
        p = first(p, y, rng)
        return second(p, y, rng)

    assert not any(faults(md.Model(simulate, log_joint), both, seed) for seed in range(3))


@pytest.mark.slow
@pytest.mark.parametrize("first", [flip, label])
def test_a_wrong_step_after_a_right_one_is_a_fault(first):
    def both(p, y, rng):
        p = first(p, y, rng)
        return judged(p, {"slope": p["slope"] + rng.normal()}, y, rng, heat=2)

    assert faults(md.Model(simulate, log_joint), both, 0, "audit,invariance") == ["both"]


@pytest.mark.slow
def test_a_scan_of_spikes_and_slabs_is_no_fault():
    design = np.random.default_rng(0).normal(size=(7, 3))

    def regression(rng):
        on = rng.integers(2, size=3)
        slopes = on * rng.normal(size=3)
        return {"on": on, "slopes": slopes}, rng.normal(design @ slopes)

    def scan(p, y, rng):
        for j, column in enumerate(design.T):
            p["slopes"][j], variance = 0, 1 / (1 + column @ column)
            mean = variance * column @ (y - design @ p["slopes"])
            p["on"][j] = rng.random() < expit((np.log(variance) + mean**2 / variance) / 2)
            p["slopes"][j] = rng.normal(mean, variance**0.5) if p["on"][j] else 0

    assert not any(faults(md.Model(regression), scan, seed) for seed in range(3))
