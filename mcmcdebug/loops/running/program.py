"""The user's program, with instrumented code that takes the place of its own only while we run it."""

import ast
import linecache
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.marks import parsed
from mcmcdebug.core.signatures import is_numba
from mcmcdebug.core.values import clone, described
from mcmcdebug.execution.memos import Snapshot
from mcmcdebug.execution.reach import Reachable, counterpart, names_in, package_of
from mcmcdebug.execution.sandbox import box
from mcmcdebug.loops.running import notebook, pools, script
from mcmcdebug.loops.running.instrument import Board, Statement, Suite
from mcmcdebug.loops.running.streams import Streams, ambient, is_generator
from mcmcdebug.loops.state import selections
from mcmcdebug.source import cells, syntax

Inputs = Callable[[Any], Mapping[str, Any]]


class _Swap(NamedTuple):
    put: Callable[[Any], None]
    theirs: Any
    ours: Any


class Program:
    """A function or a script. Inside ``with program:`` its code is ours, and outside all is as it was.

    Attributes
    ----------
    texts
        The source of each file, in the order in which their statements are numbered.
    unreadable
        The functions whose source could not be found.
    uses_numba, uses_workers
        Whether Python is run in place of what numba would compile, and our thread in place of the program's workers.
    names
        The names that its files use, among which are those of its globals.
    selections
        The expressions such as ``y[missing]`` that it, or its user, has written.
    before, leaks
        What its variables that outlast a run held before the first, and whether each run needs them put back.
    tree, namespace
        A script's statements and its globals.
    result
        What the last run that came to its end returned.
    current
        The one run that is alive. Runs may share objects and globals, so a new one ends the last.
    """

    def __init__(
        self,
        run: Callable[..., Any] | Path,
        inputs: Inputs | None = None,
        input_names: Collection[str] = (),
        spared: Callable[..., Any] | None = None,
        texts: Mapping[str, str] | None = None,
    ) -> None:
        self.run, self.inputs, self.input_names, self.spared = run, inputs, tuple(input_names), spared
        self.streams, self.board = Streams(), Board(self._stand_in)
        self.texts = dict(texts or {})
        self.unreadable: list[str] = []
        self.uses_numba = self.uses_workers = self.is_recompiled = False
        self.current: Any = None
        self.result: Any = None
        self.tree = ast.parse("")
        self.namespace: dict[str, Any] = {}
        self._codes: dict[str, CodeType] = {}
        self._swaps: list[_Swap] = []
        self._depth = 0
        self._entry = self._prepare_script(run) if isinstance(run, Path) else self._prepare_function(run)
        used = [name for code in self._codes.values() for name in names_in(code)]
        self.names = [name for name in dict.fromkeys(used) if not name.startswith("__")]
        self.streams.knows_workers = not pools.WHICH_WORKER.isdisjoint(self.names)
        self.selections = selections.written(statement.node for statement in self.statements)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.run, self.inputs, self.input_names, self.spared, self.texts
        return _rebuilt, (arguments, self.streams.obey_loop, self.streams.copies.repeat, self.leaks)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self.put_ours()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.put_theirs()

    @property
    def statements(self) -> list[Statement]:
        """Every statement that can be watched, by number."""
        return self.board.statements

    def put_ours(self) -> None:
        """Put our code and generators in place of the user's."""
        for swap in self._swaps:
            swap.put(swap.ours)

    def put_theirs(self) -> None:
        """Leave the user's code and generators as they were."""
        self._depth, self.board.watched = 0, bytes(len(self.statements))
        for swap in self._swaps:
            swap.put(swap.theirs)

    def restore(self) -> None:
        """Put back what a run has left for the next. That would undo our swaps too."""
        if self.leaks:
            self.before.restore()
            if self._depth:
                self.put_ours()

    def suite(self, number: int) -> Suite:
        """Return the suite that a statement is in."""
        return self.statements[number].suite

    def start(self, data: Any) -> None:
        """Run the program, as its user does."""
        result = self.result = delegate(self._entry, data, self.streams.relay(ambient()))
        if hasattr(result, "gi_frame"):  # a generator does nothing until it is asked
            for _ in result:
                pass

    def needless(self, wanted: Statement | None = None) -> frozenset[int]:
        """Return the statements of a script that `wanted` can do without; by default, that any main loop can."""
        if not isinstance(self.run, Path):
            return frozenset()
        roots = [wanted.node] if wanted else self._may_hold_loop(self.run)
        nodes = script.needless(self.tree, roots, self.input_names)
        return frozenset(statement.number for statement in self.statements if statement.node in nodes)

    @contextmanager
    def recompiled(self, compile_file: Callable[[str, Callable[..., CodeType]], CodeType]) -> Iterator[None]:
        """Run other code for a while. It must have the same statements, and no run may be alive at either end.

        ``compile_file(file, compiler)`` returns each file's code from ``compiler(text, then)``; see `Board.compile`.
        """

        def compiler(file: str, text: str, then: Callable[[ast.Module], None]) -> CodeType:
            is_script = isinstance(self.run, Path) and file == str(self.run)
            return self.board.compile(
                script.parse(text, file, self.input_names) if is_script else parsed(text), file, then
            )

        def twin(ours: Any) -> Any:
            if isinstance(ours, FunctionType):
                return _copy(ours, twin(ours.__code__))
            if isinstance(ours, CodeType) and ours.co_filename in codes:
                return counterpart(ours, codes[ours.co_filename]) or ours
            return ours

        before = self.board.statements, self._swaps, self._entry, self.is_recompiled
        try:
            self.board.statements = []  # they are numbered again, in the same order
            codes = {file: compile_file(file, partial(compiler, file)) for file in self._codes}
            self.board.statements = before[0]
            self._swaps = [swap._replace(ours=twin(swap.ours)) for swap in self._swaps]
            if isinstance(self.run, Path):
                self._entry = partial(self._run_script, codes[str(self.run)])
            self.is_recompiled = True
            yield
        finally:
            self.board.statements, self._swaps, self._entry, self.is_recompiled = before

    def _may_hold_loop(self, path: Path) -> list[ast.stmt]:
        """What follows the last statement that may draw is no sampler, but may well be one that saves or plots."""
        found = script.may_hold_loop(self.tree, path.parent, self.input_names)
        kinds = ast.FunctionDef, ast.ClassDef, ast.Assign, ast.ImportFrom
        drawing = syntax.drawing([statement.node for statement in self.statements if isinstance(statement.node, kinds)])
        last = max((at for at, node in enumerate(found) if syntax.may_draw(node, drawing)), default=len(found))
        return found[: last + 1]

    def _prepare_function(self, run: Callable[..., Any]) -> Callable[..., Any]:
        reach, namespace = Reachable(package_of(run)), {"run": run}
        reach.visit_names(namespace, ["run"])
        self._adopt(reach)
        return lambda data, rng: delegate(namespace["run"], data, rng)

    def _prepare_script(self, path: Path) -> Callable[..., Any]:
        file = str(path)
        if notebook.is_notebook(path):
            self.texts[file] = self.texts.get(file) or notebook.script_of(path)
            cells.remember(file, self.texts[file])
        self.texts.setdefault(file, _text(file))
        self.tree = script.parse(self.texts[file], file, self.input_names)
        code = self._codes[file] = self.board.compile(self.tree, file)
        self._swaps.append(_Swap(partial(setattr, sys, "argv"), sys.argv, [file]))
        self._swaps.append(_Swap(partial(setattr, sys, "path"), sys.path, [str(path.parent), *sys.path]))
        imported: dict[str, Any] = {}
        with self:
            imports = ast.Module(script.own_imports(self.tree, path.parent), [])
            delegate(exec, compile(imports, file, "exec"), imported)
        reach = Reachable()
        reach.visit_names(imported, names_in(code))
        self._adopt(reach)
        return partial(self._run_script, code)

    def _run_script(self, code: CodeType, data: Any, rng: np.random.Generator) -> None:
        given = inputs_for(self.inputs, data)
        self.namespace.clear()
        file = Path(code.co_filename)
        if sandbox := box.current():  # what it keeps beside itself goes into the copy
            file = sandbox.scratch.copy(file.parent) / file.name
        self.namespace.update({"__name__": "__main__", "__file__": str(file)})
        self.namespace[script.INPUT] = lambda name: clone(given[name])
        delegate(exec, code, self.namespace)

    def _adopt(self, reach: Reachable) -> None:
        """Plan to swap the code of the functions found, and the variables that hold generators and numba functions."""
        self.before, self.leaks = Snapshot(reach), False
        of_numba = [variable for variable in reach.variables if is_numba(variable.value)]
        compiled = {id(variable.value.py_func) for variable in of_numba}
        for function in reach.functions:
            code = self._instrumented(function)
            if id(function) not in compiled and function is not self.spared:
                self._swaps.append(_Swap(partial(setattr, function, "__code__"), function.__code__, code))
        for variable in of_numba:
            self.uses_numba = True
            function = variable.value.py_func
            self._swaps.append(_Swap(variable.put, variable.value, _copy(function, self._instrumented(function))))
        for variable in (variable for variable in reach.variables if is_generator(variable.value)):
            self._swaps.append(_Swap(variable.put, variable.value, self.streams.relay(clone(variable.value))))

    def _instrumented(self, function: FunctionType) -> CodeType:
        own = function.__code__
        if own.co_name == "<lambda>":  # it has no statements
            return own
        file = own.co_filename
        if file not in self._codes:
            self.texts.setdefault(file, _text(file, function.__globals__))
            self._codes[file] = self.board.compile(parsed(self.texts[file]), file)
        if code := counterpart(own, self._codes[file]):
            return code
        self.unreadable.append(own.co_name)
        return own

    def _stand_in(self, function: Any) -> Any:
        if function is time.sleep:
            return lambda seconds: time.sleep(0)
        module = str(getattr(function, "__module__", ""))
        if module == "rich.progress" and isinstance(function, FunctionType):
            return lambda sequence, *args, **kwargs: sequence
        if module.startswith("tqdm."):
            return lambda *args, **kwargs: delegate(function, *args, **kwargs | {"disable": True})
        if module.startswith("numba."):
            self.uses_numba = True
            return _left_uncompiled
        if serial := pools.stand_in(function, self.streams):
            self.uses_workers = True
            return serial
        return self.streams.stand_in(function)


def inputs_for(inputs: Inputs | None, data: Any) -> Mapping[str, Any]:
    """Return the variables that a script is to be given."""
    given = {} if inputs is None else delegate(inputs, data)
    if not isinstance(given, Mapping) or not all(isinstance(name, str) and name.isidentifier() for name in given):
        raise UsageError(f"inputs must return a dict of the script's variables, but returned {described(given)}")
    return given


def _rebuilt(arguments: Iterable[Any], obey_loop: bool, copies_repeat: bool, leaks: bool) -> Program:
    program = Program(*arguments)
    program.streams.obey_loop, program.streams.copies.repeat, program.leaks = obey_loop, copies_repeat, leaks
    return program


def _text(file: str, namespace: dict[str, Any] | None = None) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, namespace))


def _copy(function: FunctionType, code: CodeType) -> FunctionType:
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _left_uncompiled(function: Any = None, *_: Any, **__: Any) -> Any:
    """Stand in for ``njit``, as a decorator with or without arguments."""
    return function if isinstance(function, FunctionType) or is_numba(function) else _left_uncompiled
