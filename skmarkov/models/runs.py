"""Stretches of rows with no gap: the only view of the data that a chain model has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skmarkov._typing import Array

NO_ROWS = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Runs:
    """Encoded rows, cut wherever no transition joins two of them.

    Attributes
    ----------
    values : ndarray of shape (n_rows, ...)
    offsets : ndarray of shape (n_sequences + 1,)
    starts, stops : ndarray of shape (n_runs,)
        Run i is rows ``starts[i]:stops[i]``.
    fresh : ndarray of shape (n_runs,)
        The first row of each run's sequence that an earlier call of ``partial_fit`` has not counted.
    opens : ndarray of bool, of shape (n_runs,)
        Whether nothing was observed before the run in its sequence.
    labels : ndarray, optional
        What the values stand for, if they are codes.
    weights : ndarray of shape (n_runs,), optional
        How many times each run occurred.
    """

    values: Array
    offsets: Array
    starts: Array
    stops: Array
    fresh: Array
    opens: Array
    labels: Any = None
    weights: Array | None = None

    def spans(self, depth: int) -> tuple[Array, Array]:
        """Return the starts and stops of the stretches of uncounted rows that have `depth` rows before them."""
        starts = np.maximum(self.starts + depth, self.fresh)
        return starts[starts < self.stops], self.stops[starts < self.stops]

    def steps(self, depth: int) -> Array:
        """Return the uncounted rows that have `depth` rows before them in their run."""
        return self.rows(*self.spans(depth))

    def step_weights(self, depth: int) -> Array | None:
        """Return the weight of each of `steps`, if there are weights."""
        if self.weights is None:
            return None
        return self.weights.repeat(np.maximum(self.stops - np.maximum(self.starts + depth, self.fresh), 0))

    def counted(self) -> "Runs":
        """Return the runs as far as an earlier call of ``partial_fit`` saw them."""
        kept = self.starts < self.fresh
        stops = np.minimum(self.stops, self.fresh)[kept]
        return Runs(self.values, self.offsets, self.starts[kept], stops, stops, self.opens[kept], self.labels)

    @staticmethod
    def rows(starts: Array, stops: Array) -> Array:
        """Return the rows of all the stretches ``starts[i]:stops[i]``."""
        lengths = stops - starts
        return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)

    def by_depth(self, order: int) -> Iterator[tuple[int, Array]]:
        """Yield each length of context up to `order`, with the rows whose context is just that long."""
        for depth in range(order):
            yield depth, (self.starts + depth)[self.starts + depth < self.stops]
        yield order, self.steps(order)

    def by_history(self, order: int) -> Iterator[tuple[int, Array]]:
        """Like `by_depth` for the row after each row, whose context ends with it. Every row is yielded once."""
        is_blind = np.ones(len(self.values), bool)
        for depth, rows in self.by_depth(order - 1) if order else ():
            is_blind[rows] = False
            yield depth + 1, rows
        yield 0, np.flatnonzero(is_blind)

    def windows(self, rows: Array, length: int) -> Array:
        """Return the `length` values that end at each of `rows`, oldest first: (n, length, ...)."""
        return self.values[rows[:, None] + np.arange(1 - length, 1)]

    def openings(self, length: int) -> Array:
        """Return the first `length` values (n, length, ...) of the sequences, if they were not counted before."""
        return self.windows(self.starts[self.has_opening(length)] + length - 1, length)

    def has_opening(self, length: int) -> Array:
        """Tell which runs give one of the `openings`."""
        ends = self.starts + length
        return self.opens & (self.fresh < ends) & (ends <= self.stops)

    def origins(self, depth: int) -> Array:
        """Return the value from which each run takes its first step of this depth, if it was not counted before."""
        first = self.starts + depth
        return self.values[first[(self.fresh <= first) & (first < self.stops)] - 1]

    def history(self, sequence: int, order: int) -> tuple[Array, int]:
        """Return up to `order` last observed values of a sequence, and how many missing rows follow them."""
        start, stop = self.offsets[sequence : sequence + 2]
        last = np.searchsorted(self.starts, stop) - 1
        if last < 0 or self.starts[last] < start:
            return self.values[:0], 0
        end = self.stops[last]
        return self.values[max(self.starts[last], end - order) : end], int(stop - end)


@dataclass(frozen=True, eq=False)
class Cuts:
    """Where rows do not follow from the rows before them, apart from missing values.

    Attributes
    ----------
    offsets : ndarray of shape (n_sequences + 1,)
    carried : int or ndarray of shape (n_sequences,)
        How many rows at the head of each sequence only give context, having been counted before.
    is_whole : ndarray of bool, of shape (n_sequences,), optional
        Whether each sequence shows all that was ever observed of it. True by default.
    breaks : ndarray
        Rows that the model cannot reach from the row before.
    weights : ndarray of shape (n_sequences,), optional
        How many times each sequence occurred.
    """

    offsets: Array
    carried: Any = 0
    is_whole: Array | None = None
    breaks: Array | None = None
    weights: Array | None = None

    @property
    def fresh(self) -> Array:
        """The first row of each sequence that was not counted before."""
        return self.offsets[:-1] + self.carried

    def apply(self, values: Array, missing: Array, labels: Array | None = None) -> Runs:
        """Cut `values` into runs, leaving out the rows `missing`."""
        edges = np.unique(np.r_[self.offsets, missing, missing + 1, NO_ROWS if self.breaks is None else self.breaks])
        is_run = ~np.isin(edges[:-1], missing, assume_unique=True)
        starts, stops = edges[:-1][is_run], edges[1:][is_run]
        sequence = np.searchsorted(self.offsets, starts, side="right") - 1
        opens = np.diff(sequence, prepend=-1) > 0
        if self.is_whole is not None:
            opens &= self.is_whole[sequence]
        weights = None if self.weights is None else self.weights[sequence]
        return Runs(values, self.offsets, starts, stops, self.fresh[sequence], opens, labels, weights)


def missing_rows(numbers: Array) -> Array:
    """Return the rows of `numbers` (n, n_columns) that hold a NaN."""
    return np.flatnonzero(np.isnan(numbers).any(1)) if np.isnan(numbers.min()) else NO_ROWS


def blocks(rows: Array, width: int) -> Iterator[Array]:
    """Split `rows` so that an array with `width` numbers for each row stays in the cache."""
    size = max(16, 2**17 // max(width, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))
