"""Tell whether the rest of a sweep could make up for an update that does not keep the posterior.

Later updates can wipe an error out only by forgetting something, and an accept step forgets nothing. Or another update
may err in the opposite way.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcmcdebug.audit.auditor import glance
from mcmcdebug.audit.measure.probe import Unauditable, Unmeasurable
from mcmcdebug.audit.steps import collapsing
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.sampler.groups import UpdateGroup, require_structure

# Other states from which the variables that are drawn later take their values.
OTHERS = 4


def erasure(context: Context, group: UpdateGroup, failed: Trial | None) -> str | None:
    """Say how later updates may wipe out an error of any size. `failed` is a trial that shows it, if there is one."""
    structure = require_structure(context)
    later = _after(context, group)
    for update in later:
        redrawn = structure.traits[update.name].moves.intersection(group.variables)
        if lost := sorted(name for name in redrawn if not structure.dependence.uses(update, name)):
            return f"`{update.name}` may draw {quoted(lost)} afresh"
    moved = {name for update in later for name in structure.traits[update.name].moves} - set(group.variables)
    names = [name for name in structure.sweep.variables if name in moved]
    if failed and names and not failed.stepwise and (ignored := _ignored(context, failed, names)):
        return f"it ignores `{ignored}` or a part of it, which is right if it integrates that out"
    return None


def stands_alone(context: Context, group: UpdateGroup, *, uses_all: bool) -> bool:
    """Tell whether every other update agrees with ``log_joint``, and the later ones are accept steps.

    With `uses_all`, the group ignores nothing, so that only those matter which move its own variables.
    """
    if context.user.model.log_joint is None:
        return False
    structure, later = require_structure(context), _after(context, group)
    if len(group.updates) > 1 or len(structure.groups) < len(context.user.updates):
        return False
    for other in (other for other in structure.groups if other.name != group.name and other.variables):
        seen = glance(context, other)
        if seen is None or seen.failed:
            return False
        follows = other.own in later and not (uses_all and set(other.variables).isdisjoint(group.variables))
        if follows and any(move.hastings is None for move in seen.moves):
            return False
    return True


def _after(context: Context, group: UpdateGroup) -> tuple[Update, ...]:
    updates = context.user.updates
    return updates[updates.index(group.updates[-1]) + 1 :]


def _ignored(context: Context, failed: Trial, names: list[str]) -> str | None:
    """Ask as of a step within a call, on a probe whose block takes in the later variables too."""
    own, move = failed.probe, max(failed.moves, key=lambda move: abs(move.error))
    if move.x.shape != move.y.shape:
        return None
    wide = own.with_block((*own.group.variables, *names))
    rest = wide.x[len(own.x) :]
    longer = replace(move, x=np.concatenate([move.x, rest]), y=np.concatenate([move.y, rest]))
    with suppress(Unmeasurable, Unauditable):
        later = np.arange(len(own.x), len(wide.x))
        cases = require_structure(context).prior.finite_cases
        states = (wide.vector(case.params) for case in cases[:: -max(1, len(cases) // OTHERS)])
        others = [other for other in states if other.shape == wide.x.shape]
        return collapsing.CollapsedStep(wide, longer, later, others).integrated_out()
    return None
