"""A first sample from ``simulate``, and what it shows about each variable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.errors import RaggedParams, Skip, UsageError, UserCodeError
from mcmcdebug.core.model import Given, KnownModel, ReadOffModel
from mcmcdebug.core.values import ROUNDING, Case, Floats, as_array, differs, flatten, quoted, same
from mcmcdebug.execution.context import Context, Inference
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model import vague

# Enough for scales and ranges. Large states get fewer, so that a prior sample holds about MOST_NUMBERS numbers.
DRAWS, FEWEST_DRAWS, MOST_NUMBERS = 200, 24, 2_000_000
# States with more numbers than this get fewer replicates.
LARGE = 2500
# Logs are taken of x + this share of a large value. Below it, generators differ in how they round and underflow.
LOG_FLOOR = 1e-8
# Draws at which a whole turn must leave the log joint as it was, for a variable to be an angle.
TURNED = 4


@dataclass(frozen=True)
class Variable:
    """What the draws of one variable look like.

    Attributes
    ----------
    shape
        None if it changes from draw to draw.
    draws
        One row for each draw; where the shape changes, one row for each number in any draw.
    """

    name: str
    shape: tuple[int, ...] | None
    draws: Floats

    @property
    def size(self) -> int:
        """The number of coordinates; 1 where the shape changes."""
        return int(self.draws.shape[1])

    @cached_property
    def discrete(self) -> bool:
        """Whether it only takes whole values."""
        return np.array_equal(self.draws, np.rint(self.draws), equal_nan=True)

    @cached_property
    def varies(self) -> NDArray[np.bool_]:
        """For each coordinate, whether it differs between draws."""
        return np.asarray(differs(self.draws[:1], self.draws).any(axis=0))

    @property
    def constant(self) -> bool:
        """Whether it is the same in every draw."""
        return self.shape is not None and not self.varies.any()

    @cached_property
    def floor(self) -> float | None:
        """What is added before taking logs; None unless the variable is continuous and never negative."""
        if self.discrete or np.any(self.draws < 0):
            return None
        return LOG_FLOOR * float(np.quantile(self.draws[np.isfinite(self.draws) & (self.draws > 0)], 0.9))

    @cached_property
    def labels(self) -> Floats | None:
        """Its values, if it is discrete with few enough for them to be categories."""
        values = np.unique(self.draws)
        return values if self.discrete and len(values) <= 16 else None

    @cached_property
    def canonical(self) -> bool:
        """Whether it holds cluster labels that are always numbered in order of first appearance."""
        if self.shape is None or len(self.shape) != 1 or self.size < 3 or not self.discrete or not self.varies.any():
            return False
        steps = np.diff(self.draws, axis=1)
        in_order = np.array_equal(self.draws - self.draws.min(), in_order_of_appearance(self.draws))
        return in_order and bool(np.any(steps < 0))

    @cached_property
    def location(self) -> tuple[Floats, Floats]:
        """The centre and scale of each coordinate, on the scale of `natural`."""
        return centre_and_scale(self.natural(self.draws), least=ROUNDING if self.floor is not None else 0.0)

    def nudged(self, case: Case, index: int, step: float) -> Case:
        """Move one coordinate by a small `step`: in prior sd, or as a share of its value if that is never negative."""
        old = flatten(case.params[self.name])[index]
        return case.changed(self.name, old + step * (self.location[1][index] if self.floor is None else old), index)

    def natural(self, values: Floats) -> Floats:
        """Put values on the scale where errors add up: the log scale for a positive variable."""
        return values if self.floor is None else np.log(np.maximum(values, 0) + self.floor)


@dataclass(frozen=True, eq=False)
class PriorSample(Inference):
    """Draws from ``simulate`` at one data size (None for the usual one)."""

    size: int | None
    cases: tuple[Case, ...]
    log_joints: Floats
    variables: dict[str, Variable]
    reproducible: bool = True
    overflowed: int = 0
    """How many draws were made again, because their data overflowed."""
    stand_in: "PriorSample | None" = None
    """Other states to try things at, where these are too extreme or the density cannot be evaluated at them."""

    @property
    def ordinary(self) -> "PriorSample":
        """The states for all that needs no exact draw."""
        return self.stand_in or self

    def repeats(self) -> bool:
        """Tell whether ``simulate`` gave the same draw from the same seeds."""
        return self.reproducible

    @cached_property
    def finite_cases(self) -> tuple[Case, ...]:
        """The `ordinary` states at which the log joint is finite; all of them where there are too few such."""
        if self.stand_in:
            return self.stand_in.finite_cases
        finite = tuple(case for case, value in zip(self.cases, self.log_joints, strict=True) if np.isfinite(value))
        return finite if len(finite) >= 4 else self.cases

    @cached_property
    def numbers(self) -> int:
        """How many numbers there are in one draw, data included."""
        return max(1, flatten(self.cases[0]).size)

    @cached_property
    def data_rows(self) -> list[Floats]:
        """The numbers in each data set."""
        return [flatten(case.data) for case in self.cases]

    @property
    def batch(self) -> int:
        """How many draws to hold in memory at a time."""
        return int(np.clip(MOST_NUMBERS // self.numbers, 2, 250))

    def affordable(self, replicates: int) -> int:
        """Cut a number of replicates down for a large state, whose pooled statistics gain power from its size."""
        return math.ceil(replicates * math.sqrt(min(1.0, LARGE / self.numbers)))


def usual_sample(context: Context) -> PriorSample:
    """Draw the prior sample at the usual size. Use through `Context.once`."""
    prior = first_sample(context.user, context.rng("pilot"))
    twins = [context.user.simulate(context.rng("pilot", "twin")) for _ in range(2)]
    prior = replace(prior, reproducible=same(*twins))
    if context.user.simulated:
        turns = {name: _turn(context.user, prior, variable) for name, variable in prior.variables.items()}
        context.user.forms.angles = {name: low for name, low in turns.items() if low is not None}
    return prior


def _turn(user: UserCode, prior: PriorSample, variable: Variable) -> float | None:
    """If a variable holds angles that ``log_joint`` lets wind freely, return where the turn of its draws begins."""
    low = -math.pi if np.any(variable.draws < 0) else 0.0
    if variable.discrete or not np.all((low <= variable.draws) & (variable.draws <= low + math.tau)):
        return None

    def unchanged(case: Case, turns: float) -> bool:
        x = flatten(case.params[variable.name])
        turned = case.changed(variable.name, x + turns * math.tau * np.arange(1, x.size + 1))
        before, after = user.log_joint_or_nan(*case), user.log_joint_or_nan(*turned)
        return abs(after - before) <= ROUNDING * (1 + abs(before))

    cases = prior.finite_cases[:TURNED]
    periodic = all(unchanged(case, turns) for case in cases for turns in (1, -1))
    return low if periodic and not all(unchanged(case, 0.1) for case in cases) else None


def small_samples(context: Context) -> tuple[PriorSample, ...]:
    """Draw prior samples at the small data sizes that ``simulate`` can make. Use through `Context.once`."""
    usual = context.user.model.data_size or 0
    context.once(usual_sample)  # it finds out whether the priors must be truncated
    priors = []
    for size in [size for size in (min(3, usual - 1), 8 if usual > 16 else 0) if size > 0]:
        try:
            prior = _draw(context.user, context.rng("pilot", size), size)
        except UserCodeError:  # we chose this size, so it is no fault
            continue
        if context.user.model.log_joint is None or np.isfinite(prior.ordinary.log_joints).mean() > 0.95:
            priors.append(prior)
    return tuple(priors)


def require_model(context: Context) -> PriorSample:
    """Return the usual prior sample, or step aside if the model's own functions have failed."""
    if broken := context.broken & {"simulate", "log_joint"}:
        raise Skip(f"{quoted(sorted(broken))} must be mended first")
    return context.once(usual_sample)


