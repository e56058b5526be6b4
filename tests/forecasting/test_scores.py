import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from made_up_results import made_up_results, weekly_sales

from lstmlab.figures import house_style, new_figure, save_figure
from lstmlab.forecasting import report
from lstmlab.forecasting.report import draw
from lstmlab.forecasting.results import Scores


def page_data(results):
    page = report.render(results, Scores(results))
    return page, json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])


def test_every_score_can_be_worked_out_from_the_backtest_table():
    values, mean = weekly_sales(4)
    results = made_up_results(values, mean + 1, ids=["a", "b"], targets=["sales", "visits"])
    results.backtest.loc[3, "actual"] = np.nan
    scores = Scores(results)
    assert len(scores.backtest) == len(results.backtest) - 1
    for row in scores.by_series.itertuples():
        rows = scores.backtest.query("id == @row.id and target == @row.target")
        error = rows.forecast - rows.actual
        assert row.mae == pytest.approx(error.abs().mean())
        assert row.mase == pytest.approx(row.mae / 2)
        assert row.wape == pytest.approx(error.abs().sum() / rows.actual.sum())
        assert row.bias == pytest.approx(error.sum() / rows.actual.sum())
        assert row.coverage == pytest.approx(((rows.lower <= rows.actual) & (rows.actual <= rows.upper)).mean())
        assert row.baseline_mae == pytest.approx((rows.baseline - rows.actual).abs().mean())
    visits = results.backtest.query("target == 'visits'")
    assert scores.baseline == "seasonal_naive"
    assert scores.metrics["test/visits/rmse"] == pytest.approx(((visits.forecast - visits.actual) ** 2).mean() ** 0.5)
    assert scores.metrics["baseline/last_value/visits/mae"] == pytest.approx(
        (visits.last_value - visits.actual).abs().mean()
    )


def test_a_real_gain_is_claimed_over_the_best_baseline_in_the_users_units():
    scores = Scores(made_up_results(*weekly_sales(rows=400), origins=range(-280, -6, 7)))
    ours, theirs = scores.metrics["test/mae"], scores.metrics["baseline/seasonal_naive/mae"]
    assert f"has {1 - ours / theirs:.0%} less error than the best simple baseline, repeating" in scores.verdict
    assert f"by {ours:.2f} a row ({scores.metrics['test/wape']:.1%})" in scores.verdict
    assert "bias" not in scores.verdict and "poor" not in scores.verdict
    assert scores.summary.endswith(scores.verdict) and "2024-02-06" in scores.summary


@pytest.mark.parametrize("copies", [1, 20])
def test_luck_is_no_gain_however_the_forecasts_overlap_or_the_series_move_together(copies):
    claims = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        walk = random.normal(size=200).cumsum()[None].repeat(copies, axis=0)
        results = made_up_results(walk, walk, origins=range(-70, -6), ids=list(map(str, range(copies))))
        results.backtest["forecast"] = results.backtest.last_value + random.normal(0, 0.1) * results.backtest.step
        claims += "the model has" in Scores(results).verdict
    assert claims <= 1


def test_bias_poor_coverage_the_worst_series_and_outliers_are_named():
    values, mean = weekly_sales(3)
    results = made_up_results(values, mean * [[1], [1.3], [1]], ids=["a", "b", "c"])
    assert re.search(r"bias: it ran 10(\.\d)?% too high. Coverage is poor", Scores(results).verdict)
    assert Scores(results).worst.id.iloc[0] == "b"
    results = made_up_results(values, mean, ids=["a", "b", "c"], origins=range(-70, -6))
    results.backtest.loc[(results.backtest.id == "c") & (results.backtest.time == "2023-07-01"), "actual"] = 900
    assert Scores(results).outliers[["id", "time"]].to_numpy().tolist() == [["c", pd.Timestamp("2023-07-01")]]
    assert "(all)" in Scores(results).summary


@pytest.mark.parametrize(("origins", "words"), [([], "too few rows"), ([-7], "too few backtest forecasts (1)")])
@pytest.mark.parametrize("scale", [0, 1])
def test_a_short_or_flat_table_claims_nothing(origins, words, scale, tmp_path):
    values, mean = weekly_sales(rows=20)
    results = made_up_results(scale * values, scale * mean, origins=origins, times=pd.RangeIndex(27))
    scores = Scores(results)
    assert words in scores.summary and "less error" not in scores.verdict
    assert np.isfinite(list(scores.metrics.values())).all()
    assert len(scores.by_series) == len(origins)
    assert scores.verdict in page_data(results)[0]
    assert save_figure(draw(results, scores), tmp_path / "forecast.png").std() > 0


def test_the_page_keeps_text_as_text_and_holds_the_largest_and_worst_series(monkeypatch):
    monkeypatch.setattr(report, "MOST_SERIES", 25)
    values, mean = weekly_sales(60)
    mean[0] += 50
    ids = ["</script><b>销量{{data}}", *map(str, range(1, 60))]
    times = pd.date_range("2023-01-02", periods=207, tz="Europe/Berlin")
    page, data = page_data(made_up_results(values, mean, ids=ids, targets=["<b>"], times=times))
    names = [series["name"] for series in data["series"]]
    assert len(names) == 25 and names[0] == "<b>: 59" and f"<b>: {ids[0]}" in names
    assert "<b>" not in page
    title, days, deviations = data["series"][0]["seasons"][0]
    assert (title, days[0]) == ("By day of the week", "Mon")
    assert deviations == pytest.approx(60 * 30 * np.sin(np.arange(7) * 2 * np.pi / 7), abs=30)


def test_no_label_is_drawn_as_boxes(tmp_path):
    with house_style():
        figure = new_figure(3, 2)
        axes = figure.subplots()
        axes.bar(["北京", "서울"], [1, 2], label="ยอดขาย")
        axes.set_yticks([1], ["一"])
        axes.set_title("销量 $1$")
        axes.legend()
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each glyph that it lacks
        save_figure(figure, tmp_path / "bars.png")
