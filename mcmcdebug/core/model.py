"""The user's model: a way to draw from the joint distribution, and its density."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.marks import Line
from mcmcdebug.core.signatures import example, keyword, require
from mcmcdebug.core.values import Case, Params


class Terms(NamedTuple):
    """What reports call the model's parts. A kernel's author has no ``log_joint``, and no truth.

    `implied` heads the values that the density implies, in a table.
    """

    density: str = "log_joint"
    level: str = "the log joint"
    truth: str = "the truth"
    implied: str = "log_joint"


@dataclass(frozen=True)
class Given:
    """Stands in for ``simulate`` where all that there is to work with is one state."""

    params: Params
    data: Any

    def __call__(self, rng: np.random.Generator) -> tuple[Params, Any]:
        return self.params, self.data


@dataclass(frozen=True)
class Visited(Given):
    """Stands in for ``simulate`` with states that are no exact draws, such as those along the sampler's own chain."""

    cases: tuple[Case, ...]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Visited":
        """Hand out any of `cases`, each as often."""
        return cls(*cases[0], tuple(cases))

    def __call__(self, rng: np.random.Generator) -> tuple[Params, Any]:
        return self.cases[rng.integers(len(self.cases))]


@dataclass(frozen=True)
class Model:
    """Two descriptions of one joint distribution of params and data. Either will do; both tell most.

    Parameters
    ----------
    simulate
        ``simulate(rng) -> (params, data)``: an exact draw. If it takes ``data_size``, with the usual size as its
        default, small data sets are tested too. Without it, `check` needs your real data.
    log_joint
        ``log_joint(params, data) -> float``, up to a constant; ``-inf`` outside the support. Without it, `check`
        reads the density off `simulate`.
    simulate_data
        ``simulate_data(params, data, rng) -> data``, for the posterior predictive check.
    statistics
        Functions ``f(params, data) -> float`` by name. They are tested along with our own.
    """

    simulate: Callable[..., tuple[Params, Any]] | None = None
    log_joint: Callable[[Params, Any], float] | None = None
    _: KW_ONLY
    simulate_data: Callable[[Params, Any, np.random.Generator], Any] | None = None
    statistics: Mapping[str, Callable[[Params, Any], float]] = field(default_factory=dict)

    terms: ClassVar[Terms] = Terms()

    def __post_init__(self) -> None:
        if self.simulate is None and self.log_joint is None:
            raise UsageError(f"a model needs simulate, log_joint or both{example('simulate')}")
        for role in ("simulate", "log_joint", "simulate_data"):
            if getattr(self, role) is not None:
                require(getattr(self, role), role)
        for statistic in self.statistics.values():
            require(statistic, "statistic")

    @property
    def lacks(self) -> Literal["simulate", "log_joint"] | None:
        """The part that the user did not write, whether or not something of ours stands in for it."""
        if self.simulate is None or isinstance(self.simulate, Given):
            return "simulate"
        return "log_joint" if self.log_joint is None else None

    @property
    def density_share(self) -> float:
        """The share of their replicates at which sampling tests can afford to call `log_joint`."""
        return float(self.log_joint is not None)

    def gap(self, names: Iterable[str], *, or_doubt: bool = False) -> str | None:
        """Say why `log_joint` is not the density in one of these variables, or with `or_doubt`, why it may not be."""
        return None

    @property
    def simulator(self) -> Callable[..., tuple[Params, Any]]:
        """`simulate`, for a caller that cannot do without it."""
        if self.simulate is None:
            raise UsageError(f"this needs a model with a simulate{example('simulate')}")
        return self.simulate

    @property
    def data_size(self) -> int | None:
        """The usual size of the data, if `simulate` lets us choose another."""
        parameter = None if self.simulate is None else keyword(self.simulate, "data_size")
        return int(parameter.default) if parameter and isinstance(parameter.default, int | np.integer) else None


@dataclass(frozen=True, kw_only=True)
class ReadOffModel(Model):
    """A model whose `log_joint` we read off its `simulate`. The two are one witness.

    Attributes
    ----------
    unread, unsure
        The variables in which it is not the density, and those in which it may not be, each with the reason.
    states
        By data size, the only simulations at whose data it can be evaluated. As a rule any will do, and this is empty.
    """

    unread: Mapping[str, str] = field(default_factory=dict)
    unsure: Mapping[str, str] = field(default_factory=dict)
    states: Mapping[int | None, tuple[Case, ...]] = field(default_factory=dict, repr=False)
    affordable: float = 0.0

    terms = Terms(density="simulate", implied="implied by simulate")

    @property
    def lacks(self) -> Literal["log_joint"]:
        return "log_joint"

    @property
    def density_share(self) -> float:
        return 0.0 if self.is_partial else self.affordable

    @property
    def is_partial(self) -> bool:
        """Whether it is the density only in some variables, or at some data."""
        return bool(self.unread or self.unsure or self.states)

    def gap(self, names: Iterable[str], *, or_doubt: bool = False) -> str | None:
        for name in names:
            if name in self.unread:
                return f"the density of `{name}` could not be read: {self.unread[name]}"
            if or_doubt and name in self.unsure:
                return f"the density that was read may not hold for `{name}`: {self.unsure[name]}"
        return None


class KnownModel(Model):
    """One of our own targets. It is right, so any disagreement is the sampler's."""

    terms = Terms("log_density", "the log density", "an exact draw", "log_density")


class Rejection(NamedTuple):
    """Why a state has no density. `by_bound` says that it breaks a declared bound, which no underflow explains."""

    variables: tuple[str, ...]
    reason: str
    line: Line
    by_bound: bool


class ForeignDensity(ABC):
    """A ``log_joint`` in another language. It speaks for its own text, and a sampler goes wherever it is finite."""

    @abstractmethod
    def __call__(self, params: Params, data: Any) -> float:
        """Return the log density."""

    @abstractmethod
    def lines_using(self, variable: str, *, with_data: bool) -> list[Line]:
        """Return the lines that compute with a variable, and last any that declares it.

        Those that use the data come first or last, as asked.
        """

    @abstractmethod
    def rejection(self, params: Params, data: Any) -> Rejection | None:
        """Say why the density is 0 at a state, if that is known."""
