"""The statistics of one variable. Their number is bounded however large it is, and they cover every coordinate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from mcmcdebug.core.values import Floats, coordinate
from mcmcdebug.structure.model.prior_sample import Variable, in_order_of_appearance

# A longer variable is summed up in this many stretches, with its first and last coordinates on their own.
MOST_COORDINATES, STRETCHES = 10, 6
# Up to this size the other coordinates are watched singly too. Beyond it their columns would cost more than the calls.
MOST_WATCHED = 100
# Together those get as much of the screen's attention as this many statistics, so that they raise few false leads.
WATCHED_WORTH = 4
# Neighbours this close, in prior standard deviations, are tied. Exact ties would depend on how values round.
TIE = 1e-4

Column = tuple[Literal["position", "log position", "spread", "other"], str, Floats, Floats | None]
"""The aspect, the subject, the values, and for a position the same values standardised."""


def squash(z: Floats) -> Floats:
    """Map to [-1, 1], nearly linearly for |z| < 1, and slowly enough to tell heavy tails apart."""
    z = np.clip(z, -1e100, 1e100)
    return np.asarray(z / np.sqrt(4 + z * z))


@dataclass(frozen=True)
class Summary:
    """Evaluates the statistics of one variable. It holds none of the prior sample's draws, so it is cheap to send."""

    name: str
    shape: tuple[int, ...] | None
    floor: float | None
    centre: Floats
    scale: Floats
    labels: Floats | None
    groups: tuple[tuple[str, slice], ...]
    form: Literal["plain", "renumbered", "sorted"] = "plain"
    unsigned: bool = False
    watched: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, variable: Variable, *, unordered: bool = False, unsigned: bool = False) -> "Summary":
        """Build the summary, blind to the order of labels or to signs if asked."""
        renumber = variable.canonical or (unordered and variable.labels is not None)
        form: Any = "renumbered" if renumber else "sorted" if unordered else "plain"
        draft = cls(variable.name, variable.shape, None, np.zeros(0), np.zeros(0), None, (), form, unsigned)
        if variable.shape is not None and (form != "plain" or unsigned):
            variable = replace(variable, draws=draft._reformed(variable.draws))
        centre, scale = variable.location
        draft = replace(draft, floor=variable.floor, centre=centre, scale=scale, labels=variable.labels)
        if variable.shape is None:
            return draft
        return replace(draft, groups=_groups(*draft._shown), watched=_watched(*draft._shown))

    @property
    def _shown(self) -> tuple[str, tuple[int, ...]]:
        """The name and the shape by which the coordinates are called."""
        if self.form == "sorted":
            return f"sorted({self.name})", (len(self.centre),)
        return self.name, self.shape or ()

    @property
    def cover(self) -> list[str]:
        """The subjects that between them take in every coordinate, as finely as any do."""
        if self.shape is None:
            return [f"the length of `{self.name}`"]
        size = len(self.centre)
        if size > MOST_WATCHED:
            return [name for name, part in self.groups if part.stop is not None and part.stop - part.start > 1]
        return [f"`{coordinate(*self._shown, index)}`" for index in range(size)]

    def crowd(self, subject: str) -> float:
        """Return how many statistics share the screen's attention with those of `subject`."""
        return max(1.0, len(self.watched) / WATCHED_WORTH) if subject in self.watched else 1.0

    def coordinates(self, values: Sequence[Any]) -> Floats:
        """Return a row for each value, on the scale where errors add up. The shape must be fixed."""
        return self._natural(self._reformed(np.array(values, dtype=float).reshape(len(values), -1)))

    def __call__(self, values: Sequence[Any]) -> Iterator[Column]:
        """Yield each statistic for a list of values of the variable."""
        if self.shape is None:
            yield from self._ragged([np.asarray(value, dtype=float).ravel() for value in values])
            return
        x = self._reformed(np.array(values, dtype=float).reshape(len(values), -1))
        natural = self._natural(x)
        unit = squash((natural - self.centre) / self.scale)
        position: Any = "position" if self.floor is None else "log position"
        has_spread = self.labels is None or len(self.labels) > 2
        for subject, part in self.groups:
            yield position, subject, natural[:, part].mean(axis=1), unit[:, part].mean(axis=1)
            if has_spread:
                yield "spread", subject, (unit[:, part] ** 2).mean(axis=1), None
        for subject, index in self.watched.items():
            yield position, subject, natural[:, index], None
            if self.labels is None:
                yield "spread", subject, unit[:, index] ** 2, None
        if x.shape[1] > 1:
            yield from self._patterns(x, natural, unit)

    def _patterns(self, x: Floats, natural: Floats, unit: Floats) -> Iterator[Column]:
        """Yield the statistics of how the coordinates stand to each other."""
        assert self.shape is not None
        whole = f"`{self.name}`"
        rows = unit.reshape(len(x), self.shape[0], -1) if self.shape[0] > 1 else unit[:, :, None]
        yield "other", f"the gap between neighbours in {whole}", np.abs(np.diff(rows, axis=1)).mean(axis=(1, 2)), None
        ties = np.abs(np.diff(natural, axis=1)) < TIE * self.scale[1:]
        yield "other", f"the number of ties between neighbours in {whole}", ties.mean(axis=1), None
        if self.labels is None:
            spread = natural.std(axis=1) / self.scale.mean()
            yield "other", f"the spread within {whole}", np.log(spread + 1e-4), None
            return
        shares = np.column_stack([(x == label).mean(axis=1) for label in self.labels])
        yield "other", f"the imbalance of the labels in {whole}", (shares**2).sum(axis=1), None
        yield "other", f"the number of labels in use in {whole}", (shares > 0).sum(axis=1).astype(float), None
        if len(self.labels) > 2:
            for label, share in zip(self.labels, shares.T, strict=True):
                yield "other", f"the share of {whole} that is {label:g}", share, None

    def _natural(self, x: Floats) -> Floats:
        return x if self.floor is None else np.log(np.maximum(x, 0) + self.floor)

    def _reformed(self, x: Floats) -> Floats:
        x = np.abs(x) if self.unsigned else x
        if self.form == "renumbered":
            return in_order_of_appearance(x)
        return np.sort(x, axis=1) if self.form == "sorted" else x

    def _ragged(self, values: list[Floats]) -> Iterator[Column]:
        """Only what ignores order: samplers that change the dimension need not keep components in any order."""
        yield "position", f"the length of `{self.name}`", np.array([float(x.size) for x in values]), None
        if self.labels is not None:  # labels may be numbered in any way too
            in_use = np.array([float(len(set(x.tolist()))) for x in values])
            yield "other", f"the number of labels in use in `{self.name}`", in_use, None
            return
        units = [squash((self._natural(np.abs(x) if self.unsigned else x) - self.centre) / self.scale) for x in values]
        yield "other", f"the average of `{self.name}`", np.array([u.sum() / max(u.size, 1) for u in units]), None
        yield "spread", f"`{self.name}`", np.array([u @ u / max(u.size, 1) for u in units]), None


