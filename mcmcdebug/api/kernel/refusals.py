"""Which shapes of state a kernel declines, and the smallest ensemble that it accepts."""

import dis
from dataclasses import replace
from typing import Any

import numpy as np

from mcmcdebug.api.kernel.case import Kernel, OnTarget
from mcmcdebug.core import seeds
from mcmcdebug.core.boundary import is_our_bug
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.signatures import unwrapped
from mcmcdebug.montecarlo.experiments.batched import Draws
from mcmcdebug.pipeline.session import Session

# States on which a kernel must raise its own error, every time, for that to count as a refusal.
PROBES = 8
# With too few walkers, a loop that looks for a distinct partner never ends. It gets this share of the call timeout.
SMALL_PATIENCE = 0.1


def refusal(session: Session, case: OnTarget) -> str:
    """Return the error with which the kernel declines this shape of state, if it does."""
    try:
        errors = [end for _, end in _attempts(session, case, until_one_works=True) if isinstance(end, Exception)]
    except UserCodeError:  # it hung, or the target failed; the run that follows will say so
        return ""
    always_on_purpose = len(errors) == PROBES and all(_deliberate(error, case.func) for error in errors)
    if errors and (case.few_walkers or always_on_purpose):
        return f"{type(errors[0]).__name__}: {errors[0]!s:.200}"
    return ""


def smallest_ensemble(session: Session, case: OnTarget) -> OnTarget | None:
    """Return the case with the fewest walkers, below its own number, on which the kernel runs and moves."""
    assert case.walkers is not None
    smaller = (replace(case, walkers=walkers, least=True) for walkers in range(2, case.walkers))
    return next((candidate for candidate in smaller if _works(session, candidate)), None)


def _works(session: Session, case: OnTarget) -> bool:
    try:
        attempts = _attempts(session, case, until_one_works=False)
    except UserCodeError:
        return False
    ran = all(not isinstance(end, Exception) and np.isfinite(end).all() for _, end in attempts)
    return ran and any(not np.allclose(end, start) for start, end in attempts)


def _attempts(session: Session, case: OnTarget, *, until_one_works: bool) -> list[tuple[Draws, Any]]:
    """Return fresh states, each with the kernel's result or error, until one call works or else until one fails."""
    user = session.context(case.model, case.sampler).user
    patience = SMALL_PATIENCE if case.least and not case.batched else case.patience
    attempts = []
    with seeds.preserved(user.private_streams):
        rng = user.seeded(seeds.derive(session.settings.seed, "kernel"))
        for _ in range(PROBES):
            start = user.guard.call("simulate", case.draw, rng, case.chains if case.batched else None)
            user.calls["update"] += len(start) if case.batched else 1
            end = user.guard.call(case.name, _attempt, case, start, rng, patience=patience)
            attempts.append((start, end))
            if isinstance(end, Exception) != until_one_works:
                break
    return attempts


def _attempt(case: OnTarget, start: Draws, rng: np.random.Generator) -> Draws | Exception:
    try:
        return case.move(start.copy(), rng)
    except Exception as error:
        if isinstance(error, UsageError) or is_our_bug(error):
            raise
        return error


def _deliberate(error: Exception, step: Kernel) -> bool:
    """Tell whether an error comes from a ``raise`` in the kernel's own package, and not from numpy or Python."""
    if isinstance(error, NotImplementedError):
        return True
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    assert last is not None
    raised = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    modules = last.tb_frame.f_globals.get("__name__"), getattr(unwrapped(step), "__module__", None)
    same_package = len({str(module).partition(".")[0] for module in modules}) == 1
    return raised and same_package and not isinstance(error, AssertionError)
