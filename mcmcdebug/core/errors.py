"""The ways in which a run can stop early."""

from numbers import Integral
from typing import Any, Self

from mcmcdebug.core.codes import Code
from mcmcdebug.core.marks import Line


class UsageError(ValueError):
    """The call or the file cannot be used. The message says what was expected."""


def require_count(name: str, count: Any, least: int) -> None:
    """Refuse an argument that is no whole number, or too small a one."""
    if not isinstance(count, Integral) or count < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {count!r}")


class Refusal(ValueError):
    """Our code, running inside the user's, was handed something wrong. That is the user's error, and no bug of ours."""


class ProgramError(Refusal, RuntimeError):
    """A program in another language failed."""


class ProgramTimeout(ProgramError):
    """It was stopped, as it had run for too long."""


class RaggedParams(UsageError):
    """``simulate`` gave a param whose rows differ in length, which only a `Loop` can take."""


class InternalError(Exception):
    """Our own code failed inside a call of the user's. It says nothing about their sampler."""


class Skip(Exception):
    """A check does not apply here. The message says why, and what would change that."""


class OutOfTime(BaseException):
    """The run's time limit has passed. Not an `Exception`, so that the user's code cannot swallow it."""


class WriteRefused(BaseException):
    """The user's code would have changed a file of theirs. It stops the run, and reaches the caller as `UsageError`."""


class WorkerLost(Exception):
    """A worker process died, and took its results with it."""


class UserCodeError(Exception):
    """One of the user's functions raised, hung, or returned something that cannot be used.

    Attributes
    ----------
    culprit
        The function's name.
    problem
        What it did, as the rest of a sentence that begins with that name.
    help
        What to do about it.
    traceback
        The user's own frames, if it raised or hung.
    raised
        The type of the exception, if it raised one.
    handed_by
        The other updates that made the state at which it failed, unless that is known to lie in the support.
    lines
        The user's lines at which it went wrong, the likeliest first.
    nans, variables
        The names that held a NaN where it raised, and those of them that are known to be params.
    params, data
        What it was called with, where that is known.
    code
        Whether it crashed, hung, or did something else that the contract does not allow.
    """

    def __init__(
        self, culprit: str, problem: str, help: str, traceback: str | None = None, code: Code = Code.UNUSABLE
    ) -> None:
        super().__init__(culprit, problem, help, traceback, code)
        self.culprit, self.problem, self.help, self.traceback, self.code = culprit, problem, help, traceback, code
        self.raised: str | None = None
        self.handed_by: tuple[str, ...] = ()
        self.lines: tuple[Line, ...] = ()
        self.nans: tuple[str, ...] = ()
        self.variables: tuple[str, ...] = ()
        self.params: dict[str, Any] | None = None
        self.data: Any = None

    @property
    def hung(self) -> bool:
        """Whether it was given up on. Calling it again would cost as long again."""
        return self.code is Code.HANG

    @property
    def may_be_overflow(self) -> bool:
        """Whether it raised what Python and numpy do for a number that is out of range."""
        return self.raised in ("OverflowError", "ZeroDivisionError", "FloatingPointError", "ValueError", "LinAlgError")

    def at(self, params: dict[str, Any] | None, data: Any) -> Self:
        """Record the state at which it failed."""
        self.params, self.data = params, data
        return self

    def __str__(self) -> str:
        return f"{self.culprit} {self.problem}"
