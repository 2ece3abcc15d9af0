"""The records of what the audit measures."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mcmcdebug.audit.account import equal
from mcmcdebug.audit.probe import Indices, Probe
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Draw

if TYPE_CHECKING:
    from mcmcdebug.audit.rule import Rule

# An approximation that moves no probability by as much as this is harmless, as a fine grid is.
HARMLESS = 1e-3
# Mass that goes where log_joint allows none, or none where it wants some, counts as this large an error.
IMPOSSIBLE = 50.0
# An error this large, beside the log joint's own size, is beyond the rounding of float32.
GROSS = 0.05
# Numbers in float32 that are large enough for their rounding to show are multiples of this. A gain that was not rounded
# lies so near to a multiple once in fifty.
ROUNDING, NEAR = 2.0**-11, 5e-6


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


@dataclass(frozen=True)
class Section:
    """Both log densities along one coordinate, up to constants. `log_p` is ``log_joint``'s, at any value.

    `draw` is the one that sets the coordinate, where there is one.
    """

    index: int
    values: Floats
    log_q: Floats
    log_p: Callable[[float], float]
    draw: Draw | None = None


@dataclass(frozen=True)
class Block:
    """A draw of several coordinates at once: `state(t)` is what the scores `t` give, in the coordinates `moved`."""

    moved: Indices
    size: int
    state: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Trial:
    """The measurements at one state.

    Attributes
    ----------
    draws
        Those that the measured step made, the one most to do with any error last.
    doubt
        Why an error would be no proof.
    left_out
        What a pass would not vouch for.
    harmless
        Whether the error is that of an approximation which moves no probability by `HARMLESS`.
    stepwise
        Whether the call was cut into steps.
    reading
        The path of the call, and the rule that it was given to.
    """

    probe: Probe
    rule: "Rule"
    moves: Sequence[Move]
    draws: Sequence[Draw] = ()
    doubt: str | None = None
    left_out: str | None = None
    harmless: bool = False
    stepwise: bool = False
    reading: "tuple[Hashable, Rule] | None" = None
    line: Section | None = None
    block: Block | None = None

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
    def rounded(self) -> bool:
        """Whether, besides, each gain as the update has it could be the difference of two large numbers in float32."""
        gains = np.array([move.implied for move in self.moves])
        return self.slight and bool(np.all(np.abs(gains - ROUNDING * np.rint(gains / ROUNDING)) < NEAR))

    @property
    def may_stay(self) -> bool:
        """Whether the step depends on the value that it replaces, as a direct draw does not."""
        return self.moves[0].hastings is not None or self.rule.conclusive

    def errs_as(self, other: "Trial") -> bool:
        """Tell whether two trials show the same error in each move. The largest alone may agree by symmetry."""
        ours, theirs = (np.array([move.error for move in trial.moves]) for trial in (self, other))
        return ours.shape == theirs.shape and equal(ours, theirs, other.error)

    @property
    def decisive(self) -> bool:
        """Whether it is a pass or a proof."""
        return not (self.failed and self.doubt)
