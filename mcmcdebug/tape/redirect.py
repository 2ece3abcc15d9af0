"""Point ``np.random.*``, and ``scipy.stats`` where it is given no generator, at a tape for a while."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from mcmcdebug.tape.generator import TapeGenerator


@contextmanager
def redirected(generator: TapeGenerator) -> Iterator[None]:
    """Make the common functions of numpy's global generator draw from `generator`, and then restore them."""
    functions: dict[str, Callable[..., Any]] = {
        name: getattr(generator, name)
        for name in (*vars(TapeGenerator), "multivariate_normal")
        if not name.startswith("_") and name in np.random.__all__
    }
    functions |= {
        "rand": lambda *shape: generator.random(shape or None),
        "randn": lambda *shape: generator.standard_normal(shape or None),
        "randint": generator.integers,
        "random_sample": generator.random,
    }
    shared = np.random.random.__self__  # type: ignore[attr-defined]
    distributions = vars(sys.modules["scipy.stats"]).values() if "scipy.stats" in sys.modules else ()
    changes: list[tuple[Any, str, Any]] = [(np.random, name, function) for name, function in functions.items()]
    changes += [(d, "random_state", generator) for d in distributions if getattr(d, "random_state", None) is shared]
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
