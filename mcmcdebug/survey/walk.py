"""Run each update a few times from the truth, and note what it does."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from mcmcdebug.errors import UserCodeError
from mcmcdebug.pilot import Pilot
from mcmcdebug.rig import Case, at, unwrapped
from mcmcdebug.sampler import Update
from mcmcdebug.study import Study
from mcmcdebug.values import Params, flatten, same

CASES, SWEEPS = 12, 2
# An update may act only every so often, so stillness counts only after this many sweeps of one object.
LONG_RUN = 1000
# A change of less than this share of a value is rounding, as when it passes through exp(log(x)).
STILL = 1e-12


@dataclass
class Habits:
    """What one update was seen to do.

    Attributes
    ----------
    singly
        Variables in which it has changed one number while all the rest of the state stayed as it was.
    delay
        The sweep in which it first acted, if it never did in the first few.
    reproducible
        Whether the same seeds give the same result.
    deterministic
        Whether different seeds give the same result.
    reseeds
        Whether it leaves ``np.random`` in the same state whatever that was before.
    touched_data
        A state at which it changed the data without changing the log joint.
    """

    moves: set[str] = field(default_factory=set)
    singly: set[str] = field(default_factory=set)
    delay: int = 1
    reproducible: bool = True
    deterministic: bool = False
    reseeds: bool = False
    calls_log_joint: bool = False
    touched_data: Case | None = None
    error: UserCodeError | None = None


def walk(study: Study, pilot: Pilot, expected: set[str]) -> tuple[dict[str, Habits], list[Params]]:
    """Return each update's habits, and for the first few of the pilot's sound cases another state for the same data.

    The walk goes on for longer while some update has not acted or one of the `expected` variables has not moved.
    """
    habits = {update.name: Habits() for update in study.rig.updates}
    rng = study.rng("walk")

    def complete() -> bool:
        moved = {name for habit in habits.values() for name in habit.moves}
        return bool(study.broken) or (expected <= moved and all(habit.moves for habit in habits.values()))

    donors = [_sweeps(study, case, habits, rng, SWEEPS) for case in pilot.sound[:CASES]]
    for case in pilot.sound[CASES:]:
        if not complete():
            _sweeps(study, case, habits, rng, SWEEPS)
    if not complete():
        _sweeps(study, pilot.sound[0], habits, rng, LONG_RUN)
    for update in study.rig.updates:
        if update.name not in study.broken:
            try:
                _randomness(study, update, pilot, habits[update.name])
            except UserCodeError as error:
                _give_up(study, update, habits, error)
    return habits, donors


def moved(before: Params, after: Params) -> set[str]:
    """Return the variables that differ by more than rounding."""
    return {n for n, value in after.items() if value is not before[n] and not same(before[n], value, rtol=STILL)}


def _sweeps(study: Study, case: Case, habits: dict[str, Habits], rng: np.random.Generator, count: int) -> Params:
    rig, numbers = study.rig, flatten(case.data)
    chain = rig.fresh(case)
    before = chain.params()
    for sweep in range(1, count + 1):
        for update in (update for update in rig.updates if update.name not in study.broken):
            habit = habits[update.name]
            try:
                chain.step(update, rng)
                after = chain.params()
                if sweep <= SWEEPS and not habit.touched_data and not same(numbers, chain.data):
                    _require_same_density(study, update, Case(before, case.data), chain.data)
                    habit.touched_data = Case(before, case.data)
            except UserCodeError as error:
                _give_up(study, update, habits, error)
                chain = rig.fresh(Case(before, case.data))
                continue
            if changed := moved(before, after):
                habit.delay = sweep if sweep > SWEEPS and not habit.moves else habit.delay
                habit.moves |= changed
                old, new = flatten(before), flatten(after)
                if old.shape == new.shape and np.count_nonzero(old != new) == 1:
                    habit.singly |= changed
            before = after
    return before


def _give_up(study: Study, update: Update, habits: dict[str, Habits], error: UserCodeError) -> None:
    habits[update.name].error = error
    study.broken.add(update.name)


def _require_same_density(study: Study, update: Update, case: Case, changed: Any) -> None:
    """Sorting the data, or keeping a work array in it, does no harm. Changing what it says does."""
    before, after = (study.rig.log_joint_or_nan(case.params, data) for data in (case.data, changed))
    if not np.isclose(before, after, rtol=1e-9, atol=1e-9, equal_nan=True):
        advice = "`y -= ...` and `y[i] = ...` write into the caller's array; write `y = y - ...`, or copy it first"
        raise at(UserCodeError(update.name, "changes the data, so later calls see other data", advice), *case)


def _randomness(study: Study, update: Update, pilot: Pilot, habit: Habits) -> None:
    """Call the update with equal seeds and with different ones, until it is clear where its chance comes from."""

    def call(case: Case, *seed: int) -> tuple[Params, float]:
        rng = study.rng("walk", update.name, *seed)
        chain = study.rig.fresh(case)
        chain.step(update, rng)
        return chain.params(), np.random.random()

    acted, varied, repeated = 0, False, True
    for index, case in enumerate(pilot.sound[:CASES]):
        (first, mark), (again, _), (other, other_mark) = (call(case, index, seed) for seed in (0, 0, 1))
        habit.reproducible &= not moved(first, again)
        acted += bool(moved(case.params, first) or moved(case.params, again))
        varied |= bool(moved(first, other))
        repeated &= mark == other_mark
        if acted >= 2 and varied:
            break
    habit.reseeds = repeated
    habit.deterministic = acted >= CASES // 2 and not varied
    habit.calls_log_joint = calls_log_joint(study, lambda: call(pilot.sound[0], 0, 0))


def calls_log_joint(study: Study, action: Callable[[], object]) -> bool:
    """Tell whether the user's ``log_joint`` is entered while `action` runs."""
    target, seen = getattr(unwrapped(study.rig.model.log_joint), "__code__", None), []

    def profile(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code is target:
            seen.append(True)
            sys.setprofile(None)

    previous = sys.getprofile()
    if previous is not None:  # the user is profiling, and a profiler written in C cannot be put back
        action()
        return False
    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
    return bool(seen)
