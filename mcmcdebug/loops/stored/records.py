"""Hold what a program stores against the states that it passed through.

A record may be thinned, begin late, keep only some passes or come with weights. These are not samples of the posterior:
one object stored again and again, proposals, and states without their repeats.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from mcmcdebug.core.values import Floats, attributes, flatten
from mcmcdebug.loops.state.places import Place
from mcmcdebug.loops.state.variables import FORMS, in_form
from mcmcdebug.loops.stored.own_run import OwnRun

# A record has at least this many rows, and a pattern must hold in as many.
FEWEST = 12
# Columns of a record that are looked at, and coordinates of a param that are looked for.
MOST_COLUMNS, MOST_COORDINATES = 2000, 3
# How long a state is held is tested in up to so many runs, at this level.
HOLDING_RUNS, HOLDING_LEVEL = 24, 1e-8


class Kind(Enum):
    """What a record holds of one param."""

    STATES = "states"
    LAST_STATE = "stored_without_copy"
    PROPOSALS = "proposals_stored"
    MOVES = "rejections_not_recorded"
    INTEGERS = "stored_as_integers"
    """It is told from the statement that stores it."""


class Kept(NamedTuple):
    """A record of one param. It has one pass in `stride`, which is 0 if they are not evenly spaced."""

    place: Place
    param: str
    kind: Kind
    stride: int = 1


@dataclass(frozen=True)
class _Trace:
    """One coordinate's values, pass by pass."""

    values: Floats

    @property
    def moved(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        return np.concatenate([[True], self.values[1:] != self.values[:-1]])

    @property
    def holds(self) -> Floats:
        """For how many passes each value but the last was held."""
        return np.diff(np.flatnonzero(self.moved)).astype(float)


def kept(run: OwnRun, params: Iterable[str]) -> list[Kept]:
    """Return every record of these params in a run."""
    tables, found = _tables(run), []
    for param in params if len(run.states) > 2 * FEWEST else ():
        traces = _traces(run, param)
        for place, record in run.held.items():
            if traces and isinstance(record, list) and _is_one_object(record, flatten(run.states[-1][param])):
                found.append(Kept(place, param, Kind.LAST_STATE))
            elif place in tables and (kinds := {kind for trace in traces for kind in _kinds(tables[place], trace)}):
                found.append(Kept(place, param, *min(kinds, key=lambda kind: list(Kind).index(kind[0]))))
    return found


def columns_of(table: Floats, run: OwnRun) -> dict[str, list[int]] | None:
    """Return the column of a table that holds each coordinate of each param in a run, if all have one."""
    found = {}
    for param in run.states[0] if run.states else ():
        series = np.array([flatten(state[param]) for state in run.states])
        found[param] = [
            next((at for at, column in enumerate(table.T) if _holds(column, values)), -1) for values in series.T
        ]
    return found if found and all(min(columns) >= 0 for columns in found.values()) else None


def _holds(column: Floats, values: Floats) -> bool:
    if np.array_equal(values, np.rint(values)):
        return _contains(values[-10 * FEWEST - 1 :], column[-10 * FEWEST :])
    return bool(np.isin(column[-FEWEST:], values).all())


def has_weights(run: OwnRun, param: str) -> bool:
    """Tell whether some record says for how many passes each value was held, or in which pass it was reached."""
    columns = [column for table in _tables(run).values() for column in table.T[:FEWEST]]
    series = [each for column in columns for each in (column, column + 1, np.diff(column))]
    return any(_contains(each, trace.holds[-2 * FEWEST :]) for trace in _traces(run, param) for each in series)


def holding_varies(runs: Callable[[int], OwnRun], param: str) -> bool:
    """Tell whether some states are held for longer than others. If not, to drop the repeats is only to thin."""
    holds: list[Floats] = []
    features: list[Floats] = []
    for number in range(HOLDING_RUNS):
        for trace in _traces(runs(number), param)[:1]:
            values = trace.values[trace.moved][:-1]
            ranks = np.column_stack([values, np.abs(values - np.median(values))]).argsort(axis=0).argsort(axis=0)
            holds.append(trace.holds / trace.holds.mean())
            features.append(ranks / len(ranks))
            tests = (scipy.stats.spearmanr(np.concatenate(holds), each) for each in np.concatenate(features).T)
            if any(test.pvalue < HOLDING_LEVEL for test in tests):
                return True
    return False


def _traces(run: OwnRun, param: str) -> list[_Trace]:
    """Return some coordinates that move."""
    rows = [flatten(state[param]) for state in run.states]
    if len({row.shape for row in rows}) != 1 or not np.isfinite(rows).all():
        return []
    traces = [_Trace(values) for values in np.transpose(rows)]
    lively = [trace for trace in traces if trace.moved.sum() > 2 * FEWEST]
    return lively[:: max(1, len(lively) // MOST_COORDINATES)][:MOST_COORDINATES]


def _tables(run: OwnRun) -> dict[Place, Floats]:
    """Return each long list or array as a table, with a row for each entry along its longest axis."""
    tables, most = {}, 2 * len(run.states)
    for place, value in run.held.items():
        if isinstance(value, list) and len(value) >= FEWEST:
            rows = [flatten(entry) for entry in value[:most] if entry is not None]
            if rows := [row for row in rows if row.shape == rows[-1].shape]:
                tables[place] = np.array(rows)[:, :MOST_COLUMNS]
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size >= FEWEST:
            rows_first = np.moveaxis(value, int(np.argmax(value.shape)), 0)[:most]
            tables[place] = rows_first.reshape(len(rows_first), -1)[:, :MOST_COLUMNS]
    return {place: _single(table) for place, table in tables.items() if table.size and len(table) >= FEWEST}


def _single(values: Floats) -> Floats:
    """A record may be in float32, and a function of a param worked out in another order."""
    return values.astype(np.float32).astype(float)


def _kinds(table: Floats, trace: _Trace) -> Iterator[tuple[Kind, int]]:
    """Yield what each column that has to do with a coordinate holds of it, or of a function of it."""
    if np.array_equal(trace.values, np.rint(trace.values)):
        yield from filter(None, (_of_labels(column, trace, is_narrow=table.shape[1] <= FEWEST) for column in table.T))
        return
    forms = _single(np.array([trace.values, *(in_form(name, trace.values) for name in FORMS)]))
    some = np.vstack([table[: 2 * FEWEST], table[:: 1 + len(table) // (4 * FEWEST)]])
    for column in table.T[np.isin(some, forms[np.isfinite(forms) & (forms % 1 > 0)]).sum(axis=0) > 2][:FEWEST]:
        yield from filter(None, (_of_values(column, _Trace(form)) for form in forms))


def _is_one_object(record: list[Any], state: Floats) -> bool:
    """Tell whether the entries of a list share one object, which holds the last state."""
    if len(record) < 3 or (state.size < 4 and np.array_equal(state, np.rint(state))):
        return False
    entries = (_parts(record[at]) for at in (1, len(record) // 2, -1))
    return any(
        all(part is last or (isinstance(last, np.ndarray) and np.may_share_memory(part, last)) for part in parts)
        and _contains(flatten(last), state)
        for *parts, last in zip(*entries, strict=False)
    )


def _parts(entry: Any) -> list[Any]:
    """Return an entry and what it holds, leaving out numbers, which cannot change once they are stored."""
    inner = (
        entry if isinstance(entry, list | tuple) else (entry if isinstance(entry, dict) else attributes(entry)).values()
    )
    return [part for part in (entry, *inner) if not isinstance(part, int | float | np.generic)]


def _of_values(column: Floats, trace: _Trace) -> tuple[Kind, int] | None:
    """A continuous value tells which pass reached it."""
    distinct, reached = np.unique(trace.values, return_index=True)
    # A row that is left blank may equal the start.
    rows = np.flatnonzero(np.isin(column, distinct) & (column % 1 > 0))
    passes = reached[np.searchsorted(distinct, column[rows])]
    in_order = passes >= np.maximum.accumulate(passes)  # two values may round to one
    if np.sum(in_order) < 0.98 * len(rows) or len(set(passes.tolist())) < FEWEST:
        return None
    rows, passes = rows[in_order], passes[in_order]
    stride = (passes[-1] - passes[0]) / (rows[-1] - rows[0])
    even = max(1, round(stride))
    states = Kind.STATES, even * _follows(column[rows], trace.values, even)
    if states[1] or (~trace.moved[passes[0] : passes[-1]]).sum() < FEWEST or np.mean(np.diff(passes) == 0) > 0.01:
        return states
    # Where a row's pass follows from its number, the rows between are of passes that stayed.
    between = np.setdiff1d(np.arange(rows[0], rows[-1]), rows)
    if np.array_equal(passes - passes[0], (rows - rows[0]) * stride) and len(np.unique(column[between])) >= FEWEST:
        stayed = ~trace.moved[(passes[0] + (between - rows[0]) * stride).astype(int)]
        return (Kind.PROPOSALS, 1) if stayed.mean() > 0.98 else None
    return (Kind.MOVES, 0) if len(passes) > 0.98 * trace.moved[passes[0] : passes[-1] + 1].sum() else states


def _of_labels(column: Floats, trace: _Trace, *, is_narrow: bool) -> tuple[Kind, int] | None:
    """Whole numbers come back, so only a long stretch of them tells anything."""
    if _follows(column, trace.values, 1):
        return Kind.STATES, 1
    if not is_narrow:
        return None
    moves = trace.values[trace.moved]
    if len(np.unique(moves)) > 2 and (~trace.moved).sum() >= FEWEST and _contains(column, moves[-2 * FEWEST - 1 : -1]):
        return Kind.MOVES, 0
    tail = slice(-10 * FEWEST, None)
    values, moved = trace.values[tail], trace.moved[tail]
    if len(column) >= len(values) and FEWEST <= moved.sum() <= len(values) - FEWEST:
        windows = sliding_window_view(column, len(values)) == values
        if np.any(windows[:, moved].all(axis=1) & (windows[:, ~moved].mean(axis=1) < 0.5)):
            return Kind.PROPOSALS, 1
    return None


def _follows(column: Floats, values: Floats, stride: int) -> bool:
    """Tell whether a column has the last of some values, of which it takes one in `stride`."""
    stretches = (
        values[: len(values) - lag][::-stride][: 10 * FEWEST // stride + FEWEST][::-1] for lag in range(stride + 1)
    )
    return any(np.count_nonzero(np.diff(each)) >= FEWEST // 2 and _contains(column, each) for each in stretches)


def _contains(series: Floats, stretch: Sequence[float] | Floats) -> bool:
    starts = np.arange(len(series) - len(stretch) + 1)
    for offset, value in enumerate(stretch):
        if not (starts := starts[series[starts + offset] == value]).size:
            return False
    return len(stretch) > 0
