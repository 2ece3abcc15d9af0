"""Read the shape of a trace, and say what each shape means."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from mcmcdebug.chains.prior import robust_sd
from mcmcdebug.core.results import Finding, Kind, Plot, warning
from mcmcdebug.core.values import Floats

Shape = Literal["non-finite", "frozen", "falling", "above", "jump", "drifting", "stuck", "warm-up"]
Seen = tuple[Shape, str]
"""A shape, and the figures that show it."""

# A level must hold this long to count as one, and a rise must be over this soon to count as sudden.
PLATEAU, SUDDEN = 20, 5
# In standard deviations. The medians of two stretches of a settled trace differ by less, even if each holds only a
# few independent draws.
DRIFT = 3.0
# A change of this much in a log density is within any chain's ordinary play.
PLAY = 2.0

MEANINGS: dict[Shape, tuple[Kind, str, str]] = {
    "non-finite": (
        "code",
        "the trace is not finite",
        "start inside the support; then look for a value that underflows to a boundary, or the log of zero",
    ),
    "frozen": (
        "search",
        "a chain is frozen: it stays at one state",
        "see that each new value is stored, and start where the density is finite; if there are proposals, "
        "all are being rejected",
    ),
    "falling": (
        "math",
        "the log joint falls further than a right chain would",
        "look for a flipped sign or an inverted ratio: a proposal is accepted with p(new) / p(old)",
    ),
    "above": (
        "math",
        "the log joint climbs far above that of the truth",
        "the truth should be typical of the trace: look for a term that log_joint or an update lacks, a sampler "
        "that only climbs, or a simulate that draws from another model",
    ),
    "jump": (
        "search",
        "the trace jumps suddenly from one level to another",
        "the chain sat in a local maximum, and others may never leave it: start better or anneal, and run longer",
    ),
    "drifting": (
        "search",
        "the trace is still drifting at the end of the run",
        "run longer, or start nearer to plausible values",
    ),
    "stuck": (
        "search",
        "a chain is stuck at a lower level than it should reach",
        "this is a local maximum or very slow mixing: try other starts, anneal, or add block or split-merge moves",
    ),
    "warm-up": ("search", "the warm-up is left in the draws", "discard the draws from before the trace levels off"),
}


def finding(
    shape: Shape, evidence: Iterable[str], plots: Iterable[Plot], culprit: str, variables: Iterable[str] = ()
) -> Finding:
    """Return the warning for one shape."""
    kind, message, remedy = MEANINGS[shape]
    return warning(
        kind=kind,
        code=shape.replace("-", "_"),
        culprit=culprit,
        message=message,
        help=remedy,
        variables=tuple(variables),
        evidence=tuple(evidence)[:4],
        plots=tuple(plots),
    )


def margin(dimension: float) -> float:
    """Return a gap between log densities that chance does not explain: their sd is about sqrt(dimension / 2)."""
    return 3 + 2 * math.sqrt(dimension)


def noise(y: Floats) -> float:
    """Return the standard deviation of a trace about its trend, unswayed by a few wild values."""
    residuals = y - _change(y) * 1.5 * np.linspace(0, 1, len(y))
    return float(robust_sd(residuals))


def drift(y: Floats, slack: float = PLAY) -> float:
    """Return the change from the first third of a trace to the last, or 0 if noise explains it."""
    change = _change(y)
    return change if abs(change) > DRIFT * noise(y) + slack else 0.0


def below(y: Floats, other: Floats, slack: float) -> bool:
    """Tell whether nearly all of one trace lies more than `slack` under nearly all of another."""
    return bool(np.quantile(y, 0.95) < np.quantile(other, 0.05) - slack)


def jump(y: Floats, slack: float) -> tuple[int, float] | None:
    """Return the time and size of a sudden step between two levels that do not overlap."""
    time = int(np.abs(np.cumsum(y - y.mean())).argmax()) + 1
    if not PLATEAU <= time <= len(y) - PLATEAU:
        return None
    before, after = y[:time], y[time:]
    size = float(np.median(after) - np.median(before))
    apart = below(before, after, slack) or below(after, before, slack)
    at_once = (np.median(after[: 2 * SUDDEN]) - np.median(before[-2 * SUDDEN :])) * np.sign(size) > 0.7 * abs(size)
    return (time, size) if apart and at_once else None


def _change(y: Floats) -> float:
    third = max(len(y) // 3, 1)
    return float(np.median(y[-third:]) - np.median(y[:third]))
