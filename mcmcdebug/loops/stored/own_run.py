"""Let the program run as its user does, until it is well past its burn-in, and note what it does there."""

import ast
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Moment
from mcmcdebug.core.values import Case, Params, alike, flatten
from mcmcdebug.loops.cutting.driver import Driver, Start
from mcmcdebug.loops.finding import counts
from mcmcdebug.loops.finding.free_run import has_diverged, reseed
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import Cursor, Guarded, Watch
from mcmcdebug.loops.state.places import CALLER, MISSING, Item, Place, Scope
from mcmcdebug.source import syntax

# The run goes on for this many passes after the last change that can be foreseen.
SETTLED = 300
# Not every change can be foreseen, so a small model is run on, until it has gone through this many numbers or passes.
NUMBERS, LONGEST = 50_000, 3000
# It sees each remainder come round so many times, as far as that takes no more than so many passes.
TURNS, MOST_THINNED = 30, 1500
# The schedule is read in passes that are this far apart, at first and before the run is ended.
APART = 10
# So many of its last passes are kept as moments, besides the last in which each branch was taken.
LAST = 40
# An array of more numbers is a record or data, and is not copied in every pass.
SMALL = 1000

PASSES = Place("<passes>")
"""In a moment's memory, the number of passes that have been made."""
Test = ast.Compare | ast.BinOp
"""An ordering, as in ``i >= burn``, or a remainder, as in ``i % thin``."""


class Schedule:
    """Reads both sides of each test in two passes. A side that is whole and rises is taken to go on at that rate.

    Attributes
    ----------
    change
        The last pass, of those foreseen, at which an ordering turns.
    period
        The most passes that a remainder takes to come round.
    """

    def __init__(self, program: Program, loop: int) -> None:
        found = ((s.number, list(_tests(s.node))) for s in program.statements if s.number != loop and not _is_idle(s))
        self.tests = {number: tests for number, tests in found if tests}
        self.change = self.period = 0
        self._read: dict[Test, tuple[int, float, float]] = {}

    def read(self, statement: Statement, frame: FrameType, passes: int) -> None:
        """Note the tests of a statement that is about to be run."""
        for test in self.tests.get(statement.number, ()):
            then, *before = self._read.get(test, (-1, math.nan, math.nan))
            sides = [Scope(frame).evaluate(side) for side in _sides(test)] if then != passes else []
            if sides and all(isinstance(side, Real) for side in sides):
                self._read[test] = passes, float(sides[0]), float(sides[1])
                for rising, steady in ((0, 1), (1, 0)):
                    rate = (sides[rising] - before[rising]) / (passes - then)
                    if rate > 0 and sides[steady] == before[steady] and float(sides[rising]).is_integer():
                        self._foresee(test, passes, float(sides[rising]) / rate, float(sides[steady]) / rate)

    def _foresee(self, test: Test, passes: int, count: float, limit: float) -> None:
        if not math.isfinite(limit):
            return
        if isinstance(test, ast.Compare):
            self.change = max(self.change, passes + round(limit - count) + 1)
        else:
            self.period = max(self.period, math.ceil(limit))


def _is_idle(statement: Statement) -> bool:
    """Tell whether it is an ``if`` that only prints, and so has been left empty."""
    is_lone = isinstance(statement.node, ast.If) and not statement.node.orelse
    return is_lone and statement.body is not None and statement.body.statements[0].is_ours


def _tests(statement: ast.stmt) -> Iterator[Test]:
    """Yield those in a statement's own expressions that can be evaluated without harm."""
    expressions = (child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr))
    for node in (part for expression in expressions for part in ast.walk(expression)):
        is_ordering = isinstance(node, ast.Compare) and isinstance(
            node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq
        )
        if is_ordering or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)):
            is_plain = not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
            if is_plain and all(syntax.last_name(call) in ("len", "int") for call in syntax.calls(node)):
                yield node  # type: ignore[misc]


def _sides(test: Test) -> tuple[ast.expr, ast.expr]:
    return test.left, test.comparators[0] if isinstance(test, ast.Compare) else test.right


