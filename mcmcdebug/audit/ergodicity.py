"""For a small discrete state: can the sweep reach everything, does it cycle, and how fast does it mix?"""

from collections.abc import Iterator

import numpy as np

from mcmcdebug.audit.auditor import auditor_of
from mcmcdebug.audit.measure.probe import Unauditable, Unmeasurable
from mcmcdebug.audit.rules import matrix
from mcmcdebug.core.results import Entry, Record, Witness, fault, warning, with_entry
from mcmcdebug.core.values import GATHERED_64, Floats, flatten, quoted, show
from mcmcdebug.execution.context import Context
from mcmcdebug.structure.model.prior_sample import in_order_of_appearance, require_model, small_samples
from mcmcdebug.structure.sampler.constraints import ignores_data, tied_to_data
from mcmcdebug.structure.sampler.groups import SamplerStructure

# A state that cannot be reached matters if it is at least this likely beside the best one that can.
LIKELY = 0.01
# Every right sampler of a small discrete state pays for this matrix, so it gets fewer calls than one that is needed.
MOST_RUNS = 4000
# A state that is never left shows nothing of the moves, so up to this many starts are tried.
STARTS = 6

UNREAD_DATA = (
    "`log_joint` never reads the data, which may rule that state out",
    "have `log_joint` return -inf at states that the data rule out",
)


def ergodicity(context: Context, structure: SamplerStructure) -> Iterator[Record]:
    """Judge the whole sweep by its matrix. One update alone need not reach every state."""
    sweep = structure.sweep
    if not sweep.variables or not all(structure.prior.variables[name].discrete for name in sweep.variables):
        return
    prior, rng = (*context.once(small_samples), structure.prior)[0], context.rng("audit", "ergodicity")
    try:
        steering = auditor_of(context, sweep).steering()
        for case in prior.finite_cases[:STARTS]:
            chain = matrix.transitions(steering.attempt(steering.probe(case), rng, 0), MOST_RUNS)
            if chain is None or len(chain.states) > 1:
                break
        if chain is None or not chain.closed or sweep.delay > 1 or structure.memory.hidden or not chain.is_boxed(rng):
            return
    except (Unmeasurable, Unauditable):
        return
    others = [flatten([case.params[name] for name in sweep.variables]) for case in prior.finite_cases]
    yield from _records(chain, [state for state in others if state.shape == chain.probe.x.shape], context)


def _records(chain: matrix.Transitions, others: list[Floats], context: Context) -> Iterator[Record]:
    probe, variables = chain.probe, chain.probe.group.variables
    reached, best = {state.tobytes() for state in chain.states}, probe.log_p(chain.states[np.argmax(chain.target)])
    lost = [state for state in others if state.tobytes() not in reached and probe.log_p(state) > best + np.log(LIKELY)]
    # A coordinate that never moves at all is the movement check's to report.
    frozen = np.all(np.array(chain.states) == probe.x, axis=0)
    lost = [state for state in lost if np.array_equal(state[frozen], probe.x[frozen])]
    distinct = {state.tobytes(): state for state in lost}.values()
    lost = [state for state in distinct if not _is_reached_relabelled(context, chain, state)]
    if lost and any(tied_to_data(context, name) for name in variables):
        return
    if lost:
        finding = fault(
            kind="search",
            culprit="sampler",
            witness=Witness("law", *(UNREAD_DATA if ignores_data(context) else ())),
            code="reducible",
            variables=variables,
            message=f"the sampler cannot reach every state of {quoted(variables)}: it is reducible",
            evidence=(
                f"from the state shown it reaches only {len(reached)} states, and never {lost[0].tolist()}, "
                "which `simulate` draws and `log_joint` finds likely",
            ),
            help="its moves conserve something, such as a sum or a parity; add a move that changes it",
            state=show(*probe.case),
        )
        yield finding
        yield Entry("sampler", "failed", finding.evidence[0])
    elif (period := chain.period()) > 1:
        finding = warning(
            kind="search",
            culprit="sampler",
            code="periodic",
            variables=variables,
            message=f"the sampler is periodic: it can return to a state only after a multiple of {period} sweeps",
            help="averages over all draws are right, but thinned ones may not be; let it stay put now and then",
        )
        yield from with_entry("sampler", finding)
    elif context.user.simulated and not frozen.any():
        text = f"irreducible and aperiodic on {len(reached)} states, with a spectral gap of {chain.gap():.2g}"
        yield Entry("sampler", "passed", text)


def _is_reached_relabelled(context: Context, chain: matrix.Transitions, state: Floats) -> bool:
    """Where labels or signs are fixed by convention, as by the size of each cluster, any form of a state will do."""
    probe, forms, prior = chain.probe, context.user.forms, require_model(context)
    if [prior.variables[name].canonical for name in probe.group.variables] == [True]:
        reached, [wanted] = (in_order_of_appearance(np.array(states)) for states in (chain.states, [state]))
        return bool((reached == wanted).all(axis=1).any())
    fixed = {*forms.unordered, *forms.unsigned, *(name for name, known in prior.variables.items() if known.canonical)}
    level = probe.log_p(state)
    is_as_likely = (abs(probe.log_p(other) - level) < GATHERED_64 * (1 + abs(level)) for other in chain.states)
    return not fixed.isdisjoint(probe.group.variables) and any(is_as_likely)
