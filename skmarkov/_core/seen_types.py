"""Where the symbols are seen and only the type of each sequence is hidden, a table of counts replaces the recursion."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skmarkov._core.dynamics import Dynamics
from skmarkov._core.dynamics.clusters import Clustered
from skmarkov._core.observations import Observations
from skmarkov._draws import log_sum_exp
from skmarkov._typing import Array, Draws

_BLOCK = 2**18


class SeenTypes(NamedTuple):
    """Some sequences, by their `firsts` (N,) states and their `counts` (N, n_moves) of the distinct moves.

    Each of those takes one of the inner `edges`, and leaves one of the `rows`, if that matters.
    """

    dynamics: Clustered
    firsts: Array
    counts: csr_array
    edges: Array
    rows: Observations | None

    def total(self, draws: Draws, log_edges: Array | None = None) -> Array:
        """Return the sequences' log probability (m,)."""
        return log_sum_exp(self._log_joint(draws)).sum(0)

    def uses(self, draws: Draws, rng: np.random.Generator | None = None) -> tuple[Array, Array, Array]:
        """Return `total`, and the use of the trellis's edges (E, m) and first states (S, m).

        With `rng` it is the use under one draw of the clusters; without, its expectation.
        """
        log_joint = self._log_joint(draws)
        totals = log_sum_exp(log_joint)
        shares = np.exp(log_joint - np.maximum(totals, -1e300))
        if rng is not None:
            drawn = (shares[:-1].cumsum(0) < rng.random(totals.shape)).sum(0)
            shares = (drawn == np.arange(len(shares))[:, None, None]).astype(float)
        inner = self.dynamics.inner
        flow = np.zeros((len(shares), len(inner.edge), totals.shape[1]))
        for own_flow, own_shares in zip(flow, shares, strict=True):
            np.add.at(own_flow, self.edges, self.counts.T @ own_shares)
        first = (self.firsts == np.arange(len(inner.states))[:, None]) @ shares
        return totals.sum(0), flow.reshape(-1, totals.shape[1]), first.reshape(-1, totals.shape[1])

    def _log_joint(self, draws: Draws) -> Array:
        """Return the log probability (C, N, m) of each cluster together with each sequence."""
        inner = self.dynamics.inner
        folded = self.dynamics.folded(draws)
        moves, start = inner.laws(folded)
        with np.errstate(divide="ignore"):
            log_start = np.log(start * draws["cluster_share"].ravel())
            if self.rows is None:
                log_moves = np.log(moves[self.edges])
            else:
                length = max(_BLOCK // moves.size, 64)
                blocks = (slice(begin, begin + length) for begin in range(0, len(self.edges), length))
                log_moves = np.vstack([inner.log_moves(folded, self.rows.take(at), self.edges[at]) for at in blocks])
        clusters = (slice(cluster, None, self.dynamics.n_clusters) for cluster in range(self.dynamics.n_clusters))
        return np.array([log_start[:, own][self.firsts] + self.counts @ log_moves[:, own] for own in clusters])


def set_aside_types(dynamics: Dynamics, data: Observations) -> tuple[Observations, SeenTypes | None]:
    """Swap the sequences that have no gap for their counts, if the chain has clusters and a memory of one symbol."""
    if not isinstance(dynamics, Clustered) or data.known is not None:
        return data, None
    if dynamics.states.shape[1] > 1 or not dynamics.inner.is_markov:
        return data, None
    codes = data.rows[:, 0, 0]
    sequence = np.cumsum(data.restart) - data.restart[0]
    is_counted = np.bincount(sequence, ~(codes < dynamics.shift.n_symbols)) == 0
    if is_counted.all():  # the recursion cannot run on no rows
        is_counted[np.bincount(sequence).argmin()] = False
    arrivals = np.flatnonzero(is_counted[sequence] & ~data.restart)
    spelt = dynamics.shift.index(codes[np.c_[arrivals - 1, arrivals]].astype(np.intp))
    firsts = dynamics.shift.index(codes[is_counted[sequence] & data.restart, None].astype(np.intp))
    if not len(arrivals) or min(spelt.min(), firsts.min()) < 0:
        return data, None
    edges = np.argsort(dynamics.inner.edge)[spelt]
    inputs = [values[arrivals - 1] for values in (data.covariates, data.elapsed) if values is not None]
    keys = np.column_stack([*inputs, edges]) if dynamics.varies else edges
    _, distinct, move = np.unique(keys, axis=0 if dynamics.varies else None, return_index=True, return_inverse=True)
    owner = (np.cumsum(is_counted) - 1)[sequence[arrivals]]
    counts = csr_array((np.ones(len(move)), (owner, move)), (len(firsts), len(distinct)))
    rows = data.take(arrivals[distinct] - 1) if dynamics.varies else None
    return data.take(np.flatnonzero(~is_counted[sequence])), SeenTypes(dynamics, firsts, counts, edges[distinct], rows)
