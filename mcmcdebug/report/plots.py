"""Draw a `Plot` as inline SVG. The only module that imports matplotlib.

Matplotlib gets numbers and the names of ticks. Titles, labels and legends are the page's own text, so they wrap on a
phone, can be in any script, and are never parsed as TeX.
"""

import io
import re
import warnings
from typing import NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from mcmcdebug.chains.plots import extremes, spaced
from mcmcdebug.core.results import Plot, Series
from mcmcdebug.report.wording import printable

# A figure is some 400 px wide, so more than this adds bytes and no detail. A marker takes about four times the bytes.
_MOST_VERTICES, _MOST_MARKERS, _MOST_SERIES = 3000, 700, 40
# Matplotlib's own arithmetic on the axis limits overflows for larger numbers.
_LARGEST = 1e150
# Stand-ins, replaced by the page's colours, which change in dark mode and in print.
_COLOURS = {name: f"#0102{i:02x}" for i, name in enumerate(["ink", "grid", "muted", *(f"c{n}" for n in range(6))])}
_DASHES = ("-", (0, (5, 1.5)), (0, (1.5, 1.5)))
_MARKERS = "os^"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mcmcdebug",
    "font.size": 12,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _COLOURS["muted"],
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": _COLOURS["grid"],
    "xtick.color": _COLOURS["muted"],
    "ytick.color": _COLOURS["muted"],
}


class Key(NamedTuple):
    """One entry of a legend. `variant` picks the dashes or the marker, so that colour is never the only cue."""

    label: str
    style: str
    colour: str
    variant: int


class Drawing(NamedTuple):
    """A plot, with its markup and legend. `omissions` says what was left out of it, if anything was."""

    plot: Plot
    svg: Markup
    keys: list[Key]
    omissions: str


def draw(plot: Plot, prefix: str) -> Drawing:
    """Draw one figure. `prefix` keeps its ids apart from those of the others on the page."""
    layers = plot.series[:_MOST_SERIES]
    keys, text = _keys(layers), io.StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(420 / 72, 230 / 72))
        axes = figure.add_axes((0.135, 0.15, 0.83, 0.775))
        drawn = [_layer(axes, series, keys[series.label], len(layers), plot.log_x) for series in layers]
        _ticks(axes, plot)
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    legend = [key for key in keys.values() if key.label]
    return Drawing(plot, _inline(text.getvalue(), prefix), legend, _omissions(plot, drawn))


def _omissions(plot: Plot, drawn: list[int]) -> str:
    """Say what was left out, here or when the numbers were saved. `drawn` counts the points shown of each layer."""
    sizes = [max(series.thinned_from, len(series.y)) for series in plot.series]
    cut = [(size, series.style) for size, series, shown in zip(sizes, plot.series, drawn, strict=False) if shown < size]
    said = []
    if lines := [size for size, style in cut if style == "line"]:
        said.append(f"Lines of up to {max(lines):,} points are thinned to the lowest and the highest of each stretch.")
    if len(lines) < len(cut) or len(drawn) < len(plot.series):
        said.append("Only some of the points are drawn.")
    return " ".join(said)


def _keys(layers: tuple[Series, ...]) -> dict[str, Key]:
    keys: dict[str, Key] = {}
    coloured = {series.label for series in layers if series.style in ("line", "points", "bars")}
    count = 0
    # A band or a level that shares its label with a line is shown in the legend as that line.
    for series in sorted(layers, key=lambda series: series.style not in ("line", "points", "bars")):
        if series.label not in keys:
            neutral = "muted" if series.style == "band" else "ink"
            keys[series.label] = Key(
                series.label, series.style, f"c{count % 6}" if series.label in coloured else neutral, count % 3
            )
            count += series.label in coloured
    return {series.label: keys[series.label] for series in layers}


