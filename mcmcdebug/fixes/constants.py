"""Give other values to the constants that a step shares with ``log_joint``, which a true fix must bear."""

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from mcmcdebug.core.signatures import unwrapped
from mcmcdebug.execution.reach import names_in
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.source.syntax import FUNCTIONS, reads
from mcmcdebug.source.text import Text

# Each is multiplied by another power of this, so that no two stay in proportion.
FACTOR = 1.03


@contextmanager
def other_constants(user: UserCode, read: Collection[str]) -> Iterator[set[str]]:
    """Change the global floats of ``log_joint`` that a step has `read` too, and give their names.

    One from which anything else was worked out as the file was imported is left alone.
    """
    function = user.model.log_joint
    code = getattr(function, "__code__", None) if function is unwrapped(function) else None
    if code is None:
        yield set()
        return
    variables, body = function.__globals__, Text.of(code.co_filename).tree.body  # type: ignore[union-attr]
    at_import = set().union(*(_read_at_import(statement) for statement in body))
    used = set(names_in(code)) - at_import
    shared = sorted(name for name in used if name in read and _holds_floats(variables.get(name)))
    before = {name: variables[name] for name in shared}
    try:
        variables.update({name: value * FACTOR**power for power, (name, value) in enumerate(before.items(), 1)})
        yield set(shared)
    finally:
        variables.update(before)


def _holds_floats(value: object) -> bool:
    return isinstance(value, float) or (type(value) is np.ndarray and value.dtype.kind == "f" and value.ndim == 1)


def _read_at_import(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef):
        return set().union(*map(_read_at_import, statement.body))
    return reads(statement.args if isinstance(statement, FUNCTIONS) else statement)
