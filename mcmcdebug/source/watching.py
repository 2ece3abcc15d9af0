"""Rewrite the user's code so that the value of each expression passes through a watcher, which may note or change it.

An expression ``e`` becomes ``watcher.see(n, e)``. Lines and columns are kept, and no trace function is used.
"""

import ast
import math
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.source.syntax import last_name
from mcmcdebug.source.text import Text

# Stands for the watcher until the code is compiled. As a constant, it adds no name to the user's module.
_PLACEHOLDER = "<mcmcdebug watcher>"
_WATCHED = ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.Compare
_NOT_EVALUATED = frozenset({"annotation", "returns", "decorator_list", "pattern", "bases", "type_params"})
# The watcher asks whether to stop the code once in so many expressions.
_BETWEEN_LOOKS = 128

Change = Callable[[Any, FrameType], Any]
"""Gives the value to use in place of an expression's own, in the frame that is evaluating it."""


class Expression(NamedTuple):
    """One expression in one of the user's files."""

    text: Text
    node: ast.expr


class Seen(NamedTuple):
    """A value that an expression had, or None if that was no number or array, and the draws made by then."""

    number: int
    value: Any
    draws: int


class Endless(BaseException):
    """A changed value has made the code run far longer. Not an `Exception`, so that the code cannot swallow it."""


class Watcher:
    """What rewritten code calls.

    Attributes
    ----------
    expressions
        All that are watched, by number.
    counter
        Its ``total`` is the number of random draws so far.
    drawing
        The latest value of each call during which that number rose.
    log
        While it is a list, every value is added to it.
    changed, change
        The number of the one expression whose value is replaced, and how.
    steps
        How many expressions have been evaluated.
    is_endless
        Asked now and then. If it says so, `Endless` is raised.
    """

    def __init__(self) -> None:
        self.expressions: list[Expression] = []
        self.counter: Any = SimpleNamespace(total=0)
        self.drawing: dict[int, Any] = {}
        self.log: list[Seen] | None = None
        self.changed = -1
        self.change: Change = lambda value, frame: value
        self.steps = 0
        self.is_endless: Callable[[], bool] = lambda: False

    def see(self, number: int, value: Any) -> Any:
        """Take the value of an expression, and return the one to go on with."""
        self.steps += 1
        if not self.steps % _BETWEEN_LOOKS and self.is_endless():
            raise Endless
        if number == self.changed:
            value = self.change(value, sys._getframe(1))
        if self.log is not None:
            self.log.append(Seen(number, numeric(value), self.counter.total))
        return value

    def called(self, number: int, before: int, value: Any) -> Any:
        """Take the value of a call that began after so many draws."""
        if self.counter.total != before:
            self.drawing[number] = value
        return value

    @staticmethod
    def logarithm(function: Any) -> Any:
        """Stand in for ``math.log``, which would turn a number that notes its comparisons into a plain one."""
        return _log if function is math.log else function

    def rewrite(self, tree: ast.Module, text: Text) -> None:
        """Change a copy of a file's tree, to which others may have added, so that the user's part is watched."""
        own = {_position(node): node for node in _watched(text.tree)}
        numbers: dict[ast.AST, int] = {}
        for node in _watched(tree):
            if original := own.get(_position(node)):
                numbers[node] = len(self.expressions)
                self.expressions.append(Expression(text, original))
        _Rewriter(numbers).visit(tree)

    def plugged(self, code: CodeType) -> CodeType:
        """Return compiled code with this watcher in it."""
        return plugged_in(code, _PLACEHOLDER, self)


def plugged_in(code: CodeType, placeholder: str, value: object) -> CodeType:
    """Return compiled code in which a value takes the place of a string constant, at any depth."""
    constants = (plugged_in(c, placeholder, value) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_consts=tuple(value if type(c) is str and c == placeholder else c for c in constants))


def numeric(value: Any) -> Any:
    """Return a copy of a number or an array of numbers, as an array. Return None for anything else."""
    if isinstance(value, list | tuple) or not (isinstance(value, int | float) or hasattr(value, "__array__")):
        return None
    try:
        array = np.array(value)
    except Exception:  # a value that JAX or torch is tracing; libraries differ in what they raise
        return None
    return array if array.dtype.kind in "iuf" and array.size else None


def _log(value: Any, *base: Any) -> Any:
    is_noted = isinstance(value, float) and type(value) is not float
    return np.log(value) if is_noted and not base and float(value) > 0 else math.log(value, *base)


def _position(node: ast.expr) -> tuple[Any, ...]:
    name = last_name(node) if isinstance(node, ast.Name) else ""
    return type(node), name, *(getattr(node, a, None) for a in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


def _watched(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions that may have a number for a value. The function in a call is not one."""
    is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
    is_read = isinstance(node, _WATCHED) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, ast.expr) and (is_number or is_read) and not _is_ours(node):
        yield node
    for name, field in ast.iter_fields(node):
        for child in field if isinstance(field, list) else [field]:
            if isinstance(child, ast.AST) and name not in _NOT_EVALUATED and not isinstance(child, ast.JoinedStr):
                yield from (inner for inner in _watched(child) if name != "func" or inner is not child)


def _is_ours(node: ast.AST) -> bool:
    """Code that we have added hangs from a placeholder."""
    node = node.func if isinstance(node, ast.Call) else node
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, numbers: dict[ast.AST, int]) -> None:
        self.numbers = numbers

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if node not in self.numbers or not isinstance(node, ast.expr):
            return node
        number, value = ast.Constant(self.numbers[node]), node
        if isinstance(node, ast.Call):
            if last_name(node) == "log":
                node.func = _call("logarithm", node.func)
            value = _call("called", node, number, ast.Attribute(_attribute("counter"), "total", ast.Load()))
        return _call("see", value, number)


def _attribute(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load())


def _call(method: str, last: ast.expr, *first: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_attribute(method), [*first, last], []), last)
