"""Advice from draws alone. Planted symptoms are ten or more sd in size, so chance does not decide."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

import mcmcdebug as md
from mcmcdebug.chains.readers.reading import Block, Reading
from mcmcdebug.chains.saved import excursions, mixing, trace
from mcmcdebug.core import convergence

TIME = np.arange(1000)


def messages(records):
    return [r.message for r in records if isinstance(r, md.Finding) and r.severity == "warning"]


def trace_records(draws):
    reading = Reading((Block("draws", draws, {}),))
    return trace.records(reading, mixing.measure(reading))


def mixing_records(draws):
    reading = Reading((Block("draws", draws, {}),))
    return mixing.records(reading, mixing.measure(reading))


def healthy(chains=4):
    x = np.random.default_rng(0).normal(size=(chains, len(TIME), 20))
    return x, -0.5 * (x**2).sum(axis=2)


@pytest.mark.parametrize("chains", [1, 4])
def test_oscillation_and_the_fall_from_a_mode_raise_nothing(chains):
    x, level = healthy(chains)
    for draws in (md.Draws({"x": x}), md.Draws({"x": x}, level * (1 - np.exp(-TIME / 10)))):
        assert messages(trace_records(draws)) == []
    assert messages(mixing_records(md.Draws({"x": x}, level))) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (-TIME, "falls"),
        (0.2 * TIME - 200, "drifting"),
        (-50.0 * (TIME < 400), "jumps"),
        (-50.0 + 0 * TIME, "stuck"),
        (-500 * np.exp(-TIME / 20), "warm-up"),
        (np.where(TIME == 7, np.nan, 0), "not finite"),
    ],
)
def test_each_shape(change, words):
    x, level = healthy()
    level[1] += change
    (message,) = messages(trace_records(md.Draws({"x": x}, level)))
    assert words in message


def test_a_variable_that_is_still_drifting_has_no_warm_up_to_discard():
    x = healthy()[0][:, :, 0]
    x[0] += 500 * np.exp(-TIME / 20)
    assert messages(trace_records(md.Draws({"x": x}))) == ["the warm-up is left in the draws (`x`)"]
    x[1] += 0.2 * TIME
    assert messages(trace_records(md.Draws({"x": x}))) == ["the trace is still drifting at the end of the run (`x`)"]


@pytest.mark.parametrize("shape", [np.ones(120), -np.sin(np.linspace(0, np.pi, 120)), np.ones(12)], ids=len)
def test_an_excursion_that_rhat_misses_is_warned_of_and_drawn(shape):
    x = np.random.default_rng(0).normal(size=(4, 15_000, 3))
    x[2, 7001 : 7001 + len(shape), 1] += 30 * shape
    assert convergence.rhat(x[:, :, 1]) < 1.01
    report = md.check_chains({"x": x})
    (finding,) = [f for f in report.findings if f.severity == "warning"]
    assert (finding.code, [entry.status for entry in report.checks[0].entries]) == ("excursion", ["warned"])
    assert "`x[1]`" in finding.message
    lines = {series.label: max(np.abs(series.y)) for series in finding.plots[0].series}
    assert lines.pop("chain 2") == np.abs(x).max() > 5 * max(lines.values())


def test_heavy_tails_spikes_and_rare_values_are_no_excursions():
    """Of 2,000 such coordinates of each kind, none was taken for one."""
    rng = np.random.default_rng(0)
    normal = lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(4, 2100, 20)), axis=1)[:, 100:]
    values = {
        "cauchy": np.tan(np.pi * (ndtr(normal) - 0.5)),
        "lognormal": np.exp(2 * normal),
        "spike": np.where(normal > 2, 30 + normal, 0.0),
        "rare": (normal > 2.5).astype(int),
    }
    assert list(excursions.findings(Reading((Block("draws", md.Draws(values), {}),)), ignored=())) == []


def test_chains_are_named_as_their_owner_would(tmp_path):
    x = healthy()[0][:, :, 0]
    x[1, 500:] = 0.5
    files = [tmp_path / f"out_{number}.csv" for number in range(1, 5)]
    for file, chain in zip(files, x, strict=True):
        np.savetxt(file, chain, header="x", comments="")
    stacked = np.c_[np.repeat([1, 2, 3, 4], x.shape[1]), x.ravel()]
    np.savetxt(tmp_path / "all.csv", stacked, delimiter=",", header="chain,x", comments="")
    for source, name in (({"x": x}, "chain 1"), (files, "out_2.csv"), (tmp_path / "all.csv", "the 2nd chain")):
        (frozen,) = [f for f in md.check_chains(source).findings if f.code == "frozen"]
        assert frozen.evidence[0].startswith(f"{name} ")
        assert [series.y[-1] for series in frozen.plots[0].series if series.label == name] == [0.5]


def test_frozen_chain():
    x, _ = healthy()
    x[2, 500:] = x[2, 500]
    assert "frozen" in messages(trace_records(md.Draws({"x": x})))[0]


def test_slow_chains_modes_and_switched_labels_are_told_apart():
    x = healthy()[0][:, :, :2]
    assert "mix slowly" in messages(mixing_records(md.Draws({"x": x.cumsum(axis=1)})))[0]
    apart = x + np.array([-10, 10])
    apart[0] = apart[0, :, ::-1]
    assert "different places" in messages(mixing_records(md.Draws({"x": apart[:, :, 0]})))[0]
    for values in ({"mu": apart}, {"mu1": apart[:, :, 0], "mu2": apart[:, :, 1]}):
        records = list(mixing_records(md.Draws(values)))
        assert messages(records) == []
        assert "seem to switch" in records[0].message


@pytest.mark.parametrize("spoilt", [[1], [1, 2]])
def test_sorting_overlapping_elements_excuses_nothing(spoilt):
    x = healthy()[0][:, :, :8]
    x[0][:, spoilt] += 1.5
    assert messages(mixing_records(md.Draws({"x": x}))) == ["the chains have settled in different places for `x`"]


@pytest.mark.parametrize(("start", "value"), [(0, 0.3), (700, 0.3), (0, 0.0)])
def test_one_frozen_element_is_named(start, value):
    x, level = healthy()
    x[2, start:, 7] = value
    (message,) = messages(trace_records(md.Draws({"x": x}, level)))
    assert "frozen in `x[7]`" in message


def test_a_spike_and_a_variable_with_few_values_may_rest():
    x, level = healthy()
    x[:, 200:600, 0] = 0.0
    x[:, :, 1] = np.where(x[:, :, 1] > 0, 0.5, 1.5)
    x[:, 200:600, 1] = 0.5
    assert messages(trace_records(md.Draws({"x": x}, level))) == []


@pytest.mark.slow
def test_every_variable_that_mixes_badly_has_a_row_and_a_trace():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(4, 200, 2000)).cumsum(axis=1)
    sluggish = np.repeat(rng.normal(size=(4, 10)), 20, axis=1)
    (finding,) = [r for r in mixing_records(md.Draws({"w": walks, "s": sluggish})) if isinstance(r, md.Finding)]
    (table,) = finding.tables
    assert finding.variables == ("w", "s")
    assert len(table.rows) == mixing.ROWS
    assert table.rows[-1][:4] == (
        "s",
        f"{convergence.rhat(sluggish):.3f}",
        f"{convergence.ess(sluggish):.0f}",
        f"{convergence.ess(sluggish, tail=True):.0f}",
    )
    assert [plot.y_label for plot in finding.plots] == [row[0] for row in table.rows]


def test_each_row_has_its_own_remedy():
    x = healthy()[0]
    slow = np.repeat(x[:, :20, 0], 50, axis=1)
    values = {
        "a": slow,
        "b": slow + 0.01 * x[:, :, 1],
        "apart": x[:, :, 2] + 5 * np.arange(4)[:, None],
        "late": x[:, :, 3] + 20 * np.exp(-TIME / 80),
        "stuck": x[:, :, 4] * np.arange(4)[:, None] + 0.5,
    }
    (finding,) = [r for r in mixing_records(md.Draws(values)) if isinstance(r, md.Finding)]
    remedies = {row[0]: row[-1] for row in finding.tables[0].rows}
    expected = {
        "a": "`a` and `b` jointly",
        "b": "`a` and `b` jointly",
        "apart": "modes",
        "late": "warm-up",
        "stuck": "never moves",
    }
    assert {name: words in remedies[name] for name, words in expected.items()} == dict.fromkeys(expected, True)
    modes, slow = finding.message.split(", and ")
    assert [f"`{name}`" in modes for name in values] == [name == "apart" for name in values]
    assert [f"`{name}`" in slow for name in values] == [name != "apart" for name in values]


def test_only_walks_that_move_together_are_said_to_be_correlated():
    walks = np.random.default_rng(0).normal(size=(1, 1000, 10)).cumsum(axis=1)
    values = {f"v{index}": walks[:, :, index] for index in range(10)} | {
        "twin": healthy(1)[0][:, :, 0] / 3 - walks[:, :, 0]
    }
    (finding,) = [r for r in mixing_records(md.Draws(values)) if isinstance(r, md.Finding)]
    assert {row[0] for row in finding.tables[0].rows if "jointly" in row[-1]} == {"v0", "twin"}


def test_round_trip_through_arviz():
    x, level = healthy()
    values, log_density = convergence.from_arviz(md.Draws({"x": x}, level).to_arviz())
    np.testing.assert_array_equal(values["x"], x)
    np.testing.assert_array_equal(log_density, level)


def test_losing_the_race_for_arvizs_date_stamp_is_survived(monkeypatch):
    load, failures = convergence.import_module, [FileNotFoundError("daily_warning.tmp")]

    def racing(name):
        if failures:
            raise failures.pop()
        return load(name)

    monkeypatch.setattr(convergence, "import_module", racing)
    assert convergence.rhat(healthy()[1]) < 1.05
    assert failures == []
