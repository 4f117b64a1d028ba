"""Words of labels as single integers, and their counts.

The key of a word reads its codes as the digits of a number in base `n_labels`, oldest first.
"""

from dataclasses import dataclass

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.models.runs import Runs

_DENSE = 1 << 22  # this many possible words are counted in a table; more are sorted


def keys_of(words: Array, n_labels: int) -> Array:
    """Turn words (n, length) into keys (n,)."""
    return words @ n_labels ** np.arange(words.shape[1] - 1, -1, -1)


def words_of(keys: Array, n_labels: int, length: int) -> Array:
    """Turn keys (n,) into words (n, length)."""
    return keys[:, None] // n_labels ** np.arange(length - 1, -1, -1) % n_labels


def find(known: Array, keys: Array) -> Array:
    """Return the position of each key among the sorted `known` ones, or -1."""
    positions = np.searchsorted(known, keys)
    return np.where(np.append(known, -1)[positions] == keys, positions, -1)


def distinct(keys: Array, n_possible: int) -> tuple[Array, Array]:
    """Return the sorted distinct keys and each key's position among them, without sorting if they are few."""
    if n_possible > len(keys):
        return np.unique(keys, return_inverse=True)
    is_seen = np.bincount(keys, minlength=n_possible) > 0
    return np.flatnonzero(is_seen), (np.cumsum(is_seen) - 1)[keys]


@dataclass(frozen=True, eq=False)
class Tally:
    """Sorted distinct `keys` of words of one `length`, with their `counts`."""

    keys: Array
    counts: Array
    length: int

    @classmethod
    def of(cls, words: Array, n_labels: int) -> "Tally":
        """Count words (n, length)."""
        return cls(*np.unique(keys_of(words, n_labels), return_counts=True), words.shape[1])

    @classmethod
    def along(cls, runs: Runs, n_labels: int, length: int, depth: int) -> "Tally":
        """Count the words that end at the steps of this `depth`, in one pass."""
        starts, stops = runs.spans(depth)
        n_possible, n_steps = n_labels**length, int((stops - starts).sum())
        if n_possible > min(_DENSE, 4096 + 16 * n_steps):
            keys = np.empty(n_steps, np.int64)
            _visit_words(runs.values, starts, stops, n_labels, length, keys, False)
            return cls(*np.unique(keys, return_counts=True), length)
        counts = np.zeros(n_possible, np.int64)
        _visit_words(runs.values, starts, stops, n_labels, length, counts, True)
        return cls(np.flatnonzero(counts), counts[counts > 0], length)

    def recoded(self, codes: Array, n_labels: int) -> "Tally":
        """Return the tally after each old code i has become ``codes[i]``, in the same order, among `n_labels`."""
        return Tally(keys_of(codes[words_of(self.keys, len(codes), self.length)], n_labels), self.counts, self.length)

    def __add__(self, other: "Tally") -> "Tally":
        keys, index = np.unique(np.r_[self.keys, other.keys], return_inverse=True)
        return Tally(keys, np.bincount(index, np.r_[self.counts, other.counts]).astype(np.int64), self.length)


@dataclass(frozen=True, eq=False)
class Counts:
    """The statistics of a categorical chain: its `labels`, its `steps` as words, and the `starts` that are scored."""

    labels: Array
    steps: Tally
    starts: Tally

    @property
    def n_steps(self) -> int:
        return int(self.steps.counts.sum())

    def __add__(self, other: "Counts") -> "Counts":
        """Add later counts, whose labels include ours."""
        is_same = len(self.labels) == len(other.labels)
        codes = np.arange(len(self.labels)) if is_same else np.searchsorted(other.labels, self.labels)
        steps, starts = (tally.recoded(codes, len(other.labels)) for tally in (self.steps, self.starts))
        return Counts(other.labels, steps + other.steps, starts + other.starts)


@compiled
def _visit_words(codes: Array, starts: Array, stops: Array, base: int, length: int, out: Array, count: bool) -> None:
    """Count each word's key in `out`, or list the keys there."""
    oldest, position = base ** (length - 1), 0
    for run in range(len(starts)):
        context = 0
        for t in range(starts[run] - length + 1, starts[run]):
            context = context * base + codes[t]
        if count and length == 2:  # pairs need no rolling key, whose latency would double the time
            stretch = codes[starts[run] - 1 : stops[run]]
            for t in range(len(stretch) - 1):
                out[np.uint64(stretch[t] * base + stretch[t + 1])] += 1
            continue
        for t in range(starts[run], stops[run]):
            key = context * base + codes[t]
            context = key - codes[t - length + 1] * oldest
            if count:
                out[key] += 1
            else:
                out[position] = key
                position += 1
