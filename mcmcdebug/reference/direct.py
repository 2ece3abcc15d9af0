"""Independent, equally weighted draws: plain Monte Carlo, the inverse CDF and rejection."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.seeds import Seed
from mcmcdebug.core.values import GATHERED_64, Floats
from mcmcdebug.reference.answer import (
    MOST_DRAWS,
    Answer,
    Estimate,
    Function,
    Points,
    box,
    evaluate,
    generator,
    log_densities,
    require_size,
)

# Proposals made at a time.
_BATCH = 2**16
# How far from 1 a CDF may end.
_CDF_SLACK = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rejection(Answer):
    """Exact draws, and the share of the proposals that was accepted."""

    acceptance_rate: Estimate


def monte_carlo(f: Function, distribution: Any, *, size: int = 100_000, rng: Seed = None) -> Estimate:
    """Estimate the mean of ``f(x)`` without bias. The error falls as ``1 / sqrt(size)``.

    Parameters
    ----------
    distribution
        A frozen ``scipy.stats`` distribution, or a function ``draw(rng, size)``.
    """
    require_size(size)
    values = evaluate(f, draw(distribution, size, generator(rng)), "f")
    return Estimate(values.mean(axis=0), values.std(axis=0, ddof=1) / math.sqrt(size))


def inverse_cdf(
    cdf: Function, bounds: ArrayLike = (-math.inf, math.inf), *, size: int = 100_000, rng: Seed = None
) -> Answer:
    """Draw exactly from a distribution on the line: for a uniform u, the least float x with ``cdf(x) >= u``.

    The CDF may have jumps and flat parts. It is called only within `bounds`.
    """
    require_size(size)
    pairs = np.nan_to_num(box(bounds))
    if len(pairs) != 1:
        raise UsageError(f"inverse_cdf works in one dimension, but bounds has {len(pairs)}")

    def at(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = evaluate(cdf, x, "cdf")
        return np.where(np.isnan(values), x > 0, values)  # far out, a formula may overflow to inf / inf

    first, last = at(pairs[0])
    if first < -_CDF_SLACK or abs(last - 1) > _CDF_SLACK:
        raise UsageError(f"a CDF rises from 0 to 1, but within these bounds this one goes from {first:g} to {last:g}")
    u = generator(rng).random(size)
    # Bisecting the floats' ranks, not their values, takes 64 steps at any scale.
    low, high = (np.full(size, rank) for rank in _flip(pairs[0].view(np.int64)))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = at(_flip(middle).view(np.float64)) >= u
        low, high = np.where(reached, low, np.minimum(middle + 1, high)), np.where(reached, middle, high)
    return equally_weighted(_flip(high).view(np.float64))


def rejection(
    log_density: Function, proposal: Any, log_envelope: float, *, size: int = 10_000, rng: Seed = None
) -> Rejection:
    """Draw exactly from a density that is known up to a constant, by drawing under an envelope.

    Parameters
    ----------
    proposal
        A frozen ``scipy.stats`` distribution q.
    log_envelope
        A number log k such that ``log_density(x) <= log k + log q(x)`` everywhere.

    Raises
    ------
    UsageError
        If a proposal shows that the envelope is too low, or the draws would take over 100 million proposals.
    """
    require_size(size)
    if not (isinstance(log_envelope, Real) and math.isfinite(log_envelope)):
        raise UsageError(f"log_envelope must be a finite number, not {log_envelope!r}")
    stream, kept, accepted, proposed = generator(rng), [], 0, 0
    ceiling = log_envelope + GATHERED_64 * max(1.0, abs(log_envelope))
    while accepted < size:
        points = draw(proposal, _BATCH, stream)
        ratios = log_ratios(log_density, proposal, points)
        if ratios.max() > ceiling:
            raise UsageError(
                f"the envelope is too low: at {points[ratios.argmax()]}, log_envelope would have to be "
                f"{ratios.max():.6g}, not {log_envelope:.6g}; raise it, or use a proposal with heavier tails"
            )
        kept.append(points[stream.random(_BATCH) < np.exp(ratios - log_envelope)])
        accepted, proposed = accepted + len(kept[-1]), proposed + _BATCH
        hopeful = accepted + 3 * math.sqrt(accepted) + 3  # an upper bound for a Poisson count's mean
        if accepted < size and size * proposed > MOST_DRAWS * hopeful:
            raise UsageError(
                f"only {accepted:,} of {proposed:,} proposals were accepted, so {size:,} draws would take over "
                f"{MOST_DRAWS:,}; use a closer proposal, a lower envelope or fewer draws"
            )
    rate = accepted / proposed
    error = math.sqrt(rate * (1 - rate) / proposed)
    return Rejection(
        points=np.concatenate(kept)[:size],
        weights=np.full(size, 1 / size),
        log_normalizer=Estimate(log_envelope + math.log(rate), error / rate),
        overlooks=lambda points: log_ratios(log_density, proposal, points) > ceiling,
        acceptance_rate=Estimate(rate, error),
    )


def equally_weighted(points: Points) -> Answer:
    """Wrap independent draws."""
    return Answer(points=points, weights=np.full(len(points), 1 / len(points)))


def draw(distribution: Any, size: int, rng: np.random.Generator) -> Points:
    """Draw from a scipy distribution or a function."""
    if not (hasattr(distribution, "rvs") or callable(distribution)):
        raise UsageError(f"expected a frozen scipy.stats distribution or draw(rng, size), not {distribution!r}")
    drawn = distribution.rvs(size=size, random_state=rng) if hasattr(distribution, "rvs") else distribution(rng, size)
    if np.shape(drawn)[:1] != (size,):
        raise UsageError(f"{size:,} draws were asked for, but the distribution gave shape {np.shape(drawn)}")
    return np.asarray(drawn)


def log_ratios(log_density: Function, proposal: Any, points: Points) -> Floats:
    """Return log p - log q: ``-inf`` where p is zero, and ``inf`` where only q is."""
    log_q = getattr(proposal, "logpmf", None) or getattr(proposal, "logpdf", None)
    if log_q is None:
        raise UsageError(f"the proposal must have rvs and logpdf, as scipy.stats.norm(0, 2) does, not {proposal!r}")
    with np.errstate(all="ignore"):
        ratios = log_densities(log_density, points) - np.reshape(log_q(points), len(points))
    return np.asarray(np.fmax(ratios, -np.inf))


def _flip(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Map a float's bits to its rank among floats, or back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
