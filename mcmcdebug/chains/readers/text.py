"""Read a table of draws from text, keeping track of lines so that a bad cell can be pointed at."""

import bisect
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mcmcdebug.chains.readers.columns import ROW_NAMES, Wishes, is_whole
from mcmcdebug.chains.readers.decoding import text_lines
from mcmcdebug.chains.readers.dialect import Dialect, Line, cells, is_number, is_stans, sniff
from mcmcdebug.chains.readers.reading import Columns, Notes
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import quoted

# Enough lines to see past any title to the rows.
_SAMPLE = 60
# Characters parsed at once, so that the text of a large file is never all in memory.
_BLOCK = 2**24
_BLANK = re.compile(r'[\s,;"]*')
# A row can also begin with a spreadsheet's error, such as #DIV/0!.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")
_WORDS = {"true": "1", "false": "0"}
# CmdStan writes this after its warm-up draws, if it saves them.
_END_OF_WARM_UP = "adaptation terminated"


class TextTable(NamedTuple):
    """Columns of numbers, and the chain column whatever it holds.

    `lines` has each row's place in the file. `wishes` are the caller's, with what the file says of its own names.
    """

    columns: Columns
    named: bool
    lines: list[int]
    comments: str
    wishes: Wishes


def content_lines(file: Path, comments: list[Line] | None = None) -> Iterator[Line]:
    """Yield the lines that are neither blank nor comments. The comments are added to `comments`."""
    for line in enumerate(text_lines(file), 1):
        if "\0" in line[1]:  # pandas would end the cell there, and say nothing
            raise UsageError(f"{file}, line {line[0]}: there is a zero byte; the file is damaged, or is not text")
        if _COMMENT.match(line[1]):
            if comments is not None:
                comments.append(line)
        elif not _BLANK.fullmatch(line[1]):
            yield line


def read_table(file: Path, wishes: Wishes, notes: Notes) -> TextTable:
    """Read a table. What is left out goes in `notes`."""
    comments: list[Line] = []
    lines = content_lines(file, comments)
    try:
        dialect, rows = _opening(file, lines, comments)
        by_stan = is_stans(file, "".join(text for _, text in comments), dialect.names)
        wishes = wishes.beside(dialect.names, by_stan=by_stan)
        columns, numbers = _columns(file, _blocks(file, rows, dialect, notes), dialect, wishes, notes)
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(f"{file} is not a table of draws: {error}") from None
    warm_up = _warm_up(file, numbers, comments, notes)
    columns = {name: column[warm_up:] for name, column in columns.items()}
    return TextTable(columns, dialect.named, numbers[warm_up:], "".join(text for _, text in comments), wishes)


def _opening(file: Path, lines: Iterator[Line], comments: list[Line]) -> tuple[Dialect, Iterator[Line]]:
    """Return the dialect, and the lines below the header."""
    sample = list(itertools.islice(lines, _SAMPLE))
    if not sample:
        raise UsageError(f"{file} holds no draws")
    above = next((text for number, text in reversed(comments) if number < sample[0][0]), "")
    dialect = sniff(file, sample, above)
    return dialect, (line for line in itertools.chain(sample, lines) if line[0] > dialect.header)


def _columns(
    file: Path, blocks: Iterator[list[Line]], dialect: Dialect, wishes: Wishes, notes: Notes
) -> tuple[Columns, list[int]]:
    parts: dict[str, list[NDArray[Any]]] = {}
    numbers: list[int] = []
    for block in blocks:
        frame = _parse(file, block, dialect, wishes)
        if not numbers:
            parts = {name: [] for name in _usable(file, frame, wishes, notes)}
        for name, pieces in parts.items():
            read = _labels if wishes.is_chain(name) else _numbers
            if name not in frame:
                raise UsageError(f"{file}: from line {block[0][0]} on, `{name}` is no longer like the rows above")
            pieces.append(read(file, frame[name], block, dialect))
        numbers += [number for number, _ in block]
    if not parts:
        raise UsageError(f"{file} holds no draws: expected a line of names, then a line of numbers for each draw")
    return {name: np.concatenate(parts.pop(name)) for name in list(parts)}, numbers


def _usable(file: Path, frame: pd.DataFrame, wishes: Wishes, notes: Notes) -> list[str]:
    words = [name for name in frame.columns if not wishes.is_chain(name) and _is_text(frame[name])]
    if words:
        notes.sentences.append(f"{file}: there are no numbers in {quoted(words)}, which was left out")
    return list(frame.columns.drop(words))


