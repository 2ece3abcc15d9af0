"""Check a batched kernel on one target: that it moves, that its chains are independent, and that it is invariant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.adapters.jax_kernels import JaxKernel
from mcmcdebug.api.kernel.case import OnTarget
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.results import Entry, Finding, Record, Witness, fault, warning
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import NAN_HELP
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo import describe, power
from mcmcdebug.montecarlo.experiments.batched import BatchedExperiment, BatchStatistics, Draws, reaches, shares_draws
from mcmcdebug.montecarlo.replicates import Arm, Sample, extend
from mcmcdebug.montecarlo.sequential import Decision, screen_then_confirm
from mcmcdebug.montecarlo.statistics import LEAST_SCALE
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report

CHECK = "invariance"
# Each of at most three tests gets this share of alpha: the usual one, one after a burn-in, one on single chains. The
# rest is for `contract`.
ALPHA_SHARE = 0.33
# Chains that are screened on one target, of up to FULL_SIZE numbers: enough to find a variance that is 2.5% off.
CHAINS, FULL_SIZE = 2**19, 4
# They make this many steps, which spreads the cost of the draws and statistics and helps a slow kernel. One whose
# steps forget more than QUICK_PULL of their start gains nothing from so many, and as a rule pays dearly for each.
STEPS, QUICK_STEPS, QUICK_PULL = 8, 4, 0.5
# A further share makes one step, which shows a gross fault soonest, and one that a second step would undo.
ONE_STEP_SHARE = 0.25
# For a kernel that carries more than its position: steps to screen, to confirm, and to see whether an error lasts.
BURN_INS, BURN_IN_SHARE = (25, 100, 500), 1 / 8
# Where chains share their draws, only one chain in each call counts. This many calls are screened, of so many chains.
SINGLE_CALLS, SINGLE_CHAINS = 4800, 8
# Calls on which the chains must look independent before a drift is believed. Sharing that doubles a variance shows.
WITNESS_CALLS = 48
# Exact draws from which the statistics take their scale.
SCALE_DRAWS = 2000
# Moves lie in a plane if they leave it by less than this share of their size, which allows for float32. That is judged
# only once this many chains for each dimension have moved.
FLAT, MOVERS = 1e-4, 20
# Chains that share a choice of coordinate or direction are all alike for a while. So stillness must last this many
# steps for each dimension, and at least so many. A random scan then misses a coordinate with probability exp(-30).
STILL_STEPS_EACH, LEAST_STILL_STEPS = 30, 300


def check_batched(case: OnTarget, settings: Settings, share: float) -> Report:
    """Test the kernel with a `share` of the usual chains."""
    session = Session(settings, [CHECK])
    context = session.context(case.model, case.sampler)
    session.run(lambda: session.record(CHECK, _records(context, case, share)), context)
    return session.report(case.name, updates=(case.name,))


def _records(context: Context, case: OnTarget, share: float) -> Iterator[Record]:
    rng = context.rng("batched", "pilot")
    chosen = BatchStatistics.of(case.target.log_density, context.terms.level, case.target.draw(rng, SCALE_DRAWS))
    start = case.draw(rng, case.chains)
    first = _advance(context.user, start, rng, 1)
    if still := _lasting_stillness(context.user, case, start, rng):
        yield still
        yield Entry(case.name, "skipped", still.message)
        return
    steps = QUICK_STEPS if _pull(chosen, start, first) > QUICK_PULL else STEPS
    test = _Test(context, case, BatchedExperiment(case.draw, _advance, chosen, steps, case.chains), share)
    decision = test.on_every_chain()
    if test.chains_depend(decision):
        yield _sharing(case)
        decision = test.on_single_chains()
    elif decision.result == "confirmed" and _has_memory(case, start[0]):
        decision = test.after_burn_in()
    yield from _conclusion(case, decision, chosen, whole_numbers=start.dtype.kind != "f")


@dataclass(frozen=True)
class _Test:
    """The ways to put one experiment to the sequential test."""

    context: Context
    case: OnTarget
    experiment: BatchedExperiment
    share: float

    def on_every_chain(self) -> Decision:
        return self._decide([self._arm(1, ONE_STEP_SHARE), self._arm(self.experiment.steps, 1.0)], "chains")

    def after_burn_in(self) -> Decision:
        """A library's `init` need not draw the rest of the state exactly, so only an error that lasts counts."""
        short, longer, longest = (self._arm(steps, BURN_IN_SHARE) for steps in BURN_INS)
        return self._decide([replace(short, longer=(longer, longest))], "burn-in")

    def on_single_chains(self) -> Decision:
        calls = self.context.settings.scaled(SINGLE_CALLS * self.share)
        single = replace(self.experiment, chains=SINGLE_CHAINS, first_only=True)
        plan = {1: calls, single.steps: calls // single.steps}
        return self._decide([Arm(self._label(n), replace(single, steps=n), plan[n]) for n in plan], "single")

    def chains_depend(self, decision: Decision) -> bool:
        """Tell whether the calls so far, and more if there is a drift to believe, show chains that move together."""
        if any(shares_draws([screen]) for screen in decision.screens):
            return True
        if decision.fresh is None:
            return False
        arm, lead = decision.fresh.arm, decision.fresh.hint
        screened = [Sample(arm, lead, screen.batches) for screen in decision.screens if screen.arm is arm]
        samples = [decision.fresh, *screened, Sample(arm, lead)]
        missing = WITNESS_CALLS - sum(len(sample.batches) for sample in samples)
        extend(self.context, samples[-1:], [max(missing, 0) * arm.batch], "batched", "witness")
        return shares_draws(samples)

    def _arm(self, steps: int, share: float) -> Arm:
        size = self.case.target.dim * (self.case.walkers or 1)
        budget = self.context.settings.scaled(CHAINS * self.share * share * min(1.0, FULL_SIZE / size))
        return Arm(
            self._label(steps), replace(self.experiment, steps=steps), budget, self.case.chains, full_batches=True
        )

    def _label(self, steps: int) -> str:
        count = f"{steps} steps" if steps > 1 else "one step"
        return f"{count} from {self.context.terms.truth}"

    def _decide(self, arms: Sequence[Arm], name: str) -> Decision:
        return screen_then_confirm(self.context, arms, self.context.settings.alpha * ALPHA_SHARE, f"batched {name}")


def _advance(user: UserCode, x: Draws, rng: np.random.Generator, steps: int) -> Draws:
    """Move every chain. The kernel is taken from `user`, of which a worker keeps one copy, and so compiles it once."""
    update = user.updates[0]
    assert isinstance(update.fn, OnTarget)
    user.calls["update"] += len(x) * steps
    patience = max(steps, update.fn.patience)
    moved: Draws = user.call(update.name, update.fn.move, {"x": x}, None, x.copy(), rng, steps, patience=patience)
    if not np.isfinite(moved).all():
        chain = np.argwhere(~np.isfinite(moved))[0, 0]
        what = "NaN" if np.isnan(moved[chain]).any() else "infinity"
        raise UserCodeError(update.name, f"returned {what} for `x`", NAN_HELP).at({"x": x[chain]}, None)
    return moved


def _has_memory(case: OnTarget, x: Draws) -> bool:
    return isinstance(case.func, JaxKernel) and case.func.has_memory(case.target.log_density, x)


def _pull(chosen: BatchStatistics, start: Draws, end: Draws) -> float:
    """Return how much of its start one step forgets, in the statistic that it changes least."""
    before, after = (chosen(x)[1][: 2 * chosen.dim + 1] for x in (start, end))
    return float(np.min((after - before).var(axis=1) / (2 * before.var(axis=1) + LEAST_SCALE**2)))


def _lasting_stillness(user: UserCode, case: OnTarget, start: Draws, rng: np.random.Generator) -> Finding | None:
    for steps in (STEPS, max(LEAST_STILL_STEPS, STILL_STEPS_EACH * case.target.dim)):
        if (still := _stillness(case, start, _advance(user, start, rng, steps), steps)) is None:
            break
    return still


def _stillness(case: OnTarget, start: Draws, end: Draws, steps: int) -> Finding | None:
    """Report coordinates, or a sum of them, that no chain changed."""
    # A float32 kernel rounds the state even when it rejects.
    moves = (end - start.astype(end.dtype)).reshape(-1, case.target.dim).astype(float)
    still = [f"x[{index}]" for index in np.flatnonzero(~moves.any(axis=0))]
    if still:
        code = Code.NEVER_MOVED.value if len(still) == case.target.dim else "coordinates_never_moved"
        problem, advice = f"never moves {quoted(still)}", "see that every coordinate is proposed, and can be accepted"
    elif _in_a_plane(moves):
        code, problem = "lockstep", "moves the coordinates of `x` in lockstep"
        advice = "give each coordinate its own draw; in JAX, pass a shape, and never use one key twice"
    else:
        return None
    return fault(
        witness=Witness("event"),
        check="movement",
        code=code,
        culprit=case.name,
        message=f"`{case.name}` {problem}",
        evidence=(f"that held for all of {len(start):,} chains over {steps:,} steps",),
        help=advice,
    )


def _in_a_plane(moves: Draws) -> bool:
    moved = moves[moves.any(axis=1)]
    if len(moved) < MOVERS * moves.shape[1]:
        return False
    # Each move and each coordinate is scaled, so that no few large ones can make the rest look flat.
    moved = moved / np.abs(moved).mean(axis=0)
    sizes = np.linalg.svd(moved / np.linalg.norm(moved, axis=1, keepdims=True), compute_uv=False)
    return bool(sizes[-1] < FLAT * sizes[0])


def _sharing(case: OnTarget) -> Finding:
    return warning(
        code="shared_draws",
        culprit=case.name,
        message=f"the chains of `{case.name}` share random numbers, or depend on each other",
        evidence=(
            "the chains of one call move together, by far more than chance allows",
            "each may still be right, so the test used one chain from each call, and has much less power",
        ),
        help="give every draw a leading axis for the chains; in JAX, split the key and vmap over the parts",
    )


def _conclusion(
    case: OnTarget, decision: Decision, chosen: BatchStatistics, *, whole_numbers: bool
) -> Iterator[Record]:
    if decision.result == "clear":
        claim = power.claim(reaches(decision.screens, chosen, whole_numbers=whole_numbers), _spent(decision), sd="sd")
        yield Entry(case.name, "passed", claim)
    elif decision.result != "confirmed":
        yield describe.unproved(case.name, decision)
    else:
        yield Entry(case.name, "failed", describe.evidence(decision)[0])
        yield _wrong_law(case, decision)


def _spent(decision: Decision) -> str:
    transitions = 0
    for screen in decision.screens:
        assert isinstance(screen.arm.experiment, BatchedExperiment)
        transitions += len(screen) * screen.arm.experiment.steps
    return f"{transitions:,} transitions of {sum(map(len, decision.screens)):,} chains"


def _wrong_law(case: OnTarget, decision: Decision) -> Finding:
    finding = fault(
        kind="math",
        code=Code.WRONG_LAW.value,
        culprit=case.name,
        variables=("x",),
        message=f"`{case.name}` does not keep its target distribution",
        evidence=describe.evidence(decision),
        help="look at the accept step, and at each term of its ratio",
        plots=(describe.drift_plot(decision),),
        witness=Witness("test"),
    )
    if isinstance(case.func, JaxKernel):
        return case.func.explained(finding, case.target.log_density, case.draw(np.random.default_rng(0)))
    return finding
