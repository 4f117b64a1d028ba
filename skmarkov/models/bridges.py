"""The stretches of a sequence of labels that span its gaps, from one whole context to the next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.models.runs import Runs


class Spans(NamedTuple):
    """Rows ``starts[i]:stops[i]``, which begin within the run ``runs[i]``."""

    starts: Array
    stops: Array
    runs: Array


def gap_spans(runs: Runs, order: int, ends: Array | None = None) -> Spans:
    """Find the stretches whose steps lack a whole context because of missing rows, with the context before them.

    A stretch that no whole context closes stops at its last label, or if given at its sequence's entry in `ends`.
    """
    sequences = np.searchsorted(runs.offsets, runs.starts, side="right") - 1
    next_starts = np.append(runs.starts[1:], len(runs.values))
    is_last = np.diff(sequences, append=len(runs.offsets)) > 0
    gap_ends = np.where(is_last, runs.stops if ends is None else ends[sequences], next_starts)
    # A seam leaves no gap, and a label that training did not show is not a missing one.
    unseen = np.flatnonzero(runs.values == len(runs.labels))
    is_open = (gap_ends > runs.stops) & (np.searchsorted(unseen, runs.stops) == np.searchsorted(unseen, gap_ends))
    is_reached = np.append(False, (is_open & ~is_last)[:-1])
    is_whole = runs.stops - runs.starts >= order
    firsts = np.flatnonzero(is_open & (is_whole | ~is_reached))
    closes_within = is_reached & (is_whole | ~is_open)
    stops = np.r_[np.minimum(runs.starts + order, runs.stops)[closes_within], gap_ends[is_open & is_last]]
    starts = np.maximum(runs.starts, runs.stops - order)[firsts]
    stops = np.sort(stops)
    has_step = stops - starts > order
    return Spans(starts[has_step], stops[has_step], firsts[has_step])


def open_from(runs: Runs, order: int) -> Array:
    """Return the row at which each sequence's last whole context begins, or its first row if it has none."""
    firsts = runs.offsets[:-1].copy()
    is_whole = runs.stops - runs.starts >= order
    sequences = np.searchsorted(runs.offsets, runs.starts[is_whole], side="right") - 1
    np.maximum.at(firsts, sequences, runs.stops[is_whole] - order)
    return firsts if order else runs.offsets[1:]


@dataclass(frozen=True, eq=False)
class Bridges:
    """Distinct stretches ``codes[offsets[i]:offsets[i + 1]]``, with -1 for a missing row, and their `counts`."""

    codes: Array
    offsets: Array
    counts: Array

    @classmethod
    def along(cls, runs: Runs, order: int) -> "Bridges | None":
        """Count the stretches that span gaps, less the beginnings of them that an earlier call counted."""
        if not order or len(runs.starts) < 2 or runs.values.min() >= 0:
            return None
        now = gap_spans(runs, order)
        before = gap_spans(runs.counted(), order)
        weights = np.ones(len(runs.starts), np.int64) if runs.weights is None else runs.weights
        counts = np.r_[weights[now.runs], -weights[np.searchsorted(runs.starts, before.starts, side="right") - 1]]
        return cls._distinct(runs.values, np.r_[now.starts, before.starts], np.r_[now.stops, before.stops], counts)

    @classmethod
    def _distinct(cls, codes: Array, starts: Array, stops: Array, counts: Array) -> "Bridges | None":
        _, firsts, index = np.unique(_hashes(codes, starts, stops), return_index=True, return_inverse=True)
        totals = np.bincount(index, counts, len(firsts))
        is_left = abs(totals) > 1e-9 * np.bincount(index, abs(counts), len(firsts))
        return cls._gathered(codes, starts[firsts[is_left]], stops[firsts[is_left]], totals[is_left])

    @classmethod
    def _gathered(cls, codes: Array, starts: Array, stops: Array, counts: Array) -> "Bridges | None":
        offsets = np.append(0, np.cumsum(stops - starts))
        return cls(codes[Runs.rows(starts, stops)], offsets, counts) if len(counts) else None

    @property
    def spans(self) -> tuple[Array, Array, Array]:
        """The codes, and where each stretch starts and stops in them."""
        return self.codes, self.offsets[:-1], self.offsets[1:]

    @property
    def n_moves(self) -> float:
        """How many times one label seen follows another within the stretches."""
        return float(self.moves()[2].sum())

    def take(self, is_kept: Array) -> "Bridges | None":
        """Return some of the stretches, or None for none."""
        codes, starts, stops = self.spans
        return self._gathered(codes, starts[is_kept], stops[is_kept], self.counts[is_kept])

    def moves(self) -> tuple[Array, Array, Array]:
        """Return each label seen, the next one seen in its stretch, and how often that stretch occurred."""
        seen = np.flatnonzero(self.codes >= 0)
        owners = np.searchsorted(self.offsets, seen, side="right") - 1
        is_pair = owners[1:] == owners[:-1]
        return self.codes[seen[:-1][is_pair]], self.codes[seen[1:][is_pair]], self.counts[owners[1:][is_pair]]

    def recoded(self, codes: Array) -> "Bridges":
        """Return the stretches after each old code i has become ``codes[i]``."""
        return Bridges(np.append(codes, -1)[self.codes], self.offsets, self.counts)

    def merged(self, other: "Bridges | None") -> "Bridges | None":
        """Add the counts of other stretches."""
        if other is None:
            return self
        offsets = np.r_[self.offsets[:-1], other.offsets + len(self.codes)]
        counts = np.r_[self.counts, other.counts]
        return self._distinct(np.r_[self.codes, other.codes], offsets[:-1], offsets[1:], counts)


@compiled
def _hashes(codes: Array, starts: Array, stops: Array) -> Array:
    """Mix each stretch into 64 bits; of a million distinct ones, two agree with a chance of 3e-8."""
    hashes = np.zeros(len(starts), np.uint64)
    for i in range(len(starts)):
        for t in range(starts[i], stops[i]):
            mixed = (hashes[i] + np.uint64(codes[t] + 2)) * np.uint64(0x9E3779B97F4A7C15)
            hashes[i] = mixed ^ (mixed >> np.uint64(29))
    return hashes
