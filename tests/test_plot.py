"""What each display draws, read back from its artists and compared with closed forms."""

import importlib
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hidden_oracles import log_partition, regimes, stationary
from matplotlib.dates import date2num
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov, losses, plot

plt.switch_backend("agg")

TRANSITION = np.array([[0.9, 0.1], [0.1, 0.9]])
X = np.array([[0.0], [2.5], [5.0]])
WEATHER = np.array(list("dwwdwwdwdw"))  # d -> d 0 times, d -> w 4, w -> d 3, w -> w 2


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def known(data=X, **settings):
    return GibbsPosteriorSFT(fixed={"location": [0, 5], "scale": 1, "transition": TRANSITION}, **settings).fit(data)


def top_at(band, x):
    """Return the height of a band's upper edge at x, by testing points."""
    heights = np.linspace(0.0005, 0.9995, 1000)
    return heights[band.get_paths()[0].contains_points(np.c_[np.full(1000, x), heights])].max()


@pytest.mark.parametrize(("filtered", "expected"), [(True, 0.9), (False, 0.5)])
def test_a_band_is_as_high_as_its_symbol_is_probable(filtered, expected):
    ax = plt.subplots()[1]
    display = plot.StateDisplay.from_estimator(known(), X, time=[10, 20, 30], filtered=filtered, ax=ax)
    assert display.ax_ is ax
    assert_array_equal(display.line_.get_xydata(), [[10, 0], [20, 2.5], [30, 5]])
    assert_allclose([top_at(display.bands_[0], x) for x in (6, 14, 16, 24)], [1, 1, expected, expected], atol=0.002)
    assert ax.get_xlim() == (5, 35)


def test_a_long_series_has_few_bands_that_average_its_rows():
    proba = np.tile([[1.0, 0.0], [0.5, 0.5]], (50_000, 1))
    display = plot.StateDisplay(time=np.arange(100_000), values=proba[:, 0], proba=proba, symbols="ab").plot()
    assert len(display.bands_[0].get_paths()[0].vertices) < 10_000
    assert_allclose(top_at(display.bands_[0], 777), 0.75, atol=0.002)


@pytest.mark.parametrize("data", [[X], X[None], X[:1], pl.DataFrame(X), pd.DataFrame(X, index=list("abc"))])
def test_every_container_of_one_sequence_is_drawn(data):
    model = known(data, random_state=0)
    values = plot.StateDisplay.from_estimator(model, data).line_.get_ydata()
    assert_array_equal(values, X[: len(values), 0])
    assert_array_equal(plot.ForecastDisplay.from_estimator(model, data, 2).future, len(values) + np.arange(2))


@pytest.mark.parametrize("index", [pd.date_range, pd.period_range, lambda *a, **k: pd.date_range(*a, **k, tz="UTC")])
def test_dates_come_from_the_index_and_go_on(index):
    frame = pd.DataFrame(X, index=index("2020-01-01", periods=3, freq="D"))
    line = plot.ForecastDisplay.from_estimator(known(frame), frame, 2).lines_[0]
    assert_allclose(line.get_xydata()[:, 0], date2num(pd.to_datetime(["2020-01-04", "2020-01-05"])), rtol=0, atol=1e-6)
    start = plot.StateDisplay.from_estimator(known(frame), frame).ax_.get_xlim()[0]
    assert start == date2num(pd.Timestamp("2019-12-31 12:00"))


def test_the_fan_of_a_known_autoregression():
    model = TemperedVBMarkov(fixed={"coef": 0.5, "intercept": 0, "scale": 1}, random_state=0).fit(X)
    display = plot.ForecastDisplay.from_estimator(model, X, 2, confidence=0.8, history=2)
    law = stats.norm([2.5, 1.25], [1, 1.25**0.5])
    assert_allclose(display.lines_[0].get_xydata(), np.c_[[3, 4], law.mean()], atol=0.05)
    corners = display.bands_[0].get_paths()[0].vertices
    drawn = [np.quantile(corners[corners[:, 0] == t, 1], [0, 1]) for t in (3, 4)]
    assert_allclose(drawn, np.transpose(law.interval(0.8)), atol=0.12)
    assert_array_equal(display.values, [2.5, 5])


