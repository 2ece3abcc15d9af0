"""The `random.Random` that draws from a recorder. Methods not written here are built on these, by Python itself."""

import random
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.tape import continuous, discrete
from mcmcdebug.tape.draw import Law
from mcmcdebug.tape.frontends.generator import unsteerable
from mcmcdebug.tape.noted import Noted
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.seeding import integer, require_fresh


class TapeRandom(random.Random):
    """An ordinary generator takes each call first, to refuse what Python would refuse."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._plain = recorder, random.Random(0)

    def _number(self, law: Law, *parameters: float) -> float:
        value = self._recorder.draw(law, (), *parameters)
        return value if isinstance(value, Noted) else float(value)

    def seed(self, a: Any = None, version: int = 2) -> None:
        require_fresh(self._recorder, a)

    def random(self) -> float:
        return self._number(continuous.UNIFORM, 0.0, 1.0)

    def uniform(self, a: float, b: float) -> float:
        delegate(self._plain.uniform, a, b)
        if np.ndim(a) or np.ndim(b):  # one draw serves the whole array
            return a + (b - a) * self.random()
        return self._number(continuous.UNIFORM, a, b)

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        delegate(self._plain.gauss, mu, sigma)
        if np.ndim(mu) or np.ndim(sigma):
            return mu + sigma * self._number(continuous.NORMAL, 0.0, 1.0)
        return self._number(continuous.NORMAL, mu, abs(sigma))

    normalvariate = gauss

    def expovariate(self, *args: Any, **kwargs: Any) -> float:
        delegate(self._plain.expovariate, *args, **kwargs)
        lambd: float = next(iter([*args, *kwargs.values()]), 1.0)  # the default came in Python 3.12
        if np.ndim(lambd) or lambd < 0:
            return self._number(continuous.EXPONENTIAL, 1.0) / lambd
        return self._number(continuous.EXPONENTIAL, 1 / lambd)

    def gammavariate(self, alpha: float, beta: float) -> float:
        delegate(self._plain.gammavariate, alpha, beta)
        return self._number(continuous.GAMMA, alpha, beta)

    def betavariate(self, alpha: float, beta: float) -> float:
        delegate(self._plain.betavariate, alpha, beta)
        return self._number(continuous.BETA, alpha, beta)

    def _randbelow(self, n: int) -> int:
        return integer(self._recorder, 0, n)

    def getrandbits(self, k: int, /) -> int:
        delegate(self._plain.getrandbits, k)
        return self._randbelow(2**k)

    def choices(self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1) -> list[Any]:
        ends = cum_weights if weights is None else np.cumsum(list(weights)).tolist()
        delegate(self._plain.choices, population, cum_weights=ends, k=k)
        odds = np.ones(len(population)) if ends is None else np.diff(ends, prepend=0)
        if np.any(odds < 0):  # Python bisects all the same
            return super().choices(population, cum_weights=ends, k=k)
        return [population[int(index)] for index in self._recorder.draw(discrete.CATEGORY, (k,), odds)]

    getstate = unsteerable("getstate")
    setstate = unsteerable("setstate")
