"""Open a study for a tool that is called by itself, outside `mcmcdebug.check`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcmcdebug.errors import Skip, UsageError
from mcmcdebug.guard import Guard
from mcmcdebug.model import Model
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Sampler
from mcmcdebug.seeds import Seed, root_seed
from mcmcdebug.settings import Settings
from mcmcdebug.study import Study


@contextmanager
def opened(model: Model, sampler: Sampler, rng: Seed, **options: Any) -> Iterator[Study]:
    """Yield a guarded study. What would make a check step aside is here a `UsageError`."""
    if not isinstance(model, Model):
        raise UsageError(f"model must be an md.Model, not {type(model).__name__}")
    if not isinstance(sampler, Sampler):
        raise UsageError(
            f"sampler must be an md.Sampler, whose updates can be called singly, not {type(sampler).__name__}"
        )
    settings = Settings(seed=root_seed(rng), **options)
    rig = Rig(model, sampler, Guard(settings.call_timeout))
    try:
        with rig.session():
            yield Study(rig, settings)
    except Skip as reason:
        raise UsageError(str(reason)) from None
