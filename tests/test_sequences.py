"""Every container gives the same table, and every doubtful one a message that names the cause."""

import enum
import io
import subprocess
import sys
import warnings
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from skmarkov._sequences import read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
readers = pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])

WORDS = ["wet", "dry", None, "wet", "fog"]
INTEGERS = [7, 3, None, 7, 5]
CODES = [2, 0, -1, 2, 1]
DAYS = pd.date_range("2020-01-01", periods=4)


class Weather(str, enum.Enum):  # noqa: UP042
    WET, DRY, FOG = "wet", "dry", "fog"


def encode(table, column=0):
    labels = table.labels(column)
    return labels.tolist(), table.codes(column, labels).tolist()


def fit(X, y=None, sequence_column=None):
    table = read(X, sequence_column)
    table.check_for_fit(y)
    return table


@pytest.mark.parametrize(
    "X",
    [
        WORDS,
        tuple(WORDS),
        [[word] for word in WORDS],
        ["wet", "dry", nan, "wet", "fog"],
        ["wet", "dry", pd.NA, "wet", "fog"],
        ["wet ", " dry", "  ", "wet", "fog\N{NO-BREAK SPACE}"],
        [Weather.WET, Weather.DRY, None, Weather.WET, Weather.FOG],
        np.array(["wet", "dry", "", "wet", "fog"]),
        np.array(WORDS, dtype=object),
        np.array(WORDS, dtype=np.dtypes.StringDType(na_object=None)),
        np.ma.masked_equal(["wet", "dry", "?", "wet", "fog"], "?"),
        pd.Categorical(WORDS),
        *(pd.Series(WORDS, dtype=dtype) for dtype in ("str", "string[python]", object, "category")),
        pd.Series(WORDS, index=[5, 5, 3, 9, 0], dtype=pd.CategoricalDtype(["wet", "ice", "fog", "dry"], ordered=True)),
        pd.Series(["wet ", "dry", "", "wet", "fog"], dtype="category"),
        *(pl.Series(WORDS, dtype=dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["wet", "fog", "dry"]))),
        pd.DataFrame({"sky": WORDS}),
        pl.DataFrame({"sky": WORDS}),
    ],
)
def test_text_in_any_container(X):
    table = fit(X)
    assert (table.kinds, table.offsets.tolist()) == (("label",), [0, 5])
    assert encode(table) == (["dry", "fog", "wet"], CODES)


@pytest.mark.parametrize(
    "X",
    [
        INTEGERS,
        np.array(INTEGERS, dtype=float),
        np.array(INTEGERS, dtype=np.float16)[:, None],
        np.array([7, 3, pd.NA, 7.0, Decimal(5)]),
        np.ma.masked_equal([7, 3, 0, 7, 5], 0),
        list(np.ma.masked_equal([7, 3, 0, 7, 5], 0)),
        *(pd.Series(INTEGERS, dtype=dtype) for dtype in (float, "Int8", "UInt64", "Float32", object)),
        pl.Series(INTEGERS, dtype=pl.UInt8),
        pl.Series([7, 3, nan, 7, 5], dtype=pl.Float64),
    ],
)
def test_integers_stay_integers_across_a_gap(X):
    table = fit(X)
    assert (table.kinds, table.labels(0).dtype) == (("integer",), np.int64)
    assert encode(table) == ([3, 5, 7], CODES)
    assert_array_equal(table.numbers(), [[7], [3], [nan], [7], [5]])


@pytest.mark.parametrize("wrap", [list, pl.Series, pd.Series, lambda values: pd.Series(values, dtype="boolean")])
def test_booleans_are_labels(wrap):
    table = fit(wrap([True, None, False]))
    assert (table.kinds, table.labels(0).dtype) == (("label",), bool)
    assert_array_equal(table.numbers(), [[1], [nan], [0]])


