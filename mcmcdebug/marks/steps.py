"""Find the suspects for an error that the audit has measured in one step."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from mcmcdebug.audit.measure.probe import Trace, changed
from mcmcdebug.audit.rules import balance, one_way, slices
from mcmcdebug.audit.steering import Steering
from mcmcdebug.audit.steps.parts import Part
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.marks import Line
from mcmcdebug.core.values import Floats
from mcmcdebug.marks import ranking, signs
from mcmcdebug.marks.experiments import Experiments, Site
from mcmcdebug.marks.ranking import Inquiry, Marks, Suspect, values_in
from mcmcdebug.marks.remeasuring import Gauge, gauge_of
from mcmcdebug.source.watching import Seen

# A line of the set-up is less likely by this factor than one of the step, and so is one that makes a proposal.
SET_UP, PROPOSES = 0.6, 0.3
# A proposal that is drawn again until it suits is no longer symmetric, and that is seldom allowed for.
RETRIED = 6.0


@dataclass(frozen=True)
class Surroundings:
    """What else runs the lines that a step does.

    Attributes
    ----------
    trusted
        The lines that the model runs. The error is measured against them.
    shared
        Those that other steps, which were not found wrong, run.
    own
        Those that the step is written on. What runs before any of them is set-up.
    """

    trusted: Collection[Line]
    shared: Collection[Line]
    own: Collection[Line]


class _Reading(NamedTuple):
    """A run, all that it `shows` of its draws' parameters and thresholds, and the value of each expression."""

    trace: Trace
    shows: Floats
    log: Sequence[Seen]

    def is_like(self, other: "_Reading") -> bool:
        return self.shows.shape == other.shows.shape and np.allclose(self.shows, other.shows, 1e-11, 0, equal_nan=True)


def inquire(
    experiments: Experiments,
    steering: Steering,
    trials: Sequence[Trial],
    around: Surroundings,
    rng: np.random.Generator,
    budget: float,
) -> Inquiry | None:
    """Follow the error of the first of some trials back through the lines that ran."""
    trial, traces = trials[0], list[Trace]()
    recorder = experiments.watcher.counter = steering.redirect.recorder
    if (gauge := experiments.tried(lambda: gauge_of(steering, trial, rng))) is None:
        return None
    log = experiments.logged(lambda: traces.append(gauge.run()))
    if not traces:
        return None
    draws = [traces[0].draw_of(gauge.key)] if gauge.key and gauge.key in traces[0].keys else []
    measured = next((at for at, d in enumerate(recorder.draws) if draws and d.scores is draws[0].scores), None)
    budget += experiments.work
    sites = experiments.sites(log)
    begins = min((site.order for site in sites if site.line in around.own), default=0)
    ran = [experiments.watcher.expressions[number] for number in dict.fromkeys(seen.number for seen in log[begins:])]
    set_up = [site for site in sites if site.order < begins]
    starts = {site for site in set_up if not site.operations or signs.is_starting_value(site, ran)}
    suspects = [_suspect(s, around, begins) for s in sites if s.line not in around.trusted and s not in starts]
    feeding = _feeding(experiments, gauge, trial, traces[0], ranking.in_order(suspects), begins, budget)
    suspects, tolerance = ranking.in_order(list(feeding)), trial.probe.tolerance
    if gauge.is_smooth:
        suspects = ranking.examined(experiments, suspects, gauge.errors, tolerance, budget)

    second = cache(lambda: experiments.tried(lambda: gauge_of(steering, trials[-1], rng)))

    places = (draw.place[0] for draw in draws or reversed(trial.draws) if draw.place)
    marks = _marks(gauge, suspects, [Line(place.file, place.line) for place in places])
    wrong = [suspect.site.node for suspect in suspects if not suspect.proposes and not suspect.is_right]
    seen = signs.overwritten(wrong, ran) or signs.left_stale(set_up, wrong, ran) or _one_for_all(trial, traces[0])
    marks = seen | {line: reason for line, reason in marks.items() if line not in seen}
    return Inquiry(
        marks,
        [suspect for suspect in suspects if not (seen and suspect.proposes)],  # another proposal would only hide it
        gauge.run,
        values_in(experiments, log),
        lambda site: gauge.errors if site.seen[-1].draws else gauge.errors_upstream,
        lambda site: other.errors if (other := second()) else None,
        tolerance,
        gauge.judges,
        measured,
        gauge.quick,
    )


def _one_for_all(trial: Trial, trace: Trace) -> Marks:
    """Mark a single number that a step draws to set several elements of one variable, with nothing to judge them."""
    if len(trace.draws) != 1:
        return {}
    probe, first = trial.probe, trace.draws[0]
    moved = max((changed(move.x, move.y) for move in trial.moves), key=len)
    if first.size > 1 or first.law.discrete or first.offset is not None:
        return {}
    if len(moved) < 2 or len({probe.variable(int(index)) for index in moved}) > 1:
        return {}
    return {Line(place.file, place.line): "draws one number for several elements" for place in first.place[:1]}


def _suspect(site: Site, around: Surroundings, begins: int) -> Suspect:
    if site.order < begins:
        return Suspect(site, ranking.prior_weight(site) * SET_UP)
    suspect = Suspect(site, ranking.prior_weight(site))
    return suspect.partly_cleared() if site.line in around.shared else suspect


