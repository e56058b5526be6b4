"""Known inputs, dates, holidays and limits move a forecast as they moved the past."""

import numpy as np
import pandas as pd
import pytest

import lstmlab
from lstmlab.forecasting.calendars import holiday_terms
from lstmlab.forecasting.regression import Choice, Regression
from lstmlab.forecasting.windows import Windower
from lstmlab.tables import Calendar

RANDOM = np.random.default_rng


def hidden(values, horizon):
    return np.r_[values[:-horizon], [np.nan] * horizon]


def saved(run):
    return pd.read_csv(run.path / "forecast.csv", dtype={"time": str, "id": str})


def test_columns_are_used_only_when_named(fit, daily):
    random = RANDOM(0)
    lead, offer = random.normal(size=603), random.choice(["none", "half price", "gift"], 603)
    y = 10 + np.roll(lead, 3) + 4 * (offer == "half price") + random.normal(0, 0.1, 603)
    frame = daily(hidden(y, 3), lead=lead, offer=offer, leak=np.roll(y, -1))
    plain, helped = fit(frame, horizon=3), fit(frame, horizon=3, inputs="lead", known="offer")
    assert plain.metrics["test/mae"] > 1
    assert helped.metrics["test/mae"] < 0.3
    frame.iloc[-3:, 2] = ["half price", "none", "never seen"]
    with pytest.warns(UserWarning, match="a value that it has never had"):
        np.testing.assert_allclose(helped.predict(frame)["forecast"][:2], 10 + lead[597:599] + [4, 0], atol=0.6)
    with pytest.raises(lstmlab.UserError, match="'offer' is to be known ahead, but has a value in 1 of the 3 rows"):
        helped.predict(frame.iloc[:-2])
    assert len(helped.predict(frame.iloc[:-2], horizon=1)) == 1


@pytest.fixture(scope="module")
def priced(fit, daily):
    price = RANDOM(0).choice([8.0, 9, 10], 200)
    frame = daily(5e4 / price**2 * RANDOM(1).lognormal(0, 0.03, 200), price=price)
    plan = lambda price: daily(start=frame.index[-1] + pd.Timedelta("1D"), price=[price] * 6)  # noqa: E731
    return frame, plan, fit(frame, known="price", future=plan(10.0))


def test_two_price_plans_can_be_compared(priced):
    frame, plan, run = priced
    assert saved(run)["forecast"].mean() == pytest.approx(500, rel=0.03)
    plan(8.0).to_csv("cheap.csv")
    assert run.predict(frame, future="cheap.csv")["forecast"].mean() == pytest.approx(5e4 / 64, rel=0.03)
    assert "price: 8 to 10" in (run.path / "report.html").read_text()


def test_a_price_far_outside_its_past_gets_a_warning_and_a_wide_interval(priced):
    frame, plan, run = priced
    with pytest.warns(UserWarning, match="price is to reach 20, far outside its past range of 8 to 10"):
        answer = run.predict(frame, future=plan(20.0))
    assert answer["forecast"].between(1, 400).all()
    assert (answer["lower"] < 125).all() and (answer["upper"] > 125).all()


@pytest.mark.parametrize("row", [-1, -30])
def test_one_mistyped_input_hardly_moves_the_forecast(priced, row):
    frame, plan, run = priced
    mistyped = frame.copy()
    mistyped.iloc[row, 1] *= 1000
    np.testing.assert_allclose(run.predict(mistyped, future=plan(10.0))["forecast"], 500, rtol=0.15)


def test_each_series_has_its_own_response_to_an_input(fit, daily):
    def shop(slope, seed):
        x = RANDOM(seed).uniform(0, 10, 206)
        return daily(hidden(100 + slope * x + RANDOM(seed + 9).normal(0, 0.5, 206), 6), x=x), 100 + slope * x[-6:]

    shops = {str(slope): shop(slope, seed) for seed, slope in enumerate([3, -2, 1, -4])}
    table = pd.concat({name: frame for name, (frame, _) in shops.items()}, names=["shop"]).reset_index()
    answer = fit(table[table["shop"] != "-4"], id="shop", known="x").predict(table)  # the last one is unseen
    for name, (_, truth) in shops.items():
        np.testing.assert_allclose(answer[answer["id"] == name]["forecast"], truth, atol=3)


def test_a_rare_event_and_a_closed_day_that_are_known_ahead(fit, daily, weekly):
    fair, closed = np.isin(np.arange(300), [100, 296]) * 1.0, np.isin(np.arange(300), [40, 170, 291, 298]) * 1.0
    frame = daily(hidden((weekly["y"] + 400 * fair) * (1 - closed), 6), fair=fair, closed=closed)
    forecast = saved(fit(frame, known=["fair", "closed"]))["forecast"]
    assert forecast[2] > 300 and forecast[4] < 5
    assert forecast[[0, 1, 3, 5]].between(38, 62).all()


