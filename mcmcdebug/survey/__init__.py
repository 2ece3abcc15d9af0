"""Watch the sampler for a while, to learn what has to be tested together and what has to be left out."""

from dataclasses import dataclass

from mcmcdebug.errors import Skip, UsageError
from mcmcdebug.pilot import Pilot, require_model
from mcmcdebug.sampler import Sampler, Update
from mcmcdebug.study import Study
from mcmcdebug.survey.dependence import Dependence
from mcmcdebug.survey.memory import Memory, inspect_memory
from mcmcdebug.survey.walk import Habits, walk
from mcmcdebug.values import quoted

# Calling a variable collapsed excuses an update from some tests, so independence from it is tried harder.
COLLAPSE_TRIALS = 100


@dataclass(frozen=True)
class Unit:
    """Updates that must keep the joint distribution when run together: as a rule, one.

    Attributes
    ----------
    name
        The first update's, or ``sampler`` for the whole sweep.
    variables
        Those that it moves.
    delay
        How many calls on one object it may take before all its updates have acted.
    """

    name: str
    updates: tuple[Update, ...]
    variables: tuple[str, ...]
    delay: int = 1

    @property
    def members(self) -> tuple[str, ...]:
        """The names of its updates."""
        return tuple(update.name for update in self.updates)


@dataclass(frozen=True)
class Survey:
    """What the sampler was seen to do.

    Attributes
    ----------
    units
        One for each update. An update that integrates a variable out comes with those up to that variable's redraw.
    collapsed
        Variables that no update moves or uses.
    still
        Variables that no update moves, though one uses them, or may.
    bookkeeping
        Variables that are no part of the distribution: the same in every simulation, and not scored.
    """

    pilot: Pilot
    habits: dict[str, Habits]
    units: tuple[Unit, ...]
    sweep: Unit
    collapsed: tuple[str, ...]
    still: tuple[str, ...]
    bookkeeping: tuple[str, ...]
    memory: Memory
    dependence: Dependence


def survey(study: Study) -> Survey:
    """Survey a sampler with updates. Use through `require_survey`."""
    sampler, pilot = study.rig.sampler, require_model(study)
    if not isinstance(sampler, Sampler):
        raise Skip("the sampler is a whole run, with no updates to test")
    if unknown := [name for name in (*sampler.collapsed, *sampler.fixed) if name not in pilot.variables]:
        raise UsageError(f"collapsed and fixed must name some of {quoted(pilot.variables)}, not {quoted(unknown)}")
    excused = {*sampler.collapsed, *sampler.fixed}
    varying = [n for n, v in pilot.variables.items() if (v.varies.any() or v.shape is None) and n not in excused]
    habits, donors = walk(study, pilot, set(varying))
    study.serial |= not all(habit.reproducible for habit in habits.values())
    dependence = Dependence(study, pilot, habits, donors)
    moved = {name for habit in habits.values() for name in habit.moves}
    bookkeeping = tuple(
        name
        for name, variable in pilot.variables.items()
        if name in moved and variable.shape is not None and not variable.varies.any() and not dependence.scored(name)
    )
    sound = [update for update in sampler.updates if update.name not in study.broken]
    unmoved = [name for name in varying if name not in moved]
    # Nothing is collapsed if a broken update may be the one to move it, or if the sampler does nothing at all.
    unused = [
        name
        for name in (unmoved if moved and not study.broken else ())
        if all(dependence.uses(update, name, COLLAPSE_TRIALS) is not True for update in sound)
    ]

    def unit(name: str, updates: tuple[Update, ...]) -> Unit:
        moves = {variable for update in updates for variable in habits[update.name].moves} - set(bookkeeping)
        delay = max(habits[update.name].delay for update in updates)
        return Unit(name, updates, tuple(variable for variable in pilot.variables if variable in moves), delay)

    ends = _unit_ends(sampler.updates, habits, dependence)
    tuned = tuple(name for name in bookkeeping if any(dependence.steers(update, name) for update in sound))
    return Survey(
        pilot=pilot,
        habits=habits,
        units=tuple(unit(u.name, sampler.updates[i : ends[i] + 1]) for i, u in enumerate(sampler.updates)),
        sweep=unit("sampler", sampler.updates),
        collapsed=(*sampler.collapsed, *unused),
        still=tuple(name for name in unmoved if name not in unused),
        bookkeeping=bookkeeping,
        memory=inspect_memory(study, pilot, habits, tuned),
        dependence=dependence,
    )


def require_survey(study: Study) -> Survey:
    """Return the survey, or step aside if there are no updates or the model's own functions have failed."""
    require_model(study)
    return study.once(survey)


def _unit_ends(updates: tuple[Update, ...], habits: dict[str, Habits], dependence: Dependence) -> list[int]:
    """For each update, find the last one that must run before the state is a joint draw again."""
    ends = list(range(len(updates)))
    may_move = {name: set(dependence.pilot.variables) if habit.error else habit.moves for name, habit in habits.items()}
    for first in reversed(range(len(updates))):
        block = habits[updates[first].name].moves
        later = {name for update in updates[first + 1 :] for name in may_move[update.name]}
        for name in sorted(later - block if block else ()):
            if dependence.uses(updates[first], name) or not dependence.coupled(block, name):
                continue
            for last in range(first + 1, len(updates)):
                if dependence.uses(updates[last], name):
                    break
                if name in may_move[updates[last].name]:
                    if not dependence.uses(updates[first], name, COLLAPSE_TRIALS):
                        ends[first] = max(ends[first : last + 1])
                    break
    return ends
