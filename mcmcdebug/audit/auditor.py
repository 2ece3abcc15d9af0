"""Measure an update's transition law by steering its generator, and compare it with ``log_joint``.

Where the conditions of no rule are established the update is "not audited", and the statistical tests decide.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mcmcdebug.audit import coverage, states
from mcmcdebug.audit.measure.calculus import NOISY
from mcmcdebug.audit.measure.draw_roles import require_repeatable
from mcmcdebug.audit.measure.probe import Rejected, Unauditable, Unmeasurable
from mcmcdebug.audit.result import FEWEST, Audit
from mcmcdebug.audit.steering import Steering
from mcmcdebug.audit.trial import Trial, is_rounded
from mcmcdebug.core.sampler import ProgramSteps
from mcmcdebug.core.seeds import preserved
from mcmcdebug.core.values import Case, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import PriorSample, small_samples
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup, require_structure
from mcmcdebug.structure.sampler.memory.late_sweeps import aging
from mcmcdebug.tape.tape import Tape

# States are tried up to this number, as long as that takes no more steps and draws than this. A branch that 4% of data
# sets take is missed by so many once in a thousand times. Where there are fewer trials, `coverage` looks for such.
WIDE, WIDE_EFFORT = 170, 4000
# Otherwise trials stop at this many, or once they have taken this effort.
NARROW, NARROW_EFFORT = 16, 2400
# Beyond this many updates, they share both efforts.
SHARING = 3
# An error that shows in only some trials is followed up for this much effort.
CHASE_EFFORT = 16_000
# Where only a verdict is needed, as on the smallest data, this many attempts will do.
FEW = 8
# We give up after this many more attempts than trials, or this many errors that prove nothing.
MOST_MISSED, MOST_DOUBTED = 5, 4
# An error is described from this many trials, unless the run is to fail fast.
DESCRIBED = 6

Outcome = Trial | Unmeasurable | Unauditable


class Auditor:
    """Makes trials of one group. Those that `failed` are kept, so that the lines of a fault can be sought."""

    def __init__(self, context: Context, structure: SamplerStructure, group: UpdateGroup) -> None:
        self.context, self.structure, self.group = context, structure, group
        outputs = _outputs(structure, group, context.user.forms.moved_along)
        compared = replace(group, variables=tuple(name for name in group.variables if name not in outputs))
        self._steering = Steering(context.user, compared, (*structure.bookkeeping, *outputs))
        self.failed: Sequence[Trial] = ()
        self._attempts: dict[tuple[int | None, int], tuple[Outcome, float]] = {}

    def steering(self) -> Steering:
        """Return the group on its tape, or raise `Unauditable` if what was seen rules an audit out."""
        if broken := self.context.broken.intersection(self.group.members):
            raise Unauditable(f"{quoted(sorted(broken))} must be mended first")
        if self._obstacle:
            raise Unauditable(self._obstacle)
        return self._steering

    @cached_property
    def _obstacle(self) -> str | None:
        structure, group = self.structure, self.group
        if not group.variables:
            return "it never changed anything"
        if gap := self.context.user.model.gap(group.variables):
            return gap
        if set(group.variables) <= set(self.context.user.forms.moved_along):
            return "it only brings derived variables up to date"
        if structure.memory.random:
            return "it keeps a random estimate, as a pseudo-marginal sampler does"
        if coupled := [name for name in structure.collapsed if structure.dependence.coupled(group.variables, name)]:
            return f"it integrates out {quoted(coupled)}; to audit it, do the same in log_joint"
        return None

    def attempt(self, prior: PriorSample, turn: int, case: Case) -> tuple[Outcome, float]:
        """Return one trial, or why it could not be made, and the effort that it took. None is made twice."""
        if (prior.size, turn) not in self._attempts:
            began = self._steering.effort
            try:
                outcome: Outcome = self._trial(prior, turn, case)
            except (Unmeasurable, Unauditable) as reason:
                outcome = reason
            self._attempts[prior.size, turn] = outcome, self._steering.effort - began
        return self._attempts[prior.size, turn]

    def _trial(self, prior: PriorSample, turn: int, case: Case) -> Trial:
        steering = self.steering()
        drawn = any(isinstance(trial, Trial) and trial.line for trial, _ in self._attempts.values())
        picture = not (drawn or self.context.settings.fail_fast)
        rng = self.context.rng("audit", self.group.name, str(prior.size), turn)
        case = states.as_met(self.structure, self.group, turn) or case
        return steering.trial(steering.attempt(steering.probe(case), rng, turn, picture=picture))

    def summed(self, outcomes: Sequence[Trial | Unmeasurable]) -> Audit:
        """Add some attempts up, without the trials that have turned out to be void."""
        trials = [trial for trial in outcomes if isinstance(trial, Trial) and not self._steering.is_void(trial)]
        missed = [reason for reason in outcomes if isinstance(reason, Unmeasurable)]
        unmeasured = [reason for reason in missed if not isinstance(reason, Rejected)]
        reason = next(map(str, [*unmeasured[-1:], *missed]), "too few of its moves could be measured")
        sampler = self.context.user.sampler
        compiled = bool(sampler.compiled) if isinstance(sampler, ProgramSteps) else self._steering.redirect.compiled
        return Audit(self.group, trials, reason, len(unmeasured), compiled=compiled)


def _outputs(structure: SamplerStructure, group: UpdateGroup, derived: Sequence[str]) -> list[str]:
    """What is derived, or what the group only writes and log_joint does not read, is no part of the comparison."""
    if not set(group.variables).isdisjoint(derived):
        return [name for name in group.variables if name in derived]
    if len(group.variables) < 2:
        return []
    dependence = structure.dependence
    unscored = [name for name in group.variables if not dependence.scored(name)]
    outputs = [name for name in unscored if all(dependence.uses(update, name) is False for update in group.updates)]
    return outputs[: len(group.variables) - 1]


def auditor_of(context: Context, group: UpdateGroup) -> Auditor:
    """Return the one auditor of a group, which remembers its trials."""
    auditors = context.once(_auditors)
    if group.members not in auditors:
        auditors[group.members] = Auditor(context, require_structure(context), group)
    return auditors[group.members]


class _Auditors(dict[tuple[str, ...], Auditor]):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Trials hold on to this process's generators, so a worker begins with none."""
        return _Auditors, ()