def _layer(axes: Axes, series: Series, key: Key, layers: int, log_x: bool) -> int:
    """Draw one series, and return how many of its points are shown."""
    colour = _COLOURS[key.colour]
    if series.style == "level":
        for height in _drawable(series.y)[:_MOST_SERIES]:
            if np.isfinite(height):
                axes.axhline(height, color=colour, linewidth=1.3, linestyle=_DASHES[1], zorder=3)
        return min(len(series.y), _MOST_SERIES)
    size = min(len(series.x), len(series.y), len(series.upper) if series.style == "band" else len(series.y))
    x, y = _drawable(series.x[:size]), _drawable(series.y[:size])
    if log_x:
        x[x <= 0] = np.nan
    if series.style == "band":
        upper = _drawable(series.upper[:size])
        keep = _spaced(y, _MOST_VERTICES // (2 * layers))
        axes.fill_between(x[keep], y[keep], upper[keep], color=colour, alpha=0.22, linewidth=0)
        return len(keep)
    if series.style == "line":
        keep = extremes(y, _MOST_VERTICES // layers)
        marker = "o" if size == 1 else ""
        axes.plot(x[keep], y[keep], color=colour, linewidth=1.4, linestyle=_DASHES[key.variant], marker=marker)
        return len(keep)
    keep = _spaced(y, _MOST_MARKERS // layers)
    _marks(axes, series.style, x[keep], y[keep], key)
    return len(keep)


def _marks(axes: Axes, style: str, x: NDArray[np.float64], y: NDArray[np.float64], key: Key) -> None:
    colour = _COLOURS[key.colour]
    if style == "bars":
        gaps = np.diff(np.unique(x[np.isfinite(x)]))
        half = 0.45 * (gaps.min() if gaps.size else 1.0)
        # One polygon with gaps is far quicker to draw than a rectangle for each bar.
        edges = np.column_stack([x - half, x + half, np.full(len(x), np.nan)]).ravel()
        axes.fill_between(edges, 0, np.repeat(y, 3), color=colour, alpha=0.7, linewidth=0)
    elif style == "truth":
        axes.plot(x, y, "D", color=colour, markersize=6, markeredgewidth=0, zorder=4)
    else:
        width = 6 if len(x) <= 60 else 3.5
        axes.plot(x, y, _MARKERS[key.variant], color=colour, markersize=width, markeredgewidth=0, alpha=0.8)


def _drawable(values: tuple[float, ...]) -> NDArray[np.float64]:
    array = np.array(values, dtype=float)
    return np.where(np.abs(array) < _LARGEST, array, np.nan)


def _spaced(y: NDArray[np.float64], most: int) -> NDArray[np.intp]:
    """Choose about `most` evenly spaced indices, and the two extremes."""
    return np.union1d(spaced(len(y), most), extremes(y, 4))


def _ticks(axes: Axes, plot: Plot) -> None:
    xs = [x for series in plot.series if series.style != "level" for x in series.x]
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if ticks := plot.x_ticks[:_MOST_SERIES]:
        axes.set_xticks(range(1, len(ticks) + 1), list(map(printable, ticks)), parse_math=False)
    elif plot.log_x and axes.dataLim.x0 > 0 and np.isfinite(axes.dataLim.x0):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        low, high = axes.get_xlim()
        # Within a decade there may be no power of ten to label.
        few = FuncFormatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
        axes.xaxis.set_minor_formatter(few if high < 200 * low else NullFormatter())
    else:
        whole = all(float(x).is_integer() for x in xs)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))


def _inline(svg: str, prefix: str) -> Markup:
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r"<svg[^>]*>", '<svg viewBox="0 0 420 230" aria-hidden="true">', svg, count=1)
    svg = re.sub(r"<style.*?</style>|font: [^;\"]*;?|font-family: [^;\"]*;?", "", svg, flags=re.DOTALL)
    svg = re.sub(r'(id="|href="#|url\(#)', rf"\g<1>{prefix}-", svg)
    # A hundredth of a pixel is enough. Only tags are rounded: the ticks' numbers lie between them.
    svg = re.sub(r"<[^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)
    for name, stand_in in _COLOURS.items():
        svg = svg.replace(stand_in, f"var(--{name})")
    return Markup(re.sub(r"\s+", " ", svg))
