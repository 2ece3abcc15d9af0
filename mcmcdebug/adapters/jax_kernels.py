"""Kernels written in JAX, for `check_kernel`. The keys, ``jit``, ``vmap`` and the state are handled here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.adapters.optional import library
from mcmcdebug.audit.explain.jax_keys import SPLIT_THE_KEY
from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import Refusal, UsageError
from mcmcdebug.core.results import Finding
from mcmcdebug.core.signatures import accepts, keyword, name_of

Density = Callable[[Any], Any]

# Fields of a BlackJAX state that are functions of its position, and so are exact whenever that is.
_OF_THE_POSITION = frozenset({"position", "logdensity", "logdensity_grad"})
# BlackJAX's algorithms that take a likelihood and a normal prior, with their names for its covariance.
_WITH_A_PRIOR = {"elliptical_slice": "cov", "mgrad_gaussian": "covariance"}


class Transition(NamedTuple):
    """One chain: ``init(x, key) -> state``, ``step(key, state) -> state`` and ``position(state) -> x``."""

    init: Callable[[Any, Any], Any]
    step: Callable[[Any, Any], Any]
    position: Callable[[Any], Any]
    has_memory: Callable[[Any], bool] = lambda state: False


@dataclass(frozen=True, eq=False)
class JaxKernel:
    """A batched kernel, compiled once for each target.

    Attributes
    ----------
    func
        What the user wrote, named as in ``functools.partial`` so that a finding shows its source.
    build
        ``build(log_density, dim)``: the transition on one target.
    ensemble
        Whether one chain's position is a whole ensemble.
    """

    func: Callable[..., Any]
    build: Callable[[Density, int], Transition]
    name: str
    ensemble: bool = False
    _compiled: dict[Density, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def __name__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxKernel, (self.func, self.build, self.name, self.ensemble)

    def __call__(self, log_density: Density, x: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Move each chain by one step. `x` has a leading axis of chains."""
        return self.run(log_density, x, rng, 1)

    def run(self, log_density: Density, x: NDArray[Any], rng: np.random.Generator, steps: int) -> NDArray[Any]:
        """Move each chain by several steps, carrying its state from one to the next as the library would."""
        if log_density not in self._compiled:
            self._compiled[log_density] = library("jax").jit(partial(self._chains, log_density))
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        return np.array(delegate(self._compiled[log_density], x, seed, steps))

    def has_memory(self, log_density: Density, x: NDArray[Any]) -> bool:
        """Tell whether the state of a chain at `x` holds more than its position, such as a momentum."""
        jax, transition = library("jax"), self.build(log_density, x.shape[-1])
        return transition.has_memory(jax.eval_shape(transition.init, x, jax.random.key(0)))

    def explained(self, fault: Finding, log_density: Density, x: NDArray[Any]) -> Finding:
        """Name a reused key as the likely cause of a wrong law, if JAX's own checker finds one in a step from `x`."""
        jax = library("jax")
        transition = self.build(log_density, x.shape[-1])
        state = jax.eval_shape(transition.init, x, jax.random.key(0))
        try:
            with jax.debug_key_reuse(True):
                jax.jit(lambda key, state: transition.step(key, state)).eval_shape(jax.random.key(0), state)
        except jax.errors.KeyReuseError:
            evidence = (*fault.evidence, "JAX finds that one key is used for two draws, which are then not independent")
            return replace(fault, mistake="reused key", evidence=evidence, help=SPLIT_THE_KEY)
        return fault

    def _chains(self, log_density: Density, x: Any, seed: Any, steps: Any) -> Any:
        jax = library("jax")
        transition = self.build(log_density, x.shape[-1])
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")

        def keys(count: Any) -> Any:
            return jax.random.split(jax.random.fold_in(key, count), len(x))

        def step(index: Any, states: Any) -> Any:
            return _typed_like(states, delegate(jax.vmap(transition.step), keys(index + 1), states))

        states = delegate(jax.vmap(transition.init), x, keys(0))
        return transition.position(delegate(jax.lax.fori_loop, 0, steps, step, states))


def from_jax(step: Callable[[Density, Any, Any], Any]) -> JaxKernel:
    """Wrap ``step(log_density, x, key) -> x``, one transition of one chain in JAX, for `check_kernel`."""
    library("jax")
    if not callable(step) or not accepts(step, None, None, None):
        raise UsageError(f"from_jax takes a function step(log_density, x, key), not {step!r}")

    def build(log_density: Density, dim: int) -> Transition:
        def move(key: Any, x: Any) -> Any:
            new = delegate(step, log_density, x, key)
            if new is None or isinstance(new, tuple | dict):
                raise UsageError(f"`{name_of(step)}` must return the new x and nothing else")
            return new

        return Transition(lambda x, key: x, move, lambda x: x)

    return JaxKernel(step, build, name_of(step))


