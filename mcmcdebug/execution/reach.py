"""Find the user's functions that a call may reach, and all that their variables hold."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from mcmcdebug.core.boundary import is_library, is_our_module

# A longer list is data, and no list of functions.
_LONGEST_LIST = 50


class Reference(NamedTuple):
    """A variable outside the call: its value, and the way to give it another."""

    value: Any
    put: Callable[[Any], None]


@dataclass
class Reachable:
    """What has been found so far.

    Attributes
    ----------
    package
        The library that the program itself is part of, if it is installed as one. Its code counts as the user's.
    variables
        The globals, cells and attributes of the user's that those `functions` use.
    through_ours
        Whether to look inside our own objects and closures too, as for the functions that a `Sampler` holds.
    """

    package: str = ""
    functions: list[FunctionType] = field(default_factory=list)
    variables: list[Reference] = field(default_factory=list)
    modules: list[ModuleType] = field(default_factory=list)
    through_ours: bool = False
    _seen: dict[Any, Any] = field(default_factory=dict)

    @property
    def values(self) -> list[Any]:
        """Everything that was met."""
        return [value for key, value in self._seen.items() if isinstance(key, int)]

    def visit(self, value: Any) -> None:
        """Follow a value to the functions that it may call."""
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType) and self._is_users(value.__module__, value.__code__.co_filename):
            self.functions.append(value)
            self._visit_function(value)
        elif isinstance(value, type):
            for kind in filter(self._is_users_class, value.__mro__):
                self._visit_all(vars(kind).values())
        elif self._is_users_class(type(value)):
            self.visit(type(value))
            attributes = getattr(value, "__dict__", {})
            self.visit_names(attributes, list(attributes))
        elif self.through_ours and _is_ours(value):
            self._visit_all(_held_by_ours(value))
        else:
            self._visit_all(_wrapped_in(value))

    def visit_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        """Follow some of the variables of a module or an object."""
        for name in names:
            if name not in namespace:
                continue
            value = namespace[name]
            if isinstance(value, ModuleType):
                self._visit_module(value, names)
            elif (id(namespace), name) not in self._seen:
                self._seen[id(namespace), name] = namespace
                self._visit_variable(Reference(value, partial(namespace.__setitem__, name)))

    def _visit_function(self, function: FunctionType) -> None:
        names = _names(function.__code__)
        self.visit_names(function.__globals__, names)
        for name in names:  # it may import a module for itself
            if name in sys.modules:
                self._visit_module(sys.modules[name], names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a name that is not bound yet
                self._visit_module(cell.cell_contents, names)
                self._visit_variable(Reference(cell.cell_contents, partial(setattr, cell, "cell_contents")))
        self._visit_all(function.__defaults__ or ())

    def _visit_module(self, module: Any, names: list[str]) -> None:
        file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
        if file and self._is_users(module.__name__, file) and (id(module), *names) not in self._seen:
            self._seen[id(module), *names] = module
            self.modules.append(module)
            self.visit_names(vars(module), names)

    def _visit_variable(self, variable: Reference) -> None:
        self.variables.append(variable)
        self.visit(variable.value)

    def _visit_all(self, values: Iterable[Any]) -> None:
        for value in list(values):
            self.visit(value)

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        if kind.__module__ in sys.builtin_module_names:
            return False
        return self._is_users(str(kind.__module__), getattr(module, "__file__", None) or "")

    def _is_users(self, module: str | None, file: str) -> bool:
        if self.package and str(module).partition(".")[0] == self.package:
            return True
        return not is_our_module(str(module)) and not is_library(file)


def reachable(roots: Iterable[Any]) -> Reachable:
    """Follow some functions, or a model and a sampler, to all the user's code that they may run."""
    reach = Reachable(through_ours=True)
    for root in roots:
        reach.visit(root)
    return reach


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of every function that is defined inside, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_in(constant)


def counterpart(own: CodeType, module: CodeType) -> CodeType | None:
    """Find the code that can take the place of a function's `own`, in another compilation of its module."""
    mark = attrgetter("co_name", "co_firstlineno", "co_freevars")
    found = [code for code in codes_in(module) if mark(code) == mark(own)]
    return found[0] if len(found) == 1 else None


def is_numba(value: Any) -> bool:
    """Tell whether a value is a function that numba compiles."""
    return str(type(value).__module__).startswith("numba.") and hasattr(value, "py_func")


def _is_ours(value: Any) -> bool:
    return is_our_module(str((value if type(value) is FunctionType else type(value)).__module__))


def _held_by_ours(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [part for cell in value.__closure__ or () for part in gc.get_referents(cell)]
    return [*_wrapped_in(value), *getattr(value, "__dict__", {}).values()]


def _wrapped_in(value: Any) -> list[Any]:
    """Return what a method, a partial, a decorator or a short container holds."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if is_numba(value):
        return [value.py_func]
    if isinstance(value, list | tuple | dict) and len(value) <= _LONGEST_LIST:
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, staticmethod | classmethod | FunctionType):
        return [getattr(value, "__wrapped__", None)]
    return []


def _names(code: CodeType) -> list[str]:
    def each() -> Iterator[str]:
        for part in (code, *codes_in(code)):
            yield from part.co_names

    return list(dict.fromkeys(each()))
