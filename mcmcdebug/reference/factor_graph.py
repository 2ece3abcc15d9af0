"""Exact answers for a discrete factor graph."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.seeds import Seed
from mcmcdebug.core.settings import require_known
from mcmcdebug.core.values import Floats, Params, quoted
from mcmcdebug.reference.answer import MOST_DRAWS, generator, require_size
from mcmcdebug.reference.elimination import Table, backtrack, eliminate, elimination_order, joints, summed


class FactorGraph:
    """The distribution p(x) = product of the factors / Z, over variables that each take the values 0, 1, ...

    Parameters
    ----------
    variables
        How many values each variable has, by name.
    factors
        Pairs of some names and a table with an axis for each of them. Zeros are allowed.
    log
        Whether the tables hold logs.

    Raises
    ------
    UsageError
        At once, if variable elimination would need tables of over 10 million entries in all.
    """

    def __init__(
        self,
        variables: Mapping[str, int],
        factors: Iterable[tuple[str | Sequence[str], ArrayLike]],
        *,
        log: bool = False,
    ) -> None:
        if not isinstance(variables, Mapping) or not all(isinstance(n, Integral) and n > 0 for n in variables.values()):
            raise UsageError('variables must be a dict of how many values each has, such as {"a": 2, "b": 3}')
        self.variables = {name: int(size) for name, size in variables.items()}
        self.log_factors = tuple(self._factor(factor, log) for factor in factors)
        order = elimination_order(self.variables, (scope for scope, _ in self.log_factors))
        self._index = {name: index for index, name in enumerate(order)}
        self._sizes = [self.variables[name] for name in order]
        numbered = [([self._index[name] for name in scope], table) for scope, table in self.log_factors]
        self._tables = [Table(tuple(sorted(scope)), table.transpose(np.argsort(scope))) for scope, table in numbered]

    def __repr__(self) -> str:
        return f"FactorGraph({len(self.variables):,} variables, {len(self.log_factors):,} factors)"

    def given(self, evidence: Mapping[str, int]) -> "FactorGraph":
        """Return the graph of the other variables, conditional on `evidence`."""
        require_known(evidence, self.variables, "variable")
        for name, value in evidence.items():
            if value not in range(self.variables[name]):
                raise UsageError(f"`{name}` takes the values 0 to {self.variables[name] - 1}, not {value!r}")
        factors = [
            (
                [name for name in scope if name not in evidence],
                table[tuple(int(evidence[name]) if name in evidence else slice(None) for name in scope)],
            )
            for scope, table in self.log_factors
        ]
        return FactorGraph({name: n for name, n in self.variables.items() if name not in evidence}, factors, log=True)

    def log_partition(self) -> float:
        """Return log Z."""
        return self._summed_out[1]

    def partition(self) -> float:
        """Return Z, which overflows on a large graph where `log_partition` does not."""
        return float(np.exp(self.log_partition()))

    def log_probability(self, assignment: Mapping[str, int]) -> float:
        """Return the log probability that some variables, or all, take these values."""
        self._require_possible()
        return self.given(assignment).log_partition() - self.log_partition()

    def probability(self, assignment: Mapping[str, int]) -> float:
        """Return the probability that some variables, or all, take these values."""
        return math.exp(self.log_probability(assignment))

    def marginal(self, *names: str) -> Floats:
        """Return the joint probabilities of these variables, with an axis for each."""
        require_known(names, self.variables, "variable")
        if not names or len(set(names)) < len(names):
            raise UsageError(f"marginal takes one or more different names, not {names!r}")
        indices = [self._index[name] for name in names]
        table = self._joints[min(indices)]
        if set(indices) <= set(table.scope):
            return summed(table, indices).copy()
        # A constant factor changes no probability, and makes the variables meet in one table.
        elimination_order(self.variables, [*(scope for scope, _ in self.log_factors), names])
        tie = names, np.zeros([self.variables[name] for name in names])
        return FactorGraph(self.variables, [*self.log_factors, tie], log=True).marginal(*names)

    def marginals(self) -> dict[str, Floats]:
        """Return the probabilities of each variable's values."""
        return {name: self.marginal(name) for name in self.variables}

    def most_probable(self) -> dict[str, int]:
        """Return the MAP assignment, or one of them if several tie."""
        self._require_possible()
        conditionals, _ = eliminate(self._sizes, self._tables, np.maximum.reduce)
        states = backtrack(conditionals, 1, lambda logs: logs.argmax(axis=0))
        return {name: int(states[self._index[name], 0]) for name in self.variables}

    def draw(self, size: int, *, rng: Seed = None) -> dict[str, NDArray[np.intp]]:
        """Return `size` exact, independent draws of each variable."""
        require_size(size, least=1)
        if size * len(self.variables) > MOST_DRAWS:
            raise UsageError(f"{size:,} draws of {len(self.variables):,} variables is over {MOST_DRAWS:,} values")
        self._require_possible()
        stream = generator(rng)

        def choose(logs: Floats) -> NDArray[np.intp]:
            below = np.exp(logs).cumsum(axis=0)
            return np.asarray((below <= stream.random(size) * below[-1]).sum(axis=0))

        states = backtrack(self._summed_out[0], size, choose)
        return {name: states[self._index[name]] for name in self.variables}

    def model(self, *, observed: Iterable[str] = (), vector: str | None = None) -> Model:
        """Return the graph as a `Model`, so that a sampler for it can be checked.

        Parameters
        ----------
        observed
            Variables that are simulated as the data, a dict by name. Without any, the data is None.
        vector
            By default params has an integer for each other variable. With this, it has one array of them, in their
            order, under this name.
        """
        seen = [observed] if isinstance(observed, str) else list(observed)
        require_known(seen, self.variables, "variable")
        self._require_possible()
        hidden = [name for name in self.variables if name not in seen]
        if not hidden:
            raise UsageError("a model needs at least one variable that is not observed")

        def simulate(rng: np.random.Generator) -> tuple[Params, Any]:
            state = {name: int(values[0]) for name, values in self.draw(1, rng=rng).items()}
            params = {name: state[name] for name in hidden}
            data = {name: state[name] for name in seen} or None
            return params if vector is None else {vector: np.array(list(params.values()))}, data

        def log_joint(params: Params, data: Any) -> float:
            free = params if vector is None else dict(zip(hidden, np.asarray(params[vector]).tolist(), strict=True))
            state = free | (data or {})
            if not all(0 <= state[name] < size and state[name] % 1 == 0 for name, size in self.variables.items()):
                return -math.inf
            return float(sum(table[tuple(int(state[name]) for name in scope)] for scope, table in self.log_factors))

        return Model(simulate, log_joint)

    @cached_property
    def _summed_out(self) -> tuple[list[Table], float]:
        return eliminate(self._sizes, self._tables, np.logaddexp.reduce)

    @cached_property
    def _joints(self) -> list[Table]:
        self._require_possible()
        return joints(self._summed_out[0])

    def _require_possible(self) -> None:
        if self.log_partition() == -math.inf:
            raise UsageError("every assignment has probability zero: the factors, or the evidence, rule them all out")

    def _factor(self, factor: tuple[str | Sequence[str], ArrayLike], log: bool) -> tuple[tuple[str, ...], Floats]:
        try:
            names, values = factor
            scope, table = (names,) if isinstance(names, str) else tuple(names), np.array(values, dtype=float)
        except (TypeError, ValueError):
            raise UsageError('a factor is some names and a table, such as (("a", "b"), [[1, 2], [3, 4]])') from None
        require_known(scope, self.variables, "variable")
        if len(set(scope)) < len(scope):
            raise UsageError(f"the factor on {quoted(scope)} names a variable twice")
        if table.shape != (shape := tuple(self.variables[name] for name in scope)):
            raise UsageError(f"the factor on {quoted(scope)} must have shape {shape}, not {table.shape}")
        if not log:
            with np.errstate(all="ignore"):
                np.log(table, out=table)
        if not (table < np.inf).all():
            raise UsageError(f"the factor on {quoted(scope)} has a weight that is negative, infinite or NaN")
        table.flags.writeable = False
        return scope, table
