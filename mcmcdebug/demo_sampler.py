"""The rate of a Poisson process, with a gamma prior. One of the two updates has a bug, for ``mcmcdebug demo``."""
# mypy: allow-untyped-defs, allow-untyped-calls

import numpy as np


def simulate(rng, data_size=4):
    scale = 1 / rng.gamma(5.0, 1 / 4.0)
    rate = rng.gamma(2.0, scale)
    return {"scale": scale, "rate": rate}, rng.poisson(rate, data_size)


def log_joint(params, counts):
    scale, rate = params["scale"], params["rate"]
    if scale <= 0 or rate <= 0:
        return -np.inf
    prior = -8 * np.log(scale) - (4 + rate) / scale + np.log(rate)
    return prior + counts.sum() * np.log(rate) - len(counts) * rate


def gibbs_scale(params, counts, rng):
    return {"scale": 1 / rng.gamma(7.0, 1 / (4 + params["rate"]))}


def log_walk(params, counts, rng):
    rate = params["rate"] * np.exp(rng.normal(0, 0.8))
    proposal = {**params, "rate": rate}
    gain = log_joint(proposal, counts) - log_joint(params, counts)
    return proposal if np.log(rng.random()) < gain else params


updates = [gibbs_scale, log_walk]
