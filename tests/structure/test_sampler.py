"""What is learnt by watching a sampler: what moves, what goes together, and where its chance comes from."""

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.execution.guarding.failures import Untestable
from mcmcdebug.structure.sampler.groups import require_structure
from tests.specimens import SPECIMENS, specimen
from tests.specimens.literature import LITERATURE, of_mu
from tests.specimens.stored_forms import STORED_FORMS
from tests.specimens.unforeseen import normal_mean
from tests.without_small_tests import without_small_tests  # noqa: F401

NORMAL = SPECIMENS["normal"].module()


@pytest.fixture
def structure_of(context_of):
    return lambda *parts, **settings: require_structure(context_of(*parts, **settings))


def members(structure):
    return [group.members for group in structure.groups]


def draw(y, rng):
    return rng.normal(y.sum() / 5, 5**-0.5)


def test_ordinary_updates_stand_alone_and_few_calls_show_it(context_of):
    context = context_of(*specimen("normal"), fail_fast=True)
    structure = require_structure(context)
    assert [(group.members, group.variables) for group in structure.groups] == [
        (("update_mu",), ("mu",)),
        (("update_var",), ("var",)),
    ]
    assert (structure.collapsed, structure.still, structure.memory.hidden) == ((), (), ())
    assert context.user.calls["update"] <= 50


def test_a_collapsed_update_goes_with_all_the_updates_that_redraw_what_it_leaves_out(structure_of):
    model, sampler = LITERATURE["redrawn_by_arm"]()
    assert members(structure_of(model, sampler)) == [("draw_mu", "treated", "controls"), ("treated",), ("controls",)]
    for order in ([0, 1], [1, 2, 0], [1, 0, 2]):  # part of it is never redrawn, or not before the sweep ends
        wrong = md.Sampler([sampler.updates[index] for index in order])
        assert all(len(names) == 1 for names in members(structure_of(model, wrong)))


@pytest.mark.slow
def test_an_unmoved_variable_is_collapsed_only_if_nothing_uses_it(structure_of):
    model, sampler = LITERATURE["redrawn_by_arm"]()
    assert structure_of(model, md.Sampler(sampler.updates[:1])).collapsed == ("effects",)
    structure = structure_of(model, md.Sampler(sampler.updates[1:]))
    assert (structure.collapsed, structure.still) == ((), ("mu",))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("private_utilities", {"draw_b": ["draw_z"]}),
        ("placeholder_utilities", {"draw_b": ["draw_z"]}),
        ("hot_replicas", {"swap": ["hot_walk"]}),
    ],
)
def test_an_update_that_leaves_a_draw_for_another_is_its_prerequisite(context_of, name, expected):
    context = context_of(*LITERATURE[name]())
    require_structure(context)
    assert {name: [u.name for u in others] for name, others in context.user.prerequisites.items()} == expected


class Leaves:
    """`draw` moves the variable, and also leaves a count and some noise."""

    def __init__(self, params, y):
        self.mu, self.noise, self.accepted = params["mu"], 0.0, 0

    def draw(self, y, rng):
        self.mu, self.noise, self.spare = draw(y, rng), rng.normal(), rng.normal()
        self.accepted += rng.integers(1000)

    def uses_noise(self, y, rng):
        self.mu = y.sum() / 5 + self.noise / 5**0.5

    def uses_what_load_lacks(self, y, rng):
        self.mu = y.sum() / 5 + self.spare / 5**0.5

    def counts(self, y, rng):
        self.mu = draw(y, rng)
        self.accepted += 1


@pytest.mark.parametrize(
    ("second", "needs"), [(Leaves.uses_noise, True), (Leaves.uses_what_load_lacks, True), (Leaves.counts, False)]
)
def test_so_is_one_that_also_moves_but_not_for_the_sake_of_a_count(context_of, second, needs):
    context = context_of(*of_mu(Leaves, Leaves.draw, second))
    assert not require_structure(context).failed()
    assert (second.__name__ in context.user.prerequisites) == needs


def test_a_prerequisite_runs_only_if_it_has_not_since_the_last_call(context_of):
    context = context_of(*LITERATURE["private_utilities"]())
    structure, user = require_structure(context), context.user
    for steps, calls in ((user.updates * 3, 6), (user.updates[::-1] * 3, 7), (user.updates[1:] * 3, 6)):
        before = user.calls["update"]
        user.fresh(structure.prior.cases[0]).sweep(context.rng("test"), steps)
        assert user.calls["update"] - before == calls


@pytest.mark.parametrize(
    "build", [LITERATURE["spawned_streams"], LITERATURE["counter_based"], STORED_FORMS["seeded_kernel_object"]]
)
def test_an_object_that_seeds_itself_is_given_fresh_noise_that_our_seed_repeats(structure_of, build):
    [seen] = structure_of(*build()).traits.values()
    assert (seen.varied, seen.reproducible, seen.error) == (True, True, None)


