"""Lay what ``simulate`` returns out as one vector, whose length is the same in every run."""

import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import DEEPEST, Case, Floats, attributes, flatten, leaves

# Data in more arrays than this, such as a list of numbers, are taken as one.
MOST_ARRAYS = 20


@dataclass(frozen=True)
class Part:
    """One variable, or one array of the data, whose `owner` is then empty.

    Attributes
    ----------
    ragged
        Whether its size varies. It is then filled up with NaN, and its size is an output too.
    holes, zeros
        Whether a number in it is sometimes NaN, as when it is missing; or, being continuous, sometimes exactly zero, as
        under a spike-and-slab prior. Which of its numbers are so is then an output too.
    """

    owner: str
    span: slice
    ragged: bool
    holes: bool
    zeros: bool

    @property
    def size(self) -> int:
        """How many numbers it has room for."""
        return int(self.span.stop - self.span.start)

    @property
    def regular(self) -> bool:
        """Whether each of its numbers is there in every run."""
        return not (self.ragged or self.holes or self.zeros)

    def pattern(self, numbers: Floats, size: int) -> Floats:
        """Return the further outputs that tell which of its numbers are there."""
        gaps = np.isnan(numbers) | (self.zeros & (numbers == 0)) if self.holes or self.zeros else []
        return np.concatenate([[size] * self.ragged, gaps], dtype=float)


@dataclass(frozen=True)
class Outputs:
    """The params in the order of their names, the data, the pattern of each part, and a digest of any `text`."""

    parts: tuple[Part, ...]
    split: bool
    text: bool

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Outputs":
        """Find a layout with room for each of these."""
        counts = {sum(1 for _ in leaves(case.data)) for case in cases}
        split = len(counts) == 1 and counts.pop() <= MOST_ARRAYS
        names, parts, start = sorted(cases[0].params), [], 0
        for number, arrays in enumerate(zip(*(_arrays(case, split) for case in cases), strict=True)):
            sizes = [array.size for array in arrays]
            table = np.array([_padded(array, max(sizes), np.inf) for array in arrays])
            fraction = (np.isfinite(table) & (table != np.rint(table))).any(axis=0)
            holes = (np.isnan(table).any(axis=0) & np.isfinite(table).any(axis=0)).any()
            # A grid or a rounded number is often zero too, but it repeats its other values as well.
            others = table[:, fraction][np.isfinite(table[:, fraction]) & (table[:, fraction] != 0)]
            zeros = (table[:, fraction] == 0).any() and 2 * np.unique(others).size > others.size
            owner, span = names[number] if number < len(names) else "", slice(start, start + max(sizes))
            parts.append(Part(owner, span, len(set(sizes)) > 1, bool(holes), bool(zeros)))
            start = span.stop
        return cls(tuple(parts), split, len(set(map(_digest, cases))) > 1)

    @cached_property
    def owners(self) -> NDArray[np.str_]:
        """The variable of each output; empty for the data."""
        numbers = [part.owner for part in self.parts for _ in range(part.size)]
        patterns = [part.owner for part in self.parts for _ in part.pattern(np.zeros(part.size), 0)]
        return np.array(numbers + patterns + [""] * self.text)

    @cached_property
    def regular(self) -> NDArray[np.bool_]:
        """For each output, whether it is there in every run."""
        regular = np.ones(len(self.owners), dtype=bool)
        for part in self.parts:
            regular[part.span] = part.regular
        return regular

    def __call__(self, case: Case | None, *, cut: bool = False) -> Floats | None:
        """Return the vector, or None if the case does not fit. With `cut`, a ragged part keeps what it has room for."""
        if case is None or len(arrays := _arrays(case, self.split)) != len(self.parts):
            return None
        numbers, patterns = [], []
        for part, array in zip(self.parts, arrays, strict=True):
            if array.size != part.size and not (part.ragged and (cut or array.size < part.size)):
                return None
            numbers.append(_padded(array[: part.size], part.size, np.nan))
            if not part.regular:
                patterns.append(part.pattern(numbers[-1], array.size))
        return np.concatenate([*numbers, *patterns, [_digest(case)] if self.text else []], dtype=float)


def _arrays(case: Case, split: bool) -> list[Floats]:
    data = [leaf.ravel() for leaf in leaves(case.data)] if split else [flatten(case.data)]
    return [*(flatten(case.params[name]) for name in sorted(case.params)), *data]


def _padded(array: Floats, size: int, fill: float) -> Floats:
    return array if array.size == size else np.concatenate([array, np.full(size - array.size, fill)])


def _digest(case: Case) -> int:
    """Sum up all that is not a number. A draw that shows only there would otherwise seem to be hidden."""
    return zlib.crc32(ascii(list(_other_than_numbers(case))).encode())


def _other_than_numbers(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, int | float) or depth > DEEPEST:
        return
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        parts = [] if array.dtype.kind in "biuf" else array.ravel().tolist()
    elif isinstance(value, Mapping):
        parts = [*map(repr, value), *value.values()]
    elif isinstance(value, list | tuple | deque):
        parts = list(value)
    elif not (parts := list(attributes(value).values())):
        yield repr(value)
    for part in parts:
        yield from _other_than_numbers(part, depth + 1)
