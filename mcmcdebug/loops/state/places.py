"""Places in a running program that hold numbers: variables, attributes, keys, and the rows of a history."""

import ast
import ctypes
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.boundary import is_general_library
from mcmcdebug.core.errors import UsageError
from mcmcdebug.loops.state.forms import numbers

MISSING: Any = object()
"""The value of a place that does not exist yet."""

CALLER = "^"
"""Before a variable's name: it is that of the function that called this one."""

# State lies at most this many attributes or keys below a variable.
_DEEPEST = 4
# A dict or list with more entries than this is data, whose entries have no meaning of their own.
_MOST_ENTRIES = 40
_ABSENT = (LookupError, AttributeError, TypeError)


class Attribute(NamedTuple):
    """``.name``"""

    name: str
    is_attribute: bool = True  # so that it does not equal the key of that name


class Item(NamedTuple):
    """``[key]``"""

    key: Any


class Index(NamedTuple):
    """``[text]``, for the slices and tuples that a user may write."""

    text: str
    parts: tuple[int | tuple[int | None, ...], ...]

    @property
    def key(self) -> Any:
        """What goes between the brackets."""
        parts = tuple(slice(*part) if isinstance(part, tuple) else part for part in self.parts)
        return parts if len(parts) > 1 else parts[0]


class Row(NamedTuple):
    """The row of a history, along `axis`, whose index is `offset` more than the passes that have been made.

    `chain` is the first index, in a history of several chains.
    """

    axis: int
    offset: int
    chain: int | None = None


class Selection(NamedTuple):
    """``[text]``, where the text gives a mask or an array of indices in the program's own terms."""

    text: str
    kind: str = "selection"  # so that it does not equal the attribute of that name


Step = Attribute | Item | Index | Row | Selection


class Place(NamedTuple):
    """A variable, and the way down from it."""

    variable: str
    path: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.variable.removeprefix(CALLER) + "".join(map(_written, self.path))

    def then(self, *steps: Step) -> "Place":
        """Go further down."""
        return Place(self.variable, (*self.path, *steps))

    @property
    def name(self) -> str:
        """The last name on the way: ``mu`` for ``self.trace["mu"][-1]``."""
        names = [step[0] for step in self.path if isinstance(step, Attribute | Item) and isinstance(step[0], str)]
        return names[-1] if names else self.variable.removeprefix(CALLER)

    @property
    def unmarked(self) -> "Place":
        """The place as its own function knows it."""
        return Place(self.variable.removeprefix(CALLER), self.path)

    @property
    def without_rows(self) -> "Place":
        """The history that it is an entry in, or else the place itself."""
        return Place(self.variable, tuple(step for step in self.path if not is_row(step)))

    @property
    def is_history(self) -> bool:
        """Whether it is one entry in a record of the chain."""
        return any(map(is_row, self.path))

    @property
    def is_selection(self) -> bool:
        """Whether it is only some of the entries of another place."""
        return any(isinstance(step, Selection) for step in self.path[-1:])


LAST, LAST_COLUMN = Item(-1), Index(":, -1", ((None, None, None), -1))
ENDS = (LAST, LAST_COLUMN)
"""Where the present state is, in a history that grows."""


