"""The chains of one run as they were saved, which need not be of one length."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains.plots import spaced
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import Floats, quoted

Columns = dict[str, NDArray[Any]]
"""Arrays by name, with the same leading dimensions."""


class Block(NamedTuple):
    """Chains of one length from one source.

    `statistics` has whichever the sampler saved of ``diverging``, ``energy``, ``depth`` (of the tree) and
    ``saturated`` (whether that was the limit), each of shape (chain, draw).
    """

    source: str
    draws: Draws
    statistics: Columns


class Chain(NamedTuple):
    """One chain, with a row for each draw in every array."""

    values: Columns
    log_density: Floats | None
    statistics: Columns
    length: int


@dataclass
class Notes:
    """What a reader did that the user should know. `roles` says what each column that is no parameter was taken for."""

    sentences: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """All that was read. `notes` and `roles` are as in `Notes`."""

    blocks: tuple[Block, ...]
    notes: tuple[str, ...] = ()
    roles: dict[str, str] = field(default_factory=dict)

    @cached_property
    def chains(self) -> list[Chain]:
        """Every chain, whole."""
        return [_chain(block, index) for block in self.blocks for index in range(block.draws.n_chains)]

    @cached_property
    def names(self) -> list[str]:
        """What to call each chain, so that its owner can find it however their files count."""
        return _chain_names(self.blocks)

    @cached_property
    def draws(self) -> Draws:
        """Every chain, thinned evenly to the length of the shortest."""
        return self._thinned(min(chain.length for chain in self.chains))

    @cached_property
    def fullest(self) -> Draws:
        """The chains of one length that keep the most draws: longer ones are thinned, and shorter ones left out."""
        lengths = sorted(chain.length for chain in self.chains)
        kept = [length * (len(lengths) - shorter) for shorter, length in enumerate(lengths)]
        length = lengths[int(np.argmax(kept))]
        return self.draws if length == lengths[0] else self._thinned(length)

    def _thinned(self, length: int) -> Draws:
        if len(self.blocks) == 1:
            return self.blocks[0].draws
        picks = [(chain, spaced(chain.length, length)) for chain in self.chains if chain.length >= length]
        values = {name: np.stack([chain.values[name][rows] for chain, rows in picks]) for name in picks[0][0].values}
        densities = [chain.log_density[rows] for chain, rows in picks if chain.log_density is not None]
        return Draws(values, densities or None)


def joined(blocks: Iterable[Block], notes: Notes) -> Reading:
    """Put the blocks of one run together, or refuse them if they hold different variables."""
    first, *others = blocks
    expected = _shapes(first.draws)
    for block in others:
        if odd := sorted({name for name, _ in _shapes(block.draws) ^ expected}):
            raise UsageError(
                f"{first.source} and {block.source} must hold the same variables, but differ in {quoted(odd)}"
            )
    return Reading((first, *others), tuple(dict.fromkeys(notes.sentences)), notes.roles)


def _shapes(draws: Draws) -> set[tuple[str, tuple[int, ...]]]:
    shapes = {(name, array.shape[2:]) for name, array in draws.values.items()}
    return shapes if draws.log_density is None else shapes | {("the log density", ())}


def _chain(block: Block, index: int) -> Chain:
    draws = block.draws
    return Chain(
        {name: array[index] for name, array in draws.values.items()},
        None if draws.log_density is None else draws.log_density[index],
        {name: array[index] for name, array in block.statistics.items()},
        draws.n_draws,
    )


def _chain_names(blocks: Sequence[Block]) -> list[str]:
    """Name each chain of the blocks that were read.

    A chain of an array goes by its index, and one that has a file to itself by that file. The others go by their place,
    as "the 2nd chain", which means the same however a column numbers them.
    """
    sources = [block.source for block in blocks for _ in range(block.draws.n_chains)]
    if len(blocks) == 1:
        return [f"chain {index}" for index in range(len(sources))] if len(sources) > 1 else ["the chain"]
    totals, seen, names = Counter(sources), Counter[str](), []
    short = {source: os.path.basename(source) for source in totals}
    shown = short if len(set(short.values())) == len(short) else {source: source for source in totals}
    for source in sources:
        seen[source] += 1
        place = f"the {_ordinal(seen[source])} chain" + (f" of {shown[source]}" if len(totals) > 1 else "")
        names.append(place if totals[source] > 1 else shown[source])
    return names


def _ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
