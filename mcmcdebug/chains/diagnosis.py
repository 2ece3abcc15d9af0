"""Find the quantities that mix badly, and give each its R-hat, both effective sample sizes and a remedy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core import convergence
from mcmcdebug.core.results import Table
from mcmcdebug.core.values import Floats, quoted

# What Vehtari et al. (2021) ask for, with four chains.
GOOD_RHAT, GOOD_ESS = 1.01, 400
# Chains are in different modes if they disagree this much while each alone has this many effective draws.
APART_RHAT, MIXED_ALONE = 1.1, 50
# Under this, the effective sample size is itself too uncertain to say how much longer to run.
FEWEST_TO_FORECAST = 20
# Mending the first few causes changes all the rest.
MOST_CAUSES = 3

HOW_TO_READ = (
    f"R-hat compares the chains, and should be under {GOOD_RHAT}. ESS, the effective sample size, is the number of "
    f"independent draws that they are worth for the centre (bulk) and for a 90% interval (tail); aim for {GOOD_ESS}"
)
# Stretches of each chain whose means are compared. Fewer would rank the columns by little more than noise.
BATCHES = 8
# Numbers worked on at once, which bounds the memory for wide tables.
BLOCK = 2_000_000


@dataclass(frozen=True, eq=False)
class Quantity:
    """One coordinate of `variable`, with its draws as (chain, draw). If `unsigned`, those are its absolute values."""

    variable: str
    name: str
    chains: NDArray[Any]
    unsigned: bool = False

    @property
    def label(self) -> str:
        """What the draws are of."""
        return f"|{self.name}|" if self.unsigned else self.name

    @cached_property
    def rhat(self) -> float:
        """The rank-normalised split R-hat."""
        return float(np.nan_to_num(convergence.rhat(self.chains), nan=1.0, posinf=math.inf))

    @cached_property
    def bulk(self) -> float:
        """The effective sample size for the centre."""
        return convergence.ess(self.chains)

    @cached_property
    def tail(self) -> float:
        """The effective sample size for the 5% and 95% quantiles. Where those are not defined, it is `bulk`."""
        tail = convergence.ess(self.chains, tail=True)
        return self.bulk if math.isnan(tail) else tail

    @cached_property
    def apart(self) -> bool:
        """Whether the chains disagree although each, taken alone, has mixed."""
        alone = (convergence.ess(chain[None]) >= MIXED_ALONE for chain in self.chains)
        return len(self.chains) > 1 and self.rhat > APART_RHAT and all(alone)

    @cached_property
    def continuous(self) -> bool:
        """Whether its draws are finite, and not all whole numbers."""
        return bool(np.isfinite(self.chains).all() and (self.chains % 1 != 0).any())

    @property
    def shortfall(self) -> float:
        """How many times too short the run is. R-hat's excess over 1 also falls in step with the length."""
        return max((self.rhat - 1) / (GOOD_RHAT - 1), GOOD_ESS / min(self.bulk, self.tail))

    def __str__(self) -> str:
        sizes = f"effective sample sizes of {self.bulk:,.0f} (bulk) and {self.tail:,.0f} (tail)"
        return f"{self.label} has R-hat {self.rhat:.3f} and {sizes} in {self.chains.size:,} draws"


class Cause(NamedTuple):
    """Why the quantities in `names` are slow. `brief` is the remedy for a row of a table, and `help` in full."""

    names: tuple[str, ...]
    fact: str
    brief: str
    help: str

    def covers(self, quantity: Quantity) -> bool:
        """Tell whether it accounts for this quantity."""
        return quantity.name in self.names


def worst_first(quantities: Sequence[Quantity]) -> list[Quantity]:
    """Sort by how far each is from a run that can be trusted."""
    return sorted(quantities, key=lambda quantity: -quantity.shortfall)


def headline(apart: Iterable[str], slow: Iterable[str]) -> tuple[str, str]:
    """Return the code and the headline, in which each variable has its own diagnosis."""
    modes, others = quoted(apart), quoted(slow)
    if not modes:
        return "slow", f"the chains mix slowly in {others}"
    return "modes", f"the chains have settled in different places for {modes}" + (
        others and f", and mix slowly in {others}"
    )


