"""A drawn number that notes what it is compared with, so that a threshold can be read and need not be searched for.

What it notes is only a hint: it is lost in ``math.log``, and whoever uses it must try both sides.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMBERS = (int, float, np.floating, np.integer)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)
_REFLECTED = {np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__"}


class Noted(float):
    """A monotone function of one draw. `note` takes a threshold for this number, and records it for the draw."""

    note: Callable[[float], None]

    def __new__(cls, value: float, note: Callable[[float], None] = lambda threshold: None) -> "Noted":
        number = super().__new__(cls, value)
        number.note = note
        return number

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [float(value) if isinstance(value, Noted) else value for value in inputs]
        result = getattr(ufunc, method)(*plain, **options)
        if ufunc is np.log and isinstance(result, float):
            return _NotedScalar(result, lambda threshold: self.note(float(np.exp(threshold))))
        if ufunc in _COMPARISONS:
            self._compared(plain[1] if inputs[0] is self else plain[0])
        # A numpy scalar on the left comes here, as in `level = log_p - rng.exponential()`.
        if ufunc in _REFLECTED and method == "__call__" and not options and isinstance(inputs[0], np.float64):
            return getattr(_NotedScalar(self, self.note), _REFLECTED[ufunc])(plain[0])
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.searchsorted and len(args) > 1 and args[1] is self:
            self._compared(np.asarray(args[0]))
        others = [kind for kind in types if not issubclass(kind, Noted)]
        return np.empty(0).__array_function__(function, others, args, options)

    def _compared(self, other: Any) -> None:
        if isinstance(other, _NUMBERS):
            self.note(float(other))
        elif isinstance(other, np.ndarray) and other.dtype.kind == "f":
            for threshold in other.ravel()[:64]:
                self.note(float(threshold))

    def _plain(self) -> Any:
        """Return the number that the user's code would have had."""
        return float(self)

    def _then(self, result: Any, other: Any, undo: Callable[[float], float]) -> Any:
        if not (isinstance(other, _NUMBERS) and other and isinstance(result, float)):
            return result
        kind = _NotedScalar if isinstance(result, np.floating) else Noted
        return kind(result, lambda threshold: self.note(undo(threshold)))

    def __lt__(self, other: Any) -> Any:
        self._compared(other)
        return self._plain() < other

    def __le__(self, other: Any) -> Any:
        self._compared(other)
        return self._plain() <= other

    def __gt__(self, other: Any) -> Any:
        self._compared(other)
        return self._plain() > other

    def __ge__(self, other: Any) -> Any:
        self._compared(other)
        return self._plain() >= other

    def __int__(self) -> int:
        self.note(math.floor(float(self)))
        self.note(math.ceil(float(self)))
        return int(float(self))

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> Any:
        return self._then(self._plain() + other, other, lambda threshold: threshold - other)

    def __sub__(self, other: Any) -> Any:
        return self._then(self._plain() - other, other, lambda threshold: threshold + other)

    def __rsub__(self, other: Any) -> Any:
        return self._then(other - self._plain(), other, lambda threshold: other - threshold)

    def __mul__(self, other: Any) -> Any:
        return self._then(self._plain() * other, other, lambda threshold: threshold / other)

    __radd__, __rmul__ = __add__, __mul__


class _NotedScalar(Noted):
    """Stands for a numpy scalar, whose comparisons give numpy's booleans, and which has numpy's methods."""

    def _plain(self) -> Any:
        return np.float64(float(self))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain(), name)
