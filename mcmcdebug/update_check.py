"""Audit one update on one state, with no ``simulate``."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mcmcdebug.checks import choose
from mcmcdebug.errors import UsageError, UserCodeError
from mcmcdebug.guard import Guard
from mcmcdebug.investigation import Investigation
from mcmcdebug.ledger import conclude
from mcmcdebug.model import Given, Model
from mcmcdebug.report import Report
from mcmcdebug.results import Comparison, Entry, Finding
from mcmcdebug.rig import Rig
from mcmcdebug.sampler import Sampler
from mcmcdebug.seeds import Seed, root_seed
from mcmcdebug.settings import Effort, Settings
from mcmcdebug.study import Study
from mcmcdebug.values import Params

WITHOUT_SIMULATE = ("contract", "audit", "greedy")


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
    rig = Rig(Model(Given(params, data), log_joint), Sampler([update], load=load, read=read), Guard(call_timeout))
    _require_support(rig)
    investigation, name = Investigation(Study(rig, settings), names), rig.updates[0].name
    investigation.run()
    records = [record for page in investigation.pages.values() for record in page.records]
    findings = investigation.findings() + [
        Finding(
            severity="warning",
            kind="math",
            check="audit",
            culprit=name,
            variables=record.variables,
            message=f"`{name}` may disagree with `log_joint`",
            evidence=record.evidence,
            help="write a `simulate`, and let md.check settle it by sampling",
        )
        for record in records
        if isinstance(record, Comparison) and record.agrees is None
    ]
    replay = f"md.check_update({name}, log_joint, params, data, only={','.join(names)!r}, rng={settings.seed})"
    skipped = [r.text for r in records if isinstance(r, Entry) and r.subject == name and r.status == "skipped"]
    return conclude(
        investigation.pages,
        settings,
        investigation.cost(),
        subject=name,
        updates=(name,),
        findings=[replace(finding, source=rig.source(finding.culprit), replay=replay) for finding in findings],
        untested=investigation.stopped or "".join(skipped[:1]),
    )


def _require_support(rig: Rig) -> None:
    with rig.session():
        try:
            value = rig.log_joint(*rig.simulate(np.random.default_rng(0)))
        except UserCodeError as error:
            raise UsageError(f"log_joint must run on these params and data, but it {error.problem}") from None
    if not np.isfinite(value):
        raise UsageError(f"params must lie in the support, but log_joint is {value} there")
