"""Inspect the user's functions: their names, their source, and whether they can be called as the contract says."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.marks import shown_path
from mcmcdebug.core.results import Source

EXAMPLES = {
    "simulate": 'def simulate(rng):\n    mu = rng.normal()\n    return {"mu": mu}, rng.normal(mu, 1, 10)',
    "log_joint": (
        'def log_joint(params, data):\n    mu = params["mu"]\n    return -0.5 * mu**2 - 0.5 * ((data - mu) ** 2).sum()'
    ),
    "update": (
        "def update_mu(params, data, rng):\n    v = 1 / (1 + len(data))\n"
        '    return {"mu": rng.normal(v * data.sum(), v**0.5)}'
    ),
    "run": "md.Loop(lambda data, rng: gibbs(data, n_iter=5000))",
    "inputs": 'md.Loop("gibbs.py", inputs=lambda data: {"y": data})',
    "fit": (
        "def fit(data, draws, rng):\n    v = 1 / (1 + len(data))\n"
        '    return {"mu": rng.normal(v * data.sum(), v**0.5, draws)}'
    ),
}
ARGUMENTS = {
    "simulate": ("rng",),
    "log_joint": ("params", "data"),
    "update": ("params", "data", "rng"),
    "fit": ("data", "draws", "rng"),
    "init": ("data", "rng"),
    "run": ("data", "rng"),
    "inputs": ("data",),
    "load": ("params", "data"),
    "read": ("obj",),
    "simulate_data": ("params", "data", "rng"),
    "statistic": ("params", "data"),
}


def example(role: str) -> str:
    """Return a short right function for `role`, indented, to end a message with."""
    if role not in EXAMPLES:
        return ""
    return ". For example:\n\n    " + EXAMPLES[role].replace("\n", "\n    ")


def require(function: Any, role: str, *arguments: str) -> None:
    """Raise `UsageError` unless `function` takes these arguments, or else the usual ones of `role`."""
    arguments = arguments or ARGUMENTS[role]
    wanted = f"({', '.join(arguments)})"
    if not callable(function):
        raise UsageError(f"{role} must be a function of {wanted}, not {type(function).__name__}{example(role)}")
    if not accepts(function, *arguments):
        raise UsageError(f"`{name_of(function)}` takes {_signature(function)}, but must take {wanted}{example(role)}")


def accepts(function: Any, *args: Any, **kwargs: Any) -> bool:
    """Tell whether `function` can be called with these arguments. Compiled code with no signature is trusted."""
    try:
        signature = _signature(function)
        if signature is not None:
            signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def keyword(function: Callable[..., Any], name: str) -> inspect.Parameter | None:
    """Return the parameter of `function` that has this name, if it has one."""
    signature = _signature(function)
    return None if signature is None else signature.parameters.get(name)


def name_of(function: Any) -> str:
    """Return the name that the user knows a callable by."""
    inner = getattr(function, "func", function)  # functools.partial
    return str(getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)).strip("<>")


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=not isinstance(function, partial))
    except ValueError:  # compiled code need not have one
        return None


def source_of(function: Any) -> Source | None:
    """Find where a function is written. A step of a program knows that itself."""
    if isinstance(own := getattr(function, "source", None), Source):
        return own
    function = unwrapped(function)
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    try:
        text = inspect.getsource(function)
    except OSError:  # typed at a prompt
        text = ""
    return Source(shown_path(code.co_filename), code.co_firstlineno, text)


def is_numba(value: Any) -> bool:
    """Tell whether a value is a function that numba compiles."""
    # The type of a function that Cython 3.1.0 built, as in numpy 2.2.6, has a `__module__` that is not text.
    return str(type(value).__module__).startswith("numba.") and hasattr(value, "py_func")


def unwrapped(function: Any) -> Any:
    """Look through partials, numba and decorators to the function that the user wrote."""
    while True:
        inner = next(filter(None, (getattr(function, a, None) for a in ("func", "py_func", "__wrapped__"))), None)
        if inner is None:
            return function
        function = inner
