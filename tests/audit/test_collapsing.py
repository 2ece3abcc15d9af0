"""A label that is drawn without a later one is right only if that is summed out. The audit does the sum.

A right sweep can be accused only by a test, at 1e-5.
"""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import mcmcdebug as md
from tests.without_small_tests import without_small_tests  # noqa: F401

SITES = 6
MOVES = np.array([[0.8, 0.2], [0.35, 0.65]])


def simulate(rng):
    states = [rng.integers(2)]
    for _ in range(SITES - 1):
        states.append(rng.choice(2, p=MOVES[states[-1]]))
    return {"s": np.array(states)}, rng.normal(states)


def level(s, y):
    return np.log(MOVES[s[:-1], s[1:]]).sum() - np.sum((y - s) ** 2) / 2


MODEL = md.Model(simulate, lambda params, y: level(params["s"], y))


def sweep_that(summed=(), forgets=None):
    """Each site sums out the later sites in `summed`. The one that `forgets` drops its next neighbour instead."""

    def sweep(params, y, rng):
        s = params["s"].copy()
        for site in range(SITES):
            free, end = [site, *(other for other in summed if other > site)], site + 1 if site == forgets else SITES
            levels = []
            for values in product(range(2), repeat=len(free)):
                other = s.copy()
                other[free] = values
                levels.append(level(other[:end], y[:end]))
            s[site] = rng.choice(2, p=softmax(logsumexp(np.reshape(levels, (2, -1)), axis=1)))
        return {"s": s}

    return md.Sampler([sweep])


def faults(sampler, seed=0):
    report = md.check(MODEL, sampler, only="audit", rng=seed, fail_fast=True)
    return [finding.culprit for finding in report.findings if finding.severity == "fault"]


@pytest.mark.parametrize("site", [pytest.param(SITES - 3, marks=pytest.mark.slow), SITES - 2])
def test_a_neighbour_that_is_dropped_and_not_summed_out_is_a_fault(site):
    assert faults(sweep_that(forgets=site)) == ["sweep"]


@pytest.mark.slow
@pytest.mark.parametrize("summed", [(2,), (4, 5)])
def test_labels_that_are_summed_out_and_then_drawn_are_no_fault(summed):
    assert faults(sweep_that(summed)) == []
