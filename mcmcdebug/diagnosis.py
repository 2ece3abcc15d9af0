"""From which pairs of descriptions disagree, work out which one is wrong. There is one finding for each cause."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mcmcdebug.results import Comparison, Finding, Profile
from mcmcdebug.values import quoted


@dataclass(frozen=True)
class Request:
    """A second look by one check at one subject, at the statistic that another check points to."""

    check: str
    subject: str
    lead: Mapping[str, float]


@dataclass(frozen=True)
class _Subject:
    """What is known about one update, the sweep or ``fit``."""

    name: str
    profile: Profile
    versus_density: Sequence[Comparison]
    versus_simulate: Sequence[Comparison]

    @property
    def matches_density(self) -> bool | None:
        return _agreement(self.versus_density)

    @property
    def matches_simulate(self) -> bool | None:
        return _agreement(self.versus_simulate)

    @property
    def disagreements(self) -> list[Comparison]:
        return [c for c in (*self.versus_density, *self.versus_simulate) if c.agrees is False]

    def moves(self, variables: Iterable[str]) -> bool:
        return not set(self.profile.variables).isdisjoint(variables)


def _agreement(comparisons: Sequence[Comparison]) -> bool | None:
    """Any disagreement outweighs any number of looks that saw none."""
    answers = {comparison.agrees for comparison in comparisons}
    return False if False in answers else True if True in answers else None


def _sort(
    comparisons: Sequence[Comparison], profiles: Mapping[str, Profile]
) -> tuple[list[Comparison], list[_Subject]]:
    """Return the comparisons of ``log_joint`` with ``simulate``, and the rest by subject."""
    model = [c for c in comparisons if c.check == "density" or c.subject == "log_joint"]
    subjects = []
    for name, profile in profiles.items():
        mine = [c for c in comparisons if c.subject == name and c.check != "density"]
        sampled = [c for c in mine if c.check in ("invariance", "calibration")]
        # The audit explains most, so its evidence comes first.
        exact = sorted((c for c in mine if c not in sampled), key=lambda c: c.check != "audit")
        subjects.append(_Subject(name, profile, exact, sampled))
    return model, subjects


def requests(comparisons: Sequence[Comparison], profiles: Mapping[str, Profile]) -> Iterator[Request]:
    """Ask for the experiments that could break a tie."""
    model, subjects = _sort(comparisons, profiles)
    signs = [c for c in model if c.agrees is not True]
    for subject in subjects:
        leads = [c for c in (*subject.versus_density, *subject.versus_simulate) if c.agrees is not True and c.lead]
        # The audit alone cannot tell a wrong update from a wrong log_joint, nor invariance one from a wrong simulate.
        settled = subject.matches_density is False and subject.matches_simulate is False
        if subject.disagreements and not settled and not any(c.agrees is False for c in model):
            for variable in subject.profile.variables:
                yield Request("density", variable, leads[0].lead if leads else {})
        leads += [c for c in signs if subject.moves(c.variables) and subject.name != "sampler"]
        if leads and subject.matches_simulate:
            yield Request(subject.versus_simulate[0].check, subject.name, leads[0].lead)


def diagnose(
    comparisons: Sequence[Comparison], findings: Sequence[Finding], profiles: Mapping[str, Profile]
) -> list[Finding]:
    """Return all the findings: those that the comparisons lead to, and those that the checks made themselves."""
    model, subjects = _sort(comparisons, profiles)
    blamed = {finding.culprit for finding in findings if finding.severity == "fault" and finding.check != "movement"}
    failing = [subject for subject in subjects if subject.disagreements]
    # If a redraw fails alone, that explains the failure of the collapsed update that was tested with it.
    names = blamed | {subject.name for subject in failing}
    suspects = [s for s in failing if s.name not in blamed and names.isdisjoint(s.profile.partners)]
    derived = []
    wrong = [c for c in model if c.agrees is False]
    # Unless it is certain that our own move was legal, a disagreement needs a second witness.
    if any(c.firm for c in wrong) or (wrong and failing):
        derived.append(_blame_model(wrong, subjects))
        suspects = [s for s in suspects if s.matches_density is False and s.matches_simulate is False]
    elif doubts := [c for c in model if c.agrees is not True]:
        derived.append(_doubt_model(doubts))
    alone = [subject for subject in suspects if subject.name != "sampler"]
    derived += [_blame_update(subject, model) for subject in alone]
    if suspects and not alone and not blamed:
        derived.append(_blame_sweep(suspects[0]))
    return _merged([*derived, *findings])


def _finding(culprit: str, message: str, advice: str, comparisons: Sequence[Comparison], *more: str) -> Finding:
    return Finding(
        severity="fault",
        kind="math",
        check=comparisons[0].check,
        culprit=culprit,
        variables=tuple(dict.fromkeys(name for c in comparisons for name in c.variables)),
        message=message,
        evidence=(*dict.fromkeys(fact for c in comparisons for fact in c.evidence), *more),
        help=advice,
        state=next((c.state for c in comparisons if c.state), None),
        plots=tuple(plot for c in comparisons for plot in c.plots),
    )


def _blame_update(subject: _Subject, model: Sequence[Comparison]) -> Finding:
    name, profile, evidence = subject.name, subject.profile, subject.disagreements
    variables = quoted(profile.variables)
    message = f"`{name}` does not sample the posterior of {variables}"
    advice = f"compare its formulas with the terms of `log_joint` that involve {variables}"
    if name == "fit":
        advice = "look at the density that it targets, and at what it records; given as updates, it can be audited"
    more = []
    if subject.matches_simulate is not False:
        message = f"`{name}` and `log_joint` disagree about {variables}"
        why = (
            "the difference is too small to see by sampling" if subject.versus_simulate else "no sampling test was run"
        )
        more.append(f"the error is in `{name}` or in `log_joint`: {why}, so `simulate` could not break the tie")
    elif subject.matches_density is not False and not any(subject.moves(c.variables) for c in model):
        more.append("`log_joint` was not compared with `simulate` here, so the error could also be in `simulate`")
    if profile.partners:
        more.append(f"it was tested with {quoted(profile.partners)}, which redraws what it leaves out")
    elif profile.ignores:
        advice = (
            f"it never looks at {quoted(profile.ignores)}, on which its conditional depends. Use it; or if you mean to "
            "integrate it out, redraw it later in the same sweep, before any other update uses it"
        )
    finding = _finding(name, message, next((c.help for c in evidence if c.help), advice), evidence, *more)
    if profile.deterministic:
        return replace(
            finding,
            kind="code",
            evidence=("it gives the same result whatever the seed", *finding.evidence),
            help="if it seeds a generator on each call, draw from the `rng` that is passed in instead",
        )
    return replace(finding, mistake=next((c.mistake for c in evidence if c.mistake), None))


def _blame_sweep(sweep: _Subject) -> Finding:
    message = "the updates pass one by one, but the sweep does not sample the posterior"
    advice = "look for a cached value that one update leaves out of date for the next, and at the order of the updates"
    return replace(_finding("sampler", message, advice, sweep.disagreements), kind="code")


def _blame_model(wrong: Sequence[Comparison], subjects: Sequence[_Subject]) -> Finding:
    """``log_joint`` and ``simulate`` disagree. An update that was derived on its own can side with one of them."""
    affected = tuple(dict.fromkeys(name for c in wrong for name in c.variables))
    variables = quoted(affected)
    updates = [s for s in subjects if s.name != "sampler"]
    own = [s for s in updates if not s.profile.calls_log_joint]
    against = [s for s in updates if s.matches_density is False and s.matches_simulate is not False]
    with_density = [
        s
        for s in own
        if s.matches_density is not False and (s.matches_simulate is False or (s.matches_density and s.moves(affected)))
    ]
    with_simulate = against or ([] if with_density else [s for s in own if s.matches_simulate and s.moves(affected)])
    if with_simulate:
        witnesses = [c for s in against for c in s.disagreements]
        fact = f"the sampler sides with `simulate`: see {quoted(s.name for s in with_simulate)}"
        advice = (
            f"recheck the terms that involve {variables}, with every normalising constant that depends on a variable"
        )
        message = f"`log_joint` is not the density of what `simulate` draws: it is wrong about {variables}"
        finding = _finding("log_joint", message, wrong[0].help or advice, [*wrong, *witnesses], fact)
    elif with_density:
        fact = f"the sampler sides with `log_joint`: see {quoted(s.name for s in with_density)}"
        advice = (
            f"recheck how it draws {variables} and what depends on them (sd or variance? rate or scale?). "
            "Or else `log_joint` and the sampler share one wrong formula"
        )
        message = f"`simulate` does not draw from the model that `log_joint` and the sampler describe, for {variables}"
        finding = _finding("simulate", message, advice, wrong, fact)
    else:
        follows = any(s.profile.calls_log_joint for s in updates)
        fact = f"{'the sampler calls `log_joint`, so it' if follows else 'the sampler'} cannot break the tie"
        advice = f"read the two side by side, at the prior of {variables} and at all that is drawn given it"
        message = f"`log_joint` and `simulate` disagree about {variables}"
        finding = _finding("model", message, wrong[0].help or advice, wrong, fact)
    return replace(finding, variables=affected)


def _doubt_model(doubts: Sequence[Comparison]) -> Finding:
    message = f"`log_joint` and `simulate` may disagree about {quoted(dict.fromkeys(c.subject for c in doubts))}"
    advice = "if the variable obeys a constraint, have `log_joint` return -inf off it; if not, compare the two"
    return replace(_finding("model", message, advice, doubts), severity="warning")


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """Drop repeats, and fold the contract's warnings about a culprit into the fault that they help to explain."""
    kept: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        fault = next((key for key, f in kept.items() if f.culprit == finding.culprit and f.severity == "fault"), None)
        if fault and finding.check == "contract" and finding.severity == "warning":
            kept[fault] = replace(kept[fault], evidence=(*kept[fault].evidence, finding.message))
        else:
            kept.setdefault((finding.culprit, finding.message), finding)
    return list(kept.values())
