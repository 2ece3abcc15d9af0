"""Tell whether ``simulate`` overflows because its priors are vague, and find how far to truncate them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Case, Floats, clone, flatten, leaves, same
from mcmcdebug.execution.truncated_priors import EXTREME, Steered, TruncatedPriors, is_flat, magnitude
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.tape import FARTHEST, Tape, Untaped
from mcmcdebug.tape.windows import Windows, place_of, spans_magnitudes, window

# A law is vague if it is wider than a window of this reach: an sd of over 10, or four orders of magnitude.
VAGUE = 10.0
# The reach for states like those of real data, and those that are tried for exact tests, the widest first.
MODERATE, REACHES = 3.0, (1e4, 1e2, VAGUE)
# Simulations that are looked at. Truncation is tried if over `RARE` of them overflow, and serves if few then do.
RUNS, RARE, FEW = 32, 0.02, 0.25
# Data sets that are all one value are passed over, if at least this many of those simulations give others.
FEWEST_VARIED = 3
# A coefficient that is often beyond this saturates any link to counts or labels, even where nothing overflows.
SATURATING = 30.0


def is_suspect(user: UserCode, cases: Sequence[Case], levels: Iterable[float]) -> bool:
    """Tell whether some simulations, with these log joints, look as if their priors were vague."""
    if np.mean([_overflows(user, *pair) for pair in zip(cases, levels, strict=True)]) > RARE:
        return True
    arrays = zip(*(leaves(case.data) for case in cases), strict=False)
    drawn = (first for first, *others in arrays if not all(same(first, other) for other in others))
    outcomes = (leaf for leaf in drawn if leaf.size > 1 and leaf.min() >= -1)
    lowest = [flatten(case.params).min(initial=0.0) for case in cases]
    is_saturated = bool(np.quantile(lowest, FEW) < -SATURATING)
    return is_saturated and any(np.array_equal(leaf, np.rint(leaf)) for leaf in outcomes)


def _overflows(user: UserCode, case: Case, level: float) -> bool:
    """Infinity is no overflow where the log joint can bear it; and -inf that is returned on purpose is none either."""
    params, numbers = np.abs(flatten(case.params)), np.abs(flatten(case))
    if np.any((numbers > EXTREME) & (np.isfinite(numbers) | ~np.isfinite(level))):
        return True
    if np.any((params > 0) & (params < EXTREME**-2)):
        return True
    if math.isfinite(level) or user.model.lacks:
        return False
    flags: list[str] = []
    with np.errstate(over="call", divide="call", call=lambda kind, _: flags.append(kind)):
        try:
            user.log_joint(*case)
        except UserCodeError as error:
            return error.may_be_overflow
    return bool(flags)


def truncation(user: UserCode, rng: np.random.Generator) -> TruncatedPriors | None:
    """Return how to truncate the priors, or None if none is vague or that does not help."""
    trials = _Trials(user, int(rng.integers(2**31)))
    try:
        return trials.truncation()
    except Untaped:
        return None


class _Trials:
    """Runs ``simulate`` on tapes."""

    def __init__(self, user: UserCode, seed: int) -> None:
        self.user, self.seed, self.steered = user, seed, Steered(user.model.simulator)
        self.calm = Windows(None, MODERATE)

    def truncation(self) -> TruncatedPriors | None:
        """A truncated draw must have a fixed law, or the truncation would change the law of its parents."""
        roots = self._roots()
        ranges = {place: self._ranges(place, MODERATE) for place in roots}
        places = [place for place, draw in roots.items() if ranges[place] or spans_magnitudes(draw, VAGUE).any()]
        self.calm = Windows(dict.fromkeys(places, MODERATE))
        if not places or self._sound(self.calm) is None:
            return None
        moderate = {name: ends for place in places for name, ends in ranges[place].items()}
        for reach in (*REACHES, MODERATE):
            truncated = [place for place in places if ranges[place] and window(roots[place], reach)]
            wide, boxes = Windows(dict.fromkeys(truncated, reach)), [self._ranges(place, reach) for place in truncated]
            if (cases := self._sound(wide)) and all(boxes) and not (reach > VAGUE and self._saturates(cases)):
                break
        box = {name: ends for some in boxes for name, ends in some.items()}
        return _choosing_data(TruncatedPriors(self.steered, self.calm, wide, box, moderate), cases or [])

    def _run(self, steer: Steer) -> Case | None:
        self.user.calls["simulate"] += 1
        try:
            params, data = self.user.guard.call("simulate", self.steered, self.user.model.simulator, steer)
        except UserCodeError as error:  # we chose the draws, so it is no fault
            if error.hung:
                raise
            return None
        return Case(clone(dict(params)), clone(data))

    def _roots(self) -> dict[Hashable, Draw]:
        """Return a draw for each place whose law is vague, and is the same in every run."""
        laws: dict[Hashable, list[list[Draw]]] = {}
        for number in range(4):
            self._run(self.calm(Tape(self.seed + number)))
            for draw in self.steered.draws:
                laws.setdefault(place_of(draw), [[] for _ in range(4)])[number].append(draw)
        fixed = {place: runs[0] for place, runs in laws.items() if len({_arguments(run) for run in runs}) == 1}
        return {place: draw for place, draws in fixed.items() for draw in draws if window(draw, VAGUE)}

    def _ranges(self, place: Hashable, reach: float) -> dict[str, Floats]:
        """Return the ends of the variables that follow from one place alone, as its draws go through their window."""

        def pinned(score: float, seed: int) -> Case | None:
            own, rest = Windows({place: reach})(lambda draw: np.full(draw.size, score)), self.calm(Tape(seed))
            return self._run(lambda draw: (own if place_of(draw) == place else rest)(draw))

        runs = [pinned(score, self.seed + number) for number in range(2) for score in (-FARTHEST, 0.0, FARTHEST)]
        cases, ranges = list(filter(None, runs)), {}
        for name in cases[0].params if len(cases) == len(runs) else ():
            if len({(values := flatten(case.params[name])).size for case in cases}) == 1:
                first, again = np.reshape([flatten(case.params[name]) for case in cases], (2, 3, values.size))
                if np.any(own := (first == again).all(axis=0) & (np.ptp(first, axis=0) > 0)):
                    ranges[name] = np.where(own, [first.min(axis=0), first.max(axis=0)], [[-np.inf], [np.inf]])
        return ranges

    def _sound(self, windows: Windows) -> list[Case] | None:
        """Return the simulations within some windows that do not overflow, or None if more than a few do."""
        runs = filter(None, (self._run(windows(Tape(self.seed + number))) for number in range(RUNS)))
        cases = [case for case in runs if not _overflows(self.user, case, self.user.log_joint_or_nan(*case))]
        return cases if len(cases) >= (1 - FEW) * RUNS else None

    def _saturates(self, cases: Sequence[Case]) -> bool:
        return is_suspect(self.user, cases, np.zeros(len(cases)))


def _arguments(draws: Sequence[Draw]) -> frozenset[bytes]:
    return frozenset(flatten(draw.arguments).tobytes() for draw in draws)


def _choosing_data(truncation: TruncatedPriors, cases: Sequence[Case]) -> TruncatedPriors:
    """Keep the smaller half of the data sets, of those that tell anything."""
    varied = [case for case in cases if not is_flat(case.data)]
    sizes = [magnitude(case.data) for case in (varied if len(varied) >= FEWEST_VARIED else cases)]
    return replace(truncation, largest=float(np.median(sizes or EXTREME)), varied=len(varied) >= FEWEST_VARIED)
