"""Evaluate the density of ``simulate`` at any params and data, once it is known how they follow from its draws."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from mcmcdebug.core.values import Case, Floats, Params, clone
from mcmcdebug.structure.model.density import weights
from mcmcdebug.structure.model.density.links import Link, Smooth, matches
from mcmcdebug.structure.model.density.replay import Indices, Prober, log_densities

# A link that was measured at another state is kept if it gives its outputs to this share of their size.
STILL_HOLDS = 1e-11
# The first nodes are the whole numbers up to this, and their step is halved at most so often.
FARTHEST, HALVINGS = 6, 8
# A node that is this far below the highest holds no mass, and one that is less than NEAR below is on the peak.
NEGLIGIBLE, NEAR = 10.0, 6.0
# The log of the integral has settled once a halving changes it by less than this, with so many nodes on the peak.
SETTLED, ON_PEAK = 1e-3, 5


class Solution(NamedTuple):
    """The draws that should give a state, and what they do give.

    Attributes
    ----------
    densities, corrections
        Each draw's log density, and what its link adds to that.
    drawn, unseen
        The draws that the replay made, and those whose value makes no difference.
    case, found
        What the replay returned, and its outputs. None if it failed.
    missed
        If that is not the state, the state's log density: -inf, or NaN where we cannot tell.
    """

    values: Floats
    densities: Floats
    corrections: Floats
    drawn: NDArray[np.bool_]
    unseen: NDArray[np.bool_]
    case: Case | None
    found: Floats | None
    missed: float | None = None

    @property
    def terms(self) -> Floats:
        """Each draw's share of the log density of the state."""
        return self.densities + self.corrections if self.missed is None else np.full(len(self.values), self.missed)


@dataclass(frozen=True)
class Hidden:
    """Discrete draws that are in neither params nor data. `owners` tells which of them each term depends on, or -1."""

    draws: Indices
    options: range
    owners: Indices

    def summed_out(self, terms: Floats) -> Floats:
        """Take a row of terms for each option, and file each draw's sum under the last term that depends on it."""
        owned = np.flatnonzero(self.owners >= 0)
        groups = [np.bincount(self.owners[owned], row[owned]) for row in terms]
        last = np.zeros(len(self.draws), dtype=int)
        np.maximum.at(last, self.owners[owned], owned)
        summed = np.where(self.owners < 0, terms[0], 0.0)
        summed[last] = np.logaddexp.reduce(groups, axis=0)
        return summed


@dataclass(frozen=True)
class Held:
    """Draws that can be neither recovered nor summed out, and so are held at a value.

    Attributes
    ----------
    outputs
        Those that only the right values give back, such as a standardised design. Often there are none.
    known
        The right values, by those outputs, for the runs that we have made.
    """

    draws: Indices
    outputs: Indices
    known: dict[bytes, Floats] = field(default_factory=dict)

    def key(self, outputs: Floats) -> bytes:
        """Return what a state's values are known by."""
        return np.nan_to_num(outputs[self.outputs], nan=np.inf).tobytes()


