"""Measure an error that the audit has found again, in as few calls as will do, while the code is being changed.

A gauge takes for granted what the audit learnt of the unchanged code. So it can rank lines and sift edits, and proves
nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import ndtri_exp

from mcmcdebug.audit.measure import calculus, densities, paths
from mcmcdebug.audit.measure.draw_roles import MODERATE
from mcmcdebug.audit.measure.probe import Probe, Trace, Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.rules import balance, direct, matrix, odds, slices
from mcmcdebug.audit.steering import Steering
from mcmcdebug.audit.steps.parts import NOTHING, Part
from mcmcdebug.audit.trial import Attempt, Move, Trial
from mcmcdebug.core.values import Case, Floats, flatten
from mcmcdebug.tape.continuous import EXPONENTIAL, MULTIVARIATE_NORMAL, NORMAL, UNIFORM
from mcmcdebug.tape.draw import Draw, Key
from mcmcdebug.tape.tape import Tape

# A draw is measured at the middle of its law, and this many standard deviations to each side.
SIDE = 1.2
# The step of a forward difference, in scores. Its error is far below the audit's tolerance.
STEP = 1e-6
# A discrete draw is compared at this many of its likeliest outcomes.
OUTCOMES = 4
# Tapes that are tried for a move that shows the error.
TAPES = 6

_SHAPELESS = (NORMAL, MULTIVARIATE_NORMAL)


class Gauge(ABC):
    """One run of a step, on which its error shows.

    Attributes
    ----------
    key
        The entry of the tape that the error is measured at, if there is one.
    noun
        What is wrong, for a sentence.
    judges
        Whether the step judges a proposal. Any proposal would do, given the right ratio.
    quick, is_smooth
        Whether `errors` takes only a few calls, and whether it tells how far off the step is, and not only that it is.
    """

    key: Key | None = None
    noun, judges, quick, is_smooth = "draw", False, True, True

    def __init__(self, probe: Probe, tape: Tape) -> None:
        self.probe, self.tape = probe, tape

    def run(self) -> Trace:
        """Make the one run."""
        return self.probe.run(self.probe.x, self.tape)

    @abstractmethod
    def errors(self) -> Floats:
        """Return differences of log density that are zero for a right step."""

    def errors_upstream(self) -> Floats:
        """Return the same, perhaps in fewer calls, given that only what comes before the first draw was changed."""
        return self.errors()


def gauge_of(steering: Steering, trial: Trial, rng: np.random.Generator) -> Gauge:
    """Return the quickest gauge that shows a trial's error."""
    tape = Tape(int(rng.integers(2**31)))
    for draw in (draw for draw in trial.draws if draw.scores is not None):
        tape = tape.set(draw.keys, draw.scores[draw.offset :][: draw.size])
    attempt = Attempt(steering, trial.probe, tape, trial.probe.run(trial.probe.x, tape), rng, 0)
    if trial.moves[0].actual == -np.inf:
        return Inside(attempt, trial)
    kinds: dict[object, Callable[[Attempt, Trial], Gauge]] = {
        direct.RULE: Drawn,
        odds.RULE: Odds,
        balance.RULE: _of_accept_step,
        matrix.RULE: _of_accept_step,
        slices.RULE: _of_slice,
    }
    with suppress(Unmeasurable, KeyError):
        gauge = kinds[trial.rule](attempt, trial)
        if np.abs(gauge.errors()).max() > trial.probe.tolerance:
            return gauge
    return ByRule(attempt, trial)


class ByRule(Gauge):
    """Make the whole trial again."""

    quick = is_smooth = False

    def __init__(self, attempt: Attempt, trial: Trial) -> None:
        self.judges = trial.moves[0].hastings is not None
        self.noun = "acceptance ratio" if self.judges else "move"
        super().__init__(trial.probe, attempt.tape)
        self._attempt, self._rule = attempt, trial.rule

    def errors(self) -> Floats:
        attempt = replace(self._attempt, trace=self.run(), rng=np.random.default_rng(self.tape.seed))
        return np.array([(self._rule.trial(attempt) or attempt.steering.trial(attempt)).error])


