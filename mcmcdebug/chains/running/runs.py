"""Run one chain, or one fit, and keep what the advice needs of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mcmcdebug.chains.plots import spaced
from mcmcdebug.chains.running.watch import Watch
from mcmcdebug.core.errors import Skip, UserCodeError
from mcmcdebug.core.values import Floats, Params, clone
from mcmcdebug.execution.user_code import UserCode

Origin = Literal["init", "truth", "fit"]

# Whole states are kept for the checks that need more than a row: at most this many, holding this many numbers.
MOST_STATES, MOST_NUMBERS = 100, 500_000


@dataclass(frozen=True)
class Run:
    """One chain, with its labels aligned.

    Attributes
    ----------
    table
        The watched columns after each sweep.
    levels
        The log joint after each sweep; None without a ``log_joint``.
    kept
        How many of the last sweeps count as draws.
    states
        Whole states from among those.
    last
        Where the chain stands, with its own labels.
    relabelled
        Whether any of those draws needed aligning.
    """

    origin: Origin
    table: Floats
    levels: Floats | None
    kept: int
    states: tuple[Params, ...]
    last: Params
    relabelled: bool

    @property
    def draws(self) -> Floats:
        """The rows after the warm-up."""
        return self.table[-self.kept :]

    @property
    def settled(self) -> Floats | None:
        """The log joint after the warm-up, if it is finite."""
        levels = None if self.levels is None else self.levels[-self.kept :]
        return levels if levels is not None and np.isfinite(levels).all() else None

    def then(self, more: "Run") -> "Run":
        """Join on a continuation. All of this run becomes warm-up."""
        levels = None if self.levels is None or more.levels is None else np.concatenate([self.levels, more.levels])
        return replace(more, table=np.concatenate([self.table, more.table]), levels=levels)


@dataclass(frozen=True)
class Job:
    """A chain to run. `ours` says that we chose the start or the data, so that a crash is no fault."""

    origin: Origin
    start: Params
    data: Any
    watch: Watch
    sweeps: int
    kept: int
    ours: bool


def run_chain(user: UserCode, rng: np.random.Generator, job: Job) -> Run | None:
    """Run the sweeps. Return None if the user's code fails on what we chose."""
    try:
        states = user.start(job.start, clone(job.data)).states(rng, job.sweeps)
        return _record(user, job, states, scored=user.model.log_joint is not None)
    except UserCodeError as error:
        if not job.ours:
            raise
        if error.hung:  # each further chain would cost as long again
            raise Skip(f"{error} in a chain of our choosing; give the sampler an init") from error
        return None


def run_fit(user: UserCode, rng: np.random.Generator, job: Job) -> list[Run]:
    """Call ``fit``, and return each of its chains. Variables that it leaves out are NaN in the table."""
    try:
        draws = user.fit(job.data, job.sweeps, rng)
    except UserCodeError as error:
        if job.ours:
            raise Skip(f"{error} on the data given") from error
        raise
    anchor = job.watch.anchor
    if not (returned := draws.at(0, 0).keys() & anchor.keys()):
        raise Skip("fit returns none of the variables that simulate does")
    times = spaced(draws.n_draws, job.sweeps).tolist()
    job = replace(job, sweeps=len(times), kept=len(times))
    scored = user.model.log_joint is not None and returned == anchor.keys()
    chains = ([_shaped_as(anchor, draws.at(chain, t)) for t in times] for chain in range(draws.n_chains))
    return [_record(user, job, states, scored=scored) for states in chains]


def _shaped_as(anchor: Params, draw: Params) -> Params:
    """A variable that changes its size keeps the shape that it has."""
    return {
        name: np.reshape(value, np.shape(anchor[name]))[()] if np.size(value) == np.size(anchor[name]) else value
        for name, value in draw.items()
        if name in anchor
    }


def _record(user: UserCode, job: Job, states: Iterable[Params], *, scored: bool) -> Run:
    watch, warmup = job.watch, job.sweeps - job.kept
    room = min(MOST_STATES, MOST_NUMBERS // (sum(watch.sizes.values()) + 1) + 1)
    wanted = set((job.sweeps - 1 - spaced(job.kept, room)).tolist())
    rows, levels, saved, relabelled, params = [], [], [], False, job.start
    for time, params in enumerate(states):
        aligned = watch.aligned(params)
        rows.append(watch.row(aligned))
        relabelled |= time >= warmup and aligned is not params
        if time in wanted:
            saved.append(aligned | watch.held)
        if scored:
            # A collapsed variable that log_joint scores does not follow a switch of labels by itself.
            levels.append(user.log_joint_or_nan(aligned | watch.held, job.data))
    return Run(
        job.origin, np.array(rows), np.array(levels) if scored else None, job.kept, tuple(saved), params, relabelled
    )
