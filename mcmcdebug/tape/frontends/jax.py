"""JAX, drawing from a recorder.

Once the user's code has drawn a seed, the rest of its call runs eagerly and in float64, and a key made from that seed
is a `TapeKey`. JAX itself refuses those, so no draw can bypass the tape unnoticed. Any other key is left to JAX.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import thread_time
from types import ModuleType
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.marks import Line
from mcmcdebug.tape.frontends.generator import TapeGenerator
from mcmcdebug.tape.frontends.jax_draws import KeyedDraws, TapeKey
from mcmcdebug.tape.seeding import is_seed, require_fresh
from mcmcdebug.tape.tape import Untaped

# Run eagerly, a Metropolis step takes milliseconds, but HMC takes a thousand times as long as when compiled and is
# better left to sampling. Each call is allowed this many seconds, and there are some more for JAX's first compilations.
SECONDS_EACH, SECONDS_AT_FIRST = 0.1, 3.0


class TapeJax:
    """The stand-ins for ``jax.random`` and for compiled functions. There are none unless JAX has been imported.

    Attributes
    ----------
    namespaces
        The modules of libraries that may hold something to replace.
    eager_calls
        How many calls have been run eagerly.
    """

    def __init__(self, generator: TapeGenerator) -> None:
        self._jax: Any = sys.modules.get("jax")
        self._generator, self._recorder = generator, generator.recorder
        self._eager, self._seeds = False, set[int]()
        self._draws = KeyedDraws(generator, counts=True)
        self._stand_ins = dict(self._random_functions()) if self._jax else {}
        self._compiled = type(self._jax.jit(abs)) if self._jax else None
        self._seconds_left = SECONDS_AT_FIRST
        self.namespaces = [vars(self._jax.random), *_importers()] if self._jax else []
        self.eager_calls = 0

    @property
    def reused(self) -> list[Line]:
        """The user's lines that drew from a key twice in the last call."""
        return self._draws.reused

    def stand_in(self, value: Any) -> Any:
        """Return what takes the place of a value, which for most is the value itself."""
        if id(value) in self._stand_ins:
            return self._stand_ins[id(value)]
        return self._on_arrays(value) if type(value) is self._compiled else value

    @contextmanager
    def active(self) -> Iterator[None]:
        """Watch one call for a seed. Code that draws none stays compiled."""
        if self._jax is None:
            yield
            return
        config = self._jax.config
        counts = config.jax_threefry_partitionable and config.jax_default_prng_impl == "threefry2x32"
        self._seeds, self._draws = set(), KeyedDraws(self._generator, counts=counts)
        with ExitStack() as stack:
            vars(self._recorder)["draw"] = partial(self._watched, self._recorder.draw, stack)
            stack.callback(vars(self._recorder).pop, "draw", None)
            yield

    def _watched(self, draw: Callable[..., Any], stack: ExitStack, *arguments: Any) -> Any:
        value = draw(*arguments)
        if not self._eager and is_seed(self._recorder.draws[-1]):
            stack.enter_context(self._eagerly())
        return value

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        if self._seconds_left < 0:
            raise Untaped("JAX takes too long to run it without compiling")
        self._eager, began = True, thread_time()
        try:
            with self._jax.disable_jit(), self._jax.enable_x64(True):
                yield
        except UserCodeError as error:
            if TapeKey.__name__ in error.problem:
                raise Untaped("it handles its keys as arrays, as vmap and scan do, which cannot be steered") from None
            raise
        finally:
            self._eager = False
            if self._seeds:
                self.eager_calls += 1
                self._seconds_left += SECONDS_EACH - (thread_time() - began)

    def _on_arrays(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """``jit`` turns numbers into JAX's arrays, and its function may count on that when it is switched off too."""

        def converted(leaf: Any) -> Any:
            return delegate(self._jax.numpy.asarray, leaf) if isinstance(leaf, np.ndarray | float) else leaf

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._eager:
                args, kwargs = delegate(self._jax.tree.map, converted, (args, kwargs))
            return delegate(compiled, *args, **kwargs)

        return call

    def _random_functions(self) -> Iterator[tuple[int, Any]]:
        for name, real in vars(self._jax.random).items():
            if name in ("key", "PRNGKey"):
                yield id(real), partial(self._key, real)
            elif name == "fold_in":
                yield id(real), partial(self._fold_in, real)
            elif callable(real) and not isinstance(real, type) and not name.startswith("_"):
                yield id(real), partial(self._call, name, real)

    def _key(self, real: Callable[..., Any], seed: Any, **options: Any) -> Any:
        if not self._eager:
            return delegate(real, seed, **options)
        if np.ndim(seed) or delegate(int, seed) not in self._seeds:
            require_fresh(self._recorder, delegate(np.asarray, seed)[()])
            self._seeds.add(int(seed))
        return TapeKey((int(seed),))

    def _fold_in(self, real: Callable[..., Any], key: Any, data: Any) -> Any:
        if isinstance(key, TapeKey):
            return TapeKey((*key.path, delegate(int, data)))
        if not self._eager:
            return delegate(real, key, data)
        # A fixed key, with a drawn seed folded in, is as good as a key made from the seed.
        fixed = np.asarray(delegate(self._jax.random.key_data, key)).tobytes()
        return TapeKey((fixed, *self._key(real, data).path))

    def _call(self, name: str, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(args[0] if args else kwargs.get("key"), TapeKey):
            return self._draws.call(name, *args, **kwargs)
        return delegate(real, *args, **kwargs)


def _importers() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and name.partition(".")[0] != "jax" and {"jax", "jnp"} & vars(module).keys():
            yield vars(module)