class Inside(ByRule):
    """A direct draw that leaves the support. Its law is not measured until even its far tails lie inside."""

    def errors(self) -> Floats:
        probe, sites = self.probe, {draw.site for draw in self._attempt.trace.draws}
        tapes = self.tape, *(Tape(0).fill(dict.fromkeys(sites, side * MODERATE)) for side in (1, -1))
        is_inside = all(np.isfinite(probe.log_p(probe.result(probe.x, tape))) for tape in tapes)
        return super().errors() if is_inside else np.ones(1)


def leaving_support(steering: Steering, cases: Sequence[Case]) -> Iterator[Trial]:
    """Yield runs of a direct draw that end outside the support, as trials."""
    for turn, case in enumerate(cases):
        with suppress(Unmeasurable):
            probe = steering.probe(case)
            trace = probe.run(probe.x, Tape(turn, SIDE))
            is_direct = len({draw.site for draw in trace.draws}) == 1 and trace.resized is None
            if is_direct and not np.isfinite(probe.log_p(trace.y)):
                yield Trial(probe, direct.RULE, [Move(probe.x, trace.y, 0.0, -np.inf)], trace.draws)


class Drawn(Gauge):
    """A direct draw, along one direction of its scores.

    The errors are the odd and the even part. For a normal law, the first is that of the mean and the second of the sd.
    """

    def __init__(self, attempt: Attempt, trial: Trial) -> None:
        trace, probe = attempt.trace, _unheld(trial.probe)
        self.keys = trace.keys
        self.direction = attempt.rng.choice([-1.0, 1.0], len(self.keys)) * attempt.rng.uniform(0.5, 1, len(self.keys))
        self.rows = changed(trial.probe.x, trace.y)
        if trial.line and trial.line.draw:
            self.key = _key_of(attempt, trial.line.index, trial.line.draw.keys)
            self.keys, self.direction = [self.key], np.ones(1)
            self.rows = np.array([trial.line.index])
        elif len(self.rows) != len(self.keys):
            charts = calculus.charts(trial.probe, [trial.probe.x, trace.y], self.rows, len(self.keys))
            self.rows = next((columns for columns, _ in charts), self.rows)
        super().__init__(probe, attempt.tape.set(self.keys, SIDE * self.direction))
        self._link: densities.Link | None = None
        self._draws = trace.draws
        self._stretches: dict[bytes, list[float]] = {}

    def errors(self) -> Floats:
        return self._errors({})

    def errors_upstream(self) -> Floats:
        """A joint draw whose laws keep their shapes is then only shifted and scaled, so its Jacobian is known."""
        is_joint = len(self.keys) > 1 and any(draw.law not in (*_SHAPELESS, UNIFORM) for draw in self._draws)
        return self._errors(self._stretches if is_joint else {})

    def _errors(self, stretches: dict[bytes, list[float]]) -> Floats:
        @cache
        def run(*scores: float) -> Trace:
            return self.probe.run(self.probe.x, self.tape.set(self.keys, scores))

        points = [side * SIDE * self.direction for side in (1, 0, -1)]
        state = self._read_off(lambda t: run(*t), points) or (lambda t: run(*t).y)
        states = [state(t) for t in points]
        if not changed(states[0], states[2]).size:
            raise Unmeasurable("the draw is lost in rounding")
        bend = (states[0] + states[2] - 2 * states[1])[self.rows]
        is_straight = np.all(np.abs(bend) <= 1e-9 * np.abs(states[0] - states[2])[self.rows].max())
        shaped = (draw.arguments for draw in run(*points[0]).draws if draw.law not in _SHAPELESS)
        if (shapes := flatten([is_straight, *shaped]).tobytes()) not in stretches:
            stretches[shapes] = [0.0 if is_straight else self._log_stretch(state, t) for t in points]
        log_q = [-0.5 * t @ t - stretch for t, stretch in zip(points, stretches[shapes], strict=True)]
        above, middle, below = np.array(log_q) - [self.probe.log_p(y) for y in states]
        return np.array([(above - below) / 2, (above + below) / 2 - middle])

    def _log_stretch(self, state: Callable[[Floats], Floats], t: Floats) -> float:
        slopes = np.array([(state(t + STEP * axis) - state(t))[self.rows] for axis in np.eye(len(t))])
        return float(np.log(np.linalg.svd(slopes / STEP, compute_uv=False)).sum())

    def _read_off(self, run: Callable[[Floats], Trace], points: list[Floats]) -> Callable[[Floats], Floats] | None:
        """Where the new value is a simple function of one draw, that draw's arguments give it at any score."""
        first = run(points[0])
        if (key := self.key) is None or (draw := first.draw_of(key)).law.score is None:
            return None

        def drawn(t: Floats) -> Floats:
            return np.ravel(draw.law.quantile(t[0], *draw.arguments_at(key[1] - draw.start)))

        link = self._link
        if not (link and link.holds(drawn(points[0]), first.y[self.rows])):
            if len(changed(first.y, run(points[1]).y)) != 1:
                return None
            link = densities.fitted([(drawn(t), run(t).y[self.rows]) for t in points])
            self._link = self._link or link
        is_moved = np.arange(len(first.y)) == self.rows[0]
        if link is None:
            return None
        return lambda t: np.where(is_moved, link.shift + link.scale * link.curve(drawn(t)), first.y)


