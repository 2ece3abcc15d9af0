"""An update as a deterministic function of a vector and a tape."""

import copy
import math
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Memory, Update
from mcmcdebug.core.seeds import fingerprint
from mcmcdebug.core.values import ROUNDING_64, Case, Floats, Params, clone, coordinate, leaves, with_values
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.sampler.groups import UpdateGroup
from mcmcdebug.structure.sampler.traits import moved
from mcmcdebug.tape.draw import Draw, Key
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.redirect import Redirect
from mcmcdebug.tape.tape import Untaped

Indices = NDArray[np.intp]

# Finite differences and bisection are good to about 1e-7. Harmless devices, such as a jitter on a diagonal, give errors
# up to about 1e-4, and half a unit in a shape of 1,000 gives 1e-2.
TOLERANCE = 5e-4
# The same where the state or the data are in float32.
SINGLE_TOLERANCE = 2e-2
# A measurement whose own error may be above this is not used.
NOISE = 2e-5
# A loop that steering has made endless is stopped after this many draws, or fewer once its usual length is known.
MOST_DRAWS = 20_000
# A call that draws more often than this is dear: it counts as several, and none is spent on a plot.
DEAR = 1000


class Unauditable(Exception):
    """No rule's conditions hold. The message says why, and what would change that."""


class Unmeasurable(Exception):
    """One measurement cannot be made, though others may be."""


class Rejected(Unmeasurable):
    """The move is too unlikely to be measured, which is ordinary."""


class Missed(Rejected):
    """The same, from a rule that is known to fit, so that no other need be asked."""


class Refuted(Unmeasurable):
    """What a rule takes for granted of the call is seen to be false, so its earlier trials are void too."""


class Trace(NamedTuple):
    """The new values of the block, and the draws that led to them. `resized` holds the params if a size changed."""

    y: Floats
    draws: list[Draw]
    resized: Params | None = None

    @property
    def keys(self) -> list[Key]:
        """The tape's entries, in the order that they were drawn."""
        return [key for draw in self.draws for key in draw.keys]

    @property
    def sites(self) -> tuple[int, ...]:
        """The places that drew, in order."""
        return tuple(draw.site for draw in self.draws)

    @property
    def outcome(self) -> tuple[bytes, tuple[int, ...]]:
        """What tells one path from another: the result, and the sites that were passed."""
        return self.y.tobytes(), self.sites

    def draw_of(self, key: Key) -> Draw:
        """Return the draw that took an entry."""
        return next(draw for draw in self.draws if draw.site == key[0] and 0 <= key[1] - draw.start < draw.size)


