"""The params that are looked for in a program, and the places that go by their names."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from mcmcdebug.loops.state.places import Attribute, Index, Item, Place, Row, Step, is_row, parse

# Where each param is an object, as in ``nodes["mu"].value``.
_VALUE = Attribute("value")
# Names are alike from this ratio on, as `sigma` and `sig` are, and `centres` and `counts` are not.
_ALIKE = 0.7


@dataclass(frozen=True)
class Wanted:
    """A param, and where the program is said to keep it.

    Attributes
    ----------
    whole, part
        The variable, and the indices that pick the param out of it: ``theta`` and ``[0]``.
    shape
        Its shape in one simulation, if there is a ``simulate``.
    """

    name: str
    whole: Place
    part: tuple[Step, ...] = ()
    shape: tuple[int, ...] | None = None

    @classmethod
    def of(cls, name: str, written: str | None, shape: tuple[int, ...] | None) -> "Wanted":
        """`written` is what the user gave in ``names``, if anything."""
        place = Place(name) if written is None else parse(written).without_rows
        cut = len(place.path)
        while cut and _is_numeric(place.path[cut - 1]):
            cut -= 1
        return cls(name, Place(place.variable, place.path[:cut]), place.path[cut:], shape)

    def matching(self, places: Iterable[Place]) -> list[Place]:
        """Return the places that go by its name, the likeliest first."""
        ranked = [(rank, place) for place in places if (rank := self._rank(place)) is not None]
        return [place for _, place in sorted(ranked, key=lambda pair: pair[0])]

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Tell whether a value of this shape could be the param, whose length may have changed since it was drawn."""
        return self.shape is None or math.prod(shape) == math.prod(self.shape) or len(shape) == len(self.shape)

    def suggestions(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Return the variables that have its shape, with like names first; or else parts of others that do."""
        size = None if self.shape is None else math.prod(self.shape)
        whole = [name for name, shape in shapes.items() if size in (None, math.prod(shape))]
        if whole or self.shape is None:
            whole.sort(key=lambda name: not get_close_matches(self.name.lower(), [name.lower()], cutoff=_ALIKE))
            return {name: shapes[name] for name in whole}
        rows = [f"{name}[0]" for name, shape in shapes.items() if shape and shape[1:] == self.shape]
        longer = [name for name, shape in shapes.items() if len(shape) == len(self.shape) == 1 and shape > self.shape]
        return dict.fromkeys([*rows, *(f"{name}[:{size}]" for name in longer)], self.shape)

    def within(self, place: Place) -> tuple[Step, ...]:
        """Return `part` as it applies to a place. In a row of a history, ``chain[:, 0]`` is just ``[0]``."""
        first = self.part[0] if self.part else None
        rows = [step.axis if isinstance(step, Row) else 0 for step in place.path[-1:] if is_row(step)]
        if not (rows and isinstance(first, Index) and len(first.parts) > max(1, rows[0])):
            return self.part
        if first.parts[rows[0]] != (None, None, None):
            return self.part
        kept = [
            pair for axis, pair in enumerate(zip(first.text.split(", "), first.parts, strict=True)) if axis != rows[0]
        ]
        return Index(", ".join(text for text, _ in kept), tuple(part for _, part in kept)), *self.part[1:]

    def _rank(self, place: Place) -> tuple[bool, bool, int] | None:
        path = place.without_rows.path
        if path[-1:] == (_VALUE,) and _VALUE not in self.whole.path and self.whole.name != _VALUE.name:
            path = path[:-1]
        plain = Place(place.variable, path).unmarked
        if plain == self.whole:
            return place.is_history, False, 0
        if self.whole.path or (plain.path and _is_numeric(plain.path[-1])):
            return None
        if plain.name.strip("_") == self.whole.name.strip("_"):
            return place.is_history, plain.name != self.whole.name, len(place.path)
        return None


def _is_numeric(step: Step) -> bool:
    return isinstance(step, Index) or (isinstance(step, Item) and isinstance(step.key, int))
