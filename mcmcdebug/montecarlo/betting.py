"""A test that a bounded variable has mean zero, valid whenever it is stopped.

Stake a share ``stake`` of your wealth on each value x in [-1, 1], so that wealth is multiplied by ``1 + stake * x``.
If the mean is zero, and each stake is chosen before its value is seen, wealth is a nonnegative martingale. By Ville's
inequality it then reaches ``1 / alpha`` with probability at most ``alpha``.

See Waudby-Smith and Ramdas, *Estimating means of bounded random variables by betting* (arXiv:2010.09686).
"""

from dataclasses import dataclass

import numpy as np

from mcmcdebug.core.values import Floats

# Below 1, so that no single value can ruin the bettor.
LARGEST_STAKE = 0.95
# The bet is on a mean of more than this. Float32 code can have a smaller one through rounding alone.
SLACK = 1e-6


@dataclass(frozen=True)
class Totals:
    """All that a bettor needs to remember of some columns of values.

    Attributes
    ----------
    rows
        The number of replicates.
    sums, squares
        The sum of each column and of its squares, ignoring NaN.
    lost
        The number of NaN in each column.
    """

    rows: int
    sums: Floats
    squares: Floats
    lost: Floats

    @classmethod
    def of(cls, values: Floats) -> "Totals":
        """Add up each column."""
        missing = np.isnan(values)
        known = np.where(missing, 0.0, values) if missing.any() else values
        squares = np.einsum("i...,i...->...", known, known)
        return cls(len(values), known.sum(axis=0), squares, np.asarray(np.count_nonzero(missing, axis=0), dtype=float))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.rows + other.rows, self.sums + other.sums, self.squares + other.squares, self.lost + other.lost
        )

    @property
    def z(self) -> Floats:
        """Each column's mean over its standard error, which is taken about zero."""
        return np.asarray(self.sums / np.sqrt(self.squares + self.rows * SLACK**2))

    @property
    def stakes(self) -> Floats:
        """For each column, about the stake at which wealth would have grown fastest."""
        return np.asarray(np.clip(self.sums / (self.squares + SLACK**2), -LARGEST_STAKE, LARGEST_STAKE))

    @property
    def growth(self) -> Floats:
        """For each column, the log of the wealth that those stakes would have won, to second order."""
        stakes = self.stakes
        forfeits = self.lost * np.log1p(-np.abs(stakes)) - self.rows * SLACK * np.abs(stakes)
        return np.asarray(stakes * self.sums - stakes**2 * self.squares / 2 + forfeits)


def z_score(values: Floats) -> float:
    """Return the mean of one column over its standard error, ignoring NaN. The error is taken about zero."""
    return float(Totals.of(values.reshape(-1, 1)).z[0])


def log_gains(values: Floats, stakes: Floats) -> Floats:
    """Return the log of the factor by which each value multiplies its column's wealth.

    A NaN is a replicate that could not be finished. It counts as the worst case, since dropping it could bias the rest.
    """
    return np.asarray(np.log1p(np.where(np.isnan(values), -np.abs(stakes), stakes * values) - SLACK * np.abs(stakes)))
