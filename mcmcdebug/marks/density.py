"""Find the suspects in ``log_joint``, where it differs from the density of ``simulate`` in one variable."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mcmcdebug.core.signatures import unwrapped
from mcmcdebug.core.values import Case, Floats, clone
from mcmcdebug.marks import ranking
from mcmcdebug.marks.experiments import Experiments, Site
from mcmcdebug.marks.ranking import Inquiry, Marks, Suspect, values_in
from mcmcdebug.source.watching import Seen
from mcmcdebug.structure.model.density.comparison import Outcome
from mcmcdebug.structure.model.density.difference import explain
from mcmcdebug.structure.model.density.moves import Pair

# The gap is measured at so many pairs of states, and an edit that closes it is tried at as many more.
PAIRS = 2
# A gap below this is closed.
TOLERANCE = 1e-4


def inquire(experiments: Experiments, name: str, outcome: Outcome, budget: float) -> Inquiry:
    """The suspects are the expressions whose value moves with the variable."""
    user, difference = experiments.user, explain(experiments.user, name, outcome)
    order = np.argsort([-abs(pair.gap) for pair in outcome.pairs], kind="stable")
    pairs = [outcome.pairs[index] for index in order]

    def level(case: Case) -> float:
        # What a compiler has made of it cannot be watched.
        return float(user.call("log_joint", unwrapped(user.model.log_joint), *case, clone(case.params), case.data))

    def gaps(some: Sequence[Pair]) -> Floats:
        return np.array([level(pair.after) - level(pair.before) - pair.by_simulate for pair in some])

    before, after = pairs[0].before, pairs[0].after
    other = next((pair.before.data for pair in pairs if pair.before is not before), before.data)
    logs = [experiments.logged(partial(level, case)) for case in (before, after, Case(before.params, other))]
    right = [changes[order[0]] for changes in difference.terms.values()]
    suspects = []
    for site in experiments.sites(logs[0]):
        own, moved, with_other = (_total(site, log) for log in logs)
        if own != moved:
            suspect = Suspect(site, ranking.prior_weight(site))
            is_right = np.isclose(moved - own, right, rtol=1e-6).any()
            is_elsewhere = difference.involves_data and own == with_other
            suspects.append(suspect.partly_cleared() if is_right or is_elsewhere else suspect)
    errors, second = partial(gaps, pairs[:PAIRS]), partial(gaps, pairs[PAIRS : 3 * PAIRS])
    suspects = ranking.examined(experiments, ranking.in_order(suspects), errors, TOLERANCE, budget)
    marks: Marks = {}
    for suspect in suspects:
        reason = "a multiple of this would close the gap" if suspect.mending else f"computes with `{name}`"
        marks.setdefault(suspect.site.line, reason)
    run = partial(level, before)
    return Inquiry(marks, suspects, run, values_in(experiments, logs[0]), lambda _: errors, lambda _: second, TOLERANCE)


def _total(site: Site, log: Sequence[Seen]) -> float:
    return float(sum(np.sum(seen.value) for seen in log if seen.number == site.number and seen.value is not None))
