"""A Stan program's target as ``log_joint``, and the user's simulator fitted to it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.adapters import simulator
from mcmcdebug.adapters.optional import library
from mcmcdebug.adapters.stan import build
from mcmcdebug.adapters.stan.program import StanProgram
from mcmcdebug.adapters.stan.server import Answer, Server
from mcmcdebug.core.errors import ProgramError, Refusal, UsageError
from mcmcdebug.core.marks import Line
from mcmcdebug.core.model import ForeignDensity, Rejection
from mcmcdebug.core.values import Case, Floats, Params, described, quoted

_PROBLEMS = {
    "data": "simulate's data do not fit the data block",
    "parameters": "simulate's params do not fit the parameters block",
    "model": "the Stan program stops at one of simulate's draws",
}


class Form(NamedTuple):
    """How to keep the free numbers of a value, and how to complete them. The second gives None if nothing can.

    Stan's density is that of the free numbers, so params hold only those, with zeros for the rest.
    """

    free: Callable[[Any], Floats]
    whole: Callable[[Floats], Floats | None]


def _below(matrix: Any) -> Floats:
    return np.asarray(np.tril(matrix, -1))


def _factor(below: Floats) -> Floats | None:
    left = 1 - (_below(below) ** 2).sum(-1, keepdims=True)
    return _below(below) + np.sqrt(left) * np.eye(below.shape[-1]) if np.all(left > 0) else None


def _covariance(lower: Floats) -> Floats | None:
    matrix = np.tril(lower) + _below(lower).swapaxes(-1, -2)
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return matrix


def _correlation(below: Floats) -> Floats | None:
    return _covariance(_below(below) + np.eye(below.shape[-1]))


def _all_but_last(vector: Any) -> Floats:
    return np.concatenate([np.asarray(vector)[..., :-1], np.zeros_like(vector)[..., -1:]], axis=-1)


def _sum_to_zero(vector: Floats) -> Floats:
    return np.concatenate([vector[..., :-1], -vector[..., :-1].sum(-1, keepdims=True)], axis=-1)


FORMS = {
    "cholesky_factor_corr": Form(_below, _factor),
    "corr_matrix": Form(_below, _correlation),
    "cov_matrix": Form(np.tril, _covariance),
    "sum_to_zero_vector": Form(_all_but_last, _sum_to_zero),
}


def has_form(value: Any, form: Form) -> bool:
    """Tell whether a value is what its free numbers make, but for rounding."""
    try:
        array = np.asarray(value, dtype=float)
        whole = form.whole(form.free(array))
    except (TypeError, ValueError, IndexError):
        return False
    if whole is None or whole.shape != array.shape:
        return False
    return bool(np.abs(whole - array).max(initial=0) <= 1e-6 * np.abs(array).max(initial=0))


class StanDensity(ForeignDensity):
    """The density of the parameters as they are declared, up to terms in the data alone.

    Attributes
    ----------
    simulate
        The user's, cut down to what the program declares.
    compiled
        The model, as cmdstanpy holds it.
    forms
        The parameters of which params hold only the free numbers.
    """

    def __init__(self, file: Path, simulate: Callable[..., Any]) -> None:
        declared, self.program = build.declared(file), StanProgram.read(file)
        self.parameters, self._inputs = list(declared["parameters"]), declared["inputs"]
        cases = simulator.trial_draws(simulate)
        _require_names(declared, cases[0])
        kinds = {name: kind for name, one in self.program.declarations.items() for kind in FORMS.keys() & one.names}
        _require_forms(kinds, cases)
        self.forms = {name: FORMS[kind] for name, kind in kinds.items()}
        shapes = {name: np.shape(cases[0].params[name]) for name in self.parameters}
        fitted = simulator.fitted(simulate, cases, shapes, self._inputs)
        self.simulate = _FreeNumbers(fitted, self.forms) if self.forms else fitted
        self._observed = set(self._inputs) - simulator.constants(cases)
        # Stan counts `jacobian +=` only together with the Jacobians of its own transforms. Those are the whole target
        # of the declarations alone, and are taken off again.
        adjusts = self.program.adjusts_jacobian
        self.compiled = library("cmdstanpy").CmdStanModel(exe_file=build.executable(self.program.text))
        self.server = Server(Path(self.compiled.exe_file), adjusts)
        self._transforms = Server(build.executable(self.program.up_to_parameters().text), True) if adjusts else None
        for case in cases:
            self._require_usable(case)

    def _require_usable(self, case: Case) -> None:
        try:
            status, text = self._ask(self.server, *case)
        except Refusal as error:
            raise UsageError(f"the Stan program cannot take simulate's draws: {error}") from None
        if status in _PROBLEMS:
            raise UsageError(f"{_PROBLEMS[status]}: {self.program.reworded(text)}")

    def __call__(self, params: Params, data: Any) -> float:
        status, text = self._ask(self.server, params, data)
        if status == "rejected":
            return -math.inf
        if status != "ok":
            raise ProgramError(self.program.reworded(text))
        return float(text) - (float(self._ask(self._transforms, params, data).text) if self._transforms else 0.0)

    def lines_using(self, variable: str, *, with_data: bool) -> list[Line]:
        return self.program.lines_using(variable, self._observed, with_data=with_data)

    def rejection(self, params: Params, data: Any) -> Rejection | None:
        status, text = self._ask(self.server, params, data)
        statement = self.program.statement_in(text) if status == "rejected" else None
        if statement is None:
            return None
        line = self.program.origins[statement.line - 1]
        declares = tuple(name for name, one in self.program.declarations.items() if one == statement)
        uses = tuple(name for name in self.parameters if line in self.lines_using(name, with_data=True))
        by_bound = bool(declares) and not statement.names.isdisjoint(("lower", "upper"))
        return Rejection(declares or uses, f"Stan says: {self.program.reworded(text)}", line, by_bound)

    def data_json(self, data: Any) -> str:
        """Write the data as Stan reads it. A whole number that numpy holds as a float may be an ``int``."""
        from stanio import dump_stan_json

        values = {name: _value(data, name, kind["type"]) for name, kind in self._inputs.items()}
        return str(dump_stan_json(values))

    def _ask(self, server: Server, params: Params, data: Any) -> Answer:
        from stanio import dump_stan_json

        values: dict[str, Any] = {name: _value(params, name, "real") for name in self.parameters}
        values |= {name: form.whole(values[name]) for name, form in self.forms.items()}
        if any(value is None for value in values.values()):
            return Answer("rejected", "")
        return server.ask(self.data_json(data), dump_stan_json(values))


@dataclass(frozen=True)
class _FreeNumbers:
    """``simulate``, with zeros for the numbers that follow from others."""

    func: Callable[..., tuple[Params, Any]]
    forms: dict[str, Form]

    def __call__(self, rng: np.random.Generator) -> tuple[Params, Any]:
        params, data = self.func(rng)
        return params | {name: form.free(params[name]) for name, form in self.forms.items()}, data


def _value(given: Any, name: str, kind: Any) -> Any:
    """Return an entry of params or data. A Python tuple is an array, unless Stan declares a tuple."""
    if not isinstance(given, Mapping) or name not in given:
        raise Refusal(f"the Stan program declares `{name}`, which it was not given")
    if kind not in ("int", "real"):
        return given[name]
    try:
        array = np.asarray(given[name], dtype=float)
    except (TypeError, ValueError):
        raise Refusal(f"`{name}` must be a number or a rectangular array of numbers") from None
    whole = kind == "int" and np.all((np.abs(array) < 2**53) & (array == np.rint(array)))
    return array.astype(int) if whole else array


def _require_names(declared: Mapping[str, Any], case: Case) -> None:
    parameters, inputs = declared["parameters"], declared["inputs"]
    if not parameters:
        raise UsageError("the Stan program has no parameters")
    if odd := [name for name, kind in parameters.items() if kind["type"] != "real"]:
        raise UsageError(f"from_stan takes real parameters, and {quoted(odd)} is complex or a tuple")
    if missing := [name for name in parameters if name not in case.params]:
        derived = [name for name in declared["transformed parameters"] if name in case.params]
        hint = f". {quoted(derived)} in transformed parameters cannot stand in" if derived else ""
        raise UsageError(
            f"the parameters block declares {quoted(missing)}, but simulate's params are "
            f"{quoted(case.params, most=12)}{hint}"
        )
    if inputs and not isinstance(case.data, Mapping):
        raise UsageError(f"simulate's data must be a dict of {quoted(inputs, most=12)}, not {described(case.data)}")
    if missing := [name for name in inputs if name not in case.data]:
        raise UsageError(f"the data block declares {quoted(missing)}, which simulate's data lack")


def _require_forms(kinds: Mapping[str, str], cases: list[Case]) -> None:
    """Under a vague prior a draw may now and then be singular, but for rounding."""
    for name, kind in kinds.items():
        if 2 * sum(has_form(case.params[name], FORMS[kind]) for case in cases) < len(cases):
            raise UsageError(f"`{name}` is declared a {kind}, but what simulate draws for it is not one")
