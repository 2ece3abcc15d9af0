import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcmcdebug as md
from mcmcdebug import kernels
from mcmcdebug.reference import FactorGraph

WEIGHTS = st.sampled_from([0.0, 1.0]) | st.floats(1e-3, 1e3) | st.floats(0.5, 2)


@st.composite
def graphs(draw):
    sizes = dict(zip("abcdef", draw(st.lists(st.integers(1, 3), min_size=1, max_size=6)), strict=False))
    factors = []
    for scope in draw(st.lists(st.lists(st.sampled_from(list(sizes)), max_size=3, unique=True), max_size=8)):
        shape = [sizes[name] for name in scope]
        entries = draw(st.lists(WEIGHTS, min_size=math.prod(shape), max_size=math.prod(shape)))
        factors.append((scope, np.reshape(entries, shape)))
    observed = draw(st.lists(st.sampled_from(list(sizes)), max_size=len(sizes) - 1, unique=True))
    return sizes, factors, {name: draw(st.integers(0, sizes[name] - 1)) for name in observed}


def enumerate_weights(sizes, factors, evidence):
    free = [name for name in sizes if name not in evidence]
    weights = np.empty([sizes[name] for name in free])
    for values in np.ndindex(weights.shape):
        state = evidence | dict(zip(free, values, strict=True))
        weights[values] = math.prod(table[tuple(state[name] for name in scope)] for scope, table in factors)
    return free, weights


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(graphs())
def test_answers_equal_enumeration(case):
    sizes, factors, evidence = case
    graph, (free, weights) = FactorGraph(sizes, factors).given(evidence), enumerate_weights(*case)
    assert graph.partition() == pytest.approx(weights.sum(), rel=1e-9, abs=0)
    if not weights.any():
        with pytest.raises(md.UsageError, match="probability zero"):
            graph.marginals()
        return
    p, axes = weights / weights.sum(), range(len(free))
    for kept in [*combinations(axes, 1), *combinations(reversed(axes), 2), axes]:
        assert graph.marginal(*(free[axis] for axis in kept)) == pytest.approx(np.einsum(p, axes, kept))
    assert p[tuple(graph.most_probable().values())] == pytest.approx(p.max())
    assert graph.probability(dict.fromkeys(free, 0)) == pytest.approx(p.flat[0])
    assert graph.probability({free[0]: 0}) == pytest.approx(p[0].sum())
    # Exact binomial tails: at most 100 * 729 * 2 of them, so a false failure has probability under 2e-5.
    counts = np.zeros(p.shape)
    np.add.at(counts, tuple(graph.draw(2000, rng=0).values()), 1)
    assert min(stats.binom.cdf(counts, 2000, p).min(), stats.binom.sf(counts - 1, 2000, p).min()) > 1e-10


def chain(length, tags=5):
    rng, names = np.random.default_rng(0), [f"t{i}" for i in range(length)]
    tables = rng.normal(0, 1, (length - 1, tags, tags))
    pairs = [((a, b), table) for a, b, table in zip(names, names[1:], tables, strict=False)]
    return FactorGraph(dict.fromkeys(names, tags), pairs, log=True), tables


def test_a_long_chain_agrees_with_the_forward_algorithm():
    graph, tables = chain(2000)
    forward = np.zeros(5)
    for table in tables:
        forward = np.logaddexp.reduce(forward[:, None] + table)
    assert graph.log_partition() == pytest.approx(np.logaddexp.reduce(forward))
    assert graph.marginal("t1999") == pytest.approx(np.exp(forward - graph.log_partition()))


def test_a_hub_with_many_neighbours_is_easy():
    leaves = [f"x{i}" for i in range(3000)]
    graph = FactorGraph(dict.fromkeys(["hub", *leaves], 2), [(("hub", leaf), [[1, 3], [2, 2]]) for leaf in leaves])
    assert graph.marginal("x7") == pytest.approx([3 / 8, 5 / 8])


def test_a_large_graph_or_table_is_refused():
    cells = {f"{i},{j}": 2 for i in range(40) for j in range(40)}
    edges = [(f"{i},{j}", f"{i + a},{j + b}") for i in range(39) for j in range(39) for a, b in [(0, 1), (1, 0)]]
    with pytest.raises(md.UsageError, match="too large"):
        FactorGraph(cells, [(edge, np.ones((2, 2))) for edge in edges])
    graph, _ = chain(100)
    with pytest.raises(md.UsageError, match="too large"):
        graph.marginal(*graph.variables)


@pytest.mark.slow
@pytest.mark.parametrize(("power", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_graph_is_a_model(power, verdict):
    """The right sampler fails with probability 1e-5."""
    model = chain(4, tags=3)[0].model(observed=["t1"], vector="tags")
    update = kernels.enumeration(lambda params, data: power * model.log_joint(params, data), "tags", 3)
    assert md.check(model, md.Sampler([update]), only="contract,density,invariance", effort="quick").verdict == verdict


def test_a_model_has_a_variable_for_each_of_the_graphs():
    graph, _ = chain(3)
    model = graph.model()
    params, data = model.simulate(np.random.default_rng(0))
    assert model.log_joint(params, data) - graph.log_partition() == pytest.approx(graph.log_probability(params))
    assert [model.log_joint(params | {"t0": value}, data) for value in (-1, 5, 0.5)] == [-math.inf] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FactorGraph({"a": 0}, []), "how many values"),
        (lambda: FactorGraph({"a": 2}, [("b", [1, 1])]), "no variable named 'b'"),
        (lambda: FactorGraph({0: 2}, [((1,), [1, 1])]), "no variable named 1; choose from 0"),
        (lambda: FactorGraph({"a": 2}, [("a", [1, 1, 1])]), r"shape \(2,\)"),
        (lambda: FactorGraph({"a": 2}, [("a", [1, -1])]), "negative"),
        (lambda: FactorGraph({"a": 2}, [(("a", "a"), np.eye(2))]), "twice"),
        (lambda: FactorGraph({"a": 2}, [3]), "names and a table"),
        (lambda: FactorGraph({"a": 2}, []).given({"a": -1}), "0 to 1"),
        (lambda: FactorGraph({"a": 2}, []).model(observed="a"), "not observed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(md.UsageError, match=message):
        call()
