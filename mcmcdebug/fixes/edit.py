"""One edit of one expression, written as the user would write it, and as a diff."""

import ast
import difflib
import os
import re
import tokenize
from dataclasses import dataclass
from functools import cached_property

from mcmcdebug.core.boundary import is_library
from mcmcdebug.core.marks import Line, real_paths
from mcmcdebug.source.text import Text

# These stand for parentheses that are left out of the edited text wherever it means the same without them.
OPEN, CLOSE = "\ue000", "\ue001"
_PARENTHESES = str.maketrans(OPEN + CLOSE, "()")
_INNERMOST = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")


@dataclass(frozen=True)
class Edit:
    """Put `new` in the place of `node`.

    Attributes
    ----------
    cost
        How unlikely a slip it undoes, as minus a log chance.
    constants
        The names of those that it brings in.
    """

    text: Text
    node: ast.expr
    new: str
    cost: float
    constants: tuple[str, ...] = ()

    @property
    def line(self) -> Line:
        """Where it begins."""
        return self.text.line(self.node)

    def within(self, outer: ast.expr) -> str:
        """Return the edited text of an expression that holds the node."""
        (first, last), (start, end) = self.text.span(outer), self.text.span(self.node)
        content = self.text.content
        return f"({content[first:start]}({self.new.translate(_PARENTHESES)}){content[end:last]})"

    @cached_property
    def content(self) -> str:
        """The text of the edited file, with no parentheses that it does not need."""
        start, end = self.text.span(self.node)
        before, new, after = self.text.content[:start], grouped(self.new), self.text.content[end:]
        if before.endswith("(") and after.startswith(")") and not re.search(r"[\w)\]]\($", before):
            before, new, after = before[:-1], grouped(new), after[1:]

        def meaning(middle: str) -> str:
            try:
                return ast.dump(ast.parse(before + middle.translate(_PARENTHESES) + after))
            except SyntaxError:
                return ""

        meant = meaning(new)
        while found := _INNERMOST.search(new):
            bare, kept = (f"{new[: found.start()]}{form}{new[found.end() :]}" for form in (found[1], f"({found[1]})"))
            new = bare if meaning(bare) == meant else kept
        return before + new + after

    def diff(self) -> str | None:
        """Return a patch for ``git apply`` in the working folder, or None if the file does not hold the text."""
        path = real_paths(os.path.abspath(self.text.file))
        try:
            with open(path, "rb") as stream:
                is_utf8 = tokenize.detect_encoding(stream.readline)[0] == "utf-8"
                stream.seek(0)
                held = stream.read().decode() if is_utf8 else ""
            name = _from_here(path)
        except (OSError, ValueError, SyntaxError):  # a notebook's cell, or a file on another drive
            held, name = self.text.content, os.path.basename(path)
        if held.replace("\r\n", "\n").rstrip("\n") != self.text.content.rstrip("\n"):
            return None
        edited = self.content if held.endswith("\n") else self.content.removesuffix("\n")
        edited = edited.replace("\n", "\r\n") if "\r\n" in held else edited
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", content) for content in (held, edited))
        lines = difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1)
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _from_here(path: str) -> str:
    """Write a path from the working folder; or, so as not to give away where it lies, from its package or alone."""
    folder = real_paths(os.getcwd())
    common = os.path.commonpath([path, folder])
    if common != folder and is_library(path):
        path, folder = path.rpartition(f"-packages{os.sep}")[2], os.curdir
    elif common != folder and common == os.path.dirname(common):
        return os.path.basename(path)
    return os.path.relpath(path, folder).replace(os.sep, "/")


def grouped(expression: str) -> str:
    """Put an expression in parentheses that stay only if they are needed."""
    return OPEN + expression + CLOSE
