from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multitest import multipletests

import gpusep
from gpusep.analysis.stats.clustered import estimate_mean
from gpusep.analysis.stats.design import Design
from tests.analysis.tables import simulated

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")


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


def rejected(mixtures, talkers, layouts, spread=(0, 0), power=None, trials=5000, per_mixture=2):
    """The share of trials, on five draws of the talkers.

    ``spread`` is the talkers' and the layouts' standard deviation, beside a mixture's own of 1. The true
    mean is zero, or what a test that knew the variances would find with this ``power``.
    """
    random, found = np.random.default_rng([mixtures, talkers, layouts]), []
    for _ in range(5):
        who = random.random((mixtures, talkers)).argsort()[:, :per_mixture]
        where = np.arange(mixtures) % layouts
        Z = [np.eye(mixtures), spread[0] * np.eye(talkers)[who].mean(1), spread[1] * np.eye(layouts)[where]]
        values = sum(one @ random.normal(size=(one.shape[1], trials // 5)) for one in Z)
        error = np.sqrt(sum(np.square(one.mean(0)).sum() for one in Z))
        values += error * stats.norm.ppf([0.975, power]).sum() if power else 0
        found.append(estimate_mean(values, {"talker": who, "layout": where[:, None]}).p < 0.05)
    return np.mean(found)


@pytest.mark.parametrize("talkers", [6, 12, 48])
@pytest.mark.parametrize(("mixtures", "layouts"), [(50, 2), (50, 3), (50, 6), (50, 50), (200, 4), (200, 50)])
def test_false_alarms_stay_at_or_below_8_percent(mixtures, talkers, layouts):
    for spread in product([0, 0.6, 2], [0, 0.3, 1]):
        assert rejected(mixtures, talkers, layouts, spread) <= 0.08, spread


@pytest.mark.parametrize("spread", [(0, 0), (1, 0.5)])
@pytest.mark.parametrize(("talkers", "layouts", "least"), [(12, 6, 0.52), (48, 50, 0.7)])
def test_power_is_near_that_of_a_test_that_knows_the_variances(talkers, layouts, least, spread):
    assert rejected(50, talkers, layouts, spread, power=0.8) >= least


@pytest.mark.parametrize(
    ("spread", "effect", "grows"),
    [((0, 0), 0.15, "mixtures"), ((3, 0), 0.9, "talkers"), ((0, 2), 0.9, "layouts")],
)
def test_the_size_that_is_advised_does_settle_a_difference(spread, effect, grows):
    sizes = {"mixtures": 60, "talkers": 20, "layouts": 10}
    table = simulated(**sizes, spread=spread, trials=60)
    scores, is_b = table.filter(regex="sdr|trial").columns, table["method"] == "b"
    seen = table.loc[is_b, scores].mean() - table.loc[~is_b, scores].mean()
    table.loc[is_b, scores] += effect - seen
    tests = gpusep.compare(table).query("verdict == 'not established'")
    assert tests[f"{grows}_needed"].notna().mean() > 0.9
    advised = {kind: int(tests[f"{kind}_needed"].fillna(now).median()) for kind, now in sizes.items()}
    assert 0.65 < rejection_rate(**advised, spread=spread, effect=effect) < 0.99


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


def five_methods():
    parts = (
        simulated(30, effect=k / 4, seed=k, trials=4).query("method == 'b'").assign(method=f"m{k}", rt60=rt60)
        for k in range(5)
        for rt60 in (0.1, 0.2)
    )
    return pd.concat(parts).assign(cell=lambda table: table["method"] + table["rt60"].astype(str))


@pytest.mark.parametrize(("against", "family"), [(None, 10), ("m1", 4)])
def test_holms_correction_spans_the_methods_of_one_condition_and_its_intervals_agree(against, family):
    table = five_methods()
    table["sdr"] += 3 * table["method"].str[1].astype(int)
    tests = gpusep.compare(table, against=against).query("between == 'method'")
    for _, one in tests.groupby(["rt60", "metric"]):
        assert one["family"].tolist() == [family] * family and against in (None, *one["b"].unique()[:1])
        np.testing.assert_allclose(one["p_holm"], multipletests(one["p_paired"], method="holm")[1])
    is_real = tests["verdict"] == "real"
    assert is_real.any() and (~is_real & (tests["p_paired"] < 0.05)).any()
    assert is_real.equals(tests["p_holm"] < 0.05) and is_real.equals(
        tests["low_holm"] * tests["high_holm"] > 0
    )
    assert (tests["low_holm"] <= tests["low"]).all()


def test_a_stages_family_is_that_stage_in_each_condition():
    stages = (grid().query("method == 'b'").assign(stage=name, final=name == "c") for name in "abc")
    tests = gpusep.compare(pd.concat(stages), "sdr").query("between == 'stage'")
    assert tests["family"].tolist() == [3] * 6


def test_scores_that_differ_by_rounding_alone_are_not_told_apart():
    table = simulated(30).query("method == 'a'")
    again = table.assign(method="b", cell="b", sdr=table["sdr"] + 1e-6)
    (test,) = gpusep.compare(pd.concat([table, again])).itertuples()
    assert (test.difference, test.verdict) == (0, "not established")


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
