"""Does every variable and coordinate that can move, move? A sampler that does nothing is invariant."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.results import Entry, Finding, Record, Witness, fault, note, warning, with_entry
from mcmcdebug.core.values import Case, Floats, coordinate, flatten, quoted, show, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import Variable
from mcmcdebug.structure.model.ties import independent, sum_set_by_data
from mcmcdebug.structure.sampler.constraints import ignores_data
from mcmcdebug.structure.sampler.groups import SamplerStructure, require_structure
from mcmcdebug.structure.sampler.reducibility import orderings
from mcmcdebug.structure.sampler.reducibility.conserved import conserved
from mcmcdebug.structure.sampler.reducibility.unreached import WITNESSES, unreached
from mcmcdebug.structure.sampler.traits import LONG_RUN, changed
from mcmcdebug.tape.redirect import Redirect
from mcmcdebug.tape.tape import Tape, Untaped

SHORT_RUN = 5
# A coordinate's stillness means something only if its fellows moved at least this often in the same sweeps.
FELLOWS = 50
# A discrete coordinate can move if an exact update of it would have done so this often over the prior sample's draws.
EXPECTED_MOVES = 4.0
# Tapes this narrow make proposals tiny, so that a step which is only far too wide gets accepted.
SPREADS = (1e-3, 1e-6, 1e-9)
# Coordinates of one variable for which log_joint is asked whether they ought to move.
MOST_EXAMINED = 20
# The share of the way to another draw by which a continuous coordinate is moved for that.
NUDGE = 1e-4

Counts = NDArray[np.int64]


def run(context: Context) -> Iterator[Record]:
    """Look for variables, then coordinates, then updates, that never move."""
    structure = require_structure(context)
    context.require_unbroken()
    if structure.collapsed:
        yield _collapsed(structure.collapsed)
    moves = _count_moves(context, structure)
    for name in structure.still:
        variable = structure.prior.variables[name]
        yield from _judge(context, structure, variable, np.zeros(variable.size, dtype=np.int64))
    for name in structure.sweep.variables:
        yield from _judge(context, structure, structure.prior.variables[name], moves.get(name, np.ones(1, np.int64)))
    yield from _of_updates(context, structure, moves)


def _of_updates(context: Context, structure: SamplerStructure, moves: dict[str, Counts]) -> Iterator[Record]:
    """Look for an update that does nothing, or else for what they all leave as it was."""
    needed = {other.name for others in context.user.prerequisites.values() for other in others}
    idle = [name for name, seen in structure.traits.items() if not seen.moves and name not in needed]
    if not idle:
        moving = [name for name, counts in moves.items() if counts.all()]
        yield from list(_lockstep(context, structure, moving)) or _confined(context, structure, moving)
        if not any(finding.code == "reducible" for finding in context.records(Finding)):
            for name in (name for name in moving if orderings.is_ordering(structure.prior.variables[name])):
                yield from _few_orderings(context, structure, name)
    elif not structure.still:
        yield from map(_idle, idle)


def _collapsed(variables: tuple[str, ...]) -> Finding:
    return note(
        code="collapsed",
        culprit="sampler",
        variables=variables,
        message=f"{quoted(variables)} is taken to be collapsed, and the rest is tested without it",
        help="no update moves it or depends on it. If it is meant to be sampled, its update is missing",
    )


def _idle(name: str) -> Finding:
    return warning(
        code="idle_update",
        culprit=name,
        message=f"`{name}` never changed anything in {LONG_RUN:,} sweeps, so it was not tested",
        help="see that it returns its new values, and that its proposals can be accepted",
    )


def _judge(context: Context, structure: SamplerStructure, variable: Variable, counts: Counts) -> Iterator[Record]:
    """Judge one variable by how often each of its coordinates has moved."""
    name = variable.name
    still: list[int] = np.flatnonzero((counts == 0) & (variable.varies | (variable.shape is None))).tolist()
    if not still:
        yield Entry(name, "passed", "every coordinate moves" if variable.size > 1 else "moves")
    elif counts.any() and np.median(counts[counts > 0]) < FELLOWS:
        yield Entry(name, "skipped", f"it moves too seldom to tell whether {len(still):,} coordinates ever do")
    elif stuck := _stuck(context, structure, variable, still):
        yield from with_entry(name, _stillness(context, structure, variable, stuck))
    else:
        yield Entry(name, "passed", "what never moves is pinned down by the data or the other variables")


def _mover(structure: SamplerStructure, variables: Iterable[str]) -> str | None:
    """Return the one update that moves these variables, or ``sampler`` if there are several."""
    movers = [name for name, seen in structure.traits.items() if not seen.moves.isdisjoint(variables)]
    return "sampler" if len(movers) > 1 else next(iter(movers), None)


def _lockstep(context: Context, structure: SamplerStructure, moving: list[str]) -> Iterator[Record]:
    if not (locked := conserved(context, structure.prior, moving)):
        return
    culprit = _mover(structure, locked.variables) or "sampler"
    doubt = "" if locked.proved else "`simulate` may tie these coordinates to each other or to the data"
    fact = f"`{locked.formula}` did not change in {LONG_RUN:,} sweeps, though `{context.terms.density}` lets it"
    finding = fault(
        witness=Witness("event", doubt),
        code="lockstep",
        culprit=culprit,
        variables=locked.variables,
        message=f"`{culprit}` moves the coordinates of {quoted(locked.variables)} in lockstep",
        evidence=(fact,),
        help="look for one random number where each coordinate needs its own, as when `size=` is left out",
    )
    yield from with_entry(culprit, finding)


def _confined(context: Context, structure: SamplerStructure, moving: list[str]) -> Iterator[Record]:
    """No run can show that a state is never reached, so this is a warning."""
    if not (part := unreached(context, structure.prior, moving)):
        return
    culprit = _mover(structure, [part.variable]) or "sampler"
    finding = warning(
        kind="search",
        code="unreached",
        culprit=culprit,
        variables=(part.variable,),
        message=f"the sampler never changes {part.kept}, so it misses part of the posterior",
        evidence=(
            f"it stayed as it began for {LONG_RUN // WITNESSES:,} sweeps on each of {WITNESSES} data sets",
            f"each has a likely state in which it differs: in one, changing {part.change} "
            f"changes `{context.terms.density}` by {round(part.gain, 2):+g}",
        ),
        help="each move may be valid, but the answer then depends on the start; add a move that can change it",
    )
    yield from with_entry(culprit, finding)


def _few_orderings(context: Context, structure: SamplerStructure, name: str) -> Iterator[Record]:
    if not (part := orderings.confined(context, structure.prior, name)):
        return
    culprit = _mover(structure, [name]) or "sampler"
    doubt = ""
    if context.user.model.log_joint is None or ignores_data(context):
        doubt = "the data may rule that start out, which no `log_joint` was seen to tell"
    finding = fault(
        kind="search",
        witness=Witness("event", doubt),
        code="reducible",
        culprit=culprit,
        variables=(name,),
        message=f"the sampler cannot reach every ordering of `{name}`: it is reducible",
        evidence=(
            part.kept,
            f"so it was in {part.sweeps:,} sweeps with accept steps forced open, on each of {orderings.WITNESSES} data "
            f"sets; from the state shown, no such moves lead to the truth, {part.truth.astype(int).tolist()}",
        ),
        help="see that any two entries can trade places, at least by way of others",
        state=show(*part.start),
    )
    yield from with_entry(culprit, finding)


def _count_moves(context: Context, structure: SamplerStructure) -> dict[str, Counts]:
    """Count each coordinate's moves: in short runs on many data sets, and in a long one if some are still at zero."""
    variables = [structure.prior.variables[name] for name in structure.sweep.variables]
    variables = [variable for variable in variables if variable.shape is not None]
    counts = {variable.name: np.zeros(variable.size, dtype=np.int64) for variable in variables}
    cases, rng = structure.prior.finite_cases, context.rng("movement")
    for case, sweeps in [*((case, SHORT_RUN) for case in cases), (cases[0], LONG_RUN)]:
        if all(counts[variable.name][variable.varies].all() for variable in variables):
            break
        for _, before, after in context.user.fresh(case).moves(rng, context.user.updates * sweeps):
            for name, count in counts.items():
                if (numbers := changed(before[name], after[name])) is not None and numbers.size == count.size:
                    count += numbers
    return counts


