"""A param that is some entries of an array, as imputed data are, is set there."""

import numpy as np
import pytest

import mcmcdebug as md
from tests.loops.normal import opened, step_from


def simulate(rng, data_size=8):
    mu = rng.normal()
    y = rng.normal(mu, 1, data_size)
    lost = (rng.random(data_size) < 0.3) | (np.arange(data_size) == 1)
    return {"mu": mu, "z": y[lost]}, np.where(lost, np.nan, y)


def log_joint(params, y):
    return -(params["mu"] ** 2 + np.nansum((np.r_[y, params["z"]] - params["mu"]) ** 2)) / 2


MODEL = md.Model(simulate, log_joint)


def draw_mu(full, rng):
    return rng.normal(full.sum() / (1 + len(full)), (1 + len(full)) ** -0.5)


def by_mask(y, rng):
    lost, z = np.isnan(y), np.nan_to_num(y)
    for _ in range(500):
        mu = draw_mu(z, rng)
        z[lost] = rng.normal(mu, 1, lost.sum())


def by_indices(y, rng):
    lost, z = np.flatnonzero(np.isnan(y)), np.nan_to_num(y)
    for _ in range(500):
        mu = draw_mu(z, rng)
        z[lost] = rng.normal(mu, 1, len(lost))


def one_by_one_and_recorded(y, rng):
    seen, full, imputed = np.isfinite(y), np.nan_to_num(y), []
    for _ in range(500):
        mu = draw_mu(full, rng)
        for i in np.flatnonzero(~seen):
            full[i] = rng.normal(mu)
        imputed.append(full[seen == 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "names"),
    [
        (by_mask, None),
        (by_indices, None),
        (one_by_one_and_recorded, {"z": "imputed"}),
        (one_by_one_and_recorded, {"z": "full[np.isnan(y)]"}),
    ],
)
def test_each_step_is_the_conditional_whichever_entries_are_missing(program, names):
    sampler = opened(md.Loop(program, names=names), MODEL).sampler
    assert [update.name for update in sampler.updates] == ["mu", "z"]
    for seed, size in enumerate([3, 8, 20]):
        params, y = simulate(np.random.default_rng(seed), size)
        mu = draw_mu(np.r_[y[~np.isnan(y)], params["z"]], np.random.default_rng(0))
        z = np.random.default_rng(0).normal(params["mu"], 1, len(params["z"]))
        first, second = (step_from(sampler, index, params, y) for index in range(2))
        assert np.r_[first["mu"], first["z"]] == pytest.approx(np.r_[mu, params["z"]])
        assert np.r_[second["mu"], second["z"]] == pytest.approx(np.r_[params["mu"], z])


def test_a_selection_is_among_the_candidates():
    with pytest.raises(md.UsageError, match=r"full\[seen == 0\]"):
        opened(md.Loop(one_by_one_and_recorded), MODEL)


def test_the_closest_name_is_the_one_suggested():
    def renamed(rng):
        params, y = simulate(rng)
        return {"mu": params["mu"], "Imputed": params["z"]}, y

    with pytest.raises(md.UsageError, match=r"names=\{'Imputed': 'imputed'\}"):
        opened(md.Loop(one_by_one_and_recorded), md.Model(renamed))
