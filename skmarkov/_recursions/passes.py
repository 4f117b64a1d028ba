"""Filtering, smoothing and decoding for a batch of draws, a block of steps at a time, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skmarkov._recursions import kernels
from skmarkov._typing import Array

BLOCK_SIZE = 2**15  # numbers in a block of losses, so that it stays in the processor's cache
SHORTEST_BLOCK = 16
KEPT_SIZE = 2**23  # numbers that a backward pass keeps from the forward one; it recomputes the rest


def lanes(array: Array) -> bool | None:
    """Return the kernels' argument `many` for an array with draws last."""
    return True if array.shape[-1] > 1 else None


class Trellis(NamedTuple):
    """A graph in which the edges into state s are ``first[s]:first[s + 1]``, and s pays column ``window[s]``."""

    source: Array
    first: Array
    window: Array

    @classmethod
    def of(cls, source: Array, target: Array, window: Array) -> "Trellis":
        """Build it from edges that are sorted by target. Unsigned indices spare numba its test for negative ones."""
        first = np.searchsorted(target, np.arange(len(window) + 1))
        return cls(source.astype(np.uintp), first.astype(np.uintp), window.astype(np.uintp))


class Block(NamedTuple):
    """The forward recursion over some `rows`.

    `loss` is (T, W, M). Each row's factor of Z is ``norm * exp(shift)``, both (T, M). `laws` holds the predicted
    (T + 1, S, M) and filtered (T, S, M) laws if they were kept, as logarithms if `logs`.
    """

    rows: slice
    loss: Array
    norm: Array
    shift: Array
    laws: tuple[Array, Array]
    logs: bool

    @property
    def evidence(self) -> Array:
        """Each row's term (T, M) of log Z."""
        return np.log(self.norm) + self.shift

    @property
    def total(self) -> Array:
        """The sum (M,) of `evidence`."""
        return kernels.total_evidence(self.norm, self.shift, lanes(self.norm))

    @property
    def log_predicted(self) -> Array:
        return self.laws[0] if self.logs else np.log(self.laws[0])

    @property
    def filtered(self) -> Array:
        return np.exp(self.laws[1]) if self.logs else self.laws[1]

    @property
    def log_next(self) -> Array:
        """The log law (S, M) of the state at the row after this block."""
        return self.laws[0][-1].copy() if self.logs else np.log(self.laws[0][-1])


class Recursion:
    """The sum over hidden paths of their probability times exp(-beta * loss), for M draws.

    `probability` is (E, M) and `start` (S, M). `loss` maps a slice of rows to (T, W, M). `restart` (n,) marks the
    first row of each sequence; if row 0 is none, `entry` (S, M) gives the log law of its state.
    """

    def __init__(
        self,
        trellis: Trellis,
        probability: Array,
        start: Array,
        loss: Callable[[slice], Array],
        restart: Array,
        beta: float,
        entry: Array | None = None,
    ) -> None:
        self.graph, self.loss, self.restart, self.beta = tuple(trellis), loss, restart, float(beta)
        self.probability, self.start = np.ascontiguousarray(probability), np.ascontiguousarray(start)
        with np.errstate(divide="ignore"):
            self.log_probability, self.log_start = np.log(self.probability), np.log(self.start)
        self.entry = self.log_start if entry is None else entry
        self.many = lanes(start)
        step = max(BLOCK_SIZE // start.size, SHORTEST_BLOCK)
        self.slices = [slice(t, min(t + step, len(restart))) for t in range(0, len(restart), step)]

    def forward(self, keep: bool = True) -> Iterator[Block]:
        """Yield the blocks in time order, with their laws if `keep`."""
        entry = self.entry
        for rows in self.slices:
            block = self._advance(rows, entry, keep)
            entry = block.log_next
            yield block

    def log_partition(self) -> Array:
        """Return log Z (M,)."""
        return np.sum([block.total for block in self.forward(keep=False)], axis=0)

    def _advance(self, rows: slice, entry: Array, keep: bool) -> Block:
        """Run one block on probabilities; if underflow could have mattered, run it again on logarithms."""
        loss, restart = self.loss(rows), self.restart[rows]
        length = len(loss) if keep else 0
        laws = np.empty((length + 1, *entry.shape)), np.empty((max(length, 1), *entry.shape))
        laws[0][0] = np.exp(entry)
        if restart[0] or laws[0][0].min() >= kernels.TINY:
            weight, shift = kernels.relative_weights(loss, self.beta, self.many)
            norm, safe = kernels.scaled_forward(
                self.graph, self.probability, self.start, weight, restart, laws, self.many
            )
            if safe:
                return Block(rows, loss, norm, shift, laws, False)
        laws[0][0] = entry
        shift = kernels.log_forward(self.graph, self.log_probability, self.log_start, -self.beta * loss, restart, laws)
        return Block(rows, loss, np.ones_like(shift), shift, laws, True)

    def _reversed(self) -> Iterator[tuple[Block, Array, Array]]:
        """Yield the blocks last first, each with its edge probabilities and the rows that end a sequence."""
        kept: list[Block | Array] = []
        entry, last = self.entry, np.r_[self.restart[1:], True]
        for rows in self.slices:
            keep = (len(last) - rows.stop) * entry.size * 3 < KEPT_SIZE
            block = self._advance(rows, entry, keep)
            kept.append(block if keep else entry)
            entry = block.log_next
        for rows in self.slices[::-1]:
            item = kept.pop()
            block = item if isinstance(item, Block) else self._advance(rows, item, True)
            yield block, self.log_probability if block.logs else self.probability, last[rows]

    def backward(self, flow: Array | None = None) -> Iterator[tuple[Block, Array]]:
        """Yield each block, last first, with its smoothed laws (T, S, M); add the edges' expected use to `flow`."""
        later = np.zeros(self.start.shape)
        flow = np.zeros(self.probability.shape) if flow is None else flow
        for block, probability, last in self._reversed():
            smoothed = kernels.backward(self.graph, probability, block.laws, block.logs, last, later, flow, self.many)
            later = smoothed[0].copy()
            yield block, smoothed

    def draw_paths(self, draw: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the states (n, P) of random paths, of which path p follows draw ``draw[p]``; and log Z (M,)."""
        paths, total = np.zeros((len(self.restart) + 1, len(draw)), np.intp), np.zeros(self.start.shape[1])
        for block, probability, last in self._reversed():
            total += block.total
            later, uniforms = paths[block.rows.stop], rng.random((len(last), len(draw)))
            paths[block.rows] = kernels.draw_backward(
                self.graph, probability, block.laws, block.logs, last, later, draw, uniforms
            )
        return paths[:-1], total

    def best_path(self) -> tuple[Array, float]:
        """Return the states (n,) of the first draw's heaviest path, and its log weight."""
        best, came = np.zeros(len(self.start)), np.empty((len(self.restart), len(self.start)), np.uint32)
        probability, start = self.log_probability[:, 0].copy(), self.log_start[:, 0].copy()
        for rows in self.slices:
            loss = self.beta * self.loss(rows)[..., 0]
            kernels.best_forward(self.graph, probability, start, loss, self.restart[rows], best, came[rows])
        return kernels.trace_back(came, int(best.argmax())), best.max()
