"""From which pairs of descriptions disagree, work out which one is wrong. There is one finding for each cause."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from mcmcdebug.checks import registry
from mcmcdebug.core.codes import FAILURES, Code
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.results import Comparison, Finding, Source, Witness, fault
from mcmcdebug.core.values import quoted
from mcmcdebug.pipeline.evidence import Evidence, Subject
from mcmcdebug.pipeline.witness import admit, strongest

Value = TypeVar("Value")


def diagnose(evidence: Evidence, findings: Sequence[Finding]) -> list[Finding]:
    """Return all the findings: those that the comparisons lead to, and those that the checks made themselves."""
    blamed = {f.culprit for f in admit(findings) if f.severity == "fault" and not registry.get(f.check).judges_reach}
    derived, suspects = _judge_model(evidence, _suspects(evidence, blamed))
    derived += [_with_caches(f, findings) for f in _blame_sampler(suspects, evidence, explained=bool(blamed))]
    derived += [_doubt_update(subject) for subject in evidence.subjects if _only_doubted(subject, blamed)]
    return _merged(admit([*derived, *findings]))


def _suspects(evidence: Evidence, blamed: set[str]) -> list[Subject]:
    """If a redraw fails alone, that explains the failure of the collapsed update that was tested with it."""
    failing = [subject for subject in evidence.subjects if subject.disagreements]
    names = blamed | {subject.name for subject in failing}
    return [subject for subject in failing if subject.name not in blamed and names.isdisjoint(subject.facts.partners)]


def _only_doubted(subject: Subject, blamed: set[str]) -> bool:
    return bool(subject.doubts) and not subject.disagreements and subject.name not in blamed


def _judge_model(evidence: Evidence, suspects: list[Subject]) -> tuple[list[Finding], list[Subject]]:
    """Return what there is to say of the model, and the suspects whose failure that does not explain."""
    if _model_is_wrong(evidence):
        return [_blame_model(evidence)], [subject for subject in suspects if subject.matches_neither]
    findings = [_doubt_model(evidence.model_doubts)] if evidence.model_doubts else []
    if evidence.model_is_right:
        return findings, suspects
    if cleared := [subject for subject in suspects if _cleared_by_audit(subject, evidence)]:
        findings.append(_blame_untested_model(cleared))
    return findings, [subject for subject in suspects if subject not in cleared]


def _model_is_wrong(evidence: Evidence) -> bool:
    """Unless it is certain that our own move was legal, a disagreement needs a second witness.

    An update that disagrees with both descriptions is none: it would do so however well they agreed.
    """
    seconded = any(subject.disagreements and not subject.matches_neither for subject in evidence.subjects)
    return any(comparison.is_proof or seconded for comparison in evidence.model_disagreements)


def _cleared_by_audit(subject: Subject, evidence: Evidence) -> bool:
    """An update that agrees with ``log_joint`` is not the culprit just because that could not be tested."""
    untested = subject.moves(evidence.untestable) and not evidence.compared_on(subject)
    return untested and subject.matches_density is True and subject.name not in ("sampler", "fit")


def _blame_sampler(suspects: Sequence[Subject], evidence: Evidence, *, explained: bool) -> list[Finding]:
    alone = [subject for subject in suspects if subject.name != "sampler"]
    if alone:
        return [_blame_update(subject, evidence) for subject in alone]
    updates_pass = not any(subject.disagreements for subject in evidence.subjects if subject.name != "sampler")
    return [_blame_sweep(sweep, evidence) for sweep in suspects if updates_pass and not explained]


def _with_caches(blamed: Finding, findings: Sequence[Finding]) -> Finding:
    """A value that was only suspected of being stale is the likeliest reason why updates fail together."""
    stale = [finding.message for finding in findings if finding.code == "stale_cache"]
    return replace(blamed, evidence=(*blamed.evidence, *stale)) if blamed.culprit == "sampler" else blamed


def _first(values: Iterable[Value | None]) -> Value | None:
    return next((value for value in values if value), None)


def _finding(
    code: str, culprit: str, message: str, advice: str, comparisons: Sequence[Comparison], *more: str
) -> Finding:
    return fault(
        witness=strongest(comparisons),
        kind="math",
        check=comparisons[0].check,
        code=str(code),
        culprit=culprit,
        variables=tuple(dict.fromkeys(name for c in comparisons for name in c.variables)),
        message=message,
        evidence=(*dict.fromkeys(fact for c in comparisons for fact in c.evidence), *more),
        tables=tuple(table for c in comparisons for table in c.tables),
        help=advice,
        state=_first(c.state for c in comparisons),
        plots=tuple(plot for c in comparisons for plot in c.plots),
    )


def _placed(finding: Finding, comparisons: Sequence[Comparison]) -> Finding:
    """Add the lines that a comparison has marked, and the mistake that one has named."""
    source, mistake = _first(c.source for c in comparisons), _first(c.mistake for c in comparisons)
    return replace(finding, source=source, mistake=mistake)


def _blame_update(subject: Subject, evidence: Evidence) -> Finding:
    name, seen = subject.name, [*subject.disagreements, *subject.leads]
    # The audit comes first, and can tell which of a function's steps is wrong. In a group, even its doubt can.
    placing = subject.leads if subject.facts.partners and subject.leads else seen
    variables = placing[0].variables or subject.facts.variables
    more = list(_other_suspects(subject, evidence))
    if subject.facts.partners:
        more.append(
            f"it was tested with {quoted(subject.facts.partners)}, without which it need not keep the posterior"
        )
    settled = _is_settled(subject, evidence)
    message = _headline(subject, variables, settled=settled)
    advice = _first(c.help for c in seen) or _advice(subject, evidence)
    finding = _placed(_finding(Code.WRONG_LAW, name, message, advice, seen, *more), seen)
    finding = replace(finding, variables=variables, settled=settled)
    if not subject.facts.deterministic:
        return finding
    return replace(
        finding,
        kind="code",
        code="repeats_itself",
        mistake=None,
        evidence=("it gives the same result whatever the seed", *finding.evidence),
        help="if it seeds a generator on each call, draw from the `rng` that is passed in instead",
    )


def _is_settled(subject: Subject, evidence: Evidence) -> bool:
    """Tell whether more than a ``log_joint`` that may be wrong speaks against it."""
    trusted = evidence.model_is_right or evidence.lacks == "log_joint" or evidence.settled_on(subject)
    return trusted or subject.matches_simulate is False


def _headline(subject: Subject, variables: Sequence[str], *, settled: bool) -> str:
    if not settled:
        return f"{_title(subject)} and `log_joint` disagree about {quoted(variables)}"
    posterior = "its posterior" if (subject.name,) == tuple(variables) else f"the posterior of {quoted(variables)}"
    return f"{_title(subject)} does not sample {posterior}"


def _title(subject: Subject) -> str:
    """A program's step is named for its variable, which must not read as if the variable were the code."""
    return f"the step of `{subject.name}`" if subject.name in subject.facts.variables else f"`{subject.name}`"


