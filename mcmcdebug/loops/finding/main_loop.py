"""Run a program until it is clear which of its loops is the main one.

That is the one that draws, and changes the same numbers of every param again and again. A loop that fills in a start
changes each number once.
"""

import ast
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import process_time
from types import FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.values import clone
from mcmcdebug.execution.guarding.failures import only_slow
from mcmcdebug.loops.finding import other_loops
from mcmcdebug.loops.finding.free_run import reseed
from mcmcdebug.loops.finding.histories import window
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import Guarded, LoopLayout, Run
from mcmcdebug.loops.state.forms import numbers
from mcmcdebug.loops.state.places import Place, Scope
from mcmcdebug.loops.state.wanted import Wanted
from mcmcdebug.source import syntax

# Passes after which a loop is taken for the main one: if it has moved every param; if it has moved some; and if it has
# moved none. A loop inside another must wait for the last, since the outer one may be the sweep.
CLEAR, LIKELY, ENDLESS = 12, 200, 1500
# A loop over the data may be longer still, so one that has not moved every param must also take this many seconds.
PATIENCE = 3.0
# An inner loop begins many times. Only its first runs are looked at.
_RUNS_OF_A_LOOP = 2
# Variables come into being in the first passes, so they are looked for again at these.
_LOOKS = (2, 3, 8, 40)
# A state with few values may come out the same by chance, so a restart is tried this many times.
_RESTARTS = 4


@dataclass(eq=False)
class _Visit:
    """One run of one loop."""

    loop: Statement
    frame: FrameType
    outer: list["_Visit"]
    began_at: tuple[Any, ...]
    top_level: Statement | None
    began: float = field(default_factory=process_time)
    passes: int = 0
    draws: bool = False
    ended: bool = False
    callers: list[tuple[str, int]] = field(default_factory=list)
    places: dict[Place, Wanted] = field(default_factory=dict)
    last: dict[Place, np.ndarray[Any, Any]] = field(default_factory=dict)
    changes: dict[Place, Any] = field(default_factory=dict)

    @property
    def is_endless(self) -> bool:
        """Whether it has gone on for too long to be a part of a set-up or of a sweep."""
        return self.passes >= ENDLESS and process_time() > self.began + PATIENCE

    @property
    def moved(self) -> dict[str, Place]:
        """The params of which one number has changed twice."""
        return {self.places[place].name: place for place, count in self.changes.items() if np.max(count) >= 2}

    def note(self, place: Place, value: np.ndarray[Any, Any]) -> None:
        """Count the changes since the last pass."""
        before, self.last[place] = self.last.get(place), value
        if before is None or before.tobytes() == value.tobytes():
            return
        if _is_history(value, self.places[place]):
            self.changes[place] = np.max(self.changes.get(place, 0)) + 1
        elif before.shape == value.shape and np.shape(self.changes.get(place, value)) == value.shape:
            self.changes[place] = self.changes.get(place, 0) + (before != value)


def _is_history(value: np.ndarray[Any, Any], wanted: Wanted) -> bool:
    if wanted.shape is None or wanted.part:
        return max(value.shape, default=0) >= LIKELY
    return value.ndim > len(wanted.shape) and value.size != np.prod(wanted.shape)


def find_loop(program: Program, data: Any, wanted: Sequence[Wanted], line: int | None, guarded: Guarded) -> LoopLayout:
    """Return the layout of the main loop, or of the one at `line`."""
    with program:
        visit = _main_visit(program, data, wanted, line, guarded)
    others = other_loops.of(program, visit.loop, list(visit.moved.values()), visit.callers)
    if others and line is None:
        raise UsageError(f"more than one loop could be the main one:\n{other_loops.listed([visit.loop, *others])}")
    exits = {outer.loop.after for outer in (visit, *visit.outer)} | {visit.top_level and visit.top_level.following}
    assert visit.loop.body is not None
    return LoopLayout(
        loop=visit.loop.number,
        body=tuple(statement.number for statement in visit.loop.body.statements),
        exits=frozenset(statement.number for statement in exits if statement),
        needless=program.needless(visit.top_level) if visit.top_level else frozenset(),
        noise=frozenset(statement.number for statement in drawn_in_advance(visit.loop)),
    )


def _main_visit(program: Program, data: Any, wanted: Sequence[Wanted], line: int | None, guarded: Guarded) -> _Visit:
    """An inner loop that moves every param is the main one if the loop around it only starts new chains."""
    continued: set[Statement] = set()
    while True:
        survey = _Survey(program, clone(data), wanted, line, continued)
        while survey.chosen is None and survey.run.alive:
            survey.go_on(guarded)
        visit = survey.chosen
        if visit is None or not (visit.ended and visit.outer):
            return visit or survey.best()
        first = _second_start(program, data, visit, 0, guarded)
        if all(_second_start(program, data, visit, seed, guarded) == first for seed in range(1, _RESTARTS)):
            return visit
        continued.add(visit.loop)