def _watched(name: str, shape: tuple[int, ...]) -> dict[str, int]:
    """Return the coordinates that get a column though they have no group of their own."""
    size = math.prod(shape)
    if not MOST_COORDINATES < size <= MOST_WATCHED:
        return {}
    return {f"`{coordinate(name, shape, index)}`": index for index in range(1, size - 1)}


def _groups(name: str, shape: tuple[int, ...]) -> tuple[tuple[str, slice], ...]:
    size = math.prod(shape)
    singles = range(size) if size <= MOST_COORDINATES else (0, size - 1)
    groups = [(f"`{name}` on average", slice(None))] if size > 1 else []
    groups += [(f"`{coordinate(name, shape, index)}`", slice(index, index + 1)) for index in singles]
    if size > MOST_COORDINATES:
        edges = np.linspace(0, size, STRETCHES + 1).astype(int).tolist()
        flat = name if len(shape) == 1 else f"{name}.flat"
        groups += [(f"`{flat}[{a}:{b}]` on average", slice(a, b)) for a, b in pairwise(edges)]
        if len(shape) > 1 and 1 < shape[-1] <= STRETCHES:
            groups += [(f"`{name}[..., {k}]` on average", slice(k, None, shape[-1])) for k in range(shape[-1])]
    return tuple(groups)