def test_a_yearly_spike_keeps_its_date_in_a_leap_year(fit, daily):
    frame = daily(RANDOM(0).normal(100, 5, 1300), start="2020-10-05")[:"2024-03-10"]
    frame.loc[(frame.index.month == 3) & (frame.index.day == 14), "y"] += 400
    forecast = saved(fit(frame, horizon=7)).set_index("time")["forecast"]
    assert forecast.pop("2024-03-14") > 400
    assert forecast.between(90, 110).all()


def test_a_moving_feast_and_the_days_before_it(fit, daily):
    frame = daily(RANDOM(0).normal(100, 3, 1173), start="2021-01-04")  # up to 21 March 2024
    for easter_monday in pd.to_datetime(["2021-04-05", "2022-04-18", "2023-04-10"]):
        frame.loc[easter_monday, "y"] *= 0.3
        frame.loc[easter_monday - pd.Timedelta("2D"), "y"] *= 1.8
    forecast = saved(fit(frame, horizon=14, holidays="DE")).set_index("time")["forecast"]
    assert forecast.pop("2024-04-01") == pytest.approx(30, abs=8)
    assert forecast.pop("2024-03-30") == pytest.approx(180, abs=20)
    assert forecast.between(88, 112).all()


@pytest.mark.parametrize("end", ["2023-10-28 23:00", "2023-10-30 12:00", "2024-03-30 23:00"])
def test_a_morning_peak_keeps_its_hour_when_the_clocks_change(fit, end):
    times = pd.date_range(end=end, periods=700, freq="h", tz="Europe/Berlin", name="time")
    frame = pd.DataFrame({"y": 100 + 200 * (times.hour == 8) + RANDOM(0).normal(0, 2, 700)}, times)
    answer = fit(frame, horizon=48).predict(frame)
    assert list(answer["time"][answer["forecast"] > 140].dt.hour) == [8, 8]


def test_a_capacity_is_never_passed_and_a_refund_does_not_lift_the_floor(fit, daily):
    full = np.minimum(RANDOM(0).normal(93, 5, 200), 100)
    fading = RANDOM(1).poisson(np.geomspace(200, 1, 200)) - 300 * (np.arange(200) == 50)
    answer = saved(fit(daily(full=full, fading=fading), ["full", "fading"], 28)).groupby("target")
    assert answer["upper"].max()["full"] == 100
    assert answer["lower"].min()["fading"] == 0


def test_a_floor_and_a_cap_bound_every_column(fit, weekly):
    answer = saved(fit(weekly, horizon=7, floor=46, cap=53, quantiles=[0.001, 0.999])).iloc[:, 2:]
    assert (answer.min().min(), answer.max().max()) == (46, 53)


def test_a_negative_floor_lets_a_balance_cross_zero(fit, daily):
    balance = daily(1000 - 9.7 * np.arange(100) + RANDOM(0).normal(size=100))
    assert saved(fit(balance, horizon=20, floor=-5000))["forecast"].iloc[-1] == pytest.approx(-154, abs=50)


def test_an_input_that_never_varied_is_said_to_be_left_out(fit, weekly):
    frame = weekly.assign(y=hidden(weekly["y"].to_numpy(), 6), price=np.where(np.arange(300) < 294, 10.0, 20))
    with pytest.warns(UserWarning, match="it has always been 10"):
        assert saved(fit(frame, known="price"))["forecast"].between(38, 62).all()


def test_a_holiday_falls_in_its_own_month_whichever_day_names_it():
    days = np.arange(np.datetime64("2024-01-01"), np.datetime64("2025-01-01")).astype(int)
    terms = {terms.name: terms.values[:, 0] for terms in holiday_terms(days, Calendar("month", 1, [31]), "DE")}
    assert set(pd.to_datetime(days[terms["Good Friday"]], unit="D").month) == {3}


@pytest.mark.parametrize("choice", [Choice(shared=True), Choice(local=True)], ids=["shared", "local"])
def test_zeros_stay_zeros_when_the_effects_are_taken_out(fit, daily, choice):
    random = RANDOM(0)
    offer = (random.random(406) < 0.2).astype(float)
    sold = random.poisson(np.linspace(0.05, 1.5, 406) + 4 * offer).astype(float)
    run = fit(daily(hidden(sold, 6), offer=offer), known="offer", tune="never")
    model, panel = run.model.delivered, run.data().panel
    Regression(model.effects, panel, 0, model.layout.seasons, None).fit([choice])
    adjusted = next(Windower(model, panel).parts(panel.ends)).recent[0, :, 0].numpy()
    recent = sold[400 - len(adjusted) : 400]
    assert (recent == 0).any() and not adjusted[recent == 0].any() and not np.allclose(adjusted, recent)
