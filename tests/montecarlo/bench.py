"""Run the sequential test with no sampler behind it."""

from collections import Counter

import numpy as np

from mcmcdebug.montecarlo.sequential import screen_then_confirm


class Bench:
    """Stands in for the run's context. `screened`, if given, takes the experiment's place in the screen."""

    has_fault = False

    def __init__(self, seed, screened=None):
        self.rng, self.screened, self.spent = np.random.default_rng(seed), screened, Counter()

    def map(self, task, items, name, stage, *names, keep):
        self.spent[stage] += sum(count for _, count in items)
        if stage == "screen" and self.screened:
            items = [(self.screened, count) for _, count in items]
        return [task(None, self.rng, item) for item in items]


def results(arms, seeds, alpha=1e-5, screened=None, hint=None):
    benches = (Bench(seed, screened) for seed in range(seeds))
    return Counter(screen_then_confirm(bench, arms, alpha, "test", hint=hint).result for bench in benches)
