"""One public call, from its settings to its report, with the one policy for errors.

=========================  ==========================================================
what is raised             what comes of it
=========================  ==========================================================
`UsageError`               it is raised to the caller; so is `WriteRefused`, as one
`Skip`                     that check is skipped, with the reason
`UserCodeError`            a finding about the function that failed
`WorkerLost`               that check is inconclusive
Ctrl-C or `OutOfTime`      the run ends with what it knows, and is no pass
anything else              our own bug: the run is no pass, and gives the traceback
=========================  ==========================================================
"""

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from mcmcdebug.checks.registry import ADVICE_CHECKS
from mcmcdebug.core import seeds
from mcmcdebug.core.codes import Stop
from mcmcdebug.core.errors import OutOfTime, Skip, UsageError, UserCodeError, WorkerLost
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import CheckLog, Comparison, Cost, Finding, Record
from mcmcdebug.core.sampler import AnySampler, Opening, Sampler, Unopened, WholeRun
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Context, Progress
from mcmcdebug.execution.forecast import Forecast
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.guarding.quiet import silenced
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.pipeline.verdict import conclude
from mcmcdebug.report.privacy import without_scratch
from mcmcdebug.report.report import Report

Result = TypeVar("Result")


class Session:
    """Holds a log for each of `checks`. Do the work in `run`, and then take the `report`.

    Attributes
    ----------
    stopped, why
        The code and the sentence for the first thing that cut the run or a check short.
    real_data
        What must not be in a report's files.
    checkpoint
        Is given the schedule and the name of each check that begins, and None after the last.
    """

    def __init__(self, settings: Settings, checks: Iterable[str], progress: Progress | None = None) -> None:
        self.settings = settings
        self.progress = progress or Progress()
        self.logs = {name: CheckLog() for name in checks}
        self.guard = Guard(settings.call_timeout, settings.time_limit, Forecast(settings, self.logs, self.progress))
        self.calls: Counter[str] = Counter()
        self.stopped: Stop | None = None
        self.why = ""
        self.real_data: Any = settings.data
        self.checkpoint: Callable[[Any, str | None], None] = lambda schedule, check: None
        self._finished: set[str] = set()
        self._opening: list[Finding] = []
        self._began = perf_counter()

    def context(self, model: Model, sampler: AnySampler | None) -> Context:
        """Set the user's code up to be called in this session. A program is opened first."""
        if isinstance(sampler, Unopened):
            sampler = self._open(model, sampler)
        return Context(UserCode(model, sampler, self.guard, self.calls), self.settings, self.logs, self.progress)

    def run(self, work: Callable[[], Result], context: Context | None = None) -> Result | None:
        """Return ``work()``, which may call the user's code; or None if it is cut short."""
        with self.running(context):
            try:
                return self.guard.run(work)
            except UserCodeError as error:
                if not error.hung:
                    raise
                check = next((name for name in self.logs if name not in self._finished), next(iter(self.logs)))
                self.logs[check].records.append(failure(error, check))
                self._cut_short(Stop.WORKER_LOST, f"`{error.culprit}` could only be stopped by ending the run")
        return None

    @contextmanager
    def running(self, context: Context | None = None) -> Iterator[None]:
        """Do work of our own. If it is cut short, the checks that it had not finished are inconclusive."""
        private = context.user.private_streams if context else ()
        try:
            with silenced(), np.errstate(all="ignore"), seeds.preserved(private):
                yield
        except KeyboardInterrupt:
            self._cut_short(Stop.INTERRUPTED, "the run was interrupted")
        except OutOfTime:
            self._cut_short(Stop.TIME_LIMIT, f"the time limit of {self.settings.time_limit:g} s ran out")
        except UsageError:
            raise
        except Exception as error:
            self._cut_short(Stop.INTERNAL_ERROR, self._note_our_bug(error))

    def record(self, name: str, records: Iterable[Record], until: Callable[[Record], bool] | None = None) -> None:
        """Add what a check yields to its log, up to the first record for which `until` holds."""
        log = self.logs[name]
        self._finished.discard(name)
        try:
            for record in records:
                if isinstance(record, Finding | Comparison) and not record.check:
                    record = replace(record, check=name)
                log.records.append(record)
                if until and until(record):
                    break
        except Skip as reason:
            log.ended = "skipped", str(reason)
        except UserCodeError as error:
            finding = failure(error, name)
            # The advice checks start chains far from the truth, and may not report a fault.
            log.records.append(replace(finding, severity="warning") if name in ADVICE_CHECKS else finding)
        except WorkerLost as error:
            log.ended = "inconclusive", str(error)
            self.stopped = self.stopped or Stop.WORKER_LOST
        except UsageError:
            raise
        except Exception as error:
            log.ended = "inconclusive", self._note_our_bug(error)
        self._finished.add(name)

    def stop(self, code: Stop, why: str) -> None:
        """Note why the run is no pass. Our own bug is told in preference to anything else."""
        if not self.why or (code is Stop.INTERNAL_ERROR and self.stopped is not code):
            self.stopped, self.why = code, why

    def charge(self, cost: Cost) -> None:
        """Add what a run inside this one has spent."""
        self.calls.update(update=cost.update_calls, log_joint=cost.log_joint_calls, simulate=cost.simulate_calls)
        self.guard.seconds += cost.user_seconds

    def cost(self) -> Cost:
        """Return what has been spent so far."""
        calls, seconds = self.calls, perf_counter() - self._began
        return Cost(calls["update"], calls["log_joint"], calls["simulate"], seconds, self.guard.seconds)

    def report(
        self,
        subject: str,
        *,
        updates: tuple[str, ...] = (),
        findings: Iterable[Finding] | None = None,
        untested: str = "",
    ) -> Report:
        """Sum the run up.

        `findings` are by default those in the logs. `untested` is a reason why the run cannot count as a pass even
        though every check finished.
        """
        if findings is None:
            findings = [record for log in self.logs.values() for record in log.records if isinstance(record, Finding)]
        report = conclude(self.logs, [*findings, *self._opening], self.settings, self.cost(), self.why or untested)
        reason = self.why if self.stopped is Stop.INTERNAL_ERROR else report.reason
        report = replace(report, subject=subject, updates=updates, reason=reason, stopped=str(self.stopped or ""))
        return replace(without_scratch(report), real_data=self.real_data)

    def _open(self, model: Model, program: Unopened) -> Sampler | WholeRun | None:
        """If the program cannot be opened at all, the run is no pass."""
        with self.running():
            try:
                opening = program.open(model, self.settings)
            except UserCodeError as error:
                first = next(iter(self.logs))
                self.logs[first].records.append(failure(error, first))
                for log in self.logs.values():
                    log.ended = "skipped", f"`{error.culprit}` must be mended first"
                self.why = f"`{error.culprit}` failed, so nothing could be tested"
            else:
                self._opening += filter(None, [opening.note])
                if "contract" in self.logs:
                    self.logs["contract"].records += opening.findings
                return opening.sampler
        return None

    def _cut_short(self, code: Stop, why: str) -> None:
        self.stop(code, why)
        for name, log in self.logs.items():
            if name not in self._finished and not log.ended:
                log.ended = "inconclusive", why

    def _note_our_bug(self, error: Exception) -> str:
        """Keep the whole traceback for the verdict, and return a line for the check."""
        told = "".join(traceback.format_exception(error)).rstrip()
        self.stop(Stop.INTERNAL_ERROR, f"mcmcdebug itself failed, which says nothing about your code:\n{told}")
        return f"mcmcdebug itself failed: {error!r}"


