"""The discrete laws, with numpy's parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Law, chance_below, where_inside

# A wider choice than this is most likely the seed of another generator.
MOST_OPTIONS = 100_000
# Counts are listed until less than this much chance is left.
_NEGLIGIBLE = 1e-15


def _is_count(k: Any, end: Any = np.inf) -> Any:
    return (k == np.rint(k)) & (k >= 0) & (k < end)


def _integer(t: Any, low: Any, high: Any) -> Any:
    return low + np.minimum(np.floor(chance_below(t) * (high - low)), high - low - 1)


def _integer_odds(low: float, high: float) -> Floats | None:
    return np.full(int(high - low), 1 / (high - low)) if high - low <= MOST_OPTIONS else None


def _category(t: Any, odds: Floats) -> Any:
    ends = odds.cumsum(axis=-1)
    return (ends <= chance_below(t)[..., None] * ends[..., -1:]).sum(axis=-1)


def _category_mass(k: Any, odds: Floats) -> Any:
    chosen = np.asarray(k)[..., None] == np.arange(odds.shape[-1])
    return np.log(np.sum(chosen * odds, axis=-1) / odds.sum(axis=-1))


def _binomial_mass(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return where_inside(_is_count(k, n + 1), ways + special.xlogy(k, p) + special.xlog1py(n - k, -p))


def _poisson_mass(k: Any, mean: Any) -> Any:
    return where_inside(_is_count(k), special.xlogy(k, mean) - mean - special.gammaln(k + 1))


def _negative_binomial_mass(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(k + n) - special.gammaln(n) - special.gammaln(k + 1)
    return where_inside(_is_count(k), ways + special.xlogy(n, p) + special.xlog1py(k, -p))


def _counts(name: str, parameters: tuple[str, ...], mass: Callable[..., Any], above: Callable[..., Any]) -> Law:
    """Make a law on 0, 1, 2, ... from its log mass and its chance of exceeding a count."""

    def quantile(t: Any, *given: Any) -> Any:
        tail = np.minimum(special.ndtr(-t), 1 - _NEGLIGIBLE)
        low, high = np.full(np.shape(t), -1.0), np.zeros(np.shape(t))
        while np.any(short := above(high, *given) > tail):
            low, high = np.where(short, high, low), np.where(short, 2 * high + 1, high)
        for _ in range(int(np.log2(np.max(high) + 1))):
            middle = np.ceil((low + high) / 2)
            short = above(middle, *given) > tail
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.abs(high)  # rounding up can give -0.0

    def odds(*given: Any) -> Floats | None:
        last = quantile(-special.ndtri(_NEGLIGIBLE), *given)
        return np.exp(mass(np.arange(last + 1), *given)) if last < MOST_OPTIONS else None

    return Law(name, parameters, quantile, mass, discrete=True, odds=odds, slow=True)


def _multinomial(t: Any, n: Any, odds: Floats) -> Any:
    """A single trial takes one score. More take one for each category but the last, as binomials."""
    if np.all(n == 1):
        return np.eye(odds.shape[-1])[_category(t[..., 0], odds)]
    counts, left = [], n + np.zeros(t.shape[:-1])
    for k in range(odds.shape[-1] - 1):
        share = odds[..., k] / np.maximum(odds[..., k:].sum(axis=-1), 1e-300)
        counts.append(BINOMIAL.quantile(t[..., k], left, share))
        left = left - counts[-1]
    return np.stack([*counts, left], axis=-1)


def _multinomial_mass(counts: Any, n: Any, odds: Floats) -> Any:
    inside = np.all(_is_count(counts), axis=-1) & (np.sum(counts, axis=-1) == n)
    terms = special.xlogy(counts, odds) - special.gammaln(counts + 1)
    return where_inside(inside, special.gammaln(n + 1) + terms.sum(axis=-1))


INTEGER = Law(
    "integer",
    ("low", "high"),
    _integer,
    lambda k, low, high: where_inside(_is_count(k - low, high - low), -np.log(high - low)),
    discrete=True,
    odds=_integer_odds,
)
CATEGORY = Law("category", ("p",), _category, _category_mass, discrete=True, odds=lambda p: p / p.sum(), vectors=(1,))
BINOMIAL = _counts(
    "binomial",
    ("n", "p"),
    _binomial_mass,
    lambda k, n, p: np.where(k < n, special.betainc(k + 1, np.maximum(n - k, 1), p), 0.0),
)
POISSON = _counts("Poisson", ("mean",), _poisson_mass, lambda k, mean: special.gammainc(k + 1, mean))
NEGATIVE_BINOMIAL = _counts(
    "negative binomial", ("n", "p"), _negative_binomial_mass, lambda k, n, p: special.betainc(k + 1, n, 1 - p)
)
MULTINOMIAL = Law(
    "multinomial",
    ("n", "p"),
    _multinomial,
    _multinomial_mass,
    discrete=True,
    odds=lambda n, p: p / p.sum() if n == 1 else None,
    vectors=(0, 1),
    event=lambda n, p: p.shape[-1:],
)
