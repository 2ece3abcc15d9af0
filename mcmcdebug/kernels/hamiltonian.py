"""Kernels that follow the gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug.core.errors import require_count
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Floats
from mcmcdebug.kernels.block import Block, Gradient, LogJoint, Variables, block_update
from mcmcdebug.kernels.metropolis import accepts


def leapfrog(
    gradient: Callable[[Floats], Floats], x: Floats, p: Floats, step_size: float | Floats, steps: int
) -> tuple[Floats, Floats]:
    """Return the position and momentum after `steps` steps, for unit mass and the gradient of the log density.

    The map is reversible and keeps volume, and its energy error is of second order. It stops early, with a momentum
    that is not finite, where the gradient is not.
    """
    slope = gradient(x)
    for _ in range(steps):
        p = p + 0.5 * step_size * slope
        if not np.isfinite(p).all():
            break
        x = x + step_size * p
        slope = gradient(x)
        p = p + 0.5 * step_size * slope
    return x, p


def mala(
    log_joint: LogJoint, variables: Variables, gradient: Gradient, *, scale: ArrayLike = 0.5, name: str = ""
) -> Update:
    """The Metropolis-adjusted Langevin algorithm. It is reversible with respect to the posterior.

    Parameters
    ----------
    gradient
        ``gradient(params, data)``: of the log joint, as an array for the variables or a dict by name. A wrong one
        costs speed, not correctness.
    scale
        The sd of the noise: one number, or one for each coordinate. The drift is ``scale**2 / 2`` times the gradient.
    """
    require(gradient, "gradient", "params", "data")

    @np.errstate(over="ignore", invalid="ignore")
    def move(block: Block, rng: np.random.Generator, scale: Floats, greedy: bool) -> Floats:
        def mean(x: Floats) -> Floats:
            return x + 0.5 * scale**2 * block.gradient(gradient, x)

        x, noise = block.start, rng.standard_normal(block.start.size)
        y = mean(x) + scale * noise

        def hastings() -> float:
            back = (x - mean(y)) / scale
            return 0.5 * float(noise @ noise - back @ back)

        return y if accepts(_gain(block, y), hastings, rng, greedy) else x

    return block_update("mala", move, log_joint, variables, scale, name)


def hmc(
    log_joint: LogJoint,
    variables: Variables,
    gradient: Gradient,
    *,
    scale: ArrayLike = 0.25,
    steps: int = 7,
    name: str = "",
) -> Update:
    """Hamiltonian Monte Carlo. It is reversible with respect to the posterior.

    Parameters
    ----------
    gradient
        As for `mala`. A trajectory can leave the support, where the gradient may be anything, NaN too, but must not
        raise.
    scale
        The leapfrog's step size. One for each coordinate has the effect of a diagonal mass matrix.
    steps
        Leapfrog steps in a trajectory.
    """
    require(gradient, "gradient", "params", "data")
    require_count("steps", steps, 1)

    @np.errstate(all="ignore")
    def move(block: Block, rng: np.random.Generator, scale: Floats, greedy: bool) -> Floats:
        x, p = block.start, rng.standard_normal(block.start.size)
        y, q = leapfrog(partial(block.gradient, gradient), x, p, scale, steps)
        return y if accepts(_gain(block, y), lambda: 0.5 * float(p @ p - q @ q), rng, greedy) else x

    return block_update("hmc", move, log_joint, variables, scale, name)


def _gain(block: Block, y: Floats) -> float:
    return block.log_density(y) - block.log_density(block.start) if np.isfinite(y).all() else -np.inf
