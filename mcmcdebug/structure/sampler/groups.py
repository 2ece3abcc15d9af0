"""Watch the sampler for a while, to learn what has to be tested together and what has to be left out."""

from dataclasses import dataclass

from mcmcdebug.core.errors import Skip, UsageError
from mcmcdebug.core.sampler import ProgramSteps, Sampler, Update
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context, Inference
from mcmcdebug.structure.model.prior_sample import PriorSample, require_model
from mcmcdebug.structure.sampler.dependence import Dependence
from mcmcdebug.structure.sampler.first_calls import find_memos
from mcmcdebug.structure.sampler.identifying import fixed_symmetries
from mcmcdebug.structure.sampler.memory.hidden_state import HiddenState
from mcmcdebug.structure.sampler.memory.late_sweeps import is_ageless
from mcmcdebug.structure.sampler.prerequisites import find_prerequisites
from mcmcdebug.structure.sampler.randomness import observe_chance
from mcmcdebug.structure.sampler.reparametrisation import Detour, find_detours
from mcmcdebug.structure.sampler.traits import UpdateTraits, failed, walk

# Calling a variable collapsed excuses an update from some tests, so independence from it is tried harder.
COLLAPSE_TRIALS = 100


@dataclass(frozen=True)
class UpdateGroup:
    """Updates that must keep the joint distribution when run together: as a rule, one.

    Attributes
    ----------
    name
        That of the update which it is there to test, or ``sampler`` for the whole sweep.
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

    @property
    def own(self) -> Update:
        """The update that it is named for. Not for the whole sweep."""
        return self.updates[self.members.index(self.name)]

    @property
    def partners(self) -> tuple[str, ...]:
        """The names of the others."""
        return tuple(name for name in self.members if name != self.name)


@dataclass(frozen=True)
class SamplerStructure(Inference):
    """What the sampler was seen to do.

    Attributes
    ----------
    groups
        One for each update. An update that integrates a variable out comes with those up to that variable's redraw.
        A change of coordinates and its undoing have none, and come with each update between them.
    collapsed
        Variables that no update moves or uses.
    still
        Variables that no update moves, though one uses them, or may.
    bookkeeping
        Variables that are no part of the distribution: the same in every simulation, and not scored.
    """

    prior: PriorSample
    traits: dict[str, UpdateTraits]
    groups: tuple[UpdateGroup, ...]
    sweep: UpdateGroup
    collapsed: tuple[str, ...]
    still: tuple[str, ...]
    bookkeeping: tuple[str, ...]
    memory: HiddenState
    dependence: Dependence

    @property
    def moved(self) -> set[str]:
        """The variables that some update was seen to move."""
        return {name for seen in self.traits.values() for name in seen.moves}

    def chosen(self, context: Context) -> list[UpdateGroup]:
        """Return the groups to test. An update that has none of its own is tested in those that it is part of."""
        named = {group.name for group in self.groups}
        chosen = {update.name for update in self.sweep.updates if context.chosen(update)}
        return [group for group in self.groups if group.name in chosen or (chosen - named) & set(group.members)]

    def failed(self) -> frozenset[str]:
        """Return the updates that crashed, hung or changed the data."""
        return failed(self.traits)

    def repeats(self) -> bool:
        """Tell whether every update gave the same result from the same seeds."""
        return all(seen.reproducible for seen in self.traits.values())


def infer_structure(context: Context) -> SamplerStructure:
    """Watch a sampler with updates. Use through `require_structure`."""
    sampler, prior = context.user.sampler, require_model(context)
    if not isinstance(sampler, Sampler):
        raise Skip("the sampler is a whole run, with no updates to test")
    expected = _expected_to_move(sampler, prior)
    traits, other_states = walk(context, prior, set(expected))
    if find_memos(context):  # so that walk saw the first data's values on all the others
        traits, other_states = walk(context, prior, set(expected))
    if isinstance(sampler, ProgramSteps) and sampler.on_ageless and not (context.broken or failed(traits)):
        context.once(is_ageless)  # as a rule it is, and every later call is then cheaper
    dependence = Dependence(context, prior, traits, other_states)
    moved = set().union(*(seen.moves for seen in traits.values()))
    bookkeeping = _bookkeeping(dependence, moved)
    _learn_how_to_call(context, prior, traits, bookkeeping)
    broken = context.broken | failed(traits)
    unmoved = [name for name in expected if name not in moved]
    # Nothing is collapsed if a broken update may be the one to move it, or if the sampler does nothing at all.
    unused = [] if broken or not moved else _unused(dependence, unmoved)
    detours = [] if broken else find_detours(context, traits, bookkeeping)
    spans = _spans(sampler.updates, _group_ends(sampler.updates, dependence), detours)
    return SamplerStructure(
        prior=prior,
        traits=traits,
        groups=tuple(_group(name, span, dependence, bookkeeping) for name, span in spans.items()),
        sweep=_group("sampler", sampler.updates, dependence, bookkeeping),
        collapsed=(*sampler.collapsed, *unused),
        still=tuple(name for name in unmoved if name not in unused),
        bookkeeping=bookkeeping,
        memory=_memory(dependence, bookkeeping, broken),
        dependence=dependence,
    )


def _learn_how_to_call(
    context: Context, prior: PriorSample, traits: dict[str, UpdateTraits], bookkeeping: tuple[str, ...]
) -> None:
    """The order matters: an update cannot be called alone until its prerequisites are known."""
    if not context.broken and not failed(traits):
        find_prerequisites(context, traits, bookkeeping)
    observe_chance(context, prior, traits)
    if context.broken or failed(traits):
        return
    forms = context.user.forms
    for symmetry in fixed_symmetries(context, traits):
        if symmetry.kind == "labels":
            forms.unordered += symmetry.variables
        else:
            forms.unsigned += symmetry.variables


def _expected_to_move(sampler: Sampler, prior: PriorSample) -> list[str]:
    excused = (*sampler.collapsed, *sampler.fixed)
    if unknown := [name for name in excused if name not in prior.variables]:
        raise UsageError(f"collapsed and fixed must name some of {quoted(prior.variables)}, not {quoted(unknown)}")
    return [name for name, variable in prior.variables.items() if not variable.constant and name not in excused]


def _bookkeeping(dependence: Dependence, moved: set[str]) -> tuple[str, ...]:
    variables = dependence.prior.variables
    return tuple(
        name for name in variables if name in moved and variables[name].constant and not dependence.scored(name)
    )


def _unused(dependence: Dependence, names: list[str]) -> list[str]:
    updates = dependence.context.user.updates
    return [name for name in names if not any(dependence.uses(update, name, COLLAPSE_TRIALS) for update in updates)]


def _memory(dependence: Dependence, bookkeeping: tuple[str, ...], broken: frozenset[str]) -> HiddenState:
    """The bookkeeping variables that steer later moves are tuning."""
    context = dependence.context
    updates = [update for update in context.user.updates if update.name not in broken]
    tuned = tuple(name for name in bookkeeping if any(dependence.steers(update, name) for update in updates))
    has_object = context.user.load is not None and not broken
    seeded = all(seen.reproducible for seen in dependence.traits.values())
    return HiddenState(context, tuned, has_object, seeded)


def _group(name: str, updates: tuple[Update, ...], dependence: Dependence, bookkeeping: tuple[str, ...]) -> UpdateGroup:
    traits = [dependence.traits[update.name] for update in updates]
    moves = set().union(*(seen.moves for seen in traits)) - set(bookkeeping)
    variables = tuple(variable for variable in dependence.prior.variables if variable in moves)
    return UpdateGroup(name, updates, variables, max(seen.delay for seen in traits))


def require_structure(context: Context) -> SamplerStructure:
    """Return what the sampler was seen to do, or skip if there are no updates or the model has failed."""
    require_model(context)
    return context.once(infer_structure)


def _spans(updates: tuple[Update, ...], ends: list[int], detours: list[Detour]) -> dict[str, tuple[Update, ...]]:
    """Return, for each update that can be tested, those that lead from one joint draw to another through it."""
    spans = {}
    for first, last in enumerate(ends):
        if not any(first in detour for detour in detours):
            outs = [out for out, back in detours if out < first < back]
            backs = [back for out, back in detours if out <= last < back]
            spans[updates[first].name] = tuple(updates[at] for at in sorted([*outs, *range(first, last + 1), *backs]))
    return spans


def _group_ends(updates: tuple[Update, ...], dependence: Dependence) -> list[int]:
    """For each update, find the last one that must run before the state is a joint draw again."""
    ends = list(range(len(updates)))
    for first in reversed(range(len(updates))):
        for name in dependence.prior.variables:
            if distance := _distance_to_redraw(updates[first:], name, dependence):
                ends[first] = max(ends[first : first + distance + 1])
    return ends


def _distance_to_redraw(updates: tuple[Update, ...], name: str, dependence: Dependence) -> int:
    """If the first update integrates a variable out, tell how many updates later it is redrawn; else 0."""
    first, traits = updates[0], dependence.traits
    block = traits[first.name].moves
    movers = [at for at, update in enumerate(updates) if _may_move(traits[update.name], name)]
    # The cheapest questions come first: `coupled` makes no calls of the sampler.
    if not block or not movers or movers[0] == 0 or not dependence.coupled(block, name):
        return 0
    if dependence.uses(first, name):
        return 0
    # It may take several updates to redraw all of it, each of which keeps the rest.
    redrawn = next((at for at in movers if not dependence.use(updates[: at + 1], name)), 0)
    return 0 if not redrawn or dependence.uses(first, name, COLLAPSE_TRIALS) else redrawn


def _may_move(seen: UpdateTraits, name: str) -> bool:
    return seen.error is not None or name in seen.moves
