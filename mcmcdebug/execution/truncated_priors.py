"""Draw from ``simulate`` with its vague priors truncated, in a way that keeps the tests exact."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import enter
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import Floats, Params, flatten, leaves
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.redirect import Redirect, paused
from mcmcdebug.tape.tape import Untaped
from mcmcdebug.tape.windows import Windows

# Right code may well fail on numbers beyond this, whose squares lose any ordinary number that is added to them.
EXTREME = 1e12


class Steered:
    """Runs one ``simulate`` with scores of our choosing."""

    def __init__(self, simulate: Callable[..., Any]) -> None:
        self.simulate = simulate

    def __reduce__(self) -> tuple[Any, ...]:
        return Steered, (self.simulate,)

    @cached_property
    def redirect(self) -> Redirect:
        """Points its draws at a recorder."""
        with paused():  # in a worker, the first call may come in the middle of an audit
            return Redirect([self.simulate], whole_laws=True)

    @property
    def draws(self) -> list[Draw]:
        """Those of the last run, as far as it got."""
        return self.redirect.recorder.draws

    def __call__(self, function: Callable[..., Any], steer: Steer) -> Any:
        """Return what `function`, which is ``simulate`` at some size, does."""
        self.redirect.recorder.rewind(steer)
        with self.redirect.active():
            return enter(function, self.redirect.generator)


@dataclass(frozen=True)
class TruncatedPriors:
    """Two ways to simulate from a model whose priors are too vague for floating point.

    The `moderate` windows give states like those of real data. They serve wherever any state will do.

    The `wide` ones give the joint distribution restricted to a box of params, which is `ranges`. An update that keeps
    the whole of it carries as much into the box as out of it. So a test stays exact if each replicate that leaves
    counts as the worst case. Few leave if the data are small beside the box, and choosing among data sets leaves each
    posterior as it is.

    Attributes
    ----------
    ranges, moderate_ranges
        The least and the greatest values of the variables that the windows truncate.
    largest, varied
        The largest number that a data set may hold, and whether it must not hold an array that is all one value.
    """

    steered: Steered = field(repr=False)
    moderate: Windows
    wide: Windows
    ranges: Mapping[str, Floats]
    moderate_ranges: Mapping[str, Floats]
    largest: float = np.inf
    varied: bool = False

    def simulate(self, function: Callable[..., Any], rng: np.random.Generator, *, moderate: bool) -> Any:
        """Return what `function`, which is ``simulate`` at some size, does within the windows."""
        windows = self.moderate if moderate else self.wide
        try:
            return self.steered(function, windows(lambda draw: rng.standard_normal(draw.size)))
        except Untaped as reason:
            raise UsageError(f"the priors are too vague to simulate from, and cannot be truncated: {reason}") from None

    def accepts(self, data: Any, *, moderate: bool) -> bool:
        """Tell whether a data set is one to test on."""
        return magnitude(data) <= (EXTREME if moderate else self.largest) and not (self.varied and is_flat(data))

    def contains(self, params: Params) -> bool:
        """Tell whether a state is in the box."""
        for name, (low, high) in self.ranges.items():
            x = flatten(params[name])
            if not np.all((low <= x) & (x <= high) if x.size == low.size else (low.min() <= x) & (x <= high.max())):
                return False
        return True


def magnitude(value: Any) -> float:
    """Return the size of the largest number in a value. NaN may mark a hole, and is passed over."""
    return float(np.fmax.reduce(np.abs(flatten(value)), initial=0.0))


def is_flat(data: Any) -> bool:
    """Tell whether the data hold an array of one value, such as counts that are all zero."""
    return any(leaf.size > 1 and np.all(leaf == leaf.flat[0]) for leaf in leaves(data))
