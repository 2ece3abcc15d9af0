"""What an edit can be written with at one place in the user's code: the numbers in scope, and the functions."""

import ast
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.boundary import is_our_module
from mcmcdebug.source import syntax
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import numeric

# What it costs to bring in a variable that nothing reads, one that the step does not read, and any other number.
DEAD, UNREAD, READ = 0.0, 0.8, 1.6
# The cheapest so many are used.
MOST_TERMS = 28


class Term(NamedTuple):
    """An expression that has a number or an array for its value."""

    text: str
    value: Any
    cost: float

    @property
    def constant(self) -> tuple[str, ...]:
        """Its text, if its value is so round that another constant may have the same by chance."""
        is_round = np.array_equal(self.value, np.round(self.value, 6))
        return (self.text,) if is_round and not self.text.startswith("len(") else ()

    @property
    def has_another_use(self) -> bool:
        """Whether it is a setting, such as a prior's, that the code already reads. A count may have many uses."""
        return bool(self.constant) and self.value.dtype.kind == "f" and self.cost > DEAD


@dataclass(frozen=True)
class Scope:
    """The variables of a frame, as they were when it evaluated `node`. `read` has those that the step reads."""

    text: Text
    node: ast.expr
    variables: Mapping[str, Any]
    read: Collection[str]

    def function(self, name: str) -> str | None:
        """Say how the file would write one of numpy's functions, such as ``log`` or ``linalg.inv``."""
        bare = name.rpartition(".")[2]
        if getattr(self.variables.get(bare), "__name__", None) == bare:
            return bare
        modules = {getattr(v, "__name__", ""): k for k, v in self.variables.items() if isinstance(v, ModuleType)}
        order = ["jax.numpy", "numpy", *["math"] * hasattr(math, name)]
        # Of two libraries, take the one that the function already uses for this.
        uses = ast.unparse(self.text.scope(self.node))
        written = [f"{modules[module]}.{name}" for module in order if module in modules]
        return next((each for each in written if f"{each}(" in uses), next(iter(written), None))

    @cached_property
    def terms(self) -> list[Term]:
        """The numbers that an edit may bring in, the likeliest first."""
        function = self.text.scope(self.node)
        everywhere = {ast.unparse(node) for node in ast.walk(self.text.tree) if _is_read(node)}
        in_function = {ast.unparse(node) for node in ast.walk(function) if _is_read(node)}
        own = syntax.local_names(function)
        found: dict[str, Term] = {}
        for text, extra in self._written(function):
            if text not in found and (value := self._value(text)) is not None:
                variable = text.removeprefix("len(").removesuffix(")")
                is_dead = "[" not in text and variable not in (in_function if variable in own else everywhere)
                cost = DEAD if is_dead else READ if text in self.read or extra else UNREAD
                found[text] = Term(text, value, cost + extra)
        return sorted(found.values(), key=lambda term: term.cost)[:MOST_TERMS]

    def _written(self, function: ast.AST) -> Iterator[tuple[str, float]]:
        """Yield expressions, each with what it costs beyond a variable."""
        counters = _counters(function)
        for name, value in self.variables.items():
            if name.startswith("_") or name in counters:
                continue
            yield name, 0.0
            yield from ((f"{name}.{path}", 0.0) for path in _attributes(value, depth=2))
            if isinstance(value, dict):
                yield from ((f'{name}["{key}"]', 0.0) for key in value if isinstance(key, str) and key.isidentifier())
            if isinstance(value, np.ndarray | list | tuple):
                yield f"len({name})", 0.2
        for node in ast.walk(function):
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and not syntax.calls(node):
                yield self.text.written(node), 0.1

    def _value(self, text: str) -> Any:
        try:
            return numeric(eval(text, dict(self.variables)))
        except Exception:  # it has no value yet, or no length
            return None


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)


def _attributes(value: Any, depth: int) -> Iterator[str]:
    is_record = not isinstance(value, ModuleType) and not callable(value) and not hasattr(value, "__array__")
    if depth and is_record and not is_our_module(str(type(value).__module__)):
        for name, inner in getattr(value, "__dict__", {}).items():
            if isinstance(name, str) and not name.startswith("_"):
                yield name
                yield from (f"{name}.{path}" for path in _attributes(inner, depth - 1))


def _counters(function: ast.AST) -> set[str]:
    """Return the variables that count passes or moves. In a first pass, one would do for a constant."""
    counted: list[ast.expr] = []
    for node in ast.walk(function):
        if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.Constant) and node.value.value == 1:
            counted.append(node.target)
        elif isinstance(node, ast.For) and syntax.last_name(node.iter) == "enumerate":
            counted.append(node.target.elts[0] if isinstance(node.target, ast.Tuple) else node.target)
        elif isinstance(node, ast.For) and syntax.last_name(node.iter) != "zip":
            counted.append(node.target)
    return set(map(syntax.root, counted))
