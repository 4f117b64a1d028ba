"""Columns of times and covariates, from every container."""

from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from skmarkov import TemperedVBMarkov, inspection, plot
from skmarkov._sequences import read
from skmarkov._sequences.design import Design

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])

VISITS = {
    "who": ["b", "a", "b", None, "a", "b"],
    "t": [2, 10, 3, None, 12, 6],
    "dose": [1.0, 4.0, 2.0, None, 5.0, 3.0],
    "sex": ["M", "F", "M", None, "F", "M"],
    "x": [0.1, 0.4, 0.2, None, 0.5, 0.3],
}
TEXT = ["2021-03-27", "2021-03-28", "2021-03-31"]  # summer time starts on the 28th
DATES = pd.to_datetime(TEXT)


def timed(times, step=None, frame=pd.DataFrame):
    return read(frame({"t": times, "x": np.arange(len(times)) + 0.5}), time_column="t", step=step)


@frames
def test_roles_leave_the_variables(frame):
    table = read(frame(VISITS), "who", ["sex", "dose"], "t")
    table.check_for_fit()
    assert (table.names, table.covariates.names, table.header.shape[1]) == (["x"], ["sex", "dose"], 5)
    assert_array_equal(table.numbers()[:, 0], [0.1, 0.2, 0.3, 0.4, 0.5])
    assert_array_equal(table.elapsed, [1, 3, 0, 2, 0])
    assert_array_equal(table.times, [2, 3, 6, 10, 12])


@frames
def test_a_grid_inserts_skipped_steps_and_hides_them(frame):
    table = read(frame(VISITS), "who", "dose", "t", step=1)
    assert (table.offsets.tolist(), table.ids.tolist(), table.elapsed) == ([0, 5, 8], ["b", "a"], None)
    values = table.numbers([["F", "M"], None])
    assert_array_equal(values.T, [[1, 1, nan, nan, 1, 0, nan, 0], [0.1, 0.2, nan, nan, 0.3, 0.4, nan, 0.5]])
    assert_array_equal(table.covariates.numbers()[:, 0], [1, 2, 2, 2, 3, 4, 4, 5])
    assert_array_equal(table.times, [2, 3, 4, 5, 6, 10, 11, 12])
    assert_array_equal(table.restore(table.times), np.array(VISITS["t"], float))
    assert_array_equal(table.align(VISITS["x"]).numbers()[:, 0], values[:, 1])


@pytest.mark.parametrize("wrap", [np.stack, list, lambda parts: list(map(pd.DataFrame, parts))])
def test_positions_name_the_columns_of_arrays(wrap):
    parts = [np.array([[0, 0.1, 7], [2, 0.2, 8]]), np.array([[5, 0.3, 9], [6, 0.4, 9]])]
    table = read(wrap(parts), covariates=[2], time_column=0, step=1)
    assert_array_equal(table.numbers()[:, 0], [0.1, nan, 0.2, 0.3, 0.4])
    assert_array_equal(table.covariates.numbers()[:, 0], [7, 7, 8, 9, 9])
    assert_array_equal(table.restore(table.times), [[0, 2], [5, 6]])
    assert_array_equal(table.align([[1, 2], None]).numbers()[:, 0], [1, nan, 2, nan, nan])
    assert_array_equal(Design.of(table.covariates).at({2: 8.5}), [[8.5]])


@frames
@pytest.mark.parametrize("times", [TEXT, DATES.date.tolist(), DATES.to_numpy(), (DATES - DATES[0]).to_numpy()])
def test_dates_count_in_days(frame, times):
    assert_array_equal(timed(times, frame=frame).elapsed, [1, 3, 0])
    for step in 1, "D", "24h", "1 day", timedelta(days=1), np.timedelta64(1, "D"):
        assert_array_equal(timed(times, step, frame).numbers()[:, 0], [0.5, 1.5, nan, nan, 2.5])
    several = read([frame({"t": times, "x": [1, 2, 1]})] * 2, time_column="t")
    assert (several.kinds, several.elapsed.tolist()) == (("integer",), [1, 3, 0] * 2)


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda data: pl.from_pandas(pd.DataFrame(data))])
def test_summer_time_shortens_a_span_but_not_a_step_of_days(frame):
    midnights = DATES.tz_localize("Europe/Paris")
    assert_allclose(timed(midnights, frame=frame).elapsed, [1, 3 - 1 / 24, 0])
    assert (timed(midnights, "D", frame).n_rows, timed(midnights, "h", frame).n_rows) == (5, 96)


