"""The functions of a state whose means are tested.

Each is fixed before the test, from the prior sample alone, so any of them is valid. The choice only affects power.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from mcmcdebug.core.values import Case, Floats, Params, coordinate, leaves, with_values
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.summaries import Summary, squash
from mcmcdebug.structure.model.prior_sample import PriorSample, centre_and_scale

# Each local score costs two more calls of log_joint for each state.
MOST_SCORES = 4
# Products of two coordinates that are tested, and the coordinates from which they are picked.
MOST_PRODUCTS, MOST_PAIRED = 10, 50
# Summaries of the data among which a `Tie` is sought.
MOST_FEATURES = 32
# Draws from which each statistic is centred and scaled. That need only be rough.
SCALING_DRAWS = 100
# The step of a local score's finite differences, in prior standard deviations.
SCORE_STEP = 0.03
# Statistics are of order one, so no scale below this is trusted: it could magnify rounding error into a fault.
LEAST_SCALE = 1e-3

Aspect = Literal["position", "log position", "spread", "score", "misfit", "log joint", "other"]


@dataclass(frozen=True)
class Statistic:
    """One column: some `aspect` of `subject`, which is a phrase in the user's own names."""

    aspect: Aspect
    subject: str
    crowd: float = 1.0
    """How many statistics share its claim on the screen's attention, as the coordinates of a long vector do."""

    @property
    def key(self) -> str:
        """Its name across experiments."""
        return f"{self.aspect} of {self.subject}"

    @property
    def title(self) -> str:
        """Its name for a reader."""
        prefixes = {"spread": "the spread of ", "score": "the slope at ", "misfit": "the distance from its mode of "}
        return prefixes.get(self.aspect, "") + self.subject


@dataclass(frozen=True)
class Direction:
    """A small step in one variable, along which the slope and curvature of the log joint are measured."""

    name: str
    subject: str
    step: Floats
    multiply: bool

    def apply(self, states: Sequence[Case], sign: int) -> Iterator[Case]:
        """Take the step forwards or backwards from each state."""
        values = np.reshape([np.asarray(p[self.name], dtype=float).ravel() for p, _ in states], (-1, self.step.size))
        moved = values * np.exp(sign * self.step) if self.multiply else values + sign * self.step
        for (params, data), new in zip(states, moved, strict=True):
            yield Case(params | {self.name: with_values(params[self.name], new)}, data)


class Tie(NamedTuple):
    """A `position`, and the `feature` of the data that goes with it most closely, with its `median` and `sign`."""

    position: int
    feature: int
    median: float
    sign: float


@dataclass(frozen=True)
class Statistics:
    """The statistics of one experiment.

    Attributes
    ----------
    pinned
        Values that stand in for collapsed variables, which no longer belong to the rest of the state.
    clusterings
        The variables that give each observation a label. With no log joint, they tie the state to the data.
    tie
        Another such tie, for a sampler that seems to read no data.
    """

    summaries: tuple[Summary, ...]
    products: tuple[tuple[int, int], ...] = ()
    directions: tuple[Direction, ...] = ()
    log_joint: bool = False
    clusterings: tuple[str, ...] = ()
    tie: Tie | None = None
    users: tuple[str, ...] = ()
    pinned: Params = field(default_factory=dict)
    columns: tuple[Statistic, ...] = ()
    centre: Floats = field(default_factory=lambda: np.zeros(0))
    scale: Floats = field(default_factory=lambda: np.zeros(0))

    def raw(self, user: UserCode, cases: Sequence[Case]) -> Floats:
        """Evaluate every statistic in the user's own units: a row for each case."""
        return np.column_stack([values for _, values in self._evaluate(user, cases)])

    def bounded(self, raw: Floats) -> Floats:
        """Squash into [-1, 1]. A value that cannot be computed counts as typical."""
        return np.nan_to_num(squash((raw - self.centre) / self.scale))

    def _evaluate(self, user: UserCode, cases: Sequence[Case]) -> Iterator[tuple[Statistic, Floats]]:
        positions = []
        for summary in self.summaries:
            for aspect, subject, values, standard in summary([case.params[summary.name] for case in cases]):
                yield Statistic(aspect, subject, summary.crowd(subject)), values
                if standard is not None:
                    positions.append((subject, standard))
        for i, j in self.products:
            (first, a), (second, b) = positions[i], positions[j]
            yield Statistic("other", f"the correlation of {first} with {second}"), a * b
        if tie := self.tie:
            subject, standard = positions[tie.position]
            sides = np.sign(_features(cases)[:, tie.feature] - tie.median)
            yield Statistic("other", f"the correlation of {subject} with the data"), tie.sign * sides * standard
        for name in self.clusterings:
            shares = np.array([_share_within(np.ravel(params[name]), data) for params, data in cases])
            yield Statistic("other", f"the share of the data's variance within the clusters of `{name}`"), shares
        yield from self._of_whole_states(user, cases)

    def _of_whole_states(self, user: UserCode, cases: Sequence[Case]) -> Iterator[tuple[Statistic, Floats]]:
        states = [Case(case.params | self.pinned, case.data) for case in cases] if self.pinned else cases
        for name in self.users:
            yield Statistic("position", f"`{name}`"), np.array([user.statistic(name, *state) for state in states])
        if self.log_joint:
            here = np.array([user.log_joint_or_nan(*state) for state in states])
            yield Statistic("log joint", user.model.terms.level), here
            for direction in self.directions:
                scores = _scores(user, states, here, direction)
                yield Statistic("score", direction.subject), scores
                yield Statistic("misfit", direction.subject), np.abs(scores)


