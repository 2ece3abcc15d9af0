"""Compile a copy of the user's file in which we can listen in before any statement, and have it left out.

Each statement ``S`` becomes ``if not board.watched[n] or board.at(n): S``. Files, lines and columns are kept, so
tracebacks and marked lines are true. No trace function is used: coverage and debuggers keep theirs.
"""

import ast
import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from mcmcdebug.core.marks import shown_path
from mcmcdebug.loops.running import pools
from mcmcdebug.source import syntax
from mcmcdebug.source.watching import plugged_in

# Stands for the board until the code is compiled. As a constant, it adds no name to the user's module.
_PLACEHOLDER = "<mcmcdebug board>"
# Calls by these names go through `Board.stand_in`, which looks at what is really being called.
_INTERCEPTED = frozenset(
    {"seed", "default_rng", "RandomState", "Random", "Generator", "PRNGKey", "manual_seed"}
    | {"sleep", "jit", "njit", "tqdm", "trange", "track"}
    | pools.NAMES
)
# These compile a function's bytecode, and could make nothing of ours.
_COMPILERS = frozenset({"vectorize", "guvectorize", "cfunc", "jitclass", "stencil", "script"})


@dataclass(eq=False)
class Suite:
    """The statements in the body of `owner`. `parent` is the statement around them, and `scope` their function."""

    file: str
    owner: ast.AST
    scope: ast.AST
    parent: "Statement | None"
    statements: list["Statement"] = field(default_factory=list)

    @property
    def number(self) -> int:
        """The number of its first statement."""
        return self.statements[0].number

    @property
    def line(self) -> int:
        """The line of its ``for``, ``while`` or ``def``."""
        return int(getattr(self.owner, "lineno", 1))


@dataclass(eq=False)
class Statement:
    """One statement as the user wrote it, or a ``pass`` of ours at the end of a suite or after a loop.

    Attributes
    ----------
    body
        The suite inside it, if it has one.
    after
        For a loop, our statement that follows it.
    """

    number: int
    node: ast.stmt
    suite: Suite
    body: Suite | None = None
    after: "Statement | None" = None

    @property
    def is_ours(self) -> bool:
        """Whether it only marks a place."""
        return isinstance(self.node, ast.Pass)

    @property
    def where(self) -> str:
        """Its file and line, as a message gives them."""
        return f"{shown_path(self.suite.file)}:{self.node.lineno}"

    @property
    def preceding(self) -> list["Statement"]:
        """The statements before it in its suite."""
        return self.suite.statements[: self.suite.statements.index(self)]

    @property
    def following(self) -> "Statement":
        """The next statement of its suite. Only our mark at the end of a suite has none."""
        return self.suite.statements[self.suite.statements.index(self) + 1]

    def lies_in(self, other: "Statement") -> bool:
        """Tell whether it is `other`, or is written inside it."""
        return self is other or (self.suite.parent is not None and self.suite.parent.lies_in(other))


Listener = Callable[[Statement, FrameType], bool]
"""Called before a watched statement. It returns whether the statement is to be run."""


class Board:
    """The switchboard that instrumented code calls. It numbers the statements of every file that it compiles.

    Attributes
    ----------
    forced
        The way that some ``if`` statements are to go, whatever their tests say.
    thread
        The one that is listened to. Any other that the program starts runs freely.
    """

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        self.statements: list[Statement] = []
        self.watched = b""
        self.listener: Listener = lambda statement, frame: True
        self.forced: Mapping[int, bool] = {}
        self.stand_in = stand_in
        self.thread = get_ident()

    def at(self, number: int) -> bool:
        """Tell the listener that a watched statement is next."""
        return get_ident() != self.thread or self.listener(self.statements[number], sys._getframe(1))

    def compile(self, tree: ast.Module, file: str, then: Callable[[ast.Module], None] = lambda tree: None) -> CodeType:
        """Return the code of a module. It does not print or plot, though it works out what it would show.

        `then` may make changes of its own to the rewritten tree.
        """
        rewritten = copy.deepcopy(tree)
        rewriter = _Rewriter(self.statements, file, syntax.display_names(tree))
        rewritten.body = rewriter.suite(tree.body, rewritten.body, Suite(file, tree, tree, None))
        then(rewritten)
        self.watched = bytes(len(self.statements))
        code = compile(ast.fix_missing_locations(rewritten), file, "exec", dont_inherit=True)
        return plugged_in(code, _PLACEHOLDER, self)


