"""Do simulated data sets look sane, or do the hyperparameters make them degenerate?"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from numbers import Real

import numpy as np

from mcmcdebug.chains import degeneracy, plots
from mcmcdebug.chains.degeneracy import Summary
from mcmcdebug.chains.prior import CASES
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.results import Entry, Finding, Plot, Record
from mcmcdebug.core.values import Case, Floats, leaves
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.prior_sample import usual_sample

# An expected range is a rough one, so some simulations may miss it.
OUTSIDE = 0.25

_warning = partial(Finding, severity="warning", kind="model", culprit="model")


def run(context: Context) -> Iterator[Record]:
    """Summarise each variable, the data and the user's statistics over the sample from the prior."""
    _require_ranges(context)
    cases = context.once(usual_sample).cases
    if context.user.truncation:
        cases = tuple(_untruncated(context, len(cases))) or cases
    yield from _variables(cases, context.user.forms.sentinels)
    for name in context.user.model.statistics:
        values = np.array([context.user.statistic(name, *case) for case in cases])
        yield from _statistic(name, values, context.settings.expected.get(name))


def _untruncated(context: Context, count: int) -> Iterator[Case]:
    """It is the prior as written that is judged here. A simulation that overflows into an error is passed over."""
    user, rng = UserCode(context.user.model, None, context.user.guard, context.user.calls), context.rng("untruncated")
    for _ in range(count):
        try:
            yield user.simulate(rng)
        except UserCodeError as error:
            if not error.may_be_overflow:
                raise


def _require_ranges(context: Context) -> None:
    statistics = context.user.model.statistics
    for name, ends in context.settings.expected.items():
        if name not in statistics:
            raise UsageError(f"expected names {name!r}, but the model's statistics are {list(statistics)}")
        if not (np.shape(ends) == (2,) and all(isinstance(end, Real) for end in ends) and ends[0] <= ends[1]):
            raise UsageError(f"expected[{name!r}] must be (low, high), not {ends!r}")


def _variables(cases: tuple[Case, ...], sentinels: Collection[str]) -> Iterator[Record]:
    """Yield an entry for each variable and array of data, and a finding for each symptom that any of them has."""
    figures = tuple(_data_sets(cases[:CASES]))
    symptoms: dict[tuple[str, str], list[tuple[str, bool, str]]] = defaultdict(list)
    for (name, is_data), some in _summaries(cases).items():
        symptom = degeneracy.judge(name, some, is_data=is_data, may_hold_sentinels=name in sentinels)
        yield Entry(name, "warned" if symptom else "passed", degeneracy.describe(some))
        if symptom:
            symptoms[symptom.message, symptom.help].append((name, is_data, symptom.evidence))
    for (message, remedy), seen in symptoms.items():
        names = tuple(name for name, is_data, _ in seen if not is_data)
        facts = tuple(evidence for *_, evidence in seen)[:4]
        yield _warning(message=message, help=remedy, variables=names, evidence=facts, plots=figures)
    if not symptoms:
        yield from figures


def _summaries(cases: tuple[Case, ...]) -> dict[tuple[str, bool], list[Summary]]:
    summaries = defaultdict(list)
    for case in cases:
        with np.errstate(all="ignore"):
            for key, summary in degeneracy.summarise(case).items():
                summaries[key].append(summary)
    return summaries


def _statistic(name: str, values: Floats, ends: tuple[float, float] | None) -> Iterator[Record]:
    low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    text = f"nine simulations in ten give {low:.3g} to {high:.3g}"
    outside = 0.0 if ends is None else float(np.mean(~((ends[0] <= values) & (values <= ends[1]))))
    yield Entry(name, "warned" if outside > OUTSIDE else "passed", text)
    if ends is not None and outside > OUTSIDE:
        layers = (plots.histogram("simulated", values), plots.series("expected range", "truth", ends, [0, 0]))
        caption = "Most of the bars should lie between the marks."
        figure = Plot(f"{name} under the prior", caption, name, "share", layers)
        evidence = (f"{outside:.0%} of {len(values)} simulations fall outside {ends[0]:g} to {ends[1]:g}", text)
        remedy = "change the hyperparameters until simulated data look like the data that you expect"
        message = f"the prior puts `{name}` outside its expected range"
        yield _warning(message=message, help=remedy, evidence=evidence, plots=(figure,))


def _data_sets(cases: tuple[Case, ...]) -> Iterator[Plot]:
    """Show the last array in the data, since covariates are usually listed before the response."""
    in_each = ([leaf for leaf in leaves(case.data) if leaf.size > 1] for case in cases)
    arrays = [some[-1] for some in in_each if some]
    if not arrays:
        return
    planar = all(array.ndim == 2 and array.shape[1] == 2 for array in arrays)
    points = [a.T if planar else (np.linspace(0, 1, a.size), np.sort(a, axis=None)) for a in arrays]
    layers = tuple(plots.series(f"data set {i + 1}", "points", x, y, most=80) for i, (x, y) in enumerate(points))
    caption = "Data sets drawn from the prior. Each should look like data that you could meet, and they should differ."
    axes = ("first column", "second column") if planar else ("quantile", "value")
    yield Plot("Simulated data sets", caption, *axes, layers)


CHECK = Check(
    name="prior_predictive",
    run=run,
    explanation=Explanation(
        "Do simulated data sets look sane?",
        "Looks at what `simulate` draws. Warns where the hyperparameters make data sets degenerate, since tests on "
        "such data say little about real use.",
        'var = 1 / rng.gamma(0.001, 1000)  # "vague": about half of the draws overflow',
        "It does not know your field, so data can be well behaved and still absurd. Look at its plot.",
    ),
)
