"""Does each update's transition law agree with ``log_joint``?"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcmcdebug.audit.auditor import audit, auditor_of, first_suspect, glance
from mcmcdebug.audit.ergodicity import ergodicity
from mcmcdebug.audit.explain.jax_keys import with_reused_key
from mcmcdebug.audit.explain.mistakes import explain
from mcmcdebug.audit.measure.probe import changed
from mcmcdebug.audit.result import Audit
from mcmcdebug.audit.trial import HARMLESS, Gap, Trial
from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.checks.faults import leads
from mcmcdebug.core.errors import OutOfTime, UsageError
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.results import Comparison, Entry, Record, Witness
from mcmcdebug.core.values import Case, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.statistics import choose_statistics
from mcmcdebug.structure.model.density.comparison import compare
from mcmcdebug.structure.model.prior_sample import small_samples
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup, require_structure

# Bisection and finite differences cannot vouch for more digits than this.
FINEST = 1e-6


def run(context: Context) -> Iterator[Record]:
    """Audit each group, then the sweep if it is small and discrete."""
    structure = require_structure(context)
    groups = structure.chosen(context)
    is_timed = math.isfinite(context.settings.time_limit)
    if is_timed:  # so that a slow one starves no other
        groups.sort(key=lambda group: sum(map(context.user.guard.pace, group.members)))
    sound, model_differs = not context.has_fault, _model_differs_throughout(context, structure)
    for group in _likeliest_first(context, groups, glancing=context.settings.fail_fast or not is_timed):
        context.progress.working_on(f"audit of {group.name}")
        is_open = sound and not model_differs
        passed = _passed_in_workers(context, group) if is_open and not is_timed else []
        for record in passed or _records(context, structure, audit(context, group, wide=is_open)):
            sound &= not (isinstance(record, Comparison) and record.agrees is False)
            yield record
    if sound and (context.settings.updates is None or "sampler" in context.settings.updates):
        yield from ergodicity(context, structure)


def _likeliest_first(context: Context, groups: list[UpdateGroup], *, glancing: bool) -> Iterator[UpdateGroup]:
    """Yield the group that the user wants first, and then the one in which a glance at each shows an error."""
    yield from (group for group in groups if group.name == context.settings.first)
    rest = [group for group in groups if group.name != context.settings.first]
    suspect = first_suspect(context, rest) if glancing and len(rest) > 1 else None
    yield from sorted(rest, key=lambda group: group is not suspect)


def _passed_in_workers(context: Context, group: UpdateGroup) -> list[Record]:
    """Return the records of a group that a worker finds right. The lines of any error must be sought here."""
    if not context.has_workers or context.broken or group.name == context.settings.first:
        return []
    seen = glance(context, group)
    return context.once(_all_in_workers).get(group.name, []) if seen and not seen.failed else []


def _all_in_workers(context: Context) -> dict[str, list[Record]]:
    groups = [group for group in require_structure(context).chosen(context) if group.name != context.settings.first]
    if len(groups) > 1:
        with suppress(UsageError):  # simulations that cannot be sent are audited here
            found = context.map(_if_passed, [(context, group) for group in groups], "audit")
            return {group.name: records for group, records in zip(groups, found, strict=True)}
    return {}


def _if_passed(user: UserCode, rng: np.random.Generator, item: tuple[Context, UpdateGroup]) -> list[Record]:
    context, group = item
    result = audit(context, group)
    return list(_records(context, require_structure(context), result)) if result.agrees else []


def _model_differs_throughout(context: Context, structure: SamplerStructure) -> bool:
    """Tell whether ``log_joint`` and ``simulate`` differ at most states. Few trials then show who sides with which."""
    outcomes = filter(None, (context.known(compare, name) for name in structure.prior.variables))
    shares = [np.mean([pair.differs for pair in outcome.pairs]) for outcome in outcomes if outcome.agrees is False]
    return bool(min(shares, default=0.0) > 0.5)


def _records(context: Context, structure: SamplerStructure, result: Audit) -> Iterator[Record]:
    group = result.group
    together = f"with {quoted(group.partners)}: " if len(group.members) > 1 else ""
    if result.agrees:
        yield Entry(group.name, "passed", together + _what_passed(context, result), " and ".join(result.left_out))
        yield Comparison(
            subject=group.name,
            variables=group.variables,
            agrees=True,
            sampling_needed=result.sampling_needed,
        )
    elif result.agrees is None:
        yield Entry(group.name, "skipped", f"not audited: {result.reason}")
        if result.failures:
            seen = _difference(context, structure, result, result.failures)
            evidence = (*seen.evidence, f"alone, this would be no proof: {result.reason}")
            yield replace(seen, agrees=None, evidence=evidence, plots=())
    else:
        yield from _settled(context, structure, result, together)


def _settled(context: Context, structure: SamplerStructure, result: Audit, together: str) -> Iterator[Record]:
    """Put an error before the test of the whole, unless it stands by itself."""
    group, seen = result.group, _difference(context, structure, result, result.proofs)
    try:
        ruling = leads.settle(context, _lead(result, seen))
    except (OutOfTime, KeyboardInterrupt):
        yield replace(seen, witness=Witness("law", "the run was stopped while the whole sampler was being tested"))
        raise
    if ruling.result == "cleared":
        yield Entry(group.name, "skipped", f"not audited: it differs from {context.terms.density}, but {ruling.text}")
        yield replace(seen, agrees=None, plots=())
    elif ruling.result == "open":
        yield Entry(group.name, "inconclusive", f"{seen.evidence[0]}; but {ruling.text}")
        yield replace(seen, witness=Witness("law", ruling.text))
    else:
        yield Entry(group.name, "failed", together + seen.evidence[0])
        witness = Witness("test" if ruling.test else "law")
        proved = with_reused_key(context, group, replace(seen, witness=witness, sampling_needed=result.sampling_needed))
        yield replace(proved, confirmation=ruling.test)


def _lead(result: Audit, seen: Comparison) -> leads.Lead:
    """One triangle of moves that circulates outweighs any number that do not, as one that is measured does the rest."""
    gaps = {trial.gap for trial in result.proofs}
    gap = next(gap for gap in (Gap.CIRCULATION, None, Gap.CUT, Gap.BALANCE) if gap in gaps)
    lead = leads.Lead(result.group, seen.variables, seen.hint, result.strength, result.proofs[0])
    if result.compiled:
        return replace(lead, gap=leads.COMPILED, bridged=False)
    if gap and result.is_rare:  # how seldom it is taken is not known
        return replace(lead, gap=gap.value, bridged=False, strength=0.0)
    # An error that is gross wherever it shows is not slight for showing seldom.
    is_slight = replace(result, trials=result.proofs).strength < leads.GROSS
    return replace(lead, gap=gap.value, bridged=is_slight and gap is not Gap.CIRCULATION) if gap else lead


def _what_passed(context: Context, result: Audit) -> str:
    trials = [trial for trial in result.trials if not trial.failed]
    rules = ", ".join(dict.fromkeys(trial.rule.name for trial in trials))
    if any(trial.stepwise for trial in trials):
        rules += ", step by step"
    digits = math.ceil(math.log10(max(FINEST, *(trial.error for trial in trials))))
    closeness = f"to 1e{digits}"
    if any(trial.harmless for trial in trials):
        closeness = f"to within {HARMLESS:g} in probability"
    count = "1 trial" if len(trials) == 1 else f"{len(trials)} trials"
    text = f"agrees with {context.terms.density} {closeness} in {count} ({rules})"
    if result.size:
        text += f", with data_size={result.size}"
    return "; not covered: ".join([text, " and ".join(result.left_out)]) if result.left_out else text


def _difference(context: Context, structure: SamplerStructure, result: Audit, failed: Sequence[Trial]) -> Comparison:
    account, name = explain(failed, len(result.trials)), result.group.name
    alike = [trial for trial in failed if trial.rule is failed[0].rule]
    auditor_of(context, result.group).failed = failed
    places = (draw.place[0] for draw in reversed(failed[0].draws) if draw.place)  # all that a run cut short marks
    aged = f"a first sweep does not show it; this is with what the sampler holds after {result.age:,} sweeps"
    return Comparison(
        subject=name,
        variables=_variables(structure, result, failed),
        agrees=False,
        evidence=(account.evidence, aged) if result.age else (account.evidence,),
        tables=account.tables,
        source=marked_source({Line(place.file, place.line): "makes the draw" for place in places}),
        mistake=account.mistake,
        help=account.help,
        plots=failed[0].rule.plots([account.trial] if account.trial else alike),
        hint=_hint(context, structure, result, failed),
    )


def _variables(structure: SamplerStructure, result: Audit, trials: Sequence[Trial]) -> tuple[str, ...]:
    """Return those that the failing steps move. Updates that only complete a group are audited alone too."""
    group = result.group
    if not trials[0].stepwise:
        return tuple(name for name in group.variables if name in structure.traits[group.name].moves) or group.variables
    indices = [(trial.probe, changed(move.x, move.y)) for trial in trials for move in trial.moves]
    return tuple(dict.fromkeys(probe.variable(int(index)) for probe, moved in indices for index in moved))


def _hint(context: Context, structure: SamplerStructure, result: Audit, failed: Sequence[Trial]) -> dict[str, float]:
    """Find the statistics that follow the discrepancy most closely.

    If one density is the other times exp(d), then d is the best statistic for telling which of them a sample is from.
    """
    first = failed[0].probe
    pairs = [(t.probe, m) for t in failed if t.probe.shapes == first.shapes for m in t.moves if m.x.shape == m.y.shape]
    if not context.user.simulated or result.age:
        return {}
    prior = context.once(small_samples)[0] if result.size else structure.prior
    pairs = [pair for pair in pairs if any(case.params is pair[0].case.params for case in prior.cases)]
    if not pairs:
        return {}
    chosen = choose_statistics(context.user, prior, first.group.variables, collapsed=structure.collapsed)
    before, after = (
        chosen.bounded(chosen.raw(context.user, [Case(p.params(getattr(m, end)), p.case.data) for p, m in pairs]))
        for end in "xy"
    )
    changes, errors = after - before, np.tanh([move.error for _, move in pairs])
    fit = errors @ changes / (np.linalg.norm(errors) * np.linalg.norm(changes, axis=0) + 1e-300)
    return {chosen.columns[index].key: float(fit[index]) for index in np.argsort(-np.abs(fit))[:3]}


CHECK = Check(
    name="audit",
    run=run,
    sampler="updates",
    scope="update",
    compares=Sides.SAMPLER_AND_DENSITY,
    breaks_ties=True,
    cheaper_after="density",
    exact=True,
    explanation=Explanation(
        "Does each update agree with the model's density?",
        "Gives the update random numbers that we choose, works out the exact law of its move from what it does with "
        "them, and compares that with `log_joint`, without sampling noise. It shows what differs, marks the lines "
        "that compute it, and often names the mistake: a missing Jacobian or proposal ratio, a variance used as an "
        "sd, a rate used as a scale.",
        "new = old * np.exp(rng.normal())\nif np.log(rng.random()) < gain:  # should be gain + np.log(new / old)\n"
        '    return {"rate": new}',
        "It steps aside for draws that are made in compiled code, for float32, and for moves that no rule fits, such "
        "as NUTS. A pass holds only near the states tried. It cannot see an error that the update and `log_joint` "
        "share; `density` and `invariance` can.",
    ),
)
