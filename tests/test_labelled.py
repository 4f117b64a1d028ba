"""Frames, Series and dicts are matched to labels by name."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from skmarkov._sequences.labelled import by_label, square
from skmarkov.parameters import ParameterSpace, Real, Simplex

SORTED = ["cloud", "rain", "sun"]
TYPED = ["sun", "cloud", "rain"]
FRAME = pd.DataFrame([[0.8, 0.15, 0.05], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]], TYPED, TYPED)
EXPECTED = [[0.5, 0.2, 0.3], [0.3, 0.6, 0.1], [0.15, 0.05, 0.8]]
FORMS = {
    "frame": FRAME,
    "columns in another order": FRAME[["rain", "sun", "cloud"]],
    "nullable": FRAME.convert_dtypes(),
    "rows unnamed": FRAME.reset_index(drop=True),
    "columns unnamed": FRAME.set_axis(range(3), axis=1),
    "pandas from a file": pd.read_csv(io.StringIO(FRAME[SORTED].to_csv())),
    "polars from a file": pl.read_csv(io.StringIO(FRAME[SORTED].to_csv(index_label="from"))),
    "polars, rows unnamed": pl.DataFrame(FRAME.to_dict("list")),
    "dict of dicts": FRAME[SORTED].to_dict("index"),
    "dict of Series": {"sun": FRAME.loc["sun"], "cloud": FRAME.loc["cloud"][::-1], "rain": FRAME.loc["rain"]},
    "dict of lists": FRAME.T.to_dict("list"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_matrix_is_matched_by_name(form):
    assert_array_equal(by_label(FORMS[form], [SORTED, SORTED], "P"), EXPECTED)
    matrix, states = square(FORMS[form], "P")
    assert states == TYPED
    assert_array_equal(matrix, FRAME.to_numpy())


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_numbered_states_match_the_headers_of_a_file(read_csv):
    table = read_csv(io.StringIO("from,1,2\n2,5,6\n1,7,8\n"))
    assert_array_equal(by_label(table, [[1, 2], [1.0, 2.0]], "C"), [[7, 8], [5, 6]])


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, np.array])
@pytest.mark.parametrize("labels", [["a", "b"], [1, 2], [0, 1]])
def test_a_table_without_names_is_matched_by_position(wrap, labels):
    matrix = np.array([[1.0, 2], [3, 4]])
    assert_array_equal(by_label(wrap(matrix), [labels, labels], "P"), matrix)
    assert square(wrap(matrix), "P")[1] is None


def test_default_labels_that_are_the_states_name_them():
    reordered = pd.DataFrame([[1, 2], [3, 4]])[[1, 0]]
    assert_array_equal(by_label(reordered, [[0, 1], [0, 1]], "P"), [[1, 2], [3, 4]])
    matrix, states = square(reordered, "P")
    assert_array_equal(matrix, np.array([[1, 2], [3, 4]])[np.ix_(states, states)])


def test_a_word_is_a_tuple_or_its_labels_joined():
    assert_array_equal(by_label({("b", 1): 1, "a 2": 2}, [["a 2", "b 1"]], "law"), [2, 1])


def test_a_fill_completes_a_crosstab():
    counts, states = square(pd.crosstab(pd.Series(["b", "b", "c"]), pd.Series(["a", "c", "c"])), "C", fill=0)
    assert states == ["b", "c", "a"]
    assert_array_equal(counts, [[0, 1, 1], [0, 1, 0], [0, 0, 0]])
    assert_array_equal(square({"a": {"b": 1}, "b": {"a": 2}}, "C", fill=0)[0], [[0, 1], [2, 0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.rename(index={"sun": "Sun"}), r"rows of P .* \['Sun'\] are not among \['cloud', 'rain', 'sun'\]"),
        (FRAME.drop(columns="rain"), r"columns of P .* none for \['rain'\]"),
        (FRAME.rename(index={"sun": "rain"}), "'rain' names several"),
        (FRAME.astype(str) + "%", "only numbers"),
        ({"sun": {"sun": 1}, "rain": {"rain": 1}}, r"P\['sun'\] .* none for \['rain'\]"),
    ],
)
def test_labels_that_do_not_match_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        by_label(table, [SORTED, SORTED], "P")


def test_priors_and_fixed_values_follow_the_coordinates():
    parameters = {
        "transition": Simplex(np.ones((3, 3), bool), dims=("state", "state")),
        "level": Real((3, 1), dims=("state", "column")),
        "slope": Real((3,), dims=("state",)),
    }
    by_state = pd.Series([3.0, 1.0, 2.0], TYPED)
    prior = {"transition": by_state, "slope": stats.norm(by_state, scale=1e-9)}
    fixed = {"transition": FRAME.mask(FRAME > 0.1), "level": {"sun": 3, "cloud": None, "rain": 2}}
    space = ParameterSpace(parameters, prior, fixed, {"state": SORTED, "column": ["x0"]})
    assert_array_equal(space["transition"].fixed, np.where(np.array(EXPECTED) > 0.1, np.nan, EXPECTED))
    assert_array_equal(space["transition"].concentration, [[1, 2, 3]] * 3)
    assert_array_equal(space["level"].fixed, [[np.nan], [2], [3]])
    assert_array_equal(space.sample()["slope"].round(), [[1, 2, 3]])
