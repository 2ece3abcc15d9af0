"""The records that checks produce and reports show. They hold only plain Python values, so they survive JSON."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

Severity = Literal["fault", "warning", "note"]
Kind = Literal["model", "search", "math", "code"]
Status = Literal["passed", "failed", "warned", "skipped", "inconclusive"]
Verdict = Literal["pass", "fail", "inconclusive"]
WORST_FIRST: tuple[Status, ...] = ("failed", "inconclusive", "warned", "passed", "skipped")
Style = Literal["line", "points", "bars", "band", "level", "truth"]


@dataclass(frozen=True)
class Series:
    """One layer of a plot.

    A ``band`` fills from `y` to `upper`. A ``level`` is a horizontal line at each `y`. ``truth`` is points that stand
    out from the rest. Layers with the same label share a colour and a legend entry. If points were left out,
    `thinned_from` is how many there were.
    """

    label: str
    style: Style
    x: tuple[float, ...]
    y: tuple[float, ...]
    upper: tuple[float, ...] = ()
    thinned_from: int = 0


@dataclass(frozen=True)
class Plot:
    """The numbers behind one figure. `caption` says how to read it. `x_ticks`, if any, name x = 1, 2, and so on."""

    title: str
    caption: str
    x_label: str
    y_label: str
    series: tuple[Series, ...]
    log_x: bool = False
    x_ticks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """Figures to be read side by side, already written as text. Each row has a cell for each column."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Excerpt:
    """Some lines of a file, starting at `line`."""

    line: int
    text: str


