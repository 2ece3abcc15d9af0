"""State that is held in another library's array is read and set in that kind."""

import numpy as np
import pandas as pd
import pytest

import mcmcdebug as md
from mcmcdebug.loops.running.streams import Streams
from tests.loops import metropolis_shapes as walks
from tests.loops.normal import opened, step_from


def assert_the_step_is_the_walk(program):
    sampler = opened(md.Loop(program), walks.MODEL).sampler
    for seed in range(20):
        params, y = walks.simulate(np.random.default_rng(100 + seed))
        expected = walks.walked(params["theta"], y, np.random.default_rng(seed))
        assert step_from(sampler, 0, params, y, seed)["theta"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_series_keeps_its_labels():
    def program(y, rng):
        theta = pd.Series({"a": 0.0, "b": 0.0})
        for _ in range(1000):
            theta = pd.Series(walks.walked(np.array([theta["a"], theta["b"]]), y, rng), theta.index)

    assert_the_step_is_the_walk(program)


def test_a_jax_array_stays_one():
    jnp = pytest.importorskip("jax.numpy")

    def program(y, rng):
        theta = jnp.zeros(2)
        for _ in range(1000):
            theta = theta.at[:].set(walks.walked(np.asarray(theta), y, rng))

    assert_the_step_is_the_walk(program)


@pytest.mark.parametrize("maker", ["key", "PRNGKey"])
def test_a_fixed_jax_key_is_made_afresh_unless_every_pass_asks_for_it(maker):
    jax = pytest.importorskip("jax")
    streams = Streams()
    seeder = streams.stand_in(getattr(jax.random, maker))
    assert jax.random.normal(seeder(0)) != jax.random.normal(seeder(0))
    streams.rng, streams.obey_loop = np.random.default_rng(0), True
    assert jax.random.normal(seeder(0)) == jax.random.normal(jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize(("hastings", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_torch_loop_with_gradients_and_its_own_draws_is_audited(hastings, verdict):
    torch = pytest.importorskip("torch")

    def level_and_aim(theta, y):
        level = -(theta**2).sum() / 2 - ((y - theta) ** 2).sum() / 2
        return level, (theta + torch.autograd.grad(level, theta)[0] / 4).detach()

    def program(y, rng):
        torch.manual_seed(0)
        y, theta = torch.tensor(y), torch.zeros(2, dtype=torch.float64, requires_grad=True)
        for _ in range(1000):
            here, aim = level_and_aim(theta, y)
            proposal = (aim + 0.5**0.5 * torch.randn_like(aim)).requires_grad_()
            there, back = level_and_aim(proposal, y)
            correction = ((proposal - aim) ** 2).sum() - ((theta - back) ** 2).sum()
            if torch.rand(1).log() < there - here + hastings * correction:
                theta = proposal

    report = md.check(walks.MODEL, md.Loop(program), only=["audit"], effort="quick")
    assert (report.verdict, report.updates) == (verdict, ("theta",))