def test_categories_keep_their_type():
    table = fit(pd.Series(INTEGERS, dtype="category"))
    assert (table.kinds, table.labels(0).dtype, encode(table)) == (("label",), np.int64, ([3, 5, 7], CODES))
    bins = pd.cut([25, 1, nan, 22, 11], [0, 5, 20, 30])
    assert encode(fit(bins)) == encode(fit([pd.Series(bins)])) == (list(bins.categories), CODES)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("u1", [0, 255]),
        ("i1", [-128, 0, 127]),
        (">i4", [1, 2, 3]),
        ("i8", [0, 2000]),
        ("i8", [-(2**63), 0, 2**63 - 1]),
        ("u8", [1, 2**64 - 1]),
        ("u8", [0, 1, 2]),
        ("f4", [-0.5, 0.25]),
        ("U1", ["A", "C", "é"]),
        ("S2", [b"A", b"CG"]),
        ("?", [False, True]),
    ],
)
def test_codes_of_every_dtype(dtype, values):
    index = np.random.default_rng(0).integers(len(values), size=50)
    table = read(np.array(values, dtype=dtype)[index, None])
    assert encode(table) == (values, index.tolist())
    assert table.codes(0, values).dtype == np.int64


@pytest.mark.parametrize("rare", [-1, 0, 3, 9])
@pytest.mark.parametrize("common", [[0, 1, 4], [1, 2, 4]])
def test_one_late_label_in_a_long_sequence_is_found(common, rare):
    x = np.tile(common, 70_000)
    x[100_001] = rare
    labels, codes = encode(read(x))
    assert labels == sorted({*common, rare})
    assert_array_equal(np.array(labels)[codes], x)


def test_kinds():
    X = np.ones((5000, 3)) * [1, 1, 1e20]
    X[-1, 1] = 0.5
    assert read(X).kinds == ("integer", "real", "real")


def test_a_few_whole_numbers_that_recur_are_codes():
    table = read(np.arange(5000)[:, None] % [3, 1, 8, 3] * [1, 1, 1, 0.5])
    assert [table.holds_codes(column) for column in range(4)] == [True, False, False, False]
    assert not read([1, 2, 3, 2, 1]).holds_codes(0)


def test_arrays_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100) % 4)
    x, X = np.load(tmp_path / "x.npy", mmap_mode="r"), np.random.default_rng(0).normal(size=(10, 3))
    assert np.shares_memory(read(x).codes(0, np.arange(4)), x)
    assert np.shares_memory(read(X).numbers(), X)


def test_numbers_are_float64_in_c_order():
    X = np.asfortranarray(np.random.default_rng(0).normal(1e4, size=(10, 3)), dtype="f4")
    numbers = read(X).numbers()
    assert numbers.dtype == np.float64 and numbers.flags.c_contiguous
    assert_array_equal(numbers, X)


@frames
def test_codes_follow_the_given_labels(frame):
    table = read(frame({"sky": WORDS, "size": INTEGERS}))
    assert table.names == ["sky", "size"]
    assert table.codes(0, ["wet", "ice", "dry"]).tolist() == [0, 2, -1, 0, 3]
    assert (table.unseen(0, ["wet", "dry"]), table.unseen(1, [3.0, 5.0])) == (["fog"], [7])
    assert_array_equal(table.numbers([["wet", "dry"], None]), [[0, 7], [1, 3], [nan, nan], [0, 7], [2, 5]])
    with pytest.raises(ValueError, match="Column 'sky' of X holds text"):
        table.numbers()


@pytest.mark.parametrize(("X", "known"), [(["Wet"], ["wet"]), (["1"], [1]), ([1], ["1"])])
def test_a_respelled_label_is_unseen_with_a_warning(X, known):
    with pytest.warns(UserWarning, match="letter case, spacing or type"):
        assert read(X).codes(0, known).tolist() == [1]


@pytest.mark.parametrize("wrap", [np.array, pd.Series, pl.Series, pd.DataFrame, pl.DataFrame])
def test_a_list_is_several_sequences(wrap):
    table = fit([wrap([0.5, 1.5]), wrap([2]), wrap([3.5, 4.5, 5.5])])
    assert table.offsets.tolist() == [0, 2, 3, 6]
    assert [part.tolist() for part in table.restore(table.numbers()[:, 0])] == [[0.5, 1.5], [2], [3.5, 4.5, 5.5]]


