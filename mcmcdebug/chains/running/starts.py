"""Choose where chains start, and find the variables that the sampler leaves where they are."""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.chains.prior import tied
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Sampler
from mcmcdebug.core.values import Params, flatten, leaves
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.sampler.groups import require_structure

# Draws from the prior that are tried in search of one that the data allow.
TRIES = 40


def has_init(user: UserCode) -> bool:
    """Tell whether the user chooses the start. If we do, a crash from it is not their fault."""
    return isinstance(user.sampler, Sampler) and user.sampler.init is not None


def possible(context: Context) -> bool:
    """Tell whether there is any way to start a chain but at the truth."""
    return has_init(context.user) or not context.once(tied)


def start(user: UserCode, rng: np.random.Generator, data: Any, truth: Params | None, held: Params) -> Params | None:
    """Return the user's start or else one from the prior, with the variables in `held` put in."""
    if not has_init(user):
        return from_prior(user, rng, data, truth, held)
    # An init may leave out what the sampler never reads.
    return (truth or user.simulate(rng).params) | user.init(data, rng) | held


def from_prior(user: UserCode, rng: np.random.Generator, data: Any, like: Params | None, held: Params) -> Params | None:
    """Return a draw from the prior that `data` allow, shaped as `like` if one is found."""
    allowed = None
    for drawn in _prior_draws(user, rng, data):
        params = drawn | held
        if user.model.log_joint is None or math.isfinite(user.log_joint_or_nan(params, data)):
            if like is None or all(flatten(params.get(n)).size == flatten(v).size for n, v in like.items()):
                return params
            allowed = allowed or params
    return allowed


def _prior_draws(user: UserCode, rng: np.random.Generator, data: Any) -> Iterator[Params]:
    """Yield draws at each size that the data might be said to have, and at the usual one."""
    sizes = _lengths(data) if user.model.data_size else []
    for size in islice(cycle([*sizes, None]), TRIES):
        try:
            yield user.simulate(rng, size).params
        except UserCodeError as error:
            if size is None or error.hung:
                raise


def _lengths(data: Any) -> list[int]:
    lengths = [len(leaf) for leaf in leaves(data) if leaf.ndim][:3]
    if isinstance(data, list):
        lengths.append(len(data))
    return list(dict.fromkeys(lengths))


def still(context: Context) -> frozenset[str]:
    """Return the variables that are fixed, collapsed or never seen to move."""
    if not isinstance(sampler := context.user.sampler, Sampler):
        return frozenset()
    structure = require_structure(context)
    moved = set().union(*(seen.moves for seen in structure.traits.values()))
    # If nothing moves, the sampler is frozen rather than collapsed, and the chains should show it.
    unmoved = structure.prior.variables.keys() - moved if moved else ()
    return frozenset([*sampler.fixed, *sampler.collapsed, *unmoved])
