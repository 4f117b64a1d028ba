"""What the estimators see of their input: columns, sequence offsets, and the way back to the caller's layout."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from skmarkov._sequences import checks, text
from skmarkov._sequences.cells import Cells, as_array, from_many, from_one, is_frame, is_sequence
from skmarkov._sequences.columns import Numbers, show
from skmarkov._typing import Array


@dataclass(frozen=True, eq=False)
class Layout:
    """How the caller arranged the sequences: as the rows of one table, as a list, or as a 3-D stack."""

    offsets: Array
    form: Literal["rows", "list", "stack"] = "rows"
    order: Array | None = None  # the caller's row for each of ours, if sequences were interleaved


class Table:
    """Rows grouped by sequence, oldest first.

    Arrays that it returns may share memory with the caller's data, so never write to them.

    Attributes
    ----------
    offsets : ndarray of shape (n_sequences + 1,)
        Sequence i is rows ``offsets[i]:offsets[i + 1]``. None is empty.
    n_rows, n_columns : int
        The size, without the sequence column.
    names : list of str or None
        The names of the columns, if they had any.
    header : data frame or ndarray
        Has the caller's columns, for ``validate_data(estimator, header, skip_check_array=True)``.
    """

    def __init__(self, cells: Cells, layout: Layout, original: Any = None) -> None:
        order = layout.order
        self._layout = layout
        self._columns = cells.columns if order is None else [column.take(order) for column in cells.columns]
        self._block = cells.block if order is None else None
        self.offsets = layout.offsets
        self.n_rows, self.n_columns = len(cells.columns[0]), len(cells.columns)
        self.names = cells.names
        self.header = original if is_frame(original) else np.empty((0, self.n_columns))

    @property
    def kinds(self) -> tuple[str, ...]:
        """For each column, "label" (text, boolean, categorical), "integer" (whole numbers of any dtype) or "real"."""
        return tuple(column.kind for column in self._columns)

    def is_two_valued(self, column: int) -> bool:
        """Tell whether a column of numbers has exactly two distinct values, gaps apart."""
        own = self._columns[column]
        return isinstance(own, Numbers) and own.is_two_valued()

    def labels(self, column: int) -> Array:
        """Return a column's sorted distinct values, without the missing ones."""
        return self._columns[column].encoded.labels

    def codes(self, column: int, labels: Any) -> Array:
        """Return each row's index in `labels` as int64: -1 if it is missing, and `len(labels)` if it is unseen."""
        encoded = self._columns[column].encoded
        text.check_unseen(encoded, labels)
        return encoded.codes(labels)

    def unseen(self, column: int, labels: Any) -> list[Any]:
        """Return the distinct values of a column that are not in `labels`."""
        encoded = self._columns[column].encoded
        return encoded.labels[encoded.positions(labels) == len(labels)].tolist()

    def numbers(self, labels: Sequence[Any] | None = None) -> Array:
        """Return the table as float64 of shape (n_rows, n_columns), in C order, with NaN where a value is missing.

        `labels` has an entry for each column: None to take its numbers, or the labels by which to encode it.
        """
        labels = [None] * self.n_columns if labels is None else labels
        if self._block is not None and all(known is None for known in labels):
            return np.ascontiguousarray(self._block, dtype=np.float64)
        values = np.empty((self.n_rows, self.n_columns))
        for j, (column, known) in enumerate(zip(self._columns, labels, strict=True)):
            values[:, j] = (
                column.numbers() if known is None else np.where(column.missing(), np.nan, self.codes(j, known))
            )
        return values

    def restore(self, result: Array) -> Any:
        """Arrange a result of shape (n_rows, ...) as the caller arranged the rows."""
        if self._layout.form == "list":
            return [result[start:stop] for start, stop in pairwise(self.offsets.tolist())]
        if self._layout.form == "stack":
            return result.reshape(len(self.offsets) - 1, self.offsets[1], *result.shape[1:])
        if self._layout.order is None:
            return result
        restored = np.empty_like(result)
        restored[self._layout.order] = result
        return restored

    def align(self, per_row: Any, name: str = "symbols") -> "Table":
        """Read one value for each row, given in the caller's layout, as a one-column table in this table's order."""
        cells = self._read_nested(per_row, name) if self._is_nested(per_row) else from_one(per_row, name)
        shape = (len(cells.columns[0]), len(cells.columns))
        if shape != (self.n_rows, 1):
            raise ValueError(
                f"{name} needs one value for each of the {self.n_rows} rows of X, but has {shape[0]} row(s) and "
                f"{shape[1]} column(s). Put NaN or None where a value is unknown."
            )
        return Table(cells, self._layout)

    def _is_nested(self, per_row: Any) -> bool:
        """Tell whether `per_row` comes in one piece for each sequence."""
        if self._layout.form == "rows" or not isinstance(per_row, list | tuple | np.ndarray):
            return False
        return len(per_row) == len(self.offsets) - 1 and (is_sequence(per_row[0]) or type(per_row[0]) is list)

    def _read_nested(self, per_row: Any, name: str) -> Cells:
        cells, lengths = from_many([as_array(item, name) for item in per_row], name)
        expected = np.diff(self.offsets)
        if (lengths != expected).any():
            i = (lengths != expected).argmax()
            raise ValueError(
                f"{name}[{i}] needs one value for each of the {expected[i]} rows of X[{i}], not {lengths[i]}."
            )
        return cells

    def check_length(self, y: Any) -> None:
        """Refuse a `y` that has neither a value for each row nor one for each item of a list."""
        checks.check_y(y, self.n_rows, self.n_rows if self._layout.form == "rows" else len(self.offsets) - 1)

    def check_columns(self, states: Any) -> None:
        """Warn of labels for which a result with a column for each of `states` has none."""
        if unseen := self.unseen(0, states):
            warnings.warn(
                f"X holds {show(unseen)}, which training did not show, so the probabilities have no such column, and "
                "the columns of different folds do not line up. To keep them the same, declare all the labels: "
                "model=CategoricalChain(states=...).",
                UserWarning,
                stacklevel=3,
            )

    def check_for_fit(self, y: Any = None, *, declared: bool = False) -> None:
        """Refuse training data that was probably not meant as it reads.

        `y` is checked only for its length. `declared` says that the user listed the labels, which are then trusted.
        """
        one_table = self._layout.form == "rows"
        self.check_length(y)
        checks.check_names(self._columns, self.names)
        checks.check_observed(self._columns)
        if one_table and len(self.offsets) - 1 in (1, self.n_rows):
            checks.check_not_wide(self._columns)
        checks.check_variables(self._columns, self.names, self.offsets)
        if not declared:
            for column in self._columns:
                text.check_text(column)
            checks.check_one_header(self._columns, self.names)
