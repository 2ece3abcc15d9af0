"""What the two checks share: their tolerances, and running the user's function under guard."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from mcmcdebug import seeds
from mcmcdebug.errors import UsageError, UserCodeError
from mcmcdebug.guard import Guard
from mcmcdebug.ledger import Page, conclude
from mcmcdebug.report import Report
from mcmcdebug.results import Cost, Finding, Record
from mcmcdebug.rig import source_of
from mcmcdebug.seeds import Seed
from mcmcdebug.settings import Settings
from mcmcdebug.signatures import name_of
from mcmcdebug.values import Floats

# Points at which a gradient or an integrator is tried. One alone may be special, as zero is for an odd term.
POINTS = 5
# Errors that are put down to rounding, or to an implicit step's tolerance, in float64 and in float32.
TOLERANCES = {False: 1e-6, True: 2e-3}
# A difference is a fault only if it is this many times the measured error of our finite differences.
MARGIN = 100
# A derivative that is known less well than this, relative to its natural size, tests nothing.
RESOLUTION = 0.02


def require_function(function: Any, role: str, *arguments: str) -> None:
    """Refuse a function that cannot be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise UsageError(f"{role} must take ({', '.join(arguments)}), but is {function!r:.80}") from None
    except ValueError:  # compiled code need not have a signature
        pass


def guarded_report(
    check: str, function: Any, rng: Seed, records: Callable[[Guard, np.random.Generator], Iterator[Record]]
) -> Report:
    """Run one check under guard, and blame `function` for what it finds."""
    settings, began, page = Settings(seed=seeds.root_seed(rng)), perf_counter(), Page()
    guard, name = Guard(settings.call_timeout), name_of(function)
    with seeds.preserved(), guard.watching():
        try:
            for record in records(guard, seeds.reseed(seeds.derive(settings.seed, check))):
                page.records.append(record)
        except UserCodeError as error:
            page.records.append(replace(fault(error.problem, error.help), kind="code", traceback=error.traceback))
    page.records = [
        replace(r, check=check, culprit=name, message=f"`{name}` {r.message}", source=source_of(function))
        if isinstance(r, Finding)
        else r
        for r in page.records
    ]
    return conclude(
        {check: page}, settings, Cost(seconds=perf_counter() - began, user_seconds=guard.seconds), subject=name
    )


def fault(problem: str, advice: str, *evidence: str) -> Finding:
    """Start a finding. `guarded_report` says whose it is."""
    return Finding(severity="fault", kind="math", check="", culprit="", message=problem, help=advice, evidence=evidence)


def as_vector(value: Any, size: int, what: str) -> Floats:
    """Read one of the user's results."""
    try:
        return np.array(value, dtype=float).reshape(size)
    except (TypeError, ValueError):
        raise UsageError(f"{what} must have {size} numbers, as x has, but is {value!r:.80}") from None
