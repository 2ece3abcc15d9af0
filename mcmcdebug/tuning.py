"""Find an update's best step size, and read acceptance rates."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from mcmcdebug.advice import acceptance, scales
from mcmcdebug.advice.session import opened
from mcmcdebug.errors import UsageError
from mcmcdebug.ledger import Page, conclude
from mcmcdebug.model import Model
from mcmcdebug.report import Report
from mcmcdebug.results import Cost, Entry, Plot
from mcmcdebug.sampler import Sampler, Update
from mcmcdebug.seeds import Seed
from mcmcdebug.settings import Effort
from mcmcdebug.values import quoted


@dataclass(frozen=True)
class Tuning:
    """The best `scale` for an update, its acceptance `rate` there, and the numbers behind the curve."""

    update: str
    scale: Any
    rate: float
    plot: Plot = field(repr=False)
    _report: Report = field(repr=False)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Save a page with the curve."""
        self._report.to_html(path)

    def _repr_html_(self) -> str:
        return self._report._repr_html_()


def tune(
    model: Model,
    sampler: Sampler,
    update: str | Update | None = None,
    *,
    data: Any = None,
    rng: Seed = 0,
    effort: Effort = "standard",
) -> Tuning:
    """Find the scale at which an update's mean squared jump for each call is greatest.

    Parameters
    ----------
    update
        An `Update` with a ``scale``, or its name. It may be left out if only one has. An array of scales is
        multiplied as a whole.
    data
        Your real data. By default, the scale is the best compromise over simulated data sets.
    """
    with opened(model, sampler, rng, data=data, effort=effort) as study:
        tunable = [u for u in sampler.updates if u.scale is not None]
        chosen = [u for u in tunable if update in (None, u.name, u.fn) or getattr(update, "fn", None) is u.fn]
        if len(chosen) != 1:
            choice = f"name one of {quoted(u.name for u in tunable)}" if tunable else "declare it with md.Update"
            raise UsageError(f"tune needs one update that has a scale argument: {choice}")
        (target,) = chosen
        curve = scales.search(study, target)
        scale, plot = scales.present(target) * curve.best, scales.plot(target, curve)
    entry = Entry(
        target.name, "passed", f"multiply {target.scale} by {curve.best:.3g}; it then accepts {curve.rate:.0%}"
    )
    cost = Cost(*(study.rig.calls[kind] for kind in ("update", "log_joint", "simulate")))
    report = conclude(
        {"tuning": Page([entry, plot])}, study.settings, cost, subject=target.name, updates=(target.name,)
    )
    return Tuning(target.name, scale, curve.rate, plot, report)


def acceptance_rates(model: Model, sampler: Sampler, *, data: Any = None, rng: Seed = 0) -> dict[str, float]:
    """Return the share of each update's proposals that change the state.

    A loop over coordinates counts each of them. An update that decides on several variables apart gets the lowest
    of their rates, and a continuous Gibbs draw gets 1.
    """
    with opened(model, sampler, rng, data=data) as study:
        measured = study.once(acceptance.measure)
    return {name: min((motion.rate for motion in seen.motions), default=0.0) for name, seen in measured.items()}
