"""Write the check file. Text from the script enters it only as a quoted string, a name, or part of one comment line."""

import ast
import keyword
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from mcmcdebug.cli.init import data, state
from mcmcdebug.cli.init.source import Script
from mcmcdebug.core.errors import UsageError
from mcmcdebug.loops.running import notebook
from mcmcdebug.source import cells, syntax

_GENERATOR = re.compile(r"rng|prng|random_state|generator|seed$")
_PASSES = re.compile(r"(n|num)?_?(it|iter\w*|sweeps|steps|samples|draws|sims?)$", re.IGNORECASE)
# Enough for md.Loop to find the loop and to watch it.
_ENOUGH_PASSES = 2000
_WIDEST_CODE = 70

_FILE = '''\
"""Write `simulate`, save this in the folder where `mcmcdebug init` was run, and run `mcmcdebug check` on it."""

{imports}


def simulate(rng):
    """Draw each variable from its prior, and then a small data set given them."""
{gaps}
    return {params}, {data}


# Optional: the log of prior times likelihood. It tells whether a fault is in the sampler or in the model.
# def log_joint(params, data): ...

# The loop is at {loop}
sampler = {sampler}
'''


def draft(file: str) -> str:
    """Return a check file for a script or a notebook, in which only the model is left to write."""
    path = Path(file)
    script = Script.read(path)
    if not (found := state.main_loop(script)):
        raise UsageError(
            f"{file} has no `for` or `while` loop in which each pass draws given the last. If the sampler is in a "
            "library or in compiled code, write a function fit(data, draws, rng); see `mcmcdebug check --help`"
        )
    loop, variables = found
    callers = data.callers(script, loop)
    if entry := script.function_of(callers[-1]):
        if notebook.is_notebook(path):
            raise UsageError(f"{file} never calls `{entry.name}`: add a cell that runs it on some data")
        given, imports, sampler = _for_function(script, entry, loop)
    else:
        given, imports, sampler = _for_script(script, path, callers)
    notes = {name: _quoted(script, node) for name, node in variables.items()} | given
    return _FILE.format(
        imports=imports,
        gaps="\n".join(f"    {_local(name)} = ...  # {_comment(note)}" for name, note in notes.items()),
        params=_dict({name: _local(name) for name in variables}),
        data=_dict({name: _local(name) for name in given}) if len(given) > 1 else next(map(_local, given), "None"),
        loop=_comment(_quoted(script, loop)),
        sampler=sampler,
    )


def _for_script(script: Script, path: Path, callers: list[ast.stmt]) -> tuple[dict[str, str], str, str]:
    """Return a note on each of the data, the imports, and the sampler."""
    made, lengths = data.inputs(script, callers)
    values = {name: _datum(name, made) for name in made}
    values |= {length: f"len({values[name]})" for length, name in lengths.items()}
    inputs = f", inputs=lambda data: {_dict(values)}" if values else ""
    notes = {name: f"data, in place of {_quoted(script, node)}" for name, node in made.items()}
    return notes, "from pathlib import Path\n\nimport mcmcdebug as md", f"md.Loop({_located(path)}{inputs})"


def _for_function(script: Script, entry: ast.FunctionDef, loop: ast.stmt) -> tuple[dict[str, str], str, str]:
    """The same, for a file that defines a sampler and does not run it."""
    owner = script.parents[entry]
    functions, name = [entry], entry.name
    if isinstance(owner, ast.ClassDef):
        builder = [node for node in owner.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
        functions, name = [*builder, entry], owner.name
    required = [_required(function, is_method=name != entry.name) for function in functions]
    counts = syntax.reads(loop.iter) if isinstance(loop, ast.For) and syntax.root(loop.iter) == "range" else set()
    given = {
        argument: f"data, or a setting, for `{name}`"
        for arguments in required
        for argument in arguments
        if not (_GENERATOR.match(argument) or _PASSES.match(argument) or argument in counts)
    }

    def value(argument: str) -> str:
        if argument in given:
            return _datum(argument, given)
        return "0" if argument == "seed" else "rng" if _GENERATOR.match(argument) else str(_ENOUGH_PASSES)

    lists = [", ".join(f"{argument}={value(argument)}" for argument in arguments) for arguments in required]
    call = f"{name}({lists[0]})" if name == entry.name else f"{name}({''.join(lists[:-1])}).{entry.name}({lists[-1]})"
    return given, _import(script.file_of(entry), name), f"md.Loop(lambda data, rng: {call})"


def _required(function: ast.FunctionDef, *, is_method: bool) -> list[str]:
    arguments = function.args
    positional = arguments.args[is_method : len(arguments.args) - len(arguments.defaults)]
    keywords = [arg for arg, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default]
    return [argument.arg for argument in (*positional, *keywords)]


def _import(path: Path, name: str) -> str:
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name:
        root, parts = root.parent, [root.name, *parts]
    if root == Path() and all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        return f"from {'.'.join(parts)} import {name}\n\nimport mcmcdebug as md"
    return (
        "import sys\nfrom importlib import import_module\nfrom pathlib import Path\n\nimport mcmcdebug as md\n\n"
        f"sys.path.insert(0, str({_located(root)}))\n{name} = import_module({'.'.join(parts)!r}).{name}"
    )


def _located(path: Path) -> str:
    return f"Path({str(path)!r})" if path.is_absolute() else f"Path(__file__).parent / {path.as_posix()!r}"


def _datum(name: str, all_data: Mapping[str, object]) -> str:
    return f"data[{name!r}]" if len(all_data) > 1 else "data"


def _dict(values: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{name!r}: {value}" for name, value in values.items()) + "}"


def _local(name: str) -> str:
    """A param may be a key of a dict, and so any text."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else "_" + re.sub(r"\W", "_", name, flags=re.A)


def _quoted(script: Script, node: ast.stmt) -> str:
    code = textwrap.shorten(ast.unparse(node).splitlines()[0], _WIDEST_CODE, placeholder=" ...")
    file = str(script.file_of(node))
    return f"{file}:{cells.lines_named(file, node.lineno)}: {code}"


def _comment(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
