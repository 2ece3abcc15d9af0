"""Find relabellings and changes of sign that leave ``log_joint`` exactly as it was."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import Case, Floats, Params, flatten, same, with_values
from mcmcdebug.execution.user_code import UserCode

Order = NDArray[np.intp]
Values = dict[str, list[NDArray[Any]]]
"""Each variable's value in each of a few states."""

# A longer axis indexes observations, not components.
MOST_LABELS = 100
# Guesses for each number of labels, and for signs. Each costs one call of log_joint unless it is right.
MOST_GUESSES = 128
# One state can be invariant by accident; more than this many add nothing.
MOST_CASES = 6
# Reordering a sum changes its last digits. Relative, for double and for single precision.
ROUNDING, ROUNDING_32 = 1e-10, 1e-5

_REVERSALS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "complement": lambda x: 1 - x,
    "negate": lambda x: -x,
    "invert": lambda x: 1 / x,
}


@dataclass(frozen=True)
class Relabelling:
    """What a relabelling does to one variable, or to several that trade places.

    ``permute`` reorders `axes`; ``rename`` changes integer labels that count from `base`; ``exchange`` reorders the
    variables themselves. When the order of two is reversed, a weight p becomes 1 - p by ``complement``, its log odds
    change sign by ``negate``, and its odds are turned over by ``invert``.
    """

    how: Literal["permute", "rename", "exchange", "complement", "negate", "invert"]
    names: tuple[str, ...]
    axes: tuple[int, ...] = ()
    base: int = 0

    def apply(self, params: Params, order: Order) -> Params:
        """Return the new values, when label ``order[k]`` becomes label ``k``."""
        if self.how == "exchange":
            return {name: params[self.names[old]] for name, old in zip(self.names, order, strict=True)}
        value = params[self.names[0]]
        array = np.asarray(value)
        if self.how == "permute":
            for axis in self.axes:
                array = array.take(order, axis)
        elif self.how == "rename":
            labels = array.astype(int) - self.base
            known = (labels >= 0) & (labels < len(order))
            array = np.where(known, np.argsort(order).take(labels, mode="clip"), labels) + self.base
        elif order[0] != 0:
            array = _REVERSALS[self.how](array)
        return {self.names[0]: with_values(value, np.ravel(array))}

    def mismatch(self, params: Params, reference: Params, count: int) -> Floats:
        """Return how unlike label k of `reference` (rows) each label of `params` (columns) is."""
        if self.how == "rename":
            ours, theirs = (np.ravel(p[self.names[0]]).astype(int) - self.base for p in (params, reference))
            known = (np.minimum(ours, theirs) >= 0) & (np.maximum(ours, theirs) < count)
            pairs = np.bincount((theirs * count + ours)[known], minlength=count**2)
            return -pairs.reshape(count, count).astype(float)
        ours, theirs = self._rows(params, count), self._rows(reference, count)
        # Summed over a permutation, squared distance differs from this by a constant.
        centred = theirs - theirs.sum(axis=0) / count
        size = np.vdot(centred, centred) + np.square(ours - ours.sum(axis=0) / count).sum()
        return np.asarray(-count * (centred @ ours.T) / (size or 1.0))

    def _rows(self, params: Params, count: int) -> Floats:
        if self.how == "exchange":
            return np.array([np.ravel(params[name]) for name in self.names], dtype=float)
        array = np.asarray(params[self.names[0]], dtype=float)
        if self.how != "permute":
            return np.array([array.ravel(), _REVERSALS[self.how](array.ravel())])
        rows = array.diagonal(0, *self.axes).T if len(self.axes) > 1 else array.swapaxes(0, self.axes[0])
        return rows.reshape(count, -1)


