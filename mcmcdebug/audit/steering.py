"""Put one unit on a tape, at any state. This needs only the rig, so it can be done in a worker."""

from contextlib import AbstractContextManager

import numpy as np

from mcmcdebug.audit import matrix
from mcmcdebug.audit.layout import Layout, classify
from mcmcdebug.audit.paths import TooMany
from mcmcdebug.audit.probe import Missing, Probe
from mcmcdebug.rig import Case, Rig
from mcmcdebug.survey import Unit
from mcmcdebug.tape.generator import TapeGenerator
from mcmcdebug.tape.redirect import redirected

# A matrix is tried only for so few coordinates.
MATRIX_SIZE = 8


class Steering:
    """Sets probes up, and remembers what is the same at every state. The unit may change `ignored` as it likes."""

    def __init__(self, rig: Rig, unit: Unit, ignored: tuple[str, ...]) -> None:
        self.rig, self.unit, self.ignored = rig, unit, ignored
        self._generator = TapeGenerator()
        self._layouts: dict[tuple[int, ...], Layout] = {}
        self._too_many: set[int] = set()
        self._last: matrix.Transitions | None = None

    def __reduce__(self) -> tuple[type["Steering"], tuple[Rig, Unit, tuple[str, ...]]]:
        """Copy it without what it has learnt, as sites are known by file names, which differ between machines."""
        return Steering, (self.rig, self.unit, self.ignored)

    def taped(self) -> AbstractContextManager[None]:
        """Point ``np.random`` at the tape. Probes are made and used inside this."""
        return redirected(self._generator)

    def probe(self, case: Case, rng: np.random.Generator) -> tuple[Probe, Layout]:
        """Set the unit up at one state."""
        probe = Probe(self.rig, self._generator, self.unit, case, self.ignored)
        if not np.isfinite(probe.log_p(probe.x)):
            raise Missing("log_joint is not finite at the states that were tried")
        sizes = tuple(np.size(value) for value in case.params.values())
        if sizes not in self._layouts:
            self._layouts[sizes] = classify(probe, rng)
        return probe, self._layouts[sizes]

    def transitions(self, probe: Probe) -> matrix.Transitions | None:
        """Return the matrix, unless it is too large."""
        if self._last and self._last.probe.case.params is probe.case.params:
            return self._last
        if len(probe.x) <= MATRIX_SIZE and len(probe.x) not in self._too_many:
            try:
                self._last = matrix.transitions(probe)
                return self._last
            except TooMany:
                self._too_many.add(len(probe.x))
        return None
