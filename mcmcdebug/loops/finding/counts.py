"""Change how many passes a program asks for, or spends on burn-in, as if its user had passed another number."""

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.loops.finding.free_run import FreeRuns, Snapshot
from mcmcdebug.loops.finding.main_loop import counters
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import LoopLayout, Reset
from mcmcdebug.loops.state.places import Attribute, Place
from mcmcdebug.source import syntax

# The set-up is run for every new state, and may fill an array with a row for each pass. A count above the first
# number is brought down to the second, and those that go with it in proportion, but not below the third.
LONG, SHORT, SHORTEST = 20_000, 2000, 500

Counts = Mapping[Place, tuple[int, int]]
"""Variables, each with the value that the program gives it and the one that it is to have."""


def shortened(runs: FreeRuns, data: Any) -> LoopLayout:
    """Return the layout with fewer passes asked for, if they are many and nothing else hangs on their number."""
    try:
        usual = runs.first_look(data)
        counts = integers(_limits(runs.loop), usual)
        factor = max(counts.values(), default=0) / SHORT
        if factor <= LONG / SHORT:
            return runs.layout
        fewer = {place: (n, max(SHORTEST, round(n / factor))) for place, n in counts.items() if n > SHORTEST}
        return _if_harmless(runs, data, usual, fewer)
    except UserCodeError as error:
        if error.hung:
            raise
        return runs.layout


def lengthened(runs: FreeRuns, data: Any, passes: int) -> LoopLayout:
    """Return the layout of a program that makes only so many `passes`, with more asked for if nothing else changes."""
    try:
        usual = runs.first_look(data)
        limits = integers(_limits(runs.loop)[:1], usual)
        more = {place: (n, SHORT) for place, n in limits.items() if abs(n - passes) <= 1}
        return _if_harmless(runs, data, usual, more)
    except UserCodeError:
        return runs.layout


def changed(program: Program, layout: LoopLayout, counts: Counts) -> LoopLayout:
    """Return a layout on which each count is replaced wherever the set-up takes it as an argument or assigns it."""
    resets = [
        Reset(number, place, *counts[count])
        for number, place in _given(program)
        for count in counts
        if count.name == place.name
    ]
    return replace(layout, resets=(*layout.resets, *resets))


def integers(expressions: Collection[ast.AST], snapshot: Snapshot) -> dict[Place, int]:
    """Return the variables and attributes inside some expressions that hold a positive whole number."""
    places = [place for node in expressions for part in ast.walk(node) if (place := _plain(part))]
    values = {place: snapshot[place].array for place in places if place in snapshot}
    return {place: int(n) for place, n in values.items() if n.shape == () and 0 < n < np.inf and n == int(n)}


def _limits(loop: Statement) -> list[ast.AST]:
    """Return the expressions that decide how long a loop is, and those that compare its counter with something."""
    header = loop.node.iter if isinstance(loop.node, ast.For) else loop.node.test  # type: ignore[attr-defined]
    assignments = [other.node for other in loop.preceding if isinstance(other.node, ast.Assign)]
    feeding = syntax.feeding(assignments, syntax.reads(header))
    tests = [part for part in ast.walk(loop.node) if isinstance(part, ast.Compare)]
    return [header, *feeding, *(test for test in tests if syntax.reads(test) & counters(loop))]


def _if_harmless(runs: FreeRuns, data: Any, usual: Snapshot, counts: Counts) -> LoopLayout:
    """Return the layout with other counts if its set-up differs from the `usual` only in length; else the old one."""
    layout = changed(runs.program, runs.layout, counts)
    other = FreeRuns(runs.program, layout, runs.guarded).first_look(data)
    if not counts or not other or any(other.get(place) == usual[place] for place in counts):
        return runs.layout
    fractions = [place for place, value in usual.items() if value.array.size < SHORTEST and np.any(value.array % 1 > 0)]
    return layout if all(other.get(place) == usual[place] for place in fractions) else runs.layout


def _given(program: Program) -> Iterator[tuple[int, Place]]:
    """Yield each argument and each target of an assignment, with the first statement at which it has its value."""
    for statement in program.statements:
        node = statement.node
        if isinstance(node, ast.FunctionDef) and statement.body:
            for argument in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
                yield statement.body.number, Place(argument.arg)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for place in filter(None, map(_plain, syntax.stores(node))):
                yield statement.following.number, place


def _plain(node: ast.AST) -> Place | None:
    if isinstance(node, ast.Attribute) and (owner := _plain(node.value)):
        return owner.then(Attribute(node.attr))
    return Place(node.id) if isinstance(node, ast.Name) else None
