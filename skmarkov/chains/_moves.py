"""A batch of chains as weights on one list of edges, and searches along the edges whose weight is positive."""

import math
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from skmarkov._checks import check_numbers
from skmarkov._compiled import strict
from skmarkov._typing import Array
from skmarkov.chains._ordering import Plan, plan_elimination

_ALWAYS_DENSE = 16  # states, up to which looking for zeros costs more than it saves


class Moves:
    """Edges in compressed rows: `starts` (n + 1,), their `ends` (E,), and each chain's `weights` (..., E)."""

    def __init__(self, starts: Array, ends: Array, weights: Array) -> None:
        self.starts = starts.astype(np.intp, copy=False)
        self.ends = ends.astype(np.intp, copy=False)
        self.weights = weights
        self.n_states = len(starts) - 1
        self.batch = weights.shape[:-1]

    @classmethod
    def from_dense(cls, matrix: Array, pattern: Array | None = None) -> Self:
        """Return the moves of matrices (..., n, n): at least where they, or a `pattern` like them, are not 0."""
        n_states = matrix.shape[-1]
        weights = matrix.reshape(*matrix.shape[:-2], n_states**2)
        rows = np.arange(n_states + 1) * n_states
        if n_states > _ALWAYS_DENSE:
            used = np.flatnonzero(((matrix if pattern is None else pattern) != 0).reshape(-1, n_states**2).any(axis=0))
            if len(used) < n_states**2 / 2:
                return cls(np.searchsorted(used, rows), used % n_states, weights[..., used])
        return cls(rows, np.arange(n_states)[None].repeat(n_states, axis=0).ravel(), weights)

    @cached_property
    def sources(self) -> Array:
        """The state (E,) that each edge leaves."""
        return np.arange(self.n_states).repeat(self.starts[1:] - self.starts[:-1])

    @cached_property
    def plan(self) -> Plan | None:
        """How to eliminate the states; None if that is too much work."""
        return plan_elimination(self.sources, self.ends, self.n_states)

    def weighted(self, weights: Array) -> "Moves":
        """Return the same edges with other weights."""
        moves = copy(self)  # with whatever has been worked out about the edges
        moves.weights = weights
        moves.batch = weights.shape[:-1]
        return moves

    def reversed(self, weights: Array) -> "Moves":
        """Return the edges turned round, with other weights."""
        order = np.argsort(self.ends, kind="stable")
        starts = np.searchsorted(self.ends[order], np.arange(self.n_states + 1))
        return Moves(starts, self.sources[order], weights[..., order])

    def dense(self) -> Array:
        """Return the matrices (..., n, n)."""
        shape = (*self.batch, self.n_states, self.n_states)
        if len(self.ends) == self.n_states**2:
            return self.weights.reshape(shape)
        check_numbers(math.prod(shape), "This function needs dense matrices: use fewer states or fewer chains.")
        matrix = np.zeros(shape)
        matrix[..., self.sources, self.ends] = self.weights
        return matrix

    def sparse(self, weights: Array) -> Any:
        """Return the sparse matrix of one chain's weights (E,)."""
        return sparse.csr_array((weights, self.ends, self.starts), shape=(self.n_states, self.n_states), copy=True)

    def leaving(self) -> Array:
        """Return the total weight (..., n) of the moves from each state to the others."""
        return np.add.reduceat(self.weights * (self.sources != self.ends), self.starts[:-1], axis=-1)

    def uniformised(self, fineness: float) -> tuple["Moves", Array]:
        """Return rates as a chain with `fineness` steps to the shortest mean stay, and its steps (...) in unit time."""
        leaving = self.leaving()
        speed = fineness * np.maximum(leaving.max(axis=-1, keepdims=True), 1e-200)
        stays = (1 - leaving / speed)[..., self.sources]
        return self.weighted(np.where(self.sources == self.ends, stays, self.weights / speed)), speed[..., 0]

    def flatten(self, *arrays: Array) -> tuple[tuple[int, ...], list[Array]]:
        """Broadcast the weights and some `arrays` (..., k) together. Return the batch's shape, and each as (m, k)."""
        arrays = (self.weights, *arrays)
        batch = self.batch
        if any(array.shape[:-1] != batch for array in arrays):
            batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
            arrays = tuple(np.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays)
        return batch, [
            np.require(array.reshape(math.prod(batch), array.shape[-1]), requirements=["C", "W"]) for array in arrays
        ]

    def nowhere(self) -> Array:
        """Return the empty set of states (..., n)."""
        return np.zeros((*self.batch, self.n_states), bool)

    def classes(self, stopped: Array | None = None) -> tuple[Array, Array]:
        """Return each state's class, named by its first member, and whether that is closed: both (..., n).

        The `stopped` states are never left.
        """
        batch, (weights, stopped) = self.flatten(self.nowhere() if stopped is None else stopped)
        leader, is_closed = _classes(self.starts, self.ends, weights, stopped)
        return leader.reshape(*batch, self.n_states), is_closed.reshape(*batch, self.n_states)

    def leading_to(self, marks: Array, stopped: Array) -> Array:
        """Return the states (..., n) from which the chain can reach `marks` without leaving a `stopped` state."""
        return self._spread(marks, stopped, forward=False)

    def reached_from(self, marks: Array, stopped: Array) -> Array:
        """Return the states (..., n) that the chain can reach from `marks` without leaving a `stopped` state."""
        return self._spread(marks, stopped, forward=True)

    def _spread(self, marks: Array, stopped: Array, forward: bool) -> Array:
        batch, arrays = self.flatten(stopped, marks)
        return _spread(self.starts, self.ends, *arrays, forward).reshape(*batch, self.n_states)