def _stuck(context: Context, structure: SamplerStructure, variable: Variable, still: list[int]) -> list[int]:
    """Return those of the `still` coordinates that ought to move. If all that are examined ought to, so do the rest."""
    examined = still[:MOST_EXAMINED]
    movable = [index for index in examined if _can_move(context, structure, variable, index)]
    return still if movable == examined else movable


def _can_move(context: Context, structure: SamplerStructure, variable: Variable, index: int) -> bool:
    """Tell whether the model gives weight to other values of a coordinate, or of a variable that never moves."""
    prior, density = structure.prior, context.user.log_joint_or_nan
    # An observed entry of a vector that is partly missing is a copy of the data, whatever log_joint allows.
    if variable.shape is not None and sum_set_by_data(prior, Variable(variable.name, (), variable.draws[:, [index]])):
        return False
    if context.user.model.log_joint is None:
        return True
    chance = 0.0
    for case, other in pairwise(prior.finite_cases):
        values = _other_values(variable, case.params[variable.name], other.params[variable.name], index)
        if variable.name in structure.still:
            values.append(other.params[variable.name])
        levels = np.array([density(case.params | {variable.name: value}, case.data) for value in values])
        chance += np.nan_to_num(expit(levels - density(*case))).max(initial=0.0)
        if chance > EXPECTED_MOVES:
            return True
    return False