@frames
def test_a_list_of_frames_keeps_each_column_s_type(frame):
    table = fit([frame({"sky": WORDS[:2], "size": INTEGERS[:2]}), frame({"sky": WORDS[2:], "size": INTEGERS[2:]})])
    assert (table.names, table.kinds) == (["sky", "size"], ("label", "integer"))
    assert (encode(table, 0), encode(table, 1)) == ((["dry", "fog", "wet"], CODES), ([3, 5, 7], CODES))


def test_a_missing_sequence_among_text_stays_missing():
    assert encode(read([np.array(["a", "b"]), np.array([nan]), np.array([["a"]])])) == (["a", "b"], [0, 1, -1, 0])


def test_types_decide_the_layout_and_lengths_do_not():
    X = np.arange(6.0).reshape(2, 3)
    assert read(X.tolist()).offsets.tolist() == [0, 2]
    assert read(list(X)).offsets.tolist() == read(X[:, :, None]).offsets.tolist() == [0, 3, 6]
    assert read(np.array([X[0], X[1, :1]], dtype=object)).offsets.tolist() == [0, 3, 4]
    assert_array_equal(read(X[:, :, None]).restore(X.ravel()), X)


@frames
@pytest.mark.parametrize("ids", [np.arange(300), np.arange(300) / 7, np.arange(300).astype(str), DAYS.to_numpy()])
@pytest.mark.parametrize("interleaved", [False, True])
def test_long_frames(frame, ids, interleaved):
    rng = np.random.default_rng(0)
    owners, x = rng.choice(ids, 900), rng.normal(size=900)
    owners = owners if interleaved else np.sort(owners)[::-1].copy()
    sequences = [x[owners == owner] for owner in dict.fromkeys(owners)]
    table = fit(frame({"x": x, "who": owners}), sequence_column="who")
    assert (table.names, table.n_columns) == (["x"], 1)
    assert np.diff(table.offsets).tolist() == list(map(len, sequences))
    assert_array_equal(table.numbers()[:, 0], np.concatenate(sequences))
    assert_array_equal(table.restore(table.numbers())[:, 0], x)
    assert_array_equal(table.align(x).numbers(), table.numbers())


HUGE = 2**60


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (HUGE + 1, HUGE),
        (Decimal(HUGE + 1), Decimal(HUGE)),
        (UUID(int=2), UUID(int=1)),
        (DAYS[1].date(), DAYS[0].date()),
        (DAYS[1].tz_localize("UTC"), DAYS[0].tz_localize("UTC")),
        ("b", "a"),
    ],
    ids=["huge", "decimal", "uuid", "date", "zoned", "text"],
)
@pytest.mark.parametrize("frame", [lambda data: pd.DataFrame(data, dtype=object), pl.DataFrame, pa.table])
def test_any_ids_and_empty_rows_in_a_long_table(frame, first, second):
    X = frame({"id": [first, second, None, first, None], "x": [0.5, 1.5, None, 2.5, None]})
    table = fit(X, sequence_column="id")
    assert (table.offsets.tolist(), table.ids.tolist()) == ([0, 2, 3], [first, second])
    assert_array_equal(table.numbers()[:, 0], [0.5, 2.5, 1.5])
    assert_array_equal(table.restore(np.array([1, 2, 3])), [1, 3, nan, 2, nan])
    assert table.restore(np.array(list("abc"))).tolist() == ["a", "c", None, "b", None]
    assert_array_equal(table.align([1, 3, None, 2, None]).numbers()[:, 0], [1, 2, 3])


@pytest.mark.parametrize("wrap", [list, pl.Series, pa.array, lambda values: pd.Series(values, dtype="Int64")])
def test_a_gap_merges_no_huge_labels(wrap):
    X = wrap([HUGE + 1, None, HUGE])
    assert encode(read(X)) == ([HUGE, HUGE + 1], [1, -1, 0])
    if wrap is not list:
        assert encode(read([X, X])) == ([HUGE, HUGE + 1], [1, -1, 0] * 2)


