"""Started at the truth, does each update keep the joint distribution with the rest clamped? Does the whole sweep?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

from mcmcdebug.audit.explain.jax_keys import with_reused_key
from mcmcdebug.audit.result import AFTER_FAULT
from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.checks.faults import leads
from mcmcdebug.checks.faults.drift import GUARD, REPLICATES, USUAL, drift_test
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.model import KnownModel
from mcmcdebug.core.results import Comparison, Entry, Record, Status, Witness
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import failure
from mcmcdebug.montecarlo import describe, power
from mcmcdebug.montecarlo.experiments.reach import reaches
from mcmcdebug.montecarlo.replicates import Sample
from mcmcdebug.montecarlo.sequential import Decision, Search
from mcmcdebug.structure.sampler.groups import UpdateGroup, require_structure

# Where the updates have tests of their own, the sweep's is there to find what only goes wrong between them.
FOR_SWEEP = 0.15
# Once the audit has given its verdict, a second look only adds a witness. It gets this share, and this patience.
BRIEF_SHARE, BRIEF_PATIENCE = 0.5, 2
# With more unfinished replicates than this, which all count against the bet, the test has no power.
MOST_LOST = 0.02

Test = Iterator[Record | bool]
"""The records of one subject, and the pauses of its `Search`."""


def run(context: Context) -> Iterator[Record]:
    """Test each group that the audit has not vouched for, then the sweep. If that fails, the others may place it."""
    structure, wanted = require_structure(context), context.settings.updates
    groups, needed = _likeliest_first(context, structure.chosen(context)), _sampling_needed(context)
    if wanted is None and len(groups) > 1:
        vouched = [group for group in groups if needed.get(group.name, 1.0) < 1 and not _faults(context, group.name)]
    else:
        vouched = []
    yield from _each(context, [group for group in groups if group not in vouched])
    if wanted is not None and "sampler" not in wanted:
        return
    if any(_faults(context, group.name) for group in groups):
        yield Entry("sampler", "skipped", "not run, as one of its updates is already at fault")
    elif len(structure.groups) > 1 or (wanted is not None and structure.groups[0].name not in wanted):
        *records, last = examine(context, "sampler")
        if isinstance(last, Comparison) and last.is_proof:
            yield from _each(context, vouched, placing=True)
        yield from (*records, last)


def _each(context: Context, groups: list[UpdateGroup], *, placing: bool = False) -> Iterator[Record]:
    if is_timed := math.isfinite(context.settings.time_limit):
        groups = sorted(groups, key=lambda group: sum(map(context.user.guard.pace, group.members)))
    tests = {group.name: _test(context, group.name, None, placing=placing) for group in groups}
    return _in_turn(context, tests, by_time=is_timed)


def _faults(context: Context, subject: str) -> list[Comparison]:
    return [c for c in context.records(Comparison) if c.subject == subject and c.is_proof and c.check != "density"]


def _model_is_exact(context: Context, group: UpdateGroup) -> bool:
    agreed = (
        c for c in context.records(Comparison) if c.check == "density" and c.agrees and c.witness == Witness("law")
    )
    return set(group.variables) <= {comparison.subject for comparison in agreed}


def examine(context: Context, subject: str, hint: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test one group or the sweep. With a `hint`, this is the second look that a diagnosis asked for."""
    return _in_turn(context, {subject: _test(context, subject, hint)}, by_time=False)


def _likeliest_first(context: Context, groups: Sequence[UpdateGroup]) -> list[UpdateGroup]:
    """Put first what the audit doubted, then what it could not judge, and last what it has vouched for."""
    needed = _sampling_needed(context)
    doubted = {comparison.subject for comparison in context.records(Comparison) if comparison.agrees is None}
    return sorted(groups, key=lambda g: (g.name not in doubted, g.name in needed, -needed.get(g.name, 1.0)))


def _in_turn(context: Context, tests: Mapping[str, Test], *, by_time: bool) -> Iterator[Record]:
    """Finish the test that the user wants first. Then go on with whichever has had the fewest rounds, or least time."""
    spent = {name: -math.inf if name == context.settings.first else 0.0 for name in tests}
    while spent:
        name, began = min(spent, key=spent.__getitem__), perf_counter()
        context.progress.working_on(f"invariance of {name}")
        for record in tests[name]:
            if isinstance(record, bool):  # a suspect is worth more than any other's screen, so it keeps its turn
                spent[name] += perf_counter() - began if by_time else not record
                break
            yield record
        else:
            del spent[name]


def _test(context: Context, subject: str, hint: Mapping[str, float] | None, *, placing: bool = False) -> Test:
    """With `placing`, the sweep is known to be wrong."""
    structure = require_structure(context)
    group = next(group for group in (*structure.groups, structure.sweep) if group.name == subject)
    if broken := context.broken.intersection(group.members):
        yield Entry(subject, "skipped", f"{quoted(sorted(broken))} must be mended first")
        return
    if not group.variables:
        yield Entry(subject, "skipped", "it never changed anything")
        return
    if confirmed := [c.confirmation for c in _faults(context, subject) if c.confirmation]:
        yield Entry(subject, "failed", confirmed[0].evidence[0])
        return
    if _faults(context, subject) and _model_is_exact(context, group) and "invariance" not in context.settings.named:
        yield Entry(subject, "skipped", "not needed: it disagrees with two descriptions that agree exactly")
        return
    try:
        decision = yield from _decide(context, group, hint, placing=placing)
        stands = placing or bool(_faults(context, subject))
        entry, *comparison = _records(context, decision, group, stands=stands)
    except UserCodeError as error:
        yield failure(error, "invariance")
        yield Entry(subject, "failed", str(error))
        return
    assert isinstance(entry, Entry)
    if group is not structure.sweep and len(group.updates) > 1:
        entry = replace(entry, text=f"with {quoted(group.partners)}: {entry.text}")
    yield entry
    yield from comparison


