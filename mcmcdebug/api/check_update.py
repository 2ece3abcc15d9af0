"""Audit one update on one state, with no ``simulate``."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcmcdebug.checks.registry import choose
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Given, Model
from mcmcdebug.core.results import Comparison, Entry, Finding, warning
from mcmcdebug.core.sampler import Sampler
from mcmcdebug.core.seeds import Seed, root_seed
from mcmcdebug.core.settings import Effort, Settings
from mcmcdebug.core.values import Params
from mcmcdebug.execution.sandbox.box import sandboxed
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.pipeline.schedule import Schedule
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report

WITHOUT_SIMULATE = ("contract", "audit", "greedy")


@sandboxed
def check_update(
    update: Callable[..., Any],
    log_joint: Callable[[Params, Any], float],
    params: Params,
    data: Any,
    *,
    only: str | Iterable[str] = ("contract", "audit"),
    load: Callable[[Params, Any], Any] | None = None,
    read: Callable[[Any], Params] | None = None,
    rng: Seed = 0,
    effort: Effort = "standard",
    fail_fast: bool = False,
    call_timeout: float = 20.0,
) -> Report:
    """Measure one update's transition law near `params`, and compare it with `log_joint`.

    A fault means that the two disagree; only `check`, with ``simulate``, can tell which is wrong. An update that
    cannot be audited gives ``inconclusive``, with the reason. `params` and `data` are left as they are.

    Parameters
    ----------
    params
        Any state at which `log_joint` is finite.
    only
        Some of ``contract``, ``audit`` and ``greedy``.
    load, read
        As for `Sampler`.
    rng, effort, fail_fast, call_timeout
        As for `check`.
    """
    if not isinstance(params, Mapping) or not params:
        raise UsageError(f"params must be a dict of numbers and arrays, not {type(params).__name__}")
    names = choose(only, (), among=WITHOUT_SIMULATE)
    settings = Settings(seed=root_seed(rng), effort=effort, fail_fast=fail_fast, call_timeout=call_timeout)
    session = Session(settings, names)
    session.real_data = data
    context = session.context(Model(Given(params, data), log_joint), Sampler([update], load=load, read=read))
    _require_support(context.user)
    name, findings = context.user.updates[0].name, Schedule(session, context).run()
    findings += [_doubt(name, comparison) for comparison in context.records(Comparison) if comparison.agrees is None]
    replay = f"md.check_update({name}, log_joint, params, data, only={','.join(names)!r}, rng={settings.seed})"
    skipped = (entry.text for entry in context.records(Entry) if entry.subject == name and entry.status == "skipped")
    return session.report(
        name,
        updates=(name,),
        findings=[replace(finding, source=context.user.source(finding.culprit), replay=replay) for finding in findings],
        untested=next(skipped, ""),
    )


def _doubt(name: str, comparison: Comparison) -> Finding:
    return warning(
        kind="math",
        check=comparison.check,
        code=Code.WRONG_LAW.value,
        culprit=name,
        variables=comparison.variables,
        message=f"`{name}` may disagree with `log_joint`",
        evidence=comparison.evidence,
        help="write a `simulate`, and let md.check settle it by sampling",
    )


def _require_support(user: UserCode) -> None:
    try:
        value = user.guarded(lambda: user.log_joint(*user.simulate(np.random.default_rng(0))))
    except UserCodeError as error:
        raise UsageError(f"log_joint must run on these params and data, but it {error.problem}") from None
    if not np.isfinite(value):
        raise UsageError(f"params must lie in the support, but log_joint is {value} there")
