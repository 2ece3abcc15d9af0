"""The CODA files of JAGS and BUGS.

A chain's file has two columns, iteration and value, with one variable after another. The index has a line for each
variable: its name, and its first and last row in the chain's file, counting from 1.
"""

import re
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np

from mcmcdebug.chains.readers.reading import Columns, Notes
from mcmcdebug.chains.readers.text import TextTable, content_lines
from mcmcdebug.core.errors import UsageError

_INDEX_NAME = re.compile(r".*index\.\w+|.*\.ind", re.IGNORECASE)
# JAGS writes STEMchain1.txt and STEMindex.txt; WinBUGS, coda1.txt and codaIndex.txt.
_CHAIN_NUMBER = re.compile(r"(chain)?\d+$", re.IGNORECASE)
_INDEX_LINE = re.compile(r'"?(.*?[^\s,;"])"?[\s,;]+"?(\d+)"?[\s,;]+"?(\d+)"?[\s,;]*')


def is_index(file: Path) -> bool:
    """Tell whether a file of text is a CODA index: its first variable begins at row 1, and each next one follows on.

    For a file that is named like one, the first will do, so that a fault further down is reported as such.
    """
    due = 1
    for _, text in islice(content_lines(file), 1 if _INDEX_NAME.fullmatch(file.name) else None):
        match = _INDEX_LINE.fullmatch(text.strip())
        if not (match and match[1][0].isalpha() and int(match[2]) == due):
            return False
        due = int(match[3]) + 1
    return due > 1


def read(file: Path, table: TextTable, given: list[Path], notes: Notes) -> Columns | None:
    """Return the variables of a CODA chain, or None for another kind of table. `given` are the indexes at hand."""
    if table.named or len(table.columns) != 2:
        return None
    iterations, values = table.columns.values()
    if (iterations != np.round(iterations)).any():
        return None
    index = _index_for(file, given)
    if index is not None:
        return _variables(file, index, iterations, values, notes)
    if "coda" in file.name.lower() or _counts_again(iterations):
        raise UsageError(
            f"{file} looks like CODA output from JAGS or BUGS, which cannot be read without its index: name that "
            f"file too, or put it beside this one as {_CHAIN_NUMBER.sub('', file.stem)}index.txt"
        )
    return None


def _index_for(file: Path, given: list[Path]) -> Path | None:
    if len(given) == 1:
        return given[0]
    stem = _CHAIN_NUMBER.sub("", file.stem)
    names = {f"{stem}index{file.suffix}".lower(), f"{stem}index.txt".lower(), f"{file.stem}.ind".lower()}
    names |= {re.sub(r"chain\d*", "index", file.name.lower())} - {file.name.lower()}
    return next((path for path in [*given, *sorted(file.parent.iterdir())] if path.name.lower() in names), None)


def _counts_again(iterations: np.ndarray) -> bool:
    """Tell whether a column counts up in even steps, and then starts again."""
    steps = np.diff(iterations.astype(float))
    if not (steps < 0).any():
        return False
    usual = np.median(steps)
    return bool(usual > 0 and np.mean(steps == usual) > 0.8)


def _rows(index: Path) -> dict[str, slice]:
    """Return the rows that an index gives to each variable."""
    rows: dict[str, slice] = {}
    due = 1
    for number, text in content_lines(index):
        match = _INDEX_LINE.fullmatch(text.strip())
        if not match or int(match[3]) < int(match[2]):
            raise UsageError(f"{index}, line {number}: expected a name, its first row and its last, as in `mu 1 1000`")
        name, first, last = match[1], int(match[2]), int(match[3])
        if name in rows:
            raise UsageError(f"{index}, line {number}: `{name}` is listed twice")
        if first != due:
            raise UsageError(f"{index}, line {number}: `{name}` begins at row {first}, but {due} is next")
        rows[name], due = slice(first - 1, last), last + 1
    return rows


def _variables(file: Path, index: Path, iterations: np.ndarray, values: np.ndarray, notes: Notes) -> Columns:
    rows = _rows(index)
    listed = max((own.stop for own in rows.values()), default=0)
    if listed != len(values):
        raise UsageError(f"{index} lists {listed:,} rows, but {file} has {len(values):,}; are they from the same run?")
    for name, own in rows.items():
        if (np.diff(iterations[own]) <= 0).any():
            raise UsageError(f"{file}: the iterations do not rise through the rows that {index} gives to `{name}`")
    shared = reduce(np.intersect1d, (iterations[own] for own in rows.values()))
    if not shared.size:
        raise UsageError(f"{file}: there is no iteration at which every variable was saved")
    if shared.size * len(rows) < listed:
        notes.sentences.append(f"only the {shared.size:,} iterations at which every variable was saved were used")
    return {name: values[own][np.searchsorted(iterations[own], shared)] for name, own in rows.items()}
