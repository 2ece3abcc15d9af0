"""The rule for small discrete blocks: with P from every path of the draws, pi P must equal pi."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.measure import calculus, paths
from mcmcdebug.audit.measure.paths import Explorer, Path, TooMany
from mcmcdebug.audit.measure.probe import Missed, Probe, Unmeasurable
from mcmcdebug.audit.trial import HARMLESS, IMPOSSIBLE, Attempt, Move, Rule, Trial, is_rounded
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Draw

# A matrix is tried only for so few coordinates.
MOST_COORDINATES = 8
MOST_STATES, MOST_RUNS = 256, 10_000
# States this much less likely than the best are not left again: what flows from them cannot be seen.
NEGLIGIBLE = math.log(1e-13)
# Odds are compared only at states that are at least this likely beside the best. Thresholds are found to 2e-7, so the
# error of the comparison is under a tenth of the tolerance.
WEIGHTY, SLIGHT = 4e-3, 1e-8


@dataclass(frozen=True)
class Transitions:
    """The states that can be reached from one state, and the matrix between them.

    Attributes
    ----------
    target
        The probabilities by ``log_joint``.
    closed
        Whether every state was left, so that every row sums to one.
    """

    probe: Probe
    states: list[Floats]
    matrix: Floats
    target: Floats
    closed: bool
    rows: dict[int, list[Path]]

    def is_boxed(self, rng: np.random.Generator) -> bool:
        """Tell whether fresh tapes bear the matrix out."""
        count = math.ceil(200 / len(self.rows))
        return all(paths.is_boxed(self.probe, self.states[index], row, rng, count) for index, row in self.rows.items())

    def period(self) -> int:
        """The greatest common divisor of the lengths of the cycles."""
        depth = {0: 0}
        for i, j in zip(*np.nonzero(self.matrix), strict=True):  # states are numbered breadth first
            depth.setdefault(int(j), depth[int(i)] + 1)
        return math.gcd(*(depth[int(i)] + 1 - depth[int(j)] for i, j in zip(*np.nonzero(self.matrix), strict=True)))

    def gap(self) -> float:
        """One minus the second largest modulus of an eigenvalue."""
        return (
            1.0 if len(self.states) == 1 else max(0.0, 1 - float(np.sort(np.abs(np.linalg.eigvals(self.matrix)))[-2]))
        )


def normalised(log_p: Floats) -> Floats:
    """Turn log densities into probabilities."""
    if np.isnan(log_p).any() or not np.isfinite(log_p.max()):
        raise Unmeasurable("its draws lie where log_joint is not finite")
    weights = np.exp(log_p - log_p.max())
    return np.asarray(weights / weights.sum())


def transitions(attempt: Attempt, most_runs: int = MOST_RUNS) -> Transitions | None:
    """Return the matrix from the probe's state, unless it is too large or the update draws values."""
    probe = attempt.probe
    size = "matrix", probe.depth, len(probe.x)
    if (len(probe.x) > MOST_COORDINATES and not probe.depth) or size in attempt.steering.dead_ends:
        return None
    if Transitions not in attempt.measured:
        try:
            attempt.measured[Transitions] = _follow(attempt, most_runs)
        except TooMany:
            attempt.steering.dead_ends.add(size)
    found: Transitions | None = attempt.measured.get(Transitions)
    return found


def _follow(attempt: Attempt, most_runs: int) -> Transitions | None:
    """Follow every path from the probe's state and from all that it can reach."""
    probe, explorer = attempt.probe, Explorer(attempt.probe, attempt.roles, most_runs)
    states, log_p, index = [probe.x], [probe.log_p(probe.x)], {probe.x.tobytes(): 0}
    rows: dict[int, list[Path]] = {}
    for source, x in enumerate(states):  # which grows as we go
        if source and not log_p[source] - max(log_p) > NEGLIGIBLE:
            continue
        rows[source] = []
        for path in explorer.paths(x, attempt.tape):
            if attempt.roles.values(path.trace) or path.trace.resized is not None:
                return None
            rows[source].append(path)
            if index.setdefault(path.trace.y.tobytes(), len(states)) == len(states):
                _require_no_jacobian(x, path.trace.y)
                states.append(path.trace.y)
                log_p.append(probe.log_p(path.trace.y))
            # Give up early if the rows that are still to come would cost too much.
            if len(states) > MOST_STATES or explorer.calls * len(states) > 1.5 * most_runs * len(rows):
                raise TooMany
    matrix = np.zeros((len(states), len(states)))
    for source, row in rows.items():
        for path in row:
            matrix[source, index[path.trace.y.tobytes()]] += path.probability
    return Transitions(probe, states, matrix, normalised(np.array(log_p)), len(rows) == len(states), rows)


def compared(probe: Probe, rule: Rule, states: Sequence[Floats], after: Floats, draws: Sequence[Draw]) -> Trial:
    """Compare the target with the chances `after` one step, from the likeliest state to each other weighty one."""
    target = normalised(np.array([probe.log_p(state) for state in states]))
    best = int(np.argmax(np.minimum(target, after)))
    weighty = np.flatnonzero(np.maximum(target, after) > WEIGHTY * min(target[best], after[best]))
    if len(weighty) < 2 and rule is not RULE:  # the chances of one draw are measured precisely, however small
        weighty = np.flatnonzero(np.minimum(target, after) > SLIGHT)
    if len(weighty) < 2:
        raise Missed("it does not move from the states that were tried")
    log_p, log_q = (np.clip(np.log(p) - np.log(p[best]), -IMPOSSIBLE, IMPOSSIBLE) for p in (target, after))
    moves = [Move(states[best], states[i], float(log_q[i]), float(log_p[i])) for i in weighty.tolist()]
    result = Trial(probe, rule, moves, draws)
    return replace(result, harmless=result.failed and bool(np.abs(after - target).sum() / 2 < HARMLESS))


def trial(attempt: Attempt) -> Trial | None:
    """Audit the matrix, unless it is too large."""
    if attempt.roles.values(attempt.trace) or (found := transitions(attempt)) is None:
        return None
    result = compared(found.probe, RULE, found.states, found.target @ found.matrix, attempt.trace.draws)
    if result.failed and not found.is_boxed(attempt.rng):
        return replace(result, doubt=paths.TOGETHER)
    return replace(result, doubt=calculus.NOISY) if result.failed and is_rounded(_balances(found)) else result


def _balances(found: Transitions) -> list[Move]:
    """Return each move that can be undone, with the gain in log density for which it is in balance."""
    matrix, states, target = found.matrix, found.states, found.target
    pairs = np.argwhere(np.triu(np.minimum(matrix, matrix.T) > SLIGHT, 1))
    return [
        Move(states[i], states[j], np.log(matrix[i, j] / matrix[j, i]), np.log(target[j] / target[i])) for i, j in pairs
    ]


def _require_no_jacobian(x: Floats, y: Floats) -> None:
    """Continuous values may be exchanged or change sign. Any other map of them stretches space."""
    old, new = (np.sort(np.abs(values[values != np.rint(values)])) for values in (x, y))
    if not np.array_equal(old, new):
        raise Unmeasurable("it maps continuous values to others by a rule with no continuous draw")


RULE = Rule(
    name="transition matrix",
    trial=trial,
    explain=mistakes.of_matrix,
    plots=plots.states,
    conclusive=True,
    sampling_needed=0.05,
)
