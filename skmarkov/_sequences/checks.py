"""Recognise a table that can be read, but not as its owner meant, and say how to fix it.

Each rule yields an error where the values leave no other reading, and otherwise a warning. A name is never enough for
an error.
"""

import re
from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np

from skmarkov._sequences.columns import FEW, GLANCE, Column, Labels, Numbers
from skmarkov._sequences.labelled import frame_labels, key
from skmarkov._sequences.times import TIME_NAME, within
from skmarkov._typing import Array

_EVIDENCE = 8  # steps before a pattern is taken for more than chance
_NO_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|")
_ID_NAME = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z](Id|ID)")


def doubt_counts(frame: Any) -> Iterator[Exception]:
    """A frame whose rows and columns bear the same labels is a table of moves."""
    n_rows, n_columns = frame.shape
    if n_rows > 2 * n_columns:
        return
    rows, columns = frame_labels(frame)
    if isinstance(rows, list):
        fewer, more = sorted((set(map(key, rows)), set(map(key, columns or range(n_columns)))), key=len)
        if fewer <= more and 2 * len(fewer) > len(more) > 1:
            yield ValueError(
                "X has the same labels on its rows and its columns, like a table of counts of moves. Fit that with "
                "TemperedVBMarkov().fit_counts(X). If the rows are time steps, pass X as an array."
            )


def doubt_header(columns: list[Column], names: list[str], frame: Any) -> Iterator[Exception]:
    """A misread file leaves a column without a name, or its separator inside the names and the cells."""
    for column, name in zip(columns, names, strict=True):
        if _NO_NAME.fullmatch(name.strip()) and len(columns) > 1:
            yield UserWarning(
                f"{column.title} had no name in its file. If it is a saved index or is empty, leave it out "
                "(index_col=0 in pandas.read_csv). If a title stands above the header, skip it (skiprows)."
            )
            return
    if frame is not None and (separator := re.search(r"[;\t|](?=\S)", names[0])):
        data = nw.from_native(frame, eager_only=True).head(1)
        first_row = [*data.row(0), nw.maybe_get_index(data)]  # decimal commas push the first cells into the index
        is_in_cells = any(repr(separator[0])[1:-1] in repr(cell) for cell in first_row)
        if is_in_cells or (len(columns) == 1 and separator[0] != "|"):
            yield (ValueError if is_in_cells else UserWarning)(
                f"{columns[0].title} looks like several columns read as one. "
                f"Read the file again with {separator[0]!r} as the separator."
            )


def doubt_empty(column: Column) -> Iterator[Exception]:
    if column.take(np.array([0])).missing().all() and column.missing().all():
        yield ValueError(f"{column.title} has no value to learn from: all are missing. Fill it or leave it out.")


def doubt_wide(columns: list[Column], names: list[str] | None) -> Iterator[Exception]:
    """Columns that share a few values may be a panel, with a row for each subject and a column for each time."""
    text = [column for column in columns if isinstance(column, Labels) and column.is_text]
    if not _share_values(text, 2) and not (all(column.kind != "real" for column in columns) and _share_values(columns)):
        return
    are_numbered = len(text) > 2 and sum(bool(re.search(r"\d", name)) for name in names or "0" * len(text)) >= len(text)
    yield (ValueError if are_numbered else UserWarning)(
        f"X reads as one sequence of {len(columns[0])} steps and {len(columns)} variables, but its columns share "
        "their values like a wide panel, with a row for each subject and a column for each time. If it is a panel, "
        "pass each row as a sequence, without any column of ids: list(np.asarray(X)). If the columns are variables, "
        "pass [X]."
    )


def _share_values(columns: list[Any], fewest: int = 3) -> bool:
    if len(columns) < fewest:
        return False
    first_rows = np.arange(min(len(columns[0]), GLANCE))
    values = [column.take(first_rows).encoded.labels.tolist() for column in columns]
    n_distinct = len(set().union(*values))
    is_pair_of_flags = len(columns) == 2 and n_distinct <= 2
    are_codes = n_distinct <= FEW or all(column.kind == "label" for column in columns)
    return are_codes and 3 * n_distinct <= 2 * sum(map(len, values)) and not is_pair_of_flags


