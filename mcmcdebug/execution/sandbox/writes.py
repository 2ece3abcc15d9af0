"""Watch what the user's code does to files, by Python's audit events (PEP 578), and say what had to be refused.

An event comes before its operation. It cannot send a write elsewhere, but it can make room for it in the scratch copy,
or stop it.
"""

import errno
import os
import re
import shlex
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import IO, Any

from mcmcdebug.core.boundary import frames_of, is_users, users_lines
from mcmcdebug.core.errors import WriteRefused
from mcmcdebug.core.marks import Line, real_paths, shown_path
from mcmcdebug.execution.sandbox import landlock
from mcmcdebug.execution.sandbox.scratch import Scratch, is_among
from mcmcdebug.source.cells import lines_named

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each event, the place among its arguments of each path, and of the open folder that the path may start from.
# These change an entry of a folder, and do not follow a link that the entry may be.
_ON_ENTRY = {
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.rename": ((0, 2), (1, 3)),
    "os.symlink": ((1, 2),),
}
# These change what the path leads to.
_ON_TARGET: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "sqlite3.connect": ((0, None),),
    "shutil.rmtree": ((0, 1),),
    "os.truncate": ((0, None),),
    "os.link": ((0, 2), (1, 3)),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.utime": ((0, 3),),
    "os.setxattr": ((0, None),),
    "os.removexattr": ((0, None),),
}
# These run other code than Python's, which the argument in this place names.
_PROGRAMS = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.spawn": 2, "ctypes.dlopen": 0}
_EVENTS = frozenset({*_ON_ENTRY, *_ON_TARGET, *_PROGRAMS})
# How C libraries and programs say that the kernel refused them.
_DENIED = re.compile(r".*(Permission denied|Invalid cross-device link|readonly database|unable to open database).*")
_READ_ONLY = re.compile("read-?only")
_ADVICE = (
    "A check runs your code on made-up data, so it keeps that code from changing your files. This is no fault of the "
    "sampler. Write to a relative path, which leads into a scratch copy of the working folder. Or, to have the real "
    "{what} written, pass `--allow-write {word}`, or check inside `with md.allow_writes({path!r}):`"
)

_watchers: list["Watcher"] = []


class Watcher:
    """Lets the threads that are no `bystanders` write only to the `writable` paths.

    Attributes
    ----------
    pending
        Whether something has happened that `settle` must look into.
    programs
        The files of the programs, scripts and C libraries that the user's code has run.
    made
        The files that it has made in the scratch copy.
    read_only
        The files of the memory maps that were made read-only.
    """

    def __init__(self, scratch: Scratch, writable: list[str], bystanders: set[threading.Thread]) -> None:
        self.scratch, self.writable, self.bystanders = scratch, writable, bystanders
        self.pending = False
        self.programs: set[str] = set()
        self.made: set[Path] = set()
        self.read_only: list[str] = []
        self._refused: WriteRefused | None = None
        self._started: Line | None = None
        self._stderr: tuple[int, IO[bytes]] | None = None
        self._busy = threading.local()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the events inside."""
        _install()
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.remove(self)
            self._programs_said()

    def is_writable(self, path: str) -> bool:
        """Tell whether a real path may be written."""
        return is_among(path, self.writable)

    def settle(self, error: BaseException | None = None) -> None:
        """Raise `WriteRefused` if a write was refused in the call that has just returned, or has raised `error`."""
        refused, said = self._refused, self._programs_said()
        self._refused, self.pending = None, False
        if refused:
            raise refused from None
        line = next(iter(users_lines(frames_of(error))), self._started) if error else self._started
        said += "".join(map(_told, _causes(error)))
        if self.read_only and _READ_ONLY.search(said):
            raise _refusal(line, self.read_only[0]) from None
        if landlock.version() and (denied := _DENIED.search(said)):
            raise _refusal(line, _path_in(denied[0]), denied[0].strip()) from None

    def notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Attend to one audit event. Those that our own handling raises are passed over."""
        if getattr(self._busy, "now", False):
            return
        self._busy.now = True
        try:
            if event in _PROGRAMS:
                self._note_program(arguments[_PROGRAMS[event]], is_process=event != "ctypes.dlopen")
            for path in _paths(event, arguments):
                self._make_way(event, path, keep_content=event != "open" or not arguments[2] & os.O_TRUNC)
        finally:
            self._busy.now = False

    def _make_way(self, event: str, path: str, *, keep_content: bool) -> None:
        if event == "os.mkdir" and os.path.lexists(path):  # it fails by itself, as `exist_ok` expects
            return
        folder, name = os.path.split(path)

        def real() -> str:
            return os.path.join(os.path.realpath(folder), name) if event in _ON_ENTRY else os.path.realpath(path)

        if event == "open" and not os.path.lexists(path) and self.scratch.is_new(real()):
            self.made.add(Path(real()))
        if self.is_writable(real()):
            return
        self.scratch.detach(folder if event in _ON_ENTRY else path, keep_content=keep_content)
        # A database may be opened only to be read, which the kernel can tell and we cannot.
        if self.is_writable(real()) or (event == "sqlite3.connect" and landlock.version()):
            return
        line, is_import = _origin(sys._getframe())
        if not is_import:  # a library that cannot keep its settings as it loads makes do without
            self._refused, self.pending = self._refused or _refusal(line, real()), True
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def _note_program(self, command: Any, *, is_process: bool) -> None:
        parts = command if isinstance(command, list | tuple) else [command]
        for part in (os.fsdecode(part) for part in parts if isinstance(part, str | bytes | os.PathLike)):
            self.programs |= {os.path.abspath(word) for word in (part, *part.split()) if os.path.isfile(word)}
        line, is_import = _origin(sys._getframe())
        if is_process and line and not is_import and landlock.version():
            self._started, self.pending = line, True
            if self._stderr is None:  # a program that is refused may say so there, and nowhere else
                self._stderr = os.dup(2), tempfile.TemporaryFile()  # noqa: SIM115
                os.dup2(self._stderr[1].fileno(), 2)

    def _programs_said(self) -> str:
        if self._stderr is None:
            return ""
        (saved, file), self._stderr = self._stderr, None
        os.dup2(saved, 2)
        os.close(saved)
        with file:
            file.seek(0)
            return file.read().decode(errors="replace")


