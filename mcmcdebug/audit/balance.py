"""The rule for Metropolis-Hastings steps: p(x) q(y | x) a(x, y) must equal p(y) q(x | y) a(y, x).

One step of a loop is isolated by making the others propose no change, or something that they reject.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mcmcdebug.audit import calculus
from mcmcdebug.audit.calculus import jacobian, log_density
from mcmcdebug.audit.direct import AUXILIARY, MOST_DRAWS
from mcmcdebug.audit.layout import Gate, Layout
from mcmcdebug.audit.probe import Indices, Line, Missing, Move, Probe, Trial, Unauditable, changed
from mcmcdebug.tape import Key, Tape
from mcmcdebug.values import Floats

RULE = "balance"
# Proposals are narrowed in turn until one can be measured both ways.
SPREADS = (1.0, 1.0, 0.6, 0.3, 0.1, 0.02, 0.004, 0.0005)
# Scores of the way back beyond this have too little density for a second way back to be ruled out.
WIDEST = 3.5
# An accept step's threshold is found to this precision, between chances of 1e-9 and 1 - 1e-16.
PRECISION, RAREST, SUREST = 2e-7, -6.0, 8.3
# Other steps of a loop are held still by proposals this far out.
AWFUL = 6.0
# A real error changes smoothly with the proposal: by less than this share over this change in its scores.
WOBBLE, SHIFT = 0.15, 0.01
# An error this large, beside the log joint's own size, is beyond the rounding of float32.
GROSS = 0.05
# The trials of one audit visit every step of a loop up to this long.
MOST_STEPS = 8

PARTIAL = "a rejection does not leave the state as it was; make each step an update of its own"


class Rejected(Missing):
    """The proposal is too unlikely to be measured, which is ordinary."""


@dataclass(frozen=True)
class Step:
    """One proposal and its accept step. On `tape` every accept step is closed, and the other steps do nothing.

    `turn` is this step's entry at its gate, or None if the whole gate can be steered at once.
    """

    probe: Probe
    run: Callable[[Floats, Tape], Floats]
    tape: Tape
    keys: list[Key]
    gate: Gate | None
    turn: int | None = None
    alone: bool = True

    def result(self, x: Floats, t: Floats, chance: float) -> Floats:
        """Run the step. It accepts if its chance of accepting is above Phi(`chance`)."""
        tape = self.tape.set(self.keys, t)
        if self.gate is not None:
            score = -math.copysign(1, self.gate.open) * chance
            site = self.gate.site
            tape = tape.fill({site: score}) if self.turn is None else tape.set([(site, self.turn)], [score])
        return self.run(x, tape)

    def propose(self, x: Floats, t: Floats) -> Floats:
        """Return the proposal, by forcing its acceptance."""
        # If the step does not draw when it is sure, its entry would open the gate for the next step instead.
        for chance in (-37.0,) if self.turn is None else (SUREST, -37.0):
            if changed(x, y := self.result(x, t, chance)).size:
                return y
        raise Rejected("no move could be steered both ways")

    def accepts(self, x: Floats, t: Floats, y: Floats, chance: float) -> bool:
        """Tell whether the proposal `y` is accepted."""
        result = self.result(x, t, chance)
        if changed(y, result).size and changed(x, result).size:
            raise Unauditable(PARTIAL)
        return not changed(y, result).size

    def log_chance(self, x: Floats, t: Floats, guess: float) -> float:
        """Return the log of the chance of accepting, by bisection. A right `guess` saves most of the calls."""
        accepts = partial(self.accepts, x, t, self.propose(x, t))
        if self.gate is None or accepts(SUREST):
            return 0.0
        low, high = RAREST, SUREST
        if not accepts(low):
            raise Rejected("no move could be steered both ways")
        score = float(ndtri_exp(min(guess, -1e-15)))
        probes = [score - PRECISION / 2, score + PRECISION / 2, score - 1e-4, score + 1e-4]
        while high - low > 1.01 * PRECISION:
            probes = [probe for probe in probes if low < probe < high]
            middle = probes.pop(0) if probes else (low + high) / 2
            low, high = (middle, high) if accepts(middle) else (low, middle)
        return float(log_ndtr((low + high) / 2))

    def require_still(self, x: Floats) -> None:
        """See that the other steps do nothing at `x`."""
        if not self.alone and changed(x, self.run(x, self.tape)).size:
            raise Missing("the steps of its loop cannot be told apart; make each an update of its own")

    def measure(self, t: Floats) -> tuple[Trial, Floats, Indices]:
        """Measure the move that `t` proposes. Also return the scores of the way back, and the coordinates used."""
        x = self.probe.x
        forth = partial(self.propose, x)
        y = forth(t)
        actual = self.probe.gain(x, y)
        options = list(calculus.charts(self.probe, [x, y], changed(x, y), len(t)))
        if not options:
            raise Missing(AUXILIARY)
        self.require_still(y)
        slopes, back = jacobian(forth, t), partial(self.propose, y)
        calculus.require_quiet(forth, t, slopes, options[0].columns)
        found: list[tuple[Trial, Floats, Indices]] = []
        reason = Missing("no draw was found that leads back")
        # A walk goes back by the opposite draw, and a reflected one by the same draw.
        for start in (-t, t, np.zeros(len(t))):
            try:
                u = calculus.invert(back, x, start, options[0].columns, slopes)
                if np.abs(u).max() > WIDEST or not np.allclose(back(u), x, rtol=1e-6, atol=1e-6 * np.abs(y - x).max()):
                    raise reason
                if any(np.allclose(u, known, atol=1e-5) for _, known, _ in found):
                    continue
                returning = jacobian(back, u)
                calculus.require_quiet(back, u, returning, options[0].columns)
                terms = [log_density(u, returning[c]) - log_density(t, slopes[c]) for c, _ in options]
                right = actual + terms[0]
                ratio = self.log_chance(x, t, right) - self.log_chance(y, u, -right)
            except Missing as missing:
                reason = reason if isinstance(reason, Rejected) else missing
                continue
            for term, (columns, doubt) in zip(terms, options, strict=True):
                found.append((Trial(self.probe, RULE, [Move(x, y, ratio - term, actual, term)], doubt), u, columns))
            if not all(result.failed for result, _, _ in found):
                break
        if not found:
            raise reason
        best = min(found, key=lambda item: item[0].error)
        if len(found) > len(options):
            return replace(best[0], doubt=calculus.MANY_TO_ONE), best[1], best[2]
        return best

    def doubt(self, result: Trial, t: Floats, u: Floats, columns: Indices, layout: Layout) -> str | None:
        """Say why an imbalance would be no proof."""
        move = result.moves[0]
        if self.gate is None:
            return "it has no accept step, and need not be reversible"
        for start, scores in ((move.x, t), (move.y, u)):
            if not calculus.one_to_one(partial(self.propose, start), scores, columns):
                return calculus.MANY_TO_ONE
        for score in (-1.0, 0.0, 1.0) if layout.selectors else ():
            other = replace(self, tape=self.tape.fill(dict.fromkeys(layout.selectors, score)))
            with suppress(Missing):
                y = other.propose(move.x, t)
                if changed(move.y, y).size and np.array_equal(changed(move.x, y), changed(move.x, move.y)):
                    return "its proposal is a mixture"
        calculus.require_smooth(self.probe, move.x, move.y)
        rounding = GROSS + 1e-5 * abs(self.probe.log_p(move.x))
        if (
            abs(move.error) < rounding
            and abs(self.measure(t * (1 + SHIFT))[0].moves[0].error / move.error - 1) > WOBBLE
        ):
            raise Missing(calculus.NOISY)
        return None

    def line(self, t: Floats, index: int) -> Line | None:
        """Measure the density that a one-dimensional step keeps, around its start."""
        x, points = self.probe.x, [(self.probe.x[index], 0.0)]
        for score in np.linspace(-2.5, 2.5, 12) * min(1.0, 3 * abs(t[0])):
            with suppress(Missing):
                move = self.measure(np.array([score]))[0].moves[0]
                points.append((move.y[index], move.implied))
        values, log_q = np.array(sorted(points)).T
        if len(points) < 7:
            return None
        return Line(index, values, log_q, lambda v: self.probe.log_p(np.where(np.arange(len(x)) == index, v, x)))


def trial(probe: Probe, layout: Layout, rng: np.random.Generator, turn: int, *, picture: bool = False) -> Trial:
    """Audit one step; `turn` chooses which."""
    step, result, t, u, columns = measured(probe, layout, rng, turn)
    if not result.failed or result.doubt:
        return result
    doubt = step.doubt(result, t, u, columns, layout)
    line = step.line(t, int(columns[0])) if picture and not doubt and len(t) == 1 else None
    return replace(result, doubt=doubt, line=line)


def measured(
    probe: Probe, layout: Layout, rng: np.random.Generator, turn: int
) -> tuple[Step, Trial, Floats, Floats, Indices]:
    """Isolate one step and measure one of its moves."""
    step, reason = _isolate(probe, layout, rng, turn), None
    patchy = bool(layout.selectors) or sum(gate.steps for gate in layout.gates) > MOST_STEPS
    for spread in SPREADS:
        # No proposal is so small that its error could not show.
        t = rng.standard_normal(len(step.keys))
        t = spread * np.clip(t + 0.3 * np.sign(t), -2.5, 2.5)
        try:
            result, u, columns = step.measure(t)
        except Missing as missing:
            patchy |= not isinstance(missing, Rejected)
            reason = reason if reason and isinstance(missing, Rejected) else missing
            continue
        return step, replace(result, partial=patchy), t, u, columns
    raise Missing(reason)


def _isolate(probe: Probe, layout: Layout, rng: np.random.Generator, turn: int) -> Step:
    closed = Tape(int(rng.integers(2**31)), fills={gate.site: -gate.open for gate in layout.gates})
    base = probe.run(probe.x, closed)
    run, counts = layout.steady(probe, base), layout.counts(base)
    if not layout.gates:
        return _sized(Step(probe, run, closed, [key for key in base.keys if key[0] in counts], None))
    # The last step of a loop is the likeliest to be wrong, so it comes first; then the first, then any.
    gate = layout.gates[turn % len(layout.gates)]
    lap = turn // len(layout.gates)
    index = (gate.steps - 1 - lap) % gate.steps if gate.steps <= 4 or lap == 0 else int(rng.integers(gate.steps))
    if any(counts[site] % gate.steps for site in gate.proposal):
        raise Unauditable(AUXILIARY)
    each = {site: counts[site] // gate.steps for site in gate.proposal}
    step = _sized(Step(probe, run, closed, [(s, index * n + i) for s, n in each.items() for i in range(n)], gate))
    if sum(gate.steps for gate in layout.gates) == 1:
        return step
    null = closed.fill(dict.fromkeys(layout.smooth, 0.0))
    with suppress(Missing):
        if not changed(probe.x, run(probe.x, null.fill({gate.site: gate.open}))).size:
            return replace(step, tape=null, alone=False)
    for score in (AWFUL, -AWFUL):
        held = replace(step, tape=closed.fill(dict.fromkeys(layout.smooth, score)), turn=index, alone=False)
        with suppress(Missing):
            held.require_still(probe.x)
            return held
    raise Missing("the steps of its loop cannot be told apart; make each an update of its own")


def _sized(step: Step) -> Step:
    if len(step.keys) > MOST_DRAWS:
        raise Unauditable(f"it draws over {MOST_DRAWS} numbers jointly; give simulate a data_size")
    return step
