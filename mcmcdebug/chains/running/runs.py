"""Run one chain, or one fit, and keep what the advice needs of it."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains.plots import spaced
from mcmcdebug.chains.prior import WATCHED, PriorSummary
from mcmcdebug.core.errors import Skip, UserCodeError
from mcmcdebug.core.values import Floats, Params, as_array, clone, coordinate, flatten
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.symmetry import Symmetry

Origin = Literal["init", "truth", "fit"]

# Whole states are kept for the checks that need more than a row: at most this many, holding this many numbers.
MOST_STATES, MOST_NUMBERS = 100, 500_000
# A discrete coordinate that is seldom in doubt adds little to the variance of the log joint.
DISCRETE_WEIGHT = 0.1


class Column(NamedTuple):
    """One number in the row. `place` counts among the variable's watched coordinates; a summary has none."""

    label: str
    variable: str
    place: int | None


class Watch:
    """Which numbers are recorded, with labels aligned to `anchor`. The `still` variables stay as it has them."""

    def __init__(
        self, anchor: Params, still: Collection[str], symmetries: tuple[Symmetry, ...], prior: PriorSummary
    ) -> None:
        self.anchor = anchor
        self.held = {name: anchor[name] for name in anchor if name in still}
        self.relabellings, self.unsigned = _set_aside(symmetries, prior.continuous)
        self.sizes = {name: flatten(value).size for name, value in anchor.items() if name not in still}
        self.picks: dict[str, NDArray[np.intp]] = {}
        self.pooled: set[str] = set()
        self.columns: list[Column] = []
        self.dimension = 0.0
        for name, size in self.sizes.items():
            self.picks[name] = spaced(size, WATCHED)
            if size > WATCHED or name not in prior.draws:
                self.pooled.add(name)
            self.columns += self._columns(name)
            self.dimension += size * (1 if name in prior.continuous else DISCRETE_WEIGHT)

    def _columns(self, name: str) -> Iterator[Column]:
        shape = as_array(self.anchor[name]).shape
        for place, index in enumerate(self.picks[name]):
            label = coordinate(name, shape, int(index))
            yield Column(f"|{label}|" if name in self.unsigned else label, name, place)
        if name in self.pooled:
            yield from (Column(f"the {what} of {name}", name, None) for what in ("size", "mean"))

    def aligned(self, params: Params) -> Params:
        """Return the relabelling nearest to the anchor: `params` itself, if that is it."""
        for symmetry in self.relabellings:
            if all(name in params for name in symmetry.variables):
                params = symmetry.align(params, self.anchor)
        return params

    def row(self, params: Params) -> Floats:
        """Return the columns for an aligned state. Coordinates are NaN while a variable has another size."""
        parts = [np.empty(0)]
        for name, picks in self.picks.items():
            flat = np.abs(flatten(params.get(name))) if name in self.unsigned else flatten(params.get(name))
            parts.append(flat[picks] if flat.size == self.sizes[name] else np.full(len(picks), math.nan))
            if name in self.pooled:
                summary = [flat.size, flat.sum() / max(flat.size, 1)]
                parts.append(np.array(summary) if name in params else np.full(2, math.nan))
        return np.concatenate(parts)


def _set_aside(symmetries: tuple[Symmetry, ...], continuous: Collection[str]) -> tuple[list[Symmetry], set[str]]:
    """Return the symmetries to align states under, and the variables whose sign is dropped.

    Dropping the sign also covers parts that can flip singly, such as the columns of a loading matrix. Of discrete
    variables, such as spins, it might leave nothing, so they are aligned.
    """
    aligned, unsigned = [], set()
    for symmetry in symmetries:
        if symmetry.kind == "sign":
            unsigned |= {name for name in symmetry.variables if name in continuous}
        if symmetry.kind == "labels" or not unsigned >= set(symmetry.variables):
            aligned.append(symmetry)
    return aligned, unsigned


@dataclass(frozen=True, eq=False)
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
    """

    origin: Origin
    table: Floats
    levels: Floats | None
    kept: int
    states: tuple[Params, ...]
    last: Params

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
    """A chain to run. `ours` says that we chose the start or the data, so that a crash is no fault.

    Unless it is `scored`, the log joint is not followed, which may cost more than the sweeps do.
    """

    origin: Origin
    start: Params
    data: Any
    watch: Watch
    sweeps: int
    kept: int
    ours: bool
    scored: bool = True


def run_chain(user: UserCode, rng: np.random.Generator, job: Job) -> Run | None:
    """Run the sweeps. Return None if the user's code fails on what we chose."""
    try:
        states = user.start(job.start, clone(job.data)).states(rng, job.sweeps)
        return _record(user, job, states)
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
    job = replace(job, sweeps=len(times), kept=len(times), scored=job.scored and returned == anchor.keys())
    chains = ([_shaped_as(anchor, draws.at(chain, t)) for t in times] for chain in range(draws.n_chains))
    return [_record(user, job, states) for states in chains]


def _shaped_as(anchor: Params, draw: Params) -> Params:
    """A variable that changes its size keeps the shape that it has."""
    return {
        name: np.reshape(value, np.shape(anchor[name]))[()] if np.size(value) == np.size(anchor[name]) else value
        for name, value in draw.items()
        if name in anchor
    }


def _record(user: UserCode, job: Job, states: Iterable[Params]) -> Run:
    watch, scored = job.watch, job.scored and user.model.log_joint is not None
    room = min(MOST_STATES, MOST_NUMBERS // (sum(watch.sizes.values()) + 1) + 1)
    wanted = set((job.sweeps - 1 - spaced(job.kept, room)).tolist())
    rows, levels, saved, params = [], [], [], job.start
    for time, params in enumerate(states):
        aligned = watch.aligned(params)
        rows.append(watch.row(aligned))
        if time in wanted:
            saved.append(aligned | watch.held)
        if scored:
            # A collapsed variable that log_joint scores does not follow a switch of labels by itself.
            levels.append(user.log_joint_or_nan(aligned | watch.held, job.data))
    return Run(job.origin, np.array(rows), np.array(levels) if scored else None, job.kept, tuple(saved), params)
