"""Start at the truth, apply the user's updates, and compare each statistic after with before.

The truth is an exact posterior draw, so an invariant update leaves every statistic's mean as it was. Each statistic is
bounded before the subtraction: bounding the difference would be valid only for reversible updates.

After Geweke (2004), *Getting it right*, and the exact tests of Gandy and Scott (2020, arXiv:2001.06465).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Memory
from mcmcdebug.core.values import Case, Params
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.replicates import Batch, unfinished
from mcmcdebug.montecarlo.statistics import Statistic, Statistics

# Beyond this the state or the data have overflowed, or nearly; right code may well fail there.
EXTREME = 1e15


@dataclass(frozen=True)
class GewekeExperiment:
    """Apply the named `updates`, in order, `steps` times, to simulations of one `size`.

    Each chain is given one of the `memories`, if there are any.
    """

    updates: tuple[str, ...]
    steps: int
    size: int | None
    chosen: Statistics
    memories: tuple[Memory, ...] = ()

    @property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are."""
        return self.chosen.columns

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        # All the truths are drawn first, so an update that reseeds a shared generator cannot affect them.
        truths = simulations(user, rng, self.size, count)
        ends = self.run(user, rng, truths)
        batch = unfinished(count, self.statistics) | {"variance": np.ones((1, len(self.statistics)))}
        if ends:
            before = self.chosen.raw(user, [truths[index] for index in ends])
            after = self.chosen.raw(user, [Case(params, truths[index].data) for index, params in ends.items()])
            start, end = self.chosen.bounded(before) / 2, self.chosen.bounded(after) / 2
            batch["bounded"][list(ends)] = end - start
            batch["variance"][0] = np.concatenate([start, end]).var(axis=0) * len(ends) / max(len(ends) - 1, 1)
            batch["raw"][list(ends)] = after - before
        return batch

    def run(self, user: UserCode, rng: np.random.Generator, truths: dict[int, Case]) -> dict[int, Params]:
        """Return the state that the updates reach from each case, but for those that fail excusably or go astray.

        A state is astray if a vague prior was truncated, and it lies beyond.
        """
        updates = [update for update in user.updates if update.name in self.updates]
        shapes = {summary.name: summary.shape for summary in self.chosen.summaries if summary.shape is not None}
        # Replicates take turns where they can, so tuning state in a global cannot adapt to any one of them.
        turns, steps = (self.steps, 1) if user.load is None else (1, self.steps)
        states = {index: truth.params for index, truth in truths.items()}
        is_part = len(updates) < len(user.updates)  # the rest of the sweep may be what refreshes a derived variable
        for turn in range(turns):
            for index, params in list(states.items()):
                try:
                    data = truths[index].data
                    memory = self.memories[rng.integers(len(self.memories))] if self.memories else None
                    chain = user.start(user.refreshed(params, data) if turn and is_part else params, data, memory)
                    states[index] = _same_size(chain.after(rng, updates * steps), shapes, self.updates, truths[index])
                except UserCodeError as error:
                    if not (self.memories or excusable(user, error, truths[index], self.size)):
                        raise
                    del states[index]
        return {index: params for index, params in states.items() if user.is_sampled(params)}


def simulations(user: UserCode, rng: np.random.Generator, size: int | None, count: int) -> dict[int, Case]:
    """Return `count` simulations by their index, but for those that fail at a size that we chose."""
    truths = {}
    for index in range(count):
        try:
            truths[index] = user.simulate(rng, size)
        except UserCodeError as error:
            if size is None or error.hung:
                raise
    return truths


def excusable(user: UserCode, error: UserCodeError, truth: Case, size: int | None) -> bool:
    """Tell whether a failure may be due to a size that we chose, or to a simulation that is extreme."""
    if error.hung:
        return False
    if size is not None or user.truncation:
        return True
    return user.model.log_joint is not None and not abs(user.log_joint_or_nan(*truth)) < EXTREME


def _same_size(params: Params, shapes: dict[str, tuple[int, ...]], updates: tuple[str, ...], truth: Case) -> Params:
    for name, shape in shapes.items():
        if getattr(params[name], "shape", None) != shape and np.shape(params[name]) != shape:
            if np.size(params[name]) != np.prod(shape):
                problem = f"gave `{name}` the shape {np.shape(params[name])}, but simulate always gives it {shape}"
                culprit = updates[0] if len(updates) == 1 else "sampler"
                raise UserCodeError(culprit, problem, "look for an unintended broadcast or reduction").at(*truth)
            params[name] = np.reshape(params[name], shape)
    return params
