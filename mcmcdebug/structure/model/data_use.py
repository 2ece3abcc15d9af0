"""Find the numbers in the data that make no difference to something, by changing them one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import ROUNDING_64, Case, Floats, as_array, coordinate, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, usual_sample

Path = tuple[Any, ...]
"""The keys that lead from the data to one array in it."""

# Each number tried costs a call. Loops go wrong at their ends, so a long array is tried there and at even steps.
MOST_TRIED = 300
# A mask or a rare case may hide a number in one data set, so it must make no difference in this many.
DATA_SETS = 4
# To see whether a sampler reads a number, it is moved by this many ranges, and the chain run for this many sweeps.
FAR, SWEEPS, MOST_SWEPT = 10.0, 4, 24


class Element(NamedTuple):
    """One number in the data: the array that holds it, that array's shape, and its flat index there."""

    path: Path
    shape: tuple[int, ...]
    position: int


def arrays(data: Any, path: Path = ()) -> Iterator[tuple[Path, NDArray[Any]]]:
    """Yield the arrays of numbers in a nest of dicts, lists and tuples.

    Other objects are not looked into; nor is a subclass, such as a masked array, which a plain one cannot stand for.
    """
    is_numbers = type(data) is np.ndarray or isinstance(data, np.generic | int | float)
    if is_numbers or (isinstance(data, list) and _is_flat(data)):
        if (array := as_array(data)).dtype.kind in "biuf" and array.size:
            yield path, array
    elif type(data) in (dict, list, tuple):
        for key, part in data.items() if isinstance(data, dict) else enumerate(data):
            yield from arrays(part, (*path, key))


def replaced(data: Any, path: Path, array: NDArray[Any]) -> Any:
    """Return the data with another array at `path`. What is not on the way there is shared."""
    if not path:
        if isinstance(data, np.ndarray):
            return array
        return array[()] if isinstance(data, np.generic) else array.tolist()
    parts = dict(data) if isinstance(data, dict) else list(data)
    parts[path[0]] = replaced(data[path[0]], path[1:], array)
    return type(data)(parts)


def elements(data: Any, others: Sequence[Any] = (), most: int = MOST_TRIED) -> list[Element]:
    """List finite numbers of the data. With `others`, only those that differ in some other data set."""
    elsewhere, found = [dict(arrays(other)) for other in others], []
    for path, array in arrays(data):
        alike = [other[path] for other in elsewhere if path in other and other[path].shape == array.shape]
        varies = np.any([other != array for other in alike], axis=0) if alike else True
        found += [Element(path, array.shape, int(index)) for index in np.flatnonzero(np.isfinite(array) & varies)]
    if len(found) <= most:
        return found
    ends = most // 4
    spaced = np.linspace(ends, len(found) - ends - 1, most - 2 * ends).astype(int)
    return [*found[:ends], *(found[index] for index in spaced), *found[-ends:]]


def ignored(score: Callable[[Any], Floats], data: Any, candidates: Iterable[Element], noise: float) -> list[Element]:
    """Return those of `candidates` that can be changed while no number of ``score(data)`` moves by over `noise`."""
    held, before = dict(arrays(data)), score(data)

    def matters(element: Element) -> bool:
        value = held[element.path].flat[element.position]
        x = float(value)
        others = [not value] if isinstance(value, np.bool_) else sorted({x + 1, -x - 1, 0, x - 1} - {x})[::-1]
        scores = (score(_with_value(data, held[element.path], element, other)) for other in others)
        # A value may be refused, as by a declared bound, and never be used.
        moved = (not np.all(np.abs(after - before) <= noise) for after in scores if not np.isnan(after).any())
        return next(moved, True) or any(moved)

    return [element for element in candidates if not matters(element)]


def never_read(context: Context, prior: PriorSample) -> tuple[list[Element], int]:
    """Return the numbers in the data that never change the value of ``log_joint``, and how many were tried."""
    prior = prior.ordinary
    cases = [case for case, level in zip(prior.cases, prior.log_joints, strict=True) if np.isfinite(level)]
    if not cases:
        return [], 0
    others = [case.data for case in cases[1:25]] if context.user.simulated else []
    left = elements(cases[0].data, others)
    tried = len(left)
    for params, data in cases[:DATA_SETS]:
        shapes = {path: array.shape for path, array in arrays(data)}
        left = [element for element in left if shapes.get(element.path) == element.shape]
        left = ignored(lambda other, at=params: np.array(context.user.log_joint_or_nan(at, other)), data, left, 0.0)  # type: ignore[misc]
    return left, tried


