"""Judge the shape of each chain's log density or, without one, of the parameters that mix worst."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcmcdebug.chains import levels
from mcmcdebug.chains.levels import Seen
from mcmcdebug.chains.readers.reading import Reading
from mcmcdebug.chains.saved import excursions, stillness, survey
from mcmcdebug.chains.saved.mixing import Measured
from mcmcdebug.chains.saved.survey import LOG_DENSITY, Trace
from mcmcdebug.core.results import Entry, Finding, Plot, Record
from mcmcdebug.core.values import Floats, quoted

# For a parameter's own trace: the gap between two levels, in standard deviations, that counts.
APART = 3.0
# A shape needs two levels, or a level and the approach to it.
FEWEST_DRAWS = 2 * levels.PLATEAU

_CAPTION = "Healthy chains overlap and oscillate about one level from the first draw to the last."


def records(reading: Reading, measured: Measured) -> Iterator[Record]:
    """Yield a warning for each shape that the traces have. Every draw of every chain is used."""
    traces = _traces(reading, measured)
    overview = [trace.plot(_CAPTION) for trace in traces[:1]]
    frozen = stillness.frozen_chains(reading)
    findings = [
        *_not_finite(reading, overview),
        *stillness.frozen(reading, frozen),
        *_shapes(reading, traces, skipped=set(frozen)),
    ]
    # A jump or a stuck chain would be told again as an excursion.
    findings = findings or list(excursions.findings(reading, ignored=measured.switched))
    yield from findings
    if findings:
        yield Entry("sampler", "warned", findings[0].message)
    elif not traces:
        yield Entry("sampler", "skipped", f"a trace needs {FEWEST_DRAWS} finite, varying draws that keep their labels")
    else:
        names = ", ".join(trace.label for trace in traces)
        yield Entry("sampler", "passed", f"no drift, jump or difference in level in {names}; no excursion")
        yield from overview


def _not_finite(reading: Reading, overview: list[Plot]) -> Iterator[Finding]:
    counts: Counter[str] = Counter()
    for block in reading.blocks:
        for name, array in survey.with_density(block.draws).items():
            counts[name] += array.size - int(np.count_nonzero(np.isfinite(array)))
    if broken := +counts:
        evidence = [f"{name} is NaN or infinite {count:,} times" for name, count in broken.items()]
        yield levels.finding("non-finite", evidence, overview, "sampler", [n for n in broken if n != LOG_DENSITY])


def _traces(reading: Reading, measured: Measured) -> list[Trace]:
    if max(chain.length for chain in reading.chains) < FEWEST_DRAWS:
        return []
    densities = [chain.log_density for chain in reading.chains if chain.log_density is not None]
    if densities and 0 < _range(densities) < np.inf:
        return [survey.trace(reading, LOG_DENSITY)]
    # A switch of labels would look like a jump.
    ignored = {LOG_DENSITY, *measured.switched}
    worst = [suspect for suspect in measured.ranked if suspect.variable not in ignored][: survey.FEWEST_MEASURED]
    return [survey.trace(reading, suspect.variable, suspect.column) for suspect in worst]


def _range(chains: list[Floats]) -> float:
    together = np.concatenate(chains)
    return float(np.ptp(together)) if np.isfinite(together).all() else np.inf


def _shapes(reading: Reading, traces: list[Trace], skipped: set[int]) -> Iterator[Finding]:
    found: dict[levels.Shape, list[tuple[Trace, int, str]]] = defaultdict(list)
    for trace in traces:
        usable = {n: y for n, y in enumerate(trace.chains) if len(y) >= FEWEST_DRAWS and np.isfinite(y).all()}
        for number in sorted(usable.keys() - skipped):
            y = usable[number]
            seen = _of_density(y, usable, reading) if trace.variable == LOG_DENSITY else _of_parameter(y)
            if seen:
                found[seen[0]].append((trace, number, f"in {reading.names[number]}, {trace.label} {seen[1]}"))
    if "drifting" in found:  # until the chains have settled, there is no telling where their warm-up ends
        found.pop("warm-up", None)
    return (_finding(shape, cases) for shape, cases in found.items())


def _finding(shape: levels.Shape, cases: list[tuple[Trace, int, str]]) -> Finding:
    trace, number, _ = cases[0]
    variables = [name for name in dict.fromkeys(case[0].variable for case in cases) if name != LOG_DENSITY]
    finding = levels.finding(shape, [case[2] for case in cases], [trace.plot(_CAPTION, number)], "sampler", variables)
    return replace(finding, message=f"{finding.message} ({quoted(variables)})") if variables else finding


def _late(y: Floats) -> Floats:
    return y[len(y) // 2 :]


def _spread(y: Floats) -> float:
    return min(levels.noise(part) for part in np.array_split(_late(y), 2))


def _of_parameter(y: Floats) -> Seen | None:
    spread = _spread(y)
    if spread == 0:
        return None
    slack, late = APART * spread, _late(y)
    inside = (y >= late.min() - slack) & (y <= late.max() + slack)
    return _jump(y, slack) or _drift(y, spread) or _warm_up(y, inside, grace=3)


def _of_density(y: Floats, chains: dict[int, Floats], reading: Reading) -> Seen | None:
    # The variance of a settled log density is about half the dimension.
    implied = 2 * _spread(y) ** 2
    dimension = max(sum(values[0].size for values in reading.chains[0].values.values()), implied)
    slack = levels.margin(implied)
    return (
        _jump(y, slack)
        or _fall(y, dimension)
        or _drift(y, levels.PLAY)
        or _lag(y, chains, reading.names, slack)
        or _warm_up(y, y >= _late(y).min() - slack, grace=1)
    )


def _jump(y: Floats, slack: float) -> Seen | None:
    if step := levels.jump(y, slack):
        return "jump", f"changes by {step[1]:+,.3g} at draw {step[0]:,}"
    return None


def _fall(y: Floats, dimension: float) -> Seen | None:
    """From a mode, a right chain falls by half the dimension."""
    start, late = float(np.median(y[:3])), _late(y)
    if start - late.max() > 0.75 * dimension + 3 * levels.margin(dimension):
        expected = f"from a mode, it would lose {dimension / 2:,.3g}"
        return "falling", f"falls from {start:,.4g} to {np.median(late):,.4g}; {expected}"
    return None


def _drift(y: Floats, slack: float) -> Seen | None:
    if change := levels.drift(_late(y), slack):
        return "drifting", f"changes by {change:+,.3g} in the second half, where its noise is {_spread(y):,.2g}"
    return None


def _lag(y: Floats, chains: dict[int, Floats], names: list[str], slack: float) -> Seen | None:
    best = max(chains, key=lambda number: _late(chains[number]).mean())
    ours, theirs = _late(y), _late(chains[best])
    if levels.below(ours, theirs, slack):
        return "stuck", f"stays near {np.median(ours):,.4g}, and in {names[best]} near {np.median(theirs):,.4g}"
    return None


def _warm_up(y: Floats, inside: np.ndarray, grace: int) -> Seen | None:
    if inside[:grace].any():
        return None
    return "warm-up", f"starts at {y[0]:,.4g} and comes near its later range at draw {np.argmax(inside):,}"
