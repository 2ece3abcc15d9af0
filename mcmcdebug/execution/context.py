"""What the checks of one run share: the user's code, the settings, seeds, workers, and what is known so far."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.codes import FAILURES
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.model import Terms
from mcmcdebug.core.results import CheckLog, Comparison, Finding
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.parallel import pools, tasks
from mcmcdebug.execution.user_code import UserCode

Item = TypeVar("Item")
Result = TypeVar("Result")


class Inference:
    """Something learnt by watching the user's code. The context reads two things off those that `once` has kept."""

    def failed(self) -> frozenset[str]:
        """Return the functions that crashed or hung while they were watched."""
        return frozenset()

    def repeats(self) -> bool:
        """Tell whether the code gave the same results from the same seeds."""
        return True


class Progress:
    """Shows nothing. A way in that has somewhere to show progress overrides these."""

    def working_on(self, text: str) -> None:
        """Name the work in hand."""

    def reached(self, share: float) -> None:
        """Give the share of the run that is done."""

    def expect(self, text: str, seconds: float) -> None:
        """Say, before it starts, how long a piece of work should take."""

    def found(self, text: str) -> None:
        """Give a result as soon as it is known, ahead of the report."""


@dataclass(frozen=True, eq=False)
class Context:
    """One run. A check changes nothing here: it yields records, which the session adds to `logs`."""

    user: UserCode
    settings: Settings
    logs: Mapping[str, CheckLog] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    _cluster: pools.Pool | None = field(default_factory=pools.cluster_in_use, init=False)
    _done: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A worker is sent all that has been worked out, but no records, and has no workers of its own."""
        alone = Context(self.user, replace(self.settings, n_jobs=1))
        return vars(alone) | {"_cluster": None, "_done": self._done}

    @property
    def has_workers(self) -> bool:
        """Whether `map` may use other processes."""
        return self._cluster is not None or self.settings.n_jobs != 1

    @property
    def terms(self) -> Terms:
        """What reports call the model's parts."""
        return self.user.model.terms

    @property
    def broken(self) -> frozenset[str]:
        """The functions that have crashed, hung or changed the data, and so are not to be called again."""
        reported = {finding.culprit for finding in self.records(Finding) if finding.code in FAILURES}
        return frozenset(reported).union(*(inference.failed() for inference in self._inferences()))

    @property
    def has_fault(self) -> bool:
        """Whether the sampler is known to be wrong. The search for further faults can then be brief."""
        proofs = (c for c in self.records(Comparison) if c.is_proof and c.check != "density")
        return any(proofs) or any(
            f.witness.stands_alone for f in self.records(Finding) if f.severity == "fault" and f.witness
        )

    def records(self, kind: type[Result]) -> list[Result]:
        """Return the records of one kind that the checks have yielded so far."""
        return [record for log in self.logs.values() for record in log.records if isinstance(record, kind)]

    def rng(self, *names: str | int) -> np.random.Generator:
        """Return the generator for one named piece of work, and seed ``np.random`` and ``random`` to go with it."""
        return self.user.seeded(seeds.derive(self.settings.seed, *names))

    def once(self, work: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return ``work(self, *arguments)``, which is only ever run once, even if it fails."""
        key = work, *arguments
        if key not in self._done:
            with seeds.preserved(self.user.private_streams):
                try:
                    self._done[key] = work(self, *arguments)
                except Exception as error:
                    self._done[key] = error
        if isinstance(self._done[key], Exception):
            raise self._done[key]
        return self._done[key]  # type: ignore[no-any-return]

    def known(self, work: Callable[..., Result], *arguments: Hashable) -> Result | None:
        """Return what `once` gave, if the work has been run and did not fail."""
        result = self._done.get((work, *arguments))
        return None if isinstance(result, Exception) else result

    def map(
        self,
        task: Callable[[UserCode, np.random.Generator, Item], Result],
        items: Sequence[Item],
        *names: str | int,
        keep: bool = False,
    ) -> list[Result]:
        """Return ``task(user, rng, item)`` for each item, using the workers.

        Each item has its own seed, from `names` and its position, so the results do not depend on how many workers
        there are. With `keep`, finished results are saved for ``resume``.
        """
        jobs = [(seeds.derive(self.settings.seed, *names, index), item) for index, item in enumerate(items)]
        # Each worker would get a copy of any state that we cannot seed or restore, and repeat the others' draws.
        memos = self.user.guard.memos
        serial = memos.leaks or bool(memos.slots) or not all(inference.repeats() for inference in self._inferences())
        return tasks.run(task, jobs, self.user, self.settings, cluster=self._cluster, serial=serial, keep=keep)

    def chosen(self, update: Update) -> bool:
        """Tell whether this update is to be tested."""
        return self.settings.updates is None or update.name in self.settings.updates

    def require_unbroken(self) -> None:
        """Skip the check if a whole sweep or fit cannot be run."""
        if self.broken:
            raise Skip(f"{', '.join(sorted(self.broken))} must be mended first")

    def _inferences(self) -> Iterator[Inference]:
        return (result for result in self._done.values() if isinstance(result, Inference))
