"""Run the chains once, for all the advice. Call `simulated` and `real` through ``study.once``."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcmcdebug.advice import levels, starts
from mcmcdebug.advice.prior import prior, symmetries
from mcmcdebug.advice.runs import Job, Run, run_chain, run_fit
from mcmcdebug.advice.watch import Watch
from mcmcdebug.errors import Skip, UserCodeError
from mcmcdebug.sampler import WholeRun
from mcmcdebug.study import Study
from mcmcdebug.values import Floats, Params

# One data set can be freakish. A symptom that must show on two of four is seldom chance.
DATA_SETS = 4
# Chains from init: on each simulated data set, which has one from the truth as well, and on the real data.
STARTS, REAL_STARTS = 2, 4
# The first third is warm-up. The rest holds ten effective draws from even a sluggish Metropolis update.
SWEEPS, FEWEST_SWEEPS = 240, 60
# A chain that lags is run as long again, up to this many times, before anything is held against it.
EXTENSIONS = 4


@dataclass(frozen=True)
class Trial:
    """The chains on one data set. `truth` is None for real data; `level` is its log joint."""

    name: str
    data: Any
    truth: Params | None
    level: float | None
    watch: Watch
    runs: tuple[Run, ...]

    @property
    def margin(self) -> float:
        """The gap in log joint that chance does not explain."""
        return levels.margin(self.watch.dimension)

    @property
    def table(self) -> Floats:
        """The draws of every chain, as (chain, draw, column)."""
        shortest = min(run.kept for run in self.runs)
        return np.array([run.draws[-shortest:] for run in self.runs])

    @property
    def searches(self) -> list[Run]:
        """The chains that did not start at the truth."""
        return [run for run in self.runs if run.origin != "truth"]

    def lags(self, run: Run) -> bool:
        """Tell whether a chain's log joint is well below that of another chain, and of the truth."""
        ours = run.settled
        if ours is None or run.origin == "truth":
            return False
        others = [other.settled for other in self.runs if other.settled is not None]
        if self.level is None:
            return any(levels.below(ours, other, self.margin) for other in others)
        # The truth's log joint is one draw, not a level, so it needs a wider berth.
        if levels.below(ours, np.array([self.level]), 3 * self.margin) and run.origin == "fit":
            return True
        return float(np.median(ours)) < self.level and any(levels.below(ours, other, self.margin) for other in others)

    @property
    def labels(self) -> list[str]:
        """A name for each chain."""
        origins = {"init": "from init", "truth": "from the truth", "fit": "of fit"}
        return [f"chain {number} {origins[run.origin]}" for number, run in enumerate(self.runs)]


def culprit(study: Study) -> str:
    """Return the name for the sampler as a whole."""
    return "fit" if isinstance(study.rig.sampler, WholeRun) else "sampler"


