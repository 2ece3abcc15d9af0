"""Cut a pass into steps, wherever the params alone decide what comes next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mcmcdebug.loops.cutting.driver import Segment
from mcmcdebug.loops.cutting.replay_test import Approach, ReplayTest
from mcmcdebug.loops.state.places import Place
from mcmcdebug.source import syntax
from mcmcdebug.source.cells import lines_named


@dataclass(frozen=True)
class Step:
    """The statements of a pass from `first` up to `until`, and the walk that leads to them.

    Attributes
    ----------
    scale, first_scale
        The place that sets the size of its proposals, and the value with which the program starts it.
    joined
        Why it could not be cut further, if there was a call to.
    """

    first: int
    until: int
    moves: tuple[str, ...]
    segments: tuple[Segment, ...] = ()
    scale: Place | None = None
    first_scale: Any = None
    joined: str = ""


@dataclass(frozen=True)
class _Group:
    """The statements from `first` to `last` that move some params."""

    first: int
    last: int
    moves: frozenset[str]

    def __or__(self, other: "_Group") -> "_Group":
        return _Group(min(self.first, other.first), max(self.last, other.last), self.moves | other.moves)


class Cutter:
    """Finds the steps of a program that can be brought to the top of a pass by `approach`."""

    def __init__(self, replay: ReplayTest, approach: Approach) -> None:
        self.replay, self.approach = replay, approach
        self.nodes = [statement.node for statement in replay.runs.body.statements]
        self.draws = replay.runs.drew
        self.movers = sorted({position for found in replay.located for position in found.moved_by})

    def whole(self, joined: str = "") -> Step:
        """Return the whole pass as one step."""
        return Step(0, self.replay.length, self._moves(0, self.replay.length), joined=joined)

    def steps(self) -> list[Step]:
        """Return the steps, in order."""
        steps = [self.whole()]
        for before, after in pairwise(self._groups()):
            if segments := self._cut(before, after, [step.first for step in steps]):
                cut, last = segments[-1].until, steps.pop()
                steps.append(replace(last, until=cut, moves=self._moves(last.first, cut)))
                steps.append(Step(cut, last.until, self._moves(cut, last.until), segments))
            else:
                line = lines_named(self.replay.runs.body.file, self.nodes[self._first_draw(before, after)].lineno)
                steps[-1] = replace(steps[-1], joined=f"line {line} uses more of what comes before it than the params")
        return steps

    def _moves(self, first: int, until: int) -> tuple[str, ...]:
        moving = [found for found in self.replay.located if any(first <= at < until for at in found.moved_by)]
        return tuple(found.variable.name for found in moving)

    def _groups(self) -> list[_Group]:
        """Between two statements that move one param, or before one that draws nothing, the state may be half made."""
        groups: list[_Group] = []
        for position in self.movers:
            group = _Group(position, position, frozenset(self._moves(position, position + 1)))
            since = groups[-1].last if groups else -1
            is_fresh = any(since < at <= position for at in self.draws)
            while groups and self._belongs_with(group, groups, is_fresh):
                group |= groups.pop()
                is_fresh = is_fresh or not any(group.moves & other.moves for other in groups)
            groups.append(group)
        return groups

    def _belongs_with(self, group: _Group, earlier: list[_Group], is_fresh: bool) -> bool:
        has_drawn = any(at <= earlier[-1].last for at in self.draws)
        shared = group.moves & earlier[-1].moves
        return not is_fresh or not has_drawn or bool(shared and not self._is_accept_step(earlier[-1], shared))

    def _is_accept_step(self, group: _Group, names: frozenset[str]) -> bool:
        """Tell whether some pass leaves these params at the fractions that it found. A half made state would not."""
        found = [each for each in self.replay.located if each.variable.name in names]
        for one in self.replay.runs.passes:
            before, after = ([each.value(one, at) for each in found] for at in (group.first, group.last + 1))
            if before == after and all(np.any(value.array % 1) for value in before):
                return True
        return False

    def _first_draw(self, before: _Group, after: _Group) -> int:
        return min(at for at in (*self.draws, after.first) if at > before.last)

    def _cut(self, before: _Group, after: _Group, firsts: list[int]) -> tuple[Segment, ...]:
        """Return the walk to a statement between two groups at which the pass can be cut, if there is one."""
        latest = self._first_draw(before, after)
        used = set().union(*map(syntax.reads, self.nodes[latest : after.last + 1]))
        between = [node for node in self.nodes[before.last + 1 : latest] if syntax.binds(node)]
        feeding = [self.nodes.index(node) for node in syntax.feeding(between, used)]
        for cut in dict.fromkeys([*feeding[:1], latest, before.last + 1]):
            if all(cut in one.reached for one in self.replay.runs.passes):
                for skipped in self._to_skip(cut):
                    if self._leads_there(skipped, cut):
                        return self._segments(self._skipping_more(skipped, [*firsts, cut]), cut)
        return ()

    def _to_skip(self, cut: int) -> Iterator[frozenset[int]]:
        """Yield the statements to leave out on the way: all; those that hang on a draw; and none."""
        tainted: set[str] = set()
        hanging = set()
        holders = {holder.place.variable for found in self.replay.located for holder in found.variable.holders[cut]}
        for position, node in enumerate(self.nodes[:cut]):
            if position in self.draws or position in self.movers or syntax.reads(node) & tainted:
                hanging.add(position)
                tainted |= syntax.binds(node) - holders
        yield from dict.fromkeys([frozenset(range(cut)), frozenset(hanging), frozenset()])

    def _skipping_more(self, skipped: frozenset[int], bounds: list[int]) -> frozenset[int]:
        """To steer a step costs as much as to run it, so any that can be left out is."""
        for first, until in pairwise(bounds):
            more = skipped | set(range(first, until))
            if more != skipped and len(more) < bounds[-1] and self._leads_there(more, bounds[-1]):
                skipped = more
        return skipped

    def _leads_there(self, skipped: frozenset[int], cut: int) -> bool:
        approach = replace(self.approach, segments=self._segments(skipped, cut))
        return self.replay.repeats(approach, self.replay.length) and self.replay.mismatched(approach) == []

    def _segments(self, skipped: frozenset[int], cut: int) -> tuple[Segment, ...]:
        """The params are pinned after each segment, so one ends with each statement that is run and may move them."""

        def ends_segment(at: int) -> bool:
            is_skipped = at in skipped
            return at + 1 == cut or is_skipped != (at + 1 in skipped) or (at in self.movers and not is_skipped)

        return tuple(Segment(at + 1, at in skipped) for at in range(cut) if ends_segment(at))
