"""Recognise a table that can be read, but not as its owner meant, and say how to fix it."""

import re
import warnings
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from skmarkov._sequences.columns import Column, Labels, Numbers
from skmarkov._sequences.text import FEW, YEAR_FIRST
from skmarkov._typing import Array

_EVIDENCE = 8  # steps before a pattern is taken for more than chance

_NO_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|")
_ID_NAME = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z](Id|ID)")
_GROUP_NAME = re.compile(r"(?i)seq|sequence|subject|patient|participant|user|session|trial")
_TIME_NAME = re.compile(
    r"(?i)t|index|(.*[ _.])?(time|timestamp|date|datetime|year|quarter|month|week|day|step|period)s?"
)


def check_y(y: Any, n_rows: int, n_items: int) -> None:
    """Catch the lengths of sequences passed in the place of `y`, as hmmlearn takes them."""
    if y is None:
        return
    shape = (len(y),) if isinstance(y, list | tuple) else y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if shape[:1] not in ((n_rows,), (n_items,)):
        raise ValueError(
            f"The second argument of fit is y, which is ignored but must be as long as X: X has {n_rows} rows and y "
            f"has shape {shape}. It does not take the lengths of sequences. For several sequences, pass a data "
            "frame with sequence_column set to its column of ids, or a list of arrays: "
            "fit(np.split(X, np.cumsum(lengths)[:-1]))."
        )


def check_time_index(X: Any, offsets: Array, order: Array | None = None, source: str = "X") -> None:
    """Refuse a pandas index of times that steps backwards within a sequence."""
    if not (is_pandas_like_dataframe(X) or is_pandas_like_series(X)):
        return
    index = next(filter(_is_time, map(X.index.get_level_values, range(X.index.nlevels))), None)
    if index is None or index.is_monotonic_increasing:
        return
    times = index if order is None else index[order]
    backwards = np.asarray(times[1:] < times[:-1]) & _within(offsets)
    if backwards.any():
        row = backwards.argmax()
        raise ValueError(
            f"The time index of {source} runs backwards, from {times[row]} to {times[row + 1]}, but rows must be "
            f"oldest first, not newest first. Call {source}.sort_index(). If time restarts because a new sequence "
            "begins, set sequence_column. If the order is right, drop the index with reset_index(drop=True)."
        )


def _is_time(index: Any) -> bool:
    if index.dtype.kind in "iuf":
        return index.name != "index" and bool(_TIME_NAME.fullmatch(str(index.name))) and not index.hasnans
    if index.dtype.kind in "mM" or index.inferred_type in ("period", "date"):
        return True
    return index.inferred_type == "string" and bool(YEAR_FIRST.fullmatch(str(index[0])))


def _within(offsets: Array) -> Array:
    """Return, for each pair of neighbouring rows, whether they belong to one sequence."""
    within = np.ones(offsets[-1] - 1, bool)
    within[offsets[1:-1] - 1] = False
    return within


def check_ids(ids: Labels) -> None:
    if ids.missing().any():
        raise ValueError(
            f"{ids.title} is missing in {ids.missing().sum()} row(s), first at position {ids.missing().argmax()}. "
            "Drop empty rows, and give every other row the id of its sequence."
        )


def check_names(columns: list[Column], names: list[str] | None) -> None:
    """Recognise the headers that a misread CSV file leaves."""
    for column, name in zip(columns, names or (), strict=False):
        if _NO_NAME.fullmatch(name.strip()) and len(columns) > 1:
            raise ValueError(
                f"{column.title} had no name in its file. If it is a saved index or is empty, leave it out "
                "(index_col=0 in pandas.read_csv). If a title stands above the header, skip it (skiprows)."
            )
        separator = re.search(r"[;\t|](?=\S)" if column.kind == "label" else r"[;\t](?=\S)", name)
        if separator and len(columns) == 1:
            raise ValueError(
                f"{column.title} looks like several columns read as one. "
                f"Read the file again with {separator.group()!r} as the separator."
            )