def _doubt_update(subject: Subject) -> Finding:
    """Put a disagreement that has no witness before the gate, which says why it is only a warning."""
    message = f"`{subject.name}` may not sample the posterior of {quoted(subject.facts.variables)}"
    advice = _first(c.help for c in subject.doubts) or "run it again with more effort"
    finding = _placed(_finding(Code.WRONG_LAW, subject.name, message, advice, subject.doubts), subject.doubts)
    if finding.witness and not finding.witness.doubt:
        return replace(
            finding, witness=Witness(finding.witness.kind, "our own handling of the sampler may be its cause")
        )
    return finding


def _other_suspects(subject: Subject, evidence: Evidence) -> Iterator[str]:
    """Say where else the error could be, if a tie was not broken."""
    name = _title(subject)
    if evidence.model_is_right or evidence.settled_on(subject):
        return
    if evidence.lacks:
        other = "simulate" if evidence.lacks == "log_joint" else "log_joint"
        yield f"the error is in {name} or in `{other}`: a `{evidence.lacks}` would show which"
    elif subject.matches_simulate is not False:
        tried = bool(subject.versus_simulate)
        why = "the difference is too small to see by sampling" if tried else "it was not tested against `simulate`"
        yield f"the error is in {name} or in `log_joint`: {why}, so it is not known which"
    elif subject.matches_density is not False and not evidence.compared_on(subject):
        yield "`log_joint` was not compared with `simulate` here, so the error could also be in `simulate`"


