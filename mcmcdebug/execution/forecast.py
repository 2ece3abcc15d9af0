"""Tell whoever is waiting how long a run should take."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Progress

# A function's share of the run is announced if it is likely to come to more than this many seconds.
_WORTH_TELLING = 60
# The fewest and the most calls that each check usually makes of a function, at standard effort on a right sampler.
_CALLS = {
    "update": {"contract": (100, 300), "audit": (100, 3000), "invariance": (1500, 45_000), "mixing": (2000, 10_000)},
    "log_joint": {"audit": (500, 20_000), "density": (300, 80_000), "invariance": (1000, 300_000)},
    "simulate": {"density": (300, 20_000), "invariance": (500, 40_000), "calibration": (0, 3000)},
}
# `calibration` gives its own estimate for a fit. The others are names for several functions at once.
_NOT_ESTIMATED = ("fit", "sampler", "model")


@dataclass(frozen=True)
class Forecast:
    """Turns the pace of a function, which the guard measures on its first calls, into an estimate of the wait."""

    settings: Settings
    checks: Collection[str]
    progress: Progress

    def __call__(self, name: str, pace: float) -> None:
        calls = [span for check, span in _CALLS.get(name, _CALLS["update"]).items() if check in self.checks]
        if name in _NOT_ESTIMATED or not calls:
            return
        least, most = (pace * self.settings.scaled(sum(ends)) for ends in zip(*calls, strict=True))
        if math.sqrt(least * most) > _WORTH_TELLING:
            # The user may have written no `log_joint`: it can be read off `simulate`.
            subject = "the log density" if name == "log_joint" else f"`{name}`"
            text = f"{subject} takes {pace:.2g} s a call, so expect its calls to take {duration(least)} to "
            self.progress.expect(f"{text}{duration(most)} on one core; {self._remedy()}", most)

    def _remedy(self) -> str:
        if math.isfinite(self.settings.time_limit):
            return f"the run will stop after {duration(self.settings.time_limit)}"
        return "for less, lower the effort, add jobs or set a time limit"


def duration(seconds: float) -> str:
    """Write a time in the unit that suits it."""
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