@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize("values", [WORDS, INTEGERS])
@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: pa.chunked_array([x]), lambda x: pa.table({"x": x}), lambda x: pa.record_batch({"x": x})],
    ids=["array", "chunked", "table", "batch"],
)
def test_arrow_keeps_its_gaps(wrap, values, encoded):
    X = wrap(pa.array(values).dictionary_encode() if encoded else pa.array(values))
    labels = sorted(set(values) - {None})
    assert encode(fit(X)) == (labels, CODES)
    assert encode(fit([X, X])) == (labels, CODES * 2)
    assert read([X, X]).offsets.tolist() == [0, 5, 10]


def test_none_stands_for_a_whole_unknown_sequence():
    table = read([np.zeros(2), np.zeros(1), np.zeros(2)])
    assert table.align([None, ["b"], np.array(["a", "b"])]).codes(0, ["a", "b"]).tolist() == [-1, -1, 1, 0, 1]


@pytest.mark.parametrize("X", [np.zeros((2, 2, 1)), [np.zeros(2), np.zeros(2)]])
@pytest.mark.parametrize(
    "symbols",
    [[1, None, 0, 1], [[1, None], [0, 1]], np.array([[1, nan], [0, 1]]), [pd.Series([1, nan]), pl.Series([0, 1])]],
)
def test_align_takes_the_layout_of_x(X, symbols):
    assert read(X).align(symbols).codes(0, [0, 1]).tolist() == [1, -1, 0, 1]


@pytest.mark.parametrize("symbols", [[0, 1], [[0], [1, 1]], np.zeros((3, 2))])
def test_align_refuses_another_length(symbols):
    with pytest.raises(ValueError, match="one value for each of the"):
        read([np.zeros(2), np.zeros(1)]).align(symbols)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.array([0.5, 1.5]), ValueError, "Reshape your data"),
        ([], ValueError, "X is empty"),
        (pd.DataFrame({"x": []}), ValueError, "X is empty"),
        ([np.ones(2), np.ones(0)], ValueError, r"X\[1\] is empty"),
        (np.ones((2, 2, 2, 2)), ValueError, "has shape"),
        ([[1.0], [-np.inf]], ValueError, "infinity, first at position 1"),
        (pl.DataFrame({"x": [1.0, np.inf]}), ValueError, "'x' of X contains infinity"),
        ([[0, 1, 1], [1, 0]], ValueError, "pass a list of arrays"),
        (pl.Series([[0, 1, 1], [1, 0]]), ValueError, "pass a list of arrays"),
        ([np.ones(2), [1, 1]], ValueError, r"X\[1\] is a list"),
        ([np.ones((2, 1)), np.ones((2, 3))], ValueError, "same columns"),
        ([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]})], ValueError, "same order"),
        ("ACGT", ValueError, r"list\(X\)"),
        (pd.Series([1.5, "n/a", 2.5]), ValueError, "mixes text .'n/a'. with numbers"),
        (pd.DataFrame({"when": DAYS, "x": 1}), ValueError, "'when' of X holds dates"),
        (pd.DataFrame({"when": DAYS.to_period()}), ValueError, "'when' of X holds dates"),
        (pl.DataFrame({"when": DAYS.date.tolist()}), ValueError, "'when' of X holds dates"),
        ([[1j]], ValueError, "Complex data"),
        (sparse.eye_array(3), TypeError, "Sparse"),
        ([sparse.eye_array(3)], TypeError, "Sparse"),
        (np.zeros(3, dtype="i4,f4"), TypeError, "structured array"),
        (pl.LazyFrame({"x": [1]}), TypeError, "Collect a lazy frame"),
        ({"a": [1]}, TypeError, "not a dict"),
    ],
)
def test_unreadable_input(X, error, message):
    with pytest.raises(error, match=message):
        read(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((2, 2)), "needs X to be one data frame"),
        (pd.DataFrame({"ID": [1], "x": [1]}), "not among the columns"),
        (pd.DataFrame({"id": [1]}), "only its sequence column"),
        (pl.DataFrame({"id": [1, None], "x": [1, 2]}), "missing in 1 row.*row 1 of X"),
        (pd.DataFrame({"id": [None], "x": [None]}), "missing in 1 row"),
    ],
)
def test_bad_sequence_column(X, message):
    with pytest.raises(ValueError, match=message):
        read(X, "id")


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.to_period(),
        DAYS.strftime("%Y-%m-%d"),
        pd.Index(range(4), name="Year"),
        pd.MultiIndex.from_product([[1999, 2000], [1, 12]], names=["year", "month"]),
        pd.MultiIndex.from_product([["a"], DAYS]),
    ],
)
def test_newest_row_first(index):
    X = pd.DataFrame({"x": [0.5, 1.5, 0.2, 0.1]}, index=index)
    assert read(X).n_rows == 4
    for backwards in (X[::-1], X["x"][::-1], [X, X[::-1]]):
        with pytest.raises(ValueError, match=r"runs backwards.*oldest first"):
            read(backwards)


