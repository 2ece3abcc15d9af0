"""The samplers of ``jax.random``, for keys of our own. As in JAX, a draw is a function of its key."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from mcmcdebug.core.boundary import delegate, running_lines
from mcmcdebug.core.marks import Line
from mcmcdebug.core.signatures import accepts
from mcmcdebug.tape import continuous, discrete
from mcmcdebug.tape.draw import Draw, Law
from mcmcdebug.tape.frontends.generator import TapeGenerator, is_covariance
from mcmcdebug.tape.tape import Untaped

Shape = tuple[int, ...] | None

# Laws that JAX draws by inverting the CDF at the key's uniforms, with their standard parameters. Two such draws from
# one key rise and fall together, element by element.
INVERTED: dict[str, tuple[Law, tuple[float, ...]]] = {
    "normal": (continuous.NORMAL, (0.0, 1.0)),
    "exponential": (continuous.EXPONENTIAL, (1.0,)),
    "gumbel": (continuous.GUMBEL, (0.0, 1.0)),
    "logistic": (continuous.LOGISTIC, (0.0, 1.0)),
    "cauchy": (continuous.STUDENT, (1.0,)),
}


@dataclass(frozen=True)
class TapeKey:
    """A key, known by the seed and the splits that led to it."""

    path: tuple[Any, ...]

    def includes(self, other: "TapeKey") -> bool:
        """Tell whether `other` is this key, or was split from it."""
        return other.path[: len(self.path)] == self.path


@dataclass(frozen=True)
class _Use:
    """The first draw from a key. `inverted` says whether a later one can be worked out from it."""

    draw: Draw
    inverted: bool


class KeyedDraws:
    """The draws of one call.

    Parameters
    ----------
    counts
        Whether JAX makes the n-th part of a key, and its n-th draw, from the key and n alone, as it does by default.

    Attributes
    ----------
    reused
        The user's lines that drew from a key twice.
    """

    def __init__(self, generator: TapeGenerator, *, counts: bool) -> None:
        self._generator, self._recorder, self._counts = generator, generator.recorder, counts
        self._uses: dict[TapeKey, _Use] = {}
        self.reused: list[Line] = []

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Do what the function of ``jax.random`` with this name does."""
        method = partial(self._standard, name) if name in INVERTED else getattr(self, f"_draw_{name}", None)
        method = self._split if name == "split" else method
        declined = Untaped(f"it calls `jax.random.{name}` in a way that cannot be steered")
        if method is None or not accepts(method, *args, **kwargs):
            raise declined
        try:
            value = method(*args, **kwargs)
        except (TypeError, ValueError):  # JAX takes more than numpy does, and gives NaN where numpy would refuse
            raise declined from None
        return value if name == "split" else sys.modules["jax.numpy"].asarray(value)

    def _split(self, key: TapeKey, num: int = 2) -> tuple[TapeKey, ...]:
        parts = delegate(range, num)
        return tuple(TapeKey((*key.path, index if self._counts else (index, len(parts)))) for index in parts)

    def _inverted(self, key: TapeKey, shape: Any, law: Law, *parameters: Any) -> Any:
        """Draw by inversion. A key that has been used so before gives the same uniforms again."""
        shape = _shape(shape, *parameters)
        self._require_apart(key, inverted=True)
        if key not in self._uses:
            value = self._recorder.draw(law, shape, *parameters)
            self._uses[key] = _Use(self._recorder.draws[-1], inverted=True)
            return np.asarray(value)
        first, size = self._reuse(key).draw, int(np.prod(shape))
        repeats = size == first.size or (size < first.size and self._counts)
        if not (repeats and first.law.score):
            raise Untaped("it uses one key for two draws")
        scores = np.ravel(first.law.score(np.asarray(first.value), *first.arguments))[:size]
        return law.quantile(scores.reshape(shape), *parameters)

    def _once(self, key: TapeKey, draw: Callable[..., Any], *arguments: Any) -> Any:
        """Draw in any other way. How two such draws from one key are related depends on JAX's algorithms."""
        self._require_apart(key, inverted=False)
        value = draw(*arguments)
        if self._recorder.draws:
            self._uses[key] = _Use(self._recorder.draws[-1], inverted=False)
        return value

    def _require_apart(self, key: TapeKey, *, inverted: bool) -> None:
        """A draw that is not by inversion may split its key, as `t` and `beta` do, and so uses up its parts too."""
        for other, use in self._uses.items():
            if (not use.inverted and other.includes(key)) or (not inverted and key.includes(other)):
                self._reuse(other)
                raise Untaped("it uses one key for two draws")

    def _reuse(self, key: TapeKey) -> _Use:
        """Note the line of this draw, and then that of the key's first."""
        use = self._uses[key]
        self.reused += [*running_lines()[:1], *(Line(call.file, call.line) for call in use.draw.place[:1])]
        return use

    def _standard(self, name: str, key: TapeKey, shape: Shape = (), dtype: Any = None) -> Any:
        law, parameters = INVERTED[name]
        return self._inverted(key, shape, law, *parameters)

    def _draw_uniform(
        self, key: TapeKey, shape: Shape = (), dtype: Any = None, minval: Any = 0, maxval: Any = 1
    ) -> Any:
        low = _floats(minval)
        return self._inverted(key, shape, continuous.UNIFORM, low, np.maximum(low, _floats(maxval)))

    def _draw_bernoulli(self, key: TapeKey, p: Any = 0.5, shape: Shape = None) -> Any:
        return self._draw_uniform(key, _shape(shape, p)) < _floats(p)

    def _draw_truncated_normal(
        self, key: TapeKey, lower: Any, upper: Any, shape: Shape = None, dtype: Any = None
    ) -> Any:
        bounds = special.ndtr(_floats(lower)), special.ndtr(_floats(upper))
        if np.any(bounds[0] >= bounds[1]):
            raise ValueError("nothing lies between the bounds")
        return special.ndtri(self._inverted(key, shape, continuous.UNIFORM, *bounds))

    def _draw_multivariate_normal(
        self, key: TapeKey, mean: Any, cov: Any, shape: Shape = None, dtype: Any = None
    ) -> Any:
        if not is_covariance(_floats(cov)):
            raise ValueError("it has no Cholesky factor")
        return self._once(key, self._generator.multivariate_normal, _floats(mean), _floats(cov), shape)

    def _draw_gamma(self, key: TapeKey, a: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.standard_gamma, _floats(a), shape)

    def _draw_chisquare(self, key: TapeKey, df: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.chisquare, _floats(df), shape)

    def _draw_beta(self, key: TapeKey, a: Any, b: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.beta, _floats(a), _floats(b), shape)

    def _draw_t(self, key: TapeKey, df: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.standard_t, _floats(df), shape)

    def _draw_laplace(self, key: TapeKey, shape: Shape = (), dtype: Any = None) -> Any:
        return self._once(key, self._generator.laplace, 0.0, 1.0, shape)

    def _draw_dirichlet(self, key: TapeKey, alpha: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.dirichlet, _floats(alpha), shape)

    def _draw_poisson(self, key: TapeKey, lam: Any, shape: Shape = None, dtype: Any = None) -> Any:
        return self._once(key, self._generator.poisson, _floats(lam), shape)

    def _draw_randint(self, key: TapeKey, shape: Shape, minval: Any, maxval: Any, dtype: Any = None) -> Any:
        return self._once(
            key, self._generator.integers, delegate(np.asarray, minval), delegate(np.asarray, maxval), shape
        )

    def _draw_categorical(self, key: TapeKey, logits: Any, axis: int = -1, shape: Shape = None) -> Any:
        odds = special.softmax(delegate(np.moveaxis, _floats(logits), axis, -1), axis=-1)
        return np.asarray(
            self._once(key, self._recorder.draw, discrete.CATEGORY, _shape(shape, odds[..., 0]), odds), int
        )

    def _draw_choice(self, key: TapeKey, a: Any, shape: Shape = (), replace: bool = True, p: Any = None) -> Any:
        odds = None if p is None else _floats(p) / _floats(p).sum()
        return self._once(key, self._generator.choice, delegate(np.asarray, a), shape or None, replace, odds)

    def _draw_permutation(self, key: TapeKey, x: Any) -> Any:
        return self._once(key, self._generator.permutation, delegate(np.asarray, x) if np.ndim(x) else int(x))


def _floats(value: Any) -> Any:
    return delegate(np.asarray, value, dtype=float)


def _shape(shape: Any, *parameters: Any) -> tuple[int, ...]:
    given = () if shape is None else tuple(np.atleast_1d(shape).astype(int).tolist())
    return delegate(np.broadcast_shapes, given, *map(np.shape, parameters))
