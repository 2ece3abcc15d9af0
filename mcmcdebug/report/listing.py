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


def rows(source: Source, context: int, head: int = 0) -> list[Row]:
    """Return the marked lines, with `context` lines on each side, and the first `head` lines of the function."""
    known = _lines_by_number(source)
    wanted = {mark + step for mark in source.marked for step in range(-context, context + 1)}
    wanted.update(range(source.line, source.line + head))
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
