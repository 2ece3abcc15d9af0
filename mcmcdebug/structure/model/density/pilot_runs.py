"""Run ``simulate`` on tapes, and lay the draws of those runs beside their results."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.marks import Line
from mcmcdebug.core.values import Case, Floats, differs, flatten, same
from mcmcdebug.structure.model.density import weights
from mcmcdebug.structure.model.density.outputs import Outputs
from mcmcdebug.structure.model.density.replay import Declined, Form, Made, Pilot, Replayer, Slot, log_densities
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.tape import Tape, Untaped

# Ordinary runs, and as many again whose scores are this much wider. Those reach about five standard deviations, and so
# show a clip, a fold or a rejection that ordinary runs would miss.
ORDINARY, WIDE = 24, 2.5
# All the runs are held in memory.
MOST_NUMBERS = 50_000
# A table of options costs a replay for each, once.
MOST_OPTIONS = 4096
# A number this near 0 or 1, or as large as its reciprocal, has lost half its digits in a sum.
STRAIN = 1e-8

Moderating = Callable[[Steer], Steer]
"""Turns a tape into one that keeps vague draws to moderate values."""


class Row(NamedTuple):
    """The draws of one run: their values, normal scores and log densities, and which of them it made."""

    values: Floats
    scores: Floats
    densities: Floats
    drawn: NDArray[np.bool_]


@dataclass(frozen=True)
class Pilots:
    """A row for each run, the ordinary ones first.

    Attributes
    ----------
    values, scores
        The draws and their normal scores. Where a run has not `drawn` one, it has that of another run.
    exchangeable
        The numbers of the slots that make one call, for numbers that all have one law.
    """

    slots: tuple[Slot, ...]
    layout: Outputs
    cases: tuple[Case, ...]
    values: Floats
    scores: Floats
    densities: Floats
    drawn: NDArray[np.bool_]
    outputs: Floats
    exchangeable: tuple[int, ...]

    @cached_property
    def varies(self) -> NDArray[np.bool_]:
        """For each output, whether it differs between runs."""
        return np.asarray(differs(self.outputs, self.outputs[0]).any(axis=0))

    @cached_property
    def fractional(self) -> NDArray[np.bool_]:
        """For each output, whether it is ever other than a whole number."""
        return np.asarray((np.abs(self.outputs - np.rint(self.outputs)) > 0).any(axis=0))

    @cached_property
    def continuous(self) -> NDArray[np.bool_]:
        """For each output, whether it is always there, takes fractions and hardly ever repeats one."""
        distinct = np.mean(np.diff(np.sort(self.outputs[:ORDINARY], axis=0), axis=0) > 0, axis=0) > 0.9
        return np.asarray(distinct & self.fractional & self.layout.regular)

    @cached_property
    def steady(self) -> NDArray[np.bool_]:
        """For each output, whether it is always there or always whole. Any other may hide a draw that it follows."""
        return self.layout.regular | ~self.fractional

    @cached_property
    def spread(self) -> Floats:
        """The interquartile range of each draw."""
        return np.asarray(np.subtract(*np.quantile(self.values[:ORDINARY], [0.75, 0.25], axis=0, method="nearest")))

    def strained(self, run: int) -> bool:
        """Tell whether a run holds a number so near 0, 1 or infinity that it may have lost its digits."""
        sizes = np.abs(self.outputs[run, self.fractional & self.varies])
        extreme = (sizes < STRAIN) | (sizes > 1 / STRAIN) | (np.abs(sizes - 1) < STRAIN)
        return bool((extreme & ((sizes != 0) | (run >= ORDINARY))).any())

    def in_form(self, slots: Iterable[Slot], form: Form) -> "Pilots":
        """Return the same runs, with some slots held in another form."""
        values, sites = self.values.copy(), {slot.site for slot in slots}
        for span in (slot.span for slot in self.slots if slot.site in sites):
            if form == "weights":
                values[:, span] = weights.markers(span.start, span.stop - span.start)
            else:
                values[:, span] = np.nan_to_num(self.scores[:, span]) if form == "score" else np.abs(values[:, span])
        changed = tuple(replace(slot, form=form) if slot.site in sites else slot for slot in self.slots)
        return replace(self, slots=changed, values=values)


def run_pilots(replayer: Replayer, seed: int, moderating: Moderating) -> Pilots:
    """Make the runs, or decline if they cannot be steered."""
    try:
        runs = _runs(replayer, seed, moderating)
    except Untaped as error:
        raise Declined(str(error)) from None
    calls: dict[Hashable, list[list[Draw]]] = defaultdict(lambda: [[] for _ in runs])
    for number, run in enumerate(runs):
        for site, draw in run.draws:
            calls[site][number].append(draw)
    slots, cases = _slots(calls), tuple(run.case for run in runs)
    layout = Outputs.of(cases)
    values, scores, densities, drawn = map(np.array, zip(*(laid_out(slots, run) for run in runs), strict=True))
    for column in np.flatnonzero(~drawn.all(axis=0)):
        here = drawn[:, column]
        for table in (values, scores):
            table[~here, column] = np.resize(table[here, column], np.sum(~here))
    return Pilots(
        slots=slots,
        layout=layout,
        cases=cases,
        values=values,
        scores=scores,
        densities=densities,
        drawn=drawn,
        outputs=np.array([layout(case) for case in cases]),
        exchangeable=tuple(number for number, slot in enumerate(slots) if _is_exchangeable(calls[slot.site])),
    )


def laid_out(slots: Sequence[Slot], run: Pilot) -> Row:
    """Put a run's draws into their slots. Raise `LookupError` if those have no room for them."""
    by_name, starts = {slot.site: slot for slot in slots}, {slot.site: slot.span.start for slot in slots}
    values, scores = np.full((2, slots[-1].span.stop), np.nan)
    drawn, made = np.zeros(len(values), dtype=bool), []
    for site, draw in (call for call in run.draws if np.size(call[1].value)):
        span = slice(starts[site], starts[site] + np.size(draw.value))
        if span.stop > by_name[site].span.stop:
            raise LookupError
        values[span], drawn[span], starts[site] = np.ravel(draw.value), True, span.stop
        scores[span][: draw.size] = draw.scores
        made.append(Made(draw, by_name[site], span))
    return Row(values, scores, log_densities(made, len(values)), drawn)


