"""Choose the checks, run them, follow up what they leave open, and build the report."""

import difflib
import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from os import PathLike
from time import perf_counter
from typing import Any

from mcmcdebug.checks import CHECKS
from mcmcdebug.errors import OutOfTime, Skip, UsageError
from mcmcdebug.guard import Guard
from mcmcdebug.ledger import Page, conclude
from mcmcdebug.model import Model
from mcmcdebug.report import Report
from mcmcdebug.results import Cost
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Sampler, WholeRun
from mcmcdebug.seeds import Seed, root_seed
from mcmcdebug.settings import Effort, Settings
from mcmcdebug.study import Study

Progress = Callable[[float, str], None]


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
    """Check a sampler against its model."""
    settings = Settings(
        seed=root_seed(rng), effort=effort, updates=None if updates is None else _words(updates), data=data,
        expected=expected or {}, alpha=alpha, fits=fits, n_jobs=n_jobs, resume=resume, fail_fast=fail_fast,
        strict=strict, time_limit=math.inf if time_limit is None else time_limit, call_timeout=call_timeout,
    )
    return run(model, sampler, choose(only, skip), settings)


def _words(names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, names.split(",")))) if isinstance(names, str) else tuple(names)


def choose(only: str | Iterable[str] | None, skip: str | Iterable[str]) -> tuple[str, ...]:
    """Return the chosen checks in the order that they run."""
    wanted, unwanted = CHECKS if only is None else _words(only), _words(skip)
    for name in (*wanted, *unwanted):
        if name not in CHECKS:
            raise UsageError(f"there is no check named {name!r}")
    return tuple(name for name in CHECKS if name in wanted and name not in unwanted)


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
    rig = Rig(model, sampler, Guard(settings.call_timeout, settings.time_limit))
    study, began = Study(rig, settings), perf_counter()
    pages = {name: Page() for name in names}
    with rig.session():
        for name, page in pages.items():
            try:
                page.records.extend(import_module(f"mcmcdebug.checks.{name}").run(study))
            except (Skip, ModuleNotFoundError) as reason:
                page.ended = "skipped", str(reason)
    cost = Cost(rig.calls["update"], rig.calls["log_joint"], rig.calls["simulate"], perf_counter() - began, rig.guard.seconds)
    return conclude(pages, settings, cost, subject=file or "sampler", updates=tuple(u.name for u in rig.updates) or ("fit",))
