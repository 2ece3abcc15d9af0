"""Check a general-purpose kernel, which has no model of its own, on targets whose answers are known."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, Context
from numbers import Integral

from mcmcdebug.adapters.jax_kernels import JaxKernel
from mcmcdebug.api.kernel.case import Kernel, OnTarget
from mcmcdebug.api.kernel.refusals import smallest_ensemble
from mcmcdebug.api.kernel.tour import CHECK, Tour
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.seeds import Seed, root_seed
from mcmcdebug.core.settings import Effort, Settings
from mcmcdebug.core.signatures import accepts, keyword, name_of, source_of
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.sandbox import box
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report
from mcmcdebug.targets import Target, standard

# Walkers equal to the dimension are tried from here up: moves that use differences need two others in each half.
_LEAST_SQUARE = 4


def check_kernel(
    step: Kernel,
    *,
    targets: Target | Iterable[Target] | None = None,
    batched: bool = False,
    ensemble: bool = False,
    walkers: int | Iterable[int] | None = None,
    rng: Seed = 0,
    effort: Effort = "standard",
    alpha: float = 1e-5,
    n_jobs: int = 1,
    fail_fast: bool = False,
    strict: bool = False,
    time_limit: float | None = None,
    call_timeout: float = 20.0,
) -> Report:
    """Tell whether a kernel leaves known distributions invariant, and on which it does not.

    A right kernel gets a fault with probability at most `alpha`, over all the targets. A target that the kernel refuses
    with an error of its own, or on which its steps are too wide ever to be accepted, is reported as skipped.

    Parameters
    ----------
    step
        ``step(log_density, x, rng) -> x``: one transition from `x`, of shape (dim,). If it has a parameter named
        ``gradient``, it is passed the gradient of the log density. Any tuning must be frozen.
    targets
        By default, `mcmcdebug.targets.standard`.
    batched
        Whether `x` has a leading axis of independent chains. That tests thousands in each call, and so finds far
        smaller errors. The kernels that `mcmcdebug.adapters` makes of JAX code always are.
    ensemble
        Whether `x` is a whole ensemble, of shape (walkers, dim). ``log_density`` takes one point or a stack.
    walkers
        The sizes of ensemble to try. By default, a multiple of 4 that is over twice the dimension and at least 8; the
        smallest that the kernel accepts, where a bias is largest; and from 4 dimensions up, the dimension itself.
    fail_fast
        Stop at the first target that fails.
    rng, effort, alpha, n_jobs, strict, time_limit, call_timeout
        As for `mcmcdebug.check`.
    """
    settings = Settings(
        seed=root_seed(rng),
        effort=effort,
        alpha=alpha,
        n_jobs=n_jobs,
        strict=strict,
        time_limit=math.inf if time_limit is None else time_limit,
        call_timeout=call_timeout,
    )
    if isinstance(step, JaxKernel):
        batched, ensemble = True, ensemble or step.ensemble
    cases = _cases(step, _chosen(targets), batched, ensemble, walkers)
    session, name = Session(settings, [CHECK]), name_of(step)
    tour = Tour(session, settings, 1 / len(cases))

    def visit(cases: list[OnTarget]) -> None:
        if ensemble and walkers is None:
            cases = list(_with_smallest_ensembles(session, cases))
        # A target is left as soon as it fails: the blame is known, and the next target says more than another check.
        tour.settings = replace(settings, alpha=_rounded_down(alpha / len(cases)), fail_fast=True, strict=False)
        session.record(CHECK, tour.run(cases, fail_fast=fail_fast))

    with box.opened(step):
        session.run(lambda: visit(cases))
    tested = any(entry.status in ("passed", "failed") for entry in tour.entries)
    findings = [replace(f, check=CHECK, culprit=name, source=f.source or source_of(step)) for f in tour.findings()]
    untested = "" if tested else "no target could be tested"
    return session.report(name, updates=(name,), findings=findings, untested=untested)


def _rounded_down(share: float) -> float:
    """Keep a few digits, for the sake of the replay line."""
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(str(share)))


def _cases(
    step: Kernel, targets: Sequence[Target], batched: bool, ensemble: bool, walkers: int | Iterable[int] | None
) -> list[OnTarget]:
    if not callable(step):
        raise UsageError(f"the kernel must be a function of (log_density, x, rng), not {type(step).__name__}")
    uses_gradient = keyword(step, "gradient") is not None
    if not accepts(step, None, None, None, **({"gradient": None} if uses_gradient else {})):
        raise UsageError(
            f"`{name_of(step)}` takes {inspect.signature(step)}, but must take (log_density, x, rng), and then "
            "`gradient` if it needs one; give any other parameter a default"
        )
    if uses_gradient and (flat := [str(target) for target in targets if target.grad_log_p is None]):
        raise UsageError(f"`{name_of(step)}` needs a gradient, which {quoted(flat)} does not have")
    given = _given_sizes(ensemble, walkers)
    return [
        OnTarget(step, target, uses_gradient, batched, size)
        for target in targets
        for size in given or _usual_sizes(target.dim)
    ]


def _chosen(targets: Target | Iterable[Target] | None) -> list[Target]:
    if targets is None:
        return list(standard())
    chosen = list(targets) if isinstance(targets, Iterable) else [targets]
    if not chosen or not all(isinstance(target, Target) for target in chosen):
        raise UsageError(f"targets must be one or more targets, such as md.targets.skewed(2), not {targets!r}")
    return chosen


def _given_sizes(ensemble: bool, walkers: int | Iterable[int] | None) -> Sequence[int | None]:
    """Return the sizes of ensemble that the arguments ask for: None for a single chain, and none if we may choose."""
    if not ensemble:
        if walkers is not None:
            raise UsageError("walkers is for an ensemble kernel; pass ensemble=True too")
        return [None]
    if walkers is None:
        return []
    counts = list(walkers) if isinstance(walkers, Iterable) else [walkers]
    if not (counts and all(isinstance(n, Integral) and n > 1 for n in counts)):
        raise UsageError(f"walkers must be one or more whole numbers from 2 up, not {walkers!r}")
    return counts


def _ample(dim: int) -> int:
    """Return a size that any move accepts: over twice the dimension, and fit to be split in four."""
    return max(8, 4 * (dim // 2 + 1))


def _usual_sizes(dim: int) -> Sequence[int | None]:
    return [_ample(dim), dim] if dim >= _LEAST_SQUARE else [_ample(dim)]


def _with_smallest_ensembles(session: Session, cases: Sequence[OnTarget]) -> Iterator[OnTarget]:
    """Add, for each target, the fewest walkers that the kernel accepts. A bias of order 1 / walkers peaks there."""
    smallest: dict[int, OnTarget | None] = {}
    for case in cases:
        yield case
        dim = case.target.dim
        if case.walkers == _ample(dim):
            if dim not in smallest:
                smallest[dim] = smallest_ensemble(session, case)
            if (least := smallest[dim]) and least.walkers not in _usual_sizes(dim):
                yield replace(least, target=case.target)
