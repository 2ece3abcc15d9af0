"""The generators that a program makes or seeds for itself.

A seed in the set-up is honoured there, since it may fix a design matrix. From the loop on, every generator draws from
the stream that the step is handed, so that no two replicates share their noise and the audit sees each draw.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.boundary import delegate, is_our_module
from mcmcdebug.loops.running.shared_streams import Copies, Task

_GLOBAL_SEEDERS = {np.random.seed: np.random, random.seed: random}
_GLOBAL: Any = np.random.mtrand._rand
_MAKERS = (np.random.default_rng, np.random.Generator, np.random.RandomState, random.Random)
# These are about the generator itself, and draw nothing.
_NOT_DRAWS = frozenset({"get_state", "set_state", "getstate", "setstate", "seed", "spawn"})


class Streams:
    """Where a program's draws come from.

    Attributes
    ----------
    rng
        What every generator of the program draws from, or None while the set-up's own seeds hold.
    seeds_in_loop
        The seeds that the loop has asked for, which were ignored: ``seed(i)`` is only a way to get fresh numbers.
    obey_loop
        Whether to obey them after all. One seed in every pass is a fault, which must not be hidden.
    relayed
        How many draws the program's own generators have been asked for.
    made
        How many generators it has made or seeded.
    knows_workers
        Whether it asks which process it is in. Seeds that look the same to us may then differ in real workers.
    """

    def __init__(self) -> None:
        self.rng: np.random.Generator | None = None
        self.seeds_in_loop: list[Hashable] = []
        self.obey_loop = False
        self.seeds_itself = False
        self.relayed = self.made = 0
        self.knows_workers = False
        self.copies = Copies()
        self._task: Task | None = None
        self._advances: Counter[_Relay] = Counter()
        self._saved: dict[Any, Any] = {}

    def begin(self) -> None:
        """Get ready for the set-up of a new run."""
        self.release()
        self.rng = None
        self.seeds_in_loop = []
        self._task = None
        self._advances.clear()
        self.copies.begin()

    def learn(self, *, repeats_a_seed: bool) -> bool:
        """Let the numbers repeat that a free run would have repeated. Tell whether that changes anything."""
        before = self.obey_loop, self.copies.repeat
        self.obey_loop |= repeats_a_seed
        self.copies.repeat = self.copies.shared_at is not None
        return before != (self.obey_loop, self.copies.repeat)

    def in_worker(self, call: Callable[[], Any], fork: Hashable | None, *, pickled: bool) -> Any:
        """Make a call as a worker would. A task of the set-up is a whole chain, and chains may share their numbers."""
        sent: dict[Any, Any] = {_Relay: []}
        call = delegate(deepcopy, call, sent) if pickled else call
        if self.rng is None or self._task is not None:
            return delegate(call)
        task = self._task = self.copies.task(sent[_Relay], fork, self.rng)
        before = _GLOBAL.get_state()
        if task.noise:
            _GLOBAL.seed(self.copies.seed(fork, task))
        try:
            result = delegate(call)
        finally:
            self._task, after = None, _GLOBAL.get_state()
            if task.noise:
                _GLOBAL.set_state(before)
        if fork and not task.is_reseeded and (before[2:] != after[2:] or before[1][0] != after[1][0]):
            self.copies.is_first(fork, task)
        if task.pickled:  # one that is sent back takes the place of the original
            returned: dict[Any, Any] = {_Relay: []}
            delegate(deepcopy, result, returned)
            self._advances.update(returned[_Relay])
        return result

    def source(self, relay: "_Relay") -> Any:
        """Return the generator that makes a relay's next draw."""
        self.relayed += 1
        if self.rng is None:
            return relay.own
        if (task := self._task) is None:
            self._advances[relay] += 1
            return relay.module or self.rng
        if relay not in task.generators:
            task.generators[relay] = self._copy(relay, task)
        task.is_reseeded |= isinstance(relay, np.random.RandomState)  # it draws from `np.random` in our runs
        return task.generators[relay] or relay.module or self.rng

    def reseeded(self, relay: "_Relay", seed: Any) -> None:
        """Note that a generator is no longer a copy of what it was."""
        self.made += 1
        if self._task:
            self._task.generators[relay] = self.copies.generator(relay, self._name(seed), self._task)
        elif self.rng is not None:
            self._advances[relay] += 1

    def _copy(self, relay: "_Relay", task: Task) -> Any:
        name = (relay, task.fork) if task.fork else None
        if relay in task.pickled:
            name = relay, self._advances[relay]
            if self.copies.is_first(name, task):
                self.seeds_in_loop.append(name)
            if self.obey_loop and not self._advances[relay]:
                return self.copies.never_advanced(relay, task)
        elif name:
            self.copies.is_first(name, task)
        return self.copies.generator(relay, name, task)

    def release(self) -> None:
        """End the part of the run in which the program's seeds hold."""
        while self._saved:
            seeds.restore(*self._saved.popitem())
        self.rng = self.rng or ambient()

    def position(self) -> tuple[Any, ...]:
        """Return something that changes whenever the program makes a draw."""
        _, key, *rest = np.random.get_state()
        _, words, spare = random.getstate()
        of_torch = [stream.get_state().numpy().tobytes() for stream in seeds.torch_streams()]
        return int(key[0]), *rest, words[0], words[-1], spare, self.relayed, *of_torch

    def relay(self, own: Any) -> Any:
        """Return a generator of the same kind as `own`, which draws from `own` only in the set-up."""
        if isinstance(own, _Relay):
            return own
        if isinstance(own, np.random.Generator):
            relay: Any = _GeneratorRelay(own.bit_generator)
        else:
            relay = _RandomStateRelay(0) if isinstance(own, np.random.RandomState) else _RandomRelay(0)
        relay.own, relay.streams = own, self
        return relay

    def stand_in(self, function: Any) -> Any:
        """Return what to call in place of something that may make or seed a generator."""
        if is_our_module(str(getattr(function, "__module__", ""))) and hasattr(function, "__self__"):
            is_taped = not isinstance(function.__self__, _Relay)
            return partial(self._make, np.random.default_rng) if is_taped and not self.obey_loop else function
        if any(function is maker for maker in _MAKERS):
            return partial(self._make, function)
        if _is_foreign_seeder(function):
            return partial(self._seed_foreign, function)
        stream = next((stream for seeder, stream in _GLOBAL_SEEDERS.items() if function == seeder), None)
        return function if stream is None else partial(self._seed, stream, function)

    def _make(self, maker: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        seed = next(iter([*args, *kwargs.values()]), None)
        if isinstance(seed, _Relay):
            return seed
        if seed is None:
            made = maker(0 if self._task else int(ambient().integers(2**31)))  # in a task it is never drawn from
        else:
            made = delegate(maker, *args, **kwargs)
            if self._obeyed(seed) and self.rng is not None:
                return made
        relay = self.relay(made)
        self.reseeded(relay, seed)
        return relay

    def _seed(self, stream: Any, seeder: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        seed = next(iter([*args, *kwargs.values()]), None)
        self.made += 1
        if (task := self._task) and stream is np.random:
            task.is_reseeded = True
            if task.noise:
                _GLOBAL.seed(self.copies.seed(self._name(seed), task))
        if seed is None or not self._obeyed(seed):
            return
        if self.rng is None and stream not in self._saved:
            self._saved[stream] = seeds.state_of(stream)
        delegate(seeder, *args, **kwargs)

    def _seed_foreign(self, seeder: Callable[..., Any], seed: Any, **options: Any) -> Any:
        """Other libraries' generators cannot be relayed. They are given a fresh seed."""
        if self.rng is None or not self._obeyed(seed):
            seed = int(ambient().integers(2**31))
        return delegate(seeder, seed, **options)

    def _obeyed(self, seed: Any) -> bool:
        self.seeds_itself = True
        if self.rng is None:
            return True
        if (name := self._name(seed)) is None:
            return False
        if self._task is None or self.copies.is_first(name, self._task):
            self.seeds_in_loop.append(name)
        return self.obey_loop

    def _name(self, seed: Any) -> str | None:
        if seed is None or (self._task and self.knows_workers):
            return None
        return repr(seed.state if isinstance(seed, np.random.BitGenerator) else seed)


def _is_foreign_seeder(function: Any) -> bool:
    name, module = getattr(function, "__name__", ""), str(getattr(function, "__module__", ""))
    return name in ("PRNGKey", "manual_seed") or (name == "key" and module.startswith("jax."))


def ambient() -> np.random.Generator:
    """Return a generator that shares the stream of ``np.random``, which every check seeds."""
    return _generator_on(np.random.get_bit_generator())  # type: ignore[attr-defined, unused-ignore]


_generator_on = lru_cache(maxsize=1)(np.random.Generator)


def is_generator(value: Any) -> bool:
    """Tell whether a value is a generator that we have no hold on."""
    return type(value) in (np.random.Generator, np.random.RandomState, random.Random)


class _Relay:
    own: Any
    streams: Streams
    module: Any = None  # its functions of the same names make the draws, for a kind that `rng` cannot stand for

    def __deepcopy__(self, memo: Any) -> "_Relay":
        memo.get(_Relay, []).append(self)
        return self


class _GeneratorRelay(_Relay, np.random.Generator):
    @property
    def bit_generator(self) -> Any:
        """Libraries in C draw from this, and call no method."""
        return self.streams.source(self).bit_generator

    _bit_generator = bit_generator

    def spawn(self, n_children: int) -> list[Any]:
        own = self.own
        if own.bit_generator.seed_seq is None:  # that of np.random, once seeded
            own = np.random.Generator(np.random.PCG64(own.integers(2**63)))
        children = [self.streams.relay(child) for child in delegate(own.spawn, n_children)]
        for child in children:
            self.streams.reseeded(child, None)
        return children


class _RandomStateRelay(_Relay, np.random.RandomState):
    module = np.random


class _RandomRelay(_Relay, random.Random):
    module = random


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: _Relay, *args: Any, **kwargs: Any) -> Any:
        return delegate(getattr(self.streams.source(self), name), *args, **kwargs)

    return method


def _seed_own(self: _Relay, *args: Any, **kwargs: Any) -> None:
    if hasattr(self, "own"):  # `random.Random` seeds itself as it is built
        delegate(self.own.seed, *args, **kwargs)
        self.streams.reseeded(self, next(iter([*args, *kwargs.values()]), None))


def _forward_draws(relay: type, kind: type) -> None:
    for name in dir(kind):
        if not name.startswith("_") and name not in _NOT_DRAWS and callable(getattr(kind, name)):
            setattr(relay, name, _forwarded(name))
    if hasattr(kind, "seed"):
        relay.seed = _seed_own  # type: ignore[attr-defined]


_forward_draws(_GeneratorRelay, np.random.Generator)
_forward_draws(_RandomStateRelay, np.random.RandomState)
_forward_draws(_RandomRelay, random.Random)
