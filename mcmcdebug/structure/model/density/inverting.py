"""Find, one after another, the links by which the draws that are not returned as they are can be recovered."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.differences import jacobian
from mcmcdebug.core.values import Floats, differs
from mcmcdebug.structure.model.density.links import (
    SCALES,
    STEP,
    Affine,
    Linear,
    Link,
    Lookup,
    Routed,
    Smooth,
    Threshold,
)
from mcmcdebug.structure.model.density.pilot_runs import ORDINARY, Pilots
from mcmcdebug.structure.model.density.replay import Indices, Prober, Replayer, Slot

NONE, SEVERAL = -1, -2
# The ordinary runs at which a link is tried. What depends on what may differ between them, as in `mu[z]`.
STATES = 3
# A matrix costs a replay for each column, at every evaluation unless it is fixed.
MOST_COLUMNS = 100
# The widths tried first for a larger one, as a Markov chain in one, two, four or eight dimensions needs.
WIDTHS = (2, 5, 10, 20)
# A smooth function takes some ten replays for each draw.
MOST_SMOOTH = 15
# Recovered draws and their log densities must match the real ones to this share. It allows for float32.
RECOVERED = 1e-4
# The quantiles of a draw at which a scale is tried. The first two serve later, and differ in size for a symmetric law.
POINTS = (0.6, 0.87, 0.1, 0.3, 0.95)
# A scale fits if it is straight to within this share of its range.
STRAIGHT = 1e-7
_OUTPUT_SCALES = ("plain", "log", "logit", "artanh")
_UNFOLDED = [name for name, scale in SCALES.items() if not scale.folded]


def sole_causes(trials: Sequence[tuple[Callable[[Floats], Floats], Floats, Floats]]) -> Indices:
    """Tell which one input each output depends on, or `NONE` or `SEVERAL`.

    Each trial is a function with two sets of inputs. Inputs are switched by the bits of their index, so the cost grows
    only as the log of their number: an output with one cause follows exactly one half of the inputs, for every bit.
    """
    index = np.arange(len(trials[0][1]))
    bits = range(max(1, int(index[-1]).bit_length()))
    follows = np.asarray(False)
    for function, low, high in trials:
        base = function(low)
        switched = [[function(np.where((index >> bit) & 1 == half, high, low)) for half in (0, 1)] for bit in bits]
        seen = np.array(switched)
        follows = follows | ((seen != base) & ~np.isnan(seen) & ~np.isnan(base))
    causes = (1 << np.array(bits)) @ follows[:, 1]
    sole = (follows[:, 0] != follows[:, 1]).all(axis=0) & (causes < len(index))
    return np.where(sole, causes, np.where(follows.any(axis=(0, 1)), SEVERAL, NONE))


@dataclass(frozen=True)
class Search:
    """The draws that are still `unknown`, and the outputs that are still `unused`."""

    replayer: Replayer
    pilots: Pilots
    unknown: NDArray[np.bool_]
    unused: NDArray[np.bool_]

    @cached_property
    def probe(self) -> Prober:
        """Replays ``simulate``."""
        return Prober(self.replayer, self.pilots.slots, self.pilots.layout)

    @property
    def open_slots(self) -> list[Slot]:
        """The slots of which some draw is unknown."""
        return [slot for slot in self.pilots.slots if self.unknown[slot.span].any()]

    def after(self, links: Sequence[Link]) -> "Search":
        """Return what is left once these links are known."""
        unknown, unused, pilots = self.unknown.copy(), self.unused.copy(), self.pilots
        for link in links:
            unknown[link.draws], unused[link.outputs] = False, False
            if isinstance(link, Threshold | Smooth):
                pilots = pilots.in_form(self.slots_of(link.draws), "score")
                unknown[places(self.slots_of(link.draws))] = False
            elif isinstance(link, Affine) and SCALES[link.draw_scale].folded:
                pilots = pilots.in_form(self.slots_of(link.draws), "size")
        return Search(self.replayer, pilots, unknown, unused)

    def knowing(self, draws: Indices) -> "Search":
        """Return what is left once these draws are given."""
        return replace(self, unknown=self.unknown & ~np.isin(np.arange(len(self.unknown)), draws))

    def unknown_in(self, slots: Iterable[Slot]) -> Indices:
        """Return the draws of these slots that are unknown."""
        draws = places(slots)
        return draws[self.unknown[draws]]

    def slots_of(self, draws: Indices) -> list[Slot]:
        """Return the slots that hold any of these draws."""
        starts = [slot.span.start for slot in self.pilots.slots]
        return [self.pilots.slots[number - 1] for number in np.unique(np.searchsorted(starts, draws, side="right"))]

    def next_links(self) -> list[Link]:
        """Return links that need no unknown draw but their own. A step is the last resort, as it tells the least."""
        links = [*self._affine(), *self._lookups()]
        # Single numbers would unravel a chain only one step at a time.
        left = self.after(links).unknown
        begun = [slot for slot in self.open_slots if 0 < left[slot.span].sum() < self.unknown[slot.span].sum()]
        links = list(self._blocks([[slot] for slot in begun], self._linear)) or links
        links = links or list(self._routed()) or list(self._blocks(self._groups(), self._linear))
        links = links or list(self._blocks(self._groups(), self._smooth)) or list(self._thresholds())
        return [self._fixed_if_so(link) for link in links]

    @cached_property
    def _causes(self) -> Indices:
        """For each unused output, the one unknown draw that it depends on. Extreme values make every step show."""
        draws, values = np.flatnonzero(self.unknown), self.pilots.values
        ends = [(values[0], values[1])] + [(values.min(axis=0), values.max(axis=0))] * (STATES - 1)
        if any(len(slot.options or ()) > 2 for slot in self.open_slots):  # two rows of a table may share a number
            ends += pairwise(values[1:ORDINARY])
        trials = [
            (lambda others, state=state: self.probe(state, draws, others), low[draws], high[draws])
            for state, (low, high) in zip(values, ends, strict=False)
        ]
        causes = sole_causes(trials)
        return np.where(self.unused & (causes >= 0), draws[np.maximum(causes, 0)], NONE)

    def _pairs(self, slots: Sequence[Slot], usable: NDArray[np.bool_]) -> tuple[Indices, Indices]:
        """Return those draws of `slots` that are the sole cause of a usable output, and the first such output."""
        outputs = np.flatnonzero(usable & np.isin(self._causes, places(slots)))
        draws, first = np.unique(self._causes[outputs], return_index=True)
        return draws, outputs[first]

    def _affine(self) -> Iterator[Link]:
        ordinary = self.pilots.values[:ORDINARY]
        routed = self.slots_of(self._causes[~self.pilots.steady & (self._causes >= 0)])
        free = [slot for slot in self.open_slots if slot.free and slot not in routed]
        draws, outputs = self._pairs(free, self.pilots.continuous)
        points = np.quantile(ordinary[:, draws], POINTS, axis=0)
        for output_scale, draw_scale, fits in self._scales(draws, outputs, points, SCALES):
            yield Affine(draws[fits], outputs[fits], output_scale, draw_scale, points[:2, fits])
        counts = [slot for slot in self.open_slots if slot.single and slot.discrete and not slot.options]
        draws, outputs = self._pairs(counts, self.pilots.layout.regular)
        points = ordinary[:, draws].min(axis=0) + np.arange(len(POINTS))[:, None]
        for output_scale, draw_scale, fits in self._scales(draws, outputs, points, ["plain"]):
            link = Affine(draws[fits], outputs[fits], output_scale, draw_scale, points[:2, fits], counts=True)
            if all(self._recovers(link, run) for run in range(ORDINARY)):  # a factor of zero may hide a count
                yield link

    def _scales(
        self, draws: Indices, outputs: Indices, points: Floats, names: Iterable[str]
    ) -> Iterator[tuple[str, str, NDArray[np.bool_]]]:
        """Yield pairs of scales, each with the draws for which it is the first to be straight."""
        if not len(draws):
            return
        seen = np.array([self.probe(self.pilots.values[0], draws, point)[outputs] for point in points])
        left = np.ones(len(draws), dtype=bool)
        for draw_scale, output_scale in product(names, _OUTPUT_SCALES):
            x, y = SCALES[draw_scale].forward(points), SCALES[output_scale].forward(seen)
            line = y[0] + (x - x[0]) * (y[1] - y[0]) / (x[1] - x[0])
            fits = left & (np.abs(y - line).max(axis=0) < STRAIGHT * np.ptp(y, axis=0))
            if fits.any():
                left &= ~fits
                yield output_scale, draw_scale, fits

    def _lookups(self) -> Iterator[Link]:
        for options in dict.fromkeys(slot.options for slot in self.open_slots if slot.options):
            wanted = places(slot for slot in self.open_slots if slot.options == options)
            outputs = np.flatnonzero(np.isin(self._causes, wanted) & self.pilots.steady)
            if len(outputs):
                draws, owners = np.unique(self._causes[outputs], return_inverse=True)
                link = Lookup(draws, outputs, options, owners)
                # An output that several draws set, as a mask is, may by chance have been seen to follow only one.
                tables = {
                    run: link.measure(self.probe, self.pilots.values[run], self.pilots.outputs[run, outputs])
                    for run in range(STATES)
                }
                if any(len(link.unseen(t)) < len(draws) and self._recovers(link, run, t) for run, t in tables.items()):
                    yield link

    @cached_property
    def _followers(self) -> dict[Slot, NDArray[np.bool_]]:
        """For each open slot, the outputs that follow it. A part whose numbers come and go follows it as a whole."""
        values, followers = self.pilots.values, {}
        for slot in self.open_slots:
            draws = self.unknown_in([slot])
            runs = self._runs_that_draw(draws)
            seen = np.array([self.probe(values[run], draws, values[run + 1, draws]) for run in runs])
            followers[slot] = follows = differs(seen, self.pilots.outputs[runs]).any(axis=0)
            for part in self.pilots.layout.parts:
                follows[part.span] |= not part.regular and follows[part.span].any()
        return followers

    def _runs_that_draw(self, draws: Indices) -> Indices:
        """Return a few ordinary runs, those that draw the most of these first."""
        return np.argsort(-self.pilots.drawn[: ORDINARY - 1, draws].sum(axis=1), kind="stable")[: 2 * STATES]

    def _spare(self, slots: Sequence[Slot]) -> NDArray[np.bool_]:
        """Mark the unused outputs that follow no unknown draw outside these slots."""
        theirs = np.any([follows for slot, follows in self._followers.items() if slot not in slots], axis=0)
        return np.asarray(self.unused & ~theirs)

    def _own(self, slots: Sequence[Slot]) -> NDArray[np.bool_]:
        """Mark those of them that are seen to follow these slots."""
        return np.asarray(self._spare(slots) & np.any([self._followers[slot] for slot in slots], axis=0))

    def _routed(self) -> Iterator[Link]:
        for slot in self.open_slots:
            own, spare = self._own([slot]), self._spare([slot])
            spans = [part.span for part in self.pilots.layout.parts if own[part.span].any()]
            parts = [np.flatnonzero(spare[span]) + span.start for span in spans]
            if parts and (slot.free or slot.single) and (link := self._route(slot, parts)):
                yield link

    def _route(self, slot: Slot, parts: Sequence[Indices]) -> Link | None:
        """Return a link on the first pair of scales that recovers the draws from any part, with all such parts."""
        draws, pilots = self.unknown_in([slot]), self.pilots
        drawn = pilots.values[:, draws][pilots.drawn[:, draws]]
        points = np.array([0.0, len(draws) + 1]) if slot.discrete else np.quantile(drawn, POINTS[:2])
        link = Routed(draws, draws[:0], "plain", "plain", points, counts=slot.discrete)
        runs = self._runs_that_draw(draws)
        seen = {run: np.array([self.probe(pilots.values[run], draws, row) for row in link.rows]) for run in runs}

        def recovers(link: Routed) -> bool:
            routes = {run: link.routes(rows[:, link.outputs]) for run, rows in seen.items()}
            is_seen = any(len(sources) for sources, *_ in routes.values())
            return is_seen and all(self._recovers(link, run, measured) for run, measured in routes.items())

        for draw_scale, output_scale in product(["plain"] if slot.discrete else _UNFOLDED, _OUTPUT_SCALES):
            link = replace(link, draw_scale=draw_scale, output_scale=output_scale)
            if fitting := [outputs for outputs in parts if recovers(replace(link, outputs=outputs))]:
                return replace(link, outputs=np.concatenate(fitting))
        return None

    def _recovers(self, link: Link, run: int, measured: Any = None) -> bool:
        """Tell whether a link finds the draws of a run."""
        true, wanted = self.pilots.values[run], self.pilots.outputs[run, link.outputs]
        values = true.copy()
        values[link.draws] = np.nan
        measured = link.measure(self.probe, true, wanted) if measured is None else measured
        corrections = link.solve(measured, values, wanted)
        seen = np.setdiff1d(link.draws, link.unseen(measured))
        close = np.abs(values[seen] - true[seen]) <= RECOVERED * (np.abs(true[seen]) + self.pilots.spread[seen])
        return bool(close.all() and np.isfinite(corrections).all())

    def _groups(self) -> list[list[Slot]]:
        """Return the sets of slots that some variable, or some array of the data, follows. The smallest come first."""
        spans = [part.span for part in self.pilots.layout.parts]
        followers = {slot: follows & self.unused & self.pilots.continuous for slot, follows in self._followers.items()}
        groups: list[tuple[Slot, ...]] = [(slot,) for slot in followers]
        groups += [tuple(slot for slot, follows in followers.items() if follows[span].any()) for span in spans]
        return [list(group) for group in sorted(dict.fromkeys(groups), key=len) if group]

    def _blocks(self, groups: Iterable[list[Slot]], kind: Callable[[list[Slot]], Iterator[Link]]) -> Iterator[Link]:
        """Yield a link of some kind for each group of slots that has one, and shares no slot with an earlier group."""
        linked: set[Slot] = set()
        for slots in groups:
            if linked.isdisjoint(slots) and (link := next(kind(slots), None)):
                linked.update(slots)
                yield link

    def _telling(self, slots: list[Slot], draws: Indices) -> Indices | None:
        """Choose as many of the slots' own outputs as there are draws, none of which follows from the others."""
        own = self._own(slots) & self.pilots.continuous
        parts = sorted((np.flatnonzero(own[p.span]) + p.span.start for p in self.pilots.layout.parts), key=len)
        if own.sum() <= len(draws) or len(draws) > MOST_COLUMNS:
            return next((outputs for outputs in (*parts, np.flatnonzero(own)) if len(outputs) == len(draws)), None)
        state, outputs = self.pilots.values[0], np.concatenate(sorted(parts, key=lambda p: len(p) < len(draws)))
        steps = STEP * self.pilots.spread[draws]
        slopes = np.nan_to_num(jacobian(lambda x: self.probe(state, draws, x)[outputs], state[draws], steps))
        chosen: list[int] = []
        for place, row in enumerate(slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-300)):
            slopes[place] = row
            if len(chosen) < len(draws) and np.linalg.matrix_rank(slopes[[*chosen, place]], RECOVERED) > len(chosen):
                chosen.append(place)
        return outputs[chosen] if len(chosen) == len(draws) else None

    def _linear(self, slots: list[Slot]) -> Iterator[Link]:
        draws = self.unknown_in(slots)
        if all(slot.free for slot in slots) and (outputs := self._telling(slots, draws)) is not None:
            widths = [width for width in WIDTHS if 2 * width < len(draws)] + [len(draws)] * (len(draws) <= MOST_COLUMNS)
            links = (Linear(draws, outputs, width) for width in widths)
            yield from (link for link in links if all(self._recovers(link, run) for run in range(STATES)))

    def _smooth(self, slots: list[Slot]) -> Iterator[Link]:
        whole = places(slots)
        draws = whole[~np.isnan(self.pilots.scores[0, whole])]
        if len(draws) > MOST_SMOOTH or any(slot.discrete for slot in slots) or not self.unknown[whole].all():
            return
        scored = replace(self, pilots=self.pilots.in_form(slots, "score"))
        scored = scored.knowing(np.setdiff1d(whole, draws))
        if (outputs := scored._telling(scored.slots_of(draws), draws)) is not None:
            ordinary = self.pilots.outputs[:ORDINARY, outputs]
            signed = (self.pilots.outputs[:, outputs] < 0).any(axis=0)
            link = Smooth(draws, outputs, np.where(signed, ordinary.std(axis=0), np.abs(ordinary).min(axis=0)))
            if all(scored._recovers(link, run) for run in range(STATES)):
                yield link

    def _thresholds(self) -> Iterator[Link]:
        stepped = ~self.pilots.continuous & self.pilots.steady
        slots = [slot for slot in self.open_slots if slot.single and not slot.discrete]
        whole = [slot for slot in slots if np.isin(slot.indices, self._causes[stepped]).all()]
        if whole:
            link = Threshold(*self._pairs(whole, stepped))
            yield self.after([link])._watched_if_so(link)

    def _watched_if_so(self, link: Threshold) -> Threshold:
        watched = replace(link, watched=True)
        for values, wanted in zip(self.pilots.values[:STATES], self.pilots.outputs[:, link.outputs], strict=False):
            searched, read = (way.edges(way.measure(self.probe, values, wanted), wanted) for way in (link, watched))
            if not np.allclose(np.tanh(searched), np.tanh(read), rtol=0, atol=1e-8):
                return link
        return watched

    def _fixed_if_so(self, link: Link) -> Link:
        """A link that differs only at other states fails the round trip. An edge may not, so all runs measure it."""
        is_edge = isinstance(link, Threshold) and link.watched
        if type(link) not in (Affine, Lookup) and not is_edge:
            return link
        search = self.after([link])
        runs = zip(search.pilots.values, search.pilots.outputs[:, link.outputs], strict=True)
        measures = (link.measure(search.probe, *run) for run in islice(runs, None if is_edge else 2 * STATES))
        first = next(measures)
        is_fixed = all(np.shape(m) == np.shape(first) and np.allclose(m, first, 1e-11, 1e-13, True) for m in measures)
        return replace(link, fixed=first) if is_fixed else link


def places(slots: Iterable[Slot]) -> Indices:
    """Return where the draws of these slots lie."""
    return np.concatenate([np.empty(0, dtype=int), *(np.arange(slot.span.start, slot.span.stop) for slot in slots)])
