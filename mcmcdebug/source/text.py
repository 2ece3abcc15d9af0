"""The text of one of the user's files, and the way around its syntax tree."""

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

from mcmcdebug.core.marks import Line, parsed

Function = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class Text:
    """What a file holds, or would hold after an edit."""

    file: str
    content: str

    @staticmethod
    def of(file: str) -> "Text":
        """Read a file, or a notebook's cell. Code whose text is not to be had is empty."""
        return _shared(file, "".join(linecache.getlines(file)))

    @cached_property
    def tree(self) -> ast.Module:
        """Its syntax, which must not be changed."""
        return parsed(self.content)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """The node that directly contains each other one."""
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that contain one, the nearest first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def line(self, node: ast.expr | ast.stmt) -> Line:
        """Return the line on which a node begins."""
        return Line(self.file, node.lineno)

    def scope(self, node: ast.AST) -> Function | ast.Module:
        """Return the function that a node lies in, or else the module."""
        return next(outer for outer in self.around(node) if isinstance(outer, Function | ast.Module))

    def statement(self, node: ast.AST) -> ast.stmt:
        """Return the statement that a node is part of."""
        return next(outer for outer in (node, *self.around(node)) if isinstance(outer, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt | None:
        """Return the innermost statement that covers a line."""
        statements = (node for node in ast.walk(self.tree) if isinstance(node, ast.stmt))
        covering = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
        return covering[-1] if covering else None

    @cached_property
    def decorated(self) -> dict[int, ast.FunctionDef]:
        """The functions that have decorators, by the line of the first."""
        functions = (node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef))
        return {function.decorator_list[0].lineno: function for function in functions if function.decorator_list}

    def span(self, node: ast.expr) -> tuple[int, int]:
        """Return the offsets in `content` at which an expression starts and ends."""
        end = node.end_lineno or node.lineno, node.end_col_offset or 0
        return self._offset(node.lineno, node.col_offset), self._offset(*end)

    def written(self, node: ast.expr) -> str:
        """Return an expression as the user wrote it."""
        return self.content[slice(*self.span(node))]

    @cached_property
    def _lines(self) -> list[tuple[int, bytes]]:
        lines = self.content.split("\n")
        starts = accumulate((len(line) + 1 for line in lines), initial=0)
        return list(zip(starts, map(str.encode, lines), strict=False))

    def _offset(self, line: int, column: int) -> int:
        start, encoded = self._lines[line - 1]
        return start + len(encoded[:column].decode())  # Python counts columns in bytes


_shared = lru_cache(maxsize=32)(Text)
