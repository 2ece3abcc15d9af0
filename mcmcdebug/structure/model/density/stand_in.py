"""Let the density of ``simulate`` serve as ``log_joint``, where the sampler can fairly be held to it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcmcdebug.core.model import ReadOffModel
from mcmcdebug.core.values import Case, Params, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model import data_use
from mcmcdebug.structure.model.density.change_of_variables import known_cases, simulated_density
from mcmcdebug.structure.model.density.density import SimulatedDensity
from mcmcdebug.structure.model.density.derived import derived_nodes
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.prior_sample import DRAWS, PriorSample, small_samples, usual_sample

# The checks evaluate it some thousands of times, and each call for random numbers takes about 30 microseconds.
MOST_CALLS = 300
# Sampling tests would evaluate it ten times as often again. If it takes more calls than this, only some replicates do.
QUICK_CALLS = 6
# Simulations with an ordinary generator, nearly all of which must get a finite density.
TRIED, FINITE = 20, 0.9


@dataclass(frozen=True)
class ReadOff:
    """The log density of ``simulate``, at each of the data sizes that are tested. At others it is NaN."""

    densities: tuple[SimulatedDensity, ...]

    def __call__(self, params: Params, data: Any) -> float:
        levels = []
        for density in self.densities:
            if math.isfinite(level := density(params, data)):
                return level
            levels.append(level)
        return -math.inf if -math.inf in levels else math.nan


def read_off(context: Context) -> ReadOffModel:
    """Return the model with a stand-in for the ``log_joint`` that it lacks, or raise `Declined`."""
    model, usual = context.user.model, context.once(usual_sample)
    first, calls = _usable(context, usual)
    densities: dict[int | None, SimulatedDensity] = {None: first}
    for prior in context.once(small_samples):
        with suppress(Declined):
            densities[prior.size] = _usable(context, prior)[0]
    unread, unsure = _unread(context, usual, first), dict(first.unsure)
    for density in densities.values():
        unsure = {**density.unread, **density.unsure, **unsure}
    if all(variable.constant or name in unread or name in first.derived for name, variable in usual.variables.items()):
        raise Declined(next(iter(unread.values()), "it draws no params"))
    states = {size: cases for size in densities if (cases := context.once(known_cases, size, DRAWS))}
    cases = states.get(None, usual.finite_cases)[:25]
    # A sampler may be meant for the posterior given only some of the data, the rest being held out or masked.
    ignored = data_use.unread_by_sampler(context, first, cases)
    if ignored and not context.once(data_use.sampler_ignores_data):
        why = f"no update seems to read {data_use.named(ignored, cases[0].data)}, which may be meant"
        unsure = dict.fromkeys(usual.variables, why) | unsure
    return ReadOffModel(
        model.simulate,
        ReadOff(tuple(densities.values())),
        simulate_data=model.simulate_data,
        statistics=model.statistics,
        unread=unread,
        unsure=unsure,
        states=states,
        affordable=QUICK_CALLS / max(calls, QUICK_CALLS),
    )


def _unread(context: Context, prior: PriorSample, density: SimulatedDensity) -> Mapping[str, str]:
    """Return the variables in which the density is not one that the sampler can be held to, each with the reason."""
    if density.derived and context.once(derived_nodes) is None:
        raise Declined(f"{quoted(density.derived)} may follow from other variables, or those from it")
    numbered = "`simulate` numbers its labels in a fixed way, which a sampler need not"
    return {name: numbered for name, variable in prior.variables.items() if variable.canonical} | dict(density.unread)


def _usable(context: Context, prior: PriorSample) -> tuple[SimulatedDensity, float]:
    """Return the density, and the calls for random numbers in one evaluation."""
    density = context.once(simulated_density, prior.size)
    cases = (context.once(known_cases, prior.size, DRAWS) or prior.finite_cases)[:TRIED]
    if np.mean([math.isfinite(context.user.guard.call("simulate", density, *case)) for case in cases]) < FINITE:
        raise Declined("replaying it does not give its own simulations a finite density")
    if (calls := _calls(context, density, cases[0])) > MOST_CALLS:
        raise Declined(f"each evaluation would take {calls:,} calls for random numbers, which is too slow")
    return density, calls


def _calls(context: Context, density: SimulatedDensity, case: Case) -> int:
    """Count them for the second evaluation at a state, as most are near the last."""
    for _ in range(2):
        calls = density.probe.replayer.calls
        context.user.guard.call("simulate", density, *case)
    return density.probe.replayer.calls - calls