def opened(program: Unopened, model: Model, settings: Settings) -> Opening:
    """Open a program for a call that can do nothing without it."""
    try:
        return program.open(model, settings)
    except UserCodeError as error:
        raise UsageError(f"`{error.culprit}` {error.problem}\n\n{error.traceback or ''}".rstrip()) from None


def with_updates(sampler: AnySampler | None, model: Model, settings: Settings) -> Sampler:
    """Return a sampler whose updates can be called singly, or say why this is none."""
    if isinstance(sampler, Unopened) and not isinstance(sampler, WholeRun):
        sampler, note, _ = opened(sampler, model, settings)
        if note and not isinstance(sampler, Sampler):
            raise UsageError(f"this needs the steps of the loop, but {note.evidence[0]}")
    if not isinstance(sampler, Sampler):
        raise UsageError(
            f"sampler must be an md.Sampler or an md.Loop, whose updates can be called singly, "
            f"not {type(sampler).__name__}"
        )
    return sampler


def tool(model: Model, sampler: AnySampler, settings: Settings, work: Callable[[Session, Context], Result]) -> Result:
    """Do the work of a call that returns a value and no verdict, and so must raise whatever goes wrong."""
    if not isinstance(model, Model):
        raise UsageError(f"model must be an md.Model, not {type(model).__name__}")
    model.simulator  # noqa: B018  (it raises if there is none)
    with box.opened(model, sampler):
        session = Session(settings, ())
        context = session.context(model, with_updates(sampler, model, settings))
        try:
            return context.user.guarded(lambda: work(session, context))
        except Skip as reason:
            raise UsageError(str(reason)) from None
