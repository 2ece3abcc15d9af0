"""A declared support against `simulate`'s. A right one is faulted with probability at most 1e-11."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.core.model import ForeignDensity


class Declared(ForeignDensity):
    def __init__(self, density, low, high):
        self.density, self.low, self.high = density, low, high

    def __call__(self, params, data):
        return self.density(params["x"]) if self.low <= params["x"] <= self.high else -np.inf

    def lines_using(self, variable, *, with_data):
        return []

    def rejection(self, params, data):
        return None


@pytest.mark.parametrize(
    ("draw", "log_joint", "faults"),
    [
        (lambda rng: abs(rng.normal()), Declared(lambda x: -x * x / 2, 0, np.inf), 0),
        (lambda rng: abs(rng.normal()), Declared(lambda x: -x * x / 2, -np.inf, np.inf), 1),
        (lambda rng: rng.normal(5), Declared(lambda x: -((x - 5) ** 2) / 2, -np.inf, np.inf), 0),
        (lambda rng: rng.random(), Declared(lambda x: 0.0, 0, np.inf), 1),
        (lambda rng: 1 - 1e-9 * rng.random(), Declared(lambda x: 0.0, 0, 1 + 1e-8), 0),
    ],
    ids=["declared", "no lower bound", "far from any bound", "no upper bound", "within the tolerance"],
)
def test_a_missing_bound_is_found(draw, log_joint, faults):
    report = md.check(md.Model(lambda rng: ({"x": draw(rng)}, None), log_joint), only="contract")
    assert [f.mistake for f in report.findings if f.severity == "fault"] == ["missing bound"] * faults