def unread_by_sampler(context: Context, density: Callable[[Any, Any], float], cases: Sequence[Case]) -> list[Element]:
    """Return some numbers of the first case's data that `density` needs, but that no update seems to read."""
    unread = elements(cases[0].data, [case.data for case in cases[1:]], MOST_SWEPT)
    for sweeps, case in product((1, SWEEPS), cases[:DATA_SETS]):  # one sweep settles most numbers
        unread = _unread_at(context, case, unread, sweeps) if unread else []
    return matter_to(density, [case.params for case in cases[:DATA_SETS]], cases[0].data, unread)


def sampler_ignores_data(context: Context) -> bool:
    """Tell whether the updates read none of the data, and do not just hold some out. Use through `Context.once`."""
    cases = context.once(usual_sample).finite_cases[:25]
    tried = elements(cases[0].data, [case.data for case in cases[1:]], MOST_SWEPT)
    return bool(tried) and all(_unread_at(context, case, [each]) for each in tried for case in cases[:DATA_SETS])


def _unread_at(context: Context, case: Case, candidates: Sequence[Element], sweeps: int = SWEEPS) -> list[Element]:
    user, (params, data) = context.user, case
    held = dict(arrays(data))

    def swept(given: Any) -> Floats:
        rng = context.rng("data use")
        try:
            return flatten(user.fresh(Case(params, given)).after(rng, user.updates * sweeps))
        except UserCodeError:  # we made these data, so it is no fault; but the change mattered
            return np.array([np.nan])

    def is_unread(element: Element) -> bool:
        array = held.get(element.path)
        if array is None or array.shape != element.shape:
            return True
        value = float(array.flat[element.position])
        far = not value if array.dtype.kind == "b" else value + FAR * (np.ptp(np.nan_to_num(array)) + 1)
        return np.array_equal(swept(_with_value(data, array, element, far)), before)

    before = swept(data)
    return list(candidates) if np.array_equal(before, flatten(params)) else list(filter(is_unread, candidates))


def matter_to(
    density: Callable[[Any, Any], float], states: Sequence[Any], data: Any, candidates: Sequence[Element]
) -> list[Element]:
    """Return the candidates that change how `density` weighs the first of `states` against the others."""
    finite = [params for params in states if np.isfinite(density(params, data))] if candidates else []
    if len(finite) < 2:
        return list(candidates)

    def differences(given: Any) -> Floats:
        return np.diff([density(params, given) for params in finite])

    noise = ROUNDING_64 * (1 + max(abs(density(params, data)) for params in finite))
    idle = set(ignored(differences, data, candidates, noise))
    return [element for element in candidates if element not in idle]


def named(found: Sequence[Element], data: Any, most: int = 4) -> str:
    """Name elements as the user would write them: ``data[19]``, ``data['y'][3:8]``, ``data['x']``."""
    words = []
    everything = {path: sum(1 for _ in group) for path, group in groupby(elements(data), key=lambda e: e.path)}
    for (path, shape), group in groupby(found, key=lambda element: element[:2]):
        name, positions = "data" + "".join(f"[{key!r}]" for key in path), [element.position for element in group]
        if len(positions) == everything.get(path):
            words.append(name)
        elif len(shape) == 1 and len(positions) == positions[-1] - positions[0] + 1 > 1:
            words.append(f"{name}[{positions[0]}:{positions[-1] + 1}]")
        else:
            words += [coordinate(name, shape, position) for position in positions]
    listed = ", ".join(f"`{word}`" for word in words[:most])
    return f"{listed} and others" if len(words) > most else listed


def _is_flat(items: list[Any]) -> bool:
    return all(isinstance(item, int | float | np.generic) for item in items)


def _with_value(data: Any, array: NDArray[Any], element: Element, value: Any) -> Any:
    changed = array.copy()
    changed.flat[element.position] = np.array(value).astype(array.dtype)
    return replaced(data, element.path, changed)
