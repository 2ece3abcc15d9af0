"""Find the arrays and lists in which a program records its chain, and which row is the present one."""

import ast
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.state.places import LAST, LAST_COLUMN, Place, Row, Scope, Step, parse
from mcmcdebug.source import syntax

Rows = dict[Place, tuple[Step, ...]]
"""For each history, the entries that may hold the state, the oldest first."""

PASSES = 10
"""How many passes it takes to tell."""

# Rows that are looked at: those that the passes can reach, with some to spare.
_WINDOW = 3 * PASSES
# An array with no more numbers than this is copied whole.
_SMALL = 2000
# The row that a pass writes is at most this far from the number of the pass.
_FURTHEST = 3


def window(value: Any, rows: int = _WINDOW) -> Any:
    """Return the start of an array or list that may have a million rows."""
    if isinstance(value, list):
        return value[: max(rows, _SMALL)]
    if not isinstance(value, np.ndarray) or value.size <= _SMALL:
        return value
    return value[(*[slice(None)] * int(np.argmax(value.shape)), slice(rows))]


def containers(scope: Scope, names: Collection[str]) -> dict[Place, Any]:
    """Copy the start of every array and list."""
    found = {place: value for place, value in scope.walk(names, {}) if isinstance(value, list | np.ndarray)}
    return {place: window(value).copy() for place, value in found.items()}


def rows_of(looks: Sequence[dict[Place, Any]]) -> Rows:
    """Return the histories, from the containers at the top of each of the first passes."""
    found: Rows = {}
    for place in looks[-1]:
        copies = [look.get(place) for look in looks]
        if len(copies) > 3 and all(type(copy) is type(copies[-1]) for copy in copies[1:]):
            pairs = list(enumerate(pairwise(copies)))[1:]
            if rows := _list_rows(pairs) if isinstance(copies[-1], list) else _array_rows(pairs):
                found[place] = rows
    return found


def rows_written(loop: Statement, scope: Scope) -> Rows:
    """Return the histories into which a ``for`` loop stores by its counter. A run of zeros leaves no trace in one."""
    counting = syntax.binds(loop.node.target) if isinstance(loop.node, ast.For) else set()
    found: Rows = {}
    for target in syntax.stores(loop.node):
        if isinstance(target, ast.Subscript) and not syntax.calls(target) and not _has_index(target.value):
            indices = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
            for axis, index in enumerate(indices):
                if _is_counted(index, counting) and isinstance(row := scope.evaluate(index), int):
                    place, offset = parse(ast.unparse(target.value)), row - scope.passes
                    chain = _chain(indices[0], loop, scope) if axis else None
                    if isinstance(scope.get(place), list | np.ndarray) and 0 <= offset <= _FURTHEST:
                        found.setdefault(place, (Row(axis, offset - 1, chain), Row(axis, offset, chain)))
    return found


def _chain(index: ast.expr, loop: Statement, scope: Scope) -> int | None:
    """Return the value of an index that counts the passes of a loop around this one."""
    outer = loop.suite.parent
    if isinstance(index, ast.Name) and outer and isinstance(outer.node, ast.For):
        value = scope.evaluate(index)
        return value if index.id in syntax.binds(outer.node.target) and isinstance(value, int) else None
    return None


def _has_index(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Subscript) and not isinstance(part.slice, ast.Constant) for part in ast.walk(node))


def _is_counted(index: ast.expr, counting: set[str]) -> bool:
    if syntax.is_sum(index) and isinstance(index.right, ast.Constant):
        index = index.left
    return isinstance(index, ast.Name) and index.id in counting


def _list_rows(pairs: list[tuple[int, tuple[Any, Any]]]) -> tuple[Step, ...]:
    if all(len(new) > len(old) for _, (old, new) in pairs):
        return (LAST,)
    if any(len(new) != len(old) or len(new) < PASSES for _, (old, new) in pairs):
        return ()
    written = [
        [index - number for index, (was, now) in enumerate(zip(old, new, strict=True)) if not _same_entry(was, now)]
        for number, (old, new) in pairs
    ]
    return _rows(0, written)


def _same_entry(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, int | float) and isinstance(new, int | float) and old == new)


def _array_rows(pairs: list[tuple[int, tuple[Any, Any]]]) -> tuple[Step, ...]:
    last = pairs[-1][1][1]
    if all(old.ndim and old.ndim == new.ndim and len(new) == len(old) + 1 for _, (old, new) in pairs):
        return (LAST,)
    if all(old.ndim == 2 and new.shape == (len(old), old.shape[1] + 1) for _, (old, new) in pairs):
        return (LAST_COLUMN,)
    if last.dtype.kind not in "biuf" or any(old.shape != new.shape for _, (old, new) in pairs):
        return ()
    changed = [(number, np.nonzero(_differs(old, new))) for number, (old, new) in pairs if last.ndim]
    for axis in (axis for axis, length in enumerate(last.shape) if length > len(pairs) + 1):
        if rows := _rows(axis, [np.unique(indices[axis]) - number for number, indices in changed]):
            return rows
    return ()


def _differs(old: np.ndarray[Any, Any], new: np.ndarray[Any, Any]) -> Any:
    return (old != new) & ((old == old) | (new == new))


def _rows(axis: int, written: Sequence[Iterable[int]]) -> tuple[Step, ...]:
    """`written` has, for each pass, how far beyond its own number the rows lie that it changed."""
    each = [set(map(int, offsets)) for offsets in written]
    offsets = set().union(*each)
    if sum(map(bool, each)) < 3 or max(offsets) - min(offsets) > 1 or not 0 <= min(offsets) <= _FURTHEST:
        return ()
    return tuple(Row(axis, offset) for offset in range(min(offsets) - 1, max(offsets) + 1))
