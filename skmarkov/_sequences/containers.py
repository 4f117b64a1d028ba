"""Decide which rows of the user's container form which sequence."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from skmarkov._sequences.cells import (
    as_array,
    chunked,
    from_array,
    from_ids,
    from_many,
    from_one,
    has_schema,
    is_collection,
    is_frame,
)
from skmarkov._sequences.columns import Column, Labels
from skmarkov._sequences.table import Layout, Table
from skmarkov._sequences.times import check_order, time_index
from skmarkov._typing import Array


def read(X: Any, sequence_column: Hashable | None = None) -> Table:
    """Read one sequence or several, without changing X.

    Parameters
    ----------
    X : array, Series, data frame or list
        One sequence, with a row for each step, oldest first. A list of arrays, Series or frames is several
        sequences, and so is an array of shape (n_sequences, n_steps, n_variables).
    sequence_column : str, optional
        The column of a data frame that says which sequence each row belongs to.

    Returns
    -------
    Table
        The rows, grouped by sequence. It may share memory with X.
    """
    X = chunked(X)
    if sequence_column is not None:
        return _read_long(X, sequence_column)
    if is_collection(X):
        return _read_list(X)
    if has_schema(X):
        return _read_frame(X)
    return _read_array(as_array(X, "X"))


def _read_array(X: Array) -> Table:
    if X.ndim == 3:
        n_sequences, n_steps, n_columns = X.shape
        cells = from_array(X.reshape(n_sequences * n_steps, n_columns), "X")
        return Table(cells, Layout(n_steps * np.arange(n_sequences + 1), "stack"))
    cells = from_array(X, "X")
    if X.ndim == 1 and cells.columns[0].kind == "real":
        raise ValueError(
            "Expected a 2D array, got a 1D array of floats instead. Reshape your data with X.reshape(-1, 1) if it is "
            "one variable over time, or with X.reshape(1, -1) if it is a single step."
        )
    return Table(cells, Layout(np.array([0, len(X)])))


def _read_frame(X: Any) -> Table:
    cells = from_one(X, "X")
    layout = Layout(np.array([0, len(X)]))
    times = time_index(X)
    check_order(times, layout.offsets)
    return Table(cells, layout, X, [times])


def _read_list(X: Any) -> Table:
    cells, lengths = from_many(X, "X")
    times = [None if isinstance(item, np.ndarray) else time_index(item) for item in X]
    for i, own in enumerate(times):
        if own is not None:
            check_order(own, np.array([0, lengths[i]]), f"X[{i}]")
    return Table(cells, Layout(np.append(0, np.cumsum(lengths)), "list"), chunked(X[0]), times)


def _read_long(X: Any, name: Any) -> Table:
    if not is_frame(X):
        raise ValueError(
            f"sequence_column={name!r} needs X to be one data frame, not a {type(X).__name__}. Leave it as None for "
            "an array or a list of sequences. In a pipeline, keep frames with set_output(transform='pandas')."
        )
    frame = nw.from_native(X, eager_only=True)
    if name not in frame.columns:
        raise ValueError(
            f"sequence_column={name!r} is not among the columns of X, {frame.columns}. "
            "If it is in the index, call X.reset_index()."
        )
    if len(frame.columns) == 1:
        raise ValueError(f"X holds only its sequence column {name!r}. It needs at least one variable beside it.")
    cells = from_one(frame.drop([name]).to_native(), "X")
    layout = _group(from_ids(f"The sequence column {name!r}", frame.get_column(name)), cells.columns)
    times = time_index(X, layout.order)
    check_order(times, layout.offsets)
    return Table(cells, replace(layout, id_column=frame.get_column(name)), X, [times])


def _group(ids: Labels, columns: list[Column]) -> Layout:
    """Bring each sequence's rows together, and leave out empty rows. Sequences keep the order in which they appear."""
    if ids.missing().any():
        kept = _filled_rows(ids, columns)
        layout = _group(ids.take(kept), [])
        return Layout(layout.offsets, order=kept if layout.order is None else kept[layout.order])
    starts = np.append(0, np.flatnonzero(np.diff(ids.index)) + 1)
    if len(starts) == len(ids.labels):
        return Layout(np.append(starts, len(ids)))
    first_rows = np.full(len(ids.labels), len(ids))
    np.minimum.at(first_rows, ids.index[starts], starts)
    ranks = np.argsort(np.argsort(first_rows))
    sequence = ranks.astype(np.min_scalar_type(len(ranks)))[ids.index]  # narrow integers sort in linear time
    return Layout(np.append(0, np.cumsum(np.bincount(sequence))), order=np.argsort(sequence, kind="stable"))


def _filled_rows(ids: Labels, columns: list[Column]) -> Array:
    """Return the rows that have an id, after checking that the others hold nothing."""
    is_lost = ids.missing() & (ids.missing().all() | ~np.all([column.missing() for column in columns], axis=0))
    if is_lost.any():
        raise ValueError(
            f"{ids.title} is missing in {is_lost.sum()} row(s), first at position {is_lost.argmax()}. Give each row "
            "the id of its sequence, or drop it. If an id is written only on its first row, fill it downwards."
        )
    return np.flatnonzero(~ids.missing())
