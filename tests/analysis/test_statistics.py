import gc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.anova import AnovaRM

import gpusep
from gpusep.analysis.stats.design import Design
from tests.analysis.tables import simulated

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """statsmodels collects garbage at every Holm correction, and each trial here has one."""
    gc.freeze()
    yield
    gc.unfreeze()


def rejection_rate(mixtures, **options):
    tests = [gpusep.compare(simulated(mixtures, trials=200, seed=seed, **options)) for seed in range(6)]
    return (pd.concat(tests)["p_paired"] < 0.05).mean()


@pytest.mark.parametrize(("units", "critical"), [(50, 3.938), (15, 4.196), (20, 4.098)])
def test_the_one_way_anova_has_the_papers_critical_f(units, critical):
    a, b = np.random.default_rng(0).normal(size=(2, units))
    found = gpusep.one_way_anova(a, b + 0.5)
    assert found.f_crit == pytest.approx(critical, abs=5e-4)
    assert found.f == pytest.approx(
        units * (a.mean() - b.mean() - 0.5) ** 2 / (a.var(ddof=1) + b.var(ddof=1))
    )


@pytest.mark.parametrize("mixtures", [50, 2000])
@pytest.mark.parametrize(
    "options",
    [{}, {"spread": (0.5, 1)}, {"spread": (1, 0), "layouts": 1}, {"talkers": 48, "layouts": 50}],
    ids=str,
)
def test_with_no_true_effect_3_to_8_percent_are_rejected(mixtures, options):
    assert 0.03 <= rejection_rate(mixtures, **options) <= 0.08


@pytest.mark.parametrize("mixtures", [50, 2000])
def test_a_planted_effect_is_found(mixtures):
    assert rejection_rate(mixtures, effect=1.5) > 0.9


