"""Put a move that is known to keep ``log_joint`` to the test, starting from ``simulate``'s draws.

The move is a symmetric proposal with Barker's acceptance, so it is reversible. If the two descriptions agree, then
(chance of accepting) x (any antisymmetric function of the two states) has mean zero, at boundaries too. This is
a Stein test (Gorham and Mackey, 2015, arXiv:1506.03039), with a Markov move as its operator.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from mcmcdebug.core.model import Model
from mcmcdebug.core.values import Case, Floats, with_values
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.experiments.geweke import simulations
from mcmcdebug.montecarlo.replicates import Batch, unfinished
from mcmcdebug.montecarlo.statistics import Statistic, Statistics, choose_statistics
from mcmcdebug.montecarlo.walk import Walk
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable
from mcmcdebug.structure.sampler.constraints import PATTERNS, patterns

# Coordinates tried in each replicate, each in two directions.
COORDINATES = 3
# Steps vary by this factor either way, since the posterior's scale varies with the data.
JITTER = 0.6
# The fall in the log joint over a well-sized step, which is then about 1.4 posterior sd.
TYPICAL_FALL = 1.0


@dataclass(frozen=True)
class BarkerExperiment:
    """Move single coordinates of one variable, within the box and the habits that the prior sample's draws keep to."""

    name: str
    size: int | None
    chosen: Statistics
    steps: Floats
    box: tuple[Floats, Floats]
    patterns: tuple[str, ...]
    walk: Walk

    @classmethod
    def tuned(
        cls, user: UserCode, rng: np.random.Generator, prior: PriorSample, variable: Variable
    ) -> "BarkerExperiment":
        """Build the move, with steps of about the posterior's size."""
        move = cls(
            name=variable.name,
            size=prior.size,
            chosen=choose_statistics(user, prior, [variable.name], whole_state=False),
            steps=variable.location[1],
            box=(variable.draws.min(axis=0), variable.draws.max(axis=0)),
            patterns=patterns(prior, variable),
            walk=Walk(1.0, JITTER, variable.floor is not None, int(variable.discrete), variable.labels),
        )
        for _ in range(4 if variable.labels is None else 0):
            falls = [
                -np.mean(g)
                for case in prior.finite_cases[:16]
                if (g := [g for _, g in move._proposals(user, rng, case)])
            ]
            fall = max(float(np.median(np.abs(falls))), 1e-3) if falls else 100.0
            move = replace(move, steps=np.minimum(move.steps * (TYPICAL_FALL / fall) ** 0.5, variable.location[1]))
        return move

    def scored(self, user: UserCode, rng: np.random.Generator, prior: PriorSample) -> bool:
        """Tell whether any move changes the log joint by a finite amount."""
        return any(
            user.log_joint_or_nan(*state) != user.log_joint_or_nan(*case)
            for case in prior.finite_cases[:40]
            for state, _ in self._proposals(user, rng, case)
        )

    def stays_within(
        self, user: UserCode, rng: np.random.Generator, cases: Sequence[Case], possible: Callable[[Case], bool]
    ) -> bool:
        """Tell whether each of `cases` is `possible`, and so is every state that is proposed from it."""
        return all(
            possible(case) and all(possible(state) for state, _ in self._proposals(user, rng, case)) for case in cases
        )

    @property
    def statistics(self) -> Sequence[Statistic]:
        """What the columns are."""
        return (*self.chosen.columns, Statistic("log joint", Model.terms.level))

    def __call__(self, user: UserCode, rng: np.random.Generator, count: int) -> Batch:
        truths = simulations(user, rng, self.size, count)
        moves = [(i, state, gain) for i, case in truths.items() for state, gain in self._proposals(user, rng, case)]
        batch = unfinished(count, self.statistics)
        batch["bounded"][list(truths)] = 0.0
        if moves:
            rows, states, gains = zip(*moves, strict=True)
            before = np.zeros((count, len(self.chosen.columns)))
            before[list(truths)] = self.chosen.raw(user, list(truths.values()))
            signs = np.nan_to_num(np.sign(self.chosen.raw(user, states) - before[list(rows)]))
            terms = expit(gains)[:, None] * np.column_stack([signs, np.tanh(np.array(gains) / 2)])
            np.add.at(batch["bounded"], list(rows), terms / (2 * min(COORDINATES, self._most)))
        return batch

    @property
    def _most(self) -> int:
        return self.steps.size if self.chosen.summaries[0].shape is not None else COORDINATES

    def _proposals(self, user: UserCode, rng: np.random.Generator, case: Case) -> Iterator[tuple[Case, float]]:
        """Yield proposed states, each with the log of its acceptance ratio."""
        template = case.params[self.name]
        x = np.asarray(template, dtype=float).ravel()
        if not x.size or not self._keeps_patterns(x, template):
            return
        here = user.log_joint_or_nan(*case)
        for index in rng.integers(x.size, size=COORDINATES).tolist() if x.size > COORDINATES else range(x.size):
            at = index % len(self.steps)
            low, high, walk = self.box[0][at], self.box[1][at], replace(self.walk, step=self.steps[at])
            if not low <= x[index] <= high or (walk.categories is not None and x[index] not in walk.categories):
                continue
            for value in dict.fromkeys(map(float, walk.proposals(x[index], rng))):
                y = x.copy()
                y[index] = value
                if low <= value <= high and self._keeps_patterns(y, template):
                    state = Case(case.params | {self.name: with_values(template, y)}, case.data)
                    gain = user.log_joint_or_nan(*state) - here + walk.log_jacobian(x[index], y[index])
                    if np.isfinite(gain):
                        yield state, float(gain)

    def _keeps_patterns(self, x: Floats, template: Any) -> bool:
        return not self.patterns or all(PATTERNS[name](x.reshape(np.shape(template) or 1)) for name in self.patterns)
