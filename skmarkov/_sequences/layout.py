"""Which of the caller's rows form which sequence, and the way back."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from skmarkov._sequences.columns import MISSING, Column, Labels, expand
from skmarkov._typing import Array


@dataclass(frozen=True, eq=False)
class Layout:
    """How the caller arranged the sequences: as the rows of one table, as a list, or as a 3-D stack.

    Attributes
    ----------
    offsets : ndarray of shape (n_sequences + 1,)
        Where each sequence starts among our rows.
    form : {"rows", "list", "stack"}
    order : ndarray of shape (n_rows,), optional
        The caller's row for each of ours, if they differ; -1 for a skipped step that we inserted.
    given : ndarray, optional
        With `order`, where each piece of the caller's container starts among the caller's rows.
    """

    offsets: Array
    form: Literal["rows", "list", "stack"] = "rows"
    order: Array | None = None
    given: Array | None = None

    @property
    def pieces(self) -> Array:
        return self.offsets if self.given is None else self.given

    @property
    def n_given(self) -> int:
        return int(self.pieces[-1])

    def source(self, rows: Any) -> Any:
        """Return the caller's rows for some of ours."""
        return rows if self.order is None else self.order[rows]

    def describe(self, row: int) -> str:
        """Return what messages call one of the caller's rows."""
        if self.form == "rows":
            return f"row {row} of X"
        piece = np.searchsorted(self.pieces, row, side="right") - 1
        return f"row {row - self.pieces[piece]} of X[{piece}]"

    def arrange(self, column: Column) -> Column:
        """Put a column of the caller's rows in our order."""
        if self.order is None:
            return column
        return expand(column, self.order) if self.order.min() == MISSING else column.take(self.order)

    def restore(self, result: Array) -> Any:
        """Arrange a result of shape (n_rows, ...) as the caller arranged the rows, with gaps for those left out."""
        if self.order is not None:
            is_given = self.order != MISSING
            shape = (self.n_given, *result.shape[1:])
            gap = np.nan if result.dtype.kind in "iuf" else None
            restored = np.empty(shape, result.dtype) if is_given.sum() == self.n_given else np.full(shape, gap)
            restored[self.order[is_given]] = result if is_given.all() else result[is_given]
            result = restored
        if self.form == "list":
            return [result[start:stop] for start, stop in pairwise(self.pieces.tolist())]
        if self.form == "stack":
            return result.reshape(len(self.pieces) - 1, self.pieces[1], *result.shape[1:])
        return result

    def keeping(self, is_kept: Array) -> "Layout":
        """Leave out some of our rows."""
        rows = np.flatnonzero(is_kept)
        return self._rearranged(np.searchsorted(rows, self.offsets), self.source(rows))

    def grouped(self, ids: Labels) -> "Layout":
        """Split one table into sequences, in the order in which their ids, given for our rows, first appear."""
        starts = np.append(0, np.flatnonzero(np.diff(ids.index)) + 1)
        if len(starts) == np.count_nonzero(np.bincount(ids.index[starts])):
            return replace(self, offsets=np.append(starts, len(ids)))
        first_rows = np.full(len(ids.labels), len(ids))
        np.minimum.at(first_rows, ids.index[starts], starts)
        ranks = np.argsort(np.argsort(first_rows))
        sequence = ranks.astype(np.min_scalar_type(len(ranks)))[ids.index]  # narrow integers sort in linear time
        rows = np.argsort(sequence, kind="stable")
        return self._rearranged(np.append(0, np.cumsum(np.bincount(sequence))), self.source(rows))

    def spread(self, n_steps: Array) -> "Layout":
        """Insert the skipped steps, given how many steps lead from each of our rows to the next."""
        if n_steps.max() == 1:
            return self
        places = np.append(0, np.cumsum(n_steps))
        order = np.full(places[-1], MISSING)
        order[places[:-1]] = self.source(np.arange(len(n_steps)))
        return self._rearranged(places[self.offsets], order)

    def carried(self) -> "Layout":
        """Return the layout in which an inserted step repeats the row before it."""
        if self.order is None:
            return self
        latest = np.maximum.accumulate(np.where(self.order == MISSING, 0, np.arange(len(self.order))))
        return replace(self, order=self.order[latest])

    def _rearranged(self, offsets: Array, order: Array) -> "Layout":
        return Layout(offsets, self.form, order, self.pieces)
