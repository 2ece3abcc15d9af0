"""Take the user's real data and absolute paths out of a report, so that its files can be sent to someone else."""

import dataclasses
import os
import re
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from mcmcdebug.core.marks import real_paths
from mcmcdebug.core.results import CheckResult, Finding, Source
from mcmcdebug.source.cells import source_in_cell, text_in_cells

Tree = TypeVar("Tree")

NO_STATE = "left out, as it holds real data; the terminal shows it"
# This check quotes statistics of the data, such as their maximum.
_QUOTES_DATA = "posterior_predictive"

_LIBRARY = re.compile(r"""(?<!\w)(?:[A-Z]:)?[/\\][^\s"']*[/\\](?:(?:site|dist)-packages|lib/python3\.\d+)[/\\]""")
_ABSOLUTE = re.compile(r"""(?<=["'])(?:/|[A-Z]:\\)[^\n"']+|(?<![\w.)\]~…])(?:/|[A-Z]:\\)[^\s"'`:,)]+""")


def sendable(tree: Tree, real_data: Any) -> Tree:
    """Return a report, or any of its records, without the values in `real_data` and with its paths made relative."""
    cleaned: Tree = _Cleaner(real_data).cleaned(tree, strict=False)
    return cleaned


def without_scratch(tree: Tree) -> Tree:
    """Return records in which paths lead to the real files and cells, and not to the copies that were run."""

    def real(_: str, part: Any) -> Any:
        if isinstance(part, str):
            return text_in_cells(real_paths(part))
        return without_scratch(source_in_cell(part) if isinstance(part, Source) and not part.cell else part)

    cleaned: Tree = _mapped(tree, real)
    return cleaned


class _Cleaner:
    def __init__(self, real_data: Any) -> None:
        self.data = None
        if real_data is not None:
            from mcmcdebug.report.data_values import DataValues

            self.data = DataValues(real_data)

    def cleaned(self, value: Any, *, strict: bool) -> Any:
        """With `strict`, any number that could be one of the data's is hidden, however few its digits."""
        if isinstance(value, str):
            return self._text(_relative(value), strict=strict)
        if isinstance(value, Finding | CheckResult):
            strict = (value.check if isinstance(value, Finding) else value.name) == _QUOTES_DATA
        return _mapped(value, partial(self._field, strict=strict))

    def _field(self, name: str, value: Any, *, strict: bool) -> Any:
        if name == "real_data":
            return None
        if not value or name == "versions":
            return value
        if name == "state" and self.data:
            return NO_STATE
        if name in ("replay", "rerun"):
            return _command(value)
        if name == "fix" and _relative(value) != value:
            return None
        if name in ("test", "fix"):  # code with a hole in it is of no use
            return value if self._text(value, strict=False) == value else None
        if name == "plots" and self.data:
            value = tuple(plot for plot in value if not self.data.are_in(plot, strict=strict))
        return self.cleaned(value, strict=strict)

    def _text(self, text: str, *, strict: bool) -> str:
        return self.data.hidden_in(text, strict=strict) if self.data else text


def _mapped(value: Any, change: Callable[[str, Any], Any]) -> Any:
    """Apply ``change(name, part)`` to each part of a record or a container."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(value, **{name: change(name, getattr(value, name)) for name in names})
    if type(value) is dict:
        return {key: change("", part) for key, part in value.items()}
    is_points = isinstance(value, tuple) and bool(value) and isinstance(value[0], float)
    return type(value)(change("", part) for part in value) if type(value) in (tuple, list) and not is_points else value


def _relative(text: str) -> str:
    if os.sep not in text:
        return text
    folder = os.getcwd()

    def shortened(path: re.Match[str]) -> str:
        top = os.sep.join(path[0].split(os.sep)[:2])
        if top == os.sep or top == path[0] or not os.path.isdir(top):  # a division, or the end of an address
            return path[0]
        is_near = (folder + os.sep).startswith(top + os.sep)
        return os.path.relpath(path[0]) if is_near else os.path.join("…", os.path.basename(path[0]))

    if os.path.isabs(text) and os.path.exists(text):
        text = f'"{text}"'
        return _ABSOLUTE.sub(shortened, _LIBRARY.sub("", text))[1:-1]
    inside = text.replace(folder + os.sep, "") if folder != os.path.dirname(folder) else text
    return _ABSOLUTE.sub(shortened, _LIBRARY.sub("", inside))


def _command(line: str) -> str:
    """It must still run, from the same folder."""
    if not line.startswith("mcmcdebug "):
        return _relative(line)
    words = [os.path.relpath(word) if os.path.isabs(word) else word for word in shlex.split(line)]
    return shlex.join([*words[:2], *(f"./{word}" if word.startswith("-") else word for word in words[2:3]), *words[3:]])
