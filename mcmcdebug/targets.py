"""Distributions with exact draws, densities and gradients, to try a kernel on.

Each is about one unit wide where it is narrowest, so that one step size serves for them all. Densities and gradients
are written on the array API: they take numpy, JAX and torch arrays, and can be traced, differentiated and compiled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_jax_array
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from mcmcdebug.core.errors import Refusal, UsageError, require_count
from mcmcdebug.core.model import KnownModel, Model
from mcmcdebug.core.values import Floats, Params

__all__ = [
    "Target",
    "badly_scaled",
    "bounded",
    "correlated",
    "discrete",
    "funnel",
    "heavy_tailed",
    "normal",
    "skewed",
    "standard",
    "two_mode",
]

# A diverging trajectory must end in a rejection, not in NaN. Gradients are cut off at this power of the largest float,
# so that their squares still fit.
_STEEPEST = 1 / 3

Array = Any
"""An array of numpy, JAX, torch or any other library of the array API."""


@dataclass(frozen=True, repr=False)
class Target:
    """A distribution over vectors of length `dim`.

    Parameters
    ----------
    sample
        ``sample(rng, shape)``: exact draws, in an array of that shape. The last axis has length `dim`.
    log_p
        ``log_p(x)``: the log density up to a constant, for `x` of shape (..., dim); ``-inf`` outside the support.
        It is given the kernel's own kind of array.
    grad_log_p
        Its gradient, in the shape of `x`, if it has one.
    """

    name: str
    dim: int
    sample: Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
    log_p: Callable[[Array], Array]
    grad_log_p: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        require_count("dim", self.dim, 1)

    def __repr__(self) -> str:
        return f"{self.name}({self.dim})"

    def draw(self, rng: np.random.Generator, size: int | None = None) -> NDArray[Any]:
        """Return one exact draw, of shape (dim,), or `size` of them, of shape (size, dim)."""
        return self.sample(rng, (self.dim,) if size is None else (size, self.dim))

    @np.errstate(all="ignore")
    def log_density(self, x: Array) -> Array:
        """Return the log density at one point, or at each of a stack. It is never NaN."""
        value = self._evaluate(self.log_p, x)
        xp = _library(value)
        return np.fmax(value, -np.inf) if xp is np else xp.where(xp.isnan(value), -xp.inf, value)

    @np.errstate(all="ignore")
    def gradient(self, x: Array) -> Array:
        """Return the gradient of the log density, in the shape of `x`. It is finite everywhere."""
        if self.grad_log_p is None:
            raise UsageError(f"the target {self} has no gradient")
        slope = self._evaluate(self.grad_log_p, x)
        xp = _library(slope)
        slope = xp.multiply(slope, 1.0)
        limit = float(xp.finfo(slope.dtype).max) ** _STEEPEST
        return xp.where(slope < limit, xp.where(slope > -limit, slope, -limit), limit)

    def model(self, walkers: int | None = None) -> Model:
        """Return a model with one variable, ``x``, and no data. With `walkers`, ``x`` is a stack of draws."""

        def simulate(rng: np.random.Generator) -> tuple[Params, None]:
            return {"x": self.draw(rng, walkers)}, None

        def log_joint(params: Params, data: None) -> float:
            each = self.log_density(params["x"])
            return float(each if walkers is None else each.sum())

        return KnownModel(simulate, log_joint)

    def _evaluate(self, function: Callable[[Array], Array], x: Array) -> Array:
        points = np.asarray(x) if _library(x) is np else x
        if not points.ndim:
            points = points[None]
        if points.shape[-1] != self.dim:
            raise Refusal(f"the target {self} takes points of shape (..., {self.dim}), not {tuple(points.shape)}")
        try:
            return function(points)
        except TypeError as error:
            if is_jax_array(points) and type(error).__module__.startswith("jax"):
                raise UsageError(f"JAX cannot trace the target {self}; write its log_p with jax.numpy") from error
            raise


def normal(dim: int = 1) -> Target:
    """Independent standard normals. Symmetry hides sign errors, so do not rely on this one alone."""
    return Target("normal", dim, lambda rng, shape: rng.standard_normal(shape), _normal, lambda x: -1.0 * x)


def skewed(dim: int = 1) -> Target:
    """Independent logits of Beta(1, 4) draws: a long tail to the left, and a bounded gradient."""
    return Target(
        "skewed",
        dim,
        lambda rng, shape: np.log(rng.standard_exponential(shape) / rng.standard_gamma(4.0, shape)),
        lambda x: _total(x - 5 * _softplus(x)),
        lambda x: 1 - 5 * _expit(x),
    )


def bounded(dim: int = 1) -> Target:
    """Independent N(0.5, 1) cut to (0, 4). The density is high at 0, where clipping or redrawing shows."""
    centre, high = 0.5, 4.0
    return Target(
        "bounded",
        dim,
        lambda rng, shape: centre + ndtri(rng.uniform(ndtr(-centre), ndtr(high - centre), shape)),
        lambda x: _total(_library(x).where((x > 0) & (x < high), -0.5 * (x - centre) ** 2, -np.inf)),
        lambda x: centre - x,
    )


def heavy_tailed(dim: int = 1) -> Target:
    """A multivariate Student t with 3 degrees of freedom."""
    return Target(
        "heavy_tailed",
        dim,
        lambda rng, shape: rng.standard_normal(shape) * np.sqrt(3 / rng.chisquare(3, (*shape[:-1], 1))),
        lambda x: -0.5 * (3 + dim) * _library(x).log1p(_total(x * x) / 3),
        lambda x: -(3 + dim) * x / (3 + _total(x * x)[..., None]),
    )


def correlated(dim: int = 2) -> Target:
    """A normal with means 1, sds 2, and a correlation of 0.9 between each pair of coordinates."""
    require_count("dim", dim, 2)
    own, shared = 0.4, 3.6  # the covariance is own * I + shared * ones

    def gradient(x: Array) -> Array:
        return (shared / (own + dim * shared) * _total(x - 1)[..., None] - (x - 1)) / own

    def sample(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.normal(1, own**0.5, shape) + rng.normal(0, shared**0.5, (*shape[:-1], 1))

    return Target("correlated", dim, sample, lambda x: 0.5 * _total((x - 1) * gradient(x)), gradient)


def badly_scaled(dim: int = 2) -> Target:
    """Independent normals whose sds run from 0.5 to 50."""
    require_count("dim", dim, 2)
    sd = np.geomspace(0.5, 50, dim)
    return Target(
        "badly_scaled",
        dim,
        lambda rng, shape: sd * rng.standard_normal(shape),
        lambda x: _normal(x / _like(x, sd)),
        lambda x: -x / _like(x, sd**2),
    )


def two_mode(dim: int = 1) -> Target:
    """Two unit normals, 4 apart along the diagonal, with weights 0.3 (below zero) and 0.7."""
    require_count("dim", dim, 1)
    offset, weight = 2 / dim**0.5, 0.7

    def log_odds(x: Array) -> Array:
        return 2 * offset * _total(x) + math.log(weight / (1 - weight))

    return Target(
        "two_mode",
        dim,
        lambda rng, shape: rng.normal(np.where(rng.random((*shape[:-1], 1)) < weight, offset, -offset), 1, shape),
        lambda x: _normal(x + offset) + _softplus(log_odds(x)),
        lambda x: offset * (2 * _expit(log_odds(x))[..., None] - 1) - x,
    )


def funnel(dim: int = 2) -> Target:
    """A funnel: ``x[0]`` is N(0, 1.5^2), and is the log variance of the other coordinates."""
    require_count("dim", dim, 2)
    sd = 1.5

    def sample(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        x = rng.standard_normal(shape)
        x[..., 0] *= sd
        x[..., 1:] *= np.exp(x[..., :1] / 2)
        return x

    def log_p(x: Array) -> Array:
        v = x[..., 0]
        return _normal(x[..., 1:]) * _library(x).exp(-v) - 0.5 * v * (v / sd**2 + dim - 1)

    def gradient(x: Array) -> Array:
        xp, v, rest = _library(x), x[..., :1], x[..., 1:]
        first = -_normal(rest)[..., None] * xp.exp(-v) - v / sd**2 - 0.5 * (dim - 1)
        return xp.concat([first, -rest * xp.exp(-v)], axis=-1)

    return Target("funnel", dim, sample, log_p, gradient)


def discrete(dim: int = 1) -> Target:
    """Integers from 0 to 4, with uneven odds. Each repeats the one before it, or with odds 0.6 is drawn afresh."""
    odds, fresh = np.array([0.35, 0.1, 0.3, 0.2, 0.05]), 0.6

    def sample(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.int64]:
        source = np.maximum.accumulate(np.where(rng.random(shape) < fresh, np.arange(dim), 0), axis=-1)
        return np.take_along_axis(rng.choice(len(odds), shape, p=odds), source, axis=-1)

    def log_p(x: Array) -> Array:
        xp = _library(x)
        p = _total(xp.where(x[..., None] == xp.arange(len(odds)), _like(x, odds), 0.0))
        later = fresh * p[..., 1:] + (1 - fresh) * (x[..., 1:] == x[..., :-1])
        return xp.log(p[..., 0]) + _total(xp.log(later))

    return Target("discrete", dim, sample, log_p)


def standard(dim: int | None = None) -> tuple[Target, ...]:
    """Return the continuous targets that `mcmcdebug.check_kernel` tries: in 1 to 4 dimensions, or all in `dim`."""
    if dim is None:
        return skewed(1), skewed(3), bounded(2), heavy_tailed(2), correlated(4), badly_scaled(2), two_mode(1), funnel(3)
    joint = (correlated, badly_scaled, funnel) if dim != 1 else ()
    return tuple(make(dim) for make in (skewed, bounded, heavy_tailed, two_mode, *joint))


def _library(x: Array) -> Any:
    """Return the array library of `x`. Lists and plain numbers count as numpy's."""
    if isinstance(x, np.ndarray | np.generic) or not is_array_api_obj(x):
        return np
    return array_namespace(x)


def _like(x: Array, constant: Floats) -> Array:
    """Return a constant in the library and the precision of `x`."""
    xp = _library(x)
    return constant if xp is np else xp.asarray(constant, dtype=(1.0 * x).dtype)


def _total(x: Array) -> Array:
    """Sum over the last axis. For a stack of short rows numpy's own sum is several times slower than a product."""
    xp = _library(x)
    return x @ np.ones(x.shape[-1]) if xp is np else xp.sum(x, axis=-1)


def _softplus(x: Array) -> Array:
    return _library(x).logaddexp(x, _like(x, np.zeros(())))


def _expit(x: Array) -> Array:
    return (1 + _library(x).tanh(x / 2)) / 2


def _normal(x: Array) -> Array:
    return -0.5 * _total(x * x)
