"""Give a fresh stream to code that seeds itself, in a constructor or at the top of a run.

That is ordinary, but every replicate would then have the same noise, and no test of ours would hold.
"""

import re
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.sampler import PROBE_DRAWS
from mcmcdebug.core.values import flatten, same
from mcmcdebug.execution.calls import Calls
from mcmcdebug.execution.reach import own_code

_NAMED_AS_A_SEED = re.compile("seed|key|rng|random", re.IGNORECASE)
_SEEDERS = {
    "numpy.random": ("seed", "default_rng", "RandomState"),
    "random": ("seed", "Random"),
    "jax.random": ("key", "PRNGKey"),
    "torch": ("manual_seed",),
}


@dataclass
class SelfSeeding:
    """What is known of the sampler's own seeding. Each fact is None until the first call has shown it.

    Attributes
    ----------
    by_load, by_fit
        Whether that function seeds a generator, or gives the same draws whatever we pass to it.
    kept
        The seeds that ``simulate`` uses too. They make fixed data, such as a design matrix, and are left as they are.
    holds_streams
        Whether the loaded object holds generators.
    keys
        Its attributes that are seeds, where it draws from nothing else that we can reach.
    """

    by_load: bool | None = None
    by_fit: bool | None = None
    kept: frozenset[int] = frozenset()
    holds_streams: bool | None = None
    keys: tuple[str, ...] = ()

    def load(self, user: Calls, load: Callable[[], Any]) -> Any:
        """Return ``load()``, and then restart every generator that it has seeded."""
        if self.by_load is None:
            self.by_load = _seeds_a_shared_stream(user, load)
        entropy = seeds.fresh_words() if self.by_load else None
        state = load()
        if entropy is not None:
            user.seeded(np.random.SeedSequence(entropy))
        self.restart(state)
        return state

    def restart(self, state: Any) -> None:
        """Give each generator and each seed in a loaded object a fresh value."""
        streams = [] if self.holds_streams is False else seeds.nested(state)
        self.holds_streams = self.holds_streams or bool(streams)
        for stream in streams:
            seeds.restart(stream, seeds.fresh_words())
        for name in self.keys:
            namespace = state if isinstance(state, dict) else vars(state)
            namespace[name] = _another(namespace[name])

    def fresh_for_fit(self, user: Calls, data: Any) -> AbstractContextManager[None]:
        """Return a context in which the seeds of ``fit`` are mixed with one of ours.

        Equal seeds stay equal within the fit, so one that seeds inside its loop is as wrong as it was. With no
        ``simulate`` they are left alone: there is one data set, and no way to tell which seed fixes a design.
        """
        if self.by_fit is None:
            self.by_fit = user.model.lacks != "simulate" and _repeats_its_noise(user, data)
            self.kept = _seeds_of_simulate(user) if self.by_fit else frozenset()
            if self.by_fit and _uses_jax(user):
                self._require_fresh_keys(user, data)
        return self._mixing(user) if self.by_fit else nullcontext()

    def _require_fresh_keys(self, user: Calls, data: Any) -> None:
        """A key that was made on import, or compiled in, is out of our reach."""
        fits = []
        with seeds.preserved(user.private_streams):
            for attempt in range(2):
                rng = user.seeded(seeds.derive(0, "keys", attempt))
                with self._mixing(user):
                    fit = user.raw_fit(data, PROBE_DRAWS, rng)
                fits.append(fit.values if isinstance(fit, Draws) else fit)
        # One that never moves repeats itself too, and that is a fault.
        arrays = [np.asarray(array) for array in fits[0].values()] if isinstance(fits[0], Mapping) else []
        if same(*fits) and any(len(np.unique(array)) > array.size / PROBE_DRAWS for array in arrays):
            raise UsageError(
                "`fit` draws the same noise on every call, so it cannot be calibrated. Make its key from the `rng` "
                "that is passed in: jax.random.key(rng.integers(2**31))"
            )

    def _mixing(self, user: Calls) -> AbstractContextManager[None]:
        salt = seeds.fresh_words().tobytes()
        return _changing_seeds(user, lambda seed: seed if seed in self.kept else zlib.crc32(b"%d" % seed + salt))


