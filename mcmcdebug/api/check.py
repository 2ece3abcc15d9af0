"""Check a sampler against its model, with whichever parts of the two there are."""

import math
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from mcmcdebug.checks.registry import choose
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import RaggedParams, UsageError
from mcmcdebug.core.model import Model, ReadOffModel
from mcmcdebug.core.results import Finding
from mcmcdebug.core.sampler import AnySampler
from mcmcdebug.core.seeds import Seed, root_seed
from mcmcdebug.core.settings import Effort, Settings, require_known, words
from mcmcdebug.core.signatures import example
from mcmcdebug.execution.context import Context, Progress
from mcmcdebug.execution.parallel.resume import resume_folders
from mcmcdebug.execution.sandbox import box
from mcmcdebug.loops.state.forms import flattened
from mcmcdebug.pipeline.real_data import real_data
from mcmcdebug.pipeline.replay import Command, replay, rerun
from mcmcdebug.pipeline.schedule import Schedule
from mcmcdebug.pipeline.session import Session
from mcmcdebug.pipeline.stand_ins import completed
from mcmcdebug.report.report import Report

# With no progress bar, a wait of more than this many seconds is still announced.
_LONG_WAIT = 120


def check(
    model: Model,
    sampler: AnySampler | None = None,
    *,
    rng: Seed = 0,
    effort: Effort = "standard",
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = (),
    updates: str | Iterable[str] | None = None,
    first: str | None = None,
    data: Any = None,
    expected: Mapping[str, tuple[float, float]] | None = None,
    alpha: float = 1e-5,
    fits: int | None = None,
    n_jobs: int = 1,
    resume: str | PathLike[str] | None = None,
    fail_fast: bool = False,
    strict: bool = False,
    time_limit: float | None = None,
    call_timeout: float = 20.0,
) -> Report:
    """Tell whether a sampler is right and, if not, which function is at fault.

    If the model and the sampler are right, the statistical tests together report a fault with probability at most
    `alpha`. Any other fault comes with a witness.

    Any two of ``simulate``, ``log_joint`` and the sampler will do. The report says what the third would bring.

    Parameters
    ----------
    sampler
        Without one, the model's two descriptions are compared with each other.
    rng
        A seed or a generator. A seed gives the same findings on any machine and with any number of jobs.
    effort
        ``quick`` makes a quarter of the calls of ``standard``, and ``thorough`` four times as many.
    only, skip
        Names of checks. Once a fault is found, the advice is left out unless `only` names it.
    updates
        Names of the updates to test alone; ``sampler`` stands for the whole sweep. By default, all.
    first
        The update to test before the others, as after a mend.
    data
        Real data, for the checks of mixing, tuning and the posterior predictive. A model with no ``simulate`` is
        tested on this alone, and its `Sampler` then needs an ``init``.
    expected
        For some of the model's statistics, the range (low, high) that simulated data sets should lie in.
    fits
        How many short fits calibration may screen a `WholeRun` with.
    n_jobs
        The number of worker processes; -1 for one on each core.
    resume
        A folder in which calibration keeps its finished fits, and from which it goes on.
    fail_fast
        Stop once a fault is found and placed.
    strict
        Let a warning fail the run.
    time_limit
        Seconds after which the run ends with what it knows. It is then never a pass.
    call_timeout
        Seconds after which one call of the user's code is given up. A fit gets 30 times as long.

    Raises
    ------
    UsageError
        If the arguments or the user's functions cannot be used.
    """
    settings = Settings(
        seed=root_seed(rng),
        effort=effort,
        updates=None if updates is None else words(updates),
        first=first,
        named=words(only),
        data=data,
        expected=expected or {},
        alpha=alpha,
        fits=fits,
        n_jobs=n_jobs,
        resume=resume and os.path.abspath(resume),
        fail_fast=fail_fast,
        strict=strict,
        time_limit=math.inf if time_limit is None else time_limit,
        call_timeout=call_timeout,
    )
    with box.allow_writes(*resume_folders(settings)), box.opened(model, sampler, data):
        return run(Session(settings, choose(only, skip), _LongWaits()), model, sampler)


def run(session: Session, model: Model, sampler: AnySampler | None, command: Command | None = None) -> Report:
    """Run a session's checks. `command` is for replay lines."""
    _require_usable(model, sampler)
    try:
        context = session.context(model, sampler)
    except RaggedParams:  # met as a loop was being opened
        context = session.context(flattened(model), sampler)
    updates = tuple(update.name for update in context.user.updates)
    settings, file = session.settings, command.file if command else None
    session.run(lambda: setattr(session, "real_data", real_data(context)), context)
    if sampler is not None and context.user.sampler is None:  # it failed as it was being opened
        findings, untested = context.records(Finding), ""
    else:
        require_known((*(settings.updates or ()), *words(settings.first)), (*updates, "sampler", "fit"), "update")
        context, findings, untested = _checked(session, context)
    has_fault = any(finding.severity == "fault" for finding in findings)  # a pass need not wait for these imports
    if has_fault and not session.why:
        from mcmcdebug.pipeline.placing import placed

        findings = session.run(lambda: placed(context, findings), context) or findings
    with session.running():
        findings = [_furnished(finding, context, command) for finding in findings]
    if has_fault:
        from mcmcdebug.api.reproducer.search import with_small_test

        findings = session.run(lambda: with_small_test(session, context.user, findings, file)) or findings
    if sampler is None:
        report = session.report(file or "model", findings=findings, untested=untested)
    else:
        report = session.report(file or "sampler", updates=updates or ("fit",), findings=findings, untested=untested)
    return replace(report, rerun=rerun(context, command)) if report.stopped else report


def _checked(session: Session, context: Context) -> tuple[Context, list[Finding], str]:
    """Return the context that was checked, the findings, and any reason why they cannot amount to a pass."""
    given = context
    model = session.run(lambda: completed(given), context)
    if model is None:
        return context, context.records(Finding), "there was no state to test at"
    if model is not context.user.model:
        context = session.context(model, context.user.sampler)
        context.user.truncation, context.user.forms.derived = given.user.truncation, given.user.forms.derived
    # A density that is read off simulate knows only simulate's own sizes and covariates, and not those of real data.
    unfit = isinstance(model, ReadOffModel) and (session.settings.data is not None or model.is_partial)
    schedule = Schedule(session, context, advisory=given if unfit else None)
    findings = schedule.run()
    return context, findings, schedule.untested()


def _furnished(finding: Finding, context: Context, command: Command | None) -> Finding:
    """Add the culprit's code, the code that its help says to compare it with, and the replay line."""
    user, against = context.user, finding.against
    if finding.code == Code.WRONG_LAW and finding.mistake is None and against is None:
        against = user.source("simulate" if user.model.lacks == "log_joint" else "log_joint")
    source = finding.source or user.source(finding.culprit)
    return replace(finding, source=source, against=against, replay=replay(finding, context, command))


def _require_usable(model: Model, sampler: AnySampler | None) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"the model must be md.Model(simulate, log_joint), not {type(model).__name__}")
    if not isinstance(sampler, AnySampler | None):
        kinds = "md.Sampler([updates]), md.Loop(run) or md.WholeRun(fit)"
        raise UsageError(f"the sampler must be {kinds}, not {type(sampler).__name__}")
    if sampler is None and model.simulate is None:
        raise UsageError(f"a log_joint alone cannot be checked: add a sampler, or a simulate{example('simulate')}")


class _LongWaits(Progress):
    def expect(self, text: str, seconds: float) -> None:
        if seconds >= _LONG_WAIT:
            print(f"mcmcdebug: {text}", file=sys.__stderr__)
