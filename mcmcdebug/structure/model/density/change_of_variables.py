"""Work out the density of ``simulate``, and trust it only once it has given back the draws of every pilot run.

That round trip is what keeps a right model from being accused. Where two sets of draws give the same result, as after a
clip or a sum, the density would need both; we would find only one, and so in some run not the one that was drawn. Such
draws are held, which costs only the variables that bear on them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import GATHERED_64, Case, Floats
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.density import latents, weights
from mcmcdebug.structure.model.density.density import Hidden, SimulatedDensity, Solution
from mcmcdebug.structure.model.density.inverting import RECOVERED, SEVERAL, STATES, Search, places, sole_causes
from mcmcdebug.structure.model.density.links import Link, Threshold, matches
from mcmcdebug.structure.model.density.pilot_runs import ORDINARY, Moderating, Pilots, run_pilots
from mcmcdebug.structure.model.density.replay import Declined, Indices, Replayer, Slot
from mcmcdebug.tape.recorder import Steer

Result = TypeVar("Result")

# Links are looked for this many times over, each round building on the last.
MOST_ROUNDS = 12
# A hidden draw costs a replay for each of its options, at every evaluation.
MOST_SUMMED = 12
# Each slot that is held, or that fails the round trip, costs a new search. After this many, all the rest are held.
MOST_HELD = 4
# The search is some hundreds of replays, in one guarded call.
PATIENCE = 15


class _Lost(Exception):
    """The draws of a slot cannot be treated as we tried to."""

    def __init__(self, slot: Slot, why: str = "cannot be recovered from params and data, nor summed out") -> None:
        self.slot, self.why = slot, f"{slot} {why}"


def simulated_density(context: Context, size: int | None) -> SimulatedDensity:
    """Return the density of ``simulate`` at one data size. Use through `Context.once`.

    Raises
    ------
    Declined
        With the reason, if ``simulate`` cannot be replayed at all.
    """
    replayer = Replayer(context.user.model.simulator, size)
    return _guarded(context, replayer, partial(read_density, replayer))


def known_cases(context: Context, size: int | None, count: int) -> tuple[Case, ...]:
    """Return simulations to evaluate the density at, or none if any will do. Use through `Context.once`."""
    density = context.once(simulated_density, size)
    return _guarded(context, density.probe.replayer, partial(latents.known_cases, density, count))


def _guarded(context: Context, replayer: Replayer, work: Callable[[int, Moderating], Result]) -> Result:
    def or_reason(seed: int) -> Result | Declined:  # the guard would take our own exception for a bug
        try:
            return work(seed, user.truncation.moderate if user.truncation else _as_it_is)
        except Declined as reason:
            return reason

    user = context.user
    seed = int(context.rng("replay", str(replayer.size)).integers(2**31))
    try:
        found: Result | Declined = replayer.guarded(user, or_reason, seed, patience=PATIENCE)
    except UserCodeError as error:
        raise Declined(f"it {error.problem} when we supplied its draws") from None
    if isinstance(found, Declined):
        raise found
    return found


def _as_it_is(tape: Steer) -> Steer:
    return tape


def read_density(replayer: Replayer, seed: int, moderating: Moderating = _as_it_is) -> SimulatedDensity:
    """Find how each draw can be recovered from what ``simulate`` returns, or else summed out, or else held."""
    pilots = _sorted_where_simulate_sorts(run_pilots(replayer, seed, moderating))
    direct = _direct(pilots)
    unknown, unused = np.ones(pilots.values.shape[1], dtype=bool), np.ones(pilots.outputs.shape[1], dtype=bool)
    unknown[direct[0]], unused[direct[1]] = False, False
    search, lost = Search(replayer, pilots, unknown, unused), dict[Hashable, str]()
    while True:
        try:
            return _Attempt(search, direct, lost).density()
        except _Lost as error:
            if error.slot.site in lost:
                raise Declined(error.why) from None
            lost[error.slot.site] = error.why
            if len(lost) >= MOST_HELD:
                lost = {slot.site: _Lost(slot).why for slot in search.open_slots} | lost


@dataclass
class _Attempt:
    """One attempt. `lost` are the sites that earlier ones have shown must be held, each with the reason."""

    search: Search
    direct: tuple[Indices, Indices]
    lost: dict[Hashable, str]
    links: list[Link] = field(default_factory=list)
    idle: list[int] = field(default_factory=list)
    held: dict[Slot, tuple[Indices, str]] = field(default_factory=dict)

    def density(self) -> SimulatedDensity:
        """Settle every draw, in the way that loses least, and try the result."""
        for slot in self.search.open_slots:
            if slot.site in self.lost:
                self._hold(slot, self.lost[slot.site])
        self._link()
        for slot in reversed(self.search.open_slots):
            if latents.is_idle(self._draft(), self.search.pilots, slot, draws := self.search.unknown_in([slot])):
                self.idle += draws.tolist()
                self.search = self.search.knowing(draws)
        self._integrate_weights()
        hidden = self._hide_labels()
        while self.search.open_slots:
            self._hold(first := self.search.open_slots[0], _Lost(first).why)
            if len(self.held) < MOST_HELD:
                self._link()
        density, pilots = self._draft(), self.search.pilots
        if hidden and self.held:
            raise _Lost(hidden[0])
        density = _summing_out(density, pilots, hidden) if hidden else density
        _require_round_trips(density, self.search, np.concatenate([places([]), *(d for d, _ in self.held.values())]))
        density = latents.with_held(density, pilots, self.held) if self.held else density
        return _with_derived(density, self.search)

    def _hold(self, slot: Slot, why: str) -> None:
        self.held[slot] = self.search.unknown_in([slot]), why
        self.search = self.search.knowing(self.held[slot][0])

    def _link(self) -> None:
        for _ in range(MOST_ROUNDS):
            if not (self.search.open_slots and (found := self.search.next_links())):
                break
            self.links += found
            self.search = self.search.after(found)

    def _whole_slots(self) -> list[Slot]:
        return [slot for slot in self.search.open_slots if self.search.unknown[slot.span].all()]

    def _integrate_weights(self) -> None:
        """Weights that serve only as chances are known by this: whatever marks them, the density is the same."""
        for slot in self._whole_slots():
            if slot.law in weights.LAWS:
                pilots, draws = self.search.pilots.in_form([slot], "weights"), places([slot])
                marked = replace(self._draft(), probe=replace(self.search.probe, slots=pilots.slots))
                if latents.ignores_markers(marked, pilots, draws):
                    self.search = replace(self.search, pilots=pilots).knowing(draws)

    def _hide_labels(self) -> list[Slot]:
        hidden = [slot for slot in self._whole_slots() if slot.options]
        self.search = self.search.knowing(places(hidden))
        if hidden:  # a link may have been waiting for them, as in `mu[z] + noise`
            self._link()
        return hidden

    def _draft(self) -> SimulatedDensity:
        pilots = self.search.pilots
        owners = pilots.layout.owners
        still = [name for name in set(owners) - {""} if not pilots.varies[owners == name].any()]
        idle, checked = np.array(self.idle, dtype=int), ~np.isin(owners, still)
        return SimulatedDensity(self.search.probe, self.direct, tuple(self.links), pilots.values[0], idle, checked)


def _with_derived(density: SimulatedDensity, search: Search) -> SimulatedDensity:
    """Find the variables that tell no draw, and those with numbers that are a curved function of their others."""
    pilots, owners = search.pilots, search.pilots.layout.owners
    spare = search.unused & pilots.varies
    names = [name for name in pilots.cases[0].params if spare[owners == name].any() and name not in density.unread]
    derived = tuple(name for name in names if search.unused[owners == name].all())
    density = replace(density, derived=derived, checked=density.checked & ~np.isin(owners, derived))

    def is_flat(name: str) -> bool:
        mine = (owners == name) & pilots.continuous
        between = np.where(mine, 0.9 * pilots.outputs + 0.1 * np.roll(pilots.outputs, 1, axis=0), pilots.outputs)
        solutions = (latents.as_in(density, pilots, run).solve(between[run]) for run in range(ORDINARY))
        return any(solution.missed is None for solution in solutions)

    curved = [name for name in names if name not in derived and not is_flat(name)]
    reasons = {name: f"some numbers in `{name}` follow from its others, so it has no one density" for name in curved}
    return replace(density, unsure={**reasons, **density.unsure})


def _direct(pilots: Pilots) -> tuple[Indices, Indices]:
    """Pair the draws with outputs that are those draws. Where numbers come and go, a slot must match as a whole."""
    draws, outputs = _equal_columns(np.where(pilots.drawn, pilots.values, np.nan), pilots.outputs)
    whole = places(slot for slot in pilots.slots if np.isin(slot.indices, draws).all())
    kept = pilots.layout.regular[outputs] | np.isin(draws, whole)
    return draws[kept], outputs[kept]


def _equal_columns(draws: Floats, outputs: Floats) -> tuple[Indices, Indices]:
    """Pair draws with outputs that equal them in every run. Among columns that are all alike, go by their order."""
    where: dict[bytes, list[int]] = defaultdict(list)
    for place, column in reversed(list(enumerate(_rounded(outputs)))):
        where[column.tobytes()].append(place)
    columns = enumerate(_rounded(draws))
    pairs = [(index, alike.pop()) for index, column in columns if (alike := where.get(column.tobytes()))]
    paired = np.array(pairs, dtype=int).reshape(-1, 2)
    return paired[:, 0], paired[:, 1]


def _rounded(table: Floats) -> Any:
    """Return the columns in float32, with one kind of zero and of NaN."""
    return np.where(np.isnan(table), np.nan, table).T.astype(np.float32) + np.float32(0)


def _sorted_where_simulate_sorts(pilots: Pilots) -> Pilots:
    """A fixed count of numbers with one law have the same density in every order, so a sort only adds a constant."""
    values, densities = pilots.values.copy(), pilots.densities.copy()
    for slot in (pilots.slots[number] for number in pilots.exchangeable):
        if slot.free and slot.single and len(slot.indices) > 1 and pilots.drawn[:, slot.span].all():
            order = slot.span.start + np.argsort(values[:, slot.span], axis=1)
            if len(_equal_columns(np.take_along_axis(values, order, 1), pilots.outputs)[0]) == len(slot.indices):
                for table in (values, densities):
                    table[:, slot.span] = np.take_along_axis(table, order, 1)
    return replace(pilots, values=values, densities=densities)


def _summing_out(density: SimulatedDensity, pilots: Pilots, slots: list[Slot]) -> SimulatedDensity:
    """Sum each hidden draw out on its own. That is right if no term depends on two of them, and no output on any."""
    options, draws = slots[0].options, places(slots)
    if options is None or len(options) > MOST_SUMMED or any(slot.options != options for slot in slots):
        raise _Lost(slots[0])
    density = replace(density, hidden=Hidden(draws, options, np.empty(0, dtype=int)))
    first = np.full(len(draws), float(options.start))
    trials = [
        (lambda hidden, outputs=outputs: density.solve(outputs, hidden).terms, first, first + step)
        for outputs in pilots.outputs[:STATES]
        for step in {1, len(options) - 1}
    ]
    owners = sole_causes(trials)
    if np.any(owners == SEVERAL) or not pilots.drawn[:, draws].all():
        raise _Lost(slots[0])
    owners[draws] = np.arange(len(draws))
    for values, outputs in zip(pilots.values[:ORDINARY], pilots.outputs, strict=False):
        table = np.array([density.solve(outputs, option).terms for option in options])
        taken = np.where(owners < 0, 0, values[draws][owners] - options.start).astype(int)
        whole = density.solve(outputs, values[draws]).terms
        is_reached = np.isfinite(table).any(axis=1).all()
        if not (is_reached and np.allclose(table[taken, np.arange(len(owners))], whole, rtol=GATHERED_64, atol=1e-9)):
            raise _Lost(slots[0])
    return replace(density, hidden=Hidden(draws, options, owners))


def _require_round_trips(density: SimulatedDensity, search: Search, held: Indices) -> None:
    """A run whose numbers overflow shows nothing, which is no matter while it is a wide one or a rare one."""
    pilots, failures = search.pilots, 0
    found = np.concatenate([*(link.draws for link in density.links), density.idle, held, density.direct[0]])
    for run, (values, outputs) in enumerate(zip(pilots.values, pilots.outputs, strict=True)):
        solution = density.holding(held, values[held]).solve(outputs, density.hidden and values[density.hidden.draws])
        lost = _lost_draws(density, pilots, run, solution)[found]
        suspect = search.slots_of(found[lost][:1] if lost.any() else _astray(density, solution, outputs, found))[0]
        if not np.isfinite(solution.terms.sum()):
            failures += run < ORDINARY
            if not (pilots.strained(run) or np.isnan(solution.terms).all()) or failures > ORDINARY // 8:
                raise _Lost(suspect, "gives what is returned in a way that we cannot undo")
        elif (solution.drawn != pilots.drawn[run]).any():
            raise _Lost(suspect, "is made again until it is accepted, and the chance of that is not known")
        elif lost.any():
            raise _Lost(suspect, "gives the same params and data for different values")
        elif run < ORDINARY or not pilots.strained(run):
            _require_same_laws(density, search, run, solution)


def _astray(density: SimulatedDensity, solution: Solution, outputs: Floats, others: Indices) -> Indices:
    """Return a draw of the first link that does not give its outputs; or else of the last, which builds on the most."""
    given = matches(solution.found, outputs) if solution.found is not None else np.ones(len(outputs), dtype=bool)
    links = [link for link in density.links if not given[link.outputs].all()] or density.links[-1:]
    return links[0].draws[:1] if links else others[:1]


def _lost_draws(density: SimulatedDensity, pilots: Pilots, run: int, solution: Solution) -> Any:
    values = pilots.values[run]
    lost = ~(np.abs(solution.values - values) <= RECOVERED * (np.abs(values) + pilots.spread))
    for link in density.links:
        if isinstance(link, Threshold):
            wanted = pilots.outputs[run, link.outputs]
            measured = link.measure(density.probe, solution.values, wanted) if link.fixed is None else link.fixed
            low, high = link.edges(measured, wanted)
            lost[link.draws] = (values[link.draws] < low - RECOVERED) | (values[link.draws] > high + RECOVERED)
    return lost & pilots.drawn[run] & ~solution.unseen


def _require_same_laws(density: SimulatedDensity, search: Search, run: int, solution: Solution) -> None:
    """A draw's law may depend on what we did not recover: the sign of a draw, or one that we took to be unseen."""
    slots = search.pilots.slots
    same = solution.unseen | np.isclose(solution.densities, search.pilots.densities[run], RECOVERED, RECOVERED)
    has_weights = any(slot.form == "weights" for slot in slots)
    for slot in slots:
        if not slot.single and solution.unseen[slot.span].any() and slot.span.start not in density.idle:
            raise _Lost(slot, "is a vector of which only a part is returned")
        if slot.form == "value" and not (slot.discrete and has_weights) and not same[slot.span].all():
            partly = (other for other in slots if other.form in ("size", "score") or solution.unseen[other.span].any())
            raise _Lost(next(partly, slot), "is only partly returned, and a later draw depends on the rest")
