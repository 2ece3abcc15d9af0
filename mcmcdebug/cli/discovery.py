"""Find the model and the sampler among a file's names, some of which mean something else by chance."""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mcmcdebug.cli.init.pointer import to_init
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.sampler import AnySampler, Sampler, Unopened, WholeRun
from mcmcdebug.core.signatures import ARGUMENTS, example, require
from mcmcdebug.core.values import Params

# A `load`, `read`, `init` or `fit` that was imported from one of these is not part of a sampler.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "joblib", "yaml", "torch", "colorama", "ray"}
_FILE_ARGUMENT = re.compile(r"path|file|fname|folder|url|^(f|fp|fn|name|dir|stream)$")
_SAMPLER_NAME = re.compile(r"gibbs|mcmc|metropolis|sampler|sweep|^fit_|^run_chain", re.IGNORECASE)
_MODEL_ALONE = "To check `simulate` against `log_joint` and no sampler, write `sampler = None`"


@dataclass(frozen=True)
class Namespace:
    """The global names of `file`. `note` is told of a name that looks meant for us and is not used."""

    names: Mapping[str, Any]
    file: str
    note: Callable[[str], None]

    def model(self) -> Model:
        """Return the file's `model`, or build one from its plain functions."""
        if isinstance(model := self.names.get("model"), Model):
            return model
        if "simulate" not in self.names:
            self._refuse_misnamed("model", Model)
            if "log_joint" not in self.names:
                raise self._missing_model()
        statistics = self.names.get("statistics")
        usable = isinstance(statistics, Mapping) and all(map(callable, statistics.values()))
        return Model(
            self.names.get("simulate"),
            self.names.get("log_joint"),
            simulate_data=self._optional("simulate_data"),
            statistics=self.names["statistics"] if usable else {},
        )

    def sampler(self, model: Model) -> AnySampler | None:
        """Return the file's `sampler`, or build one from `updates` or `fit`. None if the file holds only a model."""
        if model.lacks and self.names.get("model") is not model and (hint := self._near(model.lacks)):
            self.note(f"{self.file} does not define `{model.lacks}`{hint}, so the test has less power")
        if isinstance(sampler := self.names.get("sampler"), AnySampler):
            return sampler
        if isinstance(self.names.get("updates"), list | tuple):
            return self._plain_sampler(model)
        if fit := self._own("fit"):
            return WholeRun(fit)
        if "updates" in self.names:
            return self._plain_sampler(model)
        if self.names.get("sampler", ...) is None:
            return None
        self._refuse_misnamed("sampler", Sampler, WholeRun, Unopened)
        # A sampler under another name must not earn a pass by going unseen.
        if model.lacks or self._like_updates() or self._like_fits() or self._near("updates"):
            raise self._missing_sampler()
        return None

    def real_data(self, model: Model, name: str | None) -> Any:
        """Return the variable `name`; by default, `data` if there is no ``simulate``, and otherwise None."""
        if name is not None:
            return self.data(name)
        if model.simulate is not None:
            return None
        if "data" not in self.names:
            raise UsageError(
                f"{self.file} must define a variable `data` that holds your real data (None if there is none), "
                f"or a function simulate(rng){self._near('simulate')}{example('simulate')}"
            )
        return self.names["data"]

    def density_and_data(self, name: str | None) -> tuple[Callable[..., float], Any]:
        """Return ``log_joint``, and the data that saved draws were fitted to: the variable `name`, or else `data`."""
        model = self.names.get("model")
        log_joint = model.log_joint if isinstance(model, Model) else self.names.get("log_joint")
        if log_joint is None:
            raise UsageError(f"{self.file} must define a function log_joint(params, data){example('log_joint')}")
        if name is None and "data" not in self.names:
            raise UsageError(
                f"{self.file} must define a variable `data` that holds the data that were fitted (None if there is "
                "none); or name another variable with --data"
            )
        return log_joint, self.data(name or "data")

    def data(self, name: str) -> Any:
        """Return the variable that holds the real data."""
        if name not in self.names:
            raise UsageError(f"--data must name a variable in {self.file}, which has no `{name}`{self._near(name)}")
        return self.names[name]

    def _like_updates(self) -> list[str]:
        found = [name for name, fn in self.names.items() if _arguments(fn)[2:3] == ["rng"]]
        return [name for name in found if name not in ARGUMENTS or name == "update"]

    def _like_fits(self) -> list[str]:
        return [name for name, fn in self.names.items() if _arguments(fn) and _SAMPLER_NAME.search(name)]

    def _missing_sampler(self) -> UsageError:
        wanted = (
            f"{self.file} must define a list `updates` of functions of (params, data, rng), a function "
            f"fit(data, draws, rng), or `sampler = md.Loop(run)`{self._near('updates') or self._near('fit')}"
        )
        if found := self._like_updates():
            return UsageError(f"{wanted}. For example:\n\n    updates = [{', '.join(found)}]\n\n{_MODEL_ALONE}")
        return UsageError(
            f"{wanted}{example('update')}\n\n    updates = [update_mu]\n\n{_MODEL_ALONE}. {to_init(self.file)}"
        )

    def _plain_sampler(self, model: Model) -> Sampler:
        load, read = (self._own(role) for role in ("load", "read"))
        load, read = (None if fn is None or _opens_files(fn) else fn for fn in (load, read))
        if (load is None) != (read is None):
            has, lacks = ("read", "load") if load is None else ("load", "read")
            raise UsageError(
                f"{self.file} defines `{has}` but not `{lacks}`{self._near(lacks)}. They go together: "
                f"load(params, data) -> obj, and read(obj) -> params. If `{has}` is something else, rename it"
            )
        return Sampler(
            self.names["updates"],
            init=self._optional("init") or self._start(model),
            load=load,
            read=read,
            collapsed=self._variables("collapsed"),
            fixed=self._variables("fixed"),
        )

    def _start(self, model: Model) -> Callable[[Any, Any], Params] | None:
        """Where there is no ``simulate`` to start from, a dict of values will do for ``init``."""
        starts = (self.names.get(name) for name in ("init", "start") if model.simulate is None)
        start = next((dict(start) for start in starts if isinstance(start, Mapping)), None)
        return None if start is None else lambda data, rng: start

    def _own(self, role: str) -> Any:
        function = self.names.get(role)
        home = str(getattr(function, "__module__", "")).partition(".")[0]
        # Wrappers such as `partial` and `attrgetter` are instances of library classes, and still the user's.
        imported = home in _LIBRARIES and getattr(function, "__name__", None) == role
        return function if callable(function) and not imported else None

    def _optional(self, role: str) -> Any:
        function = self._own(role)
        try:
            if function is not None:
                require(function, role)
        except UsageError as error:
            self.note(f"{error}, so it is not used")
            return None
        return function

    def _variables(self, role: str) -> Iterable[str]:
        value = self.names.get(role)
        if isinstance(value, str):
            return [value]
        named = isinstance(value, list | tuple | set | frozenset) and all(isinstance(item, str) for item in value)
        return sorted(self.names[role]) if named else ()

    def _near(self, wanted: str) -> str:
        others = [n for n in self.names if n not in ARGUMENTS.keys() - {"update"} and not n.startswith("__")]
        others = [name for name in others if not inspect.ismodule(self.names[name])]
        close = difflib.get_close_matches(wanted, others, n=1, cutoff=0.7)
        if not close and wanted == "log_joint":  # log_prob, logp, log_posterior and their like
            close = [name for name in others if name.startswith("log") and len(_arguments(self.names[name])) == 2]
        return f" (is `{close[0]}` meant to be `{wanted}`?)" if close else ""

    def _missing_model(self) -> UsageError:
        return UsageError(
            f"{self.file} must define a function simulate(rng){self._near('simulate')}, or log_joint(params, data)"
            f"{self._near('log_joint')}, or both{example('simulate')}\n\n{to_init(self.file)}"
        )

    def _refuse_misnamed(self, wanted: str, *kinds: type) -> None:
        for name, value in self.names.items():
            if isinstance(value, kinds):
                raise UsageError(f"{self.file} must define `{wanted}`; to check `{name}`, add `{wanted} = {name}`")


def _arguments(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters) if inspect.isfunction(function) else []


def _opens_files(function: Any) -> bool:
    return any(map(_FILE_ARGUMENT.search, _arguments(function)[:1]))
