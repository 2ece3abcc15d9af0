"""Watch what each update does to the state: how often it moves, and how far beside the target's width."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr, stdtrit

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import ROUNDING_64, Case, Floats, Params, clone, differs, flatten, with_values
from mcmcdebug.execution.user_code import UserCode

# On a normal target in d dimensions, the best random walk has steps of this many sd over sqrt(d).
BEST_STEP = 2.38
# Moves kept from each probe, for measuring against the target's width.
SAMPLES = 3
# Two values have become one when this share of their distance is left. Two walks come so near once in a million.
MERGED = 1e-6


class ShortRun(NamedTuple):
    """A short run. `ours` says that a crash is no fault; `shrink` multiplies the normal draws."""

    case: Case
    updates: tuple[Update, ...]
    sweeps: int
    ours: bool = True
    shrink: float = 1.0


class Transition(NamedTuple):
    """One move that was made."""

    before: Params
    after: Params
    data: Any


@dataclass
class Tally:
    """For one update and each variable: how many coordinates each call changed, of how many, and the squared distance.

    `touched` has the coordinates that ever changed, for each size that the variable had.
    """

    counts: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    sizes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    jumps: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    touched: dict[tuple[str, int], NDArray[np.bool_]] = field(default_factory=dict)
    resized: set[str] = field(default_factory=set)
    steps: list[Transition] = field(default_factory=list)
    calls: int = 0

    def add(self, step: Transition) -> None:
        """Count one call."""
        self.calls, moved = self.calls + 1, False
        for name, value in step.before.items():
            old, new = flatten(value), flatten(step.after[name])
            self.sizes[name].append(old.size)
            if old.size != new.size:
                self.resized.add(name)
                self.counts[name].append(1)
                continue
            changed = differs(old, new, ROUNDING_64)
            self.counts[name].append(count := int(np.count_nonzero(changed)))
            if count:
                moved = True
                self.jumps[name] += float(np.square(new[changed] - old[changed]).sum())
                self.touched[name, old.size] = changed | self.touched.get((name, old.size), False)
        if moved and len(self.steps) < SAMPLES:
            self.steps.append(step)


@dataclass(frozen=True)
class Motion:
    """How one update moves variables that it accepts or rejects together.

    `changed` is the mean number of coordinates that a call changes, of `proposed`, which are decided `block` at a
    time. `jump` is the root mean square of a change.
    """

    variables: tuple[str, ...]
    calls: int
    changed: float
    proposed: float
    block: int
    jump: float
    resizes: bool
    steps: tuple[Transition, ...]

    @property
    def rate(self) -> float:
        """The share of proposals that are accepted."""
        return min(self.changed / self.proposed, 1.0)


class _Shrunk(np.random.Generator):
    """Narrows the normal draws, and so the step of a plain random walk that has no argument for it."""

    factor = 1.0

    def standard_normal(self, *args: Any, **kwargs: Any) -> Any:
        return self.factor * super().standard_normal(*args, **kwargs)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return super().normal(loc, self.factor * np.asarray(scale), size)


def observe(user: UserCode, rng: np.random.Generator, short_run: ShortRun) -> dict[str, Tally]:
    """Run a probe, and return a tally for each update; none, if the code fails on what we chose."""
    if short_run.shrink != 1:
        rng = _Shrunk(rng.bit_generator)
        rng.factor = short_run.shrink
    tallies = {update.name: Tally() for update in short_run.updates}
    try:
        for update, before, after in user.fresh(short_run.case).moves(rng, short_run.updates * short_run.sweeps):
            tallies[update.name].add(Transition(before, after, short_run.case.data))
    except UserCodeError:
        if not short_run.ours:
            raise
        return {}
    return tallies


def coalesces(user: UserCode, rng: np.random.Generator, item: tuple[ShortRun, tuple[str, ...]]) -> bool:
    """Tell whether two values of the named variables, moved by the same random numbers, become one.

    A direct draw makes them so as soon as it moves, since it forgets the old value. A walk never does.
    """
    short_run, names = item
    params, data = short_run.case

    def end(start: Params, seed: int) -> Params:
        chain, stream = user.start(params | start, clone(data)), user.seeded(np.random.SeedSequence(seed))
        reached = chain.after(stream, short_run.updates * short_run.sweeps)
        return {name: reached[name] for name in names}

    first, second = rng.integers(2**63, size=2).tolist()
    try:
        starts = [{name: params[name] for name in names}, end({}, first)]
        ends = [end(start, second) for start in starts]
    except UserCodeError:
        return False
    before, after = (np.abs(flatten(a) - flatten(b)) for a, b in (starts, ends))
    return bool((after < MERGED * before).any())


def motions(results: Sequence[dict[str, Tally]], update: Update) -> list[Motion]:
    """Pool the probes, and split what one update moves into the groups that it decides on separately."""
    tallies = [result[update.name] for result in results if update.name in result]
    groups: dict[bytes, dict[str, Changes]] = defaultdict(dict)
    for name in dict.fromkeys(name for tally in tallies for name in tally.counts):
        changes = _changes(tallies, name)
        if changes.made.any():
            in_full = changes.made >= np.minimum(changes.possible, changes.made.max())
            groups[in_full.tobytes()][name] = changes
    return [_motion(tallies, group) for group in groups.values()]


class Changes(NamedTuple):
    """For each call, how many coordinates changed, and how many the update ever changes in a state of that size."""

    made: NDArray[np.intp]
    possible: NDArray[np.intp]


def _changes(tallies: list[Tally], name: str) -> Changes:
    made = np.concatenate([tally.counts.get(name, [0] * tally.calls) for tally in tallies])
    sizes = np.concatenate([tally.sizes.get(name, [0] * tally.calls) for tally in tallies])
    possible = sizes.copy()
    for size in np.unique(sizes).tolist():
        if masks := [tally.touched[name, size] for tally in tallies if (name, size) in tally.touched]:
            possible[sizes == size] = np.any(masks, axis=0).sum()
    return Changes(made, np.maximum(possible, made))


def _motion(tallies: list[Tally], group: dict[str, Changes]) -> Motion:
    made, possible = np.sum(list(group.values()), axis=0)
    accepted = made > 0
    # A block changes the same number of coordinates whenever it is accepted, or all that there are. A loop does not.
    proposed, block = possible.mean(), np.gcd.reduce(made)
    if (made == possible)[accepted].all():
        block = math.ceil(proposed)
    elif made[accepted].min() == made.max():
        proposed = np.minimum(possible, made.max()).mean()
    jump = math.sqrt(sum(tally.jumps[name] for tally in tallies for name in group) / made.sum())
    resizes = any(tally.resized for tally in tallies)
    steps = tuple(step for tally in tallies for step in tally.steps)
    return Motion(tuple(group), len(made), float(made.mean()), float(proposed), int(block), jump, resizes, steps)


def best_rate(dimension: int) -> float:
    """Return the best random walk's acceptance rate: 0.44 in one dimension, falling to 0.234."""
    return float(2 * stdtr(dimension, -BEST_STEP / 2))


