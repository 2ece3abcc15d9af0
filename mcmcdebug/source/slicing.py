"""Slice the user's source backwards: find the statements that a name's value may come from."""

import ast
from collections.abc import Callable, Sequence
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.marks import Line
from mcmcdebug.source.syntax import LOOPS, body, calls, changes, in_scope, last_name, reads
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import numeric

# Draws whose first argument may well be negative.
_LOCATED = frozenset({"normal", "gauss", "lognormal", "laplace", "logistic", "multivariate_normal", "uniform", "rvs"})


def origin(frames: Sequence[tuple[FrameType, int]]) -> Line | None:
    """Follow the value that made a call fail back to the statement that made it out of good ones.

    That is a NaN, or else an infinity, or else a negative number that is no location. `frames` are the user's, the
    innermost first, each with its line. They still hold their variables.
    """
    kinds = (np.isnan, reads), (np.isinf, reads), (lambda array: array < 0, _factors)
    return next(filter(None, (_origin(frames, *kind) for kind in kinds)), None)


def _origin(
    frames: Sequence[tuple[FrameType, int]], is_bad: Callable[[Any], Any], passing: Callable[[ast.AST], set[str]]
) -> Line | None:
    """`passing` gives the names in an expression from which it may have the bad value."""
    found = None
    for frame, line in frames:
        text = Text.of(frame.f_code.co_filename)
        if (statement := text.statement_at(line)) is None:
            return found
        earlier = _run_before(text, statement)
        while True:
            values = {name: numeric(frame.f_locals.get(name)) for name in passing(_head(statement))}
            if not (bad := {name for name, value in values.items() if value is not None and is_bad(value).any()}):
                return found
            if not (setting := [node for node in earlier if changes(node) & bad]):
                break  # it was passed in
            statement = setting[-1]
            earlier, found = earlier[: earlier.index(statement)], text.line(statement)
    return found


def _head(statement: ast.stmt) -> ast.AST:
    return getattr(statement, "test", None) or getattr(statement, "iter", None) or statement


def _factors(node: ast.AST) -> set[str]:
    """Return the names that an expression takes its sign from: not the terms of a sum, nor the location of a draw."""
    if isinstance(node, ast.Name):
        return reads(node)
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult | ast.Div):
        return set().union(*map(_factors, calls(node)))
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and last_name(node) in _LOCATED:
        parts = [*node.args[1:], *(word.value for word in node.keywords if word.arg not in ("loc", "mean", "mu"))]
    return set().union(*map(_factors, parts))


def _run_before(text: Text, statement: ast.stmt) -> list[ast.stmt]:
    """Return the assignments that may have run before a statement, in order. In a loop, the later ones have too."""
    scope = text.scope(statement)
    nodes = (node for top in body(scope) for node in in_scope(top))
    assignments: list[ast.stmt] = [
        node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
    ]
    around = takewhile(lambda node: node is not scope, text.around(statement))
    loops = [node for node in around if isinstance(node, LOOPS)]
    looped = [node for node in assignments if loops and loops[-1] in text.around(node)]
    set_up = [node for node in assignments if node.lineno < statement.lineno and node not in looped]
    return set_up + sorted(looped, key=lambda node: (node.lineno < statement.lineno, node.lineno))
