"""Ties between a variable and the others, or the data, that ``log_joint`` may take for granted."""

from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import ROUNDING, Case, Floats, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable, small_samples, usual_sample
from mcmcdebug.tape.redirect import Redirect
from mcmcdebug.tape.tape import Tape, Untaped

# Chance repeats, in float32, are far rarer than this share of the draws.
REPEATS = 0.02
# The draws, and the coordinates of each, at which a jump in the log joint is looked for.
CASES, COORDINATES = 40, 3
# Over a step of this many prior sd, a smooth log joint does not change by JUMP in the same direction on both sides.
STEP, JUMP = 1e-10, 1e-2
# A number that leaves its usual value in fewer draws than this can follow another by chance.
FEWEST_CHANGES = 10
# The Jacobian of simulate costs a call for each number that it draws.
MOST_ENTRIES = 500
# A simulator that makes more calls for random numbers than this is given up on.
MOST_DRAWS = 20 * MOST_ENTRIES
# Draws that are nudged besides two for each number in params, as some go to values that are not returned.
SPARE_DRAWS = 20
# Simulations at which the Jacobian is taken.
TAPES = 2
NUDGE = 1e-6
# Singular values below this are the error of the finite differences.
JACOBIAN_RANK = 1e-4

Rank = Literal["free", "apart", "bound", "unknown"]
"""``apart`` is free of the other variables, where the data are too many to examine."""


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
    rank = partial(np.linalg.matrix_rank, rtol=ROUNDING)
    return bool(rank(np.hstack([ours, theirs])) < rank(ours) + rank(theirs))


def _telling_columns(columns: Floats) -> Floats:
    """Standardise the columns that are finite and that change often enough."""
    finite = columns[:, np.isfinite(columns).all(axis=0)]
    changing = finite[:, np.sum(finite != np.median(finite, axis=0), axis=0) >= FEWEST_CHANGES]
    centred = changing - changing.mean(axis=0)
    return np.asarray(centred / np.abs(centred).max(axis=0))


def independent(context: Context) -> dict[str, Rank]:
    """Tell, for each variable, whether it is a function of the others or of the data.

    A coordinate can move alone if its axis lies in the span of the Jacobian of ``simulate`` with respect to its draws.
    Use through `Context.once`.
    """
    prior = (*context.once(small_samples), context.once(usual_sample))[0]
    redirect, with_data = Redirect([context.user.model.simulate], bypass=True), prior.numbers <= MOST_ENTRIES
    bound: set[str] = set()
    for seed in context.rng("freedom", "tapes").integers(2**31, size=TAPES).tolist():
        found = _jacobian(context, redirect, Tape(seed), prior.size, with_data=with_data)
        if found is None:
            return dict.fromkeys(prior.variables, "unknown")
        bound |= _bound(*found, prior)
    unbound: Rank = "free" if with_data else "apart"
    return {name: "bound" if name in bound else unbound for name in prior.variables}


def _jacobian(
    context: Context, redirect: Redirect, tape: Tape, size: int | None, *, with_data: bool
) -> tuple[Floats, list[str]] | None:
    """Return the change in each number (rows) with each draw, and the variable of each of the first rows."""

    def simulate(steered: Tape) -> tuple[list[str], Floats]:
        context.rng("freedom")  # whatever bypasses the tape must at least repeat
        redirect.generator.bit_generator.state = np.random.PCG64(tape.seed).state
        redirect.recorder.rewind(steered, MOST_DRAWS)
        with redirect.active():
            params, data = context.user.simulate(redirect.generator, size)
        owners = [name for name, value in params.items() for _ in range(np.size(value))]
        return owners, flatten([params, data] if with_data else params)

    try:
        owners, base = simulate(tape)
        if len(owners) > MOST_ENTRIES:
            return None
        keys = (key for draw in list(redirect.recorder.draws) if not draw.law.discrete for key in draw.keys)
        # Params are drawn before the data, so their draws are among the first.
        first = list(islice(keys, 2 * MOST_ENTRIES if with_data else 2 * len(owners) + SPARE_DRAWS))
        nudged = [simulate(tape.set([key], tape.at([key]) + NUDGE))[1] for key in first]
    except (Untaped, UserCodeError):
        return None
    if not nudged or any(values.shape != base.shape for values in nudged):
        return None
    return np.nan_to_num(np.array(nudged) - base).T, owners


def _bound(jacobian: Floats, owners: list[str], prior: PriorSample) -> set[str]:
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True)
    basis, singular, _ = np.linalg.svd(jacobian / np.where(norms > 0, norms, 1), full_matrices=False)
    alone = np.sum(basis[: len(owners), singular > JACOBIAN_RANK] ** 2, axis=1) > 1 - ROUNDING
    bound = set()
    for name, variable in prior.variables.items():
        mine = alone[np.array(owners) == name]
        if not np.all(mine if variable.shape is None else mine[variable.varies]):
            bound.add(name)
    return bound