def first_sample(user: UserCode, rng: np.random.Generator, most: int = DRAWS) -> PriorSample:
    """Draw at the usual size. If vague priors make that overflow, they are truncated from now on."""
    if not user.simulated or user.truncation or isinstance(user.model, KnownModel):
        return _draw(user, rng, None, most)
    try:
        prior = _draw(user, rng, None, most)
    except UserCodeError as error:
        user.truncation = vague.truncation(user, rng) if error.may_be_overflow else None
        if user.truncation is None:
            raise
    else:
        if prior.overflowed > vague.RARE * len(prior.cases) or vague.is_suspect(user, prior.cases, prior.log_joints):
            user.truncation = vague.truncation(user, rng)
        if user.truncation is None:
            return prior
    user.forms.sentinels.clear()
    return _draw(user, rng, None, most)


def _draw(user: UserCode, rng: np.random.Generator, size: int | None, most: int = DRAWS) -> PriorSample:
    overflowed = user.calls["overflowed"]
    cases = [user.simulate(rng, size)]
    count = min(most, max(MOST_NUMBERS // max(1, flatten(cases[0]).size), FEWEST_DRAWS))
    count = FEWEST_DRAWS if type(user.model.simulate) is Given else count
    cases += [user.simulate(rng, size) for _ in range(count - 1)]
    prior = replace(_summed_up(user, size, cases), overflowed=user.calls["overflowed"] - overflowed)
    states = user.model.states.get(size) if isinstance(user.model, ReadOffModel) else None
    if user.truncation and not states:
        states = tuple(user.simulate(rng, size, moderate=True) for _ in range(count))
    prior = replace(prior, stand_in=_summed_up(user, size, states)) if states else prior
    # NaN or infinity in a draw of the support is a sentinel: an outer cutpoint, or an unused slot.
    for (params, _), level in zip(prior.ordinary.cases, prior.ordinary.log_joints, strict=True):
        if math.isfinite(level) or user.model.log_joint is None:
            user.forms.sentinels |= {name for name, value in params.items() if not np.isfinite(flatten(value)).all()}
    return prior


def _summed_up(user: UserCode, size: int | None, cases: Sequence[Case]) -> PriorSample:
    for case in cases:
        if case.params.keys() != cases[0].params.keys():
            raise UsageError(
                "simulate must return the same variables every time, "
                f"but gave {quoted(cases[0].params)} and then {quoted(case.params)}"
            )
    variables = {name: _variable(name, [case.params[name] for case in cases]) for name in cases[0].params}
    return PriorSample(size, tuple(cases), np.array([user.log_joint_or_nan(*case) for case in cases]), variables)


def _variable(name: str, values: Sequence[Any]) -> Variable:
    arrays = [as_array(value) for value in values]
    is_ragged = isinstance(values[0], list) and arrays[0].dtype == object
    if is_ragged and all(as_array(row).ndim == 1 for row in values[0]):
        raise RaggedParams(
            f"simulate gave {name!r} as rows of unequal length. md.Loop takes those; otherwise join them into one "
            "vector, as with np.concatenate"
        )
    if not isinstance(name, str) or any(array.dtype.kind not in "biuf" for array in arrays):
        raise UsageError(
            f"params must map names to numbers or arrays of numbers, but simulate gave {name!r}: {values[0]!r:.80}"
        )
    if len({array.shape for array in arrays}) == 1 and arrays[0].size:
        return Variable(name, arrays[0].shape, np.array(arrays, dtype=float).reshape(len(arrays), -1))
    return Variable(name, None, np.concatenate([array.ravel() for array in arrays], dtype=float)[:, None])


def centre_and_scale(columns: Floats, least: float | Floats = 0.0) -> tuple[Floats, Floats]:
    """Return robust centres and scales. A column that is constant to within rounding gets a generous scale."""
    if not len(columns):
        return np.zeros(columns.shape[1]), np.ones(columns.shape[1])
    finite = np.where(np.isfinite(columns), columns, 0.0)
    low, centre, high = np.quantile(finite, [0.16, 0.5, 0.84], axis=0)
    constant = np.maximum(ROUNDING * np.abs(centre), least)
    scale = np.where((high - low) / 2 > constant, (high - low) / 2, np.abs(finite - centre).max(axis=0))
    return centre, np.where(scale > constant, scale, np.maximum(np.abs(centre), 1.0))


def in_order_of_appearance(labels: Floats) -> Floats:
    """Renumber the labels in each row as 0, 1, 2, ... in the order that they first appear."""
    renamed = np.empty(labels.shape)
    for row, values in zip(renamed, labels, strict=True):
        _, first, which = np.unique(values, return_index=True, return_inverse=True)
        row[:] = np.argsort(np.argsort(first))[which]
    return renamed