@dataclass(frozen=True)
class Source:
    """Where a function is defined. `text` is its source, which starts at `line`.

    Attributes
    ----------
    marked
        At most four lines of `file` on which the mistake lies, the likeliest first.
    excerpts
        The text around those marked lines that lie outside `text`, as in a helper.
    cell
        In a notebook, the number of the cell. Lines are then counted from the top of that.
    reasons
        Why each of `marked` is, where that is known.
    """

    file: str
    line: int
    text: str = ""
    marked: tuple[int, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    cell: int | None = None
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Witness:
    """What a fault rests on. Without one, or with a `doubt`, the gate makes it a warning.

    Attributes
    ----------
    kind
        An ``event`` was seen with an ordinary generator: a crash, a hang, a NaN, a value that never changed. A ``law``
        was measured, beyond its error and with its rule's premises checked. A ``test`` spent its share of alpha.
    doubt
        A guess that it rests on and that was not tested, as a sentence.
    remedy
        What would settle that.
    relies_on
        The updates that made the state at which it was seen. It counts only if none of them is at fault.
    """

    kind: Literal["event", "law", "test"]
    doubt: str = ""
    remedy: str = ""
    relies_on: tuple[str, ...] = ()

    @property
    def stands_alone(self) -> bool:
        """Whether it has no doubt, and relies on no other update."""
        return not self.doubt and not self.relies_on


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause, with its evidence.

    Attributes
    ----------
    severity
        A ``fault`` is proved, or confirmed within the false-alarm budget. A ``warning`` or ``note`` is advice.
    kind
        A best guess at the level where the error lies.
    check
        The check that gave the main evidence. If it is left out, the one that yields the finding.
    code
        What was found, for programs. Unlike the message, it is never reworded.
    culprit
        An update's name, ``fit``, ``sampler``, ``log_joint``, ``simulate`` or ``model``.
    message
        A headline that stands alone.
    evidence
        The facts, a sentence each.
    tables
        Figures behind the facts, such as what an update draws beside what ``log_joint`` implies.
    mistake
        A short name for the mistake, only where one explains the evidence.
    source, against
        The culprit's code, and any code that it should be compared with, such as ``log_joint``.
    state, traceback
        For a failure that can be repeated exactly: what the culprit was given, and the user's own frames.
    error
        For a crash, the type of the exception.
    replay
        A line that runs the deciding checks again.
    test
        The source of a test that shows the failure on a small input.
    settled
        Whether more than a ``log_joint`` that may be wrong speaks against an update.
    fix, fix_tried
        A unified diff with which a copy of the code passed, and a phrase that says where it was tried.
    """

    severity: Severity
    kind: Kind
    check: str = ""
    culprit: str
    message: str
    help: str
    code: str = ""
    variables: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    mistake: str | None = None
    source: Source | None = None
    against: Source | None = None
    state: str | None = None
    traceback: str | None = None
    error: str | None = None
    replay: str | None = None
    test: str | None = None
    settled: bool = False
    fix: str | None = None
    fix_tried: str = ""
    plots: tuple[Plot, ...] = ()
    witness: Witness | None = None


fault = partial(Finding, severity="fault", kind="code")
warning = partial(Finding, severity="warning", kind="code")
note = partial(Finding, severity="note", kind="code")


@dataclass(frozen=True)
class Entry:
    """What one check made of one update, variable or function: how much a pass means, or why it was not tested.

    `left_out` is the part of the subject that a pass does not vouch for, if there is one.
    """

    subject: str
    status: Status
    text: str
    left_out: str = ""


@dataclass(frozen=True)
class CheckResult:
    """How one check ended. `plots` are those that belong to no finding."""

    name: str
    status: Status
    reason: str = ""
    entries: tuple[Entry, ...] = ()
    plots: tuple[Plot, ...] = ()


@dataclass(frozen=True)
class Cost:
    """What a run took. A call of ``fit`` counts as an update call. `user_seconds` were spent in the user's code."""

    update_calls: int = 0
    log_joint_calls: int = 0
    simulate_calls: int = 0
    seconds: float = 0.0
    user_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Whether two of the three descriptions agree. The blame turns these into findings.

    The check declares which two it compares. For ``log_joint`` against ``simulate``, the `subject` is a variable; any
    check may also compare those two by giving the subject ``log_joint``.

    Attributes
    ----------
    agrees
        None where there are signs of a difference but no proof.
    source
        The subject's code, with the lines that make the difference marked.
    simulate_source
        Where `source` is ``log_joint``'s, the lines of ``simulate`` that it is held against.
    hint
        Weights, by the name of a statistic, of the sum that should best show the difference to another experiment.
        Where they agree, the sum that was watched.
    certain
        False where the disagreement could be an artefact of our own move.
    sampling_needed
        After an exact comparison, the share of the usual replicates that a test by sampling still needs.
    confirmation
        The test of the whole sampler that bore it out.
    """

    check: str = ""
    subject: str
    variables: tuple[str, ...]
    agrees: bool | None
    evidence: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    source: Source | None = None
    simulate_source: Source | None = None
    mistake: str | None = None
    help: str | None = None
    state: str | None = None
    plots: tuple[Plot, ...] = ()
    hint: dict[str, float] = field(default_factory=dict)
    certain: bool = True
    sampling_needed: float | None = None
    confirmation: "Comparison | None" = None
    witness: Witness | None = None

    @property
    def is_proof(self) -> bool:
        """Whether it shows a disagreement that blame may be placed on."""
        return self.agrees is False and self.certain and self.witness is not None and self.witness.stands_alone


@dataclass(frozen=True)
class UpdateFacts:
    """What the blame needs to know about an update, the sweep or ``fit``.

    Attributes
    ----------
    partners
        The updates that it is tested with: they redraw what it integrates out, or change coordinates around it.
    ignores
        Variables that its conditional depends on, but its result does not.
    deterministic
        Whether it gives the same result whatever the seed.
    """

    variables: tuple[str, ...]
    calls_log_joint: bool = False
    partners: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()
    deterministic: bool = False


Record = Finding | Entry | Plot | Comparison
"""What a check yields."""


@dataclass
class CheckLog:
    """The records of one check. `ended` is set where it does not apply or was cut short."""

    records: list[Record] = field(default_factory=list)
    ended: tuple[Status, str] | None = None


def disagreement(
    subject: str, variables: tuple[str, ...], witness: Witness | None, *evidence: str, **details: Any
) -> tuple[Entry, Comparison]:
    """Record that a subject failed a comparison. The first of the facts is its entry."""
    seen = Comparison(subject=subject, variables=variables, agrees=False, witness=witness, evidence=evidence, **details)
    return Entry(subject, "failed", evidence[0]), seen


def with_entry(subject: str, finding: Finding) -> tuple[Finding, Entry]:
    """Pair a fault or a warning with the entry that it gives its subject."""
    return finding, Entry(subject, "failed" if finding.severity == "fault" else "warned", finding.message)