def doubt_bookkeeping(column: Column, name: str, offsets: Array, is_alone: bool) -> Iterator[Exception]:
    """A column that never returns to a value says when or whose a row is."""
    is_named_time = bool(TIME_NAME.fullmatch(name.strip()))
    is_named_id = column.kind != "real" and bool(_ID_NAME.fullmatch(name.strip()))
    is_named = is_named_time or is_named_id
    if is_alone and not (is_named and isinstance(column, Numbers)):
        return
    changes = _changes_without_return(column, offsets)
    is_long = len(changes) >= _EVIDENCE
    is_counter = is_long and isinstance(column, Numbers) and not np.ptp(changes)
    advice = f"If it tells sequences apart, set sequence_column={name!r}. " * (len(offsets) == 2) + (
        f"If it says when a row was seen, set time_column={name!r}, or leave it out. If it is an input, list it in "
        "covariates. If it is a variable, pass X as an array."
    )
    if is_counter or (not is_alone and len(changes) and (is_named or len(column) > FEW)):
        is_certain = (is_counter and column.kind != "real") or (is_named and (is_long or len(column) > FEW))
        message = f"{column.title} looks like a date, a row number or an id, as it never returns to a value. {advice}"
        yield ValueError(message) if is_certain else UserWarning(message)
    elif is_named_id and not is_alone and len(offsets) == 2:
        yield UserWarning(f"{column.title} is named like an id, but counts as a variable. {advice}")


def _changes_without_return(column: Column, offsets: Array) -> Array:
    """Return the changes of a column that ticks in each sequence, or holds each value for one stretch; else none."""
    if len(column) > GLANCE:
        steps, changes = _steps(column.take(np.arange(GLANCE)), np.append(offsets[offsets < GLANCE], GLANCE))
        if isinstance(column, Numbers) and 2 * len(changes) > len(steps) and not _is_one_way(changes):
            return np.empty(0)  # settles most columns without a pass over them
    steps, changes = _steps(column, offsets)
    if 2 * len(changes) <= len(steps):
        is_new = column.kind != "real" and len(offsets) == 2 and len(changes) < len(column.encoded.labels)
    elif isinstance(column, Numbers):
        is_new = _is_one_way(changes)
    else:  # dates have digits, and need not sort by time
        has_digits = all(re.search(r"\d", str(label)) for label in column.labels[:FEW])
        is_new = has_digits and _count_visits(column, offsets) >= len(changes) + len(offsets) - 1
    return changes if is_new else np.empty(0)


def _steps(column: Column, offsets: Array) -> tuple[Array, Array]:
    """Return the differences between neighbours in a sequence, and those of them that are changes."""
    values = column.values if isinstance(column, Numbers) else column.index
    steps = np.diff(np.where(column.missing(), np.nan, values.astype(np.float64)))[within(offsets)]
    return steps, steps[np.abs(steps) > 0]


def _count_visits(column: Labels, offsets: Array) -> int:
    """Return the number of distinct labels in each sequence, summed."""
    first_keys = np.repeat(np.arange(len(offsets) - 1) * len(column.labels), np.diff(offsets))
    return len(np.unique((first_keys + column.index)[~column.missing()]))


def _is_one_way(steps: Array) -> bool:
    return not ((steps > 0).any() and (steps < 0).any())


def doubt_total(column: Numbers) -> Iterator[Exception]:
    above = column.values[:-1]
    last = float(column.values[-1])
    if not last > np.fmax.reduce(above[:GLANCE], initial=0):  # settles most columns without a pass over them
        return
    has_many_terms = np.count_nonzero(above > 0) >= _EVIDENCE and not (above < 0).any()
    if has_many_terms and np.isclose(last, np.nansum(above, dtype=np.float64), rtol=1e-6, atol=0):
        yield ValueError(
            f"{column.title} ends in {column.values[-1]}, the sum of all the rows above, like a spreadsheet's "
            "total. Drop that row. If it is a time step, pass X as an array."
        )