def check_one_header(columns: list[Column], names: list[str] | None) -> None:
    """Warn of a rare row that repeats the names of the columns, as joined files leave."""
    if not names or any(not isinstance(column, Labels) or column.declared for column in columns):
        return
    rows = np.all([column.encoded.codes([name]) == 0 for column, name in zip(columns, names, strict=True)], axis=0)
    if 0 < rows.mean() < 0.05:
        message = f"Row {rows.argmax()} of X repeats the header, and counts as data. If files were joined, drop it."
        warnings.warn(message, UserWarning, stacklevel=4)


def check_observed(columns: list[Column]) -> None:
    for column in columns:
        if column.take(np.array([0])).missing().all() and column.missing().all():
            raise ValueError(f"{column.title} has no value to learn from: all are missing. Fill it or leave it out.")


def check_not_wide(columns: list[Column]) -> None:
    """Catch a panel with a row for each subject and a column for each time: its columns share a few values."""
    labels = [column.labels.tolist() for column in columns if isinstance(column, Labels)]
    shared_labels = len(set().union(*labels)) < sum(map(len, labels))
    if not shared_labels and not _share_codes(columns):
        return
    message = (
        f"X reads as one sequence of {len(columns[0])} steps and {len(columns)} variables, but its columns share "
        "their values like a wide panel, with a row for each subject and a column for each time. If it is a panel, "
        "pass each row as a sequence, without any column of ids: list(np.asarray(X)). If the columns are variables, "
        "pass [X]."
    )
    if shared_labels:
        raise ValueError(message)
    warnings.warn(message, UserWarning, stacklevel=4)


def _share_codes(columns: list[Column]) -> bool:
    if len(columns) < 3 or any(column.kind != "integer" for column in columns):
        return False
    first_rows = np.arange(min(len(columns[0]), 1000))
    values = [column.take(first_rows).encoded.labels for column in columns]
    return len(np.unique(np.concatenate(values))) <= min(FEW, sum(map(len, values)) - 1)


def check_variables(columns: list[Column], names: list[str] | None, offsets: Array) -> None:
    """Refuse the columns of a frame that say when or whose a row is, and a row of totals."""
    for column, name in zip(columns, names or (), strict=False):
        if len(columns) > 1 and _is_id(column, name.strip()):
            raise ValueError(
                f"{column.title} looks like an id, not a variable. Set sequence_column={name!r} if it tells "
                "sequences apart, or leave it out. If it is a variable, rename it."
            )
        if isinstance(column, Numbers) and _is_clock(column, name.strip(), offsets, alone=len(columns) == 1):
            raise ValueError(
                f"{column.title} looks like a date, a time or a row number, not a variable. Sort the rows by it, "
                "oldest first, and leave it out. If it is a variable, pass X as an array."
            )
        if isinstance(column, Numbers) and _ends_in_total(column.values):
            raise ValueError(
                f"{column.title} ends in {column.values[-1]}, the sum of all the rows above, like a spreadsheet's "
                "total. Drop that row. If it is a time step, pass X as an array."
            )


def _ends_in_total(values: Array) -> bool:
    above, last = values[:-1], float(values[-1])
    if not last > np.fmax.reduce(above[:1000], initial=0):  # settles most columns without a pass over them
        return False
    many_terms = np.count_nonzero(above > 0) >= _EVIDENCE and not (above < 0).any()
    return bool(many_terms and np.isclose(last, np.nansum(above, dtype=np.float64), rtol=1e-6, atol=0))


def _is_id(column: Column, name: str) -> bool:
    return column.kind != "real" and bool(_ID_NAME.fullmatch(name) or _GROUP_NAME.fullmatch(name))


def _is_clock(column: Numbers, name: str, offsets: Array, alone: bool) -> bool:
    """Tell whether a column is named like a time and moves one way, or counts the rows beside other columns."""
    named = _TIME_NAME.fullmatch(name) or _ID_NAME.fullmatch(name)
    if not named and (alone or column.kind == "real"):
        return False
    steps = np.diff(column.values.astype(np.float64))[_within(offsets)]
    steps = steps[~np.isnan(steps)]
    if np.count_nonzero(steps) < (2 if named and not alone else _EVIDENCE):
        return False
    if named and not alone:
        return bool((steps >= 0).all() or (steps <= 0).all())
    return bool((steps == steps[0]).all())
