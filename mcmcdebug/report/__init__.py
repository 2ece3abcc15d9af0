"""The result of a run, and the ways to show it."""

from dataclasses import dataclass, field

from mcmcdebug.results import CheckResult, Cost, Finding, Verdict


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What a run found.

    Attributes
    ----------
    findings
        One for each cause, worst first.
    checks
        How each chosen check ended, in the order that they ran.
    subject
        What was checked, such as the file's name.
    updates
        The names of the updates, or ``fit``.
    reason
        Why the verdict is ``inconclusive``, or what limits it.
    """

    verdict: Verdict
    findings: tuple[Finding, ...]
    checks: tuple[CheckResult, ...]
    cost: Cost
    seed: int
    subject: str = ""
    updates: tuple[str, ...] = ()
    reason: str = ""
    effort: str = "standard"
    alpha: float = 1e-5
    versions: dict[str, str] = field(default_factory=dict)
