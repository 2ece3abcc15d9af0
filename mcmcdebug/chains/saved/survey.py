"""Choose the coordinates that are likeliest to have mixed badly, and measure them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains import diagnosis, plots
from mcmcdebug.chains.diagnosis import GOOD_ESS, Quantity, worst_first
from mcmcdebug.chains.readers.columns import array_name
from mcmcdebug.chains.readers.reading import Chain, Reading
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.results import Plot
from mcmcdebug.core.values import Floats, coordinate

LOG_DENSITY = "the log density"
# Each quantity given to ArviZ costs a few sorts, so long runs get fewer: the most suspect.
FEWEST_MEASURED, MOST_MEASURED, ROWS_MEASURED = 3, 60, 1_000_000
# Beyond those, up to this many variables have their worst coordinate measured, unless it is plainly healthy.
MOST_VARIABLES, PLAINLY_HEALTHY_ESS = 200, 4 * GOOD_ESS

Arrays = Mapping[str, NDArray[Any]]


class Limits(NamedTuple):
    """The R-hat and the effective sample sizes past which a quantity falls short."""

    rhat: float
    bulk: float
    tail: float

    def broken_by(self, quantity: Quantity) -> bool:
        """Tell whether a quantity falls short of any of them."""
        return quantity.rhat > self.rhat or quantity.bulk < self.bulk or quantity.tail < self.tail


# Past these, estimates cannot be trusted at all.
BAD = Limits(1.05, 100, 100)


class Suspect(NamedTuple):
    """One coordinate, with the share of its variance that lies between stretches of the chains."""

    score: float
    variable: str
    column: int


class Trace(NamedTuple):
    """One coordinate of `variable` in each of some chains, with the `names` of those."""

    variable: str
    label: str
    chains: list[Floats]
    names: list[str]

    def plot(self, caption: str, first: int | None = None, *, points: int = plots.MOST_POINTS) -> Plot:
        """Draw it. Of many chains, show the chain `first`, and others from the lowest to the highest."""
        by_level = np.argsort([np.median(y) for y in self.chains])
        numbers = by_level[plots.spaced(len(self.chains), plots.MOST_LINES)].tolist()
        if first is not None and first not in numbers:
            numbers[plots.MOST_LINES // 2] = first
        if len(numbers) < len(self.chains):
            caption += f" Of the {len(self.chains):,} chains, {len(numbers)} are drawn, from the lowest to the highest."
        shown = {self.names[number]: self.chains[number] for number in sorted(numbers)}
        return plots.paths(self.label, shown, caption, points=points)


def trace(reading: Reading, variable: str, column: int = 0) -> Trace:
    """Return every draw of one coordinate, or of the log density."""
    arrays = [with_density(chain)[variable] for chain in reading.chains]
    chains = [flat(array, 1)[:, column].astype(float) for array in arrays]
    return Trace(variable, coordinate(variable, arrays[0].shape[1:], column), chains, reading.names)


def with_density(draws: Draws | Chain) -> Arrays:
    """Return the variables, and the log density if there is one."""
    return draws.values if draws.log_density is None else draws.values | {LOG_DENSITY: draws.log_density}


def flat(array: NDArray[Any], leading: int = 2) -> NDArray[Any]:
    """Give an array one axis of coordinates after its `leading` ones."""
    return array.reshape(*array.shape[:leading], math.prod(array.shape[leading:]))


def quantity(arrays: Arrays, suspect: Suspect) -> Quantity:
    """Return one coordinate's draws, under the name that the user would give it."""
    array = arrays[suspect.variable]
    label = coordinate(suspect.variable, array.shape[2:], suspect.column)
    return Quantity(suspect.variable, label, flat(array)[:, :, suspect.column])


def suspects(arrays: Arrays) -> list[Suspect]:
    """Return the coordinates that are finite and vary, the likeliest to have mixed badly first."""
    found = []
    for name, array in arrays.items():
        scores = diagnosis.suspicion(flat(array))
        found += [Suspect(float(scores[column]), name, int(column)) for column in np.flatnonzero(scores >= 0)]
    return sorted(found, key=lambda suspect: -suspect.score)


def measure(arrays: Arrays, ranked: list[Suspect] | None = None) -> list[Quantity]:
    """Measure the most suspect coordinates, and the worst of each doubtful variable. The worst come first."""
    ranked = suspects(arrays) if ranked is None else ranked
    chains, draws = next(iter(arrays.values())).shape[:2]
    most = min(max(ROWS_MEASURED // (chains * draws), FEWEST_MEASURED), MOST_MEASURED)
    # The variance of a stretch's mean is about the number of stretches over the effective sample size.
    healthy = diagnosis.BATCHES * chains / PLAINLY_HEALTHY_ESS
    leaders: dict[str, Suspect] = {}
    for suspect in ranked:
        if suspect.score > healthy and len(leaders) < MOST_VARIABLES:
            leaders.setdefault(array_name(suspect.variable), suspect)
    chosen = [quantity(arrays, suspect) for suspect in dict.fromkeys([*ranked[:most], *leaders.values()])]
    return worst_first([one for one in chosen if not math.isnan(one.bulk)])