def _key_of(attempt: Attempt, index: int, keys: list[Key]) -> Key:
    """Halve some entries until one is left: the last that moves a coordinate."""
    probe, tape = attempt.probe, attempt.tape
    while len(keys) > 1:
        early, late = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        shifted = probe.result(probe.x, tape.set(late, tape.at(late) + 1))
        keys = late if index in changed(attempt.trace.y, shifted) else early
    return keys[0]


def _unheld(probe: Probe) -> Probe:
    """Changed code leads the earlier steps of a call elsewhere, so the state is read where they then leave it."""
    if not isinstance(probe, Part) or not probe.around.held.size:
        return probe
    x = probe.x.copy()
    x[probe.around.held] = probe.whole.x[probe.around.held]
    return Part(probe.whole, probe.roles, probe.window, replace(probe.around, held=NOTHING), x)


class Odds(Gauge):
    """A discrete draw by one entry of the tape. The errors are in the log odds of its likeliest outcomes."""

    noun = "odds"

    def __init__(self, attempt: Attempt, trial: Trial) -> None:
        if len(attempt.trace.keys) != 1:
            raise Unmeasurable("it takes several entries")
        super().__init__(_unheld(trial.probe), attempt.tape)
        self.key: Key = attempt.trace.keys[0]
        found = [(paths.mass(each), paths.inside(each)) for each in self._intervals(attempt.trace)]
        ends = np.array([self.probe.result(self.probe.x, self.tape.set([self.key], [score])) for _, score in found])
        self._rows = np.flatnonzero(np.ptp(ends, axis=0))
        self._values = ends[:, self._rows]
        self._kept = np.argsort([-mass for mass, _ in found])[:OUTCOMES]

    def _intervals(self, trace: Trace) -> list[paths.Interval]:
        if listed := paths.listed(trace, self.key):
            return listed
        if noted := paths.noted(trace, self.key):
            return list(pairwise([-np.inf, *sorted(noted), np.inf]))
        self.quick = self.is_smooth = False

        def outcome(score: float) -> bytes:
            return self.probe.result(self.probe.x, self.tape.set([self.key], [score])).tobytes()

        return paths.branches(outcome, (), paths.PRECISION)

    def errors(self) -> Floats:
        intervals = self._intervals(trace := self.run())
        if len(intervals) != len(self._values) or len(intervals) < 2:
            raise Unmeasurable("it has other outcomes")
        states = np.tile(trace.y, (len(intervals), 1))
        states[:, self._rows] = self._values
        gaps = np.array([np.log(paths.mass(intervals[i])) - self.probe.log_p(states[i]) for i in self._kept])
        return np.asarray(gaps[1:] - gaps[0])


