"""One column of one sequence, against time."""

from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from skmarkov._sequences import Table, read
from skmarkov._typing import Array


class Track(NamedTuple):
    """The `values` (n,) of the column at `position`, which are codes of its `labels` if it has any."""

    time: Array
    values: Array
    labels: Array | None
    position: int
    name: str
    time_name: str

    @classmethod
    def of(cls, estimator: Any, X: Any, column: int | str, time: Any) -> "Track":
        """Read `X` as the estimator does."""
        table = read(X, estimator.sequence_column)
        if len(table.offsets) > 2:
            raise ValueError(f"X holds {len(table.offsets) - 1} sequences, and this picture shows one. Pass only it.")
        position, name = find_column(table, column)
        labels = [table.labels(j) if kind == "label" else None for j, kind in enumerate(table.kinds)]
        times, time_name = clock(X, time, table.n_rows)
        return cls(times, table.numbers(labels)[:, position], labels[position], position, name, time_name)

    def future(self, horizon: int) -> Array:
        """Return the times of the next steps, at the mean spacing of the past ones."""
        steps = np.arange(1, horizon + 1)
        return self.time[-1] + steps * ((self.time[-1] - self.time[0]) / max(len(self.time) - 1, 1) or 1)


def find_column(table: Table, column: int | str) -> tuple[int, str]:
    """Return the position and the name, perhaps empty, of the column that the user gave by either."""
    names = table.names or [""] * table.n_columns
    positions = {key: i for i, name in enumerate(names) for key in (i, name)}
    if column not in positions:
        raise ValueError(f"column must be one of {table.names or list(range(table.n_columns))}; got {column!r}.")
    return positions[column], names[positions[column]]


def clock(X: Any, time: Any, n_rows: int) -> tuple[Array, str]:
    """Return the user's times, else a pandas index of numbers or dates, else the row numbers; and their name."""
    index = X.index if is_pandas_like_dataframe(X) or is_pandas_like_series(X) else None
    given: Any = index if time is None else time
    stamps = given.to_timestamp() if hasattr(given, "start_time") else given
    times = np.asarray(stamps.tz_convert(None) if getattr(stamps, "tz", None) else stamps)
    if times.shape == (n_rows,) and times.dtype.kind in "iufM":
        return times.astype("M8[us]" if times.dtype.kind == "M" else float), str(getattr(given, "name", "") or "time")
    if time is not None:
        raise ValueError(f"time must hold a number or a datetime64 for each of the {n_rows} rows of X.")
    return np.arange(n_rows, dtype=float), "step"


def only(result: Any) -> Any:
    """Return the result for the one sequence, which comes in a list if the sequence did."""
    return result[0] if isinstance(result, list) else result