def from_blackjax(algorithm: Callable[..., Any], /, **options: Any) -> JaxKernel:
    """Wrap a BlackJAX algorithm for `check_kernel`.

    Parameters
    ----------
    algorithm
        Such as ``blackjax.nuts``, or any function of the log density that returns a ``SamplingAlgorithm``. If it has
        a parameter named ``dim``, it is passed the target's dimension.
    **options
        For `algorithm`. An ``inverse_mass_matrix`` that it needs and is not given is the identity. An algorithm
        with a normal prior, by default the standard one, is given the likelihood that makes the target its posterior.
    """
    library("jax")
    factory = getattr(algorithm, "differentiable", algorithm)
    if not callable(factory):
        raise UsageError(
            "from_blackjax takes an algorithm that has no log density yet, and its options, as in "
            "from_blackjax(blackjax.mala, step_size=0.3)"
        )
    name = name_of(factory)
    if factory is not algorithm:  # one of BlackJAX's own, which goes by the name that it is exported under
        name = next((key for key, value in vars(library("blackjax")).items() if value is algorithm), name)
        if name in _WITH_A_PRIOR:
            factory, options = _with_its_prior(factory, _WITH_A_PRIOR[name], options), {}
        elif not keyword(factory, "logdensity_fn"):
            raise UsageError(f"`{name}` is not built from a log density; pass a function that builds it from one")
    if not accepts(factory, None, **_completed(factory, options, 1)):
        raise UsageError(f"`{name}` cannot be built from a log density and the options {sorted(options)}")

    def build(log_density: Density, dim: int) -> Transition:
        built = delegate(factory, log_density, **_completed(factory, options, dim))
        if not (hasattr(built, "init") and hasattr(built, "step")):
            raise UsageError(f"`{name}` must return a SamplingAlgorithm, with init and step, not {built!r:.60}")

        def init(x: Any, key: Any) -> Any:
            state = delegate(built.init, x, key) if accepts(built.init, x, key) else delegate(built.init, x)
            if not hasattr(state, "position"):
                raise UsageError(f"the state of `{name}` has no `position`, so its draws cannot be read")
            return state

        return Transition(
            init,
            lambda key, state: delegate(built.step, key, state)[0],
            lambda state: state.position,
            lambda state: not _OF_THE_POSITION.issuperset(getattr(state, "_fields", ["unknown"])),
        )

    return JaxKernel(getattr(algorithm, "differentiable", algorithm), build, name)


def from_numpyro_kernel(kernel: Callable[..., Any], /, **options: Any) -> JaxKernel:
    """Wrap a NumPyro kernel for `check_kernel`. It runs as it does once warm-up is over.

    Parameters
    ----------
    kernel
        A class such as ``numpyro.infer.NUTS``, or any function that takes ``potential_fn`` and returns a kernel.
    **options
        For `kernel`, such as ``step_size``.
    """
    infer = library("numpyro").infer
    if not callable(kernel) or not accepts(kernel, potential_fn=None, **options):
        raise UsageError(
            "from_numpyro_kernel takes a class of kernel that accepts potential_fn, and its options, as in "
            "from_numpyro_kernel(numpyro.infer.NUTS, step_size=0.5)"
        )

    def make(log_density: Density) -> Any:
        with library("jax").ensure_compile_time_eval():  # a constructor may test its options
            return delegate(kernel, potential_fn=lambda x: -log_density(x), **options)

    example = make(lambda x: 0.0)
    if isinstance(example, infer.SA):
        raise UsageError(
            "SA cannot be tested: its state is a population of past draws, which init does not draw exactly"
        )
    ensemble = bool(getattr(example, "is_ensemble_kernel", False))

    def build(log_density: Density, dim: int) -> Transition:
        built, jax = make(log_density), library("jax")

        def init(x: Any, key: Any) -> Any:
            return delegate(built.init, jax.random.split(key, len(x)) if ensemble else key, 0, x, (), {})

        return Transition(
            init,
            lambda key, state: delegate(built.sample, state, (), {}),  # the state carries its own key
            attrgetter(built.sample_field),
            lambda state: type(built) not in (infer.NUTS, infer.HMC, infer.BarkerMH, infer.AIES),
        )

    return JaxKernel(kernel, build, name_of(kernel), ensemble)


def _with_its_prior(factory: Callable[..., Any], covariance: str, options: dict[str, Any]) -> Callable[..., Any]:
    """Return a function that builds an algorithm with a normal prior from the log density of the posterior."""
    if "cov_svd" in options or not accepts(factory, None, **{"mean": None, covariance: None} | options):
        raise UsageError(f"this algorithm cannot be built from `mean`, `{covariance}` and {sorted(options)}")

    def build(log_density: Density, dim: int) -> Any:
        jnp = library("jax").numpy
        given = {"mean": jnp.zeros(dim), covariance: jnp.eye(dim)} | options
        spread = jnp.asarray(given[covariance])
        precision = jnp.linalg.inv(jnp.diag(spread) if spread.ndim == 1 else spread)

        def log_likelihood(x: Any) -> Any:
            offset = delegate(jnp.subtract, x, given["mean"])
            return log_density(x) + delegate(jnp.einsum, "i,ij,j", offset, precision, offset) / 2

        return delegate(factory, log_likelihood, **given)

    return build


def _completed(factory: Callable[..., Any], options: dict[str, Any], dim: int) -> dict[str, Any]:
    """Add the options that depend on the target's dimension."""
    added: dict[str, Any] = {"dim": dim} if keyword(factory, "dim") else {}
    mass = keyword(factory, "inverse_mass_matrix")
    if mass and mass.default is mass.empty:
        added["inverse_mass_matrix"] = library("jax").numpy.ones(dim)
    return added | options


def _typed_like(old: Any, new: Any) -> Any:
    """Give a state the types that it came with, as a compiled loop requires."""

    def convert(before: Any, after: Any) -> Any:
        if before.shape != after.shape:
            raise Refusal(f"the state had shape {before.shape[1:]}, and came back with shape {after.shape[1:]}")
        return after if after.dtype == before.dtype else after.astype(before.dtype)

    return delegate(library("jax").tree.map, convert, old, new)
