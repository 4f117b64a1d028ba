"""The last rows of each sequence, from which ``partial_fit`` carries on."""

from dataclasses import dataclass

import numpy as np

from skmarkov._sequences import Table
from skmarkov._sequences.cells import Cells
from skmarkov._sequences.columns import Column, Labels, Numbers, as_column
from skmarkov._sequences.table import Layout
from skmarkov._typing import Array
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.words import find

_NONE = np.array(None)


@dataclass(frozen=True, eq=False)
class Tails:
    """The last rows of the sequences that may go on.

    Attributes
    ----------
    ids : ndarray of shape (n_sequences,)
    rows : ndarray of object, of shape (n_rows, n_columns)
        None where a value is missing.
    offsets : ndarray of shape (n_sequences + 1,)
        Tail i is rows ``offsets[i]:offsets[i + 1]``.
    is_whole : ndarray of bool, of shape (n_sequences,)
        Whether these are all the rows that were observed of the sequence.
    """

    ids: Array
    rows: Array
    offsets: Array
    is_whole: Array

    @classmethod
    def empty(cls, n_columns: int) -> "Tails":
        """Return the tails of no sequence."""
        return cls(np.empty(0, object), np.empty((0, n_columns), object), np.zeros(1, np.intp), np.empty(0, bool))

    def _positions(self, ids: Array) -> Array:
        """Return where each id stands among ours, or -1."""
        order = np.argsort(self.ids)
        return np.append(order, -1)[find(self.ids[order], ids)]

    def _take(self, positions: Array) -> tuple[Array, Array]:
        """Return the rows of some tails, and how many each has; none at position -1."""
        lengths = np.append(np.diff(self.offsets), 0)[positions]
        starts = self.offsets[positions]
        return self.rows[Runs.rows(starts, starts + lengths)], lengths

    def join(self, table: Table, ids: Array | None) -> tuple[Table, Cuts]:
        """Put each sequence's tail before its new rows. Sequences without `ids` are new."""
        if ids is None or not len(self.ids) or (known := self._positions(ids)).max() < 0:
            return table, Cuts(table.offsets)
        heads, lengths = self._take(known)
        places = table.offsets[:-1].repeat(lengths)
        offsets = table.offsets + np.append(0, np.cumsum(lengths))
        columns = [_insert(column, places, heads[:, j]) for j, column in enumerate(table._columns)]
        return Table(Cells(columns), Layout(offsets)), Cuts(offsets, lengths, np.append(self.is_whole, True)[known])

    def after(self, table: Table, cuts: Cuts, ids: Array, firsts: Array) -> "Tails":
        """Return the tails after the rows of a joined table, of whose sequences the rows from `firsts` on are kept."""
        starts = np.maximum(firsts, table.offsets[:-1])
        kept = Runs.rows(starts, table.offsets[1:])
        rows = np.stack([_objects(column.take(kept)) for column in table._columns], axis=1)
        is_whole = starts == table.offsets[:-1]
        if cuts.is_whole is not None:  # nothing observed may have slid out of the tail
            n_seen = np.append(0, np.cumsum(~table._columns[0].missing()))
            is_whole = cuts.is_whole & (n_seen[starts] == n_seen[table.offsets[:-1]])
        others = np.setdiff1d(np.arange(len(self.ids)), self._positions(ids))
        other_rows, lengths = self._take(others)
        return Tails(
            np.concatenate([self.ids[others], ids]),
            np.concatenate([other_rows, rows]),
            np.cumsum(np.concatenate([[0], lengths, table.offsets[1:] - starts])),
            np.concatenate([self.is_whole[others], is_whole]),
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
