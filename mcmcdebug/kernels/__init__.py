"""Building blocks for a sampler.

Each factory returns an `mcmcdebug.Update` that leaves the posterior invariant. It has a greedy mode and, where it has
a step size, a ``scale`` keyword for `mcmcdebug.tune`.
"""

from mcmcdebug.kernels.annealing import anneal, tempered
from mcmcdebug.kernels.conditional import enumeration, gibbs
from mcmcdebug.kernels.hamiltonian import hmc, leapfrog, mala
from mcmcdebug.kernels.metropolis import log_walk, metropolis_hastings, random_walk
from mcmcdebug.kernels.slicing import slice_sampler

__all__ = [
    "anneal",
    "enumeration",
    "gibbs",
    "hmc",
    "leapfrog",
    "log_walk",
    "mala",
    "metropolis_hastings",
    "random_walk",
    "slice_sampler",
    "tempered",
]
