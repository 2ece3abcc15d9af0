"""One run of a program, which can be suspended between any two statements."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import get_ident
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

import greenlet
import numpy as np

from mcmcdebug.execution.sandbox import box
from mcmcdebug.loops.running.instrument import Board, Listener, Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.state.places import Place, Scope


class Watch(NamedTuple):
    """A listener, the statements that it is to be told of, and the ``if`` statements that must go one way."""

    numbers: frozenset[int]
    listener: Callable[[Statement, FrameType], None]
    forced: Mapping[int, bool] = MappingProxyType({})


NO_WATCH = Watch(frozenset(), lambda statement, frame: None)


class Run:
    """A program in a greenlet of its own. Use it inside ``with program:``."""

    def __init__(self, program: Program, data: Any) -> None:
        end_current(program)
        program.current = self
        if sandbox := box.current():  # left to the garbage collector, it would run its `finally` outside the sandbox
            sandbox.afterwards[program] = partial(end_current, program)
        program.streams.begin()
        self.program, self.thread = program, get_ident()
        self.undoing: list[Callable[[], None]] = []  # a global, or an object that was built before, outlasts the run
        self.leaving: Callable[[], object] | None = None
        self._greenlet = greenlet.greenlet(lambda: program.start(data))
        # numpy keeps its handling of floating-point errors there.
        self._greenlet.gr_context = copy_context()

    @property
    def alive(self) -> bool:
        """Whether it can go on."""
        return not self._greenlet.dead

    def resume(self, numbers: frozenset[int] = frozenset(), listener: Listener = lambda *_: True) -> None:
        """Run until `listener` calls `suspend`, or the program ends. What the program raises is raised here."""
        board = self.program.board
        board.watched, board.listener, board.thread = _flags(board, numbers), listener, get_ident()
        self._greenlet.parent = greenlet.getcurrent()
        self._greenlet.switch()

    def suspend(self) -> None:
        """Return from `resume`."""
        self._greenlet.parent.switch()

    def leave(self) -> None:
        """Let the chain that has had this run read its state for the last time."""
        leaving, self.leaving = self.leaving, None
        if leaving:
            leaving()

    def end(self) -> None:
        """Unwind the program. No more of its statements are run, not even those under ``finally``."""
        self.leave()
        while self.undoing:
            self.undoing.pop()()
        if not self._greenlet:  # it has not begun, or is over
            return
        board = self.program.board
        board.watched, board.listener = b"\1" * len(board.statements), _refuse
        with suppress(Exception):  # a context manager may object, and nobody is listening
            self._greenlet.parent = greenlet.getcurrent()
            self._greenlet.throw()


def end_current(program: Program) -> None:
    """End the run that is alive, if there is one."""
    if program.current is not None:
        if program.current.thread == get_ident():
            with program:
                program.current.end()
        else:  # its thread was given up
            program.put_theirs()
        program.current = None
        program.namespace.clear()
        program.restore()
        program.streams.release()


def _refuse(statement: Statement, frame: FrameType) -> bool:
    raise greenlet.GreenletExit


@lru_cache(maxsize=64)
def _flags(board: Board, numbers: frozenset[int]) -> bytes:
    """Return the value of `Board.watched` for these statements."""
    return bytes(number in numbers for number in range(len(board.statements)))


@lru_cache(maxsize=64)
def _union(first: frozenset[int], second: frozenset[int]) -> frozenset[int]:
    return first | second


class Reset(NamedTuple):
    """Before a statement of the set-up, a place that holds the number `was` is given the number `now`."""

    statement: int
    place: Place
    was: int
    now: int


@dataclass(frozen=True)
class LoopLayout:
    """The statements, by number, that give a run its shape.

    Attributes
    ----------
    loop
        The main loop.
    body
        Those of one pass: the loop's body, or that of a function or an inner loop that does all its work.
    exits
        Those that come straight after the loop, and must never be run.
    needless
        Those of the set-up that are left out.
    noise
        Those of the set-up that draw the loop's random numbers in advance.
    results
        Where `body` is a function's, the variables of its caller that take what it returns.
    forced
        The ``if`` statements that are to go as they do after the burn-in, each with its way.
    """

    loop: int
    body: tuple[int, ...]
    exits: frozenset[int]
    needless: frozenset[int] = frozenset()
    noise: frozenset[int] = frozenset()
    results: tuple[str, ...] = ()
    resets: tuple[Reset, ...] = ()
    forced: tuple[tuple[int, bool], ...] = ()


class Cursor(Run):
    """A run that stops at the statements of a pass.

    Attributes
    ----------
    position
        The index, in the body, of the statement that is next.
    passes
        How many passes have been finished.
    over
        Whether the loop has ended. The variables can still be read.
    loop_frame
        The frame of the main loop, which may have called the one that makes the pass.
    owner, given
        The chain that last made a step of it, and the very object that that chain has as its data.
    """

    def __init__(self, program: Program, data: Any, layout: LoopLayout) -> None:
        super().__init__(program, data)
        self.layout = layout
        self.position, self.passes, self.over = 0, -1, False
        self.owner: object = None
        self.given: object = self
        self._positions, self._always = _layout(layout)
        self.loop_frame: FrameType | None = None
        self._frame: FrameType | None = None
        self._caller: FrameType | None = None
        self._until, self._skip, self._watch, self._first_stop = 0, False, NO_WATCH, 0

    def scope(self) -> Scope:
        """Return the variables as they are now."""
        assert self._frame is not None
        return Scope(self._frame, self.passes, self._caller, self.layout.results)

    def set_up(self, watch: Watch = NO_WATCH) -> bool:
        """Run up to the first pass, and tell whether there is one."""
        try:
            self._go(0, watch)
        finally:
            self.program.streams.release()
        return self.passes == 0 and not self.over

    def advance(self, rng: np.random.Generator, watch: Watch = NO_WATCH, until: int = sys.maxsize) -> None:
        """Run to the top of the next pass, or up to the statement at `until` if that comes first."""
        self.program.streams.rng = rng
        self._go(until, watch)

    def run_ahead(self, rng: np.random.Generator, passes: int) -> None:
        """Run until so many passes have been finished, without a stop and with no look at their statements."""
        always, self._always = self._always, self._always.difference(self.layout.body[1:])
        self._first_stop = passes
        try:
            self.advance(rng)
        finally:
            self._always, self._first_stop = always, 0

    def skip(self, until: int) -> None:
        """Go as far as `advance` does, leaving every statement out."""
        self._skip = True
        try:
            self._go(until, NO_WATCH)
        finally:
            self._skip = False

    def end(self) -> None:
        """Break the circles of references too, or its copy of the data would wait for the garbage collector."""
        super().end()
        self.owner = self.given = None

    def _go(self, until: int, watch: Watch) -> None:
        self._until, self._watch = until, watch
        board = self.program.board
        board.forced = {**dict(self.layout.forced), **watch.forced} if self.layout.forced else watch.forced
        try:
            self.resume(_union(self._always, watch.numbers), self._listen)
        finally:
            board.forced = NO_WATCH.forced
        if not self.alive:
            self._finish()

    def _listen(self, statement: Statement, frame: FrameType) -> bool:
        number = statement.number
        if number == self.layout.loop:
            self.loop_frame = frame
        position = self._positions.get(number)
        is_set_up = position is None and self.passes < 0
        if is_set_up:
            self._prepare(number, frame)
        elif position is None and number in self.layout.exits:
            self._finish()
            self.suspend()
        if number in self._watch.numbers:
            self._watch.listener(statement, frame)
        if position is not None:
            return self._arrive(position, frame)
        return not (is_set_up and number in self.layout.needless)

    def _prepare(self, number: int, frame: FrameType) -> None:
        """Attend to a statement of the set-up."""
        if number in self.layout.noise:
            self.program.streams.release()
        for reset in self.layout.resets:
            if reset.statement == number and _is_number(Scope(frame).get(reset.place), reset.was):
                Scope(frame).put(reset.place, reset.now)

    def _arrive(self, position: int, frame: FrameType) -> bool:
        self._frame, self.position = frame, position
        if position == 0:
            self.passes += 1
            self._caller = frame.f_back
        if (position == 0 and self.passes >= self._first_stop) or position >= self._until:
            self.suspend()
        return not self._skip

    def _finish(self) -> None:
        if not self.over:
            self.position, self.passes, self.over = 0, self.passes + 1, True


def _is_number(value: Any, number: int) -> bool:
    return isinstance(value, int | np.integer) and bool(value == number)


@lru_cache(maxsize=16)
def _layout(layout: LoopLayout) -> tuple[dict[int, int], frozenset[int]]:
    positions = {number: position for position, number in enumerate(layout.body)}
    in_set_up = layout.needless | layout.noise
    return positions, in_set_up.union(
        [layout.loop], layout.body, layout.exits, (reset.statement for reset in layout.resets)
    )


Guarded = Callable[..., Any]
"""``guarded(function, *arguments)`` makes a call that raises `UserCodeError` if the user's code fails or hangs."""
