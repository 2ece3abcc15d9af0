"""Find what should differ and does not: constant columns, frozen chains and coordinates, and copies of a chain."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains import levels
from mcmcdebug.chains.readers.columns import array_name
from mcmcdebug.chains.readers.reading import Chain, Reading
from mcmcdebug.chains.saved.survey import Trace, flat, trace
from mcmcdebug.core.convergence import FEWEST_DRAWS
from mcmcdebug.core.results import Finding, Severity, warning
from mcmcdebug.core.values import Floats, coordinate, quoted

# A tuned Metropolis chain does not reject this many proposals running.
FROZEN_DRAWS = 100
# A whole number may rightly never change in one chain, but not if it changes this often in each of the others.
LIVELY_RATE = 0.1
# Independent chains of a discrete model can agree by chance, but not through this many changes of state.
FEWEST_MOVES = 30
# Frozen coordinates that are listed. Each is confirmed singly, so the search stops there.
MOST_FROZEN = 20
# The terms of the posterior that BEAST and RevBayes log. One that is flat is constant.
_TERMS = ("prior", "likelihood")

_CAPTION = "A flat stretch is a chain that does not move. Healthy chains overlap, and keep moving to the end."


class Frozen(NamedTuple):
    """A coordinate that keeps one value for `length` draws of one chain."""

    trace: Trace
    chain: int
    length: int


def constant(reading: Reading) -> Iterator[Finding]:
    """Find the coordinates that have one value in every draw of every chain."""
    first = {name: array[0] for name, array in reading.chains[0].values.items()}
    still = {name: _always(reading, name, value) for name, value in first.items()}
    moving = {array_name(name) for name, mask in still.items() if not mask.all()}
    if reading.fullest.n_draws < FEWEST_DRAWS or not moving:
        return  # where nothing at all moves, the chains are frozen
    # A Hamiltonian sampler moves all its parameters at once, so beside any that move, a constant is only derived.
    derived = not reading.chains[0].statistics.keys().isdisjoint(("diverging", "depth"))
    found: dict[Severity, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, mask in still.items():
        for index in map(int, np.flatnonzero(mask)):
            value = float(np.ravel(first[name])[index])
            fact = f"{coordinate(name, mask.shape, index)} is always {value:.6g}"
            found["note" if derived else _severity(name, value, moving)][name].append(fact)
    yield from (_constant(severity, facts, still) for severity, facts in found.items())


def _always(reading: Reading, name: str, value: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.all([(block.draws[name] == value).all(axis=(0, 1)) for block in reading.blocks], axis=0))


def _severity(name: str, value: float, moving: set[str]) -> Severity:
    # Correlation matrices, triangular factors and indicators rightly hold zeros and ones that never change.
    structural = value in (0, 1) and array_name(name) in moving
    return "note" if structural or name.lower() in _TERMS else "warning"


def _constant(severity: Severity, facts: dict[str, list[str]], still: dict[str, NDArray[np.bool_]]) -> Finding:
    part = "" if all(still[name].all() for name in facts) else "part of "
    return Finding(
        severity=severity,
        kind="code",
        code="constant",
        culprit="sampler",
        message=f"{part}{quoted(facts)} {'is' if len(facts) == 1 else 'are'} constant",
        help="check that an update moves it and that the new value is stored; if it is fixed, leave it out",
        variables=tuple(facts),
        evidence=tuple(fact for listed in facts.values() for fact in listed)[:5],
    )


def frozen_chains(reading: Reading) -> dict[int, int]:
    """Return each chain whose whole state stands still for long, and for how long. A discrete state may do so."""
    continuous = any(_fractional(array).any() for chain in reading.chains for array in chain.values.values())
    found = {}
    for number, chain in enumerate(reading.chains):
        moved = np.zeros(chain.length - 1, dtype=bool)
        for array in chain.values.values():
            moved |= flat(array[1:] != array[:-1], 1).any(axis=1)
        longest = _longest_rest(moved)
        if longest >= max(_too_long(chain) if continuous else chain.length, FEWEST_DRAWS):
            found[number] = longest
    return found


def frozen(reading: Reading, whole: dict[int, int]) -> Iterator[Finding]:
    """Report the chains in `whole`, and the single coordinates that are frozen in the others."""
    if whole:
        evidence = [
            f"{reading.names[number]} stays at one state for {length:,} of its {reading.chains[number].length:,} draws"
            for number, length in whole.items()
        ]
        shown = trace(reading, next(iter(reading.chains[0].values)))
        yield levels.finding("frozen", evidence, [shown.plot(_CAPTION, next(iter(whole)))], "sampler")
    if parts := list(islice(_frozen_coordinates(reading, skipped=set(whole)), MOST_FROZEN)):
        yield _frozen_part(reading, parts)


def _frozen_part(reading: Reading, parts: list[Frozen]) -> Finding:
    names = quoted(dict.fromkeys(part.trace.label for part in parts))
    evidence = [
        f"{part.trace.label} keeps one value for {part.length:,} of the "
        f"{reading.chains[part.chain].length:,} draws of {reading.names[part.chain]}"
        for part in parts
    ]
    variables = dict.fromkeys(part.trace.variable for part in parts)
    finding = levels.finding("frozen", evidence, [parts[0].trace.plot(_CAPTION, parts[0].chain)], "sampler", variables)
    return replace(
        finding,
        message=f"a chain is frozen in {names}, while its other variables move",
        help="look for an index that the update skips, a new value that is not stored, or a step that is too long",
    )


def _frozen_coordinates(reading: Reading, skipped: set[int]) -> Iterator[Frozen]:
    for number, chain in enumerate(reading.chains):
        if number in skipped or chain.length < FROZEN_DRAWS:
            continue
        for name, column in _resting(chain):
            suspect = trace(reading, name, column)
            if length := _frozen_for(suspect.chains, number, _too_long(chain)):
                yield Frozen(suspect, number, length)


def _resting(chain: Chain) -> Iterator[tuple[str, int]]:
    """Yield the coordinates that could be frozen. Any rest that is too long covers two of the draws looked at."""
    for name, array in chain.values.items():
        glimpses = flat(array, 1)[:: _too_long(chain) // 2]
        repeats = glimpses[1:] == glimpses[:-1]
        if repeats.any():
            suspect = (repeats & _fractional(glimpses[1:])).any(axis=0) | repeats.all(axis=0)
            yield from ((name, int(column)) for column in np.flatnonzero(suspect))


def _frozen_for(chains: list[Floats], number: int, too_long: int) -> int:
    """Return the length of a coordinate's longest rest in one chain, or 0 if that may be right."""
    own, others = chains[number], chains[:number] + chains[number + 1 :]
    if (own == own[0]).all() and others and all(_moves(y) > LIVELY_RATE * len(y) for y in others):
        return len(own)
    # A rest at a whole number may be a spike at zero, and a variable with few values may rest at any of them.
    longest = _longest_rest((own[1:] != own[:-1]) | ~_fractional(own[1:]))
    if longest < too_long:
        return 0
    distinct = len(np.unique(np.concatenate(chains)))
    return longest if distinct > max(min(sum(map(_moves, chains)) / 2, 1000), 1) else 0


