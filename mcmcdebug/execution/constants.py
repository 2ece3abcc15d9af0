"""Share the large arrays that are the same in every simulation, such as a design matrix, in place of copying them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, clone, leaves, shared
from mcmcdebug.execution.calls import Calls

Exercise = Callable[[Case, np.random.Generator], object]

# A smaller array is copied in less time than an ordinary update takes.
LARGE_BYTES = 1_000_000
# Simulations in which an array must be the same, and sweeps or draws that must run while it is read-only.
PROBES = 3
# How many numbers of the user's own array are compared on each later call, in case it is a buffer that is refilled.
SPOT_CHECKS = 64


@dataclass(frozen=True)
class _Constant:
    original: NDArray[Any]
    shared: NDArray[Any]

    def matches(self, array: NDArray[Any]) -> bool:
        if array is self.original:
            spots = slice(None, None, array.size // SPOT_CHECKS)
            return np.array_equal(array.flat[spots], self.shared.flat[spots], equal_nan=True)
        return self.equals(array)

    def equals(self, array: NDArray[Any]) -> bool:
        if array.dtype != self.shared.dtype:
            return False
        return np.array_equal(array, self.shared) or np.array_equal(array, self.shared, equal_nan=True)


class Constants:
    """The constants at each data size. They are read-only, so none is shared if the user's code writes to one."""

    def __init__(self) -> None:
        self._known: dict[int | None, list[_Constant]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has other arrays.
        return Constants, ()

    def among(self, user: Calls, data: Any, size: int | None, exercise: Exercise) -> dict[int, NDArray[Any]]:
        """Return the shared stand-ins for the constant arrays in freshly simulated `data`, by the `id` of those."""
        if size not in self._known:
            self._known[size] = []
            if user.simulated and _large(data):
                self._known[size] = _find(user, data, size, exercise)
        return _stand_ins(self._known[size], data)


def _large(data: Any) -> list[NDArray[Any]]:
    return [leaf for leaf in leaves(data) if leaf.nbytes >= LARGE_BYTES]


def _stand_ins(constants: list[_Constant], data: Any) -> dict[int, NDArray[Any]]:
    if not constants:
        return {}
    return {id(array): c.shared for array in _large(data) for c in constants if c.matches(array)}


def _find(user: Calls, data: Any, size: int | None, exercise: Exercise) -> list[_Constant]:
    constants = [_Constant(array, shared(array)) for array in _large(data)]
    with seeds.preserved(user.private_streams):
        rng = user.seeded(seeds.derive(0, "constants"))
        try:
            for _ in range(PROBES):
                params, data = user.raw_simulation(rng, size)
                constants = [c for c in constants if any(map(c.equals, _large(data)))]
            if constants:
                exercise(Case(clone(dict(params)), clone(data, _stand_ins(constants, data))), rng)
        except UserCodeError:
            return []
    return constants
