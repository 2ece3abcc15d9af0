"""Find a stretch of draws that lies far outside all the others. R-hat and ESS go by ranks, and hardly notice one."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains import plots
from mcmcdebug.chains.prior import robust_sd
from mcmcdebug.chains.readers.reading import Reading
from mcmcdebug.chains.saved.survey import LOG_DENSITY, Trace, flat, trace, with_density
from mcmcdebug.core.results import Finding, warning
from mcmcdebug.core.values import Floats, quoted

# An excursion holds this many draws in a row. A heavy tail that is well explored gives spikes of fewer.
HELD = 10
# All of them lie this many robust sd from the median...
FAR = 10.0
# ...and this many times as far as any draw outside the excursions. A heavy tail has draws at every distance.
ALONE = 3.0
# An excursion begins and ends where the chain crosses this many sd.
USUAL = 3.0
# With more of them than this, they are a part of the posterior that the chains keep visiting.
MOST_EXCURSIONS = 3
# The median and the sd are judged by this many draws.
SAMPLED = 400

_CAPTION = "One stretch lies far outside the range that all the other draws keep to."


class Excursion(NamedTuple):
    """The draws from `start` up to `stop` of one chain. `HELD` of them in a row are `distance` sd out, or more."""

    distance: float
    chain: int
    start: int
    stop: int


def findings(reading: Reading, ignored: Collection[str]) -> Iterator[Finding]:
    """Yield one warning for all the variables that make an excursion, except those in `ignored`."""
    names = [name for name in with_density(reading.chains[0]) if name not in ignored]
    found = sorted(filter(None, (_worst(reading, name) for name in names)), key=lambda pair: -pair[1].distance)
    if not found:
        return
    shown, furthest = found[0]
    yield warning(
        kind="search",
        code="excursion",
        culprit="sampler",
        message=f"a chain makes an excursion, far from all other draws, in {quoted(seen.label for seen, _ in found)}",
        help="if the posterior has a mode or a long tail there, the run is too short to weigh it: run far longer, or "
        "add a move that reaches it. If not, look at what the sampler did at the first of those draws",
        variables=tuple(seen.variable for seen, _ in found if seen.variable != LOG_DENSITY),
        evidence=tuple(_fact(seen, excursion) for seen, excursion in found[:4]),
        plots=(shown.plot(_CAPTION, furthest.chain),),
    )


def _worst(reading: Reading, name: str) -> tuple[Trace, Excursion] | None:
    """Return the coordinate of a variable that makes the furthest excursion, and that excursion."""
    tables = [flat(with_density(chain)[name], 1) for chain in reading.chains]
    sample = np.concatenate([table[plots.spaced(len(table), SAMPLED // len(tables) + 1)] for table in tables])
    with np.errstate(all="ignore"):
        centre, sd = np.median(sample.astype(float), axis=0), robust_sd(sample.astype(float))
        held = np.max([_furthest_held(table, centre) for table in tables], axis=0) / sd
    suspects = np.flatnonzero(np.isfinite(held) & (held > FAR))
    for column in suspects[np.argsort(-held[suspects])]:
        seen = trace(reading, name, int(column))
        if excursion := _furthest([np.abs(y - centre[column]) / sd[column] for y in seen.chains]):
            return seen, excursion
    return None


def _furthest_held(table: NDArray[Any], centre: Floats) -> Floats:
    """For each column, return the furthest from `centre` that all of a block of draws lie. This is a quick screen."""
    size = HELD // 2  # any `HELD` draws in a row hold a whole block
    blocks = table[: len(table) // size * size].reshape(-1, size, table.shape[1])
    above, below = blocks.min(axis=1) - centre, centre - blocks.max(axis=1)
    return np.asarray(np.maximum(above, below).max(axis=0, initial=0.0))


def _furthest(distances: list[Floats]) -> Excursion | None:
    """Return the furthest excursion, given each draw's distance from the median, if a few of them stand alone."""
    far, rest = [], USUAL
    for chain, z in enumerate(distances):
        for start, stop in np.flatnonzero(np.diff(z > USUAL, prepend=False, append=False)).reshape(-1, 2).tolist():
            if start == 0:  # that is warm-up
                continue
            windows = np.lib.stride_tricks.sliding_window_view(z[start:stop], min(HELD, stop - start))
            if stop - start >= HELD and (distance := float(windows.min(axis=1).max())) > FAR:
                far.append(Excursion(distance, chain, start, stop))
            else:
                rest = max(rest, float(windows.max()))
    return max(far) if 0 < len(far) <= MOST_EXCURSIONS and min(far).distance > ALONE * rest else None


def _fact(seen: Trace, excursion: Excursion) -> str:
    distance, chain, start, stop = excursion
    everything, inside = np.concatenate(seen.chains), seen.chains[chain][start:stop]
    without = (everything.sum() - inside.sum()) / (everything.size - inside.size)
    return (
        f"in {seen.names[chain]}, {seen.label} is away for {stop - start:,} draws from draw {start:,}, and gets "
        f"{distance:,.0f} sd out; its mean is {everything.mean():.4g} with them, and {without:.4g} without"
    )
