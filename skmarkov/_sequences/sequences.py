"""What the estimators see of their input: columns, sequence offsets, and the way back to the caller's layout."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from skmarkov._sequences import checks, text, times
from skmarkov._sequences.cells import Cells, as_array, from_many, from_one, is_frame, is_sequence
from skmarkov._sequences.columns import Column, Numbers, show
from skmarkov._sequences.layout import Layout
from skmarkov._sequences.roles import find_columns
from skmarkov._typing import Array

_MOST_CODES = 7
_ROWS_FOR_A_CODE = 10


class Sequences:
    """Rows grouped by sequence, oldest first.

    Arrays that it returns may share memory with the caller's data, so never write to them.

    Attributes
    ----------
    offsets : ndarray of shape (n_sequences + 1,)
        Sequence i is rows ``offsets[i]:offsets[i + 1]``. None is empty.
    n_rows, n_columns : int
        The size, without the columns of ids, times and covariates.
    names : list of str or None
        The names of the columns, if they had any.
    header : data frame or ndarray
        Has the caller's columns, for ``validate_data(estimator, header, skip_check_array=True)``.
    covariates : Sequences or None
        The inputs of the same rows. A skipped step repeats those of the row before.
    times : ndarray of shape (n_rows,) or None
        When each row was seen. Dates are days since 1970, and on a grid the unit is a step.
    elapsed : ndarray of shape (n_rows,) or None
        With times but no grid, the time from each row to the next of its sequence, and 0 at the last.
    weights : ndarray of shape (n_sequences,) or None
        How often each sequence occurred.
    known : Sequences or None
        The hidden symbol of the rows where it is known.
    """

    covariates: "Sequences | None" = None
    times: Array | None = None
    elapsed: Array | None = None
    weights: Array | None = None
    known: "Sequences | None" = None
    keys: Sequence[Any] = ()  # of the caller's columns, if some have a role
    inputs: Mapping[int, tuple[str, Column]] = {}  # by the caller's position, in the caller's order of rows
    all_inputs: Sequence[str] = ()  # of a table of inputs, the names of all that were read with it
    id_column: Any = None  # of a long frame, as a narwhals Series
    indexes: Sequence[Any] = ()  # pandas' indexes of times, end to end

    def __init__(self, cells: Cells, layout: Layout, header: Any = None) -> None:
        self.layout = layout
        self.columns = [layout.arrange(column) for column in cells.columns]
        self.offsets = layout.offsets
        self.n_rows = len(self.columns[0])
        self.n_columns = len(self.columns)
        self.names = cells.names
        self.header = np.empty((0, self.n_columns)) if header is None else header
        self._block = cells.block if layout.order is None else None

    @property
    def ids(self) -> Array | None:
        """The id of each sequence of a long frame, as objects; otherwise None."""
        if self.id_column is None:
            return None
        ids = self.id_column[self.layout.source(self.offsets[:-1])].to_list()
        return np.fromiter((value.strip() if isinstance(value, str) else value for value in ids), object)

    @property
    def kinds(self) -> tuple[str, ...]:
        """For each column, "label" (text, boolean, categorical), "integer" (whole numbers of any dtype) or "real"."""
        return tuple(column.kind for column in self.columns)

    def inputs_named(self, wanted: Any) -> "Sequences":
        """Return some of the columns that were read as inputs. A skipped step repeats the row before."""
        names, columns = zip(*(self.inputs[at] for at in find_columns(wanted, self.keys, "covariates")), strict=True)
        table = Sequences(Cells(list(columns), list(names)), self.layout.carried())
        table.all_inputs = [name for name, _ in self.inputs.values()]
        return table

    def is_seen(self, columns: list[int]) -> Array:
        """Tell which rows have a value in any of these columns."""
        return ~np.all([self.columns[column].missing() for column in columns], axis=0)

    def is_two_valued(self, column: int) -> bool:
        """Tell whether a column of numbers has exactly two distinct values, gaps apart."""
        own = self.columns[column]
        return isinstance(own, Numbers) and own.takes_few_values(2)

    def holds_codes(self, column: int) -> bool:
        """Tell whether a column holds a few whole numbers, and so many rows that they are likely all that it takes."""
        own = self.columns[column]
        most = min(_MOST_CODES, self.n_rows // _ROWS_FOR_A_CODE)
        return isinstance(own, Numbers) and own.kind == "integer" and own.takes_few_values(most)

    def labels(self, column: int) -> Array:
        """Return a column's sorted distinct values, without the missing ones."""
        return self.columns[column].encoded.labels

    def codes(self, column: int, labels: Any) -> Array:
        """Return each row's index in `labels` as int64: -1 if it is missing, and `len(labels)` if it is unseen."""
        encoded = self.columns[column].encoded
        text.check_unseen(encoded, labels)
        return encoded.codes(labels)

    def unseen(self, column: int, labels: Any) -> list[Any]:
        """Return the distinct values of a column that are not in `labels`."""
        encoded = self.columns[column].encoded
        return encoded.labels[encoded.positions(labels) == len(labels)].tolist()

    def numbers(self, labels: Sequence[Any] | None = None) -> Array:
        """Return the table as float64 of shape (n_rows, n_columns), in C order, with NaN where a value is missing.

        `labels` has an entry for each column: None to take its numbers, or the labels by which to encode it.
        """
        labels = [None] * self.n_columns if labels is None else labels
        if self._block is not None and all(known is None for known in labels):
            return np.ascontiguousarray(self._block, dtype=np.float64)
        values = np.empty((self.n_rows, self.n_columns))
        for j, (column, known) in enumerate(zip(self.columns, labels, strict=True)):
            values[:, j] = (
                column.numbers() if known is None else np.where(column.missing(), np.nan, self.codes(j, known))
            )
        return values

    def restore(self, result: Array) -> Any:
        """Arrange a result of shape (n_rows, ...) as the caller arranged the rows."""
        return self.layout.restore(result)

    def align(self, per_row: Any, name: str = "symbols") -> "Sequences":
        """Read one value for each row, given in the caller's layout, as a one-column table in this table's order."""
        cells = self._read_nested(per_row, name) if self._is_nested(per_row) else from_one(per_row, name)
        shape = (len(cells.columns[0]), len(cells.columns))
        if shape != (self.layout.n_given, 1):
            raise ValueError(
                f"{name} needs one value for each of the {self.layout.n_given} rows of X, but has {shape[0]} row(s) "
                f"and {shape[1]} column(s). Put NaN or None where a value is unknown."
            )
        return Sequences(cells, self.layout)

    def _is_nested(self, per_row: Any) -> bool:
        """Tell whether `per_row` comes in one piece for each sequence."""
        if self.layout.form == "rows" or not isinstance(per_row, list | tuple | np.ndarray):
            return False
        if len(per_row) != len(self.offsets) - 1:
            return False
        return all(item is None or is_sequence(item) or type(item) is list for item in per_row)

    def _read_nested(self, per_row: Any, name: str) -> Cells:
        expected = np.diff(self.layout.pieces)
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
        n_rows = self.layout.n_given
        if shape[:1] not in ((n_rows,), (n_rows if self.layout.form == "rows" else len(self.offsets) - 1,)):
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

    def check_for_fit(self, y: Any = None, *, declared: bool = False, are_variables: bool = False) -> None:
        """Refuse training data that cannot be meant as they read, and warn of those that seldom are.

        `declared` says that the user listed the labels, which are then trusted. `are_variables` says that the model
        expects columns which share their values, so that they are no wide panel.
        """
        for doubt in chain(self._doubt_table(y, are_variables), self._doubt_columns(declared)):
            if not isinstance(doubt, Warning):
                raise doubt
            warnings.warn(doubt, stacklevel=3)

    def _doubt_table(self, y: Any, are_variables: bool) -> Iterator[Exception]:
        if y is not None:
            self.check_length(y)
            yield UserWarning(
                "The second argument of fit, y, is ignored: the model learns from X alone. Known hidden states go in "
                "GibbsPosteriorSFT.fit(X, symbols=...), and inputs in columns of X that `covariates` names."
            )
        is_one_table = self.layout.form == "rows"
        frame = self.header if is_frame(self.header) else None
        if frame is not None and is_one_table and frame.shape[1] == self.n_columns:
            yield from checks.doubt_counts(frame)
        if self.names:
            yield from checks.doubt_header(self.columns, self.names, frame)
        for column in self.columns:
            yield from checks.doubt_empty(column)
        if is_one_table and len(self.offsets) - 1 in (1, self.n_rows) and not are_variables:
            yield from checks.doubt_wide(self.columns, self.names)
        yield from text.doubt_ids(self.ids)
        yield from times.doubt_spacing(self.indexes, self.offsets)

    def _doubt_columns(self, declared: bool) -> Iterator[Exception]:
        for _, column in self.inputs.values():
            yield from text.doubts(self.layout.arrange(column), None, self.offsets)
        for column, name in zip_longest(self.columns, self.names or ()):
            if not declared:
                yield from text.doubts(column, name, self.offsets)
            if name is not None:
                yield from checks.doubt_bookkeeping(column, name, self.offsets, is_alone=self.n_columns == 1)
            if name is not None and isinstance(column, Numbers):
                yield from checks.doubt_total(column)