@dataclass
class _Rewriter:
    """Walks a tree and its copy side by side: the one is described, and the other changed."""

    statements: list[Statement]
    file: str
    display: set[str]

    def suite(self, originals: list[ast.stmt], copies: list[ast.stmt], suite: Suite) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        for original, twin in zip(originals, copies, strict=True):
            if _is_declaration(original):
                body.append(twin)
            elif not syntax.only_displays(original, self.display):
                body += self._statement(original, twin, suite)
            elif worked_out := syntax.calls_in_arguments(twin, self.display):
                arguments = ast.Expr(ast.Tuple(worked_out, ast.Load()))
                body += self._statement(original, ast.copy_location(arguments, twin), suite)
        body.append(self._marker(suite, suite.owner))
        return body

    def _statement(self, original: ast.stmt, twin: ast.stmt, suite: Suite) -> list[ast.stmt]:
        statement = self._add(original, suite)
        if not _is_compiled(original):
            self._descend(statement, original, twin)
            _intercept_calls(twin)
        if isinstance(twin, ast.If):
            lookup = ast.Attribute(_board("forced"), "get", ast.Load())
            twin.test = ast.copy_location(ast.Call(lookup, [ast.Constant(statement.number), twin.test], []), twin.test)
        guarded = [_guarded(statement.number, twin)]
        if isinstance(original, syntax.LOOPS):
            guarded.append(self._marker(suite, original))
            statement.after = self.statements[-1]
        return guarded

    def _descend(self, statement: Statement, original: ast.AST, twin: ast.AST) -> None:
        is_function = isinstance(original, syntax.FUNCTIONS)
        scope, parent = (original, None) if is_function else (statement.suite.scope, statement)
        for name in ("body", "orelse", "finalbody"):
            if originals := getattr(original, name, None):
                suite = Suite(self.file, original, scope, parent)
                setattr(twin, name, self._body(original, originals, getattr(twin, name), suite))
                statement.body = statement.body or suite
        for name in ("handlers", "cases"):
            for clause, twin_clause in zip(getattr(original, name, ()), getattr(twin, name, ()), strict=True):
                self._descend(statement, clause, twin_clause)

    def _body(self, owner: ast.AST, originals: list[ast.stmt], copies: list[ast.stmt], suite: Suite) -> list[ast.stmt]:
        if not isinstance(owner, ast.ClassDef):
            return self.suite(originals, copies, suite)
        for original, twin in zip(originals, copies, strict=True):
            if isinstance(original, syntax.DEFINITIONS):
                self._statement(original, twin, suite)
        return copies

    def _marker(self, suite: Suite, where: ast.AST) -> ast.stmt:
        line = getattr(where, "lineno", 1)
        node = ast.Pass(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        return _guarded(self._add(node, suite).number, node)

    def _add(self, node: ast.stmt, suite: Suite) -> Statement:
        statement = Statement(len(self.statements), node, suite)
        self.statements.append(statement)
        suite.statements.append(statement)
        return statement


def _guarded(number: int, node: ast.stmt) -> ast.stmt:
    watched = ast.Subscript(_board("watched"), ast.Constant(number), ast.Load())
    allowed = ast.Call(_board("at"), [ast.Constant(number)], [])
    test = ast.BoolOp(ast.Or(), [ast.UnaryOp(ast.Not(), watched), allowed])
    return ast.If(test, [node], [], lineno=node.lineno, end_lineno=node.lineno, col_offset=0, end_col_offset=0)


def _board(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load())


def _intercept_calls(statement: ast.stmt) -> None:
    """Route the calls in a statement's own expressions. Those in its suites have been routed already."""
    for expression in ast.iter_child_nodes(statement):
        if isinstance(expression, ast.expr | ast.withitem):
            for call in syntax.calls(expression):
                call.func = _routed(call.func)
    if isinstance(statement, ast.FunctionDef):
        statement.decorator_list = [_routed(decorator) for decorator in statement.decorator_list]


def _routed(function: ast.expr) -> ast.expr:
    if isinstance(function, ast.Name | ast.Attribute) and syntax.last_name(function) in _INTERCEPTED:
        return ast.copy_location(ast.Call(_board("stand_in"), [function], []), function)
    return function


def _is_declaration(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
    return is_docstring or is_future or isinstance(node, ast.Global | ast.Nonlocal)


def _is_compiled(node: ast.stmt) -> bool:
    return any(syntax.last_name(decorator) in _COMPILERS for decorator in getattr(node, "decorator_list", ()))