def _marks(gauge: Gauge, suspects: Sequence[Suspect], draws: Sequence[Line]) -> Marks:
    """Suspects that are partly cleared are marked only if all are."""
    marks, drawing = Marks(), "judges the move" if gauge.judges else "makes the draw"
    telling = [s for s in suspects if not s.cleared and (s.mending or ranking.prior_weight(s.site) > ranking.FETCHES)]
    for suspect in telling or suspects:
        if suspect.proposes:
            reason = "makes the proposal"
        elif suspect.site.is_random or (suspect.site.line in draws and not suspect.site.operations):
            reason = drawing
        elif suspect.mending and not gauge.judges:
            reason = f"another value here would mend the {gauge.noun}"
        else:
            reason = f"feeds the wrong {gauge.noun}"
        marks.setdefault(suspect.site.line, reason)
    return marks | {line: drawing for line in draws if line not in marks}


def _feeding(
    experiments: Experiments,
    gauge: Gauge,
    trial: Trial,
    base: Trace,
    suspects: Sequence[Suspect],
    begins: int,
    budget: float,
) -> Iterator[Suspect]:
    """Yield the suspects that bear on the step. A starting value does not: the state is put in its place."""
    probe, usual = gauge.probe, _read(experiments, gauge)
    gain = probe.log_p(base.y) - probe.log_p(probe.x) if gauge.judges and base.resized is None else np.nan
    gains = _equal_to(usual.log, gain) if usual else set()
    has_no_way_back = trial.rule is one_way.RULE and not gauge.judges
    variables = {probe.variable(int(index)) for move in trial.moves for index in changed(move.x, move.y)[:1]}
    for suspect in suspects:
        site = suspect.site
        nudged = _read(experiments, gauge, site) if experiments.within(budget) else None
        if nudged is None or usual is None:  # it may be a count or an index, which cannot be nudged
            if site.order >= begins:
                yield suspect.partly_cleared()
            continue
        moved = changed(base.y, nudged.trace.y)
        if not moved.size and nudged.is_like(usual):
            continue
        if trial.rule is slices.RULE and isinstance(site.text.parents[site.node], ast.Compare):
            yield replace(suspect.partly_cleared(), is_right=True)  # the bracket must be made with the same density
        elif gauge.judges and moved.size and probe.moves(nudged.trace) and not _sets_level(site, trial):
            is_retried = site.is_random and any(isinstance(o, ast.While) for o in _around_in_step(site, trial))
            yield replace(suspect, weight=suspect.weight * (RETRIED if is_retried else PROPOSES), proposes=True)
        elif trial.rule is one_way.RULE and gauge.judges:  # no move goes downhill, whatever the uniform number
            yield suspect if site.is_random else suspect.partly_cleared()
        elif site.operations and site.number not in gains and gains - _equal_to(nudged.log, gain):
            # It feeds the change in the log joint, which is right. A bare call of the density may still lack a term.
            yield suspect.partly_cleared()
        elif has_no_way_back:
            yield replace(suspect, proposes=True) if moved.size else suspect.partly_cleared()
        elif isinstance(probe, Part) and {probe.variable(int(index)) for index in moved} - variables:
            yield suspect.partly_cleared()
        else:
            yield suspect


def _sets_level(site: Site, trial: Trial) -> bool:
    return trial.rule is slices.RULE and site.line in [(place.file, place.line) for place in trial.draws[-1].place]


def _around_in_step(site: Site, trial: Trial) -> list[ast.AST]:
    """Return the nodes around a proposal that are not around the draw that judges it too."""
    judged = {place.line for place in trial.draws[-1].place} if trial.rule is balance.RULE else {site.node.lineno}
    around = (node for node in site.text.around(site.node) if isinstance(node, ast.stmt))
    return [node for node in around if judged.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))]


def _read(experiments: Experiments, gauge: Gauge, site: Site | None = None) -> _Reading | None:
    """Make a run with a site nudged.

    A whole array of uniform numbers notes no thresholds, so there the sides of each comparison are read.
    """
    watcher = experiments.watcher
    watcher.log = log = list[Seen]()
    trace = experiments.tried(gauge.run, site, ranking.nudged(site) if site else None)
    watcher.log = None
    if trace is None:
        return None
    parts = [part for draw in trace.draws for part in (*draw.arguments, draw.thresholds)]
    if any(draw.law.compared and np.ndim(draw.value) for draw in trace.draws):
        sides = ((seen, *watcher.expressions[seen.number]) for seen in log if seen.value is not None)
        parts += [seen.value for seen, text, node in sides if isinstance(text.parents[node], ast.Compare)]
    return _Reading(trace, np.concatenate([np.empty(0), *parts], axis=None), log)


def _equal_to(log: Sequence[Seen], gain: float) -> set[int]:
    """Return the expressions whose value is the change in the log joint, or minus that."""
    single = (seen for seen in log if seen.value is not None and seen.value.size == 1)
    return {seen.number for seen in single if abs(abs(seen.value.item()) - abs(gain)) < 1e-7 * abs(gain)}
