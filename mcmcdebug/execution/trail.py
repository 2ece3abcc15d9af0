"""Keep the name of the call in progress where another process can read it, in case this one dies.

Compiled code can end the process with no chance for Python to say a word. This module is light, because the command
line and the pytest plugin load it before anything else.
"""

import mmap
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

# The memory holds a line of text, which is "+name" during a call and "-name" after it, and then three numbers.
_TEXT, SIZE = 232, 256
_INSIDE, _OUTSIDE = b"+-"
_SHELL = "/bin/sh"
# Waits for its input to close, which happens when this process ends, and reads the line from its descriptor 1.
_MOURNER = """
read -r _; read -r line <&1
case $line in +*) printf 'mcmcdebug: the process died in a call of `%s`; %s\\n' "${line#+}" "$1" >&2;; esac
"""
_ADVICE = "`mcmcdebug check` survives that, and reports it as a fault"


class Trail:
    """The call in progress, in `memory` that may be shared. Times are those of ``time.perf_counter``."""

    def __init__(self, memory: mmap.mmap | bytearray) -> None:
        self._memory = memory
        self._times = memoryview(memory)[_TEXT:].cast("d")

    def enter(self, name: str, hangs_at: float, was_quick: bool, deadline: float) -> None:
        """Note that a call begins."""
        self._times[2] = was_quick
        self._times[0] = hangs_at
        self._times[1] = deadline
        self._memory[:_TEXT] = _line(name)

    def leave(self) -> None:
        """Note that it has ended."""
        self._memory[0] = _OUTSIDE

    @property
    def name(self) -> str | None:
        """The function that is being called, if any is."""
        line = bytes(self._memory[:_TEXT])
        return line[1:].partition(b"\n")[0].decode(errors="ignore") if line[0] == _INSIDE else None

    @property
    def hangs_at(self) -> float:
        """When that call will have taken too long."""
        return self._times[0]

    @property
    def deadline(self) -> float:
        """When the run's time limit passes."""
        return self._times[1]

    @property
    def was_quick(self) -> bool:
        """Whether that function's earlier calls were quick, so that a slow one is a fault."""
        return bool(self._times[2])


@dataclass
class Host:
    """What the program that we run in has arranged.

    Attributes
    ----------
    trail
        The trail that another process is following, if one is.
    supervised
        Whether that process will turn this one's death into a report.
    stderr
        The descriptor of the real standard error, which pytest replaces while a test runs.
    folder
        Where to keep scratch files, if the supervisor is to delete them.
    """

    trail: Trail | None = None
    supervised: bool = False
    stderr: int | None = None
    folder: str | None = None


host = Host()


@contextmanager
def followed() -> Iterator[Trail]:
    """Give a trail that is being followed: by the supervisor, or else by a shell that names the call if we die."""
    if host.trail is not None or not os.path.exists(_SHELL):
        yield host.trail or Trail(bytearray(SIZE))
        return
    with tempfile.TemporaryFile() as file:
        file.truncate(SIZE)
        command = [_SHELL, "-c", _MOURNER, "mcmcdebug", _ADVICE]
        # In a session of its own, Ctrl-C does not reach it.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=file, stderr=host.stderr, start_new_session=True
        ) as mourner:
            host.trail = Trail(mmap.mmap(file.fileno(), SIZE))
            try:
                yield host.trail
            finally:
                host.trail = None
                mourner.kill()  # a process that the user's code forked may hold its input open


@lru_cache(maxsize=1024)
def _line(name: str) -> bytes:
    return (b"+" + name.encode(errors="replace"))[: _TEXT - 1].ljust(_TEXT, b"\n")


def die_with(parent: int) -> None:
    """End this process within a moment of its parent's end, so that a killed run leaves nothing running."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
