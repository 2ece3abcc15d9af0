"""Find the user's functions that a call may reach, and all that their variables hold."""

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from mcmcdebug.core.boundary import is_general_library, is_library, is_our_module
from mcmcdebug.core.seeds import Stream, is_private
from mcmcdebug.core.signatures import is_numba, unwrapped
from mcmcdebug.core.values import attributes

# A longer list is data, and no list of functions.
_LONGEST_LIST = 50


class Reference(NamedTuple):
    """A variable outside the call: the value that it was found with, and the ways to read it and to give it another."""

    name: str
    value: Any
    get: Callable[[], Any]
    put: Callable[[Any], None]


@dataclass
class Reachable:
    """What has been found so far.

    Attributes
    ----------
    package
        The library that the program itself is part of, if it is installed as one. Its code counts as the user's.
    variables
        The globals, cells, attributes and keys of the user's that those `functions` use, and their mutable defaults.
    holders
        The dicts that those lie in, by their `id`.
    through_ours
        Whether to look inside our own objects and closures too, as in a `Sampler`, and inside libraries' wrappers.
    """

    package: str = ""
    functions: list[FunctionType] = field(default_factory=list)
    variables: list[Reference] = field(default_factory=list)
    modules: list[ModuleType] = field(default_factory=list)
    holders: dict[int, dict[str, Any]] = field(default_factory=dict)
    through_ours: bool = False
    _seen: dict[Any, Any] = field(default_factory=dict)

    @property
    def values(self) -> list[Any]:
        """Everything that was met."""
        return [value for key, value in self._seen.items() if isinstance(key, int)]

    @property
    def namespaces(self) -> list[dict[str, Any]]:
        """The globals of the functions and the modules."""
        found = [*(function.__globals__ for function in self.functions), *map(vars, self.modules)]
        return list({id(namespace): namespace for namespace in found}.values())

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
                for name in [name for name in vars(kind) if not name.startswith("__")]:
                    self._visit_variable(name, partial(vars(kind).get, name), partial(type.__setattr__, kind, name))
                self._visit_all(vars(kind).values())
        elif self._is_users_class(type(value)) or type(value) is SimpleNamespace:
            self.visit(type(value))
            held = getattr(value, "__dict__", {})
            self.visit_names(held, list(held))
            for name in sorted(attributes(value).keys() - held.keys()):  # in its slots
                put = partial(object.__setattr__, value, name)
                self._visit_variable(name, partial(getattr, value, name, None), put)
        elif self.through_ours and _is_ours(value):
            self._visit_all(_held_by_ours(value))
        else:
            self._visit_all(_wrapped_in(value))
            if self.through_ours and callable(value):  # as one that is cached or compiled
                self.visit(getattr(value, "__dict__", {}).get("__wrapped__"))

    def visit_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        """Follow some of the variables of a module or an object."""
        self.holders[id(namespace)] = namespace
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            if isinstance(value, ModuleType):
                self._visit_module(value, names)
            elif (id(namespace), name) not in self._seen:
                self._seen[id(namespace), name] = namespace
                self._visit_variable(name, partial(namespace.get, name), partial(namespace.__setitem__, name))

    def _visit_function(self, function: FunctionType) -> None:
        code, names = function.__code__, names_in(function.__code__)
        self.visit_names(function.__globals__, names)
        self.visit_names(vars(function), names)
        for name in names:  # it may import a module for itself
            if name in sys.modules:
                self._visit_module(sys.modules[name], names)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a name that is not bound yet
                self._visit_module(cell.cell_contents, names)
                self._visit_variable(name, *(partial(access, cell, "cell_contents") for access in (getattr, setattr)))
        for default in function.__defaults__ or ():
            self._visit_part(f"{function.__name__}'s default", default)

    def _visit_module(self, module: Any, names: list[str]) -> None:
        file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
        if file and self._is_users(module.__name__, file) and (id(module), *names) not in self._seen:
            self._seen[id(module), *names] = module
            self.modules.append(module)
            self.visit_names(vars(module), names)

    def _visit_variable(self, name: str, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        self.variables.append(Reference(str(name), value := get(), get, put))
        if type(value) is dict and len(value) <= _LONGEST_LIST:
            self.visit_names(value, list(value))
        elif type(value) in (list, tuple) and len(value) <= _LONGEST_LIST and (id(value),) not in self._seen:
            self._seen[id(value),] = value
            for part in value:
                self._visit_part(name, part)
        self.visit(value)

    def _visit_part(self, name: str, part: Any) -> None:
        """A container with no variable of its own can still be changed in place."""
        if isinstance(part, dict | list):
            self._visit_variable(name, lambda: part, lambda _: None)
        self.visit(part)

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


def reachable(roots: Collection[Any], *, installed: bool = False, through_ours: bool = True) -> Reachable:
    """Follow some functions, or a model and a sampler, to all the user's code that they may run.

    With `installed`, a package that one of the functions is part of counts as the user's. One that it calls does not.
    """
    packages = map(package_of, filter(_may_be_installed, roots if installed else ()))
    reach = Reachable(next(filter(None, packages), ""), through_ours=through_ours)
    for root in roots:
        reach.visit(root)
    return reach


def _may_be_installed(function: Any) -> bool:
    code = getattr(unwrapped(function), "__code__", None)
    return code is not None and (code.co_name == "<lambda>" or is_library(code.co_filename))


def package_of(run: Callable[..., Any]) -> str:
    """Name the installed package that `run` is from, or that a lambda calls, if no other could hold the sampler."""
    function = unwrapped(run)
    code = getattr(function, "__code__", None)
    called = [function, *(getattr(function, "__globals__", {}).get(name) for name in getattr(code, "co_names", ()))]
    for value in called:
        module = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        top, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
        if is_library(file) and not is_general_library(module):
            return top
    return ""


def own_code(functions: Collection[Any], *, installed: bool = True) -> Reachable:
    """Follow the user's functions to the rest of their code, and not into a loop that we have opened."""
    return reachable([*functions, *map(unwrapped, functions)], installed=installed, through_ours=False)


def private_streams(functions: Collection[Any]) -> list[Stream]:
    """Find the generators that the user's code keeps for itself, as in a module, a closure or an object."""
    reach = own_code(functions)
    values = [*reach.values, *(value for namespace in reach.namespaces for value in namespace.values())]
    return list({id(value): value for value in values if is_private(value)}.values())


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of every function that is defined inside, at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def counterpart(own: CodeType, module: CodeType) -> CodeType | None:
    """Find the code that can take the place of a function's `own`, in another compilation of its module."""
    mark = attrgetter("co_name", "co_firstlineno", "co_freevars")
    found = [code for code in codes_in(module) if mark(code) == mark(own)]
    return found[0] if len(found) == 1 else None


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


def names_in(code: CodeType) -> list[str]:
    """Return the globals and the attributes that some code names, at any depth."""
    return list(dict.fromkeys(name for part in codes_in(code) for name in part.co_names))
