"""The contexts of a categorical chain: which have a row of their own, what may follow them, and where that leads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma

from skmarkov._typing import Array
from skmarkov.models.backoff import Backoff
from skmarkov.models.graph import Graph, check_entries
from skmarkov.models.runs import NO_ROWS, blocks
from skmarkov.models.words import Counts, find, keys_of, words_of

TOO_MANY = "Lower the order, merge rare labels, or use model='autoregressive' if the values are measurements."


def read_words(forbidden: Any, labels: Array, order: int) -> dict[int, Array]:
    """Return the sorted keys of the user's forbidden words, by length."""
    if isinstance(forbidden, str) or not (forbidden is None or np.iterable(forbidden)):
        raise TypeError(f"forbidden must be a list of words, such as [(1, 1)]; got {forbidden!r}.")
    codes = {} if forbidden is None else {label: code for code, label in enumerate(labels.tolist())}
    words: dict[int, list[list[int]]] = {}
    for word in () if forbidden is None else forbidden:
        if not hasattr(word, "__len__") or not 2 <= len(word) <= order + 1:
            raise ValueError(
                f"Each forbidden word must be a tuple of 2 to order + 1 = {order + 1} labels, such as (1, 1); "
                f"got {word!r}. Raise `order` for a longer word."
            )
        if unknown := [label for label in word if label not in codes]:
            raise ValueError(f"The forbidden word {word!r} holds {unknown[0]!r}, which is no state. Declare `states`.")
        words.setdefault(len(word), []).append([codes[label] for label in word])
    return {length: np.unique(keys_of(np.array(group), len(labels))) for length, group in words.items()}


class Cells(NamedTuple):
    """Entries that are `factor` times Beta(`own`, `total` - `own`), or just `factor` where `own` is 0."""

    own: Array
    total: Array
    factor: Array

    def mean(self) -> Array:
        """Return the mean of each entry."""
        return self.factor * np.divide(self.own, self.total, out=np.ones(len(self.own)), where=self.own > 0)

    def mean_log(self) -> Array:
        """Return the mean of the logarithm of each entry."""
        is_free = self.own > 0
        with np.errstate(divide="ignore"):
            logs = np.log(self.factor)
        logs[is_free] += digamma(self.own[is_free]) - digamma(self.total[is_free])
        return logs


