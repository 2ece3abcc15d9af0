"""Check a sampler against its model."""

import math
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import astuple, replace
from os import PathLike
from typing import Any

from mcmcdebug.checks import choose as choose
from mcmcdebug.checks import require_known, words
from mcmcdebug.errors import UsageError
from mcmcdebug.guard import Guard
from mcmcdebug.investigation import Investigation, Progress
from mcmcdebug.ledger import conclude
from mcmcdebug.model import Model
from mcmcdebug.report import Report
from mcmcdebug.results import Cost, Entry, Finding
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Sampler, WholeRun
from mcmcdebug.seeds import Seed, root_seed
from mcmcdebug.settings import Effort, Settings
from mcmcdebug.signatures import example
from mcmcdebug.study import Study
from mcmcdebug.values import quoted

# The checks whose results are weighed against each other, and so are replayed together.
COMPARING = ("audit", "density", "invariance", "calibration")


def check(
    model: Model,
    sampler: Sampler | WholeRun,
    *,
    rng: Seed = 0,
    effort: Effort = "standard",
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] = (),
    updates: str | Iterable[str] | None = None,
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
    `alpha`. Any other fault comes with a proof.

    Parameters
    ----------
    rng
        A seed or a generator. A seed gives the same findings on any machine and with any number of jobs.
    effort
        ``quick`` makes a quarter of the calls of ``standard``, and ``thorough`` four times as many.
    only, skip
        Names of checks.
    updates
        Names of the updates to test alone; ``sampler`` stands for the whole sweep. By default, all.
    data
        Real data, for the checks of mixing, tuning and the posterior predictive.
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
        Seconds after which one call of the user's code is taken to hang. A fit gets 30 times as long.

    Raises
    ------
    UsageError
        If the arguments or the user's functions cannot be used.
    """
    settings = Settings(
        seed=root_seed(rng),
        effort=effort,
        updates=None if updates is None else words(updates),
        data=data,
        expected=expected or {},
        alpha=alpha,
        fits=fits,
        n_jobs=n_jobs,
        resume=resume,
        fail_fast=fail_fast,
        strict=strict,
        time_limit=math.inf if time_limit is None else time_limit,
        call_timeout=call_timeout,
    )
    return run(model, sampler, choose(only, skip), settings, progress=_show_budget)


def run(
    model: Model,
    sampler: Sampler | WholeRun,
    names: tuple[str, ...],
    settings: Settings,
    *,
    file: str | None = None,
    progress: Progress = lambda share, text: None,
) -> Report:
    """Run the named checks. `file` is the sampler's file, for replay lines."""
    rig = _rig(model, sampler, settings)
    investigation = Investigation(Study(rig, settings), names, progress)
    investigation.run()
    findings, shrinking = [], Cost()
    for finding in investigation.findings():
        replay = _replay(finding, names, settings, file, bool(rig.updates))
        findings.append(replace(finding, source=finding.source or rig.source(finding.culprit), replay=replay))
    hurried = settings.fail_fast or settings.time_limit < 2 * investigation.cost().seconds
    if not (hurried or investigation.stopped or investigation.study.hung):
        findings, shrinking = _with_small_test(rig, findings, settings, file)
    spent = zip(astuple(investigation.cost()), astuple(replace(shrinking, seconds=0.0)), strict=True)
    return conclude(
        investigation.pages,
        settings,
        Cost(*(a + b for a, b in spent)),
        subject=file or "sampler",
        updates=tuple(update.name for update in rig.updates) or ("fit",),
        findings=findings,
        untested=investigation.stopped or _untested(investigation),
    )


def _rig(model: Model, sampler: Sampler | WholeRun, settings: Settings) -> Rig:
    if not isinstance(model, Model):
        raise UsageError(f"the model must be md.Model(simulate, log_joint), not {type(model).__name__}")
    if not isinstance(sampler, Sampler | WholeRun):
        raise UsageError(f"the sampler must be md.Sampler([updates]) or md.WholeRun(fit), not {type(sampler).__name__}")
    if isinstance(sampler, Sampler) and model.log_joint is None:
        raise UsageError(f"a sampler with updates needs a log_joint{example('log_joint')}")
    rig = Rig(model, sampler, Guard(settings.call_timeout, settings.time_limit))
    require_known(settings.updates or (), (*(update.name for update in rig.updates), "sampler", "fit"), "update")
    return rig


def _show_budget(share: float, text: str) -> None:
    """Without a progress bar, still say up front when calibration will take minutes."""
    if text.startswith("budget: ") and " min" in text:
        print(f"mcmcdebug calibration {text}", file=sys.__stderr__)


def _untested(investigation: Investigation) -> str:
    """Say why a run that found nothing is still no pass."""
    pages = investigation.pages
    if investigation.study.broken:
        return f"{quoted(sorted(investigation.study.broken))} failed, so not all could be tested"
    tests = [name for name in ("audit", "invariance", "calibration") if name in pages]
    entries = [record for name in tests for record in pages[name].records if isinstance(record, Entry)]
    own = "invariance" if investigation.study.rig.updates else "calibration"
    if own in tests and all(entry.status == "skipped" for entry in entries):
        return "no update could be tested"
    return ""


def _replay(finding: Finding, names: tuple[str, ...], settings: Settings, file: str | None, has_updates: bool) -> str:
    wanted = {finding.check}
    if finding.check in COMPARING or (finding.severity, finding.kind) == ("fault", "math"):
        wanted |= set(COMPARING) - ({"calibration"} if has_updates else {"audit", "invariance"})
    only = ",".join(name for name in names if name in wanted)
    options = {
        name: getattr(settings, name)
        for name in ("effort", "alpha", "fits", "call_timeout")
        if getattr(settings, name) != getattr(Settings, name)
    }
    if file is None:
        parts = [f"only={only!r}", f"rng={settings.seed}", *(f"{name}={value!r}" for name, value in options.items())]
        return f"md.check(model, sampler, {', '.join(parts + ['data=data'] * (settings.data is not None))})"
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    path = f"./{file}" if file.startswith("-") else file
    return shlex.join(["mcmcdebug", "check", path, "--only", only, "--seed", str(settings.seed), *flags])


def _with_small_test(
    rig: Rig, findings: list[Finding], settings: Settings, file: str | None
) -> tuple[list[Finding], Cost]:
    """Shrink the first failure that can be repeated exactly to a test that can be pasted."""
    names = {update.name for update in rig.updates}
    for index, finding in enumerate(findings):
        if (
            finding.severity == "fault"
            and finding.check in ("contract", "audit", "greedy")
            and finding.culprit in names
        ):
            from mcmcdebug.shrink import shrink

            assert isinstance(rig.sampler, Sampler)
            try:
                test, cost = shrink(rig.model, rig.sampler, finding, seed=settings.seed, file=file)
            except (Exception, KeyboardInterrupt):  # the findings matter more than the test
                break
            return [*findings[:index], replace(finding, test=test), *findings[index + 1 :]], cost
    return findings, Cost()