@pytest.mark.parametrize(
    ("times", "step", "rows"),
    [
        (["2020-01-31", "2020-02-29", "2020-05-29"], "month", [0, 1, 4]),
        (["2020-01", "2020-04", "2021-01"], "Q", [0, 1, 4]),
        (pd.PeriodIndex(["2019", "2020", "2023"], freq="Y"), np.timedelta64(1, "Y"), [0, 1, 4]),
        (["2021-01-08", "2021-01-11", "2021-01-13"], "B", [0, 1, 3]),
        (["2021-01-08T10:00:00.001", "2021-01-08T10:00:00.004"], "1ms", [0, 3]),
        ([2000.0, 2000.083, 2000.333], 1 / 12, [0, 1, 4]),
        ([2**60, 2**60 + 2], 1, [0, 2]),
        ([3], 1, [0]),
        ([" 1.0", " 3.0"], 1, [0, 2]),
        (["2021/01/30", "2021/02/01"], 1, [0, 2]),
    ],
)
def test_grids(times, step, rows):
    assert np.flatnonzero(~np.isnan(timed(times, step).numbers())).tolist() == rows


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        (np.array([1, 3, 2], "u1"), None, "runs backwards: row 2 of X has 2, after 3"),
        (["2021-01-01", "2021-01-01"], None, "repeats: row 1 of X has 2021-01-01,"),
        ([1, nan, 2], None, "missing in 1 row.*row 1 of X"),
        (["2021-01-01", None], None, "missing in 1 row"),
        ([1, np.inf], None, "infinity"),
        ([0, 2, 3.5], 1, "misses the grid.*row 2 of X"),
        ([0, 0.001], 1, "misses the grid"),
        (["2021-01-01", "2021-02-15"], "month", "misses the grid"),
        (["2021-01-08", "2021-01-09"], "B", "misses the grid"),
        ([0, 1e9], 1, "past the limit"),
        (["01/02/2021", "02/02/2021"], None, "to_datetime"),
        (["1", "2", "Total"], None, "'Total'.*drop its row"),
        (["2021-01-01", "2021-13-01"], None, "only numbers or only dates"),
        ([0, 1], "7D", "must be a number"),
        *(([0, 1], step, "step must be") for step in (0, nan, "5m", "often", [1])),
    ],
)
def test_bad_times_name_their_row(times, step, message):
    with pytest.raises(ValueError, match=message):
        timed(times, step)


