"""What columns mean: which is the chain, the iteration, the log density or a statistic of the sampler."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains.readers.reading import Block, Columns, Notes
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import quoted

Rows = NDArray[np.intp]

# Names are compared without case, and without the dots and underscores around them: `.chain`, `lp__`.
_CHAIN = {"chain", "chains", "chain_id", "walker", "replicate_id"}
_ITERATION = {"iteration", "iterations", "iter", "draw"}
# These count rows in BEAST, MrBayes and others, but a model may have a variable of the same name.
_PERHAPS_ITERATION = {"state", "sample", "gen", "generation", "step", "sweep", "index", "x"}
# A first column with no name, and what pandas calls that once it has read it.
ROW_NAMES = "row names"
_ROW_NAMES = {"row_names", "unnamed:_0"}
_LOG_DENSITY = (
    *("lp", "log_density", "log_joint", "log_posterior", "logposterior", "log_post", "logpost"),
    *("log_prob", "logprob", "lnprob", "logp", "posterior", "joint"),
)
# What ArviZ, Stan and Cobaya call it. Any of these asks for the one that the format itself marks.
_OWN_LOG_DENSITY = ("lp", "lp__", "minuslogpost")
# Stan's columns. The ending alone does not make one: PyMC calls a transformed parameter `sigma_log__`.
_STAN_STATISTICS = {"divergent": "diverging", "n_divergent": "diverging", "energy": "energy", "treedepth": "depth"}
_STAN_COLUMNS = {*_STAN_STATISTICS, "lp", "accept_stat", "stepsize", "n_leapfrog", "int_time"}
# An element of an array: `L.1.2`, `L[1,2]`.
_ELEMENT = re.compile(r"(.+?)(?:((?:\.\d+)+)|\[([\d, ]+)\])")

OF_THE_SAMPLER, COUNTER, LOG_DENSITY = "the sampler's own records", "a count of the rows", "the log density"
CHAIN = "the chain that each row is from"
# No parameter goes up by one and the same whole step this many times running.
FEWEST_COUNTED = 10


@dataclass(frozen=True)
class Wishes:
    """What the caller knows: the name of the log density, and names that are parameters whatever they look like."""

    log_density: str | None = None
    variables: Collection[str] = ()
    by_stan: bool = False

    def beside(self, names: Collection[str], *, by_stan: bool = False) -> "Wishes":
        """Add the parameters that a table's names give away.

        Stan ends its own names, and no others, with two underscores. Once the table has been changed, that is sure
        only of a name that is there in both forms, as `energy` beside `energy__`.
        """
        held = set(names)
        own = {name for name in held if f"{name}__" in held or (by_stan and not name.endswith("__"))}
        return replace(self, variables=own.union(self.variables), by_stan=by_stan or self.by_stan)

    def is_chain(self, name: str) -> bool:
        """Tell whether a column of this name says which chain each row is from."""
        return _plain(name) in _CHAIN and name not in self.variables


def array_name(column: str) -> str:
    """Return the name of the array that a column is an element of, or else its own name."""
    match = _ELEMENT.fullmatch(column)
    return match[1] if match else column


def gathered(columns: Mapping[str, NDArray[Any]], scalars: Collection[str] = ()) -> Columns:
    """Gather (chain, draw) columns such as ``w[0]``, ``w[1,2]`` or ``w.1.2`` into arrays, counted from 0 or from 1.

    In R and BUGS a dot is part of a name. So `scalars` are left as they are, and so is ``sigma.2`` beside ``sigma``.
    """
    arrays: Columns = {}
    elements: dict[str, dict[tuple[int, ...], NDArray[Any]]] = defaultdict(dict)
    for name, column in columns.items():
        match = None if name in scalars else _ELEMENT.fullmatch(name)
        if match and not (match[2] and match[1] in columns):
            index = tuple(map(int, re.findall(r"\d+", match[2] or match[3])))
            elements[match[1]][index] = column
        else:
            arrays[name] = column
    for name, found in elements.items():
        shape = [len(set(axis)) for axis in zip(*found, strict=False)]
        if name in arrays or len(set(map(len, found))) > 1 or np.prod(shape) != len(found):
            raise UsageError(f"the columns of `{name}` do not make up a whole array")
        stacked = np.stack([found[index] for index in sorted(found)], axis=-1)
        arrays[name] = stacked.reshape(*stacked.shape[:2], *shape)
    return arrays


def split_chains(file: Path, columns: Columns, wishes: Wishes, notes: Notes) -> list[Columns]:
    """Split rows by the chain column, put them in order, and drop the columns that only count them."""
    if len(set(map(len, columns.values()))) > 1:
        shapes = {name: column.shape for name, column in columns.items()}
        raise UsageError(f"{file}: arrays must all have shape (chain, draw, ...) or all (draw, ...), not {shapes}")
    columns = dict(columns)
    chains = _rows_by_chain(file, columns, wishes, notes)
    whole = [name for name, column in columns.items() if name not in wishes.variables and is_whole(column)]
    if len(chains) == 1 and (stacked := _stacked(file, columns, whole, notes)):
        chains, numbers = stacked, np.repeat(range(len(stacked)), list(map(len, stacked)))
        for name in [name for name in whole if any(np.array_equal(columns[name], numbers + n) for n in (0, 1))]:
            whole.remove(name)
            del columns[name]
            notes.roles[name] = CHAIN
    for name in sorted(whole, key=lambda name: _plain(name) not in _ITERATION):
        if _plain(name) in _ITERATION:
            chains = [_in_order(file, name, columns[name], rows) for rows in chains]
        is_counter = rises if _plain(name) in _ITERATION | _PERHAPS_ITERATION else counts
        if _plain(name) in _ROW_NAMES or all(is_counter(columns[name][rows]) for rows in chains):
            del columns[name]
            notes.roles[name] = COUNTER
    notes.roles.pop(ROW_NAMES, None)
    if not columns:
        raise UsageError(f"{file} has no columns of draws")
    return [{name: column[rows] for name, column in columns.items()} for rows in chains]


def set_apart(block: Block, wishes: Wishes, notes: Notes, deepest: int | None = None) -> Block:
    """Take the log density and Stan's statistics out of the parameters. `deepest` is the limit on the tree's depth."""
    wishes = wishes.beside(block.draws.values)
    values, log_density, statistics = dict(block.draws.values), block.draws.log_density, dict(block.statistics)
    if name := _log_density_column(block.draws, wishes):
        log_density = values.pop(name)
        notes.roles[name] = LOG_DENSITY
    for name in _stans_own([name for name in values if name not in wishes.variables], wishes.by_stan):
        column = values.pop(name)
        notes.roles[name] = OF_THE_SAMPLER
        if _plain(name) in _STAN_STATISTICS:
            statistics[_STAN_STATISTICS[_plain(name)]] = column
    if deepest is not None and "depth" in statistics:
        statistics["saturated"] = statistics["depth"] >= deepest
    if not values:
        if log_density is None:
            raise UsageError(f"{block.source} has no columns of draws")
        values = {"log density": log_density}
    return Block(block.source, Draws(values, log_density), statistics)


def _stans_own(names: list[str], by_stan: bool) -> list[str]:
    """Without its underscores, `energy` may be a parameter, unless it stands beside columns that only NUTS writes."""
    tidied = {"divergent", "treedepth"} <= {_plain(name) for name in names if not name.endswith("__")}
    return [name for name in names if by_stan or (_plain(name) in _STAN_COLUMNS and (tidied or name.endswith("__")))]


def _rows_by_chain(file: Path, columns: Columns, wishes: Wishes, notes: Notes) -> list[Rows]:
    """Return the rows of each chain, and remove the column that names them."""
    label = next((name for name, column in columns.items() if wishes.is_chain(name) and column.ndim == 1), None)
    if label is None:
        return [np.arange(len(next(iter(columns.values()))))]
    _, which, counts = np.unique(columns.pop(label), return_inverse=True, return_counts=True)
    if len(counts) > max(int(counts.max()), len(which) // 2):
        raise UsageError(f"{file}: `{label}` should name each row's chain, but has {len(counts):,} values")
    notes.roles[label] = CHAIN
    return np.split(np.argsort(which, kind="stable"), np.cumsum(counts)[:-1])


def _stacked(file: Path, columns: Columns, whole: list[str], notes: Notes) -> list[Rows]:
    """Return the rows of each chain if a count starts again for each, as after ``pd.concat(chains)``; or else none."""
    for name in whole:
        column, is_index = columns[name], _plain(name) in _ROW_NAMES
        chains = stretches(column)
        # A run that was resumed goes back only part of the way. Iterations and values alone may be a list of variables.
        afresh = all(column[rows[0]] == column[0] and counts(column[rows]) for rows in chains)
        if chains and (is_index or (afresh and (len(columns) > 2 or _plain(name) not in _ITERATION))):
            notes.sentences.append(f"{file}: the count of rows starts again, so they were read as {len(chains)} chains")
            return chains
    for name in whole:
        if _plain(name) in _ROW_NAMES and 1 < len(np.unique(columns[name])) < len(columns[name]):
            notes.sentences.append(
                f"{file}: the row names repeat, but the rows were read as one chain; if there are several, add a "
                "column named `chain`"
            )
    return []


def _in_order(file: Path, name: str, iterations: NDArray[Any], rows: Rows) -> Rows:
    rows = rows[np.argsort(iterations[rows], kind="stable")]
    if not rises(iterations[rows]):
        raise UsageError(
            f"{file}: `{name}` has the same value twice in one chain; give each draw one row, "
            "and each chain its own file or its own value in a column named `chain`"
        )
    return rows


def _log_density_column(draws: Draws, wishes: Wishes) -> str | None:
    scalars = [name for name, array in draws.values.items() if array.ndim == 2]
    wanted = wishes.log_density
    if wanted in scalars:
        return wanted
    marked = draws.log_density is not None
    if wanted is None or (wanted in _OWN_LOG_DENSITY and (marked or "lp__" in scalars)):
        return None if marked else _usual_log_density(scalars, wishes)
    raise UsageError(f"no column of single numbers is named `{wanted}`; {_choice(wanted, scalars)}")


def _usual_log_density(scalars: list[str], wishes: Wishes) -> str | None:
    free = [name for name in scalars if name not in wishes.variables]
    if "lp__" in free:
        return "lp__"
    usual = {_plain(name): name for name in free}
    return next((usual[name] for name in _LOG_DENSITY if name in usual), None)


def _choice(wanted: str, names: list[str]) -> str:
    if close := difflib.get_close_matches(wanted, names):
        return f"did you mean `{close[0]}`?"
    return f"there are {quoted(names, most=12) or 'none'}"


def _plain(name: str) -> str:
    return name.strip("._").lower().replace(" ", "_")


def is_whole(column: NDArray[Any]) -> bool:
    """Tell whether a column holds one whole number in each row."""
    return (
        column.ndim == 1
        and column.dtype.kind in "iuf"
        and bool(np.all(np.isfinite(column) & (column == column.round())))
    )


def rises(count: NDArray[Any]) -> bool:
    """Tell whether each number is greater than the last."""
    return bool((count[1:] > count[:-1]).all())


def counts(column: NDArray[Any]) -> bool:
    """Tell whether whole numbers go up in even steps. The first and last may differ, as where a log begins at 1."""
    return len(column) >= FEWEST_COUNTED and rises(column) and len(np.unique(np.diff(column[1:-1]))) == 1


def stretches(column: NDArray[Any]) -> list[NDArray[np.intp]]:
    """Return the rows of each stretch in which whole numbers rise, if there are a few long ones; or else none."""
    starts = np.flatnonzero(column[1:] <= column[:-1]) + 1
    if not 0 < len(starts) < len(column) / max(FEWEST_COUNTED, len(starts)):
        return []
    return np.split(np.arange(len(column)), starts)