@strict
def _classes(starts: Array, ends: Array, weights: Array, stopped: Array) -> tuple[Array, Array]:
    leaders = np.empty(stopped.shape, np.intp)
    closed = np.ones(stopped.shape, np.bool_)
    for draw in range(len(weights)):
        leader, _ = _search(starts, ends, weights[draw], stopped[draw])
        for state in range(len(leader)):
            for edge in range(starts[state], starts[state + 1]):
                if weights[draw, edge] > 0 and not stopped[draw, state] and leader[ends[edge]] != leader[state]:
                    closed[draw, leader[state]] = False
        for state in range(len(leader)):
            leaders[draw, state] = leader[state]
            closed[draw, state] = closed[draw, leader[state]]
    return leaders, closed


@strict
def _spread(starts: Array, ends: Array, weights: Array, stopped: Array, marks: Array, forward: bool) -> Array:
    """Hand the marks from class to class, in an order in which each class has all its own before it gives any."""
    result = marks.copy()
    for draw in range(len(weights)):
        leader, finished = _search(starts, ends, weights[draw], stopped[draw])
        marked = result[draw]
        for state in finished:
            marked[leader[state]] |= marked[state]
        for step in range(len(finished)):
            state = finished[-1 - step if forward else step]
            for edge in range(starts[state], starts[state + 1]):
                if weights[draw, edge] > 0 and not stopped[draw, state]:
                    giver, taker = (state, ends[edge]) if forward else (ends[edge], state)
                    marked[leader[taker]] |= marked[leader[giver]]
        for state in finished:
            marked[state] = marked[leader[state]]
    return result


@strict
def _search(starts: Array, ends: Array, weights: Array, stopped: Array) -> tuple[Array, Array]:
    """Tarjan's search. Return each state's class, and the states with every class after those that it leads to."""
    n_states = len(stopped)
    work = np.full((7, n_states), -1, np.intp)
    leader, finished, place, lowest, pending, path, next_edge = (
        work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    )  # fmt: skip
    n_finished = n_pending = 0
    for root in range(n_states):
        depth = 0 if place[root] < 0 else -1
        path[0] = root
        while depth >= 0:
            state = path[depth]
            if place[state] < 0:
                place[state] = lowest[state] = n_pending
                pending[n_pending] = state
                n_pending += 1
                next_edge[state] = starts[state + 1] if stopped[state] else starts[state]
            for edge in range(next_edge[state], starts[state + 1]):
                end = ends[edge]
                if weights[edge] > 0 and leader[end] < 0:
                    if place[end] < 0:  # go deeper, and look at this edge again on the way back
                        next_edge[state] = edge
                        depth += 1
                        path[depth] = end
                        break
                    lowest[state] = min(lowest[state], lowest[end])
            else:
                depth -= 1
                if lowest[state] == place[state]:
                    members = pending[place[state] : n_pending]
                    first = members.min()
                    for member in members:
                        leader[member] = first
                        finished[n_finished] = member
                        n_finished += 1
                    n_pending = place[state]
    return leader, finished
