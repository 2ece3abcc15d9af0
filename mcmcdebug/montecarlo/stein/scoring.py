"""Evaluate ``log_joint`` at saved draws, and at states near them."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import Skip, UsageError, UserCodeError
from mcmcdebug.core.values import GATHERED_64, Floats, Params, coordinate, quoted
from mcmcdebug.execution.user_code import UserCode

Indices = NDArray[np.intp]
Arrays = Mapping[str, NDArray[Any]]

# Draws at which we learn which variables log_joint needs.
_TRIALS = 6
# Chains are copies if so many of their last draws are the same.
_ENDING = 200


class Unscorable(UsageError):
    """``log_joint`` cannot be evaluated at these draws."""


class ScoredDraws:
    """The variables that ``log_joint`` needs, as a `matrix` with a row for each draw, chain after chain.

    Attributes
    ----------
    columns
        For each of those variables, where it lies in the matrix.
    owners
        For each column, the variable that it is part of.
    """

    def __init__(self, user: UserCode, draws: Draws, data: Any) -> None:
        self.user, self.data = user, data
        draws = _without_copies(draws)
        self.n_chains, self.n_draws = draws.n_chains, draws.n_draws
        count = draws.n_chains * draws.n_draws
        arrays = {name: array.reshape(count, *array.shape[2:]) for name, array in draws.values.items()}
        self._arrays = _needed(user, _usable(user, arrays, data), data)
        blocks = [array.reshape(count, -1) for array in self._arrays.values()]
        self.matrix: Floats = np.hstack(blocks, dtype=float)
        self.owners = [name for name, block in zip(self._arrays, blocks, strict=True) for _ in range(block.shape[1])]
        self.columns = {name: np.flatnonzero(np.array(self.owners) == name) for name in self._arrays}
        self._levels: dict[int, float] = {}

    def name(self, column: int) -> str:
        """Name a column as the user would: ``mu[1]``."""
        owner = self.owners[column]
        return coordinate(owner, self._arrays[owner].shape[1:], column - int(self.columns[owner][0]))

    def chains(self, column: int) -> Floats:
        """Return one column, in the shape (chain, draw)."""
        return self.matrix[:, column].reshape(self.n_chains, self.n_draws)

    def spaced(self, count: int) -> Indices:
        """Return about `count` rows, evenly spaced in each chain, in the shape (chain, draw)."""
        stride = math.ceil(len(self.matrix) / count)
        draws = np.arange(self.n_draws - 1, -1, -stride)[::-1]
        return np.asarray(self.n_draws * np.arange(self.n_chains)[:, None] + draws)

    def levels(self, rows: Indices) -> Floats:
        """Return the log joint at some of the draws."""
        for row in rows.tolist():
            if row not in self._levels:
                self._levels[row] = self.user.log_joint_or_nan(_at(self._arrays, row), self.data)
        return np.array([self._levels[row] for row in rows.tolist()])

    def rounding(self) -> float:
        """Return how much the last bit of a typical draw matters to the log joint."""
        states = (_at(self._arrays, row) for row in _trial_rows(self._arrays))
        return float(np.median([self.user.rounding_at(params, self.data) for params in states]))

    def levels_with(self, rows: Indices, columns: Indices, values: Floats) -> Floats:
        """Return the log joint at some of the draws, with `values` in place of some of their columns."""
        arrays = {name: array[rows] for name, array in self._arrays.items()}
        for column, new in zip(columns.tolist(), values.T, strict=True):
            owner = self.owners[column]
            flat = arrays[owner].reshape(len(rows), len(self.columns[owner]))
            flat[:, column - self.columns[owner][0]] = new
            arrays[owner] = flat.reshape(arrays[owner].shape)
        return np.array([self.user.log_joint_or_nan(_at(arrays, row), self.data) for row in range(len(rows))])


class _Noting(dict[str, Any]):
    """Params that remember which name was asked for in vain."""

    lacking: str | None = None

    def __missing__(self, name: str) -> Any:
        self.lacking = name
        return delegate(operator.getitem, {}, name)  # the KeyError is the caller's, and no bug of ours


def _without_copies(draws: Draws) -> Draws:
    """Keep one of any chains that end alike, as those with one seed do. Copies would shrink the errors."""
    endings = [
        b"".join(array[chain, -_ENDING:].tobytes() for array in draws.values.values())
        for chain in range(draws.n_chains)
    ]
    firsts = sorted(endings.index(ending) for ending in set(endings))
    return Draws({name: array[firsts] for name, array in draws.values.items()})


def _at(arrays: Arrays, row: int) -> Params:
    return {name: array[row] for name, array in arrays.items()}


def _trial_rows(arrays: Arrays) -> list[int]:
    count = len(next(iter(arrays.values())))
    return np.linspace(count - 1, count // 2, _TRIALS).astype(int).tolist()  # type: ignore[no-any-return]


def _usable(user: UserCode, arrays: Arrays, data: Any) -> Arrays:
    """Return the arrays in types that log_joint takes. A text file does not say which numbers are integers."""
    arrays = {name: array.astype(float) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    try:
        _try_out(user, arrays, data)
    except Unscorable:
        whole = {name: array.astype(int) for name, array in arrays.items() if np.all(array % 1 == 0)}
        arrays = {**arrays, **whole}
        _try_out(user, arrays, data)
    return arrays


def _try_out(user: UserCode, arrays: Arrays, data: Any) -> None:
    assert user.model.log_joint is not None
    for row in _trial_rows(arrays):
        params = _Noting({name: value.copy() for name, value in _at(arrays, row).items()})
        try:
            user.call("log_joint", user.model.log_joint, params, data, params, data)
        except UserCodeError as error:
            if error.hung:
                raise
            if params.lacking is not None:
                raise Unscorable(
                    f"log_joint needs `{params.lacking}`, but the draws hold only {quoted(arrays, most=12)}; "
                    "save every variable that it reads, under the same name"
                ) from None
            raise Unscorable(f"at one of the draws, {error}\n{error.traceback}") from None


def _needed(user: UserCode, arrays: Arrays, data: Any) -> Arrays:
    """Leave out what log_joint does without, such as derived quantities."""
    states = [_at(arrays, row) for row in _trial_rows(arrays)]

    def levels(without: str | None = None) -> Floats:
        kept = [{name: value for name, value in state.items() if name != without} for state in states]
        return np.array([user.log_joint_or_nan(params, data) for params in kept])

    whole = levels()
    if not np.allclose(levels(), whole, rtol=GATHERED_64, atol=1e-6, equal_nan=True):
        raise Skip("log_joint gives different values at one state, so it is not the density itself")
    needed = {
        name: array
        for name, array in arrays.items()
        if array.size and not np.array_equal(levels(without=name), whole, equal_nan=True)
    }
    if not needed:
        raise Skip(f"log_joint does not depend on {quoted(arrays)}")
    return needed
