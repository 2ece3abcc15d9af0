"""Point every generator that the user's code can reach at one recorder, for the length of a call."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import is_library, is_our_module, users_modules
from mcmcdebug.core.signatures import is_numba
from mcmcdebug.tape import swaps
from mcmcdebug.tape.frontends import scipy_stats
from mcmcdebug.tape.frontends.generator import TapeGenerator
from mcmcdebug.tape.frontends.jax import TapeJax
from mcmcdebug.tape.frontends.legacy import TapeRandomState
from mcmcdebug.tape.frontends.stdlib import TapeRandom
from mcmcdebug.tape.frontends.torch import TapeTorch
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.seeding import is_fresh
from mcmcdebug.tape.swaps import Change, Swap
from mcmcdebug.tape.tape import Untaped

# A call that JAX runs eagerly takes at least as long as this many draws.
EAGER_CALL = 100

_DEFAULT_RNG, _SEED = np.random.default_rng, np.random.seed
# For each redirect that is active, the swaps that undo it.
_UNDOING: list[list[Swap]] = []
_PAUSES: list[list[Swap]] = []


class Redirect:
    """The front ends of one recorder, and where they go.

    Parameters
    ----------
    functions
        The user's. Their modules, closures, defaults and objects are searched for generators, for functions imported
        by name from one, and for numba functions. So are the user's other modules.
    bypass
        Whether to allow draws from ``rng.bit_generator``, as libraries in C make them. The recorder does not see those.
    whole_laws
        Whether a draw from `scipy.stats` is recorded under its own law, and not as the draws that scipy makes it from.

    Attributes
    ----------
    generator
        To be passed as ``rng``.
    compiled
        Whether a numba function was found, whose Python is run in its place.
    """

    def __init__(self, functions: Iterable[Any] = (), *, bypass: bool = False, whole_laws: bool = False) -> None:
        self.recorder, self._bypass = Recorder(), bypass
        self.generator = TapeGenerator(self.recorder)
        self._fronts: dict[type, Any] = {
            np.random.Generator: self.generator,
            np.random.RandomState: TapeRandomState(self.generator),
            random.Random: TapeRandom(self.recorder),
        }
        self.jax, self._torch = TapeJax(self.generator), TapeTorch(self.generator)
        self.compiled = False
        holders = [vars(np.random), vars(random), *self.jax.namespaces, *map(vars, users_modules())]
        changes = [change for holder in holders for change in self._changes_in(holder)]
        changes += [change for function in functions for change in self._changes_around(function)]
        changes += scipy_stats.changes(self._fronts[np.random.RandomState])
        changes += scipy_stats.whole_laws(self.recorder, list(self._fronts.values())) if whole_laws else ()
        changes += [(vars(np.random), name, self.stand_in(np.random.random)) for name in ("ranf", "sample")]
        self._swaps = swaps.gathered(changes)

    @property
    def work(self) -> int:
        """What all the runs so far have cost, in draws."""
        return self.recorder.total + EAGER_CALL * self.jax.eager_calls

    @contextmanager
    def active(self, *objects: Any) -> Iterator[None]:
        """Make the changes, in the attributes of `objects` too, and then undo them."""
        own = swaps.gathered(change for holder in objects for change in self._changes_in(holder, depth=1))
        _UNDOING.append(swaps.undoing(self._swaps + own))
        bits = self.generator.bit_generator.state
        try:
            swaps.make(self._swaps + own)
            with self.jax.active(), self._torch.active():
                yield
            if self.generator.bit_generator.state != bits and not self._bypass:
                raise Untaped("it draws from `rng.bit_generator`, as libraries in C do, which cannot be steered")
        finally:
            swaps.make(_UNDOING.pop())

    def stand_in(self, value: Any) -> Any:
        """Return what takes the place of a value, which for most is the value itself."""
        kind = type(value)
        if kind in self._fronts:
            return self._fronts[kind]
        if value is _DEFAULT_RNG:
            return self._default_rng
        if is_numba(value):
            self.compiled = True
            return value.py_func
        if kind.__name__ in ("method", "builtin_function_or_method") and type(value.__self__) in self._fronts:
            return getattr(self._fronts[type(value.__self__)], value.__name__)
        if value is _SEED:
            return self._fronts[np.random.RandomState].seed
        return self.jax.stand_in(value)

    def _default_rng(self, seed: Any = None) -> np.random.Generator:
        return self.generator if is_fresh(self.recorder, seed) else _DEFAULT_RNG(seed)

    def _changes_in(self, holder: Any, depth: int = 0) -> Iterator[Change]:
        names = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        for name, value in list(names.items()):
            if (other := self.stand_in(value)) is not value:
                yield (holder if isinstance(holder, type) else names), name, other
            elif depth and _is_users_object(value):
                yield from self._changes_in(value, depth - 1)

    def _changes_around(self, function: Any) -> Iterator[Change]:
        for inner in ("func", "py_func", "__wrapped__"):
            if hasattr(function, inner):
                yield from self._changes_around(getattr(function, inner))
        for namespace in getattr(function, "namespaces", list)():  # a step of a program that is no module
            yield from self._changes_in(namespace, depth=1)
        if isinstance(function, partial):
            yield from self._changes_in(function.keywords)
        yield from self._changes_in(getattr(function, "__self__", function), depth=1)
        yield from self._changes_in(getattr(function, "__globals__", {}), depth=1)
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # a name that is not bound yet
                if (other := self.stand_in(cell.cell_contents)) is not cell.cell_contents:
                    yield cell, "cell_contents", other
        if isinstance(function, FunctionType) and function.__defaults__:
            yield function, "__defaults__", tuple(map(self.stand_in, function.__defaults__))


@contextmanager
def paused() -> Iterator[None]:
    """Let the generators draw as usual for a while, as for set-up that is no part of the step that is running."""
    usual = _UNDOING[-1] if _UNDOING else []
    redoing = swaps.undoing(usual)
    try:
        _PAUSES.append(usual)
        swaps.make(usual)
        yield
    finally:
        swaps.make(redoing)
        _PAUSES.pop()


def is_paused() -> bool:
    """Tell whether this is inside `paused`."""
    return bool(_PAUSES)


def undo_all() -> None:
    """Put back what a call that was given up, and will never return, has left changed."""
    while _UNDOING:
        swaps.make(_UNDOING.pop())


def _is_users_object(value: Any) -> bool:
    """Tell whether a value is a class of the user's, or an instance of one."""
    name = str((value if isinstance(value, type) else type(value)).__module__)
    if name == "builtins" or is_our_module(name):
        return False
    return not is_library(str(getattr(sys.modules.get(name), "__file__", "")))
