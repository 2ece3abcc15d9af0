"""What a loaded object remembers besides params: caches, counters, tuning state and random estimates."""

from dataclasses import dataclass
from itertools import cycle

from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.sampler.memory.caches import Caches, Stale, inspect_caches
from mcmcdebug.structure.sampler.memory.objects import History, differing, held, is_whole

CASES = 12
# Hidden state is looked for after as many sweeps as the longest ordinary experiment runs.
SWEEPS = 20
# Something with two values, such as a direction, is the same at the end of two runs half the time. So there are many
# runs too, of this many sweeps.
SHORT_SWEEPS = 5
# How many of the runs are long when we look for what it steers, and the sweeps that it gets to change a decision.
LONG_RUNS, SWEEPS_AFTER = 4, 12
# What only nudges an accept step, and is soon redrawn, changes a decision in perhaps one run of seven. So before a
# sampler is accused there are this many more, each followed for this many sweeps.
CLOSER_RUNS, CLOSER_SWEEPS = 80, 4


@dataclass(frozen=True)
class HiddenState:
    """What the sampler carries from call to call. Each answer is worked out when it is first asked for.

    Attributes
    ----------
    tuned
        Tuning state that is kept in params.
    has_object
        Whether there is a loaded object, all of whose updates run.
    seeded
        Whether the same seeds give the same results.
    """

    context: Context
    tuned: tuple[str, ...]
    has_object: bool
    seeded: bool

    @property
    def random(self) -> tuple[str, ...]:
        """Attributes that differ between two loads of one state, as a pseudo-marginal estimate does."""
        return self.context.once(_random) if self.has_object else ()

    @property
    def hidden(self) -> tuple[str, ...]:
        """Whatever depends on the chain's history and steers later moves, as a step size that adapts does."""
        if not self.has_object or self.random:
            return self.tuned
        return self.tuned + self._caches.forms + self.context.once(_steering, self.seeded, range(CASES), SWEEPS_AFTER)

    @property
    def may_excuse(self) -> bool:
        """Whether there is hidden state, by a closer look. Ask only before an error is held against the sampler."""
        if self.hidden or not self.has_object or self.random:
            return bool(self.hidden)
        # A setting that `load` takes from the start is not drawn afresh in a run, as it is in each of our tests.
        closer = _steering, self.seeded, range(CASES, CASES + CLOSER_RUNS), CLOSER_SWEEPS
        return any(not stale.kept_up for stale in self.stale) or bool(self.context.once(*closer))

    @property
    def stale(self) -> tuple[Stale, ...]:
        """Caches that are left out of date. In a sampler that adapts, one that is never kept up is a first setting."""
        return tuple(stale for stale in self._caches.stale if stale.kept_up or self.hidden == self.tuned)

    @property
    def _caches(self) -> Caches:
        if not self.has_object or self.random:
            return Caches()
        return self.context.once(inspect_caches, self.seeded)


def _random(context: Context) -> tuple[str, ...]:
    case = context.once(usual_sample).finite_cases[0]
    return tuple(differing(*(held(History(context, case, (), seed).play()) for seed in (0, 1))))


def _steering(context: Context, seeded: bool, seeds: range, sweeps_after: int) -> tuple[str, ...]:
    """Return the attributes that a run leaves different, if they change what later sweeps do."""
    wandering = context.once(_wandering, seeded)
    if not wandering or not seeded:
        return wandering
    for seed, case in zip(seeds, cycle(context.once(usual_sample).finite_cases)):
        steps = context.user.updates * (SWEEPS if seed < LONG_RUNS else SHORT_SWEEPS)
        if History(context, case, steps, seed).matters(wandering, 0, sweeps_after):
            return wandering
    return ()


def _wandering(context: Context, seeded: bool) -> tuple[str, ...]:
    computed = context.once(inspect_caches, seeded).computed
    case, updates = context.once(usual_sample).finite_cases[0], context.user.updates
    start = held(History(context, case, (), 0).play())
    if start.keys() <= computed:
        return ()
    names: list[str] = []
    for sweeps, runs in ((SHORT_SWEEPS, CASES), (SWEEPS, 2)):
        first, *others = (held(History(context, case, updates * sweeps, seed).play()) for seed in range(runs))
        names += [name for other in others for name in differing(first, other)]
        # A temperature falls with no chance in it. So does a count, but that mostly says which coordinate is next.
        names += [name for name in differing(start, first) if not is_whole(first[name])]
    return tuple(name for name in dict.fromkeys(names) if name not in computed)
