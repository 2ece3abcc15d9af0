"""Put a param into a program in the form that the program uses, and read it back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmcdebug.loops.state.forms import filled, in_library, is_irregular, library_of, numbers
from mcmcdebug.loops.state.places import MISSING, Place, Scope

FORMS: dict[str, Callable[[Any], Any]] = {
    "reciprocal": lambda x: 1 / x,
    "root": np.sqrt,
    "square": np.square,
    "reciprocal root": lambda x: x**-0.5,
    "reciprocal square": lambda x: x**-2,
    "log": np.log,
    "exp": np.exp,
    "half log": lambda x: np.log(x) / 2,
    "log odds": lambda x: np.log(x / (1 - x)),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}
"""The functions of a param that programs work with in its place: a precision for a variance, say."""


def in_form(form: str, value: Any) -> np.ndarray[Any, Any]:
    """Return one of `FORMS` of a value."""
    with np.errstate(all="ignore"):
        return np.asarray(FORMS[form](np.asarray(value, float)))


@dataclass(frozen=True)
class Holder:
    """A place that holds a param, and how.

    Attributes
    ----------
    kind, inner
        The type of the object there and, for a list or tuple, that of its entries.
    in_place
        Whether the program only ever changes the object itself, so that others may be holding on to it.
    library
        Whose kind of array it is, if not numpy's.
    form
        Which of `FORMS` of the param it holds, if not the param itself.
    """

    place: Place
    kind: type
    inner: type | None
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    in_place: bool
    library: str
    form: str

    @classmethod
    def like(cls, place: Place, value: Any, in_place: bool = False, form: str = "") -> "Holder":
        """Describe a place by what the program has put there."""
        array = numbers(value)
        assert array is not None
        inner = type(value[0]) if isinstance(value, list | tuple) else None
        return cls(
            place,
            type(value),
            inner,
            array.dtype,
            array.shape,
            in_place and isinstance(value, list | dict | np.ndarray),
            library_of(value),
            form,
        )

    def put(self, scope: Scope, value: Any, *, rebind: bool = False) -> None:
        """Write a value. With `rebind`, the object that was there is left alone."""
        new = self.converted(value, scope)
        old = scope.get(self.place) if self.in_place and not rebind else MISSING
        if isinstance(old, np.ndarray) and old.shape == np.shape(new):
            old[...] = new
        elif isinstance(old, list):
            old[:] = new
        elif isinstance(old, dict):
            old.update(new)
        else:
            scope.put(self.place, new)

    def converted(self, value: Any, scope: Scope) -> Any:
        """Return a copy of a value, of the program's own type and shape."""
        if self.kind in (float, np.float64) and isinstance(value, float) and not self.form:
            return self.kind(value)
        if self.kind in (list, dict) and is_irregular(old := scope.get(self.place)):
            return filled(old, value)
        array = in_form(self.form, value) if self.form else np.array(value)
        if self.dtype.kind == "f" or array.dtype.kind != "f" or (array == np.rint(array)).all():
            array = array.astype(self.dtype, copy=False)
        if array.ndim != len(self.shape):  # a column, or a number in an array
            is_vector = sum(length != 1 for length in self.shape) == 1
            array = array.reshape([1 if length == 1 else -1 for length in self.shape] if is_vector else self.shape)
        if self.library:
            return in_library(self.library, array, scope.get(self.place))
        if self.inner is not None:
            entries = array.tolist() if self.inner in (list, float, int, bool) else list(array)
            return getattr(self.kind, "_make", self.kind)(entries)
        if issubclass(self.kind, np.ndarray):
            return array.view(self.kind)
        return array[()] if issubclass(self.kind, np.generic) else array.item()


@dataclass(frozen=True)
class Variable:
    """A param, with the places that hold its present value before each statement of a pass.

    Its `origins` are the variables of the set-up that its start is copied from, as ``x0`` in ``x = x0.copy()``.
    """

    name: str
    holders: tuple[tuple[Holder, ...], ...]
    origins: tuple[Holder, ...] = ()

    @property
    def home(self) -> Place:
        """Where it is at the top of a pass."""
        return self.holders[0][0].place

    def put(self, scope: Scope, position: int, value: Any) -> None:
        """Write it in every place."""
        for holder in self.holders[position]:
            holder.put(scope, value)

    def get(self, scope: Scope, position: int, like: Any = None) -> Any:
        """Read it, in the shape and type of `like` if that will hold it. What is no number is returned as it is."""
        value = scope.get(self.holders[position][0].place)
        if isinstance(value, float) and isinstance(like, float):
            return value
        if type(value) is type(like) is np.ndarray and (value.shape, value.dtype) == (like.shape, like.dtype):
            return value.copy()[()]
        array = numbers(value)
        if array is None:
            return like if value is MISSING else value
        if is_irregular(like):
            return filled(like, array)
        return _shaped(np.array(array), array if like is None else np.asarray(like))


def _shaped(array: np.ndarray[Any, Any], like: np.ndarray[Any, Any]) -> Any:
    if array.size == like.size:
        array = array.reshape(like.shape)
    if like.dtype.kind == "f" or array.dtype.kind != "f" or (array == np.rint(array)).all():
        array = array.astype(like.dtype, copy=False)
    return array if array.ndim else array.item()