def _runs(replayer: Replayer, seed: int, moderating: Moderating) -> list[Pilot]:
    first = _first(replayer, moderating(Tape(seed)))
    ordinary = [first, *(replayer.free(moderating(Tape(seed + index))) for index in range(1, ORDINARY))]
    if any(run is None for run in ordinary):
        raise Declined("it raises an error when we supply its draws")
    wide = []
    for index in range(ORDINARY):
        with suppress(Untaped):  # a size that is drawn may then be vast
            wide.append(replayer.free(moderating(Tape(seed + ORDINARY + index, spread=WIDE))))
    return [run for run in (*ordinary, *wide) if run is not None and _size(run) <= 2 * MOST_NUMBERS]


def _size(run: Pilot) -> int:
    return max(flatten(run.case).size, sum(draw.size for _, draw in run.draws))


def _first(replayer: Replayer, tape: Steer) -> Pilot:
    """Make the first run, and find out on the way whether other generators than ``rng`` need redirecting."""
    first = replayer.free(tape)
    if first is None:
        raise Declined("it raises an error when we supply its draws")
    if _size(first) > MOST_NUMBERS:
        raise Declined(f"it draws or returns over {MOST_NUMBERS:,} numbers; give it a data_size argument")
    if not first.draws or not _repeats(first, replayer.free(tape)):
        raise Declined("it draws from a generator that we cannot steer")
    replayer.redirects = False
    replayer.redirects = not _repeats(first, replayer.free(tape))
    return first


def _repeats(run: Pilot, again: Pilot | None) -> bool:
    if again is None or [site for site, _ in run.draws] != [site for site, _ in again.draws]:
        return False
    return same(run.case, again.case)


def _slots(calls: dict[Hashable, list[list[Draw]]]) -> tuple[Slot, ...]:
    """Give each site room for the most that it draws in a run."""
    slots, start = [], 0
    for site, runs in calls.items():
        draws = [draw for run in runs for draw in run]
        first, options = draws[0], set(map(_options, draws))
        size = max(sum(np.size(draw.value) for draw in run) for run in runs)
        slot = Slot(
            site=site,
            law=first.law.name,
            span=slice(start, start + size),
            line=Line(first.place[0].file, first.place[0].line) if first.place else None,
            discrete=first.law.discrete,
            single=first.law.event is None,
            free=not first.law.discrete and np.size(first.value) == first.size,
            options=options.pop() if len(options) == 1 else None,
        )
        slots += [slot] * bool(size)
        start += size
    return tuple(slots)


def _is_exchangeable(runs: list[list[Draw]]) -> bool:
    return all(len(run) <= 1 and all(np.size(a) == 1 for draw in run for a in draw.arguments) for run in runs)


def _options(draw: Draw) -> range | None:
    if draw.law.name == "category":
        options = range(np.shape(draw.arguments[0])[-1])
    elif draw.law.name == "integer" and all(np.size(end) == 1 for end in draw.arguments):
        options = range(*(int(end.item()) for end in draw.arguments))
    elif draw.law.name == "binomial" and np.all(draw.arguments[0] == 1):
        options = range(2)
    else:
        return None
    return options if len(options) <= MOST_OPTIONS else None
