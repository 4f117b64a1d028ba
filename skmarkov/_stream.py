"""The last rows of each sequence, from which ``partial_fit`` carries on."""

from dataclasses import dataclass, replace

import numpy as np

from skmarkov._checks import check_numbers
from skmarkov._sequences import Sequences
from skmarkov._sequences.cells import Cells
from skmarkov._sequences.clock import MAX_SKIPPED
from skmarkov._sequences.columns import MISSING, Column, Labels, Numbers, as_column
from skmarkov._sequences.sequences import Layout
from skmarkov._sequences.times import within
from skmarkov._typing import Array
from skmarkov.models.runs import Cuts, Runs
from skmarkov.models.words import find

_OFF_GRID = 0.15  # of a step; months, which differ in length, need this much
_NONE = np.array(None)


@dataclass(frozen=True, eq=False)
class Tails:
    """The last rows of the sequences that may go on.

    Attributes
    ----------
    ids : ndarray of shape (n_sequences,)
    rows : ndarray of object, of shape (n_rows, n_columns + n_covariates)
        None where a value is missing.
    offsets : ndarray of shape (n_sequences + 1,)
        Tail i is rows ``offsets[i]:offsets[i + 1]``.
    is_whole : ndarray of bool, of shape (n_sequences,)
        Whether these are all the rows that were observed of the sequence.
    clock : ndarray of shape (n_rows, 2), optional
        With times, that of each row, and whether the row stands for a skipped step.
    """

    ids: Array
    rows: Array
    offsets: Array
    is_whole: Array
    clock: Array | None = None

    @classmethod
    def empty(cls, n_columns: int) -> "Tails":
        """Return the tails of no sequence."""
        return cls(np.empty(0, object), np.empty((0, n_columns), object), np.zeros(1, np.intp), np.empty(0, bool))

    def _positions(self, ids: Array) -> Array:
        """Return where each id stands among ours, or -1."""
        order = np.argsort(self.ids)
        return np.append(order, -1)[find(self.ids[order], ids)]

    def _take(self, positions: Array) -> tuple[Array, Array]:
        """Return which rows some tails have, and how many each; none at position -1."""
        lengths = np.append(np.diff(self.offsets), 0)[positions]
        starts = self.offsets[positions]
        return Runs.rows(starts, starts + lengths), lengths

    def join(self, table: Sequences, ids: Array | None) -> tuple[Sequences, Cuts]:
        """Put each sequence's tail, and any steps skipped since, before its new rows. Those without `ids` are new."""
        if ids is None or not len(self.ids) or (known := self._positions(ids)).max() < 0:
            return table, Cuts(table.offsets)
        carried = self._take(known)[1]
        lengths = carried + self._n_skipped(table, known)
        ages = Runs.rows(np.zeros_like(lengths), lengths)
        beyond = np.maximum(ages + 1 - carried.repeat(lengths), 0)  # steps past the end of the tail
        sources = self.offsets[known].repeat(lengths) + ages - beyond
        heads = self.rows[sources]
        heads[beyond > 0, : table.n_columns] = None  # a skipped step keeps only the covariates of the row before
        places = table.offsets[:-1].repeat(lengths)
        offsets = table.offsets + np.append(0, np.cumsum(lengths))
        joined = _with_heads(table, heads[:, : table.n_columns], places, offsets)
        if table.covariates is not None:
            joined.covariates = _with_heads(table.covariates, heads[:, table.n_columns :], places, offsets)
        if self.clock is not None:
            times, was_skipped = self.clock[sources].T
            _add_times(joined, table, places, times + beyond, (was_skipped > 0) | (beyond > 0))
        return joined, Cuts(offsets, carried, np.append(self.is_whole, True)[known])

    def _n_skipped(self, table: Sequences, known: Array) -> Array:
        """Check that each known sequence goes on at a later time; return how many steps of a grid it has skipped."""
        if self.clock is None or table.times is None:
            return np.zeros(len(known), np.intp)
        spans = np.where(known >= 0, table.times[table.offsets[:-1]] - self.clock[self.offsets[known + 1] - 1, 0], 1)
        _refuse(table, spans <= 0, "is no later than", "Pass each row once, in the order of time.")
        if table.elapsed is not None:
            return np.zeros(len(known), np.intp)
        steps = np.round(spans)
        is_off = (abs(spans - steps) > _OFF_GRID) | (steps == 0)
        _refuse(table, is_off, "is no whole number of steps after", "Round the times to the grid of `step`.")
        check_numbers(int(steps.sum()) - len(steps), "Too many steps have no row. Take a larger `step`.", MAX_SKIPPED)
        return steps.astype(np.intp) - 1

    def after(self, table: Sequences, cuts: Cuts, ids: Array, firsts: Array) -> "Tails":
        """Return the tails after the rows of a joined table, of whose sequences the rows from `firsts` on are kept."""
        starts = np.maximum(firsts, table.offsets[:-1])
        kept = Runs.rows(starts, table.offsets[1:])
        columns = table.columns + (table.covariates.columns if table.covariates else [])
        rows = np.stack([_objects(column.take(kept)) for column in columns], axis=1)
        is_whole = starts == table.offsets[:-1]
        if cuts.is_whole is not None:  # nothing observed may have slid out of the tail
            n_seen = np.append(0, np.cumsum(~table.columns[0].missing()))
            is_whole = cuts.is_whole & (n_seen[starts] == n_seen[table.offsets[:-1]])
        others = np.setdiff1d(np.arange(len(self.ids)), self._positions(ids))
        other_rows, lengths = self._take(others)
        clock = None
        if table.times is not None:
            clock = np.column_stack([table.times[kept], table.layout.source(kept) == MISSING])
            clock = clock if self.clock is None else np.concatenate([self.clock[other_rows], clock])
        return Tails(
            np.concatenate([self.ids[others], ids]),
            np.concatenate([self.rows[other_rows].reshape(-1, len(columns)), rows]),
            np.cumsum(np.concatenate([[0], lengths, table.offsets[1:] - starts])),
            np.concatenate([self.is_whole[others], is_whole]),
            clock,
        )


def _refuse(table: Sequences, is_wrong: Array, fault: str, remedy: str) -> None:
    if is_wrong.any():
        where = table.layout.describe(table.layout.source(table.offsets[is_wrong.argmax()]))
        raise ValueError(f"The time in {where} {fault} the last one that its sequence had in an earlier call. {remedy}")


def _with_heads(table: Sequences, heads: Array, places: Array, offsets: Array) -> Sequences:
    columns = [_insert(column, places, heads[:, j]) for j, column in enumerate(table.columns)]
    return Sequences(Cells(columns, table.names), Layout(offsets))


def _add_times(joined: Sequences, table: Sequences, places: Array, times: Array, is_skipped: Array) -> None:
    """Give a joined table the times of its heads and of the new rows, and mark its skipped steps."""
    joined.times = np.insert(np.asarray(table.times), places, times)
    if table.elapsed is not None:
        joined.elapsed = np.append(np.diff(joined.times) * within(joined.offsets), 0.0)
    sources = table.layout.source(np.arange(table.n_rows))
    order = np.insert(sources, places, np.where(is_skipped, MISSING, sources[places]))
    joined.layout = replace(table.layout, offsets=joined.offsets, order=order, given=table.layout.pieces)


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
