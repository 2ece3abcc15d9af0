"""What is learnt from the model alone: its variables, their constraints and their symmetries."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.structure.model.prior_sample import usual_sample
from mcmcdebug.structure.model.symmetry import find_symmetries
from mcmcdebug.structure.model.ties import independent
from mcmcdebug.structure.sampler.constraints import freedom, patterns, tied_to_data
from tests.specimens import specimen
from tests.specimens.stored_forms import STORED_FORMS
from tests.specimens.unforeseen import UNFORESEEN


def model_of(draw, log_joint=None):
    """The log joint takes every constraint for granted."""
    return md.Model(lambda rng: (draw(rng), None), log_joint or (lambda p, data: -0.5 * np.sum(np.square(p["x"]))))


def unit(x):
    return x / np.linalg.norm(x)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda rng: {"x": rng.dirichlet([2, 2, 2])}, "sum is fixed"),
        (lambda rng: {"x": unit(rng.normal(size=3))}, "length is fixed"),
        (lambda rng: {"x": (lambda a: a + a.T)(rng.normal(size=(2, 2)))}, "symmetric"),
        (lambda rng: {"x": rng.normal() * rng.integers(2)}, "repeats exact values"),
        (lambda rng: {"x": rng.normal(size=2)[[0, 0, 1]]}, "repeat each other"),
        (lambda rng: {"x": (a := rng.normal()), "other": a if rng.integers(2) else rng.normal()}, "equals `other`"),
        (lambda rng: {"other": (a := rng.normal()), "x": np.exp(a)}, "function of other variables"),
        (lambda rng: {"x": np.ones(2), "other": rng.normal()}, "the same in every simulation"),
    ],
)
def test_a_constraint_is_found_though_log_joint_does_not_state_it(context_of, draw, words):
    assert words in freedom(context_of(model_of(draw)), "x").tie


def test_a_free_variable_is_shown_to_be_so(context_of):
    context = context_of(model_of(lambda rng: {"other": (a := rng.normal()), "x": rng.normal(a, size=2)}))
    assert (freedom(context, "x").tie, freedom(context, "x").certain) == ("", True)
    assert context.once(independent) == {"other": "free", "x": "free"}


def test_a_sum_that_the_data_fix_is_found(context_of):
    def simulate(rng):
        table = rng.poisson(3, (2, 2))
        return {"x": table, "other": rng.poisson(3, 2)}, table.sum(axis=0)

    context = context_of(md.Model(simulate, lambda params, margins: 0.0))
    assert (tied_to_data(context, "x"), tied_to_data(context, "other")) == (True, False)


def test_an_atom_that_moves_with_the_data_is_found(context_of):
    assert "mass of their own" in freedom(context_of(UNFORESEEN["recorded_exactly"]()[0]), "x").tie


def test_variables_are_described_by_their_draws(context_of):
    def draw(rng):
        cuts = np.r_[-np.inf, np.sort(rng.normal(size=2))]
        return {"x": rng.gamma(2), "cuts": cuts, "z": rng.integers(3, size=4), "list": rng.normal(size=rng.integers(3))}

    context = context_of(model_of(draw))
    prior = context.once(usual_sample)
    x, cuts, z, varying = prior.variables.values()
    assert (x.shape, x.floor > 0, x.discrete) == ((), True, False)
    assert (cuts.varies.tolist(), "increasing" in patterns(prior, cuts)) == ([False, True, True], True)
    assert (z.labels.tolist(), z.canonical, varying.shape) == ([0, 1, 2], False, None)
    assert context.user.forms.sentinels == {"cuts"}
    assert context_of(STORED_FORMS["tables_in_a_dict"]()[0]).once(usual_sample).variables["z"].canonical


def symmetries(context):
    return find_symmetries(context.user, context.once(usual_sample).finite_cases)


def test_a_relabelling_is_found_and_can_be_undone(context_of):
    def simulate(rng):
        mu, z = rng.normal(0, 3, 3), rng.integers(3, size=6)
        return {"mu": mu, "z": z}, rng.normal(mu[z])

    context = context_of(
        md.Model(simulate, lambda p, y: -p["mu"] @ p["mu"] / 18 - np.sum((y - p["mu"][p["z"]]) ** 2) / 2)
    )
    [symmetry] = symmetries(context)
    assert (symmetry.kind, symmetry.variables) == ("labels", ("mu", "z"))
    params = context.once(usual_sample).cases[0].params
    turned = symmetry.apply(params, np.array([2, 0, 1]))
    assert not np.array_equal(turned["mu"], params["mu"])
    np.testing.assert_equal(symmetry.align(turned, params), params)


def test_a_sign_is_a_symmetry_only_where_log_joint_is_exactly_the_same(context_of):
    def draw(rng):
        return {"x": rng.normal()}

    assert [symmetry.kind for symmetry in symmetries(context_of(model_of(draw)))] == ["sign"]
    assert symmetries(context_of(model_of(draw, lambda p, data: -0.5 * (p["x"] - 1e-3) ** 2))) == ()
    assert symmetries(context_of(*specimen("normal"))) == ()
