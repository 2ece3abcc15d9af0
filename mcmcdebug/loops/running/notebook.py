"""Turn a notebook into one script, in which each line of a cell is still one line.

IPython's own transformer tells magics from Python. A magic that only wraps Python, such as ``%%time``, gives way to
that Python. Any other is left out, as is a shell command.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.marks import shown_path
from mcmcdebug.source import syntax
from mcmcdebug.source.cells import HEADING

_WRAPPERS = frozenset({"time", "timeit", "capture", "prun", "memit", "snakeviz"})
_OPTIONS = re.compile(r"(\s*(-[nrpslTD]\s*\S+|--?[a-z-]+(?=\s)))*\s*")
_MODULE = re.compile(r"\s*(?:-i\s+)?(?:\./)?([A-Za-z_]\w*)\.py\s*")
# IPython takes these for magics even with no `%`.
_UNMARKED = re.compile(r"\A(\s*)(?=(pip|conda|cd|ls|pwd|matplotlib)(\s+[\w./~-].*)?\s*\Z)")
# A cell may have these anywhere, but a script only at its top.
_FUTURE = re.compile(r"^from __future__ import [\w, ]+", re.MULTILINE)
_SKIPPED_TAGS = frozenset({"skip-execution", "raises-exception"})


def is_notebook(path: Path) -> bool:
    """Tell by its name."""
    return path.suffix == ".ipynb"


def script_of(path: Path) -> str:
    """Return the code cells, from top to bottom."""
    name, parts = shown_path(str(path)), []
    for number, source in _code_cells(path, name):
        try:
            with warnings.catch_warnings(action="ignore"):
                python = _python(source)
                compile(_FUTURE.sub("", python), name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise UsageError(
                f"{name}:cell {number}:{getattr(error, 'lineno', None) or 1} cannot be run as part of a script: "
                f"{getattr(error, 'msg', error)}. Mend the cell, or give it the tag skip-execution"
            ) from None
        parts.append(f"{HEADING}{number}\n{python}")
    script = "".join(parts)
    return "; ".join(_FUTURE.findall(script)) + "\n" + _FUTURE.sub(r"# \g<0>", script)


def _code_cells(path: Path, name: str) -> Iterator[tuple[int, str]]:
    try:
        import IPython  # noqa: F401
        import nbformat
    except ModuleNotFoundError as error:
        raise UsageError(
            f"reading a notebook needs nbformat and IPython, and {error.name} is missing: pip install nbformat ipython"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            notebook = nbformat.convert(nbformat.reader.reads(path.read_bytes()), 4)
        language = str(notebook.metadata.get("kernelspec", {}).get("language", "python"))
        cells = [(number, cell.source + "\n") for number, cell in enumerate(notebook.cells, 1) if _is_run(cell)]
    except Exception as error:  # nbformat raises whatever a damaged file leads it to
        raise UsageError(f"{name} cannot be read as a notebook: {error!s:.200}") from None
    if not language.lower().startswith("python"):
        raise UsageError(f"{name} is a notebook in {language}; md.adapters.from_program takes other languages")
    for number, source in cells:
        yield number, re.sub(r"\r\n?", "\n", source)


def _is_run(cell: Any) -> bool:
    return cell.cell_type == "code" and _SKIPPED_TAGS.isdisjoint(cell.get("metadata", {}).get("tags", ()))


def _python(source: str) -> str:
    from IPython.core.inputtransformer2 import TransformerManager

    code = re.sub(r"\A(\s*\n)+", "", source)  # the transformer would drop these lines
    blank = "\n" * (source.count("\n") - code.count("\n"))
    written = code.split("\n")
    lines = TransformerManager().transform_cell(_UNMARKED.sub(r"\1%", code)).split("\n")
    for at in (at for at in range(len(written)) if at < len(lines) and "get_ipython()" in lines[at]):
        while written[at].endswith("\\") and not lines[at].endswith("\\"):  # it has joined a magic's lines
            lines.insert(at := at + 1, "")
    for node in ast.walk(ast.parse(blank + "\n".join(lines))):
        if isinstance(node, ast.Expr | ast.Assign) and syntax.root(node.value) == "get_ipython":
            at = node.lineno - 1 - len(blank)
            if node.end_lineno == node.lineno and node.col_offset == len(lines[at]) - len(lines[at].lstrip()):
                lines[at] = lines[at][: node.col_offset] + _plain(node, written[at].strip())
    return blank + "\n".join(lines).rstrip("\n") + "\n"


def _plain(node: ast.Expr | ast.Assign, written: str) -> str:
    """Return the Python that stands for a magic."""
    arguments = [part.value for part in getattr(node.value, "args", ()) if isinstance(part, ast.Constant)]
    magic, line, body = (*map(str, arguments), "", "", "")[:3]
    kind = syntax.last_name(node.value)
    if kind == "run_cell_magic" and magic in _WRAPPERS:
        return f"# {written}\n{_python(body)}".rstrip("\n")
    if kind == "run_line_magic":
        targets = "".join(f"{ast.unparse(target)} = " for target in getattr(node, "targets", ()))
        if magic in _WRAPPERS and (code := _OPTIONS.sub("", line, count=1)):
            return targets + code
        if magic == "pylab":
            return "from pylab import *; import numpy as np, matplotlib.pyplot as plt"
        if magic == "run" and (module := _MODULE.fullmatch(line)):
            return f"from {module[1]} import *"
    return f"pass  # {written}"
