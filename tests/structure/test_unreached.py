"""Samplers whose every move is valid, but that keep something for ever.

A right sampler is warned only if it fails to cross in 1,000 sweeps from beside the boundary.
"""

import numpy as np
import pytest

import mcmcdebug as md


def walker(simulate, log_joint, propose):
    def walk(params, y, rng):
        new, hastings = propose(params["x"].copy(), rng)
        return {"x": new} if np.log(rng.random()) < log_joint({"x": new}, y) - log_joint(params, y) + hastings else {}

    return md.Model(simulate, log_joint), md.Sampler([walk])


def real(propose, noise=1.0):
    def simulate(rng):
        x = rng.normal(size=1)
        return {"x": x}, rng.normal(x, noise)

    return walker(simulate, lambda p, y: -0.5 * np.sum(p["x"] ** 2 + ((y - p["x"]) / noise) ** 2), propose)


def labels(propose):
    def simulate(rng):
        x = rng.integers(4, size=10)
        return {"x": x}, rng.normal(x, 2)

    def log_joint(p, y):
        return -np.sum((y - p["x"]) ** 2) / 8 if 0 <= p["x"].min() <= p["x"].max() < 4 else -np.inf

    return walker(simulate, log_joint, propose)


def scaled(x, rng):
    return x * np.exp(step := rng.normal()), step


def shifted(by, count=1):
    def propose(x, rng):
        at = rng.choice(len(x), count, replace=False)
        x[at] = (x[at] + by * rng.choice([-1, 1], count)) % 4
        return x, 0.0

    return propose


@pytest.mark.parametrize(
    ("case", "kept"),
    [
        (real(scaled), "the sign of `x[0]`"),
        (labels(lambda x, rng: (rng.permutation(x), 0.0)), "the sum of `x`"),
        (labels(shifted(2)), "whether `x[0]` is odd or even"),
        (labels(shifted(1, count=2)), "whether the sum of `x` is odd or even"),
    ],
)
def test_what_never_changes_is_named(case, kept):
    [warning] = md.check(*case, only="movement").findings
    assert warning.severity == "warning"
    assert f"never changes {kept}," in warning.message


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [labels(shifted(1)), *(real(lambda x, rng, s=s: (x + s * rng.normal(), 0.0), noise=s) for s in (1.0, 0.01))],
)
def test_a_sampler_that_can_go_anywhere_is_not_warned(case):
    for seed in range(3):
        assert md.check(*case, only="movement", rng=seed).findings == ()
