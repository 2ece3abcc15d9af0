"""Recognise the values of the user's real data in a report's text and plots."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mcmcdebug.core.results import Plot
from mcmcdebug.core.values import DEEPEST, attributes

# Fewer digits than this, or fewer numbers in a row, match some value of a large data set by chance.
_TELLING_DIGITS, _TELLING_RUN = 4, 3
# A shorter string is a code or a column's name, and would be found inside other words.
_SHORTEST_WORD = 3
# Labels, counts and sizes are whole numbers up to about this.
_SMALL = 30
# Numbers at the start of each array that are compared between data sets.
_COMPARED = 1000

_NUMBER = r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?!\w)"
_NUMBERS = re.compile(rf"{_NUMBER}(?:[\s,;\[\]()]+{_NUMBER})*")
_ERROR_TEXT = re.compile(r"(raised [\w.]+:|failed:|^[\w.]+(?:Error|Exception|Warning):|^stderr:)(.*)", re.M | re.S)


class DataValues:
    """The numbers and strings in some data. With `strict`, any number counts as one of them, however few its digits."""

    def __init__(self, data: Any) -> None:
        parts = list(_values(data))
        self.numbers = np.unique(np.concatenate([[], *(part for part in parts if not isinstance(part, str))]))
        self.words = {part for part in parts if isinstance(part, str) and len(part) >= _SHORTEST_WORD}

    def hidden_in(self, text: str, *, strict: bool) -> str:
        """Put an ellipsis in the place of each."""
        text = _ERROR_TEXT.sub(lambda error: error[1] + self._without_words(self._masked(error[2], True)), text)
        return self._masked(text, strict)

    def are_in(self, plot: Plot, *, strict: bool) -> bool:
        """Tell whether a plot has a point at one of them."""
        points = np.array([value for series in plot.series for value in (*series.x, *series.y)])
        return bool(np.isin(points if strict else points[points != np.round(points, 2)], self.numbers).any())

    def _without_words(self, text: str) -> str:
        for word in sorted((word for word in self.words if word in text), key=len, reverse=True):
            text = text.replace(word, "…")
        return text

    def _masked(self, text: str, strict: bool) -> str:
        def run(numbers: re.Match[str]) -> str:
            tokens = list(filter(self._is_data, re.findall(_NUMBER, numbers[0])))
            hides_all = strict or len(tokens) >= _TELLING_RUN
            telling = {token for token in tokens if hides_all or _digits(token) >= _TELLING_DIGITS}
            return re.sub(_NUMBER, lambda token: "…" if token[0] in telling else token[0], numbers[0])

        return _NUMBERS.sub(run, text)

    def _is_data(self, token: str) -> bool:
        """Tell whether some value of the data, rounded as this number is, would be written so."""
        mantissa, _, exponent = token.partition("e")
        is_exact = "." not in mantissa and not exponent and _digits(token) < _TELLING_RUN
        half = 0.0 if is_exact else 0.5 * float(f"1e{int(exponent or 0) - len(mantissa.partition('.')[2])}")
        low, high = np.searchsorted(self.numbers, float(token) - half), float(token) + half
        return bool(low < self.numbers.size and self.numbers[low] <= high)


def fixed_parts(data_sets: Sequence[Any]) -> list[Any]:
    """Return the strings that are in every data set, and the first's arrays that have a value which is.

    Small whole numbers do not count, as they are there by chance.
    """
    parts = [list(_values(data)) for data in data_sets]
    first, *others = (DataValues([part[:_COMPARED] for part in some]) for some in parts)
    common = reduce(np.intersect1d, (other.numbers for other in others), first.numbers)
    telling = common[np.isfinite(common) & ((common != np.rint(common)) | (np.abs(common) > _SMALL))]
    arrays = [part for part in parts[0] if not isinstance(part, str) and np.isin(part[:_COMPARED], telling).any()]
    return [*arrays, *first.words.intersection(*(other.words for other in others))]


def _values(data: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the strings inside the data, and their numbers as vectors."""
    if isinstance(data, str):
        yield data
    elif hasattr(data, "__array__") or isinstance(data, int | float):
        array = np.asarray(data)
        if array.dtype.kind in "biuf":
            yield array.ravel()
        elif depth < DEEPEST and array.ndim:
            yield from _values(array.ravel().tolist(), depth + 1)
    elif depth < DEEPEST:
        holder = data if isinstance(data, Mapping | list | tuple | set | frozenset) else attributes(data)
        for part in holder.values() if isinstance(holder, Mapping) else holder:
            yield from _values(part, depth + 1)


def _digits(token: str) -> int:
    return len(re.sub(r"\D", "", token.partition("e")[0]).strip("0"))
