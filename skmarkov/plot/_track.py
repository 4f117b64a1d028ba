"""One column of one sequence, against time."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from skmarkov._sequences import Sequences
from skmarkov._sequences.cells import as_array, is_collection, is_frame
from skmarkov._sequences.clock import as_times
from skmarkov._sequences.roles import column_keys, find_columns, select
from skmarkov._typing import Array


class Track(NamedTuple):
    """The `values` (n,) of the column at `position`, which are codes of its `labels` if it has any.

    There is one for each row of the user's. `n_steps` also counts the skipped steps of a grid.
    """

    time: Array
    values: Array
    labels: Array | None
    position: int
    name: str
    time_name: str
    n_steps: int

    @classmethod
    def of(cls, estimator: Any, X: Any, column: int | str, time: Any) -> "Track":
        """Read `X` as the estimator does."""
        table = estimator._table(X)
        if len(table.offsets) > 2:
            raise ValueError(f"X holds {len(table.offsets) - 1} sequences, and this picture shows one. Pass only it.")
        position, name = find_column(table, column)
        labels = [table.labels(j) if kind == "label" else None for j, kind in enumerate(table.kinds)]
        values = np.ravel(table.restore(table.numbers(labels)[:, position]))
        times, time_name = clock(X, time_column(estimator, X) if time is None else time, len(values))
        return cls(times, values, labels[position], position, name, time_name, table.n_rows)

    def future(self, horizon: int) -> Array:
        """Return the times of the next steps, at the mean spacing of the past ones."""
        known = self.time[self.time == self.time]
        spacing = (known[-1] - known[0]) / max(self.n_steps - 1, 1)
        return known[-1] + np.arange(1, horizon + 1) * (spacing or self._unit)

    def after(self, spans: Any) -> Array:
        """Return the times at some spans after the last; for dates, in days."""
        return self.time[self.time == self.time][-1] + np.atleast_1d(spans) * self._unit

    @property
    def _unit(self) -> Any:
        return {"f": 1, "M": np.timedelta64(timedelta(days=1)), "O": timedelta(days=1)}[self.time.dtype.kind]


def find_column(table: Sequences, column: int | str) -> tuple[int, str]:
    """Return the position and the name, perhaps empty, of the column that the user gave by either."""
    names = table.names or [""] * table.n_columns
    positions = {key: i for i, name in enumerate(names) for key in (i, name)}
    if column not in positions:
        raise ValueError(f"column must be one of {table.names or list(range(table.n_columns))}; got {column!r}.")
    return positions[column], names[positions[column]]


def time_column(estimator: Any, X: Any) -> Any:
    """Return the estimator's column of times in one table, or None."""
    keys = column_keys(X := X[0] if is_collection(X) else X if is_frame(X) else as_array(X, "X"))
    if not (positions := find_columns(estimator.time_column, keys, "time_column")):
        return None
    times = select(X, positions, keys)
    return nw.from_native(times, eager_only=True)[:, 0] if is_frame(times) else times.ravel()


def clock(X: Any, time: Any, n_rows: int) -> tuple[Array, str]:
    """Return the user's times, else a pandas index of numbers or dates, else the row numbers; and their name."""
    X = X[0] if is_collection(X) else X
    given: Any = X.index if time is None and (is_pandas_like_dataframe(X) or is_pandas_like_series(X)) else time
    if np.shape(given) == (n_rows,):
        with suppress(TypeError, ValueError):
            return _drawable(given), str(getattr(given, "name", "") or "time")
    if time is not None:
        raise ValueError(f"time must hold a number or a date for each of the {n_rows} rows of X.")
    return np.arange(n_rows, dtype=float), "step"


def _drawable(times: Any) -> Array:
    """Return floats, datetime64 values, or dates that keep their zone, in which matplotlib then labels the axis."""
    if getattr(next(iter(times)), "tzinfo", None):
        return np.fromiter(times, object)
    values = as_times("time", np.asarray(times))
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    return values.astype("M8[us]" if values.dtype.kind == "M" else float)


def only(result: Any) -> Any:
    """Return the result for the one sequence, which comes in a list if the sequence did."""
    return result[0] if isinstance(result, list) else result
