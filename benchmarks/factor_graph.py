"""Measure exact inference on a chain of 200 tags, beside a forward-backward pass written for chains alone."""

import time
from itertools import pairwise

import numpy as np

from mcmcdebug import UsageError
from mcmcdebug.reference import FactorGraph

LENGTH, DRAWS, REPEATS = 200, 1000, 5
# The chain's every answer must take less than this many seconds in all.
LIMIT = 1.0


def seconds(work, *args):
    """Return the median CPU time."""
    times = []
    for _ in range(REPEATS):
        began = time.process_time()
        work(*args)
        times.append(time.process_time() - began)
    return float(np.median(times))


def chain(emission, transition):
    names = [f"tag{i}" for i in range(len(emission))]
    factors = [*zip(names, emission, strict=True), *((pair, transition) for pair in pairwise(names))]
    return FactorGraph(dict.fromkeys(names, len(transition)), factors, log=True)


def marginals(emission, transition):
    return np.array(list(chain(emission, transition).marginals().values()))


def everything(emission, transition):
    graph = chain(emission, transition)
    return graph.log_partition(), graph.marginals(), graph.most_probable(), graph.draw(DRAWS, rng=0)


def forward_backward(emission, transition):
    forward, backward = emission.copy(), np.zeros_like(emission)
    for i in range(1, len(emission)):
        forward[i] += np.logaddexp.reduce(forward[i - 1][:, None] + transition)
        backward[-i - 1] = np.logaddexp.reduce(transition + emission[-i] + backward[-i], axis=1)
    return np.exp(forward + backward - np.logaddexp.reduce(forward[-1]))


def refuse_grid(side):
    edges = [((i, j), (i + a, j + b)) for i in range(side - 1) for j in range(side - 1) for a, b in [(0, 1), (1, 0)]]
    try:
        FactorGraph(
            {str(cell): 2 for cell in np.ndindex(side, side)}, [((str(a), str(b)), np.ones((2, 2))) for a, b in edges]
        )
    except UsageError:
        return
    raise AssertionError("the grid was not refused")


def main():
    rng, slowest = np.random.default_rng(0), 0.0
    for tags in (5, 45):
        tables = rng.normal(size=(LENGTH, tags)), rng.normal(size=(tags, tags))
        np.testing.assert_allclose(marginals(*tables), forward_backward(*tables), rtol=1e-9)
        total, ratio = seconds(everything, *tables), seconds(marginals, *tables) / seconds(forward_backward, *tables)
        slowest = max(slowest, total)
        print(
            f"{LENGTH} tags of {tags} values: Z, marginals, MAP and {DRAWS:,} draws in {total:.3f} s; "
            f"the marginals take {ratio:.1f} times as long as forward-backward"
        )
    print(f"a 50 x 50 grid is refused in {seconds(refuse_grid, 50):.3f} s")
    return int(slowest >= LIMIT)


if __name__ == "__main__":
    raise SystemExit(main())
