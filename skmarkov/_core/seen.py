"""Where the symbols themselves are seen, moves are counted, and need no recursion."""

from typing import NamedTuple

import numpy as np

from skmarkov._core.dynamics import Dynamics
from skmarkov._core.observations import Observations
from skmarkov._core.seen_types import SeenTypes, set_aside_types
from skmarkov._typing import Array, Draws

_BLOCK = 2**18


class SeenMoves(NamedTuple):
    """Distinct moves: the `edges` of the trellis that they take, their `counts` and, if it matters, the `rows` left."""

    dynamics: Dynamics
    edges: Array
    counts: Array
    rows: Observations | None

    def total(self, draws: Draws, log_edges: Array) -> Array:
        """Return their log probability (m,), given that (E, m) of the edges under the draws' `laws`."""
        if self.rows is None:
            return self.counts @ log_edges[self.edges]
        total = np.zeros(log_edges.shape[1])
        length = max(_BLOCK // log_edges.size, 64)
        for begin in range(0, len(self.edges), length):
            block = slice(begin, begin + length)
            total += self.counts[block] @ self.dynamics.log_moves(draws, self.rows.take(block), self.edges[block])
        return total


def seen_edges(dynamics: Dynamics, data: Observations) -> tuple[Array, Array]:
    """Return the rows whose symbol and whole context are seen, and the edge of the graph into each: -1 if forbidden."""
    codes, order = data.rows[:, 0, 0], dynamics.order
    is_seen = codes < dynamics.shift.n_symbols
    run = np.cumsum(data.restart | ~is_seen | ~np.roll(is_seen, 1))
    rows = order + np.flatnonzero(run[order:] == run[:-order])
    return rows, dynamics.shift.index(codes[rows[:, None] + np.arange(-order, 1)].astype(np.intp))


def set_aside_seen(dynamics: Dynamics, data: Observations) -> tuple[Observations, SeenMoves | SeenTypes | None]:
    """Swap all but the first context of each sequence that has no gap for a count of its moves."""
    if not dynamics.is_markov:
        return set_aside_types(dynamics, data)
    if data.known is not None:
        return data, None
    rows, edges = seen_edges(dynamics, data)
    if np.any(edges < 0):
        return data, None
    sequence = np.cumsum(data.restart)
    has_gap = np.isin(sequence[rows], sequence[~(data.rows[:, 0, 0] < dynamics.shift.n_symbols)])
    rows, edges = rows[~has_gap], edges[~has_gap]
    rest = data.take(np.delete(np.arange(len(data.rows)), rows))
    spelt, first_spelling = np.unique(dynamics.edge, return_index=True)
    edges = first_spelling[np.searchsorted(spelt, edges)]
    if not dynamics.varies:
        counts = np.bincount(edges)
        return rest, SeenMoves(dynamics, np.flatnonzero(counts), counts[counts > 0], None)
    inputs = [values[rows - 1] for values in (data.covariates, data.elapsed) if values is not None]
    _, distinct, counts = np.unique(np.column_stack([*inputs, edges]), axis=0, return_index=True, return_counts=True)
    if dynamics.learns_start and rest.restart.all():  # no move is left, so the inputs would only cost time
        rest = rest._replace(covariates=None, elapsed=None)
    return rest, SeenMoves(dynamics, edges[distinct], counts, data.take(rows[distinct] - 1))