@dataclass(frozen=True, eq=False, repr=False)
class Contexts(Sequence[Any]):
    """The contexts that have a row of their own, as a sequence of their names; and what is known of any row.

    Attributes
    ----------
    labels : ndarray of shape (n_labels,)
    order : int
    keys : ndarray of shape (n_contexts,)
        Sorted.
    banned : dict of int to ndarray
        The keys of the forbidden words, by length.
    prior : Backoff
        The concentrations of the free entries, after any context.
    fixed : ndarray of shape (n_labels ** order, n_labels), optional
        The entries that the user gave, with NaN for the free ones.
    absorbing : ndarray
        The codes of the states that the data show to absorb.
    """

    labels: Array
    order: int
    keys: Array
    banned: dict[int, Array]
    prior: Backoff
    fixed: Array | None = None
    absorbing: Array = field(default_factory=lambda: NO_ROWS)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: Any) -> Any:
        word = self.labels[self.words(self.keys[[row]], self.order)[0]].tolist()
        return word[0] if self.order == 1 else " ".join(map(str, word))

    @property
    def coords(self) -> dict[str, Any]:
        """The names along the axes of the transition matrix."""
        return {"context": self, "next": self.labels.tolist()}

    @property
    def is_constrained(self) -> bool:
        """Whether the user forbade or fixed some entries."""
        return bool(self.banned) or self.fixed is not None

    def words(self, keys: Array, length: int) -> Array:
        """Turn keys (n,) into codes (n, length)."""
        return words_of(keys, len(self.labels), length)

    def locate(self, statistics: Counts) -> tuple[Array, Array]:
        """Return the flat position of each counted word in the transition matrix, and its count."""
        contexts, last = np.divmod(statistics.steps.keys, len(self.labels))
        return np.searchsorted(self.keys, contexts) * len(self.labels) + last, statistics.steps.counts

    def spread(self, statistics: Counts) -> Array:
        """Return the counts as a table (n_contexts, n_labels)."""
        shape = len(self), len(self.labels)
        check_entries(*shape, TOO_MANY)
        return np.bincount(*self.locate(statistics), shape[0] * shape[1]).reshape(shape)

    # What is known

    def allowed(self, keys: Array, length: int) -> Array:
        """Tell which labels may follow each context of this length: (n, n_labels)."""
        n_labels = len(self.labels)
        allowed = np.ones((len(keys), n_labels), bool)
        for size, banned in self.banned.items():
            if size <= length + 1:
                allowed &= find(banned, (keys % n_labels ** (size - 1))[:, None] * n_labels + np.arange(n_labels)) < 0
        if not allowed.any(1).all():
            word = self.labels[words_of(keys[~allowed.any(1)], n_labels, length)[0]].tolist()
            raise ValueError(f"`forbidden` lets no label follow {word}. To make a state absorb, let it follow itself.")
        return allowed

    def occurs(self, keys: Array) -> Array:
        """Tell which whole contexts hold no forbidden word."""
        n_labels, is_clean = len(self.labels), np.ones(len(keys), bool)
        for size, banned in self.banned.items():
            for shift in range(self.order - size + 1):
                is_clean &= find(banned, keys // n_labels**shift % n_labels**size) < 0
        return is_clean

    def declared(self, keys: Array, length: int) -> Array:
        """Return the entries (n, n_labels) that the user fixed or forbade after each context; NaN for the others."""
        if self.fixed is not None and length == self.order:
            return self.fixed[keys]
        return np.where(self.allowed(keys, length), np.nan, 0.0)

    def _is_absorbed(self, keys: Array, length: int) -> Array:
        """Tell which contexts end in an absorbing state."""
        return find(self.absorbing if length else NO_ROWS, keys % len(self.labels)) >= 0

    def known(self, keys: Array, length: int) -> Array:
        """Return the `declared` entries, and those of the rows that absorb."""
        known = self.declared(keys, length)
        is_absorbed = self._is_absorbed(keys, length)
        known[is_absorbed] = keys[is_absorbed, None] % len(self.labels) == np.arange(len(self.labels))
        return known

    def escapes(self, words: Array, length: int) -> Array:
        """Tell which words leave an absorbing state, which only the data rule out."""
        contexts, last = np.divmod(words, len(self.labels))
        escapes = self._is_absorbed(contexts, length) & (last != contexts % len(self.labels))
        for block in blocks(np.flatnonzero(escapes & self.is_constrained), len(self.labels)):
            escapes[block] = np.isnan(self.declared(contexts[block], length)[np.arange(len(block)), last[block]])
        return escapes

    def may_absorb(self, states: Array) -> Array:
        """Return those of the states whose rows the user left free to stay, and for the rest free or 0."""
        n_labels = len(self.labels)
        is_free = np.ones(n_labels, bool)
        for banned in self.banned.values():
            is_free[banned[banned // n_labels % n_labels == banned % n_labels] % n_labels] = False
        if self.fixed is not None:
            last = self.keys % n_labels
            is_free[last[~np.isnan(self.fixed[self.keys, last]) | (self.fixed > 0).any(1)]] = False
        return states[is_free[states]]

    def n_free(self) -> int:
        """Return the number of free parameters."""
        if not self.is_constrained:
            return int(np.count_nonzero(~self._is_absorbed(self.keys, self.order))) * (len(self.labels) - 1)
        widths = (np.isnan(self.known(keys, self.order)).sum(1) for keys in blocks(self.keys, len(self.labels)))
        return int(sum(np.maximum(width - 1, 0).sum() for width in widths))

    # Dirichlet rows, whose free entries share what the known ones leave

    def table(self, weights: Backoff, keys: Array, length: int) -> tuple[Array, Array]:
        """Return the concentrations (n, n_labels) after each context, 0 where an entry is known; and `known`."""
        known = self.known(keys, length)
        return np.where(np.isnan(known), weights.table(keys, length), 0.0), known

    def own_table(self, weights: Backoff) -> tuple[Array, Array]:
        """Return the `table` of the contexts that have a row of their own."""
        check_entries(len(self), len(self.labels), TOO_MANY)
        return self.table(weights, self.keys, self.order)

    @staticmethod
    def normalised(weights: Array, known: Array) -> Array:
        """Return the laws (n, n_labels) whose free entries are in proportion to `weights`."""
        is_free = np.isnan(known)
        totals = np.maximum(weights.sum(1, keepdims=True, where=is_free), 1e-300)
        return np.where(is_free, weights / totals * (1 - known.sum(1, keepdims=True, where=~is_free)), known)

    def laws(self, weights: Backoff, keys: Array, length: int) -> Array:
        """Return the mean (n, n_labels) of the law after each context."""
        return self.normalised(weights.table(keys, length), self.known(keys, length))

    def cells(self, weights: Backoff, words: Array) -> Cells:
        """Return the law of the entry of each word, without making its row unless the user constrained some."""
        contexts, last = np.divmod(words, len(self.labels))
        if not self.is_constrained:
            is_free = ~self._is_absorbed(contexts, self.order)
            factor = np.where(is_free | (last == contexts % len(self.labels)), 1.0, 0.0)
            return Cells(is_free * weights.at(words), is_free * weights.totals(contexts, self.order), factor)
        cells = Cells(*np.empty((3, len(words))))
        for block in blocks(np.arange(len(words)), len(self.labels)):
            keys, index = np.unique(contexts[block], return_inverse=True)
            concentration, known = self.table(weights, keys, self.order)
            cells.own[block] = concentration[index, last[block]]
            cells.total[block] = concentration.sum(1)[index]
            left = 1 - np.nansum(known, axis=1)
            cells.factor[block] = np.where(cells.own[block] > 0, left[index], known[index, last[block]])
        return cells

    # The chain as a graph

    @cached_property
    def memories(self) -> list[Array]:
        """By length, the stretches of the past that may yet become a context or a forbidden word."""
        n_labels = len(self.labels)
        stems = [(self.order, self.keys), *((size - 1, keys // n_labels) for size, keys in self.banned.items())]
        stems.append((min(self.order, 1), self.absorbing))
        shorter = self.prior.shorter
        while shorter is not None:
            stems.append((shorter.order, shorter.contexts))
            shorter = shorter.shorter
        longer = (
            np.unique(np.concatenate([keys // n_labels ** (size - j) for size, keys in stems if size >= j]))
            for j in range(1, self.order + 1)
        )
        return [np.zeros(1, np.int64), *longer]

    def automaton(self) -> "Automaton":
        """Return the chain as a graph on its `memories`, whose size follows the contexts seen."""
        n_labels = len(self.labels)
        levels = self.memories
        check_entries(sum(map(len, levels)), n_labels, "To forecast or sample, lower the order.")
        spare = np.vstack([self.laws(self.prior, level, j) for j, level in enumerate(levels)])
        words = [(level[:, None] * n_labels + np.arange(n_labels)).ravel() for level in levels]
        target = np.concatenate([_nodes(levels, n_labels, keys, j + 1) for j, keys in enumerate(words)])
        source, emitted = np.divmod(np.arange(len(target)), n_labels)
        own = _nodes(levels, n_labels, self.keys, self.order)
        return Automaton(Graph(source, target, emitted, self.labels), self, levels, spare, own)


def _nodes(levels: list[Array], n_labels: int, keys: Array, length: int) -> Array:
    """Return the node of the longest suffix of each word that is in `levels`."""
    nodes, first = np.zeros(len(keys), np.intp), 0
    for j, level in enumerate(levels[: length + 1]):
        position = find(level, keys % n_labels**j)
        nodes, first = np.where(position >= 0, first + position, nodes), first + len(level)
    return nodes


class Automaton(NamedTuple):
    """A `graph` on the words of `levels`. The nodes `own` take the rows of `contexts`; the others, those of `spare`."""

    graph: Graph
    contexts: Contexts
    levels: list[Array]
    spare: Array
    own: Array

    def probabilities(self, transition: Array) -> Array:
        """Return the probabilities (m, E) of the edges under draws of the transition matrix."""
        rows = self.spare[None].repeat(len(transition), axis=0)
        rows[:, self.own] = transition
        return rows.reshape(len(rows), -1)

    def start(self, history: Array, weights: Array | None) -> Array:
        """Return the law of the node after `history`. A short one is completed by the contexts' `weights`."""
        n_labels, law = len(self.contexts.labels), np.zeros(len(self.spare))
        key = keys_of(history[None], n_labels)
        if weights is not None:
            law[self.own] = weights * (self.contexts.keys % n_labels ** len(history) == key)
        if not law.any():
            law[_nodes(self.levels, n_labels, key, len(history))] = 1
        return law / law.sum()
