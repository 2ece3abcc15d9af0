"""Find the variable of a program that sets the size of a Metropolis step's proposals."""

from dataclasses import replace

import numpy as np

from mcmcdebug.loops.cutting.carried_state import Memory
from mcmcdebug.loops.cutting.cuts import Step
from mcmcdebug.loops.cutting.replay_test import ReplayTest
from mcmcdebug.loops.state.places import Place


def with_scale(replay: ReplayTest, memory: Memory, step: Step) -> Step:
    """Find what sets the size of a step's proposals: of the places that do, the one that is read latest."""
    approach = replace(memory.approach, segments=step.segments)
    if not _rejects(replay, step):
        return step
    steady = [place for place in replay.moments[0].seen[step.first] if place not in replay.changing]
    for place in [*memory.tuning, *(place for place in steady if not place.is_selection)]:
        if _is_positive(replay, place, step) and replay.is_scale(place, approach, step.until):
            first = replay.runs.starts.get(place) or replay.moments[0].seen[step.first][place]
            return replace(step, scale=place, first_scale=first.array.copy() if first.shape else first.array.item())
    return step


def _rejects(replay: ReplayTest, step: Step) -> bool:
    """Tell whether a step has left some number of a continuous param as it was."""
    for found in (found for found in replay.located if found.variable.name in step.moves):
        for one in replay.runs.passes:
            before, after = found.value(one, step.first).array, found.value(one, step.until).array
            if before.shape == after.shape and np.any((before == after) & (before != np.rint(before))):
                return True
    return False


def _is_positive(replay: ReplayTest, place: Place, step: Step) -> bool:
    value = replay.moments[0].seen[step.first].get(place)
    return value is not None and bool(np.all((value.array > 0) & np.isfinite(value.array)))
