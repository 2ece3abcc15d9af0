"""Tell what each place that draws is for: a *value*, which moves the result smoothly, or a *switch* between paths."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from mcmcdebug.audit.measure.probe import Probe, Trace, Unauditable, Unmeasurable, changed
from mcmcdebug.tape.draw import Draw, Key
from mcmcdebug.tape.recorder import Recorder
from mcmcdebug.tape.seeding import is_seed
from mcmcdebug.tape.tape import EXTREME, Tape

# Tapes for a first look. The narrow ones let a step that is far too wide be accepted.
SPREADS = (1.0, 1.0, 1.5, 0.3, 0.03, 0.003)
# A slice sampler steps out for as long as its level allows, so where draws may repeat, switches go no further.
MODERATE = 4.0
MOST_ENTRIES = 250_000
NUDGE = 1e-4

Look = tuple[Tape, Trace]


class Roles:
    """What is known of the sites of one group. It grows as rare paths are met.

    Attributes
    ----------
    opens
        For each switch, the sign of the scores at which more is moved: for an accept step, those that accept.
    repeats
        Whether some value is drawn again a varying number of times, as in a retry loop or a slice sampler.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._values: set[int] = set()
        self._settled: set[int] = set()
        self.opens: dict[int, float] = {}
        self.repeats = False

    @property
    def reach(self) -> float:
        """How far out a switch's score may be set."""
        return MODERATE if self.repeats else EXTREME

    def open_end(self, site: int) -> float:
        """Return the score at which a switch is open. At a site that is new, that is taken to be a low one."""
        return self.opens.get(site, -1.0) * self.reach

    def opened(self, tape: Tape, side: float = 1.0, most: float = np.inf) -> Tape:
        """Return a tape with every switch at its open end, or with a `side` of -1 at the other, within `most` sd."""
        return tape.fill({site: side * sign * min(self.reach, most) for site, sign in self.opens.items()})

    def is_value(self, draw: Draw) -> bool:
        """Tell whether a draw moves the result smoothly."""
        return draw.site in self._values or not (draw.law.discrete or draw.law.compared)

    def values(self, trace: Trace) -> list[Key]:
        """Return the entries of a trace that are values."""
        return [key for draw in trace.draws if self.is_value(draw) for key in draw.keys]

    def switches(self, trace: Trace) -> list[Key]:
        """Return the others."""
        return [key for draw in trace.draws if not self.is_value(draw) for key in draw.keys]

    def first_look(self, probe: Probe, rng: np.random.Generator) -> None:
        """Try a few tapes, and raise `Unauditable` if the tape is not all that chance comes from."""
        looks: list[Look] = []
        reason = "it fails when its draws are steered"
        for spread in SPREADS:
            tape = Tape(int(rng.integers(2**31)), spread)
            try:
                looks.append((tape, probe.run(probe.x, tape, watch=not looks)))
            except Unmeasurable as missing:
                reason = str(missing)
            if len(looks) == 2 and all(_plain(probe, trace) for _, trace in looks):
                break
        if len(looks) < 2:
            raise Unmeasurable(reason)
        _require_steered(probe, looks)
        self.learn(probe, looks)

    def learn(self, probe: Probe, looks: Sequence[Look]) -> None:
        """Settle the role of each new site in some runs."""
        draws = {draw.site: draw for _, trace in looks for draw in trace.draws if draw.site not in self._settled}
        for site, draw in draws.items():
            moving = [(tape, trace) for tape, trace in looks if site in trace.sites and probe.moves(trace)]
            if self.is_value(draw) or (draw.law.compared and any(_is_smooth(probe, *m, site) for m in moving[:3])):
                self._values.add(site)
                self._recorder.noting.discard(site)
                self.opens.pop(site, None)
            elif site not in self.opens:
                self.opens[site] = _opening(probe, [tape for tape, trace in looks if site in trace.sites], site)
                self._recorder.noting.add(site)
            if moving or not draw.law.compared:
                self._settled.add(site)
        self.repeats |= self._redraws(trace for _, trace in looks)

    def _redraws(self, traces: Iterable[Trace]) -> bool:
        calls = [Counter(draw.site for draw in trace.draws if self.is_value(draw)) for trace in traces]
        return any(a != b and a > b and (b or max(a.values()) > 1) for a in calls for b in calls)


def require_repeatable(probe: Probe, tapes: Iterable[Tape]) -> None:
    """See that a tape always gives the same result."""
    for tape in tapes:
        with suppress(Unmeasurable):
            _require_same_again(probe, tape, probe.run(probe.x, tape))


def _require_same_again(probe: Probe, tape: Tape, trace: Trace) -> None:
    if probe.run(probe.x, tape, watch=True).outcome != trace.outcome:
        raise Unauditable(
            "the same draws gave another result, so it has a source of chance of its own; draw from `rng`"
        )


def _require_steered(probe: Probe, looks: Sequence[Look]) -> None:
    draws = [draw for _, trace in looks for draw in trace.draws]
    if not draws:
        raise Unmeasurable("it drew nothing that can be steered; if it does draw, draw from `rng`")
    if any(is_seed(draw) for draw in draws):
        raise Unauditable("it seeds a library's own generator from `rng`, whose draws cannot be steered")
    if sum(draw.size for draw in looks[0][1].draws) > MOST_ENTRIES:
        raise Unauditable(f"it draws over {MOST_ENTRIES:,} numbers; check it on less data")
    with suppress(Unmeasurable):
        _require_same_again(probe, *max(looks, key=lambda look: probe.moves(look[1])))


def _plain(probe: Probe, trace: Trace) -> bool:
    """Tell whether a run is a single draw of values, which needs no longer look."""
    return len(trace.draws) == 1 and not trace.draws[0].law.compared and probe.moves(trace)


def _is_smooth(probe: Probe, tape: Tape, trace: Trace, site: int) -> bool:
    """A threshold is almost never crossed by a nudge, and when it is, other coordinates move or stop moving."""
    keys = [key for key in trace.keys if key[0] == site][-50:]
    try:
        y = probe.run(probe.x, tape.set(keys, tape.at(keys) + NUDGE)).y
    except Unmeasurable:
        return False
    nudged = changed(trace.y, y)
    if not nudged.size or y.shape != trace.y.shape or np.array_equal(y[nudged], np.rint(y[nudged])):
        return False
    return np.array_equal(changed(probe.x, y), changed(probe.x, trace.y))


def _opening(probe: Probe, tapes: Sequence[Tape], site: int) -> float:
    for tape in [*tapes[:4], *(Tape(tapes[0].seed + extra) for extra in range(1, 5))]:
        low, high = (_openness(probe, tape.fill({site: end})) for end in (-MODERATE, MODERATE))
        if low != high:
            return -1.0 if low > high else 1.0
    return -1.0


def _openness(probe: Probe, tape: Tape) -> int:
    """Count the coordinates that move. A loop that retries never ends if its accept step is closed."""
    try:
        return len(changed(probe.x, probe.run(probe.x, tape).y))
    except Unmeasurable:
        return -1
