"""Make the report of a run whose process died, from what it saved as each check began."""

import pickle
import re
import signal
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import mcmcdebug
from mcmcdebug.cli.supervisor import Ending, Journal
from mcmcdebug.core.boundary import is_library
from mcmcdebug.core.codes import Code, Stop
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.marks import Line, real_paths
from mcmcdebug.core.results import CheckLog, Cost, Finding, Source
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.calls import FIT_PATIENCE
from mcmcdebug.execution.guarding.failures import failure, hang
from mcmcdebug.pipeline.schedule import Schedule
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.privacy import sendable
from mcmcdebug.report.report import Report

# A line of what faulthandler writes.
_FRAME = re.compile(r'^ *File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
# Signals that a process brings on itself. Any other came from outside, and says nothing about the code.
_CRASHES = frozenset({signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP})


@dataclass(frozen=True)
class _Checkpoint:
    """What was known when `check` began. That is None once all have ended."""

    check: str | None
    logs: dict[str, CheckLog]
    findings: tuple[Finding, ...] = ()
    cost: Cost = field(default_factory=Cost)
    updates: tuple[str, ...] = ()
    sources: dict[str, Source | None] = field(default_factory=dict)


def save(journal: Journal, schedule: Schedule, check: str | None) -> None:
    """Write what is known as a check begins, or after the last, in case the process does not live to report it."""
    session, user = schedule.session, schedule.context.user
    sources = {name: user.source(name) for name in user.functions}
    updates = tuple(update.name for update in user.updates) or tuple(user.functions.keys() & {"fit"})
    known = _Checkpoint(check, dict(session.logs), tuple(schedule.diagnosis()), session.cost(), updates, sources)
    # The parent has no data, and so could not take them out.
    journal.save(known if session.real_data is None else sendable(known, session.real_data))


def salvaged(ending: Ending, checks: Sequence[str], settings: Settings, file: str, replay: str) -> Report:
    """Report what was known, and what ended the process.

    Raises
    ------
    UsageError
        If importing the user's file did.
    """
    if ending.saved is None and ending.stop is None and _own_doing(ending):
        raise UsageError(
            f"{file} {_ended(ending.code)}, while it was imported; put its script under "
            f'`if __name__ == "__main__":`\n{_formatted(_frames(ending))}'.rstrip()
        )
    saved = pickle.loads(ending.saved) if ending.saved else None
    known = saved or _Checkpoint(checks[0], {name: CheckLog() for name in checks})
    session = _ended_session(known, ending, settings)
    findings = list(known.findings)
    if error := _users_error(ending, settings):
        findings.append(failure(error, known.check or checks[0]))
    findings = [replace(f, source=f.source or known.sources.get(f.culprit), replay=replay) for f in findings]
    report = session.report(file, updates=known.updates, findings=findings)
    return replace(report, rerun=replay, cost=replace(report.cost, seconds=ending.seconds))


def _ended_session(known: _Checkpoint, ending: Ending, settings: Settings) -> Session:
    """Return a session in which the check that was under way, and those not begun, are inconclusive."""
    stop, why = _why(ending, settings)
    session = Session(settings, ())
    session.logs.update(known.logs)
    session.charge(known.cost)
    session.stop(stop, why)
    for name, log in session.logs.items():
        if not log.ended and (name == known.check or not log.records):
            log.ended = "inconclusive", why
    return session


def _why(ending: Ending, settings: Settings) -> tuple[Stop, str]:
    if ending.stop is Stop.TIME_LIMIT:
        return ending.stop, f"the time limit of {settings.time_limit:g} s ran out"
    if ending.stop is Stop.INTERRUPTED or ending.code == -signal.SIGTERM:
        return Stop.INTERRUPTED, "the run was interrupted"
    if ending.hung:
        return Stop.WORKER_LOST, f"`{ending.function}` could only be stopped by ending the run"
    if ending.function is not None and _own_doing(ending):
        return Stop.WORKER_LOST, f"`{ending.function}` ended the run"
    where = f"in a call of `{ending.function}`" if ending.function else "outside any call of your functions"
    if ending.code == -signal.SIGKILL:
        return Stop.WORKER_LOST, f"the process was killed {where}, perhaps for lack of memory"
    return Stop.WORKER_LOST, f"something {_ended(ending.code)}, {where}"


def _users_error(ending: Ending, settings: Settings) -> UserCodeError | None:
    """Return what the user's function did, if the end was its doing."""
    if ending.function is None or ending.stop is not None or not (ending.hung or _own_doing(ending)):
        return None
    frames = _frames(ending)
    if ending.hung:
        timeout = settings.call_timeout * (FIT_PATIENCE if ending.function == "fit" else 1)
        error = hang(ending.function, timeout, _formatted(frames), was_quick=ending.was_quick)
        error.problem += ", and could not be interrupted"
        error.help += ". A bare `except:`, or compiled code, kept it from being stopped"
        error.lines = _users_lines(frames)
        return error
    if ending.code < 0:
        advice = "look in the compiled code that it calls for an index out of range, a wrong type or a failed assertion"
    else:
        advice = "look for os._exit, C's exit or Fortran's STOP; raise an exception instead, to see the state at fault"
    error = UserCodeError(ending.function, _ended(ending.code), advice, _formatted(frames) or None, Code.CRASH)
    error.lines = _users_lines(frames)
    return error


def _users_lines(frames: list[traceback.FrameSummary]) -> tuple[Line, ...]:
    """A notebook's lines are those of a script that only the process that died had."""
    theirs = [frame for frame in frames if not is_library(frame.filename) and not frame.filename.endswith(".ipynb")]
    return tuple(Line(frame.filename, frame.lineno or 0) for frame in reversed(theirs))


def _own_doing(ending: Ending) -> bool:
    return ending.code >= 0 or -ending.code in _CRASHES


def _ended(code: int) -> str:
    if code >= 0:
        return f"ended the process, with exit code {code}"
    return f"crashed the process ({signal.strsignal(-code)}, signal {-code})"


def _frames(ending: Ending) -> list[traceback.FrameSummary]:
    """Return the frames of the call that was under way, the outermost first, without our own."""
    frames = []
    for file, number, function in _FRAME.findall(ending.stack):
        if not file.startswith(mcmcdebug.__path__[0]):
            frames.append(traceback.FrameSummary(real_paths(file), int(number), function))
        elif function in ("enter", "_execute"):
            break
    return frames[::-1]


def _formatted(frames: list[traceback.FrameSummary]) -> str:
    return "".join(traceback.format_list(frames)).rstrip()
