"""What can be read off code without running it: the names that it reads and changes, and what draws or displays."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard

import numpy as np

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.While)

DRAWS = frozenset(np.random.__all__) | {"rvs", "integers", "gauss", "choices", "randrange"}
_PLOTTING = frozenset({"matplotlib", "seaborn", "plotly", "corner"})
# What `from pylab import *` brings in for drawing.
_PYLAB = frozenset({"plot", "hist", "show", "figure", "subplot", "scatter", "imshow", "title", "xlabel", "ylabel"})


def reads(node: ast.AST) -> set[str]:
    """Return the names whose values are used anywhere inside."""
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
    return names | {root(part.target) for part in ast.walk(node) if isinstance(part, ast.AugAssign)}


def binds(node: ast.AST) -> set[str]:
    """Return the names that are given a new value in the scope of `node` itself."""
    names = set()
    for part in in_scope(node):
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
            names.add(part.id)
        elif isinstance(part, DEFINITIONS):
            names.add(part.name)
        elif isinstance(part, ast.alias):
            names.add((part.asname or part.name).partition(".")[0])
    return names


def mutates(node: ast.AST) -> set[str]:
    """Return the names whose values may be changed in place: by a store into them, or by a bare method call."""
    names = set()
    for part in in_scope(node):
        if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
            names.add(root(part))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            names.add(root(part.value))
    return names - {""}


def changes(node: ast.AST) -> set[str]:
    """Return the names that are bound or changed in place."""
    return binds(node) | mutates(node)


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a statement, but not into the functions, classes and comprehensions that it defines."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                yield from in_scope(child)


def root(node: ast.AST) -> str:
    """Return the name at the start of ``a.b[i].c()``, or nothing."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    """Return ``c`` for ``a.b.c``, ``a.c[i]``, ``a["c"]`` and ``a.c()``."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Subscript):
        key = node.slice
        return key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else last_name(node.value)
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def is_sum(node: ast.AST | None) -> TypeGuard[ast.BinOp]:
    """Tell whether a node is ``a + b`` or ``a - b``."""
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def calls(node: ast.AST) -> list[ast.Call]:
    """Return every call inside."""
    return [part for part in ast.walk(node) if isinstance(part, ast.Call)]


def feeding(statements: Iterable[ast.stmt], wanted: set[str]) -> list[ast.stmt]:
    """Return those of `statements`, in order, on which the names `wanted` after them may depend."""
    wanted, kept = set(wanted), []
    for statement in reversed(list(statements)):
        if changes(statement) & wanted:
            kept.append(statement)
            wanted |= reads(statement)
    return kept[::-1]


def stores(node: ast.AST) -> list[ast.expr]:
    """Return every target that is assigned inside."""
    kinds = ast.Name, ast.Attribute, ast.Subscript
    return [part for part in in_scope(node) if isinstance(part, kinds) and isinstance(part.ctx, ast.Store)]


def body(scope: ast.AST) -> list[ast.stmt]:
    """Return the statements of a function or a module. A lambda has none."""
    return [] if isinstance(scope, ast.Lambda) else scope.body  # type: ignore[attr-defined]


def parameters(node: ast.AST) -> set[str]:
    """Return the names of the arguments of every function inside."""
    return {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}


def local_names(scope: ast.AST) -> set[str]:
    """Return the names that the body of a function or a module binds, and those of all arguments inside it."""
    return parameters(scope).union(*map(binds, body(scope)))


def looks_random(node: ast.AST) -> bool:
    """Tell whether something inside is called by the name of a random draw."""
    return any(last_name(call) in DRAWS for call in calls(node))


def drawing(nodes: Sequence[ast.stmt]) -> set[str]:
    """Return the names that these statements give to anything that may draw when it is called."""
    imports = [alias for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    names = {name for alias in imports if alias.name in DRAWS for name in binds(alias)}
    while more := {name for node in nodes if may_draw(node, names) for name in _callables(node)} - names:
        names |= more
    return names


def may_draw(node: ast.AST, drawing: set[str]) -> bool:
    """Tell whether something inside is named for a draw, or is one of `drawing`."""
    return any(last_name(part) in DRAWS or last_name(part) in drawing for part in ast.walk(node))


def _callables(node: ast.stmt) -> set[str]:
    is_result = isinstance(node, ast.Assign) and not isinstance(node.value, ast.Lambda | ast.Attribute | ast.Name)
    return set() if is_result else binds(node)


def display_names(tree: ast.Module) -> set[str]:
    """Return the names by which a file reaches ``print``, its plotting libraries, and the figures that those give it.

    A name that the file also gives to anything else is none of these.
    """
    nodes, names = list(ast.walk(tree)), {"print", "display", "clear_output"}
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(*(binds(alias) for alias in node.names if alias.name.partition(".")[0] in _PLOTTING))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] in _PLOTTING | {"pylab"}:
            imported = binds(node)
            is_pylab = (node.module or "").endswith("pylab")
            names |= _PYLAB if "*" in imported else imported & _PYLAB if is_pylab else imported
    figures: set[ast.AST] = set()
    for assignment in sorted((node for node in nodes if isinstance(node, ast.Assign)), key=lambda node: node.lineno):
        if _makes_figure(assignment, names):
            names |= binds(assignment)
            figures.update(ast.walk(assignment))
    assigned = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    others = {node.id for node in assigned if node not in figures}
    others |= {node.name for node in nodes if isinstance(node, DEFINITIONS)}
    return names - others - parameters(tree)


def only_displays(node: ast.stmt, display: set[str]) -> bool:
    """Tell whether a statement prints to the screen, or calls a plotting library."""
    if isinstance(node, ast.Assign):
        return _makes_figure(node, display) and binds(node) <= display
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    return root(node.value) in display and all(keyword.arg != "file" for keyword in node.value.keywords)


def calls_in_arguments(node: ast.stmt, display: set[str]) -> list[ast.expr]:
    """Return the arguments of a statement that `only_displays` which may do work, as in ``print(chain.step())``."""
    call = node.value  # type: ignore[attr-defined]
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return [argument for argument in arguments if calls(argument) and not reads(argument) & display]


def _makes_figure(node: ast.Assign, plotting: set[str]) -> bool:
    makers = {"figure", "subplot", "subplots", "add_subplot", "gca", "gcf", "axes", "twinx"}
    return isinstance(node.value, ast.Call) and root(node.value) in plotting and last_name(node.value) in makers
