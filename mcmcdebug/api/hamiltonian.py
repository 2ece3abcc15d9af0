"""What the two checks share: their tolerances, and running the user's function under guard."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.results import Finding, Record, Witness, fault
from mcmcdebug.core.seeds import Seed
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.signatures import name_of, source_of
from mcmcdebug.core.values import Floats
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.sandbox import box
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report

# Points at which a gradient or an integrator is tried. One alone may be special, as zero is for an odd term.
POINTS = 5
# Errors that are put down to rounding, or to an implicit step's tolerance, in float64 and in float32.
TOLERANCES = {False: 1e-6, True: 2e-3}
# A difference is a fault only if it is this many times the measured error of our finite differences.
MARGIN = 100
# A derivative that is known less well than this, relative to its natural size, tests nothing.
RESOLUTION = 0.02

# `guarded_report` says whose it is.
measured_fault = partial(fault, kind="math", witness=Witness("law"), culprit="")


def guarded_report(
    check: str, function: Any, rng: Seed, records: Callable[[Guard, np.random.Generator], Iterator[Record]]
) -> Report:
    """Run one check under guard, and blame `function` for what it finds."""
    session, name = Session(Settings(seed=seeds.root_seed(rng)), [check]), name_of(function)

    def blamed() -> Iterator[Record]:
        try:
            for record in records(session.guard, seeds.reseed(seeds.derive(session.settings.seed, check))):
                if isinstance(record, Finding):
                    message = f"`{name}` {record.message}"
                    record = replace(record, culprit=name, message=message, source=source_of(function))
                yield record
        except UserCodeError as error:
            error.culprit = name
            yield replace(failure(error, check), source=source_of(function))

    with box.opened(function):
        session.run(lambda: session.record(check, blamed()))
    return session.report(name)


def as_vector(value: Any, size: int, what: str) -> Floats:
    """Read one of the user's results."""
    try:
        return np.array(value, dtype=float).reshape(size)
    except (TypeError, ValueError):
        raise UsageError(f"{what} must have {size} numbers, as x has, but is {value!r:.80}") from None