def parse(text: str) -> Place:
    """Read a place as the user writes it: ``mu``, ``self.mu``, ``state["mu"]``, ``chain[:, 1]`` or ``y[~seen]``."""
    try:
        return place_of(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        raise UsageError(
            f"names must give a variable, attribute, key or index, such as 'self.mu' or 'theta[0]', not {text!r}"
        ) from None


def place_of(node: ast.expr) -> Place:
    """Read an expression as a place, or raise `ValueError`."""
    if isinstance(node, ast.Name):
        return Place(node.id)
    if isinstance(node, ast.Attribute):
        return place_of(node.value).then(Attribute(node.attr))
    if not isinstance(node, ast.Subscript):
        raise ValueError(node)
    if _selects(node.slice):
        return place_of(node.value).then(Selection(ast.unparse(node.slice)))
    if not isinstance(node.slice, ast.Slice | ast.Tuple):
        return place_of(node.value).then(Item(ast.literal_eval(node.slice)))
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return place_of(node.value).then(Index(", ".join(map(ast.unparse, parts)), tuple(map(_index_part, parts))))


def _selects(key: ast.expr) -> bool:
    """Tell whether a key is worked out from variables, in a way that can do no harm."""
    nodes = list(ast.walk(key))
    calls = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    is_plain = all(call.endswith(".isnan") for call in calls)
    kinds = set(map(type, nodes))
    return is_plain and ast.Name in kinds and kinds.isdisjoint({ast.Slice, ast.NamedExpr, ast.Subscript, ast.BinOp})


def _index_part(node: ast.expr) -> int | tuple[int | None, ...]:
    if isinstance(node, ast.Slice):
        return tuple(None if end is None else int(ast.literal_eval(end)) for end in (node.lower, node.upper, node.step))
    return int(ast.literal_eval(node))


def is_row(step: Step) -> bool:
    """Tell whether a step picks one entry in a record of the chain."""
    return isinstance(step, Row) or step in ENDS


def _written(step: Step) -> str:
    if isinstance(step, Attribute):
        return f".{step.name}"
    if isinstance(step, Row):
        return f"[{':, ' * step.axis}·]"
    return f"[{step.text}]" if isinstance(step, Index | Selection) else f"[{step.key!r}]"


class Scope:
    """The variables that a frame can see, after `passes` passes of the loop. Make a new one whenever it has run.

    `results` are the variables of the `caller` that take what the frame returns.
    """

    def __init__(
        self, frame: FrameType, passes: int = 0, caller: FrameType | None = None, results: Collection[str] = ()
    ) -> None:
        self.frame, self.passes, self.caller, self.results = frame, passes, caller or frame, results
        self.locals, self._code, self._is_batched = frame.f_locals, frame.f_code, False

    @contextmanager
    def batched(self) -> Iterator[None]:
        """Hand the frame its new variables all at once, at the end. The scope must be new."""
        self._is_batched = self.caller is not self.frame or not self.results
        try:
            yield
        finally:
            self._is_batched = False
            self._write_back()

    def get(self, place: Place) -> Any:
        """Return the object at a place, or `MISSING`."""
        if place.variable.startswith(CALLER):
            return Scope(self.caller, self.passes).get(place.unmarked)
        value = self.locals.get(place.variable, MISSING)
        if value is MISSING and not self._is_local(place.variable):
            value = self.frame.f_globals.get(place.variable, MISSING)
        try:
            for step in place.path:
                value = self._child(value, step)
        except _ABSENT:
            return MISSING
        return value

    def put(self, place: Place, value: Any) -> None:
        """Bind a place to an object. Nothing is done if what should hold it does not exist yet."""
        if place.variable.startswith(CALLER):
            Scope(self.caller, self.passes).put(place.unmarked, value)
            return
        if not place.path:
            self._bind(place.variable, value)
            return
        outer, step = Place(place.variable, place.path[:-1]), place.path[-1]
        holder = self.get(outer)
        if holder is MISSING or holder is None:
            return
        if isinstance(holder, tuple):
            self.put(outer, _with_entry(holder, step, value))
        elif isinstance(step, Attribute) or isinstance(holder, dict) or self.get(place) is not MISSING:
            self._store(holder, step, value)

    def undoing(self, place: Place) -> Callable[[], None]:
        """Return a function that puts back what a place holds now, which may outlast the frame."""
        old = self.get(place)
        if old is MISSING or place.is_history:
            return lambda: None
        if not place.path:
            return partial(self.put, place, old)
        outer = Place(place.variable, place.path[:-1])
        if isinstance(holder := self.get(outer), tuple):
            return self.undoing(outer)
        return partial(self._store, holder, place.path[-1], old.copy() if isinstance(holder, np.ndarray) else old)

    def evaluate(self, expression: ast.expr | str) -> Any:
        """Return the value of an expression, or `MISSING`."""
        try:
            return eval(_compiled(expression), self.frame.f_globals, self.locals)
        except (NameError, ValueError, *_ABSENT):
            return MISSING

    def walk(self, names: Collection[str], rows: Mapping[Place, tuple[Step, ...]]) -> Iterator[tuple[Place, Any]]:
        """Yield what is in the locals and in the globals of these `names`, with `rows` in place of each history."""
        variables = {} if self.locals is self.frame.f_globals else dict(self.locals)
        for name in names:
            if name in self.frame.f_globals and not self._is_local(name):
                variables[name] = self.frame.f_globals[name]
        variables |= {CALLER + name: self.get(Place(CALLER + name)) for name in self.results}
        for name, value in variables.items():
            yield from self._walk(Place(name), value, rows, ())

    def _walk(
        self, place: Place, value: Any, rows: Mapping[Place, tuple[Step, ...]], above: tuple[int, ...]
    ) -> Iterator[tuple[Place, Any]]:
        steps = rows.get(place)
        if steps is None:
            yield place, value
            steps = _steps_into(value)
        if len(place.path) < _DEEPEST and id(value) not in above:
            for step in steps:
                if (child := self.get(place.then(step))) is not MISSING:
                    yield from self._walk(place.then(step), child, rows, (*above, id(value)))

    def _store(self, holder: Any, step: Step, value: Any) -> None:
        if isinstance(step, Attribute):
            setter = object.__setattr__ if hasattr(holder, "__dataclass_fields__") else setattr  # it may be frozen
            setter(holder, step.name, value)
        else:
            holder[self.key(step)] = value

    def _child(self, value: Any, step: Step) -> Any:
        return getattr(value, step.name) if isinstance(step, Attribute) else value[self.key(step)]

    def key(self, step: Item | Index | Row | Selection) -> Any:
        """Return what goes between the brackets."""
        if isinstance(step, Selection):
            return self.evaluate(step.text)
        if not isinstance(step, Row):
            return step.key
        index = self.passes + step.offset
        if step.chain is not None:
            return step.chain, *[slice(None)] * (step.axis - 1), index
        return (*[slice(None)] * step.axis, index) if step.axis else index

    def _is_local(self, name: str) -> bool:
        code = self._code
        return name in code.co_varnames or name in code.co_cellvars or name in code.co_freevars

    def _bind(self, name: str, value: Any) -> None:
        if not self._is_local(name):
            self.frame.f_globals[name] = value
            return
        (self.locals if self._is_batched else self.frame.f_locals)[name] = value
        if not self._is_batched:
            self._write_back()

    def _write_back(self) -> None:
        if sys.version_info < (3, 13):  # `f_locals` is then a copy, which can be written back once after each request
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.frame), 0)