def sweeps(study: Study) -> int:
    """Return the length of a chain. Under half the usual length, healthy chains would look slow."""
    return study.once(prior).count(max(study.settings.scaled(SWEEPS), SWEEPS // 2), FEWEST_SWEEPS)


def simulated(study: Study) -> tuple[Trial, ...]:
    """Run chains from init and from the truth on a few simulated data sets."""
    study.require_sound()
    rig, known, length = study.rig, study.once(prior), sweeps(study)
    still, whole = study.once(starts.still), isinstance(rig.sampler, WholeRun)
    fits = min(study.settings.fits or DATA_SETS * STARTS, DATA_SETS * STARTS)
    rng, trials, jobs = study.rng("advice", "starts"), [], []
    for index, (truth, data) in enumerate(known.cases[: known.count(DATA_SETS, 2)][: fits if whole else None]):
        watch = Watch(truth, still, study.once(symmetries), known)
        level = None if rig.model.log_joint is None else rig.log_joint(truth, data)
        trials.append(Trial(f"data set {index + 1}", data, truth, level, watch, ()))
        job = Job("fit" if whole else "truth", truth, data, watch, length, length * 2 // 3, ours=False)
        if whole:
            jobs.append([job] * max(fits // DATA_SETS, 1))
            continue
        firsts = [starts.start(rig, rng, data, truth, watch.held) for _ in range(STARTS)]
        ours = not starts.has_init(rig)
        jobs.append([*(replace(job, origin="init", start=s, ours=ours) if s else job for s in firsts), job])
    return _settled(study, _ran(study, trials, jobs, "simulated"), "simulated")


def real(study: Study) -> Trial:
    """Run chains from init on the user's data."""
    study.require_sound()
    rig, known, length, data = study.rig, study.once(prior), sweeps(study), study.settings.data
    still, rng = study.once(starts.still), study.rng("advice", "real")
    if isinstance(rig.sampler, WholeRun):
        # The first fit only shows the shapes, and a labelling for the others to follow.
        try:
            anchor = known.cases[0].params | rig.fit(data, length, rng).at(0, -1)
        except UserCodeError as error:
            raise Skip(f"{error} on the data given") from error
        watch = Watch({name: anchor[name] for name in known.cases[0].params}, still, study.once(symmetries), known)
        jobs = [Job("fit", anchor, data, watch, length, length, ours=True)] * min(study.settings.fits or 2, 2)
    else:
        try:
            firsts = [s for _ in range(REAL_STARTS) if (s := starts.start(rig, rng, data, None, {}))]
        except UserCodeError as error:
            raise Skip(f"{error} on the data given") from error
        if not firsts:
            raise Skip("no draw from the prior has a finite log joint with the data given; give the sampler an init")
        # With no truth to align the labels to, the end of a short chain stands in for it.
        job = Job("init", firsts[0], data, Watch(firsts[0], still, (), known), length // 3, 1, ours=True)
        pilot = run_chain(rig, rng, job)
        watch = Watch(pilot.last if pilot else firsts[0], still, study.once(symmetries), known)
        jobs = [Job("init", first | watch.held, data, watch, length, length * 2 // 3, ours=True) for first in firsts]
    (trial,) = _ran(study, [Trial("your data", data, None, None, watch, ())], [jobs], "real")
    if not trial.runs:
        raise Skip("the sampler fails on the data given; check that it has the form that simulate returns")
    return _settled(study, (trial,), "real")[0]


def of_interest(study: Study) -> tuple[Trial, ...]:
    """Return the chains on the real data if there is any, or else on simulated data."""
    return study.once(simulated) if study.settings.data is None else (study.once(real),)


def longer(study: Study, trial: Trial, length: int) -> Trial:
    """Return `length` more draws from each chain. A fit cannot be continued, so it is run afresh."""
    if isinstance(study.rig.sampler, WholeRun):
        job = Job("fit", trial.watch.anchor, trial.data, trial.watch, length, length, ours=trial.truth is None)
        return _ran(study, [trial], [[job] * 2], "longer")[0]
    jobs = [_continuation(study, trial, run, length, length) for run in trial.runs]
    more = study.map(run_chain, jobs, "advice", "longer")
    runs = tuple(run.then(new) for run, new in zip(trial.runs, more, strict=True) if new)
    return replace(trial, runs=runs or trial.runs)


def _continuation(study: Study, trial: Trial, run: Run, length: int, kept: int) -> Job:
    ours = trial.truth is None or (run.origin == "init" and not starts.has_init(study.rig))
    return Job(run.origin, run.last, trial.data, trial.watch, length, kept, ours)


def _ran(study: Study, trials: list[Trial], jobs: list[list[Job]], name: str) -> tuple[Trial, ...]:
    flat = [job for some in jobs for job in some]
    if isinstance(study.rig.sampler, WholeRun):
        results = iter(study.map(run_fit, flat, "advice", name))
    else:
        results = iter([[run] if run else [] for run in study.map(run_chain, flat, "advice", name)])
    return tuple(
        replace(trial, runs=tuple(run for _ in some for run in next(results)))
        for trial, some in zip(trials, jobs, strict=True)
    )


def _settled(study: Study, trials: tuple[Trial, ...], name: str) -> tuple[Trial, ...]:
    """Lengthen the warm-up of the chains that need it, so that a far start alone raises nothing."""
    for extension in range(EXTENSIONS):
        unsettled = [
            (t, r)
            for t, trial in enumerate(trials)
            for r, run in enumerate(trial.runs)
            if run.origin == "init" and run.settled is not None and (trial.lags(run) or _moving(run, trial.margin))
        ]
        if not unsettled:
            break
        runs = [list(trial.runs) for trial in trials]
        jobs = [_continuation(study, trials[t], runs[t][r], sweeps(study), runs[t][r].kept) for t, r in unsettled]
        for (t, r), more in zip(unsettled, study.map(run_chain, jobs, "advice", name, extension), strict=True):
            runs[t][r] = runs[t][r].then(more) if more else runs[t][r]
        trials = tuple(replace(trial, runs=tuple(some)) for trial, some in zip(trials, runs, strict=True))
    return trials


def _moving(run: Run, margin: float) -> bool:
    """Tell whether the draws still hold some of the approach."""
    y = run.settled
    assert y is not None
    return bool(levels.drift(y)) or levels.below(y[: levels.SUDDEN], y[len(y) // 2 :], margin)
