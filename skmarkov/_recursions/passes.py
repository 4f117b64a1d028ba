"""Filtering, smoothing and decoding for a batch of draws, a block of steps at a time, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from skmarkov._recursions import kernels, paths
from skmarkov._recursions.simd import WIDTH
from skmarkov._typing import Array

BLOCK_SIZE = 2**17  # numbers in a block of losses: it stays in the cache, yet threads seldom wait for the interpreter
TILE = 2**12  # numbers that the kernels exponentiate at a time
SHORTEST_BLOCK = 16
_UNROLLED_STATES = 5
KEPT_SIZE = 2**23  # numbers that a backward pass keeps from the forward one; it recomputes the rest

# glibc keeps twice the largest array freed so far, up to this size, for reuse. Without it, the memory of every block
# can go back to the system and be faulted in again, which triples the time of a pass.
np.empty(4_000_000)


class Trellis(NamedTuple):
    """A graph in which the edges into state s are ``first[s]:first[s + 1]``, and s pays column ``window[s]``."""

    source: Array
    first: Array
    window: Array

    @classmethod
    def of(cls, source: Array, target: Array, window: Array) -> "Trellis":
        """Build it from edges that are sorted by target."""
        first = np.searchsorted(target, np.arange(len(window) + 1))
        return cls(source, first, window)

    def specialised(self) -> tuple:
        """Return the graph in the form for which the kernels compile to the fastest code."""
        n_states = len(self.window)
        if len(self.source) < n_states**2:
            return tuple(self)
        return None, self.first, tuple(self.window) if n_states <= _UNROLLED_STATES else self.window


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
        return kernels.total_evidence(self.norm, self.shift) if self.norm.shape[1] > 1 else self.evidence.sum(0)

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
        self.trellis, self.loss, self.restart, self.beta = trellis, loss, restart, float(beta)
        self.chain = _aligned(*probability.shape), _aligned(*start.shape)
        self.chain[0][:], self.chain[1][:] = probability, start
        with np.errstate(divide="ignore"):
            self.log_chain = np.log(self.chain[0]), np.log(self.chain[1])
        self.entry = self.log_chain[1] if entry is None else entry
        self._graph, self._scratch = trellis.specialised(), np.empty(0)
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
        laws = _aligned(length + 1, *entry.shape), _aligned(max(length, 1), *entry.shape)
        laws[0][0] = np.exp(entry)
        if restart[0] or laws[0][0].min() >= kernels.TINY:
            if len(self._scratch) < loss[0].size + WIDTH:
                self._scratch = _aligned(max(loss[0].size, TILE) + WIDTH)
            norm, shift, lowest = kernels.scaled_block(
                *self._graph, self.chain, loss, self.beta, restart, laws, self._scratch
            )
            if lowest >= kernels.TINY and laws[0][-1].min() >= kernels.TINY:
                return Block(rows, loss, norm, shift, laws, False)
        laws[0][0] = entry
        shift = kernels.log_forward(*self.trellis, self.log_chain, -self.beta * loss, restart, laws)
        return Block(rows, loss, np.ones_like(shift), shift, laws, True)

    @property
    def _last(self) -> Array:
        """Which rows (n,) end a sequence."""
        return np.append(self.restart[1:], True)

    def _reversed(self) -> Iterator[tuple[Block, Array]]:
        """Yield the blocks last first, each with the rows that end a sequence."""
        kept: list[Block | Array] = []
        entry, last = self.entry, self._last
        for rows in self.slices:
            keep = (len(last) - rows.stop) * entry.size * 3 < KEPT_SIZE
            block = self._advance(rows, entry, keep)
            kept.append(block if keep else entry)
            entry = block.log_next
        for rows in self.slices[::-1]:
            item = kept.pop()
            yield item if isinstance(item, Block) else self._advance(rows, item, True), last[rows]

    def backward(self, flow: Array | None = None) -> Iterator[tuple[Block, Array]]:
        """Yield each block, last first, with its smoothed laws (T, S, M); add the edges' expected use to `flow`."""
        later, first = np.zeros(self.entry.shape), self.trellis.first
        n_draws = len(later[0])
        flow, split = np.empty((0, n_draws)) if flow is None else flow, n_draws - n_draws % WIDTH
        groups = [((0, split), True)] * (split > 0) + [((m, m + 1), None) for m in range(split, n_draws)]
        for block, last in self._reversed():
            smoothed = np.zeros((len(last) + 1, *later.shape))
            smoothed[-1] = later
            if block.logs:
                kernels.log_backward(self.trellis.source, first, self.log_chain[0], block.laws, last, (smoothed, flow))
            for group in [] if block.logs else groups:
                kernels.scaled_backward(*self._graph, self.chain[0], block.laws, last, (smoothed, flow), *group)
            later = smoothed[0]
            yield block, smoothed[:-1]

    def draw_paths(self, draw: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the states (n, P) of random paths, of which path p follows draw ``draw[p]``; and log Z (M,)."""
        states, total = np.zeros((len(self.restart) + 1, len(draw)), np.intp), np.zeros(self.entry.shape[1])
        for block, last in self._reversed():
            total += block.total
            probability = (self.log_chain if block.logs else self.chain)[0]
            later, uniforms = states[block.rows.stop], rng.random((len(last), len(draw)))
            states[block.rows] = paths.draw_backward(
                *self.trellis[:2], probability, block.laws, block.logs, last, later, draw, uniforms
            )
        return states[:-1], total

    def best_path(self) -> tuple[Array, float]:
        """Return the states (n,) of the heaviest path of a single draw, and its log weight."""
        best, chain = np.zeros((len(self.restart) + 1, len(self.entry))), tuple(law.ravel() for law in self.log_chain)
        for rows in self.slices:
            loss, restart = self.loss(rows), self.restart[rows]
            paths.best_forward(*self._graph, chain, loss, self.beta, restart, best[rows.start :])
        return paths.trace_back(*self._graph, chain[0], self._last, best[1:]), best[-1].max()


def _aligned(*shape: int) -> Array:
    """Return an empty array that begins on a cache line, so that no wide load straddles two."""
    size = math.prod(shape)
    spare = np.empty(size + WIDTH)
    skip = -spare.ctypes.data // 8 % WIDTH
    return spare[skip : skip + size].reshape(shape)
