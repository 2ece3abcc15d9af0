"""Call the user's code so that a crash, a hang or a print cannot take the run down."""

import math
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mcmcdebug.core.boundary import (
    Frames,
    call_stack,
    enter,
    frames_of,
    is_our_bug,
    is_ours,
    users_frames,
    users_lines,
)
from mcmcdebug.core.errors import InternalError, OutOfTime, ProgramTimeout, UsageError
from mcmcdebug.execution.guarding.failures import Untestable, crash, hang, only_slow
from mcmcdebug.execution.guarding.quiet import silenced
from mcmcdebug.execution.memos import Memos
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.sandbox.thread import Stuck, park_if_given_up, throw
from mcmcdebug.execution.sandbox.writes import Watcher
from mcmcdebug.execution.trail import SIZE, Trail, followed
from mcmcdebug.tape.redirect import undo_all

Result = TypeVar("Result")

# How often, in seconds, the watchdog looks at the call in progress.
_TICK = 0.05
# A call that is still running after this many interruptions is swallowing them; after the second number, it is stuck.
_SWALLOWED, _STUCK = 3, 20
# A function's pace is that of the quickest of its first calls, since the very first may compile it.
_TIMED_CALLS = 3
# A call hangs if it takes this many times as long as a usual one. Anything less is only slow.
_FAR_SLOWER = 30
# A first call gets this many times the timeout, and any call this many times as long as the slowest so far.
_LEEWAY = 3
# While one of these is at work, a call is being compiled. It gets this many times the timeout.
_COMPILERS = ("numba.core.", "jax._src.compiler", "pytensor.link.", "torch._inductor.", "importlib._bootstrap")
_COMPILING = 30


class _Interrupted(BaseException):
    """Thrown into a call that has run too long. Not an `Exception`, so that the call is unlikely to swallow it."""


class _Insisted(_Interrupted):
    """It is raised again on the next line of the user's frames. That is in the ``except:``, which cannot catch it."""

    def __init__(self) -> None:
        def trace(_: FrameType, event: str, __: Any) -> Any:
            if event == "line":
                raise _Interrupted
            return trace

        for frame, _ in call_stack(sys._getframe(1)):
            if not is_ours(frame):
                frame.f_trace = trace
        sys.settrace(lambda *_: None)


class _Call(NamedTuple):
    """A call in progress. `was_quick` tells whether that function's others were, so that a slow one is a fault."""

    name: str
    began: float
    allowed: float
    was_quick: bool