def _other_values(variable: Variable, value: Any, other: Any, index: int) -> list[Any]:
    if variable.shape is None:
        return []
    x = flatten(value)
    return [with_values(value, y) for y in _neighbours(variable, x, flatten(other), index) if y[index] != x[index]]


def _neighbours(variable: Variable, x: Floats, other: Floats, index: int) -> Iterator[Floats]:
    """Move a coordinate towards another draw: alone, then with others, as a permutation or a simplex requires."""
    target = other if variable.discrete else np.where(np.isfinite(x), x + NUDGE * (other - x), x)
    yield np.where(np.arange(x.size) == index, target, x)
    if not variable.discrete:
        yield target
    elif (partners := np.flatnonzero(x == other[index])).size:
        swapped = x.copy()
        swapped[[index, partners[0]]] = x[[partners[0], index]]
        yield swapped


def _stillness(context: Context, structure: SamplerStructure, variable: Variable, still: list[int]) -> Finding:
    name, mover = variable.name, _mover(structure, [variable.name])
    subject = quoted(coordinate(name, variable.shape or (), index) for index in still) if mover else f"`{name}`"
    data_sets = len(structure.prior.finite_cases)
    fact = f"no change in {LONG_RUN:,} sweeps of one chain, nor in short runs on {data_sets} data sets"
    finding = partial(Finding, kind="code", variables=(name,), evidence=(fact,))
    if timid := _moves_when_steered(context, structure.prior.finite_cases[0], name, still):
        return finding(
            severity="warning",
            kind="search",
            code="never_accepted",
            culprit=timid,
            message=f"`{timid}` can move {subject}, but its proposals are never accepted",
            help="its steps are far too wide; make them smaller",
        )
    if mover:
        return finding(
            severity="fault",
            witness=_stillness_witness(context, name),
            code="coordinate_never_moved",
            culprit=mover,
            message=f"`{mover}` never moves {subject}",
            help="look at the bounds of the loop or slice that picks the coordinates",
        )
    return finding(
        severity="fault",
        witness=Witness("event"),
        code=Code.NEVER_MOVED.value,
        culprit="sampler",
        message=f"no update ever moves {subject}",
        help="add its update to the list, and see that it returns its new value. "
        f'If the sampler is meant to condition on it, say so with `fixed=["{name}"]`',
    )


def _stillness_witness(context: Context, name: str) -> Witness:
    """That a coordinate ought to move was read off ``log_joint``, which may take a constraint for granted."""
    if context.once(independent)[name] == "free":
        return Witness("event")
    if context.user.model.log_joint is None:
        return Witness("event", "the data may fix those coordinates", "a `log_joint` would show whether they do")
    if ignores_data(context):
        remedy = "if the data fix them, have `log_joint` return -inf where they differ; if not, make them move"
        return Witness("event", "data that `log_joint` never reads may fix those coordinates", remedy)
    return Witness("event")


def _moves_when_steered(context: Context, case: Case, name: str, still: list[int]) -> str | None:
    """Return an update that moves these coordinates when its draws are steered towards tiny steps."""
    redirect = Redirect(context.user.functions.values())
    for update in context.user.updates:
        for seed, spread in enumerate(SPREADS * 4):
            chain = context.user.fresh(case)
            redirect.recorder.rewind(Tape(seed, spread))
            try:
                with redirect.active(chain.state):
                    chain.step(update, redirect.generator)
                numbers = changed(case.params[name], chain.params()[name])
            except (Untaped, UserCodeError):  # our steering is to blame
                break
            if numbers is not None and numbers.size and numbers[still].any():
                return update.name
    return None


CHECK = Check(
    name="movement",
    run=run,
    judges_reach=True,
    explanation=Explanation(
        "Does everything that can move, move?",
        "Runs sweeps and watches every variable and coordinate. Finds one that never changes though `log_joint` lets "
        "it, coordinates that only move in lockstep, orderings that a permutation cannot reach, and a sign, a parity "
        "or a total that stays as it began. A test of invariance would pass them all.",
        "for k in range(len(mu) - 1):  # the last coordinate is never updated\n    mu[k] = draw_mu(k, ...)",
        "A chain can be kept from part of the space in other ways too; see `recovery` and `mixing`. Name the variables "
        "that are meant to stay still in `fixed` or `collapsed`.",
    ),
)