@dataclass(frozen=True)
class Symmetry:
    """Changes that, made together, leave the log joint as it was."""

    kind: Literal["labels", "sign"]
    moves: tuple[Relabelling, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that change."""
        return tuple(name for move in self.moves for name in move.names)

    def count(self, params: Params) -> int:
        """Return the number of labels in this state."""
        for move in self.moves:
            if move.how == "permute":
                return int(np.shape(params[move.names[0]])[move.axes[0]])
            if move.how != "rename":
                return max(len(move.names), 2)
        return max(int(np.max(params[move.names[0]], initial=0)) + 1 - move.base for move in self.moves)

    def apply(self, params: Params, order: Order) -> Params:
        """Return the state in which label ``order[k]`` has become label ``k``."""
        return params | {name: value for move in self.moves for name, value in move.apply(params, order).items()}

    def align(self, params: Params, reference: Params) -> Params:
        """Return the relabelling of `params` that is nearest to `reference`: `params` itself, if that is it."""
        from scipy.optimize import linear_sum_assignment

        if any(np.shape(params[name]) != np.shape(reference[name]) for name in self.variables):
            return params
        count = max(self.count(params), self.count(reference))
        if not 2 <= count <= MOST_LABELS:
            return params
        cost = np.sum([move.mismatch(params, reference, count) for move in self.moves], axis=0)
        if not np.isfinite(cost).all():
            return params
        labels, order = linear_sum_assignment(cost)
        return params if (order == labels).all() else self.apply(params, order)


def find_symmetries(user: UserCode, cases: Sequence[Case]) -> tuple[Symmetry, ...]:
    """Return the symmetries that hold in every one of `cases`, of which three or more should be given.

    The search is over likely guesses, so it can miss one. Without a ``log_joint`` it finds none.
    """
    levels = ((case, user.log_joint_or_nan(*case)) for case in cases[:MOST_CASES])
    scored = [(case, level) for case, level in levels if math.isfinite(level)]
    if not scored:
        return ()
    values = {name: [np.asarray(case.params[name]) for case, _ in scored] for name in cases[0].params}
    ignored = {name for name in values if _ignored(user, scored, name)}
    found: list[Symmetry] = []
    for guesses in _searches(values):
        for guess in islice(guesses, MOST_GUESSES):
            if _is_news(guess, found, ignored) and _holds(user, scored, guess):
                found.append(guess)
    return tuple(found)


def _is_news(guess: Symmetry, found: list[Symmetry], ignored: set[str]) -> bool:
    """Tell whether a guess changes something that is scored, and nothing that a symmetry of its kind already does."""
    taken = {name for other in found if other.kind == guess.kind for name in other.variables}
    return not ignored.issuperset(guess.variables) and taken.isdisjoint(guess.variables)


def numbered_groups(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Group the names that differ only in a number or a last word: mu0 and mu1, or sd_left and sd_right."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"\d+(?=\D*$)|_[^\W\d_]+$", "#", name, count=1)].append(name)
    return [tuple(sorted(group)) for group in groups.values() if len(group) > 1]


def _ignored(user: UserCode, scored: list[tuple[Case, float]], name: str) -> bool:
    """Every change to a variable that log_joint does not read would pass for a symmetry."""
    (params, data), level = scored[0]
    shifted = with_values(params[name], flatten(params[name]) * 0.7 + 1.1)
    others = [shifted, *(case.params[name] for case, _ in scored[1:])]
    return all(user.log_joint_or_nan(params | {name: other}, data) == level for other in others)


def _holds(user: UserCode, scored: list[tuple[Case, float]], symmetry: Symmetry) -> bool:
    tested = False
    for (params, data), level in scored:
        count = symmetry.count(params)
        single = (math.frexp(level)[0] * 2**24).is_integer()
        tolerance = (1 + abs(level)) * (ROUNDING_32 if single else ROUNDING)
        # A swap and a cycle generate every permutation.
        for order in [np.r_[1, 0, 2:count], np.r_[1:count, 0]][: max(count - 1, 0)]:
            try:
                moved = symmetry.apply(params, order)
            except (IndexError, ValueError):  # axes that matched in one state need not in another
                return False
            if same(moved, params):
                continue
            if not abs(user.log_joint_or_nan(moved, data) - level) <= tolerance:
                return False
            tested = True
    return tested


def _searches(values: Values) -> Iterator[Iterator[Symmetry]]:
    """Yield runs of guesses, the likeliest first in each."""
    shapes = {name: arrays[0].shape for name, arrays in values.items()}
    groups = [group for group in numbered_groups(list(values)) if len({shapes[name] for name in group}) == 1]
    for count in _label_counts(values, groups):
        yield _most_first(_options(values, groups, count))
    yield _with_a_reversal(values, _options(values, groups, 2))
    pairs = (pair for pair in combinations(values, 2) if shapes[pair[0]] == shapes[pair[1]])
    yield (Symmetry("labels", (Relabelling("exchange", pair),)) for pair in pairs)
    yield _sign_changes(values)


def _largest(values: Values) -> int:
    """In a model of varying size, the first state may have one component; the largest shows which axes are shared."""
    sizes = [sum(array.size for array in state) for state in zip(*values.values(), strict=True)]
    return max(range(len(sizes)), key=sizes.__getitem__, default=0)


def _label_counts(values: Values, groups: list[tuple[str, ...]]) -> list[int]:
    largest, counts = _largest(values), {2, *map(len, groups)}
    for arrays in values.values():
        counts |= {*arrays[largest].shape, (_top_label(arrays) or 0) + 1}
    return sorted(count for count in counts if 2 <= count <= MOST_LABELS)


def _options(values: Values, groups: list[tuple[str, ...]], count: int) -> list[list[Relabelling]]:
    """List, for each variable or numbered group, what a relabelling of `count` labels might do to it."""
    fitting, largest = [group for group in groups if len(group) == count], _largest(values)
    options = [[Relabelling("exchange", group)] for group in fitting]
    for name, arrays in values.items():
        if not any(name in group for group in fitting):
            options.append(list(_moves(name, arrays, largest, count)))
    return [moves for moves in options if moves]


def _with_a_reversal(values: Values, options: list[list[Relabelling]]) -> Iterator[Symmetry]:
    """Guess that two labels trade places, and that one more variable holds their odds, log odds or difference."""
    for guess in _most_first(options):
        for name, arrays in values.items():
            if name not in guess.variables and _top_label(arrays) is None:
                yield Symmetry("labels", (*guess.moves, Relabelling("negate", (name,))))
                if all((array > 0).all() for array in arrays):
                    yield Symmetry("labels", (*guess.moves, Relabelling("invert", (name,))))


def _sign_changes(values: Values) -> Iterator[Symmetry]:
    signed = [Relabelling("negate", (name,)) for name, arrays in values.items() if _top_label(arrays) is None]
    for size in range(1, len(signed) + 1):
        for some in combinations(signed, size):
            yield Symmetry("sign", some)


def _top_label(arrays: list[NDArray[Any]]) -> int | None:
    """Return the largest value, if the values could be labels."""
    flat = np.concatenate([array.ravel() for array in arrays]).astype(float)
    return int(flat.max()) if flat.size and ((flat >= 0) & (flat <= MOST_LABELS) & (flat % 1 == 0)).all() else None


def _moves(name: str, arrays: list[NDArray[Any]], shown: int, count: int) -> Iterator[Relabelling]:
    array, labels = arrays[shown], _top_label(arrays) is not None
    if labels:
        yield from _renamings(name, array, count)
    axes = [axis for axis, length in enumerate(array.shape) if length == count]
    yield from (Relabelling("permute", (name,), some) for size in (1, 2) for some in combinations(axes, size))
    if count == 2 and not labels and _is_chance(arrays):
        yield Relabelling("complement", (name,))


def _renamings(name: str, labels: NDArray[Any], count: int) -> Iterator[Relabelling]:
    for base in (0,) if labels.dtype == bool else (0, 1):
        if labels.max(initial=0) < count + base:
            yield Relabelling("rename", (name,), base=base)


def _is_chance(arrays: list[NDArray[Any]]) -> bool:
    return all(array.size == 1 and 0 <= array.item() <= 1 for array in arrays)


def _most_first(options: list[list[Relabelling]]) -> Iterator[Symmetry]:
    """A relabelling usually changes every variable that it can, so leave out none, then one, and so on."""
    for size in range(len(options), 0, -1):
        for chosen in combinations(options, size):
            for moves in product(*chosen):
                yield Symmetry("labels", moves)