def choose_statistics(
    user: UserCode,
    prior: PriorSample,
    variables: Collection[str],
    *,
    collapsed: Collection[str] = (),
    unordered: Collection[str] = (),
    unsigned: Collection[str] = (),
    scores: bool = True,
    whole_state: bool = True,
    ignores_data: bool = False,
    share: float = 1.0,
) -> Statistics:
    """Choose and scale the statistics for a move of `variables`.

    Statistics ignore the order of the labels in `unordered` variables and the sign of `unsigned` ones, and those that
    the sampler fixes by convention. Without `whole_state` there are only those that need no calls of the user's code.
    Draws from the prior pass any test of the params alone, so one is added for a sampler that `ignores_data`. It is
    not for others, which may hold some data out on purpose. A slow log joint is a statistic only of an experiment
    that has a small `share` of the replicates.
    """
    if whole_state:
        unordered, unsigned = {*unordered, *user.forms.unordered}, {*unsigned, *user.forms.unsigned}
    hidden = {*unordered, *unsigned}
    summaries = _summaries(prior, variables, unordered, unsigned)
    pinned = {name: prior.finite_cases[0].params[name] for name in collapsed}
    draft = Statistics(summaries=summaries, products=_products(summaries), pinned=pinned)
    if whole_state and all(prior.variables[name].shape is not None for name in collapsed):
        scored = [name for name in variables if scores and name not in hidden]
        draft = replace(draft, users=() if hidden else tuple(user.model.statistics))
        if share <= user.model.density_share and not _fragile(user, prior):
            draft = _with_density(user, prior, draft, scored)
    if not draft.log_joint and (whole_state or user.model.log_joint is None):
        draft = replace(draft, clusterings=tuple(name for name in variables if _labels_the_data(prior, name)))
    return _scaled(user, prior, replace(draft, tie=_tie(summaries, prior.cases)) if ignores_data else draft)


def _tie(summaries: Sequence[Summary], cases: Sequence[Case]) -> Tie | None:
    columns = (column for each in summaries for column in each([case.params[each.name] for case in cases]))
    if not (positions := [standard for *_, standard in columns if standard is not None]):
        return None
    x, features = np.nan_to_num(positions), _features(cases)
    medians = np.median(features, axis=0)
    covariances = (x - x.mean(axis=1, keepdims=True)) @ np.sign(features - medians)
    i, j = np.unravel_index(np.abs(covariances).argmax(), covariances.shape)
    return Tie(int(i), int(j), medians[j], np.sign(covariances[i, j]))


def _features(cases: Sequence[Case]) -> Floats:
    """Return the mean, the sd and the two ends of the first few arrays in the data: a row for each case."""
    arrays = ([np.nan_to_num(leaf.astype(float)).ravel() for leaf in leaves(data) if leaf.size] for _, data in cases)
    return np.array([np.resize([(x.mean(), x.std(), x[0], x[-1]) for x in some], MOST_FEATURES) for some in arrays])


def _labels_the_data(prior: PriorSample, name: str) -> bool:
    params, data = prior.finite_cases[0]
    return prior.variables[name].labels is not None and _observations(data, np.size(params[name])).size > 0


def _observations(data: Any, count: int) -> Floats:
    """Return those of the data that have `count` rows, side by side."""
    parts = [leaf.reshape(count, -1) for leaf in leaves(data) if count > 1 and leaf.shape[:1] == (count,)]
    return np.hstack(parts, dtype=float) if parts else np.empty((count, 0))


