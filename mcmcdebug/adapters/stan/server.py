"""Ask a compiled Stan model for its target, in a process that stays open. `server.hpp` is the other end."""

import os
import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mcmcdebug.core.errors import ProgramError


class Answer(NamedTuple):
    """The target, if `status` is ``ok``; or else Stan's message.

    A state may be ``rejected``. A program may fail on its ``data``, on its ``parameters``, or in its ``model``.
    """

    status: str
    text: str


class Server:
    """One executable, started on first use and again after a failure.

    With `jacobian`, the target is that of the unconstrained parameters.
    """

    def __init__(self, executable: Path, jacobian: bool) -> None:
        self._executable, self._jacobian = executable, jacobian
        self._turn = threading.Lock()
        # By the id of our own process, since a fork must not share the pipes.
        self._running: dict[int, subprocess.Popen[str]] = {}
        weakref.finalize(self, _stop, self._running)

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self._executable, self._jacobian)

    def ask(self, data: str, parameters: str) -> Answer:
        """Evaluate the target. Each argument is one line of JSON."""
        with self._turn:
            try:
                line = self._exchange(f"{data}\n{parameters}\n")
            except BaseException:  # after an interruption, the next answer would be to this question
                _stop(self._running)
                raise
        status, _, text = line.strip().partition(" ")
        return Answer(status, text)

    def _exchange(self, request: str) -> str:
        process = self._running.get(os.getpid()) or self._started()
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(request)
            process.stdin.flush()
        if line := process.stdout.readline():
            return str(line)
        raise ProgramError(f"the compiled Stan model, {self._executable}, stopped with status {process.wait()}")

    def _started(self) -> "subprocess.Popen[str]":
        process = self._running[os.getpid()] = subprocess.Popen(
            [self._executable, "sample"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MCMCDEBUG_JACOBIAN": str(int(self._jacobian))},
            cwd=self._executable.parent,
            text=True,
            errors="replace",
        )
        assert process.stdout is not None
        while process.stdout.readline() not in ("ready\n", ""):  # CmdStan first prints its settings
            pass
        return process


def _stop(running: dict[int, "subprocess.Popen[str]"]) -> None:
    if process := running.pop(os.getpid(), None):
        with suppress(BrokenPipeError), process:
            process.kill()
