"""The moves of a chain on labels, numbered in the order in which they first occur.

Numbers that are given in this order depend only on the past, as everything in a test must.
"""

from dataclasses import dataclass

import numpy as np
from numba import uint64

from skmarkov._compiled import compiled
from skmarkov._typing import Array
from skmarkov.bounds.guard.schedule import Spans
from skmarkov.models.words import keys_of, words_of

MAX_CELLS = 2048
REST = -1
_SLOT_BITS = 13
_GOLDEN = 0x4F1BBCDD  # 2 ** 31 over the golden ratio, which spreads neighbouring keys apart


@dataclass(frozen=True, eq=False)
class Cells:
    """At most `MAX_CELLS` pairs of a context and a next label.

    Each context has one more cell, for the rest of the labels. It stays empty until there is no room for new cells.
    From then on, the steps from a new context are left out.

    Attributes
    ----------
    labels : ndarray of shape (n_labels,)
        In the order of first occurrence. A label's place here is its rank.
    words : ndarray of shape (n_cells, order + 1)
        The ranks of the context and of the next label, or `REST`.
    contexts : ndarray of shape (n_cells,)
        The cell of the rest, which stands for the context.
    """

    labels: Array
    words: Array
    contexts: Array

    @classmethod
    def empty(cls, order: int) -> "Cells":
        """Return the cells of no data."""
        return cls(np.empty(0), np.empty((0, order + 1), np.int64), np.empty(0, np.int64))

    @property
    def order(self) -> int:
        return int(self.words.shape[1] - 1)

    @property
    def rests(self) -> Array:
        """One cell for each context."""
        return np.flatnonzero(self.words[:, -1] == REST)

    def by_context(self, values: Array) -> Array:
        """Give each cell the sum of `values` (..., n_cells) over its context."""
        rows = values.reshape(-1, len(self.contexts))
        keys = self.contexts + len(self.contexts) * np.arange(len(rows))[:, None]
        return np.bincount(keys.ravel(), rows.ravel())[keys].reshape(values.shape)

    def shares(self, counts: Array) -> Array:
        """Return each cell's share of the `counts` (n_cells,) of its context."""
        return counts / np.maximum(self.by_context(counts), 1)

    def ranks(self, labels: Array) -> Array:
        """Return the rank of each label, or -1."""
        order = np.argsort(self.labels)
        places = np.searchsorted(self.labels[order], labels) % len(order)
        return np.where(self.labels[order][places] == labels, order[places], -1)

    def extended(self, codes: Array, labels: Array, spans: Spans) -> tuple["Cells", Array, Array]:
        """Add the moves in `spans`. Also return the rank of each code, and the cell of each step or -1."""
        ranks = np.append(self.ranks(labels) if len(self.labels) else np.full(len(labels), -1), 0)  # 0 for a gap
        n_labels = _rank(codes, ranks, len(self.labels))
        order = self.order
        keys = np.zeros(MAX_CELLS, np.int64)
        keys[: len(self.words)] = keys_of(self.words[:, :-1], n_labels) * (n_labels + 1) + self.words[:, -1] + 1
        contexts = np.resize(self.contexts, MAX_CELLS)
        steps = np.empty(spans.n_rows, np.int16)
        table = np.full(1 << _SLOT_BITS, -1, np.int16), keys, contexts, len(self.words)
        n_cells = _locate(codes, ranks, spans.starts, spans.stops, order, n_labels, *table, steps)
        before, after = np.divmod(keys[:n_cells], n_labels + 1)
        words = np.column_stack([words_of(before, n_labels, order), after - 1])
        codes_by_rank = np.argsort(ranks[:-1])[len(labels) - n_labels :]
        return Cells(labels[codes_by_rank], words, contexts[:n_cells].copy()), ranks, steps


@compiled
def _rank(codes: Array, ranks: Array, n_ranked: int) -> int:
    """Rank the codes that have no rank yet, as they occur; return how many have one."""
    for code in codes:
        if n_ranked == len(ranks) - 1:
            break
        if ranks[code] < 0:
            ranks[code] = n_ranked
            n_ranked += 1
    return n_ranked


@compiled
def _slot(key: int, slots: Array, keys: Array) -> int:
    """Return where a hash table holds the key's cell, or the empty slot that would."""
    folded = (key ^ (key >> 31)) & (2**31 - 1)
    slot = uint64((folded * _GOLDEN & (2**31 - 1)) >> (31 - _SLOT_BITS))
    while slots[slot] >= 0 and keys[uint64(slots[slot])] != key:
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return slot


@compiled
def _locate(
    codes: Array,
    ranks: Array,
    starts: Array,
    stops: Array,
    order: int,
    base: int,
    slots: Array,
    keys: Array,
    contexts: Array,
    n_cells: int,
    steps: Array,
) -> int:
    """Put each step's cell in `steps`, adding to the cells so far; return how many there are then."""
    for cell in range(n_cells):
        slots[_slot(keys[cell], slots, keys)] = cell
    oldest = base**order
    step = 0
    for span in range(len(starts)):
        context = 0
        for t in range(starts[span] - order, starts[span]):
            context = context * base + ranks[codes[t]]
        for t in range(starts[span], stops[span]):
            rank = ranks[uint64(codes[uint64(t)])]
            rest = context * (base + 1)
            cell = slots[_slot(rest + 1 + rank, slots, keys)]
            if cell < 0 and n_cells + 2 > MAX_CELLS:
                cell = slots[_slot(rest, slots, keys)]
            elif cell < 0:
                for key in rest, rest + 1 + rank:
                    slot = _slot(key, slots, keys)
                    if slots[slot] < 0:
                        slots[slot] = cell = n_cells
                        keys[cell] = key
                        contexts[cell] = slots[_slot(rest, slots, keys)]
                        n_cells += 1
            steps[uint64(step)] = cell
            step += 1
            context = context * base + rank - ranks[uint64(codes[uint64(t - order)])] * oldest
    return n_cells