def advice(rows: Sequence[Quantity], causes: Sequence[Cause]) -> str:
    """Say what to do about each kind of trouble that the quantities have."""
    parts = [cause.help for cause in causes[:MOST_CAUSES]]
    if not all(quantity.apart or any(cause.covers(quantity) for cause in causes[:MOST_CAUSES]) for quantity in rows):
        parts.append(f"{'for the rest, ' if parts else ''}try what the table suggests, from the top, and run again")
    if apart := quoted(quantity.label for quantity in rows if quantity.apart):
        # What depends on a slow variable also differs from chain to chain.
        lead = f"if the chains then still differ in {apart}, " if parts else ""
        parts.append(f"{lead}add a move between the modes or use tempering; if one mode is far lower, start better")
    return ". ".join([parts[0], *(part[0].upper() + part[1:] for part in parts[1:])])


def table(title: str, quantities: Sequence[Quantity], causes: Sequence[Cause] = (), remedy: str | None = None) -> Table:
    """Give each quantity a row, with its own remedy unless one is given for all."""
    rows = tuple(
        (q.label, f"{q.rhat:.3f}", f"{q.bulk:,.0f}", f"{q.tail:,.0f}", remedy or _remedy(q, causes)) for q in quantities
    )
    return Table(title, ("variable", "R-hat", "bulk ESS", "tail ESS", "what to try"), rows)


def _remedy(quantity: Quantity, causes: Sequence[Cause]) -> str:
    """Draws do not show whether an update has a step to tune, so only a cause may speak of one."""
    chains = quantity.chains
    if (chains == chains[:, :1]).all(axis=1).any():
        return "it never moves in a chain: check its update"
    if quantity.apart:
        return f"separate modes{', unless it follows a slow one' if causes else ''}: add a move between them"
    if cause := next((cause for cause in causes if cause.covers(quantity)), None):
        return cause.brief
    late = Quantity(quantity.variable, quantity.name, chains[:, chains.shape[1] // 2 :])
    if late.rhat < APART_RHAT and late.bulk > max(2 * quantity.bulk, GOOD_ESS / 4):
        return "the second half is better: discard more warm-up"
    if not quantity.continuous and min(quantity.bulk, quantity.tail) < FEWEST_TO_FORECAST:
        return "it barely mixes: add a move that changes it together with what depends on it"
    if quantity.continuous and quantity.tail < quantity.bulk / 4:
        return "it sticks in a tail: reparameterise"
    if min(quantity.bulk, quantity.tail) < FEWEST_TO_FORECAST:
        return "it barely mixes: reparameterise, or run far longer"
    return f"run about {max(math.ceil(min(quantity.shortfall, 100)), 2)} times as long"


def suspicion(table: NDArray[Any], batches: int = BATCHES) -> Floats:
    """For each column of a (chain, draw, column) table, return the share of its variance that lies between stretches.

    This is far cheaper than R-hat and ranks columns much as it would. It is -1 for a constant or non-finite column.
    """
    chains, draws, columns = table.shape
    batches = min(batches, draws)
    scores, width = np.full(columns, -1.0), max(BLOCK // (chains * draws), 1)
    for start in range(0, columns, width):
        block = table[:, :, start : start + width].astype(float)
        varies = np.isfinite(block).all(axis=(0, 1)) & (block != block[:1, :1]).any(axis=(0, 1))
        block = block[:, draws % batches :, varies]
        if not varies.any():
            continue
        # Squashed, so that heavy tails hide nothing; the absolute value shows chains that differ only in spread.
        centred = block - np.median(block, axis=(0, 1))
        squashed = np.tanh(centred / np.maximum(np.abs(centred).mean(axis=(0, 1)), np.finfo(float).tiny))
        shares = [
            x.reshape(chains * batches, draws // batches, -1).mean(axis=1).var(axis=0) / (x.var(axis=(0, 1)) + 1e-12)
            for x in (squashed, np.abs(squashed))
        ]
        scores[start : start + width][varies] = np.maximum(*shares)
    return scores