class Guard:
    """Times each call, and gives up on one after `timeout` seconds, or on all once `time_limit` has passed.

    `on_pace` is told the name of each function and the seconds that a call takes, as soon as that is known.
    """

    def __init__(
        self, timeout: float, time_limit: float = math.inf, on_pace: Callable[[str, float], None] | None = None
    ) -> None:
        self.timeout, self.deadline = timeout, perf_counter() + time_limit
        self.seconds = 0.0
        self.memos = Memos()
        self._on_pace = on_pace
        self._first_calls: defaultdict[str, list[float]] = defaultdict(list)
        self._trail = Trail(bytearray(SIZE))
        self._running: _Call | None = None
        self._interruptions = 0
        self._overdue_in: dict[_Call, set[FrameType]] = {}
        self._tracer: Any = None
        self._watcher: Watcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine has another clock.
        return Guard, (self.timeout, self.seconds_left), {"_first_calls": self._first_calls}

    @property
    def seconds_left(self) -> float:
        """The time until the limit."""
        return self.deadline - perf_counter()

    def pace(self, name: str) -> float:
        """Return about how many seconds a call of this function takes; 0 if it has not been called."""
        return min(self._first_calls[name], default=0.0)

    def call(self, name: str, function: Callable[..., Any], *args: Any, patience: float = 1.0) -> Any:
        """Return ``function(*args)``, or raise `UserCodeError`. `patience` multiplies the time allowed."""
        began = perf_counter()
        if began > self.deadline:
            raise OutOfTime
        outer, call = self._running, self._new_call(name, began, self.timeout * patience)
        try:
            try:
                self._begin(call)
                result = enter(function, *args)
            finally:
                if self._interruptions:
                    park_if_given_up()
                    call = self._running or call
                self._begin(outer)
            if self._interruptions:  # it swallowed the interruption, so its result is not what it would have been
                raise _Interrupted
        except (_Interrupted, Exception, SystemExit) as error:
            self._begin(outer)  # an interruption may have come before that was done
            raise self._failure(call, error) from None
        finally:
            if outer is None:
                self.seconds += perf_counter() - began
        if outer is None and len(self._first_calls[name]) < _TIMED_CALLS:
            self._note_pace(name, perf_counter() - began)
        if self._watcher and self._watcher.pending:
            self._watcher.settle()
        return result

    def run(self, work: Callable[[], Result]) -> Result:
        """Return ``work()``, which makes the calls: in the sandbox, under the watchdog, with their prints silenced."""
        with box.opened(), followed() as self._trail:
            try:
                return self.timed(work)
            finally:
                self.memos.restore()  # so that none is left with our data

    def timed(self, work: Callable[[], Result]) -> Result:
        """Do the same in a sandbox that is open, and leave no trail."""

        def begin() -> Result:
            self._tracer = sys.gettrace()
            return work()

        sandbox = box.current()
        assert sandbox is not None
        thread, self._watcher, self._interruptions = sandbox.thread, sandbox.watcher, 0
        with silenced(), np.errstate(all="ignore"), ExitStack() as stack:
            done = threading.Event()
            arguments = done, thread, self._interrupter(thread, stack)
            watchdog = threading.Thread(target=self._watch, args=arguments, daemon=True)
            watchdog.start()
            stack.callback(watchdog.join)
            stack.callback(done.set)
            try:
                return sandbox.run(begin, lambda: self._interruptions >= _STUCK)
            except Stuck:
                call, self._running = self._running, None
                assert call is not None
                self._trail.leave()
                undo_all()
                raise self._given_up(call, _stack(thread)) from None

    def _new_call(self, name: str, began: float, timeout: float) -> _Call:
        if first := self._first_calls[name]:
            allowed = max(timeout, _LEEWAY * max(first))
            return _Call(name, began, allowed, _FAR_SLOWER * min(first) < allowed)
        return _Call(name, began, _LEEWAY * timeout, was_quick=False)

    def _begin(self, call: _Call | None) -> None:
        self._running = call
        if call is None:
            self._trail.leave()
        else:
            self._trail.enter(call.name, call.began + call.allowed, call.was_quick, self.deadline)

    def _note_pace(self, name: str, seconds: float) -> None:
        first = self._first_calls[name]
        first.append(seconds)
        if len(first) == _TIMED_CALLS and self._on_pace:
            self._on_pace(name, min(first))

    def _failure(self, call: _Call, error: BaseException) -> BaseException:
        if self._interruptions or isinstance(error, _Interrupted):
            if self._interruptions >= _SWALLOWED:
                sys.settrace(self._tracer)
            self._interruptions = 0
            return self._given_up(call, frames_of(error))
        if self._watcher:
            self._watcher.settle(error)
        if isinstance(error, UsageError | InternalError | Untestable):
            return error
        if is_our_bug(error):
            raise InternalError(f"{error!r}, inside a call of `{call.name}`") from error
        crashed = crash(call.name, error)
        return only_slow(crashed) if isinstance(error, ProgramTimeout) and not call.was_quick else crashed

    def _given_up(self, call: _Call, frames: Frames) -> BaseException:
        if self.deadline < call.began + call.allowed:
            return OutOfTime()
        error = hang(call.name, call.allowed, users_frames(frames).rstrip(), was_quick=call.was_quick)
        # A helper that was called after the time ran out does return: the loop that cannot end is further out.
        earlier = self._overdue_in.pop(call, set())
        error.lines = users_lines([(frame, line) for frame, line in frames if frame in earlier]) or users_lines(frames)
        return error

    def _overdue(self) -> bool:
        call = self._running
        return call is not None and perf_counter() > min(call.began + call.allowed, self.deadline)

    def _watch(self, done: threading.Event, thread: threading.Thread, interrupt: Callable[[], object]) -> None:
        while not done.wait(_TICK):
            if not ((call := self._running) and self._overdue()):
                continue
            if call.allowed < _COMPILING * self.timeout and _is_compiling(thread) and self._running is call:
                self._begin(call._replace(allowed=_COMPILING * self.timeout, was_quick=False))
            elif call not in self._overdue_in:
                self._overdue_in = {call: {frame for frame, _ in _stack(thread)}}
            else:
                interrupt()

    def _interrupter(self, thread: threading.Thread, stack: ExitStack) -> Callable[[], object]:
        """A signal also wakes a call that sleeps or waits, but only the main thread of a POSIX process gets one."""

        def error() -> type[_Interrupted]:
            self._interruptions += 1
            return _Insisted if self._interruptions >= _SWALLOWED else _Interrupted

        def handler(*_: object) -> None:
            if self._overdue():
                raise error()

        if thread is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
            return lambda: throw(thread, error())
        before = signal.signal(signal.SIGUSR2, handler) or signal.SIG_DFL
        stack.callback(lambda: signal.signal(signal.SIGUSR2, before))
        return lambda: signal.pthread_kill(thread.ident or 0, signal.SIGUSR2)


def _stack(thread: threading.Thread) -> Frames:
    """Return the frames of the call that a thread is in, the outermost first."""
    return call_stack(sys._current_frames().get(thread.ident or 0))


def _is_compiling(thread: threading.Thread) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(_COMPILERS) for frame, _ in _stack(thread))
