"""Keep the user's code from changing the process in ways that would outlast a check, or end it in silence."""

import atexit
import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mcmcdebug.core.boundary import delegate, is_ours, is_users
from mcmcdebug.execution.trail import host


@contextmanager
def kept_as_it_is(temporary: Path, twin: Callable[[str], Path], bystanders: set[threading.Thread]) -> Iterator[None]:
    """Send temporary files to `temporary` and ``os.chdir`` to a folder's `twin`, and drop the user's handlers.

    A handler for a signal or for the program's exit would run after the check, and may well save what it holds.
    """
    pid = os.getpid()

    def replace(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        def either(*args: Any, **kwargs: Any) -> Any:
            is_outside = threading.current_thread() in bystanders or os.getpid() != pid or is_ours(sys._getframe(1))
            return delegate(real, *args, **kwargs) if is_outside else stand_in(real, *args, **kwargs)

        stack.callback(setattr, owner, name, real)
        setattr(owner, name, either)

    def change_folder(real: Callable[..., None], path: Any) -> None:
        delegate(real, twin(os.fsdecode(path)) if not isinstance(path, int) and os.path.isdir(path) else path)

    with ExitStack() as stack:
        replace(os, "chdir", change_folder)
        replace(os, "_exit", lambda real, code: delegate(sys.exit, code))
        replace(signal, "signal", lambda real, number, handler: signal.getsignal(number))
        replace(atexit, "register", _register_for_libraries)
        stack.enter_context(_temporary_files_in(temporary))
        stack.enter_context(_absolute_imports())
        if not host.supervised:
            stack.enter_context(_failing_at_exit(pid))
        stack.callback(_end_pools)
        _end_pools()
        yield


def _register_for_libraries(real: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function if is_users(sys._getframe(2)) else real(function, *args, **kwargs)


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    before, variable = tempfile.tempdir, os.environ.get("TMPDIR")
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before
        del os.environ["TMPDIR"]
        os.environ.update({"TMPDIR": variable} if variable else {})


@contextmanager
def _absolute_imports() -> Iterator[None]:
    """A module that was found by way of the working folder would lie in the scratch copy, which is soon deleted."""
    folder = os.getcwd()
    sys.path[:] = [entry or folder for entry in sys.path]
    try:
        yield
    finally:
        sys.path[:] = ["" if entry is folder else entry for entry in sys.path]


@contextmanager
def _failing_at_exit(pid: int) -> Iterator[None]:
    """C's ``exit(0)`` and Fortran's ``STOP`` must not end a test run as a success, so their exit code becomes 1."""
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    if not hasattr(libc, "__cxa_finalize"):
        yield
        return
    assert libc is not None
    is_running = True

    def fail(_: Any) -> None:
        if is_running and os.getpid() == pid:
            libc._exit(1)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(fail)
    handle = ctypes.c_void_p(id(handler))
    libc["__cxa_atexit"](handler, None, handle)
    try:
        yield
    finally:
        is_running = False
        libc["__cxa_finalize"](handle)  # calls the handler, and forgets it


def _end_pools() -> None:
    """Workers that are kept for later stay as they were started: inside the sandbox, or outside it."""
    executor = getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None)
    if executor is not None and not executor._pending_work_items:
        executor.shutdown(wait=True)
    # The server would wait for any process that it has started.
    if (server := sys.modules.get("multiprocessing.forkserver")) and not multiprocessing.active_children():
        server._forkserver._stop()