def test_with_nothing_shared_it_is_the_paired_t_test():
    table = simulated(30, effect=0.3).drop(columns=["talker", "layout"])
    a, b = (table[table["method"] == m].groupby("mixture")["sdr"].mean() for m in "ab")
    (test,), expected = gpusep.compare(table).itertuples(), stats.ttest_rel(b, a)
    assert (test.p_paired, test.low, test.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert test.effect_size == pytest.approx((b - a).mean() / (b - a).std())
    assert (test.f, test.p) == pytest.approx(tuple(stats.f_oneway(a, b)))


def grid(**options):
    parts = (
        simulated(20, effect=rt60, seed=k, **options).assign(rt60=rt60)
        for k, rt60 in enumerate([0.1, 0.4, 0.9])
    )
    return pd.concat(parts).drop(columns="cell")


def test_holms_correction_spans_the_comparisons_of_one_kind():
    tests = gpusep.compare(grid()).query("between == 'method'").sort_values("p_paired")
    np.testing.assert_allclose(
        tests["p_holm"], np.maximum.accumulate(tests["p_paired"] * [3, 2, 1]).clip(upper=1)
    )


def test_repeated_measures_anova_matches_statsmodels_where_nothing_is_shared():
    table = grid().drop(columns=["talker", "layout"])
    theirs = AnovaRM(table, "sdr", "mixture", ["method", "rt60"], aggregate_func="mean").fit().anova_table
    ours = gpusep.repeated_measures_anova(table)
    assert ours["effect"].tolist() == ["method", "rt60", "method × rt60"]
    np.testing.assert_allclose(ours["f"], theirs["F Value"])
    np.testing.assert_allclose(ours["df_error"] / ours["epsilon"], theirs["Den DF"])


def test_repeated_measures_anova_allows_for_shared_talkers():
    assert (gpusep.repeated_measures_anova(simulated(500, trials=400))["p"] < 0.05).mean() < 0.08


def test_failing_on_the_hard_mixtures_does_not_win():
    table = simulated(50, spread=(0, 0)).assign(status="ok", unprocessed_sdr=-10.0)
    hard = (table["method"] == "b") & (table.groupby("mixture")["sdr"].transform("mean") < 0)
    table.loc[hard, ["sdr", "status"]] = np.nan, "failed"
    means, (test,) = gpusep.summarise(table).set_index("method"), gpusep.compare(table).itertuples()
    assert means["mean"]["b"] > means["mean"]["a"] and means["failed"]["b"] == hard.sum() / 2
    assert test.difference < -2 and test.mixtures == 50 and test.failed_b == hard.sum() / 2


def test_no_infinity_reaches_a_mean():
    table = simulated(10)
    table.loc[0, "sdr"] = np.inf
    means = gpusep.summarise(table)
    assert np.isfinite(means[["mean", "low", "high"]]).all(axis=None) and means["unscored"].tolist() == [1, 0]


def test_unfair_comparisons_are_flagged():
    table = simulated(10, layouts=1)
    is_b = table["method"] == "b"
    table = table.assign(mic=is_b * table["source"], device=np.where(is_b, "H100", "cpu"), seconds=0.1 + is_b)
    flags = gpusep.compare(table).set_index("metric")["flags"]
    assert flags["sdr"] == "one layout; different reference microphones"
    assert flags["seconds"] == "one layout; different devices"


def test_factors_are_found_without_their_followers_also_from_a_csv_file(tmp_path):
    sweep = {"scene.sources": [2, 3], "method": ["auxiva", "unprocessed"], "method.nfft": [256, 512]}
    table = gpusep.study(sweep, {"scene.duration": 0.3}, mixtures=2, metrics=["sdr"], out=tmp_path)
    for design in (Design(table), Design(pd.read_csv(tmp_path / "results.csv"))):
        assert (design.factors, design.metrics) == (["sources", "nfft"], ["sdr", "seconds"])


def error_rates(seed, mixtures=60, talkers=20):
    """Long utterances go better, and talkers favour a method; neither method is better over all words."""
    random, table = np.random.default_rng(seed), simulated(mixtures, talkers=talkers, seed=seed)
    words = np.tile(random.integers(2, 40, 2 * mixtures), 2)
    favour = random.uniform(0.6, 1.4, talkers)[table["talker"]] ** (table["method"] == "b")
    errors = random.binomial(words, (0.1 + 1 / words) * favour)
    return table.drop(columns="sdr").assign(wer=100 * errors / words, wer_words=words)


def test_wer_is_pooled_and_its_interval_is_the_bootstraps():
    table = error_rates(0, mixtures=300).drop(columns=["talker", "layout"]).query("method == 'a'")
    sums = (
        table.assign(errors=table["wer"] * table["wer_words"])
        .groupby("mixture")[["errors", "wer_words"]]
        .sum()
    )
    (found,) = gpusep.summarise(table, "wer").itertuples()
    assert found.mean == pytest.approx(sums["errors"].sum() / sums["wer_words"].sum())
    assert abs(found.mean - table["wer"].mean()) > 2
    again = sums.to_numpy()[np.random.default_rng(0).integers(0, 300, (4000, 300))].sum(1)
    expected = np.percentile(again[:, 0] / again[:, 1], [2.5, 97.5])
    assert found.high - found.low == pytest.approx(np.ptp(expected), rel=0.06)


def test_paired_tests_of_wer_allow_for_shared_talkers():
    tests = [gpusep.compare(error_rates(seed, 150, 12), "wer").iloc[0] for seed in range(100)]
    assert np.mean([test["p_paired"] < 0.05 for test in tests]) <= 0.09
    table = error_rates(0, 150, 12).query("not (method == 'a' and mixture < 100)")
    both = table.query("mixture >= 100").groupby("method")
    pooled = [np.average(rows["wer"], weights=rows["wer_words"]) for _, rows in both]
    assert abs(gpusep.compare(table, "wer")["difference"][0]) == pytest.approx(abs(pooled[1] - pooled[0]))
