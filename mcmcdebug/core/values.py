"""Copy, compare and describe the user's params and data."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Params = dict[str, Any]
Floats = NDArray[np.float64]

# The user's code may work in float32. One result is then off by up to this share of its size, and one that has been
# through many operations, as a cache that is kept up by increments has, by up to the second.
ROUNDING, GATHERED_ROUNDING = 1e-6, 1e-5
# The same two in float64, as for exp(log(x)) and for a sum that is taken in another order.
ROUNDING_64, GATHERED_64 = 1e-12, 1e-9

_IMMUTABLE = frozenset({float, int, bool, str, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_})
SCALARS = (int, float, np.generic)
# Objects can refer to each other in a ring; numbers deeper than this are not looked for.
DEEPEST = 6

_SHARED: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
_NOTHING: Mapping[int, Any] = MappingProxyType({})


class Case(NamedTuple):
    """A state and its data. From ``simulate``, `params` is an exact posterior draw given `data`."""

    params: Params
    data: Any

    def changed(self, name: str, values: Any, at: Any = ...) -> "Case":
        """Return the case with other numbers in one variable: in all of it, or `at` some of its flattened indices."""
        numbers = flatten(self.params[name])
        numbers[at] = values
        return Case(self.params | {name: with_values(self.params[name], numbers)}, self.data)


def shared(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only copy of constant data. `clone` hands it on as it is, and `leaves` passes it over."""
    constant = array.copy()
    constant.flags.writeable = False
    _SHARED[id(constant)] = constant
    return constant


def clone(value: Any, replacing: Mapping[int, Any] = _NOTHING) -> Any:
    """Copy deeply. Arrays and dicts, which are nearly all that we meet, avoid the cost of `copy.deepcopy`.

    `replacing` gives, by `id`, arrays that are not to be copied, and what takes their place.
    """
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray and value.dtype != object:
        if _is_shared(value):
            return value
        return replacing[id(value)] if replacing and id(value) in replacing else value.copy()
    if kind is dict:
        return {key: item if type(item) in _IMMUTABLE else clone(item, replacing) for key, item in value.items()}
    try:
        return copy.deepcopy(value, {**_SHARED, **replacing})
    except Exception:  # it holds a lock, a pointer, an open file or a module; libraries differ in what they raise
        return _piecemeal(value, replacing)


def _is_shared(array: NDArray[Any]) -> bool:
    return not array.flags.writeable and id(array) in _SHARED


def _piecemeal(value: Any, replacing: Mapping[int, Any]) -> Any:
    """Copy the arrays in something that cannot be copied whole, and share the rest."""
    if type(value) in (list, tuple):
        return type(value)(clone(item, replacing) for item in value)
    try:
        duplicate = copy.copy(value)
    except Exception:
        return value
    for name, part in attributes(value).items():
        if isinstance(part, np.ndarray) and duplicate is not value:
            object.__setattr__(duplicate, name, clone(part, replacing))
    return duplicate


def attributes(value: Any) -> dict[str, Any]:
    """Return what an object holds, in its ``__dict__`` or its slots. Code holds nothing."""
    if callable(value) or isinstance(value, ModuleType):
        return {}
    slots = (getattr(kind, "__slots__", ()) for kind in type(value).__mro__)
    names = [name for some in slots for name in ([some] if isinstance(some, str) else some) if name[:2] != "__"]
    return {name: getattr(value, name) for name in names if hasattr(value, name)} | getattr(value, "__dict__", {})


def leaves(value: Any, depth: int = 0) -> Iterator[NDArray[Any]]:
    """Yield the numbers inside any nest of containers and objects, as arrays. Those that are `shared` are left out."""
    if isinstance(value, SCALARS) or hasattr(value, "__array__"):
        value = np.asarray(value)
        if value.dtype.kind in "biuf":
            if not _is_shared(value):
                yield value
            return
    if depth < DEEPEST:
        for part in _parts(value):
            yield from leaves(part, depth + 1)


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return list(value.flat)
        return [value[field] for field in value.dtype.names or ()]
    if isinstance(value, Counter | defaultdict):  # a count of 0 is as good as no entry, and they come in any order
        return [value[key] for key in sorted(value, key=repr) if not isinstance(value[key], SCALARS) or value[key]]
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | deque):
        return value
    return attributes(value).values()


