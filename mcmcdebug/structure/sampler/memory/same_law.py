"""Test whether two ways to go on from one state have the same law, when both can be run on the same random numbers.

If they do, then for any number and any threshold it is as likely that the first way ends above and the second below
as the reverse, however the two are coupled. That is McNemar's test. Averaging its likelihood ratio over all chances
of the one outcome gives a martingale, so it may be stopped at any time.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import betaln

from mcmcdebug.core.values import Floats

Pair = Callable[[int], tuple[Floats, Floats]]
"""Runs both ways on the random numbers that its argument names, and returns as many numbers for each."""

# Pairs that set the thresholds, and are not counted.
THRESHOLDS = 6
# Pairs between two looks at the evidence.
ROUND = 16
# Two runs on the same numbers differ by rounding even when they are the same run.
ROUNDING = 1e-7


class _Tally:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.pairs = pair, 0
        midpoints = np.array([np.mean(pair(-1 - index), axis=0) for index in range(THRESHOLDS)])
        # A midpoint is often a value that both ways take exactly, so the threshold is set a little off it.
        self.thresholds = midpoints + ROUNDING * (1 + np.abs(midpoints))
        self.above, self.below = np.zeros(midpoints.shape), np.zeros(midpoints.shape)

    def extend(self) -> None:
        for _ in range(ROUND):
            first, second = (values > self.thresholds for values in self.pair(self.pairs))
            self.above += first & ~second
            self.below += second & ~first
            self.pairs += 1

    @property
    def log_evidence(self) -> float:
        """The log of the best column's martingale, divided by the number of columns."""
        log_ratios = betaln(self.above + 1, self.below + 1) + (self.above + self.below) * math.log(2)
        return float(log_ratios.max()) - math.log(log_ratios.size)


def laws_differ(states: Sequence[Pair], alpha: float, budget: int) -> bool:
    """Tell whether the laws differ from any of the `states`. If none do, this is true with probability at most `alpha`.

    It runs about `budget` pairs at most, and half of them from whichever state looks the most promising.
    """
    tallies = [_Tally(pair) for pair in states]
    for turn in range(math.ceil(budget / ROUND)):
        leader = max(tallies, key=lambda tally: tally.log_evidence)
        tally = leader if turn % 2 else tallies[turn // 2 % len(tallies)]
        tally.extend()
        if tally.log_evidence >= math.log(len(tallies) / alpha):
            return True
    return False
