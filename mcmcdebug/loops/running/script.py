"""Prepare a script: put the simulated data in place of its own, and leave out what its loop does not need."""

import ast
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from mcmcdebug.core.boundary import is_library
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import quoted
from mcmcdebug.source import syntax

INPUT = "__mcmcdebug_input__"
"""The global function through which the script gets a copy of an input."""

_IMPORTS = (ast.Import, ast.ImportFrom)


def parse(text: str, file: str, inputs: Collection[str]) -> ast.Module:
    """Return the script's tree, in which every change to one of `inputs` is overruled."""
    try:
        tree = ast.parse(text, file)
    except SyntaxError as error:
        raise UsageError(f"{file} is not valid Python: {error.msg}, at line {error.lineno}") from None
    tree.body = list(_flattened(tree.body))
    missing = set(inputs) - _overrule(tree, set(inputs))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    missing -= {name for function in functions for name in _overrule(function, missing)}
    if missing:
        assigned = [name for node in tree.body if isinstance(node, ast.Assign) for name in sorted(syntax.binds(node))]
        raise UsageError(
            f"inputs gives {quoted(sorted(missing))}, which {Path(file).name} never assigns; "
            f"it assigns {quoted(dict.fromkeys(assigned), most=20) or 'nothing'}"
        )
    return tree


def own_imports(tree: ast.Module, folder: Path) -> list[ast.stmt]:
    """Return the statements that import the user's other files."""
    return [node for node in tree.body if any(_is_users(module, folder) for module in _imported(node))]


def may_hold_loop(tree: ast.Module, folder: Path, inputs: Collection[str]) -> list[ast.stmt]:
    """Return the top-level statements in which the main loop may run."""
    own = {name for node in own_imports(tree, folder) for name in syntax.binds(node)}
    own |= {node.name for node in tree.body if isinstance(node, syntax.DEFINITIONS)}
    found = []
    for node in tree.body:
        if isinstance(node, (*syntax.DEFINITIONS, *_IMPORTS)) or _only_makes(node, inputs):
            continue
        calls_own = any(syntax.root(call) in own or "*" in own for call in syntax.calls(node))
        if calls_own:
            own |= syntax.binds(node)
        if calls_own or any(isinstance(part, syntax.LOOPS) for part in ast.walk(node)):
            found.append(node)
    return found


def needless(tree: ast.Module, wanted: Sequence[ast.stmt], inputs: Collection[str]) -> list[ast.stmt]:
    """Return the top-level statements that those `wanted` can do without. All that come after them are among these."""
    display = syntax.display_names(tree)
    shown = [node for node in tree.body if node not in wanted and syntax.only_displays(node, display)]
    body = [node for node in tree.body if node not in shown]
    end = max((body.index(node) + 1 for node in wanted if node in body), default=0)
    sources = _sources(body, inputs)
    definitions = {node.name: _reads(node, display) for node in body if isinstance(node, syntax.DEFINITIONS)}
    needed: set[str] = set()
    dropped = body[end:] + shown
    for node in reversed(body[:end]):
        if node not in wanted and _can_go(node, needed, sources):
            dropped.append(node)
        elif _is_overruling(node):
            needed -= syntax.binds(node)
        else:
            needed |= _with_their_globals(_reads(node, display), definitions)
    return dropped


def _can_go(node: ast.stmt, needed: set[str], sources: set[str]) -> bool:
    """A change in place may be seen under another name, so it is left out only if it served to make the data."""
    if _is_overruling(node) or "*" in syntax.binds(node) or syntax.changes(node) & needed:
        return False
    return bool(syntax.changes(node)) and syntax.mutates(node) <= sources


def _sources(body: list[ast.stmt], inputs: Collection[str]) -> set[str]:
    """Return the inputs, and the variables that the script made them from."""
    statements = [node for node in body if not isinstance(node, (*syntax.DEFINITIONS, *_IMPORTS))]
    return set(inputs).union(*map(syntax.binds, syntax.feeding(statements, set(inputs))))


def _reads(node: ast.AST, display: set[str]) -> set[str]:
    """Return the names that a statement reads, other than to print or plot them."""
    if isinstance(node, ast.stmt) and syntax.only_displays(node, display):
        return set().union(*map(syntax.reads, syntax.calls_in_arguments(node, display)))
    if isinstance(node, ast.expr | ast.AugAssign):
        return syntax.reads(node)
    return set().union(*(_reads(child, display) for child in ast.iter_child_nodes(node)))


def _with_their_globals(names: set[str], definitions: dict[str, set[str]]) -> set[str]:
    more = names.union(*(definitions.get(name, ()) for name in names))
    return names if more == names else _with_their_globals(more, definitions)


def _overrule(scope: ast.Module | ast.FunctionDef, inputs: set[str]) -> set[str]:
    """Follow each statement that changes an input with one that sets it, and return the inputs so found."""
    body: list[ast.stmt] = []
    found = set()
    for node in scope.body:
        changed = syntax.changes(node) & inputs
        found |= syntax.binds(node) & inputs
        is_replaced = isinstance(node, ast.Assign | ast.AugAssign) and _only_makes(node, inputs)
        if not (is_replaced and isinstance(scope, ast.FunctionDef)):
            body.append(node)
        body += [_overruling(name, node) for name in sorted(changed & found)]
    scope.body = body
    return found


def _overruling(name: str, beside: ast.stmt) -> ast.stmt:
    node = ast.parse(f"{name} = {INPUT}({name!r})").body[0]
    for part in ast.walk(node):
        ast.copy_location(part, beside)
    return node


def _is_overruling(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and syntax.root(node.value) == INPUT


def _only_makes(node: ast.stmt, inputs: Collection[str]) -> bool:
    changed = syntax.changes(node)
    if isinstance(node, ast.For):
        changed -= syntax.binds(node.target)
    return bool(changed) and changed <= set(inputs)


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from node.body
        else:
            yield node


def _imported(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or ""]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _is_users(module: str, folder: Path) -> bool:
    top = module.partition(".")[0]
    if file := getattr(sys.modules.get(top), "__file__", None):
        return not is_library(file) and top != "mcmcdebug"
    return bool(top) and ((folder / top).is_dir() or (folder / f"{top}.py").is_file())
