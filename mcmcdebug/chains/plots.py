"""Turn arrays into the few, finite, plain numbers that a plot holds."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug.core.results import Plot, Series, Style
from mcmcdebug.core.values import Floats

# More than a small figure can show; they would only swell the report.
MOST_POINTS, MOST_LINES = 120, 6


def spaced(size: int, most: int) -> np.ndarray[tuple[int, ...], np.dtype[np.intp]]:
    """Return up to `most` indices, evenly spread over `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)


def extremes(y: Floats, most: int) -> np.ndarray[tuple[int, ...], np.dtype[np.intp]]:
    """Return up to `most` indices: the two ends, and the lowest and the highest point of each stretch between."""
    if len(y) <= most:
        return np.arange(len(y))
    length = -(-len(y) // max(most // 2 - 1, 1))
    stretches = np.pad(y, (0, -len(y) % length), mode="edge").reshape(-1, length)
    gaps, starts = np.isnan(stretches), np.arange(0, len(y), length)
    low, high = np.where(gaps, np.inf, stretches).argmin(axis=1), np.where(gaps, -np.inf, stretches).argmax(axis=1)
    return np.unique(np.r_[0, starts + low, starts + high, len(y) - 1])


def series(label: str, style: Style, x: ArrayLike, y: ArrayLike, *, most: int = MOST_POINTS) -> Series:
    """Return a layer with at most `most` points. A line keeps its extremes, so that no excursion is lost."""
    points = np.array([np.ravel(x), np.ravel(y)], dtype=float)
    points = points[:, np.isfinite(points).all(axis=0)]
    size = points.shape[1]
    xs, ys = points[:, extremes(points[1], most) if style == "line" else spaced(size, most)].tolist()
    return Series(label, style, tuple(xs), tuple(ys), thinned_from=size if len(xs) < size else 0)


def histogram(label: str, values: Floats) -> Series:
    """Return the share of `values` in each of twenty bins."""
    counts, edges = np.histogram(values[np.isfinite(values)], bins=np.unique(np.linspace(*_ends(values), 21)))
    return series(label, "bars", edges[:-1] / 2 + edges[1:] / 2, counts / len(values))


def paths(
    name: str, chains: Mapping[str, Floats], caption: str, truth: float | None = None, *, points: int = MOST_POINTS
) -> Plot:
    """Plot one quantity against time, a line for each chain."""
    shown = list(chains.items())[:MOST_LINES]
    if len(shown) < len(chains):
        caption += f" Of the {len(chains):,} chains, the first {len(shown)} are drawn."
    layers = [series(label, "line", np.arange(len(y)), y, most=points) for label, y in shown]
    if truth is not None and np.isfinite(truth):
        layers.append(series("truth", "level", 0, truth))
    return Plot(f"Trace of {name}", caption, "iteration", name, tuple(layers))


def _ends(values: Floats) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    return (low, high) if high > low else (low - 0.5 - abs(low), high + 0.5 + abs(high))
