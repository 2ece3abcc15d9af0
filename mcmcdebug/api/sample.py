"""Run a sampler and keep its draws."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError, require_count
from mcmcdebug.core.model import Given, Model
from mcmcdebug.core.sampler import Sampler
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Params, clone
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.sandbox.box import opened, sandboxed
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.loops.loop import Loop
from mcmcdebug.pipeline.session import with_updates

Init = Callable[[Any, np.random.Generator], Params]


@sandboxed
def sample(
    sampler: Sampler | Loop,
    data: Any,
    *,
    init: Params | Init | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    log_joint: Callable[[Params, Any], float] | None = None,
    rng: seeds.Seed = None,
) -> Draws:
    """Run chains one after another, and return the state after each sweep that follows the warm-up.

    Parameters
    ----------
    init
        A params dict, or ``init(data, rng)``. By default, the sampler's.
    log_joint
        If given, it is recorded for each draw, as ``log_density``. A `Loop` needs it, to know its params.
    """
    for name, count, fewest in (("chains", chains, 1), ("draws", draws, 1), ("warmup", warmup, 0)):
        require_count(name, count, fewest)
    model = Model(Given({}, None)) if log_joint is None else Model(log_joint=log_joint)
    if isinstance(sampler, Loop) and log_joint is None:
        raise UsageError("to sample from an md.Loop, pass log_joint=, which tells which variables are its params")
    steps = with_updates(sampler, model, Settings(data=data))
    start, root = _start(steps.init if init is None else init), seeds.root_seed(rng)
    user = UserCode(model, steps, Guard(math.inf))

    def run() -> Draws:
        streams = (user.seeded(seeds.derive(root, "sample", number)) for number in range(chains))
        states = [_run(user, start, data, stream, warmup + draws)[warmup:] for stream in streams]
        levels = None if log_joint is None else [[user.log_joint(state, data) for state in run] for run in states]
        return Draws({name: [[state[name] for state in run] for run in states] for name in states[0][0]}, levels)

    with opened() as sandbox, seeds.preserved(user.private_streams):
        return sandbox.run(run)


def _start(init: Params | Init | None) -> Init:
    if init is None:
        raise UsageError("sample needs a start: pass init=, as a params dict or a function of (data, rng)")
    if isinstance(init, Mapping):
        return lambda data, rng: init
    require(init, "init")
    return init


def _run(user: UserCode, init: Init, data: Any, rng: np.random.Generator, sweeps: int) -> list[Params]:
    first = init(clone(data), rng)
    if not isinstance(first, Mapping):
        raise UsageError(f"init must return a dict of params, not {type(first).__name__}")
    return list(user.start(dict(first), clone(data)).states(rng, sweeps))
