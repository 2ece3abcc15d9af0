"""Learn from the draws where a move may go.

``log_joint`` need not be -inf off a constraint, so a move that left the set that the draws keep to would accuse a
right sampler. Refusing a move is always safe, if it is refused in both directions.
"""

from functools import cached_property
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import Floats
from mcmcdebug.montecarlo.stein.scoring import Indices, ScoredDraws

Mask = NDArray[np.bool_]

# Draws from which constraints are learnt. An equality shows only with several of them for each term.
_SAMPLE, _DRAWS_PER_TERM = 3000, 3
# Finding the equalities among more terms than this would take longer than the test.
_MOST_TERMS = 800
# A sum of standardised terms is constant if its variance is below this. Files often keep only six digits.
_CONSTANT = 1e-6
# A move breaks an equality if it makes the squared residual this many times what it is at the draws.
_BROKEN = 100.0
# A weight below this, in a standardised direction, is rounding error.
_NEGLIGIBLE = 1e-3
# A continuous coordinate that comes back to one value in this share of its moves has an atom there.
_ATOM = 0.02
# Two coordinates whose ranks have a correlation above this are one quantity on two scales.
_SAME_RANKS = 1 - 1e-7
# Draws at which a move is tried against the equalities, and an order between two coordinates is looked for.
_TRIALS = 300


