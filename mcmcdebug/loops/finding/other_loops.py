"""Find, without running them, the other loops that could be the main one."""

import ast
from collections.abc import Iterable, Sequence

from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.state.places import Place
from mcmcdebug.source import syntax


def of(
    program: Program, loop: Statement, moved: Sequence[Place], callers: Sequence[tuple[str, int]]
) -> list[Statement]:
    """Return the loops that are still to come, and move the same variables by other code.

    A loop that repeats the steps of `loop`, as one after a burn-in does, is no rival: to test one is to test both.
    `callers` are the file and line of each call that led to `loop`.
    """
    drawing = drawing_functions(program)
    later = [node for file, line in callers for node in _after(program, file, line)]
    called = {syntax.last_name(call) for node in later for call in syntax.calls(node)}
    done = _work(loop, moved, drawing)
    found: list[Statement] = []
    for other in program.statements:
        is_to_come = other.node in later or getattr(other.suite.scope, "name", None) in called
        if other.after and is_to_come and not any(other.lies_in(known) for known in (loop, *found)):
            samples = _moves(other, moved) or (helpers(other.node, drawing) & helpers(loop.node, drawing))
            if samples and not _work(other, moved, drawing) <= done and not loop.lies_in(other):
                found.append(other)
    return [other for other in found if getattr(other.suite.scope, "name", None) not in helpers(loop.node, drawing)]


def listed(loops: Iterable[Statement]) -> str:
    """Write a line for each loop, with the option that chooses it."""
    lines = [
        f"    line={loop.node.lineno:<5}{ast.unparse(loop.node).splitlines()[0]}  ({loop.where})"
        for loop in dict.fromkeys(loops)
    ]
    return "\n".join([*lines, "Add one of these to md.Loop(...)."]) if lines else "    there is none"


def _after(program: Program, file: str, line: int) -> list[ast.stmt]:
    """Return the statements that follow a line in its function."""
    mine = [statement for statement in program.statements if statement.suite.file == file and not statement.is_ours]
    here = [statement for statement in mine if statement.node.lineno <= line <= (statement.node.end_lineno or 0)]
    scope = here[-1].suite.scope if here else None
    later = [statement.node for statement in mine if statement.suite.scope is scope and statement.node.lineno > line]
    return [node for node in later if not isinstance(node, syntax.DEFINITIONS)]


def drawing_functions(program: Program) -> set[str]:
    """Return the names of the functions that draw, or call one that does."""
    functions = [statement.node for statement in program.statements if isinstance(statement.node, ast.FunctionDef)]
    drawing = {function.name for function in functions if syntax.looks_random(function)}
    while more := {function.name for function in functions if helpers(function, drawing)} - drawing:
        drawing |= more
    return drawing


def helpers(node: ast.AST, drawing: set[str]) -> set[str]:
    """Return those of the `drawing` functions that are called inside."""
    return {syntax.last_name(call) for call in syntax.calls(node)} & drawing


def _moves(loop: Statement, moved: Sequence[Place]) -> bool:
    """A loop over saved draws also sets the variables, but takes none over from its last pass."""
    assert loop.body is not None
    names = {place.name for place in moved}
    if not names or not names <= set(map(syntax.last_name, syntax.stores(loop.node))):
        return False
    bound = syntax.binds(loop.node.target) if isinstance(loop.node, ast.For) else set()
    for statement in loop.body.statements:
        if (syntax.reads(statement.node) - bound) & {place.variable for place in moved}:
            return True
        bound |= syntax.binds(statement.node)
    return False


def _work(loop: Statement, moved: Sequence[Place], drawing: set[str]) -> set[str]:
    """Return the text of the statements that draw or move something, and of those that compute what they use."""
    assert loop.body is not None
    body = [statement.node for statement in loop.body.statements]
    variables = {place.variable for place in moved if not place.path}
    key = [node for node in body if syntax.looks_random(node) or helpers(node, drawing)]
    key += [node for node in body if key and syntax.changes(node) & variables]
    used = set().union(*map(syntax.reads, key))
    return set(map(ast.unparse, [*key, *syntax.feeding(filter(syntax.binds, body), used)]))
