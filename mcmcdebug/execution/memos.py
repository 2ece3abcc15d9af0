"""What an update works out on its first call and keeps, in a global, a closure, a default or its own object.

That is right for a user with one data set. We have many, so such a memo is blanked whenever the data change.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mcmcdebug.core.boundary import is_library
from mcmcdebug.core.signatures import unwrapped


@dataclass(frozen=True, eq=False)
class Memo:
    """A place that held `blank` before the first call: None, False, or an empty dict or list."""

    name: str
    blank: Any
    get: Callable[[], Any]
    put: Callable[[Any], object]


@dataclass
class Memos:
    """The `slots` that hold something of one data set, and which `data` that is."""

    slots: list[Memo] = field(default_factory=list)
    data: Any = None

    def prepare_for(self, data: Any) -> None:
        """Blank the slots, unless they were filled from these very data."""
        if self.slots and data is not self.data:
            self.blank()
            self.data = data

    def blank(self) -> None:
        """Put the slots back as they were before the first call."""
        self.data = None
        for slot in self.slots:
            slot.put(slot.blank)


def is_blank(value: Any) -> bool:
    """Tell whether a value is one that a memo starts with."""
    return value is None or value is False or (isinstance(value, dict | list) and not value)


def blank_slots(function: Callable[..., Any]) -> Iterator[Memo]:
    """Yield the blank places that one of the user's own functions can reach by name."""
    function = unwrapped(function)
    code = getattr(function, "__code__", None)
    if code is None or is_library(code.co_filename):
        return
    owner = getattr(function, "__self__", None)
    for namespace in (function.__globals__, vars(function), getattr(owner, "__dict__", {})):
        for name in sorted(namespace.keys() & code.co_names):
            yield from _slot(name, namespace[name], partial(namespace.get, name), partial(namespace.__setitem__, name))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a name that is not bound yet
            get, put = partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
            yield from _slot(name, get(), get, put)
    arguments = code.co_varnames[: code.co_argcount]
    for name, default in zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False):
        if isinstance(default, dict | list):
            yield from _slot(name, default, default.copy, lambda _: None)


def _slot(name: str, value: Any, get: Callable[[], Any], put: Callable[[Any], object]) -> Iterator[Memo]:
    """A container is emptied and filled in place, since others may hold it too."""

    def refill(contents: Any) -> None:
        value.clear()
        (value.update if isinstance(value, dict) else value.extend)(contents)
        put(value)

    if is_blank(value) and isinstance(value, dict | list):
        yield Memo(name, value.copy(), lambda: copy(get()), refill)
    elif is_blank(value):
        yield Memo(name, value, get, put)
