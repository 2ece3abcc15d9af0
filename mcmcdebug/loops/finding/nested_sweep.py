"""Find the sweep where it is not the loop's own body, but lies in a call, an inner loop, a ``with`` or an ``if``."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from mcmcdebug.loops.finding.free_run import FreeRuns
from mcmcdebug.loops.finding.locating import changing
from mcmcdebug.loops.running.instrument import Suite
from mcmcdebug.loops.running.run import LoopLayout
from mcmcdebug.source import syntax


def inner_suites(runs: FreeRuns, movers: set[int]) -> Iterator[Suite]:
    """Yield the suites in which all the work of a pass may be done."""
    drawing = runs.drew
    working = drawing | movers
    if len(drawing) != 1 or min(working) < min(drawing):
        return
    (position,) = drawing
    statement = runs.body.statements[position]
    node = statement.node
    if isinstance(node, ast.For) and statement.body:
        is_repeat = not syntax.binds(node.target) & set().union(*map(syntax.reads, node.body))
        if is_repeat and working == drawing:
            yield statement.body
    elif statement.body and (isinstance(node, ast.With | ast.Try) or _is_switch(node, runs)):
        yield statement.body
    elif not statement.after:
        for number in dict.fromkeys(runs.passes[0].entered.get(position, ())):
            if all(one.entered.get(position, []).count(number) == 1 for one in runs.passes):
                yield runs.program.suite(number)


def _is_switch(node: ast.stmt, runs: FreeRuns) -> bool:
    """Tell whether a statement is an ``if`` on an option, which no pass can change."""
    if not isinstance(node, ast.If) or syntax.calls(node.test):
        return False
    changed = syntax.changes(runs.loop.node)
    changed |= {place.variable for place in changing(runs.passes)}
    return not syntax.reads(node.test) & changed.union(*(syntax.changes(other.node) for other in runs.body.statements))


def within(runs: FreeRuns, suite: Suite) -> LoopLayout:
    """Return the layout in which that suite is the body of the loop."""
    layout = replace(runs.layout, body=tuple(statement.number for statement in suite.statements))
    if suite.parent is not None:
        return layout
    call = runs.body.statements[min(runs.drew)].node
    return replace(layout, results=tuple(dict.fromkeys(map(syntax.root, syntax.stores(call)))))
