"""CSV exports, read by pandas and polars and then fitted: each gives the clean result, or names its fault."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hidden_oracles import regimes
from numpy.testing import assert_allclose
from sklearn.base import clone

from skmarkov import GibbsPosteriorSFT, TemperedVBMarkov

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"]),
    pytest.mark.parametrize(
        "estimator",
        [TemperedVBMarkov(random_state=0), GibbsPosteriorSFT(min_ess=100, random_state=0)],
        ids=["observed", "hidden"],
    ),
]

LEVELS, STATES = regimes(120, (1000.0, 1006.0))
FLOW = LEVELS[:, 0].round(2).tolist()
COUNT = np.random.default_rng(0).poisson(3 + 40 * STATES).tolist()
SKY = np.array(["dry", "wet"])[STATES].tolist()
DAYS = pd.date_range("2021-03-01", periods=120)


def put(values, rows, value):
    return [value if row in rows else old for row, old in enumerate(values)]


def csv(separator=",", newline="\n", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + newline for row in rows)


def read(library, text):
    if library is pd:
        return pd.read_csv(io.BytesIO(text.encode()), skip_blank_lines=False)
    return pl.read_csv(text.encode(), infer_schema_length=None)


def assert_same_fit(estimator, frame, clean, **settings):
    model, expected = clone(estimator).set_params(**settings).fit(frame), clone(estimator).fit(clean)
    assert_allclose([model.elbo_, model.risk_bound_], [expected.elbo_, expected.risk_bound_], rtol=1e-6)
    assert_allclose(model.score(frame), expected.score(clean), rtol=1e-6)


def plain(*columns):
    return np.array(columns, dtype=object).T


CLEAN = {
    "stray spaces": (csv(sky=[[" ", "", "  "][i % 3] + x + " " * (i % 2) for i, x in enumerate(SKY)]), [SKY]),
    "no-break spaces": (csv(sky=[x + "\xa0" * (i % 2) for i, x in enumerate(SKY)]), [SKY]),
    "quotes, a byte order mark and CRLF": ("\ufeff" + csv(newline="\r\n", sky=[f'"{x}"' for x in SKY]), [SKY]),
    "empty rows of labels": (csv(sky=put(SKY, [7, 8, 50], "")), [put(SKY, [7, 8, 50], None)]),
    "blank cells": (csv(sky=put(SKY, [7], "  ")), [put(SKY, [7], None)]),
    "empty rows of numbers": (csv(flow=put(FLOW, [0, 50], "")), [put(FLOW, [0, 50], None)]),
    "empty rows of counts": (csv(count=put(COUNT, [9], "")), [put(COUNT, [9], None)]),
    "empty rows at the end": (csv(flow=FLOW, count=COUNT) + ",\n" * 5, [FLOW + [None] * 5, COUNT + [None] * 5]),
    "an empty cell": (csv(flow=put(FLOW, [3], ""), count=COUNT), [put(FLOW, [3], None), COUNT]),
    "booleans with a gap": (csv(wet=put([str(x == "wet").upper() for x in SKY], [5], "")), [put(SKY, [5], None)]),
    "scientific notation": (csv(flow=[f"{x:.5E}" for x in FLOW]), [FLOW]),
    "counts with decimals": (csv(count=[f"{x}.00" for x in COUNT]), [COUNT]),
}


@pytest.mark.parametrize("name", CLEAN)
def test_untidy_files_give_the_clean_result(estimator, library, name):
    text, columns = CLEAN[name]
    assert_same_fit(estimator, read(library, text), plain(*columns))


REFUSED = {
    "decimal commas": (csv(flow=[f'"{x}"'.replace(".", ",") for x in FLOW]), "flow.*numbers read as text"),
    "thousands": (csv(flow=[f'"{x:,}"' for x in FLOW]), "flow.*numbers read as text"),
    "currency": (csv(price=[f"${x}" for x in FLOW]), "price.*numbers read as text"),
    "percent": (csv(share=[f"{x}%" for x in COUNT]), "share.*numbers read as text"),
    "units": (csv(flow=[f"{x:.1f} kg" for x in FLOW]), "flow.*numbers read as text"),
    "counts with units": (csv(wait=[f"{x} min" for x in COUNT]), "wait.*numbers read as text"),
    "a detection limit": (csv(flow=put(FLOW, [110], "<0.5")), "flow.*numbers read as text"),
    "a spreadsheet's error": (csv(count=put(COUNT, [17], "#DIV/0!")), "count.*numbers read as text"),
    "a dash for missing": (csv(flow=put(FLOW, [3], "-")), "flow.*numbers read as text"),
    "a row of units": (csv(flow=["m3/s", *FLOW]), "flow.*numbers read as text"),
    "a repeated header": (csv(flow=FLOW) + csv(flow=FLOW), "flow.*numbers read as text"),
    "ISO dates": (csv(when=DAYS.strftime("%Y-%m-%d"), flow=FLOW), "when.*dates"),
    "American dates": (csv(when=DAYS.strftime("%m/%d/%Y"), flow=FLOW), "when.*dates"),
    "written dates": (csv(when=DAYS[:30].repeat(4).strftime("%d %b %Y"), flow=FLOW), "when.*dates"),
    "dates as numbers": (csv(date=DAYS.strftime("%Y%m%d"), flow=FLOW), "date.*date"),
    "years": (csv(Year=range(1900, 2020), flow=FLOW), "Year.*date"),
    "seconds since 1970": (csv(ts=range(1_600_000_000, 1_600_007_200, 60), flow=FLOW), "ts.*time"),
    "ids": (csv(patient_id=np.repeat([11, 12, 13], 40), sky=SKY), "patient_id.*sequence_column"),
    "an id for each row": (csv(ref=[f"R{i:04}" for i in range(120)], flow=FLOW), "ref.*ids"),
    "a saved index": (csv(**{"": range(120)}, flow=FLOW), "no name"),
    "a trailing comma": (csv(flow=FLOW, **{"": [""] * 120}), "no name"),
    "semicolons": (csv(";", flow=FLOW, count=COUNT), "';' as the separator"),
    "tabs": (csv("\t", flow=FLOW, count=COUNT), "as the separator"),
    "a total": (csv(count=[*COUNT, sum(COUNT)]), "count.*total"),
    "an empty column": (csv(flow=FLOW, notes=[""] * 120), "notes.*no value"),
    "a header alone": ("flow\n", "0 sample|no rows|empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_misread_files_are_refused_with_their_cause(estimator, library, name):
    text, cause = REFUSED[name]
    with pytest.raises((ValueError, UserWarning), match=cause):
        clone(estimator).fit(read(library, text))
    with pytest.raises(ValueError), warnings.catch_warnings(action="ignore"):
        clone(estimator).fit(read(library, text))


@pytest.mark.parametrize(
    ("values", "text", "cause"),
    [
        (FLOW, csv(flow=[f" {x} " for x in FLOW]), "numbers read as text"),
        (put(FLOW, [3], None), csv(flow=put(FLOW, [3], "NA")), "numbers read as text"),
        (put(SKY, [3], None), csv(sky=put(SKY, [3], "N/A")), "missing value"),
    ],
    ids=["padded numbers", "NA among numbers", "NA among labels"],
)
def test_what_only_pandas_converts_is_reported_from_polars(estimator, library, values, text, cause):
    if library is pd:
        assert_same_fit(estimator, read(pd, text), plain(values))
    else:
        with pytest.raises((ValueError, UserWarning), match=cause):
            clone(estimator).fit(read(pl, text))


@pytest.mark.parametrize(
    ("values", "pandas_dtype", "polars_dtype"),
    [
        (SKY, "category", pl.Categorical),
        (SKY, pd.CategoricalDtype(["wet", "dry"], ordered=True), pl.Enum(["wet", "dry"])),
        (SKY, "string", pl.String),
        (COUNT, "UInt8", pl.UInt8),
        (COUNT, "Int64", pl.Int64),
        (FLOW, "Float64", pl.Decimal(10, 2)),
        ([x == "wet" for x in SKY], "boolean", pl.Boolean),
    ],
    ids=["categorical", "ordered", "string", "narrow", "integer", "decimal", "boolean"],
)
def test_categorical_and_nullable_dtypes(estimator, library, values, pandas_dtype, polars_dtype):
    frame = read(library, csv(x=put(values, [20, 21], "")))
    frame = frame.astype(pandas_dtype) if library is pd else frame.cast(polars_dtype)
    assert_same_fit(estimator, frame, plain(put(values, [20, 21], None)))


def test_a_header_among_labels_is_reported(estimator, library):
    with pytest.warns(UserWarning, match="'sky', which repeats the header"):
        clone(estimator).fit(read(library, csv(sky=SKY) * 2))
    clone(estimator).fit(read(library, csv(wet=SKY)))


def test_a_long_export_fits_once_its_messages_are_followed(estimator, library):
    text = csv(date=DAYS[:60].repeat(2).strftime("%Y-%m-%d"), site_id=["north", "south "] * 60, flow=FLOW)
    frame = read(library, text)
    with pytest.raises(UserWarning, match="sequence_column='site_id'"):
        clone(estimator).fit(frame[["site_id", "flow"]])
    with pytest.raises(ValueError, match=r"date.*leave it out"):
        clone(estimator).set_params(sequence_column="site_id").fit(frame)
    sites = [plain(FLOW[::2]), plain(FLOW[1::2])]
    assert_same_fit(estimator, frame[["site_id", "flow"]], sites, sequence_column="site_id")


def test_a_later_export_is_checked_against_the_first(estimator, library):
    model = clone(estimator).fit(read(library, csv(flow=FLOW, count=COUNT)))
    with pytest.raises(ValueError, match="same order"):
        model.score(read(library, csv(count=COUNT, flow=FLOW)))
    with pytest.raises(ValueError, match="flow"):
        model.score(read(library, csv(flow=put(FLOW, [3], "?"), count=COUNT)))
    with pytest.warns(UserWarning, match=r"'WET'.*letter case"):
        model.fit(read(library, csv(sky=SKY))).score(read(library, csv(sky=put(SKY, [3], "WET"))))