def test_periods_may_name_sequences():
    X = pd.DataFrame({"day": DAYS.to_period()[[1, 0, 1]], "x": [0.5, 1.5, 2.5]})
    assert read(X, "day").numbers()[:, 0].tolist() == [0.5, 2.5, 1.5]


def test_time_may_restart_between_sequences():
    X = pd.DataFrame({"id": list("abab"), "x": 0.5}, index=DAYS[[2, 0, 3, 1]])
    assert read(X, "id").offsets.tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match="runs backwards"):
        read(X[::-1], "id")


@pytest.mark.parametrize("y", [[50] * 4, np.array([200]), 200])
def test_lengths_in_the_place_of_y(y):
    with pytest.raises(ValueError, match=r"np\.split\(X, np\.cumsum\(lengths\)"):
        fit(np.ones((200, 1)), y)


def test_a_second_argument_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="y, is ignored.*symbols=.*covariates"):
        fit(np.ones((200, 1)), np.zeros(200))


def spaced(index):
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(index))}, index=index)


YEAR = pd.date_range("2021-01-01", "2021-12-31")
WORKING = YEAR[YEAR.day_of_week < 5].delete([0, 11, 32, 65, 106, 130, 176, 234, 255])


@pytest.mark.parametrize(
    "index",
    [
        YEAR,
        WORKING,
        WORKING.tz_localize("Europe/London"),
        WORKING.strftime("%Y-%m-%d"),
        pd.Index(WORKING.date),
        YEAR[~YEAR.day_of_week.isin([4, 5])],
        *(pd.DatetimeIndex(list(pd.date_range("2021", periods=30, freq=step))) for step in ("MS", "BME", "QE", "YS")),
        pd.DatetimeIndex(list(pd.date_range("2021-10-30", periods=72, freq="h", tz="Europe/Paris"))),
        pd.period_range("2021-01", periods=30, freq="M"),
        pd.to_timedelta(np.arange(50) + np.random.default_rng(0).uniform(0, 0.1, 50), unit="s"),
        pd.Index(range(1900, 2000, 5), name="year"),
        pd.MultiIndex.from_product([[1999, 2000], range(1, 13)], names=["year", "month"]),
        pd.Index([1, 5, 90]),
    ],
)
def test_even_steps_pass(index):
    assert fit(spaced(index)).n_rows == len(index)


@pytest.mark.parametrize(
    "index",
    [
        YEAR[[0, 1, 30, 34, 300]],
        YEAR.delete(100),
        YEAR[[0, 1, 1, 2, 3]],
        WORKING.delete(range(50, 70)),
        WORKING[np.random.default_rng(0).random(len(WORKING)) < 0.7],
        YEAR.delete(100).strftime("%Y-%m-%d"),
        pd.period_range("2021-01", periods=30, freq="M").delete(7),
        pd.Index([1900, 1901, 1902, 1910], name="year"),
    ],
)
def test_uneven_steps_get_a_warning(index):
    X = spaced(index)
    for given, column in (X, None), (X["x"], None), ([X, X], None), (pd.concat([X.assign(k=1), X.assign(k=2)]), "k"):
        with pytest.warns(UserWarning, match="unevenly spaced.*time_column"):
            fit(given, sequence_column=column)


