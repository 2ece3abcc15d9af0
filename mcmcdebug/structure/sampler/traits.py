"""Run each update a few times from the truth, and note what it does."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from types import CodeType, FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import is_users
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.signatures import unwrapped
from mcmcdebug.core.values import GATHERED_64, ROUNDING_64, Case, Params, differs, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, usual_sample

# The first walk: so many simulations, with so many sweeps from each. A run that is to fail fast takes fewer.
CASES, FAIL_FAST_CASES, SWEEPS = 12, 5, 2
# An update may act only every so often, so stillness counts only after this many sweeps of one object.
LONG_RUN = 1000


@dataclass
class UpdateTraits:
    """What one update was seen to do.

    Attributes
    ----------
    singly
        Variables in which it has changed one number while all the rest of the state stayed as it was.
    delay
        The sweep in which it first acted, if it never did in the first few.
    reproducible
        Whether the same seeds give the same result.
    varied
        Whether different seeds were seen to give different results.
    deterministic
        Whether it acts often, and yet different seeds give the same result.
    reseeds
        Whether it leaves ``np.random`` in the same state whatever that was before.
    reuses
        Whether it reads a generator without advancing it, so that the next call gets the same numbers.
    calls_log_joint
        Whether it runs ``log_joint``, or a helper of that. Either way it is no witness to it.
    touched_data
        A state at which it changed the data without changing the log joint.
    steps
        Its calls in the first walk: the state before each, and the params after it.
    """

    moves: set[str] = field(default_factory=set)
    singly: set[str] = field(default_factory=set)
    delay: int = 1
    reproducible: bool = True
    varied: bool = False
    deterministic: bool = False
    reseeds: bool = False
    reuses: bool = False
    calls_log_joint: bool = False
    touched_data: Case | None = None
    error: UserCodeError | None = None
    steps: list[tuple[Case, Params]] = field(default_factory=list)


def walk(context: Context, prior: PriorSample, expected: set[str]) -> tuple[dict[str, UpdateTraits], list[Params]]:
    """Return what each update does in sweeps, and for each of the first few cases another state for the same data.

    The walk goes on for longer while some update has not acted or one of the `expected` variables has not moved.
    """
    traits = {update.name: UpdateTraits() for update in context.user.updates}
    rng, first = context.rng("walk"), FAIL_FAST_CASES if context.settings.fail_fast else CASES
    other_states = [_sweeps(context, case, traits, rng, SWEEPS, keep=True) for case in prior.finite_cases[:first]]
    further = [(case, SWEEPS) for case in prior.finite_cases[first:]] + [(prior.finite_cases[0], LONG_RUN)]
    for case, sweeps in further:
        if context.broken or failed(traits) or _all_has_moved(traits, expected):
            break
        _sweeps(context, case, traits, rng, sweeps)
    return traits, other_states


def failed(traits: Mapping[str, UpdateTraits]) -> frozenset[str]:
    """Return the updates that crashed, hung or changed the data."""
    return frozenset(name for name, seen in traits.items() if seen.error)


def moved(before: Params, after: Params) -> set[str]:
    """Return the variables that differ by more than rounding."""
    return {n for n, value in after.items() if value is not before[n] and not same(before[n], value, rtol=ROUNDING_64)}


def changed(before: Any, after: Any) -> np.ndarray[Any, np.dtype[np.bool_]] | None:
    """Tell, for each number in a value, whether it has changed by more than rounding. None if the size has."""
    old, new = flatten(before), flatten(after)
    if old.shape != new.shape:
        return None
    return differs(old, new, ROUNDING_64)


def _all_has_moved(traits: Mapping[str, UpdateTraits], expected: set[str]) -> bool:
    moves = [seen.moves for seen in traits.values()]
    return all(moves) and expected <= set().union(*moves)


def _sweeps(
    context: Context,
    case: Case,
    traits: dict[str, UpdateTraits],
    rng: np.random.Generator,
    count: int,
    *,
    keep: bool = False,
) -> Params:
    user, broken, numbers = context.user, context.broken, flatten(case.data)
    chain = user.fresh(case)
    before = Case(chain.params(), case.data)
    for sweep, update in product(range(1, count + 1), user.updates):
        seen = traits[update.name]
        if seen.error or update.name in broken:
            continue
        try:
            after = chain.after(rng, [update])
            if sweep <= SWEEPS and not same(numbers, chain.data):
                _note_changed_data(context, update, seen, before, chain.data)
                numbers = flatten(chain.data)
        except UserCodeError as error:
            traits.get(error.culprit, seen).error = error
            # After a failure that another update may have caused, the state is not one to go on from.
            before = case if error.handed_by or error.culprit != update.name else before
            chain, numbers = user.fresh(before), flatten(case.data)
            continue
        _note_move(seen, before.params, after, sweep)
        if keep:
            seen.steps.append((before, after))
        before = Case(after, case.data)
    return before.params


def _note_move(seen: UpdateTraits, before: Params, after: Params, sweep: int) -> None:
    if not (variables := moved(before, after)):
        return
    if sweep > SWEEPS and not seen.moves:
        seen.delay = sweep
    seen.moves |= variables
    numbers = changed(before, after)
    if numbers is not None and numbers.sum() == 1:
        seen.singly |= variables


def _note_changed_data(context: Context, update: Update, seen: UpdateTraits, case: Case, data: Any) -> None:
    """Sorting the data, or keeping a work array in it, does no harm. Changing what it says does."""
    before, after = (context.user.log_joint_or_nan(case.params, some) for some in (case.data, data))
    if not np.isclose(before, after, rtol=GATHERED_64, atol=1e-9, equal_nan=True):
        advice = "`y -= ...` and `y[i] = ...` write into the caller's array; write `y = y - ...`, or copy it first"
        raise UserCodeError(update.name, "changes the data, so later calls see other data", advice).at(*case)
    seen.touched_data = seen.touched_data or case


def calls_log_joint(context: Context, action: Callable[[], object]) -> bool:
    """Tell whether `action` runs ``log_joint``, or a helper of it that ``simulate`` does not share."""
    its_code = context.once(_code_of_log_joint)
    return not its_code.isdisjoint(_code_run_by(action, its_code))


def _code_of_log_joint(context: Context) -> frozenset[CodeType]:
    user, case = context.user, context.once(usual_sample).finite_cases[0]
    if user.model.log_joint is None:
        return frozenset()
    helpers = _code_run_by(lambda: user.log_joint_or_nan(*case))
    helpers -= _code_run_by(lambda: user.simulate(context.rng("helpers")))
    own = getattr(unwrapped(user.model.log_joint), "__code__", None)
    return frozenset(helpers | {own} if own else helpers)


def _code_run_by(action: Callable[[], object], also: frozenset[CodeType] = frozenset()) -> set[CodeType]:
    """Return the user's functions that are entered while `action` runs, and those of `also`, whoever wrote them."""
    is_wanted: dict[CodeType, bool] = {}

    def profile(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code not in is_wanted:
            is_wanted[frame.f_code] = frame.f_code in also or is_users(frame)

    if sys.getprofile() is not None:  # the user is profiling, and a profiler written in C cannot be put back
        action()
        return set()
    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
    return {code for code, wanted in is_wanted.items() if wanted}
