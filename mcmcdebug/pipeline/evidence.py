"""Sort the checks' comparisons by what they are between, and see which ties are left to break."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mcmcdebug.checks import registry
from mcmcdebug.checks.check import Sides
from mcmcdebug.core.results import Comparison, UpdateFacts


@dataclass(frozen=True)
class Request:
    """A second look at one subject, by a check that compares these `sides`, at the statistic that another points to."""

    sides: Sides
    subject: str
    hint: Mapping[str, float]


@dataclass(frozen=True)
class Subject:
    """What is known about one update, the sweep or ``fit``."""

    name: str
    facts: UpdateFacts
    versus_density: Sequence[Comparison]
    versus_simulate: Sequence[Comparison]

    @property
    def matches_density(self) -> bool | None:
        """Whether it agrees with ``log_joint``; None if that is not known."""
        return _agreement(self.versus_density)

    @property
    def matches_simulate(self) -> bool | None:
        """Whether it agrees with ``simulate``; None if that is not known."""
        return _agreement(self.versus_simulate)

    @property
    def matches_neither(self) -> bool:
        """Whether it disagrees with both, so that it is wrong whatever they make of each other."""
        return self.matches_density is False and self.matches_simulate is False

    @property
    def disagreements(self) -> list[Comparison]:
        """The comparisons that it is proved to fail."""
        return [c for c in (*self.versus_density, *self.versus_simulate) if c.is_proof]

    @property
    def doubts(self) -> list[Comparison]:
        """The comparisons that it fails with no witness."""
        return [c for c in (*self.versus_density, *self.versus_simulate) if c.agrees is False and not c.is_proof]

    @property
    def leads(self) -> list[Comparison]:
        """What was measured against ``log_joint`` but proves nothing. It may place a fault, once one is known."""
        return [c for c in self.versus_density if c.agrees is not True and not c.is_proof]

    @property
    def hints(self) -> list[Mapping[str, float]]:
        """The statistics that its failed or doubtful comparisons point to."""
        return [c.hint for c in (*self.versus_density, *self.versus_simulate) if c.agrees is not True and c.hint]

    def moves(self, variables: Iterable[str]) -> bool:
        """Tell whether it moves any of these."""
        return not set(self.facts.variables).isdisjoint(variables)


@dataclass(frozen=True)
class Evidence:
    """The comparisons of ``log_joint`` with ``simulate``, which are about the `model`, and the rest by subject.

    `untestable` are the variables on which a check tried to compare those two, and could not. `lacks` is
    ``simulate`` or ``log_joint``, if the user wrote only the other.
    """

    model: Sequence[Comparison]
    subjects: Sequence[Subject]
    untestable: frozenset[str] = frozenset()
    model_is_right: bool = False
    lacks: str | None = None

    @classmethod
    def sort(
        cls, comparisons: Sequence[Comparison], facts: Mapping[str, UpdateFacts], untestable: Iterable[str] = ()
    ) -> "Evidence":
        """File each comparison under what its check declares."""
        filed: dict[Sides, list[Comparison]] = {sides: [] for sides in Sides}
        for comparison in (*comparisons, *(c.confirmation for c in comparisons if c.confirmation)):
            filed[_sides(comparison)].append(comparison)
        # The checks that break ties explain most, so their evidence comes first.
        filed[Sides.SAMPLER_AND_DENSITY].sort(key=lambda comparison: not registry.get(comparison.check).breaks_ties)

        def about(name: str, sides: Sides) -> list[Comparison]:
            return [comparison for comparison in filed[sides] if comparison.subject == name]

        subjects = [
            Subject(name, known, about(name, Sides.SAMPLER_AND_DENSITY), about(name, Sides.SAMPLER_AND_SIMULATE))
            for name, known in facts.items()
        ]
        return cls(filed[Sides.DENSITY_AND_SIMULATE], subjects, frozenset(untestable))

    @property
    def model_disagreements(self) -> list[Comparison]:
        """The comparisons in which ``log_joint`` and ``simulate`` differ."""
        return [comparison for comparison in self.model if comparison.agrees is False]

    @property
    def model_doubts(self) -> list[Comparison]:
        """Those, and the ones in which they may."""
        return [comparison for comparison in self.model if comparison.agrees is not True]

    def compared_on(self, subject: Subject) -> bool:
        """Tell whether ``log_joint`` was compared with ``simulate`` on anything that the subject moves."""
        return any(subject.moves(comparison.variables) for comparison in self.model)

    def settled_on(self, subject: Subject) -> bool:
        """Tell whether ``log_joint`` was measured to be the density of ``simulate`` in all that the subject moves."""
        exact = {name for c in self.model if c.agrees and c.witness and c.witness.kind == "law" for name in c.variables}
        return exact.issuperset(subject.facts.variables) and not self.model_doubts

    def requests(self) -> Iterator[Request]:
        """Ask for the experiments that could break a tie."""
        for subject in self.subjects:
            if subject.disagreements and self.settled_on(subject):
                continue
            hints = subject.hints
            # The audit alone cannot tell a wrong update from a wrong log_joint, nor sampling from a wrong simulate.
            if subject.disagreements and not subject.matches_neither and not self.model_disagreements:
                for variable in subject.facts.variables:
                    yield Request(Sides.DENSITY_AND_SIMULATE, variable, hints[0] if hints else {})
            watched = [c.hint for c in subject.versus_simulate if c.agrees and c.hint]
            hints = [hint for hint in (*hints, *self._model_hints(subject)) if hint not in watched]
            if hints and subject.matches_simulate:
                yield Request(Sides.SAMPLER_AND_SIMULATE, subject.name, hints[0])

    def _model_hints(self, subject: Subject) -> list[Mapping[str, float]]:
        return [c.hint for c in self.model_doubts if subject.moves(c.variables) and subject.name != "sampler"]


def _sides(comparison: Comparison) -> Sides:
    sides = Sides.DENSITY_AND_SIMULATE if comparison.subject == "log_joint" else registry.get(comparison.check).compares
    if sides is None:
        raise TypeError(f"the check {comparison.check} yields comparisons, and must declare what it `compares`")
    return sides


def _agreement(comparisons: Sequence[Comparison]) -> bool | None:
    """A proved disagreement outweighs any number of looks that saw none."""
    if any(comparison.is_proof for comparison in comparisons):
        return False
    return True if any(comparison.agrees for comparison in comparisons) else None
