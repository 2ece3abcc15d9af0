"""Compare measured numbers with implied ones, and set them side by side."""

from collections.abc import Iterable

import numpy as np

from mcmcdebug.core.results import Table
from mcmcdebug.core.values import Floats

# An explanation may leave this share of the discrepancy, or this much of it outright, to numerical error.
RELATIVE, ABSOLUTE = 1e-3, 2e-5


def equal(a: Floats | float, b: Floats | float, size: Floats | float | None = None) -> bool:
    """Tell whether measurements agree, beside their `size`, which by default is that of `b`."""
    return bool(np.all(np.abs(a - b) <= ABSOLUTE + RELATIVE * np.abs(b if size is None else size)))


def side_by_side(title: str, columns: Iterable[str], rows: dict[str, Floats]) -> Table:
    """Make a table of two rows of numbers, each column with enough digits to show a difference."""
    cells = [told_apart(*pair) for pair in zip(*rows.values(), strict=True)]
    return Table(title, ("", *columns), tuple((name, *(pair[i] for pair in cells)) for i, name in enumerate(rows)))


def selection(shown: int, total: int) -> str:
    """Return the end of a title, to say that only the values on which the two sides differ most are shown."""
    return f" (of {total:,}, the {shown} that differ most)" if shown < total else ""


def told_apart(a: float, b: float) -> tuple[str, str]:
    """Write two numbers with enough digits to show a difference."""
    gap = 0.0 if np.isinf([a, b]).any() else abs(a - b) / max(abs(a), abs(b), 1e-300)
    digits = int(np.clip(2 - np.log10(gap), 4, 8)) if gap > 1e-6 else 4
    return f"{a:.{digits}g}", f"{b:.{digits}g}"
