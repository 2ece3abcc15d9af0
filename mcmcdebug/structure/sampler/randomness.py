"""Call each update with equal seeds and with different ones, until it is clear where its chance comes from."""

from collections.abc import Mapping
from typing import NamedTuple

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import ProgramSteps, Update
from mcmcdebug.core.values import Case, Params
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import Untestable
from mcmcdebug.execution.seeding import seed_attributes
from mcmcdebug.structure.model.prior_sample import PriorSample, usual_sample
from mcmcdebug.structure.sampler.memory.objects import History, namespace
from mcmcdebug.structure.sampler.traits import CASES, UpdateTraits, calls_log_joint, failed, moved

# Of three calls that draw afresh, the first equals the second and not the third at most half the time. So this many
# such triples, with none to the contrary, have a chance of one in a billion.
REPEATS = 30
# Sweeps in which a sampler whose single calls ignore our seeds may yet show that it draws from them.
SWEEPS = 10


class _Call(NamedTuple):
    """The result of one call, and the state of each generator before and after it; ``np.random`` comes first."""

    params: Params
    streams_before: list[bytes]
    streams_after: list[bytes]


def observe_chance(context: Context, prior: PriorSample, traits: Mapping[str, UpdateTraits]) -> None:
    """Fill in the traits that are about chance. An object with a seed of its own gets a fresh one from now on."""
    user = context.user
    _observe_each(context, prior, traits)
    if _is_seeded_by_us(context, traits) or not _carries_its_noise(context, prior):
        return
    user.seeding.keys = seed_attributes(namespace(user.fresh(prior.finite_cases[0])))
    _observe_each(context, prior, traits)
    if not _is_seeded_by_us(context, traits):
        user.seeding.keys = ()
        for name, seen in traits.items():
            seen.error = _out_of_reach(name)


def _observe_each(context: Context, prior: PriorSample, traits: Mapping[str, UpdateTraits]) -> None:
    for update in context.user.updates:
        if update.name not in context.broken | failed(traits):
            try:
                _observe(context, update, prior, traits[update.name])
            except UserCodeError as error:
                traits[update.name].error = error


def _is_seeded_by_us(context: Context, traits: Mapping[str, UpdateTraits]) -> bool:
    """Tell whether our seeds reach the sampler, or there is no call to doubt that."""
    if context.user.load is None or isinstance(context.user.sampler, ProgramSteps) or context.broken or failed(traits):
        return True
    if any(seen.varied for seen in traits.values()):
        return True
    steps = context.user.updates * SWEEPS  # it may draw only now and then
    try:
        cases = context.once(usual_sample).finite_cases[:CASES]
        return any(moved(*(History(context, case, steps, seed).play().params() for seed in (0, 1))) for case in cases)
    except UserCodeError:  # it is for the checks to tell whether that is a fault
        return True


def _carries_its_noise(context: Context, prior: PriorSample) -> bool:
    """Tell whether an object goes on otherwise than a fresh load of its state. One that seeds each step does not."""
    updates = context.user.updates
    for seed, case in enumerate(prior.finite_cases[:CASES]):
        history = History(context, case, updates, seed)
        try:
            chain = history.play()
            chains = chain, history.reloaded(chain)
            if moved(*(each.after(history.reseeded(each)) for each in chains)):
                return True
        except UserCodeError:  # it is for the checks to tell whether that is a fault
            return False
    return False


def _out_of_reach(name: str) -> Untestable:
    problem = "makes the same moves after every `load`, whatever the seed, so it cannot be tested"
    advice = "have `load` take the object's seed or key from `np.random`, or draw from the `rng` that is passed in"
    return Untestable(name, problem, advice)


def _observe(context: Context, update: Update, prior: PriorSample, seen: UpdateTraits) -> None:
    acted, varied, reseeds, advances = 0, False, True, False
    for index, case in enumerate(prior.finite_cases[:CASES]):
        first = _call(context, update, case, index, 0)
        again = _call(context, update, case, index, 0) if index else _profiled_call(context, update, case, seen)
        seen.reproducible &= not moved(first.params, again.params)
        acted += bool(moved(case.params, first.params) | moved(case.params, again.params))
        if reseeds or not varied:
            other = _call(context, update, case, index, 1)
            varied |= bool(moved(first.params, other.params))
            reseeds &= first.streams_after[0] == other.streams_after[0]
        advances |= first.streams_before != first.streams_after
        if acted >= 2 and varied:
            break
    seen.varied, seen.reseeds = varied, reseeds
    seen.deterministic = acted >= CASES // 2 and not varied
    # An object may hold a generator of its own, which is advanced out of our sight.
    if varied and seen.reproducible and not advances and context.user.load is None:
        seen.reuses = _reuses_numbers(context, update, prior)


def _profiled_call(context: Context, update: Update, case: Case, seen: UpdateTraits) -> _Call:
    """Make the first call again, and note whether it runs ``log_joint``."""
    calls: list[_Call] = []
    seen.calls_log_joint = calls_log_joint(context, lambda: calls.append(_call(context, update, case, 0, 0)))
    return calls[0]


def _call(context: Context, update: Update, case: Case, *seed: int) -> _Call:
    rng = context.rng("walk", update.name, *seed)
    chain, streams = context.user.fresh(case), [rng, *context.user.private_streams]
    before = seeds.fingerprint(streams)
    return _Call(chain.after(rng, [update]), before, seeds.fingerprint(streams))


def _reuses_numbers(context: Context, update: Update, prior: PriorSample) -> bool:
    """Tell whether two calls in a row from one state always agree, though a call with other seeds does not."""
    repeats, fresh = 0, context.user.fresh
    for index, case in enumerate(prior.finite_cases):
        rng = context.rng("walk", update.name, "reuse", index)
        first = fresh(case).after(rng, [update])
        if moved(first, fresh(case).after(rng, [update])):
            return False
        other = context.rng("walk", update.name, "other", index)
        repeats += bool(moved(first, fresh(case).after(other, [update])))
        if repeats == REPEATS:
            return True
    return False
