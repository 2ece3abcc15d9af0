"""The `numpy.random.Generator` that draws from a recorder."""

# The signatures are numpy's, with its overloads collapsed.
# mypy: disable-error-code="override"

import copy
import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.tape import continuous, discrete
from mcmcdebug.tape.draw import Law
from mcmcdebug.tape.noted import Noted
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.seeding import EXACT, integer
from mcmcdebug.tape.tape import Untaped

# The methods that take a law's parameters and then a size, with the defaults of those parameters.
PLAIN: dict[str, tuple[Law, dict[str, Any]]] = {
    "uniform": (continuous.UNIFORM, {"low": 0.0, "high": 1.0}),
    "normal": (continuous.NORMAL, {"loc": 0.0, "scale": 1.0}),
    "lognormal": (continuous.LOGNORMAL, {"mean": 0.0, "sigma": 1.0}),
    "exponential": (continuous.EXPONENTIAL, {"scale": 1.0}),
    "gamma": (continuous.GAMMA, {"shape": None, "scale": 1.0}),
    "beta": (continuous.BETA, {"a": None, "b": None}),
    "standard_t": (continuous.STUDENT, {"df": None}),
    "laplace": (continuous.LAPLACE, {"loc": 0.0, "scale": 1.0}),
    "logistic": (continuous.LOGISTIC, {"loc": 0.0, "scale": 1.0}),
    "gumbel": (continuous.GUMBEL, {"loc": 0.0, "scale": 1.0}),
    "wald": (continuous.WALD, {"mean": None, "scale": None}),
    "f": (continuous.F, {"dfnum": None, "dfden": None}),
    "pareto": (continuous.PARETO, {"a": None}),
    "power": (continuous.POWER, {"a": None}),
    "rayleigh": (continuous.RAYLEIGH, {"scale": 1.0}),
    "weibull": (continuous.WEIBULL, {"a": None}),
    "triangular": (continuous.TRIANGULAR, {"left": None, "mode": None, "right": None}),
    "poisson": (discrete.POISSON, {"lam": 1.0}),
    "negative_binomial": (discrete.NEGATIVE_BINOMIAL, {"n": None, "p": None}),
}


