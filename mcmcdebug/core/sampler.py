"""The user's sampler: a list of updates, or one function that does the whole run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import Finding
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.signatures import example, keyword, name_of, require
from mcmcdebug.core.values import Case, Params

# Other things that a finding can blame; an update must not be mistaken for one of them.
RESERVED = ("fit", "sampler", "log_joint", "simulate", "model")
# Draws in a fit that is made only to see what it does: whether it runs, seeds itself or calls log_joint.
PROBE_DRAWS = 20


@dataclass(frozen=True)
class Update:
    """One step of a sampler, with what we cannot observe about it. A bare function will do where that is nothing.

    Parameters
    ----------
    fn
        ``fn(params, data, rng)``: returns a dict of new values, or None after changing `params` in place.
    name
        By default, the function's.
    scale
        The name of the keyword argument of `fn` that sets its step size, for `tune`.
    greedy
        The same update with chance replaced by greed: it must never lower the log joint.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    name: str = ""
    scale: str | None = None
    greedy: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        require(self.fn, "update")
        if self.greedy is not None:
            require(self.greedy, "update")
        object.__setattr__(self, "name", self.name or name_of(self.fn))
        if self.scale is not None and keyword(self.fn, self.scale) is None:
            raise UsageError(f"scale={self.scale!r} must name a keyword argument of `{self.name}`")

    def __call__(self, params: Any, data: Any, rng: np.random.Generator, **options: Any) -> Any:
        return delegate(self.fn, params, data, rng, **options)


class Sampler:
    """Updates that are applied in order. One pass through them is a sweep.

    Parameters
    ----------
    updates
        Functions or `Update` objects.
    init
        ``init(data, rng) -> params``. By default, chains start from the params of a fresh ``simulate``.
    load, read
        ``load(params, data) -> obj`` builds the sampler's own object, which the updates then get in place of params.
        ``read(obj) -> params`` gets them back.
    collapsed
        Variables that ``simulate`` draws and the sampler integrates out.
    fixed
        Variables that the sampler conditions on and is not meant to move.
    """

    def __init__(
        self,
        updates: Iterable[Callable[..., Any]],
        *,
        init: Callable[[Any, np.random.Generator], Params] | None = None,
        load: Callable[[Params, Any], Any] | None = None,
        read: Callable[[Any], Params] | None = None,
        collapsed: Iterable[str] = (),
        fixed: Iterable[str] = (),
    ) -> None:
        listed = list(updates) if isinstance(updates, Iterable) and not isinstance(updates, str) else []
        if not listed:
            raise UsageError(f"updates must be a list of one or more functions{example('update')}")
        if (load is None) != (read is None):
            raise UsageError("load and read go together: load(params, data) -> obj, and read(obj) -> params")
        for role, function in {"init": init, "load": load, "read": read}.items():
            if function is not None:
                require(function, role)
        self.updates = _named_apart([u if isinstance(u, Update) else Update(u) for u in listed])
        self.init, self.load, self.read = init, load, read
        self.collapsed, self.fixed = _names(collapsed), _names(fixed)


Memory = Mapping[Any, Any]
"""What a chain holds besides its params, by name."""


class Moment(NamedTuple):
    """The start of one sweep, late in a long run. `memory` is what the chain then held that a fresh one would not."""

    number: int
    case: Case
    memory: Memory


class ProgramSteps(Sampler):
    """The steps that were found in a program. The user has no name for them, so they cannot be written into a test.

    Attributes
    ----------
    moments
        From late in the program's own run.
    on_ageless
        Where the params are all its state: what to call with the steps whose late passes are seen to be like the first.
    whole_pass, step_reached
        All the steps in one call, which costs less; and for a chain that has failed in it, the index of the step.
    only_noise_ages
        Whether its passes differ, for all that was seen, only in taking other numbers that were drawn in advance.
    whole, thins
        The program, run from its own start, and whether it stores only some of its passes.
    compiled
        The same as numba compiles it, if that does not give what its Python does.
    """

    only_noise_ages = False
    on_ageless: Callable[[Iterable[Update]], None] | None = None
    whole_pass: Update
    step_reached: Callable[[Any], int]
    moments: tuple[Moment, ...] = ()
    whole: "WholeRun"
    thins = False
    compiled: "WholeRun | None" = None


@dataclass(frozen=True)
class WholeRun:
    """A sampler that can only be run whole.

    Parameters
    ----------
    fit
        ``fit(data, draws, rng)``: returns ``{name: array with `draws` rows}`` or `Draws`, after its own warm-up.
    """

    fit: Callable[[Any, int, np.random.Generator], Any]

    def __post_init__(self) -> None:
        require(self.fit, "fit")


class Opening(NamedTuple):
    """A program as the checks see it, a note that says how it was understood, and what its own run showed."""

    sampler: Sampler | WholeRun
    note: Finding | None
    findings: tuple[Finding, ...] = ()


class Unopened(ABC):
    """A program that has yet to be cut into updates. The session opens it, so no check ever meets one."""

    @abstractmethod
    def open(self, model: Model, settings: Settings) -> Opening:
        """Find the program's steps. Raise `UserCodeError` if it fails before they can be found."""


AnySampler = Sampler | WholeRun | Unopened


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _named_apart(updates: list[Update]) -> tuple[Update, ...]:
    taken, named = set(RESERVED), []
    for update in updates:
        name, count = update.name, 1
        while name in taken:
            count += 1
            name = f"{update.name}_{count}"
        taken.add(name)
        named.append(replace(update, name=name))
    return tuple(named)