@lru_cache(maxsize=1024)
def _compiled(expression: ast.expr | str) -> CodeType:
    return compile(expression if isinstance(expression, str) else ast.unparse(expression), "<frozen mcmcdebug>", "eval")


def _steps_into(value: Any) -> tuple[Step, ...]:
    if isinstance(value, np.ndarray):
        return tuple(map(Item, value.dtype.names or ()))
    if isinstance(value, int | float | str | np.generic | ModuleType | type):
        return ()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple(map(Attribute, value._fields))
    if isinstance(value, dict | list | tuple):
        return _entries(value) if len(value) <= _MOST_ENTRIES else ()
    if type(value) is getattr(sys.modules.get("pandas"), "DataFrame", None):
        return _steps_into(dict.fromkeys(value.columns))
    if not isinstance(value, SimpleNamespace) and is_general_library(str(type(value).__module__)):
        return ()
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    return tuple(map(Attribute, [*getattr(value, "__dict__", ()), *slots]))


def _entries(value: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> tuple[Step, ...]:
    if not isinstance(value, tuple) and numbers(value) is not None:
        return ()
    keys = value if isinstance(value, dict) else range(len(value))
    return tuple(Item(key) for key in keys if isinstance(key, str | int))


def _with_entry(holder: Any, step: Step, value: Any) -> Any:
    if isinstance(step, Attribute):
        return holder._replace(**{step.name: value})
    entries = list(holder)
    entries[step.key] = value  # type: ignore[union-attr]
    return holder._make(entries) if hasattr(holder, "_make") else tuple(entries)
