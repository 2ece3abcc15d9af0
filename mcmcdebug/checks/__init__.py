"""The checks, a file each.

Each has ``run(study)``, which yields records as it goes, so that an interrupted run keeps what is known. It raises
`Skip` where it does not apply. It yields an `Entry` for all that it tested and for all that it left out.
"""

import difflib
from collections.abc import Iterable

from mcmcdebug.errors import UsageError

FAULT_CHECKS = ("contract", "audit", "density", "invariance", "movement", "greedy", "calibration")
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

# Each statistical check's fixed share of alpha. A sampler has either updates or a fit, so the last two never both run.
SHARES = {"density": 0.3, "invariance": 0.7, "calibration": 0.7}


def choose(
    only: str | Iterable[str] | None, skip: str | Iterable[str], among: tuple[str, ...] = CHECKS
) -> tuple[str, ...]:
    """Return the chosen checks in the order that they run."""
    wanted, unwanted = among if only is None else words(only), words(skip)
    require_known((*wanted, *unwanted), among, "check")
    if not (chosen := tuple(name for name in among if name in wanted and name not in unwanted)):
        raise UsageError(f"no check is left to run; the checks are {', '.join(among)}")
    return chosen


def words(names: str | Iterable[str]) -> tuple[str, ...]:
    """Accept names as a list, or as one string with commas."""
    return tuple(filter(None, map(str.strip, names.split(",")))) if isinstance(names, str) else tuple(names)


def require_known(names: Iterable[str], known: tuple[str, ...], kind: str) -> None:
    """Refuse a name that is not known, and suggest the nearest that is."""
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), known, 1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise UsageError(f"there is no {kind} named {name!r}{hint}; choose from {', '.join(known)}")
