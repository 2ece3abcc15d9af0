"""torch's random functions, drawing from a recorder. ``torch.distributions`` is built on these.

The call runs with float64 as the default type. torch makes each draw first, so it refuses what it would refuse, and a
generator that moves at any other time has been used or seeded behind the tape's back.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.signatures import accepts
from mcmcdebug.tape import discrete
from mcmcdebug.tape.frontends.generator import TapeGenerator
from mcmcdebug.tape.seeding import require_fresh
from mcmcdebug.tape.tape import Untaped

Shape = tuple[int, ...]

# Arguments that say where the result goes, which torch's own result has already settled.
_SETTLED = ("generator", "dtype", "device", "layout", "requires_grad", "out", "pin_memory", "memory_format")


class TapeTorch:
    """Steers torch, if it has been imported."""

    def __init__(self, generator: TapeGenerator) -> None:
        self._torch: Any = sys.modules.get("torch")
        self._generator, self._recorder = generator, generator.recorder
        self._states: dict[Any, Any] = {}
        self._draws = self._table() if self._torch else {}
        self._mode = _mode(self._torch, self._call) if self._torch else None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Steer one call, and leave torch as it was."""
        if self._mode is None:
            yield
            return
        torch = self._torch
        usual_type, usual_state = torch.get_default_dtype(), torch.get_rng_state()
        self._states = {torch.default_generator: usual_state}
        torch.set_default_dtype(torch.float64)
        try:
            with self._mode:
                yield
            for generator in list(self._states):
                self._require_followed(generator)
        finally:
            torch.set_default_dtype(usual_type)
            torch.set_rng_state(usual_state)

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        draw, generator = self._draws.get(function), kwargs.get("generator")
        if draw is None and generator is None:
            return delegate(function, *args, **kwargs)
        options = {name: value for name, value in kwargs.items() if name not in _SETTLED}
        if draw is None or not accepts(draw, (), *args, **options):
            raise Untaped(f"it calls torch's `{function.__name__}` in a way that cannot be steered")
        generator = generator or self._torch.default_generator
        self._require_followed(generator)
        # The arguments are read first, since a method that works in place overwrites one.
        arguments, options = list(map(self._plain, args)), {name: self._plain(x) for name, x in options.items()}
        result = delegate(function, *args, **kwargs)
        self._states[generator] = generator.get_state()
        if result.is_floating_point() and result.dtype is not self._torch.float64:
            raise Untaped("it asks torch for draws of less than double precision")
        if result.numel():
            values = np.array(draw(tuple(result.shape), *arguments, **options))
            result.detach().copy_(self._torch.as_tensor(values).reshape(result.shape))
        return result

    def _require_followed(self, generator: Any) -> None:
        """Require that a generator is where our last draw left it, or has just been given a fresh seed."""
        state = generator.get_state()
        if generator in self._states and state.equal(self._states[generator]):
            return
        seed = generator.initial_seed()
        if not state.equal(self._torch.Generator().manual_seed(seed).get_state()):
            raise Untaped("some of its draws from torch cannot be steered")
        require_fresh(self._recorder, seed)
        self._states[generator] = state

    def _plain(self, value: Any) -> Any:
        return value.detach().cpu().double().numpy().copy() if isinstance(value, self._torch.Tensor) else value

    def _table(self) -> dict[Any, Callable[..., Any]]:
        """Return, for each of torch's functions, one that takes the result's shape and then the same arguments."""
        torch, tensor, rng = self._torch, self._torch.Tensor, self._generator

        def uniform(shape: Shape, *size: Any, **named_size: Any) -> Any:
            return rng.random(shape)

        def normal(shape: Shape, *size: Any, **named_size: Any) -> Any:
            return rng.standard_normal(shape)

        return {
            torch.rand: uniform,
            torch.rand_like: uniform,
            torch.randn: normal,
            torch.randn_like: normal,
            torch.normal: lambda shape, mean=0.0, std=1.0, size=None: rng.normal(mean, std, shape),
            tensor.normal_: lambda shape, _, mean=0.0, std=1.0: rng.normal(mean, std, shape),
            tensor.uniform_: lambda shape, _, low=0.0, high=1.0: rng.uniform(low, high, shape),
            tensor.exponential_: lambda shape, _, lambd=1.0: rng.exponential(1 / lambd, shape),
            torch.bernoulli: lambda shape, p: rng.binomial(1, p, shape),
            tensor.bernoulli: lambda shape, p: rng.binomial(1, p, shape),
            torch.poisson: lambda shape, rate: rng.poisson(rate, shape),
            torch._standard_gamma: lambda shape, alpha: rng.standard_gamma(alpha, shape),
            torch._sample_dirichlet: self._dirichlet,
            torch.multinomial: self._multinomial,
            tensor.multinomial: self._multinomial,
            torch.randint: self._integers,
            torch.randperm: lambda shape, n: rng.permutation(n),
        }

    def _dirichlet(self, shape: Shape, alpha: Any) -> Any:
        if shape[-1] == 2:  # how torch draws from a beta distribution
            first = self._generator.beta(alpha[..., 0], alpha[..., 1], shape[:-1])
            return np.stack([first, 1 - first], axis=-1)
        return [self._generator.dirichlet(row) for row in alpha.reshape(-1, shape[-1])]

    def _multinomial(self, shape: Shape, odds: Any, num_samples: int, replacement: bool = False) -> Any:
        if num_samples > 1 and not replacement:
            raise Untaped("it calls torch's `multinomial` without replacement, which cannot be steered")
        return self._recorder.draw(discrete.CATEGORY, shape, odds[..., None, :] if odds.ndim > 1 else odds)

    def _integers(self, shape: Shape, *bounds: Any, low: int = 0, high: int | None = None, size: Any = None) -> Any:
        given = [bound for bound in bounds if not np.ndim(bound)]
        if high is None:
            high = given.pop()
        return self._generator.integers(given[0] if given else low, high, shape)


def _mode(torch: Any, call: Callable[..., Any]) -> Any:
    """Return a context in which every torch function goes through `call`."""

    def handle(self: Any, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return call(function, args, kwargs or {})

    return type("TapeMode", (torch.overrides.TorchFunctionMode,), {"__torch_function__": handle})()
