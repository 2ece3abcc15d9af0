"""The sandbox: one is open for the whole of a public call, and all the user's code is run through it."""

import atexit
import ctypes
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from mcmcdebug.core.errors import UsageError, WriteRefused
from mcmcdebug.core.marks import SCRATCH_ROOT
from mcmcdebug.execution.reach import reachable
from mcmcdebug.execution.sandbox import landlock, open_files, process
from mcmcdebug.execution.sandbox.scratch import Scratch
from mcmcdebug.execution.sandbox.thread import Runner
from mcmcdebug.execution.sandbox.writes import Watcher
from mcmcdebug.execution.trail import host

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_CACHES = ("~/.cache", "~/Library/Caches", "~/.pytensor", "~/.nv", "~/.triton", "~/.cupy", "~/.ccache")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "MPLCONFIGDIR", "LOCALAPPDATA")
_DEVICES = ("/dev", "/proc", os.devnull)
_OWN_WORKING_FOLDER = 0x200  # CLONE_FS

# A check seeds and redirects np.random, which all threads share. So checks in different threads take turns.
_TURN = threading.RLock()
_allowed: ContextVar[tuple[str, ...]] = ContextVar("allowed", default=())
_last_scratch: dict[bool, Scratch] = {}
_open: ContextVar["Sandbox | None"] = ContextVar("open", default=None)


@contextmanager
def allow_writes(*paths: str | os.PathLike[str]) -> Iterator[None]:
    """Let your code really write to these files and folders, in the checks that are made inside.

    What it writes comes from made-up data. Each path must exist; to have a new file written, allow its folder.
    """
    for path in paths:
        if not os.path.exists(path):
            raise UsageError(f"cannot allow writes to {path}: it does not exist. Make it, or allow the folder above it")
    token = _allowed.set((*_allowed.get(), *map(os.path.realpath, paths)))
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed() -> tuple[str, ...]:
    """Return the real paths that `allow_writes` was given."""
    return _allowed.get()


class Sandbox:
    """A scratch copy of the working folder, and the guards on all other paths.

    Landlock cannot be undone. So in a process that is not ours alone, it binds a thread that is made for the purpose.

    Attributes
    ----------
    afterwards
        What must be done before the guards are lifted, by a key that keeps it from being listed twice.
    """

    def __init__(self, stack: ExitStack, scratch: Scratch) -> None:
        self._folder, self.scratch = os.getcwd(), scratch
        # A worker starts in the copy that its parent made, and its code may hold paths that lead there.
        ours = [str(scratch.root), str(_temporary()), *SCRATCH_ROOT.findall(self._folder)]
        bystanders = set(threading.enumerate()) - {threading.current_thread()}
        self.watcher = Watcher(scratch, [*scratch.writable, *ours], bystanders)
        self.afterwards: dict[Any, Callable[[], None]] = {}
        self._stack, self._is_begun = stack, False
        self._runner: Runner | None = None

    @property
    def thread(self) -> threading.Thread:
        """The thread in which `run` does its work."""
        self._begin()
        return self._runner or threading.current_thread()

    def run(self, work: Callable[[], Result], is_stuck: Callable[[], bool] = bool) -> Result:
        """Return ``work()``, which may call the user's code. Raise `Stuck` if it cannot be stopped once `is_stuck`."""
        thread = self.thread
        if isinstance(thread, Runner) and thread is not threading.current_thread():
            return thread.call(work, is_stuck)
        return work()

    def tidy(self) -> None:
        """Do now what is listed for `afterwards`."""
        with warnings.catch_warnings(action="ignore"):  # of files that a program had no chance to close
            for work in self.afterwards.values():
                self.run(work)

    def _begin(self) -> None:
        """Nothing is copied until some code of the user's is to be run."""
        if not self._is_begun:
            self._is_begun, stack = True, self._stack
            stack.callback(self._move_out)
            stack.enter_context(process.kept_as_it_is(_temporary(), self.scratch.copy, self.watcher.bystanders))
            stack.enter_context(self.watcher.watching())
            stack.callback(self._end)
            if not landlock.version() or host.supervised:
                self._move_in()
        if landlock.version() and not host.supervised and (self._runner is None or self._runner.given_up):
            self._runner = Runner()
            self._runner.call(self._move_in)

    def _move_in(self) -> None:
        if isinstance(threading.current_thread(), Runner):  # where that is allowed, other threads stay where they are
            ctypes.CDLL(None).unshare(_OWN_WORKING_FOLDER)
        os.chdir(self.scratch.copy(self._folder))
        if landlock.version():
            landlock.confine([*self.watcher.writable, *_bytecode_folders()])

    def _move_out(self) -> None:
        if Path(os.getcwd()).is_relative_to(self.scratch.root):
            os.chdir(self._folder)

    def _end(self) -> None:
        try:
            self.tidy()
        finally:
            if self._runner:
                self._runner.close()


