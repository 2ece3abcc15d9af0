"""Start the chains and run them once, for all the advice. Call `simulated` and `real` through ``context.once``."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np

from mcmcdebug.chains import levels
from mcmcdebug.chains.diagnosis import Quantity, suspicion
from mcmcdebug.chains.prior import prior_summary, symmetries, tied
from mcmcdebug.chains.running.runs import Job, Run, Watch, run_chain, run_fit
from mcmcdebug.core.errors import Skip, UserCodeError
from mcmcdebug.core.sampler import Sampler, WholeRun
from mcmcdebug.core.values import Floats, Params, flatten, leaves
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.sampler.groups import require_structure

# One data set can be freakish. A symptom that must show on two of four is seldom chance.
DATA_SETS = 4
# Chains from init: on each simulated data set, which has one from the truth as well, and on the real data.
STARTS, REAL_STARTS = 2, 4
# The first third is warm-up. The rest holds ten effective draws from even a sluggish Metropolis update.
SWEEPS, FEWEST_SWEEPS = 240, 60
# A chain that lags is run as long again, up to this many times, before anything is held against it.
EXTENSIONS = 4
# Draws from the prior that are tried in search of one that the data allow.
TRIES = 40


@dataclass(frozen=True)
class ChainSet:
    """The chains on one data set. `truth` is None for real data; `level` is its log joint."""

    name: str
    data: Any
    truth: Params | None
    level: float | None
    watch: Watch
    runs: tuple[Run, ...] = ()

    @property
    def margin(self) -> float:
        """The gap in log joint that chance does not explain."""
        return levels.margin(self.watch.dimension)

    @cached_property
    def table(self) -> Floats:
        """The draws of every chain, as (chain, draw, column)."""
        shortest = min(run.kept for run in self.runs)
        return np.array([run.draws[-shortest:] for run in self.runs])

    @cached_property
    def quantities(self) -> list[Quantity]:
        """The draws of each column."""
        return [
            Quantity(variable, label.strip("|"), self.table[:, :, column], unsigned=label.startswith("|"))
            for column, (label, variable, _) in enumerate(self.watch.columns)
        ]

    @cached_property
    def suspects(self) -> list[Quantity]:
        """Those that vary, the likeliest to have mixed badly first."""
        scores = suspicion(self.table)
        return [self.quantities[column] for column in np.argsort(-scores, kind="stable") if scores[column] >= 0]

    @property
    def searches(self) -> list[Run]:
        """The chains that did not start at the truth."""
        return [run for run in self.runs if run.origin != "truth"]

    def lags(self, run: Run) -> bool:
        """Tell whether a chain's log joint is well below that of another chain, and of the truth."""
        ours = run.settled
        if ours is None or run.origin == "truth":
            return False
        if self.level is None:
            return self._beaten(ours)
        # The truth's log joint is one draw, not a level, so it needs a wider berth.
        if run.origin == "fit" and levels.below(ours, np.array([self.level]), 3 * self.margin):
            return True
        return float(np.median(ours)) < self.level and self._beaten(ours)

    def _beaten(self, ours: Floats) -> bool:
        return any(levels.below(ours, run.settled, self.margin) for run in self.runs if run.settled is not None)

    @property
    def labels(self) -> list[str]:
        """A name for each chain."""
        origins = {"init": "from its start", "truth": "from the truth", "fit": "of fit"}
        return [f"chain {number} {origins[run.origin]}" for number, run in enumerate(self.runs, 1)]