class Probe:
    """One group at one case. `x` is the case's own value of the block: the variables that the group moves."""

    depth = 0
    """How many times the call was cut to give this one."""
    most_draws = MOST_DRAWS

    def __init__(
        self,
        user: UserCode,
        redirect: Redirect,
        group: UpdateGroup,
        case: Case,
        ignored: tuple[str, ...],
        memory: Memory,
    ) -> None:
        self.memory = memory
        self.user, self.redirect, self.group, self.ignored = user, redirect, group, ignored
        self.terms = user.model.terms
        self.tolerance = SINGLE_TOLERANCE if any(leaf.dtype == np.float32 for leaf in leaves(case)) else TOLERANCE
        self._updates = [_as_python(update, redirect) for update in group.updates]
        self._settle(Case(case.params, clone(case.data)))

    def _settle(self, case: Case) -> None:
        self.case = case
        self.shapes = {name: np.shape(case.params[name]) for name in self.group.variables}
        self._sizes = sizes = [math.prod(shape) for shape in self.shapes.values()]
        ends = accumulate(sizes)
        self.parts = {name: slice(end - size, end) for name, size, end in zip(self.shapes, sizes, ends, strict=True)}
        self.x = self.vector(case.params)

    def after(self, trace: Trace) -> Self:
        """Return the same probe, at the state that a run led to."""
        there = copy.copy(self)
        if trace.resized is None:
            there.x = trace.y
        else:
            there._settle(Case(trace.resized, self.case.data))
        return there

    def with_block(self, variables: tuple[str, ...]) -> Self:
        """Return the same probe, with other variables in `x`."""
        other = copy.copy(self)
        other.group = replace(self.group, variables=variables)
        other._settle(self.case)
        return other

    def params(self, x: Floats) -> Params:
        """Return the case's params with the block set to `x`."""
        return self.case.params | {n: with_values(self.case.params[n], x[part]) for n, part in self.parts.items()}

    def variable(self, index: int) -> str:
        """Name the variable that a coordinate of the block belongs to."""
        return next(name for name, part in self.parts.items() if index < part.stop)

    def name(self, index: int) -> str:
        """Name one coordinate of the block."""
        name = self.variable(index)
        return coordinate(name, self.shapes[name], index - self.parts[name].start)

    def log_p(self, x: Floats) -> float:
        """Evaluate ``log_joint``; NaN where it raises."""
        return self.user.log_joint_or_nan(self.params(x), self.case.data)

    def gain(self, x: Floats, y: Floats) -> float:
        """Return the change in ``log_joint``, which must be finite."""
        if not np.isfinite(gain := self.log_p(y) - self.log_p(x)):
            raise Unmeasurable(f"its draws lie where {self.terms.density} is not finite")
        return gain

    def moves(self, trace: Trace) -> bool:
        """Tell whether a run from `x` changed anything."""
        return trace.resized is not None or bool(changed(self.x, trace.y).size)

    def result(self, x: Floats, steer: Steer) -> Floats:
        """Apply the group once, where it must not change the size of the state."""
        trace = self.run(x, steer)
        if trace.resized is not None:
            raise Unmeasurable("it changes the size of the state")
        return trace.y

    def run(self, x: Floats, steer: Steer, *, watch: bool = False) -> Trace:
        """Apply the group once. With `watch`, see that no draw bypasses the tape."""
        before = self.params(x)
        if not self.user.forms.is_misled(self.group.members):
            before = self.user.refreshed(before, self.case.data)
        try:
            chain = self.user.start(before, self.case.data, self.memory)
            streams = fingerprint([self.redirect.generator]) if watch else None
            self.redirect.recorder.rewind(steer, self.most_draws)
            with self.redirect.active(*([chain.state] if self.user.load else [])):
                chain.sweep(self.redirect.generator, self._updates)
            if watch and streams != fingerprint([self.redirect.generator]):
                raise Unauditable("some of its draws cannot be steered; draw from `rng`")
            after = chain.params()
        except Untaped as reason:
            raise Unmeasurable(str(reason)) from None
        except UserCodeError as error:  # our steering may be to blame, so it is no fault
            kind = Unauditable if error.hung else Unmeasurable
            raise kind(f"when its draws are steered it {error.problem}") from None
        if moved(before, {n: v for n, v in after.items() if n not in self.parts and n not in self.ignored}):
            raise Unauditable("now and then it moves a variable that it was not seen to move at first")
        resized = [np.size(after[name]) for name in self.parts] != self._sizes
        return Trace(self.vector(after), self.redirect.recorder.draws, after if resized else None)

    def vector(self, params: Params) -> Floats:
        """Return the variables that the update moves, as one vector."""
        return np.concatenate([np.empty(0), *(np.asarray(params[name]) for name in self.parts)], axis=None, dtype=float)


def _as_python(update: Update, redirect: Redirect) -> Update:
    """Put the Python of a numba function in its place."""
    function: Any = redirect.stand_in(update.fn)
    return update if function is update.fn else Update(function, name=update.name)


def changed(x: Floats, y: Floats) -> Indices:
    """Return the coordinates that differ by more than rounding. If the sizes differ, all of `y`'s do."""
    if x.shape != y.shape:
        return np.arange(max(len(y), 1))
    return np.flatnonzero((x != y) & ~(np.abs(y - x) < ROUNDING_64 * np.abs(x)))