def _auditors(context: Context) -> _Auditors:
    return _Auditors()


def audit(context: Context, group: UpdateGroup, *, wide: bool = True) -> Audit:
    """Audit one group: at as many states as can save sampling, or unless `wide`, at just enough for a verdict."""
    structure = require_structure(context)
    with preserved(context.user.private_streams):
        result = _audit(auditor_of(context, group), wide)
        # An update may ignore a variable only because it uses another that says the same. Then it passes alone.
        if result.agrees is None and len(group.updates) > 1:
            moves = tuple(name for name in group.variables if name in structure.traits[group.name].moves)
            if (alone := _audit(auditor_of(context, UpdateGroup(group.name, (group.own,), moves)), wide)).agrees:
                return alone
    return result


def glance(context: Context, group: UpdateGroup) -> Trial | None:
    """Return the first trial of a group, if its first few attempts give one."""
    auditor, prior = auditor_of(context, group), require_structure(context).prior
    with preserved(context.user.private_streams):
        for turn, case in enumerate(context.once(states.in_order, prior)[: 2 * FEWEST]):
            if isinstance(outcome := auditor.attempt(prior, turn, case)[0], Trial):
                return outcome
    return None


def first_suspect(context: Context, groups: Sequence[UpdateGroup]) -> UpdateGroup | None:
    """Make the first few trials of the groups in turn, until one shows an error. Their audits need these anyway."""
    auditors = [auditor_of(context, group) for group in groups]
    prior = require_structure(context).prior
    for turn, case in enumerate(context.once(states.in_order, prior)[:FEWEST]):
        for auditor in list(auditors):
            outcome = auditor.attempt(prior, turn, case)[0]
            if isinstance(outcome, Trial) and outcome.failed:
                return auditor.group
            if isinstance(outcome, Unauditable) or (isinstance(outcome, Trial) and outcome.rule.conclusive):
                auditors.remove(auditor)
    return None


def _audit(auditor: Auditor, wide: bool) -> Audit:
    """Make the trials, and then ask whether an error has an excuse."""
    with suppress(Unauditable):
        auditor.context.once(aging, auditor.steering().group.members)  # if it does not age, its trials are cheaper
    result = _audit_at(auditor, auditor.structure.prior, wide)
    for small in auditor.context.once(small_samples)[:1]:
        result = _with_small_data(auditor, small, result)
    with suppress(Unauditable):
        cases = auditor.context.once(states.in_order, auditor.structure.prior)
        result = coverage.completed(auditor.context, auditor.steering(), replace(result, verdict_is_in=not wide), cases)
    if result.proofs and (doubt := NOISY if _is_rounding(result) else _doubt(auditor, result.proofs[0])):
        result.trials = [replace(trial, doubt=doubt) for trial in result.trials]
    if result.failures and not result.agrees:
        doubts = (trial.doubt for trial in result.failures if trial.doubt)
        result.reason = next(doubts, "it disagrees at too few states to rule out a numerical accident")
    return result


def _is_rounding(result: Audit) -> bool:
    """Rounding that is plain in some trials accounts for the slight errors of the rest."""
    is_known = any(trial.doubt == NOISY for trial in result.failures) and all(trial.slight for trial in result.proofs)
    return is_known or is_rounded([move for trial in result.proofs for move in trial.moves])


