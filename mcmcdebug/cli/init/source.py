"""A script's statements, the functions that it can call, and which calls draw random numbers."""

import ast
import random
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcmcdebug.core.errors import UsageError
from mcmcdebug.loops.running import notebook, script
from mcmcdebug.source import cells, syntax

_NOT_DRAWS = frozenset({"seed", "default_rng", "RandomState", "Generator", "SeedSequence", "get_state", "set_state"})
# Where `gamma`, `beta` and `power` are functions of mathematics.
_MATHEMATICS = frozenset({"np", "numpy", "math", "special", "jnp"})


@dataclass(frozen=True)
class Script:
    """`modules` has the script's own tree first, and then those of the user's files that it imports."""

    modules: dict[Path, ast.Module]

    @classmethod
    def read(cls, path: Path) -> "Script":
        """Parse a script or a notebook. An imported file that cannot be parsed is passed over."""
        modules, waiting = {path: _tree(path)}, [path]
        for file in waiting:  # which grows as we go
            for other in _imported(modules[file], [file.parent, path.parent, Path()]):
                if not any(other.samefile(known) for known in modules):
                    try:
                        modules[other] = _tree(other)
                    except UsageError:
                        continue
                    waiting.append(other)
        return cls(modules)

    @property
    def tree(self) -> ast.Module:
        """The script itself."""
        return next(iter(self.modules.values()))

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """The node around each node."""
        nodes = [node for tree in self.modules.values() for node in ast.walk(tree)]
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    @cached_property
    def functions(self) -> dict[str, ast.FunctionDef]:
        """Functions and methods by name. The last of a name in the script itself wins."""
        nodes = [node for tree in reversed(self.modules.values()) for node in ast.walk(tree)]
        return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}

    def around(self, node: ast.AST) -> list[ast.AST]:
        """Return what a node lies in, from the inside out."""
        return [self.parents[node], *self.around(self.parents[node])] if node in self.parents else []

    def function_of(self, node: ast.AST) -> ast.FunctionDef | None:
        """Return the function that a node is written in."""
        return next((outer for outer in self.around(node) if isinstance(outer, ast.FunctionDef)), None)

    def file_of(self, node: ast.AST) -> Path:
        """Return the file that a node is written in."""
        return next(path for path, tree in self.modules.items() if tree in self.around(node))

    def helper(self, call: ast.Call) -> ast.FunctionDef | None:
        """Return the user's function that is called. ``rng.gamma()`` is no call of their own ``gamma``."""
        is_draw = syntax.last_name(call) in syntax.DRAWS and _owners(call) & {"random", "rng"}
        return None if is_draw or _owners(call) & _MATHEMATICS else self.functions.get(syntax.last_name(call))

    def helpers(self, node: ast.AST) -> list[ast.FunctionDef]:
        """Return the user's functions that may run when `node` does."""
        found = [node]
        for caller in found:  # which grows as we go
            found += [f for f in dict.fromkeys(map(self.helper, syntax.calls(caller))) if f and f not in found]
        return [function for function in found[1:] if isinstance(function, ast.FunctionDef)]

    def draws(self, node: ast.AST) -> bool:
        """Tell whether something inside draws random numbers, itself or through the user's functions."""
        calls = (call for part in (node, *self.helpers(node)) for call in syntax.calls(part))
        return any(_is_draw(call) and not self.helper(call) for call in calls)


def _is_draw(call: ast.Call) -> bool:
    name, owners = syntax.last_name(call), _owners(call)
    is_known = name in syntax.DRAWS or name in random.__all__ or name.startswith("random_")
    return is_known and name not in _NOT_DRAWS and ("random" in owners or not owners & _MATHEMATICS)


def _owners(call: ast.Call) -> set[str]:
    """Return ``np`` and ``random`` for ``np.random.normal()``."""
    names, node = set(), call.func
    while isinstance(node, ast.Attribute):
        node = node.value
        names.add(syntax.last_name(node))
    return names


def _tree(path: Path) -> ast.Module:
    if notebook.is_notebook(path) and path.is_file():
        cells.remember(str(path), text := notebook.script_of(path))
    else:
        try:
            with tokenize.open(path) as stream:
                text = stream.read()
        except (OSError, SyntaxError, ValueError) as error:
            why = getattr(error, "strerror", None) or "it is not Python text"
            raise UsageError(f"cannot read {path}: {why}") from None
    with warnings.catch_warnings(action="ignore"):
        return script.parse(text, str(path), ())


def _imported(tree: ast.Module, folders: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            for name in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                if parts := [part for part in name.split(".") if part]:
                    stems = (folder.joinpath(*parts) for folder in folders)
                    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
                    yield from [file for file in files if file.is_file()][:1]
