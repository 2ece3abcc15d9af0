"""Run the program's statements so that they arrive at a state of our choosing, and its caches follow.

After ``k = draw(...)`` that is to be stored by ``z[i] = k``, `k` is set to the ``z[i]`` that we want. The program's
own ``counts[k] += 1`` then does the rest. If `k` is a proposal, it is also made to be accepted.
"""

import ast
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.values import Params, flatten
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import LoopLayout, Watch
from mcmcdebug.loops.state.forms import numbers
from mcmcdebug.loops.state.places import Index, Item, Place, Scope
from mcmcdebug.loops.state.variables import Holder, Variable
from mcmcdebug.source import syntax

_VALUE = "__mcmcdebug_value__"


@dataclass(frozen=True)
class _Nudge:
    """Give `target` the part of a param that `pick` takes from it. `store` is for a target that is no plain name."""

    param: str
    holder: Holder
    pick: CodeType | None
    target: str
    store: CodeType | None

    def apply(self, scope: Scope, params: Params) -> None:
        # The variable may be another that has the same name. The replay test finds out if any harm is done.
        with suppress(NameError, LookupError, TypeError, ValueError, AttributeError, StopIteration):
            value = self.holder.converted(params[self.param], scope)
            if self.pick is not None:
                value = eval(self.pick, scope.frame.f_globals, ChainMap({_VALUE: value}, scope.locals))
            if self.store is not None:
                exec(self.store, scope.frame.f_globals, ChainMap({_VALUE: value}, scope.locals))
            else:
                scope.put(Place(self.target), _like(scope.get(Place(self.target)), value))


def _like(old: Any, new: Any) -> Any:
    """Labels that are kept in an array of floats are still drawn as integers."""
    return int(new) if isinstance(old, int | np.integer) and np.ndim(new) == 0 and new == int(new) else new


class Assignments:
    """The points of a program at which a param is stored, or is about to be."""

    def __init__(self, program: Program, layout: LoopLayout, variables: Sequence[Variable]) -> None:
        self._variables = variables
        self._forks: list[tuple[int, int, bool]] = []
        self._nudges: dict[int, list[_Nudge]] = {}
        holders = {
            holder.place.name: (variable.name, holder)
            for variable in variables
            for at_position in reversed(variable.holders)
            for holder in reversed(at_position)
            if not _is_part(holder.place)
        }
        for statement in program.statements:
            for target, value in _assignments(statement.node):
                if found := holders.get(syntax.last_name(target)):
                    self._add(statement, target, value, *found)
        self._steered = frozenset(self._nudges)
        # Where both branches store a variable, the proposal is the one that was made last.
        self._forced = {number: branch for _, number, branch in sorted(self._forks)}
        self._starts = frozenset(_after_starts(program, layout, variables)) - set(layout.body)

    def towards(self, params: Params) -> Watch:
        """Return a watch that steers the statements of a pass."""

        def listen(statement: Statement, frame: FrameType) -> None:
            for nudge in self._nudges[statement.number]:
                nudge.apply(Scope(frame), params)

        return Watch(self._steered, listen, self._forced)

    def stored_before(self, statement: Statement) -> set[str]:
        """Return the params that the statement before this one stores, or draws for storing."""
        return {nudge.param for nudge in self._nudges[statement.number]}

    def from_start(self, params: Params, *, origins: bool) -> Watch:
        """Return a watch that replaces each starting value, and perhaps its `origins`, as soon as it is chosen."""

        def listen(statement: Statement, frame: FrameType) -> None:
            scope = Scope(frame)
            for variable in self._variables:
                for holder in variable.holders[0]:
                    _replace_start(holder, scope, params[variable.name], is_entry=_is_part(holder.place))
                if origins:
                    for holder in variable.origins:
                        _replace_start(holder, scope, params[variable.name], is_entry=bool(holder.place.path))

        return Watch(self._starts, listen)

    def _add(self, statement: Statement, target: ast.expr, value: ast.expr, param: str, holder: Holder) -> None:
        indices = _indices(target)
        if holder.place.is_history and indices:
            if not _is_whole_row(indices):
                return
            indices = []
        pick = _compiled(_VALUE + "".join(f"[{_text(index)}]" for index in indices), "eval") if indices else None
        if not isinstance(statement.node, ast.Expr):
            self._nudge(statement, param, holder, pick, target)
        source = _copied_name(value)
        if source and (maker := _maker(statement, source.id)):
            is_proposal = not _only_reads(maker, target)
            if is_proposal:
                self._nudge(maker, param, holder, pick, source)
            self._forks += [(maker.number, fork, branch == is_proposal) for fork, branch in _forks(maker, statement)]

    def _nudge(self, after: Statement, param: str, holder: Holder, pick: CodeType | None, target: ast.expr) -> None:
        text = ast.unparse(target)
        store = None if isinstance(target, ast.Name) else _compiled(f"{text} = {_VALUE}", "exec")
        if store is None or not syntax.calls(target):
            self._nudges.setdefault(after.following.number, []).append(_Nudge(param, holder, pick, text, store))


