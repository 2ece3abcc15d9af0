"""Find the moves that a program makes only in later passes, which a step begun at its first pass would never meet."""

import ast
from collections.abc import Collection
from dataclasses import replace
from typing import TypeGuard

from mcmcdebug.loops.cutting.replay_test import ReplayTest
from mcmcdebug.loops.finding import counts, other_loops
from mcmcdebug.loops.finding.main_loop import counters
from mcmcdebug.loops.running.instrument import Suite
from mcmcdebug.loops.running.run import LoopLayout
from mcmcdebug.source import syntax


def unmet(replay: ReplayTest, met: Collection[int] = ()) -> list[Suite]:
    """Return the branches that may move a param and wait for some pass, but for those taken or already `met`."""
    program, loop = replay.runs.program, replay.runs.loop
    counting = counters(loop) | {place.name for place in replay.counters}
    params = {place.name for found in replay.located for place in found.route}
    drawing = other_loops.drawing_functions(program)
    suites = dict.fromkeys(statement.suite for statement in program.statements)
    return [
        suite
        for suite in suites
        if isinstance(suite.owner, ast.If)
        and suite.parent is not None
        and suite.parent.number in replay.runs.branched
        and (suite.parent.lies_in(loop) or suite.scope is not loop.suite.scope)
        and suite.number not in {*replay.runs.branched, *met}
        and counting & set(map(syntax.last_name, ast.walk(suite.owner.test)))
        and _may_move([statement.node for statement in suite.statements], params, drawing)
    ]


def without_burn_in(replay: ReplayTest, waiting: list[Suite]) -> LoopLayout | None:
    """Return a layout on which some branches are taken at once: as the counts that they wait for are 0, or by force."""
    tests = [part for suite in waiting for part in ast.walk(suite.owner.test)]  # type: ignore[attr-defined]
    sides = [side for test in tests if _is_ordering(test) for side in (test.left, *test.comparators)]
    limits = counts.integers(sides, replay.runs.starts)
    zeroed = {place: (limit, 0) for place, limit in limits.items() if place not in replay.changing}
    if zeroed:
        return counts.changed(replay.runs.program, replay.runs.layout, zeroed)
    forced = [(s.parent.number, s is s.parent.body) for s in waiting if s.parent and _is_ordering(s.owner.test)]  # type: ignore[attr-defined]
    return replace(replay.runs.layout, forced=tuple(forced)) if forced else None


def _is_ordering(test: ast.AST) -> TypeGuard[ast.Compare]:
    return isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)


def _may_move(nodes: list[ast.stmt], params: set[str], drawing: set[str]) -> bool:
    """A branch that only records the params, or draws predictions from them, does not."""
    draws = any(syntax.looks_random(node) or other_loops.helpers(node, drawing) for node in nodes)
    stores = {syntax.last_name(target) for node in nodes for target in syntax.stores(node)}
    bare = [part.value for node in nodes for part in ast.walk(node) if isinstance(part, ast.Expr)]
    return draws and bool(stores & params or set(map(syntax.last_name, bare)) & drawing)