def _with_small_data(auditor: Auditor, prior: PriorSample, usual: Audit) -> Audit:
    """The smallest data may settle what the usual could not, and show whether an error grows with the data."""
    if usual.agrees is None and (small := _audit_at(auditor, prior, wide=False)).agrees is not None:
        doubted = any(not auditor.steering().is_void(trial) for trial in usual.failures)
        return usual if doubted and small.agrees else small
    if usual.agrees is False and not auditor.context.settings.fail_fast:
        cases = auditor.context.once(states.in_order, prior)[:2]
        outcomes = (auditor.attempt(prior, turn, case)[0] for turn, case in enumerate(cases))
        usual.trials += [outcome for outcome in outcomes if isinstance(outcome, Trial)]
    return usual


def _audit_at(auditor: Auditor, prior: PriorSample, wide: bool) -> Audit:
    result, spent, cases = Audit(auditor.group), 0.0, auditor.context.once(states.in_order, prior)
    pending = cases * (1 + NARROW // len(cases))
    outcomes: list[Trial | Unmeasurable] = []
    for turn, case in enumerate(pending):
        outcome, effort = auditor.attempt(prior, turn, case)
        spent += effort
        if isinstance(outcome, Unauditable):
            return Audit(auditor.group, reason=str(outcome))
        outcomes.append(outcome)
        result = auditor.summed(outcomes)
        if _is_first_proof(result, outcome) and len(result.trials) > FEWEST:
            pending.insert(turn + 1, case)  # a rare error must repeat on a fresh tape
        if _is_enough(auditor.context, result, turn + 1, spent) or (not wide and result.agrees and turn >= FEW):
            break
    tried = len({id(trial.probe.case.params) for trial in result.trials})
    result.states = tried if prior.size is None else 0
    result.size = prior.size
    return result


def _is_first_proof(result: Audit, outcome: Outcome) -> bool:
    return isinstance(outcome, Trial) and len(result.proofs) == 1 and result.proofs[0] is outcome


def _is_enough(context: Context, result: Audit, attempts: int, spent: float) -> bool:
    count, scaled = len(result.trials), context.settings.scaled
    if result.agrees is False:
        return context.settings.fail_fast or len(result.proofs) >= DESCRIBED or spent > NARROW_EFFORT
    if result.unmeasured > MOST_MISSED + count or attempts > 4 * (MOST_MISSED + count):
        return True
    if result.proofs or (count < FEWEST and result.agrees is None and not result.failures):
        is_on_course = count == attempts and count < FEWEST  # then it gets its verdict, however dear its calls are
        return spent > CHASE_EFFORT and not is_on_course
    if result.failures and not result.agrees:
        return len(result.failures) >= MOST_DOUBTED or spent > NARROW_EFFORT
    if any(trial.harmless for trial in result.trials):  # it may be so only where the outcome is all but sure
        return count >= scaled(WIDE) or spent > CHASE_EFFORT
    # The steps of a program share its effort, as each call costs more the more there are.
    share = min(1, SHARING / len(context.user.updates))
    if spent * WIDE / count <= share * WIDE_EFFORT and not result.left_out:
        return count >= scaled(WIDE)
    is_spent = spent > max(share * scaled(NARROW_EFFORT), NARROW_EFFORT / 2)
    return count > FEWEST and (count >= scaled(NARROW) or is_spent)


def _doubt(auditor: Auditor, proof: Trial) -> str | None:
    """Say why a right group might disagree with ``log_joint`` all the same."""
    context, structure, group = auditor.context, auditor.structure, auditor.group
    try:
        require_repeatable(auditor.steering().probe(proof.probe.case), map(Tape, range(3)))
    except Unauditable as reason:
        return str(reason)
    if context.once(aging, group.members).drifting if proof.probe.memory else structure.memory.may_excuse:
        return "it carries hidden state from call to call"
    if any(structure.prior.variables[name].canonical for name in group.variables) and context.user.simulated:
        return "its labels may be numbered in any way"
    if gap := context.user.model.gap(group.variables, or_doubt=True):
        return gap
    forms = context.user.forms
    if any(name in forms.unordered or name in forms.unsigned for name in group.variables):
        return "it fixes the labels or signs by a convention"
    others = [name for name in structure.prior.variables if name not in (*group.variables, *forms.moved_along)]
    return next(filter(None, (_doubt_about(auditor, name) for name in others)), None)


def _doubt_about(auditor: Auditor, name: str) -> str | None:
    """Say how a variable that the group does not move could excuse it."""
    structure, group, simulated = auditor.structure, auditor.group, auditor.context.user.simulated
    dependence = structure.dependence
    if simulated and (not structure.prior.variables[name].varies.any() or dependence.scored(name)):
        return None
    uses = {dependence.uses(update, name) for update in group.updates}
    if True in uses and not dependence.scored(name):
        return f"it uses `{name}`, which log_joint leaves out"
    ignored = uses == {False} and not structure.traits[group.name].calls_log_joint
    if ignored and not simulated and dependence.coupled(group.variables, name):
        return f"it ignores `{name}`, which is right only if it integrates `{name}` out and that is redrawn next"
    return None
