"""Sample one variable, or one coordinate, with all else held at the truth."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcmcdebug.chains import conditional, plots
from mcmcdebug.chains.conditional import Coordinate
from mcmcdebug.chains.prior import prior_summary
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError, require_count
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import Plot
from mcmcdebug.core.sampler import Sampler, Update
from mcmcdebug.core.seeds import Seed, root_seed
from mcmcdebug.core.settings import Settings, require_known
from mcmcdebug.core.values import Case, Params, clone, coordinate, flatten, same
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.pipeline.session import Session, tool

# Where the rest of the state changes, each comparison needs a grid of its own, so few draws and coordinates get one.
MOST_COMPARED, MOST_COORDINATES = 300, 4
# Calls after which an update that has not moved the variable is left out.
PATIENCE = 200
# A discrete coordinate with more possible values is compared over these many around the draws.
MOST_LEVELS = 200
# Where chance allows a distance this large, agreement means nothing.
VAGUEST = 0.5


@dataclass(frozen=True)
class Clamped:
    """The draws, and how they compare with the conditional that ``log_joint`` implies.

    Attributes
    ----------
    agrees
        None where the comparison cannot be trusted; `message` says why.
    distance
        The Kolmogorov distance between the two, for the worst coordinate.
    """

    agrees: bool | None
    distance: float
    message: str
    draws: Draws
    truth: Params = field(repr=False)
    data: Any = field(repr=False)
    plot: Plot = field(repr=False)


def clamp(
    model: Model,
    sampler: Sampler,
    variable: str,
    *,
    index: int | tuple[int, ...] | None = None,
    draws: int = 2000,
    rng: Seed = 0,
) -> Clamped:
    """Simulate one data set, and run the updates that move `variable`, putting all else back after each.

    Parameters
    ----------
    index
        One coordinate of `variable`. The others are then held at the truth too.
    """
    require_count("draws", draws, 20)

    def compare(_: Session, context: Context) -> Clamped:
        user, case, stream = context.user, context.once(prior_summary).cases[0], context.rng("clamp")
        if model.lacks:
            raise UsageError(f"clamp needs both simulate and log_joint, and this model has no {model.lacks}")
        free = _positions(case.params, variable, index)
        updates = [update for update in user.updates if _moves(user, stream, case, update, variable)]
        if not updates or not free.size:
            raise UsageError(f"no update moved `{variable}` in {PATIENCE} calls from the truth")
        states = list(_clamped(user, stream, case, updates, variable, free, draws))
        compared = states if free.size == 1 else [states[i] for i in plots.spaced(draws, MOST_COMPARED)]
        targets = _coordinates(context, states, variable, free)
        gap, limit, target = _farthest(user, stream, compared, targets)
        label = coordinate(variable, np.shape(case.params[variable]), target.position)
        message = f"the draws of {label} are {gap:.3f} from the conditional of log_joint; chance allows {limit:.3f}"
        agrees: bool | None = gap <= limit
        if doubt := _doubt(user, stream, case, target, gap, limit):
            agrees, message = None, f"{message}; {doubt}"
        plot = _plot(user, compared, target, label)
        return Clamped(agrees, gap, message, _traces(user, states, variable), *case, plot)

    return tool(model, sampler, Settings(seed=root_seed(rng)), compare)


def _positions(params: Params, variable: str, index: int | tuple[int, ...] | None) -> Any:
    """Return where the coordinates that may move lie in the flattened variable."""
    require_known([variable], params, "variable")
    shape = np.shape(params[variable])
    try:
        return np.ravel(np.arange(np.prod(shape, dtype=int)).reshape(shape)[() if index is None else index])
    except IndexError:
        raise UsageError(f"`{variable}` has shape {shape}, so it has no index {index!r}") from None


def _coordinates(context: Context, states: list[Case], variable: str, free: Any) -> Iterator[Coordinate]:
    """Choose the coordinates to compare, with the values that a discrete one may take."""
    known = context.once(prior_summary)
    values = np.array([flatten(state.params[variable]) for state in states])
    for position in free[plots.spaced(free.size, MOST_COORDINATES)].tolist():
        column, levels = values[:, position], None
        if variable not in known.continuous:
            levels = np.unique(np.r_[column, known.draws.get(variable, column).ravel()])
            levels = levels[np.sort(np.argsort(np.abs(levels - np.median(column)))[:MOST_LEVELS])]
        yield Coordinate(variable, position, levels, float(column.std()) or known.spread[variable])


def _farthest(
    user: UserCode, rng: np.random.Generator, states: list[Case], targets: Iterable[Coordinate]
) -> tuple[float, float, Coordinate]:
    """Return the distance that is largest beside what chance allows, that allowance, and its coordinate."""
    results = [(*conditional.distance(user, rng, states, target), target) for target in targets]
    return max(results, key=lambda result: result[0] / result[1])


def _traces(user: UserCode, states: list[Case], variable: str) -> Draws:
    heights = [user.log_joint_or_nan(*state) for state in states]
    return Draws({variable: [[state.params[variable] for state in states]]}, [heights])


def _moves(user: UserCode, rng: np.random.Generator, case: Case, update: Update, variable: str) -> bool:
    moves = user.fresh(case).moves(rng, [update] * PATIENCE)
    return any(not same(after[variable], case.params[variable]) for *_, after in moves)


def _clamped(
    user: UserCode, rng: np.random.Generator, case: Case, updates: list[Update], variable: str, free: Any, draws: int
) -> Iterator[Case]:
    truth, data = case.params[variable], clone(case.data)
    params, chain = case.params, user.start(case.params, data)
    for _ in range(draws):
        for update in updates:
            now = chain.after(rng, [update])
            if np.shape(now[variable]) != np.shape(truth):
                raise UsageError(f"`{variable}` changes shape, so it cannot be sampled with the rest held")
            params = case.changed(variable, flatten(now[variable])[free], free).params
            if not same(now, params):
                chain = user.start(params, data)
        yield Case(params, case.data)


def _doubt(
    user: UserCode, rng: np.random.Generator, case: Case, target: Coordinate, gap: float, limit: float
) -> str | None:
    """Return a reason why the comparison settles nothing."""
    if gap <= limit:
        return None if limit < VAGUEST else "they mix too slowly to tell"
    truths = [user.simulate(rng) for _ in range(MOST_COMPARED)]
    truths = [truth for truth in truths if flatten(truth.params[target.variable]).size > target.position]
    own, allowed = conditional.distance(user, rng, truths, target)
    if not own <= allowed:
        return "but simulate does not follow it either: the value is tied to others, or log_joint is wrong"
    chain = user.fresh(case)
    states = [Case(chain.after(rng, user.updates * 5), case.data) for _ in range(MOST_COMPARED)]
    unclamped, allowed = conditional.distance(user, rng, states, target)
    if unclamped < min(allowed, gap / 2):
        return "but whole sweeps do follow it, so the update may rely on what the clamp undoes"
    return None


def _plot(user: UserCode, states: list[Case], target: Coordinate, label: str) -> Plot:
    x = np.sort([target.of(state) for state in states])
    curves = [conditional.implied(user, states[i], target) for i in plots.spaced(len(states), 40)]
    layers = (
        plots.series("draws", "points", x, np.searchsorted(x, x, side="right") / len(x)),
        plots.series("log_joint", "line", x, np.mean([np.interp(x, *curve) for curve in curves], axis=0)),
    )
    caption = "Distribution functions, with all else at the truth. A right update puts the points on the line."
    return Plot(f"{label}, clamped", caption, label, "share at or below", layers)
