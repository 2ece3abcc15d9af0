"""Run seeded tasks, here or in workers, with the same results either way."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from mcmcdebug import seeds
from mcmcdebug.rig import Rig
from mcmcdebug.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")


def run(
    task: Callable[[Rig, np.random.Generator, Item], Result],
    jobs: Sequence[tuple[np.random.SeedSequence, Item]],
    rig: Rig,
    settings: Settings,
    *,
    serial: bool,
    keep: bool,
) -> list[Result]:
    """Return ``task(rig, rng, item)`` for each (seed, item), in order."""
    with seeds.preserved(rig.private_streams):
        return [task(rig, rig.seeded(seed), item) for seed, item in jobs]