@pytest.mark.parametrize(
    ("X", "roles", "message"),
    [
        (np.ones((3, 2)), {"covariates": ["dose"]}, r"'dose' is not among the columns of X, \[0, 1\]"),
        (np.ones((3, 2)), {"covariates": [0], "time_column": 1}, "needs a variable"),
        (np.ones((3, 2)), {"step": 1}, "time_column"),
        (np.ones((3, 2)), {"covariates": np.ones((3, 1))}, "not their values"),
        ([np.eye(2), np.eye(3)], {"covariates": [0]}, "same columns"),
        ([np.eye(2)[::-1], np.eye(2)], {"time_column": 0}, r"row 1 of X\[1\]"),
    ],
)
def test_bad_roles(X, roles, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(X, **roles)


def test_events_that_were_all_recorded_may_share_a_time():
    X = pd.DataFrame({"t": [0, 2, 2, 3, 7], "state": list("ababa")})
    model = TemperedVBMarkov(time_column="t", exact="all")
    rates = inspection.maximum_likelihood(model, X).params["intensity"]
    assert_allclose([rates[0, 1], rates[1, 0]], [2 / 3, 2 / 4], rtol=1e-3)
    with pytest.raises(ValueError, match=r"repeats.*exact='all'"):
        model.set_params(exact=None).fit(X)


def test_a_forecast_is_drawn_at_its_times():
    X = pd.DataFrame({"t": pd.Timestamp("2021") + pd.to_timedelta([0, 1, 2, 5, 6], "D"), "state": list("abbab")})
    on_grid = plot.ForecastDisplay.from_estimator(TemperedVBMarkov(time_column="t", step="D").fit(X), X, 2)
    assert_array_equal(on_grid.future, np.array(["2021-01-08", "2021-01-09"], "M8"))
    continuous = plot.ForecastDisplay.from_estimator(TemperedVBMarkov(time_column="t").fit(X), X, [0.5, 3])
    assert_array_equal(continuous.future, np.array(["2021-01-07T12", "2021-01-10T00"], "M8"))
    plt.close("all")


def design_of(**columns):
    table = read(pd.DataFrame(columns).assign(x=0.5), covariates=list(columns)).covariates
    return Design.of(table), table


DESIGN, INPUTS = design_of(
    dose=[1.0, 3.0, 1.0, 3.0],
    arm=pd.Categorical(["placebo", "low", "high", "placebo"], ["placebo", "low", "unused", "high"]),
    smokes=[True, False, False, False],
)


def test_labels_are_coded_against_their_first_level():
    assert DESIGN.names == ["dose", "arm[low]", "arm[high]", "smokes[True]"]
    assert_array_equal(DESIGN.encode(INPUTS), [[1, 0, 0, 1], [3, 1, 0, 0], [1, 0, 1, 0], [3, 0, 0, 0]])
    assert_array_equal([DESIGN.mean, DESIGN.spread], [[2, 0.25, 0.25, 0.25], [1, 1, 1, 1]])
    assert_array_equal(design_of(dose=[0, 8], flag=[0, 1])[0].spread, [4, 1])


def test_a_covariate_left_out_takes_its_mean():
    assert_array_equal(DESIGN.at(), [DESIGN.mean])
    assert_array_equal(DESIGN.at({"dose": [0, 9], "arm": "high"}), [[0, 0, 1, 0.25], [9, 0, 1, 0.25]])


def test_future_covariates():
    past = np.array([[1, 1, 0, 0], [2, 1, 0, 0]])
    expected = [[5, 1, 0, 0], [6, 1, 0, 0]]
    for given in {"dose": [5, 6]}, pl.DataFrame({"dose": [5, 6], "x": 0}), [[5, "low", False], [6, "low", False]]:
        assert_array_equal(DESIGN.future(given, 2, past), expected)
    assert_array_equal(DESIGN.future(None, 2, past[:1]), [past[0]] * 2)
    with pytest.raises(ValueError, match="'dose' changes along the sequence"):
        DESIGN.future(None, 2, past)
    with pytest.raises(ValueError, match="each of the 3 steps; got 2"):
        DESIGN.future({"dose": [5, 6]}, 3, past)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: design_of(dose=[1, nan, 2]), "'dose' is missing in 1 row.*row 1 of X"),
        (lambda: design_of(dose=[1, 1]), "'dose' has one value"),
        (lambda: design_of(dose=[1, 2], sex=["F", "F"]), "'sex' has one value"),
        (lambda: DESIGN.at({"arm": "unused"}), "'arm' holds 'unused'"),
        (lambda: DESIGN.at({"dosis": 1}), r"names \['dosis'\]"),
        (lambda: DESIGN.at(pd.DataFrame({"dosis": [1]})), r"names \['dosis'\]"),
        (lambda: DESIGN.at({"dose": None}), "none missing"),
        (lambda: DESIGN.at({"dose": "high"}), "numbers are needed"),
        (lambda: DESIGN.at({"dose": [1, 2], "smokes": [True] * 3}), "equally many"),
    ],
)
def test_bad_covariates(call, message):
    with pytest.raises(ValueError, match=message):
        call()
