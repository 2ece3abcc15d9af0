"""Guess, from its text, which variables of a script hold the data."""

import ast
import re
from collections.abc import Iterator

from mcmcdebug.cli.init.source import Script
from mcmcdebug.cli.init.state import noise_in_advance
from mcmcdebug.source import syntax

_READS_A_FILE = re.compile(r"load|read|fetch|genfromtxt|fromfile|open$|get_rdataset")
# A shorter list of numbers, or one with such a name, is a prior, a start or a setting.
_FEWEST_NUMBERS = 4
_SETTING = re.compile(r"prior|init|start|step|scale|prop|cov|temp|alpha|beta|true|.*0$", re.IGNORECASE)


def callers(script: Script, loop: ast.stmt) -> list[ast.stmt]:
    """Return the loop, the statement that calls its function, the one that calls that, and so on outwards."""
    found = [loop]
    while function := script.function_of(found[-1]):
        calls = [node for node in script.parents if isinstance(node, ast.Call) and script.helper(node) is function]
        statements = [next(outer for outer in script.around(call) if isinstance(outer, ast.stmt)) for call in calls]
        statements = [node for node in statements if node not in found and script.function_of(node) is not function]
        if not statements:
            break
        found.append(min(statements, key=lambda node: script.tree not in script.around(node)))
    return found


def inputs(script: Script, path: list[ast.stmt]) -> tuple[dict[str, ast.stmt], dict[str, str]]:
    """Return the data that the `callers` read, with the statement that makes each; and the lengths that are written in.

    The second maps a variable such as ``n = 100`` to the data whose length it is.
    """
    scopes = [script.tree, *filter(None, map(script.function_of, reversed(path)))]
    ends = {part for node in path for part in (node, *script.around(node))}
    body = [node for scope in scopes for node in _before(scope.body, ends)]  # type: ignore[attr-defined]
    waiting = [name for node in path for part in (node, *script.helpers(node)) for name in sorted(_free(part))]
    seen = {name for node in path for name in syntax.changes(node)} | noise_in_advance(script, path[0])
    data: dict[str, ast.stmt] = {}
    for name in waiting:  # which grows as we go
        makers = [node for node in body if name in syntax.changes(node)]
        if name not in seen and any(name in syntax.binds(node) for node in makers):
            if maker := next((node for node in makers if _makes_data(script, name, node, body)), None):
                data[name] = maker
            else:
                waiting += sorted(set().union(*map(syntax.reads, makers)))
        seen.add(name)
    data = dict(sorted(data.items(), key=lambda item: body.index(item[1])))
    lengths = {_length(name, node, body): name for name, node in reversed(data.items())}
    return data, {length: name for length, name in lengths.items() if length in seen}


def _before(body: list[ast.stmt], ends: set[ast.AST]) -> Iterator[ast.stmt]:
    for node in body:
        if node in ends and not isinstance(node, ast.FunctionDef | ast.ClassDef):
            return
        if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom):
            yield node


def _free(node: ast.AST) -> set[str]:
    if not isinstance(node, ast.FunctionDef):
        return syntax.reads(node)
    return syntax.reads(node) - syntax.local_names(node)


def _makes_data(script: Script, name: str, node: ast.stmt, body: list[ast.stmt]) -> bool:
    """Data are read from a file or taken out of what was, or drawn, or have noise added, or are written out."""
    if _SETTING.match(name):
        return False
    earlier = [other for other in body[: body.index(node)] if isinstance(other, ast.Assign | ast.With)]
    tables = {table for other in earlier if _reads_a_file(script, other) for table in syntax.binds(other)}
    noise = {drawn for other in earlier if script.draws(other) for drawn in syntax.binds(other)}
    parts, value = list(ast.walk(node)), getattr(node, "value", None)
    is_column = any(isinstance(part, ast.Subscript) and getattr(part.value, "id", "") in tables for part in parts)
    is_noisy = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add) and syntax.reads(value.right) & noise
    lists = [part for part in parts if isinstance(part, ast.List) and not syntax.reads(part)]
    is_written = any(sum(isinstance(n, ast.Constant) for n in ast.walk(one)) >= _FEWEST_NUMBERS for one in lists)
    return bool(is_column or is_noisy or is_written) or _reads_a_file(script, node) or script.draws(node)


def _reads_a_file(script: Script, node: ast.stmt) -> bool:
    calls = (call for part in (node, *script.helpers(node)) for call in syntax.calls(part))
    return any(_READS_A_FILE.match(syntax.last_name(call)) for call in calls)


def _length(name: str, maker: ast.stmt, body: list[ast.stmt]) -> str:
    """Return the largest whole number that went into making some data, by its name."""
    used = set().union(*map(syntax.reads, syntax.feeding(body[: body.index(maker) + 1], {name})))
    numbers = {}
    for node in (node for node in body if isinstance(node, ast.Assign)):
        targets, values = (getattr(part, "elts", [part]) for part in (node.targets[0], node.value))
        for target, value in zip(targets, values, strict=False):
            if isinstance(target, ast.Name) and target.id in used and type(getattr(value, "value", None)) is int:
                numbers[target.id] = value.value
    return max((key for key in numbers if numbers[key] >= _FEWEST_NUMBERS), key=numbers.__getitem__, default="")