class Support:
    """What the draws show of the set that they lie in.

    Attributes
    ----------
    examined
        The columns that vary, and are few enough for equalities among them to show. Small variables come first.
    """

    def __init__(self, scored: ScoredDraws) -> None:
        self.scored = scored
        matrix = scored.matrix
        self.low, self.high = matrix.min(axis=0), matrix.max(axis=0)
        self.finite: Mask = np.isfinite(self.low) & np.isfinite(self.high)
        self.varies: Mask = self.finite & (self.low < self.high)
        self.discrete: Mask = np.all(matrix == np.rint(matrix), axis=0)
        sample = matrix[scored.spaced(_SAMPLE).ravel()]
        self._sample = sample[np.any(sample != np.roll(sample, 1, axis=0), axis=1)]  # a rejection shows nothing new
        self._trials = matrix[scored.spaced(_TRIALS).ravel()]
        self._most_terms = min(_MOST_TERMS, len(self._sample) // _DRAWS_PER_TERM)
        self.examined = self._choose_examined()
        self._centre = self._sample[:, self.examined].mean(axis=0)
        self._scale = matrix[:, self.examined].std(axis=0)

    def allows(self, rows: Indices, columns: Indices, values: Floats) -> Mask:
        """Tell, for each row, whether the state with these values is within the draws' ranges and orders."""
        allowed = np.ones(len(rows), dtype=bool)
        states = self.scored.matrix[rows]
        states[:, columns] = values
        for column, value in zip(columns.tolist(), values.T, strict=True):
            low, high = self.low[column], self.high[column]
            # The ends are left out for a continuous coordinate, as clipping or underflow may pile draws up there.
            allowed &= (low <= value) & (value <= high) if self.discrete[column] else (low < value) & (value < high)
            below, above = self._ordered_with(column)
            allowed &= np.all(states[:, below] <= value[:, None], axis=1)
            allowed &= np.all(states[:, above] >= value[:, None], axis=1)
            if self.discrete[column]:
                allowed &= self._keeps_labels(states, column)
        return allowed

    def direction(self, column: int) -> tuple[Indices, Floats]:
        """Return the columns that must move with this one, and how far, to keep sums such as a simplex's."""
        columns, fixed = self._linear
        at = int(np.flatnonzero(columns == column)[0])
        standard = np.eye(len(columns))[at] - fixed @ fixed[at]
        if standard[at] < _NEGLIGIBLE:
            return np.array([column]), np.ones(1)
        others = np.flatnonzero((np.abs(standard) > _NEGLIGIBLE * standard[at]) & (columns != column))
        moved = np.concatenate([[at], others])
        weights = standard[moved] * self._scale[np.isin(self.examined, columns)][moved]
        return columns[moved], weights / weights[0]

    def breaks_equality(self, rows: Indices, columns: Indices, values: Floats) -> bool:
        """Tell whether these values break an equality that the draws keep, such as a unit length."""
        if self._has_twin(int(columns[0])) and len(columns) == 1:
            return True
        before = self.scored.matrix[rows]
        after = before.copy()
        after[:, columns] = values
        mean, weights = self._equalities
        usual, moved = (float(np.sum(((self._terms(x) - mean) @ weights) ** 2)) / len(x) for x in (before, after))
        return moved > _BROKEN * usual + _CONSTANT

    def has_atoms(self, column: int) -> bool:
        """Tell whether a continuous column comes back to exact values, as with a spike, a grid or resampling."""
        values = self.scored.matrix[:, column]
        visits = values[np.diff(values, prepend=np.nan) != 0]
        distinct, counts = np.unique(visits, return_counts=True)
        if counts.max() > max(_ATOM * len(visits), self.scored.n_chains):
            return True
        gaps = np.diff(distinct)
        rounded = len(np.unique(np.round(gaps / np.median(gaps), 3))) < len(gaps) / 2
        return len(distinct) < len(visits) / 2 and not rounded

    @cached_property
    def partitions(self) -> frozenset[str]:
        """The variables of labels whose numbering means nothing to log_joint, so that a sampler may use any."""
        scored, found = self.scored, set()
        rows = scored.spaced(8).ravel()
        for name, columns in scored.columns.items():
            if len(columns) > 1 and self.discrete[columns].all():
                labels = scored.matrix[rows][:, columns]
                low, high = labels.min(axis=1, keepdims=True), labels.max(axis=1, keepdims=True)
                swapped = np.select([labels == low, labels == high], [high, low], labels)
                if np.allclose(scored.levels_with(rows, columns, swapped), scored.levels(rows), rtol=1e-6):
                    found.add(name)
        return frozenset(found)

    def _choose_examined(self) -> Indices:
        chosen: list[int] = []
        for columns in sorted(self.scored.columns.values(), key=len):
            varying = columns[self.varies[columns]].tolist()
            if len(chosen) + len(varying) <= self._most_terms:
                chosen += varying
        return np.array(chosen, dtype=np.intp)

    def _standard(self, states: Floats) -> Floats:
        return np.asarray((states[:, self.examined] - self._centre) / self._scale)

    def _ordered_with(self, column: int) -> tuple[Indices, Indices]:
        """Return the columns that are never above this one, and never below it, although their ranges overlap."""
        overlaps = (self.high > self.low[column]) & (self.low < self.high[column])
        own = self._trials[:, [column]]
        below, above = np.all(self._trials <= own, axis=0), np.all(self._trials >= own, axis=0)
        ordered = overlaps & (below != above)  # ties are equalities, and rounding could break them one way only
        return np.flatnonzero(below & ordered), np.flatnonzero(above & ordered)

    def _keeps_labels(self, states: Floats, column: int) -> Mask:
        """Entries that always differ must go on differing. A partition must keep each cluster's first member."""
        owner = self.scored.owners[column]
        others = np.setdiff1d(self.scored.columns[owner], [column])
        if not np.any(self._trials[:, others] == self._trials[:, [column]]):
            return np.asarray(np.all(states[:, others] != states[:, [column]], axis=1))
        if owner in self.partitions:
            return np.asarray(np.any(states[:, others[others < column]] == states[:, [column]], axis=1))
        return np.ones(len(states), dtype=bool)

    @cached_property
    def _linear(self) -> tuple[Indices, Floats]:
        """The continuous columns, and the standardised directions in which they do not vary."""
        continuous = ~self.discrete[self.examined]
        return self.examined[continuous], _null_space(self._standard(self._sample)[:, continuous])

    @cached_property
    def _products(self) -> Indices:
        """Squares come first, for fixed lengths; then products, those with the small variables first.

        Two discrete coordinates get no product, as any pair of values that is merely rare would look like a law.
        """
        count, discrete = len(self.examined), self.discrete[self.examined]
        room = max(self._most_terms - count, 0)
        products = ((i, j) for i, j in combinations(range(count), 2) if not (discrete[i] and discrete[j]))
        pairs = [(index, index) for index in range(count)] + list(islice(products, room))
        return np.array(pairs[:room], dtype=np.intp).reshape(-1, 2).T

    def _terms(self, states: Floats) -> Floats:
        standard, (first, second) = self._standard(states), self._products
        return np.hstack([standard, standard[:, first] * standard[:, second]])

    @cached_property
    def _equalities(self) -> tuple[Floats, Floats]:
        """The mean of each coordinate and product, and the weights of the sums that are the same in every draw."""
        terms = self._terms(self._sample)
        spread = np.maximum(terms.std(axis=0), _NEGLIGIBLE)
        return terms.mean(axis=0), _null_space(terms / spread) / spread[:, None]

    def _has_twin(self, column: int) -> bool:
        at = self.examined == column
        return not self.discrete[column] and bool(np.any(np.abs(self._rank_correlations[at][0, ~at]) > _SAME_RANKS))

    @cached_property
    def _rank_correlations(self) -> Floats:
        from scipy.stats import rankdata

        ranks = rankdata(self._sample[:, self.examined], axis=0)
        return np.asarray(np.atleast_2d(np.corrcoef(ranks, rowvar=False)))


def _null_space(terms: Floats) -> Floats:
    """Return, as columns, the directions in which standardised terms do not vary."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(terms, rowvar=False)))
    return np.asarray(directions[:, variances < _CONSTANT])
