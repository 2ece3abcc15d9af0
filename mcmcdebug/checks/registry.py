"""The checks, in the order of a report. Each is a module with a `CHECK`, imported when it is first needed."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.settings import require_known, words

if TYPE_CHECKING:
    from mcmcdebug.checks.check import Check

FAULT_CHECKS = (
    "contract",
    "audit",
    "density",
    "draws",
    "invariance",
    "movement",
    "greedy",
    "calibration",
)
ADVICE_CHECKS = (
    "prior_predictive",
    "recovery",
    "identifiability",
    "trace",
    "mixing",
    "tuning",
    "posterior_predictive",
)
CHECKS = FAULT_CHECKS + ADVICE_CHECKS


def get(name: str) -> "Check":
    """Return what a check declares."""
    folder = "faults" if name in FAULT_CHECKS else "advice"
    check: Check = import_module(f"mcmcdebug.checks.{folder}.{name}").CHECK
    return check


def choose(
    only: str | Iterable[str] | None, skip: str | Iterable[str] | None, among: tuple[str, ...] = CHECKS
) -> tuple[str, ...]:
    """Return the chosen checks in the order of a report."""
    wanted = among if only is None else words(only)
    unwanted = words(skip)
    require_known((*wanted, *unwanted), among, "check")
    chosen = tuple(name for name in among if name in wanted and name not in unwanted)
    if not chosen:
        raise UsageError(f"no check is left to run; the checks are {', '.join(among)}")
    return chosen
