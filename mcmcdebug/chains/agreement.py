"""Find the quantities on which chains agree least."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import Floats

# Stretches of each chain whose means are compared. Fewer would rank the columns by little more than noise.
BATCHES = 8
# Numbers worked on at once, which bounds the memory for wide tables.
BLOCK = 2_000_000


def suspicion(table: NDArray[Any], batches: int = BATCHES) -> Floats:
    """For each column of a (chain, draw, column) table, return the share of its variance that lies between stretches.

    This is far cheaper than R-hat and ranks columns much as it would. It is -1 for a constant or non-finite column.
    """
    chains, draws, columns = table.shape
    batches = min(batches, draws)
    scores, width = np.full(columns, -1.0), max(BLOCK // (chains * draws), 1)
    for start in range(0, columns, width):
        block = table[:, :, start : start + width].astype(float)
        varies = np.isfinite(block).all(axis=(0, 1)) & (block != block[:1, :1]).any(axis=(0, 1))
        block = block[:, draws % batches :, varies]
        if not varies.any():
            continue
        # Squashed, so that heavy tails hide nothing; the absolute value shows chains that differ only in spread.
        centred = block - np.median(block, axis=(0, 1))
        squashed = np.tanh(centred / np.maximum(np.abs(centred).mean(axis=(0, 1)), np.finfo(float).tiny))
        shares = [
            x.reshape(chains * batches, draws // batches, -1).mean(axis=1).var(axis=0) / (x.var(axis=(0, 1)) + 1e-12)
            for x in (squashed, np.abs(squashed))
        ]
        scores[start : start + width][varies] = np.maximum(*shares)
    return scores


def suspects(table: NDArray[Any], most: int) -> list[int]:
    """Return up to `most` columns that vary, the likeliest to have mixed badly first."""
    scores = suspicion(table)
    return [int(column) for column in np.argsort(-scores, kind="stable")[:most] if scores[column] >= 0]