class _Held(NamedTuple):
    """What some places held at the top of a pass. For a list that is only its length, as it is taken just to grow."""

    number: int
    values: dict[Place, Any]


class _Length(int):
    pass


@dataclass
class OwnRun:
    """One run.

    Attributes
    ----------
    states
        The params after each pass.
    held
        What the program's variables held at the end, but for lists that never changed.
    warm_up
        The passes before its last change of ways.
    entered
        The functions and branches that its passes ran, each by its first statement.
    error
        How it failed, if it did.
    diverged
        The params that grew without end, for which it was stopped.
    """

    data: Any
    states: list[Params] = field(default_factory=list)
    held: dict[Place, Any] = field(default_factory=dict)
    warm_up: int = 0
    entered: set[int] = field(default_factory=set)
    error: UserCodeError | None = None
    diverged: tuple[str, ...] = ()
    late: list[_Held] = field(default_factory=list)


def own_run(
    driver: Driver, case: Case, seed: int, guarded: Guarded, least: int = 0, begun: OwnRun | None = None
) -> OwnRun:
    """Run the program on a case's data, for at `least` so many passes if it makes them.

    With `begun`, which must be the program's latest run, go on from where that was left.
    """
    run = OwnRun(case.data, list(begun.states) if begun else [])
    with driver.program:
        rng = reseed(seed, len(run.states)) if begun else reseed(seed)
        try:
            cursor = driver.program.current if begun else guarded(driver.begin, case.data)
            _Watcher(driver, cursor, run).follow(guarded, rng, case.params, least)
        except UserCodeError as error:
            run.error = error.at(None, case.data)
    return run


def to_the_end(
    driver: Driver, case: Case, seed: int, guarded: Guarded, begun: OwnRun | None = None
) -> tuple[OwnRun, Any]:
    """Return a whole run and what the program then returns, if it gets so far. What is returned counts as held."""
    run, program = own_run(driver, case, seed, guarded, counts.LONG, begun), driver.program
    program.result = None
    with program, suppress(UserCodeError):
        while callable(program.run) and not run.error and program.current.over and program.current.alive:
            guarded(program.current.resume)
    parts = program.result.values() if isinstance(program.result, dict) else program.result
    returned = [program.result, *(parts if isinstance(program.result, dict | tuple) else ())]
    run.held |= {Place("<returned>", (Item(at),)): value for at, value in enumerate(returned)}
    return run, program.result


