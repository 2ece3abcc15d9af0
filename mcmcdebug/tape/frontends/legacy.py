"""The `numpy.random.RandomState` that draws from a recorder. It also stands in for ``np.random.*``."""

# mypy: disable-error-code="override"

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState

from mcmcdebug.core.boundary import delegate
from mcmcdebug.tape.frontends.generator import TapeGenerator, is_covariance, unsteerable
from mcmcdebug.tape.seeding import require_fresh
from mcmcdebug.tape.tape import Untaped


class TapeRandomState(RandomState):
    """Where a method has the same meaning on a `Generator`, it is the generator's.

    The two differ in what they refuse. So an ordinary `RandomState` takes each call first, and a call that only the
    generator refuses is declined.
    """

    def __init__(self, generator: TapeGenerator) -> None:
        super().__init__(0)
        self._generator = generator
        self._plain = RandomState(0)

    def seed(self, seed: Any = None) -> None:
        require_fresh(self._generator.recorder, seed)

    def rand(self, *shape: int) -> Any:
        return self._generator.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self._generator.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self._generator.random(size)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        drawn = self._generator.integers(low, high, size, dtype)
        return int(drawn) if dtype is int and not isinstance(drawn, np.ndarray) else drawn

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        delegate(self._plain.uniform, low, high, size)
        return self._generator.uniform(np.minimum(low, high), np.maximum(low, high), size)

    def shuffle(self, x: Any) -> None:
        self._generator.shuffle(x)

    def multivariate_normal(self, mean: Any, cov: Any, *args: Any, **kwargs: Any) -> Any:
        if np.ndim(cov) == 2 and len(cov) == len(cov[0]) and is_covariance(cov):
            return self._generator.multivariate_normal(mean, cov, *args, **kwargs)
        return delegate(super().multivariate_normal, mean, cov, *args, **kwargs)


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: TapeRandomState, /, *args: Any, **kwargs: Any) -> Any:
        delegate(getattr(self._plain, name), *args, **kwargs)
        try:
            return getattr(self._generator, name)(*args, **kwargs)
        except (TypeError, ValueError):
            raise Untaped(f"it calls `{name}` in a way that cannot be steered") from None

    return method


for _name, _ in inspect.getmembers(RandomState, callable):
    if not _name.startswith("_") and _name not in vars(TapeRandomState):
        setattr(TapeRandomState, _name, _forwarded(_name) if hasattr(TapeGenerator, _name) else unsteerable(_name))