def flatten(value: Any) -> Floats:
    """Return every number inside `value` as one vector."""
    parts = [leaf.ravel() for leaf in leaves(value)]
    return np.concatenate(parts, dtype=float) if parts else np.empty(0)


def same(a: Any, b: Any, *, rtol: float = 0.0) -> bool:
    """Tell whether two values hold the same numbers, to within `rtol` of the largest of them."""
    if type(a) is type(b) is np.ndarray and a.dtype == b.dtype != object and a.tobytes() == b.tobytes():
        return True
    x, y = flatten(a), flatten(b)
    if x.shape != y.shape:
        return False
    if (x == y).all() or np.array_equal(x, y, equal_nan=True):
        return True
    largest = np.abs(x[np.isfinite(x)]).max(initial=0.0)
    return rtol > 0 and bool(np.allclose(x, y, rtol=0, atol=rtol * largest, equal_nan=True))


def differs(old: Floats, new: Floats, rtol: float = 0.0) -> NDArray[np.bool_]:
    """Tell which numbers have changed by `rtol` of their size or more. NaN is the same as NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray((old != new) & ~(np.abs(new - old) < rtol * np.abs(old)) & ~(np.isnan(old) & np.isnan(new)))


def alike(a: Any, b: Any) -> bool:
    """Tell whether two things that a sampler holds are the same but for rounding. They may be flags or histories."""
    if a is b or isinstance(a, str) or isinstance(b, str):
        return a is b or (type(a) is type(b) and a == b)
    return not (isinstance(a, list) and isinstance(b, list) and len(a) != len(b)) and same(a, b, rtol=GATHERED_ROUNDING)


def with_values(template: Any, values: Floats) -> Any:
    """Return `values` in the shape and type of `template`. A whole-numbered type is kept only if they fit in it."""
    if isinstance(template, float):
        return type(template)(values.item())
    if type(template) is np.ndarray and template.dtype.kind == "f":
        return values.reshape(template.shape).astype(template.dtype)
    array = np.asarray(template)
    shaped = values.reshape(array.shape).astype(array.dtype)
    if array.dtype.kind != "f" and (shaped.ravel() != values).any():
        shaped = values.reshape(array.shape).copy()
    if isinstance(template, list | tuple) or type(template) in (float, int, bool):
        return shaped.tolist()
    if isinstance(template, np.generic):
        return shaped[()]
    return shaped if type(template) is np.ndarray else _filled(template, shaped)


def _filled(template: Any, array: NDArray[Any]) -> Any:
    """Put numbers into a copy of a Series, a DataFrame, a tensor or the like. If it refuses, they stay an array."""
    if hasattr(template, "new_tensor"):  # torch does not take an array in an assignment
        return template.new_tensor(array)
    with suppress(TypeError, ValueError, IndexError):
        filled = copy.deepcopy(template)
        filled[:] = array
        if np.array_equal(np.asarray(filled), array, equal_nan=True):
            return filled
    return array


def coordinate(name: str, shape: tuple[int, ...], index: int) -> str:
    """Name one number in a variable as the user would write it: ``mu``, ``mu[1]``, ``w[0, 2]``."""
    return f"{name}[{', '.join(map(str, np.unravel_index(index, shape)))}]" if shape else name


def quoted(names: Iterable[str], *, most: int = 5, mark: str = "`") -> str:
    """List names in a sentence, each between two of `mark`."""
    words = [f"{mark}{name}{mark}" for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def show(params: Params | None, data: Any) -> str:
    """Write a state briefly, for a finding."""
    with np.printoptions(precision=6, threshold=30, edgeitems=4, linewidth=100, legacy="1.25"):
        lines = [f"data = {data!r}"] if params is None else [f"params = {params!r}", f"data = {data!r}"]
    return "\n".join(line if len(line) <= 600 else f"{line[:600]} ..." for line in lines)


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """Convert to an array; a ragged list becomes one of objects, which is then refused as not numeric."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.empty(1, dtype=object)


def described(value: Any) -> str:
    """Say what sort of thing a function returned."""
    if value is None:
        return "None"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value[:5])})"
    return f"one {type(value).__name__}"
