"""Ties between a variable and the others, or the data, that ``log_joint`` may take for granted."""

from typing import Any

import numpy as np

from mcmcdebug.core.values import Case, Floats, flatten
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable

# Chance repeats, in float32, are far rarer than this share of the draws.
REPEATS = 0.02
# The draws, and the coordinates of each, at which a jump in the log joint is looked for.
CASES, COORDINATES = 40, 3
# Over a step of this many prior sd, a smooth log joint does not change by JUMP in the same direction on both sides.
STEP, JUMP = 1e-10, 1e-2
# A number that leaves its usual value in fewer draws than this can follow another by chance.
FEWEST_CHANGES = 10
# Singular values below this share of the largest are rounding, in float32 at least.
RANK = 1e-6


def partner(prior: PriorSample, variable: Variable) -> str | None:
    """Name another continuous variable with which this one often shares an exact value."""
    if variable.discrete:
        return None
    for other in prior.variables.values():
        if other is not variable and not other.discrete:
            shares = [_share_a_value(case.params[variable.name], case.params[other.name]) for case in prior.cases]
            if np.mean(shares) > REPEATS:
                return other.name
    return None


def _share_a_value(a: Any, b: Any) -> bool:
    """Whole numbers are left out: two variables may each have a coordinate that is always 0 or 1."""
    x = flatten(a)
    return bool(np.isin(x[x != np.rint(x)], flatten(b)).any())


def on_atoms(user: UserCode, prior: PriorSample, variable: Variable) -> bool:
    """Tell whether ``log_joint`` singles out the very values that are drawn, as when they have a mass of their own."""
    if variable.discrete or variable.shape is None:
        return False
    indices = np.unique(np.linspace(0, variable.size - 1, COORDINATES).astype(int)).tolist()
    return sum(_jumps(user, case, variable, index) for case in prior.finite_cases[:CASES] for index in indices) > 1


def _jumps(user: UserCode, case: Case, variable: Variable, index: int) -> bool:
    here = user.log_joint_or_nan(*case)
    changes = [user.log_joint_or_nan(*variable.nudged(case, index, step)) - here for step in (STEP, -STEP)]
    return bool(np.isfinite(changes).all() and (min(changes) > JUMP or max(changes) < -JUMP))


def sum_set_by_data(prior: PriorSample, variable: Variable) -> bool:
    """Tell whether the data give some weighted sum of the variable's coordinates, as the margins of a table do."""
    rows = prior.data_rows
    if variable.shape is None or len({row.size for row in rows}) > 1:
        return False
    ours, theirs = _telling_columns(variable.draws), _telling_columns(np.array(rows))
    # With more columns than half the draws, a sum that holds in all of them would prove little.
    if not ours.size or not theirs.size or 2 * (ours.shape[1] + theirs.shape[1]) > len(rows):
        return False
    return _rank(np.hstack([ours, theirs])) < _rank(ours) + _rank(theirs)


def _telling_columns(columns: Floats) -> Floats:
    """Standardise the columns that are finite and that change often enough."""
    finite = columns[:, np.isfinite(columns).all(axis=0)]
    changing = finite[:, np.sum(finite != np.median(finite, axis=0), axis=0) >= FEWEST_CHANGES]
    centred = changing - changing.mean(axis=0)
    return np.asarray(centred / np.abs(centred).max(axis=0))


def _rank(columns: Floats) -> int:
    singular = np.linalg.svd(columns, compute_uv=False)
    return int(np.sum(singular > RANK * singular[0]))