def test_wide_panels():
    panel = np.random.default_rng(0).integers(3, size=(30, 5))
    words = np.array(["well", "ill", "dead"])[panel]
    with pytest.warns(UserWarning, match="one sequence of 30 steps.*wide panel"):
        fit(panel)
    with pytest.raises(ValueError, match="wide panel"):
        fit(words)
    with pytest.raises(ValueError, match="wide panel"):
        fit(pd.DataFrame(words).assign(id=range(30)), sequence_column="id")
    read(panel).check_for_fit(are_variables=True)
    assert fit(list(words)).n_rows == 150
    assert fit([panel]).n_columns == fit(panel + 10 * np.arange(5)).n_columns == 5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "1,5"], "numbers read as text"),
        (["1.5", "2", "n.a."], r"numbers read as text.*'n\.a\.'"),
        (["$1,200", "$900"], "numbers read as text"),
        (["1", "2", "?", "1"], "numbers read as text"),
        ([str(900 + 7 * (i % 40)) for i in range(100)], "numbers read as text"),
        (["2020-01-01", "2020-01-02"], "dates"),
        (["31/01/2020", "01/02/2020"], "dates"),
        ([f"{1954 + i // 4}Q{1 + i % 4}" for i in range(24)], "dates"),
        ([f"{month} {year}" for year in range(2000, 2012) for month in ("janv.", "juil.")], "dates"),
        ([f"{i / 4} ₹" for i in range(8)], "numbers read as text"),
        ([f"{i % 40} km/h" for i in range(100)], "numbers read as text"),
        ([f"row{i}" for i in range(30)], "30 different labels in 30 rows"),
        (["ACGTTGCA", "GGATC"], "each string is a whole sequence"),
        ([f"{'E' * i:T<72}" for i in range(40)] + ["E" * 72] * 15, "each string is a whole sequence"),
    ],
)
@frames
def test_doubtful_text_is_refused_until_declared(frame, values, message):
    with pytest.raises(ValueError, match=f"Column 'x' of X .*{message}"):
        fit(frame({"x": values}))
    read(values).check_for_fit(declared=True)
    for declared in (pd.Categorical(values, ordered=True), pl.Series(values, dtype=pl.Enum(sorted(set(values))))):
        assert fit(declared).labels(0).tolist() == fit([declared]).labels(0).tolist() == sorted(set(values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["header", *"121" * 10], "'header', which occurs only at the edge"),
        (["rain", *["0", "1-5", "6+"] * 10], "header row"),
        ([*["wet", "dry"] * 20, "Source: the weather office"], "footnote"),
        (["sky", *["wet", "dry"] * 20], "'sky'.*a title"),
        (["wet", "Wet", "dry"], "'Wet' and 'wet'"),
        (["caf\u00e9", "cafe\u0301"], "typography"),
        (list("ACGTacgt"), "letter case"),
        (["wet", "NA", "wet"], "marks a missing value"),
        (["wet", "?", "wet"], "marks a missing value"),
        ([f"{i % 25} min" for i in range(500)], "numbers read as text"),
    ],
)
def test_text_that_may_be_meant_gets_a_warning_until_declared(values, message):
    with pytest.warns(UserWarning, match=message):
        assert fit(values).labels(0).tolist() == sorted(set(values))
    fit(pd.Categorical(values, ordered=True))


def test_prose_may_hold_any_word_in_any_case():
    text = """The null hypothesis is the claim that the effect is nil, and a test rejects the null when the data are far
    from it. The power of a test is the chance that it does so when the claim is false, which grows with the sample."""
    assert {"The", "the", "null"} < set(fit(text.split()).labels(0))
    assert {"T", "t", " "} < set(fit(list(text)).labels(0))


