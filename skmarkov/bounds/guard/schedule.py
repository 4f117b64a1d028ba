"""Which steps a guard reads. The choice rests on how many came before, never on their values."""

from typing import NamedTuple

import numpy as np

from skmarkov._typing import Array
from skmarkov.models.runs import Runs

STRETCH = 1 << 12
MOST_READ = 2**31 - 1  # so that counts fit in 32 bits


class Share(NamedTuple):
    """All of the first `head` steps, and then one stretch of steps in `every`."""

    head: int
    every: int

    def of(self, starts: Array, stops: Array, n_before: int) -> tuple[Array, Array]:
        """Return the parts of the spans ``starts[i]:stops[i]`` that are in the share."""
        ends = n_before + np.cumsum(stops - starts)
        if not len(ends) or ends[-1] <= self.head:
            return starts, stops
        marks = np.arange(max(self.head, (n_before // STRETCH + 1) * STRETCH), ends[-1], STRETCH)
        edges = np.union1d(np.append(ends, n_before), marks)
        is_read = (edges[:-1] < self.head) | (edges[:-1] // STRETCH % self.every == 0)
        is_read &= edges[1:] < MOST_READ
        first = edges[:-1][is_read]
        span = np.searchsorted(ends, first, side="right")
        rows = stops[span] - (ends[span] - first)
        return rows, rows + np.diff(edges)[is_read]


class Spans(NamedTuple):
    """Rows ``starts[i]:stops[i]`` to read.

    Row t stands at place ``t - origins[i]`` of its sequence, and row ``t - lags[i]`` at the same place of the sequence
    before. The lag is 0 if there is none.
    """

    starts: Array
    stops: Array
    origins: Array
    lags: Array

    @property
    def n_rows(self) -> int:
        return int((self.stops - self.starts).sum())

    def part(self, steps: slice) -> "Spans":
        """Return the spans of a slice of the rows."""
        ends = np.cumsum(self.stops - self.starts)
        kept = slice(np.searchsorted(ends, steps.start, side="right"), np.searchsorted(ends, steps.stop) + 1)
        row_of_zero = self.stops[kept] - ends[kept]
        starts = np.maximum(self.starts[kept], row_of_zero + steps.start)
        stops = np.minimum(self.stops[kept], row_of_zero + steps.stop)
        return Spans(starts, stops, self.origins[kept], self.lags[kept])


class Progress(NamedTuple):
    """How many steps a guard was offered and has read, and the place that a continued sequence has reached."""

    n_offered: int = 0
    n_read: int = 0
    place: int = 0

    def origins(self, runs: Runs) -> Array:
        """Return the row, which may lie before the first, that stands at place 0 of each sequence."""
        fresh = _fresh(runs)
        return fresh - self.place * (fresh > runs.offsets[:-1])

    def advance(self, runs: Runs, starts: Array, stops: Array, share: Share) -> tuple[Spans, "Progress"]:
        """Return which of these steps to read, and the progress after them."""
        n_offered = self.n_offered + int((stops - starts).sum())
        starts, stops = share.of(starts, stops, self.n_offered)
        fresh = _fresh(runs)
        origins = self.origins(runs)
        sequence = np.searchsorted(runs.offsets, starts, side="right") - 1
        spans = Spans(starts, stops, origins[sequence], np.diff(fresh, prepend=fresh[0])[sequence])
        return spans, Progress(n_offered, self.n_read + spans.n_rows, int((runs.offsets[1:] - origins).max()))


def _fresh(runs: Runs) -> Array:
    """Return the first row of each sequence that was not counted before."""
    fresh = runs.offsets[:-1].copy()
    fresh[np.searchsorted(runs.offsets, runs.starts, side="right") - 1] = runs.fresh
    return fresh
