"""Put a watched copy of the user's code, perhaps an edited one, in the place of their own for a while.

The copy exists only in memory, and what their modules and objects hold is put back afterwards.
"""

import ast
import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import accumulate
from types import CodeType, FunctionType
from typing import Any

from mcmcdebug.execution.memos import Snapshot
from mcmcdebug.execution.reach import counterpart, reachable
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.loops.running.run import end_current
from mcmcdebug.loops.steps import StepFunction
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import Watcher

# Rewriting this many characters of source takes a second or two. A sampler may lean on a far larger package.
MOST_TEXT = 100_000

Compiler = Callable[[str, Callable[[ast.Module], None]], CodeType]


@contextmanager
def watched(functions: Iterable[Any], edited: Mapping[str, str] | None = None) -> Iterator[Watcher]:
    """Watch all the user's code that some functions may run. `edited` gives other texts for some of its files."""
    functions, watcher = list(functions), Watcher()
    program = next((step.opened.driver.program for step in functions if isinstance(step, StepFunction)), None)

    def compiled(file: str, compiler: Compiler) -> CodeType:
        text = Text(file, edited[file]) if edited and file in edited else Text.of(file)
        with warnings.catch_warnings(action="ignore"):
            return watcher.plugged(compiler(text.content, lambda tree: watcher.rewrite(tree, text)))

    @cache
    def module(file: str) -> CodeType:
        def compiler(content: str, then: Callable[[ast.Module], None]) -> CodeType:
            then(tree := copy.deepcopy(Text(file, content).tree))
            return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)

        return compiled(file, compiler)

    with ExitStack() as stack:
        reach = reachable([program.run] if program else functions, installed=True)
        # Code that we have changed must leave nothing in a constant, a work array or a cache of the user's.
        stack.callback(Snapshot(reach, largest=math.inf).restore)
        for cached in (value for value in reach.values if hasattr(type(value), "cache_clear")):
            stack.callback(cached.cache_clear)
        if program:
            end_current(program)
            stack.enter_context(program.recompiled(compiled))
            stack.callback(end_current, program)
        for function in () if program else _nearest(reach.functions):
            stack.callback(setattr, function, "__code__", own := function.__code__)
            function.__code__ = counterpart(own, module(own.co_filename)) or own
        yield watcher


def _nearest(functions: list[FunctionType]) -> list[FunctionType]:
    """Return those of the first files that were met, up to a size."""
    files = list(dict.fromkeys(function.__code__.co_filename for function in functions))
    before = accumulate((len(Text.of(file).content) for file in files), initial=0)
    kept = {file for file, size in zip(files, before, strict=False) if size < MOST_TEXT}
    return [function for function in functions if function.__code__.co_filename in kept]


def sampler_functions(user: UserCode) -> list[Any]:
    """Return the updates, and what builds the object whose methods they call."""
    return [*(update.fn for update in user.updates), *filter(None, [user.load])]
