"""Finite differences on maps from tape scores to states, and the conditions under which they give a density."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.audit.measure.probe import NOISE, Indices, Probe, Unmeasurable
from mcmcdebug.core import differences
from mcmcdebug.core.values import GATHERED_64, Floats
from mcmcdebug.execution.calls import TOO_NARROW

Map = Callable[[Floats], Floats]

# Central differences with this step are good to about 1e-8 in float64, and plainly noisy in float32.
STEP = 1e-4
# Slopes that change by less than this share over such a step are constant.
STRAIGHT = 1e-8
# Points along an axis, far enough out that a fold beyond them carries no mass to speak of.
GRID = (-7.0, -4.5, -2.5, -0.8, 0.8, 2.5, 4.5, 7.0)
MOST_AXES, MOST_ORIENTED = 8, 16
NEWTON_STEPS, SOLVED = 24, 1e-9
# Every subset of the variables that a step sets is tried as the free one, so there must be few.
MOST_VARIABLES = 6

# If the last bit of a state changes the log joint by more, a move may be so short that it is taken for none.
MOST_ROUNDING = 1e-6

NOISY = "its arithmetic is too noisy to measure, as in float32"
MANY_TO_ONE = "several draws may lead to the same value"


class Chart(NamedTuple):
    """Coordinates in which a density can be taken, and any doubt that they are the ones that ``log_joint`` means."""

    columns: Indices
    doubt: str | None = None


def jacobian(f: Map, t: Floats) -> Floats:
    """Return the derivative of `f`, with a column for each entry of `t`, of which there must be some.

    Where `f` is seen to be straight, as most proposals are, steps to one side are as good as steps to both.
    """
    steps = np.full(len(t), STEP)
    ahead = differences.nudged(f, t, steps)
    if len(t) > 2:
        y, direction = f(t), _slant(t)
        slopes = (ahead - y[:, None]) / STEP
        bend = (y - f(t - STEP * direction)) / STEP - slopes @ direction
        if np.all(np.abs(bend) <= STRAIGHT * np.abs(slopes).max(axis=1)):
            return slopes
    return differences.jacobian(f, t, steps, ahead)


def _slant(t: Floats) -> Floats:
    """Return a direction that changes each entry by another amount, so that their effects do not cancel."""
    return np.where(np.arange(len(t)) % 2, -0.9, 1.3) * np.linspace(1, 0.7, len(t))


def log_density(t: Floats, slopes: Floats) -> float:
    """Return the log density of a value, from the scores that give it and the square Jacobian there."""
    if not np.isfinite(volume := np.linalg.slogdet(slopes)[1]):
        raise Unmeasurable("some of its draws do not move the result")
    return float(-0.5 * t @ t - volume)


def require_quiet(f: Map, t: Floats, slopes: Floats, columns: Indices) -> None:
    """Measure the noise in a Jacobian, by predicting a difference over another step."""
    direction = _slant(t)
    observed = (f(t + STEP * direction) - f(t - STEP * direction)) / (2 * STEP)
    if not np.abs(solve(slopes[columns], observed[columns]) - direction).max() < NOISE:
        raise Unmeasurable(NOISY)


def require_smooth(probe: Probe, x: Floats, y: Floats) -> None:
    """Measure the noise in ``log_joint``, by a fourth difference over short steps from `x` towards `y`.

    The more coordinates move, the shorter their steps, or their true fourth derivatives would add up to as much.
    """
    shares = np.linspace(0, 0.02, 5) / max(int(np.sum(x != y)), 1) ** 0.5
    values = np.array([probe.log_p(x + (y - x) * share) for share in shares])
    if abs(values @ [1, -4, 6, -4, 1]) > probe.tolerance / 5:
        raise Unmeasurable("log_joint is too noisy to measure against, as in float32")
    if probe.user.rounding_at(probe.params(x), probe.case.data) > MOST_ROUNDING:
        raise Unmeasurable(TOO_NARROW)


def solve(matrix: Floats, right: Floats) -> Floats:
    """Solve a linear system, which is singular where a draw has no effect. A tall one is solved by least squares."""
    try:
        if len(matrix) > matrix.shape[1]:
            matrix, right = matrix.T @ matrix, matrix.T @ right
        return np.asarray(np.linalg.solve(matrix, right), dtype=float)
    except np.linalg.LinAlgError:
        raise Unmeasurable("some of its draws do not move the result") from None


def invert(f: Map, target: Floats, t: Floats, columns: Indices, slopes: Floats) -> Floats:
    """Find the scores that `f` takes to `target`, by Newton's method. `slopes` is a guess at the Jacobian."""
    before = None
    for _ in range(NEWTON_STEPS):
        y = f(t)
        guess = solve(slopes[columns], (target - y)[columns])
        if (miss := np.abs(guess).max()) < SOLVED:
            return t
        if not before and len(t) > 1 and _lands(f, target, t + guess, columns, slopes):
            return t + guess
        if before and miss < before[2] / 2:  # Broyden's update costs no call
            shift = t - before[0]
            slopes = slopes + np.outer(y - before[1] - slopes @ shift, shift / (shift @ shift))
        else:
            slopes = (differences.nudged(f, t, np.full(len(t), 1e-6)) - y[:, None]) / 1e-6
        step = solve(slopes[columns], (target - y)[columns])
        before = t, y, np.abs(step).max()
        t = t + step / max(1.0, np.abs(step).max() / 1.5)
        if not np.abs(t).max() < GRID[-1]:
            break
    raise Unmeasurable("no draw was found that leads back")


