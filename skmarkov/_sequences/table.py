"""What the estimators see of their input: columns, sequence offsets, and the way back to the caller's layout."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest
from typing import Any, Literal

import numpy as np

from skmarkov._sequences import checks, text, times
from skmarkov._sequences.cells import Cells, as_array, from_many, from_one, is_frame, is_sequence
from skmarkov._sequences.columns import Labels, Numbers, show
from skmarkov._typing import Array


@dataclass(frozen=True, eq=False)
class Layout:
    """How the caller arranged the sequences: as the rows of one table, as a list, or as a 3-D stack."""

    offsets: Array
    form: Literal["rows", "list", "stack"] = "rows"
    order: Array | None = None  # the caller's row for each of ours, if sequences were interleaved or rows left out
    id_column: Any = None  # of a long frame, as a narwhals Series

    @property
    def n_given(self) -> int:
        """The number of the caller's rows, with the empty ones of a long frame."""
        return int(self.offsets[-1]) if self.id_column is None else len(self.id_column)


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

    def __init__(self, cells: Cells, layout: Layout, original: Any = None, indexes: Sequence[Any] = ()) -> None:
        order = layout.order
        self._layout = layout
        self._columns = cells.columns if order is None else [column.take(order) for column in cells.columns]
        self._block = cells.block if order is None else None
        self._indexes = indexes if all(index is not None for index in indexes) else ()
        self.offsets = layout.offsets
        self.n_rows = len(self._columns[0])
        self.n_columns = len(self._columns)
        self.names = cells.names
        self.header = original if is_frame(original) else np.empty((0, self.n_columns))

    @property
    def ids(self) -> Array | None:
        """The id of each sequence of a long frame, as objects; otherwise None."""
        layout = self._layout
        if layout.id_column is None:
            return None
        first_rows = self.offsets[:-1] if layout.order is None else layout.order[self.offsets[:-1]]
        ids = layout.id_column[first_rows].to_list()
        return np.fromiter((value.strip() if isinstance(value, str) else value for value in ids), object)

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
        shape = (self._layout.n_given, *result.shape[1:])
        gap = np.nan if result.dtype.kind in "iuf" else None
        restored = np.empty(shape, result.dtype) if shape == result.shape else np.full(shape, gap)
        restored[self._layout.order] = result
        return restored

    def align(self, per_row: Any, name: str = "symbols") -> "Table":
        """Read one value for each row, given in the caller's layout, as a one-column table in this table's order."""
        cells = self._read_nested(per_row, name) if self._is_nested(per_row) else from_one(per_row, name)
        shape = (len(cells.columns[0]), len(cells.columns))
        if shape != (self._layout.n_given, 1):
            raise ValueError(
                f"{name} needs one value for each of the {self._layout.n_given} rows of X, but has {shape[0]} row(s) "
                f"and {shape[1]} column(s). Put NaN or None where a value is unknown."
            )
        return Table(cells, self._layout)

    def _is_nested(self, per_row: Any) -> bool:
        """Tell whether `per_row` comes in one piece for each sequence."""
        if self._layout.form == "rows" or not isinstance(per_row, list | tuple | np.ndarray):
            return False
        if len(per_row) != len(self.offsets) - 1:
            return False
        return all(item is None or is_sequence(item) or type(item) is list for item in per_row)

    def _read_nested(self, per_row: Any, name: str) -> Cells:
        expected = np.diff(self.offsets)
        pieces = [np.full(n, np.nan) if item is None else item for item, n in zip(per_row, expected, strict=True)]
        cells, lengths = from_many([as_array(piece, name) for piece in pieces], name)
        if (lengths != expected).any():
            i = (lengths != expected).argmax()
            raise ValueError(
                f"{name}[{i}] needs one value for each of the {expected[i]} rows of X[{i}], not {lengths[i]}."
            )
        return cells

    def check_length(self, y: Any) -> None:
        """Refuse a `y` that has neither a value for each row nor one for each item of a list."""
        shape = (len(y),) if isinstance(y, list | tuple) else y.shape if hasattr(y, "shape") else np.asarray(y).shape
        n_rows = self._layout.n_given
        if shape[:1] not in ((n_rows,), (n_rows if self._layout.form == "rows" else len(self.offsets) - 1,)):
            raise ValueError(
                f"The second argument of fit is y, which is ignored but must be as long as X: X has {n_rows} rows and "
                f"y has shape {shape}. It does not take the lengths of sequences. For several sequences, pass a data "
                "frame with sequence_column set to its column of ids, or a list of arrays: "
                "fit(np.split(X, np.cumsum(lengths)[:-1]))."
            )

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
        """Refuse training data that cannot be meant as they read, and warn of those that seldom are.

        `declared` says that the user listed the labels, which are then trusted.
        """
        for doubt in chain(self._doubt_table(y), self._doubt_columns(declared)):
            if not isinstance(doubt, Warning):
                raise doubt
            warnings.warn(doubt, stacklevel=3)

    def _doubt_table(self, y: Any) -> Iterator[Exception]:
        if y is not None:
            self.check_length(y)
            yield UserWarning(
                "The second argument of fit, y, is ignored: the model learns from X alone. Known hidden states go in "
                "GibbsPosteriorSFT.fit(X, symbols=...), and further variables in the columns of X."
            )
        is_one_table = self._layout.form == "rows"
        frame = self.header if is_frame(self.header) else None
        if frame is not None and is_one_table:
            yield from checks.doubt_counts(frame)
        if self.names:
            yield from checks.doubt_header(self._columns, self.names, frame)
        for column in self._columns:
            yield from checks.doubt_empty(column)
        if is_one_table and len(self.offsets) - 1 in (1, self.n_rows):
            yield from checks.doubt_wide(self._columns, self.names)
        yield from times.doubt_spacing(self._indexes, self.offsets)

    def _doubt_columns(self, declared: bool) -> Iterator[Exception]:
        for column, name in zip_longest(self._columns, self.names or ()):
            if isinstance(column, Labels) and column.is_text and not (declared or column.declared):
                yield from text.Text(column, name, self.offsets).doubts()
            if name is not None:
                yield from checks.doubt_bookkeeping(column, name, self.offsets, is_alone=self.n_columns == 1)
            if name is not None and isinstance(column, Numbers):
                yield from checks.doubt_total(column)
