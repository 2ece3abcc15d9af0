from functools import partial

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug import reference, targets

SMALL = [*targets.standard(1), *targets.standard(2), targets.normal(2)]
ALL = [*targets.standard(), *targets.standard(7), targets.discrete(3)]


@pytest.mark.parametrize("target", SMALL, ids=str)
def test_draws_follow_the_density(target):
    """Each case fails by chance with probability 1e-5."""
    exact = reference.quadrature(target.log_density, [(-np.inf, np.inf)] * target.dim)
    md.assert_matches_reference({"x": target.draw(np.random.default_rng(0), 20_000)}, exact)


@pytest.mark.parametrize("target", [t for t in targets.standard(7) if t.name != "bounded"], ids=str)
def test_draws_follow_the_density_in_many_dimensions(target):
    """Stein's identity for a bounded function: E[f g + f'] = 0. Each z exceeds 5.5 with probability 4e-8."""
    x = target.draw(np.random.default_rng(0), 40_000)
    f = np.tanh(x)
    terms = np.hstack([f * target.gradient(x) + 1 - f**2, np.roll(f, 1, axis=1) * target.gradient(x)])
    assert np.abs(terms.mean(0) / terms.std(0)).max() * len(x) ** 0.5 < 5.5


def test_discrete_draws_follow_the_density():
    target, states = targets.discrete(3), np.argwhere(np.ones((5, 5, 5)))
    p = np.exp(target.log_density(states))
    assert p.sum() == pytest.approx(1)
    graph = reference.FactorGraph(dict.fromkeys("abc", 5), [(("a", "b", "c"), p.reshape(5, 5, 5))])
    md.assert_matches_reference({"x": target.draw(np.random.default_rng(0), 20_000)}, graph)
    assert (target.log_density([[0, 5, 5], [-1, 0, 0], [0, 0.5, 0.5]]) == -np.inf).all()


@pytest.mark.parametrize("target", ALL[:-1], ids=str)
def test_gradient(target):
    points = target.draw(np.random.default_rng(0), 5)
    assert md.check_gradient(target.log_density, target.gradient, points).verdict == "pass"


@pytest.mark.parametrize("target", ALL, ids=str)
def test_a_stack_is_its_points_one_by_one(target):
    stack = target.draw(np.random.default_rng(0), target.dim)
    assert target.log_density(stack) == pytest.approx([target.log_density(x) for x in stack])
    assert target.model(target.dim).log_joint({"x": stack}, None) == pytest.approx(target.log_density(stack).sum())
    if target.grad_log_p:
        assert target.gradient(stack) == pytest.approx(np.array([target.gradient(x) for x in stack]))


@pytest.mark.parametrize("target", targets.standard(), ids=str)
@pytest.mark.parametrize("far", [1e200, -1e200, np.inf, np.nan])
def test_a_diverging_trajectory_is_rejected_without_nan(target, far):
    assert target.log_density(np.full(target.dim, far)) < -1e100
    assert np.isfinite(target.gradient(np.full(target.dim, far))).all()


def test_bad_input():
    for make in (lambda: targets.skewed(0), lambda: targets.funnel(1), lambda: targets.two_mode(1.5)):
        with pytest.raises(md.UsageError, match="dim must be"):
            make()
    with pytest.raises(md.UsageError, match="no gradient"):
        targets.discrete().gradient([0])
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 2\)"):
        targets.skewed(2).log_density(np.zeros((2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("target", [*targets.standard(), targets.discrete(3)], ids=str)
def test_jax_can_compile_and_differentiate_it(target):
    jax = pytest.importorskip("jax")
    x = target.draw(np.random.default_rng(0), 5)
    close = partial(pytest.approx, rel=1e-4, abs=1e-4)
    assert np.array(jax.jit(jax.vmap(target.log_density))(x)) == close(target.log_density(x))
    if target.grad_log_p:
        derived, own = jax.jit(jax.vmap(lambda x: (jax.grad(target.log_density)(x), target.gradient(x))))(x)
        assert np.array(derived) == close(target.gradient(x))
        assert np.array(own) == close(target.gradient(x))


@pytest.mark.parametrize("target", [*targets.standard(), targets.discrete(3)], ids=str)
def test_it_takes_torch_tensors(target):
    torch = pytest.importorskip("torch")
    x = target.draw(np.random.default_rng(0), 5)
    tensor = torch.tensor(x, requires_grad=target.grad_log_p is not None)
    density = target.log_density(tensor)
    assert density.detach().numpy() == pytest.approx(target.log_density(x), rel=1e-5)
    if target.grad_log_p:
        assert torch.autograd.grad(density.sum(), tensor)[0].numpy() == pytest.approx(target.gradient(x))
        assert target.gradient(tensor).detach().numpy() == pytest.approx(target.gradient(x))