def factor_from_rate(rate: float, dimension: int) -> float:
    """Return what to multiply a walk's step by. With steps of s sd, it accepts 2 T_d(-s sqrt(d) / 2)."""
    return float(BEST_STEP / (-2 * stdtrit(dimension, rate / 2)))


def stretched_rate(user: UserCode, motion: Motion, factor: float) -> float:
    """Return the acceptance rate that steps `factor` times as long would have, or NaN if there is no telling.

    A step over which the log joint has second difference c is accepted with mean probability 2 Phi(-sqrt(c) / 2).
    """
    rates: list[float] = []
    for before, after, data in motion.steps:
        deltas = _deltas(before, after, motion.variables)
        moved = [(name, index) for name, delta in deltas.items() for index in np.flatnonzero(delta)[:50]]
        if not moved:
            continue
        if motion.block < motion.proposed:
            name, index = moved[len(rates) % len(moved)]
            deltas = {name: np.where(np.arange(deltas[name].size) == index, deltas[name], 0.0)}
        curvature = _curvature(user, Case(before, data), deltas, factor)
        rates.append(2 * ndtr(-math.sqrt(curvature) / 2) if math.isfinite(curvature) else 0.0)
    return float(np.mean(rates)) if rates else math.nan


def curvature_along(user: UserCode, step: Transition, name: str, index: int) -> float:
    """Return the second difference of the log joint over one coordinate's part in a move; NaN if it had none."""
    delta = _deltas(step.before, step.after, (name,)).get(name, np.empty(0))
    if index >= delta.size or delta[index] == 0:
        return math.nan
    return _curvature(user, Case(step.before, step.data), {name: delta * (np.arange(delta.size) == index)}, 1.0)


def _curvature(user: UserCode, case: Case, deltas: dict[str, Floats], factor: float) -> float:
    low, middle, high = (
        user.log_joint_or_nan(_shifted(case.params, deltas, s), case.data) for s in (-factor, 0, factor)
    )
    return abs(low + high - 2 * middle)


def rounded(factor: float) -> str:
    """Write a factor to two figures, which is as well as it is known."""
    return f"{float(f'{factor:.2g}'):g}"


def _deltas(before: Params, after: Params, names: tuple[str, ...]) -> dict[str, Floats]:
    """Return the change in each variable, or nothing if one changed its shape."""
    if any(np.shape(before[name]) != np.shape(after[name]) for name in names):
        return {}
    return {name: flatten(after[name]) - flatten(before[name]) for name in names}


def _shifted(params: Params, deltas: dict[str, Floats], factor: float) -> Params:
    return params | {n: with_values(params[n], flatten(params[n]) + factor * delta) for n, delta in deltas.items()}