@cache
def _install() -> None:
    """A hook cannot be removed, so this one does nothing between checks."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watchers and (event != "open" or arguments[2] & _WRITING):
            thread = threading.current_thread()
            if watcher := next((one for one in reversed(_watchers) if thread not in one.bystanders), None):
                watcher.notice(event, arguments)

    sys.addaudithook(hook)


def _paths(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    """Yield the absolute paths that an event is about to change."""
    for place, folder_place in _ON_ENTRY.get(event) or _ON_TARGET.get(event, ()):
        if isinstance(arguments[place], int):  # a file that is open already
            continue
        path = os.fsdecode(arguments[place])
        if event == "sqlite3.connect":
            if not path or ":memory:" in path or re.search("mode=(ro|memory)", path):
                continue
            path = path.removeprefix("file:").partition("?")[0]
        folder = None if folder_place is None else arguments[folder_place]
        if folder is not None and folder >= 0 and not os.path.isabs(path):
            if not os.path.islink(link := f"/proc/self/fd/{folder}"):
                continue
            path = os.path.join(os.readlink(link), path)
        yield os.path.join(os.getcwd(), path).rstrip(os.sep) or os.sep


def _origin(frame: FrameType | None) -> tuple[Line | None, bool]:
    """Return the user's innermost line, and whether it is waiting for a library to be imported."""
    is_import = False
    while frame and not is_users(frame):
        is_import |= frame.f_code.co_filename.startswith("<frozen importlib")
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno) if frame else None, is_import


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _told(error: BaseException) -> str:
    stderr = getattr(error, "stderr", None) or ""
    printed = stderr.decode(errors="replace") if isinstance(stderr, bytes) else str(stderr)
    return "".join(traceback.format_exception_only(error)) + printed + "\n"


def _path_in(message: str) -> str:
    words = (word for word in re.split(r"""[\s'"‘’,]+""", message) if os.sep in word or "." in word)  # noqa: RUF001
    paths = [word.rstrip(":") for word in words]
    return next((os.path.realpath(p) for p in reversed(paths) if os.path.isabs(p) or os.path.islink(p)), "")


def _refusal(line: Line | None, path: str, said: str = "") -> WriteRefused:
    where = f"{shown_path(line.file)}:{lines_named(line.file, line.number)}" if line else "your code"
    problem = f"{where} would change {path or 'a file'}, so the run was stopped"
    existing = path
    while existing and not os.path.exists(existing):
        existing = os.path.dirname(existing)
    what, existing = "folder" if os.path.isdir(existing) else "file", existing or "PATH"
    advice = _ADVICE.format(what=what, word=shlex.quote(existing), path=existing)
    return WriteRefused(real_paths("\n\n".join(filter(None, [problem, said and f"    {said}", advice]))))
