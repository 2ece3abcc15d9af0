"""The log ratio of the proposal's densities, back over forth, with any Jacobian."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mcmcdebug.audit.measure import calculus
from mcmcdebug.audit.measure.densities import AUXILIARY
from mcmcdebug.audit.measure.probe import Indices, Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.core.values import GATHERED_64, Floats

# Green's formula takes the derivatives by the state too, at four calls for each coordinate.
MOST_CARRIED = 16

CARRIED = "it carries continuous values over by a rule of its own, and the measure that is meant is not known"


class Term(NamedTuple):
    """One reading of the ratio, and why an imbalance under it would be no proof."""

    value: float
    doubt: str | None = None


def terms(forth: Proposal, back: Proposal) -> list[Term]:
    """Return the readings. There are several if some variables are derived from others."""
    auxiliary = back.log_auxiliary() - forth.log_auxiliary()
    plain = [
        Term(q_back - q_forth + auxiliary, doubt or other)
        for (q_forth, doubt), (q_back, other) in zip(log_densities(forth), log_densities(back), strict=False)
    ]
    if plain and not _carries(forth) and not _carries(back):
        return plain
    with suppress(Unmeasurable):
        return [Term(_green(forth, back) + auxiliary, CARRIED)]
    if not plain:
        raise Unmeasurable(AUXILIARY)
    return [Term(term.value, CARRIED) for term in plain]


def log_densities(proposal: Proposal) -> list[Term]:
    """Return the log density of the proposal, in each chart of the coordinates that its draws move."""
    if not proposal.keys:
        return [Term(0.0)]
    there, y = proposal.probe.after(proposal.trace), proposal.trace.y
    states = [y] if proposal.trace.resized is not None else [proposal.probe.x, y]
    charts = calculus.charts(there, states, proposal.responding, len(proposal.keys))
    return [
        Term(calculus.log_density(proposal.t, proposal.slopes[at]) + _log_normaliser(proposal), doubt)
        for at, doubt in charts
    ]


def _log_normaliser(proposal: Proposal) -> float:
    return -0.5 * len(proposal.keys) * float(np.log(2 * np.pi))


def _new(old: Floats, values: Floats) -> Indices:
    """Return the continuous coordinates of `values` that are no copies of any in `old`, up to sign."""
    copied = np.isclose(np.abs(values)[:, None], np.abs(old), rtol=GATHERED_64, atol=0).any(axis=1)
    return np.flatnonzero(~copied & (values != np.rint(values)))


def _carries(proposal: Proposal) -> bool:
    x, y = proposal.probe.x, proposal.trace.y
    if x.shape == y.shape:
        others = np.setdiff1d(changed(x, y), proposal.responding)
        return bool(_new(x, y[others]).size)
    return bool(np.setdiff1d(_new(x, y), proposal.responding).size)


def _green(forth: Proposal, back: Proposal) -> float:
    """By the Jacobian of the map from a state and its scores to the new state and the scores of the way back.

    With y = F(x, t) and x = G(y, u), the scores u follow from G_u du = dx - G_y dy. See Green (1995), Biometrika 82.
    """
    x, y = forth.probe.x, back.probe.x
    old, new = _new(y, x), _new(x, y)
    if len(old) + len(forth.keys) != len(new) + len(back.keys) or not 0 < len(old) <= MOST_CARRIED or not new.size:
        raise Unmeasurable(AUXILIARY)
    f = np.hstack([_by_state(forth, old)[new], forth.slopes[new]])
    rows = [f]
    if back.keys:
        dx = np.hstack([np.eye(len(old)), np.zeros((len(old), len(forth.keys)))])
        rows.append(calculus.solve(back.slopes[old], dx - _by_state(back, new)[old] @ f))
    if not np.isfinite(volume := np.linalg.slogdet(np.vstack(rows))[1]):
        raise Unmeasurable(AUXILIARY)
    scores = 0.5 * (forth.t @ forth.t - back.t @ back.t)
    return float(volume + scores + _log_normaliser(back) - _log_normaliser(forth))


def _by_state(proposal: Proposal, coordinates: Indices) -> Floats:
    scale = np.abs(proposal.probe.x[coordinates]) / 100

    def shifted(shift: Floats) -> Floats:
        x = proposal.probe.x.copy()
        x[coordinates] += shift * scale
        return proposal.rerun(x, proposal.tape).y

    return np.nan_to_num(calculus.jacobian(shifted, np.zeros(len(coordinates)))) / scale
