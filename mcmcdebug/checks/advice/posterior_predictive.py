"""Does the model describe the user's real data?"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.chains import plots
from mcmcdebug.chains.degeneracy import named_arrays
from mcmcdebug.chains.prior import prior_summary
from mcmcdebug.chains.running import chainsets
from mcmcdebug.chains.running.chainsets import ChainSet
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Plot, Record, warning
from mcmcdebug.core.values import Floats, Params
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode

REPLICATES, BATCHES = 400, 4
# The data must lie beyond every replicate, and this many of their sd from their mean. With a dozen statistics, the
# first alone would happen by chance too often.
FAR = 3.5
# Fewer values have no shape to speak of.
FEWEST_VALUES = 8


class Replicated(NamedTuple):
    """One statistic of the real data and of a replicate, at each of many states."""

    name: str
    observed: Floats
    replicated: Floats

    @property
    def z(self) -> float:
        """How far the data lie from the replicates, in standard deviations."""
        gaps = self.observed - self.replicated
        return float(abs(gaps.mean()) / max(gaps.std(), 1e-12 * abs(gaps.mean())))

    @property
    def misfit(self) -> bool:
        """Whether the data lie far beyond every replicate."""
        gaps = self.observed - self.replicated
        return bool(self.z > FAR and ((gaps > 0).all() or (gaps < 0).all()))

    @property
    def text(self) -> str:
        """The figures, to follow its name."""
        low, high = np.quantile(self.replicated, [0.05, 0.95])
        return f"is {self.observed.mean():.3g}, and from {low:.3g} to {high:.3g} in nine replicates in ten"


def run(context: Context) -> Iterator[Record]:
    """Compare statistics of the data with those of data simulated from the posterior."""
    if context.settings.data is None or context.user.model.simulate_data is None:
        raise Skip("it needs your real data, as data=, and a model with simulate_data")
    chain_set = context.once(chainsets.real)
    results = sorted(_replicated(context, chain_set), key=lambda result: (result.misfit, result.z), reverse=True)
    for result in results:
        yield Entry(result.name, "warned" if result.misfit else "passed", result.text)
    if misfits := [result for result in results if result.misfit]:
        yield _finding(misfits, chain_set)
    else:
        yield from (_plot(*result) for result in results[:1])


def _states(context: Context, chain_set: ChainSet) -> list[Params]:
    states = [state for chain in chain_set.runs if not chain_set.lags(chain) for state in chain.states]
    if any(state.keys() != chain_set.watch.anchor.keys() for state in states):
        raise Skip("fit does not return every variable that simulate_data is given")
    count = context.once(prior_summary).count(max(context.settings.scaled(REPLICATES), REPLICATES), 100)
    return [states[index * len(states) // count] for index in range(count)]


def _replicated(context: Context, chain_set: ChainSet) -> Iterator[Replicated]:
    states = _states(context, chain_set)
    batches = [(states[first::BATCHES], chain_set.data) for first in range(BATCHES)]
    rows = [row for batch in context.map(_replicate, batches, "posterior_predictive") for row in batch]
    for name in rows[0]:
        pairs = np.array([row[name] for row in rows if name in row])
        observed, replicated = pairs[np.isfinite(pairs).all(axis=1)].T
        if (observed != replicated).any():  # otherwise it is a statistic of the covariates
            yield Replicated(name, observed, replicated)


def _finding(misfits: list[Replicated], chain_set: ChainSet) -> Finding:
    facts = [f"{result.name} {result.text}" for result in misfits[:4]]
    collapsed = [f"{name} is not sampled, so simulate_data got a stand-in for it" for name in chain_set.watch.held]
    return warning(
        kind="model",
        code="misfit",
        culprit="model",
        message=f"the model does not reproduce {misfits[0].name}",
        help="if the chains mix, the model does not describe these data: allow for what these statistics measure, "
        "such as heavier tails, skew, excess zeros or dependence",
        evidence=(*facts, *collapsed[:2]),
        plots=tuple(_plot(*result) for result in misfits[:3]),
    )


def _replicate(
    user: UserCode, rng: np.random.Generator, item: tuple[list[Params], Any]
) -> list[dict[str, tuple[float, float]]]:
    """For each state, return each statistic of the data and of a replicate."""
    states, data = item
    observed, rows = dict(_statistics(data)), []
    for params in states:
        new = user.simulate_data(params, data, rng)
        row = {
            f"`{name}`": (user.statistic(name, params, data), user.statistic(name, params, new))
            for name in user.model.statistics
        }
        rows.append(row | {name: (observed[name], value) for name, value in _statistics(new) if name in observed})
    return rows


def _statistics(data: Any) -> Iterator[tuple[str, float]]:
    for name, array in named_arrays(data):
        x = array[np.isfinite(array)].astype(float)
        values = {"mean": x.mean()} if x.size else {}
        if x.size >= FEWEST_VALUES:
            z = (x - x.mean()) / x.std()
            values |= {"sd": x.std(), "minimum": x.min(), "maximum": x.max(), "share of zeros": np.mean(x == 0)}
            values |= {"skewness": np.mean(z**3), "kurtosis": np.mean(z**4), "autocorrelation": np.mean(z[1:] * z[:-1])}
        yield from ((f"the {what} of {name}", float(value)) for what, value in values.items())


def _plot(name: str, observed: Floats, replicated: Floats) -> Plot:
    layers = (plots.histogram("replicates", replicated), plots.series("your data", "truth", observed.mean(), 0))
    caption = "The bars are data sets simulated from the posterior. If the model fits, your data lie among them."
    return Plot(f"Replicates of {name}", caption, name, "share", layers)


CHECK = Check(
    name="posterior_predictive",
    run=run,
    explanation=Explanation(
        "Does the model describe your real data?",
        "Fits your real data (`--data NAME`, or `data=`), draws replicas with `simulate_data`, and warns where the "
        "real data stand out from them.",
        "rng.poisson(rate, len(counts))  # the real counts vary far more than their mean",
        "It judges the model, and trusts the sampler. It sees only the statistics that it compares, and is lenient, "
        "because the data are used twice.",
    ),
)