def _as_numpy_does(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let numpy take the same call first. It refuses what it would refuse, and its result has the form to return."""
    original = getattr(np.random.Generator, method.__name__)

    @wraps(method)
    def checked(self: "TapeGenerator", /, *args: Any, **kwargs: Any) -> Any:
        model = delegate(original, self._plain, *args, **kwargs)
        if isinstance(model, np.ndarray) and not model.size:
            return model
        drawn = method(self, *args, **kwargs)
        if type(model) is float and type(drawn) is Noted:
            return drawn
        if method.__name__ in ("choice", "permutation") and isinstance(drawn, type(model)):
            return drawn
        return np.asarray(drawn, model.dtype) if isinstance(model, np.ndarray) else type(model)(drawn)

    return checked


class TapeGenerator(np.random.Generator):
    """A method with no law of ours raises `Untaped`. Draws from its bit generator bypass the recorder."""

    def __init__(self, recorder: Recorder | None = None) -> None:
        super().__init__(np.random.PCG64(0))
        self.recorder = recorder or Recorder()
        self._plain = np.random.default_rng(0)

    def _draw(self, law: Law, size: Any, *parameters: Any) -> Any:
        return self.recorder.draw(law, _shape(size, *parameters), *parameters)

    def _index(self, law: Law, size: Any, *parameters: Any) -> Any:
        return np.asarray(self.recorder.draw(law, _shape(size), *parameters)).astype(int)

    @_as_numpy_does
    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return self._into(out, size, dtype, continuous.UNIFORM, 0.0, 1.0)

    @_as_numpy_does
    def standard_normal(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return self._into(out, size, dtype, continuous.NORMAL, 0.0, 1.0)

    @_as_numpy_does
    def standard_exponential(self, size: Any = None, dtype: Any = None, method: str = "zig", out: Any = None) -> Any:
        return self._into(out, size, dtype, continuous.EXPONENTIAL, 1.0)

    @_as_numpy_does
    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return self._into(out, size, dtype, continuous.GAMMA, shape, 1.0)

    def _into(self, out: Any, size: Any, dtype: Any, law: Law, *parameters: Any) -> Any:
        values = self._draw(law, size if out is None else out.shape, *parameters)
        if out is None:
            return values if dtype is None else np.asarray(values, dtype)
        out[...] = values
        return out

    @_as_numpy_does
    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._draw(continuous.GAMMA, size, np.divide(df, 2), 2.0)

    @_as_numpy_does
    def standard_cauchy(self, size: Any = None) -> Any:
        return self._draw(continuous.STUDENT, size, 1.0)

    @_as_numpy_does
    def geometric(self, p: Any, size: Any = None) -> Any:
        return 1 + self._draw(discrete.NEGATIVE_BINOMIAL, size, 1.0, p)

    @_as_numpy_does
    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._draw(discrete.BINOMIAL, size, np.asarray(n).astype(int), p)

    @_as_numpy_does
    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        return self.recorder.draw(continuous.DIRICHLET, (*_shape(size), len(alpha) - 1), alpha)

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None, *args: Any, **kwargs: Any) -> Any:
        delegate(self._plain.multivariate_normal, mean, cov, size, *args, **kwargs)
        if not is_covariance(cov):  # numpy makes something of it, from our standard normal draws
            return super().multivariate_normal(mean, cov, size, *args, **kwargs)
        return self.recorder.draw(continuous.MULTIVARIATE_NORMAL, (*_shape(size), len(mean)), mean, cov)

    @_as_numpy_does
    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        # The last category gets whatever is left, and its own entry is not read.
        odds, trials = np.array(pvals, dtype=float), np.asarray(n).astype(int)
        odds[..., -1] = np.maximum(1 - odds[..., :-1].sum(axis=-1), 0)
        scores = 1 if np.all(trials == 1) else odds.shape[-1] - 1
        return self.recorder.draw(discrete.MULTINOMIAL, (*_shape(size, trials, odds[..., 0]), scores), trials, odds)

    @_as_numpy_does
    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        if size is None and not np.ndim(low) and not np.ndim(high):
            return integer(self.recorder, int(low), int(high) + endpoint)
        bounds = np.trunc(np.asarray(low, dtype=float)), np.trunc(np.asarray(high, dtype=float)) + endpoint
        if max(np.abs(bound).max() for bound in bounds) > EXACT:
            raise Untaped("it draws an array of integers that are too large to steer")
        return self._draw(discrete.INTEGER, size, *bounds)

    @_as_numpy_does
    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        count = int(a) if np.ndim(a) == 0 else np.shape(a)[axis]
        if not replace and size is not None:
            if p is None and not shuffle and math.prod(_shape(size)) > 1:  # their order is then that of the algorithm
                raise Untaped("it calls `choice` with shuffle=False, which cannot be steered")
            if count > discrete.MOST_OPTIONS:
                raise Untaped(f"it draws without replacement from over {discrete.MOST_OPTIONS:,} options")
            index = self._without_replacement(np.ones(count) if p is None else np.array(p, dtype=float), _shape(size))
        elif p is None:
            index = self.integers(count, size=size)
        else:
            index = self._index(discrete.CATEGORY, size, p)
        if np.ndim(a):
            return np.take(np.asarray(a), index, axis=axis)
        return int(index) if size is None else index

    def _without_replacement(self, odds: Any, shape: tuple[int, ...]) -> Any:
        picks = []
        for _ in range(math.prod(shape)):
            picks.append(self._index(discrete.CATEGORY, None, odds))
            odds[picks[-1]] = 0
        return np.reshape(picks, shape)

    @_as_numpy_does
    def permutation(self, x: Any, axis: int = 0) -> Any:
        count = int(x) if np.ndim(x) == 0 else np.shape(x)[axis]
        return self.choice(x, count, replace=False, axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        delegate(self._plain.shuffle, copy.copy(x), axis)
        if isinstance(x, np.ndarray):
            x[...] = self.permutation(x, axis)
            return
        for place, item in enumerate([x[index] for index in self.permutation(len(x))]):
            if item is not x[place]:
                x[place] = item

    def spawn(self, n_children: int) -> Any:
        return [self] * n_children


def is_covariance(matrix: Any) -> bool:
    """Tell whether a matrix is symmetric and safely positive definite."""
    matrix = np.asarray(matrix, dtype=float)
    scale = np.sqrt(np.abs(np.diag(matrix)))
    correlations = matrix / np.outer(scale, scale)
    symmetric = np.allclose(correlations, correlations.T, rtol=0, atol=1e-9)
    return bool(symmetric and len(matrix) and np.linalg.eigvalsh(correlations)[0] > 1e-12)


def unsteerable(name: str) -> Callable[..., Any]:
    """Make the stand-in for a method that no law of ours describes."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise Untaped(f"it calls `{name}`, which cannot be steered")

    return refuse


def _plain_method(name: str, law: Law, defaults: dict[str, Any]) -> Callable[..., Any]:
    names = (*defaults, "size")

    def method(self: TapeGenerator, /, *args: Any, **kwargs: Any) -> Any:
        given = defaults | dict(zip(names, args, strict=False)) | kwargs
        return self._draw(law, given.get("size"), *(given[parameter] for parameter in defaults))

    method.__name__ = name
    return _as_numpy_does(method)


def _shape(size: Any, *parameters: Any) -> tuple[int, ...]:
    if size is not None:
        return tuple(map(int, np.atleast_1d(size)))
    if all(isinstance(parameter, float | int) for parameter in parameters):
        return ()
    return np.broadcast_shapes(*map(np.shape, parameters))


for _name, _ in inspect.getmembers(np.random.Generator, callable):
    if _name in PLAIN:
        setattr(TapeGenerator, _name, _plain_method(_name, *PLAIN[_name]))
    elif not _name.startswith("_") and _name not in vars(TapeGenerator):
        setattr(TapeGenerator, _name, unsteerable(_name))