def sweeps(context: Context) -> int:
    """Return the length of a chain. Under half the usual length, healthy chains would look slow."""
    return context.once(prior_summary).count(max(context.settings.scaled(SWEEPS), SWEEPS // 2), FEWEST_SWEEPS)


def simulated(context: Context) -> tuple[ChainSet, ...]:
    """Run chains from init and from the truth on a few simulated data sets."""
    context.require_unbroken()
    user, known, length = context.user, context.once(prior_summary), sweeps(context)
    still, whole = left_still(context), isinstance(user.sampler, WholeRun)
    fits = min(context.settings.fits or DATA_SETS * STARTS, DATA_SETS * STARTS)
    elsewhere = not whole and possible(context)
    rng, chain_sets, jobs = context.rng("advice", "starts"), [], []
    for index, (truth, data) in enumerate(known.cases[: known.count(DATA_SETS, 2)][: fits if whole else None]):
        watch = Watch(truth, still, context.once(symmetries), known)
        level = None if user.model.log_joint is None else user.log_joint(truth, data)
        chain_sets.append(ChainSet(f"simulated data set {index + 1}", data, truth, level, watch))
        job = Job("fit" if whole else "truth", truth, data, watch, length, length * 2 // 3, ours=False)
        if whole:
            jobs.append([job] * max(fits // DATA_SETS, 1))
            continue
        firsts = [start(user, rng, data, truth, watch.held) if elsewhere else None for _ in range(STARTS)]
        ours = not has_init(user)
        jobs.append([*(replace(job, origin="init", start=s, ours=ours) if s else job for s in firsts), job])
    return _settled(context, _ran(context, chain_sets, jobs, "simulated"), "simulated")


def real(context: Context) -> ChainSet:
    """Run chains from init on the user's data."""
    context.require_unbroken()
    plan = _real_fits if isinstance(context.user.sampler, WholeRun) else _real_chains
    jobs = plan(context, context.rng("advice", "real"))
    empty = ChainSet("your data", context.settings.data, None, None, jobs[0].watch)
    (chain_set,) = _ran(context, [empty], [jobs], "real")
    if not chain_set.runs:
        advice = "; check that it has the form that simulate returns" if context.user.simulated else ""
        raise Skip(f"the sampler fails on the data given{advice}")
    return _settled(context, (chain_set,), "real")[0]


def _real_fits(context: Context, rng: np.random.Generator) -> list[Job]:
    known, length, data = context.once(prior_summary), sweeps(context), context.settings.data
    # The first fit only shows the shapes, and a labelling for the others to follow.
    try:
        anchor = known.cases[0].params | context.user.fit(data, length, rng).at(0, -1)
    except UserCodeError as error:
        raise Skip(f"{error} on the data given") from error
    modelled = {name: anchor[name] for name in known.cases[0].params}
    watch = Watch(modelled, left_still(context), context.once(symmetries), known)
    return [Job("fit", anchor, data, watch, length, length, ours=True)] * min(context.settings.fits or 2, 2)


def _real_chains(context: Context, rng: np.random.Generator) -> list[Job]:
    user, known, length, data = context.user, context.once(prior_summary), sweeps(context), context.settings.data
    if not possible(context):
        raise Skip("a draw from the prior would break a constraint that the data set; give the sampler an init")
    still = left_still(context)
    try:
        firsts = [s for _ in range(REAL_STARTS) if (s := start(user, rng, data, None, {}))]
    except UserCodeError as error:
        raise Skip(f"{error} on the data given") from error
    if not firsts:
        raise Skip("no start that was tried has a finite log joint with the data given; give the sampler an init")
    # With no truth to align the labels to, the end of a short chain stands in for it.
    job = Job("init", firsts[0], data, Watch(firsts[0], still, (), known), length // 3, 1, ours=True)
    scout = run_chain(user, rng, job)
    watch = Watch(scout.last if scout else firsts[0], still, context.once(symmetries), known)
    return [Job("init", first | watch.held, data, watch, length, length * 2 // 3, ours=True) for first in firsts]


def of_interest(context: Context) -> tuple[ChainSet, ...]:
    """Return the chains on the real data if there is any, or else on simulated data."""
    return context.once(simulated) if context.settings.data is None else (context.once(real),)


def longer(context: Context, chain_set: ChainSet, length: int) -> ChainSet:
    """Return `length` more draws from each chain, with no log joint. A fit cannot be continued, so it is run afresh."""
    if isinstance(context.user.sampler, WholeRun):
        watch = chain_set.watch
        job = Job(
            "fit", watch.anchor, chain_set.data, watch, length, length, ours=chain_set.truth is None, scored=False
        )
        return _ran(context, [chain_set], [[job] * 2], "longer")[0]
    jobs = [replace(_continuation(context, chain_set, run, length, length), scored=False) for run in chain_set.runs]
    more = context.map(run_chain, jobs, "advice", "longer")
    runs = tuple(run.then(new) for run, new in zip(chain_set.runs, more, strict=True) if new)
    return replace(chain_set, runs=runs or chain_set.runs)


def _continuation(context: Context, chain_set: ChainSet, run: Run, length: int, kept: int) -> Job:
    ours = chain_set.truth is None or (run.origin == "init" and not has_init(context.user))
    return Job(run.origin, run.last, chain_set.data, chain_set.watch, length, kept, ours)


def _ran(context: Context, chain_sets: list[ChainSet], jobs: list[list[Job]], name: str) -> tuple[ChainSet, ...]:
    flat = [job for some in jobs for job in some]
    if isinstance(context.user.sampler, WholeRun):
        results = iter(context.map(run_fit, flat, "advice", name))
    else:
        results = iter([[run] if run else [] for run in context.map(run_chain, flat, "advice", name)])
    return tuple(
        replace(chain_set, runs=tuple(run for _ in some for run in next(results)))
        for chain_set, some in zip(chain_sets, jobs, strict=True)
    )


def _settled(context: Context, chain_sets: tuple[ChainSet, ...], name: str) -> tuple[ChainSet, ...]:
    """Lengthen the warm-up of the chains that need it, so that a far start alone raises nothing."""
    for extension in range(EXTENSIONS):
        unsettled = {run: each for each in chain_sets for run in each.runs if _is_unsettled(each, run)}
        if not unsettled:
            break
        jobs = [_continuation(context, each, run, sweeps(context), run.kept) for run, each in unsettled.items()]
        more = context.map(run_chain, jobs, "advice", name, extension)
        joined = {run: run.then(new) for run, new in zip(unsettled, more, strict=True) if new}
        chain_sets = tuple(replace(each, runs=tuple(joined.get(run, run) for run in each.runs)) for each in chain_sets)
    return chain_sets


def _is_unsettled(chain_set: ChainSet, run: Run) -> bool:
    """Tell whether a chain from init lags, or its draws still hold some of the approach."""
    y = run.settled
    if run.origin != "init" or y is None:
        return False
    is_moving = bool(levels.drift(y)) or levels.below(y[: levels.SUDDEN], y[len(y) // 2 :], chain_set.margin)
    return is_moving or chain_set.lags(run)


def has_init(user: UserCode) -> bool:
    """Tell whether the user chooses the start. If we do, a crash from it is not their fault."""
    return isinstance(user.sampler, Sampler) and user.sampler.init is not None


def possible(context: Context) -> bool:
    """Tell whether there is any way to start a chain but at the truth."""
    return has_init(context.user) or not context.once(tied)


def start(user: UserCode, rng: np.random.Generator, data: Any, truth: Params | None, held: Params) -> Params | None:
    """Return the user's start or else one from the prior, with the variables in `held` put in."""
    if not has_init(user):
        return from_prior(user, rng, data, truth, held)
    # An init may leave out what the sampler never reads.
    return (truth or user.simulate(rng).params) | user.init(data, rng) | held


def from_prior(user: UserCode, rng: np.random.Generator, data: Any, like: Params | None, held: Params) -> Params | None:
    """Return a draw from the prior that `data` allow, shaped as `like` if one is found."""
    allowed = None
    for drawn in _prior_draws(user, rng, data):
        params = drawn | held
        if user.model.log_joint is None or math.isfinite(user.log_joint_or_nan(params, data)):
            if like is None or all(flatten(params.get(n)).size == flatten(v).size for n, v in like.items()):
                return params
            allowed = allowed or params
    return allowed


def _prior_draws(user: UserCode, rng: np.random.Generator, data: Any) -> Iterator[Params]:
    """Yield draws at each size that the data might be said to have, and at the usual one."""
    sizes = _lengths(data) if user.model.data_size else []
    for size in islice(cycle([*sizes, None]), TRIES):
        try:
            yield user.simulate(rng, size).params
        except UserCodeError as error:
            if size is None or error.hung:
                raise


def _lengths(data: Any) -> list[int]:
    lengths = [len(leaf) for leaf in leaves(data) if leaf.ndim][:3]
    if isinstance(data, list):
        lengths.append(len(data))
    return list(dict.fromkeys(lengths))


def left_still(context: Context) -> frozenset[str]:
    """Return the variables that are fixed, collapsed or never seen to move."""
    if not isinstance(sampler := context.user.sampler, Sampler):
        return frozenset()
    structure = require_structure(context)
    # If nothing moves, the sampler is frozen rather than collapsed, and the chains should show it.
    unmoved = structure.prior.variables.keys() - structure.moved if structure.moved else ()
    return frozenset([*sampler.fixed, *sampler.collapsed, *unmoved])
