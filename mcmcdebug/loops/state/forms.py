"""The forms in which programs hold an array: numpy's or another library's, nested lists, or a dict by index."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.values import SCALARS, Params, as_array, flatten

_OTHER_ARRAYS = (("pandas", "Series"), ("jax", "Array"), ("torch", "Tensor"))


def numbers(value: Any) -> np.ndarray[Any, Any] | None:
    """Return a value as an array, which may be the value itself, if it holds one. A ragged one is flattened."""
    if isinstance(value, dict):
        return _by_index(value)
    if isinstance(value, list | tuple):
        if not value or not isinstance(value[0], (*SCALARS, list, tuple, np.ndarray)):
            return None
    elif not isinstance(value, (*SCALARS, np.ndarray)):
        return _of_other_library(value)
    array = as_array(value)
    if array.dtype == object and is_irregular(value):
        return np.concatenate([np.asarray(row) for row in value if len(row)])
    return array if array.dtype.kind in "biuf" else None


def library_of(value: Any) -> str:
    """Name the library whose array a value is, if that is not numpy."""
    return next(
        (name for name, kind in _OTHER_ARRAYS if isinstance(value, getattr(sys.modules.get(name), kind, ()))), ""
    )


def in_library(library: str, array: np.ndarray[Any, Any], old: Any) -> Any:
    """Return an array as a library's own, with the labels of the `old` one, or its need of a gradient."""
    module = importlib.import_module(library)
    if library == "pandas":
        return module.Series(array, old.index if library_of(old) and len(old) == len(array) else None)
    if library == "torch":
        return module.tensor(array, requires_grad=getattr(old, "requires_grad", False))
    return module.numpy.asarray(array)


def _of_other_library(value: Any) -> np.ndarray[Any, Any] | None:
    library = library_of(value)
    if not library or str(value.dtype).startswith("key"):  # JAX will not show the numbers of a typed key
        return None
    return numbers(np.asarray(value.detach().cpu() if library == "torch" else value))


def is_irregular(value: Any) -> bool:
    """Tell whether a value is a dict or a list of vectors of several lengths, to which no shape does justice."""
    if not isinstance(value, list):
        return isinstance(value, dict)
    if not all(isinstance(row, list | np.ndarray) for row in value) or len(set(map(np.size, map(as_array, value)))) < 2:
        return False
    return all(row.ndim == 1 and row.dtype.kind in "biuf" for row in map(as_array, value))


def filled(like: Any, values: Any) -> Any:
    """Return a copy of an irregular value, with other numbers in it."""
    return _filled(like, iter(flatten(values).tolist()))


def _filled(like: Any, values: Iterator[float]) -> Any:
    if isinstance(like, dict):
        new = {key: _filled(like[key], values) for key in sorted(like)}
        return {key: new[key] for key in like}
    if isinstance(like, np.ndarray):
        return np.fromiter(values, float, like.size).astype(like.dtype).reshape(like.shape)
    if isinstance(like, list):
        return [_filled(entry, values) for entry in like]
    return type(like)(next(values))


def _by_index(value: dict[Any, Any]) -> np.ndarray[Any, Any] | None:
    first = next(iter(value), None)
    if not isinstance(first, int | np.integer | tuple) or not all(isinstance(n, SCALARS) for n in value.values()):
        return None
    indices = as_array(list(value))
    if indices.dtype.kind not in "iu":
        return None
    array = np.array([value[key] for key in sorted(value)])
    shape = [len(np.unique(column)) for column in indices.reshape(len(value), -1).T]
    return array.reshape(shape) if math.prod(shape) == array.size else array


def flattened(model: Model) -> Model:
    """Return the same model, with one vector for each param that is a list of rows of unequal length.

    The program keeps its own rows, into which that vector is written. The model's functions get rows again.
    """
    last: dict[str, Any] = {}

    @wraps(simulate := model.simulator)
    def flat_simulate(*arguments: Any, **options: Any) -> tuple[Params, Any]:
        params, data = simulate(*arguments, **options)
        last.update({name: value for name, value in params.items() if name in last or _is_ragged(value)})
        return {name: numbers(value).ravel() if name in last else value for name, value in params.items()}, data  # type: ignore[union-attr]

    def with_rows(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(params: Params, data: Any, *more: Any) -> Any:
            rows = {name: _in_rows(params[name], like, data) for name, like in last.items() if name in params}
            return function({**params, **rows}, data, *more)

        return call

    return replace(
        model,
        simulate=flat_simulate,
        log_joint=model.log_joint and with_rows(model.log_joint),
        simulate_data=model.simulate_data and with_rows(model.simulate_data),
        statistics={name: with_rows(statistic) for name, statistic in model.statistics.items()},
    )


def _is_ragged(value: Any) -> bool:
    return isinstance(value, list) and is_irregular(value)


def _in_rows(vector: Any, like: list[Any], data: Any) -> list[Any]:
    """The rows are as long as those of a list in the data, or else as those of the last simulation."""
    for rows in (*_lists_of_rows(data), like):
        if sum(map(len, rows)) == len(vector):
            cell, kind = flatten(like)[:1].astype(vector.dtype), type(like[0])
            blank = [cell.repeat(len(row)).tolist() if kind is list else cell.repeat(len(row)) for row in rows]
            return list(filled(blank, vector))
    raise UsageError("rows of unequal length in params must have fixed lengths, or those of a list of rows in the data")


def _lists_of_rows(data: Any) -> Iterator[list[Any]]:
    if isinstance(data, list) and all(hasattr(row, "__len__") for row in data):
        yield data
    elif isinstance(data, Mapping | tuple):
        for part in data.values() if isinstance(data, Mapping) else data:
            yield from _lists_of_rows(part)
