"""Turn a failure of the user's code into a finding, with the line at which any NaN was made."""

from traceback import TracebackException
from typing import Self

import numpy as np

from mcmcdebug.core.boundary import Frames, frames_of, running_lines, users_lines, users_part, users_traceback
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import Refusal, UserCodeError
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.results import Finding, Witness, fault
from mcmcdebug.core.values import quoted, show
from mcmcdebug.source.slicing import origin

NAN_HELP = "look for the log or root of a negative number, 0 / 0, inf - inf, or an exp that overflows"
OUTSIDE_HELP = "look at the bounds of a direct draw; or, for a proposal, at what happens where the density is 0 or NaN"
# A headline holds this many characters of an error's text. The traceback has the rest.
_LONGEST_MESSAGE = 200


class Untestable(UserCodeError):
    """The function may well be right, but it does something that none of our tests can bear."""


def hang(name: str, seconds: float, traceback: str, *, was_quick: bool) -> UserCodeError:
    """Describe a call that was given up. That is a fault only if the function's other calls were quick."""
    advice = "look for a loop that cannot end from this state; if the call is only slow, raise the call timeout"
    error = UserCodeError(name, f"did not return within {seconds:.3g} s", advice, traceback or None, Code.HANG)
    return error if was_quick else only_slow(error)


def crash(name: str, error: BaseException) -> UserCodeError:
    """Describe a call that raised. Before the lines that it passed through comes any that made the value it refused."""
    advice = "call it with the state shown to see the same error"
    crashed = UserCodeError(name, _raised(error), advice, users_traceback(error), Code.CRASH)
    frames = frames_of(error)
    made = origin(users_part(frames)) if isinstance(error, ValueError | ArithmeticError) else None
    crashed.lines = (*([made] if made else []), *users_lines(frames))
    crashed.raised, crashed.nans = type(error).__name__, _names_of_nans(frames)
    return crashed


def _raised(error: BaseException) -> str:
    """Say what went wrong, as the rest of a sentence."""
    if isinstance(error, Refusal):
        return "failed: " + str(error).partition("\n")[0][:_LONGEST_MESSAGE]
    # Notes are left out: JAX adds one that would take the place of the error.
    summary = TracebackException(type(error), error, None)
    summary.__notes__ = None
    last = list(summary.format_exception_only())[-1]
    return "raised " + last.strip().partition("\n")[0][:_LONGEST_MESSAGE]


def _names_of_nans(frames: Frames) -> tuple[str, ...]:
    """Return the user's variables, and the attributes of `self`, that held a NaN when an error was raised."""
    spaces = [dict(frame.f_locals) for frame, _ in users_part(frames)]
    spaces += [getattr(space["self"], "__dict__", {}) for space in spaces if "self" in space]
    arrays = (
        (name, np.asarray(v)) for space in spaces for name, v in space.items() if isinstance(v, float | np.ndarray)
    )
    return tuple(name for name, array in arrays if array.dtype.kind == "f" and np.isnan(array).any())


def only_slow(hang: UserCodeError) -> Untestable:
    """Make it no fault that a call was given up."""
    advice = "if it is only slow, raise the call timeout; if not, look for a loop that cannot end"
    slow = Untestable(hang.culprit, hang.problem, advice, hang.traceback, Code.HANG)
    slow.lines = hang.lines
    return slow


def failure(error: UserCodeError, check: str) -> Finding:
    """Report a crash, a hang or an unusable result. Once this is recorded, the culprit is not called again."""
    known = error.params is not None or error.data is not None
    excuse = "it may only be slow" if error.hung else "a right sampler can be written so"
    doubt = excuse if isinstance(error, Untestable) else ""
    return fault(
        check=check,
        code=error.code.value,
        culprit=error.culprit,
        message=f"`{error.culprit}` {error.problem}",
        variables=error.variables,
        evidence=(f"{quoted(error.variables)} had become NaN by then",) if error.variables else (),
        help=error.help,
        state=show(error.params, error.data) if known else None,
        source=marked_source(error.lines),
        traceback=error.traceback,
        error=error.raised,
        witness=Witness("event", doubt, relies_on=error.handed_by),
    )


class InvalidOperations:
    """While entered, note the user's `lines` at which numpy makes a NaN out of numbers, the earliest first."""

    def __init__(self) -> None:
        self.lines: dict[Line, None] = {}

    def __enter__(self) -> Self:
        self._errors = np.errstate(invalid="call", call=self._note)
        self._errors.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._errors.__exit__(None, None, None)
        del self._errors

    def _note(self, kind: str, flag: int) -> None:
        self.lines |= dict.fromkeys(running_lines()[:1])