def _warm_up(file: Path, numbers: list[int], comments: list[Line], notes: Notes) -> int:
    end = next((number for number, text in comments if _END_OF_WARM_UP in text.lower()), 0)
    count = bisect.bisect(numbers, end)
    if count == len(numbers):
        raise UsageError(f"{file} holds no draws after its warm-up")
    if count:
        notes.sentences.append(f"the {count:,} draws that are marked as warm-up were left out")
    return count


def _blocks(file: Path, rows: Iterator[Line], dialect: Dialect, notes: Notes) -> Iterator[list[Line]]:
    """Group the rows, without a last one that is unfinished."""
    block: list[Line] = []
    size = 0
    for row in rows:
        if size > _BLOCK:
            yield block
            block, size = [], 0
        block.append(row)
        size += len(row[1])
    if block and _cut_short(block, dialect):
        notes.sentences.append(
            f"{file}: the last line ({block.pop()[0]}) is cut short, as by a run in progress, and was left out"
        )
    if block:
        yield block


def _cut_short(block: list[Line], dialect: Dialect) -> bool:
    """Tell whether the last row lacks values, or ends in part of a number, such as ``1.5e-``."""
    text = block[-1][1]
    last = cells(text, dialect.separator)
    width = max((index + 1 for index, name in enumerate(dialect.names) if name), default=0)
    if len(last) < width:
        return True
    above = cells(block[0][1], dialect.separator)
    return not text.endswith("\n") and is_number(above[-1]) and not is_number(last[-1])


def _require_whole_rows(file: Path, block: list[Line], dialect: Dialect) -> None:
    """pandas would pad a short row, and take a long one to begin with an index."""
    separator, width = dialect.separator, len(dialect.names)
    for number, text in block:
        if text.count('"') % 2:
            raise UsageError(f"{file}, line {number}: a quotation mark is not closed")
        if (separator == " " or text.count(separator) != width - 1) and len(row := cells(text, separator)) != width:
            raise UsageError(f"{file}, line {number}: there are {len(row)} values for {width} columns")


def _parse(file: Path, block: list[Line], dialect: Dialect, wishes: Wishes) -> pd.DataFrame:
    _require_whole_rows(file, block, dialect)
    frame = pd.read_csv(
        io.BytesIO("".join(text for _, text in block).encode()),
        sep=r"\s+" if dialect.separator == " " else dialect.separator,
        decimal=dialect.decimal,
        header=None,
        names=range(len(dialect.names)),
        index_col=False,
        na_filter=False,
        skipinitialspace=True,
        low_memory=False,
        dtype={index: str for index, name in enumerate(dialect.names) if wishes.is_chain(name)},
    )
    names = _kept_names(frame, dialect)
    return frame[list(names)].rename(columns=names)


def _kept_names(frame: pd.DataFrame, dialect: Dialect) -> dict[int, str]:
    """The first column has no name when it holds row names, and the last when lines end with a separator."""
    kept = [index for index, name in enumerate(dialect.names) if name or (index and any(frame[index] != ""))]
    numbered = {0: ROW_NAMES} if is_whole(frame[0].to_numpy()) else {}
    return numbered | {index: dialect.names[index] or f"column {index + 1}" for index in kept}


def _is_text(column: "pd.Series[Any]") -> bool:
    """Tell a column of labels from one of numbers with a fault in it."""
    if column.dtype.kind in "biuf":
        return False
    return not column.astype(str).str.match(r"(?i)\W*(\d|(nan|inf|infinity|true|false)\s*$)").any()


def _labels(file: Path, column: "pd.Series[Any]", block: list[Line], dialect: Dialect) -> NDArray[Any]:
    words = [str(cell).strip() for cell in column]
    if not all(words):
        raise UsageError(f"{file}, line {block[words.index('')][0]}, column `{column.name}`: the value is missing")
    return np.strings.rjust(np.array(words), 12)  # so that chain 10 sorts after chain 9


def _numbers(file: Path, column: "pd.Series[Any]", block: list[Line], dialect: Dialect) -> NDArray[Any]:
    if column.dtype.kind in "biuf":
        return column.to_numpy()
    words = [_WORDS.get(word.lower(), word) for word in (str(cell).strip() for cell in column)]
    for (line, _), word in zip(block, words, strict=True):
        if problem := _problem(word, dialect.decimal):
            raise UsageError(f"{file}, line {line}, column `{column.name}`: {problem}")
    return np.array([float(word.replace(",", ".")) for word in words])


def _problem(word: str, decimal: str) -> str:
    """Say why a cell cannot be read as a number, if it cannot."""
    if not word:
        return "the value is missing"
    if not is_number(word):
        return f"{word[:40]!r} is not a number"
    if {".": ",", ",": "."}[decimal] in word:
        return f"{word[:40]!r} is not a number (the decimal mark in this file is {decimal!r})"
    return ""
