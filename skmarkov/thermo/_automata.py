"""Deterministic automata that read the allowed words of a shift.

An automaton is a table (Q, K): reading symbol ``k`` in state ``q`` leads to ``table[q, k]``, or to -1 if that is
not allowed. Its size follows the forbidden words' total length, where the number of words grows exponentially.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np

from skmarkov._typing import Array

Word = tuple[int, ...]


def avoiding(forbidden: Iterable[Word], n_symbols: int) -> Array:
    """The Aho-Corasick automaton that, from state 0, reads the words with no forbidden factor.

    A state is the longest suffix read so far that begins a forbidden word. It depends on a bounded past only, so
    the two-sided paths of the automaton are conjugate to the shift.
    """
    children = _prefix_tree(forbidden)
    table = np.full((len(children), n_symbols), -1, dtype=np.intp)
    queue = deque([(0, np.zeros(n_symbols, dtype=np.intp))])
    while queue:
        state, suffix_row = queue.popleft()
        table[state] = suffix_row
        for symbol, child in children[state].items():
            if suffix_row[symbol] >= 0:
                table[state, symbol] = child
                if child >= 0:
                    queue.append((child, table[suffix_row[symbol]]))
    return table


def _prefix_tree(words: Iterable[Word]) -> list[dict[int, int]]:
    """Each node's children by symbol, with -1 where a word ends."""
    children: list[dict[int, int]] = [{}]
    for word in words:
        node = 0
        for symbol in word[:-1]:
            node = children[node].setdefault(symbol, len(children))
            if node < 0:
                break
            if node == len(children):
                children.append({})
        else:
            children[node][word[-1]] = -1
    return children


def edges(table: Array) -> tuple[Array, Array]:
    """The source and target of each move, sorted by source."""
    source, symbol = np.nonzero(table >= 0)
    return source, table[source, symbol]


def trim(table: Array, *, one_sided: bool) -> Array:
    """Drop the moves that lie on no endless path."""
    table = table.copy()
    while True:
        source, target = edges(table)
        alive = np.bincount(source, minlength=len(table)) > 0
        if not one_sided:
            alive &= np.bincount(target, minlength=len(table)) > 0
        if alive[source].all() and alive[target].all():
            return table
        table[~alive[:, None] | ~alive[table]] = -1


def reading_from(table: Array, starts: Iterable[int]) -> Array:
    """The automaton that, from state 0, reads what `table` reads from any of `starts` (the subset construction)."""
    subsets = [frozenset(starts)]
    number = {subsets[0]: 0, frozenset(): -1}
    moves, rows = table.tolist(), []
    for subset in subsets:
        row = []
        for targets in zip(*(moves[state] for state in subset), strict=True):
            reached = frozenset(targets) - {-1}
            if reached not in number:
                number[reached] = len(subsets)
                subsets.append(reached)
            row.append(number[reached])
        rows.append(row)
    return np.array(rows, dtype=np.intp)


def extend_counts(table: Array, counts: Array) -> Array:
    """From the number of words of some length that each state reads, the number of words one symbol longer."""
    return np.where(table >= 0, counts[table], 0).sum(axis=1)
