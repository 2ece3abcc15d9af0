"""Independent answers to compare a sampler with. Nothing here runs a Markov chain, or shares code with the kernels."""

from mcmcdebug.reference.answer import Answer, Estimate, ReferenceWarning
from mcmcdebug.reference.direct import inverse_cdf, monte_carlo, rejection
from mcmcdebug.reference.factor_graph import FactorGraph
from mcmcdebug.reference.integration import quadrature
from mcmcdebug.reference.weighting import importance, uniform

__all__ = [
    "Answer",
    "Estimate",
    "FactorGraph",
    "ReferenceWarning",
    "importance",
    "inverse_cdf",
    "monte_carlo",
    "quadrature",
    "rejection",
    "uniform",
]