def _replace_start(holder: Holder, scope: Scope, value: Any, *, is_entry: bool) -> None:
    """The start may be an argument or a global, which is not ours to change."""
    old = numbers(scope.get(holder.place))
    if old is None or old.size != flatten(value).size:
        return
    whole = Place(holder.place.variable, holder.place.path[:-1])
    if is_entry and not whole.is_history and isinstance(vector := scope.get(whole), np.ndarray | list | dict):
        scope.put(whole, vector.astype(float) if isinstance(vector, np.ndarray) else vector.copy())
    holder.put(scope, value, rebind=True)


def _after_starts(program: Program, layout: LoopLayout, variables: Sequence[Variable]) -> Iterator[int]:
    """Yield the statements of the set-up that follow the choice of a starting value."""
    loop = program.statements[layout.loop]
    places = [holder.place for variable in variables for holder in (*variable.holders[0], *variable.origins)]
    names = {place.name for place in places} | {place.variable for place in places}
    anywhere = {place.name for place in places if place.name != place.variable}
    for statement in program.statements:
        if statement.is_ours or statement.lies_in(loop) or isinstance(statement.suite.owner, ast.ClassDef):
            continue
        is_near = statement.suite.scope is loop.suite.scope
        stored = set(map(syntax.last_name, syntax.stores(statement.node))) | syntax.mutates(statement.node)
        if stored & (names if is_near else anywhere):
            yield statement.following.number
        if is_near and statement.suite.owner is loop.suite.scope and statement.number == statement.suite.number:
            yield statement.number


def _is_part(place: Place) -> bool:
    last = place.path[-1] if place.path else None
    return isinstance(last, Index) or (isinstance(last, Item) and isinstance(last.key, int) and last.key >= 0)


def _assignments(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(node, ast.AugAssign):
        yield node.target, ast.Constant(None)
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            targets = target.elts if isinstance(target, ast.Tuple) else [target]
            values = node.value.elts if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple) else []
            yield from zip(targets, values or [node.value] * len(targets), strict=False)
    match node:
        case ast.Expr(ast.Call(ast.Attribute(history, "append"), [value])):
            yield history, value


def _indices(target: ast.expr) -> list[ast.expr]:
    """Return the subscripts that follow the name: those of ``state["z"][d][n]`` are ``d`` and ``n``."""
    if not isinstance(target, ast.Subscript) or isinstance(getattr(target.slice, "value", None), str):
        return []
    return [*_indices(target.value), target.slice]


def _is_whole_row(indices: list[ast.expr]) -> bool:
    parts = indices[0].elts if isinstance(indices[0], ast.Tuple) else indices
    return len(indices) == 1 and sum(ast.unparse(part) not in (":", "...") for part in parts) == 1


def _text(index: ast.expr) -> str:
    return ", ".join(map(ast.unparse, index.elts)) + "," if isinstance(index, ast.Tuple) else ast.unparse(index)


def _copied_name(value: ast.expr) -> ast.Name | None:
    if isinstance(value, ast.Call) and syntax.last_name(value) in ("copy", "int", "float"):
        value = value.args[0] if value.args else getattr(value.func, "value", value)
    return value if isinstance(value, ast.Name) else None


def _maker(statement: Statement, name: str) -> Statement | None:
    """Return the last statement before this one, in its own suite or one around it, that changes a variable."""
    makers = [other for other in statement.preceding if name in syntax.changes(other.node)]
    if makers:
        return makers[-1]
    parent = statement.suite.parent
    return None if parent is None or parent.after else _maker(parent, name)


def _forks(maker: Statement, store: Statement) -> Iterator[tuple[int, bool]]:
    """Yield each ``if`` between two statements, and the way that it goes to reach the second."""
    while store.suite is not maker.suite and (parent := store.suite.parent):
        if isinstance(parent.node, ast.If):
            yield parent.number, store.suite is parent.body
        store = parent
    for statement in maker.suite.statements:
        node = statement.node
        leaves = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue)
        if leaves and maker.number < statement.number < store.number:
            yield statement.number, False


def _only_reads(statement: Statement, target: ast.expr) -> bool:
    """``old = x[i]`` keeps a value in order to put it back."""
    node = statement.node
    return isinstance(node, ast.Assign) and ast.unparse(node.value).removesuffix(".copy()") == ast.unparse(target)


def _compiled(text: str, mode: str) -> Any:
    return compile(text, "<frozen mcmcdebug>", mode)
