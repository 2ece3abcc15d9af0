"""Choose which of the user's lines to show around the marked ones."""

import itertools
import textwrap
from typing import NamedTuple

from mcmcdebug.core.results import Excerpt, Source


class Row(NamedTuple):
    """One line of source. `after_gap` tells that lines were left out just above it, and `reason` why it is marked."""

    number: int
    text: str
    marked: bool
    after_gap: bool
    reason: str = ""

    @property
    def indent(self) -> int:
        """The spaces that it begins with."""
        return len(self.text) - len(self.text.lstrip(" "))


def place(source: Source) -> str:
    """Return the file and the likeliest line, in the form that editors open."""
    line = source.marked[0] if source.marked else source.line
    return f"{source.file}:cell {source.cell}:{line}" if source.cell else f"{source.file}:{line}"


def around_marks(source: Source, context: int) -> list[Row]:
    """Return the marked lines, with `context` lines on each side."""
    return _rows(source, _near_marks(source, context))


def in_function(source: Source, context: int, most: int) -> list[Row]:
    """Return the function whole if it has at most `most` lines, and otherwise its head and the lines near a mark."""
    length = len(source.text.rstrip().split("\n"))
    head = 1 if source.marked and length > most else min(length, most)
    return _rows(source, _near_marks(source, context) | set(range(source.line, source.line + head)))


def _near_marks(source: Source, context: int) -> set[int]:
    return {mark + step for mark in source.marked for step in range(-context, context + 1)}


def _rows(source: Source, wanted: set[int]) -> list[Row]:
    known = _lines_by_number(source)
    # The sign for a gap takes a line, so a gap of one line is shown instead.
    between = {number + 1 for number in wanted if number + 2 in wanted}
    numbers = _trimmed(sorted((wanted | between) & known.keys()), known)
    texts = textwrap.dedent("\n".join(known[number] for number in numbers)).split("\n")
    reasons = dict(zip(source.marked, source.reasons, strict=False))
    return [
        Row(
            number,
            text,
            number in source.marked,
            number != numbers[0] and number - 1 not in numbers,
            reasons.get(number, ""),
        )
        for number, text in zip(numbers, texts, strict=False)
    ]


def _trimmed(numbers: list[int], known: dict[int, str]) -> list[int]:
    """Drop the empty lines at both ends of each unbroken stretch."""
    kept: list[int] = []
    for _, stretch in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        if filled := [number for _, number in stretch if known[number]]:
            kept += range(filled[0], filled[-1] + 1)
    return kept


def _lines_by_number(source: Source) -> dict[int, str]:
    parts = [part for part in (*source.excerpts, Excerpt(source.line, source.text)) if part.text.strip()]
    return {
        number: text.rstrip().expandtabs(4)
        for part in parts
        for number, text in enumerate(part.text.rstrip().split("\n"), part.line)
    }