def _advice(subject: Subject, evidence: Evidence) -> str:
    """Say what to look at, where no check has named the mistake."""
    facts = subject.facts
    if evidence.model_is_right:
        return "recheck the acceptance ratio: the proposal's density in each direction, and any Jacobian"
    if facts.ignores and not facts.partners:
        return (
            f"it never looks at {quoted(facts.ignores)}, on which its conditional depends. Use it; or if you mean to "
            "integrate it out, redraw it later in the same sweep, before any other update uses it"
        )
    if subject.name == "fit":
        return (
            "look at the density that it targets, and at what it records. To have the fault placed, its steps must be "
            "tested one by one: as an md.Loop that can be opened, or as md.Sampler([updates])"
        )
    if evidence.lacks == "log_joint":
        return f"compare its formulas with how `simulate` draws {quoted(facts.variables)} and all that depends on that"
    return f"compare its formulas with the terms of `log_joint` that involve {quoted(facts.variables)}"


def _blame_sweep(sweep: Subject, evidence: Evidence) -> Finding:
    failed, more = sweep.disagreements, list(_other_suspects(sweep, evidence))
    updates = (subject for subject in evidence.subjects if subject is not sweep and subject.facts.variables)
    if untested := quoted(u.name for u in updates if not (u.matches_density or u.matches_simulate)):
        message = f"the sampler does not sample the posterior of {quoted(failed[0].variables)}"
        advice = f"look first at {untested}, which could not be tested alone"
        return _finding(Code.WRONG_LAW, "sampler", message, advice, failed, *more)
    message = "the updates pass one by one, but the sweep does not sample the posterior"
    advice = "look for a cached value that one update leaves out of date for the next, and at the order of the updates"
    return replace(_finding(Code.WRONG_LAW, "sampler", message, advice, failed, *more), kind="code")


def _blame_model(evidence: Evidence) -> Finding:
    """``log_joint`` and ``simulate`` disagree, which any update that fails one of them goes to show."""
    wrong = evidence.model_disagreements
    affected = tuple(dict.fromkeys(name for comparison in wrong for name in comparison.variables))
    updates = [subject for subject in evidence.subjects if subject.name != "sampler"]
    seconds = [comparison for subject in evidence.subjects for comparison in subject.disagreements]
    witness = strongest([*(c for c in wrong if c.is_proof), *seconds])
    return replace(_break_tie(wrong, updates, affected), variables=affected, witness=witness)


def _break_tie(wrong: Sequence[Comparison], updates: Sequence[Subject], affected: Sequence[str]) -> Finding:
    """An update that was derived on its own can side with one of the two."""
    if against_density := list(filter(_contradicts_only_density, updates)):
        return _blame_density(wrong, against_density, quoted(affected))
    independent = [subject for subject in updates if not subject.facts.calls_log_joint]
    if with_density := [subject for subject in independent if _sides_with_density(subject, affected)]:
        return _blame_simulate(wrong, with_density, quoted(affected))
    if with_simulate := [subject for subject in independent if _sides_with_simulate(subject, affected)]:
        return _blame_density(wrong, with_simulate, quoted(affected))
    return _blame_either(wrong, updates, quoted(affected))


def _contradicts_only_density(subject: Subject) -> bool:
    return subject.matches_density is False and subject.matches_simulate is not False


def _sides_with_simulate(subject: Subject, affected: Sequence[str]) -> bool:
    return bool(subject.matches_simulate) and subject.moves(affected)


def _sides_with_density(subject: Subject, affected: Sequence[str]) -> bool:
    if subject.matches_density is False:
        return False
    return subject.matches_simulate is False or bool(subject.matches_density and subject.moves(affected))


def _blame_density(wrong: Sequence[Comparison], witnesses: Sequence[Subject], variables: str) -> Finding:
    message = f"`log_joint` is not the density of what `simulate` draws: it is wrong about {variables}"
    advice = f"recheck the terms that involve {variables}, with every normalising constant that depends on a variable"
    fact = f"the sampler sides with `simulate`: see {quoted(subject.name for subject in witnesses)}"
    comparisons = [
        *wrong,
        *(_as_testimony(comparison) for subject in witnesses for comparison in subject.disagreements),
    ]
    finding = _placed(
        _finding("wrong_density", "log_joint", message, wrong[0].help or advice, comparisons, fact), wrong
    )
    return replace(finding, against=_first(c.simulate_source for c in wrong))


