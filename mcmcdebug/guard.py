"""Call the user's code so that a crash, a hang or a print cannot take the run down."""

import ctypes
import math
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from mcmcdebug.errors import OutOfTime, UserCodeError

_PACKAGE = str(Path(__file__).parent) + os.sep
# How often, in seconds, the watchdog looks at the call in progress.
_TICK = 0.05
# Deep recursion would fill the screen; the innermost frames are the ones that matter.
_FRAMES = 12


class _Interrupted(BaseException):
    """Thrown into a call that has run too long. Not an `Exception`, so that the call cannot swallow it."""


class Guard:
    """Times each call, and gives up on one after `timeout` seconds, or on all once `time_limit` has passed."""

    def __init__(self, timeout: float, time_limit: float = math.inf) -> None:
        self.timeout, self.deadline = timeout, perf_counter() + time_limit
        self.seconds = 0.0
        self._give_up_at = math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has another clock.
        return Guard, (self.timeout, self.deadline - perf_counter())

    def call(self, name: str, function: Callable[..., Any], *args: Any, patience: float = 1.0) -> Any:
        """Return ``function(*args)``, or raise `UserCodeError`. `patience` multiplies the time allowed."""
        began = perf_counter()
        if began > self.deadline:
            raise OutOfTime
        try:
            try:
                self._give_up_at = began + self.timeout * patience
                return function(*args)
            finally:
                self._give_up_at = math.inf
                self.seconds += perf_counter() - began
        except _Interrupted as error:
            if perf_counter() > self.deadline:
                raise OutOfTime from None
            failure = UserCodeError(
                name,
                f"did not return within {self.timeout * patience:g} s",
                "look for a loop that cannot end from this state; if the call is only slow, raise the call timeout",
                users_frames(error),
            )
            failure.hung = True
            raise failure from None
        except (Exception, SystemExit) as error:
            text = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
            advice = "call it with the state shown to see the same error"
            raise UserCodeError(name, f"raised {text[:200]}", advice, users_frames(error)) from None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run the watchdog, and silence the prints and warnings of the code that is called."""
        with ExitStack() as stack:
            sink = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            for manager in (redirect_stdout(sink), redirect_stderr(sink), warnings.catch_warnings(action="ignore")):
                stack.enter_context(manager)
            stack.enter_context(np.errstate(all="ignore"))
            done = threading.Event()
            watchdog = threading.Thread(target=self._watch, args=(done, self._interrupter(stack)), daemon=True)
            watchdog.start()
            stack.callback(watchdog.join)
            stack.callback(done.set)
            yield

    def _overdue(self) -> bool:
        return self._give_up_at < math.inf and perf_counter() > min(self._give_up_at, self.deadline)

    def _watch(self, done: threading.Event, interrupt: Callable[[], object]) -> None:
        while not done.wait(_TICK):
            if self._overdue():
                interrupt()

    def _interrupter(self, stack: ExitStack) -> Callable[[], object]:
        """A signal also wakes a call that sleeps or waits, but only the main thread of a POSIX process gets one."""
        thread = threading.get_ident()
        if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
            throw = ctypes.pythonapi.PyThreadState_SetAsyncExc
            return lambda: throw(ctypes.c_ulong(thread), ctypes.py_object(_Interrupted))

        def handler(*_: object) -> None:
            if self._overdue():
                raise _Interrupted

        stack.callback(signal.signal, signal.SIGUSR2, signal.signal(signal.SIGUSR2, handler) or signal.SIG_DFL)
        return lambda: signal.pthread_kill(thread, signal.SIGUSR2)


def users_frames(error: BaseException) -> str:
    """Format a traceback without our own frames."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE, "<frozen "))
    ]
    last = [] if isinstance(error, _Interrupted) else traceback.format_exception_only(error)
    return "".join([*traceback.format_list(frames[-_FRAMES:]), *last]).rstrip()
