"""What the user's code keeps outside a call: in globals, closures, defaults, older objects and new files.

That is right for a user with one data set and one run. We have many, so what would leak into the next is put back.
"""

import gc
import os
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import is_not
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mcmcdebug.core.values import Floats, clone, flatten, same
from mcmcdebug.execution.reach import Reachable, Reference, names_in, own_code
from mcmcdebug.execution.sandbox import box

# An array of more bytes is data, or a record that is only written over.
_LARGEST = 10**6
# A whole number above this is no count of ours, but may be the state of a generator that was written by hand.
_LARGEST_COUNT = 20_000
_ABSENT = object()
_CACHE = type(lru_cache(print))
# The same bytes give the same object, so that a file which holds them has not changed.
_as_numbers = lru_cache(maxsize=32)(partial(np.frombuffer, dtype=np.uint8))


class Slot:
    """A variable as it was found: the object that it was bound to, and a copy of what that held."""

    def __init__(self, variable: Reference, largest: float = _LARGEST) -> None:
        self.variable, value = variable, variable.value
        is_small = type(value) is np.ndarray and value.flags.writeable and value.nbytes <= largest
        self._held = copy(value) if is_small or isinstance(value, list | dict | set | deque) else None

    @property
    def has_changed(self) -> bool:
        """Whether it is bound to another object, or that holds something else."""
        value, held = self.variable.value, self._held
        if (is_rebound := self.variable.get() is not value) or held is None:
            return is_rebound
        if isinstance(held, np.ndarray):
            return bool(held.tobytes() != value.tobytes())
        before, now = (each.values() if isinstance(each, dict) else each for each in (held, value))
        return len(before) != len(now) or any(map(is_not, before, now))

    @property
    def numbers(self) -> Floats:
        """Those that it holds now."""
        return numbers_in(self.variable.get())

    @property
    def content(self) -> Any:
        """What it holds now. An array that is filled in place gives a dict of the entries that have been written."""
        value, held = self.variable.get(), self._held
        if value is not self.variable.value or not isinstance(held, np.ndarray) or held.dtype.kind not in "biuf":
            return value
        written = np.flatnonzero(~np.isclose(value, held, rtol=0, atol=0, equal_nan=True))
        return dict(zip(written.tolist(), value.flat[written], strict=True))

    def now(self) -> "Slot":
        """Return the same variable, as it is now."""
        return Slot(self.variable._replace(value=self.variable.get()))

    def restore(self) -> None:
        """Put it back. A container is filled in place, since others may hold it too."""
        value = self.variable.value
        if isinstance(self._held, np.ndarray):
            value[...] = self._held
        elif self._held is not None:
            value.clear()
            (value.update if isinstance(value, dict | set) else value.extend)(self._held)
        self.variable.put(value)


class Snapshot:
    """All the variables that some code can reach, as they are now, but for arrays of over `largest` bytes."""

    def __init__(self, reach: Reachable, largest: float = _LARGEST) -> None:
        self._slots = [Slot(variable, largest) for variable in reach.variables]
        self._names = [(holder, set(holder)) for holder in reach.holders.values()]
        self._files = _files_made()
        caches = (value for value in reach.values if type(value) is _CACHE and _results(value) is None)
        self._caches = [(cache, _names_read(cache)) for cache in caches]

    def changed(self) -> list[Slot]:
        """Return those that have changed since, or have come into being other than by an import.

        What `functools.cache` holds is among them if its function reads one of those.
        """
        new = (
            Reference(str(name), _ABSENT, partial(holder.get, name, _ABSENT), partial(_put, holder, name))
            for holder, names in self._names
            for name in sorted(holder.keys() - names, key=str)
            if not isinstance(holder[name], ModuleType) and not str(name).startswith("__")
        )
        slots = [*(slot for slot in self._slots if slot.has_changed), *map(Slot, new)]
        for file in sorted(_files_made() - self._files):
            if file.is_file() and file.stat().st_size <= _LARGEST and not os.access(file, os.X_OK):  # a program stays
                slots.append(Slot(Reference(file.name, None, partial(_content, file), partial(_write, file))))
        for cache, reads in self._caches:
            if any(slot.variable.name in reads for slot in slots):
                slots.append(Slot(Reference(cache.__name__, None, partial(_results, cache), partial(_clear, cache))))
        return slots

    def restore(self) -> None:
        """Put them all back."""
        for slot in self.changed():
            slot.restore()

    def leaks(self, run: Callable[[int], Any]) -> bool:
        """Tell whether ``run(1)`` gives something else after ``run(0)``, and does not once all is put back.

        Ask after a first run; one that fails gives None. Where the answer is no, all is left as it is: a constant may
        be dear to work out, an import that filled a table is not made twice, and a generator must go on. But a file
        cannot be put back under its open handles, so if there is one, what the last run has made again is kept.
        """
        left = {slot: slot.now() for slot in self.changed()}
        if not left or any(np.any((x == np.rint(x)) & (x > _LARGEST_COUNT)) for x in (slot.numbers for slot in left)):
            return False

        def after(*earlier: int) -> Any:
            self.restore()
            return [clone(run(number)) for number in (*earlier, 1)][-1]

        is_leaky = (first := after()) is not None and not same(first, after(0)) and same(first, after())
        if is_leaky or first is None or _files_made() == self._files:
            self.restore()
        for slot in () if is_leaky else [found for slot, found in left.items() if not slot.has_changed]:
            slot.restore()
        return is_leaky


def _files_made() -> set[Path]:
    return set(sandbox.watcher.made) if (sandbox := box.current()) else set()


def _content(file: Path) -> Any:
    return _as_numbers(file.read_bytes()) if file.is_file() else None


def _write(file: Path, content: Any) -> None:
    file.unlink(missing_ok=True)
    if content is not None:
        content.tofile(file)


def _results(cache: Any) -> dict[Any, Any] | None:
    """Only the garbage collector is shown them: in a dict, or if there is a bound, as key, result and type in turn."""
    parts, info = gc.get_referents(cache)[1:], cache.cache_info()
    if not info.currsize:
        return None
    if info.maxsize is None:
        return next(part.copy() for part in parts if type(part) is dict)
    return dict(zip(parts[: 3 * info.currsize : 3], parts[1::3], strict=False))


def _names_read(cache: Any) -> set[str]:
    reach = own_code([cache])
    return {read.name for read in reach.variables}.union(*(names_in(each.__code__) for each in reach.functions))


def _clear(cache: Any, _: Any) -> None:
    cache.cache_clear()


def numbers_in(value: Any) -> Floats:
    """What will not show its numbers, as a key of JAX, counts as one large number."""
    try:
        return flatten(value)
    except Exception:  # libraries differ in what they raise
        return np.array([np.inf])


def _put(holder: dict[str, Any], name: str, value: Any) -> None:
    holder[name] = value
    if value is _ABSENT:
        del holder[name]


@dataclass
class Memos:
    """What is put back: the `slots` whenever the `data` change, and all that was there `before` if a fit `leaks`."""

    before: Snapshot | None = None
    slots: list[Slot] = field(default_factory=list)
    leaks: bool = False
    data: Any = None

    def prepare_for(self, data: Any) -> None:
        """Restore the slots, unless they were filled from the same data."""
        if self.slots and data is not None and data is not self.data:
            if not same(data, self.data):
                self.restore()
            self.data = data

    def restore(self) -> None:
        """Put all that matters back as it was before the first call."""
        self.data = None
        for slot in self.before.changed() if self.before and self.leaks else self.slots:
            slot.restore()
