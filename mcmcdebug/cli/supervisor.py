"""Run a command in a child process, so that there is a verdict even if the user's code ends or jams that process.

The child carries on as the program. The parent waits, passes signals on, and kills a child that no longer answers.
It forks before numpy is imported, which takes about a millisecond.
"""

import faulthandler
import mmap
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from mcmcdebug.core.codes import Stop
from mcmcdebug.execution.trail import SIZE, Trail, die_with, host

# Seconds between the parent's looks at the child.
_TICK = 0.1
# Seconds that the child gets to end an overdue call by itself, and to begin its report after a signal.
_GRACE, _GRACE_AFTER_SIGNAL = 3.0, 5.0
_STOPPING = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Ending:
    """How a child ended that did not finish its command.

    Attributes
    ----------
    code
        Its exit code, or minus the signal that ended it.
    function
        The user's function that it was in, if it was in one.
    hung, stop
        Whether it was killed because that call never ended, or why else the run was stopped.
    was_quick
        Whether that function's other calls were.
    stack
        What `faulthandler` wrote.
    saved
        The last thing that it gave to `Journal.save`, pickled.
    """

    code: int
    function: str | None
    hung: bool
    was_quick: bool
    stop: Stop | None
    stack: str
    saved: bytes | None
    seconds: float


class Journal:
    """What the child leaves for the parent."""

    _REPORTING, _FINISHED, _CODE = range(3)

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._flags = file, mmap.mmap(-1, 3)
        self.unconfined = ThreadPoolExecutor(1)

    def save(self, value: Any) -> None:
        """Keep something, in place of what was kept before."""
        pickle.dump(pickle.dumps(value), self._file)
        self._file.flush()

    def last_saved(self) -> bytes | None:
        """Return the last value that was written whole, still pickled."""
        last = None
        self._file.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                last = pickle.load(self._file)
        return last

    def begin_report(self) -> None:
        """Note that the user's code is done with. From here on, a signal must not cost the report."""
        self._flags[self._REPORTING] = True

    def finish(self, code: int) -> None:
        """Note that the command has ended, with this exit code."""
        self._flags[self._CODE], self._flags[self._FINISHED] = code, True

    @property
    def reporting(self) -> bool:
        """Whether the report has been begun."""
        return bool(self._flags[self._REPORTING])

    @property
    def code(self) -> int | None:
        """The command's exit code, if it finished."""
        return self._flags[self._CODE] if self._flags[self._FINISHED] else None


def possible() -> bool:
    """Tell whether this process can be forked: other threads would be left behind."""
    return hasattr(os, "fork") and threading.active_count() == 1


def supervised(command: Callable[[Journal], int], salvage: Callable[[Ending], int]) -> int:
    """Return ``command(journal)``, in the child. The parent never returns.

    It exits with the child's code or, if the child did not finish, with ``salvage(ending)``.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as saved, tempfile.TemporaryFile() as stack:
        journal, trail, parent = Journal(saved), Trail(mmap.mmap(-1, SIZE)), os.getpid()
        host.folder = tempfile.mkdtemp(prefix="mcmcdebug-")
        # Signals wait until each process has its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        if child := os.fork():
            _Parent(child, journal, trail, stack).supervise(mask, salvage)
        try:
            with _as_child(parent, journal, trail, stack):
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                code = command(journal)
                journal.finish(code)
        except KeyboardInterrupt:  # outside any check, as during the import: the parent writes the report
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
    return code


@contextmanager
def _handling(handler: Callable[..., None]) -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM alike, unless they are being ignored, as in a background job."""
    wanted = [number for number in _STOPPING if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


@contextmanager
def _as_child(parent: int, journal: Journal, trail: Trail, stack: IO[bytes]) -> Iterator[None]:
    told = False

    def interrupt(*_: object) -> None:
        """A terminal's Ctrl-C comes twice, once by way of the parent."""
        nonlocal told
        if not (told or journal.reporting):
            told = True
            raise KeyboardInterrupt

    die_with(parent)
    journal.unconfined.submit(bool).result()  # which starts its thread
    os.environ.setdefault("MPLBACKEND", "agg")
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
    host.trail, host.supervised = trail, True
    try:
        with _handling(interrupt):
            yield
    finally:
        host.trail, host.supervised = None, False
        faulthandler.unregister(signal.SIGUSR1)
        faulthandler.disable()


class _Parent:
    def __init__(self, child: int, journal: Journal, trail: Trail, stack: IO[bytes]) -> None:
        self.child, self.journal, self.trail, self.stack = child, journal, trail, stack
        self.hung = False
        self.stop: Stop | None = None
        self.signalled_at: float | None = None
        self.ended = threading.Event()

    def supervise(self, mask: set[Any], salvage: Callable[[Ending], int]) -> NoReturn:
        began = time.perf_counter()
        with _handling(self._pass_on):
            threading.Thread(target=self._patrol, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            code = os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])
            self.ended.set()
            if self.journal.code is not None:
                # What happens while the interpreter shuts down cannot make the verdict a pass.
                self._exit(code if code > 0 else self.journal.code)
            self.stack.seek(0)
            stack, saved = self.stack.read().decode(errors="replace"), self.journal.last_saved()
            seconds, trail = time.perf_counter() - began, self.trail
            ending = Ending(code, trail.name, self.hung, trail.was_quick, self.stop, stack, saved, seconds)
            code = salvage(ending)
            sys.stdout.flush()
            sys.stderr.flush()
            self._exit(code)

    def _exit(self, code: int) -> NoReturn:
        shutil.rmtree(str(host.folder), ignore_errors=True)
        os._exit(code)

    def _pass_on(self, number: int, _: object) -> None:
        if self.signalled_at is None and not self.ended.is_set():
            self.signalled_at, self.stop = time.perf_counter(), Stop.INTERRUPTED
            self._send(number)

    def _patrol(self) -> None:
        while not self.ended.wait(_TICK):
            now, trail = time.perf_counter(), self.trail
            if self.signalled_at is not None:
                if now > self.signalled_at + _GRACE_AFTER_SIGNAL and not self.journal.reporting:
                    self._send(signal.SIGKILL)
            elif trail.name is not None and now > min(trail.hangs_at, trail.deadline) + _GRACE:
                self.hung = trail.hangs_at <= trail.deadline
                self.stop = None if self.hung else Stop.TIME_LIMIT
                self._send(signal.SIGUSR1)  # for its stack
                self.ended.wait(_TICK)
                self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.child, number)
