"""A weight for every label after every context, in memory that follows the words seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.models.runs import NO_ROWS
from skmarkov.models.words import Tally, find


@dataclass(frozen=True, eq=False)
class Backoff:
    """Rows of weights: a word's `own` weight, plus `flat`, plus `lean` times its chance after a `shorter` context.

    Attributes
    ----------
    n_labels : int
    own : Tally
        Of words that are one label longer than the contexts.
    contexts : ndarray of shape (n_contexts,)
        Sorted keys, among which are those of the words.
    flat, lean : ndarray of shape (n_contexts + 1,)
        The last entry serves every other context.
    shorter : Backoff, optional
    """

    n_labels: int
    own: Tally
    contexts: Array
    flat: Array
    lean: Array
    shorter: "Backoff | None" = None

    @classmethod
    def alike(cls, weights: Array, order: int) -> "Backoff":
        """Return the same `weights` (n_labels,) after every context."""
        n_labels = len(weights)
        nothing = Tally(NO_ROWS, np.empty(0), order + 1)
        if np.ptp(weights) == 0:
            return cls(n_labels, nothing, NO_ROWS, weights[:1], np.zeros(1))
        shared = cls.alike(np.ones(n_labels), 0).with_rows(np.zeros(1, np.int64), weights[None])
        return cls(n_labels, nothing, NO_ROWS, np.zeros(1), weights.sum(keepdims=True), shared)

    @property
    def order(self) -> int:
        return self.own.length - 1

    def with_rows(self, contexts: Array, table: Array) -> "Backoff":
        """Put the rows of `table` after `contexts`, which must include ours."""
        words = contexts[:, None] * self.n_labels + np.arange(self.n_labels)
        own = Tally(words.ravel(), table.ravel(), self.own.length)
        flat, lean = (np.append(np.zeros(len(contexts)), weights[-1]) for weights in (self.flat, self.lean))
        return Backoff(self.n_labels, own, contexts, flat, lean, self.shorter)

    def plus(self, counts: Tally) -> "Backoff":
        """Add to the weights of some words."""
        contexts = np.union1d(self.contexts, counts.keys // self.n_labels)
        rows = np.append(find(self.contexts, contexts), -1)
        return Backoff(self.n_labels, self.own + counts, contexts, self.flat[rows], self.lean[rows], self.shorter)

    @cached_property
    def _bounds(self) -> Array:
        """Where the words of each context begin in `own`, and where the last end."""
        return np.append(np.searchsorted(self.own.keys, self.contexts * self.n_labels), len(self.own.keys))

    @cached_property
    def _totals(self) -> Array:
        rows = np.repeat(np.arange(len(self.contexts)), np.diff(self._bounds))
        return np.bincount(rows, self.own.counts, len(self.flat)) + self.n_labels * self.flat + self.lean

    def _rows(self, contexts: Array, depth: int) -> Array:
        """Return the row of each context of `depth` labels; -1 if it has none, or is too short to select one."""
        if depth < self.order:
            return np.full(len(contexts), -1)
        return find(self.contexts, contexts % self.n_labels**self.order)

    def totals(self, contexts: Array, depth: int) -> Array:
        """Return the sum (n,) of the weights after each context."""
        return self._totals[self._rows(contexts, depth)]

    def at(self, words: Array) -> Array:
        """Return the weight (n,) of each word, whose context must be whole."""
        contexts = words // self.n_labels
        rows = self._rows(contexts, self.order)
        weights = self.own.at(words % self.n_labels**self.own.length) + self.flat[rows]
        if self.shorter is None:
            return weights
        return weights + self.lean[rows] * self.shorter.at(words) / self.shorter.totals(contexts, self.order)

    def table(self, contexts: Array, depth: int) -> Array:
        """Return the weights (n, n_labels) after each context."""
        table = np.zeros((len(contexts), self.n_labels))
        self.add_rows(table, np.arange(len(contexts)), np.ones(len(contexts)), contexts, depth)
        return table

    def add_rows(self, table: Array, targets: Array, factors: Array, contexts: Array, depth: int) -> None:
        """Add the weights after ``contexts[i]``, times ``factors[i]``, to ``table[targets[i]]``."""
        if len(contexts) > len(table):  # many contexts share a shorter one, whose long row is then added once
            pairs = targets * len(self.flat) + self._rows(contexts, depth) + 1
            _, firsts, index = np.unique(pairs, return_index=True, return_inverse=True)
            self._add_own(table, targets[firsts], np.bincount(index, factors), contexts[firsts], depth)
        else:
            self._add_own(table, targets, factors, contexts, depth)
        if self.shorter is not None:
            factors = factors * self.lean[self._rows(contexts, depth)] / self.shorter.totals(contexts, depth)
            self.shorter.add_rows(table, targets, factors, contexts, depth)

    def _add_own(self, table: Array, targets: Array, factors: Array, contexts: Array, depth: int) -> None:
        rows = self._rows(contexts, depth)
        weights = self.own.counts.astype(float, copy=False)
        _add_words(table, targets, factors, rows, self._bounds, self.own.keys, weights)
        if self.flat.any():
            table += np.bincount(targets, factors * self.flat[rows], len(table))[:, None]


@compiled
def _add_words(
    table: Array, targets: Array, factors: Array, rows: Array, bounds: Array, words: Array, weights: Array
) -> None:
    for i in range(len(rows)):
        if rows[i] < 0 or bounds[rows[i]] == bounds[rows[i] + 1]:
            continue
        origin = words[bounds[rows[i]]] // table.shape[1] * table.shape[1]
        for w in range(bounds[rows[i]], bounds[rows[i] + 1]):
            table[targets[i], words[w] - origin] += factors[i] * weights[w]
