"""Work out from its first lines how a text file of draws is written."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from mcmcdebug.core.errors import UsageError

Line = tuple[int, str]
"""A line's number in its file, and its text."""
Row = tuple[int, list[str]]
"""A line's number in its file, and its cells."""

# The comma comes late because, beside another separator, it is a decimal mark. None of them means spaces.
_SEPARATORS = ("\t", ";", "|", ",")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
# Such a number could be meant either way, so alone it does not show a decimal comma.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# numpy.savetxt and many programs leave a name such as `L[1,1]` unquoted. Its separators are hidden for a moment.
_INDICES, _SHIELD = re.compile(r"(?<=\w)\[[\d, ]+\]"), "\ue000"
# From the CmdStan guide, "Stan CSV file format".
_METHOD = re.compile(r"^\W*method\s*=\s*(\w+)", re.MULTILINE | re.IGNORECASE)
_NOT_MCMC = {
    "variational": "ADVI",
    "pathfinder": "Pathfinder",
    "laplace": "Laplace approximation",
    "optimize": "optimiser",
}
# A table may have lost its comments. Its columns still tell.
_COLUMNS = {
    "path__": _NOT_MCMC["pathfinder"],
    "lp_approx__": _NOT_MCMC["pathfinder"],
    "log_g__": "ADVI or Laplace approximation",
    "log_q__": _NOT_MCMC["laplace"],
    "converged__": _NOT_MCMC["optimize"],
}


@dataclass(frozen=True)
class Dialect:
    """How to read the rows. `names` has "" for a column without one; `header` is the number of the last line before."""

    separator: str
    decimal: str
    names: list[str]
    header: int
    named: bool = True


def cells(text: str, separator: str) -> list[str]:
    """Split one line."""
    if separator == " ":
        text = text.strip().replace("\t", " ")
    text = _INDICES.sub(lambda indices: indices[0].replace(separator, _SHIELD), text)
    row = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [cell.replace(_SHIELD, separator).strip() for cell in row]


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def sniff(file: Path, lines: list[Line], comment: str) -> Dialect:
    """Find the separator, the header and the decimal mark. `comment` is the last one above `lines`."""
    # Titles come first and the last line may be cut short, so those between are the surest to be rows.
    body = [text for _, text in lines[len(lines) // 2 : -1] or lines[-1:]]
    separator = _separator(body)
    width = statistics.mode(len(cells(text, separator)) for text in body)
    rows = [(number, cells(text, separator)) for number, text in lines]
    header, names = _header(rows, width) or (0, _names_in_comment(comment, separator, cells(body[0], separator)))
    decimal = _decimal_mark(rows, header)
    if not names:
        return Dialect(separator, decimal, _numbered(body[0], separator, width), header, named=False)
    if len(names) == width - 1 and separator != ",":
        # Rows end with a separator, or begin with a name as in R's write.table.
        names = [*names, ""] if _ends_with(body[0], separator) else ["", *names]
    _require_distinct(file, header, names)
    return Dialect(separator, decimal, names, header)


def _separator(body: list[str]) -> str:
    separator = next((mark for mark in _SEPARATORS if 2 * sum(mark in text for text in body) > len(body)), " ")
    if separator == "\t" and all(map(_spaced_too, body)):
        return " "
    return separator


def _spaced_too(row: str) -> bool:
    """Tell whether a row of numbers has spaces between some of them, and tabs between others."""
    words = row.split()
    return len(words) > len(list(filter(str.strip, row.split("\t")))) and all(map(is_number, words))


def _ends_with(text: str, separator: str) -> bool:
    return separator != " " and text.rstrip("\n").endswith(separator)


def _numbered(row: str, separator: str, width: int) -> list[str]:
    names = [f"column {index + 1}" for index in range(width)]
    return [*names[:-1], ""] if _ends_with(row, separator) else names


def _decimal_mark(rows: list[Row], header: int) -> str:
    numbers = [cell for number, row in rows if number > header for cell in filter(is_number, row)]
    commas = [cell for cell in numbers if "," in cell]
    points = sum("." in cell for cell in numbers)
    return "," if len(commas) > points and not all(map(_THOUSANDS.fullmatch, commas)) else "."


def _require_distinct(file: Path, header: int, names: list[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UsageError(f"{file}, line {header or 1}: two columns are named `{twice[0]}`")


def _header(rows: list[Row], width: int) -> Row | None:
    """Of the lines above the first row of numbers, the header is the first with the most names."""
    number, first = rows[0]
    filled = list(filter(None, first))
    if len(filled) > 1 and filled == [str(index) for index in range(len(filled))]:
        return number, [cell and f"column {cell}" for cell in first]  # pandas' names for columns that have none
    above = itertools.takewhile(lambda row: not _holds_draws(row[1], width), rows)
    return max(above, key=lambda row: (abs(len(row[1]) - width) <= 1, len(set(row[1]) - {""})), default=None)


def _holds_draws(row: list[str], width: int) -> bool:
    filled = list(filter(None, row))
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled) >= (width - 1) / 2


def _names_in_comment(comment: str, separator: str, row: list[str]) -> list[str]:
    """numpy.savetxt and Cobaya write their header as a comment. Separators to spare in `row` leave cells unnamed."""
    text = comment.strip().lstrip("#").strip()
    if not text:
        return []
    for mark in (separator, " "):
        names = cells(text, mark)
        if len(names) == len(row):
            return names
        if len(names) == sum(map(bool, row)):
            unused = iter(names)
            return [cell and next(unused) for cell in row]
    return []


def is_stans(file: Path, comments: str, names: Collection[str]) -> bool:
    """Tell whether a table is as Stan wrote it, with no column added. Refuse one of Stan's that is no Markov chain."""
    method = _METHOD.search(comments)
    headed, named = "stan_version" in comments.lower(), "lp__" in map(str.lower, names)
    by_method = _NOT_MCMC.get(method[1].lower()) if method and (headed or named) else None
    if maker := by_method or next((maker for column, maker in _COLUMNS.items() if column in names), None):
        raise UsageError(
            f"{file} is the output of Stan's {maker}. Its rows are not a Markov chain, so their trace and R-hat "
            "would mean nothing; give the output of the method `sample`"
        )
    return named and (headed or method is not None)