def _second_start(program: Program, data: Any, visit: _Visit, seed: int, guarded: Guarded) -> list[bytes]:
    """Return the params as an inner loop begins again, when `seed` has decided the draws of its first run alone."""
    loop, needless = visit.loop, program.needless()
    held: list[bytes] = []
    assert loop.body is not None
    assert loop.after is not None
    top, ends = loop.body.statements[0], [outer.loop.after for outer in visit.outer[:1] if outer.loop.after]
    run, begun, is_done = Run(program, clone(data)), 0, False

    def listen(statement: Statement, frame: FrameType) -> bool:
        nonlocal begun, is_done
        begun += statement is loop
        if begun == 1 and statement in (loop, loop.after):
            program.streams.release()
            reseed(seed if statement is loop else -1)
        is_done = statement in ends or (begun > 1 and statement is top)
        if is_done and statement is top:
            held.extend(np.asarray(numbers(Scope(frame).get(place))).tobytes() for place in visit.moved.values())
        run.suspend()
        return statement.number not in needless

    reseed(-1)
    watched = needless | {statement.number for statement in (loop, top, loop.after, *ends)}
    while run.alive and not is_done:
        guarded(run.resume, watched, listen)
    return held


class _Survey:
    def __init__(
        self, program: Program, data: Any, wanted: Sequence[Wanted], line: int | None, continued: set[Statement]
    ) -> None:
        self.program, self.wanted, self.line, self.continued = program, wanted, line, continued
        self.run, self.needless = Run(program, data), program.needless()
        self.chosen: _Visit | None = None
        self.visits: list[_Visit] = []
        self.loops = [statement for statement in program.statements if statement.after]
        if line is not None and all(loop.node.lineno != line for loop in self.loops):
            raise UsageError(f"line={line} must be the line of a `for` or `while`:\n{other_loops.listed(self.loops)}")
        self._tops = {loop.body.number: loop for loop in self.loops if loop.body}
        self._ends = {loop.after.number: loop for loop in self.loops if loop.after}
        top_level = {statement.number for statement in program.statements if statement.suite.owner is program.tree}
        self.watched = frozenset({*self._tops, *self._ends, *(loop.number for loop in self.loops), *top_level})
        self._open: dict[Statement, _Visit] = {}
        self._begun: Counter[Statement] = Counter()
        self._top_level: Statement | None = None

    def go_on(self, guarded: Guarded) -> None:
        """Run to the top of the next pass of any loop. A set-up or a first pass has no others to be slower than."""
        try:
            guarded(self.run.resume, self.watched, self.listen)
        except UserCodeError as error:
            if error.hung and not any(visit.draws and 2 < visit.passes < ENDLESS for visit in self._open.values()):
                raise only_slow(error) from None
            raise

    def listen(self, statement: Statement, frame: FrameType) -> bool:
        if statement.number in self.needless:
            return False
        if (visit := self._open.pop(self._ends.get(statement.number), None)) and visit.passes:  # type: ignore[arg-type]
            visit.ended = True
            self._consider(visit)
        if statement.suite.owner is self.program.tree:
            self._top_level = statement
        if visit := self._open.get(self._tops.get(statement.number)):  # type: ignore[arg-type]
            self._count_pass(visit, frame)
        if statement.after:
            self._begin(statement, frame)
        return True

    def best(self) -> _Visit:
        """Choose among the loops of a program that has ended."""
        visits = [visit for visit in self.visits if visit.passes > 1 and (visit.draws or visit.moved)]
        visits = [visit for visit in visits if self.line in (None, visit.loop.node.lineno)]
        if visits:
            return max(visits, key=lambda visit: (len(visit.moved), visit.draws, visit.passes))
        if self.line is not None:
            ran = [visit.loop for visit in self.visits if visit.draws]
            raise UsageError(
                f"the loop at line {self.line} was not run, or drew nothing. Try:\n{other_loops.listed(ran)}"
            )
        if unreadable := self.program.unreadable:
            raise UsageError(f"md.Loop needs the source of `{unreadable[0]}`: put it in a file or a notebook's cell")
        raise UsageError(
            "md.Loop found no `for` or `while` statement that draws random numbers pass after pass. If the loop is in "
            "compiled code, a library, a comprehension, or a thread or process that the program starts by hand, "
            "use md.WholeRun(fit) or md.Sampler([updates])"
        )

    def _begin(self, loop: Statement, frame: FrameType) -> None:
        self._begun[loop] += 1
        self._open.pop(loop, None)
        if self._begun[loop] > _RUNS_OF_A_LOOP:
            return
        stack = dict(traceback.walk_stack(frame))
        outer = [visit for visit in self._open.values() if visit.frame in stack]
        visit = self._open[loop] = _Visit(loop, frame, outer, self.program.streams.position(), self._top_level)
        callers = [caller for caller in stack if caller.f_code.co_name != "<lambda>"]  # nothing follows in a lambda
        visit.callers = [(caller.f_code.co_filename, caller.f_lineno) for caller in callers]
        visit.draws = bool(drawn_in_advance(loop))
        self.visits.append(visit)

    def _count_pass(self, visit: _Visit, frame: FrameType) -> None:
        if frame is not visit.frame:
            return
        visit.passes += 1
        if visit.passes == 2:  # a generator's loop begins before it is known who goes on asking
            stack = dict(traceback.walk_stack(frame))
            visit.outer = [other for other in self._open.values() if other.frame in stack and other is not visit]
        if visit.passes <= LIKELY:
            visit.draws = visit.draws or self.program.streams.position() != visit.began_at
            self._look(visit, Scope(frame))
        self._consider(visit)

    def _look(self, visit: _Visit, scope: Scope) -> None:
        if visit.passes in _LOOKS:
            places = [place for place, _ in scope.walk(self.program.names, {})]
            visit.places = {place: wanted for wanted in self.wanted for place in wanted.matching(places)} | visit.places
        for place in visit.places:
            if (value := numbers(window(scope.get(place), LIKELY + 2))) is not None:
                visit.note(place, value.copy())

    def _consider(self, visit: _Visit) -> None:
        if self._is_main(visit):
            self.chosen = visit
        # Each call that is timed is short, but for the rest of a loop that is not the main one: it may never end.
        if self.chosen or visit.ended or not visit.is_endless:
            self.run.suspend()

    def _is_main(self, visit: _Visit) -> bool:
        if not visit.draws or self.line not in (None, visit.loop.node.lineno):
            return False
        if self.line is not None:
            return visit.passes >= 2
        moved, found = len(visit.moved), len({wanted.whole for wanted in visit.places.values()})
        knows_params = all(wanted.shape is not None for wanted in self.wanted)
        expected = len({wanted.whole for wanted in self.wanted}) if knows_params else max(found, 1)
        if visit.ended and visit.outer:
            return moved >= expected and visit.passes >= CLEAR and visit.loop not in self.continued
        if any(outer.passes < visit.passes - 2 for outer in visit.outer):
            if knows_params and moved >= expected:  # with no shapes, a long vector looks like a history
                return visit.passes >= ENDLESS
            is_search = not moved and (found or isinstance(visit.loop.node, ast.While))  # such as a slice step's
            return visit.is_endless and not is_search
        if moved >= expected:
            return visit.ended or visit.passes >= CLEAR
        return visit.passes >= LIKELY if moved else visit.is_endless


