"""A sampler that is one loop, in a function, a script or a notebook."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Model
from mcmcdebug.core.sampler import Opening, Sampler, Unopened, Update
from mcmcdebug.core.settings import Settings, require_known
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Case, clone, flatten
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.loops.opening import MOST_RUNS, Opener
from mcmcdebug.loops.running import notebook
from mcmcdebug.loops.running.program import Program, inputs_for
from mcmcdebug.loops.running.run import Guarded, Run, end_current
from mcmcdebug.loops.state import places
from mcmcdebug.source.cells import text_in_cells
from mcmcdebug.structure.model.prior_sample import first_sample

# A vague prior gives data on which a right program may overflow. It is opened on the mildest of this many data sets.
_SIMULATIONS = 2 * MOST_RUNS
# A set-up may be slower than any step, so while a program is opened each call gets this many times the usual time.
_PATIENCE = 3
# A script is run for this many statements on its own data, to see whether it fails there too.
_MOST_STATEMENTS = 50_000
# What a notebook raises when it relies on something that was done by hand, or by a magic that we leave out.
_OF_A_SESSION = ("NameError", "ModuleNotFoundError", "ImportError", "FileNotFoundError")


@dataclass(frozen=True)
class Loop(Unopened):
    """A sampler that is one loop, as it was written. Its steps are found, and tested as if they were updates.

    It runs in a sandbox, so no file of yours is changed.

    Parameters
    ----------
    run
        ``run(data, rng)``, which starts the program as you always do; or the path of a script or a notebook.
    names
        The program's variable for each param whose name differs: ``"m"``, ``"self.mu"``, ``"theta[0]"`` or
        ``"chain[:, 0]"``. None stands for a param that the program integrates out.
    inputs
        For a script or a notebook: ``inputs(data) -> {variable: value}``. These replace what it assigns.
    line
        The line of the main loop, where more than one could be.
    """

    run: Callable[[Any, np.random.Generator], Any] | str | PathLike[str]
    _: KW_ONLY
    names: Mapping[str, str | None] | None = None
    inputs: Callable[[Any], Mapping[str, Any]] | None = None
    line: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.run, str | PathLike):
            object.__setattr__(self, "run", _script(self.run))
        else:
            require(self.run, "run")
            if self.inputs is not None:
                raise UsageError("inputs is for a script; a function gets its data from run(data, rng)")
        if self.inputs is not None:
            require(self.inputs, "inputs")
        if self.line is not None and not (isinstance(self.line, Integral) and self.line > 0):
            raise UsageError(f"line must be the number of a line, not {self.line!r}")
        _require_names(self.names)

    def open(self, model: Model, settings: Settings) -> Opening:
        """Find the program's steps."""
        guard = Guard(settings.call_timeout, settings.time_limit)
        with box.opened(self, model), seeds.preserved():
            try:
                return guard.run(lambda: self._open(model, settings, guard))
            except UsageError as error:
                error.args = (text_in_cells(str(error)),)
                raise

    def _open(self, model: Model, settings: Settings, guard: Guard) -> Opening:
        def guarded(function: Callable[..., Any], *arguments: Any, name: str = "sampler") -> Any:
            return guard.call(name, function, *arguments, patience=_PATIENCE)

        cases = _cases(model, settings, guard)
        if cases[0].params:
            require_known(self.names or (), cases[0].params, "param")
        program = guarded(self._program, model, cases[0])
        try:
            return Opener(program, model, cases, self.names or {}, self.line, guarded, settings.seed).open()
        except UserCodeError as error:
            data = cases[0].data if error.data is None else error.data
            raise self._explained(error.at(None, data), guarded) from None
        finally:
            end_current(program)

    def _program(self, model: Model, case: Case) -> Program:
        if not isinstance(self.run, Path):
            assert callable(self.run)
            return Program(self.run, spared=model.log_joint)
        if self.inputs is None and flatten(case.data).size and case.params:
            raise UsageError(
                f"{self.run.name} would ignore the simulated data. Say which of its variables they replace, as in "
                "md.Loop(path, inputs=lambda data: {'y': data})"
            )
        return Program(self.run, self.inputs, list(inputs_for(self.inputs, clone(case.data))), model.log_joint)

    def _explained(self, error: UserCodeError, guarded: Guarded) -> Exception:
        """A script that fails only on our data has most likely not been given all that goes with them."""
        if not isinstance(self.run, Path) or error.culprit != "sampler" or error.raised is None:
            return error
        if notebook.is_notebook(self.run) and error.raised in _OF_A_SESSION:
            return UsageError(
                f"{self.run.name} {error.problem}\n\n{error.traceback}\n\n"
                "Its cells are run from top to bottom, in the working folder, and without shell commands or magics "
                "such as %store, %cd and %%cython. Give what is missing in `inputs`; or make the Loop inside the "
                "notebook, from a function"
            )
        if self.inputs is None or _fails_alike(Program(self.run), error, guarded):
            return error
        return UsageError(
            f"{self.run.name} {error.problem}\n\n{error.traceback}\n\n"
            "If it runs by itself, then `inputs` must also give what goes with the data, such as their length"
        )


def _fails_alike(script: Program, error: UserCodeError, guarded: Guarded) -> bool:
    """Tell whether a script, on its own data, soon raises the same error at the same line."""

    def pause(*_: object) -> bool:
        run.suspend()
        return True

    try:
        with script:
            run, every = Run(script, None), frozenset(range(len(script.statements)))
            for _ in range(_MOST_STATEMENTS):
                if run.alive:
                    guarded(run.resume, every, pause)
    except UserCodeError as own:
        return (own.raised, own.lines[:1]) == (error.raised, error.lines[:1])
    finally:
        end_current(script)
    return False


def _script(path: str | PathLike[str]) -> Path:
    script = Path(path).resolve()
    if not script.is_file():
        raise UsageError(f"run must be a function of (data, rng) or the path of a script, but there is no file {path}")
    return script


def _require_names(names: Any) -> None:
    if names is None:
        return
    if not isinstance(names, Mapping) or not all(isinstance(place, str | None) for place in names.values()):
        raise UsageError(f"names must be a dict such as {{'mean': 'self.mu'}}, not {names!r}")
    for place in names.values():
        if place is not None:
            places.parse(place)


def _cases(model: Model, settings: Settings, guard: Guard) -> list[Case]:
    if model.lacks == "simulate":
        return [Case({}, settings.data)]
    user = UserCode(model, Sampler([Update(lambda params, data, rng: None)]), guard)
    with seeds.preserved(user.private_streams):
        rng = user.seeded(seeds.derive(settings.seed, "loop"))
        cases = first_sample(user, rng, _SIMULATIONS).ordinary.cases
    params, data = cases[0]
    values = {**params, **(data if isinstance(data, dict) else {"the data": data})}
    if gaps := [str(name) for name, value in values.items() if value is Ellipsis]:
        raise UsageError(f"simulate still gives `...` for {', '.join(gaps)}: write the model's draws there")
    sizes = [np.nan_to_num(np.abs(flatten(case)).max(initial=0.0), nan=np.inf) for case in cases]
    return [case for case, size in zip(cases, sizes, strict=True) if size <= np.median(sizes)]
