"""Turn the user's container into a table: its variables, its sequences, its inputs and its times."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from skmarkov._sequences.cells import (
    Cells,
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
from skmarkov._sequences.clock import Clock, Step, as_times, series_times
from skmarkov._sequences.columns import Column
from skmarkov._sequences.layout import Layout
from skmarkov._sequences.roles import as_list, column_keys, find_columns, select
from skmarkov._sequences.sequences import Sequences
from skmarkov._sequences.times import check_order, time_index
from skmarkov._typing import Array


class _Roles(NamedTuple):
    """The arguments of `read`."""

    sequence_column: Any
    covariates: Any
    inputs: Any
    time_column: Any
    step: Step | None
    allows_ties: bool


def read(
    X: Any,
    sequence_column: Hashable | None = None,
    covariates: Any = None,
    time_column: Any = None,
    step: Any = None,
    inputs: Any = None,
    allows_ties: bool = False,
) -> Sequences:
    """Read one sequence or several, without changing X.

    Parameters
    ----------
    X : array, Series, data frame or list
        One sequence, with a row for each step, oldest first. A list of arrays, Series or frames is several
        sequences, and so is an array of shape (n_sequences, n_steps, n_variables).
    sequence_column : str, optional
        The column of a data frame that says which sequence each row belongs to.
    covariates : list of str or int, optional
        The columns that are inputs, by name or position.
    time_column : str or int, optional
        The column that says when each row was seen.
    step : float, timedelta or str, optional
        The spacing of a grid of times, on which each skipped step gets a row of gaps.
    inputs : list of str or int, optional
        The columns that a loss reads as inputs. They may be among `covariates`.
    allows_ties : bool, default=False
        Whether rows may share a time, as events that were all recorded may.

    Returns
    -------
    Sequences
        The rows, grouped by sequence. It may share memory with X.
    """
    X = chunked(X)
    if not is_collection(X) and not has_schema(X):
        X = as_array(X, "X")
    if step is not None and time_column is None:
        raise ValueError("`step` is the spacing of the times in `time_column`, which is not set.")
    if sequence_column is None and covariates is None and time_column is None and not inputs:
        table = Sequences(*_cells(X, "X"), _header(X))
    else:
        grid = None if step is None else Step.of(step)
        table = _read_roles(X, _Roles(sequence_column, covariates, inputs, time_column, grid, allows_ties))
    if time_column is None:
        table.indexes = _time_indexes(X, table.layout)
    return table


def _cells(X: Any, source: str) -> tuple[Cells, Layout]:
    """Read all the columns of a container, and the sequences that its type implies."""
    if is_collection(X):
        cells, lengths = from_many(X, source)
        return cells, Layout(np.append(0, np.cumsum(lengths)), "list")
    if has_schema(X):
        return from_one(X, source), Layout(np.array([0, len(X)]))
    if X.ndim == 3:
        n_sequences, n_steps, n_columns = X.shape
        cells = from_array(X.reshape(n_sequences * n_steps, n_columns), source)
        return cells, Layout(n_steps * np.arange(n_sequences + 1), "stack")
    cells = from_array(X, source)
    if X.ndim == 1 and cells.columns[0].kind == "real":
        raise ValueError(
            "Expected a 2D array, got a 1D array of floats instead. Reshape your data with X.reshape(-1, 1) if it is "
            "one variable over time, or with X.reshape(1, -1) if it is a single step."
        )
    return cells, Layout(np.array([0, len(X)]))


def _header(X: Any) -> Any:
    first = chunked(X[0]) if is_collection(X) else X
    return first if is_frame(first) else np.empty((0, len(column_keys(first))))


def _time_indexes(X: Any, layout: Layout) -> list[Any]:
    """Return the pandas indexes of times that cover the rows, if there are any, after checking their order."""
    if layout.form != "list":
        check_order(index := time_index(X, layout.order), layout.offsets)
        return [] if index is None else [index]
    indexes = {i: time_index(item) for i, item in enumerate(X) if not isinstance(item, np.ndarray)}
    indexes = {i: index for i, index in indexes.items() if index is not None}
    for i, index in indexes.items():
        check_order(index, np.array([0, len(index)]), f"X[{i}]")
    return list(indexes.values()) if len(indexes) == len(X) else []


def _read_roles(X: Any, roles: _Roles) -> Sequences:
    if roles.sequence_column is not None and not is_frame(X):
        raise ValueError(
            f"sequence_column={roles.sequence_column!r} needs X to be one data frame, not a {type(X).__name__}. Leave "
            "it as None for an array or a list of sequences. In a pipeline, keep frames with "
            "set_output(transform='pandas')."
        )
    keys = column_keys(X)
    id_at = _find_one(roles.sequence_column, keys, "sequence_column")
    time_at = _find_one(roles.time_column, keys, "time_column")
    inputs_at = find_columns([*as_list(roles.covariates), *as_list(roles.inputs)], keys, "covariates")
    own = [position for position in range(len(keys)) if position not in {id_at, time_at, *inputs_at}]
    if not own:
        raise ValueError(f"X holds only its sequence column, times or covariates, {keys}. It needs a variable too.")
    header = _header(X)
    cells, layout = _cells(select(X, own, keys), "X" if is_frame(header) else "the variables of X")
    inputs = _read_inputs(X, inputs_at, keys) if inputs_at else Cells([])
    id_column = None if id_at is None else nw.from_native(X, eager_only=True)[:, id_at]
    time_column = None if time_at is None else select(X, [time_at], keys)
    layout, times, elapsed = _arranged(layout, id_column, time_column, cells.columns + inputs.columns, roles)

    table = Sequences(cells, layout, header)
    table.id_column = id_column
    table.keys = keys
    table.inputs = dict(zip(inputs_at, zip(inputs.names or (), inputs.columns, strict=True), strict=True))
    table.covariates = table.inputs_named(roles.covariates) if as_list(roles.covariates) else None
    table.times = times
    table.elapsed = elapsed
    return table


def _arranged(
    layout: Layout, id_column: Any, time_column: Any, contents: list[Column], roles: _Roles
) -> tuple[Layout, Array | None, Array | None]:
    """Return the layout that ids and times give, each row's time, and without a grid the time to the next."""
    title = f"The time column {roles.time_column!r}"
    if time_column is not None:
        times = _read_times(title, time_column, roles.step)
        layout = _without_empty(layout, title, np.isnan(times), contents)
    if id_column is not None:
        ids = from_ids(f"The sequence column {roles.sequence_column!r}", id_column)
        layout = _without_empty(layout, ids.title, ids.missing(), contents)
        layout = layout.grouped(layout.arrange(ids).encoded)
    if time_column is None:
        return layout, None, None
    clock = Clock(title, times[layout.source(slice(None))], layout)
    clock.check_order(roles.allows_ties and roles.step is None)
    if roles.step is None:
        return layout, clock.readings(), clock.elapsed()
    return *clock.on_grid(roles.step), None


