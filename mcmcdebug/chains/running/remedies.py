"""The experiments that tell a local maximum from slow mixing, and the remedies that are tried on it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mcmcdebug.chains import levels
from mcmcdebug.chains.prior import PriorSummary, prior_summary, symmetries, tied
from mcmcdebug.chains.running import chainsets
from mcmcdebug.chains.running.chainsets import ChainSet
from mcmcdebug.chains.running.runs import Job, Run, Watch, run_chain
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Floats, Params, flatten, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode

# Chains for each experiment: enough to tell "always" from "now and then".
ATTEMPTS = 3
# The better start is the best of this many draws from the prior.
CANDIDATES = 30
# The smaller data sets are this many times smaller.
LESS = 8
# Steps of our own annealer, and the most coordinates for which those amount to a few passes over the state.
ANNEALING_STEPS, MOST_ANNEALED = 5_000, 1_000

Start = Callable[[UserCode, np.random.Generator, Job], Params | None]
"""A way to choose where a stuck chain starts again."""


def try_remedies(context: Context, chain_set: ChainSet, stuck: Run) -> tuple[list[str], list[str]]:
    """Return a sentence on each experiment, and the remedies that worked every time."""
    assert stuck.settled is not None
    best = max((run.settled for run in chain_set.runs if run.settled is not None), key=np.median)
    length = chainsets.sweeps(context)
    job = Job("init", stuck.last, chain_set.data, chain_set.watch, length, length // 3, ours=True)
    sentences, worked = [], []
    for name, start in _remedies(context, job, gap=float(np.median(best) - np.median(stuck.settled))):
        ends = context.map(_attempt, [(start, job)] * ATTEMPTS, "advice", name)
        wins = sum(end is not None and not levels.below(end, best, chain_set.margin) for end in ends)
        sentences.append(f"{name} reached the higher level in {wins} of {ATTEMPTS} tries")
        if wins == ATTEMPTS:
            worked.append(name)
    return [*sentences, *_less_data(context)], worked


def _remedies(context: Context, job: Job, gap: float) -> Iterator[tuple[str, Start]]:
    if context.once(tied):  # our own starts and moves would break the constraint
        return
    if context.user.simulated:
        yield "starting from other draws from the prior", partial(_best_of, 1)
        yield f"a better start (the best of {CANDIDATES} draws from the prior)", partial(_best_of, CANDIDATES)
    if sum(job.watch.sizes.values()) <= MOST_ANNEALED:
        # At this temperature the gap, and so any barrier of its order, is worth a nat or so.
        anneal = partial(_annealed, context.once(prior_summary), max(gap, 10.0))
        yield "annealing (on p^(1/t), with t falling to 1)", anneal


def _attempt(user: UserCode, rng: np.random.Generator, item: tuple[Start, Job]) -> Floats | None:
    """Return the log joint at which a chain from a new start settles."""
    start, job = item
    first = start(user, rng, job)
    run = None if first is None else run_chain(user, rng, replace(job, start=first))
    return None if run is None else run.settled


def _best_of(count: int, user: UserCode, rng: np.random.Generator, job: Job) -> Params | None:
    drawn = (chainsets.from_prior(user, rng, job.data, job.start, job.watch.held) for _ in range(count))
    return max(filter(None, drawn), key=lambda params: user.log_joint_or_nan(params, job.data), default=None)


def _annealed(known: PriorSummary, hottest: float, user: UserCode, rng: np.random.Generator, job: Job) -> Params:
    """Anneal from the stuck state with moves of our own, since the user's updates cannot be tempered from outside."""
    params, level = job.start, user.log_joint_or_nan(job.start, job.data)
    names = [name for name in job.watch.sizes if flatten(params[name]).size]
    seen = {name: np.unique(flatten([params[name], *(case.params[name] for case in known.cases)])) for name in names}
    for heat in np.geomspace(hottest, 1, ANNEALING_STEPS):
        name = names[rng.integers(len(names))]
        values = flatten(params[name])
        index = rng.integers(values.size)
        if name in known.continuous:
            values[index] += rng.normal() * max(known.spread[name], abs(values[index])) * 10 ** rng.uniform(-1.5, 0.3)
        else:
            values[index] = seen[name][rng.integers(len(seen[name]))]
        proposal = params | {name: with_values(params[name], values)}
        new = user.log_joint_or_nan(proposal, job.data)
        if math.isfinite(new) and (new - level) / heat > -rng.exponential():
            params, level = proposal, new
    return params


def _less_data(context: Context) -> Iterator[str]:
    """Less data flattens the posterior, and so frees a chain from a local maximum but not from a bug."""
    usual = context.user.model.data_size
    if usual is None or usual < LESS:
        return
    rng, size = context.rng("advice", "less data"), usual // LESS + 1
    try:
        tried = [_stuck_at_size(context, rng, size) for _ in range(ATTEMPTS)]
    except UserCodeError:  # the size was our choice
        return
    if stuck := [outcome for outcome in tried if outcome is not None]:
        yield f"with less data (data_size={size}), {sum(stuck)} of {len(stuck)} chains were stuck"


def _stuck_at_size(context: Context, rng: np.random.Generator, size: int) -> bool | None:
    user, length = context.user, chainsets.sweeps(context)
    truth, data = user.simulate(rng, size)
    watch = Watch(truth, chainsets.left_still(context), context.once(symmetries), context.once(prior_summary))
    job = Job("truth", truth, data, watch, length, length // 3, ours=True)
    best = _attempt(user, rng, (lambda *_: truth, job))
    ours = _attempt(user, rng, (lambda *_: chainsets.start(user, rng, data, truth, watch.held), job))
    if best is None or ours is None:
        return None
    return levels.below(ours, best, levels.margin(watch.dimension))
