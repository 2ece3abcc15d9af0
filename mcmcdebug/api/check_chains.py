"""Advice on chains that have already been run."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from os import PathLike, fspath
from typing import Any

import numpy as np

from mcmcdebug.chains.readers.columns import Wishes, gathered
from mcmcdebug.chains.readers.files import read_files
from mcmcdebug.chains.readers.objects import TurnedError, read_object
from mcmcdebug.chains.readers.reading import Reading
from mcmcdebug.chains.readers.rounding import unrounded
from mcmcdebug.chains.saved import hamiltonian, mixing, stillness, trace
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import Finding, Record, note, warning
from mcmcdebug.core.settings import Settings
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.pipeline.session import Session
from mcmcdebug.report.report import Report

_note = partial(note, culprit="sampler", help="")


def check_chains(
    draws: Any, *, log_density: str | None = None, log_joint: Callable[..., float] | None = None, data: Any = None
) -> Report:
    """Look for signs of trouble in draws. Any warning makes the verdict ``fail``.

    Draws alone cannot show that a sampler is right: a wrong one can mix perfectly. With `log_joint` they are also
    tested against the posterior that it defines.

    Parameters
    ----------
    draws
        `Draws`, a dict of arrays of shape (chain, draw, ...), an ArviZ object, an emcee sampler or backend, or one or
        more paths: ArviZ netCDF, ``.npz``, ``.npy``, CmdStan CSV, CODA, Cobaya or GetDist chains, or other tables.
    log_density
        The variable or column that holds the log density. By default, one with a usual name such as ``lp__``.
    log_joint
        ``log_joint(params, data)``, as in `Model`. Columns such as ``w.1`` and ``w[2]`` reach it as one array, ``w``.
    data
        The data that the draws were fitted to.
    """
    if log_joint is None and data is not None:
        raise UsageError("data is only used with log_joint; pass both, or neither")
    model = None if log_joint is None else Model(log_joint=log_joint)
    checks = ("trace", "mixing") if model is None else ("trace", "mixing", "draws")
    session, subject = Session(Settings(strict=True, data=data), checks), "draws"
    with session.running():
        try:
            reading = read_object(draws, Wishes(log_density))
        except TurnedError as error:
            return _turned(session, error)
        if reading is None:
            subject, reading = _from_files(draws, log_density)
        _look_at(session, reading)
        if model is None:
            session.record("trace", [_only_advice()])
        else:
            with box.opened(model):
                session.run(lambda: session.record("draws", _compared(session, reading, model)))
    return session.report(subject, untested=_not_compared(session))


def _look_at(session: Session, reading: Reading) -> None:
    measured = mixing.measure(reading)
    session.record("trace", itertools.chain(stillness.constant(reading), trace.records(reading, measured)))
    first = itertools.chain(hamiltonian.records(reading), stillness.identical(reading))
    session.record("mixing", itertools.chain(first, mixing.records(reading, measured)))
    session.record("trace", _notes(reading))


def _compared(session: Session, reading: Reading, model: Model) -> Iterator[Record]:
    from mcmcdebug.montecarlo.stein.records import compare_draws

    context, data = session.context(model, None), session.settings.data
    yield from compare_draws(context, _as_asked(context.user, reading, data), data)


def _as_asked(user: UserCode, reading: Reading, data: Any) -> Draws:
    """Gather columns into arrays for ``log_joint``, unless it works only with names such as ``beta.0`` as they are."""
    columns, tried = reading.fullest.values, []
    for scalars in ((), [name for name in columns if not name.endswith("]")]):
        tried.append(Draws({name: unrounded(array) for name, array in gathered(columns, scalars).items()}))
        if not np.isnan(user.log_joint_or_nan(tried[-1].at(0, -1), data)):
            return tried[-1]
    return tried[0]


def _not_compared(session: Session) -> str:
    """A user who gave log_joint must not take a pass to mean that it was used, if it was not."""
    log = session.logs.get("draws")
    if log is None or any(getattr(record, "status", "skipped") != "skipped" for record in log.records):
        return ""
    why = log.ended[1] if log.ended else "no variable could be tested"
    return f"the draws were not tested against log_joint: {why}"


def _turned(session: Session, error: TurnedError) -> Report:
    turned = warning(code="turned", culprit="sampler", message=error.problem, help=error.HELP, evidence=(error.shape,))
    session.record("trace", [turned])
    for log in session.logs.values():
        log.ended = "skipped", "it is not clear which axis holds the chains"
    return session.report("draws")


def _from_files(source: Any, log_density: str | None) -> tuple[str, Reading]:
    paths = list(source) if isinstance(source, Iterable) and not isinstance(source, str | np.ndarray) else [source]
    if not all(isinstance(path, str | PathLike) for path in paths):
        raise UsageError(
            f"check_chains takes md.Draws, an ArviZ object, an emcee sampler or paths, not {type(source).__name__}; "
            'for an array of shape (chain, draw, ...), pass md.Draws({"x": array}). Swap the first two axes of one '
            "that is (draw, chain, ...), as emcee's get_chain() is"
        )
    names = [fspath(path) for path in paths]
    subject = ", ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} more"
    return subject, read_files(paths, log_density=log_density)


def _notes(reading: Reading) -> Iterator[Finding]:
    for sentence in reading.notes:
        yield _note(code="reading", message=sentence)
    if len({chain.length for chain in reading.chains}) > 1:
        yield _unequal(reading)
    if reading.roles:
        columns = defaultdict(list)
        for name, role in reading.roles.items():
            columns[role].append(name)
        evidence = tuple(f"{role}: {quoted(names, most=12)}" for role, names in columns.items())
        yield _note(code="not_parameters", message="some columns were not taken for parameters", evidence=evidence)


def _unequal(reading: Reading) -> Finding:
    shortest = min(reading.blocks, key=lambda block: block.draws.n_draws)
    longest = max(chain.length for chain in reading.chains)
    used = reading.fullest
    evidence = (
        "the traces were judged on every draw",
        f"R-hat and the effective sample sizes use {used.n_draws:,} evenly spaced draws from {used.n_chains} of the "
        f"{len(reading.chains)} chains",
    )
    message = f"the chains have from {shortest.draws.n_draws:,} draws (in {shortest.source}) to {longest:,}"
    return _note(code="unequal_lengths", message=message, evidence=evidence)


def _only_advice() -> Finding:
    remedy = (
        "a wrong sampler can mix perfectly. To test these draws against your model, add --model FILE.py "
        "(log_joint= in Python); to test the sampler itself, use `mcmcdebug check`"
    )
    return _note(code="only_advice", message="draws alone cannot show that a sampler is right", help=remedy)
