"""A drift that is lost in the noise of each statistic, and clear in their difference."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from mcmcdebug.montecarlo import describe
from mcmcdebug.montecarlo.blending import BY_CHANCE, blend
from mcmcdebug.montecarlo.replicates import Arm, Sample
from mcmcdebug.montecarlo.sequential import screen_then_confirm
from mcmcdebug.montecarlo.statistics import Statistic
from tests.montecarlo.bench import Bench, results

ROWS = 2000


@dataclass(frozen=True)
class Twins:
    """Columns that share most of their noise. The first has the mean `drift`."""

    drift: float = 0.0
    columns: int = 2

    @property
    def statistics(self):
        return [Statistic("position", f"twin {index}") for index in range(self.columns)]

    def __call__(self, user, rng, count):
        values = rng.choice([-0.7, 0.7], (count, 1)) + rng.uniform(-0.25, 0.25, (count, self.columns))
        values[:, 0] += self.drift
        return {"bounded": values, "raw": values}


def screen(experiment, seed):
    return Sample(Arm("", experiment, ROWS), {}, [experiment(None, np.random.default_rng(seed), ROWS)])


def test_a_drift_of_under_two_standard_errors_is_found_in_the_difference():
    drift = 1.8 * 0.7 / np.sqrt(ROWS)
    assert results([Arm("", Twins(drift), ROWS)], 40)["confirmed"] >= 36


def test_the_weights_cancel_the_shared_noise():
    first, second = blend(screen(Twins(0.04), 0)).weights.values()
    assert first > 0
    assert 0.85 < -second / first < 1.15


def test_chance_gives_a_lead_no_more_often_than_is_stated():
    seeds = 400
    leads = sum(blend(screen(Twins(columns=8), seed)) is not None for seed in range(seeds))
    assert leads <= stats.binom.ppf(0.999, seeds, BY_CHANCE)


@pytest.mark.slow
def test_a_misleading_sum_is_confirmed_no_more_often_than_alpha():
    seeds, alpha = 200, 0.1
    found = results([Arm("", Twins(), 400, batch=ROWS)], seeds, alpha, screened=Twins(0.045))
    assert found["confirmed"] <= stats.binom.ppf(0.999, seeds, alpha)


def test_the_evidence_names_the_parts_and_claims_no_direction_for_either():
    decision = screen_then_confirm(Bench(0), [Arm("one call", Twins(0.025), ROWS)], 1e-5, "test")
    [sentence] = describe.evidence(decision)
    assert "a weighted sum of twin" in sentence
    assert "too" not in sentence
    assert len(describe.hint(decision)) == 2