def identical(reading: Reading) -> Iterator[Finding]:
    """Find chains that are copies of each other, which R-hat takes for perfect agreement."""
    # Chains that share a seed and not a start often merge, so only the second half is compared.
    late = slice(reading.fullest.n_draws // 2, reading.fullest.n_draws)
    groups = defaultdict(list)
    for number, chain in enumerate(reading.chains):
        digest = hashlib.blake2b()
        for name in reading.fullest.values:
            digest.update(chain.values[name][late].tobytes())
        groups[digest.digest()].append(number)
    copies = [group for group in groups.values() if len(group) > 1 and _lively(reading.chains[group[0]], late)]
    if copies:
        yield warning(
            code="identical",
            culprit="sampler",
            message="some chains are identical, so their agreement shows nothing",
            help="give each chain its own seed, as with rng.spawn(n), and check that no file is named twice",
            evidence=tuple(
                f"{', '.join(reading.names[number] for number in group)} are the same throughout their second half"
                for group in copies[:5]
            ),
        )


def _lively(chain: Chain, rows: slice) -> bool:
    parts = (array[rows] for array in chain.values.values())
    return any(_moves(part) >= (1 if _fractional(part).any() else FEWEST_MOVES) for part in parts)


def _moves(y: NDArray[Any]) -> int:
    return int(np.count_nonzero(y[1:] != y[:-1]))


def _fractional(array: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(array != array.round()) if array.dtype.kind == "f" else np.zeros(array.shape, dtype=bool)


def _too_long(chain: Chain) -> int:
    return min(max(FROZEN_DRAWS, chain.length // 10), chain.length)


def _longest_rest(moved: NDArray[np.bool_]) -> int:
    return int(np.diff(np.flatnonzero(np.r_[True, moved, True])).max())