def _as_testimony(comparison: Comparison) -> Comparison:
    """What was said of an update must name it, once it stands in a finding about ``log_joint``."""
    name = f"`{comparison.subject}`"
    return replace(comparison, evidence=tuple(f if name in f else f"of {name}: {f}" for f in comparison.evidence))


def _blame_simulate(wrong: Sequence[Comparison], witnesses: Sequence[Subject], variables: str) -> Finding:
    message = f"`simulate` does not draw from the model that `log_joint` and the sampler describe, for {variables}"
    advice = (
        f"recheck how it draws {variables} and what depends on them (sd or variance? rate or scale?). "
        "Or else `log_joint` and the sampler share one wrong formula"
    )
    fact = f"the sampler sides with `log_joint`: see {quoted(subject.name for subject in witnesses)}"
    finding = _finding("wrong_simulator", "simulate", message, advice, wrong, fact)
    return replace(finding, source=_first(c.simulate_source for c in wrong), against=_first(c.source for c in wrong))


def _blame_either(wrong: Sequence[Comparison], updates: Sequence[Subject], variables: str) -> Finding:
    message = f"`log_joint` and `simulate` disagree about {variables}"
    advice = f"read the two side by side, at the prior of {variables} and at all that is drawn given it"
    if not updates:
        fact = "a sampler derived separately would show which is wrong"
    elif any(subject.facts.calls_log_joint for subject in updates):
        fact = "the sampler calls `log_joint` or a helper of it, so it cannot show which is wrong"
    else:
        fact = "the sampler does not show which is wrong"
    finding = _placed(_finding("model_disagrees", "model", message, wrong[0].help or advice, wrong, fact), wrong)
    simulate = _first(c.simulate_source for c in wrong)
    apart = finding.source and simulate and finding.source.file != simulate.file
    return replace(finding, source=_both(finding.source, simulate), against=simulate if apart else None)


def _both(density: Source | None, simulate: Source | None) -> Source | None:
    """Either may be wrong, so mark the likeliest lines of each."""
    if density is None or simulate is None or density.file != simulate.file:
        return density
    numbers = (number for pair in zip_longest(density.marked, simulate.marked) for number in pair if number)
    return marked_source(Line(density.file, number) for number in numbers) or density


def _blame_untested_model(cleared: Sequence[Subject]) -> Finding:
    """The two descriptions were not compared directly, but an update agrees with the one and not with the other."""
    failed = [comparison for subject in cleared for comparison in subject.disagreements]
    names = quoted(subject.name for subject in cleared)
    variables = quoted(dict.fromkeys(name for subject in cleared for name in subject.facts.variables))
    message = f"`log_joint` and `simulate` disagree about {variables}"
    advice = f"read the two side by side; if they do agree, look for a rare state at which {names} goes wrong"
    fact = f"{names} agrees with `log_joint` wherever it was audited, and yet does not keep what `simulate` draws"
    return _finding("model_disagrees", "model", message, advice, failed, fact)


def _doubt_model(doubts: Sequence[Comparison]) -> Finding:
    message = f"`log_joint` and `simulate` may disagree about {quoted(dict.fromkeys(c.subject for c in doubts))}"
    advice = "if the variable obeys a constraint, have `log_joint` return -inf off it; if not, compare the two"
    finding = _finding("model_disagrees", "model", message, advice, doubts)
    return finding if finding.witness and finding.witness.doubt else replace(finding, severity="warning")


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """Drop repeats, and fold what else is said of a culprit into the fault that it helps to explain."""
    kept: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        main = next((key for key, f in kept.items() if f.culprit == finding.culprit and f.severity == "fault"), None)
        if main and _explains(finding, kept[main]):
            kept[main] = replace(kept[main], evidence=(*kept[main].evidence, finding.message))
        else:
            kept.setdefault((finding.culprit, finding.message), finding)
    return list(kept.values())


def _explains(finding: Finding, main: Finding) -> bool:
    if finding.severity == "warning":
        return registry.get(finding.check).warnings_explain
    # Once an update is known to leave the support, whatever fails out there is the same fault again.
    leaves_support = (main.check, main.code) == ("contract", Code.WRONG_LAW)
    return finding.code == "prerequisite" or (leaves_support and finding.code in FAILURES)
