"""The contexts of a categorical chain: which have a row of their own, what may follow them, and where that leads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skmarkov._typing import Array
from skmarkov.models.graph import Graph, check_entries
from skmarkov.models.words import Counts, find, keys_of, words_of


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


class Contexts(Sequence[Any]):
    """The contexts that have a row of their own, as a sequence of their names.

    Parameters
    ----------
    labels : ndarray of shape (n_labels,)
    order : int
    keys : ndarray of shape (n_contexts,)
        Sorted.
    banned : dict of int to ndarray
        The keys of the forbidden words, by length.
    spare : ndarray of shape (n_labels,)
        The prior's concentrations in the row of any other context.
    """

    def __init__(self, labels: Array, order: int, keys: Array, banned: dict[int, Array], spare: Array) -> None:
        self.labels, self.order, self.keys, self.banned, self.spare = labels, order, keys, banned, spare

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: Any) -> Any:
        word = self.labels[words_of(self.keys[[row]], len(self.labels), self.order)[0]].tolist()
        return word[0] if self.order == 1 else " ".join(map(str, word))

    def locate(self, statistics: Counts) -> tuple[Array, Array]:
        """Return the flat position of each counted word in the transition matrix, and its count."""
        contexts, last = np.divmod(statistics.steps.keys, len(self.labels))
        return np.searchsorted(self.keys, contexts) * len(self.labels) + last, statistics.steps.counts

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

    def spare_rows(self, keys: Array, length: int) -> Array:
        """Return the prior mean (n, n_labels) of the law after each context of this length."""
        rows = self.spare * self.allowed(keys, length)
        return rows / rows.sum(1, keepdims=True)

    def automaton(self) -> "Automaton":
        """Return the chain as a graph whose size follows the contexts seen, not all that are possible.

        A node remembers the longest stretch of the past that may yet become a context or a forbidden word.
        """
        n_labels, lengths = len(self.labels), range(self.order + 1)
        stems = [(self.order, self.keys), *((size - 1, keys // n_labels) for size, keys in self.banned.items())]
        levels = [
            np.unique(np.concatenate([keys // n_labels ** (size - j) for size, keys in stems if size >= j]))
            for j in lengths
        ]
        levels[0] = np.zeros(1, np.int64)
        check_entries(sum(map(len, levels)), n_labels, "To forecast or sample, lower the order.")
        spare = np.vstack([self.spare_rows(levels[j], j) for j in lengths])
        words = [(level[:, None] * n_labels + np.arange(n_labels)).ravel() for level in levels]
        target = np.concatenate([_nodes(levels, n_labels, words[j], j + 1) for j in lengths])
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
