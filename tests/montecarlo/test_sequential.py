"""The sequential test, on experiments whose means are known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from mcmcdebug.montecarlo.replicates import Arm
from mcmcdebug.montecarlo.sequential import finish, least_drifts, screen_then_confirm, search
from mcmcdebug.montecarlo.statistics import Statistic
from tests.montecarlo.bench import Bench, results
from tests.specimens import specimen


@dataclass(frozen=True)
class Coins:
    """Each column is plus or minus `size`. The first has the mean `drift`, and is lost with probability `lost`."""

    drift: float = 0.0
    columns: int = 1
    size: float = 0.5
    crowd: float = 1.0
    lost: float = 0.0

    @property
    def statistics(self):
        return [Statistic("position", f"coin {index}", self.crowd) for index in range(self.columns)]

    def __call__(self, user, rng, count):
        heads = 0.5 + self.drift / self.size / 2 * (np.arange(self.columns) == 0)
        values = np.where(rng.random((count, self.columns)) < heads, self.size, -self.size)
        values[(values[:, 0] < 0) & (rng.random(count) < 2 * self.lost)] = np.nan
        return {"bounded": values, "raw": values}


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.1, 1e-3, 1e-5])
def test_a_misleading_screen_is_confirmed_no_more_often_than_alpha(alpha):
    """Every screen points at a fair coin, so only the bet stands between it and a false alarm.

    If the rate were as high as alpha allows, each case would fail once in a thousand.
    """
    seeds = 400
    found = results([Arm("", Coins(), 100, batch=1000)], seeds, alpha, screened=Coins(drift=0.2))
    assert found["confirmed"] <= stats.binom.ppf(0.999, seeds, alpha)


@pytest.mark.parametrize("alpha", [0.1, 1e-5, 1e-40])
def test_no_bet_is_won_before_wealth_could_have_reached_its_goal(alpha):
    """A coin that always shows 0.5 multiplies wealth by at most 1.5. Three attempts share alpha."""
    decision = screen_then_confirm(Bench(0), [Arm("", Coins(drift=0.5), 2000)], alpha, "test")
    fewest = np.log(3 / alpha) / np.log(1.5)
    assert decision.result == "confirmed"
    assert fewest <= len(decision.fresh) <= 24 + 1.5 * fewest


@pytest.mark.slow
def test_replicates_lost_on_one_side_raise_no_alarm():
    """Those that are left lean one way, with z = 7 in each screen. Each seed is confirmed with probability 1e-5."""
    assert not results([Arm("", Coins(lost=0.1), 4000)], 20)["confirmed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "coins",
    [Coins(columns=30), Coins(columns=100, crowd=25), Coins(columns=30, size=0.005)],
    ids=["few", "crowd", "tiny"],
)
def test_the_least_drift_is_found_nine_times_in_ten(coins):
    """At a power of 90%, fewer than 47 in 60 are found with probability 0.002."""

    def arms(drift):
        return [Arm("", replace(coins, drift=drift), 2000, 1000), Arm("", replace(coins, size=0.5), 500, 1000)]

    clear = screen_then_confirm(Bench(0), arms(0.0), 1e-6, "test")
    drift = least_drifts(clear.screens[0])[0]
    assert results(arms(drift), 60, 1e-6)["confirmed"] >= 47
    assert results(arms(drift / 3), 20, 1e-6)["confirmed"] < 10


def test_a_gross_fault_costs_a_small_share_of_the_budget():
    bench = Bench(0)
    decision = screen_then_confirm(bench, [Arm("", Coins(0.3, columns=20), 9000)], 1e-5, "test")
    assert (decision.result, decision.column) == ("confirmed", 0)
    assert bench.spent.total() < 500


@pytest.mark.slow
def test_a_hint_finds_a_drift_that_is_too_small_to_stand_out():
    """The drift is worth z = 2.5, so the screen flags it about 35% of the time, and 70% with the hint."""
    arms = [Arm("", Coins(drift=2.5 * 0.5 / 1000**0.5, columns=5), 1000, 1000)]
    hinted = results(arms, 100, hint={"position of coin 0": 1.0})
    assert hinted["confirmed"] > results(arms, 100)["confirmed"] + 10


@pytest.mark.parametrize(("last", "result"), [(0.2, "confirmed"), (0.0, "fades")])
def test_an_error_counts_only_if_it_outlasts_a_long_run(last, result):
    """Each seed gives the other result less than once in ten."""
    arm = Arm("", Coins(0.2), 1000)
    found = results([replace(arm, longer=(arm, replace(arm, experiment=Coins(last))))], 20)
    assert found[result] >= 15


def test_a_clear_drift_too_tiny_to_bet_on_is_neither_a_fault_nor_a_pass():
    assert results([Arm("", Coins(drift=5e-5, size=1e-4), 500)], 5) == {"suspect": 5}


@pytest.mark.parametrize(
    ("before", "after", "screened"), [(False, False, 6400), (False, True, 1600), (True, True, 6400)]
)
def test_only_a_fault_that_is_found_during_a_search_saves_its_last_round(before, after, screened):
    bench = Bench(0)
    bench.has_fault = before
    test = search(bench, [Arm("", Coins(), 6400)], 1e-5, "test")
    next(test)
    bench.has_fault = after
    assert len(finish(test).screens[0]) == bench.spent["screen"] == screened


def test_a_search_pauses_while_it_confirms_a_suspect_too_and_says_so():
    """The screen overstates the drift, so the first round of bets is too short."""
    bench, confirmed = Bench(0, screened=Coins(drift=0.3)), 0
    for has_suspect in search(bench, [Arm("", Coins(drift=0.1), 6400)], 1e-5, "test"):
        assert not has_suspect or bench.spent["confirm"] > confirmed
        confirmed = bench.spent["confirm"] if has_suspect else confirmed
    assert confirmed


def test_a_search_pauses_between_rounds_and_keeps_to_full_batches():
    bench = Bench(0)
    test = search(bench, [Arm("", Coins(), 6400, batch=64, full_batches=True)], 1e-5, "test")
    next(test)
    assert bench.spent == {"screen": 64}
    assert [len(batch["bounded"]) for batch in finish(test).screens[0].batches] == [64] * 100


@pytest.mark.slow
def test_a_sampler_that_is_not_reversible_stays_within_alpha():
    """If the rate were as high as alpha allows, this would fail once in a thousand."""
    seeds, alpha = 10, 0.01
    reports = [
        md.check(*specimen("sum_of_two"), only="density,invariance", effort="quick", alpha=alpha, rng=seed)
        for seed in range(seeds)
    ]
    assert all(check.status != "skipped" for report in reports for check in report.checks)
    assert sum(report.verdict == "fail" for report in reports) <= stats.binom.ppf(0.999, seeds, alpha)