def _share_within(labels: Floats, data: Any) -> float:
    """One minus the R squared of an analysis of variance. It does not depend on how the clusters are numbered."""
    y = _observations(data, len(labels))
    members = np.unique(labels)[:, None] == labels
    means = members @ y / members.sum(axis=1, keepdims=True)
    total = np.square(y - y.mean(axis=0)).sum() if y.size else 0.0
    return float(np.square(y - members.T @ means).sum() / total) if total > 0 else 1.0


def _summaries(
    prior: PriorSample, variables: Collection[str], unordered: Collection[str], unsigned: Collection[str]
) -> tuple[Summary, ...]:
    """A scalar that trades places with another has no statistic of its own."""
    return tuple(
        Summary.of(prior.variables[name], unordered=name in unordered, unsigned=name in unsigned)
        for name in variables
        if not (name in unordered and prior.variables[name].shape == ())
    )


def _products(summaries: Sequence[Summary]) -> tuple[tuple[int, int], ...]:
    count = sum(len(summary.groups) for summary in summaries)  # each group has one standardised position
    pairs = list(combinations(range(min(count, MOST_PAIRED)), 2))
    return tuple(pairs[:: 1 + len(pairs) // (MOST_PRODUCTS + 1)])


def _with_density(user: UserCode, prior: PriorSample, draft: Statistics, scored: Sequence[str]) -> Statistics:
    # Scores take many calls, and a density that replays `simulate` is never so quick.
    if user.model.lacks == "log_joint" or (user.forms.derived and user.forms.derived.read):
        return replace(draft, log_joint=True)
    return replace(draft, log_joint=True, directions=_directions(prior, scored))


def _scaled(user: UserCode, prior: PriorSample, draft: Statistics) -> Statistics:
    evaluated = list(draft._evaluate(user, prior.cases[:SCALING_DRAWS]))
    if not evaluated:
        return draft
    columns, values = zip(*evaluated, strict=True)
    # Positions are in the user's units, which may be tiny; the rest are of order one.
    least = np.array([0.0 if column.aspect == "position" else LEAST_SCALE for column in columns])
    centre, scale = centre_and_scale(np.column_stack(values), least)
    return replace(draft, columns=columns, centre=centre, scale=scale)


def _scores(user: UserCode, states: Sequence[Case], here: Floats, direction: Direction) -> Floats:
    """Slope over the root of curvature. For a normal conditional this is minus the z score, whatever its scale."""
    up, down = (np.array([user.log_joint_or_nan(*case) for case in direction.apply(states, s)]) for s in (1, -1))
    # The prior's own curvature keeps the ratio finite where the density is locally straight.
    return np.asarray((up - down) / 2 / np.sqrt(np.abs(2 * here - up - down) + SCORE_STEP**2))


def _directions(prior: PriorSample, names: Sequence[str]) -> tuple[Direction, ...]:
    """Take directions from each variable in turn: all its coordinates at once if it has many, its last, its first."""
    ranked = []
    for variable in (prior.variables[name] for name in names):
        if variable.discrete or variable.shape is None:
            continue
        steps = SCORE_STEP * variable.location[1] * variable.varies
        options = [(f"`{variable.name}` as a whole", steps / np.sqrt(variable.size))] if variable.size > 2 else []
        for index in dict.fromkeys([variable.size - 1, 0, variable.size // 2]):
            subject = f"`{coordinate(variable.name, variable.shape, index)}`"
            options.append((subject, np.where(np.arange(variable.size) == index, steps, 0.0)))
        multiply = variable.floor is not None
        ranked += [(rank, Direction(variable.name, *option, multiply)) for rank, option in enumerate(options)]
    return tuple(direction for _, direction in sorted(ranked, key=lambda item: item[0])[:MOST_SCORES])


def _fragile(user: UserCode, prior: PriorSample) -> bool:
    """Tell whether the log joint hangs on values so near a boundary that they are all rounding error.

    Two right ways to draw from a sparse Dirichlet differ there, so its log joint must not be compared.
    """
    for variable in prior.variables.values():
        if variable.floor is not None and variable.shape is not None:
            tiny = variable.draws < variable.floor * 1e-6
            saturated = (variable.draws <= 1).all() & (np.abs(1 - variable.draws) < 1e-14)
            for row in np.flatnonzero(((tiny | saturated) & variable.varies).any(axis=1))[:20]:
                nudged = np.where(saturated[row], 1 - 1e-13, variable.draws[row] + tiny[row] * variable.floor * 1e-5)
                other = user.log_joint_or_nan(*prior.cases[row].changed(variable.name, nudged))
                if not abs(other - prior.log_joints[row]) < 1e-3:
                    return True
    return False
