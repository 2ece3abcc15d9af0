"""Choose where chains start, and find the variables that the sampler leaves where they are."""

import math
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.advice.prior import prior
from mcmcdebug.errors import UserCodeError
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Sampler
from mcmcdebug.study import Study
from mcmcdebug.values import Params, clone, flatten, leaves, same

# Draws from the prior that are tried in search of one that the data allow.
TRIES = 40
# Sweeps from each of a few starts, after which a variable that has not moved is taken to be collapsed.
PATIENCE = 40


def has_init(rig: Rig) -> bool:
    """Tell whether the user chooses the start. If we do, a crash from it is not their fault."""
    return isinstance(rig.sampler, Sampler) and rig.sampler.init is not None


def start(rig: Rig, rng: np.random.Generator, data: Any, truth: Params | None, held: Params) -> Params | None:
    """Return the user's start or else one from the prior, with the variables in `held` put in."""
    if not has_init(rig):
        return from_prior(rig, rng, data, truth, held)
    # An init may leave out what the sampler never reads.
    return (truth or rig.simulate(rng).params) | rig.init(data, rng) | held


def from_prior(rig: Rig, rng: np.random.Generator, data: Any, like: Params | None, held: Params) -> Params | None:
    """Return a draw from the prior that `data` allow, shaped as `like` if one is found."""
    lengths = [len(leaf) for leaf in leaves(data) if leaf.ndim][:3] + ([len(data)] if isinstance(data, list) else [])
    sizes = [*dict.fromkeys(lengths if rig.model.data_size else ()), None]
    allowed = None
    for size in islice(cycle(sizes), TRIES):
        try:
            params = rig.simulate(rng, size).params | held
        except UserCodeError as error:
            if size is None or error.hung:
                raise
            continue
        if rig.model.log_joint is None or math.isfinite(rig.log_joint_or_nan(params, data)):
            if like is None or all(flatten(params.get(n)).size == flatten(v).size for n, v in like.items()):
                return params
            allowed = allowed or params
    return allowed


def still(study: Study) -> frozenset[str]:
    """Return the variables that are fixed, collapsed or never seen to move. Call it through ``study.once``."""
    rig, known = study.rig, study.once(prior)
    if not isinstance(rig.sampler, Sampler):
        return frozenset()
    rng, declared = study.rng("advice", "still"), frozenset(rig.sampler.fixed + rig.sampler.collapsed)
    unmoved = everything = known.cases[0].params.keys() - declared
    for truth, data in known.cases:
        # Labels that are beyond doubt stay put at the truth, so the prior's starts are tried too.
        for first in (truth, from_prior(rig, rng, data, truth, {})) if unmoved else ():
            if first is None:
                continue
            try:
                chain = rig.start(first, clone(data))
                for _ in range(known.count(PATIENCE, 5)):
                    if not unmoved:
                        break
                    chain.sweep(rng)
                    now = chain.params()
                    unmoved = {name for name in unmoved if same(now.get(name), first.get(name))}
            except UserCodeError:
                if first is truth:
                    raise
    # If nothing moves, the sampler is frozen rather than collapsed, and the chains should show it.
    return declared if unmoved == everything else declared | unmoved