@contextmanager
def opened(*held: Any, in_turn: bool = True) -> Iterator[Sandbox]:
    """Give the sandbox that is open, or a new one. The files that code in `held` already has open are protected too.

    A worker does not wait its turn, as it may be a thread of the very process whose check is waiting for it.
    """
    if box := _open.get():
        yield box
        return
    try:
        with ExitStack() as stack:
            if in_turn:
                stack.enter_context(_TURN)
            box = Sandbox(stack, _scratch(in_turn))
            stack.enter_context(open_files.protected(reachable(held).values, box.watcher))
            stack.callback(_open.reset, _open.set(box))
            yield box
    except WriteRefused as refusal:
        raise UsageError(str(refusal)) from None


def sandboxed(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have a public call keep one sandbox open from start to end."""

    @wraps(call)
    def inside(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with opened(*args, *kwargs.values()):
            return call(*args, **kwargs)

    return inside


def current() -> Sandbox | None:
    """Return the sandbox that is open, if one is."""
    return _open.get()


def _scratch(in_turn: bool) -> Scratch:
    """A test suite makes many checks in one folder, so the last copy serves until a real file changes."""
    devices = (path for path in _DEVICES if not Path.cwd().is_relative_to(path))  # their work may be in /dev/shm
    writable, last = (*allowed(), *_caches(os.getcwd()), *devices), _last_scratch.get(in_turn)
    if last and last.writable == writable and last.is_current(os.getcwd()):
        return last
    if last:
        last.remove()
    _last_scratch[in_turn] = Scratch(_home(), writable)
    return _last_scratch[in_turn]


def _caches(working_folder: str) -> Iterable[str]:
    """Return the folders in which compilers keep their work, but for any that holds the user's own."""
    config = getattr(sys.modules.get("jax"), "config", None), getattr(sys.modules.get("pytensor"), "config", None)
    named = [*map(os.environ.get, _CACHE_VARIABLES), sys.pycache_prefix]
    named += [getattr(config[0], "jax_compilation_cache_dir", None), getattr(config[1], "base_compiledir", None)]
    folders = [os.path.realpath(os.path.expanduser(path)) for path in (*_CACHES, *filter(None, named))]
    return [folder for folder in folders if not Path(working_folder).is_relative_to(folder)]


def _bytecode_folders() -> set[str]:
    """numba keeps its cache beside Python's."""
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    folders = {os.getcwd(), *(os.path.dirname(file) for file in files if isinstance(file, str))}
    return {os.path.join(folder, "__pycache__") for folder in folders}


@cache
def _home() -> Path:
    """Return the folder for all this process's sandboxes."""
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="mcmcdebug-", dir=host.folder)))
    atexit.register(_remove_home, folder, os.getpid())
    return folder


def _remove_home(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a process that was forked shares it
        shutil.rmtree(folder, ignore_errors=True)


def _temporary() -> Path:
    """It outlasts each sandbox, since a library may remember where its temporary files go."""
    folder = _home() / "tmp"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
