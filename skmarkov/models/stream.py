"""The last rows of each sequence, from which ``partial_fit`` carries on."""

from dataclasses import dataclass

import numpy as np

from skmarkov._sequences import Table
from skmarkov._sequences.cells import Cells
from skmarkov._sequences.columns import Column, Labels, Numbers, as_column
from skmarkov._sequences.table import Layout
from skmarkov._typing import Array
from skmarkov.models.runs import Cuts
from skmarkov.models.words import find

_NONE = np.array(None)


@dataclass(frozen=True, eq=False)
class Tails:
    """The last `depth` rows of the sequences that may go on.

    Attributes
    ----------
    ids : ndarray of shape (n_sequences,)
    rows : ndarray of object, of shape (n_sequences, depth, n_columns)
        None where a value is missing or the sequence is shorter.
    is_whole : ndarray of bool, of shape (n_sequences,)
        Whether these are all the rows of the sequence.
    """

    ids: Array
    rows: Array
    is_whole: Array

    @classmethod
    def empty(cls, depth: int, n_columns: int) -> "Tails":
        """Return the tails of no sequence."""
        return cls(np.empty(0, object), np.empty((0, depth, n_columns), object), np.empty(0, bool))

    def _positions(self, ids: Array) -> Array:
        """Return where each id stands among ours, or -1."""
        order = np.argsort(self.ids)
        return np.append(order, -1)[find(self.ids[order], ids)]

    def join(self, table: Table, ids: Array | None) -> tuple[Table, Cuts]:
        """Put each sequence's tail before its new rows. Sequences without `ids` are new."""
        depth = self.rows.shape[1]
        if ids is None or not depth or (known := self._positions(ids)).max() < 0:
            return table, Cuts(table.offsets)
        heads = np.r_[self.rows, np.full((1, *self.rows.shape[1:]), None)][known].reshape(-1, table.n_columns)
        places, offsets = table.offsets[:-1].repeat(depth), table.offsets + depth * np.arange(len(table.offsets))
        columns = [_insert(column, places, heads[:, j]) for j, column in enumerate(table._columns)]
        return Table(Cells(columns), Layout(offsets)), Cuts(offsets, depth, np.append(self.is_whole, True)[known])

    def after(self, table: Table, cuts: Cuts, ids: Array | None) -> "Tails":
        """Return the tails after the rows of a joined table."""
        if ids is None:
            return self
        rows = table.offsets[1:, None] + np.arange(-self.rows.shape[1], 0)
        last = np.stack([_objects(column.take(np.maximum(rows, 0).ravel())) for column in table._columns], axis=1)
        last = last.reshape(*rows.shape, table.n_columns)
        last[rows < table.offsets[:-1, None]] = None
        is_whole = np.diff(table.offsets) - cuts.carried < self.rows.shape[1]
        if cuts.is_whole is not None:  # nothing observed may have slid out of the tail
            is_seen = ~table._columns[0].missing()
            kept = np.not_equal(last[..., 0], _NONE).sum(1)
            is_whole = cuts.is_whole & (np.add.reduceat(is_seen, table.offsets[:-1], dtype=np.intp) == kept)
        others = np.setdiff1d(np.arange(len(self.ids)), self._positions(ids))
        return Tails(
            np.r_[self.ids[others], ids], np.r_[self.rows[others], last], np.r_[self.is_whole[others], is_whole]
        )


def _objects(column: Column) -> Array:
    values = (
        column.values if isinstance(column, Numbers) else np.append(column.labels.astype(object), _NONE)[column.index]
    )
    return np.where(column.missing(), _NONE, values.astype(object))


def _insert(column: Column, places: Array, values: Array) -> Column:
    head = as_column(column.title, values, declared=True)
    if isinstance(column, Numbers) and isinstance(head, Numbers):
        dtype = np.result_type(column.values, head.values)
        return Numbers(column.title, np.insert(column.values.astype(dtype, copy=False), places, head.values))
    parts = [part.encoded for part in (column, head) if not part.missing().all()] or [column.encoded]
    if len({part.labels.dtype.kind in "US" for part in parts}) > 1:
        raise ValueError(f"{column.title} must hold text in every call of partial_fit, or in none.")
    labels = np.unique(np.concatenate([part.labels for part in parts]))
    return Labels(column.title, labels, np.insert(column.encoded.codes(labels), places, head.encoded.codes(labels)))
