"""A `Rule` is given an `Attempt`, measures it as a `Trial`, and gives an `Account` of any error."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from mcmcdebug.audit.measure.densities import Drawing
from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.probe import Probe, Trace
from mcmcdebug.core.results import Plot, Table
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.tape import Tape

# An approximation that moves no probability by as much as this is harmless, as a fine grid is.
HARMLESS = 1e-3
# Mass that goes where log_joint allows none, or none where it wants some, counts as this large an error.
IMPOSSIBLE = 50.0
# An error this large, beside the log joint's own size, is beyond the rounding of float32.
GROSS = 0.05


class Gap(Enum):
    """What stands between an error in a trial and a proof that the call does not keep the posterior."""

    CUT = "the steps of a call need not each keep the posterior"
    BALANCE = "a move that is out of balance may still keep the posterior"
    CIRCULATION = "its moves circulate, as those of a sampler that is not reversible do"


@dataclass(frozen=True)
class Move:
    """Two states, with the gain in log density from `x` to `y` as the update has it and as ``log_joint`` does.

    For a step with a proposal, `hastings` is log q(x given y) - log q(y given x).
    """

    x: Floats
    y: Floats
    implied: float
    actual: float
    hastings: float | None = None

    @property
    def error(self) -> float:
        """Zero for a right update."""
        return self.implied - self.actual

    @property
    def strength(self) -> float:
        """About the squared z score that one exact draw from the two states gives against the error.

        That is eight times the squared Hellinger distance between the two laws on those states.
        """
        p, q = expit([self.actual, -self.actual]), expit([self.implied, -self.implied])
        return float(4 * np.sum((np.sqrt(p) - np.sqrt(q)) ** 2))


@dataclass(frozen=True)
class Section:
    """Both log densities along one coordinate, up to constants. `log_p` is ``log_joint``'s, at any value.

    `draw` is the one that sets the coordinate, where there is one, and `scores` are those that gave `values`.
    """

    index: int
    values: Floats
    log_q: Floats
    log_p: Callable[[float], float]
    draw: Draw | None = None
    scores: Floats | None = None


@dataclass(frozen=True)
class Trial:
    """The measurements at one state.

    Attributes
    ----------
    draws
        Those that the measured step made, the one most to do with any error last.
    doubt
        Why an error may be one of our measurement.
    gap
        Why an error, though measured, is only a lead.
    left_out
        What a pass would not vouch for.
    harmless
        Whether the error is that of an approximation which moves no probability by `HARMLESS`.
    stepwise
        Whether the call was cut into steps.
    tape
        The one that the call was first run on.
    reading
        The path of the call, and the rule that it was given to.
    """

    probe: Probe
    rule: "Rule"
    moves: Sequence[Move]
    draws: Sequence[Draw] = ()
    doubt: str | None = None
    gap: Gap | None = None
    left_out: str | None = None
    harmless: bool = False
    stepwise: bool = False
    tape: Tape = field(default_factory=lambda: Tape(0))
    reading: "tuple[Hashable, Rule] | None" = None
    line: Section | None = None
    block: Drawing | None = None

    @cached_property
    def error(self) -> float:
        """The largest discrepancy."""
        return max(abs(move.error) for move in self.moves)

    @cached_property
    def failed(self) -> bool:
        """Whether that is more than numerical error."""
        return not self.harmless and not self.error <= self.probe.tolerance

    @cached_property
    def slight(self) -> bool:
        """Whether it failed by no more than rounding could account for."""
        return self.failed and self.error <= GROSS + 1e-5 * abs(self.probe.log_p(self.probe.x))

    @property
    def may_stay(self) -> bool:
        """Whether the step depends on the value that it replaces, as a direct draw does not."""
        return self.moves[0].hastings is not None or self.rule.conclusive

    @property
    def decisive(self) -> bool:
        """Whether it is a pass or a proof."""
        return not (self.failed and self.doubt)


def is_rounded(moves: Sequence[Move]) -> bool:
    """Tell whether an update's log ratios are the right ones on a fine grid, as for a large density in float32.

    A round constant, as 0.25 for 0.255, gives a grid that is coarser than any of these.
    """
    ratios, error = np.array([move.implied for move in moves]), max((abs(move.error) for move in moves), default=np.inf)
    spacing = next(
        (step for step in 0.5 ** np.arange(13) if np.allclose(ratios, np.rint(ratios / step) * step, 0, 1e-6)), 0
    )
    return bool(spacing / 100 < error <= 2 * spacing < 2 * GROSS)


class Account(NamedTuple):
    """What the numbers show, and where they show a known mistake, its name and some help.

    The help says what was measured. A change is suggested only as a fix, once it has been tried. `trial` is the one
    that the tables show, unless that is the clearest.
    """

    evidence: str
    mistake: str | None = None
    help: str | None = None
    tables: tuple[Table, ...] = ()
    trial: Trial | None = None


class Dispatcher(Protocol):
    """Gives each attempt to the rules in turn. A rule that cuts a call into steps hands each step back to it.

    Attributes
    ----------
    dead_ends, worked
        What rules have found not to be worth trying again, and what has served, under keys of their own.
    """

    roles: Roles
    dead_ends: set[Hashable]
    worked: set[Hashable]

    def attempt(self, probe: Probe, rng: np.random.Generator, turn: int, *, picture: bool = False) -> "Attempt":
        """Run a probe once, on an ordinary tape."""

    def trial(self, attempt: "Attempt") -> Trial:
        """Return what the first rule that fits measures."""


@dataclass(frozen=True)
class Attempt:
    """One update, or one step of it, at one state.

    Attributes
    ----------
    tape, trace
        An ordinary tape, and what the probe did on it.
    turn
        Counts the attempts, so that a rule can vary what it looks at.
    picture
        Asks for what a plot needs, even if that takes more calls.
    measured
        What one rule has measured at this state that the next may need too.
    """

    steering: Dispatcher
    probe: Probe
    tape: Tape
    trace: Trace
    rng: np.random.Generator
    turn: int
    picture: bool = False
    measured: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def roles(self) -> Roles:
        """What each site's draws are for."""
        return self.steering.roles

    def fresh_tape(self, spread: float = 1.0) -> Tape:
        """Return another ordinary tape."""
        return Tape(int(self.rng.integers(2**31)), spread)

    def again(self) -> "Attempt":
        """Return the same attempt, run on another ordinary tape."""
        tape = self.fresh_tape()
        return replace(self, tape=tape, trace=self.probe.run(self.probe.x, tape))


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One way to compare an update's law with ``log_joint``.

    A pass needs only a sufficient condition. An error whose premises were not checked on these very calls must carry
    a doubt, and is then a hint for the tests that sample.

    Attributes
    ----------
    trial
        Measures the law. It returns None where the rule does not apply.
    explain
        Gives the most telling account of failed trials.
    conclusive
        Whether one trial is enough for a verdict.
    sampling_needed
        The share of the usual replicates that an update still needs once it has passed.
    """

    name: str
    trial: Callable[[Attempt], Trial | None]
    explain: Callable[[Sequence[Trial], str], Account]
    plots: Callable[[Sequence[Trial]], tuple[Plot, ...]]
    conclusive: bool = False
    sampling_needed: float = 1.0