@pytest.mark.parametrize(
    "labels",
    [
        ["01", "1", "2"],
        ["0", "1-5", "6+"],
        ["1", "2", "3", "dead"],
        ["None", "mild"],
        list("ACGT-"),
        ["2.5 mg", "5 mg", "10 mg"],
        ["+", "-"],
        [f"E{i}.9" for i in range(50)],
        [str(i) for i in range(100)],
    ],
)
def test_labels_that_only_look_doubtful(labels):
    assert fit(labels * 10).labels(0).tolist() == sorted(labels)


@pytest.mark.parametrize("blank", [" ", "\n"])
def test_a_space_among_letters_is_a_label(blank):
    with pytest.warns(UserWarning, match="among single characters"):
        assert encode(fit(list(f"a{blank}b"))) == ([blank, "a", "b"], [1, 0, 2])


@readers
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year;x\n1900;13\n1901;14\n", "';' as the separator"),
        ("year,x\n" + "".join(f"{2020 - i**2},{i % 3}\n" for i in range(12)), "'year' of X .* never returns"),
        ("jahr,x\n" + "".join(f"{1900 + i},{i % 3}\n" for i in range(12)), "'jahr' of X .* never returns"),
        ("id ,x\n" + "".join(f"{7 + i // 12},{i % 3}\n" for i in range(24)), "sequence_column='id '"),
        ("who,x\n" + "".join(f"{i // 3},{i % 3}\n" for i in range(30)), "sequence_column='who'"),
        ("from,a,b\na,5,1\nb,2,7\n", "fit_counts"),
        (",1,2,3\n1,5,1,0\n2,2,7,1\n", "fit_counts"),
        ("x\n" + "3\n1\n" * 5 + "20\n", "ends in 20, the sum"),
        ("x,notes\n1.5,\n2.5,\n", "'notes' of X has no value"),
    ],
)
def test_exports_that_need_a_fix(read_csv, text, message):
    with pytest.raises(ValueError, match=message):
        fit(read_csv(io.StringIO(text)))


@readers
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",x\n4,1.5\n1,2.5\n", "had no name"),
        ("Rain in Alofi,\nday,rain\nMonday,wet\n", "title stands above the header"),
        ("year,x\n1900,13\n1901,14\n1903,8\n", "'year' of X .* never returns"),
        ("zeit,x\n" + "".join(f"{i**1.5},{i % 3}\n" for i in range(30)), "'zeit' of X .* never returns"),
        ("patient_id,x\n7,1\n9,2\n7,1\n", "sequence_column='patient_id'"),
        ("subject,x\n" + "".join(f"{'cab'[i // 10]},{i % 3}\n" for i in range(30)), "sequence_column='subject'"),
    ],
)
def test_exports_that_may_need_a_fix(read_csv, text, message):
    with pytest.warns(UserWarning, match=message):
        fit(read_csv(io.StringIO(text)))


@frames
@pytest.mark.parametrize("name", ["trial", "session", "user", "subject", "time", "day", "period", "a|b", "index"])
def test_a_name_alone_refuses_nothing(frame, name):
    counts = np.random.default_rng(0).poisson(5, size=(50, 2))
    assert fit(frame({name: counts[:, 0], "x": counts[:, 1]})).n_columns == 2
    assert fit(frame({name: counts[:, 0]})).n_columns == 1


@frames
def test_flags_are_variables(frame):
    flags = np.random.default_rng(0).random((3, 40)) < 0.5
    assert fit(frame({"cough": flags[0], "fever": flags[1]})).kinds == ("label", "label")
    answers = np.where(flags, "yes", "no")
    assert fit(frame({"cough": answers[0], "fever": answers[1]})).n_columns == 2
    with pytest.warns(UserWarning, match="wide panel"):
        fit(frame(dict(zip(["cough", "fever", "rash"], answers, strict=True))))


def test_a_table_of_counts_is_no_series():
    moves = pd.Series(list("abcabbacd"))
    for counts in (pd.crosstab(moves, moves.shift(-1)), pd.crosstab(moves.map(ord), moves.map(ord).shift(-1))):
        for table in (counts, counts[::-1], counts / 3):
            with pytest.raises(ValueError, match="fit_counts"):
                fit(table)
    assert fit(pd.DataFrame(np.random.default_rng(0).normal(size=(3, 3)))).n_rows == 3


