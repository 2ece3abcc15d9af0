"""A cut that parts a discrete proposal from its accept step proves nothing."""

import numpy as np
import pytest

import mcmcdebug as md

# One root, and two branches that can be on only where the root is.
STATES = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 1, 1]])


def simulate(rng):
    on = STATES[rng.integers(len(STATES))].copy()
    return {"on": on}, rng.normal(on, 3.0)


def log_joint(params, y):
    allowed = (params["on"] == STATES).all(axis=1).any()
    return -np.sum((y - params["on"]) ** 2) / 18 if allowed else -np.inf


def neighbours(on, change):
    return [state for state in STATES if np.abs(state - on).sum() == 1 and state.sum() == on.sum() + change]


def add_or_remove(params, y, rng):
    change = 1 if rng.random() < 0.5 else -1
    if not (forth := neighbours(params["on"], change)):
        return params
    new = {"on": forth[rng.integers(len(forth))].copy()}
    gain = log_joint(new, y) - log_joint(params, y) + np.log(len(forth) / len(neighbours(new["on"], -change)))
    return new if np.log(rng.random()) < gain else params


@pytest.mark.slow
def test_the_whole_matrix_overrules_an_error_in_one_step():
    for seed in range(10):
        report = md.check(md.Model(simulate, log_joint), md.Sampler([add_or_remove]), only="audit", rng=seed)
        assert report.checks[0].entries[0].status == "passed"
