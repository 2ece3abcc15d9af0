"""A program that hands its chains to workers is opened like one that runs them in turn."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import joblib
import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.loops.running import pools
from mcmcdebug.loops.running.streams import Streams
from tests.loops.normal import assert_steps_are_the_conditionals, draw_mu, draw_tau, opened, step_from


def chain(y, seed):
    rng, mu, tau = np.random.default_rng(seed), 0.0, 1.0
    for _ in range(1000):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)
    return mu, tau


def threads(y, rng):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda seed: chain(y, seed), range(4)))


def processes(y, rng):
    with ProcessPoolExecutor(max_workers=2) as pool:
        return [future.result() for future in as_completed([pool.submit(chain, y, seed) for seed in range(4)])]


def a_pool(y, rng):
    with multiprocessing.Pool(2) as pool:
        return pool.starmap(chain, [(y, seed) for seed in range(4)])


def a_pool_from_a_context(y, rng):
    pool = multiprocessing.get_context("spawn").Pool(processes=2)
    results = [pool.apply_async(chain, args=(y, seed)) for seed in range(4)]
    pool.close()
    pool.join()
    return [result.get() for result in results]


def a_thread_pool(y, rng):
    return ThreadPool(2).map(lambda seed: chain(y, seed), range(4))


def with_joblib(y, rng):
    return joblib.Parallel(n_jobs=2)(joblib.delayed(chain)(y, seed) for seed in range(4))


@pytest.mark.parametrize("program", [threads, processes, a_pool, a_pool_from_a_context, a_thread_pool, with_joblib])
def test_the_first_chain_is_opened_and_the_note_says_what_was_not_tested(program):
    opening = opened(md.Loop(program))
    assert_steps_are_the_conditionals(opening.sampler)
    assert any("a race" in line for line in opening.note.evidence)


@pytest.mark.parametrize(("maker", "left"), [(ProcessPoolExecutor, []), (ThreadPoolExecutor, [1])])
def test_only_a_thread_shares_its_arguments(maker, left):
    shared = []
    pools.stand_in(maker, Streams())(2).submit(list.append, shared, 1)
    assert shared == left


@pytest.mark.parametrize(("backend", "left"), [("loky", []), ("threading", [1])])
def test_and_so_it_is_with_joblibs_backend(backend, left):
    shared = []
    with joblib.parallel_config(backend):
        pools.stand_in(joblib.Parallel, Streams())(2)([joblib.delayed(list.append)(shared, 1)])
    assert shared == left


def test_a_loop_in_a_thread_of_its_own_is_a_usage_error():
    def program(y, rng):
        thread = threading.Thread(target=chain, args=(y, 0))
        thread.start()
        thread.join()

    with pytest.raises(md.UsageError, match="a thread or process that the program starts by hand"):
        opened(md.Loop(program))


def simulate_pair(rng):
    x = rng.normal(size=2)
    return {"x": x}, rng.normal(x)


PAIR = md.Model(simulate_pair, lambda params, y: -np.sum(params["x"] ** 2 + (y - params["x"]) ** 2) / 2)
INHERITED = np.random.default_rng()


def draw_one(y, source):
    if source == "inherited":
        return INHERITED.normal(y / 2, 0.5**0.5)
    return (np.random if source is None else np.random.default_rng(source)).normal(y / 2, 0.5**0.5)


def reseed():
    np.random.seed()


def in_workers(sources, method="fork", initializer=None):
    def program(y, rng):
        x, kept = np.zeros(2), rng.spawn(2)
        with multiprocessing.get_context(method).Pool(2, initializer) as pool:
            for _ in range(100):
                x = np.array(pool.starmap(draw_one, zip(y, sources(rng, kept), strict=True)))
        return x

    return md.Loop(program)


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.parametrize(
    ("loop", "shared"),
    [
        (in_workers(lambda rng, kept: [None, None]), True),
        (in_workers(lambda rng, kept: ["inherited"] * 2), True),
        (in_workers(lambda rng, kept: [rng.random() and rng, rng], "spawn"), True),
        (in_workers(lambda rng, kept: [rng.integers(2**31)] * 2), True),
        (in_workers(lambda rng, kept: [None, None], "spawn"), False),
        (in_workers(lambda rng, kept: [None, None], initializer=reseed), False),
        (in_workers(lambda rng, kept: rng.spawn(2)), False),
        (in_workers(lambda rng, kept: rng.integers(2**31, size=2)), False),
    ],
    ids=["forked", "a forked global", "pickled", "one seed", "not forked", "reseeded", "spawned", "a seed each"],
)
def test_tasks_draw_the_same_numbers_where_real_workers_would(loop, shared):
    opening = opened(loop, PAIR)
    first, second = step_from(opening.sampler, 0, {"x": np.ones(2)}, np.zeros(2))["x"]
    assert (first == second) == shared
    assert [finding.code for finding in opening.findings] == ["shared_stream"] * shared


@pytest.mark.parametrize(
    ("sources", "code"),
    [(lambda rng, kept: [rng.integers(2**31)] * 2, "wrong_law"), (lambda rng, kept: kept, "unusable")],
    ids=["in one pass", "in every pass"],
)
@pytest.mark.slow
def test_workers_whose_shared_numbers_enter_the_chain_are_a_fault(sources, code):
    report = md.check(PAIR, in_workers(sources, "spawn"), only="contract,invariance", effort="quick", fail_fast=True)
    assert [finding.code for finding in report.findings if finding.severity == "fault"] == [code]
