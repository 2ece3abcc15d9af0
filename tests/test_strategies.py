import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import mcmcdebug as md
from mcmcdebug.strategies import generators, joint_draws
from tests.specimens import specimen

MODEL, SAMPLER = specimen("normal")
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@SEEDED
@given(joint_draws(MODEL), generators())
def test_draws_are_states_that_an_update_can_use(draw, rng):
    params, data = draw
    assert 1 <= len(data) <= 20
    assert np.isfinite(MODEL.log_joint(params | SAMPLER.updates[1](params, data, rng), data))


def test_a_failure_shrinks_to_the_smallest_size():
    assert len(find(joint_draws(MODEL), lambda draw: len(draw.data) > 2, settings=SEEDED).data) == 3


@SEEDED
@given(joint_draws(MODEL, data_size=50), joint_draws(MODEL, data_size=st.integers(30, 32)))
def test_the_size_can_be_chosen(fixed, ranged):
    assert len(fixed.data) == 50
    assert 30 <= len(ranged.data) <= 32


@pytest.mark.slow
def test_sizes_that_simulate_refuses_are_left_out_unless_asked_for():
    model = md.Model(lambda rng, data_size=6: ({"x": rng.normal()}, rng.normal(size=data_size - 3)))
    assert len(find(joint_draws(model), lambda draw: True, settings=SEEDED).data) == 0
    with pytest.raises(md.UsageError, match="simulate raised ValueError"):
        find(joint_draws(model, data_size=1), lambda draw: True, settings=SEEDED)


def test_a_simulator_that_uses_the_global_generator_still_varies():
    model = md.Model(lambda rng: ({"x": np.random.normal()}, None))
    for sign in (1, -1):
        assert find(joint_draws(model), lambda d, sign=sign: sign * d.params["x"] > 0, settings=SEEDED).data is None


def test_bad_arguments_are_refused():
    with pytest.raises(md.UsageError, match="data_size needs a simulate that takes it"):
        joint_draws(specimen("rate")[0], data_size=3)
    with pytest.raises(md.UsageError, match=r"takes an md\.Model"):
        joint_draws(MODEL.simulate)