def _records(context: Context, decision: Decision, group: UpdateGroup, *, stands: bool) -> Iterator[Record]:
    """Yield an entry, and a comparison if the test settled anything. Unless it `stands`, a drift is only a lead."""
    if decision.result == "clear":
        yield from _found_nothing(context, decision.screens, group)
    elif decision.result != "confirmed":
        yield describe.unproved(group.name, decision)
    else:
        assert decision.fresh is not None
        seen = leads.drifting(decision, group.name, group.variables)
        strength = float(decision.fresh.totals.z[decision.column] ** 2 / len(decision.fresh))
        lead = leads.Lead(group, group.variables, seen.hint, strength)
        yield from _ruled(context, group, seen, leads.Ruling("stands") if stands else leads.settle(context, lead))


def _ruled(context: Context, group: UpdateGroup, seen: Comparison, ruling: leads.Ruling) -> Iterator[Record]:
    if ruling.result == "cleared":
        yield Entry(group.name, "passed", f"it drifts alone, but {ruling.text}")
    elif ruling.result == "open":
        yield Entry(group.name, "inconclusive", f"{seen.evidence[0]}; but {ruling.text}")
        yield replace(seen, witness=Witness("test", ruling.text))
    else:
        yield Entry(group.name, "failed", seen.evidence[0])
        evidence = (*seen.evidence, *(ruling.test.evidence if ruling.test else ()))
        yield with_reused_key(context, group, replace(seen, evidence=evidence))


def _found_nothing(context: Context, screens: Sequence[Sample], group: UpdateGroup) -> Iterator[Record]:
    """No drift is a pass only if there could have been one."""
    simulations = f"{sum(map(len, screens)):,} simulations"
    lost = min(screen.totals.lost[0] / len(screen) for screen in screens)
    is_audited = all(name in _sampling_needed(context) for name in group.members)
    if lost > MOST_LOST and context.user.truncation and is_audited:
        yield Entry(group.name, "skipped", f"{lost:.0%} of the simulations left the range of the truncated priors")
    elif lost > MOST_LOST:
        yield Entry(group.name, "inconclusive", f"{lost:.0%} of the simulations overflowed; try a less extreme prior")
    elif not any(screen.totals.squares.any() for screen in screens):
        status: Status = "inconclusive" if group.delay > 1 else "skipped"  # or it only relabels
        yield Entry(group.name, status, f"it changed nothing that we measure in {simulations}, so it was not tested")
    else:
        yield Entry(group.name, "passed", power.claim(reaches(screens), simulations))
        yield Comparison(subject=group.name, variables=group.variables, agrees=True, hint=dict(screens[0].hint))


def _sampling_needed(context: Context) -> dict[str, float]:
    """Return, for each update that has been compared exactly, the share of the usual replicates that it still needs.

    To agree with ``log_joint`` saves nothing until that has been held against ``simulate``.
    """
    model, compared = context.user.model, context.records(Comparison)
    is_held = isinstance(model, KnownModel) or bool(model.lacks) or any(c.check == "density" for c in compared)
    return {c.subject: c.sampling_needed for c in compared if c.sampling_needed and (is_held or c.agrees is False)}


def _decide(context: Context, group: UpdateGroup, hint: Mapping[str, float] | None, *, placing: bool) -> Search:
    name, needed = f"invariance {group.name} {hint is not None}", _sampling_needed(context)
    if hint is not None and group.name in needed:
        return drift_test(context, group, context.settings.scaled(REPLICATES * BRIEF_SHARE), name, hint, BRIEF_PATIENCE)
    shares = [1.0 if placing else needed.get(name, 1.0) for name in group.members]
    is_guard = is_vouched = max(shares) < 1 and hint is None and not _faults(context, group.name)
    if group.name == "sampler" and len(require_structure(context).groups) > 1:
        # An object may carry a cache from one update to the next, which the audit of each would not see.
        may_carry = context.user.load is not None and not getattr(context.user.sampler, "on_ageless", None)
        shares, is_guard = ([FOR_SWEEP], False) if may_carry else ([min(s, FOR_SWEEP) for s in shares], is_guard)
    elif hint is None and not placing and context.has_fault:
        shares = [min(share, AFTER_FAULT) for share in shares]
    budget = context.settings.scaled(REPLICATES * max(shares))
    # What the audit has doubted is watched from the start, which spares a second look.
    doubts = (c.hint for c in context.records(Comparison) if c.subject == group.name and c.agrees is None)
    hint = hint or next(filter(None, doubts), None)
    return drift_test(context, group, budget, name, hint, plan=GUARD if is_guard else USUAL, scores=not is_vouched)


CHECK = Check(
    name="invariance",
    run=run,
    sampler="updates",
    scope="update or sweep",
    weight=10,
    compares=Sides.SAMPLER_AND_SIMULATE,
    breaks_ties=True,
    examine=examine,
    cheaper_after="audit",
    explanation=Explanation(
        "Started from an exact posterior draw, does each update keep the posterior?",
        "A draw from `simulate` is an exact posterior draw given its own data. Each update is run from there, with "
        "the other variables clamped, and then the whole sweep. No statistic may drift on average. A suspect is "
        "confirmed on fresh draws, within the false-alarm budget `alpha`.",
        'return {"mu": rng.normal(mean, variance)}  # numpy wants the sd',
        "An update that does nothing passes; see `movement`. It says nothing of how fast the chain mixes. Errors "
        "below the size that a pass states, or confined to rare states, can be missed: try `--effort thorough`, give "
        "`simulate` a `data_size`, or add your own `statistics`.",
    ),
)
