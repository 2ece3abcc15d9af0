"""Find the weighted sum of a screen's statistics that drifts most clearly, as Hotelling's T-squared test does.

Statistics share much of their noise, as the log joint does with the size of a state. A sum in which that cancels can
show a fault that no single statistic does. Its weights are fitted, so it is only a lead, for fresh draws to confirm.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from mcmcdebug.montecarlo.replicates import Sample

# With fewer replicates than this for each statistic, their correlations are too rough to invert.
ROWS_EACH = 20
# The correlations are taken from no more replicates than this.
MOST_ROWS = 10_000
# A sum that keeps less than this share of its parts' variance is too small beside its bound to bet on.
LEAST_VARIANCE = 0.01
# How often a right sampler gives a lead, which costs about half a screen to dismiss.
BY_CHANCE = 0.01


class Blend(NamedTuple):
    """The weight of each statistic by its key, and the z score that the sum should have on as many fresh draws."""

    weights: dict[str, float]
    z: float


def blend(screen: Sample) -> Blend | None:
    """Return the best sum, unless chance would give one as good. Statistics that are one of a crowd take no part."""
    totals = screen.totals
    columns = np.flatnonzero((screen.crowds[:-1] == 1) & (totals.squares[:-1] > 0))
    if len(columns) < 2 or totals.rows < ROWS_EACH * len(columns):
        return None
    scale = np.sqrt(totals.squares[columns] / totals.rows)
    rows = np.nan_to_num(screen.column("bounded")[:MOST_ROWS, columns]) / scale
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    kept = variances > LEAST_VARIANCE
    along = totals.z[columns] @ axes[:, kept]
    t_squared, freedom = float(along**2 @ (1 / variances[kept])), int(kept.sum())
    if not chdtrc(freedom, t_squared) < BY_CHANCE:
        return None
    weights = axes[:, kept] @ (along / variances[kept]) / scale
    keys = [screen.keys[column] for column in columns]
    return Blend(dict(zip(keys, weights.tolist(), strict=True)), (t_squared - freedom) / math.sqrt(t_squared))
