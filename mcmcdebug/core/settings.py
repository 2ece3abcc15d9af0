"""The options of one run, and the names that a user gives in them."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from textwrap import shorten
from typing import Any, Literal

from mcmcdebug.core.errors import UsageError

Effort = Literal["quick", "standard", "thorough"]
EFFORTS: dict[str, float] = {"quick": 0.25, "standard": 1.0, "thorough": 4.0}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See `mcmcdebug.check` for what each option means.

    `fixes` asks for them even of a run that is to fail fast. `named` are the checks that the user asked for by name.
    """

    seed: int = 0
    effort: Effort = "standard"
    alpha: float = 1e-5
    data: Any = None
    expected: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    updates: tuple[str, ...] | None = None
    first: str | None = None
    named: tuple[str, ...] = ()
    fits: int | None = None
    n_jobs: int = 1
    resume: str | PathLike[str] | None = None
    fail_fast: bool = False
    fixes: bool = False
    strict: bool = False
    time_limit: float = math.inf
    call_timeout: float = 20.0

    def __post_init__(self) -> None:
        if self.effort not in EFFORTS:
            raise UsageError(f"effort must be quick, standard or thorough, not {self.effort!r}")
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise UsageError(f"alpha must lie between 0 and 1, not {self.alpha!r}")
        _require_seconds("the time limit", self.time_limit)
        _require_seconds("the call timeout", self.call_timeout)
        if not isinstance(self.n_jobs, Integral) or self.n_jobs == 0:
            raise UsageError(f"the number of jobs must be a whole number, or -1 for every core, not {self.n_jobs!r}")
        if self.fits is not None and not (isinstance(self.fits, Integral) and self.fits > 0):
            raise UsageError(f"fits must be a positive whole number, not {self.fits!r}")

    def scaled(self, standard: float) -> int:
        """Scale a count that is right for standard effort."""
        return math.ceil(standard * EFFORTS[self.effort])


def _require_seconds(name: str, seconds: Any) -> None:
    if not (isinstance(seconds, Real) and float(seconds) > 0):
        raise UsageError(f"{name} must be a positive number of seconds, not {seconds!r}")


def words(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Accept names as a list, or as one string with commas."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return tuple(names or ())


def require_known(names: Iterable[str], known: Collection[str], kind: str) -> None:
    """Refuse a name that is not known, and suggest the nearest that is."""
    for name in names:
        if name not in known:
            choices = list(map(str, known))
            close = difflib.get_close_matches(str(name).lower(), choices, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise UsageError(f"there is no {kind} named {name!r}{hint}; choose from {shorten(', '.join(choices), 300)}")
