"""Where the posterior is as narrow as rounding, a right sampler is not accused. Where it is wider, a wrong one is."""

import numpy as np
import pytest

import mcmcdebug as md

X = np.column_stack([np.ones(12), np.linspace(-1, 1, 12)])
V = np.linalg.inv(X.T @ X)


def log_joint(p, y):
    if p["s2"] <= 0:
        return -np.inf
    return -(len(y) / 2 + 1) * np.log(p["s2"]) - np.sum((y - X @ p["beta"]) ** 2) / 2 / p["s2"]


def gibbs(y, rng, draws=1000, spread=1.0):
    s2, kept = 1.0, {"beta": [], "s2": []}
    for _ in range(draws):
        beta = V @ X.T @ y + spread * np.sqrt(s2) * np.linalg.cholesky(V) @ rng.standard_normal(2)
        s2 = np.sum((y - X @ beta) ** 2) / 2 / rng.gamma(len(y) / 2)
        kept["beta"].append(beta)
        kept["s2"].append(s2)
    return kept


def sampler(kind, spread):
    if kind == "audit":
        return md.Loop(lambda y, rng: gibbs(y, rng, spread=spread))
    return md.WholeRun(lambda y, draws, rng: gibbs(y, rng, draws, spread))


def faults(kind, y, spread=1.0, seed=0):
    report = md.check(md.Model(log_joint=log_joint), sampler(kind, spread), data=y, only=kind, rng=seed)
    return [finding.variables for finding in report.findings if finding.severity == "fault"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["audit", "draws"])
@pytest.mark.parametrize(("beta", "noise"), [((1e-3, np.e), 0), ((7, 1 / 3), 0), ((0, 2.3), 0), ((1e6, 1.7), 1e-9)])
def test_data_that_are_fitted_to_the_last_digits_give_no_fault(kind, beta, noise):
    y = X @ beta + noise * np.sin(40 * X[:, 1])
    assert [faults(kind, y, seed=seed) for seed in range(3)] == [[]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["audit", "draws"])
def test_precise_data_far_from_zero_still_show_a_fault(kind):
    assert faults(kind, X @ (1e4, 1.7) + 1e-3 * np.sin(40 * X[:, 1]), spread=1.3) == [("beta",)]