def test_a_forecast_of_labels_has_a_line_for_each():
    display = plot.ForecastDisplay.from_estimator(TemperedVBMarkov(alpha=1).fit(WEATHER), WEATHER, 1)
    assert [line.get_label() for line in display.lines_] == ["d", "w"]
    assert_allclose([line.get_ydata()[0] for line in display.lines_], [4 / 7, 3 / 7], atol=0.01)


def test_a_forecast_of_many_whole_numbers_is_a_fan():
    path = np.arange(20, 30)
    model = TemperedVBMarkov(model="birth_death", fixed={"birth": 0.5}).fit(path)
    display = plot.ForecastDisplay.from_estimator(model, path, 10, confidence=0.8)
    assert_allclose(display.mean, 29)
    assert_array_equal(np.array(display.intervals[0.8])[:, -1], 19 + 2 * np.array(stats.binom(10, 0.5).interval(0.8)))


def test_a_column_is_found_in_its_group():
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [1, 2], "c": [0.5, 0.2]})
    loss = losses.ByColumns([("count", "poisson", "b"), ("size", "gaussian", ["c", "a"])])
    fixed = {"count__rate": 3, "size__location": [10, 20], "size__scale": 1}
    model = GibbsPosteriorSFT(loss, n_components=1, fixed=fixed).fit(frame)
    assert_allclose(
        [plot.ForecastDisplay.from_estimator(model, frame, 1, column=c).mean[0] for c in "abc"], [20, 3, 10]
    )


def test_marginals_are_the_beta_densities():
    model = TemperedVBMarkov(alpha=1, prior={"transition": 2}).fit(WEATHER)
    (ax,) = plot.PosteriorDisplay.from_estimator(model, "transition[w, d]").axes_
    for patch, law in zip(ax.patches, [stats.beta(5, 4), stats.beta(2, 2)], strict=True):
        heights, edges, _ = patch.get_data()
        assert_allclose(heights, np.diff(law.cdf(edges)) / np.diff(edges), atol=0.15)


def test_a_prior_wider_than_the_view_keeps_its_true_density():
    rng = np.random.default_rng(0)
    display = plot.PosteriorDisplay(posterior={"x": rng.normal(size=999)}, prior={"x": rng.uniform(-50, 50, 10**5)})
    assert_allclose(display.plot().ax_.patches[1].get_data().values.mean(), 0.01, rtol=0.05)


def test_panels_leave_out_what_is_known_and_go_where_they_are_put():
    model = GibbsPosteriorSFT(forbidden=[(1, 1)], fixed={"location": [0, np.nan], "scale": 1}, min_ess=100).fit(X)
    display = plot.PosteriorDisplay.from_estimator(model, ax=plt.subplots(1, 2)[1][1])
    assert [ax.get_xlabel() for ax in display.axes_] == ["location[1]", "transition[0, 0]", "transition[0, 1]"]
    assert all(ax.get_position().x0 > 0.5 for ax in display.axes_)
    axes = plt.subplots(3)[1]
    assert list(display.plot(axes).axes_) == list(axes)
    with pytest.raises(ValueError, match="3 axes"):
        display.plot(axes[:2])


def test_a_transition_matrix_shows_beta_intervals_and_blanks():
    display = plot.TransitionDisplay.from_estimator(TemperedVBMarkov(alpha=1).fit(WEATHER), confidence=0.9)
    assert_allclose(display.image_.get_array(), [[1 / 6, 5 / 6], [4 / 7, 3 / 7]])
    cells = {text.get_position(): text.get_text() for text in display.ax_.texts}
    assert cells[0, 1] == "0.57\n{:.2f}–{:.2f}".format(*stats.beta(4, 3).interval(0.9))
    model = GibbsPosteriorSFT("direct", forbidden=["dd"], min_ess=100).fit(WEATHER)
    assert_array_equal(plot.TransitionDisplay.from_estimator(model).image_.get_array().mask, [[1, 0], [0, 0]])


def cycle(labels):
    """A chain under a flat prior that went thirty times round its labels."""
    return TemperedVBMarkov(alpha=1, model="categorical", prior={"transition": 1}).fit(np.tile(labels, 30))


def test_fifteen_states_have_every_figure():
    texts = plot.TransitionDisplay.from_estimator(cycle(np.arange(15))).ax_.texts
    assert len(texts) == 225
    assert texts[1].get_text() == ".69\n{:.2f}–{:.2f}".format(*stats.beta(31, 14).interval(0.95)).replace("0.", ".")


