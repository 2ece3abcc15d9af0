"""Small, plain states from ``simulate``, fit to be written into a test."""

import math
from typing import Any

import numpy as np

from mcmcdebug.api.reproducer import source
from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.results import Finding
from mcmcdebug.core.sampler import Sampler, Update
from mcmcdebug.core.values import Case, flatten, same, with_values
from mcmcdebug.execution.user_code import UserCode

_SMALL_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)
# Where a fault does not show on the least data, it nearly always does on this much.
_AMPLE_SIZE = 8
# States drawn at each size, of which the plainest are tried first.
DRAWS = 32


class States:
    """Draws at each of `sizes`, the least first. The last size, None, is the usual one; `ample` is an index.

    Data that are `private`, wholly or in part, are not to be written out. They are left unrounded, and `made_by` has
    the seed and the size from which ``simulate`` gives each state, by its `id`.
    """

    def __init__(self, user: UserCode, seed: int, *, private: bool) -> None:
        self.user, self.seed, self.private = user, seed, private
        self.made_by: dict[int, tuple[int, int | None]] = {}
        small = [size for size in _SMALL_SIZES if size < (user.model.data_size or 0)]
        self.sizes = [*small, None]
        self.ample = sum(size < _AMPLE_SIZE for size in small)
        self._drawn: dict[int, list[Case]] = {}

    def drawn(self, index: int) -> list[Case]:
        """Return the draws at one size, the plainest first: none if ``simulate`` fails or they cannot be written."""
        if index not in self._drawn:
            rng = self.user.seeded(seeds.derive(self.seed, "shrink", index))
            try:
                cases = [case for draw in range(DRAWS) if (case := self._draw(rng, draw, self.sizes[index]))]
            except (UsageError, UserCodeError) as error:  # it need not work at a size that we chose
                if isinstance(error, UserCodeError) and error.hung:
                    raise
                cases = []
            self._drawn[index] = sorted(cases, key=_complexity)
        return self._drawn[index]

    def _draw(self, rng: np.random.Generator, draw: int, size: int | None) -> Case | None:
        if not (self.private and self.user.simulated):
            case = self.user.simulate(rng, size)
            return case if source.is_writable(Case(case.params, None if self.private else case.data)) else None
        case, again = (self.user.simulate(np.random.default_rng(draw), size) for _ in range(2))
        if not same(case, again):  # it draws from another generator too
            return None
        self.made_by[id(case)] = draw, size
        return case

    def at(self, size: int, draw: int, digits: int = 2) -> Case | None:
        """Return one draw with fewer digits, where that cannot break an equality that the model's draws obey."""
        if draw >= len(self.drawn(size)):
            return None
        exact, density = self.drawn(size)[draw], self.user.log_joint_or_nan
        if self.private and self.user.simulated:
            return exact
        params, here = rounded(exact.params, digits), density(*exact)
        changed = [name for name in params if not same(params[name], exact.params[name])]
        # A variable that `log_joint` ignores may be a function of the others, which must then stay as they are.
        if any(density(exact.params | {name: params[name]}, exact.data) == here for name in changed):
            params = exact.params
        plain = Case(params, exact.data if self.private else rounded(exact.data, digits))
        return plain if math.isfinite(density(*plain)) else exact


def stands_alone(states: States, update: Update, finding: Finding) -> bool:
    """Tell whether comparing this one update with ``log_joint`` is fair, and quick.

    Where a variable is collapsed, even the mended update would disagree, and the test could never pass.
    """
    cases = next(filter(None, map(states.drawn, reversed(range(len(states.sizes))))), None)
    if cases is None:
        return False
    assert isinstance(states.user.sampler, Sampler)
    moves, params = _moves(states, cases), cases[0].params
    moved = set(states.user.sampler.fixed).union(*moves.values())
    if not (moved >= params.keys() and moves[update.name] >= set(finding.variables)):
        return False
    # A discrete block is audited by following every path, which is slow unless we can make it small.
    discrete = any(np.asarray(params[name]).dtype.kind != "f" for name in moves[update.name])
    return not (discrete and finding.check == "audit" and len(states.sizes) == 1)


def _moves(states: States, cases: list[Case]) -> dict[str, set[str]]:
    """Return the variables that each update is seen to change."""
    user = states.user
    rng = user.seeded(seeds.derive(states.seed, "shrink"))
    moves: dict[str, set[str]] = {update.name: set() for update in user.updates}
    for case in cases:
        for update, before, after in user.fresh(case).moves(rng, user.updates):
            moves[update.name] |= {name for name, value in after.items() if not same(value, before[name])}
    return moves


def _complexity(case: Case) -> tuple[int, float]:
    """Prefer few numbers, and those near one or zero."""
    numbers = np.abs(flatten(case))
    return numbers.size, float(np.nan_to_num(np.abs(np.log(numbers[numbers > 0])).sum(), nan=np.inf))


def rounded(value: Any, digits: int) -> Any:
    """Keep `digits` significant digits, which keeps signs, zeros and symmetry. Leave a simplex or a sphere alone."""
    if type(value) is dict:
        return {key: rounded(item, digits) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(rounded(list(value), digits))
    if type(value) is list and not all(isinstance(item, float) for item in value):
        return [rounded(item, digits) for item in value]
    array = np.asarray(value)
    if array.dtype.kind != "f" or _has_whole_totals(array):
        return value
    return with_values(value, np.array([float(f"{x:.{digits}g}") for x in array.flat]))


def _has_whole_totals(array: Any) -> bool:
    axes = (*range(array.ndim), None)
    totals = [powers.sum(axis) for axis in axes for powers in (array, np.square(array))]
    return array.size > 1 and any(np.allclose(total, np.round(total)) for total in totals)
