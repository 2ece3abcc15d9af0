"""Put other values under some names for a while: in modules, objects, classes and closures."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Change = tuple[Any, str, Any]
"""An object or a dict, a name in it, and what to put there."""


class Swap(NamedTuple):
    """The changes to one holder: its new `values`, and the names that it is to lose.

    numpy's and Python's generators have some 80 names, changed twice in every steered call, so a dict's go in together.
    """

    holder: Any
    values: dict[str, Any]
    removed: frozenset[str] = frozenset()


def gathered(changes: Iterable[Change]) -> list[Swap]:
    """Return one swap for each holder."""
    swaps: dict[int, Swap] = {}
    for holder, name, value in changes:
        swaps.setdefault(id(holder), Swap(holder, {})).values[name] = value
    return list(swaps.values())


def make(swaps: Iterable[Swap]) -> None:
    """Make each swap."""
    for holder, values, removed in swaps:
        if isinstance(holder, dict):
            holder.update(values)
            for name in removed:
                holder.pop(name, None)
        else:
            for name, value in values.items():
                setattr(holder, name, value)
            for name in removed:
                if name in vars(holder):
                    delattr(holder, name)


def undoing(swaps: Iterable[Swap]) -> list[Swap]:
    """Return the swaps that would put all the holders back as they are now."""
    return [_undoing(holder, [*values, *removed]) for holder, values, removed in swaps]


def _undoing(holder: Any, names: list[str]) -> Swap:
    if not isinstance(holder, dict | type):
        return Swap(holder, {name: getattr(holder, name) for name in names})
    held = holder if isinstance(holder, dict) else vars(holder)
    values = {name: held[name] for name in names if name in held}
    return Swap(holder, values, frozenset(names).difference(values) if len(values) < len(names) else frozenset())