class _Watcher:
    def __init__(self, driver: Driver, cursor: Cursor, run: OwnRun) -> None:
        self.driver, self.cursor, self.run = driver, cursor, run
        self.schedule = Schedule(driver.program, driver.layout.loop)
        suites = {statement.suite for statement in driver.program.statements}
        self._branches = frozenset(
            suite.number for suite in suites if isinstance(suite.owner, (ast.If, *syntax.FUNCTIONS))
        )
        self._usual = Watch(self._branches, self._note_branch)
        self._reading = Watch(self._branches.union(self.schedule.tests), self._read)
        self._places: list[Place] = []
        self._recent: deque[_Held] = deque(maxlen=LAST)
        self._taken: dict[int, _Held] = {}
        self._sizes: defaultdict[str, list[float]] = defaultdict(list)

    def follow(self, guarded: Guarded, rng: np.random.Generator, like: Params, least: int) -> None:
        cursor, schedule, states = self.cursor, self.schedule, self.run.states
        end = max(SETTLED, least, min(LONGEST, NUMBERS // max(1, flatten([like, self.run.data]).size + 10)))
        usual = np.abs(flatten([like, self.run.data])).max(initial=1.0) ** 2
        first = {place: value.copy() for place, value in self._walk_all() if isinstance(value, list)}
        while not cursor.over and cursor.passes <= min(end, counts.LONG):
            is_read = cursor.passes in (APART, 2 * APART, end - APART, end)
            if is_read or cursor.passes == 1:
                self._places = [place for place, value in self._walk() if _is_plain(value)]
            scope = cursor.scope()
            self._recent.append(_Held(cursor.passes, {place: _noted(scope.get(place)) for place in self._places}))
            guarded(cursor.advance, rng, self._reading if is_read else self._usual)
            states.append(self.driver.read(cursor, like))
            if self._has_diverged(usual):
                break
            if is_read:
                turns = max(schedule.period + 1, min(TURNS * schedule.period, MOST_THINNED))
                end = max(end, schedule.change + max(SETTLED, turns))
        held = ((place, value) for place, value in self._walk_all() if _has_grown(value, first.get(place)))
        # The next run may empty them.
        self.run.held = {p: value.copy() if type(value) in (list, np.ndarray) else value for p, value in held}
        self.run.warm_up = schedule.change if schedule.change < len(states) - LAST else len(states) // 2
        self.run.entered = set(self._taken)
        late = {held.number: held for held in (*self._taken.values(), *self._recent)}
        self.run.late = [late[number] for number in sorted(late) if number > max(self.run.warm_up, len(states) // 2)]

    def _has_diverged(self, usual: float) -> bool:
        for name, value in self.run.states[-1].items() if self.cursor.passes < SETTLED else ():
            self._sizes[name].append(np.abs(flatten(value)).max(initial=0.0))
        self.run.diverged = tuple(name for name, sizes in self._sizes.items() if has_diverged(sizes, usual))
        return bool(self.run.diverged)

    def _walk(self) -> Iterator[tuple[Place, Any]]:
        return self.cursor.scope().walk(self.driver.program.names, {})

    def _walk_all(self) -> Iterator[tuple[Place, Any]]:
        """Where a helper makes the whole pass, the records are kept by the function that has the loop."""
        yield from self._walk()
        if (frame := self.cursor.loop_frame) is not None and frame is not self.cursor.scope().frame:
            for place, value in Scope(frame, self.cursor.passes).walk(self.driver.program.names, {}):
                yield Place(CALLER + place.variable, place.path), value

    def _note_branch(self, statement: Statement, frame: FrameType) -> None:
        self._taken[statement.number] = self._recent[-1]

    def _read(self, statement: Statement, frame: FrameType) -> None:
        self.schedule.read(statement, frame, self.cursor.passes)
        if statement.number in self._branches:
            self._note_branch(statement, frame)


def _has_grown(value: Any, first: list[Any] | None) -> bool:
    """A list that still has the entries that it began with is no record."""
    if not isinstance(value, list) or first is None:
        return True
    return len(value) != len(first) or any(a is not b for a, b in zip(value, first, strict=True))


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | np.generic | np.ndarray | list)


def _noted(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size <= SMALL:
        return value.copy()
    if isinstance(value, list):
        return value.copy() if len(value) <= LAST else _Length(len(value))
    return value


def moments(run: OwnRun, driver: Driver, start: Start, guarded: Guarded) -> tuple[Moment, ...]:
    """Return the run's late passes, each with what the program then held that a fresh start at that state does not."""
    holders = {holder.place for variable in driver.variables for held in variable.holders for holder in held}
    found = []
    for number, values in run.late:
        params = run.states[number - 1]
        with driver.program, suppress(UserCodeError):
            if np.isfinite(flatten(params)).all():
                scope = guarded(driver.load, params, run.data, start).scope()
                memory = dict(_differing(scope, ((p, v) for p, v in values.items() if p not in holders), run.held))
                found.append(Moment(number, Case(params, run.data), memory | {PASSES: number}))
    return tuple(found)


def _differing(
    fresh: Scope, values: Iterable[tuple[Place, Any]], last: dict[Place, Any]
) -> Iterator[tuple[Place, Any]]:
    """What a fresh start lacks is worked out anew in each pass, or the program could not have been opened."""
    for place, noted in values:
        value = last.get(place, MISSING) if isinstance(noted, _Length) else noted
        value = value[:noted] if isinstance(noted, _Length) and isinstance(value, list) else value
        first = fresh.get(place)
        if value is not MISSING and first is not MISSING and not alike(value, first):
            yield place, value
