"""Filtering, smoothing and decoding for a batch of draws, a block of steps at a time, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from skmarkov._recursions import kernels, paths
from skmarkov._recursions.simd import WIDTH
from skmarkov._typing import Array

BLOCK_SIZE = 2**17  # numbers in a block of losses: it stays in the cache, yet threads seldom wait for the interpreter
TILE = 2**12  # numbers that the kernels exponentiate at a time
SHORTEST_BLOCK = 16
_UNROLLED_STATES = 5
_LOG_TINY = math.log(kernels.TINY)
KEPT_SIZE = 2**23  # numbers that a backward pass keeps from the forward one; it recomputes the rest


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


class Course(NamedTuple):
    """A chain that changes with time, as functions of a slice of rows.

    `edges` gives the probabilities (T, E, M) of the moves out of those rows. `starts`, if they change too, gives the
    law (T, S, M) of the state at each row that begins a sequence.
    """

    edges: Callable[[slice], Array]
    starts: Callable[[slice], Array] | None = None


class Block(NamedTuple):
    """The forward recursion over some `rows`.

    `loss` is (T, W, M). Each row's factor of Z is ``norm * exp(shift)``, both (T, M). `laws` holds the predicted
    (T + 1, S, M) and filtered (T, S, M) laws if they were kept, and `edges` (T or 1, E, M) the probabilities of the
    moves: all as logarithms if `logs`.
    """

    rows: slice
    loss: Array
    norm: Array
    shift: Array
    laws: tuple[Array, Array]
    edges: Array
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
        return self.laws[0] if self.logs else _log(self.laws[0])

    @property
    def filtered(self) -> Array:
        return np.exp(self.laws[1]) if self.logs else self.laws[1]

    @property
    def log_next(self) -> Array:
        """The log law (S, M) of the state at the row after this block."""
        return self.laws[0][-1].copy() if self.logs else _log(self.laws[0][-1])


class _Room(NamedTuple):
    """Where the results of a block go."""

    predicted: Array
    filtered: Array
    smoothed: Array
    norm: Array
    shift: Array


class Recursion:
    """The sum over hidden paths of their probability times exp(-beta * loss), for M draws.

    `probability` is (E, M) and `start` (S, M). `loss` maps a slice of rows to (T, W, M). `restart` (n,) marks the
    first row of each sequence; if row 0 is none, `entry` (S, M) gives the log law of its state. A `course` overrides
    the chain row by row.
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
        course: Course | None = None,
    ) -> None:
        self.trellis = trellis
        self.loss = loss
        self.course = course
        self.restart = restart
        self.beta = float(beta)
        self.chain = _aligned(*probability.shape), _aligned(*start.shape)
        self.chain[0][:], self.chain[1][:] = probability, start
        self.log_chain = _log(self.chain[0]), _log(self.chain[1])
        self.entry = self.log_chain[1] if entry is None else entry
        self._graph = trellis.specialised()
        self._scratch = np.empty(0)
        self._expects_zeros = not start.all()  # which way to try first: some states may be ruled out, not just unlikely
        step = max(BLOCK_SIZE // (start if course is None else probability).size, SHORTEST_BLOCK)
        self.slices = [slice(t, min(t + step, len(restart))) for t in range(0, len(restart), step)]

    def edges(self, rows: slice, logs: bool = False) -> Array:
        """Return the probabilities (T or 1, E, M) of the moves out of some rows, or their logarithms."""
        if self.course is None:
            return (self.log_chain if logs else self.chain)[0][None]
        probability = np.ascontiguousarray(self.course.edges(rows))
        return _log(probability) if logs else probability

    def _starts(self, rows: slice, logs: bool = False) -> Array:
        """Return the start laws (T or 1, S, M) at some rows, or their logarithms."""
        if self.course is None or self.course.starts is None or not self.restart[rows].any():
            return (self.log_chain if logs else self.chain)[1][None]
        laws = np.ascontiguousarray(self.course.starts(rows))
        return _log(laws) if logs else laws

    def forward(self, keep: bool = True) -> Iterator[Block]:
        """Yield the blocks in time order, with their laws if `keep`; otherwise each overwrites the one before."""
        entry = self.entry
        passing = None if keep else self._rooms(self.slices[:1], keep)[0]
        for rows in self.slices:
            block = self._advance(rows, entry, passing or self._rooms([rows], keep)[0])
            entry = block.log_next
            yield block

    def log_partition(self) -> Array:
        """Return log Z (M,)."""
        return np.sum([block.total for block in self.forward(keep=False)], axis=0)

    def log_partitions(self) -> Array:
        """Return log Z (n_sequences, M) of each sequence."""
        sequence = np.cumsum(self.restart) - self.restart[0]
        totals = np.zeros((sequence[-1] + 1, self.entry.shape[1]))
        for block in self.forward(keep=False):
            present, begins = np.unique(sequence[block.rows], return_index=True)
            totals[present] += np.add.reduceat(block.evidence, begins)
        return totals

    def _rooms(self, slices: list[slice], keep: bool) -> list[_Room]:
        """Make room for some blocks, and for their laws if `keep`.

        It is one array that outweighs the losses, so that malloc keeps all their memory from pass to pass, and none is
        faulted in again. What is never touched costs nothing.
        """
        n_states, n_draws = self.entry.shape
        lengths = [rows.stop - rows.start for rows in slices]
        depth = max(lengths)
        n_numbers = 3 * (depth + 1) * self.entry.size
        rooms = []
        for own, length in zip(_aligned(len(slices), n_numbers + 2 * depth * n_draws), lengths, strict=True):
            laws = own[:n_numbers].reshape(3, depth + 1, n_states, n_draws)[:, : length * keep + 1]
            norm, shift = own[n_numbers:].reshape(2, -1, n_draws)
            rooms.append(_Room(laws[0], laws[1, : max(length * keep, 1)], laws[2], norm, shift))
        return rooms

    def _advance(self, rows: slice, entry: Array, room: _Room) -> Block:
        """Run one block on probabilities; if underflow could have mattered, run it again on logarithms."""
        loss = self.loss(rows)
        laws = room.predicted, room.filtered
        chain = self.edges(rows), self._starts(rows)
        factors = room.norm[: len(loss)], room.shift[: len(loss)]
        restart = self.restart[rows]
        if len(self._scratch) < loss[0].size + WIDTH:
            self._scratch = _aligned(max(loss[0].size, TILE) + WIDTH)
        for zeros in self._expects_zeros, not self._expects_zeros:
            laws[0][0] = np.exp(entry)
            if not restart[0] and entry.min(where=entry > -np.inf if zeros else True, initial=0) < _LOG_TINY:
                continue
            lowest = kernels.scaled_block(
                *self._graph, chain, loss, self.beta, restart, laws, factors, self._scratch, zeros or None
            )
            if min(lowest, laws[0][-1].min(where=laws[0][-1] != 0 if zeros else True, initial=1)) >= kernels.TINY:
                self._expects_zeros = zeros
                return Block(rows, loss, *factors, laws, chain[0], False)
            if not zeros and 0 < lowest < kernels.TINY:
                break
        laws[0][0] = entry
        chain = _log(chain[0]), _log(chain[1])
        shift = kernels.log_forward(*self.trellis, chain, -self.beta * loss, restart, laws)
        return Block(rows, loss, np.ones_like(shift), shift, laws, chain[0], True)

    @property
    def _last(self) -> Array:
        """Which rows (n,) end a sequence."""
        return np.append(self.restart[1:], True)

    def _reversed(self) -> Iterator[tuple[Block, Array, _Room]]:
        """Yield the blocks last first, with the rows that end a sequence and a room that the next may reuse."""
        last = self._last
        n_passed = sum((len(last) - rows.stop) * self.entry.size * 3 >= KEPT_SIZE for rows in self.slices)
        passed, kept = self.slices[:n_passed], self.slices[n_passed:]
        entries = [self.entry]
        entries += [block.log_next for block in islice(self.forward(keep=False), n_passed)]
        blocks: list[Block] = []
        rooms = self._rooms(kept + passed[:1], keep=True)
        for rows, room in zip(kept, rooms, strict=False):
            blocks.append(self._advance(rows, blocks[-1].log_next if blocks else entries.pop(), room))
        for block, room in zip(blocks[::-1], rooms[len(kept) - 1 :: -1], strict=True):
            yield block, last[block.rows], room
        for rows in passed[::-1]:
            yield self._advance(rows, entries.pop(), rooms[-1]), last[rows], rooms[-1]

    def backward(self, flow: Array | None = None) -> Iterator[tuple[Block, Array]]:
        """Yield each block, last first, with its smoothed laws (T, S, M); add the edges' expected use to `flow`.

        That is (E, M), or (n, E, M) for each step's. A block may overwrite the one before.
        """
        later = np.zeros(self.entry.shape)
        n_draws = len(self.entry[0])
        split = n_draws - n_draws % WIDTH
        groups = [((0, split), True)] * (split > 0) + [((m, m + 1), None) for m in range(split, n_draws)]
        for block, last, room in self._reversed():
            smoothed = room.smoothed
            smoothed[:-1] = 0
            smoothed[-1] = later
            if flow is None:
                results = smoothed, smoothed[:0]
            else:
                results = smoothed, flow[None] if flow.ndim == 2 else flow[block.rows]
            if block.logs:
                kernels.log_backward(*self.trellis[:2], block.edges, block.laws, last, results)
            for group in [] if block.logs else groups:
                kernels.scaled_backward(*self._graph, block.edges, block.laws, last, results, *group)
            later = smoothed[0].copy()
            yield block, smoothed[:-1]

    def draw_paths(self, draw: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the states (n, P) of random paths, of which path p follows draw ``draw[p]``; and log Z (M,)."""
        states = np.zeros((len(self.restart) + 1, len(draw)), np.intp)
        total = np.zeros(self.entry.shape[1])
        for block, last, _ in self._reversed():
            total += block.total
            uniforms = rng.random((len(last), len(draw)))
            states[block.rows] = paths.draw_backward(
                *self.trellis[:2], block.edges, block.laws, block.logs, last, states[block.rows.stop], draw, uniforms
            )
        return states[:-1], total

    def best_path(self) -> tuple[Array, float]:
        """Return the states (n,) of the heaviest path of a single draw, and its log weight."""
        best = np.zeros((len(self.restart) + 1, len(self.entry)))
        for rows in self.slices:
            chain = self._edges_into(rows)[..., 0], self._starts(rows, logs=True)[..., 0]
            paths.best_forward(*self._graph, chain, self.loss(rows), self.beta, self.restart[rows], best[rows.start :])
        states = np.zeros(len(best), np.intp)
        last = self._last
        for rows in self.slices[::-1]:
            edges = self.edges(rows, logs=True)[..., 0]
            paths.trace_back(*self._graph, edges, last[rows], best[1:][rows], states[rows.start :])
        return states[:-1], best[-1].max()

    def _edges_into(self, rows: slice) -> Array:
        """Return the log probabilities of the moves into some rows. None leads into row 0, so any will do there."""
        if rows.start or self.course is None:
            return self.edges(slice(rows.start - 1, rows.stop - 1), logs=True)
        return np.roll(self.edges(rows, logs=True), 1, axis=0)


def _log(probability: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probability)


def _aligned(*shape: int) -> Array:
    """Return an empty array that begins on a cache line, so that no wide load straddles two."""
    size = math.prod(shape)
    spare = np.empty(size + WIDTH)
    skip = -spare.ctypes.data // 8 % WIDTH
    return spare[skip : skip + size].reshape(shape)
