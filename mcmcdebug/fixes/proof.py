"""Audit an edited copy of the code, at states that had no part in finding the edit and at two sizes of data."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mcmcdebug.audit import states
from mcmcdebug.audit.auditor import Auditor
from mcmcdebug.audit.measure.probe import Unauditable
from mcmcdebug.audit.rules.slices import BRACKET
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.values import GATHERED_ROUNDING, Case, clone, flatten
from mcmcdebug.execution.context import Context
from mcmcdebug.fixes.edit import Edit
from mcmcdebug.marks.copies import sampler_functions, watched
from mcmcdebug.marks.experiments import Experiments
from mcmcdebug.source.watching import numeric
from mcmcdebug.structure.model.prior_sample import PriorSample, small_samples
from mcmcdebug.structure.sampler.groups import UpdateGroup, require_structure
from mcmcdebug.structure.sampler.memory.objects import namespace

# The states that are tried at each size: as many as the first number, or after so much work, the second.
STATES, FEWEST, WORK = 12, 4, 1200
# Trials at each state at which it failed, and states at which it is only called, to see that it runs.
RETRIES, CALLED = 4, 100
# Between two posterior draws the log joint differs by about the root of their size. This many times that is no chance.
FALL = 50.0


def prove(
    context: Context, unedited: Experiments, edit: Edit, groups: Sequence[UpdateGroup], failed: Sequence[Case]
) -> str | None:
    """Say where the edited copy passed, or return None unless it did so in every trial.

    The first of `groups` is the one to mend, which `failed` at some states. The others run the edited line too.
    """
    priors = [require_structure(context).prior, *context.once(small_samples)[:1]]
    stale = partial(_stale_after_a_call, context, groups[0], priors[0].finite_cases[:CALLED])
    with watched(sampler_functions(context.user), {edit.text.file: edit.content}) as watcher:
        experiments = Experiments(context.user, watcher, unedited)
        count = passes(context, experiments, groups[0], priors, failed)
        if not count or not all(passes(context, experiments, group, priors, ()) for group in groups[1:]):
            return None
        left = experiments.tried(stale)
    if left is None or (left and not left <= (unedited.tried(stale) or set())):
        return None
    usual = context.user.model.data_size
    sizes = f"with data_size {usual} and {priors[1].size}" if len(priors) > 1 else "with one size of data"
    return f"at {count} fresh states, {sizes}"


def passes(
    context: Context,
    experiments: Experiments,
    group: UpdateGroup,
    priors: Sequence[PriorSample],
    failed: Sequence[Case],
) -> int:
    """Return the number of fresh states at which a group passes the audit, or 0 if it fails at any state."""
    auditor, used = Auditor(context, require_structure(context), group), {id(case.params) for case in failed}

    def trials(prior: PriorSample, cases: Sequence[Case], first: int) -> int | None:
        count, limit = 0, experiments.work + WORK
        for turn, case in enumerate(cases, first):
            if count >= FEWEST and not experiments.within(limit):
                break
            outcome, _ = experiments.tried(partial(auditor.attempt, prior, turn, case)) or (Unauditable(), 0)
            if isinstance(outcome, Unauditable) or (isinstance(outcome, Trial) and not _is_pass(outcome)):
                return None
            count += isinstance(outcome, Trial)
            if turn - first - count >= max(count, FEWEST):  # too many attempts could not be measured
                return None
        return count

    # A trial measures one move, and only some of those from a state may be wrong.
    if trials(priors[0], [*failed[:FEWEST]] * RETRIES, 2 * STATES) is None:
        return 0
    total = 0
    for prior in priors:
        # After a few ordinary states come the extremes, where rare branches lie.
        fresh = [case for case in context.once(states.in_order, prior) if id(case.params) not in used]
        if (count := trials(prior, fresh[:STATES], 0) or 0) < FEWEST:
            return 0
        total += count
    return total


def _stale_after_a_call(context: Context, group: UpdateGroup, cases: Sequence[Case]) -> set[str] | None:
    """Return what the sampler then holds that a fresh start would not. The audit sees only fresh starts.

    Return None if a call ends where the log joint is far lower. Rounding can fool the audit there.
    """
    user, stale = context.user, set[str]()
    for turn, case in enumerate(cases):
        chain = user.fresh(case)
        chain.sweep(context.rng("proof", turn), group.updates)
        after, held = Case(chain.params(), case.data), clone(dict(namespace(chain))) if user.load else {}
        if not user.log_joint(*case) - user.log_joint(*after) < FALL * math.sqrt(flatten(case.params).size):
            return None
        fresh = namespace(user.fresh(after)) if held else {}
        stale |= {name for name, value in held.items() if not _is_close(value, fresh.get(name))}
    return stale


def _is_close(one: Any, other: Any) -> bool:
    a, b = numeric(one), numeric(other)
    return a is None or b is None or (a.shape == b.shape and np.allclose(a, b, rtol=GATHERED_ROUNDING, equal_nan=True))


def _is_pass(trial: Trial) -> bool:
    return not trial.failed and not trial.harmless and trial.left_out in (None, BRACKET)
