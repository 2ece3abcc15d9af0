"""What every rule of the audit provides. Each is listed in `rules.registry`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mcmcdebug.audit.account import Account
from mcmcdebug.audit.probe import Probe, Trace
from mcmcdebug.audit.roles import Roles
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.results import Plot
from mcmcdebug.tape.tape import Tape

if TYPE_CHECKING:
    from mcmcdebug.audit.steering import Steering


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
    """

    steering: "Steering"
    probe: Probe
    tape: Tape
    trace: Trace
    rng: np.random.Generator
    turn: int
    picture: bool = False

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
        Yields accounts of failed trials, the most telling first.
    conclusive
        Whether one trial is enough for a verdict.
    sampling_needed
        The share of the usual replicates that an update still needs once it has passed.
    """

    name: str
    trial: Callable[[Attempt], Trial | None]
    explain: Callable[[Sequence[Trial], str], Iterator[Account]]
    plots: Callable[[Sequence[Trial]], tuple[Plot, ...]]
    conclusive: bool = False
    sampling_needed: float = 1.0
