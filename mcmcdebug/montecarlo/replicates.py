"""Experiments, and the replicates that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mcmcdebug.core.values import Floats
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.betting import Totals
from mcmcdebug.montecarlo.statistics import Statistic

# A drift at the screen's threshold wins its bet in about four times the screen's replicates. This leaves room for one
# that the screen overstated.
CONFIRM_BUDGET = 8

Batch = dict[str, Floats]
"""``bounded``: a row for each replicate and a column for each statistic, in [-1, 1], with mean zero if all is well.
``raw``: the same changes in the user's own units. A replicate that could not be finished is a row of NaN. An
experiment may add arrays of its own."""


def unfinished(count: int, statistics: Sequence[Statistic]) -> Batch:
    """Return a batch whose rows are all still to be filled in."""
    return {key: np.full((count, len(statistics)), np.nan) for key in ("bounded", "raw")}


class Experiment(Protocol):
    """A source of independent replicates."""

    @property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are."""

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        """Run `count` replicates."""


@dataclass(frozen=True)
class Arm:
    """One way to look for a fault.

    Attributes
    ----------
    label
        Completes "after ...", as in "5 calls at data_size=3".
    budget
        The number of replicates to screen.
    batch
        The most replicates in one task.
    keep
        Whether finished tasks are worth saving for ``resume``.
    patience
        How many times its budget a confirmation may take.
    longer
        For a chain that needs time to forget its start: the same experiment run for longer, on which suspicions
        are confirmed, and for longer still, where the error must not have faded.
    full_batches
        Whether every task has exactly `batch` replicates, as for a kernel that is compiled for one shape.
    """

    label: str
    experiment: Experiment
    budget: int
    batch: int = 250
    keep: bool = False
    patience: int = CONFIRM_BUDGET
    longer: "tuple[Arm, Arm] | None" = None
    full_batches: bool = False

    def tasks(self, count: int) -> list[int]:
        """Divide `count` replicates into an even number of even tasks, so that two workers finish together."""
        if self.full_batches:
            return [self.batch] * math.ceil(count / self.batch)
        parts = min(count, 2 * math.ceil(count / (2 * self.batch)))
        return [(count + part) // parts for part in range(parts)]


@dataclass
class Sample:
    """The replicates of one arm so far.

    After the experiment's own columns comes one more, the lead: their sum with the weights in `hint`.
    """

    arm: Arm
    hint: Mapping[str, float]
    batches: list[Batch] = field(default_factory=list)
    _totals: list[Totals] = field(default_factory=list, init=False, repr=False)

    def __len__(self) -> int:
        return sum(len(batch["bounded"]) for batch in self.batches)

    def column(self, key: str) -> Floats:
        """Join one array from all the batches."""
        return np.concatenate([batch[key] for batch in self.batches])

    @property
    def keys(self) -> list[str]:
        """The names of the columns."""
        return [*(statistic.key for statistic in self.arm.experiment.statistics), "lead"]

    @property
    def crowds(self) -> Floats:
        """For each column, how many share its claim on the screen's attention."""
        return np.array([*(statistic.crowd for statistic in self.arm.experiment.statistics), 1.0])

    def select(self, columns: Sequence[int], *, skip: int = 0) -> Floats:
        """Return the bounded changes in some columns, leaving out the first `skip` batches."""
        return np.concatenate([self._with_lead(batch["bounded"])[:, columns] for batch in self.batches[skip:]])

    @property
    def batch_totals(self) -> list[Totals]:
        """The totals of each batch."""
        for batch in self.batches[len(self._totals) :]:
            self._totals.append(Totals.of(self._with_lead(batch["bounded"])))
        return self._totals

    @property
    def totals(self) -> Totals:
        """The totals of all the replicates."""
        first, *rest = self.batch_totals
        return sum(rest, first)

    def _with_lead(self, bounded: Floats) -> Floats:
        weights = np.array([self.hint.get(statistic.key, 0.0) for statistic in self.arm.experiment.statistics])
        lead = bounded @ (weights / (np.abs(weights).sum() or 1.0))
        # Transposed, so that an experiment that keeps each column together in memory is copied in whole columns.
        return np.vstack([bounded.T, lead]).T


def extend(context: Context, samples: Sequence[Sample], counts: Sequence[int], *names: str | int) -> None:
    """Add replicates to each sample. `names` give them their seeds."""
    tasks = [(sample, size) for sample, count in zip(samples, counts, strict=True) for size in sample.arm.tasks(count)]
    items = [(sample.arm.experiment, size) for sample, size in tasks]
    keep = all(sample.arm.keep for sample in samples)
    for (sample, _), batch in zip(tasks, context.map(_replicate, items, *names, keep=keep), strict=True):
        sample.batches.append(batch)


def _replicate(user: UserCode, rng: np.random.Generator, item: tuple[Experiment, int]) -> Batch:
    experiment, count = item
    return experiment(user, rng, count)