def _lands(f: Map, target: Floats, t: Floats, columns: Indices, slopes: Floats) -> bool:
    """Tell whether the guessed slopes led straight to the target, which saves measuring them."""
    with suppress(Unmeasurable):
        if np.abs(t).max() < GRID[-1]:
            return bool(np.abs(solve(slopes[columns], (target - f(t))[columns])).max() < SOLVED)
    return False


def is_affine(f: Map, t: Floats, columns: Indices, slopes: Floats) -> bool:
    """Tell whether `f` follows its slopes at `t` as far as each coordinate can go, both ways. It is then one to one."""
    if len(columns) != len(t) or len(t) > MOST_AXES:
        return False
    y, sizes = f(t)[columns], np.linalg.norm(slopes[columns], axis=1)
    directions = slopes[columns] / sizes[:, None]
    with suppress(Unmeasurable):
        return all(
            np.all(np.abs(f(end)[columns] - y - slopes[columns] @ (end - t)) < NOISE * sizes)
            for end in GRID[-1] * np.vstack([directions, -directions])
        )
    return False


def one_to_one(f: Map, t: Floats, columns: Indices) -> bool:
    """Tell whether `f` neither folds, wraps nor sorts.

    Along each axis some coordinate must rise or fall strictly, and the Jacobian must keep its orientation.
    """
    for axis in np.unique(np.linspace(0, len(t) - 1, MOST_AXES).astype(int)):
        values = []
        for score in sorted([*(point for point in GRID if abs(point - t[axis]) > STEP), float(t[axis])]):
            with suppress(Unmeasurable):  # a proposal that is never accepted cannot be a second way to anywhere
                values.append(f(np.where(np.arange(len(t)) == axis, score, t))[columns])
        steps = np.diff(values, axis=0)
        if len(values) < 3 or not np.any(np.all(steps > 0, axis=0) | np.all(steps < 0, axis=0)):
            return False
    signs = set()
    if 1 < len(t) == len(columns) <= MOST_ORIENTED:
        for point in (t, -1.5 * t, 2 * np.roll(t, 1)):
            with suppress(Unmeasurable):
                signs.add(np.linalg.slogdet(jacobian(f, point)[columns])[0])
    return len(signs) <= 1


def charts(probe: Probe, states: list[Floats], moved: Indices, count: int) -> Iterator[Chart]:
    """Yield the ways to pick `count` of the coordinates that moved.

    On a simplex or among symmetric matrices, which are flat, any pick gives the same density. Otherwise some variables
    must be functions of the others, and we cannot know which of them ``log_joint`` is a density in.
    """
    if len(moved) == count:
        yield Chart(moved)
        return
    free = {}
    for name, part in probe.parts.items():
        mask = _free(np.array([state[part].reshape(probe.shapes[name]) for state in states])).ravel()
        if (columns := np.intersect1d(part.start + np.flatnonzero(mask), moved)).size:
            free[name] = columns
    if len(free) > MOST_VARIABLES:
        return
    for size in range(len(free), 0, -1):
        for names in combinations(free, size):
            if len(columns := np.concatenate([free[name] for name in names])) == count:
                yield Chart(
                    columns, None if size == len(free) else "some variables that it sets are derived from others"
                )


def _free(values: Floats) -> NDArray[np.bool_]:
    """Mark the coordinates that fix the rest, given values of one variable."""
    free = np.ones(values.shape[1:], dtype=bool)
    is_square = values.ndim > 2 and values.shape[-1] == values.shape[-2]
    if is_square and np.allclose(values, values.mT, rtol=GATHERED_64, atol=0):
        return np.triu(free)
    for axis in reversed(range(free.ndim)):
        if free.shape[axis] > 1 and np.allclose(values.sum(axis=axis + 1), 1, rtol=GATHERED_64, atol=0):
            # The largest is the one whose changes are lost in rounding.
            np.put_along_axis(free, np.argmax(values[-1], axis=axis, keepdims=True), False, axis=axis)
            break
    return free