def seed_attributes(namespace: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the attributes that are named as seeds are, and are whole numbers or keys of JAX."""
    named = (name for name in namespace if _NAMED_AS_A_SEED.search(str(name)))
    return tuple(name for name in named if type(namespace[name]) is int or _is_jax_key(namespace[name]))


def _uses_jax(user: Calls) -> bool:
    values = (value for namespace in own_code(user.functions.values()).namespaces for value in namespace.values())
    names = (value.__name__ if isinstance(value, ModuleType) else str(type(value).__module__) for value in values)
    return any(name.startswith(("jax", "numpyro", "blackjax")) for name in names)


def _is_jax_key(value: Any) -> bool:
    kind = str(getattr(value, "dtype", ""))
    return "jax" in sys.modules and (kind.startswith("key<") or (kind == "uint32" and value.shape == (2,)))


def _another(seed: Any) -> Any:
    # A count is often added to a seed, and the sum must fit in 32 bits.
    fresh = int(seeds.fresh_words()[0]) // 4
    return fresh if type(seed) is int else sys.modules["jax"].random.fold_in(seed, fresh)


def _seeds_a_shared_stream(user: Calls, load: Callable[[], Any]) -> bool:
    """A stream that was drawn from is in a new state after each load. One that was seeded is in the same."""
    with seeds.preserved(user.private_streams):
        states = [seeds.fingerprint(user.private_streams)]
        for _ in range(2):
            load()
            states.append(seeds.fingerprint(user.private_streams))
    return any(before != once == twice for before, once, twice in zip(*states, strict=True))


def _repeats_its_noise(user: Calls, data: Any) -> bool:
    """Fit twice with different seeds. Nothing is replaced meanwhile, so a compiler sees numpy's own functions."""
    results, states = [], []
    with seeds.preserved(user.private_streams):
        for attempt in range(2):
            results.append(user.raw_fit(data, PROBE_DRAWS, user.seeded(seeds.derive(0, "seeding", attempt))))
            states.append(seeds.fingerprint(user.private_streams))
    return (same(*results) and flatten(results[0]).size > 0) or any(a == b for a, b in zip(*states, strict=True))


def _seeds_of_simulate(user: Calls) -> frozenset[int]:
    used: set[int] = set()

    def note(seed: int) -> int:
        used.add(seed)
        return seed

    with seeds.preserved(user.private_streams), suppress(UserCodeError):
        rng = user.seeded(seeds.derive(0, "seeding"))
        with _changing_seeds(user, note):
            user.raw_simulation(rng)
    return frozenset(used)


@contextmanager
def _changing_seeds(user: Calls, change: Callable[[int], int]) -> Iterator[None]:
    """Pass each whole number that this thread gives as a seed through `change`."""
    with ExitStack() as stack:
        namespaces = own_code(user.functions.values()).namespaces
        loaded = ((sys.modules[module], names) for module, names in _SEEDERS.items() if module in sys.modules)
        for module, name in [(module, name) for module, names in loaded for name in names]:
            original = getattr(module, name)
            stand_in = _stand_in(original, change)
            for namespace in (vars(module), *namespaces):
                if namespace.get(name) is original:
                    stack.callback(namespace.__setitem__, name, original)
                    namespace[name] = stand_in
        yield


def _stand_in(original: Any, change: Callable[[int], int]) -> Any:
    thread = threading.get_ident()

    def changed(value: Any) -> Any:
        return change(int(value)) if isinstance(value, int | np.integer) and threading.get_ident() == thread else value

    def function(*args: Any, **kwargs: Any) -> Any:
        return delegate(original, *map(changed, args), **{name: changed(value) for name, value in kwargs.items()})

    if not isinstance(original, type):
        return function

    class Factory(type):
        """Libraries ask whether a generator is a `RandomState`, so the stand-in for a class must answer as it does."""

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) if cls is stand_in else super().__instancecheck__(instance)

    stand_in = Factory(original.__name__, (original,), {})
    return stand_in