def _find_one(name: Any, keys: list[Any], setting: str) -> int | None:
    return None if name is None else find_columns([name], keys, setting)[0]


def _read_inputs(X: Any, positions: list[int], keys: list[Any]) -> Cells:
    cells = _cells(select(X, positions, keys), "the covariates")[0]
    cells.names = cells.names or [f"x{position}" for position in positions]
    for column, name in zip(cells.columns, cells.names, strict=True):
        column.title = f"The covariate {name!r}"
    return cells


def _read_times(title: str, X: Any, step: Step | None) -> Array:
    """Read a container whose one column holds times."""
    pieces = [
        series_times(nw.from_native(piece, eager_only=True)[:, 0], step) if is_frame(piece) else piece.ravel()
        for piece in (X if is_collection(X) else [X])
    ]
    pieces = [as_times(title, piece) for piece in pieces]
    kinds = {piece.dtype.kind for piece in pieces}
    if len(kinds) > 1 and not kinds <= set("iuf"):
        raise ValueError(f"{title} must hold numbers in every sequence, or dates in every sequence.")
    return np.concatenate(pieces)


def _without_empty(layout: Layout, title: str, is_missing: Array, contents: list[Column]) -> Layout:
    """Leave out the rows that lack an id or a time, after checking that they hold nothing."""
    if not is_missing.any():
        return layout
    kept = layout.keeping(~is_missing[layout.source(slice(None))])
    is_filled = ~np.all([column.missing() for column in contents], axis=0)
    is_lost = is_missing & (is_filled | np.repeat(np.diff(kept.offsets) == 0, np.diff(layout.pieces)))
    if is_lost.any():
        raise ValueError(
            f"{title} is missing in {is_lost.sum()} row(s), first in {layout.describe(is_lost.argmax())}. Fill it in, "
            "or drop those rows. If it is written only where it changes, fill it downwards."
        )
    return kept
