"""What the user's code works out on its first call and keeps, as in a global, a closure, a default or an object.

That is right for a user with one data set. We have many, so such a memo is blanked whenever the data change.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from mcmcdebug.core.values import same
from mcmcdebug.execution.reach import Reachable


@dataclass(frozen=True, eq=False)
class Memo:
    """A place that held `blank` before the first call: None, False, or an empty dict or list."""

    name: str
    blank: Any
    get: Callable[[], Any]
    put: Callable[[Any], object]


@dataclass
class Memos:
    """The `slots` that hold something of one data set, and which `data` that is.

    `suspects` were blank before a program was opened, which may have filled them.
    """

    slots: list[Memo] = field(default_factory=list)
    suspects: list[Memo] = field(default_factory=list)
    data: Any = None

    def prepare_for(self, data: Any) -> None:
        """Blank the slots, unless they were filled from the same data."""
        if self.slots and data is not None and data is not self.data:
            if not same(data, self.data):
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


def blank_slots(reach: Reachable) -> list[Memo]:
    """Return the variables that were found blank."""
    return [_slot(*variable) for variable in reach.variables if is_blank(variable.value)]


def _slot(name: str, value: Any, get: Callable[[], Any], put: Callable[[Any], object]) -> Memo:
    """A container is emptied and filled in place, since others may hold it too."""

    def refill(contents: Any) -> None:
        value.clear()
        (value.update if isinstance(value, dict) else value.extend)(contents)
        put(value)

    return Memo(name, copy(value), lambda: copy(get()), refill if isinstance(value, dict | list) else put)
