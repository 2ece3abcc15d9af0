"""emcee: the user's ``log_prob`` and sampler as a whole run, and a move as a kernel."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmcdebug.adapters.optional import library
from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.layout import Layout
from mcmcdebug.core.model import Model
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.core.seeds import preserved, reseed
from mcmcdebug.core.values import Floats, Params

# The differential-evolution moves split the ensemble in four, and need a few walkers in each part.
_FEWEST_WALKERS = 12


def from_emcee(
    log_prob: Callable[[Floats, Any], Any],
    model: Model,
    *,
    layout: Layout | None = None,
    init: Callable[[Any, np.random.Generator], Params] | None = None,
    walkers: int | None = None,
    warmup: int = 200,
    thin: int = 1,
    **options: Any,
) -> WholeRun:
    """Wrap emcee's ``EnsembleSampler`` as a whole run, with a chain for each walker.

    Parameters
    ----------
    log_prob
        ``log_prob(x, data)``, as given to emcee with ``args=(data,)``.
    model
        Its ``simulate`` gives the default layout and starting points.
    layout
        Where each variable is in ``x``. By default, in the order that ``simulate`` returns them.
    init
        ``init(data, rng) -> params``, called for each walker. By default, the params of a fresh ``simulate``.
    walkers
        By default four for each dimension, and at least 12.
    warmup, thin
        The steps to discard, and the steps for each draw that is kept.
    **options
        For ``EnsembleSampler``: ``moves``, ``vectorize`` and so on. A ``backend`` is left untouched, since each fit
        keeps its own draws in memory.
    """
    library("emcee")
    if not callable(log_prob) or not isinstance(model, Model):
        raise UsageError("from_emcee takes log_prob(x, data) and an md.Model, in that order")
    if layout is None:
        with preserved():
            layout = Layout(model.simulator(reseed(np.random.SeedSequence(0)))[0])
    walkers = max(4 * layout.size, _FEWEST_WALKERS) if walkers is None else walkers
    if walkers < 2 * layout.size:
        raise UsageError(f"emcee needs at least {2 * layout.size} walkers for {layout.size} dimensions, not {walkers}")
    if warmup < 0 or thin < 1:
        raise UsageError(f"warmup must be 0 or more and thin 1 or more, not {warmup} and {thin}")
    # A backend would carry draws from one data set into the next, and to reset it could erase the user's saved run.
    options.pop("backend", None)
    return WholeRun(_Fit(log_prob, model, layout, init, walkers, warmup, thin, options))


@dataclass(frozen=True)
class _Fit:
    func: Callable[[Floats, Any], Any]  # as in functools.partial, so that a finding shows the source of log_prob
    model: Model
    layout: Layout
    init: Callable[[Any, np.random.Generator], Params] | None
    walkers: int
    warmup: int
    thin: int
    options: dict[str, Any]

    def __call__(self, data: Any, draws: int, rng: np.random.Generator) -> Draws:
        emcee = library("emcee")
        starts = [self._start(data, rng) for _ in range(self.walkers)]
        state = emcee.State([self.layout.flatten(start) for start in starts], random_state=_stream(rng).get_state())
        # A move may keep state, which must not pass from one fit to the next.
        options = self.options | {"moves": copy.deepcopy(self.options.get("moves"))}
        sampler = emcee.EnsembleSampler(self.walkers, self.layout.size, self.func, args=(data,), **options)
        if self.warmup:
            state = delegate(sampler.run_mcmc, state, self.warmup, store=False)
        delegate(sampler.run_mcmc, state, draws, thin_by=self.thin, skip_initial_state_check=self.warmup > 0)
        return Draws(self.layout.unflatten(sampler.get_chain().swapaxes(0, 1)), sampler.get_log_prob().T)

    def _start(self, data: Any, rng: np.random.Generator) -> Params:
        return delegate(self.init, data, rng) if self.init else delegate(self.model.simulator, rng)[0]


def emcee_kernel(move: Any) -> Callable[[Callable[[Floats], Any], Floats, np.random.Generator], Floats]:
    """Wrap an emcee move as ``step(log_density, x, rng) -> x``, for ``check_kernel(step, ensemble=True)``.

    ``x`` has shape (walkers, dim): walkers that all start at one point never move, so the state is the ensemble.
    """
    library("emcee")
    if isinstance(move, type) or not hasattr(move, "propose"):
        raise UsageError(f"emcee_kernel takes a move, such as emcee.moves.StretchMove(), not {move!r}")

    def step(log_density: Callable[[Floats], Any], x: Floats, rng: np.random.Generator) -> Floats:
        import emcee

        if np.ndim(x) != 2:
            raise UsageError("an emcee move needs a whole ensemble: use check_kernel(step, ensemble=True)")
        # What EnsembleSampler hands to a move. Building a sampler for each step would cost more than the step.
        model = emcee.model.Model(log_density, lambda points: (np.array(log_density(points)), None), map, _stream(rng))
        state, _ = delegate(move.propose, model, emcee.State(np.array(x), log_prob=np.array(log_density(x))))
        return np.asarray(state.coords)

    step.__name__ = type(move).__name__
    step.func = getattr(type(move), "get_proposal", type(move).propose)  # type: ignore[attr-defined]
    return step


def _stream(rng: np.random.Generator) -> np.random.RandomState:
    return np.random.RandomState(rng.integers(2**32))
