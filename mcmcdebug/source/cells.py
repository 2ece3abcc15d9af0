"""Name a line of a notebook as its author knows it: by its cell, and its line in that cell.

A notebook file is run as one script, in which a comment heads each cell. That script is kept in `linecache` under the
notebook's path. In a running notebook each cell is a file of its own, with a name that only IPython can explain.
"""

import linecache
import os
import re
import sys
from dataclasses import replace

from mcmcdebug.core.results import Excerpt, Source

HEADING = "# notebook cell "
"""Followed by the cell's number. Cells are counted from 1 at the top, Markdown ones too."""

_LINE = re.compile(r"""(?P<file>[^"\n]*?\.ipynb)(?P<joint>:|", line )(?P<line>\d+)""")
_RUNNING = re.compile(r"""<ipython-input-[\w-]+>|[^\s"']*ipykernel_\d+[/\\]\d+\.py""")
_scripts: dict[str, list[str]] = {}


def remember(file: str, script: str) -> None:
    """Have tracebacks and marked lines read `script` as the text of the notebook `file`."""
    lines = re.findall(r".*\n", script)
    linecache.cache[file] = (len(script), None, lines, file)
    _scripts[os.path.basename(file)] = lines


def cell_of(file: str, line: int) -> tuple[int, range] | None:
    """Return the number of the cell that holds a line of a notebook's script, and all the lines of that cell."""
    lines = _scripts[max(names, key=len)] if (names := [name for name in _scripts if file.endswith(name)]) else []
    headings = [at for at, text in enumerate(lines, 1) if text.startswith(HEADING)]
    if not (before := [at for at in headings if at <= line]):
        return None
    end = min((at for at in headings if at > line), default=len(lines) + 1)
    return int(lines[before[-1] - 1].removeprefix(HEADING)), range(before[-1] + 1, end)


def lines_named(file: str, first: int, last: int | None = None) -> str:
    """Write some lines as ``4-9``, or for a notebook as ``cell 3:4-9``."""
    cell, lines = cell_of(file, first) or (0, range(1, 1))
    first, last = first - lines.start + 1, (last or first) - lines.start + 1
    return (f"cell {cell}:" if cell else "") + (str(first) if first == last else f"{first}-{last}")


def text_in_cells(text: str) -> str:
    """Rewrite each ``file:line`` of a notebook, and each line of a traceback."""

    def renumbered(match: re.Match[str]) -> str:
        if not (found := cell_of(match["file"], line := int(match["line"]))):
            return match[0]
        return f"{match['file']}:cell {found[0]}{match['joint']}{line - found[1].start + 1}"

    text = _LINE.sub(renumbered, text) if ".ipynb" in text else text
    return _RUNNING.sub(_running_name, text) if "ipykernel_" in text or "<ipython-" in text else text


def source_in_cell(source: Source) -> Source:
    """Cut a notebook's source down to the cell of its likeliest line, and number it from the top of that."""
    if not (found := cell_of(source.file, (*source.marked, source.line)[0])):
        return replace(source, file=text_in_cells(source.file))
    cell, lines = found

    def cut(line: int, text: str) -> Excerpt:
        kept = {at: row for at, row in enumerate(text.splitlines(keepends=True), line) if at in lines}
        return Excerpt(min(kept, default=lines.start) - lines.start + 1, "".join(kept.values()))

    shown, others = cut(source.line, source.text), [cut(other.line, other.text) for other in source.excerpts]
    marked = tuple(line - lines.start + 1 for line in source.marked if line in lines)
    reasons = tuple(why for line, why in zip(source.marked, source.reasons, strict=False) if line in lines)
    excerpts = tuple(other for other in others if other.text)
    return Source(source.file, shown.line, shown.text, marked, excerpts, cell, reasons)


def _running_name(match: re.Match[str]) -> str:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    words = (
        shell.compile.format_code_name(os.path.abspath(match[0]) if os.sep in match[0] else match[0]) if shell else ()
    )
    return " ".join(words) if words else match[0]
