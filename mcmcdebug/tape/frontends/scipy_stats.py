"""Make the distributions of `scipy.stats` draw from a recorder."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from mcmcdebug.tape import continuous
from mcmcdebug.tape.draw import Law
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.swaps import Change

# What scipy passes to its private method for a Wishart draw. If a release differs, that method is left as it is.
_MATRIX_ARGUMENTS = ["self", "n", "shape", "dim", "df", "C", "random_state"]


def changes(legacy: Any) -> Iterator[Change]:
    """Every distribution, frozen or not, reads its generator from one attribute. A property outranks it."""
    if (stats := sys.modules.get("scipy.stats")) is None:
        return

    def keep(owner: Any, value: Any) -> None:
        if value is not legacy:  # which scipy puts back after a call with a generator of its own
            vars(owner)["_random_state"] = value

    shadow = property(lambda _: legacy, keep)
    for family in (stats.norm, stats.multivariate_normal):
        yield type(family).__mro__[-2], "_random_state", shadow


def whole_laws(recorder: Recorder, ours: Sequence[Any]) -> Iterator[Change]:
    """Give a law of its own to each Wishart draw, and to each that scipy makes by inverting a distribution function.

    A draw from a generator that is none of `ours` is left to scipy.
    """
    if (stats := sys.modules.get("scipy.stats")) is None:
        return
    by_inversion = stats.rv_continuous.__mro__[1]._rvs

    def number(family: Any, *shapes: Any, size: Any = None, random_state: Any = None) -> Any:
        name = family.name
        if random_state not in ours or type(getattr(stats, name, None)) is not type(family):
            return by_inversion(family, *shapes, size=size, random_state=random_state)
        return np.asarray(recorder.draw(_law(name), tuple(map(int, size)), *shapes))

    def matrices(law: Law, original: Callable[..., Any]) -> Callable[..., Any]:
        def draw(family: Any, count: int, shape: Any, size: int, df: float, root: Any, random_state: Any) -> Any:
            if family._get_random_state(random_state) not in ours:
                return original(family, count, shape, size, df, root, random_state)
            return recorder.draw(law, (*map(int, shape), size * (size + 1) // 2), df, root @ root.T)

        return draw

    yield stats.rv_continuous, "_rvs", number
    for family, law in ((stats.wishart, continuous.WISHART), (stats.invwishart, continuous.INVERSE_WISHART)):
        method = getattr(type(family), "_rvs", None)
        if method and list(inspect.signature(method).parameters) == _MATRIX_ARGUMENTS:
            yield type(family), "_rvs", matrices(law, method)


@cache
def _law(name: str) -> Law:
    return continuous.from_scipy(name, (), name)