def counters(loop: Statement) -> set[str]:
    """Return the variables that count a loop's passes, or that it takes from an iterator."""
    if isinstance(loop.node, ast.For):
        return syntax.binds(loop.node.target)
    return syntax.binds(loop.node) & syntax.reads(loop.node.test)  # type: ignore[attr-defined]


def drawn_in_advance(loop: Statement) -> list[Statement]:
    """Return the statements, the loop itself among them, that draw an array of which each pass takes its own entry."""
    counting = counters(loop)
    indexed = [part for part in ast.walk(loop.node) if isinstance(part, ast.Subscript)]
    names = {syntax.root(part) for part in indexed if syntax.reads(part.slice) & counting}
    if isinstance(loop.node, ast.For) and "range" not in ast.unparse(loop.node.iter):
        names |= syntax.reads(loop.node.iter)
    arrays = [statement for statement in loop.preceding if isinstance(statement.node, ast.Assign)]
    feeding = syntax.feeding([statement.node for statement in arrays], names - syntax.changes(loop.node))
    drawing = [statement for statement in arrays if statement.node in feeding and _draws_values(statement.node)]
    return [*drawing, loop] if isinstance(loop.node, ast.For) and _draws_values(loop.node.iter) else drawing


def iterated_noise(loop: Statement) -> set[str]:
    """Return the variables in which a loop takes numbers that were drawn in advance, as in ``for u in uniforms``."""
    if not isinstance(loop.node, ast.For):
        return set()
    drawing = drawn_in_advance(loop)
    drawn = {name for statement in drawing for name in syntax.binds(statement.node)}
    return syntax.binds(loop.node.target) if loop in drawing or drawn & syntax.reads(loop.node.iter) else set()


def _draws_values(node: ast.AST) -> bool:
    makers = {"default_rng", "RandomState", "Generator"}
    return any(syntax.looks_random(call) and syntax.last_name(call) not in makers for call in syntax.calls(node))
