"""Work out what it costs to hold the draws that are in neither params nor data.

The density of the state is a product of terms, with those draws integrated out of the terms that involve them. A
variable that enters none of those terms is read as usual. One that does is not, with one exception. If the held draws
show in the data, as when they make a design, we hold them at the values that they really had. A conditional that does
not know them, and yet agrees with the one given them, is then right.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.values import Case, Floats
from mcmcdebug.structure.model.density import weights
from mcmcdebug.structure.model.density.density import Held, SimulatedDensity, Solution
from mcmcdebug.structure.model.density.links import matches
from mcmcdebug.structure.model.density.pilot_runs import ORDINARY, Moderating, Pilots, laid_out
from mcmcdebug.structure.model.density.replay import Indices, Slot
from mcmcdebug.tape.tape import Tape, Untaped

# The runs at which held draws are changed, and the other values that they get besides their extremes.
STATES, OTHERS = 4, 3
# The runs at which each variable is changed, and how many of those must be replayed for that to tell anything.
SWAPS, FEWEST_SWAPS = 16, 4
# Log densities that differ by less than this are the same but for rounding and finite differences.
SAME_TERM = 1e-7


class Effect(NamedTuple):
    """What a change alters: which terms, which outputs, and which draws are made at all."""

    terms: NDArray[np.bool_]
    outputs: NDArray[np.bool_]
    drawn: NDArray[np.bool_]


def effects(density: SimulatedDensity, pilots: Pilots, slot: Slot, draws: Indices) -> Iterator[Effect | None]:
    """Give some draws of a slot other values, with the state as it was. Yield None where the replay fails."""
    runs = pilots.values[:, draws]
    ends = [runs.min(axis=0), runs.max(axis=0)] if slot.single or slot.free else runs[-2:]  # they show a rare branch
    for run in np.argsort(-pilots.drawn[:ORDINARY, draws].sum(axis=1), kind="stable")[:STATES]:
        true = as_in(density, pilots, run)
        here = true.solve(pilots.outputs[run])
        for row in (*runs[run + 1 : run + 1 + OTHERS], *ends):
            yield _effect(here, true.holding(draws, row).solve(pilots.outputs[run]))


def is_idle(density: SimulatedDensity, pilots: Pilots, slot: Slot, draws: Indices) -> bool:
    """Tell whether nothing depends on some draws. Part of a vector is never so, as it has no density of its own."""
    if not slot.single and len(draws) < len(slot.indices):
        return False
    changes = effects(replace(density, idle=np.union1d(density.idle, draws)), pilots, slot, draws)
    return all(effect is not None and not any(part.any() for part in effect) for effect in changes)


def ignores_markers(density: SimulatedDensity, pilots: Pilots, draws: Indices) -> bool:
    """Tell whether some weights are wholly integrated out, so that the values which mark them change nothing."""
    for run in range(0, ORDINARY, OTHERS):
        true, markers = as_in(density, pilots, run), weights.markers(len(density.filler) + run, len(draws))
        effect = _effect(*(some.solve(pilots.outputs[run]) for some in (true, true.holding(draws, markers))))
        if effect is None or any(part.any() for part in effect):
            return False
    return True


def with_held(density: SimulatedDensity, pilots: Pilots, held: Mapping[Slot, tuple[Indices, str]]) -> SimulatedDensity:
    """Return the density with these draws held, and the variables that it then says nothing or little of.

    `held` gives, for each slot, those of its draws and the reason why they could not be recovered.
    """
    owners, draws = pilots.layout.owners, np.concatenate([some for some, _ in held.values()])
    reaches = {why: _reach(density, pilots, slot, some) for slot, (some, why) in held.items()}
    loose = np.any([reach.outputs for reach in reaches.values()], axis=0)
    unread, unsure = dict[str, str](), dict[str, str]()
    for name, own in _effects_of_variables(density, pilots).items():
        for why, reach in reaches.items():
            moves_them = own is None or (own.outputs & reach.outputs).any() or (own.drawn & reach.drawn).any()
            if moves_them or reach.outputs[owners == name].any():
                unread.setdefault(name, why)
            elif own is not None and (own.terms & reach.terms).any():
                (unsure if reach.outputs.any() else unread).setdefault(name, why)
    unsure = {name: why for name, why in unsure.items() if name not in unread}
    return replace(density, held=Held(draws, np.flatnonzero(loose & density.checked)), unread=unread, unsure=unsure)


def known_cases(density: SimulatedDensity, count: int, seed: int, moderating: Moderating) -> tuple[Case, ...]:
    """Make simulations whose held draws the density remembers. Return none if it can be evaluated at any."""
    if density.held is None or not len(density.held.outputs):
        return ()
    cases = []
    for number in range(count):
        try:
            run = density.probe.replayer.free(moderating(Tape(seed + number)))
            if run and (outputs := density.probe.layout(run.case)) is not None:
                values = laid_out(density.probe.slots, run).values
                values = np.where(np.isnan(values), density.filler, values)
                density.held.known[density.held.key(outputs)] = values[density.held.draws]
                cases.append(run.case)
        except (LookupError, Untaped):  # it took a course that no pilot run did
            continue
    return tuple(cases)


def as_in(density: SimulatedDensity, pilots: Pilots, run: int) -> SimulatedDensity:
    """Return the density with the draws that no link recovers as they were in one pilot run."""
    return density.holding(slice(None), pilots.values[run])


def _effect(here: Solution, there: Solution) -> Effect | None:
    if here.found is None or there.found is None:
        return None
    before, after = (solution.densities + solution.corrections for solution in (here, there))
    same = np.isclose(before, after, rtol=SAME_TERM, atol=SAME_TERM)
    return Effect(~same, ~matches(there.found, here.found), here.drawn != there.drawn)


def _any(found: list[Effect]) -> Effect:
    return Effect(*(np.any(parts, axis=0) for parts in zip(*found, strict=True)))


def _reach(density: SimulatedDensity, pilots: Pilots, slot: Slot, draws: Indices) -> Effect:
    """Return the outputs that some draws alter, and all the terms of each slot that they touch."""
    own = np.isin(np.arange(len(density.filler)), draws)
    found = list(filter(None, effects(density, pilots, slot, draws)))
    terms, outputs, drawn = _any(found) if found else (own | True, density.checked, own)
    terms = terms | own
    for other in pilots.slots:
        terms[other.span] = terms[other.span].any()
    # Where it is not the held draws themselves that decide how many are made, the state does.
    return Effect(terms, outputs, own & drawn.any())


def _effects_of_variables(density: SimulatedDensity, pilots: Pilots) -> dict[str, Effect | None]:
    """Give each variable its value in other runs, ordinary and wide. None if that could seldom be replayed."""
    owners = pilots.layout.owners
    found: dict[str, list[Effect]] = {
        name: [] for name in pilots.cases[0].params if pilots.varies[owners == name].any()
    }
    for run in np.linspace(0, len(pilots.values) - 1, SWAPS).astype(int):
        true, outputs = as_in(density, pilots, run), pilots.outputs[run]
        here = true.solve(outputs)
        for name, seen in found.items() if here.missed is None else ():
            swapped: Floats = np.where(owners == name, pilots.outputs[run - 1], outputs)
            seen += filter(None, [_effect(here, true.solve(swapped))])
    return {name: _any(seen) if len(seen) >= FEWEST_SWAPS else None for name, seen in found.items()}
