"""Decide whether one coordinate of a variable can be moved alone without leaving the set that ``simulate`` draws from.

``log_joint`` may be finite off that set, so our own move would otherwise accuse a right model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import ROUNDING, Floats
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model import data_use, ties
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable, require_model, small_samples, usual_sample
from mcmcdebug.structure.model.ties import independent
from mcmcdebug.structure.sampler.groups import require_structure
from mcmcdebug.structure.sampler.identifying import numbered_by_size


@dataclass(frozen=True)
class Freedom:
    """What is known of the constraints on one variable.

    Attributes
    ----------
    tie
        Why its coordinates cannot be moved one at a time. Empty if no reason was seen.
    certain
        Whether it was shown that they can.
    """

    tie: str = ""
    certain: bool = False


# Things that may hold in every draw, and then must hold after our move too.
PATTERNS: dict[str, Callable[[Any], Any]] = {
    "increasing": lambda x: np.all(x[1:] >= x[:-1]),
    "decreasing": lambda x: np.all(x[1:] <= x[:-1]),
    "rows increasing": lambda x: np.all(x[..., 1:] >= x[..., :-1]),
    "distinct": lambda x: np.unique(x).size == x.size,
    "no label skipped": lambda x: x.size == 0 or (np.unique(x).size == np.ptp(x) + 1 and x.min() in (0, 1)),
}


def patterns(prior: PriorSample, variable: Variable) -> tuple[str, ...]:
    """Return the names of the `PATTERNS` that hold in every draw."""
    if variable.shape == ():
        return ()
    values = [np.atleast_1d(np.asarray(case.params[variable.name], dtype=float)) for case in prior.cases]
    names = [name for name in PATTERNS if variable.discrete or "creasing" in name]
    return tuple(name for name in names if all(PATTERNS[name](value) for value in values))


def equality(prior: PriorSample, variable: Variable) -> str | None:
    """Name an equality that the variable's draws obey, if there is one."""
    draws = variable.draws[:, variable.varies]
    if not draws.size:
        return "it is the same in every simulation"
    if not np.isfinite(draws).all():
        return "some of its draws are not finite"
    if not variable.discrete and _repeats(draws, axis=0).mean(axis=0).max() > ties.REPEATS:
        return "it repeats exact values, such as zeros or points on a grid"
    if _numbered(variable):
        return "its labels are numbered in a fixed way"
    arrays = [np.asarray(case.params[variable.name], dtype=float) for case in prior.cases]
    if variable.shape is None:
        return "its sum is fixed" if _constant(np.array([array.sum() for array in arrays])) else None
    return _fixed_total(np.array(arrays), variable) or _repetition(np.array(arrays), variable)


def _repeats(draws: Floats, axis: int) -> NDArray[np.bool_]:
    return np.asarray(np.diff(np.sort(draws, axis=axis), axis=axis) == 0)


def _numbered(variable: Variable) -> bool:
    return variable.canonical or (variable.discrete and variable.shape is not None and not variable.varies.all())


def _fixed_total(x: Floats, variable: Variable) -> str | None:
    """Look at the sums of values and of squares, along each axis and over all of them. `x` has a row for each draw."""
    if variable.size == 1:
        return None
    x = np.where(np.isfinite(x), x, 0.0)
    for axis in [*range(1, x.ndim), tuple(range(1, x.ndim))]:
        if _constant(x.sum(axis=axis), np.abs(x).max()):
            return "its sum is fixed, as on a simplex"
        if not variable.discrete and _constant((x**2).sum(axis=axis)):
            return "its length is fixed"
    return None


def _repetition(x: Floats, variable: Variable) -> str | None:
    square = x.ndim > 2 and x.shape[-1] == x.shape[-2] > 1
    if square and np.allclose(x, np.swapaxes(x, -1, -2), rtol=ROUNDING, atol=0):
        return "it is symmetric"
    if not variable.discrete and _repeats(variable.draws[:, variable.varies], axis=1).any(axis=1).mean() > ties.REPEATS:
        return "its coordinates repeat each other"
    return None


def _constant(totals: Floats, size: float = 0.0) -> bool:
    return bool(np.all(np.ptp(totals, axis=0) <= ROUNDING * np.maximum(np.abs(totals).max(axis=0), size * ROUNDING)))


def freedom(context: Context, name: str) -> Freedom:
    """Tell whether a coordinate of a variable can be moved alone. Use through `Context.once`."""
    prior = require_model(context)
    variable = prior.variables[name]
    if tie := equality(prior, variable) or _outside_tie(context, variable):
        return Freedom(f"{tie}, which our own move would break")
    rank = "unknown" if variable.discrete else context.once(independent)[name]
    if rank == "free":
        return Freedom(certain=True)
    if (certain := _shown_by_the_sampler(context, variable)) is not None:
        return Freedom(certain=certain and rank != "bound")
    alone = len(prior.variables) == 1
    if rank != "apart" and not alone:
        return Freedom("it may be a function of other variables, which our own move would break")
    return Freedom(certain=alone and variable.shape == () and not _may_be_set_by_data(context, variable))


def _outside_tie(context: Context, variable: Variable) -> str | None:
    prior = context.once(usual_sample)
    if other := ties.partner(prior, variable):
        return f"it often equals `{other}` exactly"
    if tied_to_data(context, variable.name):
        return "the data fix a sum of it"
    if numbered_by_size(context, variable.name):
        return "its labels are numbered by size"
    if ties.on_atoms(context.user, prior, variable):
        return "it takes special values that have a mass of their own"
    return None


def _shown_by_the_sampler(context: Context, variable: Variable) -> bool | None:
    """True if an update changes one of its numbers alone, and False if one changes at least no other variable."""
    if not context.user.updates:
        return None
    structure = require_structure(context)
    if any(variable.name in seen.singly for seen in structure.traits.values()):
        return not _may_be_set_by_data(context, variable)
    return False if any(group.variables == (variable.name,) for group in structure.groups) else None


def _may_be_set_by_data(context: Context, variable: Variable) -> bool:
    return variable.discrete and ignores_data(context)


def tied_to_data(context: Context, name: str) -> bool:
    """Tell whether the data are seen to fix a sum of a variable's coordinates, as margins do those of a table."""
    priors = (context.once(usual_sample), *context.once(small_samples))
    return any(ties.sum_set_by_data(prior, prior.variables[name]) for prior in priors)


def ignores_data(context: Context) -> bool:
    """Tell whether ``log_joint`` never reads some of the data. They may set a constraint that it leaves out."""
    unread, _ = context.once(data_use.never_read, context.once(usual_sample))
    return bool(unread)
