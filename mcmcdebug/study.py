"""What the checks of one run share: the user's code, the settings, seeds, workers, and work that is done once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mcmcdebug import parallel, seeds
from mcmcdebug.errors import Skip, UserCodeError
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Update
from mcmcdebug.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")


class Study:
    """One run. Use it inside ``rig.session()``.

    Attributes
    ----------
    broken
        Functions that have crashed, hung or changed the data, and so are not to be called again.
    hung
        Whether one of them hung.
    unseen
        For each update that the audit could judge, the share of the usual replicates that it still needs.
    serial
        Set when the user's code keeps state that we cannot seed. Each worker would get a copy of it, and repeat the
        others' draws.
    """

    def __init__(self, rig: Rig, settings: Settings, announce: Callable[[str], None] = lambda text: None) -> None:
        self.rig, self.settings, self.announce = rig, settings, announce
        self.broken: set[str] = set()
        self.hung = False
        self.unseen: dict[str, float] = {}
        self.serial = False
        self._done: dict[Callable[..., Any], Any] = {}

    def rng(self, *names: str | int) -> np.random.Generator:
        """Return the generator for one named piece of work, and seed ``np.random`` and ``random`` to go with it."""
        return self.rig.seeded(seeds.derive(self.settings.seed, *names))

    def once(self, work: Callable[["Study"], Result]) -> Result:
        """Return ``work(self)``, which is only ever run once, even if it fails."""
        if work not in self._done:
            with seeds.preserved(self.rig.private_streams):
                try:
                    self._done[work] = work(self)
                except (Skip, UserCodeError) as error:
                    self._done[work] = error
        if isinstance(self._done[work], Exception):
            raise self._done[work]
        return self._done[work]  # type: ignore[no-any-return]

    def known(self, work: Callable[["Study"], Result]) -> Result | None:
        """Return what ``once(work)`` gave, if it has been run and did not fail."""
        result = self._done.get(work)
        return None if isinstance(result, Exception) else result

    def map(
        self,
        task: Callable[[Rig, np.random.Generator, Item], Result],
        items: Sequence[Item],
        *names: str | int,
        keep: bool = False,
    ) -> list[Result]:
        """Return ``task(rig, rng, item)`` for each item, using the workers.

        Each item has its own seed, from `names` and its position, so the results do not depend on how many workers
        there are. With `keep`, finished results are saved for ``resume``.
        """
        jobs = [(seeds.derive(self.settings.seed, *names, index), item) for index, item in enumerate(items)]
        return parallel.run(task, jobs, self.rig, self.settings, serial=self.serial, keep=keep)

    def chosen(self, update: Update) -> bool:
        """Tell whether this update is to be tested."""
        return self.settings.updates is None or update.name in self.settings.updates

    def require_sound(self) -> None:
        """Step aside if a whole sweep or fit cannot be run."""
        if self.broken:
            raise Skip(f"{', '.join(sorted(self.broken))} must be mended first")
