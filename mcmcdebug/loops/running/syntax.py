"""What can be read off a program's statements without running them."""

import ast
from collections.abc import Sequence

import numpy as np

from mcmcdebug.source.names import FUNCTIONS as FUNCTIONS
from mcmcdebug.source.names import binds as binds
from mcmcdebug.source.names import calls as calls
from mcmcdebug.source.names import changes as changes
from mcmcdebug.source.names import in_scope as in_scope
from mcmcdebug.source.names import last_name as last_name
from mcmcdebug.source.names import mutates as mutates
from mcmcdebug.source.names import reads as reads
from mcmcdebug.source.names import root as root
from mcmcdebug.source.slicing import feeding as feeding

LOOPS = (ast.For, ast.While)

DRAWS = frozenset(np.random.__all__) | {"rvs", "integers", "gauss", "choices", "randrange"}
_PLOTTING = frozenset({"matplotlib", "seaborn", "plotly", "corner"})
# What `from pylab import *` brings in for drawing.
_PYLAB = frozenset({"plot", "hist", "show", "figure", "subplot", "scatter", "imshow", "title", "xlabel", "ylabel"})


def stores(node: ast.AST) -> list[ast.expr]:
    """Return every target that is assigned inside."""
    kinds = ast.Name, ast.Attribute, ast.Subscript
    return [part for part in in_scope(node) if isinstance(part, kinds) and isinstance(part.ctx, ast.Store)]


def local_names(scope: ast.AST) -> set[str]:
    """Return the names that the body of a function or a module binds, and those of all arguments inside it."""
    arguments = {node.arg for node in ast.walk(scope) if isinstance(node, ast.arg)}
    return arguments.union(*map(binds, scope.body))  # type: ignore[attr-defined]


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
    others |= {node.name for node in nodes if isinstance(node, (*FUNCTIONS, ast.ClassDef))}
    return names - others - {node.arg for node in nodes if isinstance(node, ast.arg)}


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