@pytest.mark.parametrize("n_headers", [1, 2])
@readers
def test_a_stray_row_of_a_long_table_is_named(read_csv, n_headers):
    rows = "".join(f"{i // 10},{'ab'[i % 3 % 2]}\n" for i in range(50))
    with pytest.warns(UserWarning, match="'state', which repeats the header"):
        fit(read_csv(io.StringIO(("who,state\n" + rows) * (1 + n_headers))), sequence_column="who")
    with pytest.warns(UserWarning, match="'Zustand', which is in no move"):
        fit(read_csv(io.StringIO(f"who,state\n{rows}Person,Zustand\n")), sequence_column="who")


@pytest.mark.parametrize(("stray", "message"), [("North", "letter case"), ("N/A", "missing value")])
def test_ids_that_would_split_a_sequence(stray, message):
    with pytest.warns(UserWarning, match=f"sequence column.*{message}"):
        fit(pl.DataFrame({"site": ["north", stray, "north"], "x": [0.5, 1.5, 2.5]}), sequence_column="site")


def test_decimal_commas_that_split_a_row():
    with pytest.raises(ValueError, match="';' as the separator"):
        fit(pd.read_csv(io.StringIO("quarter;rate\nQ1;1,03\nQ2;0,99\n")))


@readers
def test_an_untidy_export_gives_the_clean_result(read_csv):
    table = fit(read_csv(io.StringIO("sky,size\nwet ,7\n dry,3\n,\nwet,7\nfog,5\n")))
    assert (encode(table, 0), encode(table, 1)) == ((["dry", "fog", "wet"], CODES), ([3, 5, 7], CODES))


@frames
def test_a_clock_is_found_within_sequences(frame):
    X = {"id": [1, 1, 1, 2, 2], "years": [0.0, 1.1, 2.3, 0.0, 0.9], "state": [1, 2, 2, 1, 3]}
    with pytest.warns(UserWarning, match="'years' of X .* never returns"):
        fit(frame(X), sequence_column="id")
    assert fit(frame(X | {"years": [0.4, 1.1, 0.3, 0.2, 0.9]}), sequence_column="id").n_columns == 2


class Centre(TransformerMixin, BaseEstimator):
    """The least estimator that reads its input through a table."""

    def __init__(self, sequence_column=None):
        self.sequence_column = sequence_column

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X, reset):
        table = read(X, self.sequence_column)
        validate_data(self, table.header, skip_check_array=True, reset=reset)
        return table

    def fit(self, X, y=None):
        table = self._read(X, reset=True)
        table.check_for_fit(y)
        self.mean_ = np.nanmean(table.numbers(), axis=0)
        return self

    def transform(self, X):
        check_is_fitted(self)
        table = self._read(X, reset=False)
        return table.restore(table.numbers() - self.mean_)


def test_scikit_learn_accepts_an_estimator_built_on_tables():
    warnings.filterwarnings("ignore", "X reads as one sequence|The second argument")
    assert {result["status"] for result in estimator_checks.check_estimator(Centre())} == {"passed"}
    estimator_checks.check_dataframe_column_names_consistency("Centre", Centre())


@frames
def test_the_header_has_the_caller_s_columns(frame):
    X = frame({"id": [1, 2], "x": [0.5, 1.5]})
    assert Centre("id").fit(X).feature_names_in_.tolist() == ["id", "x"]
    assert Centre().fit([X[["x"]]] * 2).feature_names_in_.tolist() == ["x"]
    assert Centre().fit([np.ones((4, 2))] * 3).n_features_in_ == 2


def test_polars_needs_neither_pandas_nor_pyarrow():
    script = """
import sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None
import polars as pl
from skmarkov._sequences import read
X = pl.DataFrame({"id": ["b", "a", "b"], "x": ["u", None, "v"]})
print(read(X, "id").codes(0, ["u", "v"]), read([X, X]).n_rows)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[ 0  1 -1] 6"
