"""Words of labels as single integers, and their counts.

The key of a word reads its codes as the digits of a number in base `n_labels`, oldest first.
"""

from dataclasses import dataclass

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.models.bridges import Bridges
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
    if not len(known):
        return np.full(np.shape(keys), -1)
    positions = np.searchsorted(known, keys)
    return np.where(known.take(positions, mode="clip") == keys, positions, -1)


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
    def of(cls, keys: Array, length: int, weights: Array | None = None) -> "Tally":
        """Count words, given as keys; each once, or by its weight."""
        if weights is None:
            return cls(*np.unique(keys, return_counts=True), length)
        keys, index = np.unique(keys, return_inverse=True)
        return cls(keys, np.bincount(index, weights, len(keys)).astype(weights.dtype), length)

    @classmethod
    def of_table(cls, table: Array, length: int) -> "Tally":
        """Take the counts that are not 0 from a table of all words."""
        keys = np.flatnonzero(table)
        return cls(keys, table.ravel()[keys], length)

    @classmethod
    def along(cls, runs: Runs, n_labels: int, length: int, depth: int) -> "Tally":
        """Count the words that end at the steps of this `depth`, in one pass."""
        starts, stops = runs.spans(depth)
        n_possible, n_steps = n_labels**length, int((stops - starts).sum())
        if runs.weights is not None or n_possible > min(_DENSE, 4096 + 16 * n_steps):
            keys = np.empty(n_steps, np.int64)
            _visit_words(runs.values, starts, stops, n_labels, length, keys, False)
            return cls.of(keys, length, runs.step_weights(depth))
        counts = np.zeros(n_possible, np.int64)
        _visit_words(runs.values, starts, stops, n_labels, length, counts, True)
        return cls.of_table(counts, length)

    def at(self, keys: Array) -> Array:
        """Return the count of each word; 0 for one that is not among ours."""
        positions = find(self.keys, keys)
        return np.where(positions < 0, 0, self.counts[positions]) if len(self.keys) else np.zeros(keys.shape)

    def times(self, factor: float) -> "Tally":
        """Multiply every count."""
        return Tally(self.keys, factor * self.counts, self.length)

    def rounded(self) -> "Tally":
        """Round the counts to whole numbers, and drop the words that are left with none."""
        counts = np.rint(self.counts)
        return Tally(self.keys[counts > 0], counts[counts > 0], self.length)

    def suffixes(self, n_labels: int, by_kinds: bool = False) -> "Tally":
        """Count the words without their oldest label: by their counts, or once for each kind of longer word."""
        return Tally.of(self.keys % n_labels ** (self.length - 1), self.length - 1, None if by_kinds else self.counts)

    def recoded(self, codes: Array, n_labels: int) -> "Tally":
        """Return the tally after each old code i has become ``codes[i]``, in the same order, among `n_labels`."""
        return Tally(keys_of(codes[words_of(self.keys, len(codes), self.length)], n_labels), self.counts, self.length)

    def __add__(self, other: "Tally") -> "Tally":
        if not len(self.keys) or not len(other.keys):
            return self if len(self.keys) else other
        keys = np.concatenate([self.keys, other.keys])
        return Tally.of(keys, self.length, np.concatenate([self.counts, other.counts]))


@dataclass(frozen=True, eq=False)
class Counts:
    """The statistics of a categorical chain.

    Attributes
    ----------
    labels : ndarray of shape (n_labels,)
    steps : Tally
        The steps that have a whole context, as words.
    starts : Tally
        The first contexts, if they are scored.
    bridges : Bridges, optional
        The stretches that span gaps.
    """

    labels: Array
    steps: Tally
    starts: Tally
    bridges: Bridges | None = None

    @property
    def n_steps(self) -> float:
        """A whole number, unless the sequences' weights are not."""
        return self.steps.counts.sum().item()

    def __add__(self, other: "Counts") -> "Counts":
        """Add later counts, whose labels include ours."""
        is_same = len(self.labels) == len(other.labels)
        codes = np.arange(len(self.labels)) if is_same else np.searchsorted(other.labels, self.labels)
        steps, starts = (tally.recoded(codes, len(other.labels)) for tally in (self.steps, self.starts))
        bridges = other.bridges if self.bridges is None else self.bridges.recoded(codes).merged(other.bridges)
        return Counts(other.labels, steps + other.steps, starts + other.starts, bridges)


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