@pytest.mark.slow
def test_a_generator_of_torch_is_restarted_too(structure_of):
    torch = pytest.importorskip("torch")

    class Chain:
        def __init__(self, params, y):
            self.mu, self.generator = params["mu"], torch.Generator().manual_seed(0)
            torch.manual_seed(0)

        def own(self, y, rng):
            self.mu = torch.randn((), generator=self.generator).item()

        def shared(self, y, rng):
            self.mu = torch.randn(()).item()

    traits = structure_of(*of_mu(Chain, Chain.own, Chain.shared)).traits
    assert [(seen.varied, seen.reproducible) for seen in traits.values()] == [(True, True)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["key", "PRNGKey"])
def test_a_key_of_jax_that_the_object_holds_is_renewed(maker):
    jax = pytest.importorskip("jax")

    class Chain:
        def __init__(self, params, y):
            self.mu, self.key = params["mu"], getattr(jax.random, maker)(0)

        def draw(self, y, rng):
            self.key, key = jax.random.split(self.key)
            self.mu = y.sum() / 5 + float(jax.random.normal(key)) / 5**0.5

    report = md.check(*of_mu(Chain, Chain.draw), only="contract,audit", effort="quick")
    assert (report.verdict, [finding.code for finding in report.findings]) == ("pass", ["seeds_itself"]), str(report)


class Predrawn:
    def __init__(self, params, y):
        self.mu, self.seed, self.noise = params["mu"], 0, iter(np.random.default_rng(0).normal(size=100))

    def takes_the_next(self, y, rng):
        self.mu = y.sum() / 5 + next(self.noise) / 5**0.5

    def seeds_each_call(self, y, rng):
        self.mu = draw(y, np.random.default_rng(self.seed))


@pytest.mark.slow
def test_noise_that_we_cannot_renew_is_untestable_but_seeding_each_call_is_a_fault(structure_of):
    assert isinstance(
        structure_of(*of_mu(Predrawn, Predrawn.takes_the_next)).traits["takes_the_next"].error, Untestable
    )
    for only in ("contract", "invariance"):
        report = md.check(*of_mu(Predrawn, Predrawn.takes_the_next), only=only)
        assert (report.verdict, [f.severity for f in report.findings]) == ("inconclusive", ["warning"])
    [fault] = md.check(*of_mu(Predrawn, Predrawn.seeds_each_call), only="contract").findings
    assert (fault.severity, fault.message) == ("fault", "`seeds_each_call` gives `mu` the same value whatever the seed")


def test_an_object_that_draws_only_on_every_other_call_is_seeded_by_us(structure_of):
    class Chain:
        def __init__(self, params, y):
            self.mu, self.calls = params["mu"], 0

        def step(self, y, rng):
            self.calls += 1
            self.mu = self.mu if self.calls % 2 else draw(y, rng)

    assert not structure_of(*of_mu(Chain, Chain.step)).failed()


def remembering(fill):
    kept = None

    def update(params, data, rng, trace=[]):  # noqa: B006
        nonlocal kept
        if kept is None:
            kept = fill(params, data)
        trace.append(params["mu"])
        return NORMAL.update_mu(params, data, rng)

    return update


@pytest.mark.parametrize(
    ("fill", "memos"),
    [(lambda p, y: y.sum(), ("kept",)), (lambda p, y: np.arange(3), ()), (lambda p, y: y.sum() / p["var"], ())],
    ids=["of the data", "constant", "stale"],
)
def test_only_what_follows_from_the_data_alone_is_a_memo(context_of, fill, memos):
    sampler = md.Sampler([remembering(fill), NORMAL.update_var])
    context = context_of(md.Model(NORMAL.simulate, NORMAL.log_joint), sampler)
    require_structure(context)
    assert tuple(slot.variable.name for slot in context.user.guard.memos.slots) == memos


def test_a_memo_is_not_left_with_our_data():
    model, sampler = LITERATURE["summed_once"]()
    assert [f.code for f in md.check(model, sampler, only="contract").findings] == ["keeps_first_data"]
    assert sampler.updates[0].fn({}, np.full(4, 1e6), np.random.default_rng(0))["mu"] == pytest.approx(8e5, abs=10)


def test_an_update_that_shares_a_helper_with_log_joint_is_no_witness_to_it(structure_of):
    def misfit(mu, y):
        return np.sum((y - mu) ** 2) + mu**2

    def walk(params, y, rng):
        new = params["mu"] + rng.normal()
        return {"mu": new} if -2 * np.log(rng.random()) > misfit(new, y) - misfit(params["mu"], y) else {}

    model = md.Model(normal_mean().simulate, lambda params, y: -0.5 * misfit(params["mu"], y))
    sampler = md.Sampler([walk, lambda params, y, rng: {"mu": draw(y, rng)}])
    assert [seen.calls_log_joint for seen in structure_of(model, sampler).traits.values()] == [True, False]