class Accepted(Gauge):
    """One move, and the log chance that it is accepted beside the log ratio that it needs.

    `term` is the part of that ratio which is not the change in ``log_joint``. `otherwise` measures another proposal.
    """

    noun, judges = "acceptance ratio", True

    def __init__(self, way: Proposal, key: Key, term: float, otherwise: Callable[[], float]) -> None:
        super().__init__(way.probe, way.tape)
        self.key: Key = key
        self._way, self._term, self._otherwise = way, term, otherwise
        draw = way.trace.draw_of(key)
        self.is_smooth = bool(draw.thresholds)
        self._accepts_high = bool(draw.thresholds) and float(draw.value) > draw.thresholds[-1]

    def errors(self) -> Floats:
        trace, probe, way = self.run(), self.probe, self._way
        if changed(way.trace.y, trace.y).size and probe.moves(trace):
            return np.array([self._otherwise()])
        log_chance = self._noted(trace.draw_of(self.key)) if self.key in trace.keys else 0.0
        if log_chance is None:
            return np.array([0.0 if self._turns_where_needed() else 1.0])
        # A chance above 1 is left as it is where that is wrong anyway, so that it shows how far off it is.
        needed = self._needed()
        return np.array([log_chance - needed if needed < 0 else min(log_chance, 0.0)])

    def _needed(self) -> float:
        there = self.probe.after(self._way.trace)
        return there.log_p(there.x) - self.probe.log_p(self.probe.x) + self._term

    def _turns_where_needed(self) -> bool:
        """Tell whether the move is accepted just within the right chance, and refused just beyond it."""
        needed, side = min(self._needed(), 0.0), -self._way.roles.opens.get(self.key[0], -1.0)

        def accepts(log_chance: float) -> bool:
            tape = self.tape.set([self.key], [side * ndtri_exp(log_chance)])
            return not changed(self._way.trace.y, self.probe.run(self.probe.x, tape).y).size

        margin = self.probe.tolerance
        return accepts(needed - margin) and (needed > -margin or not accepts(needed + margin))

    def _noted(self, draw: Draw) -> float | None:
        """Return the log chance by the last threshold that a draw was compared with."""
        if not draw.thresholds or draw.law not in (UNIFORM, EXPONENTIAL):
            return None
        share = draw.thresholds[-1] / float(draw.arguments[-1])
        if draw.law is EXPONENTIAL:
            return -share if self._accepts_high else float(np.log(-np.expm1(-share)))
        return float(np.log(1 - share if self._accepts_high else share))


def _of_accept_step(attempt: Attempt, trial: Trial) -> Gauge:
    """Of a move and its reverse, take the one whose chance is further from the right one."""
    for turn in range(TAPES):
        with suppress(Unmeasurable):
            attempt = attempt.again() if turn else attempt
            pair = balance.best_pair(balance.proposal(attempt, balance.SPREADS[turn]))
            if pair.trial.failed:
                return _of_pair(attempt, pair)
    raise Unmeasurable("no move showed the error")


def _of_pair(attempt: Attempt, pair: balance.Pair) -> Gauge:
    [move], forth = pair.trial.moves, pair.forth

    def otherwise() -> float:
        way = replace(forth, trace=forth.probe.run(forth.probe.x, forth.tape))
        return balance.best_pair(way, most=1).trial.moves[0].error

    term = move.hastings or 0.0
    for way, sign in sorted([(forth, 1.0), (pair.back, -1.0)], key=lambda each: each[1] * (move.actual + term)):
        judging = attempt.roles.switches(way.trace)[-1:]
        if judging and way.trace.draw_of(judging[0]).law.compared:
            gauge = Accepted(way, judging[0], sign * term, otherwise)
            if abs(gauge.errors()[0]) > way.probe.tolerance:
                return gauge
    raise Unmeasurable("neither move is judged by a uniform number")


def _of_slice(attempt: Attempt, trial: Trial) -> Gauge:
    """The point that a slice step takes is a move that was accepted, with the level for its uniform number."""
    level, move = trial.draws[-1].keys[0], trial.moves[0]
    if changed(attempt.trace.y, move.y).size and abs(move.hastings or 0.0) > trial.probe.tolerance:
        raise Unmeasurable("it takes another point")
    way, whole = Proposal(trial.probe, attempt.roles, attempt.tape, attempt.trace, []), ByRule(attempt, trial)
    return Accepted(way, level, move.hastings or 0.0, lambda: float(whole.errors()[0]))