def test_a_large_matrix_has_means_above_bars():
    ax = plot.TransitionDisplay.from_estimator(cycle(np.arange(20))).ax_
    assert ax.texts[1].get_text() == ".62"
    assert_allclose(ax.collections[0].get_segments()[1][:, 0], 0.5 + np.array(stats.beta(31, 19).interval(0.95)))


@pytest.mark.parametrize("size", [2, 15, 30])
def test_long_labels_stay_distinct_apart_and_inside_the_figure(size):
    labels = [f"{'long ' * 9}\n{i}\n{' label' * 9}" for i in range(size)]
    matrix = np.eye(size)
    display = plot.TransitionDisplay(mean=matrix, low=matrix, high=matrix, rows=labels, columns=labels).plot()
    display.figure_.draw_without_rendering()
    for ticks in display.ax_.get_xticklabels(), display.ax_.get_yticklabels():
        boxes = [tick.get_window_extent() for tick in ticks]
        assert len({tick.get_text() for tick in ticks}) == size
        assert all(box.x0 >= 0 and box.y0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_of_too_many_entries_the_default_shows_each_rows_greatest():
    display = plot.PosteriorDisplay.from_estimator(cycle(np.arange(7)))
    assert list(display.posterior) == [f"transition[{i}, {(i + 1) % 7}]" for i in range(7)]


@pytest.mark.parametrize(
    ("model", "name"),
    [(TemperedVBMarkov(), "alpha"), (GibbsPosteriorSFT("zero_one", fixed={"transition": TRANSITION}), "beta")],
)
def test_temperature_curves_are_those_of_separate_fits(model, name):
    y = np.tile(WEATHER, 6)
    display = plot.TemperatureDisplay.from_estimator(model, y, [1, 0.25], cv=3)
    assert display.ax_.get_xlabel() == name
    assert not hasattr(model, "posterior_")
    for (value, score), bound in zip(display.score_line_.get_xydata(), display.bound_line_.get_ydata(), strict=True):
        alone = type(model)(**model.get_params(deep=False) | {name: value})
        assert_allclose([score, bound], [cross_val_score(alone, y, cv=3).mean(), alone.fit(y).risk_bound_])


def test_the_rate_function_along_a_probability_keeps_its_row_a_law():
    x, fixed = regimes(30, (0.0, 2.0))[0], {"location": [0, 2], "transition": [[np.nan, np.nan], [0.3, 0.7]]}
    model = GibbsPosteriorSFT("squared", fixed=fixed, min_ess=100, random_state=0).fit(x)
    stays, rates = plot.RateFunctionDisplay.from_estimator(model, x, "transition[0, 0]").line_.get_xydata()[::20].T
    matrices = [np.array([[stay, 1 - stay], [0.3, 0.7]]) for stay in stays]
    assert_allclose(rates, [-log_partition(P, stationary(P), (x - [0, 2]) ** 2) / 30 for P in matrices])


def test_residuals_against_time_as_quantiles_and_their_autocorrelation():
    x = np.random.default_rng(0).normal(size=(2, 50, 2))
    model = GibbsPosteriorSFT(n_components=1, fixed={"location": 0, "scale": 1}).fit(x)  # residuals are the values
    series, quantiles, correlations = plot.ResidualDisplay.from_estimator(model, x, column=1, n_lags=3).axes_
    values = x[..., 1]
    assert_allclose(series.lines[0].get_ydata(), values.ravel())
    normal = stats.norm.ppf(np.arange(0.005, 1, 0.01))
    assert_allclose(quantiles.lines[0].get_xydata(), np.c_[normal, np.sort(values, None)])
    for line, power in zip(correlations.lines, (1, 2), strict=False):
        z = stats.zscore(values**power, axis=None)
        assert_allclose(line.get_ydata(), [np.mean(z[:, lag:] * z[:, :-lag]) for lag in (1, 2, 3)])
    assert_allclose([bar.get_height() for bar in correlations.patches], 2 * 1.96 / np.sqrt([98, 96, 94]), rtol=1e-4)


def test_residuals_on_a_grid_keep_their_times():
    frame = pd.DataFrame({"year": [2000, 2002, 2008], "x": [0.5, -1.0, 2.0]})
    model = GibbsPosteriorSFT(n_components=1, fixed={"location": 0, "scale": 1}, time_column="year", step=2).fit(frame)
    points = plot.ResidualDisplay.from_estimator(model, frame).axes_[0].lines[0].get_xydata()
    assert_allclose(points[~np.isnan(points[:, 1])], frame)


def test_a_residual_that_is_impossible_is_marked_at_its_time():
    model = TemperedVBMarkov(model="birth_death").fit([0, 1, 2, 1])
    display = plot.ResidualDisplay.from_estimator(model, [0, 1, 5, 4], time=[10, 20, 30, 40])
    assert [segment[0, 0] for segment in display.axes_[0].collections[0].get_segments()] == [30]


def test_labels_stay_text():
    hard = [r"$\oops$", "_hidden"]
    frame = pd.DataFrame({r"$\nope$": np.array(hard)[[0, 1, 1, 0, 0, 1]]})
    model = GibbsPosteriorSFT("direct", min_ess=100, random_state=0).fit(frame)
    states = plot.StateDisplay.from_estimator(model, frame)
    forecast = plot.ForecastDisplay.from_estimator(model, frame)
    others = [
        plot.TransitionDisplay.from_estimator(model),
        plot.PosteriorDisplay.from_estimator(model, r"transition[$\oops$, _hidden]"),
        plot.RateFunctionDisplay.from_estimator(model, frame, r"transition[$\oops$, _hidden]"),
    ]
    for display in [states, forecast, *others]:
        display.figure_.draw_without_rendering()  # as a formula, each label would raise
        assert any(r"\$\oops\$" in text.get_text() for text in display.figure_.findobj(Text))
    for display in states, forecast:
        assert [text.get_text().strip() for text in display.ax_.legend().texts][-1] == "_hidden"


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot.PosteriorDisplay.from_estimator(TemperedVBMarkov()), NotFittedError, "not fitted"),
        (lambda: plot.PosteriorDisplay.from_estimator(make_pipeline(known())), TypeError, "last step"),
        (lambda: plot.PosteriorDisplay.from_estimator(known()), ValueError, "0 free entries"),
        (lambda: plot.PosteriorDisplay.from_estimator(known(), "rate"), ValueError, "'rate' is no free"),
        (lambda: plot.StateDisplay.from_estimator(TemperedVBMarkov().fit(WEATHER), X), TypeError, "hides no symbols"),
        (lambda: plot.ForecastDisplay.from_estimator(known(), [X, X]), ValueError, "2 sequences"),
        (lambda: plot.StateDisplay.from_estimator(known(), X, column="flow"), ValueError, "'flow'"),
        (lambda: plot.StateDisplay.from_estimator(known(), X, time=[1, 2]), ValueError, "each of the 3 rows"),
        (lambda: plot.ForecastDisplay.from_estimator(known(), X, confidence=95), ValueError, "confidence"),
        (lambda: plot.ResidualDisplay.from_estimator(known(), [X, X], time=range(6)), ValueError, "end to end"),
        (lambda: plot.ResidualDisplay.from_estimator(known(), X * np.nan), ValueError, "no residual"),
        (lambda: plot.TransitionDisplay.from_estimator(known(), "scale"), ValueError, "PosteriorDisplay"),
        (lambda: plot.RateFunctionDisplay.from_estimator(known(), X), ValueError, "one free entry"),
        (lambda: plot.TemperatureDisplay.from_estimator(make_pipeline(known()), X), TypeError, "Pipeline"),
    ],
)
def test_bad_input_is_named_before_a_figure_opens(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert not plt.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "skmarkov.plot")
    with pytest.raises(ImportError, match=r"skmarkov\[plot\]"):
        importlib.import_module("skmarkov.plot")


def test_the_rate_function_along_a_covariance_keeps_it_one():
    x = np.random.default_rng(0).normal(size=(50, 2))
    model = GibbsPosteriorSFT(losses.Gaussian("full", True), n_components=1, fixed={"location": 0}, min_ess=100).fit(x)
    covariance = model.posterior_["covariance"].mean()
    covariance[[0, 1], [1, 0]] = 0.3
    display = plot.RateFunctionDisplay.from_estimator(model, x, "covariance[x0, x1]", [0.3, 9])
    assert_array_equal(display.values, [0.3])
    assert_allclose(display.rate, -stats.multivariate_normal(cov=covariance).logpdf(x).mean())