@dataclass(frozen=True)
class SimulatedDensity:
    """The log density of what ``simulate`` draws at one data size, up to a constant.

    Attributes
    ----------
    direct
        The draws that are returned as they are, and their places among the outputs.
    links
        How the other draws are found, in an order in which each needs only those before it.
    filler
        Values for the draws that are yet to be found.
    idle
        The draws on which nothing depends, such as those that ``np.tril`` throws away.
    checked
        The outputs that a replay must give back. It leaves out the variables that never vary or are `derived`.
    derived
        The variables that are functions of the others.
    unread
        The variables in which this is not the density, each with the reason.
    unsure
        Those in which it may not be. What agrees with it there is right, but what differs need not be wrong.
    integrates
        The place of a draw that is integrated out, at some thirty replays for each evaluation.
    """

    probe: Prober
    direct: tuple[Indices, Indices]
    links: tuple[Link, ...]
    filler: Floats
    idle: Indices
    checked: NDArray[np.bool_]
    derived: tuple[str, ...] = ()
    hidden: Hidden | None = None
    held: Held | None = None
    unread: Mapping[str, str] = field(default_factory=dict)
    unsure: Mapping[str, str] = field(default_factory=dict)
    integrates: int | None = None
    _measured: dict[Any, dict[int, Any]] = field(default_factory=dict, repr=False)

    def holding(self, draws: Any, values: Any) -> "SimulatedDensity":
        """Return the density with other values for draws that no link recovers."""
        filler = self.filler.copy()
        filler[draws] = values
        return replace(self, filler=filler, held=None)

    def marginal(self) -> "SimulatedDensity | None":
        """Return the density of the state alone, if just one continuous number is `held`."""
        if self.held is None or len(self.held.draws) > 1 or len(self.held.outputs):
            return None
        place = int(self.held.draws[0])
        (own,) = (slot for slot in self.probe.slots if place in slot.indices)
        if not own.free or len(own.indices) > 1:
            return None
        slots = tuple(replace(slot, form="score") if slot is own else slot for slot in self.probe.slots)
        return replace(self, probe=replace(self.probe, slots=slots), held=None, unread={}, integrates=place)

    def __call__(self, params: Params, data: Any) -> float:
        """Return -inf for a state that ``simulate`` cannot draw, and NaN where it cannot be replayed."""
        return float(self.terms(Case(params, data)).sum())

    def terms(self, case: Case) -> Floats:
        """Return each draw's share of the log density of a state."""
        if (outputs := self.probe.layout(case)) is None:
            return np.full(len(self.filler), np.nan)
        if (place := self.integrates) is not None:
            return integrated(lambda score: self.holding(place, score).solve(outputs).terms, place)
        if self.hidden is None:
            return self.solve(outputs).terms
        return self.hidden.summed_out(np.array([self.solve(outputs, k).terms for k in self.hidden.options]))

    def completed(self, case: Case, names: Iterable[str]) -> Case:
        """Return a state with the values that ``simulate`` would give some variables, given the rest."""
        outputs = self.probe.layout(case)
        replayed = None if outputs is None else self.solve(outputs).case
        return Case(case.params | {n: clone(replayed.params[n]) for n in names}, case.data) if replayed else case

    def solve(self, outputs: Floats, hidden: Any = None) -> Solution:
        """Find the draws that give these numbers, with the hidden ones as given.

        Most moves leave most links as they were. So each is first tried as it was last measured.
        """
        start = self.filler.copy()
        start[self.direct[0]] = outputs[self.direct[1]]
        if self.hidden is not None and hidden is not None:
            start[self.hidden.draws] = hidden
        is_known = True
        if self.held is not None and len(self.held.outputs):
            is_known = (key := self.held.key(outputs)) in self.held.known
            start[self.held.draws] = self.held.known.get(key, start[self.held.draws])
        measured = self._measured.setdefault(None if np.ndim(hidden) else hidden, {})
        kept = {n for n, how in measured.items() if self.links[n].checks_itself(how, outputs[self.links[n].outputs])}
        while True:
            solution = self._solved(start.copy(), outputs, measured, kept)
            if not (off := {number for number in kept if not _holds(self.links[number], solution.found, outputs)}):
                return solution._replace(missed=self._missed(solution, outputs) if is_known else math.nan)
            kept -= off

    def _solved(self, values: Floats, outputs: Floats, measured: dict[int, Any], kept: set[int]) -> Solution:
        corrections, (drawn, unseen) = np.zeros(len(values)), np.zeros((2, len(values)), dtype=bool)
        unseen[self.idle] = True
        for number, link in enumerate(self.links):
            wanted, how = outputs[link.outputs], link.fixed
            if number in kept:
                how = measured[number]
            elif how is None:
                how = measured[number] = link.measure(self.probe, values, wanted)
            corrections[link.draws] = link.solve(how, values, wanted)
            unseen[link.unseen(how)] = True
        case, made = self.probe.replayer.forced(self.probe.slots, values)
        densities = log_densities(made, len(values))
        weights.integrate_out(made, densities)
        for _, slot, span in made:
            drawn[span.start : min(span.stop, slot.span.stop)] = True
        densities[unseen], corrections[unseen | ~drawn] = 0.0, 0.0
        return Solution(values, densities, corrections, drawn, unseen & drawn, case, self.probe.layout(case))

    def _missed(self, solution: Solution, outputs: Floats) -> float | None:
        is_impossible = np.isneginf(solution.densities).any()
        if solution.found is not None and (matches(solution.found, outputs) | ~self.checked).all():
            if not math.isnan(solution.densities.sum() + solution.corrections.sum()):
                return None
        elif not any(np.isnan(solution.corrections[link.draws[0]]) for link in self.links if isinstance(link, Smooth)):
            # A run that fails on draws which are all possible tells nothing.
            is_impossible |= solution.found is not None or np.isnan(solution.values[solution.drawn]).any()
        return -math.inf if is_impossible else math.nan


def _holds(link: Link, found: Floats | None, outputs: Floats) -> bool:
    if found is None:
        return False
    given, wanted = (np.nan_to_num(numbers[link.outputs]) for numbers in (found, outputs))
    return bool(np.all(np.abs(given - wanted) <= STILL_HOLDS * (np.abs(wanted) + np.abs(wanted).mean())))


def integrated(terms: Callable[[float], Floats], place: int) -> Floats:
    """Return the log terms of a density, with those that depend on the score integrated out and filed under `place`.

    They are NaN if the integral does not settle, as at a jump. The trapezoid rule on a normal score converges
    exponentially, and takes a fifth of the replays that scipy's rules do.
    """
    rows = {float(score): terms(score) for score in range(-FARTHEST, FARTHEST + 1)}
    before = math.nan
    for step in 0.5 ** np.arange(HALVINGS):
        scores = np.array(sorted(rows))
        table = np.array([rows[score] for score in scores])
        levels = table.sum(axis=1) - scores**2 / 2
        if not np.isfinite(levels).all() or max(levels[0], levels[-1]) > levels.max() - NEGLIGIBLE:
            break
        total = float(logsumexp(levels)) + math.log(step)
        if abs(total - before) < SETTLED and np.sum(levels > levels.max() - NEAR) >= ON_PEAK:
            steady = np.where(np.ptp(table, axis=0) < 1e-9, table[0], 0.0)
            steady[place] += total - steady.sum()
            return steady
        before, live = total, _live(scores, levels)
        rows |= {score: terms(score) for score in np.union1d(live - step / 2, live + step / 2).tolist()}
    return np.full(len(rows[0]), np.nan)


def _live(scores: Floats, levels: Floats) -> Floats:
    """Return the nodes that hold mass, and those on any other peak, as it may be higher between them."""
    peaks = (levels >= np.roll(levels, 1)) & (levels > np.roll(levels, -1))
    return np.asarray(scores[peaks | (levels > levels.max() - NEGLIGIBLE)])
