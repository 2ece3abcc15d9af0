"""Random streams: derived from (root seed, name, replicate), and never left changed."""

import pickle
import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import attributes

Seed = int | np.random.Generator | np.random.SeedSequence | None
Stream = np.random.Generator | np.random.RandomState | random.Random
_SEEDABLE = frozenset({np.random.Generator, np.random.RandomState, random.Random})
# What the functions of np.random draw from. We draw from it directly, as those may have been pointed at a tape.
_GLOBAL: np.random.RandomState = np.random.random.__self__  # type: ignore[attr-defined]
# A sampler's generator may belong to the proposal of one of its kernels; deeper than that, none is looked for.
_DEEPEST = 4
# A longer list holds data.
_WIDEST = 256


def root_seed(rng: Seed) -> int:
    """Turn an ``rng`` argument into the integer that replays the run."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**31))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the seed must be a whole number from 0 up, a numpy Generator or None, not {rng!r}"
        ) from error


def derive(root: int, *names: str | int) -> np.random.SeedSequence:
    """Return the seed for one named piece of work. It does not depend on what else is run."""
    return np.random.SeedSequence(root, spawn_key=[zlib.crc32(str(name).encode()) for name in names])


def nested(holder: Any, depth: int = _DEEPEST) -> list[Stream]:
    """Return the generators that an object holds: itself, in a list or another object, or by a bound method."""
    if is_private(holder):
        return [holder]
    return [stream for part in (_parts(holder) if depth else ()) for stream in nested(part, depth - 1)]


def _parts(holder: Any) -> Iterable[Any]:
    if isinstance(holder, dict | list | tuple):
        return islice(holder.values() if isinstance(holder, dict) else holder, _WIDEST)
    if isinstance(holder, ModuleType | type):
        return ()
    if str(type(holder).__module__).startswith("mcmcdebug."):  # what our own objects keep in slots is not the user's
        return getattr(holder, "__dict__", {}).values()
    if isinstance(holder, MethodType | BuiltinMethodType):
        return [holder.__self__]
    return (attributes(holder) or getattr(holder, "__dict__", {})).values()


def is_private(value: Any) -> bool:
    """Tell whether a value is a generator, and not one of the global ones."""
    is_stream = type(value) in _SEEDABLE or type(value) is getattr(sys.modules.get("torch"), "Generator", None)
    return is_stream and value is not _GLOBAL and value is not random.random.__self__  # type: ignore[attr-defined]


def fresh_words() -> np.ndarray[Any, Any]:
    """Draw a seed from numpy's global generator."""
    return _GLOBAL.randint(2**32, size=4, dtype=np.uint32)


def fingerprint(streams: Iterable[Stream] = ()) -> list[bytes]:
    """Return something to compare, to see which of the global generators and `streams` have moved."""
    states = map(state_of, _all_streams(streams))
    return [state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state) for state in states]


def _all_streams(private: Iterable[Stream]) -> list[Any]:
    """torch comes last, so that importing it changes nobody else's numbers."""
    return [np.random, random, *private, *torch_streams()]


def torch_streams() -> list[Any]:
    """Return torch's global generator, if torch is in use."""
    torch = sys.modules.get("torch")
    return [torch.default_generator] if torch else []


def reseed(seed: np.random.SeedSequence, private: Iterable[Stream] = ()) -> np.random.Generator:
    """Give ``np.random``, ``random`` and each private generator a stream of its own, and return one more."""
    streams = _all_streams(private)
    # The first eight words are the ones that seed the returned generator.
    for stream, words in zip(streams, seed.generate_state(8 + 4 * len(streams))[8:].reshape(-1, 4), strict=True):
        restart(stream, words)
    return np.random.default_rng(seed)


def restart(stream: Any, words: np.ndarray[Any, Any]) -> None:
    """Seed a generator of any kind in place."""
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = type(stream.bit_generator)(words).state
    elif hasattr(stream, "manual_seed"):
        stream.manual_seed(int(words[0]))
    else:
        stream.seed(words if hasattr(stream, "get_state") else words.tobytes())


@contextmanager
def preserved(private: Iterable[Stream] = ()) -> Iterator[None]:
    """Put ``np.random``, ``random`` and the private generators back as they were."""
    saved = [(stream, state_of(stream)) for stream in _all_streams(private)]
    try:
        yield
    finally:
        for stream, state in saved:
            restore(stream, state)


def state_of(stream: Any) -> Any:
    """Return the state of a generator of any kind."""
    if isinstance(stream, np.random.Generator):
        return stream.bit_generator.state
    return stream.get_state() if hasattr(stream, "get_state") else stream.getstate()


def restore(stream: Any, state: Any) -> None:
    """Put a generator back in a state that `state_of` gave."""
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = state
    elif hasattr(stream, "set_state"):
        stream.set_state(state)
    else:
        stream.setstate(state)
